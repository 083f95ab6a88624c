"""Sums of probabilities that are held as logarithms. Unlike SciPy's, these cost nothing to import."""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from .annotations import Floats, Indices
from .validation import whole_number

OVERWHELMING = 30.0  # log-odds, beside which the alternative adds nothing to a sum
NOTABLE = 0.02  # the least probability at which an alternative is followed up
ROUNDING = 1e-7  # numbers near 1 that are closer than this are taken to be equal
_LOWEST = -np.finfo(float).max


def log(probabilities: ArrayLike) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def shares(logs: Floats, axis: int = 0) -> tuple[Floats, Any]:
    """Each term's share of the sum along an axis (all 0 if the sum is), and the sum's logarithm."""
    top = logs.max(axis, keepdims=True, initial=_LOWEST)
    terms = np.exp(logs - top)
    total = terms.sum(axis, keepdims=True)
    terms /= np.maximum(total, 1.0)
    return terms, (log(total) + top).squeeze(axis)[()]


def log_sum(logs: Floats, axis: int = 0) -> Any:
    return shares(logs, axis)[1]


def log_sum_by(groups: NDArray[np.integer], logs: Floats, count: int) -> Floats:
    """The log of each group's sum."""
    top = np.full(count, _LOWEST)
    np.maximum.at(top, groups, logs)
    return log(np.bincount(groups, np.exp(logs - top[groups]), count)) + top


def descending(values: ArrayLike) -> Indices:
    """The order from the largest down. Ties keep theirs."""
    return np.negative(values).argsort(kind="stable")


def generator(seed: int) -> Generator:
    """From a user's seed."""
    return np.random.default_rng(whole_number(seed, 0, "seed"))


def draw_indices(weights: ArrayLike, rng: Generator) -> NDArray[np.intp]:
    """An index along the last axis for each row of weights, which need not sum to 1."""
    sums = np.cumsum(weights, -1)
    return np.asarray((sums <= rng.random((*sums.shape[:-1], 1)) * sums[..., -1:]).sum(-1))
