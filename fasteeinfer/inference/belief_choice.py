"""The models that a biased expert may believe in, chosen first so that every part of a search agrees."""

import math
from dataclasses import replace

import numpy as np

from fasteeinfer.core import Believed, Engine, Job, Likelihood, Method, Model, Space
from fasteeinfer.utils import Floats, Indices, Tick, descending, silent

from .climbing import climb

ALL_BELIEFS = 512, 1 << 16  # the most classes, and classes x hidden states, for every belief to be tried
KEPT_BELIEFS = 8
MOST_LISTED = 10**9  # candidates whose classes are worth listing
SCANNED = 5_000  # classes that are quicker to scan than to climb through


def every_belief(problem: Model) -> Believed | None:
    """Every class, if that is cheap."""
    size = problem.space.size if problem.n_candidates <= MOST_LISTED else MOST_LISTED
    if size <= KEPT_BELIEFS or (size <= ALL_BELIEFS[0] and size * problem.n_states <= ALL_BELIEFS[1]):
        return _classes(problem.space, np.arange(size), complete=True)
    return None


def with_beliefs(
    engine: Engine, job: Job, threads: int | None, tick: Tick = silent, seconds: float = math.inf
) -> Job:
    return choose_beliefs(engine, job, threads, tick, seconds)[0]


def choose_beliefs(
    engine: Engine, job: Job, threads: int | None, tick: Tick = silent, seconds: float = math.inf
) -> tuple[Job, dict[str, Floats] | None]:
    """Every class if that is cheap. Otherwise those that a faithful expert's actions would point to most:
    they are the ones that a biased expert could mislead us into.

    If that takes a pass over every class, its conventional scores are returned too.
    """
    problem = job.problem
    expert = problem.expert
    if expert is None or not any("biased" in job.method.accounts(name) for name in set(job.data.people)):
        return job, None
    if (believed := every_belief(problem)) is not None:
        return replace(job, believed=believed), None
    typical = 0.75 if expert.policy == "epsilon-greedy" else 10 / (expert.goals[0].reward_range or 1)
    faithful = Method("exact", confidence=typical if expert.confidence is None else None)
    likelihood = engine.likelihood(replace(job, method=faithful), threads)
    scan = None
    affordable = seconds / likelihood.cost()
    space = problem.space if problem.n_candidates <= MOST_LISTED else None
    if space is None or space.size > min(SCANNED, max(affordable, KEPT_BELIEFS)):
        settings = climb(likelihood, None, max(affordable, len(problem.unknowns) * 4), tick)[0]
        if not len(settings):  # a faithful expert explains nothing
            settings = problem.draw_settings(1, np.random.default_rng(0))
        if space is None:
            settings = settings[:KEPT_BELIEFS]
            believed = Believed(settings, problem.log_prior(settings), False, False)
        else:
            distinct = list(dict.fromkeys(space.classes_of(settings).tolist()))
            believed = _classes(space, np.array(distinct[:KEPT_BELIEFS]))
    else:
        measured = likelihood.conventional().score(space.classes, tick).transitions[:, 0]
        believed = _classes(space, _best_classes(likelihood, measured.sum(0), tick))
        scan = {"measured": measured} if job.timings is None else None
    note = (
        f"A biased expert's belief was restricted to the {len(believed.settings)} models "
        "that a faithful expert's actions would point to most."
    )
    return replace(job, believed=believed, notes=(*job.notes, note)), scan


def _best_classes(likelihood: Likelihood, measured: Floats, tick: Tick) -> Indices:
    """From every class's conventional score, which with `action_bound` rules most of them out."""
    space = likelihood.problem.space
    log_mass = space.log_mass_of(space.classes)
    ceilings = (measured + log_mass + likelihood.action_bound()).round(6)  # so that processors agree
    found = np.full(len(measured), -np.inf)
    is_waiting = np.ones(len(measured), bool)
    for ranked in ceilings, found:  # those with the best readings, and then all that could beat them
        some = np.flatnonzero(is_waiting & (ceilings >= np.sort(ranked)[-KEPT_BELIEFS]))
        if len(some):
            found[some] = (likelihood.score(some, tick).log_likelihood + log_mass[some]).round(6)
            is_waiting[some] = False
    return descending(found)[:KEPT_BELIEFS]


def _classes(space: Space, classes: np.ndarray, complete: bool = False) -> Believed:
    choices = space.choices(classes)
    log_mass = space.log_mass(choices)
    return Believed(space.settings(choices)[log_mass > -np.inf], log_mass[log_mass > -np.inf], True, complete)
