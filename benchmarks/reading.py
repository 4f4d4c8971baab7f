"""``read_table`` on clean CSV files, against ``pandas.read_csv``, which checks nothing."""

import functools
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import ihc_jax as ihc
from benchmarks.harness import race, save

SIZES = (60_000, 200_000)


def tables(rows: int) -> dict[str, pd.DataFrame]:
    """Return tables of 20 inputs and a label."""
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(size=(rows, 20))).add_prefix("x")
    text = {f"x{i}": rng.choice(["red", "dark green", "blue"], rows) for i in range(6)}
    mixed = numbers.round(3).assign(**text)
    found = {
        "17 digits": numbers,
        "4 decimals": numbers.round(4),
        "integers": (9 * numbers).astype(int),
        "text and gaps": mixed.mask(rng.random(mixed.shape) < 0.05),
    }
    labels = rng.choice(["elm", "oak", "yew"], rows)
    return {name: table.assign(kind=labels) for name, table in found.items()}


def main() -> None:
    logging.disable(logging.WARNING)
    records = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for rows in SIZES:
            for name, table in tables(rows).items():
                table.to_csv(path, index=False)
                sides = [functools.partial(ihc.read_table, path, "kind"), lambda: pd.read_csv(path)]
                numbers = sides[0]()[0].select_dtypes("number")
                assert numbers.equals(table[numbers.columns])
                ours, theirs = race(*sides, rounds=9, budget=5)
                record = {"rows": rows, "table": name, "ours": ours, "theirs": theirs}
                records.append(record | {"times": ours / theirs, "most": 4})
                print(records[-1], flush=True)
    save("reading", reading=records)


if __name__ == "__main__":
    main()
