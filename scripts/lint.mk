C_FILES := $(shell find include src tests bench examples python/native python/tests -name '*.[ch]' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
SCRIPTS := .ci/run $(wildcard scripts/provide* scripts/gpu-bundle-*) tests/run tests/examples/test_dlrm tests/installed/run \
	tests/installed/abi tests/fuzz/run scripts/check-includes tests/cuda_emulator/run tests/cuda_emulator/static-checks \
	$(wildcard tests/gpu_kit/tools/*)

# The FBGEMM adapter is formatted but not analysed, since its headers come only with PEERS=1. CUDA code is
# analysed as the emulator compiles it, if there is a toolkit.
NEEDS_CUDA := %.cu tests/cuda_emulator/% bench/harness/gpu/runtime.c tests/runtime/device/test_emulator.c \
	python/tests/emulated/%
TIDY := $(addprefix tidy/,$(filter-out $(KERNELS) bench/peers/%.cpp $(if $(filter 1,$(CUDA)),,$(NEEDS_CUDA)), \
	$(filter %.c %.cpp %.cu,$(C_FILES))))
# Tiers differ only in src/cpu/vec. So the widest takes every kernel, and the others one of each family.
ONE_OF_EACH  := $(foreach family,$(sort $(dir $(KERNELS))),$(firstword $(filter $(family)%,$(KERNELS))))
TIDY_KERNELS := $(sort $(KERNELS:%=tidy/%.$(lastword $(NATIVE_TIERS))) \
	$(foreach tier,$(NATIVE_TIERS),$(ONE_OF_EACH:%=tidy/%.$(tier))))
TIDY_DEPS := $(patsubst %,$(DEPS)/%.cflags,simde check jansson openblas)
TIDY_OPTIONS = $(LANGUAGE) $(LIB_OPTIONS) $(shell cat $(TIDY_DEPS)) \
	$(if $(filter 1,$(CUDA)),-isystem $(CUDA_HOME)/include -DKERN_TEST_CUDA -DKERN_TEST_EMULATOR)
TIDY_OPTIONS_.c   = $(TIDY_OPTIONS) $(if $(filter python/%,$*),$(PYTHON_OPTIONS))
TIDY_OPTIONS_.cpp = -Iinclude $(EMULATOR_LANGUAGE)
TIDY_OPTIONS_.cu  = $(EMULATOR_LANGUAGE) -x c++ -include cuda_language.h -Iinclude -Isrc $(ANALYSER) mode=shallow
tidy/python/tests/emulated/seam.c: LANGUAGE += -Ipython/native
tidy/bench/gpu/sweep/tuner.cu: EMULATOR_LANGUAGE += -Ibench/gpu/sweep
.PHONY: $(TIDY) $(TIDY_KERNELS)

$(TIDY) $(TIDY_KERNELS): | $(TIDY_DEPS)
# By default the analyser spends seconds on each function whose paths it cannot exhaust. In CUDA code,
# where it would do so for each instance of a template, it also follows only short calls.
ANALYSER := -Xclang -analyzer-config -Xclang
tidy = @output=$$(clang-tidy --quiet $1 -- $2 $(ANALYSER) max-nodes=15000 2>&1) || { echo "$$output"; exit 1; }

$(TIDY): tidy/%:
	$(call tidy,$*,$(TIDY_OPTIONS_$(suffix $*)))

$(TIDY_KERNELS): tier = $(subst .,,$(suffix $*))
$(TIDY_KERNELS): tidy/%:
	$(call tidy,$(basename $*),$(TIDY_OPTIONS) -DKERNI_TIER_$(tier) $(ISA_$(tier)))

lint: $(TIDY) $(TIDY_KERNELS)
	@clang-format --dry-run --Werror $(C_FILES)
	shellcheck $(SCRIPTS)
	scripts/check-includes
	ruff check .
	ruff format --check .
	mypy --strict --ignore-missing-imports --cache-dir=$(BUILD)/mypy --exclude 'bench/(python|gpu/kit)' bench scripts

format:
	@clang-format -i $(C_FILES)
	ruff format .
