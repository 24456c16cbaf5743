# Shaped like gpt-oss: half the layers attend to everything, and half to the last
# 128 tokens. The engine is synthetic, and its sizes are far below the real model's.
model:
  name: gpt-oss-shaped
  groups:
    - {kind: full, bytes_per_token: 8}
    - {kind: sliding_window, window: 128, bytes_per_token: 8}
cache:
  retention_interval: 0         # keep windows at prompt ends and shared prefixes
