# `make lint` runs the formatters as a check, and the linters. `make format` applies the formatters.
# `make tidy/FILE` runs clang-tidy on one file, and `make tidy/FILE.TIER` on one tier of a *_kernel.c.

C_FILES := $(shell find include src tests bench examples python/native python/tests \
	-name '*.[ch]' -o -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh')
SHELL_SCRIPTS = $(shell grep -rIlE '^.!/bin/(ba)?sh$$' .ci scripts tests)

# The FBGEMM adapter is formatted but not analysed, since its headers come only with PEERS=1. CUDA code is
# analysed as the emulator compiles it, if there is a toolkit.
NEEDS_CUDA := %.cu tests/gpu_emulator/% bench/harness/gpu/runtime.c tests/runtime/device/test_emulator.c \
	python/tests/emulated/%
# Files that need another system's headers are not analysed. `.ci/run systems` compiles them with -Werror.
OTHER_SYSTEMS := src/runtime/windows/% src/runtime/macos/locks.c src/runtime/macos/system.c
OTHER_SYSTEMS += tests/gpu_emulator/hip/% # `.ci/run hip` compiles these
TIDY := $(addprefix tidy/,$(filter-out $(KERNELS) $(OTHER_SYSTEMS) bench/peers/%.cpp $(if $(filter 1,$(CUDA)),,$(NEEDS_CUDA)), \
	$(filter %.c %.cpp %.cu,$(C_FILES))))
TIDY_KERNELS := $(foreach tier,$(NATIVE_TIERS),$(KERNELS:%=tidy/%.$(tier)))

TIDY_DEPS := $(patsubst %,$(DEPS)/%.cflags,simde check jansson openblas)
TIDY_OPTIONS = $(LANGUAGE) $(LIB_OPTIONS) $(shell cat $(TIDY_DEPS)) \
	$(if $(filter 1,$(CUDA)),-isystem $(CUDA_HOME)/include -DKERN_TEST_GPU -DKERN_TEST_EMULATOR)
TIDY_OPTIONS_.c   = $(TIDY_OPTIONS) $(if $(filter python/%,$*),$(PYTHON_OPTIONS))
TIDY_OPTIONS_.cpp = -Iinclude $(EMULATOR_LANGUAGE)
TIDY_OPTIONS_.cu  = $(EMULATOR_LANGUAGE) -x c++ -include cuda_language.h -Iinclude -Isrc
tidy/python/tests/emulated/seam.c: LANGUAGE += -Ipython/native
tidy/bench/gpu/sweep/tuner.cu: EMULATOR_LANGUAGE += -iquote bench/gpu/sweep
.PHONY: $(TIDY) $(TIDY_KERNELS)

$(TIDY) $(TIDY_KERNELS): | $(TIDY_DEPS)

# The static analyser gives up on a function after this many steps. The default is clang's own; with
# ANALYSER_NODES=15000 the analysis is shallower, and takes about a third of the time.
ANALYSER_NODES ?= 225000

# Analyses the file $1 with the compiler options $2, and prints nothing unless it fails.
tidy = @output=$$(clang-tidy --quiet $1 -- $2 -Xclang -analyzer-config -Xclang max-nodes=$(ANALYSER_NODES) 2>&1) || \
	{ echo "$$output"; exit 1; }

$(TIDY): tidy/%:
	$(call tidy,$*,$(TIDY_OPTIONS_$(suffix $*)))

# With __SCE__, clang's <immintrin.h> holds only the instruction sets that the flags enable. clang-tidy would spend
# half of its time on the others.
$(TIDY_KERNELS): tier = $(subst .,,$(suffix $*))
$(TIDY_KERNELS): tidy/%:
	$(call tidy,$(basename $*),$(TIDY_OPTIONS) -DKERNI_TIER_$(tier) $(ISA_$(tier)) -D__SCE__)

lint: $(TIDY) $(TIDY_KERNELS)
	@clang-format --dry-run --Werror $(C_FILES)
	shellcheck $(SHELL_SCRIPTS)
	scripts/check-includes
	scripts/check_links.py
	ruff check .
	ruff format --check .
	mypy --strict --ignore-missing-imports --cache-dir=$(BUILD)/mypy --exclude 'bench/(python|gpu/kit)' bench scripts

format:
	@clang-format -i $(C_FILES)
	ruff format .
