"""kern.torch.QuantizedLinear at DistilBERT's shapes, beside PyTorch's dynamic quantization and float."""

import itertools
import warnings
from collections.abc import Iterator
from functools import partial

import torch
from measure import Case, Contender, Setup, compare
from torch import nn

from kern.torch import convert

# Inputs and outputs: attention's four projections, and the two feed-forward layers.
LAYERS = (768, 768), (768, 3072), (3072, 768)
TOKENS = 1, 16, 32, 128, 512, 2048
ENGINES = "fbgemm", "x86", "onednn", "qnnpack"
TOLERANCE = 0.05  # PyTorch rounds the input to 7 bits, by one range for all rows


def dynamic_peers(model: nn.Module) -> dict[str, nn.Module]:
    """One for each engine. A layer stays with the engine that packed it."""
    backend = torch.backends.quantized
    usual, peers = backend.engine, {}
    engines = [engine for engine in ENGINES if engine in backend.supported_engines]
    with warnings.catch_warnings(action="ignore"):  # PyTorch has deprecated it
        for backend.engine in engines:
            peers[backend.engine] = torch.ao.quantization.quantize_dynamic(model)  # type: ignore[no-untyped-call, unused-ignore]
    backend.engine = usual
    return peers


def contenders(tokens: int, inputs: int, outputs: int) -> dict[str, Contender]:
    model = nn.Sequential(nn.Linear(inputs, outputs)).requires_grad_(False)
    x = torch.randn(tokens, inputs)
    peers = {"float": model, **dynamic_peers(model)}
    layers = {name: next(m.children()) for name, m in {"kern": convert(model), **peers}.items()}
    for name in peers:
        compare(f"the output of {name}", layers["kern"](x), layers[name](x), TOLERANCE)
    return {name: Contender([partial(layer, x)]) for name, layer in layers.items()}


def cases(setup: Setup) -> Iterator[Case]:
    if setup.device.type != "cpu":
        return  # neither kern nor PyTorch has these layers elsewhere
    for (k, n), m in [((64, 48), 5)] if setup.smoke else itertools.product(LAYERS, TOKENS):
        group = "one token" if m == 1 else "many tokens"
        make = partial(contenders, m, k, n)
        yield Case({"py_linear": [0]}, f"dynamic/M={m},N={n},K={k}", group, make, operations=2 * m * n * k)
