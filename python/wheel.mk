# make wheel        a manylinux_2_28 wheel and a source distribution, in DIST
# make test-wheel   installs the package outside this tree by each route, and uses it
.PHONY: wheel test-wheel

DIST      := dist
MANYLINUX := $(BUILD)/manylinux

# ---- Tools ----

WHEEL_TOOLS := $(DEPS)/wheel-tools
$(WHEEL_TOOLS)/installed: python/requirements-wheel.txt
	$(call step,PIP) '$(PYTHON)' -m venv --clear $(@D) && $(@D)/bin/python $(PIP) install --no-compile -r $< && touch $@

# conda-forge's name for this platform.
CONDA_PLATFORM := linux-$(ARCH:x86_64=64)

MANYLINUX_GLIBC := $(DEPS)/manylinux-glibc
$(MANYLINUX_GLIBC)/installed:
	@scripts/provide-conda $(@D) sysroot_$(CONDA_PLATFORM)=2.28 && touch $@

MANYLINUX_GXX := $(DEPS)/manylinux-gxx
$(MANYLINUX_GXX)/installed:
	@scripts/provide-conda $(@D) gxx_impl_$(CONDA_PLATFORM)=12 sysroot_$(CONDA_PLATFORM)=2.28 && touch $@

# Without this Python, the tests that need it are skipped.
FREE_THREADED := $(DEPS)/python-free-threaded
$(FREE_THREADED)/installed:
	@! scripts/provide-conda $(@D) python-freethreading pip || touch $@

# ---- The wheel ----

# A manylinux wheel would have to bring a HIP runtime of its own, which would share no memory with PyTorch's.
ifneq ($(and $(filter hip,$(GPU)),$(filter wheel test-wheel,$(MAKECMDGOALS))),)
$(error There is no manylinux wheel for HIP: use `HIP=1 pip wheel .`, whose wheel suits hosts with the same ROCm)
endif

# The kernels are the very objects that `make` builds, since they call nothing that glibc has changed. The usual
# compiler builds the rest against glibc 2.28. The host's headers come last, for Debian's pyconfig.h.
WHEEL_SYSROOT   := $(MANYLINUX_GLIBC)/$(ARCH)-conda-linux-gnu/sysroot
WHEEL_TOOLCHAIN := $(MANYLINUX_GLIBC)/installed
WHEEL_CC        := $(WHEEL_CCACHE) $(CC) --sysroot=$(WHEEL_SYSROOT) -B$(WHEEL_SYSROOT)/usr/lib64 -idirafter /usr/include
WHEEL_LDFLAGS   := $(LDFLAGS) -s -L$(WHEEL_SYSROOT)/usr/lib64
WHEEL_NVCCFLAGS := $(NVCCFLAGS)

# The CUDA back end brings a C++ runtime with it, and the host's needs the host's glibc. So the code around the GPU's
# kernels is compiled by conda-forge's g++, and linked with that compiler's runtime.
ifeq ($(CUDA),1)
WHEEL_GXX       := $(MANYLINUX_GXX)/bin/$(ARCH)-conda-linux-gnu-g++
WHEEL_TOOLCHAIN += $(MANYLINUX_GXX)/installed
WHEEL_NVCCFLAGS += -ccbin $(WHEEL_GXX)
folder_of_gxx    = $(dir $(shell $(WHEEL_GXX) -print-file-name=$1))
WHEEL_RUNTIME    = -L$(call folder_of_gxx,libstdc++.a) -L$(call folder_of_gxx,libgcc_eh.a)

# The licence of the CUDA runtime, where NVIDIA's installers, its wheels and its Debian packages put it.
CUDA_LICENCE ?= $(firstword $(wildcard $(CUDA_HOME)/EULA.txt /usr/share/doc/cuda-cudart-*/copyright \
	$(addsuffix /nvidia_cuda_runtime-*/licenses/License.txt,$(CUDA_HOME)/../.. $(CUDA_HOME)/dist-info)))
CUDA_TERMS    = '$(CUDA_HOME)' '$(or $(CUDA_LICENCE),$(error The wheel must hold the CUDA Toolkit's licence: name its file in CUDA_LICENCE))'
endif

ifeq ($(HIP)$(sort $(patsubst test-%,%,$(filter wheel test-wheel,$(MAKECMDGOALS)))),1wheel)
$(error A manylinux wheel cannot need the system's HIP runtime. For AMD GPUs, run `HIP=1 pip install .`)
endif

# setup.py hands these to a make of its own. They travel in MAKEFLAGS too if they were on the command line, so that
# variable is cleared.
WHEEL_SETTINGS = MAKEFLAGS= CC='$(WHEEL_CC)' LDFLAGS='$(WHEEL_LDFLAGS) $(WHEEL_RUNTIME)' NVCCFLAGS='$(WHEEL_NVCCFLAGS)' \
	CUDA=$(CUDA) BUILD='$(MANYLINUX)' PATH='$(abspath $(WHEEL_TOOLS))/bin':"$$PATH"

wheel: $(WHEEL_TOOLS)/installed $(WHEEL_TOOLCHAIN) $(KERNEL_OBJECTS) $(DEPS)/simde.cflags
	@scripts/collect-licences $(MANYLINUX)/licences $(DEPS)/simde.cflags $(CUDA_TERMS)
	@$(WHEEL_SETTINGS) KERNEL_OBJECTS='$(KERNEL_OBJECTS)' scripts/build-wheel $(MANYLINUX) manylinux_2_28_$(ARCH)
	@mkdir -p '$(DIST)' && cp $(MANYLINUX)/checked/* '$(DIST)'
	@echo 'The wheel in $(DIST) has $(if $(filter 1,$(CUDA)),the CUDA back end for $(CUDA_ARCH),no CUDA back end).'

# ---- Its tests ----

# The routes from source get the wheel's kernels and compiler, by paths that hold outside this tree. With ccache they
# then compile nothing again. PLAIN_SDIST=0 leaves out the one build that gets neither.
PLAIN_SDIST ?= 1
TESTED_DIST := $(MANYLINUX)/tested

test-wheel:
	@rm -rf $(TESTED_DIST)
	@$(MAKE) wheel check-distributions DIST=$(TESTED_DIST) DEPS='$(abspath $(DEPS))' \
		WHEEL_CCACHE=$(shell command -v ccache)

.PHONY: check-distributions
check-distributions: wheel $(FREE_THREADED)/installed
	@$(WHEEL_SETTINGS) KERNEL_OBJECTS='$(abspath $(KERNEL_OBJECTS))' WHEEL_DIST='$(abspath $(DIST))' \
		WHEEL_SYSROOT='$(WHEEL_SYSROOT)' FREE_THREADED_PYTHON='$(FREE_THREADED)/bin/python' PLAIN_SDIST=$(PLAIN_SDIST) \
		$(WHEEL_TOOLS)/bin/python -m pytest -q tests/wheel $(PYTEST_ARGS)
