"""Stated timings other than the paper's, against the dense reference."""

import numpy as np
import pytest

import fasteeinfer as fe
from helpers.reference import as_data, random_spec, untidy_runs
from helpers.searching import compare
from helpers.state_paths import assert_best_path, assert_states, expected_states, short_runs

OPEN = {"components": ["A", "B", "C"], "unknown": "all"}


@pytest.mark.parametrize(
    "changes", [{}, {"noise": 0.0, "policy": "softmax"}, {"inputs": (0,), "unknown": []}]
)
@pytest.mark.parametrize(("seed", "d"), [(0, 1), (1, 2), (1, 3), (3, 4), (5, 5)])
@pytest.mark.parametrize(("inertia", "substeps"), [(0.6, 1), (0.0, 2), (0.3, 3)])
def test_the_likelihoods_match_the_dense_reference(inertia, substeps, seed, d, changes):
    spec = random_spec(seed, d, min(d, 2) - (d > 3), inertia=inertia, substeps=substeps).but(**changes)
    problem, runs = spec.problem(), untidy_runs(spec, np.random.default_rng(seed), (6, 1, 3))
    for likelihood in ("conventional", "exact"):
        found = fe.infer(problem, as_data(problem, runs), likelihood).log_likelihood
        np.testing.assert_allclose(found, spec.log_likelihoods(runs, likelihood), rtol=0, atol=1e-7)


def test_lists_of_timings_are_unknowns_after_the_others():
    spec = random_spec(1, 3, 1)
    problem = spec.problem(network={"inertia": [0, 0.5], "substeps": [1, 2]})
    runs = untidy_runs(spec, np.random.default_rng(0))
    timed = [spec.but(inertia=inertia, substeps=substeps) for inertia in (0, 0.5) for substeps in (1, 2)]
    expected = np.transpose([each.log_likelihoods(runs, "exact") for each in timed]).ravel()
    np.testing.assert_allclose(fe.infer(problem, as_data(problem, runs), "exact").log_likelihood, expected)
    for candidate, each in enumerate(timed):
        np.testing.assert_allclose(problem.transition_matrix(3, candidate), each.transitions((-1,))[3])


def test_a_driver_lasts_through_a_step_and_is_then_drawn_afresh():
    network = {"components": ["D", "A"], "drivers": ["D"], "rules": {"A": "D"}, "noise": 0.0}
    matrix = fe.Problem(network=network | {"inertia": 0.5, "substeps": 2}).transition_matrix(0, 0)
    np.testing.assert_allclose(matrix[0b10], [0.125, 0.375, 0.125, 0.375])


def test_products_that_threads_share_match_the_dense_matrices():
    spec, rng = random_spec(3, 9, 1, inertia=0.3, substeps=2), np.random.default_rng(0)
    problem, readings, actions = spec.problem(), rng.normal(35, 15, (30, 9)), rng.integers(0, 4, 29)
    dense = spec.transitions(spec.thetas[2])
    np.testing.assert_allclose([problem.transition_matrix(a, 2) for a in range(4)], dense, atol=1e-15)
    belief, expected = np.exp(spec.log_initial()), 0.0
    for reading, action in zip(readings, [*actions, 0], strict=True):
        belief = belief * np.exp(spec.log_update(reading))
        expected += np.log(belief.sum())
        belief = belief / belief.sum() @ dense[action]
    found = fe.infer(
        problem, as_data(problem, [(readings, actions)]), "conventional", threads=2
    ).log_likelihood[2]
    assert found == pytest.approx(expected, abs=1e-8)


def test_states_and_path_match_every_path():
    spec = random_spec(1, 3, sd=20.0, inertia=0.5)
    problem, runs = spec.problem(), short_runs(spec, 1)
    states = fe.infer(problem, as_data(problem, runs), "conventional").states([spec.truth])
    assert_states(states, expected_states(spec, spec.truth, runs, False))
    assert_best_path(spec, spec.truth, runs[0], False, states.path.loc[states.path.index[0][0]])


def test_simulated_steps_follow_the_dense_matrices():
    spec = random_spec(1, 3, sd=0.01, inertia=0.4)
    data = fe.simulate(spec.problem(expert=None), steps=200_000, seed=0)
    states, counts = (data.values[1:] > 35) @ [4, 2, 1], np.zeros((4, 8, 8))
    np.add.at(counts, (data.actions[1:-1], states[:-1], states[1:]), 1)
    expected = counts.sum(2, keepdims=True) * spec.transitions(spec.truth)
    assert counts.sum(2).min() > 100
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected)).all()


def test_sampled_marginals_match_the_exhaustive_ones():
    spec = random_spec(1, 3, 7, inertia=0.5)
    problem = spec.problem(expert=None)
    compare(problem, as_data(problem, untidy_runs(spec, np.random.default_rng(0), (30, 20))), iterations=1500)


def test_what_inertia_cannot_go_with_is_refused():
    wide = fe.Problem(network={"components": [f"g{i}" for i in range(15)], "inertia": 0.5})
    with pytest.raises(ValueError, match="14 components"):
        fe.infer(wide, fe.Data.from_arrays(wide, np.eye(15)), search="exhaustive")
    with pytest.raises(ValueError, match="inertia"):
        fe.Problem(network=OPEN | {"inertia": 1})
