"""Whole scripts, timed from starting Python to the result. Run `python -m benchmarks.scripts`."""
