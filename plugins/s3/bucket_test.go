package s3

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
)

// bucket is a server that can be told to refuse, which a real one cannot. Package servertest has the rest.
type bucket struct {
	*httptest.Server
	mu      sync.Mutex
	objects map[string]object
	// refuse returns a status and a code for a request, or 0.
	refuse   func(kind string, r *http.Request) (int, string)
	requests map[string]int
	signedBy string
	// cutsListings makes it say that a listing goes on, but not where.
	cutsListings bool
}

type object struct{ value, tenant string }

func newBucket(t *testing.T) *bucket {
	b := &bucket{objects: map[string]object{}, requests: map[string]int{}}
	b.Server = httptest.NewServer(b)
	t.Cleanup(b.Close)
	return b
}

func (b *bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	b.mu.Lock()
	defer b.mu.Unlock()
	kind := r.Method
	if r.URL.Query().Has("list-type") {
		kind = "LIST"
	}
	b.requests[kind]++
	b.signedBy = r.Header.Get("Authorization")
	w.Header().Set(regionHeader, "far-away")
	fail := func(status int, code string) {
		w.WriteHeader(status)
		fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
	}
	if b.refuse != nil {
		if status, code := b.refuse(kind, r); status != 0 {
			fail(status, code)
			return
		}
	}
	name := strings.TrimPrefix(r.URL.Path, "/cache/")
	switch found, ok := b.objects[name]; {
	case kind == "LIST":
		fmt.Fprint(w, "<ListBucketResult>")
		for _, name := range slices.Sorted(maps.Keys(b.objects)) {
			if strings.HasPrefix(name, r.URL.Query().Get("prefix")) {
				fmt.Fprintf(w, "<Contents><Key>%s</Key></Contents>", name)
			}
		}
		fmt.Fprintf(w, "<IsTruncated>%t</IsTruncated>", b.cutsListings)
		fmt.Fprint(w, "</ListBucketResult>")
	case kind == http.MethodPut:
		b.objects[name] = object{string(body), r.Header.Get("X-Amz-Meta-Tenant")}
	case kind == http.MethodDelete:
		delete(b.objects, name)
	case !ok:
		fail(http.StatusNotFound, "NoSuchKey")
	default:
		if found.tenant != "" {
			w.Header().Set("X-Amz-Meta-Tenant", found.tenant)
		}
		fmt.Fprint(w, found.value)
	}
}

func (b *bucket) change(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

// options have no credentials.
func (b *bucket) options() options {
	o := defaults
	o.Endpoint, o.Bucket = b.URL, "cache"
	return o
}

func (b *bucket) open(t *testing.T, role sdk.Role) (*store, error) {
	withoutAWS(t)
	o := b.options()
	o.AccessKey, o.SecretKey = "me", "secret"
	connector, err := open(t.Context(), sdk.Env{Role: role, Logger: hclog.NewNullLogger()}, o)
	s, _ := connector.(*store)
	return s, err
}

func (b *bucket) mustOpen(t *testing.T) *store {
	s, err := b.open(t, sdk.Both)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// withoutAWS hides the machine's own settings, points AWS's services at a closed port on loopback, and returns a new home.
func withoutAWS(t *testing.T) string {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Setenv("AWS_CONFIG_FILE", home+"/config")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", home+"/credentials")
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1")
	t.Setenv("AWS_ENDPOINT_URL_STS", "http://127.0.0.1:1")
	return home
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
		t.Fatal(err)
	}
}
