package s3

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"github.com/kvhost/kvhost/sdk"
)

const (
	// credentialsTimeout bounds a credential_process, and the first fetch from any source.
	credentialsTimeout = 10 * time.Second
	// renewBefore is short, since a helper that caches its keys runs for every request within it.
	renewBefore = 15 * time.Second
)

var errNoCredentials = errors.New("there are no credentials; set access_key and secret_key, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, " +
	"a profile, or anonymous; or metadata_service, for the role of an instance, a task or an EKS Pod Identity")

// credentialRules are AWS's own, except that the options come first and that a
// metadata service is asked only if they allow it.
func (o options) credentialRules() []func(*config.LoadOptions) error {
	rules := []func(*config.LoadOptions) error{
		config.WithSharedConfigProfile(o.Profile),
		config.WithProcessCredentialOptions(func(p *processcreds.Options) { p.Timeout = credentialsTimeout }),
		config.WithCredentialsCacheOptions(func(c *aws.CredentialsCacheOptions) { c.ExpiryWindow = renewBefore }),
		// The mode "auto" would ask the instance for its region.
		config.WithDefaultsMode(aws.DefaultsModeLegacy),
	}
	switch {
	case o.Anonymous:
		rules = append(rules, config.WithCredentialsProvider(aws.AnonymousCredentials{}))
	case o.AccessKey != "":
		rules = append(rules, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(o.AccessKey, o.SecretKey, o.SessionToken)))
	case !o.MetadataService:
		rules = append(rules,
			config.WithEC2RoleCredentialOptions(func(r *ec2rolecreds.Options) { r.Client = noMetadataService{} }),
			config.WithEndpointCredentialOptions(func(e *endpointcreds.Options) {
				e.HTTPClient = noMetadataService{}
				e.Retryer = aws.NopRetryer{}
			}))
	}
	return rules
}

// noMetadataService stands in for the clients of an instance's and of a container's service.
type noMetadataService struct{}

func (noMetadataService) GetMetadata(context.Context, *imds.GetMetadataInput, ...func(*imds.Options)) (*imds.GetMetadataOutput, error) {
	return nil, errNoCredentials
}

func (noMetadataService) Do(*http.Request) (*http.Response, error) { return nil, errNoCredentials }

// discreet keeps what a credential_process printed out of errors, where AWS's library quotes it.
func discreet(source aws.CredentialsProvider) aws.CredentialsProviderFunc {
	return func(ctx context.Context) (aws.Credentials, error) {
		keys, err := source.Retrieve(ctx)
		if err != nil && strings.Contains(err.Error(), "parse failed of process output") {
			err = errors.New("credential_process printed something other than AWS's JSON")
		}
		return keys, err
	}
}

// fetchCredentials tells a configuration without credentials from a source that fails for now.
func fetchCredentials(ctx context.Context, source aws.CredentialsProvider) error {
	ctx, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	switch _, err := source.Retrieve(ctx); {
	case errors.Is(err, errNoCredentials):
		return fmt.Errorf("access_key: %w", errNoCredentials)
	case err != nil:
		return fmt.Errorf("%w: cannot get credentials: %w", sdk.ErrUnavailable, err)
	}
	return nil
}
