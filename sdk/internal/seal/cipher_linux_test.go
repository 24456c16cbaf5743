package seal

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
)

// The values together are larger than any processor's cache, as real KV is.
func BenchmarkCopy(b *testing.B) {
	const chunk, chunks = 8 << 20, 32
	pool := noise(chunk * chunks)
	for _, block := range []int{16 << 10, 512 << 10} {
		for _, way := range []struct {
			name   string
			length int
			store  func([32]byte, []byte, [][]byte)
			load   func([32]byte, []byte, [][]byte) bool
		}{
			{"plain", ValueBytes(chunk), Gather, Scatter},
			{
				"secret", ValueBytes(EncryptedBytes(chunk)),
				func(key [32]byte, value []byte, parts [][]byte) { Encrypt(testSecret, key, value, parts) },
				func(key [32]byte, value []byte, parts [][]byte) bool { return Decrypt(testSecret, key, value, parts) },
			},
		} {
			var values [chunks][]byte
			var parts [chunks][][]byte
			for i := range values {
				values[i], parts[i] = make([]byte, way.length), slices.Collect(slices.Chunk(pool[i*chunk:][:chunk], block))
				way.store(testKey, values[i], parts[i])
			}
			measure(b, fmt.Sprintf("%dKiB/store/%s", block>>10, way.name), chunk, func(i int) {
				way.store(testKey, values[i%chunks], parts[i%chunks])
			})
			measure(b, fmt.Sprintf("%dKiB/load/%s", block>>10, way.name), chunk, func(i int) {
				if !way.load(testKey, values[i%chunks], parts[i%chunks]) {
					b.Error("a value was rejected")
				}
			})
		}
	}
}

// measure goes by processor time, which other programs disturb less than the clock.
func measure(b *testing.B, name string, bytes int, copyOne func(i int)) {
	spent := func() int64 {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	b.Run(name, func(b *testing.B) {
		before := spent()
		for i := 0; b.Loop(); i++ {
			copyOne(i)
		}
		b.ReportMetric(float64(b.N*bytes)/float64(spent()-before), "GB/cpu-s")
	})
}
