# The tests that run on any device. kern-device-tests-cpu has no CUDA in it, so `make test` needs no nvcc.
DEVICE_TEST_SOURCES := $(wildcard tests/device/*.c tests/reference/*.c) \
	$(addprefix tests/,advice.c batches.c guarded.c layers.c observers.c problems.c runner.c sparse_calls.c sparse_problems.c \
	support.c tables.c trainable.c)
DEVICE_CPU_OBJECTS  := $(DEVICE_TEST_SOURCES:%.c=$(BUILD)/obj/%.o)

# Only these read KERN_TEST_CUDA, so the two programs share the other objects.
DEVICE_CUDA_SOURCES := $(wildcard $(addprefix tests/device/,main.c test_advisor.c test_gemm.c test_runtime.c *cache*.c))
DEVICE_CUDA_STEMS   := $(if $(filter 1,$(CUDA)),$(DEVICE_CUDA_SOURCES:%.c=$(BUILD)/obj/%))
DEVICE_TEST_OBJECTS := $(filter-out $(DEVICE_CUDA_STEMS:=.o),$(DEVICE_CPU_OBJECTS)) $(DEVICE_CUDA_STEMS:=.cuda.o)

$(BUILD)/obj/tests/device/%.o: OPTIONS = $(TEST_OPTIONS)
$(sort $(DEVICE_CPU_OBJECTS) $(DEVICE_TEST_OBJECTS)): | $(DEPS)/check.cflags

$(BUILD)/obj/tests/device/%.cuda.o: tests/device/%.c $(SETTINGS)
	$(COMPILE) -DKERN_TEST_CUDA -isystem $(CUDA_HOME)/include

$(BUILD)/tests/kern-device-tests: $(DEVICE_TEST_OBJECTS) $(BUILD)/libkern.a | $(BLAS_DEPS)
	$(LINK) @$(DEPS)/check.libs $(BLAS_LIBS) $(CUDA_LIBS) -lrt $(LDLIBS)

$(BUILD)/tests/kern-device-tests-cpu: $(CPU_LIBRARY)
$(BUILD)/tests/kern-device-tests-cpu-emulated: $(BUILD)/tests/libkern-emulated.a
$(BUILD)/tests/kern-device-tests-cpu $(BUILD)/tests/kern-device-tests-cpu-emulated: $(DEVICE_CPU_OBJECTS) | $(BLAS_DEPS)
	$(LINK) @$(DEPS)/check.libs $(BLAS_LIBS) -lrt $(LDLIBS)

test: $(BUILD)/tests/kern-device-tests-cpu $(if $(filter 0,$(EMULATE)),,$(BUILD)/tests/kern-device-tests-cpu-emulated)
