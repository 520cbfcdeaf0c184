# The CUDA back end. It is built if nvcc is found, unless CUDA=0.
NVCC      ?= $(or $(shell command -v nvcc),$(wildcard /usr/local/cuda/bin/nvcc),nvcc)
HAS_NVCC  := $(shell command -v $(NVCC))
CUDA      ?= $(if $(and $(HAS_NVCC),$(filter $(shell uname -m),$(ARCH))),1,0)

ifeq ($(CUDA),1)
ifeq ($(HAS_NVCC),)
$(error CUDA=1 needs nvcc: put it on the PATH, or name it with NVCC=/path/to/nvcc)
endif
CUDA_HOME    ?= $(abspath $(dir $(realpath $(HAS_NVCC)))..)
CUDA_SOURCES := $(call files_in,src/gpu,*.cu)
GPU_OBJECTS  := $(CUDA_SOURCES:%.cu=$(BUILD)/obj/%.o)
CUDA_LIBS    := -L$(firstword $(wildcard $(CUDA_HOME)/lib64) $(CUDA_HOME)/lib) $(CUDA_RUNTIME_LIBS)
GPU_ENTRY_POINTS := $(CUDA_ENTRY_POINTS)

# Machine code for each architecture, and PTX of the last for later ones.
CUDA_ARCH    ?= $(filter $(shell $(NVCC) --list-gpu-code),$(CUDA_DEFAULT_ARCH))
GPU_ARCHES   := $(CUDA_ARCH:sm_%=%)
PTX_ARCH     := compute_$(lastword $(GPU_ARCHES))
NVCC_TARGETS := $(foreach arch,$(GPU_ARCHES),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	-gencode arch=$(PTX_ARCH),code=$(PTX_ARCH)
NVCC_OPTIONS = $(CUDA_FLAGS) -Iinclude -Isrc $(if $(WERROR),-Werror all-warnings) $(NVCCFLAGS)
NVCC_COMPILE = $(call step,NVCC) $(NVCC) $(NVCC_OPTIONS) $(NVCC_TARGETS) $(PTXAS_CHECKS) -MMD -MP -c $< -o $@

# No kernel of kern's own may spill or use local memory.
$(filter-out %/sort.o,$(GPU_OBJECTS)): PTXAS_CHECKS = -Xptxas -warn-spills,-warn-lmem-usage$(if $(WERROR),$(comma)-Werror)
comma := ,

# The PTX that goes into an object is also kept beside it, for the static checks of `make test-cuda`.
$(BUILD)/obj/%.o: %.cu $(BUILD)/cuda-settings
	@rm -rf $@.steps && mkdir -p $@.steps
	$(NVCC_COMPILE) --keep --keep-dir $@.steps
	@mv $@.steps/$(*F)$(if $(word 2,$(GPU_ARCHES)),.$(PTX_ARCH)).ptx $(@:.o=.ptx) && rm -r $@.steps

$(BUILD)/obj/shared/%.o: %.cu $(BUILD)/cuda-settings
	$(NVCC_COMPILE) -DKERNI_EXPORTING
else
GPU_OBJECTS := $(BUILD)/obj/src/gpu/no_cuda.o
GPU_ENTRY_POINTS := src/gpu/no_cuda.c
endif

# This file changes when the choices above do.
$(BUILD)/cuda-settings: export CURRENT = $(CUDA) $(NVCC) $(NVCC_OPTIONS) $(NVCC_TARGETS)
$(BUILD)/cuda-settings: src/gpu/rules.mk always
	$(RECORD_SETTINGS)
