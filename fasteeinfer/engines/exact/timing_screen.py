"""Which other timings the data ask for, judged by a particle filter on the best models."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fasteeinfer.engines.exact.fitter import Fit
from fasteeinfer.engines.exact.particle_filter import ParticleFilter
from fasteeinfer.engines.exact.shortlist import BestModels
from fasteeinfer.kernels.particles import IN_TURN
from fasteeinfer.models.boolean.dynamics import noise_level, timing_of
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.utils.logspace import log_sum

FEW_PARTICLES, MANY_PARTICLES, PARTICLE_STEPS = 64, 128, 64_000
HOPELESS = 15.0  # a trial this far behind in log-likelihood is given up
UNLIKELY = 3.0  # and one that ends this far behind gets no second look
NOISE_FACTORS = 1.0, 0.35  # a wrong timing passes for noise, so the right one may need less
MODELS = 4


class Option(NamedTuple):
    """One way to fill in a timing that was left out."""

    network: Mapping[str, float]  # keys of `[network]`
    log_prior: float
    noise: float = math.nan  # the best that was tried
    log_odds: float = 0.0  # on the timing that the parameters were fitted under


def screen(
    problem: BooleanModel,
    leaders: BestModels,
    options: Sequence[Option],
    particles: ParticleFilter,
    fits_noise: bool,
) -> list[Option]:
    """The options that might hold some of the posterior, best first. The first given is the problem's own.

    A rough race on the best model rules out most. The rest are tried again, more finely, on several models.
    """
    best = leaders.settings[0]
    own, noise = timing_of(problem, best.tolist()), noise_level(problem, best.tolist())
    levels = [noise * factor for factor in NOISE_FACTORS] if fits_noise else [noise]
    tried = [options[0]._replace(noise=noise)]
    tried += [option._replace(noise=level) for option in options[1:] for level in levels]
    trials = [
        (each.network["inertia"], int(each.network.get("substeps", own.substeps)), each.noise)
        for each in tried
    ]
    particles.measure_by(problem)
    scores = particles.race(best, trials, FEW_PARTICLES, HOPELESS)
    likeliest = 1 + len(levels) * np.arange(len(options) - 1) + scores[1:].reshape(-1, len(levels)).argmax(1)
    hopeful = [0, *likeliest[scores[likeliest] > scores[0] - UNLIKELY].tolist()]
    if len(hopeful) <= 1:
        return []
    tried, trials = [tried[index] for index in hopeful], [trials[index] for index in hopeful]
    count = max(FEW_PARTICLES, min(MANY_PARTICLES, PARTICLE_STEPS // particles.rows))
    by_model = [particles.race(settings, trials, count, HOPELESS) for settings in leaders.settings[:MODELS]]
    log_probs = log_sum(by_model + leaders.log_prior[:MODELS, None]) + [option.log_prior for option in tried]
    order = 1 + np.argsort(-log_probs[1:], kind="stable")
    return [tried[index]._replace(log_odds=float(log_probs[index] - log_probs[0])) for index in order]


def log_odds_of_turns(best: Fit, leaders: BestModels, particles: ParticleFilter, fits_noise: bool) -> float:
    """The log Bayes factor of updates in a random order under one of these models, against `best`."""
    settings = best.leaders.settings[0]
    noise = noise_level(best.problem, settings.tolist())
    trials = [(*timing_of(best.problem, settings.tolist()), noise)]
    trials += [(1.0, IN_TURN, noise * factor) for factor in NOISE_FACTORS[: 1 + fits_noise]]
    particles.measure_by(best.problem)
    own = particles.race(settings, trials, FEW_PARTICLES, HOPELESS)
    is_hopeless = leaders is best.leaders and own[1:].max() < own[0] - UNLIKELY
    others = () if is_hopeless else leaders.settings[:MODELS]
    found = [particles.race(each, trials[1:], FEW_PARTICLES, HOPELESS).max() for each in others]
    return float(max([own[1:].max(), *found]) - own[0])
