"""Reading a user's table: its column names and kinds, categories, labels and precision."""

from ihc_jax.schema._categories import as_columns as as_columns
from ihc_jax.schema._chunks import (
    empty_answer as empty_answer,
    read_chunk as read_chunk,
    stream_metric as stream_metric,
)
from ihc_jax.schema._splits import as_splits as as_splits
from ihc_jax.schema._validation import (
    all_or_nothing as all_or_nothing,
    categories_of as categories_of,
    encode_labels as encode_labels,
    fitted_metric as fitted_metric,
    for_table as for_table,
    precision as precision,
    query_rows as query_rows,
    training_rows as training_rows,
)
