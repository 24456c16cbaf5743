# A small memory tier over a disk tier. Replay twice: the second run starts warm.
connector:
  name: offloading
  options:
    memory: 4MiB                # a quarter of what the built-in workload stores
    disk:
      path: ./kv                # next to this file
      size: 1GiB
