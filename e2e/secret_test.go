package e2e

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

const (
	oneSecret     = "--set=cache.secret=0f6c1d9b7e2a48c3b5d0e97a1c64f382"
	anotherSecret = "--set=cache.secret=5e81b7c20d4f9a36e8c1075bd3a29f64"
	// printf 'kvhost tenant\0%s\0%s' default alice | openssl dgst -sha256 -r -hmac 0f6c1d9b7e2a48c3b5d0e97a1c64f382 | cut -c1-32
	alicesKeyedLabel = "bc095fbd6cee5d1540b43ccb9c4a7fc0"
)

func onlyDisk(dir string) string { return "{memory: 0, disk: {path: '" + dir + "'}}" }

// storedValues returns the values in a disk tier, by the paths of their files.
func storedValues(t *testing.T, dir string) map[string][]byte {
	values := map[string][]byte{}
	files, _ := filepath.Glob(dir + "/kvhost-v1/*/??/" + strings.Repeat("?", 64))
	for _, path := range files {
		file, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		const lengthFromEnd = 8 + 4 + 8
		values[path] = file[:binary.LittleEndian.Uint64(file[len(file)-lengthFromEnd:])]
	}
	return values
}

// overwrite changes the start of a chunk's file.
func overwrite(t *testing.T, path string, value []byte) {
	file, _ := os.ReadFile(path)
	writeFile(t, path, string(value)+string(file[len(value):]))
}

// storesThree has a new host miss and store the three chunks of a prompt.
func storesThree(t *testing.T, args ...string) (text string) {
	t.Helper()
	s := startServe(t, args...)
	defer s.stop()
	text = s.hits(0, asAlice)
	s.awaitStored(3)
	return text
}

func TestOnlyHostsWithTheSameSecretShareHits(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	disk := "--set=connector.options=" + onlyDisk(dir)
	want := storesThree(t, disk)
	plain := storedValues(t, dir)
	storesThree(t, disk, oneSecret)
	storesThree(t, disk, anotherSecret)

	all := storedValues(t, dir)
	if len(all) != 9 {
		t.Fatalf("the store has %d chunks, want 3 of each host", len(all))
	}
	for path, value := range all {
		for _, kv := range plain {
			if plain[path] == nil && bytes.Contains(value, kv[100:116]) {
				t.Errorf("%s holds plain KV", path)
			}
		}
	}
	labels := map[string]int{}
	for path := range all {
		label, _ := os.Readlink(path + ".tenant")
		labels[label]++
	}
	if labels[alicesLabel] != 3 || labels[alicesKeyedLabel] != 3 {
		t.Errorf("the labels are %v", labels)
	}

	for _, args := range [][]string{{disk, oneSecret}, {disk}} {
		s := startServe(t, args...)
		if got := s.hits(768, asAlice); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		if metrics := string(s.expect(http.StatusOK, "/metrics", "")) + string(s.expect(http.StatusOK, "/status", "")); strings.Contains(metrics, alicesLabel) {
			t.Error("anyone can confirm a guess at a salt")
		}
		s.stop()
	}
	purge(t, refusingURL(t), []string{disk, oneSecret, "--salt=alice"}, 0, alicesKeyedLabel)
	if left := len(storedValues(t, dir)); left != 6 {
		t.Errorf("%d chunks are left, want those of the other two hosts", left)
	}
}

func TestAValueWithAForgedSealIsRejected(t *testing.T) {
	for name, forge := range map[string]func(own, other []byte) []byte{
		"changed": func(own, _ []byte) []byte { return slices.Concat(own[:99], []byte{^own[99]}, own[100:]) },
		"moved":   func(_, other []byte) []byte { return other },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			disk := "--set=connector.options=" + onlyDisk(dir)
			want := storesThree(t, disk, oneSecret)
			values := storedValues(t, dir)
			paths := slices.Collect(maps.Keys(values))
			for i, path := range paths {
				const sealBytes = 16
				key, _ := hex.DecodeString(filepath.Base(path))
				body := forge(values[path], values[paths[(i+1)%len(paths)]])
				forged := make([]byte, len(body))
				client.Gather(sdk.Key(key), forged, body[:len(body)-sealBytes])
				overwrite(t, path, forged)
			}
			s := startServe(t, disk, oneSecret)
			if got := s.hits(0, asAlice); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			s.until("a chunk is rejected", func() bool { return s.metric("kvhost_connector_rejected_chunks_total") > 0 })
		})
	}
}

func TestMultiFallsBackFromADamagedCopyWithoutTheSecret(t *testing.T) {
	t.Parallel()
	first, second := t.TempDir(), t.TempDir()
	multi := fmt.Sprintf("--set=connector={name: multi, options: {connectors: [{name: offloading, id: a, options: %s}, {name: offloading, id: b, options: %s}]}}",
		onlyDisk(first), onlyDisk(second))
	want := storesThree(t, multi, oneSecret)
	for path, value := range storedValues(t, first) {
		overwrite(t, path, []byte{^value[0]})
	}
	s := startServe(t, multi, oneSecret)
	if got := s.hits(768, asAlice); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
