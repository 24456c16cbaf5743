package seal

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

const testSecret = "0f6c1d9b7e2a48c3b5d0e97a1c64f382"

var testKey = [32]byte{1, 2, 3}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(data)
	return data
}

func encrypted(parts ...[]byte) []byte {
	value := make([]byte, ValueBytes(EncryptedBytes(len(slices.Concat(parts...)))))
	Encrypt(testSecret, testKey, value, parts)
	return value
}

func TestPartsOfAnyLengthsMakeTheEncryptedRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		length := rapid.OneOf(rapid.IntRange(1, 4*segmentBytes), rapid.IntRange(segmentBytes-60, segmentBytes+1)).Draw(t, "length")
		cut := func(data []byte) (parts [][]byte) {
			for range rapid.IntRange(0, 5).Draw(t, "cuts") {
				n := rapid.IntRange(0, len(data)).Draw(t, "part")
				parts, data = append(parts, data[:n]), data[n:]
			}
			return append(parts, data)
		}
		payload := noise(length)
		value := encrypted(cut(payload)...)
		stored := bytes.Clone(value)

		loaded := make([]byte, length)
		parts, at := cut(loaded), 0
		for i, part := range parts {
			if rapid.Bool().Draw(t, "skipped") {
				parts[i] = value[at:][:len(part)]
				clear(payload[at:][:len(part)])
			}
			at += len(part)
		}
		switch {
		case !Verify(testKey, value):
			t.Fatal("a connector would take it for damaged")
		case !Decrypt(testSecret, testKey, value, parts) || !bytes.Equal(loaded, payload):
			t.Fatal("it did not come back")
		case !bytes.Equal(value, stored):
			t.Fatal("plain bytes reached the window")
		}
	})
}

// Stores keep these values, so this reads one by the format's description alone.
func TestTheEncryptedFormatStaysAsItIs(t *testing.T) {
	payload := noise(65536 + 100)
	value := encrypted(payload)
	mac := hmac.New(sha256.New, []byte(testSecret))
	mac.Write(slices.Concat([]byte("kvhost value\x00"), testKey[:], value[:24], binary.LittleEndian.AppendUint64(nil, 65636)))
	block, _ := aes.NewCipher(mac.Sum(nil))
	gcm, _ := cipher.NewGCM(block)
	first, _ := gcm.Open(nil, make([]byte, 12), value[24:][:65536+16], nil)
	both, err := gcm.Open(first, []byte{1, 11: 0}, value[24+65536+16:][:100+16], nil)
	if !bytes.Equal(both, payload) || len(value) != 17*4096 {
		t.Errorf("a value of %d bytes gave %d: %v", len(value), len(both), err)
	}
	if again := encrypted(payload); bytes.Equal(again[24:40], value[24:40]) {
		t.Error("a nonce was used twice")
	}
}

func TestAForgeryWithARightSealIsRejected(t *testing.T) {
	const length, sealed = 3 * segmentBytes, segmentBytes + tagBytes
	payload := noise(length)
	good := encrypted(payload)[:EncryptedBytes(length)]
	flipped := func(at int) []byte {
		body := bytes.Clone(good)
		body[at] ^= 1
		return body
	}
	first, second := nonceBytes+sealed, nonceBytes+2*sealed
	for name, c := range map[string]struct {
		body   []byte
		key    [32]byte
		secret string
		length int
	}{
		"another nonce":         {flipped(0), testKey, testSecret, length},
		"another byte":          {flipped(second + 5), testKey, testSecret, length},
		"another tag":           {flipped(len(good) - 1), testKey, testSecret, length},
		"segments swapped":      {slices.Concat(good[:nonceBytes], good[first:second], good[nonceBytes:first], good[second:]), testKey, testSecret, length},
		"another store's piece": {slices.Concat(good[:second], encrypted(payload)[second:len(good)]), testKey, testSecret, length},
		"cut short":             {good[:second], testKey, testSecret, 2 * segmentBytes},
		"moved to another key":  {good, [32]byte{9}, testSecret, length},
		"another secret":        {good, testKey, testSecret + "x", length},
		"not encrypted":         {noise(len(good)), testKey, testSecret, length},
	} {
		value := make([]byte, ValueBytes(len(c.body)))
		Gather(c.key, value, [][]byte{c.body})
		if !Verify(c.key, value) || Decrypt(c.secret, c.key, value, [][]byte{make([]byte, c.length)}) {
			t.Errorf("%s: it was accepted", name)
		}
	}
}
