package trace

import (
	"cmp"
	"io"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	chatRequests = 600
	// Conversations start within chatSpan, and their users think for up to as
	// long again, so others fill the cache between one turn and the next.
	chatSpan        = 2 * time.Minute
	systemPromptIDs = 2
)

// Chat generates multi-turn conversations in ids of 512 tokens. All
// start with one system prompt and go on with a document of their own; each turn
// resends the history with the last answer and a new question. Together they hold
// about two million distinct tokens. One seed always gives the same records.
func Chat(seed uint64) Source {
	g := chat{random: rand.New(rand.NewPCG(seed, 0)), nextID: systemPromptIDs}
	for len(g.records) < chatRequests {
		g.conversation(min(g.between(2, 6), chatRequests-len(g.records)))
	}
	slices.SortStableFunc(g.records, func(a, b Record) int { return cmp.Compare(a.Timestamp, b.Timestamp) })
	return &g
}

type chat struct {
	random  *rand.Rand
	nextID  uint64
	records []Record
	served  int
}

func (g *chat) Next() (Record, error) {
	if g.served == len(g.records) {
		return Record{}, io.EOF
	}
	record := g.records[g.served]
	g.served++
	record.Line = g.served
	return record, nil
}

func (g *chat) conversation(turns int) {
	var ids []uint64
	for id := range uint64(systemPromptIDs) {
		ids = append(ids, id)
	}
	length := systemPromptIDs*mooncakeTokensPerID + g.between(4_000, 20_000)
	arrival := g.pause()
	for range turns {
		for len(ids)*mooncakeTokensPerID < length {
			ids = append(ids, g.nextID)
			g.nextID++
		}
		answer := g.between(20, 300)
		g.records = append(g.records, Record{
			Timestamp: arrival, InputLength: length, OutputLength: answer, HashIDs: slices.Clone(ids), TokensPerID: mooncakeTokensPerID,
		})
		// The ids stay as they are: a partial last one grows, as its text would.
		length += answer + g.between(20, 600)
		arrival += 10*time.Second + g.pause()
	}
}

func (g *chat) between(least, most int) int { return least + g.random.IntN(most-least+1) }

func (g *chat) pause() time.Duration {
	return time.Duration(g.random.Int64N(chatSpan.Milliseconds())) * time.Millisecond
}
