"""A table with categories and gaps, and its preparation by scikit-learn's own parts."""

import numpy as np
import pandas as pd
from scipy.special import expit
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


def raw_table(n, seed=0):
    """Return a table as a business keeps it, labels, and each row's true chance of a yes."""
    rng = np.random.default_rng(seed)
    income, region = rng.lognormal(10, 1, n), rng.choice(["north", "south", "east"], n)
    unknown = rng.random(n) < 0.2
    odds = np.where(unknown, -2, 2 * (np.log(income) - 10)) + 2 * (region == "east")
    columns = {
        "income": np.where(unknown, np.nan, income),
        "region": np.where(rng.random(n) < 0.03, None, region),
        "noise": rng.normal(size=n) * 1e-6,
        "member": rng.random(n) < 0.5,
        "constant": 7,
    }
    return pd.DataFrame(columns), np.where(rng.random(n) < expit(odds), "yes", "no"), expit(odds)
