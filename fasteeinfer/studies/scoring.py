"""Scoring simulated runs part of the way through, and how well the scores point to each run's truth."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from fasteeinfer.baselines import constrain
from fasteeinfer.core.data import NO_ACTION, Data
from fasteeinfer.core.designs import with_settling
from fasteeinfer.core.job import Job, Method
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior, expert_term, guarded_posterior
from fasteeinfer.engines.exact.cache import ModelCache
from fasteeinfer.engines.exact.engine import ExactEngine
from fasteeinfer.engines.exact.scorer import Scorer
from fasteeinfer.inference.belief_choice import every_belief
from fasteeinfer.utils.logspace import Floats, shares
from fasteeinfer.utils.progress import Tick

BY_ROW = ("values", "actions", "chosen", "times", "depth", "labels")
KEPT_Q = 1 << 27  # entries of Q worth keeping between runs
SCORES_AT_ONCE = 1 << 19  # runs x stages x candidates: within the cache


def first_rows(data: Data, rows: int) -> Data:
    """As they stood when each trajectory had so many."""
    data = data.select(range(len(data.trajectories)), rows)
    data.actions[data.starts[1:] - 1] = NO_ACTION
    data.chosen[data.starts[1:] - 1] = False
    return data


def side_by_side(runs: Sequence[Data]) -> Data:
    """One data set in which each run has its own experimenter, and so its own scores."""
    first = runs[0]
    count = len(runs)
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(run, name) for run in runs])
        for name in BY_ROW
        if getattr(first, name) is not None
    }
    return replace(
        first,
        starts=np.arange(0, count * len(first) + 1, first.starts[1]),
        trajectories=first.trajectories * count,
        experimenters=tuple(f"\0{run}" for run in range(count) for _ in first.trajectories),  # nobody's name
        conditions=first.conditions and first.conditions * count,
        **joined,
    )


EDGE_METRICS = ("found", "precision", "area")
METRICS = ("true_rate", "error", "max_posterior", "coverage", "dynamics_rate", "impossible")
CREDIBLE = 0.9
TIED = 1e-8  # probabilities that differ by less than this share do so by rounding
Runs = Sequence[Data]
Steps = Sequence[int]


def edge_metrics(result: Posterior, truth: Sequence[int]) -> tuple[float, float, float]:
    """An edge is claimed if it is likelier than not. Each is NaN if it is a share of nothing."""
    positions, _, _, chances = result.problem.unknown_edges(result.summary.log_marginals)
    signs = np.array([*result.problem.values_of(truth).values()])[positions]
    claimed = np.sign(chances[:, 2] - chances[:, 0]) * (chances[:, 1] < 0.5)
    right = (claimed * signs > 0).sum()
    hits = signs[chances[:, 1].argsort()] != 0
    precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
    with np.errstate(invalid="ignore"):
        return right / hits.sum(), right / np.abs(claimed).sum(), precisions @ hits / hits.sum()


class Judge:
    """Scores runs under every class of one problem, after each of some numbers of steps."""

    def __init__(self, problem: Model, threads: int | None) -> None:
        self.problem = problem
        self.space = space = problem.space
        is_small = space.size * problem.n_states * len(problem.action_names) <= KEPT_Q
        self._cache = ModelCache(problem, threads, keep=is_small)
        self._engine = ExactEngine(self._cache)
        self._class_of = np.nan_to_num(space.per_candidate(np.arange(float(space.size)))).astype(int)

    def _scorer(self, runs: Runs, method: Method, steps: Steps) -> Scorer:
        """Its scores are [run, one for each of `steps`, candidate]."""
        data = side_by_side(runs)
        self.problem.check_data(data)
        believed = every_belief(self.problem) if "biased" in method.accounts(None) else None
        job = Job(self.problem, with_settling(self.problem, data), method, 0, believed)
        stages = np.zeros(len(job.data), np.intp)
        stages[job.data.recorded()] = np.searchsorted(steps, np.arange(len(data)) % data.starts[1])
        return Scorer(self._engine, self._cache, job, stages)

    def _is_alone(self, runs: Runs, method: Method) -> bool:
        """Whether runs must be scored one at a time, and each stage from nothing but its own data."""
        restricted = "biased" in method.accounts(None) and every_belief(self.problem) is None
        return restricted or bool(runs[0].experimenters) or not self.problem.complete

    def batches(self, runs: Runs, method: Method, steps: Steps) -> list[slice]:
        """Runs to score together."""
        together = 1
        if not self._is_alone(runs, method):
            explanations = self._scorer(runs[:1], method, steps).explanations * self.space.size
            together = max(1, SCORES_AT_ONCE // (len(steps) * max(self.problem.n_candidates, explanations)))
        return [slice(first, first + together) for first in range(0, len(runs), together)]

    def scores(self, runs: Runs, method: Method, steps: Steps, tick: Tick) -> Floats:
        """What `infer` would give of a batch, as [log-likelihood or transition term, run, stage, class]."""
        classes = range(self.space.size)
        if not self._is_alone(runs, method):
            return np.array(self._scorer(runs, method, steps).score(classes, tick)[:2])
        threads = self._cache.threads
        found = np.empty((2, len(runs), len(steps), len(classes)))
        for run, stage in np.ndindex(found.shape[1:3]):
            job = Job(
                self.problem, with_settling(self.problem, first_rows(runs[run], steps[stage] + 1)), method
            )
            scorer = self._engine.likelihood(self._engine.prepare(job, threads, tick), threads)
            found[:, run, stage] = np.sum(scorer.score(classes, tick)[:2], (1, 2))
        return found

    def constrained_scores(self, runs: Runs, method: Method, steps: Steps, tick: Tick) -> Floats:
        """The baseline (38), as log-likelihoods [1, run, stage, class]."""
        measured = self.scores(runs, Method("conventional"), steps, tick)[0]
        actions = expert_term(*self.scores(runs, method, steps, tick))
        chosen = np.array([run.chosen.reshape(len(run.trajectories), -1).sum(0) for run in runs])
        log_mass = self.space.log_mass_of(np.arange(self.space.size))
        choices = chosen.cumsum(1)[:, np.subtract(steps, 1)]
        return constrain(measured, actions, choices, log_prior=log_mass).log_likelihood[None]

    def metrics(self, by_class: Floats, truths: Sequence[tuple[int, ...]], method: Method) -> Floats:
        """[metric, run, stage], from `scores`. Candidates that tie share the credit, as if drawn by lot."""
        posterior = guarded_posterior(
            self.problem, method, by_class[: 1 + bool(method.doubt)].take(self._class_of, 3)
        )
        impossible = ~posterior.any(2)
        posterior[impossible] = shares(self.space.log_prior())[0]  # nothing was learnt
        greatest = posterior.max(2)
        winners = posterior >= greatest[..., None] * (1 - TIED)
        count = winners.sum(2)
        runs = np.arange(len(truths))
        indices = np.array([self.problem.position(truth) for truth in truths])
        distances = list(map(cache(self.problem.distances), truths))
        alike = self._class_of == self._class_of[indices, None]
        return np.array(
            [
                winners[runs, :, indices] / count,
                np.einsum("rsc,rc->rs", winners, distances) / count,
                greatest,
                _coverage(posterior, posterior[runs, :, indices]),
                (winners & alike[:, None]).sum(2) / count,
                impossible,
            ]
        )


def _coverage(posterior: Floats, true_mass: Floats) -> Floats:
    """The chance that the smallest credible set holds the truth."""
    above = posterior > true_mass[..., None] * (1 + TIED)
    tied = (posterior >= true_mass[..., None] * (1 - TIED)).sum(2) - above.sum(2)
    lacking = CREDIBLE - 1e-12 - np.einsum("rsc,rsc->rs", above, posterior)
    return np.clip(np.ceil(lacking / (true_mass + 1e-300)) / tied, 0, 1)
