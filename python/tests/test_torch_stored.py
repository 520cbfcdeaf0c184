"""State that kern has written must load in every later version. Never write a fixture again: add one."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.testing import assert_close

import kern
from kern.torch import EmbeddingBags, Observer, QuantizedEmbeddingBags, QuantizedLinear

FIXTURE = Path(__file__).parent / "fixtures" / "torch-v1.pt"


def modules():
    return nn.ModuleDict(
        {
            "fused": EmbeddingBags([(2, 2)], optimizer=kern.Optimizer("partial_rowwise_adam")),
            "sparse": EmbeddingBags([(2, 2)]),
            "quantized": QuantizedEmbeddingBags([(2, 2)], "q4"),
            "int8": QuantizedLinear(2, 2),
            "float16": QuantizedLinear(2, 2, dtype=torch.float16),
            "observer": Observer(channel_axis=0),
        }
    )


def test_version_1():
    """Each module was made from, or shown, `values`. The fused one then took a step with gradients of 1."""
    model, values, rows = modules(), torch.tensor([[0.0, 1.5], [-3, 0]]), torch.tensor([[0], [1]])
    model.load_state_dict(torch.load(FIXTURE, weights_only=True))
    assert (model.fused.step, model.fused.learning_rate) == (1, 0.25)
    assert_close(model.fused(rows), values - 0.25)
    assert_close(model.fused.momentum[0], torch.full((2, 2), 0.1))
    assert_close(model.fused.variance[0], torch.full((2,), 0.001))
    for name in ("sparse", "quantized"):
        assert_close(model[name](rows), values, rtol=1e-3, atol=1e-3)
    for name in ("int8", "float16"):
        assert_close(model[name](torch.eye(2)), values.T + torch.tensor([1, 2]), rtol=0, atol=0.02)
    scales, zero_points = model.observer.calculate_qparams()
    assert_close(scales * 255, torch.tensor([1.5, 3]))
    assert zero_points.tolist() == [0, 255]


def test_version_1_loads_bit_for_bit():
    model, saved = modules(), torch.load(FIXTURE, weights_only=True)
    model.load_state_dict(saved)
    codes, scales, _ = kern.PackedWeights.from_buffer(model.int8.packed_weight).unpack_codes()
    found = model.state_dict() | {
        "int8.quantized_weight": torch.from_numpy(codes),
        "int8.scale": torch.from_numpy(scales),
        "float16.quantized_weight": model["float16"].weight.half(),
    }
    assert_close({key: found[key] for key in saved}, dict(saved), rtol=0, atol=0)


def test_the_helpers_of_distributed_checkpoints_find_every_key():
    model, other = modules(), modules()
    model.load_state_dict(torch.load(FIXTURE, weights_only=True))
    set_model_state_dict(other, get_model_state_dict(model.float()))
    assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", modules())
def test_a_later_version_is_refused(name):
    model = modules()
    state = model.state_dict()
    state._metadata[name]["version"] += 1
    with pytest.raises(RuntimeError, match="needs a later kern"):
        model.load_state_dict(state)
