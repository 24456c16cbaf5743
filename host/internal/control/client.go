package control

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
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kvhost/kvhost/config"
)

const (
	// answerTimeout bounds connecting, and a question that changes nothing.
	answerTimeout  = 10 * time.Second
	mostReplyBytes = 16 << 20
)

// HowToReach is the advice for a host that was not found.
const HowToReach = "run this as the host's user and with its XDG_RUNTIME_DIR, or name a server with --server"

// ErrSilent is the error of a host that is frozen.
var ErrSilent = fmt.Errorf("it did not answer within %v", answerTimeout)

var errWantsKey = errors.New("it wants its key; set server.admin_key, or KVHOST_SERVER_ADMIN_KEY, both there and here")

// Client calls one host.
type Client struct {
	// PID is 0 for a server that is reached by its URL.
	PID      int
	url, key string
	dial     func(ctx context.Context, network, address string) (net.Conn, error)
}

// Local returns this user's running hosts, in the order of their pids.
func Local() (hosts []Client, err error) {
	for i, dir := range Directories() {
		names, failure := liveSockets(dir)
		if i == 0 { // Anyone can take a name in /tmp, and that must not stop a command that has a place of its own.
			err = failure
		}
		for _, name := range names {
			pid, _ := strconv.Atoi(socketName.FindStringSubmatch(name)[1])
			dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return dialSocket(ctx, dir, name) }
			hosts = append(hosts, Client{PID: pid, url: "http://kvhost", dial: dial})
		}
	}
	slices.SortFunc(hosts, func(a, b Client) int { return cmp.Compare(a.PID, b.PID) })
	return hosts, err
}

// Remote returns the `kvhost serve` at a URL.
func Remote(address string, keys config.Server) Client {
	return Client{url: address, key: cmp.Or(keys.AdminKey, keys.APIKey), dial: (&net.Dialer{Timeout: answerTimeout}).DialContext}
}

// Choice says which hosts a command is for. The zero value stands for all of this user's.
type Choice struct {
	PIDs []int
	// Servers are URLs.
	Servers []string
}

// Named reports whether it names hosts.
func (c Choice) Named() bool { return len(c.PIDs)+len(c.Servers) > 0 }

// Hosts returns at least one host, or an error.
func (c Choice) Hosts(keys config.Server) (hosts []Client, err error) {
	var local []Client
	if len(c.PIDs) > 0 || len(c.Servers) == 0 {
		if local, err = Local(); err != nil {
			return nil, err
		}
	}
	if !c.Named() && len(local) == 0 {
		return nil, fmt.Errorf("no host is running: there is none in %s; %s", strings.Join(Directories(), " or "), HowToReach)
	} else if !c.Named() {
		return local, nil
	}
	for _, pid := range c.PIDs {
		i := slices.IndexFunc(local, func(host Client) bool { return host.PID == pid })
		if i < 0 {
			return nil, fmt.Errorf("--pid: no host of this user has the pid %d; kvhost status lists them", pid)
		}
		hosts = append(hosts, local[i])
	}
	for _, server := range c.Servers {
		hosts = append(hosts, Remote(server, keys))
	}
	return hosts, nil
}

// String names the host inside a sentence.
func (c Client) String() string {
	if c.PID == 0 {
		return "the server at " + c.url
	}
	return fmt.Sprint("host ", c.PID)
}

// Flag returns the one that chooses this host.
func (c Client) Flag() string {
	if c.PID == 0 {
		return "--server " + c.url
	}
	return fmt.Sprint("--pid ", c.PID)
}

// Status asks for the host's state.
func (c Client) Status(ctx context.Context) (status Status, err error) {
	err = c.ask(ctx, statusPath, &status)
	return status, err
}

// Recognise fails unless the other end answers as a kvhost does. It sends no key, so that
// another program at a guessed address is told nothing.
func (c Client) Recognise(ctx context.Context) error {
	c.key = ""
	var reply struct {
		PID   int
		Error struct{ Code string }
	}
	switch err := c.ask(ctx, statusPath, &reply); {
	case errors.Is(err, errWantsKey) && reply.Error.Code != "", err == nil && reply.PID != 0:
		return nil
	case err == nil || errors.Is(err, errWantsKey):
		return errors.New("it does not know itself as a host, so it is an older kvhost or another program")
	default:
		return err
	}
}

// Explain is [Host.Explain].
func (c Client) Explain(ctx context.Context, id string) (e Explanation, err error) {
	err = c.ask(ctx, explainPath+"?id="+url.QueryEscape(id), &e)
	return e, err
}

func (c Client) ask(ctx context.Context, path string, into any) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	err := c.call(ctx, http.MethodGet, path, nil, into)
	if errors.Is(err, context.DeadlineExceeded) {
		return ErrSilent
	}
	return err
}

// Reload is [Host.Reload].
func (c Client) Reload(ctx context.Context, o ReloadOptions) (replaced bool, err error) {
	// A reload has no deadline, so it would wait for ever.
	if _, err := c.Status(ctx); errors.Is(err, ErrSilent) {
		return false, err
	}
	var reply reloadReply
	err = c.call(ctx, http.MethodPost, fmt.Sprintf("%s?force=%t&stop_first=%t", ReloadPath, o.Force, o.StopFirst), nil, &reply)
	if err == nil && !reply.Success {
		err = errStranger(http.StatusOK)
	}
	return reply.Replaced, err
}

// Purge is [Host.Purge].
func (c Client) Purge(ctx context.Context, request PurgeRequest) (reply PurgeReply, err error) {
	body, _ := json.Marshal(request) // It is only strings.
	err = c.call(ctx, http.MethodPost, purgePath, body, &reply)
	if reply.Connector != nil && reply.Success == (reply.Error == nil) {
		return reply, nil
	}
	return reply, cmp.Or(err, errStranger(http.StatusOK))
}

func errStranger(status int) error {
	return fmt.Errorf("it answered with status %d, so it is an older kvhost or another program", status)
}

// call decodes the answer even if that is a refusal, which it then returns as an [*Error].
func (c Client) call(ctx context.Context, method, path string, body []byte, into any) error {
	response, err := c.send(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return decode(response, into)
}

func decode(response *http.Response, into any) error {
	text, err := io.ReadAll(io.LimitReader(response.Body, mostReplyBytes))
	if err != nil {
		return err
	}
	var refusal errorBody
	malformed := errors.Join(json.Unmarshal(text, into), json.Unmarshal(text, &refusal)) != nil
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return errWantsKey
	case malformed || status == http.StatusNotFound || (status == http.StatusOK) != (refusal.Error == nil):
		return errStranger(status)
	case refusal.Error != nil:
		return refusal.Error
	}
	return nil
}

func (c Client) send(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(c.url, "/")+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.key != "" {
		request.Header.Set("Authorization", "Bearer "+c.key)
	}
	// The key and a salt go to the named host alone: no proxy, and no redirect.
	return (&http.Transport{DialContext: c.dial, DisableKeepAlives: true}).RoundTrip(request)
}
