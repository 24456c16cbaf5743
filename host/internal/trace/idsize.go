package trace

import (
	"fmt"
	"math/bits"
)

// idSize is how many tokens each id of a trace covers. Unless the user says, it is
// a power of two, and only one of those fits a prompt of several ids.
type idSize struct {
	// tokens is 0 until it is known. If the trace showed it, shownBy is the line.
	tokens, shownBy int
	// longest is the longest prompt before that; each had a single id.
	longest int
}

// declare takes the size that a line gives, if it is not 0 and none is known yet.
func (s *idSize) declare(tokens, line int) {
	if s.tokens == 0 && tokens > 0 {
		s.tokens = tokens
		s.shownBy = line
	}
}

// of returns the size of a record's ids, if they cover its prompt. The last, partial
// run of tokens may lack one.
func (s *idSize) of(r Record) (int, error) {
	ids := len(r.HashIDs)
	if ids == 0 && r.InputLength >= s.tokens {
		return 0, fmt.Errorf("is empty, but the prompt has %d tokens", r.InputLength)
	}
	if s.tokens == 0 && ids == 1 {
		s.longest = max(s.longest, r.InputLength)
		return max(mooncakeTokensPerID, powerOfTwoFrom(r.InputLength)), nil
	}
	if s.tokens == 0 {
		tokens := powerOfTwoFrom(max((r.InputLength-1)/ids+1, s.longest, 2))
		if half := tokens / 2; half > 1 && s.longest < tokens && !covers(ids, tokens, r.InputLength) && covers(ids, half, r.InputLength) {
			tokens = half
		}
		s.declare(tokens, r.Line)
	}
	if covers(ids, s.tokens, r.InputLength) {
		return s.tokens, nil
	}
	need := (r.InputLength-1)/s.tokens + 1
	problem := fmt.Sprintf("has %d ids, but %d tokens need %d at %d tokens an id", ids, r.InputLength, need, s.tokens)
	switch s.shownBy {
	case 0:
		return 0, fmt.Errorf("%s; fix the line or --tokens-per-id", problem)
	case r.Line:
		return 0, fmt.Errorf("%s, and no other power of two fits; if this trace's ids are of another size, set --tokens-per-id", problem)
	}
	return 0, fmt.Errorf("%s, as on line %d; if this trace's ids are of another size, set --tokens-per-id", problem, s.shownBy)
}

func covers(ids, tokensPerID, tokens int) bool {
	return ids == tokens/tokensPerID || ids == (tokens-1)/tokensPerID+1
}

func powerOfTwoFrom(n int) int { return 1 << bits.Len(uint(n-1)) }
