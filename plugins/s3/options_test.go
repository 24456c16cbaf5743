package s3

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/kvhost/kvhost/sdk"
)

// Making a client sends nothing.
func TestBadOptionsNameTheKeyAndNoSecret(t *testing.T) {
	home := withoutAWS(t)
	write(t, filepath.Join(home, "empty.pem"), "")
	for _, test := range []struct {
		key   string
		value any
		want  string
	}{
		{"endpoint", "https://127.0.0.1:1/", ""},
		{"endpoint", "", "endpoint: is missing"},
		{"endpoint", "127.0.0.1:1", "endpoint: write https://"},
		{"endpoint", "http://me:hunter2@127.0.0.1:1", "without a user"},
		{"endpoint", "http://127.0.0.1:1/cache", "a bucket or a path"},
		{"bucket", "", "bucket: is missing"},
		{"bucket", "s3://cache/kv", "any folder as prefix"},
		{"prefix", "a/../b", "prefix: write a folder"},
		{"parallel", 0, "parallel: 0 is out of range"},
		{"secret_key", "", "goes together with secret_key"},
		{"profile", "absent", "profile: "},
		{"ca_bundle", "absent.pem", "ca_bundle: open"},
		{"ca_bundle", "empty.pem", "holds no certificate"},
	} {
		o := defaults
		given := map[string]any{"endpoint": "https://127.0.0.1:1", "bucket": "cache", "access_key": "me", "secret_key": "hunter2"}
		given[test.key] = test.value
		if err := sdk.DecodeOptions(given, &o, home); err != nil {
			t.Fatal(err)
		}
		_, err := o.newStore(t.Context())
		if (err == nil) != (test.want == "") || err != nil && (!strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%s %q: got %v, want %q", test.key, test.value, err, test.want)
		}
	}
}

// Objects that were stored under these names must stay readable.
func TestFolderNames(t *testing.T) {
	const team = "ca8b22d0db83a22db163b560b3e4e515/"
	for prefix, want := range map[string]string{"": team, "/": team, "kvhost": "kvhost/" + team, "/a/b/": "a/b/" + team} {
		if got := folderOf(prefix, "team"); got != want {
			t.Errorf("the prefix %q gave %q, want %q", prefix, got, want)
		}
	}
}

// hostRecorder takes the place of the network.
type hostRecorder struct{ url string }

func (r *hostRecorder) Do(request *http.Request) (*http.Response, error) {
	r.url = request.URL.Host + request.URL.Path
	return nil, context.Canceled
}

func TestWhereRequestsGo(t *testing.T) {
	withoutAWS(t)
	for _, test := range []struct{ endpoint, bucket, addressing, want string }{
		{amazon, "cache", "auto", "cache.s3.eu-west-1.amazonaws.com/kv"},
		{amazon, "my.cache", "auto", "s3.eu-west-1.amazonaws.com/my.cache/kv"},
		{amazon, "cache--euw1-az1--x-s3", "auto", "cache--euw1-az1--x-s3.s3express-euw1-az1.eu-west-1.amazonaws.com/kv"},
		{"https://s3.eu-west-1.amazonaws.com", "cache", "auto", "cache.s3.eu-west-1.amazonaws.com/kv"},
		{"http://store.invalid:9000", "cache", "auto", "store.invalid:9000/cache/kv"},
		{"http://store.invalid:9000", "cache", "virtual", "cache.store.invalid:9000/kv"},
	} {
		o := options{Endpoint: test.endpoint, Bucket: test.bucket, Addressing: test.addressing, Region: "eu-west-1", Anonymous: true, Parallel: 1}
		s, err := o.newStore(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		var recorder hostRecorder
		s.throttle.next = &recorder
		_, err = s.head(t.Context(), "kv", func(o *s3.Options) { o.RetryMaxAttempts = 1 })
		if !errors.Is(err, context.Canceled) || recorder.url != test.want {
			t.Errorf("%+v: went to %q, %v", test, recorder.url, err)
		}
	}
}
