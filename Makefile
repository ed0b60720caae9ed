# Every target sets up what it needs under .venv/ and build/, except gpu-check and wheel, which use
# the packages that $(PYTHON) already has.
PYTHON ?= python3
JOBS ?= $(shell nproc)
BIN := $(CURDIR)/.venv/bin
PY := $(BIN)/python
ifeq ($(filter gpu-check wheel,$(MAKECMDGOALS)),)
export PATH := $(BIN):$(PATH)
endif
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
ifneq ($(shell command -v ccache),)
export CMAKE_CXX_COMPILER_LAUNCHER := ccache
export CMAKE_CUDA_COMPILER_LAUNCHER := ccache
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
endif

# The tests start a PostgreSQL of their own. Root's runs as nobody, who must be able to reach it.
ifneq ($(shell command -v micromamba),)
export STOKER_POSTGRES ?= $(if $(filter 0,$(shell id -u)),/opt/stoker-postgres,$(CURDIR)/build/postgres)/bin
POSTGRES := $(STOKER_POSTGRES)/initdb
endif

comma := ,
CPP_FILES = $(shell find bindings examples include src tests -regex '.*\.\(cpp\|h\|cu\|cuh\)')
BENCHMARKS ?= $(patsubst benchmarks/bench_%.py,%,$(wildcard benchmarks/bench_*.py))

.PHONY: build wheel demo test test-python test-cpp test-machine-code test-install test-floors \
    configure-cpp lint format docs test-docs bench simulator test-simulated gpu-budget gpu-check clean

build: .venv/.ready
	$(PY) -m pip install --quiet --no-build-isolation --no-deps --editable . \
	    --config-settings=build-dir=build/python --config-settings=cmake.define.STOKER_WERROR=$(if $(CI),ON,OFF)

.venv/.ready: pyproject.toml
	test -x $(PY) || $(PYTHON) -m venv .venv
	$(PY) -m pip install --quiet 'pip>=25.1'
	$(PY) -c 'import tomllib; print(*tomllib.load(open("$<", "rb"))["project"]["dependencies"], sep="\n")' > .venv/requirements.txt
	$(PY) -m pip install --quiet --requirement .venv/requirements.txt --group build --group test --group lint --group docs
	touch $@

wheel:
	$(PYTHON) -m pip wheel --no-deps --wheel-dir dist --config-settings=cmake.define.STOKER_CUDA=REQUIRED .

demo: build
	stoker train demo

test: test-cpp test-python

%/bin/initdb:
	micromamba create --quiet --yes --always-copy --prefix $* --channel conda-forge postgresql

test-python: build $(POSTGRES)
	tests/python/run $(PY)

simulator: .venv/.ready
	test -f build/simulator/build.ninja || cmake -S tests/simulator -B build/simulator -G Ninja \
	    --log-level=WARNING -DPython_EXECUTABLE=$(PY)
	cmake --build build/simulator -- --quiet

test-simulated: build simulator
	tests/simulator/run $(PY) -m pytest tests/gpu
	tests/simulator/run $(PY) tests/gpu/check.py --small --seconds 3000 --out build/gpu-check/small

# Standard output holds the JSON alone.
gpu-budget:
	@$(MAKE) --no-print-directory build simulator >&2
	@tests/simulator/run $(PY) tests/gpu/budget.py

# The sanitizer builds leave nvcc out, so they run the GPU algorithms on host threads.
configure-cpp: .venv/.ready
	cmake -S . -B build/asan -G Ninja --log-level=WARNING -DSTOKER_TESTS=ON -DSTOKER_CUDA=OFF \
	    -DCMAKE_BUILD_TYPE=None -DSTOKER_SANITIZE=address,undefined
	cmake -S . -B build/tsan -G Ninja --log-level=WARNING -DSTOKER_TESTS=ON -DSTOKER_CUDA=OFF \
	    -DCMAKE_BUILD_TYPE=None -DSTOKER_SANITIZE=thread

test-cpp: configure-cpp
	cmake --build build/asan
	build/asan/tests/cpp/stoker_tests --gtest_brief=1
	cmake --build build/tsan
	setarch -R build/tsan/tests/cpp/stoker_tests --gtest_brief=1 --gtest_filter='*Threads*'

test-machine-code: .venv/.ready
	$(PY) -m pytest tests/kernels

test-install:
	PYTHON=$(PYTHON) tests/install/check.sh

test-floors: $(POSTGRES)
	PYTHON=$(PYTHON) tests/install/floors.sh

lint: build configure-cpp
	clang-format --dry-run --Werror $(CPP_FILES)
	ruff check .
	ruff format --check .
	$(PY) -m mypy
	lint-imports --cache-dir build/import-linter
	printf '%s\n' $(filter src/%.cpp src/%.cu tests/cpp/%_test.cpp,$(CPP_FILES)) | \
	    xargs -P $(JOBS) -n 1 clang-tidy --quiet -p build/asan
	printf '%s\n' $(filter bindings/%.cpp,$(CPP_FILES)) | \
	    xargs -P $(JOBS) -n 1 clang-tidy --quiet -p build/python

format: .venv/.ready
	clang-format -i $(CPP_FILES)
	ruff check --quiet --fix-only .
	ruff format .

docs: build
	$(PY) -m mkdocs build

test-docs: build
	$(PY) -m pytest tests/docs

bench: build
	$(PY) -m pip install --quiet --group bench
	set -e; for name in $(BENCHMARKS); do $(PY) -m benchmarks.bench_$$name; done

gpu-check:
	$(PYTHON) tests/gpu/check.py $(if $(OUT),--out "$(OUT)") $(subst $(comma), ,$(STAGES))

clean:
	rm -rf build dist
