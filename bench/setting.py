"""The cache and the load that kvhost and its peer are both given."""

BLOCK_TOKENS = 16
BLOCKS = 32768
CHUNK_TOKENS = 512
CHUNKS = 4096
CONCURRENCY = 16
