"""The noise and the inertia, which each walker draws for itself from a grid of *points*."""

from collections.abc import Mapping
from itertools import product

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fasteeinfer.core.method import Method
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.paths.layout import Layout
from fasteeinfer.models.boolean.dynamics import NOISE_SPREAD, USUAL_NOISE, noise_axis, shared_axes, timing_of
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.models.boolean.timing import PAPER, Timing
from fasteeinfer.utils.logspace import Floats, draw_indices, log, shares

NOISE_GRID = np.geomspace(1e-4, 0.45, 400)
INERTIA_GRID, MARGIN = np.r_[0.001, 0.002, 0.005, np.arange(1, 100) / 100], 0.075


def timing_prior(problem: BooleanModel, method: Method) -> dict[Timing, float]:
    """Of the timings that the problem states, and of those that it leaves out if the method infers them."""
    listed = {problem.unknowns[axis].kind: problem.unknowns[axis] for axis in shared_axes(problem)}
    averaged = not method.is_literal
    prior: dict[Timing, float] = {}
    for stated, (changes, chance) in product(
        problem.timings, (averaged and problem.open_timings) or [({}, 1.0)]
    ):
        timing = _filled(stated, changes)
        for kind in set(listed) & set(PAPER._fields):
            chance *= listed[kind].prior[listed[kind].values.index(getattr(timing, kind))]
        if chance:
            prior[timing] = chance
    return dict(sorted(prior.items(), key=lambda item: item[0][::-1]))


def _filled(timing: Timing, option: Mapping[str, float]) -> Timing:
    return Timing(option.get("inertia", timing.inertia), int(option.get("substeps", timing.substeps)))


def likely_options(
    problem: BooleanModel, chances: Mapping[Timing, float]
) -> list[tuple[dict[str, float], float]]:
    """The ways to fill in what the problem leaves out of its timing, the likeliest first."""
    options = (
        (dict(option), sum([p for timing, p in chances.items() if _filled(timing, option) == timing], 0.0))
        for option, _ in problem.open_timings
    )
    return sorted((pair for pair in options if pair[1]), key=lambda pair: -pair[1])


def _inertia_grid(named: Floats, prior: Floats) -> tuple[Floats, Floats]:
    """Finer steps between the inertias that the prior names, and their own prior.

    Paths adapt to the inertia that they were drawn with, so a walker could not jump from one to the next.
    """
    slow = named > 0
    if not slow.any():
        return named, prior
    grid = INERTIA_GRID[np.abs(INERTIA_GRID - INERTIA_GRID.clip(named.min(), named.max())) < MARGIN]
    nearest = np.abs(grid[:, None] - named[slow]).argmin(1)
    mass = np.gradient(grid) * np.minimum(1, grid / named[slow].min())  # little competes with none at all
    mass *= (prior[slow] / np.bincount(nearest, mass))[nearest]
    return np.r_[named[~slow], grid], np.r_[prior[~slow], mass]


class Parameters:
    """For one number of substeps. Walkers start from each timing with the chances `first`."""

    def __init__(self, layout: Layout, prior: Mapping[Timing, float], first: Mapping[Timing, float]) -> None:
        self._problem = problem = layout.problem
        self.timings = [timing for timing in prior if timing.substeps == layout.substeps]
        self.levels = levels = np.array(problem.noise_levels or NOISE_GRID)
        if not problem.noise_levels:
            log_noise = -0.5 * (np.log(levels / USUAL_NOISE) / NOISE_SPREAD) ** 2
        else:
            log_noise = log(
                np.array([1.0] if (axis := noise_axis(problem)) is None else problem.unknowns[axis].prior)
            )
        named, chances = np.array([(timing.inertia, prior[timing]) for timing in self.timings]).T
        is_left_out = len(prior) > len(problem.timings)
        inertias, chances = _inertia_grid(named, chances) if is_left_out else (named, chances)
        self._points = np.arange(len(levels) * len(inertias)).reshape(len(levels), -1)
        self.level, self._inertia = np.divmod(self._points.ravel(), len(inertias))
        distances = np.abs(inertias[:, None] - named)
        self.timing, self._named = distances.argmin(1)[self._inertia], distances.argmin(0)
        self.values, self.size = np.array([levels[self.level], inertias[self._inertia]]), len(self.level)
        self._log_prior = log_noise[self.level] + np.log(chances)[self._inertia]
        self._first = np.array([first.get(timing, 0.0) for timing in self.timings])
        self._first_level = shares(log_noise if problem.noise_levels else 10 * log_noise)[0]
        misses = layout.misses(self.values)[:2]
        self._logs = np.maximum(log(np.stack([1 - misses, misses], 2)), -1e6).reshape(8, -1).T.copy()
        self.inert = bool(inertias.any())

    def point(self, level: NDArray[np.integer] | int, timing: NDArray[np.integer] | int) -> NDArray[np.int64]:
        """Of these among the `levels` and the `timings`."""
        return np.asarray(self._points[level, self._named[timing]], np.int64)

    def start(self, settings: Settings, rng: Generator) -> NDArray[np.int64]:
        count = len(settings)
        timing = self._first.cumsum()[:-1].searchsorted((np.arange(count) + 0.5) / count * self._first.sum())
        level = draw_indices(np.tile(self._first_level, (count, 1)), rng)
        if (axis := noise_axis(self._problem)) is not None:
            level = settings[:, axis].astype(np.intp)
        self.write(point := self.point(level, timing), settings)
        return point

    def redraw(
        self, counts: NDArray[np.integer], point: NDArray[np.int64], rng: Generator
    ) -> NDArray[np.int64]:
        """Given `Paths.count_misses` of the two laws that depend on it. A random order is reversible."""
        tallies = counts.reshape(8, -1).T.astype(float)
        for axis in rng.permutation(np.flatnonzero(np.array(self._points.shape) > 1)):
            options = self._points[self.level[point]] if axis else self._points.T[self._inertia[point]]
            logs = np.einsum("wpk,wk->wp", self._logs[options], tallies) + self._log_prior[options]
            point = options[np.arange(len(point)), draw_indices(shares(logs.T)[0].T, rng)]
        return point

    def points_of(self, settings: Settings) -> NDArray[np.int64]:
        """The inverse of `write`, for a problem that leaves nothing out."""
        axis = noise_axis(self._problem)
        timings = np.array([self.timings.index(timing_of(self._problem, row)) for row in settings], np.int64)
        return self.point(0 if axis is None else settings[:, axis], timings)

    def write(self, point: NDArray[np.integer], settings: Settings) -> None:
        """Where the noise or the timing is one of the problem's unknowns, keeps its setting in step."""
        for axis in shared_axes(self._problem):
            if (unknown := self._problem.unknowns[axis]).kind == "noise":
                settings[:, axis] = self.level[point]
            else:
                places = [unknown.values.index(getattr(timing, unknown.kind)) for timing in self.timings]
                settings[:, axis] = np.array(places)[self.timing[point]]
