"""One tabular model's Q and its derivative, by policy iteration, at a cost that ignores the discount."""

from typing import NamedTuple

import numpy as np

from fasteeinfer.kernels import policy
from fasteeinfer.kernels.lanes import WIDTH, allocate, numbers
from fasteeinfer.kernels.newton import Linearised, linearise, solve_linear
from fasteeinfer.utils.logspace import Floats, Indices
from fasteeinfer.utils.resources import require_memory

PRECISION = 1e-13  # of the residual's spread, relative to the values
# A sparse factorisation pays only above the one and below the other.
DENSE_STATES = 300
DENSE_SHARE = 0.05
SMALL_ROW = 12  # with no more transitions from a state than this, skipping zeros beats LAPACK
KRYLOV_STEPS = 100


class MoveList(NamedTuple):
    """The transitions above 0, row by row. A row is action x states + state."""

    rows: Indices
    columns: Indices
    probabilities: Floats


class SolvedQ(NamedTuple):
    """Q is `q + level`. The level is kept apart, since near a discount of 1 it would swamp the gaps."""

    q: Floats  # [action, state]
    level: float
    values: Floats  # [state], less a constant
    policy: Floats  # [action, state]: the derivative of a state's value with respect to its Q
    discount: float


class PolicyIteration:
    """Newton's method on the Bellman equation, hard or soft.

    The Jacobian I - discount x P is nearly singular along a constant, which changes no action gap. Adding the
    discount to its first column removes that direction, and changes each step by a constant only.
    """

    def __init__(self, moves: MoveList, actions: int, states: int) -> None:
        self.moves = moves = MoveList(
            moves.rows, np.ascontiguousarray(moves.columns, np.int64), moves.probabilities
        )
        self.shape = actions, states
        self._starts = moves.rows.searchsorted(np.arange(actions * states + 1))
        self._dense = states <= DENSE_STATES or len(moves.rows) > DENSE_SHARE * actions * states**2
        self._small = len(moves.rows) <= SMALL_ROW * actions * states and states <= DENSE_STATES
        groups = -(-states // WIDTH)
        size = states if self._dense else 0
        require_memory(8 * size**2, f"Solving for {states:,} states")
        lanes = allocate(actions, groups), allocate(actions, groups), allocate(groups)
        self._out = Linearised(*lanes, np.empty((size, size)))
        self._q, self._policy, self._residual = (
            numbers(part).reshape(*part.shape[:-1], -1)[..., :states] for part in lanes
        )
        self._mixes_quickly = True

    def expected(self, reward: Floats) -> Floats:
        """[action, state], of a reward that broadcasts to [action, state, next state]."""
        if reward.shape[2] == 1:
            return np.zeros(self.shape) + reward[..., 0]
        return self._by_row(self.moves.probabilities * self.on_moves(reward))

    def on_moves(self, table: Floats) -> Floats:
        """[move], from a table that broadcasts to [action, state, next state]."""
        whole = np.broadcast_to(table, (*self.shape, self.shape[1]))
        return np.asarray(whole[*np.divmod(self.moves.rows, self.shape[1]), self.moves.columns])

    def ahead(self, values: Floats) -> Floats:
        """[action, state]: the expected value of the next state."""
        return self._by_row(self.moves.probabilities * values[self.moves.columns])

    def _by_row(self, by_move: Floats) -> Floats:
        return np.add.reduceat(by_move, self._starts[:-1]).reshape(self.shape)

    def solve(
        self, rewards: Floats, discount: float, softness: float, start: Floats | None = None
    ) -> SolvedQ:
        """For expected rewards [action, state]. `start` is the values of a similar problem."""
        values = np.zeros(self.shape[1]) if start is None else start
        equation = self._starts, self.moves.columns, self.moves.probabilities, rewards, discount, softness
        for _ in range(100 + 2 * self.shape[1]):  # good news may travel only one state in each step
            low, high, size = linearise("plain", *equation, values, self._out)
            if high - low <= PRECISION * max(size, softness):
                level = (low + high) / 2 * discount / (1 - discount)
                return SolvedQ(self._q.copy(), level, values, self._policy.copy(), discount)
            values = values + self._solve_linear(discount, self._residual - low, False)
            values -= values[0]
        raise ArithmeticError("policy iteration did not converge")

    def adjoint(self, solved: SolvedQ, by_q: Floats) -> Floats:
        """From a derivative with respect to Q to that with respect to the expected rewards.

        `solved` is the latest solution, and `by_q` depends on the action gaps alone. This is implicit
        differentiation: one linear solve, however many parameters there are.
        """
        rows, columns, probabilities = self.moves
        by_values = np.bincount(columns, by_q.ravel()[rows] * probabilities, self.shape[1])
        visits = self._solve_linear(solved.discount, np.asarray(solved.discount * by_values, float), True)
        return np.asarray(by_q + solved.policy * visits)

    def _solve_linear(self, discount: float, right: Floats, transposed: bool) -> Floats:
        """With the latest Jacobian, or with its transpose."""
        if not self._dense:
            return self._solve_sparse(discount, right, transposed)
        if self._small:
            return np.asarray(solve_linear("plain", self._out.jacobian, right, transposed))
        return np.asarray(np.linalg.solve(self._out.jacobian.T if transposed else self._out.jacobian, right))

    def _solve_sparse(self, discount: float, right: Floats, transposed: bool) -> Floats:
        """A chain that mixes quickly suits an iterative solver; one that does not has sparse factors."""
        from scipy import sparse
        from scipy.sparse.linalg import bicgstab, splu

        (rows, columns, probabilities) = self.moves
        n = self.shape[1]
        states = np.arange(n)
        weights = -discount * self._policy.ravel()[rows] * probabilities
        places = np.r_[rows % n, states, states], np.r_[columns, states, 0 * states]
        jacobian = sparse.csc_array((np.r_[weights, np.ones(n), np.full(n, discount)], places), (n, n))
        if self._mixes_quickly and (size := np.abs(right).max()):
            matrix = jacobian.T if transposed else jacobian
            with np.errstate(all="ignore"):
                found = bicgstab(matrix, right / size, rtol=1e-11, maxiter=KRYLOV_STEPS)[0]
                if np.abs(matrix @ found - right / size).max() < 1e-9:
                    return np.asarray(found * size)
            self._mixes_quickly = False
        return np.asarray(splu(jacobian).solve(right, "T" if transposed else "N")) if right.any() else right


POLICIES = {"epsilon-greedy": policy.EPSILON_GREEDY, "softmax": policy.SOFTMAX, "logit": policy.SOFTMAX}


def policy_in(arithmetic: str, q: Floats, rule: int, confidence: float, tie: float) -> Floats:
    """pi[action, ...] from Q[action, ...], or its log however small, by the filter's own policy code."""
    size = q[0].size
    lanes = allocate(len(q), -(-size // WIDTH), arithmetic=arithmetic)
    flat = numbers(lanes).reshape(len(q), -1)[:, :size]
    flat[:] = q.reshape(len(q), size)
    policy.choose_everywhere(arithmetic, lanes, rule, confidence, tie)
    return flat.reshape(q.shape)
