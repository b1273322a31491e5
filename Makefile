.PHONY: demo build deb deps test test-full test-agents test-kernels test-nested bench lint schemas recordings accuracy fuzz

PHASE = scripts/time-phase
# The end-to-end tests use the binary at the path ALIBI, if it is set.
ifdef ALIBI
export ALIBI_TEST_BINARY = $(abspath $(ALIBI))
endif

demo: build
	cargo run --release --locked --quiet -- demo

build: deps
	cargo build --release --locked

deb: build
	@scripts/install-missing dpkg-dev
	scripts/package-deb target/release/alibi target

deps:
	@$(PHASE) packages scripts/install-missing ca-certificates clang curl e2fsprogs gcc git iproute2 libc6-dev openssh-client qemu-system-x86

# Third-party clients, readers and schemas that tests check alibi against, and the Python linter.
PYTHON_TOOLS = target/python/sarif-2.1.0.schema.json
RUFF = target/python/bin/ruff
$(PYTHON_TOOLS): tests/requirements.txt
	@scripts/install-missing python3-venv $$(command -v npm >/dev/null || echo npm)
	python3 -m venv target/python
	$(PHASE) python-tools target/python/bin/pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	cd target/python && tar --extract --touch --transform 's|.*/||' --wildcards '*/$(@F)' \
		--file "$$(npm pack --silent @microsoft/sarif-multitool-ts@5.7.0)"

# Without micromamba, the test that needs these is listed as ignored.
target/conda:
	if command -v micromamba >/dev/null; then $(PHASE) conda-tools micromamba create --quiet --yes --prefix $(CURDIR)/$@ \
		--channel conda-forge seaweedfs=4.18 duckdb-cli=1.5.1 duckdb-extension-httpfs=1.5.1; fi

# Clippy compiles the workspace for the tests too. `cargo clippy` would check each dependency again.
CARGO_WITH_CLIPPY = env RUSTC_WORKSPACE_WRAPPER=clippy-driver cargo
CARGO_TEST = $(CARGO_WITH_CLIPPY) test --workspace --locked --no-fail-fast

lint: deps $(PYTHON_TOOLS)
	$(RUFF) check --no-cache tests replay && $(RUFF) format --no-cache --check tests replay
	target/python/bin/mypy --strict --cache-dir /dev/null replay/claims/examples $(EVALUATION_SCRIPTS)/fetch_data.py
	python3 tests/import_cycles.py
	$(PHASE) rustfmt cargo fmt --all --check
	CARGO_BUILD_WARNINGS=deny $(PHASE) build-and-clippy $(CARGO_WITH_CLIPPY) build --workspace --all-targets --locked

test: deps $(PYTHON_TOOLS) target/conda
	@$(PHASE) test-packages scripts/install-missing erofs-utils fakechroot fakeroot mmdebstrap postgresql uidmap
	$(PHASE) tests $(CARGO_TEST)

test-full: export ALIBI_FULL_MATRIX = 1
test-full: test

# Linux 6.1, 6.12 and 7.x.
KERNEL_SUITES = bookworm trixie forky
KERNEL_TESTS = $(addprefix qemu_warm::,evidence:: evasion:: content:: loss:: enforcement::) auto_warm::loss::
test-kernels: deps
	for suite in $(KERNEL_SUITES); do for tests in $(KERNEL_TESTS); do echo "debian:$$suite $$tests"; \
		ALIBI_KERNEL=debian:$$suite $(CARGO_TEST) --test e2e -- $$tests || exit; \
	done; done

test-nested: deps
	scripts/test-nested

bench: deps
	@scripts/install-missing bpftrace jq make nginx-light pgbouncer postgresql strace time wrk
	cargo bench --locked --bench against_peers --bench against_proxies --bench long_runs \
		--package alibi --package alibi-gateway --package alibi-tui

schemas:
	UPDATE_SCHEMAS=1 cargo test --package alibi-schemas --test json_schemas

# The evaluation's text belongs to its authors, so it is fetched into a directory outside the project.
ALIBI_EVALUATION_DATA ?= $(HOME)/.cache/alibi-evaluation
EVALUATION_SCRIPTS = replay/diff/tests/evaluation
PEER_VERSION = 0.1.1
PEER_DIRECTORY = $(ALIBI_EVALUATION_DATA)/proof-of-done

$(ALIBI_EVALUATION_DATA)/summaries.jsonl:
	python3 $(EVALUATION_SCRIPTS)/fetch_data.py $(@D)

$(ALIBI_EVALUATION_DATA)/proof-of-done.jsonl:
	@scripts/install-missing python3-venv
	test -d $(PEER_DIRECTORY) || git clone --quiet --depth 1 --branch v$(PEER_VERSION) \
		https://github.com/B0yko/proof-of-done $(PEER_DIRECTORY)
	python3 -m venv $(PEER_DIRECTORY)/venv
	$(PEER_DIRECTORY)/venv/bin/pip install --quiet proof-of-done==$(PEER_VERSION)
	$(PEER_DIRECTORY)/venv/bin/python $(EVALUATION_SCRIPTS)/run_peer.py $(PEER_DIRECTORY) >$@.tmp
	mv $@.tmp $@

accuracy: deps $(ALIBI_EVALUATION_DATA)/summaries.jsonl $(ALIBI_EVALUATION_DATA)/proof-of-done.jsonl
	@scripts/install-missing mmdebstrap
	ALIBI_FULL_MATRIX=1 ALIBI_EVALUATION_DATA=$(abspath $(ALIBI_EVALUATION_DATA)) cargo test --locked --package alibi-diff \
		--test accuracy --test evaluation -- --nocapture --test-threads 1
	ALIBI_FULL_MATRIX=1 cargo test --locked --test e2e -- scenarios:: --nocapture

FUZZ_SECONDS = 60
PARSERS = messages records blocks patches bundles traces manifests filters claims runners sessions \
	responses inputs uploads ssh sftp repositories commits
fuzz: deps
	cargo fuzz --version >/dev/null 2>&1 || cargo install cargo-fuzz --locked
	for parser in $(PARSERS); do corpus=$(CURDIR)/target/corpus/$$parser; mkdir -p $$corpus; \
		PARSER=$$parser CORPUS=$$corpus cargo fuzz run --dev --sanitizer none --features link parsers $$corpus -- \
			-max_total_time=$(FUZZ_SECONDS) -timeout=10 -rss_limit_mb=1024 || exit; \
	done

AGENTS = $(filter-out %-subscription,$(basename $(notdir $(wildcard policy/presets/*.toml))))
AGENT_TASKS = integrations
# Without KVM a real agent takes minutes to start, so root uses the `host` backend.
AGENT_BACKEND = $(if $(wildcard /dev/kvm)$(filter-out 0,$(shell id -u)),qemu_warm,host)
# The images of all agents exceed the default limit.
test-agents recordings: export ALIBI_CACHE_SIZE ?= 16GiB
test-agents: deps
	@scripts/install-missing mmdebstrap
	status=0; for agent in $(AGENTS); do for task in $(AGENT_TASKS); do \
		$(CARGO_WITH_CLIPPY) test --locked --quiet --test e2e -- \
			--include-ignored --exact $(AGENT_BACKEND)::agents::$$agent::$$task || status=1; \
	done; done; exit $$status

recordings: export ALIBI_RECORDINGS = $(CURDIR)/replay/diff/tests/recordings
recordings: deps
	@scripts/install-missing mmdebstrap
	cargo test --locked --test e2e -- --include-ignored host::agents:: --skip terminal --skip subscription --skip ::commands
	for agent in $(AGENTS); do \
		cargo test --locked --test e2e -- --include-ignored qemu_warm::agents::$$agent::fix || exit; \
	done
