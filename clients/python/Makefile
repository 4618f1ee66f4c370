# The Python package. `test` needs the module and guardctl, built by the root Makefile, and PostgreSQL:
#
#     scripts/with-databases make -C clients/python test
root := $(abspath ../..)
export PATH := $(shell $(root)/scripts/need --bin):$(PATH)
export GUARD_MODULE ?= $(root)/target/release/libredis_guard.so
export GUARD_SERVER ?= $(shell $(root)/scripts/server-path)
GUARD_CONFORMANCE ?= $(root)/target/debug/guard-conformance
suite := $(GUARD_CONFORMANCE) $(ARGS) -- .venv/bin/python tests/adapter.py

.PHONY: test unit conformance threads asyncio lint dist

test: unit conformance

unit: .venv/installed ## What is particular to Python, and that the package installs elsewhere
	.venv/bin/pytest -q

# The scenarios mostly wait, so both runs go at once.
conformance: .venv/installed $(GUARD_CONFORMANCE) ## ARGS="outage" picks scenarios
	$(MAKE) --jobs 2 --output-sync threads asyncio

threads asyncio:
	$(suite) $@

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

dist: .venv/installed ## Build a wheel and a source package into target/dist
	.venv/bin/python -m build --outdir target/dist

$(GUARD_CONFORMANCE):
	cargo build --locked --manifest-path $(root)/Cargo.toml --package guard-conformance

.venv/installed: requirements.txt pyproject.toml
	@$(root)/scripts/need venv
	python3 -m venv .venv
	.venv/bin/pip install --quiet --requirement requirements.txt --editable .
	touch $@
