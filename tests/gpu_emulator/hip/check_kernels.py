#!/usr/bin/env python3
"""Usage: check_kernels.py NAMES ARCHIVE

Checks the machine code that hipcc made, and writes the names of kern's own kernels to the file NAMES.
Each check must also reject its planted kernels, which $HIPCC compiles with $HIPCC_OPTIONS.
A check yields what is wrong.
"""

import os
import re
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from machine_code import Instruction, Kernel, output_of, read_kernels

Complaints = Iterator[tuple[Kernel, str]]
Check = Callable[[list[Kernel]], Complaints]

# ---- Loads ----

FORWARD = r"forward_kernel<\(kerni::element\)(\d+), kerni::variant<(\d+), (\d+), \d+>, true, (\w+)>"

# Other kernels for aligned data, and the bytes of the four or more loads that each keeps in flight.
# The types 1 to 3 are f32, f16 and bf16, and 5 is a code of one byte.
WIDE_KERNELS = {
    r"\bupdate_kernel<\(\w+\)\d+, \(kern_dtype\)[123],": 16,
    r"sum_pieces_kernel<.*true>": 16,
    r"screen_gradient_kernel<true>": 16,
    r"reduce_(rows|strips)_kernel": 16,
    r"map_aligned_kernel<[^,]*, (\(kern_dtype\)1,|\(kern_dtype\)[23], \(kern_dtype\)[235],)": 16,
    r"map_aligned_kernel<[^,]*, \(kern_dtype\)[23], \(kern_dtype\)1,": 8,
    r"map_aligned_kernel<[^,]*, \(kern_dtype\)5, \(kern_dtype\)[23],": 8,
    r"\bpack_aligned_kernel": 16,
    r"unpack_aligned_kernel": 4,
    r"transpose_vectors_kernel": 16,
    r"gather_lines_kernel": 16,
}


def count_loads(kernel: Kernel) -> Counter[int]:
    """How many instructions load each number of bytes into a lane. A flat load does not count as a wide one,
    since it must also wait for shared memory."""
    sizes: Counter[int] = Counter()
    for instruction in kernel.code:
        if small := re.match(r"(?:global|flat)_load_[us]?(byte|short)", instruction.opcode):
            sizes[1 if small[1] == "byte" else 2] += 1
        elif words := re.match(r"global_load_dword(?:x(\d))?", instruction.opcode):
            sizes[4 * int(words[1] or 1)] += 1
    return sizes


def forward_loads_are_wide(kernels: list[Kernel]) -> Complaints:
    """All formats read indices alike, partly in small loads. So those of the f32 kernel are not a row's."""
    forwards = [(kernel, found) for kernel in kernels if (found := re.search(FORWARD, kernel.name))]
    of_f32 = {(kernel.target, found[4]): count_loads(kernel) for kernel, found in forwards if found[1] == "0"}
    for kernel, found in forwards:
        in_flight, lane_bytes = int(found[2]), min(int(found[3]), 16)
        loads = count_loads(kernel)
        loads.subtract({size: count for size, count in of_f32[kernel.target, found[4]].items() if size < 8})
        if loads[lane_bytes] < in_flight:
            yield kernel, f"fewer than {in_flight} loads of {lane_bytes} bytes"
        if any(loads[size] > 0 for size in (1, 2) if size < lane_bytes):
            yield kernel, "a row is loaded in small pieces"


def other_loads_are_wide(kernels: list[Kernel]) -> Complaints:
    for kernel in kernels:
        for pattern, size in WIDE_KERNELS.items():
            if re.search(pattern, kernel.name) and count_loads(kernel)[size] < 4:
                yield kernel, f"fewer than 4 loads of {size} bytes"


def no_scratch_memory(kernels: list[Kernel]) -> Complaints:
    """A function that was not inlined would need a stack, and would escape the other checks."""
    for kernel in kernels:
        if kernel.scratch_bytes:
            yield kernel, f"{kernel.scratch_bytes} bytes of scratch memory"
        if any(instruction.opcode.startswith("s_swappc") for instruction in kernel.code):
            yield kernel, "a call"


# ---- Arithmetic ----

APPROXIMATE = r"v_(rcp|rsq|sqrt|exp|log|sin|cos)_"


def is_in_float_division(kernel: Kernel, at: int) -> bool:
    """Only the correctly rounded sequence scales its divisor with v_div_scale."""
    return [source.opcode[:11] for source in kernel.sources(at)] == ["v_div_scale"]


def becomes_integer(kernel: Kernel, at: int) -> bool:
    """Whether the result is only scaled and cut, on its way to an integer."""
    return any(
        re.match(r"v_cvt_[ui]32_f32", kernel.code[user].opcode)
        or (re.match(r"v_(pk_mul|mul|trunc)_f32", kernel.code[user].opcode) and becomes_integer(kernel, user))
        for user in kernel.users(at)
    )


def is_in_integer_division(kernel: Kernel, at: int) -> bool:
    """The divisor comes from an integer or from its halves, and the estimate becomes an integer again."""
    converted = r"v_cvt_f32_[ui]|v_(mac|mad|madmk|fmac|fmamk)_f32"
    was_integer = all(re.match(converted, source.opcode) for source in kernel.sources(at))
    return was_integer and becomes_integer(kernel, at)


def is_in_square_root(kernel: Kernel, at: int) -> bool:
    """The correctly rounded sequence tries both neighbours of the estimate."""
    users = [kernel.code[user] for user in kernel.users(at)]
    return {"-1", "1"} <= {user.operands[1] for user in users if re.match(r"v_add(_nc)?_u32", user.opcode)}


def is_corrected(kernel: Kernel, at: int) -> bool:
    opcode = kernel.code[at].opcode
    if opcode.startswith("v_rcp_"):
        return is_in_float_division(kernel, at) or is_in_integer_division(kernel, at)
    return opcode == "v_sqrt_f32" and is_in_square_root(kernel, at)


def nothing_is_approximate(kernels: list[Kernel]) -> Complaints:
    for kernel in kernels:
        for at, instruction in enumerate(kernel.code):
            if re.match(APPROXIMATE, instruction.opcode) and not is_corrected(kernel, at):
                yield kernel, f"the result of `{instruction}` is used as it is"


def changes_float_mode(instruction: Instruction) -> bool:
    return instruction.opcode in ("s_denorm_mode", "s_round_mode") or bool(
        re.match("s_setreg.*MODE", str(instruction))
    )


def subnormals_are_kept(kernels: list[Kernel]) -> Complaints:
    nearest_with_subnormals = 0xF0
    for kernel in kernels:
        if kernel.float_mode != nearest_with_subnormals or any(map(changes_float_mode, kernel.code)):
            yield kernel, "subnormals are flushed, or the rounding is not to nearest"


# Machine code cannot tell an FMA that the source asks for from one that the compiler made.
# These kernels add products, and ask for none.
UNFUSED_KERNELS = r"multiply_then_add|\blevel_kernel"


def nothing_is_fused(kernels: list[Kernel]) -> Complaints:
    """v_fma_mixlo_f16 and its twin round an FMA to f16 without rounding it to f32 first."""
    for kernel in kernels:
        fused = (
            r"v_(pk_)?(fma|ma[cd])\w*_f\d" if re.search(UNFUSED_KERNELS, kernel.name) else r"v_\w+_mix(lo|hi)"
        )
        for instruction in kernel.code:
            if re.match(fused, instruction.opcode):
                yield kernel, f"`{instruction}` skips a rounding"


# ---- Running the checks ----

# Each check, with the planted kernels that it must reject.
CHECKS: dict[Check, list[str]] = {
    forward_loads_are_wide: ["element)1", "element)2"],
    other_loads_are_wide: ["pack_aligned_kernel"],
    no_scratch_memory: ["indexed_array"],
    nothing_is_approximate: ["::native_square_root", "::square_root", "::quotient", "::mean"],
    subnormals_are_kept: ["::quotient"],
    nothing_is_fused: ["multiply_then_add", "fma_then_narrow"],
}
INEXACT_OPTIONS = [
    "-ffp-contract=fast",
    "-fgpu-flush-denormals-to-zero",
    "-fno-hip-fp32-correctly-rounded-divide-sqrt",
]


def compile_planted(hipcc: list[str], objdump: str, *options: str) -> list[Kernel]:
    with tempfile.TemporaryDirectory() as folder:
        source, made = Path(__file__).with_name("planted_kernels.cu"), Path(folder, "planted.o")
        output_of(*hipcc, *options, "-x", "hip", "-c", str(source), "-o", str(made))
        return read_kernels(objdump, made)


def describe(complaints: Complaints) -> list[str]:
    first_of_each = {kernel.name: complaint for kernel, complaint in reversed(list(complaints))}
    return [f"{complaint}: {name}" for name, complaint in sorted(first_of_each.items())]


def main(names: str, archive: str) -> int:
    hipcc = ["env", "HIP_PLATFORM=amd", *shlex.split(f"{os.environ['HIPCC']} {os.environ['HIPCC_OPTIONS']}")]
    objdump = output_of(*hipcc, "-print-prog-name=llvm-objdump").strip()
    kernels = [kernel for kernel in read_kernels(objdump, Path(archive)) if "rocprim::" not in kernel.name]
    Path(names).write_text("".join(f"{name}\n" for name in sorted({kernel.name for kernel in kernels})))
    sound = compile_planted(hipcc, objdump, "-DBUG=0")
    broken = compile_planted(hipcc, objdump, "-DBUG=1", *INEXACT_OPTIONS)

    patterns = [FORWARD, UNFUSED_KERNELS, *WIDE_KERNELS]
    results = [[f"no kernel matches {p}" for p in patterns if not any(re.search(p, k.name) for k in kernels)]]
    for check, planted in CHECKS.items():
        rejected = " ".join(kernel.name for kernel, _ in check(broken))
        results.append(describe(check(kernels)) + describe(check(sound)))
        results.append(
            [f"{check.__name__} accepts the planted {name}" for name in planted if name not in rejected]
        )
    for complaints in results:
        print(*complaints, sep="\n", end="\n" if complaints else "")
    failed = sum(map(bool, results))
    print(f"{len(results) - failed} passed, {failed} failed")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
