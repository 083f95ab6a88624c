"""What the engines share for general HMMs: policy iteration, and the counts of states that were seen."""

from typing import Any, NamedTuple, Self

import numpy as np

from fasteeinfer.kernels.filter import ACTION, CHOSEN, SLOT, UNRECORDED
from fasteeinfer.kernels.lanes import WIDTH, allocate, numbers
from fasteeinfer.kernels.newton import Linearised, linearise, solve_linear
from fasteeinfer.models.tabular.emissions import Observed
from fasteeinfer.models.tabular.problem import TabularProblem
from fasteeinfer.models.tabular.transitions import MoveList
from fasteeinfer.utils import Floats, Indices, Mask, require_memory

from .series import Series

PRECISION = 1e-13  # of the residual's spread, relative to the values
# A sparse factorisation pays only above the one and below the other.
DENSE_STATES = 300
DENSE_SHARE = 0.05
SMALL_ROW = 12  # with no more transitions from a state than this, skipping zeros beats LAPACK
KRYLOV_STEPS = 100


class SolvedQ(NamedTuple):
    """Q is `q + level`. The level is kept apart, since near a discount of 1 it would swamp the gaps."""

    q: Floats  # [action, state]
    level: float
    values: Floats  # [state], less a constant
    policy: Floats  # [action, state]: the derivative of a state's value with respect to its Q
    discount: float
    jacobian: Floats  # empty if it is sparse


class PolicyIteration:
    """Newton's method on the Bellman equation, hard or soft.

    The Jacobian I - discount x P is nearly singular along a constant, which changes no action gap. Adding the
    discount to its first column removes that direction, and changes each step by a constant only.
    """

    def __init__(self, moves: MoveList, actions: int, states: int) -> None:
        self.moves = moves
        self.shape = actions, states
        self._states = states
        self._starts = moves.rows.searchsorted(np.arange(actions * states + 1))
        self._dense = states <= DENSE_STATES or len(moves.rows) > DENSE_SHARE * actions * states**2
        self._small = len(moves.rows) <= SMALL_ROW * actions * states and states <= DENSE_STATES
        require_memory(8 * self._dense * states**2, f"Solving for {states:,} states")
        self._mixes_quickly = True

    def expected(self, reward: Floats) -> Floats:
        """[action, state], of a reward that broadcasts to [action, state, next state]."""
        if reward.shape[2] == 1:
            return np.zeros(self.shape) + reward[..., 0]
        return self._mean(self.on_moves(reward))

    def on_moves(self, table: Floats) -> Floats:
        """[move], from a table that broadcasts to [action, state, next state]."""
        whole = np.broadcast_to(table, (*self.shape, self._states))
        return whole[*divmod(self.moves.rows, self._states), self.moves.columns]

    def ahead(self, values: Floats) -> Floats:
        """[action, state]: the expected value of the next state."""
        return self._mean(values[self.moves.columns])

    def _mean(self, by_move: Floats) -> Floats:
        return np.add.reduceat(self.moves.probabilities * by_move, self._starts[:-1]).reshape(self.shape)

    def solve(
        self, rewards: Floats, discount: float, softness: float, start: Floats | None = None
    ) -> SolvedQ:
        """For expected rewards [action, state]. `start` is the values of a similar problem."""
        actions, states = self.shape
        lanes = allocate(2 * actions + 1, -(-states // WIDTH))
        out = Linearised(
            lanes[:actions], lanes[actions:-1], lanes[-1], np.empty((self._dense * states, states))
        )
        flat = numbers(lanes).reshape(len(lanes), -1)[:, :states]  # what the kernel writes
        values = np.zeros(states) if start is None else start.copy()
        solved = SolvedQ(flat[:actions], 0.0, values, flat[actions:-1], discount, out.jacobian)
        equation = self._starts, self.moves.columns, self.moves.probabilities, rewards, discount, softness
        for _ in range(100 + 2 * states):  # good news may travel only one state in each step
            low, high, size = linearise("plain", *equation, values, out)
            if high - low <= PRECISION * max(size, softness):
                return solved._replace(level=(low + high) / 2 * discount / (1 - discount))
            values += self._solve_linear(solved, flat[-1] - low, transposed=False)
            values -= values[0]
        raise ArithmeticError("policy iteration did not converge")

    def adjoint(self, solved: SolvedQ, by_q: Floats) -> Floats:
        """From a derivative with respect to Q to that with respect to the expected rewards.

        `by_q` depends on the action gaps alone. This is implicit differentiation: one linear solve, however
        many parameters there are.
        """
        rows, columns, probabilities = self.moves
        by_values = np.bincount(columns, by_q.ravel()[rows] * probabilities, self._states)
        return by_q + solved.policy * self._solve_linear(solved, solved.discount * by_values, transposed=True)

    def _solve_linear(self, solved: SolvedQ, right: Any, transposed: bool) -> Floats:
        """With the Jacobian, or its transpose."""
        matrix = solved.jacobian if self._dense else self._sparse_jacobian(solved)
        matrix = matrix.T if transposed else matrix
        if self._small:
            return solve_linear("plain", matrix.copy(), right.copy())
        if self._dense:
            return np.linalg.solve(matrix, right)
        from scipy.sparse.linalg import bicgstab, spsolve

        # A chain that mixes quickly suits an iterative solver; one that does not has sparse factors.
        if self._mixes_quickly and (size := abs(right).max()):
            with np.errstate(all="ignore"):
                found = bicgstab(matrix, right / size, rtol=1e-11, maxiter=KRYLOV_STEPS)[0]
                if abs(matrix @ found - right / size).max() < 1e-9:
                    return found * size
            self._mixes_quickly = False
        return spsolve(matrix, right) if right.any() else right

    def _sparse_jacobian(self, solved: SolvedQ) -> Any:
        from scipy import sparse

        rows, columns, probabilities = self.moves
        n = self._states
        states = np.arange(n)
        weights = -solved.discount * solved.policy.ravel()[rows] * probabilities
        places = np.r_[rows % n, states, states], np.r_[columns, states, 0 * states]
        return sparse.csc_array((np.r_[weights, np.ones(n), np.full(n, solved.discount)], places), (n, n))


class SeenStates:
    """With every state and action seen (section III-C), the data are counts and need no filter.

    A transition's row is action x states + state, as in `Transitions`.
    """

    def __init__(self, series: Series, actions: int, states: int) -> None:
        taken = series.table[:, ACTION].astype(int)
        is_measured = series.rows >= 0
        after = np.where(is_measured, series.data.values[series.rows, 0], 0).astype(int)
        rows = taken * states + np.where(taken == actions, 0, np.roll(after, 1))
        # Each is a sparse matrix [slot, distinct transition or choice].
        self.keys, self.moves = _counted(series, rows * states + after, is_measured)
        made, self.choices = _counted(series, rows, series.table[:, CHOSEN] > 0)
        self.rows, self.columns = divmod(self.keys, states)
        self.made = divmod(made, states)  # each distinct choice's action and state

    @classmethod
    def of(cls, problem: TabularProblem, series: Series) -> Self | None:
        """None if a state or an action is missing, since only a filter sums over those."""
        data = series.data
        if not isinstance(problem.emissions, Observed) or data.labels is not None:
            return None
        if np.isnan(data.values).any() or (data.actions == UNRECORDED).any():
            return None
        return cls(series, problem.n_actions, problem.n_states)

    def score_choices(self, log_policy: Floats) -> Floats:
        """[slot, ...], from log pi[action, state, ...]."""
        return self.choices @ log_policy[self.made]


def _counted(series: Series, keys: Indices, steps: Mask) -> tuple[Indices, Any]:
    from scipy import sparse

    distinct, places = np.unique(keys[steps], return_inverse=True)
    ones = np.ones(len(places)), (series.table[steps, SLOT], places)
    return distinct, sparse.csr_array(ones, (series.slots, len(distinct)))
