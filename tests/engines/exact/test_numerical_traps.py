"""Zeros, outliers and slow convergence."""

import numba
import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.engines.exact.compiler import CompiledBatch
from fasteeinfer.kernels.lanes import allocate, at, exp, numbers, to_log
from helpers.reference import as_data, random_spec, untidy_runs


@pytest.mark.parametrize("likelihood", ["conventional", "paper", "exact"])
@pytest.mark.parametrize(
    "changes",
    [
        {"noise": 0.0},
        {"confidence": 1.0},
        {"noise": 0.0, "confidence": 1.0},
        {"inputs": (0,)},
        {"noise": 1e-90},
        {"policy": "softmax", "confidence": 300.0},
    ],
    ids=str,
)
def test_a_reading_1000_sd_away_gives_the_right_value(changes, likelihood):
    spec = random_spec(9, 3, **changes).but(unknown=[(1, 0), (2, 2)])
    problem, runs = spec.problem(), [spec.run(10, np.random.default_rng(1))]
    runs[0][0][3], runs[0][0][6] = (1e4, -1e4, 1e4), (-1e4, 1e4, -1e4)
    found = fe.infer(problem, as_data(problem, runs), likelihood).log_likelihood
    expected = spec.log_likelihoods(runs, likelihood)
    assert np.isfinite(expected).any()
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-6)


@pytest.mark.parametrize("likelihood, steps", [("conventional", 200), ("paper", 200), ("exact", 2000)])
def test_an_input_needs_no_logarithms_while_its_readings_agree(monkeypatch, likelihood, steps):
    spec = random_spec(2, 3, inputs=(0,)).but(unknown=[(1, 0)], actions=[{}, {"flip": [1], "cost": 0.5}])
    problem, runs = spec.problem(), [spec.run(steps, np.random.default_rng(0))]
    monkeypatch.setattr(CompiledBatch, "dynamics_in", lambda batch, kind: {"plain": batch.dynamics}[kind])
    found = fe.infer(problem, as_data(problem, runs), likelihood).log_likelihood
    np.testing.assert_allclose(found, spec.log_likelihoods(runs, likelihood), rtol=1e-12)


@pytest.mark.parametrize("misleading", [100, 200, 290, 310, 400])
def test_a_state_that_underflowed_can_come_back(misleading):
    spec = random_spec(2, 3, inputs=(0,)).but(unknown=[(1, 0)])
    readings, actions = spec.but(actions=[{}]).run(2 * misleading + 100, np.random.default_rng(0))
    # The input never changes, and the later readings win.
    readings[:misleading, 0], readings[misleading:, 0] = 20, 50
    problem, runs = spec.but(actions=[{}]).problem(), [(readings, actions)]
    found = fe.infer(problem, as_data(problem, runs), "conventional").log_likelihood
    np.testing.assert_allclose(
        found, spec.but(actions=[{}]).log_likelihoods(runs, "conventional"), rtol=1e-12
    )


def test_data_that_no_candidate_can_produce_name_the_row():
    spec = random_spec(2, 3, confidence=1.0)
    spec = spec.but(actions=[*spec.actions, {"cost": 100.0}])
    readings, actions = spec.run(80, np.random.default_rng(0))
    actions[56] = len(spec.actions) - 1
    problem = spec.problem()
    with pytest.raises(fe.ImpossibleDataError, match="time 57"):
        fe.infer(problem, as_data(problem, [(readings, actions)]), "exact")


def test_robust_survives_a_perfect_experts_mistake():
    spec = random_spec(2, 3, confidence=1.0, noise=0.0)
    spec = spec.but(actions=[*spec.actions, {"cost": 100.0}])
    problem, runs = spec.problem(), untidy_runs(spec, np.random.default_rng(0))
    runs[0][1][2] = len(spec.actions) - 1
    data = as_data(problem, runs)
    result = fe.infer(problem, data)
    np.testing.assert_allclose(result.posterior, fe.infer(problem, data, "conventional").posterior, atol=1e-9)
    assert result.accounts.set_index("account").probability["protocol"] == pytest.approx(1)


@pytest.mark.parametrize("noise", [0.0, 0.01])
@pytest.mark.parametrize("discount", [0.5, 0.999])
def test_q_and_v_are_the_true_ones(discount, noise):
    spec = random_spec(5, 5, discount=discount, noise=noise)
    solution = fe.solve(spec.problem())
    for theta in spec.thetas:
        np.testing.assert_allclose(solution.q(theta), spec.q(theta).T, rtol=0, atol=1e-6)
        np.testing.assert_allclose(solution.values(theta), spec.q(theta).max(0), rtol=0, atol=1e-6)
        np.testing.assert_allclose(solution.policy(theta), spec.chances(spec.q(theta)).T, atol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_jumps_between_sweeps_leave_q_true_where_cycles_never_mix(seed):
    spec = random_spec(seed, 6, 1, discount=0.9999, noise=[0.0, 1e-5][seed // 4])
    solution = fe.solve(spec.problem())
    for theta in spec.thetas:
        np.testing.assert_allclose(solution.q(theta), spec.q(theta).T, rtol=1e-9, atol=1e-6)


def test_tolerance_stops_where_the_paper_does():
    spec = random_spec(4, 4, discount=0.95)
    solution = fe.solve(spec.problem(expert={"tolerance": 0.01}))
    for theta in spec.thetas:
        p, values, change = spec.transitions(theta), np.zeros(16), np.inf
        rewards = p @ (spec.states @ spec.reward) - spec.costs[:, None]
        while change >= 0.01:
            fresh = (rewards + 0.95 * p @ values).max(0)
            values, change = fresh, np.abs(fresh - values).max()
        np.testing.assert_allclose(solution.q(theta).T, rewards + 0.95 * p @ values, atol=1e-9)


@pytest.mark.parametrize(("cost", "share"), [(0.9e-6, 0.5), (1.1e-6, 0.0)])
def test_actions_tie_within_a_millionth_of_the_range(cost, share):
    spec = random_spec(2, 3, confidence=1.0)
    spec = spec.but(actions=[{}, {"cost": cost * np.abs(spec.reward).sum()}])
    np.testing.assert_array_equal(fe.solve(spec.problem()).policy()[:, 1], share)


def _exp_and_log(values, logs):
    for index in range(len(values)):
        at(values, index)[0], at(logs, index)[0] = to_log(at(values, index)[0]), exp(at(logs, index)[0])


def test_vector_exp_and_log_are_accurate_to_rounding():
    values, logs = allocate(500), allocate(500)
    given = np.append([0, 1, 5e-324, 1e-310], np.geomspace(1e-300, 1e3, 3996))
    exponents = np.append([-np.inf, 0], np.linspace(-707, 5, 3998))
    numbers(values)[:], numbers(logs)[:] = given.reshape(-1, 8), exponents.reshape(-1, 8)
    numba.njit(_exp_and_log)(values, logs)
    np.testing.assert_allclose(numbers(values).ravel()[1:], np.log(given[1:]), rtol=1e-15, atol=0)
    np.testing.assert_allclose(numbers(logs).ravel(), np.exp(exponents), rtol=1e-15, atol=0)
    assert numbers(values)[0, 0] == -np.inf
