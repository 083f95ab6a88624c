"""The soft Bellman expert, against plain value iteration."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import logsumexp, softmax

import fasteeinfer as fe
from fasteeinfer.engines.shared.tabular_solver import PolicyIteration
from fasteeinfer.models.tabular.transitions import MoveList
from helpers import decisions
from helpers.reference import random_spec

SPEC = random_spec(1, d=3, unknowns=1, policy="logit", confidence=1.7)


def dense(problem, candidate):
    moves = np.array([problem.transition_matrix(action, candidate) for action in problem.action_names])
    return moves, problem.expert.goals[0].reward


def test_a_network_has_the_soft_values_at_any_confidence():
    solution, table = fe.solve(SPEC.problem()), SPEC.problem().to_tabular()
    for candidate in range(3):
        q, other = (decisions.q_values(*dense(table, candidate), SPEC.discount, eta) for eta in (1.7, 0.3))
        np.testing.assert_allclose(solution.q(candidate), q.T, atol=1e-9)
        np.testing.assert_allclose(solution.values(candidate), logsumexp(1.7 * q, 0) / 1.7, atol=1e-9)
        np.testing.assert_allclose(solution.policy(candidate, confidence=0.3), softmax(0.3 * other, 0).T)


@pytest.mark.parametrize("likelihood", ["exact", "robust"])
def test_each_experimenter_plans_with_their_own_confidence(likelihood):
    problem, etas = SPEC.problem(), {"A": 0.4, "B": 3.0}
    data = fe.simulate(problem, 20, 2, experimenters=list(etas))
    account = "observer" if likelihood == "robust" else None

    def score(confidence, some):
        changed = problem.replace(expert={"confidence": confidence})
        return fe.infer(changed, some, likelihood, account=account).log_likelihood

    apart = [score(eta, data.select([index])) for index, eta in enumerate(etas.values())]
    np.testing.assert_allclose(score(etas, data), sum(apart))


def test_an_unknown_confidence_is_integrated_over_experts_who_plan_with_it():
    problem = SPEC.problem()
    data, span = fe.simulate(problem, 40, confidence=0.8), problem.expert.goals[0].reward_range
    points, weights = np.polynomial.legendre.leggauss(40)
    curves = [
        fe.infer(problem.replace(expert={"confidence": eta}), data, "exact").log_likelihood
        for eta in (np.expm1((points + 1) / 2 * np.log(1001)) / span).tolist()
    ]
    result = fe.infer(problem.replace(expert={"confidence": None}), data, "exact")
    np.testing.assert_allclose(result.log_likelihood, logsumexp(curves, 0, weights[:, None] / 2), atol=5e-3)
    assert np.isfinite(result.states().smoothed.select_dtypes("number").to_numpy()).all()


def test_a_cycle_that_never_mixes_is_solved_at_a_high_discount():
    moves, reward = np.array([np.roll(np.eye(40), 1, 1), np.roll(np.eye(40), 2, 1)]), np.arange(40.0) % 7
    expert = {"reward": reward, "discount": 0.9999, "policy": "logit", "confidence": 2}
    q = fe.solve(fe.TabularProblem(moves, expert=expert)).q().T
    np.testing.assert_allclose(q, moves @ (reward + 0.9999 * logsumexp(2 * q, 0) / 2), rtol=1e-12)


@pytest.mark.parametrize("reach", [2, 400])
@pytest.mark.parametrize("softness", [0.0, 0.5])
def test_large_sparse_models_are_solved_whether_or_not_they_mix(reach, softness):
    rng, rows = np.random.default_rng(0), np.arange(800).repeat(3)
    table = sparse.csr_array((np.full(2400, 1 / 3), (rows, (rows + rng.integers(reach, size=2400)) % 400)))
    moves, rewards = table.tocoo(), rng.random((2, 400))
    solved = PolicyIteration(MoveList(moves.row, moves.col.astype(np.intp), moves.data), 2, 400).solve(
        rewards, 0.999, softness
    )
    q = solved.q + solved.level
    values = softness * logsumexp(q / softness, 0) if softness else q.max(0)
    np.testing.assert_allclose(q, rewards + 0.999 * (table @ values).reshape(2, -1), rtol=1e-11)
