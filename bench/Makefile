# `make bench ARGS=--help` lists the sections and options; docs/benchmarks.md gives the method.
root := $(abspath ..)
need := $(root)/scripts/need
export PATH := $(shell $(need) --bin):$(PATH)
mvn := mvn --batch-mode --quiet --file java
starter := $(shell find $(addprefix $(root)/clients/spring/,pom.xml starter/pom.xml starter/src/main) -type f)

.PHONY: bench build lint node

bench: build ## Run the sections named in ARGS, or all of them
	$(root)/scripts/with-databases $(root)/target/release/guard-bench $(ARGS)

build: python/.venv/installed java/target/worker.jar node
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

node: node/node_modules/.package-lock.json
	$(MAKE) -C $(root)/clients/node build

node/node_modules/.package-lock.json: node/package-lock.json
	@$(need) node
	cd node && npm ci --ignore-scripts --no-audit --no-fund

lint: python/.venv/installed java/target/worker.jar node ## Check the workers: Java compiles with -Xlint -Werror, and the root lints Rust
	cd python && .venv/bin/ruff check . && .venv/bin/ruff format --check .
	@$(need) go
	cd node && $(root)/clients/node/node_modules/.bin/eslint --config $(root)/clients/node/eslint.config.mjs .
	cd go && test -z "$$(gofmt -l . | tee -a /dev/stderr)" && go vet ./...
