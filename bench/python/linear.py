"""kern.torch.QuantizedLinear at DistilBERT's shapes, beside PyTorch's dynamic quantization and float."""

import itertools
import warnings
from collections.abc import Iterator
from functools import partial

import torch
from measure import Case, Contender, Setup, compare
from torch import nn
from torch.ao.quantization.quantize import quantize_dynamic

from kern.torch import QuantizedLinear

# Inputs and outputs: attention's four projections, and the two feed-forward layers.
LAYERS = (768, 768), (768, 3072), (3072, 768)
TOKENS = 1, 16, 32, 128, 512, 2048
ENGINES = "fbgemm", "x86", "onednn"  # or else the default, as on Arm
TOLERANCE = 0.05  # PyTorch rounds the input to 7 bits, by one range for all rows


def dynamic_peers(layer: nn.Module) -> dict[str, nn.Module]:
    """One for each engine. A layer stays with the engine that packed it."""
    backend = torch.backends.quantized
    usual, peers = backend.engine, {}
    engines = [engine for engine in ENGINES if engine in backend.supported_engines] or [usual]
    with warnings.catch_warnings(action="ignore"):  # PyTorch has deprecated it
        for backend.engine in engines:
            peers[backend.engine] = quantize_dynamic(nn.Sequential(layer))[0]  # type: ignore[no-untyped-call]
    backend.engine = usual
    return peers


def contenders(tokens: int, inputs: int, outputs: int) -> dict[str, Contender]:
    layer, x = nn.Linear(inputs, outputs).requires_grad_(False), torch.randn(tokens, inputs)
    ours, peers = QuantizedLinear.from_float(layer), {"float": layer, **dynamic_peers(layer)}
    for name, theirs in peers.items():
        compare(f"the output of {name}", ours(x), theirs(x), TOLERANCE)
    return {name: Contender([partial(module, x)]) for name, module in {"kern": ours, **peers}.items()}


def cases(setup: Setup) -> Iterator[Case]:
    if setup.device.type != "cpu":
        return  # PyTorch has no such layer there, and kern's is a float product
    for (k, n), m in [((64, 48), 5)] if setup.smoke else itertools.product(LAYERS, TOKENS):
        group = "one token" if m == 1 else "many tokens"
        make = partial(contenders, m, k, n)
        yield Case({"py_linear": [0]}, f"dynamic/M={m},N={n},K={k}", group, make, operations=2 * m * n * k)
