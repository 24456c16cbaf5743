# The arguments of `vllm serve` for a small model on a CPU. `make serve-vllm` and the tests share them.
host: 127.0.0.1
enforce-eager: true
max-model-len: 4096
max-num-seqs: 4
kv-cache-memory-bytes: 200000000
enable-prompt-tokens-details: true
kv-transfer-config: {kv_connector: KVHostConnector, kv_role: kv_both}
