# The GPU back end, for one vendor. HIP=1 builds it for AMD. Otherwise it is built for CUDA if nvcc is found, unless
# CUDA=0. These variables serve both vendors:
#   GPU           cuda, hip, or empty
#   GPU_INCLUDES  what a C file needs in order to include gpu/platform.cuh
#   GPU_LIBS      what a program needs in order to make a GPU context
HIP       ?= 0
NVCC      ?= $(or $(shell command -v nvcc),$(wildcard /usr/local/cuda/bin/nvcc),nvcc)
HAS_NVCC  := $(shell command -v $(NVCC))
CUDA      ?= $(if $(and $(filter 0,$(HIP)),$(HAS_NVCC),$(filter $(shell uname -m),$(ARCH))),1,0)

GPU_SOURCES      := $(call files_in,src/gpu,*.cu)
GPU_OBJECTS      := $(GPU_SOURCES:%.cu=$(BUILD)/obj/%.o)
GPU_ENTRY_POINTS := $(GPU_PUBLIC_SOURCES)

ifeq ($(CUDA)$(HIP),11)
$(error A build has one GPU vendor: give CUDA=1 or HIP=1, and use BUILD to keep the two builds apart)

else ifeq ($(CUDA),1)
ifeq ($(HAS_NVCC),)
$(error CUDA=1 needs nvcc: put it on the PATH, or name it with NVCC=/path/to/nvcc)
endif
CUDA_HOME    ?= $(abspath $(dir $(realpath $(HAS_NVCC)))..)
GPU          := cuda
GPU_INCLUDES := -isystem $(CUDA_HOME)/include
GPU_LIBS     := -L$(firstword $(wildcard $(CUDA_HOME)/lib64) $(CUDA_HOME)/lib) $(CUDA_RUNTIME_LIBS)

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
$(BUILD)/obj/%.o: %.cu $(BUILD)/gpu-settings
	@rm -rf $@.steps && mkdir -p $@.steps
	$(NVCC_COMPILE) --keep --keep-dir $@.steps
	@mv $@.steps/$(*F)$(if $(word 2,$(GPU_ARCHES)),.$(PTX_ARCH)).ptx $(@:.o=.ptx) && rm -r $@.steps

$(BUILD)/obj/shared/%.o: %.cu $(BUILD)/gpu-settings
	$(NVCC_COMPILE) -DKERNI_EXPORTING

else ifeq ($(HIP),1)
HIPCC     ?= $(or $(shell command -v hipcc),$(wildcard /opt/rocm/bin/hipcc),hipcc)
HAS_HIPCC := $(shell command -v $(HIPCC))
ifeq ($(HAS_HIPCC),)
$(error HIP=1 needs hipcc and rocPRIM: install the packages hipcc and librocprim-dev, or give HIPCC=/path/to/hipcc)
endif
# Debian puts HIP in /usr, where the compiler and the linker look by themselves.
HIP_HOME     ?= $(abspath $(dir $(realpath $(HAS_HIPCC)))..)
GPU          := hip
GPU_INCLUDES := -D__HIP_PLATFORM_AMD__ $(patsubst %,-isystem %/include,$(filter-out /usr,$(HIP_HOME)))
GPU_LIBS     := $(foreach home,$(filter-out /usr,$(HIP_HOME)),-L$(home)/lib -Wl,-rpath,$(home)/lib) $(HIP_RUNTIME_LIBS)

# Without HIP_PLATFORM, hipcc may hand its work to an nvcc that it finds.
HIP_ARCH      ?= $(HIP_DEFAULT_ARCH)
HIPCC_OPTIONS = $(HIP_FLAGS) $(HIP_ARCH:%=--offload-arch=%) -Iinclude -Isrc $(if $(WERROR),-Werror) $(HIPFLAGS)
HIPCC_COMPILE = $(call step,HIPCC) HIP_PLATFORM=amd $(HIPCC) $(HIPCC_OPTIONS) -MMD -MP -x hip -c $< -o $@

$(BUILD)/obj/%.o: %.cu $(BUILD)/gpu-settings
	$(HIPCC_COMPILE)

$(BUILD)/obj/shared/%.o: %.cu $(BUILD)/gpu-settings
	$(HIPCC_COMPILE) -DKERNI_EXPORTING

else
GPU_SOURCES      :=
GPU_OBJECTS      := $(BUILD)/obj/src/gpu/no_gpu.o
GPU_ENTRY_POINTS := src/gpu/no_gpu.c
endif

# This file changes when the choices above do.
$(BUILD)/gpu-settings: export CURRENT = $(GPU) $(NVCC) $(NVCC_OPTIONS) $(NVCC_TARGETS) $(HIPCC) $(HIPCC_OPTIONS)
$(BUILD)/gpu-settings: src/gpu/rules.mk always
	$(RECORD_SETTINGS)
