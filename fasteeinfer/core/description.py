"""What a model says of itself to a reader, as plain data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Generic, NamedTuple, TypeVar

from fasteeinfer.utils import Block, Floats, Ints, Strings, UnavailableError, counted, listed

from .data import Data
from .environment import Condition
from .space import Settings

if TYPE_CHECKING:
    from .model import Model

M = TypeVar("M", bound="Model", covariant=True)


class Edge(NamedTuple):
    source: str
    target: str
    sign: int  # 0 for a known regulator that acts both ways
    probability: float | None  # None if it was given
    actions_alone: bool = False


@dataclass(frozen=True)
class Description(Generic[M]):
    """Of a general hidden Markov model. A kind of model that has more to say overrides these."""

    problem: M
    is_network: ClassVar[bool] = False
    has_attractors: ClassVar[bool] = False
    has_levels: ClassVar[bool] = False  # whether a state is on the readings' scale, and not a probability
    shading: ClassVar[str] = "the more probable that the system is in that state"  # of `state_names`

    def structure(self) -> Iterator[Block]:
        """The parts of the model and of the experiment, as they were read."""
        yield f"A general hidden Markov model with {counted(self.problem.n_states, 'state')}."
        yield f"Actions: {listed(self.problem.action_names)}."

    def parameters(self) -> Iterator[Block]:
        """The values that were given or estimated, apart from the unknowns."""
        return iter(())

    def given_edges(self, log_marginals: Sequence[Floats]) -> list[Edge]:
        """Every edge that is not itself an unknown."""
        return []

    def differing_rules(self, settings: Settings) -> list[str]:
        """The components that behave differently among these candidates."""
        return []

    def design(self, condition: Condition) -> str:
        """What it does, in words."""
        return str(condition.name)

    def flat(self, data: Data) -> Sequence[str]:
        """The components whose readings say nothing of the hidden state."""
        return ()

    @property
    def unregulated(self) -> Ints:
        """Inputs and drivers."""
        return self.problem.drivers

    @property
    def idle_actions(self) -> list[int]:
        """Those that do nothing."""
        names = self.problem.action_names
        return [names.index("none")] if "none" in names else []

    @property
    def log_scale(self) -> bool:
        """Whether readings are best seen on one."""
        return getattr(self.problem.observation, "name", "") in ("lognormal", "poisson", "negative-binomial")

    def require_network(self) -> None:
        if not self.is_network:
            raise UnavailableError(
                f"{self.problem.name} is a general hidden Markov model, so it has no network"
            )


# A network's long-run behaviours.


class Attractor(NamedTuple):
    """A state is a 0 or a 1 for each component; a trap space has * for those that it leaves free."""

    states: Strings  # a cycle's start at the least
    basin: int | None = None  # how many states lead to it
    share: float = math.nan  # of all the states

    @property
    def kind(self) -> str:
        return "cycle" if len(self.states) > 1 else "trap space" if "*" in self.states[0] else "fixed point"


class SteadyState(NamedTuple):
    """Of a graded network. Arrays are [component]."""

    levels: Floats  # standardised
    values: Floats  # in the readings' units
    on: Floats  # 1 if it is above its middle level
    stable: bool
    share: float  # of random starts that settle there; NaN if it is unstable


class Attractors(NamedTuple):
    found: list[Attractor]
    complete: bool
