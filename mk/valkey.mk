VALKEY_VERSION := 9.1.0
REDIS_VERSION := 8.8.0
VALKEY_SERVER := $(CACHE)/valkey-$(VALKEY_VERSION)/bin/valkey-server
REDIS_SERVER := $(CACHE)/redis-$(REDIS_VERSION)/bin/redis-server

.PHONY: valkey-install test-valkey

$(VALKEY_SERVER):
	micromamba create --quiet --yes --prefix "$(CACHE)/valkey-$(VALKEY_VERSION)" --channel conda-forge valkey-server=$(VALKEY_VERSION)

$(REDIS_SERVER):
	micromamba create --quiet --yes --prefix "$(CACHE)/redis-$(REDIS_VERSION)" --channel conda-forge redis-server=$(REDIS_VERSION)

valkey-install: $(VALKEY_SERVER)

test-valkey: build valkey-install $(REDIS_SERVER)
	VALKEY_TEST_SERVER="$(VALKEY_SERVER)" VALKEY_TEST_REDIS="$(REDIS_SERVER)" VALKEY_TEST_KVHOST="$(CURDIR)/bin/kvhost" \
		go test -tags valkey -count=1 -exec "$(CURDIR)/mk/without-network" $(VALKEY_FLAGS) ./plugins/valkey/servertest
