MODULES  := $(patsubst %/go.mod,%,$(wildcard ./go.mod examples/go.mod bench/go.mod))
FUZZTIME ?= 30s

LINT_VERSION := 2.12.2
LINT_DIR     := $(CURDIR)/.tools/golangci-lint-$(LINT_VERSION)

# Tests start real servers, so only two packages run at a time. Vetting is left to lint.
GOTEST := go test -race -vet=off -p 2 -timeout 20m

# Without this, each program with the race detector sleeps for a second as it exits.
export GORACE ?= atexit_sleep_ms=0

# in-modules runs a command in every module, and fails at the end if any run did.
in-modules = @status=0; for module in $(MODULES); do \
	echo "==> $$module: $(1)"; (cd $$module && $(1)) || status=1; done; exit $$status

INSTALL := @scripts/install-test-deps

.PHONY: build test test-short test-deps test-servers lint demo demo-postgres demo-ready events soak model fuzz bench bench-replay bench-shop dist

build:
	$(call in-modules,go build -o /dev/null ./...)

# The fault runs count loads, which a busy machine adds to, so they run alone.
FAULT_RUNS := 'ReadBreaksAPromise'
test: test-deps
	$(call in-modules,$(GOTEST) -skip $(FAULT_RUNS) ./...)
	$(GOTEST) -run $(FAULT_RUNS) ./internal/testing/faultcheck

# The quick tier: no race detector, and no test that takes more than a second or two.
test-short: test-deps
	$(call in-modules,go test -short -vet=off ./...)

test-deps:
	$(INSTALL) redis postgresql pgbouncer chromium promtool cc

# The main tests again, on the newest servers that are supported. For others:
# make test-servers POSTGRESQL=postgresql=16 REDIS=valkey-server
POSTGRESQL      ?= postgresql=18
REDIS           ?= redis-server=8
SERVER_PACKAGES ?= . ./larderpg ./lock ./outbox ./writebehind ./internal/testing/deployments ./internal/testing/sqlcheck ./internal/postgres/pgfollow ./internal/postgres/pgplan
test-servers: test-deps
	scripts/with-servers $(POSTGRESQL) $(REDIS) $(GOTEST) -count 1 $(SERVER_PACKAGES)

lint:
	@test -x '$(LINT_DIR)/bin/golangci-lint' || scripts/install-linter $(LINT_VERSION) '$(LINT_DIR)'
	$(call in-modules,'$(LINT_DIR)/bin/golangci-lint' run --allow-serial-runners --config '$(CURDIR)/.golangci.yml' ./...)

# The shop without Larder and with it, on a PostgreSQL and a Redis that it starts.
demo: demo-ready
	@.tools/demo

# Two instances of the shop, whose cached pages follow plain SQL.
demo-postgres: demo-ready
	@.tools/demo -follow

# Compiles the demo while its servers are installed. Memory buys the compiler time.
demo-ready:
	@echo 'Compiling the demo'; (cd examples && GOGC=400 go build -ldflags=-w -o ../.tools/demo ./catalog/demo) & \
	scripts/install-test-deps redis postgresql; installed=$$?; wait $$! && exit $$installed

# Prints the manual's table of events and loads. For some rows: make events EVENTS='Backup|Shard'.
EVENTS ?= .
events:
	$(INSTALL) redis
	cd internal/testing/events && go test -full -timeout 20m -run '$(EVENTS)' -skip Noticed

soak:
	$(INSTALL) redis postgresql
	go test ./internal/testing/faultcheck -run TestSoak -soak -timeout 60m -v $(SOAKFLAGS)
	go test ./internal/testing/faultcheck -run NoTrackedRead -stress -count 5 -timeout 60m -v
	go test ./internal/testing/sqlcheck -soak -plant -timeout 60m -v
	scripts/with-servers $(POSTGRESQL) $(REDIS) go test ./internal/testing/sqlcheck -soak -timeout 60m -v

# Checks the protocol's spin models, with every guard and without each.
model:
	$(INSTALL) spin cc
	@scripts/model

fuzz:
	@scripts/fuzz $(FUZZTIME)

# For one row: make bench BENCHFLAGS='-run redis-64'. -h lists the flags.
bench:
	$(INSTALL) redis postgresql
	cd bench && go run . $(BENCHFLAGS)

# Replays the traces of a link aggregator and of the shop on each kind of cache.
bench-replay:
	$(INSTALL) redis postgresql pgpool
	cd bench && go run ./replay $(BENCHFLAGS)

bench-shop:
	@$(MAKE) --no-print-directory bench-replay BENCHFLAGS='-workloads shop $(BENCHFLAGS)'

dist:
	@scripts/dist
