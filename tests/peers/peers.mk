# `make compare` checks kern against PyTorch, fbgemm_gpu, ONNX Runtime, gguf and scikit-learn, and fails if one is missing.
# With MODEL=model.safetensors it also checks quantization on that model's weights.
.PHONY: compare

# The architectures for which PyPI has fbgemm-gpu-cpu.
FBGEMM_GPU_ARCHES := x86_64 aarch64

# The peers stay out of the environment that tests the Python package, which must work without them.
PEER_PACKAGES := $(DEPS)/peer-packages
PEER_PYTHON    = PYTHONPATH='$(PEER_PACKAGES)' KERN_BUILD='$(BUILD)' $(PYTHON_ENV)/bin/python

$(PEER_PACKAGES)/installed: tests/peers/requirements.txt $(PYTHON_ENV_STAMP)
	@rm -rf $(@D)
	$(call step,PIP) $(PYTHON_ENV)/bin/python $(PIP) install --root-user-action=ignore --no-compile --target $(@D) -r $<
	@touch $@

ifeq ($(filter $(ARCH),$(FBGEMM_GPU_ARCHES)),)
compare:
	@echo 'compare: skipped, since there is no fbgemm-gpu-cpu for $(ARCH)'
else
compare: lib python-environment $(if $(MODEL),$(BUILD)/examples/quantize_model) $(PEER_PACKAGES)/installed
	@$(PEER_PYTHON) -m pytest -q tests/peers $(PYTEST_ARGS)
	@$(if $(MODEL),$(PEER_PYTHON) tests/peers/compare_model.py '$(MODEL)')
endif
