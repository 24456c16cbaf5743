// Package restart carries the number of a restart from a keeper to the client,
// through a start function that need not know of it.
package restart

import "context"

type key struct{}

// With returns the context for restart n, counted from 1.
func With(ctx context.Context, n int) context.Context { return context.WithValue(ctx, key{}, n) }

// Number returns the restart that ctx was made for, or 0.
func Number(ctx context.Context) int {
	n, _ := ctx.Value(key{}).(int)
	return n
}
