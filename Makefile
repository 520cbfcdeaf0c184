# make                the libraries and the examples; `make lib` for the libraries alone
# make install        under DESTDIR and PREFIX
# make demo           trains, quantizes and serves a recommender on a generated log
# make docs           the reference, from the headers
# make test           every suite on every SIMD tier
# make test-cuda      the CUDA kernels under an emulator, and on a GPU if there is one
# make test-hip       the same for AMD's HIP, with 64 lanes; `make test-hip-kit` rehearses its kit
# make test-python    the Python package, as a wheel in an environment of its own
# make wheel          a manylinux wheel and a source distribution; `make test-wheel` installs and tests them
# make test-torchrec  unmodified TorchRec on kern, against TorchRec on fbgemm_gpu
# make compare        kern's results against PyTorch's and fbgemm_gpu's
# make bench          a sample of the benchmarks; FULL=1 runs all, PEERS=1 adds FBGEMM, and BENCH_ARGS go to kern-bench
# make bench-report   a page of charts; docs/benchmarks.md has the other targets for benchmarks
# make gpu-bundle     a kit that checks, times and tunes kern on a GPU host; `make test-gpu-kit` rehearses it
# make lint           the formatters and linters, as a check; `make format` applies the formatters
#
# CUDA=0 leaves the CUDA back end out, and HIP=1 builds the back end for AMD GPUs in its place. BLAS=0 leaves out the
# use of OpenBLAS, cuBLAS and rocBLAS.
# BUILD names the output folder, so that builds with different compilers or flags can stand side by side.

# The flags, the tiers and the folders that CMakeLists.txt uses too.
include packaging/build.conf

BUILD  ?= build
CFLAGS ?= $(OPTIMIZATION)
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include

version_part = $(shell sed -n 's/^.define KERN_VERSION_$1 //p' include/kern/core.h)
MAJOR   := $(call version_part,MAJOR)
VERSION := $(MAJOR).$(call version_part,MINOR).$(call version_part,PATCH)
ARCH    := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine)))

# Use every core unless the command line says otherwise, or cleans while it builds.
ifeq ($(MAKELEVEL)$(filter clean,$(MAKECMDGOALS)),0)
MAKEFLAGS += -j$(shell nproc)
endif
MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.PHONY: all lib examples install docs clean lint check-runtime format always

all: lib examples

# The files at any depth of the folders $1 whose names match the pattern $2.
files_in = $(sort $(shell find $(wildcard $1) /dev/null -name '$2'))

# ---- Compiling ----

# CI sets WERROR=1, which applies to everything but the tests.
WARNINGS += $(if $(WERROR),-Werror)
LANGUAGE := $(DIALECT) -Iinclude -iquote .
LDLIBS   += $(LIBS_linux:%=-l%)

# kern_gemm() loads its library at run time, which a static program cannot do.
BLAS ?= $(if $(filter -static,$(LDFLAGS)),0,1)
DL_LIBS := $(if $(filter 0,$(BLAS)),,-ldl)
override CPPFLAGS += $(if $(filter 0,$(BLAS)),-DKERNI_NO_BLAS)

# The start of each recipe, which makes its folder and prints a short line. V=1 shows whole commands.
step    = @mkdir -p $(@D); $(if $(V),set -x;,echo '  $1 $@';)
COMPILE = $(call step,CC) $(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $(EXACT) $(OPTIONS) -MMD -MP -c $< -o $@
LINK    = $(call step,LD) $(CC) $(filter-out $(FAST_MATH),$(CFLAGS) $(LDFLAGS)) $(filter %.o,$^) $(filter %.a,$^) -o $@
ARCHIVE = $(call step,AR) rm -f $@ && $(AR) rcs $@ $(filter %.o,$^)

# Writes $$CURRENT to the target, but only if it differs or a real prerequisite is newer.
RECORD_SETTINGS = @mkdir -p $(@D); $(if $(filter-out always,$?),,echo "$$CURRENT" | cmp -s - $@ ||) echo "$$CURRENT" >$@

# This file changes when the compiler, its flags or these rules do, and every object depends on it.
SETTINGS := $(BUILD)/settings
$(SETTINGS): export CURRENT = $(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) $(WARNINGS) $(PRECOMPILE)
$(SETTINGS): Makefile packaging/build.conf $(wildcard */rules.mk) always
	$(RECORD_SETTINGS)

$(BUILD)/obj/%.o: %.c $(SETTINGS)
	$(COMPILE)

# The options for another library, in files that the compiler reads when given @FILE.
DEPS ?= build/deps/$(ARCH)
.PRECIOUS: $(DEPS)/%.cflags
$(DEPS)/%.cflags:
	@CC='$(CC)' CPPFLAGS='$(CPPFLAGS)' scripts/provide $* $(DEPS)

# A program of this tree that calls kern_gemm() waits for BLAS_DEPS and links with BLAS_LIBS, to find OpenBLAS.
BLAS_DEPS := $(if $(filter 0,$(BLAS)),,$(DEPS)/libopenblas.cflags)
BLAS_LIBS := $(BLAS_DEPS:%.cflags=@%.libs)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

# ---- The library ----

KERNELS := $(call files_in,src/cpu,*_kernel.c)
RUNTIME := $(wildcard src/runtime/*.c) $(call files_in,$(RUNTIME_linux:%=src/runtime/%),*.c)
SOURCES := $(sort $(RUNTIME) $(filter-out $(KERNELS) src/runtime/%,$(call files_in,src,*.c)))
include src/gpu/rules.mk

ALL_TIERS    := scalar $(TIERS_aarch64) $(TIERS_x86_64)
NATIVE_TIERS := scalar $(TIERS_$(ARCH))

# The wheel's build is handed those of the usual build: see python/wheel.mk.
KERNEL_OBJECTS ?= $(foreach tier,$(NATIVE_TIERS),$(KERNELS:%.c=$(BUILD)/obj/%.$(tier).o))

LIB_OPTIONS := -Isrc -fPIC $(LIBRARY)
CPU_SOURCES := $(filter-out src/gpu/%,$(SOURCES))
CPU_OBJECTS := $(CPU_SOURCES:%.c=$(BUILD)/obj/%.o) $(KERNEL_OBJECTS)
OBJECTS     := $(CPU_OBJECTS) $(GPU_OBJECTS)
$(BUILD)/obj/src/%.o: OPTIONS = $(LIB_OPTIONS)

# The archive hides kern's public names, and the shared library exports them. So the files that may define one are
# compiled again for the shared library. The kernels define none, and serve both.
EXPORTING      := $(basename $(CPU_SOURCES) $(GPU_ENTRY_POINTS))
SHARED_OBJECTS := $(EXPORTING:%=$(BUILD)/obj/shared/%.o) $(filter-out $(EXPORTING:%=$(BUILD)/obj/%.o),$(OBJECTS))
$(BUILD)/obj/shared/%.o: OPTIONS = $(LIB_OPTIONS) -DKERNI_EXPORTING
$(BUILD)/obj/shared/%.o: %.c $(SETTINGS)
	$(COMPILE)

# Reading the intrinsics' headers is a third of the work of compiling a SIMD kernel. With PRECOMPILE=1 the compiler
# reads them once for each tier. This gives the precompiled header, if any, of tier $2 in folder $1.
precompiled = $(if $(and $(filter 1,$(PRECOMPILE)),$(filter-out scalar,$2)),$1/vec.$2.h.gch)

# The rules for tier $2 in folder $1, with options $3. The header inherits OPTIONS from the objects.
define kernel_rule
$1/%.$2.o: %.c $(SETTINGS) $(precompiled) | $(DEPS)/simde.cflags
	$$(COMPILE) -DKERNI_TIER_$2 @$(DEPS)/simde.cflags $3 $(patsubst %.gch,-include %,$(precompiled))

$1/vec.$2.h.gch: src/cpu/vec/vec.h $(SETTINGS) | $(DEPS)/simde.cflags
	$$(COMPILE) -DKERNI_TIER_$2 @$(DEPS)/simde.cflags $3
endef
$(foreach tier,$(NATIVE_TIERS),$(eval $(call kernel_rule,$(BUILD)/obj,$(tier),$(ISA_$(tier)))))

lib: $(BUILD)/libkern.a $(BUILD)/libkern.so

$(BUILD)/libkern.a: $(OBJECTS) $(BUILD)/gpu-settings
	$(ARCHIVE)

# What CUDA=0 builds, for programs that need not wait for nvcc.
CPU_LIBRARY := $(BUILD)/obj/libkern-cpu.a
$(CPU_LIBRARY): $(CPU_OBJECTS) $(BUILD)/obj/src/gpu/no_gpu.o
	$(ARCHIVE)

$(BUILD)/libkern.so.$(VERSION): $(SHARED_OBJECTS) $(BUILD)/gpu-settings packaging/exports.map
	$(LINK) -shared -Wl,-soname,libkern.so.$(MAJOR) -Wl,--version-script,packaging/exports.map $(GPU_LIBS) \
		$(DL_LIBS) $(LDLIBS)

$(BUILD)/libkern.so: $(BUILD)/libkern.so.$(VERSION)
	@ln -sf libkern.so.$(VERSION) $@.$(MAJOR) && ln -sf libkern.so.$(MAJOR) $@

# Installs the template packaging/$1.in as $(LIBDIR)/$2/$1.
fill_in = sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@LIBDIR@|$(LIBDIR)|' -e 's|@VERSION@|$(VERSION)|' \
	-e 's|@GPU_LIBS@|$(GPU_LIBS)|' -e 's|@INCLUDEDIR@|$(INCLUDEDIR)|' \
	-e 's|@LIBS@|$(strip $(LIBS_linux:%=-l%) $(DL_LIBS))|' -e 's|@STATIC_LIBRARY@|libkern.a|' \
	-e 's|@SHARED_LIBRARY@|libkern.so.$(VERSION)|' -e 's|@IMPORT_LIBRARY@||' \
	-e "s|@LIB_TO_INCLUDE@|$$(realpath -ms --relative-to='$(LIBDIR)' '$(INCLUDEDIR)')|" \
	packaging/$1.in | install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/$2/$1'

install: lib
	install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)/kern' include/kern/*.h
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(BUILD)/libkern.a $(BUILD)/libkern.so.$(VERSION)
	cp -P $(BUILD)/libkern.so $(BUILD)/libkern.so.$(MAJOR) '$(DESTDIR)$(LIBDIR)'
	@$(call fill_in,kern.pc,pkgconfig)
	@$(call fill_in,kern-config.cmake,cmake/kern)
	@$(call fill_in,kern-config-version.cmake,cmake/kern)

docs:
	@command -v doxygen >/dev/null || { echo 'make docs needs Doxygen: install the package doxygen.' >&2; exit 1; }
	@mkdir -p $(BUILD)/docs && OUTPUT='$(abspath $(BUILD))/docs' VERSION=$(VERSION) doxygen docs/Doxyfile
	@echo 'The reference starts at $(BUILD)/docs/index.html'

# The runtime is the lowest layer, so its objects may need no name of kern's from elsewhere.
lint: check-runtime
check-runtime: $(filter $(BUILD)/obj/src/runtime/%,$(CPU_OBJECTS))
	@$(CC) -r -nostdlib $^ -o $(BUILD)/obj/runtime.o
	@! nm -u $(BUILD)/obj/runtime.o | grep -E ' kerni?_' || { echo 'src/runtime must not need those names.' >&2; exit 1; }

clean:
	rm -rf $(BUILD)

# ---- Everything else ----

-include examples/rules.mk tests/rules.mk tests/support/device/rules.mk tests/fuzz/fuzz.mk bench/rules.mk \
	bench/report/report.mk python/python.mk tests/peers/peers.mk tests/torchrec/rules.mk tests/systems/rules.mk \
	scripts/lint.mk
ifneq ($(GPU),)
-include tests/gpu_emulator/rules.mk
endif
ifneq ($(GPU),cuda)
test-cuda:
	$(error $@ needs the CUDA Toolkit, and CUDA=1)
endif
ifeq ($(GPU),)
gpu-bundle:
	$(error $@ needs a GPU back end: CUDA=1 or HIP=1)
endif
# Without HIP=1 the build for HIP gets a folder of its own, and shares the CPU's kernels with this one.
ifneq ($(GPU),hip)
.PHONY: test-hip test-hip-kit
test-hip test-hip-kit: $(KERNEL_OBJECTS)
	@$(MAKE) $(@:test-hip-kit=test-gpu-kit) HIP=1 CUDA=0 BUILD=$(BUILD)/hip KERNEL_OBJECTS='$(KERNEL_OBJECTS)'
endif
