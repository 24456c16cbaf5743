# Rehearses failures. The output digest is that of a run with --connector none.
connector:
  name: faulty
  job_timeout: 1s
  options:
    connector: {name: offloading}
    seed: 1
    fail_load: 0.05
    fail_store: 0.05
    corrupt_load: 0.05
