package s3

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kvhost/kvhost/sdk"
)

// signer opens a bucket, which takes several requests, and returns the Authorization of the last.
func signer(t *testing.T, change func(*options)) (string, error) {
	b := newBucket(t)
	o := b.options()
	change(&o)
	_, err := open(t.Context(), sdk.Env{}, o)
	return b.signedBy, err
}

func unchanged(*options) {}

func TestACredentialProcessRunsOnce(t *testing.T) {
	for name, command := range map[string]string{"without an argument": "%s/helper", "quoted": `"%s/my helper" --json`} {
		t.Run(name, func(t *testing.T) {
			home := withoutAWS(t)
			script := fmt.Sprintf("#!/bin/sh\necho >>%q\necho '{\"Version\": 1, \"AccessKeyId\": \"HELPED\", \"SecretAccessKey\": \"s\"}'\n", home+"/runs")
			write(t, home+"/helper", script)
			write(t, home+"/my helper", script)
			write(t, home+"/config", "[default]\r\nregion = eu-north-1\r\ncredential_process = "+fmt.Sprintf(command, home)+"\r\n")
			signed, err := signer(t, unchanged)
			runs, _ := os.ReadFile(home + "/runs")
			if err != nil || !strings.Contains(signed, "HELPED/") || !strings.Contains(signed, "/eu-north-1/") || len(runs) != 1 {
				t.Errorf("got %v, signed %q after %d runs", err, signed, len(runs))
			}
		})
	}
}

func TestWhatABrokenHelperPrintsIsNotQuoted(t *testing.T) {
	home := withoutAWS(t)
	write(t, home+"/config", "[default]\ncredential_process = echo SECRET=hunter2\n")
	if _, err := signer(t, unchanged); !errors.Is(err, sdk.ErrUnavailable) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestARoleIsAssumed(t *testing.T) {
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>%[1]s%[2]s</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
<SessionToken>t</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></%[1]sResult></%[1]sResponse>`,
			r.FormValue("Action"), r.FormValue("WebIdentityToken"))
	}))
	defer sts.Close()
	const role = "arn:aws:iam::123456789012:role/kv"
	home := withoutAWS(t)
	t.Setenv("AWS_ENDPOINT_URL_STS", sts.URL)
	write(t, home+"/credentials", "[base]\naws_access_key_id = BASE\naws_secret_access_key = s\n")
	write(t, home+"/config", "[profile team]\nsource_profile = base\nrole_arn = "+role+"\n")
	write(t, home+"/token", "Pod")
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", home+"/token")
	t.Setenv("AWS_ROLE_ARN", role)

	for profile, want := range map[string]string{"team": "=AssumeRole/", "": "=AssumeRoleWithWebIdentityPod/"} {
		if signed, err := signer(t, func(o *options) { o.Profile = profile }); err != nil || !strings.Contains(signed, want) {
			t.Errorf("profile %q: got %v, signed %q", profile, err, signed)
		}
	}
}

func TestAMetadataServiceIsAskedOnlyByOption(t *testing.T) {
	for _, variable := range []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_CONTAINER_CREDENTIALS_FULL_URI"} {
		t.Run(variable, func(t *testing.T) {
			var asked atomic.Int64
			service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				asked.Add(1)
				w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "60")
				if r.Method == http.MethodPut || strings.HasSuffix(r.URL.Path, "security-credentials/") {
					fmt.Fprint(w, "kv")
					return
				}
				fmt.Fprint(w, `{"Code": "Success", "AccessKeyId": "ROLE", "SecretAccessKey": "s", "Token": "t", "Expiration": "2100-01-01T00:00:00Z"}`)
			}))
			defer service.Close()
			withoutAWS(t)
			t.Setenv(variable, service.URL)
			t.Setenv("AWS_DEFAULTS_MODE", "auto")

			_, err := signer(t, unchanged)
			if !errors.Is(err, errNoCredentials) || errors.Is(err, sdk.ErrUnavailable) || asked.Load() != 0 {
				t.Errorf("without the option: got %v after %d requests", err, asked.Load())
			}
			if signed, err := signer(t, func(o *options) { o.MetadataService = true }); err != nil || !strings.Contains(signed, "=ROLE/") {
				t.Errorf("with the option: got %v, signed %q", err, signed)
			}
		})
	}
}

func TestKeysInTheOptionsNeedNoProfile(t *testing.T) {
	withoutAWS(t)
	t.Setenv("AWS_PROFILE", "absent")
	if _, err := signer(t, func(o *options) { o.AccessKey, o.SecretKey = "me", "secret" }); err != nil {
		t.Error(err)
	}
}
