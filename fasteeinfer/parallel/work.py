"""Work whose plan can be stored, and so resumed, split into shards or sent to other nodes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, ClassVar, Self

from fasteeinfer.core.protocols import PartState, Work


class Portable(ABC):
    kind: ClassVar[str]  # in stored files and in messages
    work: Work[Any, Any]

    @abstractmethod
    def inputs(self) -> dict[str, Any]:
        """What the answer depends on, as far as the plan holds it, under the names that messages use."""

    def conclude(self, states: Sequence[Any], threads: int) -> Any:
        return self.work.conclude(states, threads)

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def from_dict(cls, packed: dict[str, Any]) -> Self: ...


Submit = Callable[[int, PartState | None], Future[PartState]]  # starts the next step of a part


class Abandoned(Exception):
    """Ends a part whose result nobody is waiting for."""
