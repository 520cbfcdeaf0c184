# Builds the Python extension, and tests and times the package as an installed wheel.
.PHONY: python-environment test-python test-pytorch-versions bench-python

# The extension uses only Python's stable ABI, so one build serves 3.11 and every later version.
PYTHON ?= python3
PYTHON_OPTIONS = -DPy_LIMITED_API=0x030B0000 \
	-isystem '$(shell '$(PYTHON)' -c 'import sysconfig; print(sysconfig.get_path("include"))')'
NATIVE_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard python/native/*.c) python/native/vendors/$(or $(GPU),cuda).c)
$(NATIVE_OBJECTS): OPTIONS = $(PYTHON_OPTIONS) -fPIC -fvisibility=hidden

# The extension links the C++ runtime statically, since PyTorch may need a newer one than the system's.
$(BUILD)/python/_native.abi3.so: $(NATIVE_OBJECTS) $(BUILD)/libkern.a
	$(LINK) -shared -Wl,--exclude-libs,ALL -static-libgcc $(GPU_LIBS:-lstdc++=-l:libstdc++.a) -ldl $(LDLIBS)

# ---- Testing an installed wheel ----

PYTHON_ENV    ?= $(DEPS)/python
WHEELS        := $(BUILD)/python/wheels
PIP           := -m pip --quiet --disable-pip-version-check
INSTALL_WHEEL := $(PIP) install --root-user-action=ignore --no-deps --force-reinstall $(WHEELS)/*.whl

# The figures and roundings in the docs are those of PYTORCH_VERSION. The other versions are the oldest and the
# newest that kern.torch supports.
PYTORCH_VERSION        := 2.13
OTHER_PYTORCH_VERSIONS ?= 2.8 2.14

# Empty if PYTHON_ENV names an environment of the user's, which make must not install PyTorch in.
PYTHON_ENV_STAMP := $(filter $(DEPS)/python/installed,$(PYTHON_ENV)/installed)

$(DEPS)/python/installed: python/requirements.txt scripts/provide-pytorch
	@PYTHON='$(PYTHON)' scripts/provide-pytorch $(@D) $(PYTORCH_VERSION) && touch $@

.PRECIOUS: $(DEPS)/python-%/installed
$(DEPS)/python-%/installed: python/requirements.txt scripts/provide-pytorch
	@PYTHON='$(PYTHON)' scripts/provide-pytorch $(@D) $* && touch $@

# pip runs make again, with the same variables, and finds the extension built.
python-environment: $(BUILD)/python/_native.abi3.so $(PYTHON_ENV_STAMP)
	@rm -rf $(WHEELS)
	@MAKEFLAGS= BUILD='$(BUILD)' $(PYTHON_ENV)/bin/python $(PIP) wheel --no-deps --wheel-dir $(WHEELS) .
	@$(PYTHON_ENV)/bin/python $(INSTALL_WHEEL)

# The folders of the OpenBLAS that scripts/provide unpacked. Empty if the system has its own.
UNPACKED_BLAS = $(if $(BLAS_DEPS),$(shell sed -n 's/.*-rpath,\([^"]*\)".*/\1/p' $(DEPS)/libopenblas.libs))
WITH_BLAS     = $(if $(UNPACKED_BLAS),LD_LIBRARY_PATH='$(UNPACKED_BLAS)'$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH})

# pytest runs twice. Without a GPU, the first run skips the tests of CUDA; the second runs those tests on the
# emulator. The second run is left out if PYTEST_ARGS chooses the tests.
PYTEST      = $(PYTHON_ENV)/bin/python -m pytest -q
ON_EMULATOR = $(if $(PYTEST_ARGS),,$(filter 1,$(CUDA)))

# torchao lies outside the environment, and its tests run by themselves: Transformers imports it wherever it finds
# it, which would slow the other tests down.
TORCHAO := $(DEPS)/torchao

$(TORCHAO)/installed: python/requirements-torchao.txt | $(PYTHON_ENV_STAMP)
	@rm -rf $(@D)
	@$(PYTHON_ENV)/bin/python $(PIP) install --root-user-action=ignore --no-deps --no-compile --target $(@D) -r $<
	@touch $@

test-python: python-environment $(TORCHAO)/installed $(if $(ON_EMULATOR),python-emulated) | $(BLAS_DEPS)
	@$(WITH_BLAS) $(PYTEST) $(PYTEST_ARGS)
	@$(if $(PYTEST_ARGS),,PYTHONPATH=$(TORCHAO) $(PYTEST) python/tests/test_torchao.py python/tests/test_calibration.py)
	@$(if $(ON_EMULATOR),PYTHONPATH=$(BUILD)/python/emulated $(PYTEST) python/tests/test_cuda*.py)
	@MYPYPATH=bench:bench/gpu $(PYTHON_ENV)/bin/python -m mypy --strict --follow-imports=silent \
		--cache-dir=$(BUILD)/python/mypy python/kern python/examples bench/python

# The other versions of PyTorch get the same wheel and tests, less the tests of whole programs and those that
# VERSIONS_LEAVE_OUT names in the same way.
PROGRAM_TESTS := accuracy bench distilbert distributed_dlrm serving

test-pytorch-versions: $(OTHER_PYTORCH_VERSIONS:%=test-pytorch-%)

test-pytorch-%: python-environment $(DEPS)/python-%/installed | $(BLAS_DEPS)
	@echo 'PyTorch $*'
	@$(DEPS)/python-$*/bin/python $(INSTALL_WHEEL)
	@$(WITH_BLAS) $(DEPS)/python-$*/bin/python -m pytest -q \
		$(patsubst %,--ignore=python/tests/test_%.py,$(PROGRAM_TESTS) $(VERSIONS_LEAVE_OUT)) $(PYTEST_ARGS)

# PEERS=1 adds fbgemm_gpu and TorchRec, which tests/peers/peers.mk and tests/torchrec/rules.mk install.
BENCH_PEERS := $(if $(filter 1,$(PEERS)),$(DEPS)/peer-packages $(DEPS)/torchrec-packages)
PEERS_PATH  := $(if $(BENCH_PEERS),:$(firstword $(BENCH_PEERS)):$(lastword $(BENCH_PEERS)))

bench-python: python-environment $(TORCHAO)/installed $(BENCH_PEERS:%=%/installed) | $(BLAS_DEPS)
	$(WITH_BLAS) PYTHONPATH='$(TORCHAO)$(PEERS_PATH)' $(PYTHON_ENV)/bin/python -B bench/python $(BENCH_ARGS)

# A source distribution lacks this file.
-include python/wheel.mk
