package sdk

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// choose finds text among choices, in any letter case.
func choose(text string, choices []string) (int, error) {
	i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, strings.TrimSpace(text)) })
	if i < 0 {
		return 0, fmt.Errorf("%q is not known; %s", text, suggest(text, choices))
	}
	return i, nil
}

// suggest names the known word nearest to a wrong one, or all of them if none is near.
func suggest(wrong string, known []string) string {
	if len(known) == 0 {
		return "none is taken here"
	}
	const longestWord = 100
	wrong = strings.ToLower(wrong[:min(len(wrong), longestWord)])
	distance := func(word string) int { return levenshtein.ComputeDistance(wrong, word) }
	nearest := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) <= max(len(wrong), len(nearest))/2 {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "use one of " + strings.Join(known, ", ")
}
