"""What the kit asks of AMD's rocprofv3, and how it reads the report.

rocprofv3 fails unless the hardware can collect all of its counters at once, and the bytes read and the bytes
written compete for the same registers. So they are two parts, each with workers of its own.
"""

import csv
from functools import partial
from pathlib import Path

from kit.counters import WATCHED_KERNELS, Entry, Kernel, Profiler, split_at_delays
from kit.names import short_name

READS = {"FETCH_SIZE": "dram_read_kib", "SQ_INSTS_VALU": "vector_instructions"}
WRITES = {"WRITE_SIZE": "dram_written_kib"}


def folder_of(report: Path) -> Path:
    """rocprofv3 takes a folder, and chooses the names and the subfolders of its files."""
    return report.with_suffix("")


def options(metrics: dict[str, str], report: Path) -> list[str]:
    return [
        *("--pmc", *metrics, "--kernel-include-regex", WATCHED_KERNELS),
        *("--output-format", "csv", "--output-directory", str(folder_of(report)), "--"),
    ]


def read_calls(metrics: dict[str, str], report: Path) -> list[list[Kernel]]:
    """The report has a line for each counter of each launch."""
    # A process that the worker started may have left a smaller file.
    if files := list(folder_of(report).rglob("*counter_collection.csv")):
        max(files, key=lambda file: file.stat().st_size).replace(report)
    lines = report.read_text(errors="replace").splitlines(keepends=True) if report.exists() else []
    kernels: dict[int, Kernel] = {}
    for row in csv.DictReader(line for line in lines if line.endswith("\n")):  # a cut leaves half a line
        kernel = kernels.setdefault(int(row["Dispatch_Id"]), {"name": row["Kernel_Name"]})
        kernel["ns"] = int(row["End_Timestamp"]) - int(row["Start_Timestamp"])
        kernel["registers"], kernel["scratch_bytes"] = int(row["VGPR_Count"]), int(row["Scratch_Size"])
        if key := metrics.get(row["Counter_Name"]):
            kernel[key] = kernel.get(key, 0) + float(row["Counter_Value"])
    # A program cannot switch collection off. So each case shows its warm-up, and then the call that counts.
    stretches = split_at_delays([kernels[launch] for launch in sorted(kernels)])
    return [stretch for stretch in stretches if stretch][1::2]


def traffic(kernel: Kernel, key: str) -> str:
    return f"{short_name(kernel['name'])[:12]:<12} {kernel['ns'] / 1e3:6.1f} {kernel[key] * 1024 / 1e6:5.0f}"


def read_columns(entry: Entry, k: Kernel) -> str:
    per_lookup = f"{k['vector_instructions'] / entry['lookups']:.1f}" if entry["lookups"] else "-"
    return (
        f"{traffic(k, 'dram_read_kib')} {k['registers']:3.0f} {k['scratch_bytes']:4.0f} {per_lookup:>5} "
        f"{k['vector_instructions'] / entry['bytes']:5.2f}"
    )


PROFILERS = (
    Profiler(
        part="rocprof-reads",
        program="rocprofv3",
        options=partial(options, READS),
        read_calls=partial(read_calls, READS),
        counters=READS.values(),
        heading="rocprofv3: us, MB read from DRAM, vector registers, bytes of scratch, "
        "vector instructions for each lookup and each counted byte",
        columns=read_columns,
    ),
    Profiler(
        part="rocprof-writes",
        program="rocprofv3",
        options=partial(options, WRITES),
        read_calls=partial(read_calls, WRITES),
        counters=WRITES.values(),
        heading="rocprofv3: us, MB written to DRAM",
        columns=lambda _, kernel: traffic(kernel, "dram_written_kib"),
    ),
)
