# Shortcuts for the everyday jobs. CMake does the building, and scripts/ the rest.
BUILD ?= build
PREFIX ?= /usr/local

.PHONY: release wheel deb test-packages test-aarch64
.PHONY: all deps demo test test-clients test-clients-all test-fabric test-rdma fuzz soak lint bench install clean
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

all:
	@scripts/deps.sh build
	@scripts/build.sh "$(BUILD)"

# The build that `make test` tests first, which the other tests then need not repeat.
release:
	@scripts/deps.sh build
	@scripts/build.sh "$(BUILD)/release"

deps:
	@scripts/deps.sh build test lint clients bench wheel

demo: all
	@scripts/demo.sh "$(BUILD)"

test:
	@scripts/test.sh "$(BUILD)"

# ARGS selects cases, as in: make test-clients ARGS='--reference ringtest'
test-clients: release
	@scripts/test-clients.sh "$(BUILD)/release" $(ARGS)

# ARGS gives the seconds for each target, and may select some: make fuzz ARGS='60 frames ring'
fuzz:
	@scripts/fuzz.sh "$(BUILD)" $(ARGS)

# ARGS gives the number of kills and the seed: make soak ARGS='100 7'
soak:
	@scripts/soak.sh "$(BUILD)" $(ARGS)

# The same, with the cases that are too slow for CI.
test-clients-all: release
	@scripts/test-clients.sh "$(BUILD)/release" --all $(ARGS)

# The tests that `make test` runs on the system's libfabric, on conda-forge's.
test-fabric:
	@scripts/test-fabric.sh "$(BUILD)"

# ARGS selects programs and tests: make test-rdma ARGS='behaviour_tags:sizes_*'
test-rdma:
	@set -f; scripts/test-rdma.sh "$(BUILD)" $(ARGS)

lint:
	@scripts/lint.sh "$(BUILD)"

# ARGS selects tables and rows: make bench ARGS='targets --filter TCP'
bench: all
	@scripts/deps.sh bench
	@ucx=$$(scripts/conda-env.sh openmpi5) && \
	  python3 bench/compare.py --build "$(BUILD)" --ucx "$$ucx" $(ARGS)

wheel:
	@scripts/wheel.sh "$(BUILD)"

deb: release
	cd "$(BUILD)/release" && cpack -B ..

# ARGS selects tests, as in: make test-packages ARGS='-k patchelf'
test-packages:
	@scripts/deps.sh test clients
	@$(MAKE) wheel deb
	@FERRULE_BUILD_DIR="$(BUILD)" python3 -m unittest discover -v -s tests/packaging $(ARGS)

test-aarch64:
	@scripts/test-aarch64.sh "$(BUILD)"

install: all
	cmake --install "$(BUILD)" --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

clean:
	rm -rf "$(BUILD)"
