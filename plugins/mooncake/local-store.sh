#!/usr/bin/env bash
# Runs a Mooncake master and one segment holder until either ends or Ctrl-C.
# Usage: local-store.sh VENV PORT SEGMENT_SIZE. It also takes PORT+1 and PORT+2.
set -eu
venv=$1 port=$2 segment=$3
master=127.0.0.1:$port metrics_port=$((port + 2))
export GLOG_minloglevel=${GLOG_minloglevel:-2} MC_LOG_LEVEL=${MC_LOG_LEVEL:-ERROR}

listening() { (: </dev/tcp/127.0.0.1/"$1") 2>/dev/null; }

has_segment() {
	no_proxy='*' "$venv/bin/python" -c '
import sys, urllib.request
sys.exit(not urllib.request.urlopen(sys.argv[1], timeout=5).read().strip())
' "http://127.0.0.1:$metrics_port/get_all_segments" 2>/dev/null
}

# await waits for a condition, for as long as the last server started is running.
await() {
	until "$@"; do
		kill -0 $! 2>/dev/null || exit 1
		sleep 0.2
	done
}

if listening "$port"; then
	echo "Port $port is taken. Choose another with: make mooncake-up MOONCAKE_PORT=N" >&2
	exit 1
fi
trap 'kill -KILL $(jobs -p) 2>/dev/null; wait 2>/dev/null' EXIT
trap 'exit 0' INT TERM

"$venv/bin/mooncake_master" --rpc_address=127.0.0.1 --rpc_port="$port" \
	--metrics_host=127.0.0.1 --metrics_port="$metrics_port" &
await listening "$port"
"$venv/bin/mooncake_client" --host=127.0.0.1 --port=$((port + 1)) --master_server_address="$master" \
	--metadata_server=P2PHANDSHAKE --protocol=tcp --global_segment_size="$segment" &
await has_segment

cat >&2 <<END
Warning: Mooncake's data ports (15000-17000) listen on all interfaces, without
authentication. Whoever can reach them can read and overwrite the cache.

Mooncake is up with $segment; Ctrl-C stops it. Configure kvhost with:

END
cat <<END
connector:
  name: mooncake
  options:
    master_server_address: "$master"
    python: "$venv/bin/python"
END
wait -n
