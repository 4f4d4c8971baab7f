"""Looking a table over before a study. :func:`ihc_jax.read_table` reads one from a file."""

from .findings import Account, account

__all__ = ["Account", "account"]
