package nixl

import (
	"net/http"
	"time"

	"github.com/kvhost/kvhost/plugins/nixl/internal/agent"
	"github.com/kvhost/kvhost/sdk"
)

// Version 1 of what peers say to each other: JSON, posted over HTTP/2. No KV travels here.
const (
	lookupPath  = "/v1/lookup"  // keysRequest, lookupReply
	leasePath   = "/v1/lease"   // keysRequest, leaseReply
	releasePath = "/v1/release" // releaseRequest
	deletePath  = "/v1/delete"  // keysRequest
)

// largestMessage is far more than the 4,096 keys of a call take.
const largestMessage = 64 << 20

// keepAlive closes the connection to a machine that has vanished.
var keepAlive = http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 15 * time.Second}

type keysRequest struct {
	// Keys holds keys end to end.
	Keys []byte `json:"keys"`
}

func requestFor(chunks []sdk.Chunk) keysRequest {
	var request keysRequest
	for _, chunk := range chunks {
		request.Keys = append(request.Keys, chunk.Key[:]...)
	}
	return request
}

// chunks numbers the keys in order, so that the last is evicted first.
func (r keysRequest) chunks() []sdk.Chunk {
	const keyBytes = len(sdk.Key{})
	chunks := make([]sdk.Chunk, len(r.Keys)/keyBytes)
	for i := range chunks {
		chunks[i] = sdk.Chunk{Key: sdk.Key(r.Keys[i*keyBytes:]), Position: sdk.Chunks(i)}
	}
	return chunks
}

type lookupReply struct {
	Hits []bool `json:"hits"`
}

type leaseReply struct {
	ID string `json:"id"`
	// Duration is how long the values stay where they are, unless they are released.
	Duration time.Duration  `json:"nanoseconds"`
	Owner    agent.Identity `json:"owner"`
	// Values has the parts of each key's value; none if the key is absent.
	Values [][]agent.Extent `json:"values"`
}

type releaseRequest struct {
	ID string `json:"id"`
}
