"""The engine for networks that reduce."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import (
    BASE_BYTES,
    RANKED,
    WORTH_EXACT,
    Cost,
    Delegating,
    Draw,
    Engine,
    Job,
    Likelihood,
    Posterior,
    Ranked,
    Request,
    Rows,
    Search,
    Summary,
    doubt_of,
    every_setting,
    ties_with,
)
from fasteeinfer.engines.shared.path_layout import KEPT_DRAWS, leaves_timing_open, likely_options
from fasteeinfer.engines.shared.pilot import pilot
from fasteeinfer.inference import exhaustive
from fasteeinfer.inference.accounts import no_experimenter_tables
from fasteeinfer.inference.belief_choice import with_beliefs
from fasteeinfer.models.boolean.dynamics import noise_level, shared_axes, timing_of
from fasteeinfer.models.boolean.model import MAX_OPTIONS, BooleanModel, log_prior_of, require_network
from fasteeinfer.utils import (
    NOTABLE,
    OVERWHELMING,
    AnyDict,
    AnyMapping,
    DeclinedError,
    Floats,
    InputError,
    Tick,
    TooLargeError,
    descending,
    log_sum,
    shares,
    silent,
)

from .reduction import Reduction, connected, reduce_job, too_connected

# Every candidate of every piece, scored exactly; and the posterior that is the product of the pieces'.

LIKELIHOOD, TRANSITION, MEASURED = range(3)


@dataclass(frozen=True)
class PieceScores:
    scores: Floats  # [LIKELIHOOD, TRANSITION or MEASURED, candidate of the piece so far]
    progress: float


class Cluster:
    """Unknowns that are independent of all others, and the scores of every setting of them."""

    def __init__(self, problem: BooleanModel, axes: list[int]) -> None:
        self.axes = axes
        self._shape = problem.shape_of(axes)
        self.settings = settings = every_setting(self._shape)
        self.scores = np.zeros((3, len(settings)))  # as `PieceScores`
        self.log_prior = np.zeros(len(settings))
        for target in dict.fromkeys(problem.unknowns[axis].target for axis in axes):
            own = [place for place, axis in enumerate(axes) if problem.unknowns[axis].target == target]
            self.log_prior += log_prior_of(problem, np.take(axes, own).tolist(), settings[:, own])
        self.possible = self.log_prior > -np.inf

    def add(self, axes: list[int], scores: Floats) -> None:
        """The scores of every setting of some of its unknowns."""
        spread = np.where(np.isin(self.axes, axes), self._shape, 1)
        by_axis = self.scores.reshape(3, *self._shape)
        by_axis += scores.reshape(3, *spread)

    def log_weights(self, kind: int = LIKELIHOOD) -> Floats:
        return self.log_prior + self.scores[kind]

    def log_marginal(self, axes: list[int], kind: int = LIKELIHOOD) -> Floats:
        """Of every setting of some of its unknowns."""
        weights = self.log_weights(kind)
        others: Any = tuple(place for place, axis in enumerate(self.axes) if axis not in axes)
        return np.ravel(log_sum(weights.reshape(self._shape), others) - log_sum(weights))


def clustered_axes(problem: BooleanModel, reduction: Reduction) -> list[list[int]]:
    rules = [rule.unknowns for rule in problem.rules if problem.restricts_jointly]
    alone = ([axis] for axis in range(len(problem.unknowns)))
    return connected([*alone, *rules, *(piece.axes for piece in reduction.pieces)])


class ReducedSearch(Search[PieceScores]):
    """Its parts are the pieces."""

    name = "exhaustive"
    label = "Scoring candidates"
    state_type = PieceScores
    wide = True

    def __init__(self, engine: Engine, job: Job, reduction: Reduction) -> None:
        self.engine = engine
        self.job = job
        self.parts = max(1, len(reduction.jobs))
        self._reduction = reduction
        self._problem = require_network(job.problem)
        self._pieces = reduction.pieces

    @cached_property
    def _jobs(self) -> list[Job]:
        return [with_beliefs(self.engine, job, 1) for job in self._reduction.jobs]

    def advance(self, part: int, state: PieceScores | None, threads: int, tick: Tick = silent) -> PieceScores:
        done = state.scores if state else np.zeros((3, 0))
        if not self._pieces:
            return PieceScores(done, 1.0)
        likelihood: Likelihood = self.engine.likelihood(self._jobs[part], threads)
        settings = every_setting(self._pieces[part].shape)
        first = done.shape[1]
        some = settings[first:][: likelihood.batch_size]
        found = likelihood.score(some, lambda _: tick(first / len(settings)))
        measured = found if likelihood.measures else likelihood.conventional().score(some)
        scores = np.hstack([done, [found.log_likelihood, found.transition, measured.transition]])
        return PieceScores(scores, scores.shape[1] / len(settings))

    def conclude(self, states: Sequence[PieceScores], threads: int) -> Posterior:
        problem = self._problem
        pieces = self._pieces
        clusters = [Cluster(problem, axes) for axes in ([], *clustered_axes(problem, self._reduction))]
        owners = {axis: each for each in clusters for axis in each.axes}
        clusters[0].scores += self._reduction.log_constant
        homes = [owners[piece.axes[0]] if piece.axes else clusters[0] for piece in pieces]
        for home, piece, state in zip(homes, pieces, states, strict=False):
            home.add(piece.axes, state.scores)
        log_evidence, measured_evidence = (
            float(sum(log_sum(each.log_weights(kind)) for each in clusters))
            for kind in (LIKELIHOOD, MEASURED)
        )
        if not log_evidence > -np.inf:
            raise InputError(
                f"{self.job.data.source}: no candidate of {problem.name} could have produced these data"
            )
        tables = no_experimenter_tables()
        if homes and pieces[0].expert:
            tables = self._experimenter_tables(homes[0].log_marginal(pieces[0].axes), threads)
        first, second = (_ranked(clusters, len(owners), log_evidence, by) for by in (True, False))
        full, measured = (
            [owners[axis].log_marginal([axis], kind) for axis in sorted(owners)]
            for kind in (LIKELIHOOD, MEASURED)
        )
        sizes = [len(piece.members) for piece in pieces]
        diagnostics = {"pieces": len(sizes), "largest_piece": max(sizes, default=0)}
        draws = self._draws(clusters, doubt_of(self.job, full, measured))
        summary = Summary(
            full,
            measured,
            first,
            second,
            log_evidence,
            tables,
            None,
            diagnostics,
            draws,
            measured_log_evidence=measured_evidence,
        )
        scores = None if exhaustive.streams(problem) else _all_scores(clusters, problem)
        return Posterior(self.job, self.engine, self.name, lambda: summary, scores, threads)

    def _experimenter_tables(self, log_posterior: Floats, threads: int) -> dict[str, Rows]:
        """From that of each candidate of the first piece."""
        likelihood = self.engine.likelihood(self._jobs[0], threads)
        likely = log_posterior > log_posterior.max() - OVERWHELMING
        settings = every_setting(self._pieces[0].shape)[likely]
        found = likelihood.score(settings, weigh=lambda rows, _: log_posterior[likely][rows])
        return likelihood.experimenter_tables(found.attribution)

    def _draws(self, clusters: Sequence[Cluster], doubt: float) -> AnyDict:
        """As the hidden-path engine keeps them, since it supplies the hidden states."""
        problem = self._problem
        rng = np.random.default_rng(self.job.seed)
        settings = np.zeros((KEPT_DRAWS, len(problem.unknowns)), np.int32)
        set_aside = rng.random(KEPT_DRAWS) < doubt
        for each in clusters:
            full, measured = (
                rng.choice(each.settings, KEPT_DRAWS, p=shares(each.log_weights(kind))[0])
                for kind in (LIKELIHOOD, MEASURED)
            )
            settings[:, each.axes] = np.where(set_aside[:, None], measured, full)
        rows = settings.tolist() if shared_axes(problem) else [()]
        return {
            "settings": settings,
            "noise": np.resize([noise_level(problem, row) for row in rows], KEPT_DRAWS),
            "timing": np.resize([timing_of(problem, row) for row in rows], (KEPT_DRAWS, 2)),
        }


def _ranked(clusters: Sequence[Cluster], unknowns: int, log_evidence: float, with_prior: bool) -> Ranked:
    """The best combinations of the clusters' settings, found a cluster at a time."""
    settings = np.zeros((1, unknowns), np.int32)
    totals = np.zeros((1, 4))
    tied = 1
    for each in clusters:
        likelihood, transition, _ = each.scores
        key = likelihood + (each.log_prior if with_prior else np.where(each.possible, 0, -np.inf))
        best = descending(key)[: min(RANKED, each.possible.sum())]
        own = np.column_stack([key, likelihood, transition, each.log_weights()])[best]
        order = descending(np.add.outer(totals[:, 0], own[:, 0]).ravel())[:RANKED]
        before, now = divmod(order, len(own))
        settings = settings[before]
        totals = totals[before] + own[now]
        settings[:, each.axes] = each.settings[best[now]]
        tied *= int((key >= ties_with(key.max())).sum())
    return Ranked(settings, totals[:, 1], totals[:, 2], totals[:, 3] - log_evidence, tied)


def _all_scores(clusters: Sequence[Cluster], problem: BooleanModel) -> Floats:
    """`Posterior.scores`: NaN where the prior rules a candidate out."""
    total = np.zeros((2, *problem.shape))
    for each in clusters:
        spread = [size if axis in each.axes else 1 for axis, size in enumerate(problem.shape)]
        total += np.where(each.possible, each.scores[:2], np.nan).reshape(2, *spread)
    return total.reshape(2, -1)


# Takes the large networks whose pieces the exact engine can score quickly.

SECONDS_PER_PIECE = 3e-3
FILTERED_STATES = 1 << 22


class ReducedEngine(Delegating):
    """Draws come from sampled paths, as do hidden states if the whole network is too large to filter."""

    name = "reduced"

    def __init__(self, exact: Engine, paths: Engine) -> None:
        super().__init__(exact)
        self._paths = paths

    def refusal(self, request: Request) -> InputError | None:
        problem = request.job.problem
        if not isinstance(problem, BooleanModel) or request.search == "sample":
            return InputError(f"{problem.name}: only an exhaustive search of a Boolean network is reduced")
        if not problem.complete:
            return InputError(f"{problem.name}: a reduced network needs its noise and measurement parameters")
        try:
            reduction = reduce_job(request.job)
            if any(len(piece.members) == len(problem.rules) for piece in reduction.pieces):
                return too_connected(problem)
            for each in reduction.jobs:
                if refusal := self.exact.refusal(request.with_job(each)):
                    return refusal
        except TooLargeError as error:
            return error
        if any(
            math.prod(problem.shape_of(axes)) > MAX_OPTIONS for axes in clustered_axes(problem, reduction)
        ):
            return TooLargeError(
                f"{problem.name}: too many of its unknowns depend on one another to list them"
            )
        return None

    def is_plainly_best(self, request: Request) -> bool:
        seconds = self.cost(replace(request, threads=1)).seconds
        return request.search == "exhaustive" or seconds <= min(WORTH_EXACT, request.budget.seconds)

    def cost(self, request: Request) -> Cost:
        reduction = reduce_job(request.job)
        seconds = sum(map(self._seconds, reduction.jobs)) / request.threads
        states = max((job.problem.n_states for job in reduction.jobs), default=1)
        return Cost("exhaustive", seconds, seconds, BASE_BYTES + 100 * states, _reason(reduction))

    def _seconds(self, job: Job) -> float:
        """Of a piece. Each variant of its rules is built, and each change of them takes a call."""
        piece = require_network(job.problem)
        likelihood = self.exact.likelihood(job, 1)
        variants = len(piece.variants)
        changes = np.count_nonzero(np.diff(piece.variant_after)) if variants else 0
        calls = (variants + changes / 4) * math.ceil(piece.n_candidates / likelihood.batch_size)
        return likelihood.cost() * piece.n_candidates * (1 + variants / 2) + SECONDS_PER_PIECE * (
            1 + calls / 8
        )

    def plan(self, request: Request, tick: Tick = silent) -> Search[Any]:
        job = request.job
        problem = require_network(job.problem)
        if leaves_timing_open(problem, job.method):
            chances = pilot(request, tick)[1]
            option, chance = likely_options(problem, chances)[0]
            stated = ", ".join(f"{key} = {value:g}" for key, value in option.items())
            note = f"The data settle the timing: {stated}, with probability about {chance:.2f}."
            job = replace(job, problem=problem.with_parameters(option), notes=(*job.notes, note))
            if 1 - chance > NOTABLE or self.refusal(request.with_job(job)):
                raise DeclinedError(
                    f"{problem.name}: a reduced network has one timing, and the data leave it open: "
                    'state it, or use engine="paths"'
                )
        if refusal := self.refusal(request.with_job(job)):
            raise refusal
        reduction = reduce_job(job)
        return ReducedSearch(self, replace(job, notes=(*job.notes, _reason(reduction))), reduction)

    def restore(self, job: Job, search: str, options: AnyMapping) -> Search[Any]:
        return ReducedSearch(self, job, reduce_job(job))

    def explainer(self, posterior: Posterior) -> Engine:
        return self.exact if posterior.problem.n_states <= FILTERED_STATES else self._paths

    def draws(
        self, posterior: Posterior, count: int, rng: Generator, trajectory: int | None = None
    ) -> list[Draw]:
        return self._paths.draws(posterior, count, rng, trajectory)


def _reason(reduction: Reduction) -> str:
    sizes = [len(piece.members) for piece in reduction.pieces]
    return (
        f"The exact engine was chosen: the network reduces, with no approximation, to {len(sizes):,} "
        f"independent piece{'' if len(sizes) == 1 else 's'} of at most {max(sizes, default=0)} components."
    )
