"""What the kit asks of NVIDIA's Nsight Compute, and how it reads the report."""

import csv
from pathlib import Path

from kit.counters import WATCHED_KERNELS, Entry, Kernel, Profiler, split_at_delays
from kit.names import short_name

STALLS = (
    "long_scoreboard",
    "short_scoreboard",
    "barrier",
    "lg_throttle",
    "mio_throttle",
    "math_pipe_throttle",
    "wait",
    "not_selected",
    "no_instruction",
    "branch_resolving",
    "membar",
    "drain",
)
METRICS = {
    "gpu__time_duration.sum": "ns",
    "dram__bytes_read.sum": "dram_read_bytes",
    "dram__bytes_write.sum": "dram_written_bytes",
    "dram__throughput.avg.pct_of_peak_sustained_elapsed": "dram_percent",
    "smsp__inst_executed.sum": "warp_instructions",
    "launch__registers_per_thread": "registers",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "occupancy_percent",
    "smsp__issue_active.avg.pct_of_peak_sustained_active": "issue_percent",
} | {f"smsp__average_warps_issue_stalled_{stall}_per_issue_active.ratio": stall for stall in STALLS}

HEADING = (
    "ncu: us, MB of DRAM traffic, % of DRAM's peak, registers, % occupancy, % issue slots, "
    "warp instructions for each lookup and each counted byte, top stalls"
)


def options(report: Path) -> list[str]:
    return [
        *("--clock-control", "none", "--profile-from-start", "off"),
        *("--kernel-name-base", "mangled", "--kernel-name", f"regex:{WATCHED_KERNELS}"),
        *("--metrics", ",".join(METRICS)),
        *("--csv", "--page", "raw", "--print-units", "base", "--log-file", str(report)),
    ]


def read_kernels(report: Path) -> list[Kernel]:
    """ncu's raw page, among its remarks, has a line of names, a line of units, and a line for each launch."""
    lines = report.read_text(errors="replace").splitlines() if report.exists() else []
    kernels = []
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        values = {key: (row.get(metric) or "").replace(",", "") for metric, key in METRICS.items()}
        if row.get("Kernel Name"):
            numbers = {key: float(value) for key, value in values.items() if value[:1].isdigit()}
            kernels.append({"name": row["Kernel Name"], **numbers})
    return kernels


def columns(entry: Entry, k: Kernel) -> str:
    dram_bytes = k["dram_read_bytes"] + k["dram_written_bytes"]
    per_lookup = f"{k['warp_instructions'] / entry['lookups']:.1f}" if entry["lookups"] else "-"
    stalled = sum(k[stall] for stall in STALLS) or 1
    stalls = (f"{s} {k[s] / stalled:.0%}" for s in sorted(STALLS, key=lambda s: -k[s])[:2])
    return (
        f"{short_name(k['name'])[:12]:<12} {k['ns'] / 1e3:6.1f} "
        f"{dram_bytes / 1e6:5.0f} {k['dram_percent']:3.0f} {k['registers']:3.0f} "
        f"{k['occupancy_percent']:3.0f} {k['issue_percent']:3.0f} {per_lookup:>5} "
        f"{k['warp_instructions'] / entry['bytes']:5.2f} {', '.join(stalls)}"
    )


PROFILERS = (
    Profiler(
        part="ncu",
        program="ncu",
        options=options,
        read_calls=lambda report: split_at_delays(read_kernels(report)),
        counters=METRICS.values(),
        heading=HEADING,
        columns=columns,
    ),
)
