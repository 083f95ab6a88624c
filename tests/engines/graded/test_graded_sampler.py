"""The sampler against what it must give: the prior, and a dense Gaussian posterior."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

import fasteeinfer as fe
from fasteeinfer.engines.graded.chain import GradedChain
from fasteeinfer.engines.graded.design import GradedDesign
from fasteeinfer.engines.graded.position import Position
from fasteeinfer.engines.graded.priors import Conditionals
from fasteeinfer.engines.graded.readings import BAD_SCALE, bad_density
from fasteeinfer.engines.graded.windows import Windows

PRIORS = {("A", "B"): (0.25, 0.5, 0.25), ("B", "C"): (0.1, 0.3, 0.6), ("C", "A"): (0.15, 0.7, 0.15)}
EDGES = [{"source": s, "target": t, "unknown": True, "prior": list(p)} for (s, t), p in PRIORS.items()]
NETWORK = {"components": list("ABC"), "dynamics": "graded", "edges": EDGES}


def chain_on(problem, data, rng):
    design = GradedDesign(problem, data)
    windows = Windows(design)
    return GradedChain(design, windows, Position.start(design, windows, rng))


def test_data_drawn_from_the_prior_give_the_prior_back():
    """Geweke's (2004) test: a sweep, then new readings of the levels, leaves the joint prior as it is."""
    rng, problem = np.random.default_rng(0), fe.Problem(network=NETWORK)
    data = fe.Data.from_arrays(problem, list(rng.normal(size=(2, 3, 3))), times=[[0, 1, 3], [0, 2, 2.5]])
    chain = chain_on(problem, data, rng)
    at, signs, kinetics, relayed = chain.position, [], [], []
    for _ in range(1500):
        good = rng.normal(at.levels[:3], np.exp(at.kinetics[:3, 2:] / 2))
        at.readings[:3] = np.where(at.bad[:3], BAD_SCALE * rng.standard_cauchy(good.shape), good)
        chain.bad_density[:] = bad_density(at.readings)
        chain.iterate(rng)
        signs.append(np.sign(at.weights[problem.edges.places]))
        kinetics.append(at.kinetics[:3].mean(0))
        relayed += list(at.forms[:3, :3][at.weights[:3, :3] != 0] >= chain.design.curves.shapes)
    shares = (np.array(signs)[..., None] == [-1, 0, 1]).mean(0)
    assert shares == pytest.approx(np.array(list(PRIORS.values())), abs=0.07)
    assert np.mean(kinetics, 0) == pytest.approx(chain.design.kinetics_mean[0], abs=0.25)
    assert np.mean(relayed) == pytest.approx(1 / 3, abs=0.08)


def test_inclusion_matches_a_dense_gaussian_marginal_likelihood():
    """With the sources' paths and the kinetics fixed, each set of regulators has a Gaussian likelihood."""
    rng, times = np.random.default_rng(1), np.array([0, 1, 2, 4, 5, 5.5, 7, 8, 9, 10])
    problem = fe.Problem(network={"components": list("ABC"), "dynamics": "graded", "unknown": "all"})
    values = rng.normal(size=(10, 3))
    values[1:, 2] += 0.7 * values[:-1, 0]
    values[4, 2] = np.nan
    chain = chain_on(problem, fe.Data.from_arrays(problem, values, times=times), rng)
    design, at = chain.design, chain.position
    at.bad[:], at.kinetics[2] = 0, [-0.5, -1.0, -1.5]
    log_odds = np.full(at.weights.shape, -np.inf)
    log_odds[2, :2] = 0
    given = Conditionals(
        log_odds,
        np.ones_like(log_odds),
        np.ones((design.size, 2 * design.curves.shapes)),
        design.inputs.values,
        at.kinetics.copy(),
        np.zeros_like(at.kinetics),
        chain.bad_density,
        0.0,
    )
    found = []
    for _ in range(2000):
        at.spread[:] = 1
        chain.sweeper.prepare(given, rng.integers(2**63))
        found.append(chain.sweeper.sweep(1, np.array([2]))[2, :2, 0])

    kept, gaps = 1 / (1 + np.exp(0.5)), np.diff(times)
    carried = np.tril(kept ** np.abs(times[:, None] - times))
    noise = np.r_[design.start_variance[2], np.exp(-1) * (1 - kept ** (2 * gaps)) / (1 - kept**2)]
    effects = carried[:, 1:] @ ((1 - kept**gaps) * at.levels[:2, :-1]).T
    read, evidence = ~np.isnan(values[:, 2]), {}
    for present in product((0, 1), repeat=2):
        covariance = carried * noise @ carried.T + effects * present @ effects.T + np.exp(-1.5) * np.eye(10)
        evidence[present] = stats.multivariate_normal(cov=covariance[read][:, read]).pdf(at.readings[2, read])
    expected = np.array(list(evidence)).T @ list(evidence.values()) / sum(evidence.values())
    assert np.mean(found, 0) == pytest.approx(expected, abs=0.01)
