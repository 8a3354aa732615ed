VENV := target/venv
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# The folders with ip, ethtool and sysctl are not on every user's PATH.
AS_ROOT = $(SUDO) env PATH="$(PATH):/usr/sbin:/sbin" PYTHONDONTWRITEBYTECODE=1
CRATES := bench deploy helpers host loader monitor-primitive nic p4 toolchain
C_SOURCES = $(shell find $(CRATES) tests -name '*.[ch]' -not -path 'p4/generated/*')
PYTHON_SOURCES = $(shell find $(CRATES) scripts -name '*.py')

GUEST_TESTS := -m '(differential or nfp or guest) and not heavy' --one-in 32 --seeds 2
# Each guest has one processor.
SIDE_BY_SIDE = $(MAKE) --no-print-directory --jobs=2 --output-sync --keep-going

.PHONY: all deb demo bench test soak lint format unit-test end-to-end-test bench-test nfp-check guest-test guests p4-generate test-tools clean

all:
	@scripts/install-packages build
	cargo build --release --locked --lib --bins --examples

deb: all
	@scripts/install-packages deb
	deploy/debian/build target

demo: all
	@$(AS_ROOT) target/release/shunt demo

bench: all
	@scripts/install-packages bench
	@$(AS_ROOT) target/release/shunt-bench $(or $(ARGS),all target/bench)

test: lint unit-test end-to-end-test bench-test guests
	@$(SIDE_BY_SIDE) guest-6.12 guest-6.1 nfp-check

lint: test-tools
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	clang-format-19 --dry-run --Werror $(C_SOURCES)
	shellcheck scripts/install-packages scripts/first-run-on-card scripts/fuzz .ci/run \
		deploy/debian/build deploy/debian/post* deploy/debian/prerm
	luacheck --quiet bench/pktgen
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(if $(PYTHON_SOURCES),$(VENV)/bin/mypy --strict $(PYTHON_SOURCES))

format: test-tools
	cargo fmt --all
	clang-format-19 -i $(C_SOURCES)
	$(VENV)/bin/ruff check --fix-only
	$(VENV)/bin/ruff format

unit-test: test-tools
	PROPTEST_RNG_SEED=$(or $(SEED),1) cargo test --workspace --locked

# The tests wait for the kernel about half of the time.
end-to-end-test: all test-tools
	$(AS_ROOT) $(VENV)/bin/pytest --numprocesses 5 --dist loadfile -m 'not floods' $(ARGS)

bench-test: all test-tools
	$(AS_ROOT) $(VENV)/bin/pytest -m floods $(ARGS)

# It upgrades from the build of the commit PREVIOUS.
PREVIOUS ?= HEAD~1
soak: deb guests
	rm -rf target/previous/source && mkdir -p target/previous/source
	git archive $(PREVIOUS) | tar -xm -C target/previous/source
	cd target/previous/source && cargo build --release --locked --bin shunt --target-dir ..
	$(AS_ROOT) $(VENV)/bin/pytest -rP -n 3 --dist loadgroup tests/test_churn.py tests/test_faults.py \
		--changes 10000 --faults 1000 --previous $(CURDIR)/target/previous/release/shunt $(ARGS)
	$(AS_ROOT) $(VENV)/bin/pytest --guest 6.12 tests/test_systemd.py

nfp-check: all guests
	@for name in acl amplification; do target/release/shunt stage build $$name -o target/$$name.o; done
	@scripts/guest.py 6.12 sh -c 'insmod target/guest/6.12/shim/nfp_shim.ko && \
		check="target/release/shunt-nfp-check $$(cat /sys/class/net/nfp0/ifindex)" && \
		$$check && $$check --stages target/acl.o target/amplification.o'

guest-test: all guests
	@$(SIDE_BY_SIDE) guest-6.12 guest-6.1

guest-6.%:
	$(AS_ROOT) $(VENV)/bin/pytest --guest 6.$* $(or $(ARGS),$(GUEST_TESTS))

guests: test-tools
	@scripts/guest.py 6.1
	@scripts/build_nfp_shim.py

# After a change to p4/stages/ or to the bridge. Needs p4c-ebpf.
p4-generate: all
	for name in $(basename $(notdir $(shell grep -l 'main;' p4/stages/*.p4))); do \
		target/release/shunt stage build p4/stages/$$name.p4 -o p4/generated/$$name.c || exit 1; \
	done

test-tools:
	@scripts/install-packages test
	@cmp -s tests/requirements.txt $(VENV)/requirements.txt || { \
		python3 -m venv $(VENV) && \
		$(VENV)/bin/pip install --quiet --disable-pip-version-check -r tests/requirements.txt && \
		cp tests/requirements.txt $(VENV)/; }

clean:
	rm -rf target
