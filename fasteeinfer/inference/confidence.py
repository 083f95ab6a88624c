"""Unknown confidence, equation (24).

The log-likelihood is smooth in u = log(1 + |A| q / (1 - q)), or u = log(1 + eta x the reward's range). So the
filter runs at a few Chebyshev points of u, and the integral is taken over their interpolant on a grid that
is fine enough for the length of the data. The prior is uniform in q, or uniform in u for eta.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import cast

import numpy as np
from numpy.polynomial import chebyshev, legendre

from fasteeinfer.core import Expert
from fasteeinfer.utils import Floats, Mask

# The number of nodes, and how many neighbours each interpolation uses. A large eta puts sharp bends in
# the curve, which a polynomial through all the nodes would spread everywhere.
NODES = {False: (24, 24), True: (48, 8)}
# The fewest nodes, and the error in nats that they may leave in a window.
FEW_NODES = 8
LARGEST_ERROR = 5e-4
LEAST_WANDER = 1e-5  # a q nearer to 1 than this is scored as if it were here
LARGEST_ETA = 1000.0  # over the reward's range


@dataclass(frozen=True)
class Given:
    """A confidence that is known."""

    value: float

    @property
    def nodes(self) -> Floats:
        return np.array([self.value])

    grid = nodes
    log_weights = np.zeros(1)

    def informative_range(self, choices: int) -> tuple[int, int]:
        return 0, 0

    def on_grid(self, at_nodes: Floats) -> Floats:
        return at_nodes

    def log_odds(self, confidences: Floats) -> Floats:
        return np.ones_like(confidences)

    def error(self, choices: int) -> float:
        return 0.0

    def coarse(self) -> "Given":
        return self

    def narrowed(self, inside: Mask, choices: int) -> "Given":
        return self

    def window_ends(self) -> list[int]:
        return []


@dataclass(frozen=True)
class Inferred:
    softmax: bool
    unit: float  # the number of actions, or the reward's range
    size: int  # of the grid
    window: tuple[float, float] = -1.0, 1.0  # the part of u's range, as [-1, 1], that holds the posterior
    count: int | None = None  # of nodes, in place of the usual number

    @property
    def _top(self) -> float:
        return math.log1p(LARGEST_ETA if self.softmax else self.unit / LEAST_WANDER)

    def _confidence(self, x: Floats) -> Floats:
        """At points of [-1, 1]."""
        odds = np.expm1((x + 1) / 2 * self._top) / self.unit
        return odds if self.softmax else odds / (1 + odds)

    @cached_property
    def nodes(self) -> Floats:
        low, high = self.window
        return self._confidence(
            low + (high - low) * (chebyshev.chebpts1(self.count or NODES[self.softmax][0]) + 1) / 2
        )

    def _position(self, confidences: Floats) -> Floats:
        """The inverse of `_confidence`."""
        odds = confidences if self.softmax else confidences / np.maximum(1 - confidences, LEAST_WANDER)
        return np.minimum(2 * np.log1p(odds * self.unit) / self._top - 1, 1)

    def log_odds(self, confidences: Floats) -> Floats:
        """Of the best action against another, up to a factor: u, or else eta."""
        return confidences if self.softmax else (self._position(confidences) + 1) / 2 * self._top

    def error(self, choices: int) -> float:
        """The interpolant's, at most, in nats. An epsilon-greedy curve's singularities are pi from real u."""
        if self.softmax:
            return 0.0  # it is never given fewer nodes than usual
        reach = 2 * math.pi / (self._top * np.ptp(self.window) / 2)
        count = len(self.nodes)
        return 2 * choices / count * (reach + math.hypot(1, reach)) ** -count

    def informative_range(self, choices: int) -> tuple[int, int]:
        """The points of the grid between which one score is a fair guide to the rest. Below them an expert's
        actions hardly show what they believe, and above them a single slip costs too much."""
        surest = 0.7 if self.softmax else max(0.7, 1 - 6 / (choices + 1))
        low, high = self.grid.searchsorted(self.spread(np.array([-0.4, surest]))).tolist()
        return low, min(high, self.size - 1)

    def coarse(self) -> "Inferred":
        """With only enough nodes to find where the posterior is."""
        return self if self.softmax else _inferred(False, self.unit, self.size, self.window, FEW_NODES)

    def narrowed(self, inside: Mask, choices: int) -> "Inferred":
        """With its nodes among these points of the grid and their neighbours, and no more than are needed."""
        if self.softmax or not inside.any():
            return self
        edges = np.r_[-1, self._position(self.grid), 1]
        found = np.flatnonzero(inside)
        window = edges[found[0]], edges[found[-1] + 2]
        trials = (replace(self, window=window, count=count) for count in range(5, NODES[False][0]))
        return next((trial for trial in trials if trial.error(choices) < LARGEST_ERROR), self)

    def spread(self, x: Floats) -> Floats:
        """Confidences that are as far through the prior as x is through [-1, 1]."""
        return self._confidence(x) if self.softmax else (x + 1) / 2

    @cached_property
    def grid(self) -> Floats:
        return self.spread(_quadrature(self.size)[0])

    @cached_property
    def log_weights(self) -> Floats:
        return np.log(_quadrature(self.size)[1] / 2)

    def _interpolation(self, confidences: Floats) -> tuple[Mask, Floats]:
        """Which of these are in the window, and the matrix [confidence there, node]."""
        low, high = self.window
        x = 2 * (self._position(confidences) - low) / (high - low) - 1
        inside = abs(x) <= 1
        count = len(self.nodes)
        nodes = chebyshev.chebpts1(count)
        x = x[inside, None]
        width = min(count, NODES[self.softmax][1])
        # The barycentric form of Lagrange's formula, for each stretch of neighbouring nodes.
        stretches = np.arange(count - width + 1)[:, None] + np.arange(width)
        barycentric = 1 / (nodes[stretches, None] - nodes[stretches[:, None]] + np.eye(width)).prod(2)
        first = (nodes.searchsorted(x[:, 0]) - width // 2).clip(0, count - width)
        terms = barycentric[first] / (x - nodes[stretches[first]] + 1e-100)
        matrix = np.zeros((len(x), count))
        np.put_along_axis(matrix, stretches[first], terms / terms.sum(1, keepdims=True), 1)
        return inside, matrix

    @cached_property
    def _to_grid(self) -> tuple[Mask, Floats]:
        return self._interpolation(self.grid)

    @cached_property
    def _to_fine(self) -> tuple[Floats, Floats]:
        fine = self.spread(np.linspace(-1, 1, 2001))
        inside, matrix = self._interpolation(fine)
        return fine[inside], matrix

    def on_grid(self, at_nodes: Floats) -> Floats:
        """[node, ...] to [grid point, ...]."""
        inside, matrix = self._to_grid
        if inside.all():
            return _interpolate(matrix, at_nodes)
        values = np.full((self.size, *at_nodes.shape[1:]), -np.inf)
        values[inside] = _interpolate(matrix, at_nodes)
        return values

    def window_ends(self) -> list[int]:
        """The outermost points of the grid in the window, where there are more beyond them."""
        inside = np.flatnonzero(self._to_grid[0]).tolist()
        return [point for point in (inside[0], inside[-1]) if 0 < point < self.size - 1]

    def peak(self, at_nodes: Floats) -> tuple[Floats, Floats]:
        """The largest log-likelihood of each curve [node, ...], and the confidence there."""
        fine, matrix = self._to_fine
        curves = _interpolate(matrix, at_nodes)
        return curves.max(0), fine[curves.argmax(0)]


def _interpolate(matrix: Floats, at_nodes: Floats) -> Floats:
    flat = at_nodes.reshape(len(at_nodes), -1)
    possible = np.isfinite(flat).all(0)  # what is impossible at one inner confidence is so at all
    # einsum, because BLAS threads would compete with the kernels' and reorder the sums
    values = np.einsum("gn,nc->gc", matrix, np.where(possible, flat, 0))
    values[:, ~possible] = -np.inf
    return values.reshape(len(matrix), *at_nodes.shape[1:])


Confidence = Given | Inferred
_inferred = cache(Inferred)
_quadrature = cache(legendre.leggauss)


def confidence_of(value: float | None, expert: Expert | None, actions: int, choices: int) -> Confidence:
    """For an experimenter who made this many choices."""
    if value is not None or not expert:
        return Given(float(value or 0))
    softmax = expert.policy != "epsilon-greedy"
    size = min(1024, 64 * math.ceil((8 if softmax else 4) * math.sqrt(choices + 1) / 64))
    return _inferred(
        softmax, (max(goal.reward_range for goal in expert.goals) or 1.0) if softmax else actions, size
    )


def draw_confidence(expert: Expert, actions: int, rng: np.random.Generator) -> float:
    """From its prior."""
    return float(cast(Inferred, confidence_of(None, expert, actions, 0)).spread(rng.uniform(-1, 1, 1))[0])
