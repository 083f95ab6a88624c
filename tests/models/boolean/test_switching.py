"""Inputs that the readings show to change."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.models.boolean.drivers import log_likelihoods

PROBLEM = fe.Problem(
    network={
        "components": ["U", "V", "A", "B"],
        "inputs": ["U", "V"],
        "rules": {"A": "U", "B": "V & !A"},
        "edges": [{"source": "U", "target": "A", "weight": 1, "unknown": True}],
        "noise": 0.02,
    },
    actions={"none": {}, "turn": {"flip": ["U"]}},
    observation={"baseline": 0, "shift": 1, "sd": 0.3},
    data={"unmeasured": ["V"]},
)


def test_the_likelihood_is_the_sum_over_paths():
    log_odds, fresh = np.random.default_rng(0).normal(0, 3, 7), np.isin(range(7), [0, 4])
    paths, rates = np.array(list(product([0, 1], repeat=7))), np.array([0, 0.01, 0.3])
    for rate, found in zip(rates, log_likelihoods(log_odds, fresh, rates), strict=True):
        steps = np.where(fresh, 0.5, np.where(np.diff(paths, prepend=0), rate, 1 - rate))
        assert found == pytest.approx(np.log(steps.prod(1) @ np.exp(paths @ log_odds)))


def test_inputs_that_change_by_themselves_may_switch():
    truth = PROBLEM.replace(network={"switching": {"U": 0.05, "V": 0.05}})
    result = fe.infer(PROBLEM, fe.simulate(truth, 50, 6, account="protocol", protocol=[0]))
    assert result.problem.flip_probabilities(0.0)[:2] == pytest.approx(0.05, rel=0.5)
    assert "inputs changing" in " ".join(result.notes)


def test_actions_and_wild_readings_are_no_sign_of_that():
    data = fe.simulate(PROBLEM, 50, 6, account="protocol", protocol=[0] * 9 + [1])
    values = data.values.copy()
    values[[5, 77], 0] = 9
    assert not fe.infer(PROBLEM, replace(data, values=values)).problem.flip_probabilities(0.0).any()


def test_a_problem_that_states_everything_is_taken_at_its_word():
    truth = PROBLEM.replace(network={"switching": {"U": 0.05}})
    data = fe.simulate(truth, 50, 6, account="protocol", protocol=[0])
    assert not fe.infer(PROBLEM.replace(network={"inertia": 0}), data).problem.flip_probabilities(0.0).any()


@pytest.mark.parametrize("seed", range(3))
def test_readings_that_are_noisier_than_they_seem_are_no_sign_of_that(seed):
    errors = {"model": "bernoulli", "false_positive": 0.27, "false_negative": 0.27}
    problem = PROBLEM.replace(observation=None).replace(observation={"model": "bernoulli"})
    data = fe.simulate(problem.replace(observation=errors), 50, 10, seed, account="protocol", protocol=[0])
    assert problem.adapted_to(data)[0] is problem
