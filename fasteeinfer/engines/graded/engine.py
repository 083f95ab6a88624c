"""What the graded engine takes on, and how it plans a search."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import (
    Cost,
    Data,
    Draw,
    Engine,
    ExpertTooCostly,
    Job,
    Posterior,
    Request,
    SamplingOptions,
    Search,
    Settings,
    StateEstimator,
    Summary,
    Suspects,
    looking_ahead,
)
from fasteeinfer.inference import lookahead
from fasteeinfer.models.graded.model import GradedModel
from fasteeinfer.models.graded.scale import POWERS, Scale, stray_cells
from fasteeinfer.utils import (
    AnyMapping,
    Floats,
    InputError,
    Tick,
    UnavailableError,
    from_tables,
    require_memory,
    silent,
)

from . import forecasting, genome
from .design import GradedDesign
from .draws import StoredDraw
from .regulons import Regulons
from .search import SHORTEST, GradedSearch, Workload

SUSPECT = 0.95  # the probability from which a cell is named as bad


def _graded(job: Job) -> GradedModel:
    assert isinstance(job.problem, GradedModel)
    return job.problem


def _as_read(data: Data) -> Data:
    """Without the drivers' readings that the reader carried into steps with no sample."""
    if data.lines is None or np.isnan(data.values[data.lines == 0]).all():
        return data
    notes = tuple(note for note in data.notes if "kept their last reading" not in note)
    return replace(data, values=np.where(data.lines[:, None] == 0, np.nan, data.values), notes=notes)


def _scale_note(words: str) -> str:
    return f"Levels are modelled on the readings {words}."


def _design(posterior: Posterior) -> GradedDesign:
    if "cause_weights" not in posterior.summary.draws and "sizes" not in posterior.summary.draws:
        raise UnavailableError(
            f"{posterior.problem.name}: this result is of the graded model of version 0.2.0, which has been "
            "replaced. Its tables stand, but this needs a new run: `infer(result.problem, result.data)`"
        )
    return GradedDesign(_graded(posterior.job), posterior.whole or posterior.data)


class GradedEngine(Engine):
    name = "graded"

    def refusal(self, request: Request) -> InputError | None:
        problem, likelihood = request.job.problem, request.job.method.likelihood
        if request.search == "exhaustive":
            return InputError(f"{problem.name}: a graded network is sampled, and has no exhaustive search")
        if likelihood in ("exact", "paper"):
            return InputError(f"{problem.name}: the {likelihood} likelihood is for Boolean networks")
        return lookahead.refusal(request.job.method)

    def cost(self, request: Request) -> Cost:
        problem, data, asked = _graded(request.job), request.job.data, request.sampling
        if problem.is_genome:
            edges = problem.edges.present.size
            seconds = genome.schedule(request, edges)[2] + 3e-6 * (edges + data.values.size)
            return Cost("sample", seconds, seconds, 250 * (edges + data.values.size))
        work = Workload(problem, len(data), request.job.method.likelihood != "conventional")
        chains, size = asked.chains or work.chains, problem.n_components
        each = work.iteration_seconds * chains / min(chains, request.threads)
        least, most = asked.iterations or work.burn_in + SHORTEST, asked.iterations or work.most_iterations
        columns = size + 3 * len(data.trajectories)
        work_space = 250 + 24 * len(problem.actions) * work.horizon  # bytes for each component and row
        memory = size * (
            chains * (200 * len(data) + 110 * columns) + request.threads * work_space * len(data)
        )
        return Cost("sample", asked.seconds or least * each, asked.seconds or most * each, memory)

    def plan(self, request: Request, tick: Tick = silent) -> Search[Any]:
        job = replace(
            request.job, problem=looking_ahead(request.job.problem), data=_as_read(request.job.data)
        )
        problem = _graded(job)
        if problem.is_genome and job.method.likelihood != "conventional":
            raise ExpertTooCostly(job, "no expert's plans can be followed in a genome")
        require_memory(int(self.cost(request).memory), f"Sampling {problem.name}")
        design = GradedDesign(problem, job.data)
        job = replace(job, notes=(*job.notes, _scale_note(POWERS[design.scale.power])))
        if not problem.is_genome:
            return GradedSearch(self, job, design, request.sampling)
        chains, iterations, _ = genome.schedule(request, problem.edges.present.size)
        regulons = Regulons.of(design, np.random.default_rng(0))
        return genome.GenomeSearch(self, job, design, regulons, chains, iterations)

    def restore(self, job: Job, search: str, options: AnyMapping) -> Search[Any]:
        design = GradedDesign(_graded(job), job.data)
        if "regulons" in options:
            regulons = from_tables(Regulons, options["regulons"])
            return genome.GenomeSearch(self, job, design, regulons, options["chains"], options["iterations"])
        if design.problem.is_genome:  # a checkpoint of release 0.2.0
            return self.plan(Request(job, 1, sampling=SamplingOptions(**options)))
        return GradedSearch(self, job, design, SamplingOptions(**options))

    def draws(
        self, posterior: Posterior, count: int, rng: Generator, trajectory: int | None = None
    ) -> list[Draw]:
        draws = StoredDraw.spaced(_design(posterior), posterior.summary, count)
        return [draw.as_draw(1 / len(draws), trajectory) for draw in draws]

    def forecast(
        self, posterior: Posterior, data: Data, given: int | None, rng: Generator
    ) -> tuple[Floats, Floats]:
        return forecasting.forecast(_design(posterior), posterior, _as_read(data), given, rng)

    def state_estimator(
        self, posterior: Posterior, settings: Settings | None = None, most: int | None = None
    ) -> StateEstimator:
        if settings is not None:
            raise InputError(
                "a graded network's levels are averaged over its whole posterior: name no candidates"
            )
        return forecasting.LevelEstimator(posterior, cache(partial(_design, posterior)))

    def affordable_rows(self, posterior: Posterior) -> int:
        return forecasting.affordable_rows(posterior.problem.n_components)

    def upgraded(self, job: Job, summary: Summary) -> Summary:
        """Version 0.2.0 kept each chain's mean levels, on a scale that its notes name, and draws of another
        model."""
        if "smoothed" in summary.draws:
            return summary
        observation, data = _graded(job).observation, job.data
        power = next(power for power, words in POWERS.items() if _scale_note(words) in job.notes)
        scale = Scale.of(observation, data, stray_cells(observation, data), power)
        smoothed = scale.values(summary.draws["levels"].mean(0, np.float64).T)
        bad = np.maximum(
            summary.draws["bad"].mean(0).T, np.isnan(scale.levels(data)) & ~np.isnan(data.values)
        )
        return replace(
            summary, draws={"smoothed": smoothed, "bad": bad, "strength": summary.draws["strength"]}
        )

    def suspects(self, posterior: Posterior) -> Suspects:
        cells = posterior.summary.draws["bad"][forecasting.rows_in_whole(posterior)] > SUSPECT
        return Suspects(posterior.data, cells, np.ones(cells.shape[1], bool))
