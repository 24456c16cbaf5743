package purge

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"syscall"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/serve/api"
)

const (
	connectTimeout = 10 * time.Second
	maxReplyBytes  = 1 << 20
)

// localURL returns where a server with this listen address is found, or "" if its port is random.
func localURL(listen string) string {
	host, port, _ := net.SplitHostPort(listen) // The configuration has checked it.
	if port == "0" {
		return ""
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port)
}

func isNobodyThere(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }

// A refusal is an answer by which a server says that it did nothing.
type refusal struct{ code, message string }

func (r *refusal) Error() string { return r.message }

// post asks a server to purge, and waits for as long as that takes.
func post(ctx context.Context, server string, keys config.Server, purge api.PurgeRequest) (reply api.PurgeReply, err error) {
	address, err := url.JoinPath(server, api.PurgePath)
	if err != nil {
		return reply, err
	}
	body, _ := json.Marshal(purge) // It is only strings.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return reply, err
	}
	request.Header.Set("Content-Type", "application/json")
	if key := cmp.Or(keys.AdminKey, keys.APIKey); key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	// The key and the salt go to the named server alone: no proxy, and no redirect.
	transport := &http.Transport{DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()

	err = json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(&reply)
	switch status := response.StatusCode; {
	case err == nil && reply.Connector != nil && reply.Success == (reply.Error == nil):
		return reply, nil
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return reply, errors.New("it wants its key; set server.admin_key, or KVHOST_SERVER_ADMIN_KEY")
	case err != nil || reply.Error == nil || status == http.StatusNotFound:
		return reply, fmt.Errorf("it answered with status %d, so it is an older kvhost or another program", status)
	}
	return reply, &refusal{reply.Error.Code, reply.Error.Message}
}
