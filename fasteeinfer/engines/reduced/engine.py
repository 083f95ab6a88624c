"""Takes the large networks whose pieces the exact engine can score quickly."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.estimators import Planner, StateEstimator
from fasteeinfer.core.job import Cost, Job, Request
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.core.protocols import Engine, Likelihood, Search
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.exact.engine import ExactEngine
from fasteeinfer.engines.paths.engine import BASE_BYTES, WORTH_EXACT, PathEngine
from fasteeinfer.engines.paths.parameters import likely_options, timing_prior
from fasteeinfer.engines.paths.pilot import pilot
from fasteeinfer.engines.reduced.reduction import Reduction, reduce_job, too_connected
from fasteeinfer.engines.reduced.search import ReducedSearch, clustered_axes, pieces_of, shape_of
from fasteeinfer.models.boolean.model import BooleanModel, require_network
from fasteeinfer.models.boolean.parts import MAX_COMPONENTS
from fasteeinfer.utils.errors import DeclinedError, InputError, TooLargeError
from fasteeinfer.utils.progress import Tick, silent

MOST_SETTINGS = 1 << 21  # of unknowns that depend on one another
SECONDS_PER_PIECE = 3e-3
FILTERED_STATES = 1 << 22
DECISIVE = 0.98  # the chance of one timing, for the others to be left out


class ReducedEngine(PathEngine):
    """Draws come from sampled paths, as do hidden states if the whole network is too large to filter."""

    name, _exact = "reduced", ExactEngine()
    solves_expert = True

    def refusal(self, request: Request) -> InputError | None:
        job, problem = request.job, request.job.problem
        if not isinstance(problem, BooleanModel) or request.search == "sample":
            return InputError(f"{problem.name}: only an exhaustive search of a Boolean network is reduced")
        if not problem.complete:
            return InputError(f"{problem.name}: a reduced network needs its noise and measurement parameters")
        try:
            reduction = self._reduction(job)
            if any(len(piece.members) == len(problem.rules) for piece in pieces_of(reduction)):
                return too_connected(problem)
            for piece in pieces_of(reduction):
                self._exact.cache(piece, 1)
        except TooLargeError as error:
            return error
        if any(
            math.prod(shape_of(problem, axes)) > MOST_SETTINGS for axes in clustered_axes(problem, reduction)
        ):
            return TooLargeError(
                f"{problem.name}: too many of its unknowns depend on one another to list them"
            )
        return None

    @staticmethod
    @lru_cache(1)
    def _reduction(job: Job) -> Reduction:
        problem = require_network(job.problem)
        if any(math.prod(len(slot.values) for slot in rule.slots) > MOST_SETTINGS for rule in problem.rules):
            raise too_connected(problem)
        return reduce_job(job, MAX_COMPONENTS)

    def is_plainly_best(self, request: Request) -> bool:
        seconds = self.cost(replace(request, threads=1)).seconds
        return request.search == "exhaustive" or seconds <= min(
            WORTH_EXACT, request.sampling.seconds or math.inf
        )

    def cost(self, request: Request) -> Cost:
        reduction = self._reduction(request.job)
        seconds = sum(map(self._seconds, reduction.jobs))
        states = max((job.problem.n_states for job in reduction.jobs), default=1)
        seconds /= request.threads
        return Cost("exhaustive", seconds, seconds, BASE_BYTES + 100 * states, _reason(reduction))

    def _seconds(self, job: Job) -> float:
        """Of a piece. Each variant of its rules is built, and each change of them takes a call."""
        piece = require_network(job.problem)
        likelihood, variants = self._exact.likelihood(job, 1), len(piece.variants)
        changes = np.count_nonzero(np.diff(piece.variant_after)) if variants else 0
        calls = (variants + changes / 4) * math.ceil(piece.n_candidates / likelihood.batch_size)
        return likelihood.cost() * piece.n_candidates * (1 + variants / 2) + SECONDS_PER_PIECE * (
            1 + calls / 8
        )

    def plan(self, request: Request, tick: Tick = silent) -> Search[Any]:
        job, problem = request.job, require_network(request.job.problem)
        if len(prior := timing_prior(problem, job.method)) > len(problem.timings):
            chances = pilot(problem, job, prior, request.threads, request.budget, tick)[1]
            option, chance = likely_options(problem, chances)[0]
            job = replace(job, problem=problem.with_parameters(option))
            if chance < DECISIVE or self.refusal(replace(request, job=job)) is not None:
                raise DeclinedError(
                    f"{problem.name}: a reduced network has one timing, and the data leave it open: "
                    'state it, or use engine="paths"'
                )
            stated = ", ".join(f"{key} = {value:g}" for key, value in option.items())
            note = f"The data settle the timing: {stated}, with probability about {chance:.2f}."
            job = replace(job, notes=(*job.notes, note))
        if (refusal := self.refusal(replace(request, job=job))) is not None:
            raise refusal
        reduction = self._reduction(job)
        return ReducedSearch(
            self, self._exact, replace(job, notes=(*job.notes, _reason(reduction))), reduction
        )

    def restore(self, job: Job, search: str, options: Mapping[str, Any]) -> Search[Any]:
        return ReducedSearch(self, self._exact, job, self._reduction(job))

    def state_estimator(
        self, posterior: Posterior, settings: Settings | None = None, most: int | None = None
    ) -> StateEstimator:
        return self._explainer(posterior).state_estimator(posterior, settings, most)

    def affordable_rows(self, posterior: Posterior) -> int:
        return self._explainer(posterior).affordable_rows(posterior)

    def _explainer(self, posterior: Posterior) -> Engine:
        return self._exact if posterior.problem.n_states <= FILTERED_STATES else PathEngine()

    def likelihood(
        self, job: Job, threads: int | None, stages: NDArray[np.integer] | None = None
    ) -> Likelihood:
        return self._exact.likelihood(job, threads, stages)

    def planner(self, problem: Model, threads: int | None, tick: Tick = silent) -> Planner:
        return self._exact.planner(problem, threads, tick)


def _reason(reduction: Reduction) -> str:
    sizes = [len(piece.members) for piece in pieces_of(reduction)]
    return (
        f"The exact engine was chosen: the network reduces, with no approximation, to {len(sizes):,} "
        f"independent piece{'' if len(sizes) == 1 else 's'} of at most {max(sizes, default=0)} components."
    )
