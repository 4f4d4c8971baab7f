"""Users' own tables: reading them as they were saved, and looking them over before a study."""

from ihc_jax.tables._account import Account, account
from ihc_jax.tables._read import read_table

__all__ = ["Account", "account", "read_table"]
