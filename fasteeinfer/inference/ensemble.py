"""Sampling a `Density` of continuous parameters."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import ndtr, ndtri

from fasteeinfer.core import Box, Density, Parameter, SamplingOptions
from fasteeinfer.core.immutable import immutable
from fasteeinfer.utils import Floats, Indices, Tick, log_sum, shares, working_time

from .sampling.moves import EXPLORING

# Continuous parameters on the scale on which every prior is a standard normal.
# There a posterior has no bounds and is nearly normal itself, even where the data say nothing.

FARTHEST = 37.0  # beyond this, a normal's tail underflows
_STANDARD = Parameter("normal score", stats.norm())


def values_at(box: Box, places: Floats) -> Floats:
    """[..., parameter], from their normal scores."""
    tails = ndtr(-np.minimum(abs(places), FARTHEST))
    values = np.empty(places.shape)
    for column, parameter in enumerate(box.parameters):
        upper = places[..., column] > 0
        for rows, quantile in ((upper, parameter.prior.isf), (~upper, parameter.prior.ppf)):
            if rows.any():
                values[rows, column] = quantile(tails[rows, column])
    return box.clip(values)


def places_of(box: Box, values: Floats) -> Floats:
    """The normal scores of one point."""
    below, above = np.array(
        [(p.prior.cdf(x), p.prior.sf(x)) for p, x in zip(box.parameters, values, strict=True)]
    ).T
    return np.where(below < above, ndtri(below), -ndtri(above)).clip(-FARTHEST, FARTHEST)


def log_normal(places: Floats) -> Floats:
    return -0.5 * (places**2 + np.log(2 * np.pi)).sum(-1)


class NormalScale(Density):
    """The log of a likelihood times its prior."""

    def __init__(self, likelihood: Density) -> None:
        self.likelihood = likelihood
        self.continuous = likelihood.continuous
        self.size = likelihood.size
        self.box = Box([_STANDARD] * len(likelihood.box))

    def value(self, values: Floats) -> float:
        return self.likelihood.value(values_at(self.likelihood.box, values)) + float(log_normal(values))

    def with_gradient(self, values: Floats) -> tuple[float, Callable[[], Floats]]:
        own, above, below = values_at(self.likelihood.box, values + np.array([[0], [1e-4], [-1e-4]]))
        log_prob, finish = self.likelihood.with_gradient(own)
        return log_prob + float(log_normal(values)), lambda: finish() * (above - below) / 2e-4 - values

    def terms(self) -> Sequence[Density]:
        return list(map(NormalScale, self.likelihood.terms()))

    def pilot(self) -> Density | None:
        pilot = self.likelihood.pilot()
        return pilot and NormalScale(pilot)


# Draws of listed and continuous unknowns together, by emcee.
# A walker is its parameters' normal scores, and then a number whose whole part is its candidate. Most moves
# propose afresh from a mixture fitted to the posterior's maxima, so nearby draws are nearly independent.

CHAINS = 2
ROUND = 20
MOST_ITERATIONS = 2000
WARM_UP = 0.25  # the share of each run that is discarded
ENOUGH = 800  # effective draws: the ends of a 90% interval are then within about 0.07 standard deviations
MOST_COMPONENTS = 200


class Component(NamedTuple):
    """A normal approximation to one candidate's posterior around one maximum."""

    candidate: int
    mean: Floats
    root: Floats  # of the covariance
    log_mass: float


class StudentMixture:
    """Of Student's t distributions. Light components get more than their share, in case it is wrong."""

    def __init__(self, components: Sequence[Component]) -> None:
        kept = sorted(components, key=lambda each: -each.log_mass)[:MOST_COMPONENTS]
        self._candidates, self._means, self._roots, masses = map(np.array, zip(*kept, strict=True))
        self._weights = 0.8 * shares(masses)[0] + 0.2 * shares(masses / 4)[0]
        self._size = size = self._means.shape[1]
        self._inverses = np.linalg.inv(self._roots)
        self._freedom = 4 + size
        peak = stats.multivariate_t(np.zeros(size), df=self._freedom).logpdf(np.zeros(size))
        self._log_scales = np.log(self._weights + 1e-300) + peak - np.linalg.slogdet(self._roots)[1]

    def draw(self, count: int, rng: Any) -> Floats:
        which = rng.choice(len(self._weights), count, p=self._weights)
        noise = rng.standard_normal((count, self._size))
        noise *= np.sqrt(self._freedom / rng.chisquare(self._freedom, (count, 1)))
        places = self._means[which] + np.einsum("wij,wj->wi", self._roots[which], noise)
        return np.column_stack([places, self._candidates[which] + rng.random(count)])

    def log_density(self, walkers: Floats) -> Floats:
        return log_sum(self._log_terms(walkers), 1)

    def _log_terms(self, walkers: Floats) -> Floats:
        apart = np.einsum("cij,wcj->wci", self._inverses, walkers[:, None, :-1] - self._means)
        logs = self._log_scales - (self._freedom + self._size) / 2 * np.log1p(
            (apart**2).sum(2) / self._freedom
        )
        return np.where(np.floor(walkers[:, -1:]) == self._candidates, logs, -np.inf)

    def nearest(self, walkers: Floats) -> Indices:
        """Each one's likeliest component, counting from the heaviest."""
        return self._log_terms(walkers).argmax(1)

    def propose(self, walkers: Floats, rng: Any) -> tuple[Floats, Floats]:
        proposed = self.draw(len(walkers), rng)
        return proposed, self.log_density(walkers) - self.log_density(proposed)


@immutable
class EnsembleState:
    progress: float
    history: Floats  # [iteration, walker, coordinate]
    log_probs: Floats  # [walker]: the latest log-posteriors
    seconds: float


@immutable
class Ensembles:
    """Independent ensembles of walkers. `log_posterior` takes [walker, coordinate]."""

    log_posterior: Callable[[Floats], Floats]
    components: Sequence[Component]
    options: SamplingOptions
    seed: int
    count: int

    def advance(self, number: int, state: EnsembleState | None, tick: Tick) -> EnsembleState:
        import emcee

        began = working_time()
        options = self.options
        history = list(state.history) if state else []
        rng = np.random.RandomState(np.random.MT19937([self.seed, number, len(history)]))
        mixture = StudentMixture(self._adapted(state.history) if state else self.components)
        walkers, log_probs = (history[-1], state.log_probs) if state else self._first(mixture, rng)
        start = emcee.State(walkers, log_probs, random_state=rng.get_state())
        moves = [(emcee.moves.MHMove(mixture.propose), 1 - EXPLORING), (emcee.moves.DEMove(), EXPLORING)]
        sampler = emcee.EnsembleSampler(*walkers.shape, self.log_posterior, moves=moves, vectorize=True)
        for latest in sampler.sample(start, iterations=ROUND, store=False, skip_initial_state_check=True):
            history.append(latest.coords.copy())
            seconds = (state.seconds if state else 0) + working_time() - began
            progress = len(history) / (
                options.iterations or (math.inf if options.seconds else MOST_ITERATIONS)
            )
            progress = min(1.0, max(progress, seconds * self.count / (options.seconds or math.inf)))
            tick(progress)
            if progress == 1:
                break
        return EnsembleState(progress, np.array(history), latest.log_prob, seconds)

    def _first(self, mixture: StudentMixture, rng: Any) -> tuple[Floats, Floats]:
        """A walker that falls where there is no model starts at the highest maximum."""
        best = max(self.components, key=lambda each: each.log_mass)
        walkers = mixture.draw(max(16, 2 * len(best.mean) + 2), rng)
        log_probs = self.log_posterior(walkers)
        if (lost := log_probs == -np.inf).any():
            walkers[lost] = np.append(best.mean, best.candidate + 0.5)
            log_probs[lost] = self.log_posterior(walkers[lost][:1])
        return walkers, log_probs

    def _adapted(self, history: Floats) -> list[Component]:
        """The maxima's components, and as much weight again for ones fitted to the draws so far."""
        draws = np.concatenate(history[int(WARM_UP * len(history)) :])
        components = list(self.components)
        total = log_sum(np.array([each.log_mass for each in components]))
        candidates = draws[:, -1].astype(int)
        for candidate in np.unique(candidates):
            own = draws[candidates == candidate, :-1]
            if len(np.unique(own[:, 0])) > (own.shape[1] + 5) ** 2:
                root = np.linalg.cholesky(np.atleast_2d(np.cov(own.T)))
                components.append(
                    Component(candidate, own.mean(0), root, total + math.log(len(own) / len(draws)))
                )
        return components

    def log_evidence(self, states: Sequence[EnsembleState]) -> float:
        """By importance sampling from the mixture."""
        draws = kept_draws(states)
        mixture = StudentMixture(self._adapted(draws))
        count = min(400, max(8, draws[..., 0].size // 4))
        walkers = mixture.draw(count, np.random.default_rng([self.seed, self.count]))
        return log_sum(self.log_posterior(walkers) - mixture.log_density(walkers)) - math.log(count)


def kept_draws(states: Sequence[EnsembleState]) -> Floats:
    """[iteration, walker, coordinate], after the warm-up."""
    length = min(len(state.history) for state in states)
    return np.concatenate([state.history[int(WARM_UP * length) - length :] for state in states], 1)
