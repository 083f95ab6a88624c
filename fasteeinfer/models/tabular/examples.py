"""The paper's two general HMMs."""

from itertools import product

import numpy as np

from fasteeinfer.utils import Floats, InputError

from .emissions import Categorical
from .problem import TabularProblem

HALF = 1 / 2
THIRD = 1 / 3
# The paper's text gives only the transitions out of x1. These others, as [action][state], are a
# reconstruction: its stated policy needs x2 and x3 to be worth the same and to be best left by a1.
FROM_OTHER_STATES = [
    [(THIRD, 0, THIRD, THIRD), (THIRD, THIRD, 0, THIRD), (HALF, 0, 0, HALF)],
    [(HALF, 0, HALF, 0), (HALF, HALF, 0, 0), (HALF, 0, 0, HALF)],
    [(HALF, HALF, 0, 0), (HALF, 0, HALF, 0), (HALF, 0, 0, HALF)],
]


def illustrative() -> TabularProblem:
    """Equation (11): two models that only the expert's actions tell apart."""

    def transitions(theta: int) -> Floats:
        return np.eye(2)[[[int(theta * state > 0) ^ action for state in (0, 1)] for action in (0, 1)]]

    expert = {"reward": [0, 1], "confidence": 1}
    return TabularProblem(
        transitions, initial=[1, 0], theta=[1, -1], truth=1, expert=expert, name="illustrative"
    )


def benchmark(error: float = 0.25, confidence: float | None = 0.75) -> TabularProblem:
    """The 343 models of equations (32) to (34), with the measurement noise e and the confidence q."""
    if not 0 <= error <= 1:
        raise InputError(f"benchmark: the error is a probability, so it cannot be {error}")

    def transitions(theta: dict[str, tuple[float, ...]]) -> Floats:
        return np.concatenate([[[(0, *row)] for row in theta.values()], FROM_OTHER_STATES], 1)

    rows = [row for row in product((0.0, THIRD, HALF, 1.0), repeat=3) if abs(sum(row) - 1) < 1e-9]
    states = "x1", "x2", "x3", "x4"
    return TabularProblem(
        transitions,
        Categorical(np.where(np.eye(4), 1 - error, error / 3), symbols=states) if error else None,
        theta={"r1": rows, "r2": rows, "r3": rows},
        truth={"r1": (HALF, 0, HALF), "r2": (THIRD, THIRD, THIRD), "r3": (0, HALF, HALF)},
        actions=("a1", "a2", "a3"),
        states=states,
        expert={"reward": [-1, -1, -1, 4], "discount": 0.95, "confidence": confidence},
        name="benchmark",
    )
