"""The sampled search of an engine that can score any candidate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import (
    CHAINS,
    Engine,
    Job,
    Likelihood,
    Posterior,
    Ranked,
    SamplingOptions,
    Settings,
    Summary,
)
from fasteeinfer.inference.belief_choice import MOST_LISTED
from fasteeinfer.inference.course import refuse_impossible
from fasteeinfer.inference.exhaustive import ScoreAccumulator
from fasteeinfer.inference.resampling import thinned
from fasteeinfer.utils import AnyMapping, Floats, Tick, log, log_sum

from . import trace
from .chains import ChainSearch, Pace, RunState
from .moves import EquivalenceClasses, Memo, PathSampler, Population, Proposals, WalkerArrays

# How a job is sampled, chosen from estimated costs: unlike clocks, those are the same on every machine.

SHORTEST = 300  # iterations after the warm-up before agreement may stop the runs
FEW_CANDIDATES = 2_000  # they are soon all remembered, and need no warm start
WALKERS = (1e-4, 128), (1e-2, 32), (1e-1, 16), (math.inf, 8)  # by the seconds that each one's move takes
PATIENCE = 120.0, 1200.0  # seconds before runs that disagree are given up: without the actions, and with
SECONDS_PER_STEP = 1.5e-3  # of Python, for one population's iteration


class SamplingPlan:
    """The populations are "full" and, if the actions count, "measured": that splits each edge's evidence."""

    def __init__(self, likelihood: Likelihood, paths: PathSampler | None, budget: float = math.inf) -> None:
        """`budget` is the caller's seconds."""
        acts = likelihood.job.method.likelihood != "conventional"
        self.names = ("full", "measured")[: 1 + acts]
        self.paths = paths = paths if likelihood.problem.n_candidates > FEW_CANDIDATES else None
        self.warm_up = 400 if paths else 150
        self.handover = 0.25 if paths else 0.0  # of the warm-up

        self.score_seconds = each = likelihood.cost()
        self.sweep_seconds = paths.seconds if paths else 0.0
        walkers = next(count for most, count in WALKERS if max(each, self.sweep_seconds) < most)
        while walkers > WALKERS[-1][1] and CHAINS * self.warm_up * walkers * each > budget:
            walkers //= 2
        self.walkers = walkers
        self.iteration_seconds = walkers * each + SECONDS_PER_STEP * len(self.names)
        affordable = int(PATIENCE[acts] / CHAINS / self.iteration_seconds)
        self.last = self.warm_up + trace.stretch_end(max(affordable, SHORTEST))  # if the runs never agree

    def iteration_seconds_at(self, score_seconds: float) -> float:
        """With a better estimate of a candidate's score."""
        return self.iteration_seconds + self.walkers * (score_seconds - self.score_seconds)

    def seconds(self) -> tuple[float, float]:
        """Of one core, with no budget given: if the runs agree at once, and if they never do."""
        warming = self.handover * self.warm_up
        start = warming * self.sweep_seconds * self.walkers
        least, most = (
            CHAINS * (start + (last - warming) * self.iteration_seconds)
            for last in (self.warm_up + trace.stretch_end(SHORTEST), self.last)
        )
        return least, most


# One run, an iteration at a time: a warm start from hidden paths, tempering, then the draws that count.

COOLING = 0.7  # of the warm start; the rest fills the pool
# Draws that proposals are learnt from, and how often the warm-up adds to them.
POOL = 1024
POOL_EVERY = 4


@dataclass(frozen=True)
class ChainState(RunState):
    """Walkers, pools and traces are by population."""

    walkers: dict[str, WalkerArrays]
    pools: dict[str, Settings]
    rewired: WalkerArrays | None  # the path sampler's walkers, while they are needed


class Chain:
    def __init__(self, sampler: "Sampler", likelihood: Likelihood, part: int, tick: Tick) -> None:
        self.plan = plan = sampler.plan
        self.equivalence = sampler.equivalence
        self._likelihood = likelihood
        self._stream = likelihood.job.seed % 2**64, part
        moves = Proposals(likelihood.problem)
        measured = likelihood.conventional()
        likelihoods = {"full": likelihood, "measured": measured}
        self.populations = {
            name: Population(
                moves, sampler.memos[name], likelihoods[name], measured if plan.paths else None, tick
            )
            for name in plan.names
        }

    def _random(self, iteration: int) -> Generator:
        """A stream for each iteration, so that a state need not hold one."""
        return np.random.default_rng([*self._stream, iteration])

    def start(self) -> ChainState:
        rng = self._random(0)
        plan = self.plan
        settings = self._likelihood.problem.draw_settings(plan.walkers, rng)
        for population in self.populations.values():  # so that compiling is not charged to a time budget
            population.likelihood.score(settings[:1], population.tick)
        return ChainState(
            {name: {"settings": settings} for name in plan.names},
            {name: trace.compact(settings) for name in plan.names},
            plan.paths.start(settings, rng) if plan.paths else None,
            traces={name: trace.Trace() for name in plan.names},
        )

    def iterate(self, state: ChainState, warmth: float) -> ChainState:
        """`warmth` is the share of the warm-up that is over after this iteration."""
        iteration = state.iteration + 1
        plan = self.plan
        rng = self._random(iteration)
        handover = plan.handover
        rewired = None
        if plan.paths and state.rewired and warmth <= handover:
            heat = max(0.0, 1 - warmth / (COOLING * handover))
            rewired = plan.paths.sweep(state.rewired, heat, rng, self._likelihood.threads)
            walkers = {name: {"settings": rewired["settings"]} for name in plan.names}
        else:
            before, after = ((x - handover) / (1 - handover) for x in (state.warmth, warmth))
            walkers = {
                name: population.step(state.walkers[name], state.pools[name], before, after, rng)
                for name, population in self.populations.items()
            }
        return self._recorded(
            replace(state, iteration=iteration, warmth=warmth, rewired=rewired, walkers=walkers)
        )

    def _recorded(self, state: ChainState) -> ChainState:
        """Once the warm-up is over, proposals change only between stretches, and so ever more rarely."""
        pools = dict(state.pools)
        traces = dict(state.traces)
        for name, walkers in state.walkers.items():
            settings = walkers["settings"]
            if state.warmth == 1:
                shares = self.equivalence.shares(settings)
                kept = traces[name] = trace.extended(traces[name], settings, shares)
                if trace.ends_stretch(kept):
                    pools[name] = _pooled(pools[name], trace.draws(kept))
            elif state.iteration % POOL_EVERY == 0 or state.rewired:
                pools[name] = _pooled(pools[name], settings)
        return replace(state, pools=pools, traces=traces)


def _pooled(pool: Settings, latest: Settings) -> Settings:
    return trace.compact(np.concatenate([pool, latest])[-max(POOL, len(latest)) :])


# Chains of candidates under an exact likelihood, and the posterior that they agree on.

FEWEST_SHARED = 100  # draws of classes that another run met too, for the evidence to be worth reporting
SECONDS_TO_CONCLUDE = 3.0  # as `SamplingPlan` estimates them, on one core
CONCLUDING_SHARE = 0.1  # of a time budget
ROUGH_LEADERS = (
    "The runs met few of the same models. The leading models are the best that were drawn, and "
    "their posteriors are only rough: read each unknown's probability instead."
)


class Sampler(ChainSearch[ChainState]):
    state_type = ChainState

    def __init__(self, engine: Engine, job: Job, plan: SamplingPlan, sampling: SamplingOptions) -> None:
        super().__init__(
            engine, job, Pace(plan.names, plan.walkers, plan.warm_up, SHORTEST, plan.last), sampling
        )
        self.plan = plan
        self.equivalence = EquivalenceClasses(job.problem)
        self.memos = {name: Memo(self.equivalence) for name in plan.names}

    def chain(self, part: int, threads: int, tick: Tick) -> Chain:
        return Chain(self, self.engine.likelihood(self.job, threads), part, tick)

    def is_outdated(self, state: AnyMapping) -> bool:
        """Earlier releases could leave a population to the hidden paths. Once finished, it still serves."""
        return state["progress"] < 1 and len(state["pools"]) < len(self.plan.names)

    def iteration_seconds(self, warmth: float) -> float:
        plan = self.plan
        return plan.sweep_seconds * plan.walkers + 1e-3 if warmth <= plan.handover else plan.iteration_seconds

    def conclude(self, states: Sequence[ChainState], threads: int) -> Posterior:
        likelihood = self.engine.likelihood(self.job, threads)
        full, measured = self.log_marginals(states)
        draws = [trace.draws(state.traces["full"]) for state in states]
        seconds = min(SECONDS_TO_CONCLUDE, CONCLUDING_SHARE * (1 + (self.seconds or math.inf)))
        if self.job.problem.n_candidates > (affordable := seconds / self.plan.score_seconds):
            each = max(2, int(affordable / len(draws)))
            draws = [run[thinned(len(run), each)] for run in draws]
        summary = self._summary(likelihood, draws, full)
        if summary.by_likelihood.log_likelihood[0] == -np.inf:
            refuse_impossible(likelihood)
        diagnostics = self.diagnostics(states, *([ROUGH_LEADERS] if math.isnan(summary.log_evidence) else []))
        summary = replace(summary, measured_log_marginals=measured, diagnostics=diagnostics)
        return Posterior(self.job, self.engine, self.name, lambda: summary, None, threads)

    def _summary(
        self, likelihood: Likelihood, runs: Sequence[Settings], log_marginals: list[Floats]
    ) -> Summary:
        """Scores each run's draws, and the unknowns' likeliest values together, which may beat them."""
        space = self.equivalence.space
        problem = self.job.problem
        draws = np.concatenate(runs)
        consensus = np.array([[marginal.argmax() for marginal in log_marginals]], np.int32)
        met = np.concatenate([draws, consensus[problem.log_prior(consensus) > -np.inf]])
        choices, firsts, class_of = np.unique(
            self.equivalence.choices(met), return_index=True, return_inverse=True, axis=0
        )
        class_of = class_of.ravel()
        examples = met[firsts]
        by_run = np.split(class_of, np.cumsum([len(run) for run in runs]))[:-1]
        visits = np.array([np.bincount(run, minlength=len(examples)) for run in by_run])
        scored = likelihood.score(examples, weigh=lambda rows, _: log(visits[:, rows].sum(0)))
        log_mass = problem.log_prior(examples) if space is None else space.log_mass(choices)
        log_total, shared = _log_total(scored.log_likelihood + log_mass, visits)

        candidates, firsts = np.unique(met, return_index=True, axis=0)
        scores = np.array([scored.log_likelihood, scored.transition])[:, class_of[firsts]]
        log_weights = scores[0] + problem.log_prior(candidates)
        if shared < FEWEST_SHARED:
            # For want of better, the best model gets the product of its values' chances.
            best = zip(log_marginals, candidates[log_weights.argmax()], strict=True)
            log_total = max(log_total, log_weights.max() - sum(marginal[value] for marginal, value in best))
        if space is not None and problem.n_candidates <= MOST_LISTED and log_total > -np.inf:
            accumulator = ScoreAccumulator.of(space.classes_of(examples), scored)
            first, second = (accumulator.ranked(space, choices, log_total, by) for by in (True, False))
        else:
            log_posterior = log_weights - np.nan_to_num(log_total)
            first, second = (
                Ranked.of(candidates, scores, log_posterior, by) for by in (log_posterior, scores[0])
            )
        return Summary(
            log_marginals,
            None,
            first,
            second,
            log_total if shared >= FEWEST_SHARED else np.nan,
            likelihood.experimenter_tables(scored.attribution),
            scored.attribution.peak_settings,
            draws={"settings": trace.compact(draws)},
        )


def _log_total(log_weights: Floats, visits: np.ndarray) -> tuple[float, int]:
    """The evidence by capture and recapture: the exact mass of the classes that the other runs met, over the
    share of a run's draws that fall among them. Also how many such draws there were."""
    by_others = visits.sum(0) > visits
    shared = int((visits * by_others).sum())
    mass = log_sum((log(by_others * visits.sum(1, keepdims=True)) + log_weights).ravel())
    return float(max(mass - np.log(max(shared, 1)), log_sum(log_weights))), shared
