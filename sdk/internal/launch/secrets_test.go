package launch

import (
	"io"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

func TestSecretsAreMaskedInTheLog(t *testing.T) {
	description := &pb.Description{Options: []*pb.Option{
		{Name: "bucket"}, {Name: "user", Secret: true}, {Name: "auth.token", Secret: true}, {Name: "url", Secret: true},
		{Name: "pem", Secret: true}, {Name: "pin", Secret: true}, {Name: "peers", Secret: true}, {Name: "short", Secret: true},
	}}
	options := map[string]any{
		"bucket": "analytics-kv", "user": "analytics", "Auth": map[string]string{"Token": `hunter2 "<é>/`},
		"url": "redis://me:hunter2hunter2@127.0.0.1", "pem": "hunter2-first\r\nhunter2-second\n", "pin": 123456789,
		"peers": []any{map[string]any{"key": "hunter2-peer"}}, "short": "1",
	}
	for _, test := range []struct{ line, want, leak string }{
		{`token hunter2 "<é>/ ok`, "token (secret) ok", "auth.token"},
		{`{"@level":"warn","@message":"go","token":"hunter2 \"\u003cé\u003e/"}`, `go: token="(secret)"`, "auth.token"},
		{`{"@level":"warn","@message":"python hunter2 \"<\u00e9>/"}`, "python (secret)", "auth.token"},
		{`GET /?t=hunter2+%22%3C%C3%A9%3E%2F`, "/?t=(secret)", "auth.token"},
		{"dial redis://me:hunter2hunter2@127.0.0.1 failed", "dial (secret) failed", "url"},
		{"AUTH hunter2hunter2", "AUTH (secret)", "url"},
		{"Basic aHVudGVyMi1zZWNvbmQ6", "Basic (secret)Q6", "pem"},
		{"Basic Omh1bnRlcjItc2Vjb25k", "Basic Om(secret)", "pem"},
		{"Basic YTpodW50ZXIyLXNlY29uZA==", "Basic YTp(secret)A==", "pem"},
		{"hunter2-second", "(secret)", "pem"},
		{"pin 123456789", "pin (secret)", "pin"},
		{"peer hunter2-peer", "peer (secret)", ""},
		{"bucket analytics-kv", "bucket (secret)-kv", ""},
		{"try 1 of 1", "try 1 of 1", ""},
	} {
		var log strings.Builder
		runner := newChildRunner(Config{Logger: hclog.New(&hclog.LoggerOptions{Output: &log})})
		runner.secrets.Learn(description, options)
		_, _ = runner.newRelay().Write([]byte(test.line + "\n"))
		if got := log.String(); !strings.Contains(got, test.want) || strings.Contains(got+runner.last.Explain(io.EOF).Error(), "hunter2") {
			t.Errorf("%s was logged as %s", test.line, got)
		}
		if leak := runner.secrets.Leak(); (leak == nil) != (test.leak == "") || leak != nil && leak.Option != test.leak {
			t.Errorf("%s gave the leak %v, want one of %q", test.line, leak, test.leak)
		}
	}
}
