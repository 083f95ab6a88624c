"""What a large Boolean network leaves out: its measurement parameters and its timing, from sampled paths."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import WORTH_EXACT, Data, Request
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.measurement.families import mixture_log_densities
from fasteeinfer.measurement.fitting import DECISIVE_GAIN, GAIN_OVER_ONE_LEVEL, MIXTURE_ROWS, ROW_OF
from fasteeinfer.models.boolean.model import BooleanModel, require_network
from fasteeinfer.models.boolean.rules import LANES
from fasteeinfer.utils import (
    NOTABLE,
    DeclinedError,
    Floats,
    Tick,
    descending,
    duration,
    log_sum,
    over_ranges,
    shares,
)

from .path_layout import Chances, Layout, Parameters, timing_prior, walk_seconds
from .walkers import Sweeper, Walkers

# The measurement parameters that a problem leaves out, sampled with the network.


@dataclass(frozen=True)
class LevelSampler:
    """It passes them around as tables [walker, parameter, component]. The warm-up uses the pilot's."""

    given: Measurement
    alike: bool  # as in `Measurement.fit`

    def draw(self, layout: Layout, walkers: Walkers, lane: int, rng: Generator) -> Floats:
        """One walker's, given its own path."""
        path = walkers.states[:, layout.sampled].T >> lane & 1
        drawn = self.given.redrawn(layout.data, path.astype(np.uint8), self.alike, rng)
        return np.array(list(drawn.values.values()))

    def redraw(self, sweeper: Sweeper, tables: Floats, lane: int, rng: Generator) -> None:
        """A Gibbs step. A shift of 0 stands for a draw below 0, which the prior rejects."""
        layout = sweeper.layout
        drawn = self.draw(layout, sweeper.now, lane, rng)
        np.copyto(tables[lane], drawn, where="shift" not in self.given.values or drawn[ROW_OF["shift"]] > 0)
        layout.read_in(lane, with_levels(layout.problem, tables[lane]))


def with_levels(problem: BooleanModel, table: Floats) -> BooleanModel:
    """Those that were given stay as they are, to the last bit."""
    observation = problem.observation
    values = {
        name: np.where(observation.estimated[name], row, stated)
        for (name, stated), row in zip(observation.values.items(), table, strict=True)
    }
    twin = copy(problem)  # `with_parameters` would write them out, which takes longer than using them
    twin.observation = replace(observation, values=values)
    return twin


# What short runs settle before the search: the measurement parameters, and which timings are worth sampling.
# Paths with different numbers of substeps cannot be turned into one another. So those are compared by the
# evidence that a filter with independent components finds, under rules that were sampled with each.

SWEEPS = 30
ROUNDS = 8
THINNING = 3  # sweeps, after which a path is much like a new draw
GREEDY = 0.9  # a warmth at which the paths are cold, but moves are still the warm-up's
FILTERED = 4  # walkers, for each timing
FEWEST_ROWS = 30  # that timings are compared on


class _Trial:
    """Cooled walkers with one number of substeps."""

    def __init__(self, problem: BooleanModel, data: Data, prior: Chances, substeps: int, seed: int) -> None:
        self.problem = problem
        self._prior = prior
        self._rng = rng = np.random.default_rng([seed % 2**64, substeps])
        self._layout = layout = Layout(problem, data, substeps)
        self._sweeper = Sweeper.start(layout, Parameters(layout, prior), rng)
        self._sweeper.anneal(SWEEPS, rng)

    def log_evidence(self) -> float:
        """Paths with no inertia cool slowly, so each timing tries the rules and noise of several walkers."""
        sweeper = self._sweeper
        parameters = sweeper.parameters
        own = sweeper.now.point
        lanes = descending(sweeper.log_fits())[:: LANES // FILTERED]
        scores = []
        for number, timing in enumerate(parameters.timings):
            sweeper.now.point = parameters.point(parameters.level[own], number)
            sweeper.set_laws(0.0, self._rng)
            scores += [sweeper.filtered(lane)[0] + np.log(self._prior[timing] / FILTERED) for lane in lanes]
        sweeper.now.point = own
        return log_sum(np.array(scores)) + self._layout.log_density_off

    def timing_shares(self) -> Chances:
        """Of the walkers. If they differ, they get longer to drift from their first inertias."""
        sweeper = self._sweeper
        parameters = sweeper.parameters
        for number in range(SWEEPS):
            if np.ptp(parameters.timing[sweeper.now.point]):
                sweeper.sweep(number, self._rng, warmth=GREEDY)
        taken = parameters.timing[sweeper.now.point].tolist()
        return {timing: taken.count(number) / LANES for number, timing in enumerate(parameters.timings)}

    def refit(self, given: BooleanModel, alike: bool) -> None:
        """Monte Carlo EM for the measurement parameters that `given` leaves out."""
        for _ in range(ROUNDS):
            on = self._sweeper.mean_states(THINNING, self._rng, GREEDY)
            self.problem = given.with_parameters({}, given.observation.fit(self._layout.data, on, alike))
            self._layout.read([self.problem])


def pilot(request: Request, tick: Tick) -> tuple[BooleanModel, Chances, LevelSampler | None]:
    """The problem with measurement parameters to start from, the timings' chances, and a levels' sampler."""
    job = request.job
    data = job.data
    given = require_network(job.problem)
    observation = given.observation
    budget = request.budget.share(0.3, 0.3)
    first = given.with_parameters({}, observation.fit(data))
    prior = timing_prior(given, job.method)
    chances = _timing_chances(first, request, prior, budget.left / 2) if len(prior) > 1 else prior
    tick(0.5)
    if observation.complete:
        return first, chances, None
    best = max(chances, key=chances.__getitem__)
    if 2 * (SWEEPS + ROUNDS * THINNING) * walk_seconds(given, len(data) * best.substeps) > budget.left:
        return first, chances, LevelSampler(observation, False)

    def refined(alike: bool) -> tuple[float, BooleanModel, bool]:
        start = given.with_parameters({}, observation.fit(data, alike=alike))
        trial = _Trial(start, data, {best: 1.0}, best.substeps, job.seed)
        trial.refit(given, alike)
        return trial.log_evidence(), trial.problem, alike

    log_evidence, problem, alike = refined(False)
    # Levels that overlap, or of which one is rare, may show only through the network.
    if first.observation.flat and (shared := refined(True))[0] > log_evidence + GAIN_OVER_ONE_LEVEL:
        log_evidence, problem, alike = shared
    if flat := _with_one_level(given, data):
        # The readings' own mixture fits how often each component is on, which gains a little by chance.
        is_plain = _gain(first, _mixture_evidence(first, data), flat, data) > len(given.components)
        if not is_plain and _gain(problem, log_evidence, flat, data) < 0:
            return flat, _normalised(prior), None
    return problem, chances, LevelSampler(observation, alike)


def _with_one_level(given: BooleanModel, data: Data) -> BooleanModel | None:
    """With every component flat; None if the problem says that some are not."""
    if not np.isnan(given.observation.values.get("shift", 0.0)).all() or data.labels is not None:
        return None
    measured = np.compress(~np.isnan(data.values).all(0), given.components).tolist()
    fitted = given.observation.fit(data, np.full(data.values.shape, 0.5))
    return given.with_parameters({}, replace(fitted, flat=tuple(measured)))


def _gain(problem: BooleanModel, log_evidence: float, flat: BooleanModel, data: Data) -> float:
    """Over one level for each component, less what noise alone would give to a search for two."""
    shifts = problem.observation.values["shift"]
    by_chance = DECISIVE_GAIN + GAIN_OVER_ONE_LEVEL * len(set(shifts[shifts > 0]))
    return log_evidence - _mixture_evidence(flat, data) - by_chance


def _mixture_evidence(problem: BooleanModel, data: Data) -> float:
    return mixture_log_densities(problem.observation, data, ~np.isnan(data.values)).sum()


def _timing_chances(problem: BooleanModel, request: Request, prior: Chances, seconds: float) -> Chances:
    """From as many rows as fit in `seconds`."""
    job = request.job
    counts = list(by_substeps(prior))
    per_row = SWEEPS * sum(counts) * walk_seconds(problem, MIXTURE_ROWS) / MIXTURE_ROWS
    if FEWEST_ROWS * per_row > request.budget.share(0.5, 0.5).left:
        raise DeclinedError(
            f"{problem.name}: comparing its timings would take {duration(FEWEST_ROWS * per_row)}: "
            "allow more `seconds`, or state the timing, as with [network] inertia = 0"
        )
    some = job.data.stretches(int(np.clip(min(seconds, WORTH_EXACT) / per_row, FEWEST_ROWS, MIXTURE_ROWS)))[0]
    problem = problem if some is job.data else problem.with_any_start()
    counts = counts[::3] + [count for count in counts if count not in counts[::3]]  # halves of equal work

    def compare(first: int, last: int) -> dict[_Trial, float]:
        trials = (_Trial(problem, some, prior, each, job.seed) for each in counts[first:last])
        return {trial: trial.log_evidence() for trial in trials}

    found = dict(pair for part in over_ranges(compare, len(counts), request.threads) for pair in part.items())
    totals = shares(np.nan_to_num(list(found.values()), nan=-1e300))[0].tolist()
    chances = {
        timing: total * share
        for trial, total in zip(found, totals, strict=True)
        if total >= NOTABLE
        for timing, share in trial.timing_shares().items()
    }
    return _normalised({timing: chances[timing] for timing in prior if timing in chances})


def _normalised(chances: Chances) -> Chances:
    return {timing: chance / sum(chances.values()) for timing, chance in chances.items()}


def by_substeps(chances: Chances) -> dict[int, float]:
    counts = sorted({timing.substeps for timing in chances})
    return {count: sum(p for timing, p in chances.items() if timing.substeps == count) for count in counts}
