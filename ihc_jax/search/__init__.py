"""Exact search: one tiled pass over stored rows, on one device or many."""

from ihc_jax.search._neighbours import nearest, pairwise

__all__ = ["nearest", "pairwise"]
