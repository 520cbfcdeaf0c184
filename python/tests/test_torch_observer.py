"""The Observer module, against PyTorch's observers."""

import copy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from kern.torch import Observer

ao = pytest.importorskip("torch.ao.quantization")
SYMMETRIC = {"dtype": torch.qint8, "scheme": "symmetric", "channel_axis": 1}
PER_CHANNEL = {"dtype": torch.qint8, "qscheme": torch.per_channel_symmetric, "ch_axis": 1}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(1)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Observer.with_args(), ao.MinMaxObserver),
        (Observer.with_args(code_range=(0, 127)), ao.MinMaxObserver.with_args(quant_min=0, quant_max=127)),
        (Observer.with_args(kind="moving_average"), ao.MovingAverageMinMaxObserver),
        (Observer.with_args(kind="histogram"), ao.HistogramObserver),
        (Observer.with_args(**SYMMETRIC), ao.PerChannelMinMaxObserver.with_args(**PER_CHANNEL)),
        (
            Observer.with_args(kind="moving_average", averaging_constant=0.5, **SYMMETRIC),
            ao.MovingAveragePerChannelMinMaxObserver.with_args(averaging_constant=0.5, **PER_CHANNEL),
        ),
    ],
)
def test_qparams_match_and_survive_a_checkpoint(ours, theirs):
    observer, reference = ours(), theirs()
    for size in (3, 1, 0):
        x = (torch.randn(100 * size, 4, 2) * size + 1).requires_grad_()
        assert observer(x) is reference(x)
        state, observer = observer.state_dict(), ours()
        observer.load_state_dict(state)
    scale, zero_point = reference.calculate_qparams()
    assert_close(copy.deepcopy(observer).calculate_qparams(), (scale, zero_point.int()), rtol=1e-2, atol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*deprecated")
def test_it_calibrates_for_torch_ao():
    model, x = ao.QuantWrapper(nn.Linear(8, 4)).eval(), torch.randn(50, 8)
    expected = model(x)
    weight = Observer.with_args(dtype=torch.qint8, scheme="symmetric", channel_axis=0)
    model.qconfig = ao.QConfig(Observer.with_args(dtype=torch.quint8, code_range=(0, 127)), weight)
    ao.prepare(model, inplace=True)(x)
    ao.convert(model, inplace=True)
    assert model.module.weight().qscheme() == torch.per_channel_affine
    assert_close(model(x), expected, rtol=0, atol=0.1)


def test_misuse():
    with pytest.raises(ValueError, match="no finite value"):
        Observer().calculate_qparams()
    with pytest.raises(ValueError, match="only one channel"):
        Observer("histogram", channel_axis=0)
    with pytest.raises(TypeError, match="dtype must be"):
        Observer(dtype=torch.float16)
    for name, wrong in {"scheme": "linear", "clip": "most", "code_range": (5, 1)}.items():
        with pytest.raises(ValueError, match=f"{name}|qmin"):
            Observer(**{name: wrong})
    with pytest.raises(TypeError, match="x must be of type Tensor"):
        Observer()([1.0])
    with pytest.raises(IndexError, match="Dimension out of range"):
        Observer(channel_axis=2)(torch.ones(3, 2))
    observer = Observer(channel_axis=0)
    observer(torch.ones(3, 2))
    with pytest.raises(ValueError, match="channels"):
        observer(torch.ones(4, 2))
    for other in (Observer(), Observer("moving_average", channel_axis=0)):
        with pytest.raises(RuntimeError, match="does not suit"):
            other.load_state_dict(observer.state_dict())


def test_whole_modules_that_version_1_pickled_go_on():
    """The observer saw [[0, 255], [510, 0]]. The bag holds 0..11, takes means, and pads with 0."""
    observer, bag = torch.load(Path(__file__).parent / "fixtures" / "modules-v1.pt", weights_only=False)
    observer(torch.tensor([[1.0, 765.0]]))
    assert observer.calculate_qparams()[0].tolist() == [2, 3]
    assert_close(bag(torch.tensor([[0, 1, 2]])), torch.tensor([[6.0, 7, 8, 9]]))
