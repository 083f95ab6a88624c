"""A caller's time budget, on a clock that stops while kernels are compiled."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

from .progress import Tick

GRACE = 0.3  # seconds that any budget may be overrun by, for each of preparing and searching
SIDE_SHARE = 0.25  # of a budget, for a step that comes before the search or after it
_pauses: list[float] = []


def working_time() -> float:
    return perf_counter() - sum(_pauses)


@contextmanager
def off_the_clock() -> Iterator[None]:
    began = working_time()
    try:
        yield
    finally:
        _pauses.append(working_time() - began)


class OutOfTime(Exception):
    """Ends an attempt whose caller has a quicker way."""


@dataclass(frozen=True)
class Budget:
    """With no `end`, work is fitted to `seconds` by estimates alone, so that every machine agrees on it."""

    seconds: float = math.inf
    end: float = math.inf  # in `working_time`

    @property
    def left(self) -> float:
        return max(0.0, min(self.seconds, self.end - working_time()))

    def share(self, fraction: float, grace: float = 0.0) -> "Budget":
        """Of what is left, and some seconds more, from now."""
        seconds = fraction * self.left + grace
        return Budget(seconds, self.end if math.isinf(self.end) else working_time() + seconds)

    def enforced(self, tick: Tick) -> Tick:
        """Ticks that raise `OutOfTime` past the end."""

        def checked(done: float) -> None:
            if not self.left:
                raise OutOfTime
            tick(done)

        return checked
