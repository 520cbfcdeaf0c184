.PHONY: bench

BENCH_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard bench/*.c bench/peers/*.c))

$(BUILD)/obj/bench/ceiling.o: OPTIONS = -Isrc -march=native
$(BUILD)/obj/bench/peers/openblas.o: OPTIONS = @$(DEPS)/openblas.cflags
$(BUILD)/obj/bench/peers/openblas.o: | $(DEPS)/openblas.cflags

$(BUILD)/kern-bench: $(BENCH_OBJECTS) $(BUILD)/libkern.a
	$(LINK) @$(DEPS)/openblas.libs -ldl $(LDLIBS)

# FBGEMM is the one inside PyTorch, whose Arm builds leave it out.
TORCH_ENV ?= $(DEPS)/torch
TORCH_LIB := $(TORCH_ENV)/lib/libtorch_cpu.so
ADAPTERS_x86_64 := $(BUILD)/peers/fbgemm-native.so $(BUILD)/peers/fbgemm-avx2.so $(BUILD)/peers/pytorch_observers.py

$(DEPS)/torch/lib/libtorch_cpu.so:
	@scripts/provide-fbgemm $(DEPS)/torch

# Its header templates get every flag that could help them, within the instruction set under test.
PEER_ISA_native := -march=native -mprefer-vector-width=512
PEER_ISA_avx2   := -march=haswell -mtune=native
$(BUILD)/peers/fbgemm-%.so: bench/peers/fbgemm.cpp bench/bench.h | $(TORCH_LIB)
	$(call step,CXX) $(CXX) -std=c++17 -O3 $(PEER_ISA_$*) -DNDEBUG -Wall -Wextra -fPIC -shared -Iinclude \
		-isystem $$(ls -d $(TORCH_ENV)/lib/python3*/site-packages/torch/include | head -1) -isystem $(TORCH_ENV)/include \
		$< -o $@ $(TORCH_LIB) -Wl,-rpath,$(abspath $(TORCH_ENV))/lib

$(BUILD)/peers/pytorch_observers.py: bench/peers/pytorch_observers.py | $(TORCH_LIB)
	@mkdir -p $(@D) && ln -sfn $(abspath $(TORCH_ENV)) $(@D)/torch && cp $< $@

bench: $(BUILD)/kern-bench $(if $(filter 1,$(PEERS)),$(ADAPTERS_$(ARCH)))
	$(BUILD)/kern-bench $(BENCH_ARGS)

# Checks quantize_model and the library against PyTorch: make compare MODEL=model.safetensors
.PHONY: compare
compare: all | $(TORCH_LIB)
	$(TORCH_ENV)/bin/python tests/compare_with_pytorch.py $(BUILD) '$(or $(MODEL),$(error name a MODEL))'
