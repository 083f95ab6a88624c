"""Fits a network's noise and measurement parameters, under one timing at a time."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from fasteeinfer.core.job import Job
from fasteeinfer.core.method import Method
from fasteeinfer.core.protocols import Engine
from fasteeinfer.engines.exact import em
from fasteeinfer.engines.exact.boolean_compiler import BooleanCompiler
from fasteeinfer.engines.exact.cache import ModelCache
from fasteeinfer.engines.exact.particle_filter import ParticleFilter
from fasteeinfer.engines.exact.scorer import Scorer
from fasteeinfer.engines.exact.shortlist import (
    FEW_CLASSES,
    SECONDS_PER_STATE,
    BestModels,
    Shortlist,
    is_mostly_known,
)
from fasteeinfer.models.boolean.dynamics import USUAL_NOISE
from fasteeinfer.models.boolean.model import BooleanModel, require_network
from fasteeinfer.utils.budget import Budget
from fasteeinfer.utils.logspace import log_sum
from fasteeinfer.utils.progress import Tick, part_of, silent

MOST_ROWS = 20_000  # that EM reads
RANKING_ROWS = 300, 1000  # that models and timings are compared on: the least, and the most
RANKED = 32  # models that a fit scores, at the least
USUAL_SECONDS, SEARCHES = 0.5, 6  # for each search for the best models; and how many share a budget
SCANS = 3
CONVINCING = 2.3  # the gain at which the network may split what the readings alone left flat


class Fit(NamedTuple):
    problem: BooleanModel  # complete
    leaders: BestModels


class Fitter:
    """Longer data than it can afford are sampled, evenly from all the trajectories."""

    def __init__(self, engine: Engine, job: Job, threads: int, budget: Budget) -> None:
        self._engine, self._threads, self.budget, self._alike = engine, threads, budget, False
        self._seconds = min(USUAL_SECONDS, budget.seconds / SEARCHES)
        self.given, self.data = require_network(job.problem), job.data
        self.fits_noise, self._fits_levels = not self.given.noise_levels, not self.given.observation.complete
        self.rows = self.data.stretches(MOST_ROWS)[0]
        self._particles = ParticleFilter(
            self.given if self.rows is self.data else self.given.with_any_start(), self.rows
        )
        self.afford(self.given)

    def can_afford(self, problem: BooleanModel) -> bool:
        """To fit under that problem's timing, in the time that is left."""
        rows = min(len(self.data), RANKING_ROWS[0])
        return RANKED * SECONDS_PER_STATE * BooleanCompiler(problem).breadth * rows < self.budget.left

    def afford(self, problem: BooleanModel) -> None:
        """From now on, compare on as many rows as that problem's timing allows."""
        models = min(max(problem.n_candidates, RANKED), FEW_CLASSES)
        count = self._seconds / (models * SECONDS_PER_STATE * BooleanCompiler(problem).breadth)
        self._ranking_rows, rows = self.data.stretches(int(np.clip(count, *RANKING_ROWS)))
        self._joins = (
            len(rows) < len(self.data)
            and not np.isin(rows[self._ranking_rows.starts[:-1]], self.data.starts).all()
        )
        is_whole = self._ranking_rows is self.data
        self.ranking_particles = (
            self._particles if is_whole else ParticleFilter(self._suited(self.given), self._ranking_rows)
        )

    def first_fit(self, network: Mapping[str, float], tick: Tick) -> Fit:
        """From the readings alone, under these keys of `[network]`."""
        given = self.given
        levels = given.observation.fit(self.rows)
        start = given.with_parameters(
            {**network, "noise": USUAL_NOISE} if self.fits_noise else network, levels
        )
        fit = self.fit(start, part_of(tick, 0, 2))
        if not (self._fits_levels and levels.flat and self.budget.left):
            return fit
        # Levels that overlap may show only through the network.
        alike = given.observation.fit(self.rows, alike=True)
        if alike.flat == levels.flat:
            return fit
        self._alike, start = True, fit.problem.with_parameters({}, alike)
        if 2 * len(levels.flat) > len(given.components):  # so the best models so far mean little
            other = self.fit(start, part_of(tick, 1, 2))
        elif em.gain(fit.problem, start, fit.leaders.settings[0], self.ranking_particles) > 0:
            other = Fit(self._refined(start, fit.leaders), fit.leaders)
        else:
            self._alike = False
            return fit
        self._alike = self.log_posterior(other) > self.log_posterior(fit) + CONVINCING
        return other if self._alike else fit

    def fit(self, problem: BooleanModel, tick: Tick = silent, earlier: BestModels | None = None) -> Fit:
        """Alternates between finding the best models and refining the parameters for the best."""
        shortlist = Shortlist(self._seconds, earlier)
        leaders = shortlist.leaders(self._scorer(problem))
        for done in range(SCANS if self.fits_noise or self._fits_levels else 0):
            tick(done / SCANS)
            problem, best = self._refined(problem, leaders), leaders.settings[0]
            if is_mostly_known(problem) or not self.budget.left:
                break
            leaders = shortlist.leaders(self._scorer(problem))
            if (leaders.settings[0] == best).all():
                break
        return Fit(problem, leaders)

    def fit_noise(self, problem: BooleanModel, leaders: BestModels) -> Fit:
        if self.fits_noise:
            problem = em.refine(
                problem, leaders.settings[0], self._particles, self.ranking_particles, True, None
            )
        return Fit(problem, leaders)

    def log_posterior(self, fit: Fit) -> float:
        """Summed over its leaders, up to a constant."""
        scores = self._scorer(fit.problem).score(fit.leaders.settings).log_likelihood
        log_prior = em.log_noise_prior(fit.problem.noise_levels[0]) if self.fits_noise else 0.0
        return float(log_sum(scores + fit.leaders.log_prior)) + log_prior

    def _suited(self, problem: BooleanModel) -> BooleanModel:
        """To the ranking rows, which may join a trajectory part of the way through."""
        return problem.with_any_start() if self._joins else problem

    def _refined(self, problem: BooleanModel, leaders: BestModels) -> BooleanModel:
        m_step = (
            partial(self.given.observation.fit, self.rows, alike=self._alike) if self._fits_levels else None
        )
        return em.refine(
            problem, leaders.settings[0], self._particles, self.ranking_particles, self.fits_noise, m_step
        )

    def _scorer(self, problem: BooleanModel) -> Scorer:
        job = Job(self._suited(problem), self._ranking_rows, Method("conventional"))
        return Scorer(self._engine, ModelCache(job.problem, self._threads), job)
