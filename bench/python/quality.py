"""What conversion costs and saves: a model's divergence from float, and the memory that it keeps resident."""

import ctypes
import gc
import multiprocessing
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import models
import torch
from torch import Tensor, nn

import kern.torch

BITS = 8, 4
MEGABYTE = 1e6


def divergence(exact: Tensor, other: Tensor) -> float:
    """The mean Kullback-Leibler divergence of the next token's distribution, from two models' logits."""
    p, q = exact.log_softmax(-1), other.log_softmax(-1)
    return float((p.exp() * (p - q)).sum(-1).mean())


def cosine_distance(exact: Tensor, other: Tensor) -> float:
    return float(1 - torch.cosine_similarity(exact, other, dim=-1).mean())


def resident_bytes() -> tuple[int, int]:
    """This process's own memory, and its pages of mapped files, which processes share."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    status = Path("/proc/self/status").read_text()
    found = dict(re.findall(r"^Rss(Anon|File):\s*(\d+) kB", status, re.MULTILINE))
    return 1024 * int(found["Anon"]), 1024 * int(found["File"])


def growth(make: Callable[[], object]) -> tuple[int, int]:
    """How much resident_bytes() rise while the result of `make` lives."""
    make()  # brings in the code, and the scratch memory
    before = resident_bytes()
    made = make()
    after = resident_bytes()
    del made
    return after[0] - before[0], after[1] - before[1]


def bytes_for_each_weight(name: str, bits: int) -> float:
    """Of the model's linear layers, once they are converted and each has served a call."""
    layers = [x for x in models.load(name)[0].modules() if type(x).__name__ in ("Linear", "Conv1D")]
    weights = [x.weight if isinstance(x, nn.Linear) else x.weight.T for x in layers]

    def convert_and_serve() -> object:
        converted = [kern.torch.QuantizedLinear.from_weights(weight, bits=bits) for weight in weights]
        for layer in converted:
            layer(torch.ones(layer.in_features))
        return converted

    return growth(convert_and_serve)[0] / sum(weight.numel() for weight in weights)


def served_bytes(cls: Any, folder: str, ids: Tensor) -> tuple[int, int]:
    def load_and_serve() -> object:
        model = cls.from_pretrained(folder)
        models.forward(model, ids)
        return model

    models.quiet_transformers()
    kern.torch.enable_from_pretrained()
    return growth(load_and_serve)


def print_quality(names: list[str]) -> None:
    print("Error: the divergence from float, or for an encoder the cosine distance.")
    print("Own and shared: the MB that a process gains by loading the saved model and serving it.\n")
    print(f"{'model':<9} {'weights':<8} {'error':>8} {'bytes a weight':>15} {'own':>6} {'shared':>7}")
    # Memory is measured in a process whose allocator has its usual settings, and has never held the floats.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as converter, ProcessPoolExecutor(1, spawn) as server:
        for name in names:
            exact, ids = models.load(name)
            expected = models.forward(exact, ids)[0]
            error = divergence if exact.can_generate() else cosine_distance
            theirs = error(expected, models.forward(models.convert_with_pytorch(exact), ids)[0])
            print(f"{name:<9} {'PyTorch':<8} {theirs:8.4f}", flush=True)
            for bits in BITS:
                model: Any = kern.torch.convert(exact, bits=bits, progress=False)
                ours = error(expected, models.forward(model, ids)[0])
                each = converter.submit(bytes_for_each_weight, name, bits).result()
                with tempfile.TemporaryDirectory() as folder:
                    model.save_pretrained(folder)
                    own, shared = server.submit(served_bytes, type(model), folder, ids[:, :8]).result()
                sizes = f"{each:15.3f} {own / MEGABYTE:6.0f} {shared / MEGABYTE:7.0f}"
                print(f"{name:<9} {f'{bits} bits':<8} {ours:8.4f} {sizes}", flush=True)
