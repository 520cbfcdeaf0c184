# The suites in tests/*/device, which run on any device. kern-device-tests-cpu has no GPU code, so `make test` needs
# no nvcc.
DEVICE_SOURCES      := $(sort $(wildcard tests/*/device/*.c))
SHARED_TEST_SOURCES := $(filter-out $(wildcard tests/*/test_*.c) tests/support/main.c tests/properties/%,$(TEST_SOURCES))
DEVICE_CPU_OBJECTS  := $(patsubst %.c,$(BUILD)/obj/%.o,$(DEVICE_SOURCES) $(SHARED_TEST_SOURCES))

# The programs with and without a GPU share the objects of the files that do not ask which they are in.
DEVICE_GPU_SOURCES := $(if $(GPU),$(shell grep -l KERN_TEST_GPU $(DEVICE_SOURCES) /dev/null))
DEVICE_GPU_STEMS   := $(DEVICE_GPU_SOURCES:%.c=$(BUILD)/obj/%)
DEVICE_TEST_OBJECTS := $(filter-out $(DEVICE_GPU_STEMS:=.o),$(DEVICE_CPU_OBJECTS)) $(DEVICE_GPU_STEMS:=.gpu.o)

$(sort $(DEVICE_CPU_OBJECTS) $(DEVICE_TEST_OBJECTS)): OPTIONS = $(TEST_OPTIONS)
$(sort $(DEVICE_CPU_OBJECTS) $(DEVICE_TEST_OBJECTS)): | $(DEPS)/check.cflags

$(BUILD)/obj/tests/%.gpu.o: tests/%.c $(SETTINGS) $(BUILD)/gpu-settings
	$(COMPILE) -DKERN_TEST_GPU $(GPU_INCLUDES)

$(BUILD)/tests/kern-device-tests: $(DEVICE_TEST_OBJECTS) $(BUILD)/libkern.a | $(BLAS_DEPS)
	$(LINK) @$(DEPS)/check.libs $(BLAS_LIBS) $(GPU_LIBS) -lrt $(LDLIBS)

$(BUILD)/tests/kern-device-tests-cpu: $(CPU_LIBRARY)
$(BUILD)/tests/kern-device-tests-cpu-emulated: $(BUILD)/tests/libkern-emulated.a
$(BUILD)/tests/kern-device-tests-cpu $(BUILD)/tests/kern-device-tests-cpu-emulated: $(DEVICE_CPU_OBJECTS) | $(BLAS_DEPS)
	$(LINK) @$(DEPS)/check.libs $(BLAS_LIBS) -lrt $(LDLIBS)

test: $(BUILD)/tests/kern-device-tests-cpu $(if $(filter 0,$(EMULATE)),,$(BUILD)/tests/kern-device-tests-cpu-emulated)
