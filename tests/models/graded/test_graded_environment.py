"""The compiled course under holds, against the NumPy steps that `simulate` takes."""

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.core.environment import Scenarios


def test_holds_that_share_their_noise_follow_the_simulated_course():
    weights = {"A": {"C": -1}, "B": {"A": 1.5, "D": 1}, "C": {"B": 1}, "E": {"A": 1}}  # E cannot affect C
    problem = fe.Problem(
        network={"components": list("ABCDE"), "dynamics": "graded", "weights": weights},
        actions={"none": {}, "block": {"off": ["A"]}, "dose": {"affects": ["B"]}},
    )
    environment = problem.environment((), None)
    dynamics, actions = environment.parameters.dynamics, np.array([0, 1, 2, -1, 2], np.int32)
    dynamics.forms[1, 0] += dynamics.curves.shapes  # through the relay
    holds = np.random.default_rng(0).integers(-1, [4, 6], (200, 2), np.int32)
    holds[:, 1] += 4 * (holds[:, 1] >= 0)
    scenarios = Scenarios(actions, holds, np.array([2, 1], np.int32))
    found = environment.mean_levels(scenarios, 1, np.random.default_rng(1), None, None)[0]

    rng = np.random.default_rng(1)
    start, held = environment.start(1, rng)[0], np.full((len(holds), 5), np.nan)
    for case, codes in zip(held, holds, strict=True):
        case[codes[codes >= 0] // 2] = 2 * (codes[codes >= 0] % 2) - 1
    course = [np.where(np.isnan(np.tile(held, 2)), start[:2].ravel(), np.tile(held, 2))]
    for action in actions:
        now_held = np.where(np.isnan(held), environment.held[action], held)
        course.append(dynamics.step(course[-1], start[2 + action], now_held, environment.shocks(1, rng)))
    expected = environment.parameters.scale.values(np.stack(course, 1)[..., :5])
    assert found == pytest.approx(expected[..., [2, 1]])
