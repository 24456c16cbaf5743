package valkey

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/kvhost/kvhost/sdk"
)

type options struct {
	URL      string        `json:"url" secret:"true" doc:"the server, or any node of a cluster; redis://127.0.0.1:6379 by default"`
	Nodes    []string      `json:"nodes" doc:"HOST:PORT of more nodes of a cluster, for a start while the first is down"`
	Username string        `json:"username" doc:"in place of the one in the URL"`
	Password string        `json:"password" secret:"true" doc:"in place of the one in the URL"`
	CABundle sdk.Path      `json:"ca_bundle" doc:"a PEM file with the authorities to trust in place of the system's"`
	CertFile sdk.Path      `json:"cert_file" doc:"a PEM file with this client's certificate"`
	KeyFile  sdk.Path      `json:"key_file" doc:"goes with cert_file"`
	TTL      time.Duration `json:"ttl" doc:"how long a chunk is kept after it is stored; 0 leaves that to the server"`
	Parallel int           `json:"parallel" doc:"how many chunks may be read at once, and beside them written"`
}

var defaults = options{URL: "redis://127.0.0.1:6379", Parallel: 16}

const mostParallel = 256

// settings checks the options. It sends nothing.
func (o options) settings(env sdk.Env) (*redis.Options, error) {
	url := strings.TrimSpace(o.URL)
	if rest, ok := strings.CutPrefix(url, "valkey"); ok {
		url = "redis" + rest
	}
	settings, err := redis.ParseURL(url)
	switch {
	case err != nil: // It would quote the password.
		return nil, errors.New("url: write redis://[USER:PASSWORD@]HOST:PORT[/DB], rediss://... for TLS, or unix://PATH")
	case o.TTL != 0 && o.TTL < time.Millisecond:
		return nil, fmt.Errorf("ttl: %v is too short; write a time such as 24h, or 0 for none", o.TTL)
	case o.Parallel < 1 || o.Parallel > mostParallel:
		return nil, fmt.Errorf("parallel: %d is out of range; use 1 to %d", o.Parallel, mostParallel)
	}
	if err := o.configureTLS(settings.TLSConfig); err != nil {
		return nil, err
	}
	settings.Username = cmp.Or(o.Username, settings.Username)
	settings.Password = cmp.Or(o.Password, settings.Password)
	// In this version a server sends nothing unasked, so a connection with bytes to read is a broken one.
	settings.Protocol = 2
	settings.Dialer = recoveringAtOnce(redis.NewDialer(settings))
	// The host decides when to try again, and how long a call may take.
	settings.MaxRetries = -1
	settings.DialerRetries = 1
	settings.ContextTimeoutEnabled = true
	settings.ReadTimeout = cmp.Or(settings.ReadTimeout, env.JobTimeout)
	// Reads, writes and lookups, and as many again that were cancelled and have yet to end.
	settings.PoolSize = 6 * o.Parallel
	settings.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return settings, nil
}

func (o options) configureTLS(config *tls.Config) error {
	if config == nil {
		if o.CABundle != "" || o.CertFile != "" || o.KeyFile != "" {
			return errors.New("url: has no TLS, although ca_bundle, cert_file or key_file is set; write rediss://")
		}
		return nil
	}
	if o.CABundle != "" {
		certificates, err := os.ReadFile(string(o.CABundle))
		if err != nil {
			return fmt.Errorf("ca_bundle: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(certificates) {
			return fmt.Errorf("ca_bundle: %s holds no certificate in PEM form", o.CABundle)
		}
	}
	if o.CertFile != "" || o.KeyFile != "" {
		certificate, err := tls.LoadX509KeyPair(string(o.CertFile), string(o.KeyFile))
		if err != nil {
			return fmt.Errorf("cert_file: %w; it goes together with key_file, and both are PEM files", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return nil
}
