//go:build s3

package servertest

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func writeFile(t *testing.T, name string, text []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// command runs kvhost with the s3 connector, and with no environment but env.
func command(t *testing.T, given options, env []string, args ...string) *exec.Cmd {
	t.Helper()
	config, err := json.Marshal(options{"connector": options{"name": "s3", "options": given}})
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(kvhost, append(args, "--config", writeFile(t, "kvhost.json", config))...)
	cmd.Env = append(env, "HOME="+t.TempDir())
	return cmd
}

func TestConformance(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	for name, test := range map[string]struct {
		options options
		flags   []string
	}{
		"directly, with reset": {s.options(options{"prefix": "/a b/é/"}), []string{"--destructive", "--pressure=8MiB", "--search=2s", "--run=^(start|history|reset|tenants|cancel|replay)/"}},
		"30 ms away":           {s.faraway(t), []string{"--search=1s"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output, err := command(t, test.options, nil, append([]string{"conform"}, test.flags...)...).CombinedOutput()
			if err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
			t.Logf("%s", output[strings.LastIndex(string(output), "\ns3:")+1:])
		})
	}
}

func TestOpening(t *testing.T) {
	s := startServer(t)
	far := s.faraway(t)
	untrusted := maps.Clone(far)
	delete(untrusted, "ca_bundle")
	keyless := s.options(options{"access_key": nil, "secret_key": nil})
	profiles := writeFile(t, "credentials", []byte("[team]\r\naws_access_key_id = kvhost-local\r\naws_secret_access_key = not-a-real-secret\r\n"))

	for name, test := range map[string]struct {
		options options
		env     []string
		refusal string
	}{
		"keys in the environment": {keyless, []string{"AWS_ACCESS_KEY_ID=kvhost-local", "AWS_SECRET_ACCESS_KEY=not-a-real-secret"}, ""},
		"keys in a profile":       {keyless, []string{"AWS_SHARED_CREDENTIALS_FILE=" + profiles, "AWS_PROFILE=team"}, ""},
		"a region and TLS":        {untrusted, []string{"AWS_REGION=eu-west-1", "AWS_CA_BUNDLE=" + far["ca_bundle"].(string)}, ""},
		"a wrong secret":          {s.options(options{"secret_key": "not-a-real-secret-either"}), nil, "access_key: denied"},
		"anonymous":               {s.options(options{"anonymous": true}), nil, "access_key: denied"},
		"no such bucket":          {s.options(options{"bucket": "other"}), nil, `bucket: "other" does not exist`},
		"an unknown authority":    {untrusted, nil, "ca_bundle: the server is not trusted"},
		"TLS to a plain server":   {s.options(options{"endpoint": "https://" + s.endpoint().Host}), nil, "write http://"},
	} {
		t.Run(name, func(t *testing.T) {
			output, err := command(t, test.options, test.env, "check").CombinedOutput()
			text := string(output)
			if (err == nil) != (test.refusal == "") || !strings.Contains(text, test.refusal) ||
				strings.Contains(text, "not-a-real-secret") || strings.Contains(text, "does not answer") {
				t.Errorf("got %v, want the refusal %q and no secret:\n%s", err, test.refusal, text)
			}
		})
	}
}
