package s3

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/kvhost/kvhost/sdk"
)

// Making a client sends nothing.
func TestBadOptionsNameTheKeyAndNoSecret(t *testing.T) {
	home := t.TempDir()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", home)
	if err := os.WriteFile(filepath.Join(home, "empty.pem"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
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
		{"ca_bundle", "absent.pem", "ca_bundle: open"},
		{"ca_bundle", "empty.pem", "holds no certificate"},
	} {
		o := defaults
		given := map[string]any{"endpoint": "https://127.0.0.1:1", "bucket": "cache", "access_key": "me", "secret_key": "hunter2"}
		given[test.key] = test.value
		if err := sdk.DecodeOptions(given, &o, home); err != nil {
			t.Fatal(err)
		}
		_, err := o.newClient()
		if (err == nil) != (test.want == "") || err != nil && (!strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%s %q: got %v, want %q", test.key, test.value, err, test.want)
		}
	}
	if _, err := (options{}).credentials(); err == nil || !strings.Contains(err.Error(), "there are no credentials") {
		t.Errorf("without keys or a profile: got %v", err)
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

func TestErrorsGetTheirClass(t *testing.T) {
	for want, response := range map[error]minio.ErrorResponse{
		sdk.ErrTooLarge: {Code: minio.EntityTooLarge, StatusCode: http.StatusBadRequest},
		sdk.ErrFull:     {Code: "XMinioStorageFull", StatusCode: http.StatusInsufficientStorage},
		sdk.ErrDenied:   {Code: "ExpiredToken", StatusCode: http.StatusBadRequest},
		nil:             {Code: minio.NoSuchKey, StatusCode: http.StatusNotFound},
	} {
		if got := unlessAbsent(response); !errors.Is(got, want) {
			t.Errorf("%s gave %v, want %v", response.Code, got, want)
		}
	}
}
