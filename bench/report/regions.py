"""What each generated region of the manual holds. REGIONS has the names that a page's markers may use."""

# The labels are the manual's prose, which writes shapes with a multiplication sign.
# ruff: noqa: RUF001

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from .results import Result, Run, times
from .tables import (
    CEILING,
    LOSS,
    RATE,
    RATIO,
    TIME,
    Column,
    Row,
    cases,
    figure_table,
    lead_over,
    leads_over,
    loss_table,
    markdown,
    mean_of,
    title_of,
)

Region = Callable[[Sequence[Run]], str]

SHORT_CALL_NS = 100
FORMATS = "f32", "f16", "8-bit", "4-bit"


def table(subject: str, columns: Sequence[Column], rows: Sequence[Row]) -> Region:
    return partial(figure_table, subject, rows, columns)


def listed(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(texts))


def versions_of(peer: str, runs: Sequence[Run]) -> str:
    """Only the name and the number, such as 'torch 2.13.0', without the options of its build."""
    found = (version for run in runs for name, version in sorted(run.peer_versions) if name == peer)
    return listed(" ".join(version.split()[:2]) for version in found)


# ---- The machine, and the summaries ----


def setup(runs: Sequence[Run]) -> str:
    facts = {
        "CPU": listed(run.setup.cpu for run in runs),
        "kern": listed(f"{run.setup.kern}, built by {run.compiler}" for run in runs),
        "FBGEMM and oneDNN": f"those that come with {versions_of('fbgemm', runs)}",
        "BLAS": versions_of("openblas", runs),
    }
    files = [Path(run.files[0]).name for run in runs]
    rows = (
        [title_of(run), f"[{file}](../bench/results/{file})", str(len(run.results)), str(run.repeats)]
        for run, file in zip(runs, files, strict=True)
    )
    bullets = "".join(f"- {name}: {text}\n" for name, text in facts.items())
    return bullets + "\n" + markdown(["Configuration", "Result file", "Cases", "Runs of each case"], rows)


HEADLINE_ROWS = [
    Row("Embedding lookups, on a recommender's traffic", cases(family="tbe_forward", group="real traffic*")),
    Row("Their backward pass, with the update", cases(family="tbe_backward", group="real traffic*")),
    Row("Packing and unpacking rows", cases(family="rows_*")),
    Row("Sparse operators", cases(family="sparse")),
    Row("Min/max, quantizing and converting", cases(family="min_max|quantize|dequantize|convert")),
    Row("Transposes", cases(family="transpose")),
    Row("Linear layers in int8 and f16", cases(family="gemm")),
    Row("Convolutions in int8", cases(family="conv_*")),
    Row("**All cases that FBGEMM has**", cases()),
]


def headline(runs: Sequence[Run]) -> str:
    runs = [run for run in runs if run.setup.threads == 1]
    rows = ([row.label, *(RATIO.figure(row, row.results_in(run)) for run in runs)] for row in HEADLINE_ROWS)
    return (
        markdown(["kern's speed against FBGEMM", *map(title_of, runs)], rows)
        + "\n\nEach figure is a geometric mean, on one thread. "
        + f"FBGEMM is the one in {versions_of('fbgemm', runs)}.\n"
        + f"CPU: {listed(run.setup.cpu for run in runs)}."
    )


def pays_for_exactness(run: Run, result: Result) -> bool:
    """Whether FBGEMM saturates here where kern does not, in a product that arithmetic bounds."""
    is_product = cases(family="gemm", group="int8,*|dynamic,*")(result) and not re.search(
        r"M=1,", result.case
    )
    is_convolution = result.family.startswith("conv_") and "depthwise" not in result.case
    return run.setup.isa == "avx2" and (is_product or is_convolution)


def overall_figures(run: Run) -> dict[str, str]:
    leads = leads_over("FBGEMM", run.results)
    losses = [r for r in run.results if (lead := lead_over("FBGEMM", r)) and lead < LOSS]
    long_losses = [r for r in losses if r.ns >= SHORT_CALL_NS]
    others = leads_over("FBGEMM", (r for r in long_losses if not pays_for_exactness(run, r)))
    no_transposes = leads_over("FBGEMM", (r for r in run.results if r.family != "transpose"))
    return {
        "Cases that FBGEMM has": str(len(leads)),
        "**Geometric mean of kern's speed against FBGEMM**": f"**{mean_of(leads, times)}**",
        "The same without the transposes": mean_of(no_transposes, times),
        f"Cases under {LOSS}x that take less than {SHORT_CALL_NS} ns": str(len(losses) - len(long_losses)),
        f"Cases under {LOSS}x that are exact int8 products on AVX2": str(len(long_losses) - len(others)),
        f"**Other cases under {LOSS}x**": f"**{len(others)}**",
        "The worst of those": times(min(others)) if others else "",
    }


def overall(runs: Sequence[Run]) -> str:
    columns = [overall_figures(run) for run in runs]
    rows = ([label, *(column[label] for column in columns)] for label in columns[0])
    return markdown(["", *map(title_of, runs)], rows)


def families(runs: Sequence[Run]) -> str:
    names = dict.fromkeys(r.family for run in runs for r in run.results if lead_over("FBGEMM", r))
    return figure_table("Family", [Row(f"`{name}`", cases(family=name)) for name in names], [RATIO], runs)


# ---- Embeddings ----

REAL_TRAFFIC = [
    *(Row(f"Lookups of {rows} rows", cases(group=f"real traffic {rows}")) for rows in FORMATS),
    *(
        Row(f"Small batches, {rows} rows", cases(group=f"real traffic {rows}, small batches"))
        for rows in FORMATS
    ),
    Row("A batch size for each feature", cases(group="real traffic, a batch for each feature")),
    Row("Backward, f32 with row-wise Adagrad", cases(group="real traffic, row-wise Adagrad")),
]

EQUAL_TABLES = [
    *(
        Row(f"{rows} rows, a table of 256 KiB", cases(group=f"bags {rows}", level="L1/L2"))
        for rows in FORMATS
    ),
    *(Row(f"{rows} rows, a table of 2 GB", cases(group=f"bags {rows}", level="DRAM")) for rows in FORMATS),
    Row("FBGEMM's default shape, in the four formats", cases(group="bags, FBGEMM's default shape")),
]

BACKWARD_CASES = {
    "FBGEMM's default shape, uniform ids": "rowwise_f32/32x100000x128,B=512,L=20",
    "FBGEMM's default shape, Zipf ids": "rowwise_f32/32x100000x128,B=512,L=20,zipf",
    "One table of 2²² × 64, 512 bags": "rowwise_f32/1x4194304x64,B=512,L=20,zipf",
    "One table of 2²² × 64, 5,120 bags": "rowwise_f32/1x4194304x64,B=5120,L=20,zipf",
    "One table of 2²² × 64, 51,200 bags": "rowwise_f32/1x4194304x64,B=51200,L=20,zipf",
    "128 tables of 1,000 × 32, bags of 4 uniform ids": "rowwise_f32/128x1000x32,B=512,L=4",
    "8 tables of 100,000 × 128, SGD": "sgd_f32/8x100000x128,B=512,L=20,zipf",
    "8 tables of 100,000 × 128, Adagrad": "adagrad_f32/8x100000x128,B=512,L=20,zipf",
    "8 tables of 100,000 × 128, f16 rounded stochastically": "rowwise_f16/8x100000x128,B=512,L=20,zipf",
}
BACKWARD = [
    *(Row(label, cases(family="tbe_backward", case=case)) for label, case in BACKWARD_CASES.items()),
    Row("Every backward case that PyTorch has", cases(family="tbe_backward"), "PyTorch"),
]

# ---- Quantization, transposes and rows ----

ARRAY_GROUPS = {
    "Min/max": "min/max",
    "Min/max per channel": "min/max per channel",
    "Quantize": "quantize",
    "Quantize per channel": "quantize per channel",
    "Dynamic quantization": "dynamic quantize",
    "Fake quantization": "fake quantize",
    "Requantize": "requantize",
    "Dequantize": "dequantize",
    "Convert to and from f16 and bf16": "convert",
    "Transpose f32": "transpose f32",
    "Transpose u8 and u16": "transpose u8, u16*",
    "Transpose 2 or 4 rows or columns": "transpose Mx2, Mx4, 2xN, 4xN",
    "Pack 8-bit rows": "pack 8-bit",
    "Pack 4- and 2-bit rows": "pack 4-, 2-bit",
    "Unpack 8-bit rows": "unpack 8-bit",
    "Unpack 4- and 2-bit rows": "unpack 4-, 2-bit",
}


def array_rows(level: str) -> list[Row]:
    return [
        *(Row(label, cases(group=group, level=level)) for label, group in ARRAY_GROUPS.items()),
        Row("Transpose f32", cases(group="transpose f32", level=level), "OpenBLAS"),
        Row("Min/max", cases(group="min/max against two passes", level=level), "kern in two passes"),
    ]


SHORT_CALLS = [
    Row(name.capitalize(), cases(group=f"{name}, short"))
    for name in ("min/max", "quantize", "dequantize", "convert")
]

OBSERVERS = [
    Row("Min/max", cases(group="observe min/max"), "PyTorch"),
    Row("Min/max per channel", cases(group="observe per channel"), "PyTorch"),
    Row("Adding to a histogram", cases(group="observe a histogram"), "PyTorch"),
    Row("Choosing parameters from a histogram", cases(group="choose from a histogram"), "PyTorch"),
]

# ---- Sparse operators ----

SPARSE_SIZES = [
    Row(f"Data in {level}", cases(family="sparse", level=level)) for level in ("L1/L2", "L3", "DRAM")
]

SPARSE_GROUPS = {
    "Lengths to offsets": "lengths to offsets",
    "Concatenate short segments": "concat, short",
    "Concatenate long segments": "concat, long",
    "Permute short segments": "permute, short",
    "Permute long segments": "permute, long",
    "Invert a permutation": "invert",
    "Bucketize": "bucketize",
    "Concatenate long blocks of columns": "merge columns, long",
    "Permute short blocks of columns": "permute columns, short",
    "Permute long blocks of columns": "permute columns, long",
    "Regroup columns": "regroup columns",
    "Jagged to dense, short segments": "to dense, short",
    "Jagged to dense, long segments": "to dense, long",
    "Dense to jagged, short segments": "to jagged, short",
    "Dense to jagged, long segments": "to jagged, long",
    "The jagged product": "product",
    "The jagged product's gradients": "product's gradients",
    "Positions within segments": "ranges",
    "Sums of segments": "segment sums",
    "Select segments, and their gradient": "select segments",
    "Select rows, and their gradient": "select rows",
}
SPARSE = [
    *(Row(label, cases(family="sparse", group=group)) for label, group in SPARSE_GROUPS.items()),
    Row("Offsets to lengths", cases(group="offsets to lengths"), "PyTorch"),
    Row("AUC", cases(group="AUC"), "scikit-learn"),
    Row("Drawing Zipf ids", cases(group="Zipf"), "NumPy"),
]

# ---- Linear layers and convolutions ----

LAYER_GROUPS = {"one row": "M=1", "16 to 1,024 rows": "M=16 to 1024", "DLRM's layers": "DLRM's layers"}


def layer_rows(kind: str, peer: str) -> list[Row]:
    return [
        Row(f"{kind}, {label}", cases(family="gemm", group=f"{kind}, {group}", level="warm"), peer)
        for label, group in LAYER_GROUPS.items()
    ]


LINEAR = [
    *layer_rows("int8", "FBGEMM"),
    Row("int8, one row, 72 MiB of weights in DRAM", cases(group="int8, M=1", level="DRAM")),
    *layer_rows("int8", "oneDNN"),
    *layer_rows("dynamic", "FBGEMM"),
    *layer_rows("f16", "FBGEMM"),
]

CONVOLUTION_CASES = {
    "ResNet-50": cases(family="conv_resnet50"),
    "MobileNetV2, depthwise": cases(group="MobileNetV2, depthwise"),
    "MobileNetV2, the others": cases(group="MobileNetV2, the rest"),
    "**Both networks**": cases(family="conv_resnet50|conv_mobilenet_v2"),
    "`conv_other`": cases(family="conv_other"),
}
CONVOLUTIONS = [
    *(
        Row(label, selects, peer)
        for peer in ("FBGEMM", "oneDNN")
        for label, selects in CONVOLUTION_CASES.items()
    ),
    Row("Max pooling", cases(family="pooling", case="max_*"), "oneDNN"),
    Row("Average pooling", cases(family="pooling", case="average_*"), "oneDNN"),
]

TIMED_CASES = {
    "Packing 2048 × 2048 weights of int8": "gemm/pack_i8_i8/1x2048x2048",
    "Packing them from f32 to f16": "gemm/pack_f32_f16/1x2048x2048",
    "Opening the stored int8 weights, with every check": "gemm/open_i8_i8/1x2048x2048",
    "Unpacking the int8 weights as codes": "gemm/unpack_i8_i8/1x2048x2048",
    "Unpacking the int8 weights as f32": "gemm/unpack_i8_f32/1x2048x2048",
    "The logistic loss of 65,536 samples": "layers/loss_f32_f32/1x1x65536",
    "A weighted AUC of 10 million samples": "sparse/auc_weighted_f32/1x10000000",
    "Drawing 2 million Zipf ids": "sparse/zipf_i64/1x2000000",
}
TIMES = [Row(label, cases(name=name), peer=None) for label, name in TIMED_CASES.items()]

REGIONS: dict[str, Region] = {
    "headline": headline,
    "setup": setup,
    "overall": overall,
    "families": families,
    "real-traffic": table("Real traffic", [RATIO, CEILING], REAL_TRAFFIC),
    "equal-tables": table("Lookups", [RATIO, CEILING], EQUAL_TABLES),
    "backward": table("Backward", [RATIO, TIME], BACKWARD),
    "arrays-in-cache": table("In L1 or L2", [RATIO, CEILING], array_rows("L1/L2")),
    "arrays-in-dram": table("In DRAM", [RATIO, CEILING], array_rows("DRAM")),
    "short-calls": table("Calls on 24 to 400 values", [RATIO], SHORT_CALLS),
    "observers": table("Observers", [RATIO, TIME], OBSERVERS),
    "sparse-sizes": table("All sparse operators", [RATIO], SPARSE_SIZES),
    "sparse": table("Operator", [RATIO, CEILING], SPARSE),
    "linear": table("Layer", [RATIO, CEILING, RATE], LINEAR),
    "convolutions": table("Layers", [RATIO, CEILING], CONVOLUTIONS),
    "times": table("Call", [TIME], TIMES),
    "losses": loss_table,
}
