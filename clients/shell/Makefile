# `make test` needs the module built: GUARD_MODULE names it, if it is not in ../../target/release.
need := ../../scripts/need
export PATH := $(shell $(need) --bin):$(PATH)

.PHONY: test lint tools

test: .venv/installed | tools
	.venv/bin/pytest -q

lint: .venv/installed | tools
	shellcheck -x guard.sh tests/driver.sh
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .

tools:
	@$(need) venv shellcheck jq curl

.venv/installed: requirements.txt | tools
	python3 -m venv .venv
	.venv/bin/pip install --quiet -r requirements.txt
	touch $@
