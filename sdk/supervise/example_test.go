package supervise_test

import (
	"fmt"
	"time"

	"github.com/kvhost/kvhost/sdk/supervise"
)

func ExampleBreaker() {
	breaker := supervise.Breaker{Threshold: 2, Backoff: supervise.Backoff{First: 2 * time.Second, Longest: time.Minute}}
	for second := range int64(9) {
		now := time.Unix(second, 0)
		storeIsUp := second >= 5
		switch {
		case !breaker.Allow(now):
			fmt.Println(second, "skipped")
		case storeIsUp:
			breaker.Succeed(now)
			fmt.Println(second, "worked")
		default:
			fmt.Println(second, "failed, open for", breaker.Fail(now, now))
		}
	}
	// Output:
	// 0 failed, open for 0s
	// 1 failed, open for 2s
	// 2 skipped
	// 3 failed, open for 4s
	// 4 skipped
	// 5 skipped
	// 6 skipped
	// 7 worked
	// 8 worked
}
