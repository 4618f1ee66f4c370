# The Spring Boot starter. `test` needs the module, built by the root Makefile, and MySQL:
#
#     scripts/with-databases make -C clients/spring test
root := $(abspath ../..)
export PATH := $(shell $(root)/scripts/need --bin):$(PATH)
export GUARD_MODULE ?= $(root)/target/release/libredis_guard.so
export GUARD_CONFORMANCE ?= $(root)/target/debug/guard-conformance
GUARD_SERVER ?= $(shell $(root)/scripts/server-path)

# Short-lived JVMs finish sooner without the optimizing compiler.
export MAVEN_OPTS ?= -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
mvn := mvn --batch-mode --no-transfer-progress

BOOT_VERSIONS ?= 3.5.16 4.2.0
BOOT_4_LIBRARIES := -Dredisson.version=4.8.0 -Dkotlin.compiler.version=2.4.21
boot_tests := $(addprefix test-,$(BOOT_VERSIONS))

# The conformance suite mostly waits, so each driver takes it once: Lettuce on the last Boot, the others on the first.
skips = $(if $(filter $*,$(lastword $(BOOT_VERSIONS))),,-Dlettuce.skips=conformance) \
	$(if $(filter $*,$(firstword $(BOOT_VERSIONS))),,-Dothers.skips=conformance)

.PHONY: install example test $(boot_tests) lint format tools suite

install: tools ## Put the starter in the local Maven repository
	$(mvn) --quiet install

example: install ## Run the example service on port 8080, with its own Redis and MySQL
	rm -rf example/target
	$(mvn) --quiet --file example package
	GUARD_SERVER=$(GUARD_SERVER) $(root)/scripts/with-databases example/run

test: $(boot_tests) ## Test the installed starter on each Spring Boot, with Lettuce, Jedis and Redisson

# The example is built outside the checkout, so it can only use what was installed.
$(boot_tests): test-%: install suite
	$(root)/scripts/need faketime
	copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && cp -R example/pom.xml example/src "$$copy" && \
	$(mvn) --quiet --file "$$copy" -Dspring-boot.version=$* package && \
	GUARD_SERVER=$(GUARD_SERVER) GUARD_EXAMPLE_JAR="$$copy/target/shop.jar" \
	$(mvn) --file tests -Dspring-boot.version=$* $(if $(filter 4.%,$*),$(BOOT_4_LIBRARIES)) $(skips) test

lint: install ## Check layout and style; every compile has -Xlint -Werror
	$(mvn) --quiet --non-recursive spotless:check checkstyle:check
	$(mvn) --quiet --file example compile
	$(mvn) --quiet --file tests test-compile
	$(root)/scripts/need shellcheck
	shellcheck example/run

format: tools ## Fix the layout
	$(mvn) --quiet --non-recursive spotless:apply

suite:
	cargo build --locked --manifest-path $(root)/Cargo.toml --package guard-conformance --package guardctl

tools:
	@$(root)/scripts/need java maven
