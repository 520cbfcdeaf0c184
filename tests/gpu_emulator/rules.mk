# `make test-cuda` and `make test-hip`: the shipped .cu files run in the emulator, and the real archive gets the static
# checks. The emulator takes the vendor of the build.
#   CHECKERS    the builds to run: asan, race, or by default both
#   HIP_LANES   the width of a warp under HIP: 64 as on Instinct cards, or 32 as on RDNA cards
.PHONY: test-$(GPU)

CHECKERS  ?= asan race
HIP_LANES ?= 64

EMULATOR      := tests/gpu_emulator
EMULATOR_NAME := $(GPU)$(if $(filter hip,$(GPU)),$(HIP_LANES))_emulator
EMULATOR_OBJ  := $(BUILD)/obj/$(EMULATOR_NAME)
EMULATOR_BIN  := $(BUILD)/tests/$(EMULATOR_NAME)

# Under HIP the emulator tells calls apart by their chains of return addresses: see call_path() in grid.h.
EMULATED_hip := -D__AMDGCN_WAVEFRONT_SIZE=$(HIP_LANES)
TRACEABLE_hip := -fno-omit-frame-pointer -fno-thread-jumps

EMULATOR_LANGUAGE = -std=c++17 -I$(EMULATOR)/include -Iinclude -Isrc -iquote . $(GPU_INCLUDES) $(EMULATED_$(GPU)) \
	-DKERN_TEST_EMULATOR
EMULATOR_COMPILE  = $(call step,CXX) $(CXX) $(EMULATOR_LANGUAGE) $(TRACEABLE_$(GPU)) -g1 -Wall -Wextra $(OPTIONS) \
	-MMD -MP -c $< -o $@
# Without PIE, an address in a report or in the launch log is the one that addr2line and nm know. The stand-in for
# the BLAS is exported, so that kern_gemm() finds it in the program.
EMULATOR_LINK     = $(call step,LD) $(CXX) -no-pie -rdynamic $(filter %.o,$^) $(filter %.a,$^) -o $@ -ldl $(LDLIBS)

# ---- The emulator itself, which no sanitizer slows ----

EMULATOR_OBJECTS := $(patsubst $(EMULATOR)/%.cpp,$(EMULATOR_OBJ)/%.o,\
	$(wildcard $(EMULATOR)/*.cpp $(EMULATOR)/$(GPU)/*.cpp))
$(EMULATOR_OBJECTS): OPTIONS = -O2 -fcf-protection=none -fPIC
$(EMULATOR_OBJECTS): $(EMULATOR_OBJ)/%.o: $(EMULATOR)/%.cpp $(EMULATOR)/rules.mk
	$(EMULATOR_COMPILE)

# ---- Its builds of CUDA code ----

EMULATOR_BUILDS := asan race plain
KERNEL_OPTIONS  := -O1 $(EXACT) -fno-strict-aliasing -Wno-unknown-pragmas -Wno-missing-field-initializers
AS_CUDA         := -x c++ -include cuda_language.h $(KERNEL_OPTIONS)

LINK_asan  := -fsanitize=address,undefined
CHECK_asan := $(LINK_asan) -fno-sanitize-recover=all -fno-sanitize=vptr --param asan-use-after-return=0
# A load that was hoisted out of a loop would be reported where the source makes none.
CHECK_race := -fsanitize=thread --param tsan-distinguish-volatile=1 --param tsan-instrument-func-entry-exit=0 \
	-fno-tree-loop-im

# No sanitizer slows the third build, and it can go into a shared library.
CHECK_plain := -fPIC

# The shared helpers do not ask what they run on, so their usual objects serve.
EMULATOR_TEST_OBJECTS := $(DEVICE_SOURCES:%.c=$(EMULATOR_OBJ)/suites/%.o) $(SHARED_TEST_SOURCES:%.c=$(BUILD)/obj/%.o)
$(EMULATOR_OBJ)/suites/%.o: %.c $(SETTINGS) | $(DEPS)/check.cflags
	$(COMPILE) $(TEST_OPTIONS) -DKERN_TEST_GPU -DKERN_TEST_EMULATOR $(GPU_INCLUDES)

PLANTED_SOURCES := $(EMULATOR)/self_test/planted.cu $(wildcard $(EMULATOR)/self_test/*_bugs.cu)

# The rules for build $1. Reading the vendor's headers takes longer than compiling most files, so they are precompiled.
define emulator_build
$(EMULATOR_OBJ)/$1/cuda_language.h.gch: OPTIONS = -x c++-header $(KERNEL_OPTIONS) $(CHECK_$1)
$(EMULATOR_OBJ)/$1/cuda_language.h.gch: $(EMULATOR)/include/cuda_language.h $(EMULATOR)/rules.mk
	$$(EMULATOR_COMPILE)

$(EMULATOR_OBJ)/$1/%.o: private OPTIONS = -iquote $(EMULATOR_OBJ)/$1 -Winvalid-pch $(AS_CUDA) $(CHECK_$1) \
	$$(if $$(filter $(PLANTED_SOURCES),$$<),-Wno-unused-result)
$(EMULATOR_OBJ)/$1/%.o: %.cu $(EMULATOR_OBJ)/$1/cuda_language.h.gch
	$$(EMULATOR_COMPILE)

EMULATED_LIBRARY_$1 := $(GPU_SOURCES:%.cu=$(EMULATOR_OBJ)/$1/%.o) $(CPU_OBJECTS) $(EMULATOR_OBJECTS)

$(EMULATOR_BIN)/device-tests-$1: $(EMULATOR_TEST_OBJECTS) $$(EMULATED_LIBRARY_$1)
	$$(EMULATOR_LINK) $(LINK_$1) @$(DEPS)/check.libs -lrt

$(EMULATOR_BIN)/bench-$1: $(BENCH_OBJECTS) $$(EMULATED_LIBRARY_$1)
	$$(EMULATOR_LINK) $(LINK_$1) @$(DEPS)/openblas.libs -ldl

$(EMULATOR_BIN)/dlrm-$1: $(DLRM_OBJECTS) $$(EMULATED_LIBRARY_$1) | $(BLAS_DEPS)
	$$(EMULATOR_LINK) $(LINK_$1) @$(DEPS)/jansson.libs $(BLAS_LIBS)

$(EMULATOR_BIN)/planted-bugs-$1: $(PLANTED_SOURCES:%.cu=$(EMULATOR_OBJ)/$1/%.o) $(EMULATOR_OBJECTS)
	$$(EMULATOR_LINK) $(LINK_$1)

$(EMULATOR_BIN)/warp-primitives-$1: $(EMULATOR_OBJ)/$1/$(EMULATOR)/self_test/warp_primitives.o $(EMULATOR_OBJECTS)
	$$(EMULATOR_LINK) $(LINK_$1)
endef
$(foreach build,$(EMULATOR_BUILDS),$(eval $(call emulator_build,$(build))))

# ---- The Python package on the plain build, as a folder for PYTHONPATH: see python/tests/emulated ----

.PHONY: python-emulated
EMULATED_PACKAGE := $(BUILD)/python/emulated/kern
EMULATED_SEAM    := $(BUILD)/obj/python/tests/emulated/seam.o
$(EMULATED_SEAM): OPTIONS = $(PYTHON_OPTIONS) -fPIC -Ipython/native -Isrc $(GPU_INCLUDES)
$(EMULATED_SEAM): $(BUILD)/gpu-settings

# With -Bsymbolic the extension calls its own runtime, even in a process that has loaded the real one. The
# race checker, which is idle here, names two symbols that only a program has.
$(EMULATED_PACKAGE)/_native.abi3.so: $(NATIVE_OBJECTS) $(EMULATED_SEAM) $(EMULATED_LIBRARY_plain)
	$(call step,LD) $(CXX) -shared -Wl,-Bsymbolic -Wl,--wrap=is_torch $^ -o $@ -ldl $(LDLIBS) \
		-Wl,--defsym,__executable_start=0,--defsym,__data_start=0

# A module is the shipped one, followed by the file of the same name in python/tests/emulated, if there is one.
python-emulated: $(EMULATED_PACKAGE)/_native.abi3.so
	@find $(EMULATED_PACKAGE) -name '*.py' -delete
	@cd python/kern && find . -name '*.py' -exec cp --parents -t '$(abspath $(EMULATED_PACKAGE))' {} +
	@cd python/tests/emulated && for file in $$(find . -name '*.py'); do \
		cat $$file >>'$(abspath $(EMULATED_PACKAGE))'/$$file; done

# ---- What the vendor's compiler builds ----

$(BUILD)/obj/gpu_emulator/warp_primitives.o: $(EMULATOR)/self_test/warp_primitives.cu $(BUILD)/gpu-settings
	$(if $(filter hip,$(GPU)),$(HIPCC_COMPILE),$(NVCC_COMPILE)) -I.

$(BUILD)/tests/warp-primitives: $(BUILD)/obj/gpu_emulator/warp_primitives.o
	$(LINK) $(GPU_LIBS)

# What the checks of the machine code read.
KERNEL_CODE_cuda := $(GPU_OBJECTS:.o=.ptx)
KERNEL_CODE_hip  := $(BUILD)/libkern.a

test-$(GPU): $(BUILD)/libkern.a $(BUILD)/tests/kern-device-tests $(BUILD)/tests/warp-primitives $(BUILD)/examples/dlrm \
		$(foreach checker,$(CHECKERS),$(patsubst %,$(EMULATOR_BIN)/%-$(checker),device-tests bench dlrm planted-bugs warp-primitives))
	@CC='$(CC)' CHECKERS='$(CHECKERS)' HIPCC='$(HIPCC)' HIPCC_OPTIONS='$(HIPCC_OPTIONS)' \
		$(EMULATOR)/run $(GPU) $(BUILD) $(EMULATOR_BIN) $(KERNEL_CODE_$(GPU))
