package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"
)

func TestATenantKeepsItsShareThroughAnothersFlood(t *testing.T) {
	t.Parallel()
	for share, cached := range map[string]int{"1": 0, "0.5": 768} {
		s := startServe(t, "--set=connector.options={memory_chunks: 12, eviction: lru, tenant_share: "+share+"}")
		s.hits(0, asAlice)
		s.awaitStored(3)
		for i := range 8 {
			s.expect(http.StatusOK, "/v1/completions", fmt.Sprintf(`{"prompt": "%d%0772d"%s}`, i, 0, asBob))
			s.awaitStored(float64(3 * (i + 2)))
		}
		s.expect(http.StatusOK, resetLocal, "{}")
		s.hits(cached, asAlice)
	}
}

func TestAnIdleServerLetsChunksExpire(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := startServe(t, "--set=connector.options={ttl: 500ms, disk: {path: "+dir+", size: 8MiB}}")
	s.hits(0, asAlice)
	s.until("both tiers have let the chunks go", func() bool {
		files, _ := filepath.Glob(dir + "/kvhost-v1/*/??/*")
		return s.metric("kvhost_tier_expired_chunks_total") == 2*3 && len(files) == 0
	})
	s.expect(http.StatusOK, resetLocal, "{}")
	s.hits(0, asAlice)
}
