SEAWEEDFS_VERSION := 4.18
WEED := $(CACHE)/seaweedfs-$(SEAWEEDFS_VERSION)/bin/weed
S3_PORT ?= 8333
S3_DIR ?= $(CACHE)/s3-data

.PHONY: seaweedfs s3-up test-s3

$(WEED):
	micromamba create --quiet --yes --prefix "$(CACHE)/seaweedfs-$(SEAWEEDFS_VERSION)" --channel conda-forge seaweedfs=$(SEAWEEDFS_VERSION)

seaweedfs: $(WEED)

s3-up: seaweedfs
	@exec plugins/s3/local-store.sh "$(WEED)" "$(S3_DIR)" "$(S3_PORT)"

test-s3: build seaweedfs
	S3_TEST_WEED="$(WEED)" S3_TEST_KVHOST="$(CURDIR)/bin/kvhost" \
		go test -tags s3 -count=1 -v -exec "$(CURDIR)/mk/without-network" ./plugins/s3/servertest
