"""FBGEMM's enums and small settings. Their names and values are fixed by stored plans and pickles."""

import dataclasses
import enum
from typing import NamedTuple, Self

import torch

# The release whose interface this follows.
__version__ = "1.8.0+kern"

# Programs written for FBGEMM read this, and look for the libraries of Meta's own build if it is missing.
open_source = True

# An inference row starts with a scale and a bias, both in f16.
DEFAULT_SCALE_BIAS_SIZE_IN_BYTES = 4


class EmbeddingLocation(enum.IntEnum):
    DEVICE = 0
    MANAGED = 1
    MANAGED_CACHING = 2
    HOST = 3
    MTIA = 4


class ComputeDevice(enum.IntEnum):
    CPU = 0
    CUDA = 1
    MTIA = 2


class PoolingMode(enum.IntEnum):
    SUM = 0
    MEAN = 1
    NONE = 2

    def do_pooling(self) -> bool:
        return self != PoolingMode.NONE


class BoundsCheckMode(enum.IntEnum):
    FATAL = 0
    WARNING = 1
    IGNORE = 2
    NONE = 3
    V2_IGNORE = 4
    V2_WARNING = 5
    V2_FATAL = 6


class CacheAlgorithm(enum.Enum):
    LRU = 0
    LFU = 1


class WeightDecayMode(enum.IntEnum):
    NONE = 0
    L2 = 1
    DECOUPLE = 2
    COUNTER = 3
    COWCLIP = 4
    DECOUPLE_GLOBAL = 5


class RoundingMode(enum.IntEnum):
    nearest = 0
    floor = 1
    even = 2
    stochastic = 3
    ceil = 4


class EmbOptimType(enum.Enum):
    NONE = "none"
    SGD = "sgd"
    EXACT_SGD = "exact_sgd"
    LARS_SGD = "lars_sgd"
    EXACT_ADAGRAD = "exact_adagrad"
    ROWWISE_ADAGRAD = "row_wise_adagrad"
    EXACT_ROWWISE_ADAGRAD = "exact_row_wise_adagrad"
    EXACT_ROWWISE_WEIGHTED_ADAGRAD = "exact_row_wise_weighted_adagrad"
    ENSEMBLE_ROWWISE_ADAGRAD = "ensemble_row_wise_adagrad"
    EMAINPLACE_ROWWISE_ADAGRAD = "ema_in_place_row_wise_adagrad"
    ADAM = "adam"
    PARTIAL_ROWWISE_ADAM = "partial_row_wise_adam"
    LAMB = "lamb"
    PARTIAL_ROWWISE_LAMB = "partial_row_wise_lamb"
    MADGRAD = "madgrad"
    SHAMPOO = "shampoo"
    SHAMPOO_V2 = "shampoo_v2"

    def __str__(self) -> str:
        return self.value


class QuantizationConfig:
    """The parameters of a type that has none."""

    def __init__(self) -> None:
        self.config: dict[str, float] = {}

    def get(self, name: str) -> float:
        return -1


class FP8QuantizationConfig(QuantizationConfig):
    """The layout of an 8-bit float. Its `max_position` is the largest value that tables store in it."""

    def __init__(self, exponent_bits: int, exponent_bias: int) -> None:
        top_exponent, mantissa_bits = 2**exponent_bits - 2 - exponent_bias, 7 - exponent_bits
        largest = 2.0**top_exponent * (2 - 2.0**-mantissa_bits)
        self.config = {
            "exponent_bits": exponent_bits,
            "exponent_bias": exponent_bias,
            "max_position": largest,
        }

    def get(self, name: str) -> float:
        if name not in self.config:
            raise RuntimeError(f"an FP8 format has no {name!r}, only {', '.join(self.config)}")
        return self.config[name]


class _Traits(NamedTuple):
    number: int  # in the arguments of operators
    dtype: torch.dtype
    bits: int
    alignment: int  # FBGEMM wants a row's width to be a multiple of this
    is_float: bool


# FBGEMM's as_int() gives 7 and 8 for the last two, but its from_int() takes 8 and 9.
_TRAITS = {
    "fp32": _Traits(0, torch.float32, 32, 1, True),
    "fp16": _Traits(1, torch.float16, 16, 2, True),
    "int8": _Traits(2, torch.uint8, 8, 4, False),
    "int4": _Traits(3, torch.quint4x2, 4, 8, False),
    "int2": _Traits(4, torch.quint2x4, 2, 16, False),
    "bf16": _Traits(5, torch.bfloat16, 16, 2, True),
    "fp8": _Traits(6, torch.uint8, 8, 4, True),
    "mx4": _Traits(8, torch.uint8, 4, 8, False),
    "nfp8": _Traits(9, torch.float8_e4m3fn, 8, 4, True),
}


class SparseType(enum.Enum):
    FP32 = "fp32"
    FP16 = "fp16"
    FP8 = "fp8"
    NFP8 = "nfp8"
    INT8 = "int8"
    INT4 = "int4"
    INT2 = "int2"
    BF16 = "bf16"
    MX4 = "mx4"

    def __str__(self) -> str:
        return self.value

    @classmethod
    def from_int(cls, ty: int) -> Self:
        for name, traits in _TRAITS.items():
            if traits.number == ty:
                return cls(name)
        raise ValueError(f"no SparseType has the number {ty}")

    @classmethod
    def from_dtype(cls, dtype: torch.dtype, is_mx: bool = False) -> Self:
        if dtype == torch.uint8 and is_mx:
            return cls("mx4")
        for name, traits in _TRAITS.items():
            if traits.dtype == (torch.uint8 if dtype == torch.int8 else dtype):
                return cls(name)
        raise ValueError(f"no SparseType holds {dtype}")

    def as_int(self) -> int:
        return _TRAITS[self.value].number

    def as_dtype(self) -> torch.dtype:
        return _TRAITS[self.value].dtype

    def bit_rate(self) -> int:
        return _TRAITS[self.value].bits

    def align_size(self) -> int:
        return _TRAITS[self.value].alignment

    def is_float(self) -> bool:
        return _TRAITS[self.value].is_float

    def default_config(self) -> QuantizationConfig:
        return FP8QuantizationConfig(4, 7) if self is SparseType.FP8 else QuantizationConfig()


class RecordCacheMetrics(NamedTuple):
    record_cache_miss_counter: bool
    record_tablewise_cache_miss: bool


class MultiPassPrefetchConfig(NamedTuple):
    num_passes: int = 12
    min_splitable_pass_size: int = 6 << 20


@dataclasses.dataclass(frozen=True)
class TBEStatsReporterConfig:
    """An interval above 0 asks for reports."""

    interval: int = -1


@dataclasses.dataclass
class RESParams:
    """Where FBGEMM would stream updated rows. TorchRec builds one for every table, with streaming off."""

    res_server_port: int = 0
    res_store_shards: int = 1
    table_names: list[str] = dataclasses.field(default_factory=list)
    table_offsets: list[int] = dataclasses.field(default_factory=list)
    table_sizes: list[int] = dataclasses.field(default_factory=list)
