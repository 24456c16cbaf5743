package seal

import (
	"bytes"
	"encoding/hex"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func counting(length int) []byte {
	counted := make([]byte, length)
	for i := range counted {
		counted[i] = byte(i % 251)
	}
	return counted
}

// These seals were computed with the reference xxHash library. Stores hold values
// like them, so a change here needs a new Version.
func TestGoldenSeals(t *testing.T) {
	if Version != 1 {
		t.Fatal("these are the seals of version 1")
	}
	key := [32]byte(counting(32))
	for _, c := range []struct {
		payload, length int
		seal            string
	}{
		{0, 16, "1317511fa0b94bf2e435f29e53bdfc24"},
		{1, 17, "824d539f0e24fc86215f87f18e9292d4"},
		{240, 256, "1e76a701a29cb9da3dfcc654286dfa68"},
		{1000, 1016, "13d861488eb57df66f886ede2bd93726"},
		{65519, 65535, "be01eddd3dc1bdde11a52b2c69aacd16"},
		{65520, 65536, "cc83e7940c7804d724049425195a9f40"},
		{100000, 102400, "3e5fff75e205a9d3667288dd606c2aa9"},
	} {
		value := bytes.Repeat([]byte{0xff}, ValueBytes(c.payload))
		Gather(key, value, [][]byte{counting(c.payload)})
		if got := hex.EncodeToString(value[len(value)-Bytes:]); got != c.seal || len(value) != c.length || !Verify(key, value) {
			t.Errorf("a payload of %d: %d bytes sealed %s, want %d sealed %s", c.payload, len(value), got, c.length, c.seal)
		}
	}
}

func TestOnlyTheWholeValueOfTheSameKeyPasses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		payload := counting(rapid.IntRange(1, 3*LargeBytes).Draw(t, "payload"))
		split := func(whole []byte) [][]byte {
			return slices.Collect(slices.Chunk(whole, rapid.IntRange(1, len(whole)).Draw(t, "part")))
		}
		var key [32]byte
		value, loaded := make([]byte, ValueBytes(len(payload))), make([]byte, len(payload))
		Gather(key, value, split(payload))
		if !Verify(key, value) || !Scatter(key, value, split(loaded)) || !bytes.Equal(loaded, payload) {
			t.Fatal("a good value was rejected or changed")
		}
		if other := [32]byte{31: 1}; Verify(other, value) || Scatter(other, value, split(loaded)) {
			t.Fatal("another key's value passed")
		}
		at := rapid.IntRange(0, len(value)-1).Draw(t, "at")
		if Verify(key, value[:at]) {
			t.Fatal("a short value passed")
		}
		value[at] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		if Verify(key, value) || Scatter(key, value, split(loaded)) {
			t.Fatal("a flipped bit passed")
		}
	})
}
