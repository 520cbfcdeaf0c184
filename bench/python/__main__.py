"""Times kern's Python package beside NumPy, eager PyTorch and torch.compile."""

import sys
from pathlib import Path

# For the benchmark report's types, and the Zipf indices of the GPU kit.
sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("", "gpu")]

if __name__ == "__main__":
    from allocator import spare_page_faults

    spare_page_faults()  # before PyTorch loads

    from command import main
    from report.results import run_tool

    run_tool("bench-python", lambda: main(sys.argv[1:]))
