"""Refuses an interpreter that the extension would crash. The package imports this module before any other."""

import sys

# A free-threaded Python loads an extension for the stable ABI, though it lays objects out differently.
if "t" in sys.abiflags:
    raise ImportError(
        "kern does not support free-threaded Python, even with the GIL enabled: use a standard build of "
        "Python. kern's calls release the GIL, so they run in parallel there too."
    )
