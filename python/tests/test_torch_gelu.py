"""convert() gives Transformers' slow spellings of GELU one pass, with the same results."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from kern.torch import convert
from kern.torch._gelu import TanhGELU

activations = pytest.importorskip("transformers.activations")


@pytest.mark.parametrize("name", [name for name in activations.ACT2FN if "gelu" in name or name == "silu"])
def test_every_activation_keeps_its_results(name):
    model = nn.Sequential(nn.Linear(2, 2), activations.ACT2FN[name])
    ours, x = convert(model)[1], torch.linspace(-9, 9, 60).view(3, 4, 5)
    assert isinstance(ours, TanhGELU) or name not in ("gelu_new", "gelu_pytorch_tanh")
    for each in x, x.mT, x[:0], x[0, 0, 0]:
        assert_close(ours(each), model[1](each))


@pytest.mark.filterwarnings("ignore:.*torch.jit.* is deprecated")
def test_it_goes_wherever_the_usual_one_goes():
    ours, theirs, x = TanhGELU(), activations.NewGELUActivation(), torch.linspace(-3, 3, 8).view(2, 4)
    for run in torch.jit.script(ours), torch.fx.symbolic_trace(ours), torch.vmap(ours):
        assert_close(run(x), theirs(x))
    assert_close(ours(x.double()), theirs(x.double()))
    x.requires_grad_()
    assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (ours, theirs)))


def test_one_with_a_hook_or_among_float_layers_stays():
    hooked, alone = (nn.Sequential(nn.Linear(2, 2), activations.NewGELUActivation()) for _ in range(2))
    hooked[1].register_forward_hook(lambda module, args, result: -result)
    for model in convert(hooked), convert(alone, where=lambda name, layer: False):
        assert type(model[1]) is activations.NewGELUActivation
