package mooncake

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// These tests are about how the connector treats its sidecar, so the test binary
// plays one that misbehaves on cue. Mooncake itself is tested in clustertest.

const importErrorVariable = "MOONCAKE_TEST_IMPORT_ERROR"

// A key's first byte is the cue: what the scripted sidecar does with it.
const (
	cueSucceed = iota
	cueAbsent
	cueShort
	cueFull
	cueLostMaster
	cueHang
	cueCrash
	cueNoResult
	// cueRemoved gives a get no right bytes, and is absent from then on.
	cueRemoved
)

func TestMain(m *testing.M) {
	if len(os.Args) > 3 && os.Args[1] == "/dev/stdin" {
		playSidecar(os.Args[2])
		return
	}
	for _, name := range []string{configFileVariable, localHostnameVariable, vllmAddressVariable, preferredSegmentVariable} {
		os.Unsetenv(name)
	}
	m.Run()
}

func playSidecar(laneCount string) {
	if cause := os.Getenv(importErrorVariable); cause != "" {
		fmt.Fprintln(os.Stderr, cause)
		os.Exit(loadFailed)
	}
	count, _ := strconv.Atoi(laneCount)
	var lanes sync.WaitGroup
	for i := range count {
		lanes.Go(func() {
			socket := os.NewFile(uintptr(4+i), "lane")
			for requests := json.NewDecoder(socket); ; {
				var r request
				if requests.Decode(&r) != nil || json.NewEncoder(socket).Encode(play(r)) != nil {
					return
				}
			}
		})
	}
	lanes.Wait()
}

var removed sync.Map

func play(r request) (answer reply) {
	if r.Op == "probe" {
		return reply{Codes: []status{3, 1}}
	} else if len(r.Keys) == 0 {
		return reply{Codes: []status{0}}
	}
	for i, key := range r.Keys {
		code := map[string]status{"exists": 1}[r.Op]
		if r.Op == "get" {
			code = status(r.Sizes[i])
		}
		switch cue, _ := strconv.Atoi(key[strings.LastIndex(key, "/")+1:][:2]); cue {
		case cueAbsent:
			code = notFound
		case cueRemoved:
			if _, before := removed.LoadOrStore(key, true); before {
				code = notFound
			}
		case cueShort:
			code--
		case cueFull:
			code = noSpace
		case cueLostMaster:
			code = masterUnreachable
		case cueHang:
			time.Sleep(time.Hour)
		case cueCrash:
			fmt.Fprintln(os.Stderr, "last words")
			os.Exit(1)
		case cueNoResult:
			continue
		}
		answer.Codes = append(answer.Codes, code)
	}
	return answer
}
