"""The cases that `time` and `tune` run, as plain data."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Format: TypeAlias = Literal["f32", "f16", "q8", "q4", "q2"]
Skew: TypeAlias = Literal["uniform", "zipf", "log_uniform"]


@dataclass(frozen=True)
class Shape:
    """Tables, with one feature each, and the size of a batch."""

    rows: tuple[int, ...]
    dims: tuple[int, ...]
    lengths: tuple[int, ...]  # the mean length of each table's bags
    batch: int
    is_ragged: bool = False  # lengths vary from 0 to twice a mean above 1

    @staticmethod
    def of_equal_tables(tables: int, rows: int, dim: int, length: int, batch: int) -> "Shape":
        return Shape((rows,) * tables, (dim,) * tables, (length,) * tables, batch)

    def shrunk(self) -> "Shape":
        """A likeness that the emulator runs in milliseconds."""
        return Shape(
            tuple(min(n, 200) for n in self.rows[:3]), self.dims[:3], self.lengths[:3], 6, self.is_ragged
        )


@dataclass(frozen=True)
class Lookup:
    """A call on tables. A "step" is a forward and then a backward, which includes the optimizer."""

    work: Literal["forward", "backward", "step"]
    shape: Shape
    format: Format
    skew: Skew = "uniform"
    output: Literal["f32", "f16"] = "f32"
    optimizer: Literal["rowwise_adagrad", "adam"] = "rowwise_adagrad"
    cache_share: float = 0  # above 0, the tables lie in host memory behind a cache of this share of the rows

    @property
    def target(self) -> float | None:
        """The share of the copy bandwidth that the kernels aim at."""
        if self.cache_share or self.work == "step":
            return None
        if self.work == "backward":
            return 0.60
        return 0.85 if self.format in ("f32", "f16") and max(self.shape.lengths) > 1 else 0.70


@dataclass(frozen=True)
class Stream:
    """A call that passes once over a large array."""

    work: Literal["min_max", "quantize", "transpose", "jagged"]
    dtype: Literal["float32", "float16", "uint8", "int64"]

    @property
    def target(self) -> float | None:
        return None if self.work == "jagged" else 0.90


FBGEMM = Shape.of_equal_tables(32, rows=100_000, dim=128, length=20, batch=512)
DLRM = Shape.of_equal_tables(26, rows=1_000_000, dim=128, length=1, batch=65_536)
DLRM_SMALL = replace(DLRM, batch=2048)
# As many lookups as FBGEMM's default, in tables that fit 1 GiB of pinned memory.
PINNED = Shape.of_equal_tables(16, rows=100_000, dim=128, length=20, batch=1024)
# A recommender's mixture: 42 tables whose sizes fall from a million rows to 300.
REAL = Shape(
    rows=tuple(round(1_000_000 * 0.0003 ** (table / 41)) for table in range(42)),
    dims=(128, 32, 160, 16, 64, 96) * 7,
    lengths=(10, 1, 20, 1, 5, 1, 30) * 6,
    batch=4096,
    is_ragged=True,
)

# The most telling come first, so a run that is cut off has one of each kind.
HEADLINE: dict[str, Lookup | Stream] = {
    "forward/fbgemm/f32": Lookup("forward", FBGEMM, "f32"),
    "forward/fbgemm/f16": Lookup("forward", FBGEMM, "f16"),
    "forward/fbgemm/q8": Lookup("forward", FBGEMM, "q8"),
    "forward/fbgemm/q4": Lookup("forward", FBGEMM, "q4"),
    "forward/dlrm/f32": Lookup("forward", DLRM, "f32"),
    "forward/real/f32": Lookup("forward", REAL, "f32", "log_uniform"),
    "backward/fbgemm/f32": Lookup("backward", FBGEMM, "f32"),
    "backward/fbgemm-zipf/f32": Lookup("backward", FBGEMM, "f32", "zipf"),
    "min_max/f32": Stream("min_max", "float32"),
    "quantize/f32": Stream("quantize", "float32"),
    "transpose/4": Stream("transpose", "float32"),
    "forward/fbgemm-zipf/f32": Lookup("forward", FBGEMM, "f32", "zipf"),
    "forward/fbgemm-zipf/q4": Lookup("forward", FBGEMM, "q4", "zipf"),
    "forward/dlrm/f16": Lookup("forward", DLRM, "f16", output="f16"),
    "forward/dlrm/q8": Lookup("forward", DLRM, "q8"),
    "forward/dlrm/q4": Lookup("forward", DLRM, "q4"),
    "forward/dlrm-2048/f32": Lookup("forward", DLRM_SMALL, "f32"),
    "forward/dlrm-2048/q8": Lookup("forward", DLRM_SMALL, "q8"),
    "forward/real/f16": Lookup("forward", REAL, "f16", "log_uniform"),
    "forward/real/q8": Lookup("forward", REAL, "q8", "log_uniform"),
    "forward/real/q4": Lookup("forward", REAL, "q4", "log_uniform"),
    "backward/fbgemm/f16": Lookup("backward", FBGEMM, "f16"),
    "backward/fbgemm-zipf/f16": Lookup("backward", FBGEMM, "f16", "zipf"),
    "backward/dlrm/f32": Lookup("backward", DLRM, "f32"),
    "backward/dlrm-2048/f32": Lookup("backward", DLRM_SMALL, "f32"),
    "backward/real/f32": Lookup("backward", REAL, "f32", "log_uniform"),
    "min_max/f16": Stream("min_max", "float16"),
    "quantize/f16": Stream("quantize", "float16"),
    "transpose/2": Stream("transpose", "float16"),
    "transpose/1": Stream("transpose", "uint8"),
    "jagged/permute": Stream("jagged", "int64"),
    "cache/all-hits/forward": Lookup("forward", PINNED, "f32", "zipf", cache_share=1),
    "cache/all-hits/step": Lookup("step", PINNED, "f32", "zipf", cache_share=1),
    "cache/small/forward": Lookup("forward", PINNED, "f32", "zipf", cache_share=0.1),
    "cache/small/step": Lookup("step", PINNED, "f32", "zipf", cache_share=0.1),
}

CASES = HEADLINE | {
    "forward/fbgemm/q2": Lookup("forward", FBGEMM, "q2"),
    "forward/real/q2": Lookup("forward", REAL, "q2", "log_uniform"),
    "backward/real/f16": Lookup("backward", REAL, "f16", "log_uniform"),
    "backward/fbgemm/adam": Lookup("backward", FBGEMM, "f32", optimizer="adam"),
    "backward/real/adam": Lookup("backward", REAL, "f32", "log_uniform", optimizer="adam"),
}

# The cases whose stream operations are listed, and those that run under ncu, unless --filter names others.
TRACED = (
    "forward/fbgemm/f32",
    "forward/real/f32",
    "backward/fbgemm/f32",
    "backward/fbgemm-zipf/f32",
    "backward/dlrm-2048/f32",
    "backward/real/f32",
    "min_max/f32",
    "jagged/permute",
    "cache/all-hits/step",
    "cache/small/step",
)
COUNTED = (
    "forward/fbgemm/f32",
    "forward/fbgemm/f16",
    "forward/fbgemm/q8",
    "forward/fbgemm/q4",
    "forward/dlrm/f32",
    "forward/real/f32",
    "backward/fbgemm/f32",
    "backward/fbgemm-zipf/f16",
    "min_max/f16",
    "quantize/f16",
    "transpose/1",
)

# The cases that decide each row of tuning_table.inc.
SWEPT = {
    "FORWARD_F32": ("forward/fbgemm/f32", "forward/dlrm/f32", "forward/dlrm-2048/f32", "forward/real/f32"),
    "FORWARD_F16": ("forward/fbgemm/f16", "forward/dlrm/f16", "forward/real/f16"),
    "FORWARD_Q8": ("forward/fbgemm/q8", "forward/dlrm/q8", "forward/dlrm-2048/q8", "forward/real/q8"),
    "FORWARD_Q4": ("forward/fbgemm/q4", "forward/dlrm/q4", "forward/real/q4"),
    "UPDATE_F32": ("backward/fbgemm/f32", "backward/dlrm-2048/f32", "backward/real/f32"),
    "UPDATE_F16": ("backward/fbgemm/f16", "backward/real/f16"),
    "SUM_PIECES": ("backward/fbgemm-zipf/f32", "backward/real/f32"),
    "MIN_MAX": ("min_max/f32", "min_max/f16"),
    "MAP": ("quantize/f32", "quantize/f16"),
    "TRANSPOSE": ("transpose/4", "transpose/2", "transpose/1"),
    "JAGGED_COPY": ("jagged/permute",),
    "UPDATE_WITH_STATE": ("backward/fbgemm/adam", "backward/real/adam"),
    "FORWARD_Q2": ("forward/fbgemm/q2", "forward/real/q2"),
}
