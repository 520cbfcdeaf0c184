"""Tools for the benchmarks: a page of charts, a comparison of two runs, and a check of what is timed."""
