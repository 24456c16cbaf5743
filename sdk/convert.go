package sdk

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// This file converts between the wire's types and the SDK's.

// decodeRuns applies each run's reachable mask and resolves its slots.
func decodeRuns(runs []*pb.Run, chain uint64, window []byte) ([]Chunk, error) {
	total := 0
	for _, run := range runs {
		total += len(run.Keys)
	}
	chunks := make([]Chunk, 0, total)
	for _, run := range runs {
		if len(run.Slots) != 0 && len(run.Slots) != len(run.Keys) {
			return nil, fmt.Errorf("a run has %d keys but %d slots", len(run.Keys), len(run.Slots))
		}
		offset := 0
		for i, key := range run.Keys {
			for offset < len(run.Reachable) && !run.Reachable[offset] {
				offset++
			}
			if len(key) != len(Key{}) {
				return nil, fmt.Errorf("a key has %d bytes", len(key))
			}
			chunk := Chunk{Key: Key(key), Group: int(run.Group), Position: Chunks(run.First) + Chunks(offset), Chain: chain}
			if len(run.Slots) > 0 {
				start, end := run.Slots[i].Offset, run.Slots[i].Offset+run.Slots[i].Length
				if end < start || end > uint64(len(window)) {
					return nil, errors.New("a slot lies outside the window")
				}
				chunk.Value = window[start:end:end]
			}
			chunks = append(chunks, chunk)
			offset++
		}
	}
	return chunks, nil
}

func encodeOutcomes(outcomes []Outcome) []pb.Outcome {
	encoded := make([]pb.Outcome, len(outcomes))
	for i, outcome := range outcomes {
		encoded[i] = pb.Outcome(outcome)
	}
	return encoded
}

// encodeResults gives no sources if none is named, as in most lookups that miss.
func encodeResults(results []Result) (outcomes []pb.Outcome, sources []string) {
	outcomes = make([]pb.Outcome, len(results))
	for i, result := range results {
		outcomes[i] = pb.Outcome(result.Outcome)
		if result.Source == "" {
			continue
		}
		if sources == nil {
			sources = make([]string, len(results))
		}
		sources[i] = validText(result.Source)
	}
	return outcomes, sources
}

// encodeError picks the gravest class that err wraps.
func encodeError(err error) *pb.Error {
	encoded := &pb.Error{Message: validText(err.Error())}
	for class, sentinel := range errorClasses {
		if errors.Is(err, sentinel) {
			encoded.Class = pb.ErrorClass(class)
		}
	}
	return encoded
}

// validText keeps stray bytes from breaking the stream: protobuf strings are UTF-8.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
