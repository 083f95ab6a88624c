"""A Boolean problem and its data, laid out for sampling hidden paths."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import CHAINS, Data, Job, Method, Settings
from fasteeinfer.inference.lookahead import IMPOSSIBLE, AccountSampler
from fasteeinfer.inference.sampling import trace
from fasteeinfer.inference.sampling.chains import Pace
from fasteeinfer.measurement.fitting import CLEAR_READING
from fasteeinfer.models.boolean.circuit import Kind
from fasteeinfer.models.boolean.dynamics import (
    NOISE_SPREAD,
    USUAL_NOISE,
    Interventions,
    noise_axis,
    noisy,
    shared_axes,
    timing_of,
)
from fasteeinfer.models.boolean.lookahead import estimated_gates, fixed_input, look_ahead
from fasteeinfer.models.boolean.model import BooleanModel, require_network
from fasteeinfer.models.boolean.rules import FEW_TERMS, LANES
from fasteeinfer.models.boolean.timing import Timing
from fasteeinfer.utils import Floats, Indices, Int32s, Integers, draw_indices, log, require_memory, shares

# How long sweeps should take, from counts of operations, and how many of them a search may have.

SECONDS_PER_SITE = 1.2e-7
SECONDS_PER_GATE = 2e-8  # of the expert's look ahead, in each row
SECONDS_PER_TRY = 3e-8
SECONDS_OF_PYTHON = 4e-4
MOST_PASSES = 8
BRIEF = 1.0  # seconds: small problems get at least so many, since accuracy is then cheap
MANY_UNKNOWNS = 16  # most proposals for such a rule miss the few edges that matter
WARM_UP = 120
LONG_WARM_UP = 300
SHORTEST = 130
KEPT_DRAWS = 1024  # in a result
PATIENT_SWEEPS = 3000  # before chains that disagree are given up
# The least and the most seconds that those may take.
PATIENCE = 120.0
MOST_PATIENCE = 1200.0


def tries(problem: BooleanModel) -> np.ndarray:
    """[component]: proposals for its rule in each visit."""
    counts = np.array([len(rule.slots) for rule in problem.rules], np.int32)
    return np.where(counts > MANY_UNKNOWNS, 4 * counts, 2 * counts) + (counts > 0)


def _pass_seconds(problem: BooleanModel, rows: int) -> float:
    return rows * (SECONDS_PER_SITE * problem.n_components + SECONDS_PER_TRY * int(tries(problem).sum()))


def passes(problem: BooleanModel, rows: int) -> int:
    """Over the network in one sweep. A small one takes several, or most of its time would go to Python."""
    return int(np.clip(SECONDS_OF_PYTHON / _pass_seconds(problem, rows), 1, MOST_PASSES))


def walk_seconds(problem: BooleanModel, rows: int) -> float:
    """Of one sweep of 32 walkers, with the actions taken as given."""
    return passes(problem, rows) * _pass_seconds(problem, rows) + SECONDS_OF_PYTHON


def rigidity(problem: BooleanModel, substeps: int) -> int:
    """The updates in a step that chance plays no part in. Blocks cannot move those, so cascades take over."""
    return 1 if problem.inertia or problem.open_timings else int(np.clip(substeps - 1, 1, 9))


def sweep_seconds(job: Job, substeps: int) -> float:
    problem = require_network(job.problem)
    rows = len(job.data) * substeps
    seconds = walk_seconds(problem, rows) * max(1, rigidity(problem, substeps) / 4)
    if job.method.likelihood == "conventional":
        return seconds
    gates = estimated_gates(problem) * len(job.data) * passes(problem, rows)
    return 2 * seconds + SECONDS_PER_GATE * gates + SECONDS_OF_PYTHON


def pace_of(job: Job, seconds: float) -> Pace:
    """For sweeps of so many seconds."""
    names = ("full",) if job.method.likelihood == "conventional" else ("full", "measured")
    widest = max(len(rule.slots) for rule in require_network(job.problem).rules)
    warm_up = WARM_UP if widest <= FEW_TERMS else LONG_WARM_UP
    sweeps = np.clip(PATIENT_SWEEPS, PATIENCE / CHAINS / seconds, MOST_PATIENCE / CHAINS / seconds)
    shortest = max(SHORTEST, int(BRIEF / CHAINS / seconds))
    return Pace(names, LANES, warm_up, shortest, warm_up + trace.stretch_end(max(int(sweeps), shortest)))


# A problem and its data as the arrays that the path kernels read.
# A *row* here is one update of the network, so a step of the data takes `substeps` of them. A *site* is one
# component in one row, and its *law* says how likely it is to miss the value that its rule asks for.

NOISY, BETWEEN = range(2)  # the laws of a step's last update, and of those before it
BYTES_PER_SITE = 80


class Layout:
    """Unless it is `whole`, components that reach no reading and no reward are `idle`: mere coins."""

    def __init__(self, problem: BooleanModel, data: Data, substeps: int = 1, whole: bool = False) -> None:
        self.problem = problem = fit_for(problem, substeps)
        self.data = data
        self.substeps = substeps
        self.rules = problem.rule_arrays
        done = Interventions(problem, data)
        self.conditions = done.conditions
        d = problem.n_components
        self.sampled = sampled = np.where(done.is_first, 1, substeps).cumsum() - 1  # the rows of the data
        self.firsts = sampled[done.is_first]
        # An action after the last row gets one more, of coins, to hold the rules' outputs for its expert.
        self.rows = rows = int(sampled[-1]) + (2 if data.actions[-1] >= 0 else 1)
        require_memory(memory(d, rows), "Sampling hidden paths")
        self.design = self._by_row(done.design)
        self.recorded = self._by_row(np.maximum(data.actions, 0))  # the action after it
        self.effects = done.effects
        self.fixed_effects = self._by_row(done.effect)
        self.acted_on = np.flatnonzero(done.effects.any((0, 1))).astype(np.int32)
        self.unrecorded = sampled[done.is_unrecorded]  # the rows that such actions lead to
        self.tries = tries(problem)
        self.passes = passes(problem, rows)
        self.log_odds = np.zeros((d, rows, 1), np.float32)
        self.read([problem])
        sureness = abs(self.log_odds[..., 0])
        self.idle = np.full(d, not whole)
        self.idle[list(problem.distances_to([*np.flatnonzero(sureness.any(1)), *problem.rewarded]))] = False
        self.weak = (sureness < CLEAR_READING) & ~self.idle[:, None]
        self._lay_out_laws(done.initial)
        sources = self.rules.links[:, 0]
        self.readers = sources.argsort(kind="stable").astype(np.int32)
        self.first_reader = sources[self.readers].searchsorted(np.arange(d + 1)).astype(np.int32)

    def read(self, problems: Sequence[BooleanModel]) -> None:
        """Takes in the readings, under one measurement model for all the walkers, or one for each."""
        lanes = len(problems)
        if self.log_odds.shape[2] != lanes:  # so a shallow copy leaves the original alone
            require_memory(4.0 * lanes * self.laws.size, "Sampling the measurement parameters")
            self.log_odds = np.zeros((*self.laws.shape, lanes), np.float32)
        for lane, problem in enumerate(problems):
            self.read_in(lane, problem)

    def read_in(self, lane: int, problem: BooleanModel) -> None:
        off, on = problem.log_densities(self.data.readings).T
        with np.errstate(invalid="ignore"):
            log_odds = np.nan_to_num(on - off, copy=False).clip(IMPOSSIBLE, -IMPOSSIBLE)
        self.log_odds[:, self.sampled, lane] = log_odds
        self.log_density_off = (np.maximum(off, on) - np.maximum(log_odds, 0)).sum()  # were every site off

    def _by_row(self, by_step: Integers) -> Int32s:
        """With 0 in the rows between those of the data."""
        by_row = np.zeros((self.rows, *by_step.shape[1:]), np.int32)
        by_row[self.sampled] = by_step
        return by_row

    def _lay_out_laws(self, initial: Floats) -> None:
        """After NOISY and BETWEEN come the fixed laws: of inputs, drivers and first states."""
        problem = self.problem
        fixed = dict[tuple[bool, float], int]()

        def law(follows: bool, miss: float) -> int:
            return 2 + fixed.setdefault((follows, miss), len(fixed))

        own = enumerate(zip(noisy(problem), problem.flip_probabilities(0.0).tolist(), strict=True))
        last = [NOISY if shares else law(index not in problem.drivers, miss) for index, (shares, miss) in own]
        first = [[law(False, on) for on in row] for row in initial.tolist()]
        self.laws = laws = np.full((len(last), self.rows), BETWEEN, np.int32)
        laws.T[self.sampled] = last
        laws.T[self.firsts] = np.array(first)[self.design[self.firsts]]
        laws[self.idle] = laws[:, self.sampled[-1] + 1 :] = law(False, 0.5)
        follows, self.fixed_misses = np.transpose(list(fixed))
        self.follows = np.array([True, True, *follows], bool)
        self.last_laws = np.where(self.idle, laws[:, 0], last)

    def misses(self, dynamics: Floats, heat: float = 0.0) -> Floats:
        """[law, does the rule ask for a change, case], from each case's noise and inertia [2, case].

        Heat moves them towards a coin's.
        """
        noise, inertia = dynamics
        miss = np.zeros((len(self.follows), 2, len(noise)))
        miss[NOISY] = noise
        miss[2:] = self.fixed_misses[:, None, None]
        miss[:2, 1] += inertia * (1 - 2 * miss[:2, 1])
        if heat:
            miss[self.follows] += 0.5 * heat * (1 - 2 * miss[self.follows])
        return miss


def fit_for(problem: BooleanModel, substeps: int) -> BooleanModel:
    """The problem with rules that serve so many substeps: a driver must keep its value through them."""
    if problem.drivers and problem.substeps < substeps:
        return problem.replace(network={"substeps": substeps})
    return problem


def memory(components: int, rows: int) -> float:
    """Bytes, for 32 walkers."""
    return BYTES_PER_SITE * rows * (components + 10)


# The noise and the inertia, which each walker draws for itself from a grid of *points*.

NOISE_GRID = np.geomspace(1e-4, 0.45, 400)
INERTIA_GRID = np.r_[0.001, 0.002, 0.005, np.arange(1, 100) / 100]
MARGIN = 0.075  # of inertia, beyond those that the prior names: half of their usual gap
Chances = Mapping[Timing, float]


def leaves_timing_open(problem: BooleanModel, method: Method) -> bool:
    return bool(problem.open_timings) and not method.is_literal


def timing_prior(problem: BooleanModel, method: Method) -> Chances:
    """Of the timings that the problem states, and of those that it leaves out if the method infers them."""
    listed = [unknown for unknown in problem.unknowns if unknown.kind in Timing._fields]
    options = problem.open_timings if leaves_timing_open(problem, method) else [({}, 1.0)]
    prior: dict[Timing, float] = {}
    for stated, (changes, chance) in product(problem.timings, options):
        timing = stated._replace(**changes)
        for unknown in listed:
            chance *= unknown.prior[unknown.values.index(getattr(timing, unknown.kind))]
        if chance:
            prior[timing] = chance
    return dict(sorted(prior.items(), key=lambda item: item[0][::-1]))


def likely_options(problem: BooleanModel, chances: Chances) -> list[tuple[dict[str, float], float]]:
    """The ways to fill in what the problem leaves out of its timing, the likeliest first."""
    options = (
        (dict(option), sum(p for timing, p in chances.items() if timing._replace(**option) == timing))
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
    grid = INERTIA_GRID[abs(INERTIA_GRID - INERTIA_GRID.clip(named.min(), named.max())) < MARGIN]
    nearest = abs(grid[:, None] - named[slow]).argmin(1)
    mass = np.gradient(grid) * np.minimum(1, grid / named[slow].min())  # little competes with none at all
    mass *= (prior[slow] / np.bincount(nearest, mass))[nearest]
    return np.r_[named[~slow], grid], np.r_[prior[~slow], mass]


class Parameters:
    """For one number of substeps. Walkers start from each timing with the chances `first`, or evenly."""

    def __init__(self, layout: Layout, prior: Chances, first: Chances | None = None) -> None:
        self._problem = problem = layout.problem
        self.timings = [timing for timing in prior if timing.substeps == layout.substeps]
        self.levels = levels = np.array(problem.noise_levels or NOISE_GRID)
        self._noise_axis = axis = noise_axis(problem)
        if axis is None:
            log_noise = -0.5 * (np.log(levels.clip(NOISE_GRID[0]) / USUAL_NOISE) / NOISE_SPREAD) ** 2
        else:
            log_noise = log(problem.unknowns[axis].prior)
        named, chances = np.array([(timing.inertia, prior[timing]) for timing in self.timings]).T
        is_left_out = len(prior) > len(problem.timings)
        inertias, chances = _inertia_grid(named, chances) if is_left_out else (named, chances)
        points = np.arange(len(levels) * len(inertias))
        self._points = points.reshape(len(levels), -1)
        self.level, self._inertia = level, inertia = divmod(points, len(inertias))
        distances = abs(inertias[:, None] - named)
        self.timing = distances.argmin(1)[inertia]
        self._named = distances.argmin(0)
        self.values = np.array([levels[level], inertias[inertia]])
        self._log_prior = log_noise[level] + np.log(chances)[inertia]
        self._first = np.array([first.get(timing, 0.0) if first else 1.0 for timing in self.timings])
        self._first_level = log_noise.argmax()
        misses = layout.misses(self.values)[:2]
        self._logs = np.maximum(log(np.stack([1 - misses, misses], 2)), -1e6).reshape(8, -1).T.copy()
        self.inert = bool(inertias.any())

    def point(self, level: Integers | int, timing: Integers | int) -> Indices:
        """Of these among the `levels` and the `timings`."""
        return self._points[level, self._named[timing]]

    def start(self, settings: Settings) -> Indices:
        count = len(settings)
        timing = self._first.cumsum()[:-1].searchsorted((np.arange(count) + 0.5) / count * self._first.sum())
        level = self._first_level if self._noise_axis is None else settings[:, self._noise_axis]
        self.write(point := self.point(level, timing), settings)
        return point

    def redraw(self, counts: Integers, point: Indices, rng: Generator) -> Indices:
        """Given `Paths.count_misses` of the two laws that depend on it. A random order is reversible."""
        tallies = counts.reshape(8, -1).T.astype(float)
        for axis in rng.permutation(np.flatnonzero(np.array(self._points.shape) > 1)):
            options = self._points[self.level[point]] if axis else self._points.T[self._inertia[point]]
            logs = np.einsum("wpk,wk->wp", self._logs[options], tallies) + self._log_prior[options]
            point = options[np.arange(len(point)), draw_indices(shares(logs.T)[0].T, rng)]
        return point

    def points_of(self, settings: Settings) -> Indices:
        """The inverse of `write`, for a problem that leaves nothing out."""
        axis = self._noise_axis
        timings = np.array([self.timings.index(timing_of(self._problem, row)) for row in settings])
        return self.point(0 if axis is None else settings[:, axis], timings)

    def write(self, point: Integers, settings: Settings) -> None:
        """Where the noise or the timing is one of the problem's unknowns, keeps its setting in step."""
        for axis in shared_axes(self._problem):
            if (unknown := self._problem.unknowns[axis]).kind == "noise":
                settings[:, axis] = self.level[point]
            else:
                places = [unknown.values.index(getattr(timing, unknown.kind)) for timing in self.timings]
                settings[:, axis] = np.array(places)[self.timing[point]]


# The look-ahead expert's circuit and choices, as the arrays that `src_ext/paths/expert.pxi` reads.


class ExpertChoices:
    def __init__(self, layout: Layout, accounts: AccountSampler, inert: bool) -> None:
        problem = layout.problem
        self.accounts = accounts
        program = look_ahead(problem, layout.substeps, inert, on_paths=True)
        self.gates = program.gates
        self.outputs = program.outputs.reshape(-1, len(problem.actions))
        self.needs = program.needs
        self.inputs = np.array(program.inputs, float).reshape(-1, 3).clip(-1, 2**30).astype(np.int32)
        self.constants = np.array(
            [[fixed_input(given, each.holds) for given in program.inputs] for each in layout.conditions]
        )
        self.rows = layout.sampled[accounts.rows]
        self.person = np.full(layout.rows, -1, np.int32)
        self.person[self.rows] = accounts.people
        self.ties = accounts.expert.ties
        self.smooth = accounts.expert.policy != "epsilon-greedy"
        owners = {axis: rule.target for rule in problem.rules for axis in rule.unknowns}
        # By kind, component and goal.
        self.reads = np.zeros((Kind.OUTPUT + 1, len(problem.rules), len(self.outputs)), bool)
        for place, (kind, index, _) in enumerate(program.inputs):
            if kind <= Kind.OUTPUT:
                component = owners[index] if kind == Kind.SETTING else index
                self.reads[kind, component] |= place < self.needs[:, 0]
