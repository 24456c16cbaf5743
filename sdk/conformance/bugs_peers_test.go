package conformance_test

import (
	"io"
	"net"
	"strings"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

func init() { bugs = append(bugs, bugsWithPeers...) }

var bugsWithPeers = []bug{
	{"dials a peer that is not configured", "peers/named", "C33", func(r *reference) {
		r.before(load, func(j *job) {
			if !strings.HasPrefix(j.Peer, "127.0.0.1:") {
				return
			}
			if conn, err := net.Dial("tcp", j.Peer); err == nil {
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close()
			}
		})
	}},
	{"fails a call that names an unknown peer", "peers/named", "C33", func(r *reference) {
		r.after(lookup, func(j *job) {
			if j.Peer != "" {
				j.reply.Error = &pb.Error{Message: "unknown peer"}
			}
		})
	}},
	{"gives an address without a port", "peers/named", "C33", func(r *reference) { r.opened.PeerAddress = "reference" }},
}
