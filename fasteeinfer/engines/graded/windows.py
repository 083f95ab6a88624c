"""When a push that nobody recorded began and ended, as steps since the start.

The trajectories probably share both times, but each may have its own.
"""

from functools import cached_property

import numpy as np
from numpy.random import Generator

import fasteeinfer._graded as _graded
from fasteeinfer.models.graded.scale import column_means
from fasteeinfer.utils import Floats, Indices

from .timeline import Timeline, spaced

MOST_TIMES, MOST_SCANNED = 512, 48
MOST_SCANNED_COMPONENTS = 200
PUSHED_SHARE = 0.2  # of the components, for the first scan


class Windows:
    """A window is [trajectory, begin or end], as indices into `times`. It may be empty."""

    def __init__(self, timeline: Timeline, levels: Floats) -> None:
        """`levels` [component, row] are rough, and NaN where there is no reading."""
        self._timeline = timeline
        self._levels = levels[spaced(len(levels), MOST_SCANNED_COMPONENTS)].T
        times = np.unique(timeline.clock)
        self.times = times[spaced(len(times), MOST_TIMES)]
        count = len(self.times)
        passed = [
            np.searchsorted(own, self.times, "right")
            for own in np.split(timeline.clock, timeline.starts[1:-1])
        ]
        # [trajectory, time]: the first row after it
        self.rows = timeline.firsts[:, None] + np.array(passed, np.longlong)
        # A push may well act from the start, or until the end.
        self.log_prior = np.log(0.5 / count + 0.5 * (np.arange(count) == [[0], [count - 1]]))

    def _totals(self, by_row: Floats) -> Floats:
        """[trajectory, time]: running sums over the rows."""
        return np.concatenate([[0], by_row.cumsum()])[self.rows]

    @cached_property
    def _scan(self) -> tuple[Indices, Floats]:
        """Windows [option, 2], and [trajectory, option] the evidence for each from the readings alone."""
        now = np.where(self._timeline.continues[:, None], self._levels, np.nan)
        before = np.roll(self._levels, 1, 0)
        kept = column_means(now * before) / (column_means(before * before) + 1e-12)
        errors = (now - kept.clip(0, 0.7) * before).T
        errors = errors - np.ma.median(np.ma.masked_invalid(errors), 1).filled(0)[:, None]
        errors /= np.sqrt(column_means(errors.T**2) + 1e-12)[:, None]
        scanned = spaced(len(self.times), MOST_SCANNED)
        begin, end = scanned[np.array(np.triu_indices(len(scanned)))]
        evidence = np.zeros((len(self.rows), len(begin)))
        for each in errors:
            totals = np.array([self._totals(np.nan_to_num(each)), self._totals(~np.isnan(each))])
            total, count = totals[..., end] - totals[..., begin]
            log_factor = 0.5 * (total**2 / (count + 1) - np.log1p(count))
            evidence += np.logaddexp(np.log1p(-PUSHED_SHARE), np.log(PUSHED_SHARE) + log_factor)
        return np.stack([begin, end], 1), evidence

    def start(self, rng: Generator) -> Indices:
        options, evidence = self._scan
        log_prior = self.log_prior[0, options[:, 0]] + self.log_prior[1, options[:, 1]]
        chosen = np.empty(len(evidence), np.longlong)
        _graded.draw_shared(_graded.Random(rng.bit_generator.random_raw()), evidence, log_prior, chosen)
        return options[chosen].astype(np.longlong)
