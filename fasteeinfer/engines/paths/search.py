"""Chains of walkers on hidden paths, and the posterior that they agree on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fasteeinfer.core.job import Job, SamplingOptions
from fasteeinfer.core.posterior import RANKED, Posterior, Ranked, Summary, doubt_of, mixed
from fasteeinfer.core.protocols import Engine
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.paths.chain import PathChain, PathState, PathTarget
from fasteeinfer.engines.paths.choices import ExpertChoices
from fasteeinfer.engines.paths.cost import pace, sweep_seconds
from fasteeinfer.engines.paths.layout import Layout
from fasteeinfer.engines.paths.levels import LevelSampler, with_levels
from fasteeinfer.engines.paths.parameters import Parameters, likely_options, timing_prior
from fasteeinfer.engines.paths.pilot import by_substeps
from fasteeinfer.inference.attribution import no_experimenter_tables
from fasteeinfer.inference.lookahead import AccountSampler
from fasteeinfer.inference.resampling import thinned
from fasteeinfer.inference.sampling import trace
from fasteeinfer.inference.sampling.chains import ChainSearch
from fasteeinfer.models.boolean.model import BooleanModel, require_network
from fasteeinfer.models.boolean.rule_arrays import LANES
from fasteeinfer.models.boolean.timing import Timing
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.progress import Tick

KEPT_DRAWS, EVERY_LANE = 1024, (1 << LANES) - 1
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
        chances: Mapping[Timing, float],
        levels: LevelSampler | None,
    ) -> None:
        self.levels = levels
        self.problem, self.chances, self.timings = require_network(job.problem), chances, list(chances)
        self._seconds = sum(sweep_seconds(job, substeps) for substeps in by_substeps(chances))
        super().__init__(engine, job, pace(job, self._seconds), sampling)

    def options(self) -> dict[str, Any]:
        timings = [[*timing, chance] for timing, chance in self.chances.items()]
        return super().options() | {"timings": timings, "levels": self.levels and self.levels.to_dict()}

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

    def chain(self, part: int, threads: int, tick: Tick) -> PathChain:
        stream = self.job.seed % 2**64, part
        return PathChain(self.populations, self.timings, self.levels, stream)

    def conclude(self, states: Sequence[PathState], threads: int) -> Posterior:
        agreements, problem = self.agreements(states), self.problem
        full, measured = (self.log_marginals(each) for each in (agreements[0], agreements[-1]))
        self._refuse_impossible(states)
        doubt = doubt_of(self.job, full, measured)
        full = [mixed(*pair, doubt) for pair in zip(full, measured, strict=True)]
        drawn, alone = (
            np.concatenate([trace.draws(state.traces[name]) for state in states])
            for name in (self.pace.names[0], self.pace.names[-1])
        )
        set_aside = thinned(len(drawn), round(doubt * len(drawn)))
        drawn[set_aside] = alone[set_aside]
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
        if self.levels is not None:
            means = trace.Agreement.of([state.traces["levels"] for state in states], 1).chances
            problem = with_levels(problem, means.reshape(-1, len(problem.components)))
        kept = thinned(len(drawn), KEPT_DRAWS)
        draws = {"settings": trace.compact(settings[kept]), "noise": noise[kept], "timing": timings[kept]}
        diagnostics = self.diagnostics(states, COUNTED)
        summary = Summary(
            full,
            measured,
            *_leaders(problem, settings),
            np.nan,
            tables,
            None,
            diagnostics,
            draws,
            doubt=doubt,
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
        ruled_out = self.problem.log_densities(data.readings) == -np.inf
        unmet = (never.swapaxes(0, 1) | ruled_out).all(2)
        if unmet.any() and all(state.warmth == 1 for state in states):
            row, column = np.argwhere(unmet)[0]
            raise InputError(
                f"{data.where(int(row))}: no sampled network can give {data.columns[column]} the value "
                "that the data make certain. Check its label or reading, and the holds; or allow some noise"
            )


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
