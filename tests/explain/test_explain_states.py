"""Hidden states, against a table of every state path."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

import fasteeinfer as fe
from fasteeinfer.engines.exact import filtering
from fasteeinfer.tabular import Gaussian
from helpers.reference import as_data, log, random_spec
from helpers.state_paths import (
    assert_best_path,
    assert_states,
    expected_states,
    marginal,
    path_tables,
    short_runs,
)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("likelihood", ["conventional", "exact"])
def test_states_and_path_match_every_path(seed, likelihood):
    spec = random_spec(seed, 3, sd=20.0, **({"policy": "softmax", "confidence": 2.0} if seed > 1 else {}))
    problem, runs, sees = spec.problem(), short_runs(spec, seed), likelihood == "exact"
    result = fe.infer(problem, as_data(problem, runs), likelihood)
    each = np.array([expected_states(spec, theta, runs, sees) for theta in spec.thetas])
    states = result.states([spec.truth])
    assert_states(states, each[spec.thetas.index(spec.truth)])
    for name, run in zip(result.data.trajectories, runs, strict=True):
        assert_best_path(spec, spec.truth, run, sees, states.path.loc[name])
    averaged = np.tensordot(result.posterior, each, 1)
    assert_states(result.states(spec.thetas), averaged)
    np.testing.assert_allclose(result.states().smoothed, averaged[1], atol=1e-5)


def test_tied_paths_are_not_mixed():
    spec = random_spec(2, 3)
    run = np.full((5, 3), np.nan), [0, 1, 0, 2]
    result = fe.infer(spec.problem(), as_data(spec.problem(), [run]), "conventional")
    assert_best_path(spec, spec.truth, run, False, result.states([spec.truth]).path)


@pytest.mark.parametrize("changes", [{"noise": 0.0}, {"noise": 0.0, "confidence": 1.0}, {"inputs": (0,)}])
def test_far_outliers_lose_no_state(changes):
    spec = random_spec(4, 3, **changes).but(unknown=[(1, 0), (2, 2)])
    run = spec.run(4, np.random.default_rng(0))
    run[0][1], run[0][3] = 10_000.0, -10_001.0
    states = fe.infer(spec.problem(), as_data(spec.problem(), [run]), "exact").states([spec.truth])
    assert_states(states, expected_states(spec, spec.truth, [run], True))
    assert_best_path(spec, spec.truth, run, True, states.path)


def test_labels_and_conditions():
    spec = random_spec(0, 3, sd=25.0)
    problem = spec.problem(conditions={"out": {"off": ["n1"], "initial": {"n0": 0.9}}})
    held = spec.but(initial={0: 0.9, 1: 0.0}, actions=[{**action, "off": [1]} for action in spec.actions])
    runs, labels = [spec.run(3, np.random.default_rng(seed)) for seed in (0, 1)], np.full((4, 3), -1)
    labels[2, 0] = 1
    data = as_data(problem, runs, conditions=[None, "out"], labels=[labels, labels])
    parts = [
        expected_states(each, spec.truth, [run], True, labels=labels)
        for each, run in zip((spec, held), runs, strict=True)
    ]
    assert_states(fe.infer(problem, data, "exact").states([spec.truth]), np.hstack(parts))


def test_each_experimenter_is_read_under_their_own_account():
    spec = random_spec(1, 3, sd=25.0)
    problem, runs = spec.problem(), [spec.run(3, np.random.default_rng(seed)) for seed in range(3)]
    accounts = {"a": "expert", "b": "protocol", "c": "observer"}
    result = fe.infer(problem, as_data(problem, runs, experimenters=list(accounts)), account=accounts)
    states = result.states([spec.truth])
    assert states.accounts == accounts
    parts = [expected_states(spec, spec.truth, [run], run is runs[0]) for run in runs]
    assert_states(states, np.hstack(parts))


def test_a_biased_expert_is_read_through_their_belief():
    spec = random_spec(0, 3)
    policies = {theta: spec.chances(spec.q(theta)) for theta in spec.thetas}
    belief = max(policies, key=lambda theta: np.abs(policies[theta] - policies[spec.truth]).sum())
    rng = np.random.default_rng(0)
    runs = [spec.run(2, rng, belief=belief) for _ in range(100)]
    states = fe.infer(spec.problem(), as_data(spec.problem(), runs)).states([spec.truth])
    assert states.accounts == {None: "biased"}
    assert_states(states, expected_states(spec, spec.truth, runs, True, belief=belief))


def test_stretches_join_up(monkeypatch):
    problem = fe.load_problem("gut")
    result = fe.infer(problem, fe.simulate(problem, 30, 3, seed=0), "exact")
    whole = result.states()
    expected, path = [whole.filtered, whole.smoothed], whole.path
    monkeypatch.setattr(filtering, "SCRATCH", 1)
    assert_states(result.states(), expected)
    assert result.states().path.equals(path)


@pytest.mark.parametrize("size", [3, 21])
def test_general_models(size):
    rng = np.random.default_rng(size)
    p, initial = rng.dirichlet(np.ones(size), (3, 2, size)), rng.dirichlet(np.ones(size))
    means = rng.normal(size=(3, size, 1))
    problem = fe.TabularProblem(p, Gaussian(means, 0.7), initial, actions=["u", "v"])
    values = np.array([[0.3], [np.nan], [-1.0], [0.8]])
    result = fe.infer(problem, fe.Data.from_arrays(problem, values, ["v", "?", "u"]))
    smoothed = np.zeros((4, size))
    for index, weight in enumerate(result.posterior):
        updates = np.nan_to_num(norm.logpdf(values, means[index].T, 0.7))
        model = log(initial), log(p[index]), np.zeros((2, size)), updates, [1, None, 0]
        smoothed += weight * np.array([marginal(path_tables(*model)[1], row) for row in range(4)])
        best = path_tables(*model, np.max)[1]
        path = result.states([index]).path.state.astype(int)
        assert tuple(path) == np.unravel_index(best.argmax(), best.shape)
    np.testing.assert_allclose(result.states().smoothed, smoothed, atol=1e-9)


def test_one_large_matrix_agrees_with_its_network():
    spec = random_spec(3, 9, 1, sd=20.0)
    problem = spec.problem()
    data = fe.simulate(problem, 6, seed=0)
    network, table = (fe.infer(each, data, "exact").states() for each in (problem, problem.to_tabular()))
    np.testing.assert_allclose(table.smoothed.to_numpy() @ spec.states, network.smoothed, atol=1e-8)


def test_twenty_components_agree_with_their_independent_parts():
    def rings(names):
        edges = [
            {"source": f"{name}{i}", "target": f"{name}{(i + 1) % 4}", "weight": 1}
            for name in names
            for i in (0, 2)
        ]
        network = {"components": [f"{n}{i}" for n in names for i in range(4)], "edges": edges, "noise": 0.1}
        return fe.Problem(
            network=network | {"inertia": 0}, observation={"baseline": 20, "shift": 30, "sd": 20}
        )

    data = fe.simulate(rings("abcde"), 5, seed=0)
    whole = fe.infer(rings("abcde"), data).states()
    for first, name in zip(range(0, 20, 4), "abcde", strict=True):
        own = replace(data, columns=data.columns[first : first + 4], values=data.values[:, first : first + 4])
        part = fe.infer(rings(name), own).states()
        np.testing.assert_allclose(whole.smoothed[list(own.columns)], part.smoothed, atol=1e-9)
        assert whole.path[list(own.columns)][1:].equals(part.path[1:])


def test_bad_candidates_are_refused():
    spec = random_spec(0, 3)
    result = fe.infer(spec.problem(), fe.simulate(spec.problem(), 5), "conventional")
    for candidates in ([], 3, {"n0->n1": 1}):
        with pytest.raises(fe.InputError, match="a list of one or more"):
            result.states(candidates)
