"""The engine for general HMMs with continuous unknowns.

Its results hold a problem with those unknowns filled in, which the exact engine then explains.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import (
    Attribution,
    Controller,
    Cost,
    Delegating,
    Density,
    Draw,
    Engine,
    Job,
    Posterior,
    Request,
    Rows,
    Search,
    Summary,
    every_setting,
)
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
from fasteeinfer.inference.exhaustive import ScoreAccumulator
from fasteeinfer.inference.fitting import (
    ERRORS,
    HOPELESS,
    LEVEL,
    MOST_FINALISTS,
    STARTS,
    Maximum,
    estimates,
    is_doubtful,
    maxima,
    parameter_rows,
    scanned,
)
from fasteeinfer.inference.resampling import thinned
from fasteeinfer.inference.sampling.trace import Agreement, r_hat
from fasteeinfer.models.tabular.emissions import LogLikelihood
from fasteeinfer.models.tabular.problem import ONE_PROCESS, TabularProblem
from fasteeinfer.utils import (
    NOTABLE,
    AnyDict,
    AnyMapping,
    Budget,
    FitError,
    Floats,
    ImpossibleDataError,
    InputError,
    Tick,
    TooLargeError,
    listed,
    log,
    log_sum,
    log_sum_by,
    one_of,
    part_of,
    silent,
    whole_number,
)

from .likelihood import TabularLikelihood

MOST_CANDIDATES = 2000  # each gets a fit of its own
KEPT_CANDIDATES = 64  # whose likelihoods stay ready


@dataclass(frozen=True)
class FitOptions:
    errors: str = "hessian"
    starts: int = STARTS
    start: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        one_of(self.errors, ERRORS, "kind of standard error")
        whole_number(self.starts, 1, "starts")


def _likelihood_of(request: Request) -> TabularLikelihood:
    problem = request.job.problem
    if not (isinstance(problem, TabularProblem) and problem.parameters):
        raise InputError(f"{problem.name} has no continuous unknown to fit, so use `infer`")
    if problem.n_candidates > MOST_CANDIDATES:
        raise TooLargeError(
            f"{problem.name} lists {problem.n_candidates:,} candidates, and beside continuous unknowns "
            f"the limit is {MOST_CANDIDATES:,}. Give a continuous prior to those that are numbers."
        )
    return TabularLikelihood.of(problem, request.job.data, request.job.method, request.threads)


class ContinuousEngine(Delegating):
    name = "continuous"

    def refusal(self, request: Request) -> InputError | None:
        problem = request.job.problem
        return None if problem.parameters else InputError(f"{problem.name} has no continuous unknown")

    def is_plainly_best(self, request: Request) -> bool:
        return True

    def cost(self, request: Request) -> Cost:
        seconds = 1e-7 * len(request.job.data) * request.job.problem.n_states * 4000
        return Cost("sample", seconds, 20 * seconds, 0.0)

    def fit(self, request: Request, options: FitOptions, tick: Tick = silent) -> Posterior:
        """A candidate's log-likelihood is its greatest; the parameters are those of the best candidate."""
        job = request.job
        likelihood = _likelihood_of(request)
        found = _each_candidate(likelihood, job.seed, options, tick)
        likelihood, found = _searched_again(likelihood, found, job.seed, options)
        _require_possible(job, found)
        log_probs = _log_probs_of(found)
        best = int(log_probs.argmax())
        own = likelihood.of_candidate(best)
        top = found[best][0]
        _require_maximum(own, top)
        rows, flags = estimates(found[best], options.errors, partial(own.scores, top.values), own.continuous)
        values = np.array([each[0].values if each else np.nan * top.values for each in found])
        scores = np.array([log_probs, _transition_terms(likelihood.of_candidate, values)])
        filled = _filled_in(job, likelihood, values, best)
        notes = [f"Standard errors are from {ERRORS[options.errors]}."]
        measured = log_probs
        if len(log_probs) > 1:
            notes.append(
                "Listed values are weighed by their greatest likelihood, and the standard errors take the "
                "best as known. `infer` allows for both."
            )
            if job.method.likelihood != "conventional":
                measured = _log_probs_of(_each_candidate(likelihood.conventional(), job.seed, options))
        tables = own.tables(filled.problem, own.evaluate(top.values).weights, rows)
        summary = _summary(
            filled, scores, measured, tables, log_evidence=np.nan, diagnostics=flags | {"notes": notes}
        )
        return Posterior(filled, self, "fit", lambda: summary, scores, likelihood.threads)

    def draws(
        self, posterior: Posterior, count: int, rng: Generator, trajectory: int | None = None
    ) -> list[Draw]:
        """A fit has no posterior, so its draws are at the estimate."""
        listed = _as_listed(posterior)
        found = self.exact.draws(listed, count, rng, trajectory)
        if listed is posterior:
            return found
        settings = every_setting(posterior.problem.shape)[posterior.summary.draws["sample_candidates"]]
        return [draw._replace(settings=settings[draw.settings[0]]) for draw in found]

    def controller(
        self, posterior: Posterior, goal: int, condition: str | None, rng: Generator
    ) -> Controller | None:
        return self.exact.controller(_as_listed(posterior), goal, condition, rng)

    def plan(self, request: Request, tick: Tick = silent) -> Search[Any]:
        likelihood = _likelihood_of(request)
        if request.spread:
            raise InputError(f"{request.job.problem.name}: {ONE_PROCESS}")
        if request.search == "exhaustive":
            raise InputError(f"{likelihood.box.names[0]} is continuous, so the search cannot be exhaustive")
        return ParameterSampler(self, request, likelihood, tick)

    def restore(self, job: Job, search: str, options: AnyMapping) -> Search[Any]:
        raise InputError(f"{job.problem.name}: {ONE_PROCESS}")


# The maximum, over listed and continuous unknowns.

COLLAPSED = 1e-5  # of the largest parameter: one this near the bottom of its range may have collapsed


def _each_candidate(
    likelihood: TabularLikelihood,
    seed: int,
    options: FitOptions,
    tick: Tick = silent,
    scale: Callable[[Density], Density] = lambda density: density,
) -> list[list[Maximum]]:
    """[candidate]: the maxima of its likelihood, or of that on another `scale`."""
    prior = likelihood.problem.grid.prior
    found = list[list[Maximum]]()
    given = [likelihood.box.point(options.start)] if options.start else []
    for candidate, chance in enumerate(prior):
        density = scale(likelihood.of_candidate(candidate))
        rng = np.random.default_rng([seed, candidate])
        leader = max((each[0] for each in found if each), key=lambda each: each.log_prob, default=None)
        starts = [leader.values, *given] if leader else given
        found.append(
            maxima(density, rng, options.starts, starts, part_of(tick, candidate, len(prior)))
            if chance
            else []
        )
    return found


def _log_probs_of(found: list[list[Maximum]]) -> Floats:
    return np.array([each[0].log_prob if each else -np.inf for each in found])


def _transition_terms(of_candidate: Callable[[int], TabularLikelihood], values: Floats) -> Floats:
    """[candidate], at these values [candidate, parameter]."""
    return np.array(
        [
            -np.inf if np.isnan(own).any() else of_candidate(candidate).transition_term(own)
            for candidate, own in enumerate(values)
        ]
    )


def _searched_again(
    likelihood: TabularLikelihood, found: list[list[Maximum]], seed: int, options: FitOptions
) -> tuple[TabularLikelihood, list[list[Maximum]]]:
    """A prior sets the search's starts and steps, so a vague one can hide the maximum. The likelihood can set
    them instead, which takes longer."""
    best = int(_log_probs_of(found).argmax())
    if not is_doubtful(found[best]):
        return likelihood, found
    point, box = scanned(likelihood.of_candidate(best))
    other = replace(likelihood, box=box)
    start = dict(zip(box.names, point.tolist(), strict=True))
    again = _each_candidate(other, seed, replace(options, start=start))

    def merit(found: list[list[Maximum]]) -> tuple[float, ...]:
        if not any(found):
            return (-np.inf,)
        top = found[_log_probs_of(found).argmax()][0]
        return round(top.log_prob, 1), not top.failure, -top.curvature.unidentified.sum()

    return (other, again) if merit(again) > merit(found) else (likelihood, found)


def _require_maximum(likelihood: TabularLikelihood, top: Maximum) -> None:
    box = likelihood.box
    best = f"The best point was {box.describe(top.values)}."
    gaps = top.values - box.support[0]
    for index in np.flatnonzero(gaps < COLLAPSED * abs(top.values).max()):
        is_own = np.arange(len(box)) == index
        tenfold, hundredfold = (likelihood.value(top.values + is_own * gaps[index] * n) for n in (9, 99))
        if min(top.log_prob - tenfold, tenfold - hundredfold) > 2:  # each exact reading gains log(10)
            raise FitError(
                f"{likelihood.problem.name}: the likelihood has no maximum: it grows without limit as "
                f"{box.names[index]} falls to {box.support[0, index]:g}. A standard deviation collapses "
                "like this when one state's readings are all equal: start its prior's range higher. "
                f"{best}"
            )
    if top.failure:
        raise FitError(
            f"{likelihood.problem.name}: no maximum was found, because {top.failure}. {best} The functions "
            "of theta must be smooth, work in double precision, and give a model all around the maximum."
        )


# Their posterior.

SEARCH_ROUNDS = 5  # for the other modes of each leading candidate
STARTS_EACH = 8
APART = 4.0  # standard deviations between modes that are separate
ACCOUNT_DRAWS = 64  # over which the accounts' probabilities are averaged


def _components(found: Sequence[Sequence[Maximum]], log_prior: Floats) -> list[Component]:
    """Laplace's approximation. No direction is taken to be wider than the prior."""
    components = []
    for candidate, own in enumerate(found):
        for each in own:
            sizes, axes = np.linalg.eigh(each.curvature.information)
            widths = np.maximum(sizes, 1) ** -0.5
            log_mass = each.log_prob + log_prior[candidate] + np.log(widths * np.sqrt(2 * np.pi)).sum()
            components.append(Component(candidate, each.values, axes * widths, log_mass))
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
    return all(gap @ each.curvature.information @ gap > APART**2 for each in (one, other))


def _masses(components: Sequence[Component], count: int) -> Floats:
    candidates, _, _, log_masses = map(np.array, zip(*components, strict=True))
    return log_sum_by(candidates, log_masses, count)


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
        self._log_prior = log_prior = log(likelihood.problem.grid.prior)
        self._found = found = _each_candidate(likelihood, job.seed, FitOptions(), tick, NormalScale)
        _require_possible(job, found)
        rng = np.random.default_rng(job.seed)
        budget = request.budget.share(0.3, 0.3)
        log_probs = _log_probs_of(found) + log_prior
        leaders = np.argsort(-log_probs)[:MOST_FINALISTS]
        leaders = leaders[log_probs[leaders] > log_probs.max() - HOPELESS]
        searches = [_seek_modes(likelihood.of_candidate(each), found[each], rng, budget) for each in leaders]
        self._faults = [] if all(searches) else ["the search for separate modes was not finished"]
        components = _components(found, log_prior)
        self._box = box = likelihood.box
        self._laplace = laplace = _masses(components, len(found))
        places = np.array([each[0].values if each else np.zeros(len(box)) for each in found])
        self._modes = np.where((laplace > -np.inf)[:, None], values_at(box, places), np.nan)
        self.job = _filled_in(job, likelihood, self._modes, int(laplace.argmax()))
        if options.seconds:
            options = replace(options, seconds=max(0.8 * request.budget.left, 1e-3))  # the rest concludes
        self.parts = options.chains or ensemble.CHAINS
        self._ensembles = Ensembles(self._log_posterior, components, options, job.seed, self.parts)
        self._of_candidate = lru_cache(KEPT_CANDIDATES)(self._anchored)
        self.in_rounds = options.open_ended

    def _anchored(self, candidate: int) -> TabularLikelihood:
        likelihood = self._likelihood.of_candidate(candidate)
        likelihood.stay_at(self._modes[candidate])
        return likelihood

    def _log_posterior(self, walkers: Floats) -> Floats:
        log_probs = np.full(len(walkers), -np.inf)
        places = walkers[:, :-1]
        for row, values in enumerate(values_at(self._box, places)):
            candidate = math.floor(walkers[row, -1])
            if 0 <= candidate < len(self._laplace) and self._laplace[candidate] > -np.inf:
                log_probs[row] = self._log_prior[candidate] + self._of_candidate(candidate).value(values)
        return log_probs + log_normal(places)

    def advance(
        self, part: int, state: EnsembleState | None, threads: int, tick: Tick = silent
    ) -> EnsembleState:
        return self._ensembles.advance(part, state, tick)

    def settled(self, states: Sequence[EnsembleState]) -> bool:
        agreement = self._agreement(ensemble.kept_draws(states))
        return agreement.effective_size >= ensemble.ENOUGH and not agreement.faults()

    def _agreement(self, walkers: Floats) -> Agreement:
        """On the normal scale, where no prior has heavy tails; R-hat is of the values themselves."""
        places = walkers[..., :-1]
        worst = max(map(r_hat, values_at(self._box, places).T))
        figures = walkers if len(self._laplace) > 1 else places
        return Agreement.of_draws(figures, self.parts)._replace(r_hat=worst)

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
            centre = self._box.describe(np.median(values[own][nearest == mode], 0), 3)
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
        pooled = np.concatenate(walkers)
        candidates = pooled[:, -1].astype(int)
        values = values_at(likelihood.box, pooled[:, :-1])
        laplace = self._laplace
        log_evidence = self._ensembles.log_evidence(states)
        # One imagined draw, shared as Laplace's approximation has it, ranks the candidates that none reached.
        counts = np.logaddexp(
            log(np.bincount(candidates, minlength=len(laplace))), laplace - log_sum(laplace)
        )
        totals = log_evidence + counts - log_sum(counts) - np.nan_to_num(self._log_prior, neginf=0)
        scores = np.array([totals, totals])
        for candidate, term in enumerate(_transition_terms(self._of_candidate, self._modes)):
            if term > -np.inf:
                scores[1, candidate] += term - self._of_candidate(candidate).value(self._modes[candidate])
        iterations = min(len(state.history) for state in states)
        cautions = self._cautions(pooled, values)
        diagnostics = self._agreement(walkers).diagnostics(iterations, self._faults, cautions=cautions)

        mixed = any(len(who.explanations) > 1 for who in likelihood.experimenters)
        some = thinned(len(values), min(ACCOUNT_DRAWS, 1 + len(values) // 16) if mixed else 1)
        each = [self._of_candidate(candidates[row]).evaluate(values[row]).weights for row in some]
        weights = [np.mean(own, 0) for own in zip(*each, strict=True)]
        ends = np.quantile(values, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], 0)
        parameters = parameter_rows(likelihood.box.names, values.mean(0), values.std(0), *ends)
        tables = likelihood.tables(self.job.problem, weights, parameters)
        shape = walkers.shape[:2]
        draws = {"parameters": values.reshape(*shape, -1), "candidates": candidates.reshape(shape)}
        draws |= _sample_tables(likelihood.problem, candidates, values)
        summary = _summary(
            self.job, scores, self._measured(totals), tables, diagnostics=diagnostics, draws=draws
        )
        return Posterior(self.job, self.engine, self.name, lambda: summary, scores, threads)

    def _measured(self, totals: Floats) -> Floats:
        """Each candidate's evidence from the measurements alone, by Laplace's approximation."""
        if len(totals) == 1 or self.job.method.likelihood == "conventional":
            return totals
        found = _each_candidate(
            self._likelihood.conventional(), self.job.seed, FitOptions(), silent, NormalScale
        )
        return _masses(_components(found, np.zeros_like(totals)), len(totals))


# What a fit and a sampled posterior both turn into.


def _require_possible(job: Job, found: Sequence[Sequence[Maximum]]) -> None:
    if not any(found):
        raise ImpossibleDataError(
            f"{job.data.source}: these data are impossible under every theta that was tried"
        )


def _filled_in(job: Job, likelihood: TabularLikelihood, values: Floats, best: int) -> Job:
    """With the continuous unknowns at `values` [candidate, parameter], which are NaN where ruled out.

    The problem then holds only arrays, so it can be saved, simulated and explained like any other.
    """
    problem = likelihood.problem
    by_name = dict(zip(likelihood.box.names, values.T, strict=True))
    usual = problem.grid.values
    known = problem.at(
        {name: np.where(np.isnan(by_name[name]), usual[name], by_name[name]) for name in usual}
    )
    fitted = {
        who.name: float(by_name[who.confidence][best]) for who in likelihood.experimenters if who.confidence
    }
    if fitted and known.expert:
        stated: dict[Any, float] = {**known.expert.confidence_by_name, **fitted}
        known = known.replace(expert={"confidence": stated.popitem()[1] if len(stated) == 1 else stated})
    return replace(job, problem=known)


def _summary(job: Job, scores: Floats, measured: Floats, tables: dict[str, Rows], **rest: Any) -> Summary:
    """From each candidate's `scores`, and its log-likelihood with the actions taken as given."""
    space = job.problem.space
    classes = space.classes
    possible = scores[0] + space.log_prior() > -np.inf
    given = space.weigh(space.choices(classes), measured)
    total, transition = scores[:, possible]
    scored = ScoreAccumulator(classes[possible], total, transition, Attribution([]), measured=given)
    return replace(scored.summary(space, tables), measured_log_evidence=np.nan, **{"draws": {}, **rest})


# Some draws of a posterior as the candidates of a listed problem, which needs none of the user's functions.
# Predictions and policies are made from it, so they carry the parameters' uncertainty, even when reopened.

# The fewest and the most; and draws x transitions, which a file holds.
DRAWS = 16, 200
ENTRIES = 1 << 19


def _sample_tables(problem: TabularProblem, candidates: Any, values: Floats) -> AnyDict:
    """For `Summary.draws`, from every draw's candidate and values."""
    count = int(np.clip(ENTRIES // problem.transitions.entries, *DRAWS))
    rows = np.random.default_rng(0).permutation(len(values))[:count]
    thetas = [
        problem.grid.named_theta(candidate)
        | {each.name: value for each, value in zip(problem.parameters, own, strict=False)}
        for candidate, own in zip(candidates[rows].tolist(), values[rows].tolist(), strict=True)
    ]
    return {
        "sample": problem.replace(expert=None).listing(thetas).to_dict(),
        "sample_candidates": candidates[rows],
    }


def _as_listed(posterior: Posterior) -> Posterior:
    """The sample as a posterior of its own, if there is one.

    It has the original's expert, whose goal a caller may have changed.
    """
    summary = posterior.summary
    if "sample" not in summary.draws:
        return posterior
    filled = posterior.problem
    assert isinstance(filled, TabularProblem)
    candidates = summary.draws["sample_candidates"]
    expert = filled.tables["expert"]
    expert = [expert[candidate] for candidate in candidates] if isinstance(expert, list) else expert
    tables: Any = summary.draws["sample"]
    problem = TabularProblem.from_dict(tables | {"expert": expert})
    # Functions are not stored.
    if any(isinstance(each, LogLikelihood) for each in filled.emissions.by_action):
        problem = problem.replace(emissions=filled.emissions)
    job = replace(posterior.job, problem=problem)
    scores = np.zeros((2, problem.n_candidates))
    summarise = partial(_summary, job, scores, scores[0], summary.tables, doubt=0.0)
    return Posterior(job, posterior.engine, "exhaustive", summarise, scores, posterior.threads)
