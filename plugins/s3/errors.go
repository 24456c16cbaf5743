package s3

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/kvhost/kvhost/sdk"
)

// codeOf returns S3's name for an error, such as NoSuchKey.
func codeOf(err error) string {
	if reply, ok := errors.AsType[smithy.APIError](err); ok {
		return reply.ErrorCode()
	}
	return ""
}

// responseOf returns the response that an error stands for; an empty one if there was none.
func responseOf(err error) *http.Response {
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.Response != nil && reply.Response.Response != nil {
		return reply.Response.Response
	}
	return &http.Response{}
}

func statusOf(err error) int { return responseOf(err).StatusCode }

func unlessAbsent(err error) error {
	if statusOf(err) == http.StatusNotFound && codeOf(err) != "NoSuchBucket" {
		return nil
	}
	return classify(err)
}

// classify gives an error the class that tells the host what to do.
func classify(err error) error {
	switch code, status := codeOf(err), statusOf(err); {
	case code == "EntityTooLarge", status == http.StatusRequestEntityTooLarge:
		return fmt.Errorf("%w: %w", sdk.ErrTooLarge, err)
	case code == "QuotaExceeded", status == http.StatusInsufficientStorage:
		return fmt.Errorf("%w: %w", sdk.ErrFull, err)
	case code == "ExpiredToken", code == "InvalidToken", status == http.StatusForbidden, status == http.StatusUnauthorized:
		return fmt.Errorf("%w: %w", sdk.ErrDenied, err)
	}
	return err
}
