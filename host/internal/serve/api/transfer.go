package api

import (
	"net"
	"net/http"

	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/serve/enginecore"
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
var addressing = []string{"remote_engine_id", "remote_request_id", "remote_block_ids", "remote_host", "remote_port", "remote_kv_source", "tp_size"}

// readTransfer takes a request's kv_transfer_params, in the forms of vLLM's NixlConnector and its p2p tier.
func readTransfer(f *fields, r *enginecore.Request) {
	r.MaxLoad = readCount(f, "max_load_tokens", 0)
	r.MaxOffload = readCount(f, "max_offload_tokens", 0)

	remoteDecoder := f.raw("remote_decoder")
	remotePrefiller := f.raw("remote_prefiller")
	prefills := f.flag("do_remote_decode") || remoteDecoder != nil
	decodes := f.flag("do_remote_prefill") || remotePrefiller != nil
	handedOff := readCount(f, "remote_num_tokens", 0)
	switch {
	case prefills:
		r.HandOff = scheduler.Prefiller
	case decodes && (handedOff == nil || *handedOff > 0):
		r.HandOff = scheduler.Decoder
	}
	for _, key := range addressing {
		f.raw(key)
	}
	f.finish(nil)
}

// newTransferParams returns nil unless a request is a prefiller's. It names the address
// at which the request came in.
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
