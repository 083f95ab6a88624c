"""Readings that stand apart from all the others, and so must not shape the levels."""

from dataclasses import dataclass

import numpy as np

from fasteeinfer.measurement.sample import Mask, Sample
from fasteeinfer.measurement.suspects import FEW, MISSING_CODES
from fasteeinfer.utils.logspace import Floats

LEAST_READINGS = 8  # among fewer, none stands apart
WIDE_GAP = 0.3  # as a share of the other readings' range; more in a short series


@dataclass(frozen=True, eq=False)
class Isolated:
    """Masks [component, row] of the readings beyond a wide gap."""

    strays: Mask  # alone, or a code for "missing"
    groups: Mask  # either a rare level, or the same mistake made again


def isolated(sample: Sample) -> Isolated:
    """Found from the order of the readings, since a fitted level would be drawn to them."""
    scaled = sample.model.even_scale(sample.readings, sample.depth)
    scaled = np.where(np.isfinite(scaled) & (sample.model.tail_shares > 0)[:, None], scaled, np.nan)
    strays = _missing_codes(scaled)
    groups = np.zeros(scaled.shape, bool)
    scaled[strays] = np.nan
    ordered = np.sort(scaled)
    count = (~np.isnan(scaled)).sum(axis=1)[:, None]
    few = np.maximum(np.ceil(FEW * count), 2).astype(np.intp)
    inwards = np.arange(few.max() + 1)
    each = np.arange(len(scaled))[:, None]
    lowest = ordered[each, np.minimum(inwards, ordered.shape[1] - 1)]
    highest = ordered[each, np.maximum(count - 1 - inwards, 0)]
    least_gap = np.maximum(WIDE_GAP, 3 / np.sqrt(count + 1))
    for sign, ends, others in ((1, highest, lowest), (-1, -lowest, -highest)):
        gaps = ends[:, :-1] - ends[:, 1:]
        wide = gaps > least_gap * (ends[:, 1:] - others[each, few])
        wide &= (inwards[:-1] < few) & (count >= LEAST_READINGS)
        for component in np.flatnonzero(wide.any(axis=1)):
            last = np.flatnonzero(wide[component])[-1]
            end = ends[component]
            readings = sign * scaled[component]
            first = int(last > 1 and wide[component, 0])  # a stray may lie beyond a group
            together = last > 1 or (last == 1 and gaps[component, 0] < gaps[component, 1])
            (groups if together else strays)[component] |= readings >= end[last]
            strays[component] |= readings > end[first]
    if sample.labels is not None:  # a known state vouches for a rare level, but not for a stray's value
        groups &= sample.labels < 0
    return Isolated(strays, groups & ~strays)


def _missing_codes(scaled: Floats) -> Mask:
    """Every -999, or the like, that lies far below the other readings, however many there are."""
    codes = np.zeros(scaled.shape, bool)
    for component, lowest in enumerate(np.fmin.reduce(scaled, axis=1).tolist()):
        if lowest in MISSING_CODES:
            others = scaled[component, scaled[component] > lowest]
            if others.size and others.min() - lowest > WIDE_GAP * np.ptp(others):
                codes[component] = scaled[component] == lowest
    return codes
