"""Unknown confidence, the accounts of the experimenter, and the average over them."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

import fasteeinfer as fe
from helpers.reference import as_data, random_spec, untidy_runs

EXPERTS = [("epsilon-greedy", 0.75), ("softmax", 2.5)]


def setup(seed=3, **changes):
    spec = random_spec(seed, **changes)
    runs = untidy_runs(random_spec(seed), np.random.default_rng(seed))
    problem = spec.problem()
    return spec, runs, problem, as_data(problem, runs)


@pytest.mark.parametrize(("policy", "confidence"), EXPERTS)
def test_the_observer_acts_on_q_averaged_over_the_belief(policy, confidence):
    spec, runs, problem, data = setup(policy=policy, confidence=confidence)
    found = fe.infer(problem, data, account="observer").log_likelihood
    np.testing.assert_allclose(found, spec.log_likelihoods(runs, "observer"), atol=1e-8)


@pytest.mark.parametrize(("policy", "confidence"), EXPERTS)
def test_the_biased_account_averages_over_every_belief(policy, confidence):
    spec, runs, problem, data = setup(policy=policy, confidence=confidence)
    pairs = np.array([[sum(spec.terms(t, runs, "exact", b)) for b in spec.thetas] for t in spec.thetas])
    result = fe.infer(problem, data, account="biased")
    np.testing.assert_allclose(result.log_likelihood, logsumexp(pairs, axis=1) - np.log(9), atol=1e-8)
    believed = np.exp(logsumexp(pairs, axis=0) - logsumexp(pairs)).reshape(3, 3)
    np.testing.assert_allclose(result.believed.probability, [*believed.sum(1), *believed.sum(0)], atol=1e-9)


def test_robust_is_the_mean_of_the_four_accounts():
    _, _, problem, data = setup()
    names = ["expert", "observer", "biased", "protocol"]
    each = np.array([fe.infer(problem, data, account=name).log_likelihood for name in names])
    result = fe.infer(problem, data)
    np.testing.assert_allclose(result.log_likelihood, logsumexp(each, axis=0) - np.log(4), atol=1e-9)
    np.testing.assert_allclose(
        result.accounts.probability, np.exp(logsumexp(each, axis=1) - logsumexp(each)), atol=1e-9
    )
    np.testing.assert_allclose(each[0], fe.infer(problem, data, "exact").log_likelihood, atol=1e-9)


def test_the_protocol_account_is_a_distribution_over_action_sequences():
    spec = random_spec(2, 3, 1)
    problem, readings = spec.problem(), np.random.default_rng(0).normal(35, 15, (5, 3))
    total = 0.0
    for actions in itertools.product(range(3), repeat=4):
        terms = fe.infer(problem, as_data(problem, [(readings, actions)]), account="protocol").expert_term
        assert np.ptp(terms) < 1e-9
        total += np.exp(terms[0])
    assert total == pytest.approx(1)


@pytest.mark.parametrize("likelihood", ["exact", "paper"])
@pytest.mark.parametrize("steps", [20, 1500])
def test_unknown_q_is_integrated_out_and_estimated(likelihood, steps):
    spec = random_spec(4, 3, 1, confidence=0.85)
    runs, problem = [spec.run(steps, np.random.default_rng(0))], spec.but(confidence=None).problem()
    data, grid = as_data(problem, runs), (np.arange(400) + 0.5) / 400
    surface = np.array(
        [fe.infer(problem.replace(expert={"confidence": q}), data, likelihood).log_likelihood for q in grid]
    )
    result = fe.infer(problem, data, likelihood)
    np.testing.assert_allclose(result.log_likelihood, logsumexp(surface, axis=0) - np.log(400), atol=2e-3)
    posterior = np.exp(logsumexp(surface, axis=1) - logsumexp(surface))
    assert result.confidence["mean"][0] == pytest.approx(grid @ posterior, abs=1e-3)
    assert result.confidence.estimate[0] == pytest.approx(grid[surface.max(1).argmax()], abs=2e-3)


def test_unknown_eta_is_integrated_out():
    spec = random_spec(4, 3, 1, policy="softmax", confidence=2.0)
    runs, problem = [spec.run(200, np.random.default_rng(0))], spec.but(confidence=None).problem()
    data, span = as_data(problem, runs), problem.expert.goals[0].reward_range
    grid = np.expm1((np.arange(200) + 0.5) / 200 * np.log(1001)) / span
    surface = np.array(
        [fe.infer(problem.replace(expert={"confidence": eta}), data, "exact").log_likelihood for eta in grid]
    )
    result = fe.infer(problem, data, "exact")
    np.testing.assert_allclose(result.log_likelihood, logsumexp(surface, axis=0) - np.log(200), atol=1e-3)
    assert result.confidence.low[0] < 2 < result.confidence.high[0]


def test_each_experimenter_has_their_own_confidence_and_account():
    spec, runs, _, _ = setup()
    problem = spec.problem(expert={"confidence": {"A": 0.9, "B": 0.3}})
    data = as_data(problem, runs, experimenters=["A", "B", "A"])
    expected = spec.but(confidence=0.9).log_likelihoods(runs[::2], "exact")
    expected += spec.but(confidence=0.3).log_likelihoods(runs[1:2], "observer")
    result = fe.infer(problem, data, account={"A": "expert", "B": "observer"})
    np.testing.assert_allclose(result.log_likelihood, expected, atol=1e-8)


def test_several_goals_get_a_posterior():
    spec, runs, _, _ = setup()
    problem = spec.problem(expert={"discount": [0.1, 0.9]})
    each = np.array([spec.but(discount=discount).log_likelihoods(runs, "exact") for discount in (0.1, 0.9)])
    result = fe.infer(problem, as_data(problem, runs), "exact")
    np.testing.assert_allclose(result.log_likelihood, logsumexp(each, axis=0) - np.log(2), atol=1e-8)
    np.testing.assert_allclose(
        result.goals.probability, np.exp(logsumexp(each, axis=1) - logsumexp(each)), atol=1e-9
    )


def test_a_fixed_protocol_misleads_exact_but_not_the_default():
    problem, rng = fe.load_problem("p53"), np.random.default_rng(0)
    matrices = [problem.transition_matrix(action) for action in range(5)]
    actions, state, readings = [2 * (k % 5 == 0) for k in range(100)], 0, [[np.nan] * 4]
    for action in actions:
        state = rng.choice(16, p=matrices[action][state])
        readings.append(rng.normal(20 + 30 * (state >> np.arange(3, -1, -1) & 1), 20))
    data, truth = fe.Data.from_arrays(problem, np.array(readings), actions), 80
    problem = problem.replace(observation={"sd": 20})
    assert fe.infer(problem, data, "exact").posterior[truth] < 0.01
    result = fe.infer(problem, data)
    assert result.posterior[truth] > 0.9
    assert result.accounts.set_index("account").probability["protocol"] > 0.99


@pytest.mark.parametrize(("start", "stop"), [(14, 14), (58, 58), (15, 52)])
def test_a_threshold_anywhere_is_a_protocol_even_with_hysteresis(start, stop):
    problem, rng = fe.load_problem("p53"), np.random.default_rng(0)
    readings, actions = rng.normal(35, 18, (101, 4)), [0]
    for reading in readings[:-1, 2]:
        actions.append(2 * (reading < (stop if actions[-1] else start)))
    data = fe.Data.from_arrays(problem, readings, actions[1:])
    # Naming the column, the thresholds and the two actions costs this much. A coin would cost over 35.
    assert fe.infer(problem, data, account="protocol").expert_term[0] > (-18 if start == stop else -28)
