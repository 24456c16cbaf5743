#!/usr/bin/env bash
# Runs SeaweedFS on loopback with a bucket named cache, and prints a configuration once it works.
# Usage: local-store.sh WEED DIR PORT. It also takes the next three ports, and those four plus 10000.
# Started again on the same DIR, it serves what it held.
set -eu
weed=$1 dir=$2 port=$3
access_key=kvhost-local secret_key=not-a-real-secret

mkdir -p "$dir"
cd "$dir"
cat >identities.json <<END
{"identities": [{"name": "local", "actions": ["Admin", "Read", "Write", "List"],
  "credentials": [{"accessKey": "$access_key", "secretKey": "$secret_key"}]}]}
END
stop() {
	kill -KILL "$server" 2>/dev/null || true
	wait 2>/dev/null
	for offset in 0 1 2 3; do rm -f /tmp/seaweedfs-*-grpc-$((port + 10000 + offset)).sock; done
}
trap stop EXIT
trap 'exit 0' INT TERM

# One volume is enough. Adding more would stall writes for the first 15 seconds.
WEED_MASTER_VOLUME_GROWTH_COPY_1=1 "$weed" -logtostderr server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
	-s3 -s3.port="$port" -s3.port.iceberg=0 -s3.config=identities.json -s3.localSocket=s3.sock \
	-master.port=$((port + 1)) -master.peers=none \
	-volume.port=$((port + 2)) -volume.max=32 -volume.minFreeSpace=100MiB \
	-filer.port=$((port + 3)) -filer.localSocket=filer.sock >>log 2>&1 &
server=$!

request() {
	curl --silent --fail --output /dev/null --noproxy '*' --max-time 10 --aws-sigv4 aws:amz:us-east-1:s3 \
		--user "$access_key:$secret_key" --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "${@:2}" "http://127.0.0.1:$port/$1"
}
# A small object is kept in the index, and would succeed before any volume is ready.
head --bytes 1M /dev/zero >ready
# On a busy machine a new server can fail its first burst of uploads, so wait until one works.
burst() { request 'cache/burst[1-32]' --request PUT --data burst --parallel --parallel-immediate --fail-early --no-progress-meter; }
until request cache/ready --upload-file ready && request cache/ready && burst; do
	kill -0 $server 2>/dev/null || { tail log >&2; exit 1; }
	request cache --request PUT || sleep 0.2
done

cat <<END
connector:
  name: s3
  options:
    endpoint: http://127.0.0.1:$port
    bucket: cache
    access_key: $access_key
    secret_key: $secret_key
END
wait "$server"
