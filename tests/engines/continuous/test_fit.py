"""`fit`, against published estimates, closed forms and a general-purpose optimiser."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import fasteeinfer as fe
from fasteeinfer.tabular import Gaussian
from fasteeinfer.tabular.objective import objective
from helpers.machines import TRUTH, UNIT, coin, flips, machine

BUSES = Path(__file__).parents[4] / "shared" / "data" / "decisions" / "rust1987_buses.csv"
# Rust (1987), Table IX: the estimates, their standard errors, and the choices' log-likelihood.
TABLE_IX = [
    ([1, 2, 3], 0.9999, [11.7270, 4.8259], [2.602, 1.792], -132.389),
    ([4], 0.9999, [10.0750, 2.2930], [1.582, 0.639], -163.584),
    ([1, 2, 3, 4], 0.9999, [9.7558, 2.6275], [1.227, 0.618], -300.250),
    ([4], 0, [7.6358, 71.5133], [0.720, 13.778], -165.458),
]


@pytest.mark.skipif(not BUSES.exists(), reason="the bus data are not in ../shared/data")
@pytest.mark.parametrize(("groups", "discount", "estimates", "errors", "log_likelihood"), TABLE_IX)
def test_rusts_table_ix(groups, discount, estimates, errors, log_likelihood):
    table, bins = pd.read_csv(BUSES).query("group in @groups and month > 0"), np.arange(90)
    shares = table.increment.value_counts(normalize=True).items()
    keep = sum(share * np.eye(90)[np.minimum(bins + int(gain), 89)] for gain, share in shares)

    def reward(theta):
        return -np.array([0.001 * theta["wear"] * bins, np.full(90, theta["replacement"])])

    problem = fe.TabularProblem(
        [keep, keep[0 * bins]],
        theta={"replacement": stats.uniform(0, 40), "wear": stats.uniform(0, 200)},
        expert={"reward": reward, "discount": discount, "policy": "logit", "confidence": 1},
    )
    buses = [bus for _, bus in table.groupby("bus")]
    data = fe.Data.from_arrays(
        problem, *([bus[name].to_numpy() for bus in buses] for name in ("state", "replace"))
    )
    result = fe.fit(problem, data, "exact", errors="outer")
    np.testing.assert_allclose(result.parameters.estimate, estimates, atol=1e-3)
    np.testing.assert_allclose(result.parameters.standard_error, errors, rtol=0.01)
    np.testing.assert_allclose(result.expert_term, log_likelihood, atol=1e-3)


def test_each_kind_of_error_has_its_closed_form():
    problem, heads, tosses = coin(lambda theta: theta["p"], p=UNIT), np.array([2, 9, 5, 14]), 20
    data, p = flips(problem, heads, tosses), 30 / 80
    clustered = np.sqrt(((heads - tosses * p) ** 2).sum() * 4 / 3) / 80
    for errors, expected in (
        ("hessian", np.sqrt(p * (1 - p) / 80)),
        ("outer", np.sqrt(p * (1 - p) / 80)),
        ("clustered", clustered),
    ):
        found = fe.fit(problem, data, errors=errors).parameters.iloc[0]
        np.testing.assert_allclose([found.estimate, found.standard_error], [p, expected], rtol=1e-3)
    assert found.high - p == pytest.approx(stats.t(3).ppf(0.95) * clustered, rel=1e-3)


@pytest.mark.parametrize("policy", ["logit", "softmax"])
def test_the_maximum_is_that_of_the_listed_engines_likelihood(policy):
    problem = machine(policy)
    data = fe.simulate(problem, 40, 30)
    result, loss = (
        fe.fit(problem, data, "exact"),
        objective(lambda x: problem.at(dict(zip(TRUTH, x, strict=True))), data, "exact"),
    )
    best = optimize.minimize(loss, list(TRUTH.values()), method="Nelder-Mead", options={"xatol": 1e-3})
    np.testing.assert_allclose(result.parameters.estimate, best.x, atol=5e-3)
    np.testing.assert_allclose(result.log_likelihood, -loss(result.parameters.estimate), rtol=1e-10)


def test_a_long_series_is_fitted_alike_by_any_number_of_threads():
    problem = machine()
    data = fe.simulate(problem, 50, 100)
    one, two = (fe.fit(problem, data, threads=threads).parameters for threads in (1, 2))
    assert one.equals(two)
    assert (abs(one.estimate - list(TRUTH.values())) < 3 * one.standard_error).all()


def test_a_parameter_at_a_bound_is_named():
    problem = coin(lambda theta: theta["p"], p=stats.uniform(0.5, 0.4))
    with pytest.warns(fe.FitWarning, match="p is at a bound"):
        result = fe.fit(problem, flips(problem, [5], 30))
    assert result.parameters.estimate.tolist() == [0.5]
    assert result.parameters.standard_error.isna().all()


@pytest.mark.parametrize("combine", [np.multiply, lambda a, b: (a + b) / 2, lambda a, b: a / (a + b)])
def test_parameters_that_are_not_identified_get_no_estimate(combine):
    problem = coin(lambda theta: combine(theta["a"], theta["b"]), a=UNIT, b=UNIT, unused=UNIT)
    with pytest.warns(fe.FitWarning, match="Not identified .* a, b, unused"):
        result = fe.fit(problem, flips(problem, [90], 300))
    assert result.parameters.estimate.isna().all()
    assert result.log_likelihood == pytest.approx(90 * np.log(0.3) + 210 * np.log(0.7) + np.log(0.5))


def test_the_scale_of_a_reward_cannot_be_told_from_the_confidence():
    known = machine()
    reward = {
        "reward": lambda theta: theta["cost"] * np.array([[0, -1, -2, -3], [-3] * 4]),
        "confidence": None,
    }
    with pytest.warns(fe.FitWarning, match="cost, confidence"):
        found = fe.fit(known.replace(expert=reward), fe.simulate(known, 40, 30), "exact").parameters
    assert found.standard_error.notna().tolist() == [True, False, False]


def test_a_saddle_is_left_and_a_mirror_image_is_named():
    means = Gaussian(lambda theta: [theta["a"], theta["b"]], 1)
    problem = fe.TabularProblem([[0.9, 0.1], [0.1, 0.9]], means, theta=dict.fromkeys("ab", stats.norm(0, 3)))
    data = fe.simulate(problem, 300, candidate={"a": -2, "b": 2})
    with pytest.warns(fe.FitWarning, match="another maximum"):
        found = fe.fit(problem, data, starts=6, start={"a": 0, "b": 0}).parameters
    np.testing.assert_allclose(sorted(found.estimate), [-2, 2], atol=0.3)


def test_values_that_give_no_model_are_passed_over_and_their_edge_is_no_estimate():
    def moves(theta):
        return [[theta["a"], theta["b"], theta["c"], 1 - sum(theta.values())]] * 4

    problem = fe.TabularProblem(moves, theta=dict.fromkeys("abc", UNIT))
    found = fe.fit(problem, fe.Data.from_arrays(problem, np.repeat([0, 1, 2, 3], [11, 20, 30, 40])))
    np.testing.assert_allclose(found.parameters.estimate, [0.1, 0.2, 0.3], atol=1e-5)
    with pytest.raises(fe.FitError, match="no maximum"):
        fe.fit(problem, fe.Data.from_arrays(problem, np.repeat([0, 1, 2], 20)))


def test_the_default_is_not_misled_by_a_protocol():
    problem = machine()
    data = fe.simulate(problem, 40, 30, protocol=[0, 0, 0, 1])
    with pytest.warns(fe.FitWarning, match="Not identified .* cost"):
        robust, conventional = (fe.fit(problem, data, name) for name in (None, "conventional"))
    pd.testing.assert_frame_equal(robust.parameters, conventional.parameters, rtol=1e-3)
    assert robust.accounts.set_index("account").probability["protocol"] > 0.999


def test_one_expert_among_protocols_is_found():
    problem = machine()
    data = fe.simulate(
        problem, 40, 30, account={"A": "protocol", "B": "expert", "C": "protocol"}, protocol="periodic"
    )
    found = fe.fit(problem, data).parameters
    assert (abs(found.estimate - list(TRUTH.values())) < 3 * found.standard_error).all()


def test_an_epsilon_greedy_expert_is_fitted_without_gradients():
    problem = machine("epsilon-greedy", 0.8)
    data = fe.simulate(problem, 40, 30)
    with pytest.warns(fe.FitWarning, match="range of equally good values"):
        result = fe.fit(problem.replace(expert={"confidence": None}), data, "exact")
    assert result.log_likelihood >= fe.infer(problem.at(), data, "exact").log_likelihood
    assert (fe.solve(result.problem).best_actions() == fe.solve(problem.at()).best_actions()).all()
    assert result.confidence.low[0] < 0.8 < result.confidence.high[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p, d: fe.fit(p, d, errors="sandwich"), "unknown kind of standard error"),
        (lambda p, d: fe.fit(p, d, errors="clustered"), "more trajectories than parameters"),
        (lambda p, d: fe.fit(p, d, start={"wear": 2}), "wear is a number from 0 to 1"),
        (lambda p, d: fe.fit(p, d, account="biased"), "needs a listed theta"),
        (lambda p, d: fe.fit(p.at(), d), "no continuous unknown"),
        (lambda p, d: fe.solve(p), "wear is continuous"),
        (lambda p, d: fe.infer(p, d, search="exhaustive"), "cannot be exhaustive"),
        (lambda p, d: fe.infer_shard(p, d, "0/2"), "one process"),
        (lambda p, d: p.replace(expert={"discount": UNIT}), "put the prior in `theta`"),
        (lambda p, d: coin(lambda theta: 2 + theta["p"], p=UNIT), r"from 0 to 1, not -1.5 \(at p = 0.5\)"),
        (lambda p, d: coin(lambda theta: theta["p"], p=stats.randint(0, 3)), "continuous distribution"),
        (lambda p, d: coin(lambda theta: theta["p"], p=stats.uniform(1, 0)), "a start and a width"),
        (lambda p, d: fe.simulate(coin(lambda theta: theta["p"], p=UNIT)), "no `truth`"),
    ],
)
def test_bad_input_is_refused(call, message):
    problem = machine()
    with pytest.raises(fe.InputError, match=message):
        call(problem, fe.simulate(problem, 100))


@pytest.mark.parametrize(
    "prior",
    [
        stats.gamma(0.01, scale=100),
        stats.invgamma(0.01, scale=0.01),
        stats.norm(0, 1e-3),
        stats.cauchy(0, 1e3),
    ],
    ids=lambda prior: prior.dist.name,
)
def test_a_vague_or_misplaced_prior_leaves_the_maximum_where_it_is(prior):
    def wearing(cost):
        return fe.TabularProblem(
            lambda theta: [[[1 - theta["wear"], theta["wear"]], [0, 1]], [[1, 0], [1, 0]]],
            [[0.9, 0.1], [0.2, 0.8]],
            theta={"wear": stats.uniform(0, 1), "cost": cost},
            truth={"wear": 0.2, "cost": 3},
            expert={
                "reward": lambda theta: [[0, -2], [-theta["cost"]] * 2],
                "policy": "logit",
                "confidence": 1,
            },
        )

    data = fe.simulate(plain := wearing(stats.uniform(0, 10)), steps=50, trajectories=20)
    found, expected = (fe.fit(each, data).parameters for each in (wearing(prior), plain))
    for column in "estimate", "standard_error":
        np.testing.assert_allclose(found[column], expected[column], rtol=5e-3)


def test_a_standard_deviation_that_collapses_is_named():
    rng = np.random.default_rng(0)
    readings = np.cumsum(rng.random(100) < 0.1) % 2 * rng.normal(5, 1, 100)
    emissions = Gaussian([0, 5], lambda theta: [theta["quiet"], theta["loud"]], columns="y")
    theta = dict.fromkeys(["quiet", "loud"], stats.halfnorm(0, 3))
    problem = fe.TabularProblem([[0.9, 0.1], [0.1, 0.9]], emissions, theta=theta)
    with pytest.raises(fe.FitError, match="without limit as quiet falls to 0"):
        fe.fit(problem, fe.Data.from_arrays(problem, readings[:, None]))
