package sdk

import (
	"strconv"
	"strings"
)

// Printable escapes what in an outsider's text could forge a line or drive a terminal.
func Printable(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) || r == '\t' {
			escaped.WriteRune(r)
		} else {
			escaped.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return escaped.String()
}
