"""Benchmarks. Run one as ``python -m benchmarks.<topic>``, or all with ``make bench``."""
