# `make test-torchrec` runs unmodified TorchRec on kern and on the real fbgemm_gpu, and compares the results.
.PHONY: test-torchrec

# The two lie apart, so that a test can run TorchRec without the real package.
TORCHREC_PACKAGES := $(DEPS)/torchrec-packages
FBGEMM_PACKAGE    := $(DEPS)/fbgemm-package
INSTALL_ALONE      = $(PYTHON_ENV)/bin/python $(PIP) install --root-user-action=ignore --no-deps --target $(@D)

$(TORCHREC_PACKAGES)/installed: tests/torchrec/requirements.txt $(PYTHON_ENV_STAMP)
	@rm -rf $(@D)
	$(call step,PIP) $(INSTALL_ALONE) -r $<
	@touch $@

$(FBGEMM_PACKAGE)/installed: tests/peers/requirements.txt $(PYTHON_ENV_STAMP)
	@rm -rf $(@D)
	$(call step,PIP) $(INSTALL_ALONE) --constraint $< fbgemm-gpu-cpu
	@touch $@

ifeq ($(filter $(ARCH),$(FBGEMM_GPU_ARCHES)),)
test-torchrec:
	@echo 'test-torchrec: skipped, since there is no fbgemm-gpu-cpu for $(ARCH)'
else
test-torchrec: python-environment $(TORCHREC_PACKAGES)/installed $(FBGEMM_PACKAGE)/installed \
		$(if $(filter 1,$(CUDA)),python-emulated) | $(BLAS_DEPS)
	@$(WITH_BLAS) KERN_EMULATED_PACKAGE='$(if $(filter 1,$(CUDA)),$(BUILD)/python/emulated)' \
		PYTHONPATH='$(abspath $(TORCHREC_PACKAGES)):$(abspath $(FBGEMM_PACKAGE))' \
		$(PYTEST) tests/torchrec $(PYTEST_ARGS)
endif
