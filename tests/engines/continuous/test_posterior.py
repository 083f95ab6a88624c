"""`infer` on continuous unknowns, against closed forms and fine grids; and what its results can do."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import fasteeinfer as fe
from fasteeinfer.tabular import Gaussian
from helpers.machines import UNIT, coin, flips, machine


def test_a_beta_prior_gives_the_beta_posterior_and_its_evidence():
    problem = coin(lambda theta: theta["p"], p=stats.beta(2, 5), unused=stats.norm(10, 2))
    result, exact = fe.infer(problem, flips(problem, [1], 12)), stats.beta(3, 16)
    for row, truth in zip(result.parameters.to_numpy()[:, 1:], (exact, stats.norm(10, 2)), strict=True):
        expected = truth.mean(), truth.std(), *truth.interval(0.9)
        np.testing.assert_allclose(row.astype(float), expected, atol=0.2 * truth.std())
    assert result.log_evidence == pytest.approx(
        special.betaln(3, 16) - special.betaln(2, 5) + np.log(0.5), abs=0.1
    )


@pytest.mark.parametrize(("policy", "confidence"), [("logit", 1), ("epsilon-greedy", 0.7)])
def test_listed_and_continuous_unknowns_together_match_a_fine_grid(policy, confidence):
    costs, wears = [1.5, 3.0, 4.0], [0.3, *((np.arange(99) + 0.5) / 99)]
    problem, grid = (
        machine(policy, confidence, cost=costs),
        machine(policy, confidence, cost=costs, wear=wears),
    )
    data = fe.simulate(problem, 25, seed=3)
    result, weights = (
        fe.infer(problem, data, "exact"),
        fe.infer(grid, data, "exact").posterior.reshape(-1, 3)[1:],
    )
    weights /= weights.sum()
    np.testing.assert_allclose(result.unknowns.probability, weights.sum(0), atol=0.05)
    np.testing.assert_allclose(result.posterior, result.unknowns.probability)
    assert result.parameters.estimate[0] == pytest.approx(weights.sum(1) @ wears[1:], abs=0.02)
    assert set(np.unique(result.parameter_draws["cost"])) <= set(costs)


def test_a_short_run_says_that_it_has_not_converged():
    problem = coin(lambda theta: theta["p"], p=UNIT)
    with pytest.warns(fe.ConvergenceWarning):
        assert len(fe.infer(problem, flips(problem, [3], 9), iterations=4).parameters) == 1


@pytest.mark.parametrize("estimate", [fe.fit, fe.infer])
def test_a_result_reopens_without_its_functions(estimate, tmp_path):
    problem = machine()
    result = estimate(problem, fe.simulate(problem, 30, 10))
    result.save(tmp_path / "result.json")
    reopened = fe.load_result(tmp_path / "result.json")
    pd.testing.assert_frame_equal(reopened.parameters, result.parameters)
    pd.testing.assert_frame_equal(reopened.states().smoothed, result.states().smoothed)
    assert repr(reopened) == repr(result) and f"{result.parameters.estimate[0]:.5g}" in repr(result)
    reopened.report(tmp_path / "report.html")
    assert "the fitted expert would choose" in (tmp_path / "report.html").read_text()


def test_arviz_opens_the_draws():
    arviz, problem = pytest.importorskip("arviz"), coin(lambda theta: theta["p"], p=UNIT)
    result = fe.infer(problem, flips(problem, [3], 9))
    posterior = arviz.convert_to_dataset(result.parameter_draws)
    assert float(posterior["p"].mean()) == pytest.approx(result.parameters.estimate[0])
    assert float(arviz.rhat(posterior)["p"]) < 1.05


def test_the_fitted_choices_are_the_policy_times_the_visits():
    problem = machine().replace(emissions=None)
    data = fe.simulate(problem, 50, 5)
    data = fe.Data.from_arrays(
        problem, list(data.values.reshape(5, 51)[:, 1:]), list(data.actions.reshape(5, 51)[:, 1:-1])
    )
    result = fe.fit(problem, data, "exact")
    counts = pd.crosstab(data.values[data.chosen, 0], data.actions[data.chosen]).to_numpy()
    expected = fe.solve(result.problem).policy()[: len(counts)] * counts.sum(1, keepdims=True)
    assert result.choices().observed.tolist() == counts.ravel().tolist()
    np.testing.assert_allclose(result.choices().expected, expected.ravel())


def test_a_listed_unknown_may_set_the_reward_discount_and_confidence(tmp_path):
    theta = {"wear": [0.3], "cost": [1.0, 3.0], "discount": [0.5, 0.99], "eta": [0.5, 2.0]}
    varied = {"discount": lambda theta: theta["discount"], "confidence": lambda theta: theta["eta"]}
    problem = machine(**theta).replace(expert=varied)
    data = fe.simulate(problem, 30, candidate=7)
    result = fe.infer(problem, data, "exact")
    for index, own in enumerate(problem.grid):
        alone = (
            machine(confidence=own["eta"])
            .replace(expert={"discount": own["discount"]})
            .at({"cost": own["cost"]})
        )
        np.testing.assert_allclose(
            result.log_likelihood[index], fe.infer(alone, data, "exact").log_likelihood
        )
        np.testing.assert_allclose(fe.solve(problem).policy(index), fe.solve(alone).policy())
    assert (data.actions == fe.simulate(alone, 30).actions).all()
    result.save(tmp_path / "result.json")
    reopened = fe.load_result(tmp_path / "result.json").problem
    np.testing.assert_allclose(fe.infer(reopened, data, "exact").log_likelihood, result.log_likelihood)


def test_readings_are_simulated_from_the_action_before_them():
    sensors = {"look": np.eye(2), "wait": [[0, 1], [0, 1]]}
    problem = fe.TabularProblem(np.full((2, 2, 2), 0.5), sensors, actions=["look", "wait"])
    data, states = fe.simulate(problem, 50, return_states=True)
    assert (data.values[1:, 0] == np.where(data.actions[:-1] == 0, states[1:], 1)).all()
    result = fe.infer(fe.TabularProblem.from_dict(problem.to_dict()), data)
    assert result.log_likelihood == pytest.approx(np.log(0.5) * (data.actions == 0).sum())
    assert result.check().fits


def test_a_prediction_carries_the_parameters_uncertainty_after_reopening(tmp_path):
    problem = coin(lambda theta: theta["p"], p=UNIT)
    fe.infer(problem, flips(problem, [3], 9)).save(tmp_path / "result.json")
    heads = fe.load_result(tmp_path / "result.json").predict(["none"]).iloc[-1]
    exact = stats.beta(4, 7)
    np.testing.assert_allclose(
        [heads["mean"], heads.low, heads.high], [exact.mean(), *exact.interval(0.9)], atol=0.05
    )


def two_levels(rng):
    states = np.cumsum(rng.random(120) < 0.1) % 2
    return pd.DataFrame({"y": rng.normal(5 * states, 1)})


def test_labels_that_can_swap_give_two_modes_and_r_hat_is_that_of_arviz():
    arviz = pytest.importorskip("arviz")
    emissions = Gaussian(lambda theta: [theta["a"], theta["b"]], 1, columns="y")
    theta = {"a": stats.norm(0, 10), "b": stats.norm(0, 10)}
    problem = fe.TabularProblem([[0.9, 0.1], [0.1, 0.9]], emissions, theta=theta)
    with pytest.warns(fe.FitWarning, match="2 separate modes"):
        result = fe.infer(problem, fe.read_data(two_levels(np.random.default_rng(0)), problem))
    draws = result.parameter_draws
    assert np.mean(draws["a"] > draws["b"]) == pytest.approx(0.5, abs=0.07)
    expected = arviz.rhat(arviz.convert_to_dataset(draws))
    assert result.diagnostics["r_hat"] == pytest.approx(max(float(expected[name]) for name in draws))
