"""Solving once, and taking data a step at a time."""

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.tabular import Categorical
from helpers.reference import as_data, random_spec, untidy_runs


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
    monkeypatch.setattr("fasteeinfer.engines.exact.cache.sweep", None)
    solution = fe.load_solution(tmp_path / "solution.json")
    np.testing.assert_allclose(solution.infer(data, likelihood).log_likelihood, expected, atol=1e-9)
    np.testing.assert_allclose(solution.q(), spec.q(spec.truth).T, atol=1e-9)


def test_a_problem_with_no_unknowns_has_one_score():
    p53 = fe.load_problem("p53")
    known = p53.fix([unknown.name for unknown in p53.unknowns])
    online = fe.solve(known).online()
    online.update(0, [50, 20, 20, 50])
    np.testing.assert_allclose(online.log_likelihood, fe.infer(known, online.data).log_likelihood)
    assert (fe.study(known, runs=2, steps=[3]).true_rate == 1).all()


@pytest.mark.parametrize("reading", ["1", ["1"], {"y": "1"}, np.array(["1"]), 0])
def test_a_text_is_a_symbol_however_it_is_passed(reading):
    problem = fe.TabularProblem(np.eye(2), Categorical([[0.9, 0.1], [0.7, 0.3]], symbols=["1", "0"]))
    online = fe.solve(problem).online()
    online.update(None, reading)
    np.testing.assert_allclose(online.log_likelihood, np.log(0.8))


def test_the_first_measurement_decides_whether_there_are_depths():
    problem = fe.load_problem("p53").replace(observation={"model": "poisson", "baseline": 2, "sd": None})
    online = fe.solve(problem).online("exact")
    online.update(0)
    online.update(1, [60, 3, 5, 70], depth=2)
    with pytest.raises(fe.InputError, match="depth with every measurement"):
        online.update(0, [30, 1, 2, 30])
    data = fe.Data.from_arrays(problem, online.data.values, [0, 1], depth=[1, 1, 2])
    np.testing.assert_allclose(online.log_likelihood, fe.infer(problem, data, "exact").log_likelihood)
    np.testing.assert_array_equal(online.data.depth, data.depth)


def test_options_of_the_wrong_kind_are_refused_and_change_nothing():
    solution = fe.solve(fe.load_problem("p53"))
    online = solution.online("exact")
    for message, call in {
        "True or False": lambda: online.update(0, chosen="no"),
        "a depth must be": lambda: online.update(0, depth="deep"),
        "is a name": lambda: online.start(experimenter=1),
        "goals run from": lambda: solution.q(goal="first"),
        "out of range": lambda: solution.policy(confidence="high"),
    }.items():
        with pytest.raises(fe.InputError, match=message):
            call()
    assert repr(online).endswith(" 0 rows>")
