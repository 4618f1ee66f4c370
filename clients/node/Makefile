# `make test` needs the module, guardctl and guard-conformance built, as `make test-clients` at the root does.
root := $(abspath ../..)
need := $(root)/scripts/need
export PATH := $(shell $(need) --bin):$(PATH)
export GUARD_MODULE ?= $(root)/target/release/libredis_guard.so
with_server = export GUARD_SERVER=$${GUARD_SERVER:-$$($(root)/scripts/server-path)} &&
suite := $(root)/target/debug/guard-conformance --jobs 8 $(ARGS)

.PHONY: test test-unit test-install conformance lint build tools

test: test-unit test-install conformance

test-unit: build
	$(with_server) node --test test/*.test.mjs

test-install: build
	$(with_server) node --test test/install.mjs

conformance: build
	$(with_server) $(suite) -- node conformance/adapter.mjs ioredis
	$(with_server) $(suite) -- node conformance/adapter.mjs redis

lint: build
	npx eslint .
	npx prettier --check src test conformance *.mjs

build: node_modules/.package-lock.json
	rm -rf dist
	npx tsc

node_modules/.package-lock.json: package-lock.json | tools
	npm ci --ignore-scripts --no-audit --no-fund

tools:
	@$(need) node
