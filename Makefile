# The everyday commands, over CMake's presets. Each installs the packages that it lacks.

PREFIX ?= /usr/local
CMAKE_FLAGS ?=
TEST_JOBS ?= 2

VENV := $(CURDIR)/build/venv
TORCH_PYTHON := $(CURDIR)/build/torch/bin/python
CTEST := SLEY_FLIGHT_DIR=off ctest --output-on-failure --no-tests=error --parallel $(TEST_JOBS)

.PHONY: all chaos configure demo install test test-all lint clean build-test build-asan build-tsan
.PHONY: wheel torch-env test-wheel test-torch test-torch-upstream test-arm fresh-debian
.NOTPARALLEL:

all: configure
	cmake --build build/release

configure:
	@scripts/setup build
	cmake --preset release --log-level=WARNING $(CMAKE_FLAGS)

# The demo needs only the command, and so does not wait for nvcc.
demo: configure
	cmake --build build/release --target sley_command
	build/release/bin/sley demo

install: all
	cmake --install build/release --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

build-test build-asan build-tsan: build-%:
	@scripts/setup build test
	cmake --preset $* --log-level=WARNING -DPython3_EXECUTABLE="$(VENV)/bin/python" $(CMAKE_FLAGS)
	cmake --build build/$*

test: build-test
	$(CTEST) --test-dir build/test --label-exclude slow

# What `make test` leaves out: slow suites, large downloads, the sanitizers and Arm.
test-all: build-test build-asan build-tsan test-wheel test-torch test-arm
	@scripts/setup fuzz launchers onednn
	$(CTEST) --test-dir build/test --label-regex slow --parallel 3
	$(CTEST) --test-dir build/asan --label-exclude 'slow|plain'
	$(CTEST) --test-dir build/tsan --label-regex threads --label-exclude 'slow|plain'

# Cross-built for 64-bit Arm, and run under qemu-user.
test-arm:
	@scripts/setup build test arm
	cmake --preset arm --log-level=WARNING -DPython3_EXECUTABLE="$(VENV)/bin/python" $(CMAKE_FLAGS)
	cmake --build build/arm --target arm_tests
	$(CTEST) --test-dir build/arm --label-regex arm

wheel:
	@scripts/setup build test
	rm -rf build/dist/sley-*.whl
	CMAKE_ARGS="$(CMAKE_FLAGS)" $(VENV)/bin/python -m pip wheel --quiet --no-deps \
		--wheel-dir build/dist --config-settings build-dir=build/wheel .

# build/torch, with PyTorch and this checkout's wheel.
torch-env: wheel
	@scripts/setup torch
	$(TORCH_PYTHON) -m pip install --quiet --root-user-action ignore --no-deps --force-reinstall \
		build/dist/sley-*.whl

test-wheel: wheel
	scripts/check-wheel build/dist/sley-*.whl

test-torch: torch-env
	$(TORCH_PYTHON) -m pytest -q -p no:cacheprovider tests/python/pytorch
	$(TORCH_PYTHON) -m pytest -q -p no:cacheprovider tests/torch_distributed
	$(TORCH_PYTHON) -m pytest -q -p no:cacheprovider tests/docs/test_examples.py::test_with_pytorch
	$(TORCH_PYTHON) tests/torch_distributed/upstream.py --every 8

# All the distributed tests that ship with PyTorch, against the back end.
test-torch-upstream: torch-env
	$(TORCH_PYTHON) tests/torch_distributed/upstream.py

FAULTS ?= 1000
SEED ?= 1

chaos: build-test
	build/test/bin/test_chaos $(FAULTS) $(SEED)
	SLEY_HOSTS=0,0,1,2 build/test/bin/test_chaos $(FAULTS) $(SEED)

# The README's two commands, in a Debian that has nothing installed.
fresh-debian:
	scripts/fresh-debian

lint: build-test
	@scripts/setup lint torch
	scripts/lint

clean:
	rm -rf build
