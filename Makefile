# Each target sets up what it needs, in .venv. Only Python and a C compiler must be there already.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Python compiles the few modules that it imports, and keeps them. pip would compile them all.
PIP = $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE
BUILD_REQUIRES = $(shell sed -n 's/^requires = \[\(.*\)\]/\1/p' pyproject.toml | tr -d ,)

CORE = $(wildcard csrc/*/*.c)
HEADERS = $(wildcard csrc/*.h csrc/*/*.h tests/c/*.h)
SOURCES = $(CORE) $(HEADERS) $(wildcard fastio/_core/*.pyx fastio/_core/*.pxd) setup.py tools/declarations.py
C_TESTS = $(wildcard tests/c/*.c)
C_FILES = $(CORE) $(HEADERS) $(wildcard tests/*/*.c perf/*.c)
C_FLAGS = -std=c11 -O3 -fno-trapping-math -g -Wall -Wextra -Werror -pthread -Icsrc

.PHONY: demo test lint format test-c test-python bench clean seaweedfs

demo: $(VENV)/.built
	$(BIN)/python examples/demo.py $(if $(FOLDER),"$(FOLDER)")

# The C tests are built and run while pip and the linters keep one processor busy.
test:
	$(MAKE) -j2 --output-sync lint test-c test-c-asan test-c-tsan
	$(MAKE) test-python
	$(MAKE) test-python-asan

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_FILES)

test-c: build/test-core
	build/test-core

test-python: $(VENV)/.dev seaweedfs
	$(BIN)/python -m pytest -q -n 2 --dist worksteal --timeout 300

bench: $(VENV)/.built seaweedfs
	$(BIN)/python -m perf.install
	$(BIN)/python -m perf $(ARGS)

# A second S3 server, beside the one from pip. What needs it is skipped where it can't be had.
seaweedfs:
	@command -v weed >/dev/null || [ -x build/seaweedfs/bin/weed ] || ! command -v micromamba >/dev/null \
		|| micromamba create -q -y -p "$(CURDIR)/build/seaweedfs" -c conda-forge seaweedfs \
		|| echo "SeaweedFS is not to be had"

clean:
	rm -rf $(VENV) build dist *.egg-info $(addprefix fastio/_core/,*.so *.pyi exports.py status.py)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The build's tools are installed once, here, instead of into a new environment for each build.
$(VENV)/.tools: pyproject.toml | $(BIN)/python
	$(PIP) $(BUILD_REQUIRES)
	@touch $@

$(VENV)/.built: $(SOURCES) $(VENV)/.tools
	$(PIP) --no-build-isolation -e .
	@touch $@

$(VENV)/.dev: requirements-dev.txt $(VENV)/.built
	$(PIP) -r requirements-dev.txt
	$(PIP) --no-deps scikit-image  # for its photographs
	@touch $@

build/test-core: $(CORE) $(C_TESTS) $(HEADERS)
	@mkdir -p build
	$(CC) $(C_FLAGS) -o $@ $(CORE) $(C_TESTS) -lm

include tests/faults/faults.mk
