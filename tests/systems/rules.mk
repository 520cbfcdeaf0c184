# The runner of tests/systems, for Linux with a C library that Check was not built for. tests/systems/run uses it.
SYSTEM_CHECK_OBJECTS := $(patsubst %.c,$(BUILD)/obj/checks/%.o,$(wildcard tests/properties/generators*.c) \
	tests/properties/digests.c $(addprefix tests/systems/,runner.c api_checks.c runtime_checks.c))
$(SYSTEM_CHECK_OBJECTS): OPTIONS = -Isrc -Wno-error
$(BUILD)/obj/checks/%.o: %.c $(SETTINGS)
	$(COMPILE)

# KERNELS_FROM names another build's folder, whose kernels then stand in for this build's.
CHECKED_LIBRARY := $(if $(KERNELS_FROM),$(CPU_SOURCES:%.c=$(BUILD)/obj/%.o) $(KERNELS_FROM)/obj/libkern-cpu.a,$(CPU_LIBRARY))

$(BUILD)/tests/checks: $(SYSTEM_CHECK_OBJECTS) $(CHECKED_LIBRARY)
	$(LINK) $(DL_LIBS) $(LDLIBS)

# No Mac is at hand in CI, but the semaphores for macOS are plain POSIX.
$(BUILD)/tests/checks-macos-semaphores: $(SYSTEM_CHECK_OBJECTS) $(BUILD)/obj/src/runtime/macos/semaphores.o \
		$(filter-out %/linux/semaphores.o,$(CHECKED_LIBRARY))
	$(LINK) $(DL_LIBS) $(LDLIBS)
