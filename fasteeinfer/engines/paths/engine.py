"""The hidden-path engine: one chain, the search that runs several, and the jobs that it takes on."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import (
    BASE_BYTES,
    CHAINS,
    RANKED,
    WORTH_EXACT,
    Cost,
    Engine,
    ExpertTooCostly,
    Job,
    Posterior,
    Ranked,
    Request,
    SamplingOptions,
    Search,
    Settings,
    StateEstimator,
    Summary,
    doubt_of,
    mixed,
)
from fasteeinfer.engines.shared.path_layout import (
    KEPT_DRAWS,
    WARM_UP,
    Chances,
    ExpertChoices,
    Layout,
    Parameters,
    leaves_timing_open,
    likely_options,
    memory,
    pace_of,
    sweep_seconds,
    timing_prior,
)
from fasteeinfer.engines.shared.pilot import SWEEPS, LevelSampler, by_substeps, pilot, with_levels
from fasteeinfer.engines.shared.walkers import Focus, Sweeper, Walkers, focus_from, sound_parents
from fasteeinfer.inference import lookahead
from fasteeinfer.inference.accounts import no_experimenter_tables
from fasteeinfer.inference.lookahead import AccountSampler
from fasteeinfer.inference.resampling import thinned
from fasteeinfer.inference.sampling import trace
from fasteeinfer.inference.sampling.chains import ChainSearch, RunState
from fasteeinfer.inference.sampling.trace import Trace, extended
from fasteeinfer.measurement.families import build_measurement
from fasteeinfer.models.boolean.lookahead import estimated_gates
from fasteeinfer.models.boolean.model import BooleanModel, require_network
from fasteeinfer.models.boolean.rules import LANES
from fasteeinfer.models.boolean.timing import Timing
from fasteeinfer.utils import AnyDict, AnyMapping, Floats, InputError, Tick, TooLargeError, silent

from .states import PathEstimator, draws

# One chain on hidden paths: a set of walkers for each likelihood and number of substeps.

NO_SETTINGS = np.zeros((1, 0), np.int32)


@dataclass(frozen=True)
class PathState(RunState):
    walkers: dict[str, Walkers]  # by `PathTarget.key`
    levels: dict[str, Floats] = field(default_factory=dict)  # likewise: `LevelSampler`'s tables


class PathTarget(NamedTuple):
    """What one set of walkers samples: under one likelihood, with one number of substeps."""

    name: str
    layout: Layout
    parameters: Parameters
    choices: ExpertChoices | None

    @property
    def key(self) -> str:
        return f"{self.name} {self.layout.substeps}"


class PathChain:
    def __init__(self, search: "PathSearch", part: int) -> None:
        self._search = search
        self._targets = search.targets
        self._stream = search.job.seed % 2**64, part
        self._layouts = {each.key: copy(each.layout) for each in self._targets}  # to `read` their own levels
        self._sweepers: dict[str, Sweeper] = {}
        self._foci: dict[tuple[str, int], Focus] = {}

    def _random(self, iteration: int) -> Generator:
        """A stream for each iteration, so that a state need not hold one."""
        return np.random.default_rng([*self._stream, iteration, 1])

    def start(self) -> PathState:
        rng = self._random(0)
        walkers = {each.key: Sweeper.start(each.layout, each.parameters, rng).now for each in self._targets}
        traces = {name: Trace() for name in (*self._search.pace.names, "accounts", "levels")}
        return PathState(walkers, traces=traces)

    def iterate(self, state: PathState, warmth: float) -> PathState:
        iteration = state.iteration + 1
        rng = self._random(iteration)
        sampler = self._search.levels
        # A checkpoint of format 2 has one table for all the walkers, so theirs are drawn again.
        levels = {key: tables.copy() for key, tables in state.levels.items() if tables.ndim == 3}
        for each in self._targets:
            key = each.key
            sweeper = self._sweepers.get(key) or self._resume(each, state.walkers[key], levels.get(key))
            if warmth == 1 and (state.warmth < 1 or (sampler and key not in levels)):
                walkers = sweeper.now.copied_from(sound_parents(sweeper.log_fits(), rng))
                if sampler:
                    tables = [sampler.draw(sweeper.layout, walkers, lane, rng) for lane in range(LANES)]
                    levels[key] = np.array(tables)
                sweeper = self._resume(each, walkers, levels.get(key))
            sweeper.warm(iteration, state.warmth, warmth, rng, self._focus(each, state.traces[each.name]))
            if sampler and warmth == 1:
                sampler.redraw(sweeper, levels[key], iteration % LANES, rng)
        now = {key: sweeper.now for key, sweeper in self._sweepers.items()}
        state = replace(state, iteration=iteration, warmth=warmth, walkers=now, levels=levels)
        return replace(state, traces=self._recorded(state, rng)) if warmth == 1 else state

    def _resume(self, target: PathTarget, walkers: Walkers, levels: Floats | None) -> Sweeper:
        layout = self._layouts[target.key]
        if levels is not None:
            layout.read([with_levels(layout.problem, table) for table in levels])
        sweeper = self._sweepers[target.key] = Sweeper(layout, target.parameters, walkers, target.choices)
        return sweeper

    def _focus(self, target: PathTarget, kept: Trace) -> Focus:
        """It and the walkers' pool change only when a stretch starts, and come from those that are over."""
        start = max(kept.starts, default=0)
        key = target.key, start
        if key not in self._foci:
            self._foci[key] = focus_from(kept, target.layout)
            over = [drawn for at, drawn in zip(kept.taken, kept.snapshots, strict=True) if at < start]
            if over:
                self._sweepers[target.key].paths.pool = np.concatenate(over, dtype=np.int32)
        return self._foci[key]

    def _recorded(self, state: PathState, rng: Generator) -> dict[str, Trace]:
        """The walkers of each number of substeps count by its chance."""
        lanes = np.arange(LANES)
        traces = dict(state.traces)
        search = self._search
        weights = list(by_substeps(search.chances).values())
        firsts = search.problem.rule_arrays.first_value
        for name in search.pace.names:
            draws = []
            shares = np.zeros((LANES, firsts[-1] + len(search.timings)))
            for each, weight in zip(self._named(name), weights, strict=True):
                now = state.walkers[each.key]
                parameters = each.parameters
                timing = search.timings.index(parameters.timings[0]) + parameters.timing[now.point]
                draws.append(np.column_stack([now.settings, timing, parameters.level[now.point]]))
                shares[lanes[:, None], firsts + draws[-1][:, :-1]] += weight
            picked = rng.choice(len(weights), LANES, p=weights)
            traces[name] = extended(traces[name], np.array(draws)[picked, lanes], shares)

        def record(name: str, by_target: list[Any]) -> None:
            traces[name] = extended(
                traces[name], NO_SETTINGS, np.average(by_target, 0, weights).reshape(1, -1)
            )

        full = self._named("full")
        if search.accounts:
            record("accounts", [state.walkers[each.key].explanations for each in full])
        if state.levels:
            record("levels", [state.levels[each.key].mean(0) for each in full])
        return traces

    def _named(self, name: str) -> list[PathTarget]:
        return [each for each in self._targets if each.name == name]


# Chains of walkers on hidden paths, and the posterior that they agree on.

EVERY_LANE = (1 << LANES) - 1
COUNTED = (
    "A model's posterior is its share of the draws. Sampled paths give no likelihood for a single model."
)


class PathSearch(ChainSearch[PathState]):
    """After the unknowns' values, traces hold the `timings`; and draws hold a timing and a level of noise."""

    state_type = PathState

    def __init__(
        self,
        engine: Engine,
        job: Job,
        sampling: SamplingOptions,
        chances: Chances,
        levels: LevelSampler | None,
    ) -> None:
        self.levels = levels
        self.problem = require_network(job.problem)
        self.chances = chances
        self.timings = list(chances)
        self._seconds = sum(sweep_seconds(job, substeps) for substeps in by_substeps(chances))
        super().__init__(engine, job, pace_of(job, self._seconds), sampling)

    def options(self) -> AnyDict:
        timings = [[*timing, chance] for timing, chance in self.chances.items()]
        levels = self.levels and {"observation": self.levels.given.to_table(), "alike": self.levels.alike}
        return super().options() | {"timings": timings, "levels": levels}

    def iteration_seconds(self, warmth: float) -> float:
        return self._seconds

    @cached_property
    def accounts(self) -> AccountSampler | None:
        return None if self.job.method.likelihood == "conventional" else AccountSampler(self.job)

    @cached_property
    def targets(self) -> list[PathTarget]:
        prior = timing_prior(self.problem, self.job.method)
        targets = []
        for substeps in by_substeps(self.chances):
            layout = Layout(self.problem, self.job.data, substeps)
            parameters = Parameters(layout, prior, self.chances)
            choices = ExpertChoices(layout, self.accounts, parameters.inert) if self.accounts else None
            for name, scored in zip(self.pace.names, (choices, None), strict=False):
                targets.append(PathTarget(name, layout, parameters, scored))
        return targets

    def chain(self, part: int, threads: int, tick: Tick) -> PathChain:
        return PathChain(self, part)

    def conclude(self, states: Sequence[PathState], threads: int) -> Posterior:
        job = self.job
        problem = self.problem
        full, measured = self.log_marginals(states)
        self._refuse_impossible(states)
        doubt = doubt_of(job, full, measured)
        full = [mixed(*pair, doubt) for pair in zip(full, measured, strict=True)]
        drawn, alone = (
            np.concatenate([trace.draws(state.traces[name]) for state in states])
            for name in (self.pace.names[0], self.pace.names[-1])
        )
        set_aside = thinned(len(drawn), round(doubt * len(drawn)))
        drawn[set_aside] = alone[set_aside]
        settings = drawn[:, :-2]
        noise = self.targets[0].parameters.levels[drawn[:, -1]]

        def mean_of(name: str) -> Floats:
            return trace.Agreement.of([state.traces[name] for state in states], 1).chances

        tables = self.accounts.tables(mean_of("accounts")) if self.accounts else no_experimenter_tables()
        network: dict[str, float] = {}
        notes = job.notes
        if not problem.noise_levels:
            low, middle, high = np.quantile(noise, (0.05, 0.5, 0.95))
            network["noise"] = float(f"{middle:.2g}")
            notes += (
                f"The flip noise was sampled with the network: about {middle:.2g}, "
                f"with a 90% credible interval of {low:.2g} to {high:.2g}.",
            )
        if leaves_timing_open(problem, job.method):
            chances = mean_of("full")[-len(self.timings) :].tolist()
            options = likely_options(problem, dict(zip(self.timings, chances, strict=True)))
            tables["timing"] = [option | {"probability": chance} for option, chance in options]
            network |= options[0][0]
        if self.levels:
            fitted = with_levels(problem, mean_of("levels").reshape(-1, problem.n_components))
            problem = problem.with_parameters({}, fitted.observation)
        kept = thinned(len(drawn), KEPT_DRAWS)
        timings = np.array(self.timings)[drawn[kept, -2]]
        draws = {"settings": trace.compact(settings[kept]), "noise": noise[kept], "timing": timings}
        diagnostics = self.diagnostics(states, COUNTED)
        first, second = _leaders(problem, settings)
        summary = Summary(
            full, measured, first, second, np.nan, tables, None, diagnostics, draws, doubt=doubt
        )
        job = replace(job, problem=problem.with_parameters(network) if network else problem, notes=notes)
        return Posterior(job, self.engine, self.name, lambda: summary, None, threads)

    def _refuse_impossible(self, states: Sequence[PathState]) -> None:
        """Walkers obey the dynamics, so a certain reading that none of them meets is one that none can."""
        target = self.targets[0]
        data = self.job.data
        paths = np.array([state.walkers[target.key].states[:, target.layout.sampled] for state in states])
        never = np.stack([(paths == EVERY_LANE).all(0), (paths == 0).all(0)], -1)
        ruled_out = self.problem.log_densities(data.readings) == -np.inf
        unmet = (never.swapaxes(0, 1) | ruled_out).all(2)
        if unmet.any() and all(state.warmth == 1 for state in states):
            row, column = np.argwhere(unmet)[0]
            raise InputError(
                f"{data.where(row)}: no sampled network can give {data.columns[column]} the value "
                "that the data make certain. Check its label or reading, and the holds; or allow some noise"
            )


def _leaders(problem: BooleanModel, settings: Settings) -> Iterator[Ranked]:
    """By their share of the draws, and by that share over their prior. Ties in a count mean nothing."""
    distinct, counts = np.unique(settings, axis=0, return_counts=True)
    log_posterior = np.log(counts / len(settings))
    log_prior = problem.log_prior(distinct)
    for key in (log_posterior, log_posterior - log_prior):
        order = np.lexsort((-log_prior, -key))[:RANKED]
        unknown = np.full(len(order), np.nan)
        yield Ranked(distinct[order], unknown, unknown, log_posterior[order], 1)


# What the engine takes on, and how it plans a search.

MANY_STATES = 1 << 20  # from which even estimating the exact engine's cost is slow
MANY_SCORES = 1 << 33  # states x candidates, which the exact engine cannot list in WORTH_EXACT
WORTH_OPTIMAL = 3600.0  # seconds on one core that another engine's optimal expert is worth
SLOW_TO_AGREE = 3  # with wide rules or an expert, runs took 1 to 7 times as long as the shortest
MOST_GATES = 100_000
EXPLAINED_SITES = 200_000
REASON = (
    "The hidden-path engine was chosen: it samples the network together with its hidden states, "
    "at a cost that grows only in proportion to the components and the rows."
)


class PathEngine(Engine):
    name = "paths"

    def refusal(self, request: Request) -> InputError | None:
        problem = request.job.problem
        if not isinstance(problem, BooleanModel):
            return InputError(f"{problem.name}: the hidden-path engine takes only Boolean networks")
        if request.search == "exhaustive":
            return InputError("the hidden-path engine samples, and cannot search exhaustively")
        method = request.job.method
        if (method.likelihood != "robust" or method.account is not None) and (why := _unaffordable(request)):
            return TooLargeError(f"{problem.name}: {why}; use the conventional likelihood")
        return lookahead.refusal(method)

    def is_plainly_best(self, request: Request) -> bool:
        problem = request.job.problem
        many = problem.n_states >= MANY_STATES and problem.n_states * problem.n_candidates >= MANY_SCORES
        return many and not request.job.wants_optimal_expert

    def cost(self, request: Request) -> Cost:
        job = request.job
        problem = require_network(job.problem)
        each = sweep_seconds(job, problem.substeps)
        asked = request.sampling
        chains = asked.chains or CHAINS
        pace = pace_of(job, each)
        at_once = min(request.threads, chains)
        least, most = (
            asked.seconds or (asked.iterations or sweeps) * each * chains / at_once
            for sweeps in (pace.warm_up + trace.stretch_end(pace.shortest), pace.last)
        )
        needed = memory(problem.n_components, len(job.data) * problem.substeps) * len(pace.names) * at_once
        worth = WORTH_OPTIMAL if job.wants_optimal_expert else WORTH_EXACT
        is_slow = pace.warm_up > WARM_UP or len(pace.names) > 1
        usual = min(SLOW_TO_AGREE * least if is_slow else least, most)
        return Cost("sample", usual, most, BASE_BYTES + needed, REASON, max(worth, 2 * least))

    def plan(self, request: Request, tick: Tick = silent) -> Search[Any]:
        job = request.job
        notes = [REASON]
        if why := _unaffordable(request):
            raise ExpertTooCostly(job, why)
        problem, chances, levels = pilot(request, tick)
        if levels:
            notes.append("The measurement parameters that were left out are the means of those sampled.")
        if len(by_substeps(chances)) > 1:
            notes.append("The odds between numbers of substeps come from an approximate filter.")
        job = replace(job, problem=problem, notes=(*job.notes, *notes))
        return PathSearch(self, job, request.sampling, chances, levels).side_by_side(request)

    def restore(self, job: Job, search: str, options: AnyMapping) -> Search[Any]:
        sampling = SamplingOptions(options["iterations"], options["seconds"], options["chains"])
        chances = {Timing(inertia, substeps): chance for inertia, substeps, chance in options["timings"]}
        if levels := options["levels"]:
            given = build_measurement(levels["observation"], job.problem.components)
            levels = LevelSampler(given, levels["alike"])
        return PathSearch(self, job, sampling, chances, levels)

    def state_estimator(
        self, posterior: Posterior, settings: Settings | None = None, most: int | None = None
    ) -> StateEstimator:
        return PathEstimator(posterior, settings)

    draws = staticmethod(draws)

    def affordable_rows(self, posterior: Posterior) -> int:
        return max(100, EXPLAINED_SITES // posterior.problem.n_components)


def _unaffordable(request: Request) -> str | None:
    """Why the expert's term cannot be had, if it cannot."""
    job = request.job
    problem = require_network(job.problem)
    if job.method.likelihood == "conventional":
        return None
    if estimated_gates(problem) > MOST_GATES:
        return "the expert's look ahead passes through too many rules and unknown edges"
    sweeps = SWEEPS * (request.sampling.chains or CHAINS)
    if sweeps * sweep_seconds(job, problem.substeps) > request.budget.seconds:
        return "following the expert's look ahead would take more `seconds`"
    return None
