"""The posterior of listed and continuous unknowns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.random import Generator

from fasteeinfer.core.job import Request
from fasteeinfer.core.posterior import Posterior, Summary
from fasteeinfer.core.protocols import Engine, Search
from fasteeinfer.engines.continuous import results
from fasteeinfer.engines.continuous.likelihood import TabularLikelihood, experimenter_tables
from fasteeinfer.engines.continuous.maximum import FitOptions, each_candidate, log_probs_of, transition_terms
from fasteeinfer.engines.continuous.results import sample_tables
from fasteeinfer.inference import ensemble
from fasteeinfer.inference.ensemble import (
    Component,
    Ensembles,
    EnsembleState,
    NormalScale,
    StudentMixture,
    log_normal,
    places_of,
    values_at,
)
from fasteeinfer.inference.fitting import HOPELESS, LEVEL, Maximum, maxima, parameter_rows, scanned
from fasteeinfer.inference.resampling import thinned
from fasteeinfer.inference.sampling.trace import Agreement, r_hat
from fasteeinfer.utils.budget import Budget
from fasteeinfer.utils.formatting import listed
from fasteeinfer.utils.logspace import Floats, log, log_sum, log_sum_by
from fasteeinfer.utils.progress import Tick, silent

KEPT_CANDIDATES = 64
# The leading candidates, whose other modes are sought.
SEARCHED = 4
SEARCH_ROUNDS = 5
STARTS_EACH = 8
APART = 4.0  # standard deviations between modes that are separate
NOTABLE = 0.02  # a mode's share of the draws
ACCOUNT_DRAWS = 64  # over which the accounts' probabilities are averaged


def _components(found: Sequence[Sequence[Maximum]], log_prior: Floats) -> list[Component]:
    """Laplace's approximation. No direction is taken to be wider than the prior."""
    components = []
    for candidate, own in enumerate(found):
        for each in own:
            sizes, axes = np.linalg.eigh(each.curvature.information)
            widths = np.maximum(sizes, 1) ** -0.5
            log_mass = each.log_prob + log_prior[candidate] + np.log(widths * np.sqrt(2 * np.pi)).sum()
            components.append(Component(candidate, each.values, axes * widths, float(log_mass)))
    return components


def _seek_modes(likelihood: TabularLikelihood, found: list[Maximum], rng: Generator, budget: Budget) -> bool:
    """Adds to `found` until a round of starts meets nothing new that matters. Returns whether one did."""
    density = NormalScale(likelihood)
    if not density.continuous:  # its search was global
        return True
    given = [places_of(likelihood.box, scanned(likelihood)[0])] if budget.left else []
    for _ in range(SEARCH_ROUNDS):
        if not budget.left:
            break
        count = len(found)
        for each in maxima(density, rng, STARTS_EACH, given):
            matters = each.log_prob > max(known.log_prob for known in found) - HOPELESS
            if matters and all(_are_apart(each, known) for known in found):
                found.append(each)
        found.sort(key=lambda each: -each.log_prob)
        if len(found) == count:
            return True
        given = []
    return False


def _are_apart(one: Maximum, other: Maximum) -> bool:
    gap = one.values - other.values
    return bool(min(gap @ each.curvature.information @ gap for each in (one, other)) > APART**2)


def _masses(components: Sequence[Component], count: int) -> Floats:
    candidates, _, _, log_masses = zip(*components, strict=True)
    return log_sum_by(np.array(candidates), np.array(log_masses), count)


class ParameterSampler(Search[EnsembleState]):
    state_type = EnsembleState
    name = "sample"
    label = "Sampling"
    wide = True  # the likelihood has the threads, and keeps scratch

    def __init__(self, engine: Engine, request: Request, likelihood: TabularLikelihood, tick: Tick) -> None:
        job = request.job
        options = request.sampling
        self.engine = engine
        self._likelihood = likelihood
        self._log_prior = log(likelihood.problem.grid.prior)
        found = each_candidate(likelihood, job.seed, FitOptions(), tick, NormalScale)
        results.require_possible(job, found)
        rng = np.random.default_rng(job.seed)
        budget = request.budget.share(0.3, 0.3)
        log_probs = log_probs_of(found) + self._log_prior
        leaders = [
            each for each in np.argsort(-log_probs)[:SEARCHED] if log_probs[each] > log_probs.max() - HOPELESS
        ]
        searches = [
            _seek_modes(likelihood.of_candidate(int(each)), found[each], rng, budget) for each in leaders
        ]
        self._faults = [] if all(searches) else ["the search for separate modes was not finished"]
        self._found = found
        components = _components(found, self._log_prior)
        box = likelihood.box
        self._laplace = _masses(components, len(found))
        places = np.array([each[0].values if each else np.zeros(len(box)) for each in found])
        self._modes = np.where((self._laplace > -np.inf)[:, None], values_at(box, places), np.nan)
        self.job = results.filled_in(job, likelihood, self._modes, int(self._laplace.argmax()))
        if options.seconds is not None:
            options = replace(options, seconds=max(0.8 * request.budget.left, 1e-3))  # the rest concludes
        self._ensembles = Ensembles(self._log_posterior, components, options, job.seed)
        self._of_candidate = lru_cache(KEPT_CANDIDATES)(self._anchored)
        self.parts = self._ensembles.count
        self.in_rounds = options.open_ended

    def _anchored(self, candidate: int) -> TabularLikelihood:
        likelihood = self._likelihood.of_candidate(candidate)
        likelihood.evaluator.stay_at(self._modes[candidate])
        return likelihood

    def _log_posterior(self, walkers: Floats) -> Floats:
        log_probs = np.full(len(walkers), -np.inf)
        places = walkers[:, :-1]
        candidates = np.floor(walkers[:, -1]).astype(int).tolist()
        for row, (candidate, values) in enumerate(
            zip(candidates, values_at(self._likelihood.box, places), strict=True)
        ):
            if 0 <= candidate < len(self._laplace) and self._laplace[candidate] > -np.inf:
                log_probs[row] = self._log_prior[candidate] + self._of_candidate(candidate).value(values)
        return log_probs + log_normal(places)

    def options(self) -> dict[str, Any]:
        return {}

    def advance(
        self, part: int, state: EnsembleState | None, threads: int, tick: Tick = silent
    ) -> EnsembleState:
        return self._ensembles.advance(part, state, tick)

    def settled(self, states: Sequence[EnsembleState]) -> bool:
        agreement = self._agreement(ensemble.kept_draws(states))
        return agreement.effective_size >= ensemble.ENOUGH and not agreement.faults()

    def _agreement(self, walkers: Floats) -> Agreement:
        """On the normal scale, where no prior has heavy tails; R-hat is of the values themselves."""
        places = walkers if len(self._laplace) > 1 else walkers[..., :-1]
        values = values_at(self._likelihood.box, walkers[..., :-1].reshape(-1, walkers.shape[2] - 1))
        worst = max(r_hat(own.reshape(walkers.shape[:2]).T) for own in values.T)
        return Agreement.of_draws(places, self.parts)._replace(r_hat=worst)

    def _cautions(self, walkers: Floats, values: Floats) -> list[str]:
        """If the likeliest candidate's posterior has separate modes, its mean describes none of them."""
        best = int(self._laplace.argmax())
        modes: list[Maximum] = []
        for each in self._found[best]:
            if all(_are_apart(each, other) for other in modes):
                modes.append(each)
        own = walkers[:, -1].astype(int) == best
        components = _components([[]] * best + [modes], self._log_prior)
        nearest = StudentMixture(components).nearest(walkers[own])
        described = []
        for mode in np.flatnonzero(np.bincount(nearest) > NOTABLE * len(nearest)):
            centre = self._likelihood.box.describe(np.median(values[own][nearest == mode], 0), 3)
            described.append(f"{np.mean(nearest == mode):.0%} around {centre}")
        if len(described) < 2:
            return []
        return [
            f"The posterior has {len(described)} separate modes, and its mean may lie between them: "
            f"{listed(described, 6, '; ')}. If states can swap their labels, give them different priors."
        ]

    def conclude(self, states: Sequence[EnsembleState], threads: int) -> Posterior:
        likelihood = self._likelihood
        walkers = ensemble.kept_draws(states)
        count = len(self._laplace)
        candidates = walkers[..., -1].astype(np.intp).ravel()
        values = values_at(likelihood.box, walkers[..., :-1].reshape(len(candidates), -1))
        log_evidence = self._ensembles.log_evidence(states)
        # One imagined draw, shared as Laplace's approximation has it, ranks the candidates that none reached.
        counts = np.logaddexp(
            log(np.bincount(candidates, minlength=count)), self._laplace - log_sum(self._laplace)
        )
        totals = log_evidence + counts - log_sum(counts) - np.nan_to_num(self._log_prior, neginf=0)
        scores = np.array([totals, totals])
        for candidate, term in enumerate(transition_terms(likelihood, self._modes).tolist()):
            if term > -np.inf:
                scores[1, candidate] += term - self._of_candidate(candidate).value(self._modes[candidate])
        iterations = min(len(state.history) for state in states)
        cautions = self._cautions(walkers.reshape(len(values), -1), values)
        diagnostics = self._agreement(walkers).diagnostics(iterations, self._faults, cautions=cautions)

        def summarise() -> Summary:
            some = thinned(len(values), min(ACCOUNT_DRAWS, 1 + len(values) // 16)).tolist()
            mixed = any(len(who.explanations) > 1 for who in likelihood.experimenters)
            each = [
                self._of_candidate(candidates[row]).evaluator.evaluate(values[row]).weights
                for row in some[: len(some) if mixed else 1]
            ]
            weights = [np.mean(own, 0) for own in zip(*each, strict=True)]
            tables = experimenter_tables(self.job.problem, self.job.method, likelihood.experimenters, weights)
            ends = np.quantile(values, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], 0)
            tables["parameters"] = parameter_rows(likelihood.box.names, values.mean(0), values.std(0), *ends)
            draws = {
                "parameters": values.reshape(*walkers.shape[:2], -1),
                "candidates": candidates.reshape(walkers.shape[:2]),
            }
            draws |= sample_tables(likelihood.problem, candidates, values)
            rest = {"log_evidence": log_evidence, "diagnostics": diagnostics, "draws": draws}
            return results.summary(likelihood, self.job, scores, self._measured(totals), tables, **rest)

        summary = summarise()
        return Posterior(self.job, self.engine, self.name, lambda: summary, scores, threads)

    def _measured(self, totals: Floats) -> Floats:
        """Each candidate's evidence from the measurements alone, by Laplace's approximation."""
        if len(totals) == 1 or self.job.method.likelihood == "conventional":
            return totals
        found = each_candidate(
            self._likelihood.conventional(), self.job.seed, FitOptions(), silent, NormalScale
        )
        return _masses(_components(found, np.zeros(len(totals))), len(totals))
