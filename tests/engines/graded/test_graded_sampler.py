"""The sampler against what it must give: the prior, and dense Gaussian posteriors."""

from copy import deepcopy
from itertools import product

import numpy as np
import pytest
from scipy import stats

import fasteeinfer as fe
from fasteeinfer.engines.graded.chain import GradedChain
from fasteeinfer.engines.graded.priors import ACTIVITY_PRIOR, LEVEL_PRIOR
from fasteeinfer.engines.graded.summary import _stable
from fasteeinfer.models.graded.streams import STRAIGHT
from helpers.graded import chain_on

PRIORS = {("A", "B"): (0.25, 0.5, 0.25), ("B", "C"): (0.1, 0.3, 0.6), ("A", "C"): (0.15, 0.7, 0.15)}
EDGES = [{"source": s, "target": t, "unknown": True, "prior": list(p)} for (s, t), p in PRIORS.items()]


def only_edges(chain, rng, columns):
    """Sets priors under which nothing moves but these columns' weights, whose effects are made straight."""
    chain.design.shapes[:] = STRAIGHT
    chain.design.weight_priors.chance[:, np.setdiff1d(range(chain.position.weights.shape[1]), columns)] = 0
    chain.position.bad[:] = 0
    chain.sweeper.draw_priors(False, rng.integers(2**63))
    chain.design.may_be_bad[:] = False
    priors = chain.priors
    priors.chance[:] = 0.5
    priors.weak_chance[:] = 0
    priors.slab_precision[:] = 1
    priors.kinetics[0] = chain.position.kinetics
    priors.kinetics[1] = 0
    priors.factor_precision[:] = 1e12


def open_chain(names, rng):
    problem = fe.Problem(network={"components": list(names), "dynamics": "graded", "unknown": "all"})
    return chain_on(problem, fe.Data.from_arrays(problem, rng.normal(size=(4, len(names)))), rng)


def test_kinetics_with_nothing_seen_are_drawn_from_their_conjugate_prior():
    chain = open_chain("AB", np.random.default_rng(0))
    chain.priors.varies[:] = False
    drawn = np.empty((20_000, 2, 3))
    for seed, priors in enumerate(drawn):
        chain.sweeper.draw_priors(False, seed)
        priors[:] = chain.priors.kinetics[:, 0, :3]
    scores = ((drawn[:, 0] - LEVEL_PRIOR[0][:3]) / drawn[:, 1]).ravel()
    assert stats.kstest((2 * (LEVEL_PRIOR[1][:3] / drawn[:, 1]) ** 2).ravel(), "chi2", [6]).pvalue > 0.01
    assert stats.kstest(scores, "norm").pvalue > 0.01
    assert np.mean(np.abs(scores) > 3.5) == pytest.approx(2 * stats.norm.sf(3.5), rel=0.4)


def test_a_hub_has_the_share_of_targets_that_quadrature_gives():
    chain = open_chain("ABCDEFGH", np.random.default_rng(0))
    chain.position.weights[1:6, 0] = 1
    chain.position.weights[0, 1] = 1
    drawn = np.empty((20_000, 3))
    for seed, shares in enumerate(drawn):
        chain.sweeper.draw_priors(True, seed)
        shares[:] = chain.priors.chance[:3]

    shift, log_a = np.meshgrid(np.linspace(-4, 4, 81), np.linspace(-0.99, 0.99, 100) * np.log(10))
    a = np.exp(log_a)[..., None]
    b = a * np.exp(-shift)[..., None] * (1 / chain.priors.stated_share - 1)
    taken = np.array([5, 1, 0, 0, 0, 0, 0, 0])
    weights = stats.betabinom.pmf(taken, 7, a, b).prod(-1) * stats.norm.pdf(shift, 0, 0.7)
    weights *= stats.norm.pdf(log_a, 0, 1.5)
    expected = np.einsum("ij,ijk->k", weights / weights.sum(), (a + taken) / (a + b + 7))
    assert drawn.mean(0) == pytest.approx(expected[:3], abs=0.006)


def test_data_drawn_from_the_prior_give_the_prior_back():
    """Geweke's (2004) test: a sweep, then new readings of the levels, leaves the joint prior as it is."""
    rng = np.random.default_rng(0)
    problem = fe.Problem(network={"components": list("ABC"), "dynamics": "graded", "edges": EDGES})
    data = fe.Data.from_arrays(problem, list(rng.normal(size=(2, 3, 3))), times=[[0, 1, 3], [0, 2, 2.5]])
    chain = chain_on(problem, data, rng)
    at, signs, kinetics = chain.position, [], []
    for _ in range(10_000):
        good = rng.normal(at.levels, np.exp(at.kinetics[:3, 2:3] / 2))
        at.readings[:] = np.where(at.bad, 2 * rng.standard_cauchy(good.shape), good)
        chain.iterate(rng)
        signs.append(np.sign(at.weights[problem.edges.places]))
        kinetics.append([at.kinetics[:3].mean(0), at.kinetics[3:5].mean(0)])
    shares = (np.array(signs)[..., None] == [-1, 0, 1]).mean(0)
    assert shares == pytest.approx(np.array([each.prior for each in problem.unknowns]), abs=0.07)
    assert np.mean(kinetics, 0) == pytest.approx(np.array([LEVEL_PRIOR[0], ACTIVITY_PRIOR[0]]), abs=0.25)


@pytest.mark.parametrize("offered", [1, 0.4])
def test_inclusion_matches_a_dense_gaussian_marginal_likelihood(offered):
    """With the activities pinned to exact readings, each set of regulators has a Gaussian likelihood."""
    rng = np.random.default_rng(1)
    times = np.array([0, 1, 2, 4, 5, 5.5, 7, 8, 9, 10])
    edges = [{"source": source, "target": "C", "unknown": True, "prior": [1, 2, 1]} for source in "AB"]
    problem = fe.Problem(network={"components": list("ABC"), "dynamics": "graded", "edges": edges})
    values = rng.normal(size=(10, 3))
    values[1:, 2] += 0.7 * values[:-1, 0]
    values[4, 2] = np.nan
    chain = chain_on(problem, fe.Data.from_arrays(problem, values, times=times), rng)
    design, at = chain.design, chain.position
    at.kinetics[:2, 2] = -16
    at.kinetics[2] = -0.5, -1.0, -1.5, 0, 1
    at.kinetics[3:5, :4] = -16
    only_edges(chain, rng, [0, 1])
    design.weight_priors.chance[2, :2] = np.nan  # only open edges are offered in turn
    at.offered[:] = offered
    found = chain.sweeper.sweep(30_000, 1)[2, :2, 0]

    rate, gaps = np.log1p(np.exp(0.5)), np.diff(times)
    carried = np.tril(np.exp(-rate * np.abs(times[:, None] - times)))
    noise = np.r_[design.start_variance[2], np.exp(-1) * np.expm1(-2 * rate * gaps) / np.expm1(-2 * rate)]
    within = np.linspace(0, 1, 2001)[:, None, None]  # the sources move straight across each gap
    sources = (1 - within) * at.readings[:2, :-1] + within * at.readings[:2, 1:]
    made = np.trapezoid(rate * gaps * np.exp(-rate * gaps * (1 - within)) * sources, within, axis=0)
    effects = carried[:, 1:] @ made.T
    read, evidence = ~np.isnan(values[:, 2]), {}
    errors = (at.readings[2] - carried[:, 0] * design.start_mean[2])[read]
    for present in product((0, 1), repeat=2):
        covariance = carried * noise @ carried.T + effects * present @ effects.T + np.exp(-1.5) * np.eye(10)
        evidence[present] = stats.multivariate_normal(cov=covariance[read][:, read]).pdf(errors)
    expected = np.array(list(evidence)).T @ list(evidence.values()) / sum(evidence.values())
    assert found == pytest.approx(expected, abs=0.01)


def test_a_loop_at_steady_state_has_the_weights_that_its_determinant_gives():
    """Least squares, which leaves the determinant out, would make both weights about 0.65."""
    rng = np.random.default_rng(2)
    edges = [{"source": s, "target": t, "unknown": True, "prior": [1, 0, 1]} for s, t in ("AB", "BA")]
    problem = fe.Problem(
        network={"components": list("AB"), "dynamics": "graded", "edges": edges, "settle": "steady"}
    )
    values = np.linalg.solve([[1, -0.3], [-0.45, 1]], rng.normal(size=(2, 300))).T
    chain = chain_on(problem, fe.Data.from_arrays(problem, list(values[:, None])), rng)
    at = chain.position
    at.kinetics[:2, 2:4] = -7, np.log(0.55)
    at.kinetics[2:4, 3] = -7
    only_edges(chain, rng, [0, 1])
    moments = chain.sweeper.sweep(3000, 1)

    into_a, into_b = np.meshgrid(*[np.linspace(-0.6, 0.95, 160)] * 2, indexing="ij")
    a, b = at.readings
    squares = ((a - into_a[..., None] * b) ** 2 + (b - into_b[..., None] * a) ** 2).sum(-1)
    log_density = 300 * np.log(1 - into_a * into_b) - squares / 1.1 - (into_a**2 + into_b**2) / 2
    weights = np.exp(log_density - log_density.max())
    expected = [np.average(each, weights=weights) for each in (into_a, into_b)]
    assert moments[[0, 1], [1, 0], 2] == pytest.approx(expected, abs=0.03)
    assert np.asarray(chain.sweeper.jacobian)[1] == pytest.approx(at.weights[:, :2], abs=1e-3)


def test_a_chain_that_is_rebuilt_at_every_iteration_keeps_the_same_weak_effects():
    """As one is after each call of `advance`, which on large data is every iteration."""
    rng = np.random.default_rng(0)
    coupling = rng.normal(0, 0.17, (30, 30))
    series = [rng.normal(size=(20, 30))]
    for _ in range(5):
        series.append(series[-1] @ coupling + rng.normal(0, 0.2, (20, 30)))
    problem = fe.Problem(
        network={"components": [f"g{i}" for i in range(30)], "unknown": "all", "dynamics": "graded"}
    )
    whole = chain_on(problem, fe.Data.from_arrays(problem, list(np.stack(series, 1))), rng)
    position = deepcopy(whole.position)
    for iteration in range(1, 20):
        whole.iterate(np.random.default_rng(iteration), iteration / 20)
        rebuilt = GradedChain(whole.design, whole.windows, position, whole.sweeps)
        rebuilt.iterate(np.random.default_rng(iteration), iteration / 20)
    assert position.is_sparse is False
    assert (position.weights == whole.position.weights).all()


def test_draws_that_could_not_settle_are_not_kept():
    gains = np.array([0.2, 1.3, 0.9, 1.1])
    assert _stable({"loop_gain": gains, "number": np.arange(4)})["number"].tolist() == [0, 2]
    assert _stable({"loop_gain": gains + 1})["loop_gain"].tolist() == [1.2]
