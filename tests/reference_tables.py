"""A table with categories and gaps, and its preparation by scikit-learn's own parts."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder


def mixed_table(n=60):
    """Return a table in which one category, and the largest size, occur in one row only."""
    rng = np.random.default_rng(0)
    y = pd.Series(np.array(["elm", "oak", "yew"])[np.arange(n) % 3], name="kind")
    size = rng.normal(size=n) + (y == "oak")
    size[[3, 17, 40]], size[5] = np.nan, 9
    soil = rng.choice(["clay", "sand", "peat", None], n, p=[0.55, 0.2, 0.15, 0.1])
    soil[8] = "chalk"
    columns = {
        "size": size,
        "age": rng.normal(50, 10, n) + 15 * (y == "yew"),
        "soil": pd.Categorical(soil),
        "shade": pd.Categorical(rng.choice(["no", "yes"], n)),
    }
    return pd.DataFrame(columns), y


def preparation():
    encoder = OneHotEncoder(drop="if_binary", handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (SimpleImputer(strategy="median"), ["size", "age"]),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), encoder), ["soil", "shade"]),
    )
    return make_pipeline(columns, MinMaxScaler((-1, 1)))
