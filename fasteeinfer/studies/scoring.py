"""Scoring simulated runs part of the way through, and how well the scores point to each run's truth."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fasteeinfer.baselines import constrain
from fasteeinfer.core.data import NO_ACTION, Data
from fasteeinfer.core.designs import with_settling
from fasteeinfer.core.job import Job, Method
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior, expert_term, guarded_posterior, ties_with
from fasteeinfer.engines.exact.cache import ModelCache
from fasteeinfer.engines.exact.engine import ExactEngine
from fasteeinfer.engines.exact.scorer import Scorer
from fasteeinfer.inference.belief_choice import every_belief
from fasteeinfer.inference.exhaustive import MOST_KEPT
from fasteeinfer.utils.errors import TooLargeError
from fasteeinfer.utils.logspace import Floats, log, shares
from fasteeinfer.utils.progress import Tick, silent

BY_ROW = ("values", "actions", "chosen", "times", "depth", "labels")
SCORES_AT_ONCE = 1 << 19  # runs x stages x candidates: within the cache


def _step_of(data: Data) -> np.ndarray:
    """[row]. Simulated trajectories have equal lengths."""
    return np.arange(len(data)) % data.starts[1]


def first_steps(data: Data, steps: int) -> Data:
    """The data as they stood after this many steps."""
    kept = _step_of(data) <= steps
    cut: dict[str, Any] = {
        name: getattr(data, name)[kept] for name in BY_ROW if getattr(data, name) is not None
    }
    cut["actions"][steps :: steps + 1] = NO_ACTION
    cut["chosen"][steps :: steps + 1] = False
    return replace(data, starts=np.arange(0, kept.sum() + 1, steps + 1), **cut)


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


def staged_scorer(cache: ModelCache, runs: Sequence[Data], method: Method, steps: Sequence[int]) -> Scorer:
    """Its scores are [run, one for each of `steps`, candidate]."""
    data = side_by_side(runs)
    cache.problem.check_data(data)
    believed = every_belief(cache.problem) if "biased" in method.accounts(None) else None
    job = Job(cache.problem, with_settling(cache.problem, data), method, 0, believed)
    stages = np.zeros(len(job.data), np.intp)
    stages[job.data.recorded()] = np.searchsorted(steps, _step_of(data))
    return Scorer(ExactEngine(cache), cache, job, stages)


def _alone(cache: ModelCache, run: Data, method: Method) -> bool:
    """Whether runs must be scored one at a time, and each stage from nothing but its own data."""
    restricted = "biased" in method.accounts(None) and every_belief(cache.problem) is None
    return restricted or bool(run.experimenters) or not cache.problem.complete


def batches(cache: ModelCache, runs: Sequence[Data], method: Method, steps: Sequence[int]) -> list[slice]:
    """Runs to score together."""
    together = 1
    if not _alone(cache, runs[0], method):
        groups = staged_scorer(cache, runs[:1], method, steps).groups
        explanations = sum(math.prod(group.shape) + 1 for group in groups) * cache.problem.space.size
        together = max(1, SCORES_AT_ONCE // (len(steps) * max(cache.problem.n_candidates, explanations)))
    return [slice(first, first + together) for first in range(0, len(runs), together)]


def score_runs(
    cache: ModelCache, runs: Sequence[Data], method: Method, steps: Sequence[int], tick: Tick = silent
) -> Floats:
    """What `infer` would give, as [log-likelihood or transition term, run, stage, class]."""
    classes = range(cache.problem.space.size)
    if not _alone(cache, runs[0], method):
        return np.array(staged_scorer(cache, runs, method, steps).score(classes, tick)[:2])
    engine = ExactEngine(cache)
    found = np.empty((2, len(runs), len(steps), cache.problem.space.size))
    for (index, run), (stage, count) in itertools.product(enumerate(runs), enumerate(steps)):
        job = Job(cache.problem, with_settling(cache.problem, first_steps(run, count)), method)
        scorer = engine.likelihood(engine.prepare(job, cache.threads, tick), cache.threads)
        found[:, index, stage] = np.sum(scorer.score(classes, tick)[:2], (1, 2))
    return found


def score_constrained(
    cache: ModelCache, runs: Sequence[Data], steps: Sequence[int], tick: Tick = silent
) -> Floats:
    """The baseline (38), as log-likelihoods [run, stage, class]."""
    measured = score_runs(cache, runs, Method("conventional"), steps, tick)[0]
    actions = expert_term(*score_runs(cache, runs, Method("paper"), steps, tick))
    chosen = np.array([run.chosen.reshape(len(run.trajectories), -1).sum(0) for run in runs])
    space = cache.problem.space
    log_mass = space.log_mass_of(np.arange(space.size))
    choices = chosen.cumsum(1)[:, np.subtract(steps, 1)]
    return constrain(measured, actions, choices, log_prior=log_mass).log_likelihood


EDGE_METRICS = ("found", "precision", "area")
METRICS = ("true_rate", "error", "max_posterior", "coverage", "dynamics_rate", "impossible")
CREDIBLE = 0.9


def check_size(problem: Model) -> None:
    if not problem.description.has_levels and problem.n_candidates > MOST_KEPT:
        raise TooLargeError(
            f"a study scores every candidate in every run, and {problem.name} has over {MOST_KEPT:,}: "
            "make fewer things unknown"
        )


def edge_metrics(result: Posterior, truth: Sequence[int]) -> tuple[float, float, float]:
    """An edge is claimed if it is likelier than not. Each is NaN if it is a share of nothing."""
    unknowns = result.problem.unknowns
    marginals = result.summary.log_marginals
    signs = np.array([each.values[setting] for each, setting in zip(unknowns, truth, strict=True)])
    present = np.array(
        [np.exp(own) @ np.abs(each.values) for each, own in zip(unknowns, marginals, strict=True)]
    )
    likeliest = np.array([each.values[own.argmax()] for each, own in zip(unknowns, marginals, strict=True)])
    claimed = likeliest * (present > 0.5)
    right = (claimed * signs > 0).sum()
    hits = signs[np.argsort(-present)] != 0
    precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
    with np.errstate(invalid="ignore"):
        return right / hits.sum(), right / np.abs(claimed).sum(), precisions @ hits / hits.sum()


class Metrics:
    """Evaluates scores of one problem's classes. Candidates that tie share the credit, as if drawn by lot."""

    def __init__(self, problem: Model) -> None:
        self.problem = problem
        space = problem.space
        self._log_prior = space.log_prior()
        self._class_of = np.nan_to_num(space.per_candidate(np.arange(float(space.size)))).astype(np.intp)

    def metrics(self, by_class: Floats, truths: Sequence[tuple[int, ...]], method: Method) -> Floats:
        """[metric, run, stage], from scores [log-likelihood or transition term, run, stage, class]."""
        distances = {truth: self.problem.distances(truth) for truth in set(truths)}
        indices = np.array([self.problem.position(truth) for truth in truths])
        log_posteriors = by_class[0].take(self._class_of, 2) + self._log_prior
        if method.doubt:
            log_posteriors = log(guarded_posterior(self.problem, method, by_class.take(self._class_of, 3)))
        impossible = log_posteriors.max(2) == -np.inf
        log_posteriors[impossible] = self._log_prior  # nothing was learnt
        posterior = shares(log_posteriors, 2)[0]
        winners = log_posteriors >= ties_with(log_posteriors.max(2, keepdims=True))
        count = winners.sum(2)
        runs = np.arange(len(truths))
        alike = self._class_of == self._class_of[indices, None]
        return np.array(
            [
                winners[runs, :, indices] / count,
                np.einsum("rsc,rc->rs", winners, np.array([distances[truth] for truth in truths])) / count,
                posterior.max(2),
                _coverage(
                    log_posteriors, posterior, log_posteriors[runs, :, indices], posterior[runs, :, indices]
                ),
                (winners & alike[:, None]).sum(2) / count,
                impossible,
            ]
        )


def _coverage(
    log_posteriors: Floats, posterior: Floats, true_log_posterior: Floats, true_mass: Floats
) -> Floats:
    """The chance that the smallest credible set holds the truth."""
    level = np.maximum(true_log_posterior, -1e300)[..., None]
    above = log_posteriors > -ties_with(-level)
    tied = (log_posteriors >= ties_with(level)).sum(2) - above.sum(2)
    lacking = CREDIBLE - 1e-12 - np.einsum("rsc,rsc->rs", above, posterior)
    return np.asarray(
        np.clip(np.ceil(lacking / np.maximum(true_mass, 1e-300)), 0, tied) / np.maximum(tied, 1)
    )
