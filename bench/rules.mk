.PHONY: bench hit-rates

# bench/gpu is the kit, which has rules of its own.
BENCH_SOURCES := $(filter-out bench/gpu/% bench/harness/gpu/$(if $(GPU),no_)runtime.c, \
	$(sort $(wildcard bench/*/*.c bench/harness/gpu/*.c)))
BENCH_OBJECTS := $(BENCH_SOURCES:%.c=$(BUILD)/obj/%.o) $(DLRM_MODEL_OBJECTS) $(call objects_of,common/draft.c dlrm/log.c)

$(BUILD)/obj/bench/harness/ceiling.o $(BUILD)/obj/bench/embedding/gather_ceiling.o: OPTIONS = -Isrc -march=native
$(BUILD)/obj/bench/linear/gemm_ceiling.o: OPTIONS = -Isrc -march=native @$(DEPS)/simde.cflags
$(BUILD)/obj/bench/linear/gemm_ceiling.o: | $(DEPS)/simde.cflags
$(BUILD)/obj/bench/harness/gpu/runtime.o: OPTIONS = -Isrc $(GPU_INCLUDES)
$(BUILD)/obj/bench/harness/gpu/runtime.o: $(BUILD)/gpu-settings
$(BUILD)/obj/bench/peers/openblas.o: OPTIONS = @$(DEPS)/openblas.cflags
$(BUILD)/obj/bench/peers/openblas.o: | $(DEPS)/openblas.cflags

# The peers bring a newer C++ runtime, which could not be loaded beside the system's.
$(BUILD)/kern-bench: $(BENCH_OBJECTS) $(BUILD)/libkern.a | $(BLAS_DEPS)
	$(LINK) @$(DEPS)/openblas.libs $(BLAS_LIBS) -static-libgcc $(call archives_in,$(GPU_LIBS)) -ldl $(LDLIBS)

# FBGEMM is the one inside PyTorch, whose Arm builds leave it out.
TORCH_ENV ?= $(DEPS)/torch
TORCH_LIB := $(TORCH_ENV)/lib/libtorch_cpu.so
ADAPTERS_x86_64 := $(BUILD)/peers/fbgemm-native.so $(BUILD)/peers/fbgemm-avx2.so $(patsubst bench/%,$(BUILD)/%,$(wildcard bench/peers/*.py))

$(DEPS)/torch/lib/libtorch_cpu.so:
	@scripts/provide-fbgemm $(DEPS)/torch

# Its header templates get every flag that could help them, within the instruction set under test.
PEER_ISA_native := -march=native -mprefer-vector-width=512
PEER_ISA_avx2   := -march=haswell -mtune=native
$(BUILD)/peers/fbgemm-%.so: $(wildcard bench/peers/*.cpp bench/*/*.h) | $(TORCH_LIB)
	$(call step,CXX) $(CXX) -std=c++17 -O3 $(PEER_ISA_$*) -DNDEBUG -Wall -Wextra -fPIC -shared -Iinclude -iquote . -Ibench/peers \
		-isystem $$(ls -d $(TORCH_ENV)/lib/python3*/site-packages/torch/include | head -1) -isystem $(TORCH_ENV)/include \
		$(filter %.cpp,$^) -o $@ $(TORCH_LIB) $(TORCH_ENV)/lib/libdnnl.so -Wl,-rpath,$(abspath $(TORCH_ENV))/lib

$(BUILD)/peers/%.py: bench/peers/%.py | $(BUILD)/peers/environment
	@cp $< $@

$(BUILD)/peers/environment: always | $(TORCH_LIB)
	@mkdir -p $(@D) && ln -sfn $(abspath $(TORCH_ENV)) $@

# The peers of weights in groups. Where they cannot be built, the other peers still serve.
GROUP_PEERS := $(DEPS)/group-peers
ADAPTERS_x86_64 += $(BUILD)/peers/ggml-native.so $(BUILD)/peers/ggml-avx2.so $(BUILD)/peers/onnxruntime-packages

$(GROUP_PEERS)/installed: | $(TORCH_LIB)
	@scripts/provide-group-peers $(TORCH_ENV)/bin/python $(@D) || echo 'The benchmarks will leave out ggml and ONNX Runtime.'

$(BUILD)/peers/ggml-%.so: bench/peers/ggml/linear.cpp $(wildcard bench/*/*.h) | $(GROUP_PEERS)/installed
	$(call step,CXX) [ ! -e $| ] || $(CXX) -std=c++17 -O2 -Wall -Wextra -fPIC -shared -Iinclude -iquote . \
		-isystem $(GROUP_PEERS)/ggml/include $< -o $@ $(GROUP_PEERS)/ggml/$*/libggml-cpu.a $(GROUP_PEERS)/ggml/$*/libggml-base.a

$(BUILD)/peers/onnxruntime-packages: always | $(GROUP_PEERS)/installed
	@mkdir -p $(@D) && ln -sfn $(abspath $(GROUP_PEERS))/python $@

# A folder of click logs to replay. They are not kern's to publish, so the default lies beside the checkout.
LOGS ?= $(wildcard ../shared/data)

# A quick run, unless FULL=1 asks for every case or BENCH_ARGS has a --filter.
bench: $(BUILD)/kern-bench $(if $(filter 1,$(PEERS)),$(ADAPTERS_$(ARCH)))
	@mkdir -p $(BUILD)/bench
	$(BUILD)/kern-bench --json $(BUILD)/bench/results.json $(if $(LOGS),--logs '$(LOGS)') \
		$(if $(filter 1,$(FULL)),--all) $(BENCH_ARGS)

include bench/gpu/bundle.mk

# The cache's hit rates under each policy; with LOG=clicks.tsv, on that log's ids too.
$(BUILD)/hit-rates: $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard bench/embedding/hit_rates/*.c) tests/reference/cache.c) \
		$(call objects_of,common/common.c dlrm/log.c) $(CPU_LIBRARY)
	$(LINK) $(LDLIBS)

hit-rates: $(BUILD)/hit-rates
	@$< $(LOG)
