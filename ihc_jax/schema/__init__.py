"""Reading a user's table: its column names and kinds, categories, labels and precision."""

from ihc_jax.schema._categories import (
    UNSEEN as UNSEEN,
    finder as finder,
    folded as folded,
    meaning as meaning,
)
from ihc_jax.schema._columns import as_table as as_table
from ihc_jax.schema._estimator import (
    Memo as Memo,
    adopt as adopt,
    lock_attributes as lock_attributes,
    read_only as read_only,
    reads as reads,
    schema_for as schema_for,
    updates as updates,
)
from ihc_jax.schema._rows import RowNames as RowNames
from ihc_jax.schema._schema import READING as READING, Schema as Schema
from ihc_jax.schema._splits import as_splits as as_splits
from ihc_jax.schema._targets import check_targets as check_targets
