# The arguments of `vllm serve` for a small model on a CPU. `make serve-vllm` and the tests share them.
host: 127.0.0.1
enforce-eager: true
max-model-len: 4096
max-num-seqs: 4
kv-cache-memory-bytes: 200000000
enable-prompt-tokens-details: true
shutdown-timeout: 20
kv-transfer-config:
  kv_connector: OffloadingConnector
  kv_role: kv_both
  kv_connector_extra_config:
    spec_name: TieringOffloadingSpec
    cpu_bytes_to_use: 200000000
    block_size: 256
    secondary_tiers: [{type: KVHostTier, module_path: kvhost_vllm}]
