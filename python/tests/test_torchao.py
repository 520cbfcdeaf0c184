"""kern.torch.Observer in torchao's PT2E flow, against torchao's own observers.

`make test-python` runs this file by itself, with torchao on the path. Transformers would import torchao too.
"""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from kern.torch import Observer

if torch.__version__ < "2.11":
    pytest.skip("torchao 0.18 needs PyTorch 2.11 or later", allow_module_level=True)
pytest.importorskip("torchao", reason="only a run of its own in `make test-python` has torchao")

from torchao.quantization import pt2e
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import QuantizationAnnotation, QuantizationSpec, Quantizer


class LinearQuantizer(Quantizer):
    def __init__(self, of_activations, of_weights, axis=0, **options):
        self.activations = QuantizationSpec(
            torch.uint8, of_activations, 0, 127, torch.per_tensor_affine, **options
        )
        self.weights = QuantizationSpec(torch.int8, of_weights, -127, 127, torch.per_channel_symmetric, axis)

    def annotate(self, model):
        for node in model.graph.nodes:
            if node.target == torch.ops.aten.linear.default:
                inputs = {node.args[0]: self.activations, node.args[1]: self.weights}
                node.meta["quantization_annotation"] = QuantizationAnnotation(
                    inputs, self.activations, _annotated=True
                )
        return model

    def validate(self, model):
        pass


@pytest.fixture(scope="module")
def exported():
    torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 3)).eval()
    return torch.export.export(model, (torch.randn(64, 8),))


@pytest.fixture(scope="module")
def batches():
    return torch.randn(4, 64, 8, generator=torch.Generator().manual_seed(1))


def calibrated(exported, batches, *observers, **options):
    prepared = prepare_pt2e(copy.deepcopy(exported.module()), LinearQuantizer(*observers, **options))
    for batch in batches:
        prepared(batch)
    return prepared


def operators(model):
    """Each quantizing operator, with its scale, its zero point and its other constants."""
    return [
        (
            str(node.target),
            [
                model.get_buffer(a.target).tolist() if isinstance(a, torch.fx.Node) else a
                for a in node.args[1:]
            ],
        )
        for node in model.graph.nodes
        if "quantized_decomposed" in str(node.target)
    ]


@pytest.mark.parametrize(
    ("ours", "theirs", "axis"),
    [
        (Observer, pt2e.MinMaxObserver, 0),
        (Observer.with_args(kind="moving_average"), pt2e.MovingAverageMinMaxObserver, 1),
    ],
)
def test_the_converted_model_is_that_of_torchaos_observers(exported, batches, ours, theirs, axis):
    found = convert_pt2e(calibrated(exported, batches, ours, Observer.with_args(), axis=axis))
    expected = convert_pt2e(calibrated(exported, batches, theirs, pt2e.PerChannelMinMaxObserver, axis=axis))
    assert not any(isinstance(module, Observer) for module in found.modules())
    assert sum("per_channel" in name for name, _ in operators(found)) == 2
    for (name, constants), (right_name, right) in zip(operators(found), operators(expected), strict=True):
        assert (name, constants[1:]) == (right_name, right[1:])
        assert constants[0] == pytest.approx(right[0], rel=1e-6)
    assert_close(found(batches[0]), expected(batches[0]))


def test_a_histogram(exported, batches):
    converted = convert_pt2e(
        calibrated(exported, batches, Observer.with_args(kind="histogram"), Observer.with_args())
    )
    assert 0 < (converted(batches[0]) - exported.module()(batches[0])).abs().mean() < 0.01


def test_an_unpickled_observer_is_still_torchaos(exported, batches):
    prepared = calibrated(exported, batches, Observer, Observer.with_args())
    observer = next(module for module in prepared.modules() if isinstance(module, Observer))
    program = (
        "import pickle, sys; observer = pickle.load(sys.stdin.buffer); "
        "from torchao.quantization import pt2e; assert isinstance(observer, pt2e.ObserverBase)"
    )
    subprocess.run([sys.executable, "-B", "-c", program], input=pickle.dumps(observer), check=True)


def test_what_cannot_work_is_refused(exported):
    with pytest.raises(ValueError, match=r"needs a ch_axis.*with_args"):
        calibrated(exported, [], Observer, Observer)
    with pytest.raises(NotImplementedError, match="is_dynamic"):
        calibrated(exported, [], Observer, Observer.with_args(), is_dynamic=True)
    with pytest.raises(TypeError, match="eps"):
        calibrated(exported, [], Observer.with_args(eps=1e-3), Observer.with_args())
