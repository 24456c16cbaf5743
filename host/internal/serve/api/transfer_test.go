package api

import (
	"strings"
	"testing"

	"github.com/kvhost/kvhost/host/internal/enginecore"
)

func TestThePeerOfARequest(t *testing.T) {
	for params, want := range map[string]string{
		`{"do_remote_prefill": true, "remote_host": "prefill-0", "remote_port": 5600}`:       "prefill-0:5600",
		`{"remote_host": "fd00::7", "remote_port": "5600"}`:                                  "[fd00::7]:5600",
		`{"remote_prefiller": {"kv_request_id": "a", "remote_host": "b", "remote_port": 1}}`: "b:1",
		`{"remote_kv_source": {"remote_host": "c", "remote_port": 2}}`:                       "c:2",
		`{"do_remote_decode": true, "remote_host": null, "remote_port": null}`:               "",
		`{"do_remote_decode": true, "remote_host": "a", "remote_port": 1}`:                   "",
		`{"remote_host": "a"}`:                                                  "",
		`{"remote_host": ["a"], "remote_port": {}}`:                             "",
		`{"remote_host": "` + strings.Repeat("a", 300) + `", "remote_port": 1}`: "",
	} {
		f, err := parseFields([]byte(params))
		if err != nil {
			t.Fatal(err)
		}
		var request enginecore.Request
		readTransfer(f, &request)
		if request.Peer != want || *f.problem != nil || len(*f.unknown) > 0 {
			t.Errorf("%.100s: got %q, %v and the unknown keys %v; want %q", params, request.Peer, *f.problem, *f.unknown, want)
		}
	}
}
