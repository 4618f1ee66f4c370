# The Go package. `test` needs the module and guardctl, which the root Makefile builds.
root := $(abspath ../..)
export PATH := $(shell $(root)/scripts/need --bin):$(PATH)
export GUARD_MODULE ?= $(root)/target/release/libredis_guard.so
export GUARD_SERVER ?= $(shell $(root)/scripts/server-path)
GUARD_CONFORMANCE ?= $(root)/target/debug/guard-conformance
# The race detector needs cgo, and ends the adapter at the first race. All targets use it, so that
# go-redis is compiled once.
race := CGO_ENABLED=1 CC=cc
export GORACE := halt_on_error=1

.PHONY: test unit conformance lint tools

test: unit conformance

unit: tools ## What is particular to Go, and that the package installs elsewhere
	$(race) go test -race -count=1 .

conformance: tools $(GUARD_CONFORMANCE) ## ARGS="outage" picks scenarios
	$(race) go build -race -o target/adapter ./internal/adapter
	$(GUARD_CONFORMANCE) --jobs 6 $(ARGS) -- target/adapter
	$(if $(ARGS),,$(GUARD_CONFORMANCE) --jobs 6 --topology sentinel --skip most_of_a_minute -- target/adapter --sentinel-replica-reads)

lint: tools
	test -z "$$(gofmt -l . | tee -a /dev/stderr)"
	$(race) go vet -race ./...
	go mod tidy -diff

tools:
	@$(root)/scripts/need go cc

$(GUARD_CONFORMANCE):
	cargo build --locked --manifest-path $(root)/Cargo.toml --package guard-conformance
