"""One step of Newton's method on a tabular model's Bellman equation, which is policy iteration."""

import math
from typing import NamedTuple

from fasteeinfer.utils import Floats, Indices

from .lanes import WIDTH, LaneArray, at, doubles_of
from .launch import Kernel
from .policy import EPSILON_GREEDY, SOFTMAX, choose, soft_larger


class Linearised(NamedTuple):
    """The equation at some values. Eight neighbouring states share a vector."""

    q: LaneArray  # [action, group]
    policy: LaneArray  # [action, group]: the derivative of a state's value with respect to its Q
    residual: LaneArray  # [group]: the values after one sweep, less those before
    jacobian: Floats  # [state, next state], or empty: I - discount x the policy's transitions


@Kernel
def linearise(
    starts: Indices,
    columns: Indices,
    probabilities: Floats,
    rewards: Floats,
    discount: float,
    softness: float,
    values: Floats,
    out: Linearised,
) -> tuple[float, float, float]:
    """From sparse rows [action and state]. Returns the least and greatest residual, and the values' size."""
    actions, states = rewards.shape
    groups = len(out.residual)
    q = doubles_of(at(out.q, 0))
    policy = doubles_of(at(out.policy, 0))
    residual = doubles_of(at(out.residual, 0))
    for action in range(actions):
        for state in range(states):
            row = action * states + state
            expected = 0.0
            for entry in range(starts[row], starts[row + 1]):
                expected += probabilities[entry] * values[columns[entry]]
            q[action * groups * WIDTH + state] = rewards[action, state] + discount * expected
    rule, confidence = (SOFTMAX, 1 / softness) if softness > 0 else (EPSILON_GREEDY, 1.0)
    for group in range(groups):
        by_action = at(out.q, group)
        best = by_action[0]
        for action in range(1, actions):
            best = soft_larger(best, by_action[action * groups], softness)
        at(out.residual, group)[0] = best
        choose(by_action, groups, actions, rule, confidence, 0.0, at(out.policy, group))
    low = math.inf
    high = -math.inf
    size = 0.0
    for state in range(states):
        size = max(size, abs(residual[state]), abs(values[state]))
        residual[state] -= values[state]
        low = min(low, residual[state])
        high = max(high, residual[state])
    for state in range(len(out.jacobian)):
        for column in range(states):
            out.jacobian[state, column] = 0.0
        out.jacobian[state, state] = 1.0
        out.jacobian[state, 0] += discount  # see `PolicyIteration`
        for action in range(actions):
            row = action * states + state
            weight = discount * policy[action * groups * WIDTH + state]
            for entry in range(starts[row], starts[row + 1]):
                out.jacobian[state, columns[entry]] -= weight * probabilities[entry]
    return low, high, size


@Kernel
def solve_linear(matrix: Floats, right: Floats) -> Floats:
    """Gaussian elimination that skips zeros, which on a small chain is several times quicker than LAPACK.

    It overwrites both arguments. A Jacobian's leading minors are all positive, so it needs no pivoting.
    """
    n = len(right)
    for pivot in range(n):
        source = at(matrix, pivot * (n + 1))
        length = n - pivot
        while length > 1 and source[length - 1] == 0:
            length -= 1
        inverse = 1 / source[0]
        for row in range(pivot + 1, n):
            target = at(matrix, row * n + pivot)
            if target[0] != 0:
                factor = target[0] * inverse
                right[row] -= factor * right[pivot]
                for column in range(1, length):
                    target[column] -= factor * source[column]
    for pivot in range(n - 1, -1, -1):
        right[pivot] /= matrix[pivot, pivot]
        for row in range(pivot):
            right[row] -= matrix[row, pivot] * right[pivot]
    return right
