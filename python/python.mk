.PHONY: test-python python-environment

# The extension uses only Python's stable ABI, so one build serves 3.11 and every later version.
PYTHON ?= python3
PYTHON_OPTIONS = -DPy_LIMITED_API=0x030B0000 \
	-isystem '$(shell '$(PYTHON)' -c 'import sysconfig; print(sysconfig.get_path("include"))')'
NATIVE_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard python/native/*.c))
$(NATIVE_OBJECTS): OPTIONS = $(PYTHON_OPTIONS) -fPIC -fvisibility=hidden

# It holds its own C++ runtime, if any, since PyTorch may need a newer one than the system's.
$(BUILD)/python/_native.abi3.so: $(NATIVE_OBJECTS) $(BUILD)/libkern.a
	$(LINK) -shared -Wl,--exclude-libs,ALL -static-libgcc $(call archives_in,$(CUDA_LIBS)) -ldl $(LDLIBS)
