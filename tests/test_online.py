"""Solving once, and taking data a step at a time."""

import numpy as np
import pytest
from reference import as_data, random_spec, untidy_runs

import fasteeinfer as fe


def feed(online, run, **design):
    readings, actions = run
    online.start(readings[0], **design)
    for action, reading in zip(actions, [*readings[1:], None], strict=False):
        online.update("?" if action is None else action, reading)


@pytest.mark.parametrize("likelihood", ["conventional", "paper", "exact", "robust"])
@pytest.mark.parametrize(
    "changes",
    [{}, {"confidence": None}, {"policy": "softmax", "confidence": 2.0}, {"noise": 0.0, "sd": 0.5}],
    ids=str,
)
def test_online_equals_batch(changes, likelihood):
    runs = untidy_runs(random_spec(3), np.random.default_rng(0), (9, 1, 5, 4))
    problem = random_spec(3, **changes).problem(conditions={"ko": {"off": ["n1"]}})
    experimenters, conditions = ["A", "B", "A", "B"], [None, "ko", "ko", "ko"]
    online = fe.solve(problem).online(likelihood)
    for run, experimenter, condition in zip(runs, experimenters, conditions, strict=True):
        feed(online, run, experimenter=experimenter, condition=condition)
    batch = fe.infer(
        problem, as_data(problem, runs, experimenters=experimenters, conditions=conditions), likelihood
    )
    np.testing.assert_allclose(online.log_likelihood, batch.log_likelihood, rtol=1e-12, atol=1e-8)
    np.testing.assert_allclose(online.result().edges.probability, batch.edges.probability, atol=1e-9)


def test_online_equals_batch_where_beliefs_are_restricted():
    spec, rng = random_spec(2, 13, 3), np.random.default_rng(0)
    problem, run = spec.problem(), (rng.normal(35, 15, (6, 13)), [0, 1, 2, 0, 0])
    online = fe.solve(problem).online()
    feed(online, run)
    batch = fe.infer(problem, as_data(problem, [run]))
    assert not batch.job.believed.complete
    np.testing.assert_allclose(online.posterior, batch.posterior, atol=1e-9)


def test_before_any_data_the_posterior_is_the_prior():
    np.testing.assert_allclose(fe.solve(fe.load_problem("p53")).online().posterior, 1 / 243)


@pytest.mark.parametrize(
    ("action", "measurement", "message"),
    [
        ("dose", [1] * 4, "not one of them"),
        (0, [1, 2], "a number for each"),
        (0, {"atm": 1}, "ATM"),
        (0, [np.inf] * 4, "finite"),
    ],
)
def test_a_bad_update_is_refused_and_changes_nothing(action, measurement, message):
    online = fe.solve(fe.load_problem("p53")).online("exact")
    online.update(0, {"ATM": 50, "p53": 20})
    before = online.log_likelihood
    with pytest.raises(fe.InputError, match=message):
        online.update(action, measurement)
    np.testing.assert_array_equal(online.log_likelihood, before)
    assert len(online.data) == 2


@pytest.mark.parametrize("likelihood", ["exact", "robust"])
def test_a_saved_solution_scores_data_without_solving_again(tmp_path, monkeypatch, likelihood):
    spec = random_spec(5, 5, 3, policy="softmax", confidence=3.0)
    problem = spec.problem()
    data = as_data(problem, [spec.run(20, np.random.default_rng(0))])
    expected = fe.infer(problem, data, likelihood).log_likelihood
    fe.solve(problem).save(tmp_path / "solution.json")
    monkeypatch.setattr("fasteeinfer.engine.bank.solve_chunk", None)
    solution = fe.load_solution(tmp_path / "solution.json")
    np.testing.assert_allclose(solution.infer(data, likelihood).log_likelihood, expected, atol=1e-9)
    np.testing.assert_allclose(solution.q(), spec.q(spec.truth).T, atol=1e-9)
