# make wheel        a manylinux_2_28 wheel and a source distribution, in DIST
# make test-wheel   installs the package outside this tree by each route, and uses it
.PHONY: wheel test-wheel

DIST      ?= dist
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

# The compiler is the usual one, so the kernels are those that `make` builds. Only glibc's headers and libraries are
# replaced. The host's headers come last, for SIMDe and for Debian's pyconfig.h.
SYSROOT         := $(MANYLINUX_GLIBC)/$(ARCH)-conda-linux-gnu/sysroot
WHEEL_TOOLCHAIN := $(MANYLINUX_GLIBC)/installed
WHEEL_CC        := $(CC) --sysroot=$(SYSROOT) -B$(SYSROOT)/usr/lib64 -idirafter /usr/local/include -idirafter /usr/include
WHEEL_LDFLAGS   := $(LDFLAGS) -s -L$(SYSROOT)/usr/lib64
WHEEL_NVCCFLAGS := $(NVCCFLAGS)

# The CUDA back end brings a C++ runtime with it, and the host's needs the host's glibc. So the code around the GPU's
# kernels is compiled by conda-forge's g++, and linked with that compiler's runtime.
ifeq ($(CUDA),1)
WHEEL_GXX       := $(MANYLINUX_GXX)/bin/$(ARCH)-conda-linux-gnu-g++
WHEEL_TOOLCHAIN += $(MANYLINUX_GXX)/installed
WHEEL_NVCCFLAGS += -ccbin $(WHEEL_GXX)
folder_of_gxx    = $(dir $(shell $(WHEEL_GXX) -print-file-name=$1))
CXX_RUNTIME      = -L$(call folder_of_gxx,libstdc++.a) -L$(call folder_of_gxx,libgcc_eh.a)
endif

# setup.py hands these to a make of its own. They travel in MAKEFLAGS too if they were on the command line, so that
# variable is cleared.
WHEEL_SETTINGS = MAKEFLAGS= CC='$(WHEEL_CC)' LDFLAGS='$(WHEEL_LDFLAGS) $(CXX_RUNTIME)' NVCCFLAGS='$(WHEEL_NVCCFLAGS)' \
	CUDA=$(CUDA) BUILD='$(MANYLINUX)' PATH='$(abspath $(WHEEL_TOOLS))/bin':"$$PATH"

wheel: $(WHEEL_TOOLS)/installed $(WHEEL_TOOLCHAIN) $(DEPS)/simde.cflags
	@$(WHEEL_SETTINGS) scripts/build-wheel $(MANYLINUX) manylinux_2_28_$(ARCH)
	@mkdir -p '$(DIST)' && cp $(MANYLINUX)/checked/* '$(DIST)'
	@echo 'The wheel in $(DIST) has $(if $(filter 1,$(CUDA)),the CUDA back end for $(CUDA_ARCH),no CUDA back end).'

# ---- Its tests ----

# The routes from source get the wheel's compiler and dependencies, by paths that hold outside this tree. With ccache
# in CC they then compile nothing again. PLAIN_SDIST=0 leaves out the one build that gets neither.
PLAIN_SDIST ?= 1
TESTED_DIST := $(MANYLINUX)/tested

test-wheel:
	@rm -rf $(TESTED_DIST)
	@$(MAKE) wheel check-distributions DIST=$(TESTED_DIST) DEPS='$(abspath $(DEPS))'

.PHONY: check-distributions
check-distributions: wheel $(FREE_THREADED)/installed
	@$(WHEEL_SETTINGS) WHEEL_DIST='$(abspath $(DIST))' WHEEL_SYSROOT='$(SYSROOT)' \
		FREE_THREADED_PYTHON='$(FREE_THREADED)/bin/python' PLAIN_SDIST=$(PLAIN_SDIST) \
		$(WHEEL_TOOLS)/bin/python -m pytest -q tests/wheel $(PYTEST_ARGS)
