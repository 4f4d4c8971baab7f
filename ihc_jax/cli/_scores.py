"""Predictions scored in words, for ``fit`` and ``predict``."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..study.engine import score


def class_scores(truth: ArrayLike, predicted: ArrayLike) -> str:
    both = [np.asarray(labels, object) for labels in (truth, predicted)]
    codes, classes = pd.factorize(np.concatenate(both))
    true, found = np.split(codes, 2)
    f_score, macro_f1, accuracy = 100 * score(true, found, len(classes), all_count=True)
    return f"accuracy {accuracy:.1f}%, F-score {f_score:.1f}%, macro F1 {macro_f1:.1f}%"


def number_scores(truth: ArrayLike, predicted: ArrayLike) -> str:
    errors = np.asarray(truth, float) - np.asarray(predicted, float)
    squared, absolute = (
        np.format_float_positional(size, 4, fractional=False, trim="-")
        for size in (np.sqrt(np.mean(errors**2)), np.mean(abs(errors)))
    )
    return f"root mean squared error {squared}, mean absolute error {absolute}"


def covered(truth: ArrayLike, answers: pd.DataFrame, coverage: float) -> str:
    """Say how many targets lie within their intervals, if the answers have any."""
    if "lower" not in answers:
        return ""
    if np.isinf(answers["upper"]).any():
        return f" There are too few training rows or groups for {100 * coverage:g}% intervals."
    inside = (answers["lower"] <= np.asarray(truth)) & (answers["upper"] >= np.asarray(truth))
    return f" The {100 * coverage:g}% intervals hold {inside.mean():.1%} of them."
