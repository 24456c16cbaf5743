package hfconfig

import (
	"maps"
	"regexp"
	"slices"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
)

// New models add keys faster than this package learns them, so it goes by their words.
var (
	// unsizedKeys tell of compressed caches, layers with shapes of their own, and
	// layers that run several times with a cache for each.
	unsizedKeys = regexp.MustCompile(`^(swa_\w*(head|rank)\w*|\w*compress_(ratio|rate)s?|index_kpool|sparse_attention_config|` +
		`block_configs|block_types|hybrid_layer_(ids|pattern)|attention_other_setting|num_\w*heads_per_layer|num_kv_heads_list)$`)
	loopKeys      = regexp.MustCompile(`^(total_ut_steps|num_loops|loop_num)$`)
	recurrentKeys = regexp.MustCompile(`^(mamba_|ssm_|rwkv|lightning_|kda_|lru_width|linear_(num|key|value|conv|attn)_)|conv_(kernel|l_cache)`)
	indexerKeys   = regexp.MustCompile(`^index(er)?_(head_dim|n_heads|topk|types)$`)
)

// refuseUnsized fails on a key that tells of a cache that the groups do not count.
func (f fields) refuseUnsized(groups []config.Group) {
	hasState := slices.ContainsFunc(groups, func(g config.Group) bool { return g.Kind == sdk.Recurrent })
	hasIndexer := f.has("kv_lora_rank") && f.has("index_head_dim")
	for _, key := range slices.Sorted(maps.Keys(f.values)) {
		switch {
		case !f.has(key):
		case unsizedKeys.MatchString(key),
			loopKeys.MatchString(key) && f.count(key) > 1,
			recurrentKeys.MatchString(key) && !hasState && !f.has("layer_types"),
			indexerKeys.MatchString(key) && !hasIndexer:
			f.fail(key, "describes layers whose cache kvhost cannot size; %s", giveSizesByHand)
		}
	}
	// These have more KV than their files say.
	if family := f.text("model_type"); family == "longcat_flash" || family == "mimo_v2_flash" {
		f.fail("model_type", "kvhost cannot size the cache of %s; %s", family, giveSizesByHand)
	}
}
