# Checks the library against PyTorch; with MODEL=model.safetensors, quantize_model too.
.PHONY: compare
compare: all | $(TORCH_LIB)
	$(TORCH_ENV)/bin/python tests/peers/compare_embeddings_with_pytorch.py $(BUILD)
	$(TORCH_ENV)/bin/python tests/peers/compare_sparse_with_fbgemm.py $(BUILD)
	$(if $(MODEL),$(TORCH_ENV)/bin/python tests/peers/compare_with_pytorch.py $(BUILD) '$(MODEL)',@echo 'No MODEL: quantization skipped')
