"""FP8 beside PyTorch's casts, and packed rows and the codec of quantized communication beside fbgemm_gpu."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
import two_libraries
from measure import Case, Contender, Setup, compare

import kern

SCALE = 0.01

CODECS: Mapping[str, tuple[str, float | None]] = {
    "fp16": ("fp16", None),
    "fp16_scaled": ("fp16", 128.0),
    "bf16": ("bf16", None),
    "fp8": ("fp8", None),
    "int8": ("int8", None),
    "mx4": ("mx4", None),
}


def casts(operation: str, dtype: torch.dtype, n: int, device: torch.device) -> dict[str, Contender]:
    x, top = torch.randn(n, device=device), torch.finfo(dtype).max
    q, scale = x.to(dtype), torch.tensor([SCALE], device=device)
    pairs: Mapping[str, tuple[Callable[[], torch.Tensor], Callable[[], torch.Tensor]]] = {
        "cast": (lambda: kern.float_quantize(x, dtype=dtype), lambda: x.to(dtype)),
        "widen": (lambda: kern.float_dequantize(q), q.float),
        "quantize": (
            lambda: kern.float_quantize(x, SCALE, dtype),
            lambda: (x / scale).clamp_(-top, top).to(dtype),
        ),
        "dequantize": (lambda: kern.float_dequantize(q, SCALE), lambda: q.float().mul_(scale)),
    }
    ours, theirs = pairs[operation]
    compare(f"PyTorch's {operation}", ours().float(), theirs().float(), 0)
    return {"kern": Contender([ours]), "pytorch": Contender([theirs])}


class Codec:
    """Encodes a batch of pooled embeddings, and decodes it."""

    def __init__(self, precision: str, loss_scale: float | None, batch: int, device: torch.device) -> None:
        comm = importlib.import_module("fbgemm_gpu.quantize_comm")
        self.codec = comm.QuantizedCommCodec(comm.SparseType(precision), loss_scale)
        self.x = torch.randn(batch, 1024, device=device) / 8

    def results(self) -> Mapping[str, torch.Tensor]:
        return {"decoded values": self.run()}

    def prepare(self) -> None: ...

    def run(self) -> Any:
        ctx = self.codec.create_context()
        return self.codec.decode(self.codec.encode(self.x, ctx), ctx)


class Packing:
    """Quantizes a table as TorchRec does for serving."""

    def __init__(self, bits: int, rows: int, device: torch.device) -> None:
        importlib.import_module("fbgemm_gpu")
        self.bits, self.table = bits, torch.randn(rows, 128, device=device)

    def results(self) -> Mapping[str, torch.Tensor]:
        return {"packed rows": self.run()}

    def prepare(self) -> None: ...

    def run(self) -> Any:
        return torch.ops.fbgemm.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(self.table, self.bits)


def cases(setup: Setup) -> Iterator[Case]:
    for dtype in torch.float8_e4m3fn, torch.float8_e5m2:
        for operation in "cast", "widen", "quantize", "dequantize":
            for n in [100] if setup.smoke else [1 << 16, 1 << 24]:
                name = f"{operation}/{str(dtype).removeprefix('torch.')}/n={n}"
                yield Case(
                    {"py_fp8": [0]}, name, operation, partial(casts, operation, dtype, n, setup.device)
                )
    if not two_libraries.has_torchrec():
        return
    jobs: dict[tuple[str, str], Any] = {}
    for batch in [2] if setup.smoke else [1, 512]:
        for name, (precision, loss_scale) in CODECS.items():
            jobs["py_codec", f"{name}/{batch}x1024"] = partial(
                Codec, precision, loss_scale, batch, setup.device
            )
    for bits in 8, 4, 2:
        rows = 3 if setup.smoke else 20000
        jobs["py_pack", f"{bits}_bits/{rows}x128"] = partial(Packing, bits, rows, setup.device)
    for (family, name), job in jobs.items():
        yield Case(
            {family: [0]}, name, name.split("/")[1], partial(two_libraries.contenders, job, setup, 1e-6)
        )
