"""The dense layers, fake quantization and the stand-ins for PyTorch's tables, on the device."""

import numpy as np
import pytest
import torch
from table_layers import (
    OPTIONS,
    compare_bags,
    compare_rows,
    kern_takes_few_indices,  # noqa: F401
    twins,
)
from test_out import CALLS, as_out, listed

import kern

pytestmark = pytest.mark.cuda


FOR_THE_CPU_ONLY = ["average_pool", "conv", "linear", "max_pool"]


@pytest.mark.parametrize("name", FOR_THE_CPU_ONLY)
def test_calls_for_the_cpu_only_are_refused(device, name):
    with pytest.raises((NotImplementedError, ValueError), match=r"for the CPU|is on cpu"):
        CALLS[name](lambda x: torch.tensor(x, device=device), None)


@pytest.mark.parametrize("name", sorted(CALLS.keys() - {"gemm", *FOR_THE_CPU_ONLY}))
def test_out_gets_the_cpus_bits(device, name):
    expected = listed(CALLS[name](np.asarray, None))
    given = [torch.zeros_like(torch.tensor(e), device=device) for e in expected]
    CALLS[name](lambda x: torch.tensor(x, device=device), as_out(given))
    assert [x.cpu().numpy().tobytes() for x in given] == [x.tobytes() for x in expected]


def test_out_must_be_on_the_calls_device(device):
    with pytest.raises(ValueError, match="out is on cpu"):
        kern.sigmoid(torch.ones(3, device=device), out=np.ones(3, np.float32))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_stand_ins_match_pytorchs_layers(device, options):
    compare_rows(device=device, **options)
    compare_bags(mode="sum", device=device, **options)
    compare_bags(mode="mean", include_last_offset=True, device=device, **options)


@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
def test_a_stand_in_reports_minus_one(device, name):
    with pytest.raises(kern.OutOfRangeError):
        twins(name, device=device)[0](torch.tensor([[2, -1]], device=device))
        kern.synchronize()
