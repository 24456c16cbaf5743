package sdk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// farStore answers after a delay, and like many clients takes no notice of its context.
type farStore struct {
	delay time.Duration
	// trouble, if set, gives each request's error.
	trouble func(Key) error

	mu                    sync.Mutex
	values                map[Key][]byte
	requests, open, worst int
}

func newFarStore(delay time.Duration) *farStore {
	return &farStore{delay: delay, values: map[Key][]byte{}}
}

func (s *farStore) request(key Key, answer func() error) error {
	s.mu.Lock()
	s.requests++
	s.open++
	s.worst = max(s.worst, s.open)
	s.mu.Unlock()
	time.Sleep(s.delay)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open--
	if s.trouble != nil {
		if err := s.trouble(key); err != nil {
			return err
		}
	}
	return answer()
}

func (s *farStore) Has(_ context.Context, key Key) (found bool, err error) {
	err = s.request(key, func() error {
		found = s.values[key] != nil
		return nil
	})
	return found, err
}

func (s *farStore) Get(_ context.Context, key Key, value io.Writer) (found bool, err error) {
	err = s.request(key, func() error {
		found = s.values[key] != nil
		_, err := io.Copy(value, struct{ io.Reader }{bytes.NewReader(s.values[key])})
		return err
	})
	return found, err
}

func (s *farStore) Put(_ context.Context, key Key, value *io.SectionReader) error {
	return s.request(key, func() error {
		all, err := io.ReadAll(value)
		if err == nil {
			s.values[key] = all
		}
		return err
	})
}

func (s *farStore) Remove(_ context.Context, key Key) error {
	return s.request(key, func() error {
		delete(s.values, key)
		return nil
	})
}

func chunksOf(n int, value string) []Chunk {
	chunks := make([]Chunk, n)
	for i := range chunks {
		chunks[i] = Chunk{Key: Key{byte(i)}, Value: []byte(value)}
	}
	return chunks
}

func within(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func TestCallsShareTheBoundAndTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFarStore(30 * time.Millisecond)
		connector := KeyByKey(store, 8)
		began := time.Now()
		var long sync.WaitGroup
		long.Go(func() { _, _ = connector.Store(t.Context(), chunksOf(158, "long")) })
		synctest.Wait()
		if _, err := connector.Store(t.Context(), chunksOf(2, "tiny")); err != nil || time.Since(began) > 90*time.Millisecond {
			t.Errorf("a short store beside a long one gave %v after %v", err, time.Since(began))
		}
		long.Wait()
		if took := time.Since(began); store.worst != 8 || took != 600*time.Millisecond {
			t.Errorf("160 requests took %v, at most %d at once; want 20 rounds of 8", took, store.worst)
		}
	})
}

func TestLookupAnswersWhatItKnowsByItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFarStore(30 * time.Millisecond)
		store.values[Key{1}] = []byte("kv")
		ctx := within(t, 100*time.Millisecond)
		got, err := KeyByKey(store, 2).Lookup(ctx, chunksOf(7, ""))
		if want := []Outcome{Miss, Hit, Miss, Miss, Pending, Pending, Pending}; err != nil || ctx.Err() != nil || !slices.Equal(got, want) {
			t.Errorf("got %v and %v (context: %v), want %v in time", got, err, ctx.Err(), want)
		}
		time.Sleep(time.Minute)
	})
}

func TestCancelledCallsLeaveTheirSlotsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFarStore(time.Second)
		store.values[Key{0}] = []byte("late")
		connector := KeyByKey(store, 4)
		slots := chunksOf(2, "mine")
		began := time.Now()
		_, loadErr := connector.Load(within(t, time.Millisecond), slots[:1])
		_, storeErr := connector.Store(within(t, time.Millisecond), slots[1:])
		if loadErr == nil || storeErr == nil || time.Since(began) != 2*time.Millisecond {
			t.Errorf("they ended with %v and %v, after %v", loadErr, storeErr, time.Since(began))
		}
		time.Sleep(time.Minute)
		store.mu.Lock()
		defer store.mu.Unlock()
		if string(slots[0].Value) != "mine" || store.values[Key{1}] != nil || store.requests != 2 {
			t.Errorf("after the calls, the load's slot holds %q and the store read %q", slots[0].Value, store.values[Key{1}])
		}
	})
}

func TestAnErrorFailsItsOwnChunk(t *testing.T) {
	store := newFarStore(0)
	store.trouble = func(key Key) error { return []error{nil, errors.New("slow down"), ErrFull, nil}[key[0]] }
	given := &reasons{}
	connector := KeyByKey(store, 4)
	if got, err := connector.Store(context.WithValue(t.Context(), reasonsKey{}, given), chunksOf(4, "kv")); err != nil || !slices.Equal(got, []Outcome{Stored, Failed, Declined, Stored}) {
		t.Errorf("the store gave %v, %v", got, err)
	}
	if got, err := connector.Lookup(t.Context(), chunksOf(2, "")); err != nil || !slices.Equal(got, []Outcome{Hit, Pending}) {
		t.Errorf("the lookup gave %v, %v", got, err)
	}
	if err := connector.Delete(t.Context(), []Key{{0}, {1}}); err == nil {
		t.Error("a delete that left a key behind succeeded")
	}
	if got := given.encode(chunksOf(4, ""), encodeOutcomes([]Outcome{Stored, Failed, Declined, Stored})); !slices.Equal(got, []string{"", "slow down", "", ""}) {
		t.Errorf("the reasons are %q", got)
	}
}

func TestAStoreThatIsDownFailsTheCallEarly(t *testing.T) {
	store := newFarStore(0)
	store.trouble = func(Key) error { return fmt.Errorf("%w: expired", ErrDenied) }
	if _, err := KeyByKey(store, 4).Load(t.Context(), chunksOf(200, "kv")); !errors.Is(err, ErrDenied) || store.requests > 20 {
		t.Errorf("got %v after %d requests", err, store.requests)
	}
}

func TestAValueOfTheWrongLengthIsRemoved(t *testing.T) {
	store := newFarStore(0)
	store.values = map[Key][]byte{{0}: []byte("ab"), {1}: []byte("abcd"), {2}: []byte("abc")}
	got, err := KeyByKey(store, 4).Load(t.Context(), chunksOf(4, "..."))
	if want := []Result{{Outcome: Failed}, {Outcome: Failed}, {Outcome: Loaded}, {Outcome: Missing}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
	if len(store.values) != 1 {
		t.Errorf("the store still holds %q", store.values)
	}
}

func TestAPanicOrAHungClientIsFatal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFarStore(0)
		store.trouble = func(key Key) error { return []error{nil}[key[0]] }
		if _, err := KeyByKey(store, 1).Store(t.Context(), chunksOf(2, "kv")); !errors.Is(err, ErrFatal) || !strings.Contains(err.Error(), "out of range") {
			t.Errorf("a panic gave %v", err)
		}

		hung := KeyByKey(newFarStore(time.Hour), 2)
		for _, fatal := range []bool{false, false, true} {
			if _, err := hung.Load(within(t, 25*time.Second), chunksOf(2, "kv")); errors.Is(err, ErrFatal) != fatal {
				t.Errorf("got %v, want fatal to be %v", err, fatal)
			}
		}
		time.Sleep(time.Hour)
	})
}

func TestACallsContextHasTheHostsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		given := timeoutsOf(&pb.Open{LookupTimeoutMicros: 250e3, JobTimeoutMicros: 10e6})
		arrived := time.Now().Add(-100 * time.Millisecond)
		for op, want := range map[pb.Op]time.Duration{
			pb.Op_OP_LOOKUP: 150 * time.Millisecond, pb.Op_OP_LOAD: 10 * time.Second, pb.Op_OP_RESET: 0,
		} {
			deadline, ok := given.withDeadline(t.Context(), op, arrived).Deadline()
			if ok != (want > 0) || ok && time.Until(deadline) != want {
				t.Errorf("%v has the deadline %v, want it in %v", op, deadline, want)
			}
		}
	})
}
