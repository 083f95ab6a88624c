"""What a large Boolean network leaves out: its measurement parameters and its timing, from sampled paths."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fasteeinfer.core.data import Data
from fasteeinfer.core.job import Job
from fasteeinfer.engines.shared.path_layout import Layout, Parameters, walk_seconds
from fasteeinfer.engines.shared.walkers import Sweeper, Walkers, anneal, shares_on, unpacked
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.measurement.families import build_measurement, faults, mixture_log_densities
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.models.boolean.rules import LANES
from fasteeinfer.models.boolean.timing import Timing
from fasteeinfer.utils.budget import Budget
from fasteeinfer.utils.errors import DeclinedError
from fasteeinfer.utils.formatting import duration
from fasteeinfer.utils.logspace import Floats, log_sum, shares
from fasteeinfer.utils.progress import Tick
from fasteeinfer.utils.resources import over_ranges

# The measurement parameters that a problem leaves out, sampled with the network.
# Their prior is flat and wide, about the pilot's estimates: on a log scale, but for the two levels.

LEVELS_EVERY = 3  # sweeps of the warm-up
PRIOR_WIDTH = 3.0  # either way: in logs, or in units of the shift plus the sd


@dataclass(frozen=True)
class LevelSampler:
    """It passes them around as tables [walker, parameter, component]. In the warm-up, all share one."""

    given: Measurement
    alike: bool  # as in `Measurement.fit`

    def to_dict(self) -> dict[str, Any]:
        return {"observation": self.given.to_table(), "alike": self.alike}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], components: tuple[str, ...]) -> "LevelSampler":
        return cls(build_measurement(stored["observation"], components), stored["alike"])

    def fitted(self, layout: Layout, walkers: Walkers) -> Floats:
        on = shares_on(walkers.states[:, layout.sampled].T)
        return table_of(self.given.fit(layout.data, on, self.alike))[None]

    def scattered(self, layout: Layout, walkers: Walkers, rng: Generator) -> Floats:
        """A start for each walker, given its own path."""
        paths = unpacked(walkers.states[:, layout.sampled]).T
        tables = [table_of(self.given.redrawn(layout.data, path, self.alike, rng)) for path in paths]
        return np.clip(tables, *_prior_bounds(layout.problem.observation))


def _is_level(observation: Measurement) -> NDArray[np.bool_]:
    return np.array([[name in ("baseline", "shift")] for name in observation.values])


def _prior_bounds(centre: Measurement) -> tuple[Floats, Floats]:
    table = table_of(centre)
    scale = centre.values.get("shift", 0) + centre.values.get("sd", 1)
    low, high = (
        np.where(_is_level(centre), table + width * scale, table * np.exp(width))
        for width in (-PRIOR_WIDTH, PRIOR_WIDTH)
    )
    return low, high


def redraw_levels(
    layout: Layout, states: NDArray[np.uint32], tables: Floats, lane: int, rng: Generator
) -> None:
    """One walker's Metropolis step, by differential evolution: along the difference between two others.

    So what is given stays put, and what components share stays shared. Given the path, a step of their own
    parameters is judged for each component, and a step of the shared ones for all together.
    """
    centre = layout.problem.observation
    one, other = tables[(lane + 1 + rng.choice(LANES - 1, 2, replace=False)) % LANES]
    moving = one != other
    is_shared = np.array([len(set(row[mask])) == 1 for row, mask in zip(one, moving, strict=True)])
    together = rng.random() * moving.any(1).sum() < is_shared.sum()
    moving &= (is_shared == together)[:, None]
    size = rng.uniform(0.2, 1.2)
    with np.errstate(all="ignore"):
        stepped = np.where(
            _is_level(centre), tables[lane] + size * (one - other), tables[lane] * (one / other) ** size
        )
        proposed = np.where(moving, stepped, tables[lane])
        problem = with_levels(layout.problem, proposed)
        log_odds, off = layout.weighed(problem)
    low, high = _prior_bounds(centre)
    allowed = ((low <= proposed) & (proposed <= high)).all(0) & ~np.any(
        [*faults(problem.observation.values).values()], 0
    )
    on = states[:, layout.sampled] >> np.uint32(lane) & 1
    before = layout.log_odds[:, layout.sampled, lane]
    gains = off - layout.log_densities_off[:, lane] + ((log_odds - before) * on).sum(1)
    gains[~allowed] = -np.inf
    accepted = gains.sum() > -rng.exponential() if together else gains > -rng.exponential(size=len(gains))
    accepted = np.flatnonzero(accepted & moving.any(0))
    tables[lane, :, accepted] = proposed.T[accepted]
    layout.log_odds[accepted[:, None], layout.sampled, lane] = log_odds[accepted]
    layout.log_densities_off[accepted, lane] = off[accepted]


def table_of(observation: Measurement) -> Floats:
    return np.array(list(observation.values.values()))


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
SWEEPS_PER_ROUND = 3
FILTERED = 4  # walkers, for each timing
CONVINCING = 2.3  # the gain at which the network may split what the readings alone left flat
BY_CHANCE = 8.0  # the gain that the best of many networks can find in noise
WORTH_SAMPLING = 0.02  # the chance of a number of substeps
# That timings are compared on.
FEWEST_ROWS = 30
MOST_ROWS = 2_000
USUAL_SECONDS = 20.0  # the most that comparing them should take


class _Trial:
    """Cooled walkers with one number of substeps."""

    def __init__(
        self, problem: BooleanModel, data: Data, prior: Mapping[Timing, float], substeps: int, seed: int
    ) -> None:
        self.problem = problem
        self._rng = np.random.default_rng([seed % 2**64, substeps])
        layout = Layout(problem, data, substeps)
        parameters = Parameters(layout, prior, dict.fromkeys(prior, 1.0))
        self._sweeper = Sweeper.start(layout, parameters, problem.draw_settings(LANES, self._rng), self._rng)
        anneal(self._sweeper, SWEEPS, self._rng)

    def log_evidence(self) -> dict[Timing, float]:
        """Paths with no inertia cool slowly, so each timing tries the rules and noise of several walkers."""
        sweeper = self._sweeper
        parameters = self._sweeper.parameters
        found = {}
        own = sweeper.now.point
        lanes = np.argsort(-sweeper.log_fits(), kind="stable")[:: LANES // FILTERED]
        for number, timing in enumerate(parameters.timings):
            sweeper.now.point = parameters.point(parameters.level[own], number)
            sweeper.set_laws(0.0, self._rng)
            scores = np.array([sweeper.filtered(lane)[0] for lane in lanes])
            found[timing] = (
                float(log_sum(scores) - np.log(len(scores))) + sweeper.layout.log_densities_off.sum()
            )
        sweeper.now.point = own
        return found

    def timing_shares(self) -> dict[Timing, float]:
        """Of the walkers. If they differ, they get longer to drift from their first inertias."""
        sweeper = self._sweeper
        parameters = self._sweeper.parameters
        for number in range(SWEEPS):
            if np.ptp(parameters.timing[sweeper.now.point]):
                sweeper.sweep(number, self._rng, warmth=0.9)
        counts = np.bincount(parameters.timing[sweeper.now.point], minlength=len(parameters.timings))
        return dict(zip(parameters.timings, (counts / LANES).tolist(), strict=True))

    def refit(self, given: BooleanModel, alike: bool) -> float:
        """Monte Carlo EM for the measurement parameters that `given` leaves out. Returns the log evidence."""
        layout = self._sweeper.layout
        for _ in range(ROUNDS):
            on = np.zeros(layout.data.values.shape)
            for number in range(SWEEPS_PER_ROUND):
                self._sweeper.sweep(number, self._rng, warmth=0.9)
                on += shares_on(self._sweeper.now.states[:, layout.sampled]).T / SWEEPS_PER_ROUND
            self.problem = given.with_parameters({}, given.observation.fit(layout.data, on, alike))
            layout.read([self.problem])
        return max(self.log_evidence().values())


class Pilot(NamedTuple):
    problem: BooleanModel  # with measurement parameters to start from
    chances: dict[Timing, float]  # of the timings to start from
    levels: LevelSampler | None = None


def pilot(
    given: BooleanModel, job: Job, prior: Mapping[Timing, float], threads: int, budget: Budget, tick: Tick
) -> Pilot:
    data = job.data
    most_seconds = budget.share(0.5, 0.5).left
    budget = budget.share(0.3, 0.3)
    first = given.with_parameters({}, given.observation.fit(data))
    chances = dict(prior)
    if len(prior) > 1:
        chances = _timing_chances(
            first, job, prior, threads, min(USUAL_SECONDS, budget.left / 2), most_seconds
        )
    tick(0.5)
    if given.observation.complete:
        return Pilot(first, chances)
    best = max(chances, key=chances.__getitem__)
    alike = False
    seconds = (SWEEPS + ROUNDS * SWEEPS_PER_ROUND) * walk_seconds(given, len(data) * best.substeps)
    flat = _with_one_level(given, data)
    # The readings' own mixture fits how often each component is on, which gains a little by chance.
    is_plain = flat is None or _gain(first, _mixture_evidence(first, data), flat, data) > len(
        given.components
    )
    # Only the network can tell the error rates of readings that are 0 or 1.
    if (
        is_plain and not first.observation.flat and "shift" in first.observation.values
    ) or 2 * seconds > budget.left:
        return Pilot(first, chances, LevelSampler(given.observation, alike))
    # Levels that overlap, or of which one is rare, may show only through the network.
    trial = _Trial(first, data, {best: 1.0}, best.substeps, job.seed)
    log_evidence = trial.refit(given, alike=False)
    shared = given.with_parameters({}, given.observation.fit(data, alike=True))
    if shared.observation.flat != first.observation.flat:
        other = _Trial(shared, data, {best: 1.0}, best.substeps, job.seed)
        if (found := other.refit(given, alike=True)) > log_evidence + CONVINCING:
            trial = other
            log_evidence = found
            alike = True
    if flat is not None and not is_plain and _gain(trial.problem, log_evidence, flat, data) < 0:
        return Pilot(flat, _normalised(prior))
    return Pilot(trial.problem, chances, LevelSampler(given.observation, alike))


def _with_one_level(given: BooleanModel, data: Data) -> BooleanModel | None:
    """With every component flat; None if the problem says that some are not."""
    if not np.isnan(given.observation.values.get("shift", 0.0)).all() or data.labels is not None:
        return None
    measured = np.compress(~np.isnan(data.values).all(0), given.components).tolist()
    fitted = given.observation.fit(data, np.full(data.values.shape, 0.5))
    return given.with_parameters({}, replace(fitted, flat=tuple(measured)))


def _mixture_evidence(problem: BooleanModel, data: Data) -> float:
    return float(mixture_log_densities(problem.observation, data, ~np.isnan(data.values)).sum())


def _gain(problem: BooleanModel, log_evidence: float, flat: BooleanModel, data: Data) -> float:
    """Over one level for each component, less what noise alone would give to a search for two."""
    shifts = problem.observation.values["shift"]
    return (
        log_evidence - _mixture_evidence(flat, data) - BY_CHANCE - CONVINCING * len(set(shifts[shifts > 0]))
    )


def _timing_chances(
    problem: BooleanModel,
    job: Job,
    prior: Mapping[Timing, float],
    threads: int,
    seconds: float,
    most_seconds: float,
) -> dict[Timing, float]:
    """From as many rows as fit in `seconds`."""
    counts = sorted({timing.substeps for timing in prior})
    per_row = SWEEPS * sum(counts) * walk_seconds(problem, MOST_ROWS) / MOST_ROWS
    if FEWEST_ROWS * per_row > most_seconds:
        raise DeclinedError(
            f"{problem.name}: comparing its timings would take {duration(FEWEST_ROWS * per_row)}: "
            "allow more `seconds`, or state the timing, as with [network] inertia = 0"
        )
    some = job.data.stretches(int(np.clip(seconds / per_row, FEWEST_ROWS, MOST_ROWS)))[0]
    problem = problem if some is job.data else problem.with_any_start()
    counts = counts[::3] + [count for count in counts if count not in counts[::3]]  # halves of equal work

    def compare(first: int, last: int) -> list[tuple[_Trial, float]]:
        trials = (_Trial(problem, some, prior, each, job.seed) for each in counts[first:last])
        return [(trial, _averaged(trial.log_evidence(), prior)) for trial in trials]

    found = dict(pair for part in over_ranges(compare, len(counts), threads) for pair in part)
    totals = shares(np.nan_to_num(list(found.values()), nan=-1e300))[0].tolist()
    chances = {
        timing: total * share
        for trial, total in zip(found, totals, strict=True)
        if total >= WORTH_SAMPLING
        for timing, share in trial.timing_shares().items()
    }
    return _normalised({timing: chances[timing] for timing in prior if timing in chances})


def _averaged(log_evidence: Mapping[Timing, float], prior: Mapping[Timing, float]) -> float:
    return float(log_sum(np.array([each + np.log(prior[timing]) for timing, each in log_evidence.items()])))


def _normalised(chances: Mapping[Timing, float]) -> dict[Timing, float]:
    return {timing: chance / sum(chances.values()) for timing, chance in chances.items()}


def by_substeps(chances: Mapping[Timing, float]) -> dict[int, float]:
    counts = sorted({timing.substeps for timing in chances})
    return {count: sum(p for timing, p in chances.items() if timing.substeps == count) for count in counts}
