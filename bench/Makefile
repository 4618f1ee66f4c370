# `make bench ARGS=--help` lists the sections and options; docs/benchmarks.md gives the method.
root := $(abspath ..)
need := $(root)/scripts/need
export PATH := $(shell $(need) --bin):$(PATH)
mvn := mvn --batch-mode --quiet --file java
starter := $(shell find $(addprefix $(root)/clients/spring/,pom.xml starter/pom.xml starter/src/main) -type f)

.PHONY: bench build lint

bench: build ## Run the sections named in ARGS, or all of them
	$(root)/scripts/with-databases $(root)/target/release/guard-bench $(ARGS)

build: python/.venv/installed java/target/worker.jar
	@$(need) cc libclang go memcached
	$(if $(GUARD_MODULE),,cargo build --release --package redis-guard)
	cargo build --release --package guard-bench --package guard-probe --package guardctl
	cd go && go build -o target/worker .

java/target/worker.jar: java/pom.xml $(shell find java/src -type f) $(starter)
	$(MAKE) -C $(root)/clients/spring install
	rm -f $@
	$(mvn) package

python/.venv/installed: python/requirements.txt
	@$(need) venv
	python3 -m venv python/.venv
	python/.venv/bin/pip install --quiet --requirement $< --editable $(root)/clients/python
	touch $@

lint: python/.venv/installed java/target/worker.jar ## Check the workers: Java compiles with -Xlint -Werror, and the root lints Rust
	cd python && .venv/bin/ruff check . && .venv/bin/ruff format --check .
	@$(need) go
	cd go && test -z "$$(gofmt -l . | tee -a /dev/stderr)" && go vet ./...
