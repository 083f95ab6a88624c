"""The shapes that an effect may have, as a function of its source's level."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fasteeinfer.utils.logspace import Floats

POINTS = 129
STRAIGHT, EARLY, MIDWAY, LATE, ABUNDANCE = range(5)
MIRRORED = (
    STRAIGHT,
    LATE,
    MIDWAY,
    EARLY,
)  # what each shape is with its source upside down; the last has no match
HALFWAY = 0.2, 0.5, 0.8  # where in its source's range each saturating effect is at half its size
WIDTH = 0.45  # of the range


@dataclass(frozen=True, eq=False)
class Curves:
    """Tables to interpolate, which are level beyond their ends. The straight shape needs none."""

    table: Floats  # [component, shape, point]
    grid: Floats  # [component, the first point's level or the spacing]

    @classmethod
    def over(cls, samples: list[Floats], log_units: Floats | None = None) -> "Curves":
        """Each curve has mean 0 and sd 1 over its component's sample of levels.

        Where levels are logarithms with these units, an effect may also be in proportion to its source's
        abundance, as in a Lotka-Volterra model.
        """
        tables, grids = [], []
        for index, sample in enumerate(samples):
            low, high = np.quantile(sample, [0.01, 0.99])
            span = max(high - low, 1.0)
            points = np.linspace(low - span, high + span, POINTS)
            shapes = [np.tanh((points - low - share * span) / (WIDTH * span)) for share in HALFWAY]
            if log_units is not None:
                shapes.append(np.exp(np.minimum(log_units[index] * (points - high), 1.0)))
            seen = [np.interp(sample, points, shape) for shape in shapes]
            tables.append(
                [points, *((s - at.mean()) / max(at.std(), 0.05) for s, at in zip(shapes, seen, strict=True))]
            )
            grids.append([points[0], points[1] - points[0]])
        return cls(np.array(tables), np.array(grids))

    @classmethod
    def standard(cls, count: int) -> "Curves":
        """For simulation: the midway shape takes levels of -1 and +1 nearly to -1 and +1."""
        points = np.linspace(-4, 4, POINTS)
        shapes = [points, *(np.tanh(1.5 * (points + 1 - 2 * share)) for share in HALFWAY)]
        return cls(np.tile(shapes, (count, 1, 1)), np.tile([points[0], points[1] - points[0]], (count, 1)))

    @property
    def shapes(self) -> int:
        return int(self.table.shape[1])

    def at(self, levels: Floats, components: ArrayLike, shapes: ArrayLike) -> Floats:
        """The three are broadcast against each other."""
        components, shapes = np.asarray(components), np.asarray(shapes)
        place = ((levels - self.grid[components, 0]) / self.grid[components, 1]).clip(0, POINTS - 1.000001)
        point = place.astype(np.intp)
        below, above = self.table[components, shapes, point], self.table[components, shapes, point + 1]
        return np.where(shapes == STRAIGHT, levels, below + (place - point) * (above - below))
