package s3

import (
	"fmt"
	"net/http"

	"github.com/minio/minio-go/v7"

	"github.com/kvhost/kvhost/sdk"
)

func unlessAbsent(err error) error {
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil
	}
	return classify(err)
}

// classify gives an error the class that tells the host what to do.
func classify(err error) error {
	switch response := minio.ToErrorResponse(err); {
	case response.Code == minio.EntityTooLarge, response.StatusCode == http.StatusRequestEntityTooLarge:
		return fmt.Errorf("%w: %w", sdk.ErrTooLarge, err)
	case response.Code == "QuotaExceeded", response.StatusCode == http.StatusInsufficientStorage:
		return fmt.Errorf("%w: %w", sdk.ErrFull, err)
	case response.Code == "ExpiredToken", response.StatusCode == http.StatusForbidden, response.StatusCode == http.StatusUnauthorized:
		return fmt.Errorf("%w: %w", sdk.ErrDenied, err)
	}
	return err
}
