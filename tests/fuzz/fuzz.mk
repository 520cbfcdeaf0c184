# libFuzzer programs. `make fuzz` runs each briefly from a fixed seed; with FUZZ_SECONDS it runs them for that long.
# It needs the build of CI's sanitizer stage:
#   make fuzz BUILD=build/asan CC=clang CFLAGS='-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all'
.PHONY: fuzz

ifeq ($(and $(findstring clang,$(CC)),$(findstring -fsanitize=address,$(CFLAGS))),)
fuzz:
	$(error fuzzing needs CC=clang, and -fsanitize=address in CFLAGS)
else
FUZZ_OBJECTS      := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/fuzz/*.c))
FORMAT_OBJECTS    := $(patsubst %,$(BUILD)/obj/tests/reference/%.o,stored_weights elements)
GENERATOR_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/properties/generators*.c))
READER_OBJECTS    := $(call objects_of,dlrm/file.c dlrm/log.c dlrm/schema.c safetensors/*.c common/draft.c)
$(FUZZ_OBJECTS): OPTIONS = @$(DEPS)/jansson.cflags
$(FUZZ_OBJECTS): | $(DEPS)/jansson.cflags

# Coverage guides the search through what checks and parses. In the kernels, coverage would cost much and tell little.
GUIDED_OBJECTS := $(READER_OBJECTS) \
	$(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out src/cpu/% src/gpu/% src/profile/%,$(SOURCES)))
# Optimizing so many instrumented checks takes longer than running them.
$(GUIDED_OBJECTS): private COMPILE += -fsanitize=fuzzer-no-link -O0

# readers.c takes over exit(), which is how the readers refuse a file, and report.c the allocators, to make them fail.
FUZZ_WRAPPED := exit malloc calloc realloc
$(BUILD)/tests/kern-fuzz: $(FUZZ_OBJECTS) $(GENERATOR_OBJECTS) $(FORMAT_OBJECTS) $(READER_OBJECTS) \
		$(DLRM_MODEL_OBJECTS) $(CPU_LIBRARY) | $(BLAS_DEPS)
	$(LINK) -fsanitize=fuzzer $(FUZZ_WRAPPED:%=-Wl,--wrap=%) @$(DEPS)/jansson.libs $(BLAS_LIBS) $(LDLIBS)

fuzz: $(BUILD)/tests/kern-fuzz
	@tests/fuzz/run $(BUILD)
endif
