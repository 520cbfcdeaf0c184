"""The cost of a call: each function on arrays so small that its work is next to nothing."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from measure import Case, Contender, Setup, compare

import kern

SCALE, ZERO_POINT = 1 / 16, 128
CPU_ONLY = {"linear", "conv", "max_pool", "average_pool"}
CPU_ONLY_IN_PYTORCH = {"pack_rows", "unpack_rows"}


class Arrays:
    """Of one library, and with 16 values or fewer."""

    def __init__(self, library: str, device: torch.device) -> None:
        kind: Callable[[Any], Any] = np.array if library == "numpy" else partial(torch.tensor, device=device)
        values = np.random.default_rng(1).standard_normal((2, 8), np.float32)
        self.x, self.x_transposed, self.table = kind(values), kind(values.T.copy()), kind(values)
        self.codes, self.packed = kind(kern.quantize(values, SCALE, ZERO_POINT)), kind(kern.pack_rows(values))
        self.hfp8, self.mx4 = (
            kern.float_quantize(self.x, dtype="uint8", hfp8=(4, 7)),
            kern.mx4_quantize(self.x),
        )
        self.block_scales = kind(np.ones((2, 2), np.float32))
        self.indices, self.offsets = kind(np.array([0, 1, 1, 1])), kind(np.array([0, 2, 4]))
        self.scores, self.labels = kind(values[0]), kind(np.arange(8, dtype=np.float32) % 2)
        self.bags = kern.Bags(self.indices, self.offsets)
        self.lengths, self.order = kind(np.array([2, 2])), kind(np.array([1, 0]))
        self.jagged = kern.Jagged(kind(values.reshape(4, 4)), self.offsets)
        self.features = kern.Jagged(self.indices, self.offsets, features=2)
        self.padded, self.vectors = kind(values.reshape(2, 2, 4)), kind(np.ones((2, 1, 2), np.float32))
        self.product = kern.jagged_product(self.jagged, self.vectors)
        self.sums = kind(np.int32(values * 99))
        self.pairs, self.drawn = kern.interact(self.x, 2), kind(np.zeros(8, np.int64))
        self.weights = kern.PackedWeights(values)
        self.image, self.image_codes = self.x.reshape(1, 2, 8), self.codes.reshape(1, 2, 8)
        self.filters = kern.PackedWeights(np.ones((2, 8), np.int8), 1.0)
        self.observer = kern.Observer(device=device)
        self.lows, self.highs = kern.min_max(self.x, channel_axis=0)
        self.quantized = torch.quantize_per_tensor(
            torch.tensor(values, device=device), SCALE, ZERO_POINT, torch.quint8
        )


# Every function of the package that takes arrays.
KERN: Mapping[str, Callable[[Arrays], object]] = {
    "min_max": lambda a: kern.min_max(a.x),
    "choose_qparams": lambda a: kern.choose_qparams(a.lows, a.highs),
    "quantize": lambda a: kern.quantize(a.x, SCALE, ZERO_POINT),
    "dequantize": lambda a: kern.dequantize(a.codes, SCALE, ZERO_POINT),
    "quantize_dynamic": lambda a: kern.quantize_dynamic(a.x)[0],
    "fake_quantize": lambda a: kern.fake_quantize(a.x, SCALE, ZERO_POINT),
    "fake_quantize_backward": lambda a: kern.fake_quantize_backward(a.x, a.x, SCALE, ZERO_POINT),
    "requantize": lambda a: kern.requantize(a.sums, SCALE, ZERO_POINT),
    "convert": lambda a: kern.convert(a.x, "float16"),
    "activate": lambda a: kern.activate(a.x, "relu"),
    "activate_backward": lambda a: kern.activate_backward(a.x, a.x, "relu"),
    "interact": lambda a: kern.interact(a.x, 2),
    "interact_backward": lambda a: kern.interact_backward(a.x, a.pairs, 2),
    "logistic_loss": lambda a: kern.logistic_loss(a.scores, a.labels)[0],
    "sigmoid": lambda a: kern.sigmoid(a.scores),
    "dense_update": lambda a: kern.dense_update(a.table, a.x, 0.01),
    "zipf": lambda a: kern.zipf(2, 8, out=a.drawn),
    "quantize_with_out": lambda a: kern.quantize(a.x, SCALE, ZERO_POINT, out=a.codes),
    "quantize_blocks": lambda a: kern.quantize_blocks(a.x, a.block_scales, 0, axis=1, block_size=4),
    "dequantize_blocks": lambda a: kern.dequantize_blocks(a.codes, a.block_scales, 0, axis=1, block_size=4),
    "float_quantize": lambda a: kern.float_quantize(a.x, SCALE, "float16"),
    "float_dequantize": lambda a: kern.float_dequantize(a.hfp8, hfp8=(4, 7)),
    "mx4_quantize": lambda a: kern.mx4_quantize(a.x),
    "mx4_dequantize": lambda a: kern.mx4_dequantize(a.mx4),
    "observe": lambda a: a.observer.observe(a.x),
    "pack_rows": lambda a: kern.pack_rows(a.x),
    "repack_rows": lambda a: kern.repack_rows(a.packed, "q8", "tbe_q8"),
    "unpack_rows": lambda a: kern.unpack_rows(a.packed, "q8"),
    "transpose": lambda a: kern.transpose(a.x),
    "gemm": lambda a: kern.gemm(a.x, a.x_transposed),
    "linear": lambda a: kern.linear(a.x, a.weights),
    "conv": lambda a: kern.conv(a.image, a.filters, 1),
    "max_pool": lambda a: kern.max_pool(a.image_codes, 2),
    "average_pool": lambda a: kern.average_pool(a.image_codes, 2, scale=SCALE, zero_point=ZERO_POINT),
    "embedding_bag": lambda a: kern.embedding_bag(a.table, a.indices, a.offsets),
    "embedding_forward": lambda a: kern.embedding_forward([a.table], a.bags),
    "embedding_backward": lambda a: kern.embedding_backward([a.table], a.bags, a.x),
    "embedding_update": lambda a: kern.embedding_update([a.table], a.bags, a.x, 0.01),
    "auc": lambda a: kern.auc(a.scores, a.labels),
    "lengths_to_offsets": lambda a: kern.lengths_to_offsets(a.lengths),
    "offsets_to_lengths": lambda a: kern.offsets_to_lengths(a.offsets),
    "invert_permutation": lambda a: kern.invert_permutation(a.order),
    "columns_concat": lambda a: kern.columns_concat([a.x, a.x]),
    "columns_permute": lambda a: kern.columns_permute(a.x, [3, 5], [1, 0]),
    "columns_regroup": lambda a: kern.columns_regroup([a.x], [(0, 0, 4, 0, 4)], [4]),
    "rows_select": lambda a: kern.rows_select([a.x], [a.order]),
    "rows_select_backward": lambda a: kern.rows_select_backward([a.x], [a.order], [2]),
    "jagged_ranges": lambda a: kern.jagged_ranges(a.offsets),
    "jagged_sum": lambda a: kern.jagged_sum(a.jagged),
    "jagged_concat": lambda a: kern.jagged_concat([a.features, a.features]),
    "jagged_permute": lambda a: kern.jagged_permute(a.features, a.order),
    "jagged_select": lambda a: kern.jagged_select(a.jagged, a.order),
    "jagged_select_backward": lambda a: kern.jagged_select_backward(a.jagged, a.order, a.jagged.values),
    "jagged_to_dense": lambda a: kern.jagged_to_dense(a.jagged, 2),
    "dense_to_jagged": lambda a: kern.dense_to_jagged(a.padded, a.offsets),
    "jagged_product": lambda a: kern.jagged_product(a.jagged, a.vectors),
    "jagged_product_backward": lambda a: kern.jagged_product_backward(a.jagged, a.vectors, a.product),
    "jagged_bucketize": lambda a: kern.jagged_bucketize(kern.Jagged(a.indices, a.offsets), 2, [1]),
    "jagged_unique": lambda a: kern.jagged_unique(kern.Jagged(a.indices, a.offsets)),
}


def numpy_bags(a: Arrays) -> object:
    return np.add.reduceat(a.table[a.indices], a.offsets[:-1])


def pytorch_bags(a: Arrays) -> object:
    return torch.embedding_bag(a.table, a.indices, a.offsets, include_last_offset=True)[0]


NUMPY: Mapping[str, Callable[[Arrays], object]] = {
    "min_max": lambda a: (a.x.min(), a.x.max()),
    "quantize": lambda a: (np.rint(a.x / SCALE) + ZERO_POINT).clip(0, 255).astype(np.uint8),
    "dequantize": lambda a: (a.codes.astype(np.float32) - ZERO_POINT) * SCALE,
    "transpose": lambda a: a.x.T.copy(),
    "gemm": lambda a: a.x.dot(a.x_transposed),
    "linear": lambda a: a.x.dot(a.x_transposed),
    "max_pool": lambda a: a.image_codes.max(1, keepdims=True),
    "embedding_bag": numpy_bags,
    "embedding_forward": numpy_bags,
}
PYTORCH: Mapping[str, Callable[[Arrays], object]] = {
    "min_max": lambda a: torch.aminmax(a.x),
    "quantize": lambda a: torch.quantize_per_tensor(a.x, SCALE, ZERO_POINT, torch.quint8),
    "dequantize": lambda a: a.quantized.dequantize(),
    "quantize_dynamic": lambda a: torch.quantize_per_tensor_dynamic(a.x, torch.quint8, False),
    "fake_quantize": lambda a: torch.fake_quantize_per_tensor_affine(a.x, SCALE, ZERO_POINT, 0, 255),
    "convert": lambda a: a.x.half(),
    "activate": lambda a: a.x.relu(),
    "logistic_loss": lambda a: torch.nn.functional.binary_cross_entropy_with_logits(a.scores, a.labels),
    "sigmoid": lambda a: a.scores.sigmoid(),
    "pack_rows": lambda a: torch.ops.quantized.embedding_bag_byte_prepack(a.x),
    "unpack_rows": lambda a: torch.ops.quantized.embedding_bag_byte_unpack(a.packed),
    "transpose": lambda a: a.x.t().contiguous(),
    "gemm": lambda a: torch.mm(a.x, a.x_transposed),
    "linear": lambda a: torch.mm(a.x, a.x_transposed),
    "max_pool": lambda a: a.image_codes.amax(1, keepdim=True),
    "embedding_bag": pytorch_bags,
    "embedding_forward": pytorch_bags,
}


def plain(result: Any) -> Any:
    """A result as compare() takes it."""
    if isinstance(result, tuple):
        return [float(x) for x in result]
    return result.int_repr() if getattr(result, "is_quantized", False) else result


def contenders(function: str, library: str, device: torch.device) -> dict[str, Contender]:
    warnings.filterwarnings("ignore", ".*quantized tensor creation functions")  # which are deprecated
    arrays = Arrays(library, device)
    calls = {"kern": KERN[function]}
    peer = (NUMPY if library == "numpy" else PYTORCH).get(function)
    if peer and (device.type == "cpu" or function not in CPU_ONLY_IN_PYTORCH):
        compare(f"{library}'s {function}", plain(calls["kern"](arrays)), plain(peer(arrays)), 1e-5)
        calls[library] = peer
    return {name: Contender([partial(call, arrays)]) for name, call in calls.items()}


def cases(setup: Setup) -> Iterator[Case]:
    on_cpu = setup.device.type == "cpu"
    for library in ("numpy", "pytorch") if on_cpu else ("pytorch",):
        for function in KERN:
            if on_cpu or function not in CPU_ONLY:
                make = partial(contenders, function, library, setup.device)
                yield Case({"py_call": [0]}, f"{library}/{function}", library, make)
