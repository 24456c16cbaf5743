# Shaped like Qwen3.5: three recurrent layers to each layer of full attention.
# The engine is synthetic, and its sizes are far below the real model's.
model:
  name: qwen3.5-shaped
  groups:
    - {kind: full, bytes_per_token: 8}
    - {kind: recurrent, state_bytes: 12KiB}
cache:
  chunk_tokens: 512
  retention_interval: 4096      # also keep a state every 4,096 tokens
