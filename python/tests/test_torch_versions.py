"""The oldest PyTorch that kern.torch takes."""

import importlib

import pytest
import torch
from torch.torch_version import TorchVersion

import kern.torch


@pytest.mark.parametrize("version", ["1.13.1", "2.7.1+cpu"])
def test_an_older_pytorch_is_refused(version, monkeypatch):
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    with pytest.raises(ImportError, match=f"needs PyTorch 2.8 or later, not {version[:5]}"):
        importlib.reload(kern.torch)


@pytest.mark.parametrize("version", ["2.8.0a0+git1234567", "2.8.0.dev20250601", "2.10.0", "3.0.0"])
def test_prereleases_and_later_versions_are_taken(version, monkeypatch):
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    assert importlib.reload(kern.torch).convert is kern.torch._convert.convert
