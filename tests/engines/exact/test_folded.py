"""Networks whose states do not lump go one at a time, with eight states in the lanes."""

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.engines.exact import boolean_compiler, cache, filtering, folded_program
from fasteeinfer.engines.exact.boolean_compiler import BooleanCompiler
from helpers.reference import as_data, random_spec, untidy_runs


@pytest.fixture
def fold(monkeypatch):
    def from_now_on():
        monkeypatch.setattr(boolean_compiler, "FOLDED_FROM", 5)
        monkeypatch.setattr(boolean_compiler, "FOLDED_SHARE", 0)

    return from_now_on


@pytest.mark.parametrize("likelihood", ["conventional", "paper", "exact"])
@pytest.mark.parametrize(
    "seed, d, changes",
    [(1, 5, {}), (2, 6, {}), (3, 6, {"policy": "softmax", "confidence": 2.0}), (5, 7, {"inputs": (0, 6)})],
)
def test_likelihoods_match_the_dense_reference(fold, seed, d, changes, likelihood):
    fold()
    spec = random_spec(seed, d, **changes).but(unknown=[(1, 2)])
    problem, runs = spec.problem(), untidy_runs(spec, np.random.default_rng(seed))
    assert BooleanCompiler(problem).folds
    found = fe.infer(problem, as_data(problem, runs), likelihood).log_likelihood
    np.testing.assert_allclose(found, spec.log_likelihoods(runs, likelihood), rtol=1e-10)


@pytest.mark.parametrize("confidence", [0.75, None])
def test_everything_that_follows_from_a_result_matches_the_diagrams(fold, confidence):
    spec = random_spec(3, 6)
    runs = [spec.run(30, np.random.default_rng(0))]

    def answers():
        problem = spec.but(confidence=confidence).problem()
        result = fe.infer(problem, as_data(problem, runs))
        states = result.states()
        values = result.next_action(samples=2).actions.value
        return result.posterior, result.accounts.probability, states.filtered, states.smoothed, values

    expected = answers()
    fold()
    for found, wanted in zip(answers(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-8)


def test_tiles_and_threads_leave_the_answer_alone(fold, monkeypatch):
    spec = random_spec(7, 14, 1)
    problem = spec.problem()
    data = fe.simulate(problem, 10, seed=0)
    expected = fe.infer(problem, data, "exact").log_likelihood
    fold()
    monkeypatch.setattr(folded_program, "SMALL_TILE", 4)
    monkeypatch.setattr(folded_program, "LARGE_TILE", 6)
    for module in (filtering, cache):
        monkeypatch.setattr(module, "WORK_PER_THREAD", 0)
    one, two = (fe.infer(spec.problem(), data, "exact", threads=count).log_likelihood for count in (1, 2))
    np.testing.assert_allclose(one, expected, rtol=1e-11)
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize("d, reach, folds", [(22, 1, True), (22, 2, False), (12, 1, False)])
def test_only_large_networks_that_do_not_lump_are_folded(d, reach, folds):
    names = [f"g{index}" for index in range(d)]
    edges = [
        {"source": names[index - back - 1], "target": name, "weight": 1}
        for index, name in enumerate(names)
        for back in range(reach)
    ]
    problem = fe.Problem(
        network={"components": names, "noise": 0.02, "edges": edges},
        observation={"baseline": 20, "shift": 30, "sd": 10},
    )
    assert BooleanCompiler(problem).folds == folds
