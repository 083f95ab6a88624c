"""Chains of walkers on hidden paths, and the posterior that they agree on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fasteeinfer.core.data import Readings
from fasteeinfer.core.job import Job, SamplingOptions
from fasteeinfer.core.posterior import RANKED, Posterior, Ranked, Summary
from fasteeinfer.core.protocols import Engine
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.paths.annealing import sound_parents, warm
from fasteeinfer.engines.paths.choices import ExpertChoices
from fasteeinfer.engines.paths.cost import pace, sweep_seconds
from fasteeinfer.engines.paths.focus import Focus, focus_from
from fasteeinfer.engines.paths.layout import Layout
from fasteeinfer.engines.paths.parameters import Parameters, likely_options, timing_prior
from fasteeinfer.engines.paths.pilot import by_substeps
from fasteeinfer.engines.paths.walkers import Sweeper, Walkers
from fasteeinfer.inference.attribution import no_experimenter_tables
from fasteeinfer.inference.lookahead import AccountSampler
from fasteeinfer.inference.resampling import thinned
from fasteeinfer.inference.sampling import trace
from fasteeinfer.inference.sampling.chains import ChainSearch, RunState
from fasteeinfer.models.boolean.model import BooleanModel, require_network
from fasteeinfer.models.boolean.rule_arrays import LANES
from fasteeinfer.models.boolean.timing import Timing
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.progress import Tick

KEPT_DRAWS, EVERY_LANE = 1024, (1 << LANES) - 1
COUNTED = (
    "A model's posterior is its share of the draws. Sampled paths give no likelihood for a single model."
)


@dataclass(frozen=True)
class PathState(RunState):
    walkers: dict[str, Walkers]  # by `PathTarget.key`


@dataclass(frozen=True, eq=False)
class PathTarget:
    """What one set of walkers samples: under one likelihood, with one number of substeps."""

    name: str
    weight: float  # among those of its name
    layout: Layout
    parameters: Parameters
    choices: ExpertChoices | None

    @property
    def key(self) -> str:
        return f"{self.name} {self.layout.substeps}"


class PathSearch(ChainSearch[PathState]):
    """After the unknowns' values, traces hold the `timings`; and draws hold a timing and a level of noise."""

    state_type = PathState

    def __init__(
        self, engine: Engine, job: Job, sampling: SamplingOptions, chances: Mapping[Timing, float]
    ) -> None:
        self.problem, self.chances, self.timings = require_network(job.problem), chances, list(chances)
        self._seconds = sum(sweep_seconds(job, substeps) for substeps in by_substeps(chances))
        super().__init__(engine, job, pace(job, self._seconds), sampling)

    def options(self) -> dict[str, Any]:
        return super().options() | {"timings": [[*timing, chance] for timing, chance in self.chances.items()]}

    def iteration_seconds(self, warmth: float) -> float:
        return self._seconds

    @cached_property
    def accounts(self) -> AccountSampler | None:
        return None if self.job.method.likelihood == "conventional" else AccountSampler(self.job)

    @cached_property
    def populations(self) -> list[PathTarget]:
        prior, populations = timing_prior(self.problem, self.job.method), []
        for substeps, weight in by_substeps(self.chances).items():
            layout = Layout(self.problem, self.job.data, substeps)
            parameters = Parameters(layout, prior, self.chances)
            choices = (
                None if self.accounts is None else ExpertChoices(layout, self.accounts, parameters.inert)
            )
            for name, scored in zip(self.pace.names, (choices, None), strict=False):
                populations.append(PathTarget(name, weight, layout, parameters, scored))
        return populations

    def chain(self, part: int, threads: int, tick: Tick) -> "_Chain":
        return _Chain(self, part)

    def conclude(self, states: Sequence[PathState], threads: int) -> Posterior:
        agreements, problem = self.agreements(states), self.problem
        full, measured = (self.log_marginals(each) for each in (agreements[0], agreements[-1]))
        self._refuse_impossible(states)
        drawn = np.concatenate([trace.draws(state.traces["full"]) for state in states])
        settings, timings = drawn[:, :-2], np.array(self.timings)[drawn[:, -2]]
        noise = self.populations[0].parameters.levels[drawn[:, -1]]
        tables = no_experimenter_tables()
        if self.accounts is not None:
            tables = self.accounts.tables(
                trace.Agreement.of([s.traces["accounts"] for s in states], LANES).chances
            )
        network: dict[str, float] = {}
        notes = list(self.job.notes)
        if not problem.noise_levels:
            low, network["noise"], high = (
                float(f"{end:.2g}") for end in np.quantile(noise, (0.05, 0.5, 0.95))
            )
            notes.append(
                f"The flip noise was sampled with the network: about {network['noise']:g}, "
                f"with a 90% credible interval of {low:g} to {high:g}."
            )
        if problem.open_timings and len(timing_prior(problem, self.job.method)) > len(problem.timings):
            chances = dict(
                zip(self.timings, agreements[0].chances[-len(self.timings) :].tolist(), strict=True)
            )
            options = likely_options(problem, chances)
            tables["timing"] = [option | {"probability": chance} for option, chance in options]
            network |= options[0][0]
        kept = thinned(len(drawn), KEPT_DRAWS)
        draws = {"settings": trace.compact(settings[kept]), "noise": noise[kept], "timing": timings[kept]}
        diagnostics = self.diagnostics(states, COUNTED)
        summary = Summary(
            full, measured, *_leaders(problem, settings), np.nan, tables, None, diagnostics, draws
        )
        job = replace(
            self.job, problem=problem.with_parameters(network) if network else problem, notes=tuple(notes)
        )
        return Posterior(job, self.engine, self.name, lambda: summary, None, threads)

    def _refuse_impossible(self, states: Sequence[PathState]) -> None:
        """Walkers obey the dynamics, so a certain reading that none of them meets is one that none can."""
        population, data = self.populations[0], self.job.data
        paths = np.array(
            [state.walkers[population.key].states[:, population.layout.sampled] for state in states]
        )
        never = np.stack([(paths == EVERY_LANE).all(0), (paths == 0).all(0)], -1)
        ruled_out = self.problem.log_densities(Readings(data.values, data.depth, data.labels)) == -np.inf
        unmet = (never.swapaxes(0, 1) | ruled_out).all(2)
        if unmet.any() and all(state.warmth == 1 for state in states):
            row, column = np.argwhere(unmet)[0]
            raise InputError(
                f"{data.where(int(row))}: no sampled network can give {data.columns[column]} the value "
                "that the data make certain. Check its label or reading, and the holds; or allow some noise"
            )


class _Chain:
    def __init__(self, search: PathSearch, part: int) -> None:
        self._search, self._stream = search, (search.job.seed % 2**64, part)
        self._sweepers: dict[str, Sweeper] = {}
        self._foci: dict[tuple[str, int], Focus] = {}

    def _random(self, iteration: int) -> np.random.Generator:
        """A stream for each iteration, so that a state need not hold one."""
        return np.random.default_rng([*self._stream, iteration, 1])

    def start(self) -> PathState:
        search, rng = self._search, self._random(0)
        for each in search.populations:
            settings = search.problem.draw_settings(LANES, rng)
            self._sweepers[each.key] = Sweeper.start(
                each.layout, each.parameters, settings, rng, each.choices
            )
        traces = {name: trace.Trace() for name in (*search.pace.names, "accounts")}
        return PathState({key: sweeper.now for key, sweeper in self._sweepers.items()}, traces=traces)

    def iterate(self, state: PathState, warmth: float) -> PathState:
        iteration, sweepers = state.iteration + 1, self._sweepers
        rng = self._random(iteration)
        for each in self._search.populations:
            if each.key not in sweepers:
                sweepers[each.key] = Sweeper(
                    each.layout, each.parameters, state.walkers[each.key], each.choices
                )
            if state.warmth < 1 == warmth:
                parents = sound_parents(sweepers[each.key].log_fits(), rng)
                sweepers[each.key] = Sweeper(
                    each.layout, each.parameters, sweepers[each.key].now.copied_from(parents), each.choices
                )
            focus = self._focus(each, state.traces[each.name])
            warm(sweepers[each.key], iteration, state.warmth, warmth, rng, focus)
        walkers = {key: sweeper.now for key, sweeper in sweepers.items()}
        traces = self._recorded(state.traces, walkers, rng) if warmth == 1 else state.traces
        return replace(state, iteration=iteration, warmth=warmth, walkers=walkers, traces=traces)

    def _focus(self, population: PathTarget, kept: trace.Trace) -> Focus:
        key = population.key, max(kept.starts, default=0)
        if key not in self._foci:
            self._foci[key] = focus_from(kept, population.layout)
        return self._foci[key]

    def _recorded(
        self, traces: dict[str, trace.Trace], walkers: dict[str, Walkers], rng: np.random.Generator
    ) -> dict[str, trace.Trace]:
        search, lanes, traces = self._search, np.arange(LANES), dict(traces)
        firsts = search.problem.rule_arrays.first_value
        for name in search.pace.names:
            own, draws = [each for each in search.populations if each.name == name], []
            shares = np.zeros((LANES, firsts[-1] + len(search.timings)))
            for each in own:
                now, parameters = walkers[each.key], each.parameters
                timing = search.timings.index(parameters.timings[0]) + parameters.timing[now.point]
                draws.append(np.column_stack([now.settings, timing, parameters.level[now.point]]))
                shares[lanes[:, None], firsts + draws[-1][:, :-1]] += each.weight
            picked = np.cumsum([each.weight for each in own[:-1]]).searchsorted(rng.random(LANES))
            traces[name] = trace.extended(traces[name], np.array(draws)[picked, lanes], shares)
        if search.accounts is not None:
            chances = sum(
                each.weight * found
                for each in search.populations
                if (found := walkers[each.key].explanations) is not None
            )
            traces["accounts"] = trace.extended(
                traces["accounts"], np.zeros((1, 0), np.int32), np.atleast_2d(chances)
            )
        return traces


def _leaders(problem: BooleanModel, settings: Settings) -> tuple[Ranked, Ranked]:
    """By their share of the draws, and by that share over their prior. Ties in a count mean nothing."""
    distinct, counts = np.unique(settings, axis=0, return_counts=True)
    log_posterior, log_prior = np.log(counts / len(settings)), problem.log_prior(distinct)
    ranked = []
    for key in (log_posterior, log_posterior - log_prior):
        order = np.lexsort((-log_prior, -key))[:RANKED]
        unknown = np.full(len(order), np.nan)
        ranked.append(Ranked(distinct[order], unknown, unknown, log_posterior[order], 1))
    return ranked[0], ranked[1]
