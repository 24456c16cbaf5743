# This machine's memory first, then a Mooncake Store that other hosts share.
# It needs a running Mooncake master; see docs/reference/mooncake.md.
connector:
  name: multi
  options:
    connectors:
      - name: offloading
        id: local
        options:
          memory: 8MiB
      - name: mooncake
        id: cluster
        options:
          master_server_address: 127.0.0.1:50051
          protocol: tcp
