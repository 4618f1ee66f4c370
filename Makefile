# Each target installs what it lacks, and says so. `make help` lists them.

SHELL := bash
PREFIX ?= /usr/local
POLICIES = $(PREFIX)/etc/redis-guard/policies.conf
export PATH := $(shell scripts/need --bin):$(PATH)
export GUARD_MODULE := $(CURDIR)/target/release/libredis_guard.so

# The server to use: GUARD_SERVER if set, and otherwise the newest Redis.
with_server = export GUARD_SERVER=$${GUARD_SERVER:-$$(scripts/server-path)} && test -n "$$GUARD_SERVER" &&

.PHONY: module guardctl run cli cluster demo install dist test test-servers test-clients \
	conformance test-upgrade test-valgrind soak fuzz lint lint-clients bench help

module: ## Build the module
	@scripts/need cc libclang
	cargo build --release --locked

guardctl: ## Build the operator's tool
	@scripts/need cc
	cargo build --release --locked --package guardctl

run: module ## Start a server from redis.conf; ARGS="--port 6380" overrides it
	@$(with_server) exec "$$GUARD_SERVER" redis.conf $(ARGS)

cli: ## Open redis-cli; ARGS="-p 6380" picks another port
	@$(with_server) exec "$${GUARD_SERVER%-server}-cli" $(ARGS)

cluster: module ## Start a Cluster of three primaries with replicas
	@scripts/cluster $(ARGS)

# Only the scene that follows a database server needs guardctl.
demo: module $(if $(value DATABASE_URL)$(findstring --database,$(value ARGS)),guardctl) ## Replay the failures without Guard and with it; ARGS=--help for options
	@$(with_server) cargo run --release --locked --package guard-demo -- $(ARGS)

install: module guardctl ## Install the module, guardctl and a policy file under PREFIX
	install -D -m 755 "$(GUARD_MODULE)" "$(DESTDIR)$(PREFIX)/lib/redis/modules/libredis_guard.so"
	install -D -m 755 target/release/guardctl "$(DESTDIR)$(PREFIX)/bin/guardctl"
	test -e "$(DESTDIR)$(POLICIES)" || install -D -m 644 policies.conf "$(DESTDIR)$(POLICIES)"
	@echo "Add to your redis.conf:"
	@echo "    loadmodule $(PREFIX)/lib/redis/modules/libredis_guard.so"
	@echo "    guard.policy-file $(POLICIES)"
	@echo "In that file, size MAXLOADS as the queries that your database can run at once,"
	@echo "divided by the number of primaries and of policies."
	@echo "For GUARD.POLICY SAVE, the server's user must be able to write its directory."

dist: module guardctl ## Pack the module, guardctl and a config into dist/
	guardctl/dist.sh

test: module ## Run the Rust tests, against real servers
	@scripts/need faketime
	$(with_server) cargo test --locked --workspace --no-fail-fast
	$(MAKE) conformance

test-servers: module ## Run the integration tests on every supported server
	scripts/test-servers $(ARGS)

test-clients: module ## Run the clients' tests, on real PostgreSQL and MySQL
	cargo build --locked --package guard-conformance --package guardctl
	$(with_server) scripts/with-databases cargo test --locked --workspace --test databases --test follow -- --ignored
	$(with_server) $(MAKE) -C clients/node test
	$(with_server) $(MAKE) -C clients/shell test
	$(with_server) scripts/with-databases $(MAKE) -C clients/spring test
	$(with_server) scripts/with-databases $(MAKE) -C clients/python test
	$(with_server) $(MAKE) -C clients/go test

conformance: module ## Run the conformance suite on the Rust client; ARGS="outage" picks scenarios
	cargo build --locked --package guard-conformance --bins --examples
	$(with_server) target/debug/guard-conformance $(ARGS) -- target/debug/examples/rust-adapter

test-upgrade: module ## Replay the transcripts of release 0.1.0, upgrade from it under load, and roll back
	$(with_server) scripts/test-old-transcripts
	$(with_server) old=$$(scripts/old-module) && \
		GUARD_OLD_MODULE=$$old cargo test --locked --workspace --test faults --test cli \
		-- --ignored upgrade:: first_release

test-valgrind: module ## Run the integration tests under valgrind
	scripts/test-valgrind

soak: module ## Simulate 10 million steps, then load a real server for ten minutes
	GUARD_STEPS=10000000 cargo test --release --locked --test simulation
	$(with_server) cargo test --release --locked --test faults soak -- --ignored --nocapture

fuzz: ## Fuzz the parsers
	scripts/fuzz $(ARGS)

lint: ## Check the Rust code and the scripts
	@scripts/need cc libclang rustfmt clippy shellcheck
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck -x scripts/* .ci/run guardctl/dist.sh tests/data/write-format clients/conformance/gate-odd-ids

lint-clients: ## Check the code in other languages
	$(MAKE) -C clients/node lint
	$(MAKE) -C clients/shell lint
	$(MAKE) -C clients/spring lint
	$(MAKE) -C clients/python lint
	$(MAKE) -C clients/go lint
	$(MAKE) -C bench lint

bench: module ## Measure Guard beside its peers, and rewrite docs/benchmarks.md
	$(with_server) $(MAKE) -C bench bench ARGS="$(ARGS)"

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16
