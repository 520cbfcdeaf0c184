# make gpu-bundle     the kit: a folder that checks, times and tunes kern on any host with glibc, NVIDIA's driver
#                     and PyTorch; or with HIP=1, on a host with ROCm and PyTorch
# make test-gpu-kit   rehearses it, with a second folder whose programs are linked against the emulator
.PHONY: gpu-bundle kit-programs gpu-rehearsal test-gpu-kit

BUNDLE    := $(BUILD)/gpu-bundle
REHEARSAL := $(BUILD)/gpu-rehearsal
KIT_FILES := kern-device-tests kern-bench warp-primitives libceilings.so python/kern/_native.abi3.so \
	sweep/kern/_native.abi3.so

# Options for libraries, with archives in place of those that a host may lack.
archives_in = $(patsubst -lcheck,-l:libcheck.a,$(patsubst -lsubunit,-l:libsubunit.a,$(patsubst -lstdc++,-l:libstdc++.a,$1)))

# Copies all that is not compiled into the folder $1, with the package's modules from $2.
define copy_kit_sources
@rm -rf $1/driver $1/python/tests $1/python/examples && find $1 \( -name '*.py' -o -name '*.pyc' \) -delete
@mkdir -p $1/driver/kit && cp bench/gpu/kit/*.py $1/driver/kit
@cp scripts/gpu-bundle-kit $1/kit && cp pyproject.toml src/gpu/tuning_table.inc $1 && echo $(GPU) >$1/DEVICE
@tar -c --exclude=__pycache__ --exclude=emulated -C python tests examples | tar -x -C $1/python
@for package in python sweep; do \
	(cd $2 && find . -name '*.py' -exec cp --parents -t '$(abspath $1)'/$$package/kern {} +) || exit; done
endef

ifneq ($(GPU),)

# ---- The sweep: the sources that use the tuner, compiled again with sweep/gpu/tuner.cuh in its place ----

ifeq ($(GPU),hip)
SWEEP_COMPILE = $(call step,HIPCC) HIP_PLATFORM=amd $(HIPCC) -Ibench/gpu/sweep $(HIPCC_OPTIONS) -x hip
SWEEP_OBJ    := $(BUILD)/obj/sweep-hip
else
# The card that is to be tuned.
SWEEP_ARCH   ?= 90
SWEEP_COMPILE = $(call step,NVCC) $(NVCC) -Ibench/gpu/sweep $(NVCC_OPTIONS) \
	-gencode arch=compute_$(SWEEP_ARCH),code=sm_$(SWEEP_ARCH) -Xfatbin -compress-all
SWEEP_OBJ    := $(BUILD)/obj/sweep-$(SWEEP_ARCH)
endif

# The files of src/gpu that include any of the headers $1, at any depth.
includers_of = $(if $1,$(foreach file,$(shell grep -rlF $(patsubst src/%,-e '"%"',$1) src/gpu),\
	$(file) $(call includers_of,$(filter %.cuh,$(file)))))
# A full CI run names only one of them, to save time.
TUNED_SOURCES := $(or $(TUNED_SOURCES),$(sort $(filter %.cu,$(call includers_of,src/gpu/tuner.cuh))))
SWEEP_SOURCES := $(TUNED_SOURCES) bench/gpu/sweep/tuner.cu

# A candidate may spill. The sweep finds that out, and rejects it.
$(SWEEP_OBJ)/%.o: %.cu $(BUILD)/gpu-settings
	$(SWEEP_COMPILE) -MMD -MP -c $< -o $@

# ---- The kit ----

BUNDLE_LINK      = $(LINK) -s -static-libgcc
BUNDLE_LINK_SO   = $(BUNDLE_LINK) -shared -Wl,--exclude-libs,ALL $(call archives_in,$(GPU_LIBS)) -ldl $(LDLIBS)
GPU_BENCH_OBJECTS := $(filter-out %ceiling.o %/openblas.o,$(BENCH_OBJECTS)) $(BUILD)/obj/bench/gpu/no_cpu.o

$(BUNDLE)/kern-device-tests: $(DEVICE_TEST_OBJECTS) $(BUILD)/libkern.a
	$(BUNDLE_LINK) $(call archives_in,$(file <$(DEPS)/check.libs) $(GPU_LIBS)) $(LDLIBS)

$(BUNDLE)/kern-bench: $(GPU_BENCH_OBJECTS) $(BUILD)/libkern.a
	$(BUNDLE_LINK) $(call archives_in,$(GPU_LIBS)) -ldl $(LDLIBS)

$(BUNDLE)/warp-primitives: $(BUILD)/obj/gpu_emulator/warp_primitives.o
	$(BUNDLE_LINK) $(call archives_in,$(GPU_LIBS))

$(BUNDLE)/libceilings.so: $(BUILD)/obj/bench/gpu/ceilings.o
	$(BUNDLE_LINK_SO)

$(BUNDLE)/python/kern/_native.abi3.so: $(BUILD)/python/_native.abi3.so
	$(call step,CP) strip -o $@ $<

# The sweep's objects come before the archive, so the linker leaves the archive's own versions out. Make reads
# python.mk and the emulator's rules after this file, so their variables wait for the second expansion.
.SECONDEXPANSION:
$(BUNDLE)/sweep/kern/_native.abi3.so: $$(NATIVE_OBJECTS) $(SWEEP_SOURCES:%.cu=$(SWEEP_OBJ)/%.o) $(BUILD)/libkern.a
	$(BUNDLE_LINK_SO)

kit-programs: $(addprefix $(BUNDLE)/,$(KIT_FILES))
ifeq ($(GPU),hip)
	@echo $(HIP_ARCH) >$(BUNDLE)/BUILT_FOR
endif

# A host with an AMD card may have to build the programs again: see kit/rocm.py.
gpu-bundle: kit-programs
	$(call copy_kit_sources,$(BUNDLE),python/kern)
ifeq ($(GPU),hip)
	@CC='$(CC)' DEPS='$(DEPS)' KERNEL_OBJECTS='$(KERNEL_OBJECTS)' NATIVE_OBJECTS='$(NATIVE_OBJECTS)' \
		scripts/gpu-bundle-sources $(BUNDLE)/source
else
	@rm -rf $(BUNDLE)/source $(BUNDLE)/BUILT_FOR
endif
	@scripts/gpu-bundle-check $(BUNDLE)

# ---- Its rehearsal ----

REHEARSAL_SWEEP := $(BUILD)/obj/sweep-emulated-$(GPU)
PLAIN_OBJ        = $(EMULATOR_OBJ)/plain
# The race checker, which is idle here, names two symbols that only a program has.
REHEARSAL_LINK_SO = $(call step,LD) $(CXX) -shared -Wl,-Bsymbolic $^ -o $@ -ldl $(LDLIBS) \
	-Wl,--defsym,__executable_start=0,--defsym,__data_start=0

$(REHEARSAL_SWEEP)/%.o: OPTIONS = -iquote bench/gpu/sweep -DKIT_MOST_CANDIDATES=2 $(AS_CUDA) -fPIC
$(REHEARSAL_SWEEP)/%.o: %.cu bench/gpu/bundle.mk
	$(EMULATOR_COMPILE)

$(REHEARSAL)/kern-device-tests: $$(EMULATOR_TEST_OBJECTS) $$(EMULATED_LIBRARY_plain)
	$(EMULATOR_LINK) @$(DEPS)/check.libs -lrt

$(REHEARSAL)/kern-bench: $(GPU_BENCH_OBJECTS) $$(EMULATED_LIBRARY_plain)
	$(EMULATOR_LINK)

$(REHEARSAL)/warp-primitives: $$(PLAIN_OBJ)/$$(EMULATOR)/self_test/warp_primitives.o $$(EMULATOR_OBJECTS)
	$(EMULATOR_LINK)

$(REHEARSAL)/libceilings.so: $$(PLAIN_OBJ)/bench/gpu/ceilings.o $$(EMULATOR_OBJECTS)
	$(REHEARSAL_LINK_SO)

$(REHEARSAL)/python/kern/_native.abi3.so: $$(EMULATED_PACKAGE)/_native.abi3.so
	$(call step,CP) cp $< $@

$(REHEARSAL)/sweep/kern/_native.abi3.so: $$(NATIVE_OBJECTS) $$(EMULATED_SEAM) $(SWEEP_SOURCES:%.cu=$(REHEARSAL_SWEEP)/%.o) \
	$$(filter-out $$(addprefix $$(PLAIN_OBJ)/,$(TUNED_SOURCES:.cu=.o)),$$(EMULATED_LIBRARY_plain))
	$(REHEARSAL_LINK_SO) -Wl,--wrap=is_torch

gpu-rehearsal: $(addprefix $(REHEARSAL)/,$(KIT_FILES)) python-emulated
	$(call copy_kit_sources,$(REHEARSAL),$(EMULATED_PACKAGE))
	@touch $(REHEARSAL)/REHEARSAL && echo gfx90a >$(REHEARSAL)/BUILT_FOR

KIT_TESTS := tests/gpu_kit/test_kit.py tests/gpu_kit/test_$(GPU).py

# The tests of HIP also use the real kit, with the real runtime.
test-gpu-kit: gpu-rehearsal $(if $(filter hip,$(GPU)),gpu-bundle) $$(filter $(DEPS)/python/installed,$$(PYTHON_ENV)/installed)
	@KERN_KIT=$(REHEARSAL) $(PYTHON_ENV)/bin/python -m pytest -q $(KIT_TESTS) $(PYTEST_ARGS)
ifeq ($(GPU),cuda) # the driver is the same for HIP
	@MYPYPATH=bench/gpu:python $(PYTHON_ENV)/bin/python -m mypy --strict --follow-imports=silent \
		--cache-dir=$(BUILD)/python/mypy bench/gpu/kit
endif
else
test-gpu-kit:
	$(error $@ needs a GPU back end: CUDA=1 or HIP=1)
endif
