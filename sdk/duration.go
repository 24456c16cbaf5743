package sdk

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var daysOrWeeks = regexp.MustCompile(`[0-9.]+[dw]`)

// parseDuration is [time.ParseDuration] with days of 24 hours and weeks of 7 days. It ignores
// spaces and letter case, and refuses a negative duration.
func parseDuration(text string) (time.Duration, error) {
	compact := strings.ToLower(strings.ReplaceAll(text, " ", ""))
	duration, err := time.ParseDuration(daysOrWeeks.ReplaceAllStringFunc(compact, inHours))
	if err != nil || duration < 0 {
		return 0, fmt.Errorf("%q is not a duration; write one like 250ms, 10s or 7d", text)
	}
	return duration, nil
}

// inHours turns 1.5d into 36h. What is no number stays, to be refused.
func inHours(part string) string {
	days, err := strconv.ParseFloat(part[:len(part)-1], 64)
	if err != nil {
		return part
	}
	if strings.HasSuffix(part, "w") {
		days *= 7
	}
	return fmt.Sprintf("%.12fh", 24*days) // The last digit is some nanoseconds.
}
