"""How a network's updates line up with the steps of the data."""

from itertools import product, starmap
from typing import NamedTuple

from .schema import NetworkTable, stated_values


class Timing(NamedTuple):
    """A step is `substeps` updates of all the components, and then the action's flips, the noise and holds.

    At each update, each component keeps its value with probability `inertia`. Inputs and drivers keep theirs.
    """

    inertia: float = 0.0
    substeps: int = 1


PAPER = Timing()
# Slower and faster than the data, and with components taking turns, which several slow updates resemble.
OTHERS = (
    *map(Timing, (0.15, 0.4, 0.6, 0.7, 0.8, 0.9)),
    *starmap(Timing, ((0.0, 2), (0.0, 3), (0.25, 2), (0.5, 2), (0.5, 3), (0.7, 4))),
)


def stated_timings(table: NetworkTable) -> tuple[Timing, ...]:
    """Those of the candidates. What is left out counts as the paper's."""
    pairs = product(
        stated_values(table.inertia) or [PAPER.inertia], stated_values(table.substeps) or [PAPER.substeps]
    )
    return tuple(starmap(Timing, pairs))


def open_timings(table: NetworkTable) -> list[tuple[dict[str, float], float]]:
    """Each way to fill in what `[network]` leaves out of its timing, with its prior. No inertia comes first,
    with half of the prior. There are none if the timing is stated.
    """
    if table.inertia is not None:
        return []
    options = [timing._asdict() for timing in (PAPER, *OTHERS)]
    if table.substeps is not None:
        options = [{"inertia": inertia} for inertia in sorted({timing.inertia for timing in OTHERS})]
    return [(options[0], 0.5), *((option, 0.5 / (len(options) - 1)) for option in options[1:])]
