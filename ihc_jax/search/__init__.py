"""Exact search: filter, refine and decide, on the host or on any devices, and the tie band."""
