"""A trajectory's design: what is held, how it starts and what is scheduled."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Holds = tuple[tuple[int, bool], ...]  # components that a trajectory's design fixes
Settling = int | Literal["steady"]  # steps before a trajectory's first row, or as many as it takes


@dataclass(frozen=True)
class Condition:
    """A trajectory's design. Its holds last throughout, the first state included, and beat an action's."""

    holds: Mapping[int, bool] = field(default_factory=dict)
    initial: Mapping[int, float] = field(default_factory=dict)  # overrides the network's
    schedule: Mapping[float, str] = field(default_factory=dict)  # time -> action; the data reader applies it
    settle: Settling | None = None  # overrides the network's
    scale: Mapping[int, float | None] = field(default_factory=dict)  # of production; None if it is inferred
    inhibit: tuple[int, ...] = ()  # their targets see them as off
    inputs: Mapping[int, float] = field(default_factory=dict)  # levels
    name: str | None = field(default=None, compare=False)  # in the problem, of this or of what it adds to
