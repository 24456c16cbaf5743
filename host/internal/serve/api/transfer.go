package api

import (
	"cmp"
	"encoding/json"
	"math"
	"net"
	"net/http"
	"strconv"

	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/enginecore"
	"github.com/kvhost/kvhost/sdk"
)

// transferParams is the kv_transfer_params of a prefiller's answer. A router puts it,
// unchanged, into its request to the decoder.
type transferParams struct {
	DoRemotePrefill bool   `json:"do_remote_prefill"`
	DoRemoteDecode  bool   `json:"do_remote_decode"`
	RemoteHost      string `json:"remote_host"`
	RemotePort      int    `json:"remote_port"`
	// RemoteNumTokens is the prompt's length, or 0 if its KV could not be handed off.
	RemoteNumTokens sdk.Tokens `json:"remote_num_tokens"`
}

// addressing is what vLLM's connectors find a prompt's blocks by. Keys do that here.
var addressing = []string{"remote_engine_id", "remote_request_id", "remote_block_ids", "tp_size"}

// readTransfer takes a request's kv_transfer_params, in the forms of vLLM's NixlConnector and its p2p tier.
func readTransfer(f *fields, r *enginecore.Request) {
	r.MaxLoad = readCount(f, "max_load_tokens", 0)
	r.MaxOffload = readCount(f, "max_offload_tokens", 0)

	remoteDecoder := f.raw("remote_decoder")
	remotePrefiller := f.raw("remote_prefiller")
	r.Peer = cmp.Or(readPeer(f), readPeer(f.nested("remote_prefiller", remotePrefiller)), readPeer(f.object("remote_kv_source")))
	prefills := f.flag("do_remote_decode") || remoteDecoder != nil
	decodes := f.flag("do_remote_prefill") || remotePrefiller != nil
	handedOff := readCount(f, "remote_num_tokens", 0)
	switch {
	case prefills:
		r.HandOff = scheduler.Prefiller
		r.Peer = "" // It does not store what it finds, so it must find only what it can hand off.
	case decodes && (handedOff == nil || *handedOff > 0):
		r.HandOff = scheduler.Decoder
	}
	for _, key := range addressing {
		f.raw(key)
	}
	f.finish(nil)
}

// readHitThreshold takes the one field by which llm-d's sidecar for shared storage steers a
// hand-off. Above 0 it tries the decoder first, which answers only if it has that share of
// the prompt. With 0 the request is the prefill, if it is for one token, or else the decode.
func readHitThreshold(f *fields, r *enginecore.Request) {
	const key = "cache_hit_threshold"
	var share float64
	if !f.take(key, "a number", &share) {
		return
	}
	f.check(0 <= share && share <= 1, key, "%v is out of range; use 0 to 1", share)
	switch {
	case share > 0:
		r.LeastHit = sdk.Tokens(math.Ceil(share * float64(len(r.Prompt))))
	case r.MaxTokens == 1:
		r.HandOff = scheduler.Prefiller
	default:
		r.HandOff = scheduler.Decoder
	}
}

// readPeer returns HOST:PORT, or nothing. It refuses no value: a peer is only advice, which
// the connector compares with those that it was configured with.
func readPeer(f *fields) string {
	const longestHost = 253
	var host string
	var port json.Number // Some routers send it as a string.
	hostErr := json.Unmarshal(f.raw("remote_host"), &host)
	portErr := json.Unmarshal(f.raw("remote_port"), &port)
	if hostErr != nil || portErr != nil || host == "" || len(host) > longestHost || len(port) > len("65535") {
		return ""
	}
	return net.JoinHostPort(host, port.String())
}

// setPeer names a connector's own address, if it has one.
func (p *transferParams) setPeer(address string) {
	host, portText, err := net.SplitHostPort(address)
	port, portErr := strconv.Atoi(portText)
	if err == nil && portErr == nil {
		p.RemoteHost = host
		p.RemotePort = port
	}
}

// newTransferParams returns nil unless a request is a prefiller's. Until setPeer, it names
// the address at which the request came in.
func newTransferParams(c completion, r *http.Request) *transferParams {
	if c.HandOff != scheduler.Prefiller {
		return nil
	}
	params := &transferParams{DoRemotePrefill: true}
	if address, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); ok {
		params.RemoteHost = address.IP.String()
		params.RemotePort = address.Port
	}
	return params
}
