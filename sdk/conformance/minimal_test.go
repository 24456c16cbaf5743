package conformance_test

import (
	"context"
	"slices"
	"sync"

	"github.com/kvhost/kvhost/sdk"
)

// minimal is a connector on the SDK that answers only the required calls.
type minimal struct {
	minimalOptions
	mu     sync.Mutex
	values map[sdk.Key][]byte
	offers map[sdk.Key]int
}

type minimalOptions struct {
	// Threshold is how many offers of a key are declined.
	Threshold int `json:"threshold"`
}

func openMinimal(_ context.Context, _ sdk.Env, options minimalOptions) (sdk.Connector, error) {
	return &minimal{minimalOptions: options, values: map[sdk.Key][]byte{}, offers: map[sdk.Key]int{}}, nil
}

func (m *minimal) Traits() sdk.Traits {
	return sdk.Traits{DeclinesStores: m.Threshold > 0}
}

func each[R any](m *minimal, chunks []sdk.Chunk, answer func(sdk.Chunk) R) ([]R, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	answers := make([]R, len(chunks))
	for i, chunk := range chunks {
		answers[i] = answer(chunk)
	}
	return answers, nil
}

func (m *minimal) Lookup(_ context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	return each(m, chunks, func(c sdk.Chunk) sdk.Outcome {
		if m.values[c.Key] == nil {
			return sdk.Miss
		}
		return sdk.Hit
	})
}

func (m *minimal) Load(_ context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	return each(m, chunks, func(c sdk.Chunk) sdk.Result {
		if copy(c.Value, m.values[c.Key]) == 0 {
			return sdk.Result{Outcome: sdk.Missing}
		}
		return sdk.Result{Outcome: sdk.Loaded}
	})
}

func (m *minimal) Store(_ context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	return each(m, chunks, func(c sdk.Chunk) sdk.Outcome {
		if m.offers[c.Key]++; m.offers[c.Key] <= m.Threshold {
			return sdk.Declined
		}
		m.values[c.Key] = slices.Clone(c.Value)
		return sdk.Stored
	})
}

func (m *minimal) Delete(_ context.Context, keys []sdk.Key) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range keys {
		delete(m.values, key)
	}
	return nil
}
