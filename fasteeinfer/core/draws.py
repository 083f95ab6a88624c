"""Models drawn from a posterior, each ready to be simulated."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fasteeinfer.core.environment import Environment, States
from fasteeinfer.core.space import Settings
from fasteeinfer.utils.logspace import Floats


class Draw(NamedTuple):
    weight: float  # the weights of a sample sum to 1
    settings: Settings  # [unknown]
    environment: Callable[
        [Any], Environment
    ]  # from a condition's name or None; for a network, a `Condition` too
    ends: States | None = None  # hidden states at the last row of a trajectory, if one was named
    end_chances: Floats | None = None  # of `ends`, if they are not equally likely
    end_levels: Floats | None = None  # [state name]: the means at that row, if `ends` only go on as it would
