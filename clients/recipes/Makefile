# `make test` needs the module built: GUARD_MODULE names it, if it is not in ../../target/release.
need := ../../scripts/need
export PATH := $(shell $(need) --bin):$(PATH)

.PHONY: test lint tools

test: .venv/installed node/node_modules/.package-lock.json | tools
	cd go && go build -o ../target/go-driver ./driver
	.venv/bin/pytest -q

lint: .venv/installed node/node_modules/.package-lock.json | tools
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	cd node && npx eslint . && npx tsc
	cd go && test -z "$$(gofmt -l . | tee -a /dev/stderr)" && go vet ./...
	cd shell && shellcheck -x *.sh

tools:
	@$(need) venv node go shellcheck jq curl

.venv/installed: requirements.txt | tools
	python3 -m venv .venv
	.venv/bin/pip install --quiet -r requirements.txt
	touch $@

node/node_modules/.package-lock.json: node/package-lock.json | tools
	cd node && npm ci --no-audit --no-fund
