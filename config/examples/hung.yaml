# A store that answers nothing. Times to first token stay close to those of --connector none:
#   kvhost replay --live --limit 30 --config config/examples/hung.yaml
connector:
  name: faulty
  stop_timeout: 1s # It will never flush.
  options:
    lookup_delay: 1h
    delay: 1h
