"""Sets up the comparisons with kern's peers. A peer that is missing is an error, never a skip."""

import platform

import fbgemm_gpu  # noqa: F401 (the import registers torch.ops.fbgemm)
import pytest
import torch


def pytest_configure(config):
    config.addinivalue_line("markers", "x86_rounding: needs the peer to round as its x86-64 kernels do")
    config.addinivalue_line("filterwarnings", "ignore")  # the peers' own deprecations


def pytest_runtest_setup(item):
    if item.get_closest_marker("x86_rounding") and platform.machine() != "x86_64":
        pytest.skip("kern follows the rounding of the peers' x86-64 kernels")
    torch.manual_seed(0)
    torch.set_num_threads(1)
