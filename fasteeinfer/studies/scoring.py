"""Scoring simulated runs part of the way through, many in one pass where that gives the same answer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fasteeinfer.data import NO_ACTION, Data
from fasteeinfer.engine.bank import Bank
from fasteeinfer.inference.course import staged
from fasteeinfer.inference.method import Method
from fasteeinfer.inference.scorer import Scorer
from fasteeinfer.logspace import Floats
from fasteeinfer.progress import Tick, silent
from fasteeinfer.search.job import Job, check_data, is_complete
from fasteeinfer.search.pilot import choose_beliefs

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
    cut["actions"][steps :: steps + 1], cut["chosen"][steps :: steps + 1] = NO_ACTION, False
    return replace(data, starts=np.arange(0, kept.sum() + 1, steps + 1), **cut)


def side_by_side(runs: Sequence[Data]) -> Data:
    """One data set in which each run has its own experimenter, and so its own scores."""
    first, count = runs[0], len(runs)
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


def staged_scorer(bank: Bank, runs: Sequence[Data], method: Method, steps: Sequence[int]) -> Scorer:
    """Its scores are [run, one for each of `steps`, candidate]."""
    data = side_by_side(runs)
    check_data(bank.problem, data)
    return Scorer(
        bank, data, method, choose_beliefs(bank, None, method), np.searchsorted(steps, _step_of(data))
    )


def score_runs(
    bank: Bank, runs: Sequence[Data], method: Method, steps: Sequence[int], tick: Tick = silent
) -> Iterator[tuple[slice, Floats]]:
    """Some runs at a time, with the log-likelihoods [run, stage, class] that `infer` would give."""
    classes = np.arange(bank.family.space.size)
    restricted = "biased" in method.accounts(None) and choose_beliefs(bank, None, method) is None
    if restricted or runs[0].experimenters or not is_complete(bank.problem):
        for index, run in enumerate(runs):
            tick(index / len(runs))
            scores = [_score_alone(bank, first_steps(run, count), method, classes) for count in steps]
            yield slice(index, index + 1), np.array([scores])
        return
    explanations = sum(
        math.prod(panel.shape) + 1 for panel in staged_scorer(bank, runs[:1], method, steps).panels
    )
    each = len(steps) * max(bank.problem.n_candidates, explanations * len(classes))
    together = max(1, SCORES_AT_ONCE // each)
    for first in range(0, len(runs), together):
        tick(first / len(runs))
        some = slice(first, first + together)
        scorer = staged_scorer(bank, runs[some], method, steps)
        pieces = np.split(classes, range(scorer.batch_size, len(classes), scorer.batch_size))
        yield some, np.concatenate([scorer.score(piece).by_experimenter for piece in pieces], 2)


def _score_alone(bank: Bank, data: Data, method: Method, classes: np.ndarray) -> Floats:
    """Where the data decide estimates or a biased expert's beliefs, each stage must see only its own."""
    job, bank = Job.plan(bank, data, method, 0)
    return np.asarray(staged(job.scorer(bank), classes)[0][0])
