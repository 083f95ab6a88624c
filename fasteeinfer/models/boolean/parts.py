"""The pieces of a Boolean problem, for the engine. Components are indices; 0 is a state's top bit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

MAX_COMPONENTS = 26  # wherever each state is listed


class Rule(Protocol):
    """One component's noise-free update, under every setting of the unknowns that touch it."""

    @property
    def sources(self) -> tuple[int, ...]:
        """Every component that it may read, ascending."""

    @property
    def unknowns(self) -> tuple[int, ...]:
        """Indices into `problem.unknowns`, ascending."""

    def tables(self, settings: NDArray[np.integer]) -> NDArray[np.uint8]:
        """Truth tables [n, 2 ** len(sources)] for settings [n, len(unknowns)]; sources[0] is the top bit."""


@dataclass(frozen=True)
class Push:
    """An action's effect on a graded network, whose size is inferred."""

    targets: tuple[int, ...] | None  # None if they are inferred too
    per_trajectory: bool


@dataclass(frozen=True)
class Action:
    """Flips apply before the noise, and holds after it."""

    name: str
    flip: tuple[int, ...] = ()
    holds: Mapping[int, bool] = field(default_factory=dict)
    cost: float = 0.0
    push: Push | None = None
    scale: Mapping[int, float | None] = field(default_factory=dict)  # these three are as in a `Condition`
    inhibit: tuple[int, ...] = ()
    inputs: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class RewardTerm:
    """What the next state earns: `table` is indexed by the values of `sources`, the first as top bit."""

    sources: tuple[int, ...]
    table: NDArray[np.float64]
