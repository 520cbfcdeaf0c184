# The suites in tests/*/device, which run on any device. kern-device-tests-cpu has no CUDA in it, so `make test` needs
# no nvcc.
DEVICE_SOURCES      := $(sort $(wildcard tests/*/device/*.c))
SHARED_TEST_SOURCES := $(filter-out $(wildcard tests/*/test_*.c) tests/support/main.c tests/properties/%,$(TEST_SOURCES))
DEVICE_CPU_OBJECTS  := $(patsubst %.c,$(BUILD)/obj/%.o,$(DEVICE_SOURCES) $(SHARED_TEST_SOURCES))

# The programs with and without CUDA share the objects of the files that do not ask which they are in.
DEVICE_CUDA_SOURCES := $(if $(filter 1,$(CUDA)),$(shell grep -l KERN_TEST_CUDA $(DEVICE_SOURCES) /dev/null))
DEVICE_CUDA_STEMS   := $(DEVICE_CUDA_SOURCES:%.c=$(BUILD)/obj/%)
DEVICE_TEST_OBJECTS := $(filter-out $(DEVICE_CUDA_STEMS:=.o),$(DEVICE_CPU_OBJECTS)) $(DEVICE_CUDA_STEMS:=.cuda.o)

$(sort $(DEVICE_CPU_OBJECTS) $(DEVICE_TEST_OBJECTS)): OPTIONS = $(TEST_OPTIONS)
$(sort $(DEVICE_CPU_OBJECTS) $(DEVICE_TEST_OBJECTS)): | $(DEPS)/check.cflags

$(BUILD)/obj/tests/%.cuda.o: tests/%.c $(SETTINGS)
	$(COMPILE) -DKERN_TEST_CUDA -isystem $(CUDA_HOME)/include

$(BUILD)/tests/kern-device-tests: $(DEVICE_TEST_OBJECTS) $(BUILD)/libkern.a | $(BLAS_DEPS)
	$(LINK) @$(DEPS)/check.libs $(BLAS_LIBS) $(GPU_LIBS) -lrt $(LDLIBS)

$(BUILD)/tests/kern-device-tests-cpu: $(CPU_LIBRARY)
$(BUILD)/tests/kern-device-tests-cpu-emulated: $(BUILD)/tests/libkern-emulated.a
$(BUILD)/tests/kern-device-tests-cpu $(BUILD)/tests/kern-device-tests-cpu-emulated: $(DEVICE_CPU_OBJECTS) | $(BLAS_DEPS)
	$(LINK) @$(DEPS)/check.libs $(BLAS_LIBS) -lrt $(LDLIBS)

test: $(BUILD)/tests/kern-device-tests-cpu $(if $(filter 0,$(EMULATE)),,$(BUILD)/tests/kern-device-tests-cpu-emulated)
