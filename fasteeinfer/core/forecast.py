"""Each reading's surprise, beside that of readings drawn from the forecast made just before it.

A surprise, -log p(reading | the past), has two parts. The first is how oddly the reading sits among the
levels that the hidden states give; the second is how badly the forecast chose among those levels.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fasteeinfer.utils import Floats, Indices, log_sum

from .data import Data

LEVELS, DYNAMICS = range(2)
DRAWS = 40_000, 32, 1024  # in all, and the least and most for a row
AT_ONCE = 1 << 20  # densities
LARGEST = 1e6  # stands for the surprise of an impossible reading


class Forecast(NamedTuple):
    """Each [part, row, subject], and 0 where there is no reading."""

    excess: Floats  # the surprise, less its expectation
    variance: Floats
    third_moment: Floats


def moments(observed: Floats | float, drawn: Floats, weights: Floats | float, axis: int) -> Forecast:
    """Of surprises `drawn` with these weights along an axis."""
    mean = (weights * drawn).sum(axis, keepdims=True)
    spread = drawn - mean
    squares = weights * spread * spread
    return Forecast(observed - mean.squeeze(axis), squares.sum(axis), (squares * spread).sum(axis))


def surprise_parts(densities: Floats, log_chances: Floats) -> Floats:
    """The two parts of the surprise, from log densities and log probabilities [level, ...]."""
    levels = np.minimum(-log_sum(densities), LARGEST)
    return np.array([levels, np.minimum(-log_sum(densities + log_chances), LARGEST) - levels])


def stretches(rows: int, each: int) -> Iterator[slice]:
    size = max(1, AT_ONCE // each)
    return (slice(first, first + size) for first in range(0, rows, size))


def time_numbers(data: Data) -> Indices:
    """[row]: how many distinct times its trajectory has had so far. A step with no sample adds none."""
    is_new = np.diff(data.times, prepend=np.nan) != 0
    is_new[data.firsts] = True
    counts = np.append(0, (is_new & data.sampled).cumsum())
    return counts[1:] - counts[data.starts[data.owners]]


def draws_per_row(rows: int) -> int:
    return int(np.clip(DRAWS[0] // rows, *DRAWS[1:])) // 2 * 2
