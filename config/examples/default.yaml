# Every setting at its default. Delete what you do not change. Those in comments are
# unset by default, or are left for the model at model.path to decide.
#   kvhost replay --config config/examples/default.yaml

model:
  # name: demo
  # path: model.gguf            # kvhost serve runs it with llama.cpp
  revision: ""                  # anything that changes with the weights
  # groups:                     # the synthetic engine's cache groups
  #   - {kind: full, bytes_per_token: 8}

cache:
  namespace: default            # the scope of reset and purge on a shared store
  # secret: ${file:secret}      # encrypts what is stored; make it with openssl rand -hex 32
  block_tokens: 16              # what the host allocates
  # blocks: 32768               # the local pool: 524,288 tokens
  # chunk_tokens: 256           # what a connector stores; a multiple of every block
  retention_interval: 0         # 0: prompt ends and shared prefixes | N tokens | dense
  # offload_prompt_only: true   # false also stores the KV of generated tokens

scheduler:
  # max_num_seqs: 64
  # max_num_batched_tokens: 8192
  # max_model_len: 131072
  kv_load_failure_policy: recompute  # or fail
  load_policy: auto             # races loads against computing; always waits for them
  policy: auto                  # short_first under serve, and fcfs in replay and plan

connector:
  name: offloading              # `kvhost connectors` lists the others; none runs without
  # path: ./my-connector        # an executable to run instead
  # sha256: ...                 # the digest that it must have
  # attach: ./plugin.sock       # or a plugin that is already running
  # plugin_dirs: [./plugins]    # searched for installed connectors, ahead of PATH
  # id: offloading              # names it in logs and reports
  # args: []
  # env: {}
  role: both                    # producer only stores; consumer only loads
  required: false               # true: a store that is down at the start is fatal
  lookup_timeout: 250ms
  job_timeout: 10s
  start_timeout: 1m
  stop_timeout: 10s
  window: 0                     # 0 sizes the transfer window to the largest chunk
  options:
    # memory: 1GiB

llama:                          # the engine for model.path
  # path: kvhost-llama          # if it is neither beside kvhost nor on PATH
  threads: 0                    # one for each CPU
  gpu_layers: -1                # all
  kv_type: f16                  # or bf16, f32, q8_0, q4_0
  # chat_template: chat.jinja   # instead of the model's own
  start_timeout: 10m
  step_timeout: 5m

server:                         # kvhost serve
  listen: 127.0.0.1:8000
  # api_key: ${env:API_KEY}     # without it, everyone is let in
  # admin_key: ${env:ADMIN_KEY} # for reset, reload and purge
  max_body: 16MiB
  max_queued: 1024              # requests accepted beyond max_num_seqs
  drain_timeout: 20s
  stall_timeout: 1m

kv_events:                      # for routers; the keys of vLLM's --kv-events-config
  enable_kv_cache_events: false # they carry the prompts' tokens
  publisher: zmq
  endpoint: tcp://*:5557        # * is loopback; 0.0.0.0 is every interface
  replay_endpoint: ""           # such as tcp://*:5558
  topic: ""
  buffer_steps: 10000           # batches that can be replayed
  hwm: 100000                   # batches that a subscriber may fall behind
  max_queue_size: 100000        # changes nothing
  tier_blocks: 262144           # blocks kept track of beyond the pool's

synthetic:
  paced: false                  # true: under serve, a step takes what replay says

replay:                         # the virtual clock's cost model, in microseconds
  step_micros: 10000
  token_micros: 20
  load_token_micros: 2
  link_latency_micros: 0
