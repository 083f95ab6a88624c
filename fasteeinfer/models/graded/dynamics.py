"""How a graded network's levels move, once every parameter has a value.

Each level relaxes towards its *drive*: a bias, its regulators' weighted effects, and any pushes. Each
component has a *relay*, such as its protein, which follows it with a lag and noise of its own. An edge's
*form* is its shape, and whether it acts through its source's relay.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.models.graded.curves import Curves
from fasteeinfer.utils.logspace import Floats

DECAY, PROCESS_NOISE, READING_NOISE = range(3)
DEGREES_OF_FREEDOM = 4  # of a component's process noise
STILL = 12.0, -12.0  # the decay and process noise of an input, which keeps its level


@dataclass(frozen=True, eq=False)
class LevelDynamics:
    """Levels are [..., component then relay]. Any hidden causes are the last components."""

    weights: Floats  # [target, source]: the move of the target's resting level, per unit of the effect
    forms: NDArray[np.uint8]  # [target, source]: the shape, plus the number of shapes if through the relay
    kinetics: Floats  # [component then relay]: the logit of the share kept a step; two noises' log variances
    curves: Curves

    @property
    def size(self) -> int:
        return len(self.weights)

    @cached_property
    def _edges(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp], Floats]:
        """Each edge's source, the level that it reads, its shape, and [edge, target] its weight."""
        targets, sources = np.nonzero(self.weights)
        relayed, shapes = np.divmod(self.forms[targets, sources].astype(np.intp), self.curves.shapes)
        spread = np.zeros((len(targets), self.size))
        spread[np.arange(len(targets)), targets] = self.weights[targets, sources]
        return sources, sources + relayed * self.size, shapes, spread

    def regulation(self, levels: Floats) -> Floats:
        """[..., component]: the regulators' part of the drive."""
        sources, read, shapes, weights = self._edges
        return self.curves.at(levels[..., read], sources, shapes) @ weights

    def upstream(self, components: NDArray[np.integer]) -> NDArray[np.bool_]:
        """[level]: these components, and every level that can affect them."""
        _, read, _, weights = self._edges
        found, count, targets = np.isin(np.arange(2 * self.size), components), 0, weights.nonzero()[1]
        while count < found.sum():
            count = found.sum()
            found[read[found[targets]]] = True
            found[: self.size] |= found[self.size :]
        return found

    def slopes(self, levels: Floats, width: Floats) -> Floats:
        """[component, level]: how `regulation` changes with each level, on average within `width` of it."""
        sources, read, shapes, weights = self._edges
        above, below = (self.curves.at((levels + way * width)[read], sources, shapes) for way in (1, -1))
        slopes = np.zeros((2 * self.size, self.size))
        np.add.at(slopes, read, ((above - below) / (2 * width[read]))[:, None] * weights)
        return slopes.T

    @cached_property
    def _per_step(self) -> tuple[Floats, Floats]:
        return 1 / (1 + np.exp(-self.kinetics[:, DECAY])), np.exp(self.kinetics[:, PROCESS_NOISE])

    def over(self, gap: float) -> tuple[Floats, Floats]:
        """The share of each level that is kept over so many steps, and the squared scale of its noise."""
        kept, noise = self._per_step
        if gap == 1:
            return kept, noise
        return kept**gap, noise * (1 - kept ** (2 * gap)) / (1 - kept**2)

    def step(
        self, levels: Floats, push: Floats, held: Floats, shocks: Floats | None = None, gap: float = 1.0
    ) -> Floats:
        """`push` [..., component] includes the bias, and `held` is NaN where a component is free.

        `shocks` are in units of the noise's scale. Without them, this gives the expected levels.
        """
        (kept, noise), size = self.over(gap), self.size
        moved = kept * levels + (0 if shocks is None else np.sqrt(noise) * shocks)
        moved[..., :size] += (1 - kept[:size]) * (self.regulation(levels) + push)
        moved[..., :size] = np.where(np.isnan(held), moved[..., :size], held)
        moved[..., size:] += (1 - kept[size:]) * moved[..., :size]
        return moved
