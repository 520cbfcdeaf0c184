# The example programs, and `make demo`. tests/installed/run builds those in tour/.
.PHONY: demo

# The objects of the sources in examples/ that match the patterns $1.
objects_of = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(addprefix examples/,$1)))

QUANTIZE_MODEL_OBJECTS := $(call objects_of,quantize_model/*.c safetensors/*.c common/common.c common/draft.c)
ADVISE_OBJECTS         := $(call objects_of,advise/*.c common/*.c)
DLRM_OBJECTS           := $(call objects_of,dlrm/*.c safetensors/*.c common/*.c)
# The recommender without its logs and files, for the tests and the benchmarks.
DLRM_MODEL_OBJECTS     := $(call objects_of,dlrm/device.c dlrm/model.c dlrm/learning.c dlrm/calibration.c common/common.c)

JSON_OBJECTS := $(filter-out $(DLRM_MODEL_OBJECTS) $(ADVISE_OBJECTS),$(sort $(QUANTIZE_MODEL_OBJECTS) $(DLRM_OBJECTS)))
$(JSON_OBJECTS): OPTIONS = @$(DEPS)/jansson.cflags
$(JSON_OBJECTS): | $(DEPS)/jansson.cflags

$(BUILD)/examples/quantize_model: $(QUANTIZE_MODEL_OBJECTS) $(CPU_LIBRARY)
	$(LINK) @$(DEPS)/jansson.libs $(LDLIBS)

$(BUILD)/examples/advise: $(ADVISE_OBJECTS) $(CPU_LIBRARY)
	$(LINK) $(if $(BLAS_DEPS),-ldl) $(LDLIBS)

$(BUILD)/examples/dlrm: $(DLRM_OBJECTS) $(BUILD)/libkern.a | $(BLAS_DEPS)
	$(LINK) @$(DEPS)/jansson.libs $(BLAS_LIBS) $(GPU_LIBS) $(LDLIBS)

# The same program without CUDA, so that `make test` needs no nvcc.
$(BUILD)/examples/dlrm-cpu: $(DLRM_OBJECTS) $(CPU_LIBRARY) | $(BLAS_DEPS)
	$(LINK) @$(DEPS)/jansson.libs $(BLAS_LIBS) $(LDLIBS)

examples: $(BUILD)/examples/quantize_model $(BUILD)/examples/advise $(BUILD)/examples/dlrm

DEMO := $(BUILD)/demo
demo: $(BUILD)/examples/dlrm
	@mkdir -p $(DEMO)
	$< generate >$(DEMO)/clicks.tsv
	$< train $(DEMO)/clicks.tsv $(DEMO)/float.safetensors
	$< serve $(DEMO)/float.safetensors $(DEMO)/clicks.tsv
	$< quantize $(DEMO)/float.safetensors $(DEMO)/clicks.tsv $(DEMO)/8-bit.safetensors --bits 8
	$< serve $(DEMO)/8-bit.safetensors $(DEMO)/clicks.tsv
	$< quantize $(DEMO)/float.safetensors $(DEMO)/clicks.tsv $(DEMO)/4-bit.safetensors --bits 4
	$< serve $(DEMO)/4-bit.safetensors $(DEMO)/clicks.tsv
