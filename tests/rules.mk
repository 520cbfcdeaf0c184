.PHONY: test

# Each tests/FOLDER/test_*.c holds suites for the CPU, and the other C files there help them. The folders below
# have programs of their own.
OWN_PROGRAMS := tests/gpu_emulator/% tests/fuzz/% tests/installed/% tests/systems/%
TEST_SOURCES := $(filter-out $(OWN_PROGRAMS),$(sort $(wildcard tests/*/*.c)))
TEST_OBJECTS := $(TEST_SOURCES:%.c=$(BUILD)/obj/%.o)
TEST_OPTIONS  = -Isrc -Wno-error @$(DEPS)/check.cflags
$(TEST_OBJECTS): OPTIONS = $(TEST_OPTIONS)
$(TEST_OBJECTS): | $(DEPS)/check.cflags

# The references and the random inputs run on one thread, and ThreadSanitizer would only slow them.
$(filter $(BUILD)/obj/tests/reference/% $(BUILD)/obj/tests/support/random%,$(TEST_OBJECTS)): \
	private COMPILE += $(if $(findstring -fsanitize=thread,$(CFLAGS)),-fno-sanitize=thread -O2)

JSON_TEST_OBJECTS := $(BUILD)/obj/tests/profile/test_log.o $(BUILD)/obj/tests/profile/test_report.o
$(JSON_TEST_OBJECTS): OPTIONS = $(TEST_OPTIONS) @$(DEPS)/jansson.cflags
$(JSON_TEST_OBJECTS): | $(DEPS)/jansson.cflags

# A second library, for the tests alone, has every tier in portable C. It shares the usual objects of the scalar tier,
# and of the files that know nothing of tiers.
EMULATED := $(BUILD)/obj/emulated
SIMD_TIERS := $(filter-out scalar,$(ALL_TIERS))
TIERED_SOURCES := $(sort $(filter src/cpu/%,$(SOURCES)) $(shell grep -l 'include "cpu/' $(SOURCES)))
EMULATED_OBJECTS := $(TIERED_SOURCES:%.c=$(EMULATED)/%.o) \
	$(foreach tier,$(SIMD_TIERS),$(KERNELS:%.c=$(EMULATED)/%.$(tier).o))
PORTABLE_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out $(TIERED_SOURCES),$(SOURCES))) \
	$(KERNELS:%.c=$(BUILD)/obj/%.scalar.o)
$(EMULATED_OBJECTS): OPTIONS = $(LIB_OPTIONS) -DKERNI_EMULATED -DSIMDE_NO_NATIVE -O1 -Wno-psabi
$(foreach tier,$(SIMD_TIERS),$(eval $(call kernel_rule,$(EMULATED),$(tier))))

$(EMULATED)/%.o: %.c $(SETTINGS)
	$(COMPILE)

$(BUILD)/tests/libkern-emulated.a: $(EMULATED_OBJECTS) $(PORTABLE_OBJECTS)
	$(ARCHIVE)

# On x86-64 a third program has the EVEX twins of AVX-VNNI's instructions, which more CPUs run: see src/cpu/vec/dot.h.
# Its objects come before the library, and so replace their namesakes there.
EVEX := $(BUILD)/obj/evex
EVEX_PROGRAM := $(if $(filter x86_64,$(ARCH)),$(BUILD)/tests/kern-tests-evex)
EVEX_OBJECTS := $(EVEX)/src/cpu/features.o $(patsubst %.c,$(EVEX)/%.avx2.o,$(shell grep -l VEC_DOT_KERNEL $(KERNELS)))
$(EVEX_OBJECTS): OPTIONS = $(LIB_OPTIONS) -DKERNI_EVEX_TWIN
$(eval $(call kernel_rule,$(EVEX),avx2,$(ISA_avx2)))

$(EVEX)/%.o: %.c $(SETTINGS)
	$(COMPILE)

$(BUILD)/tests/kern-tests: $(CPU_LIBRARY)
$(EVEX_PROGRAM): $(EVEX_OBJECTS) $(CPU_LIBRARY)
$(BUILD)/tests/kern-tests-emulated: $(BUILD)/tests/libkern-emulated.a
$(BUILD)/tests/kern-tests $(BUILD)/tests/kern-tests-emulated $(EVEX_PROGRAM): $(TEST_OBJECTS) $(DLRM_MODEL_OBJECTS) \
		| $(BLAS_DEPS)
	$(LINK) @$(DEPS)/check.libs @$(DEPS)/jansson.libs $(BLAS_LIBS) -lrt $(LDLIBS)

test: $(BUILD)/tests/kern-tests $(if $(filter 0,$(EMULATE)),,$(BUILD)/tests/kern-tests-emulated $(EVEX_PROGRAM)) \
		$(BUILD)/examples/quantize_model $(BUILD)/examples/advise $(BUILD)/examples/dlrm-cpu
	@SKIP='$(SKIP)$(if $(BLAS_DEPS),, openblas dlrm_steps dlrm_training)' tests/run $(BUILD)
