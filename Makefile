VENV := target/venv
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# The folders with ip, ethtool and sysctl are not on every user's PATH.
AS_ROOT = $(SUDO) env PATH="$(PATH):/usr/sbin:/sbin" PYTHONDONTWRITEBYTECODE=1
CRATES := bench deploy helpers host loader monitor-primitive nic toolchain
C_SOURCES = $(shell find $(CRATES) tests -name '*.[ch]')
PYTHON_SOURCES = $(shell find $(CRATES) scripts -name '*.py')

.PHONY: all demo bench test lint format unit-test end-to-end-test test-tools clean

all:
	@scripts/install-packages build
	cargo build --release --locked

demo: all
	@$(AS_ROOT) target/release/shunt-bench demo

bench: all
	@$(AS_ROOT) target/release/shunt-bench router $(ARGS)
	@echo
	@$(AS_ROOT) target/release/shunt-bench footprint

test: lint unit-test end-to-end-test

lint: test-tools
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	clang-format-19 --dry-run --Werror $(C_SOURCES)
	shellcheck scripts/install-packages .ci/run
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(if $(PYTHON_SOURCES),$(VENV)/bin/mypy --strict $(PYTHON_SOURCES))

format: test-tools
	cargo fmt --all
	clang-format-19 -i $(C_SOURCES)
	$(VENV)/bin/ruff check --fix-only
	$(VENV)/bin/ruff format

unit-test: test-tools
	cargo test --workspace --locked

end-to-end-test: all test-tools
	$(AS_ROOT) $(VENV)/bin/pytest $(ARGS)

test-tools:
	@scripts/install-packages test
	@cmp -s tests/requirements.txt $(VENV)/requirements.txt || { \
		python3 -m venv $(VENV) && \
		$(VENV)/bin/pip install --quiet --disable-pip-version-check -r tests/requirements.txt && \
		cp tests/requirements.txt $(VENV)/; }

clean:
	rm -rf target
