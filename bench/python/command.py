"""The command line, and the run of all cases."""

import argparse
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import calls
import convolutions
import embeddings
import fbgemm_operators
import ids
import models
import output
import quality
import recommenders
import recurrent
import small_floats
import stand_ins
import torch
import torchrec_serving
import torchrec_training
import vision
from measure import Setup, measure
from report.files import check_output
from report.results import BadInput, Result

import kern
import linear

DEFAULT_JSON = Path(__file__).resolve().parents[2] / "build/bench/python.json"
WITH_QUALITY = "py_model/", "py_vision/resnet50/"


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench-python", description="Times kern beside NumPy, eager PyTorch and torch.compile."
    )
    add = parser.add_argument
    add("--filter", default="*", metavar="GLOB", help="only the cases whose family/case matches: 'py_step/*'")
    add("--device", default="cpu", metavar="NAME", help="cpu (the default), cuda or cuda:N")
    add("--threads", type=int, default=1, metavar="N", help="CPU threads, for the peers too (default 1)")
    add("--json", type=Path, default=DEFAULT_JSON, metavar="FILE", help="default: build/bench/python.json")
    add("--smoke", action="store_true", help="tiny cases with one sample each, only to see that they run")
    add("--list", action="store_true", help="name the cases and stop")
    add("--quality", action="store_true", help="instead of times, the error and memory of converted models")
    options = parser.parse_args(arguments)
    if options.threads < 1:
        parser.error(f"--threads must be at least 1, not {options.threads}")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", options.device):
        parser.error(f"--device must be cpu, cuda or cuda:N, not {options.device!r}")
    return options


def apply(setup: Setup) -> None:
    if setup.device.type == "cuda":
        if (setup.device.index or 0) >= torch.cuda.device_count():
            raise BadInput(f"PyTorch {torch.__version__} finds no device {setup.device}")
        torch.cuda.set_device(setup.device.index or 0)
    torch.set_num_threads(setup.threads)
    kern.set_num_threads(setup.threads)


def main(arguments: Sequence[str]) -> int:
    options = parse(arguments)
    setup = Setup(torch.device(options.device), options.threads, options.smoke)
    modules = (
        calls,
        small_floats,
        embeddings,
        stand_ins,
        recommenders,
        fbgemm_operators,
        ids,
        torchrec_training,
        torchrec_serving,
        linear,
        recurrent,
        convolutions,
        models,
        vision,
    )
    cases = [case for module in modules for case in module.cases(setup)]
    names = [name for case in cases for name in case.names if fnmatchcase(name, options.filter)]
    if not names:
        raise BadInput(f"no case matches {options.filter!r}; --list names them")
    if options.quality and not (names := [name for name in names if name.startswith(WITH_QUALITY)]):
        raise BadInput(
            f"--quality is for py_model and ResNet-50 on the CPU, and {options.filter!r} matches none"
        )
    if options.list:
        print(*names, sep="\n")
        return 0

    apply(setup)
    if options.quality:
        if of_text := [name.split("/")[1] for name in names if name.startswith("py_model/")]:
            quality.print_quality(list(dict.fromkeys(of_text)))
        if len(of_text) < len(names):
            vision.print_quality()
        return 0
    options.json.parent.mkdir(parents=True, exist_ok=True)
    check_output(options.json)
    output.print_heading(setup)
    results: list[Result] = []
    for case in cases:
        if set(case.names).isdisjoint(names):
            continue
        try:
            wanted = [result for result in measure(case, setup) if result.name in names]
        except NotImplementedError as error:  # such as gemm() without OpenBLAS
            print(f"Left out {case.name}: {error}")
            continue
        for result in wanted:
            results.append(result)
            output.print_result(result, len(results), len(names))
    if not results:
        raise BadInput("no case could run")
    output.print_summary(results)
    output.write_json(options.json, setup, results)
    return 0
