# Sanitizers, fuzzers, other platforms, and the long versions of the fault tests.
.PHONY: soak soak-python test-sanitizers test-c-asan test-c-tsan test-python-asan test-isas fuzz \
	test-cross test-versions test-installs

CORE_TESTS = $(addprefix tests/test_,$(addsuffix .py,collate dataset record_file saver)) tests/batching \
	tests/images/test_pixels.py tests/images/test_bad_images.py tests/formats/test_files.py \
	tests/opening tests/views tests/loading/test_prefetch.py tests/formats/fio/test_file.py
PYTEST = -m pytest -q --timeout 300 -p no:cacheprovider
ASAN = -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
# The core's own handler must get SIGBUS, and a huge allocation must fail as it does without them.
SANITIZER_OPTIONS = handle_sigbus=0:allocator_may_return_null=1

# ---- In `make test`. They need the compiler's sanitizer runtimes, which come with gcc.

test-sanitizers:
	$(MAKE) -j2 test-c-asan test-c-tsan
	$(MAKE) test-python-asan

build/test-core-asan: $(CORE) $(C_TESTS) $(HEADERS)
	@mkdir -p build
	$(CC) $(C_FLAGS) -O1 $(ASAN) -o $@ $(CORE) $(C_TESTS) -lm

build/test-core-tsan: $(CORE) $(C_TESTS) $(HEADERS)
	@mkdir -p build
	$(CC) $(C_FLAGS) -O1 -fsanitize=thread -o $@ $(CORE) $(C_TESTS) -lm

# Older runtimes die at start under the wider address randomisation of newer kernels.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

test-c-asan: build/test-core-asan
	ASAN_OPTIONS=$(SANITIZER_OPTIONS) $(FIXED_ADDRESSES) $<

test-c-tsan: build/test-core-tsan
	TSAN_OPTIONS=$(SANITIZER_OPTIONS):halt_on_error=1 $(FIXED_ADDRESSES) $<

# Copies the package and its tests into the folder $(1), and builds the binding there with the
# compiler $(2). Optimising Cython's output under a sanitizer would take minutes.
define stage
	rm -rf $(addprefix $(1)/,fastio tests perf docs csrc)
	mkdir -p $(1)
	cp -Rp fastio tests perf docs csrc tools setup.py pyproject.toml README.md $(1)
	rm -f $(1)/fastio/_core/*.so
	cd $(1) && CC="$(2)" $(abspath $(BIN))/python setup.py --quiet build_ext --inplace --debug
endef

# Python frees little at exit, so leaks are left to the C tests and tests/faults/test_leaks.py.
# Noting a whole stack at each of its allocations would take most of the time.
SANITIZED_PYTHON = PYTHONMALLOC=malloc \
	ASAN_OPTIONS=$(SANITIZER_OPTIONS):detect_leaks=0:malloc_context_size=2:quarantine_size_mb=64 \
	$(FIXED_ADDRESSES) $(abspath $(BIN))/python
RUNTIMES = $(shell $(CC) -print-file-name=libasan.so) $(shell $(CC) -print-file-name=libstdc++.so.6)
ASAN_TESTS = $(CORE_TESTS) tests/faults/test_shrinking.py tests/fuzz \
	tests/images/test_masks.py tests/images/test_augment.py \
	tests/audio/test_flac.py tests/audio/test_traps.py::test_a_clip_that_is_cut_anywhere_raises \
	tests/audio/test_samples.py::test_each_kind_is_as_soundfile_and_soxr_have_it \
	tests/formats/hdf5/test_decoding.py \
	tests/formats/test_tables.py::test_random_tables_read_as_pyarrow_reads_them \
	-k "not torch and not tensor"

test-python-asan: $(VENV)/.dev
	$(call stage,build/asan,$(CC) $(ASAN))
	cd build/asan && export LD_PRELOAD="$(RUNTIMES)" && \
		$(SANITIZED_PYTHON) -c "import fastio; assert '/build/asan/' in fastio.__file__" && \
		$(SANITIZED_PYTHON) $(PYTEST) -n 2 --dist worksteal --capture=sys $(ASAN_TESTS)

# ---- The long versions

soak: test-sanitizers soak-python test-isas fuzz test-cross test-versions

soak-python: $(VENV)/.dev
	FASTIO_SOAK=1 $(BIN)/python $(PYTEST) --timeout 7200 -s tests/faults tests/fuzz \
		tests/formats/test_tables.py tests/formats/fio/test_times.py tests/remote/test_soak.py \
		tests/saving/test_resuming.py

# The C tests try every instruction set by themselves.
test-isas: $(VENV)/.dev
	FASTIO_ISA=portable $(BIN)/python $(PYTEST) $(CORE_TESTS)

# Needs clang. A failing input is left in build/fuzz, as TARGET-crash-... or the like.
FUZZ_SECONDS ?= 180
FUZZ_TARGETS ?= $(shell $(BIN)/python -c "from tests.fuzz.targets import TARGETS; print(*TARGETS, sep=',')")
FUZZ_CC = clang -fsanitize=address,fuzzer-no-link -DFIO_SEPARATE_ALLOCATIONS
ATHERIS = $$($(abspath $(BIN))/python -c "import atheris; print(atheris.path())")

fuzz: $(VENV)/.dev
	$(PIP) atheris
	$(call stage,build/fuzz,$(FUZZ_CC))
	cd build/fuzz && LD_PRELOAD=$(ATHERIS)/asan_with_fuzzer.so $(SANITIZED_PYTHON) \
		-m tests.fuzz $(FUZZ_TARGETS) -max_total_time=$(FUZZ_SECONDS) -timeout=20 \
		-malloc_limit_mb=512 -rss_limit_mb=3000 -handle_bus=0 -verbosity=0 -print_funcs=0 \
		-detect_leaks=0 -print_final_stats=1

# The C tests on the other processor family. On Debian it needs qemu-user, and
# gcc-aarch64-linux-gnu or gcc-x86-64-linux-gnu.
CROSS ?= $(if $(filter x86_64,$(shell uname -m)),aarch64,x86_64)

test-cross:
	@mkdir -p build
	$(CROSS)-linux-gnu-gcc $(C_FLAGS) -static -o build/test-core-$(CROSS) $(CORE) $(C_TESTS) -lm
	qemu-$(CROSS) -cpu max build/test-core-$(CROSS)

# The tests that need no torch and no tokenizer, on each PYTHON:PACKAGES. It needs those Pythons.
# "floors" are the oldest packages that pyproject.toml allows, and "latest" the newest.
VERSIONS ?= python3.10:floors python3.10:latest python3.14:latest
VERSION_TESTS ?= $(CORE_TESTS) tests/codecs tests/formats tests/storage tests/cli tests/fuzz \
	tests/audio/test_flac.py tests/audio/test_traps.py tests/saving/test_ways.py \
	tests/saving/test_resuming.py \
	tests/released/test_orders.py tests/released/test_public_api.py \
	$(addprefix tests/faults/test_,$(addsuffix .py,kills limits processes shrinking))
FLOORS = $(shell sed -n '/^dependencies/,/^\[project.scripts/p' pyproject.toml \
	| grep -o '[a-z0-9_]*>=[0-9.]*' | grep -Ev 'torch|token|transformers' | sed 's/>=/==/')

test-versions:
	set -e; for entry in $(VERSIONS); do ( \
		python=$${entry%:*}; packages=$${entry##*:}; \
		folder=build/versions/$$(basename $$python)-$$packages; \
		rm -rf $$folder; mkdir -p $$folder; \
		cp -R csrc fastio tests perf docs tools setup.py pyproject.toml README.md $$folder; \
		$$python -m venv $$folder/.venv; cd $$folder; rm -f fastio/_core/*.so; \
		.venv/bin/pip install --quiet --disable-pip-version-check --editable . \
			$$(test $$packages = latest || echo $(FLOORS)) pytest pytest-timeout pytest-xdist \
			ml_dtypes msgpack msgpack-numpy protobuf lmdb hdf5plugin crc32c pillow pyarrow \
			pandas polars soundfile soxr av datasets distributed obstore aiohttp; \
		.venv/bin/pip install --quiet --disable-pip-version-check --no-deps tfrecord; \
		.venv/bin/python -c "import numpy, sys; print(sys.version, numpy.__version__)"; \
		.venv/bin/python $(PYTEST) -n 2 $(VERSION_TESTS) ); \
	done

.PHONY: test-installs
test-installs:
	sh tests/project/installs.sh $(PYTHON)
