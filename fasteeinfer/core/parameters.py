"""Continuous unknowns, whose priors are SciPy's frozen distributions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from fasteeinfer.utils import Floats, InputError, one_of

from .immutable import immutable

MARGIN = 1e-9  # of the prior's spread: how far inside its ends a value stays, where models often degenerate


@immutable
class Parameter:
    name: str
    prior: Any
    truth: float | None = None  # what `simulate` uses; inference never reads it
    ends: tuple[float, float] | None = None  # of its range, where the prior's own would be rounded

    def __post_init__(self) -> None:
        if np.ndim(self.median) or not (np.isfinite(self.median) and self.spread > 0):
            raise InputError(
                f"{self.name}: the prior must be of one number, with a scale above 0. "
                "SciPy's uniform takes a start and a width."
            )

    @cached_property
    def _quantiles(self) -> Floats:
        with np.errstate(all="ignore"):
            return np.array([self.prior.ppf(share) for share in (0, 0.25, 0.5, 0.75, 1)])

    @property
    def median(self) -> Any:
        return self._quantiles[2]

    @property
    def spread(self) -> float:
        """The prior's interquartile range."""
        return float(self._quantiles[3] - self._quantiles[1])

    @property
    def support(self) -> tuple[float, float]:
        return self.ends or tuple(self._quantiles[::4].tolist())


def is_prior(given: Any) -> bool:
    """Whether this is a frozen continuous distribution, such as `stats.uniform(0, 1)`."""
    return all(hasattr(given, name) for name in ("dist", "ppf", "logpdf")) and hasattr(given.dist, "logpdf")


class Box:
    """The values that some parameters may take. Each array is [parameter]."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.parameters = tuple(parameters)
        self.names = tuple(each.name for each in parameters)
        self.median = np.array([each.median for each in parameters])
        self.spread = np.array([each.spread for each in parameters])
        self.support = np.array([each.support for each in parameters]).reshape(-1, 2).T
        margin = MARGIN * np.minimum(self.spread, 1)
        self.low = np.nextafter(self.support[0] + margin, np.inf)
        self.high = np.nextafter(self.support[1] - margin, -np.inf)

    def __len__(self) -> int:
        return len(self.names)

    def point(self, given: Mapping[str, float]) -> Floats:
        """These values by name, and the prior's median for the rest."""
        if not isinstance(given, Mapping):
            raise InputError(f"give values by name, such as {{{self.names[0]!r}: 1.0}}, not {given!r}")
        for name, value in given.items():
            one_of(name, self.names, "continuous parameter")
            low, high = self.support[:, self.names.index(name)]
            if not (isinstance(value, Real) and low <= value <= high and np.isfinite(float(value))):
                raise InputError(f"{name} is a number from {low:g} to {high:g}, not {value!r}")
        return self.clip(np.array([given.get(each.name, each.median) for each in self.parameters], float))

    def describe(self, values: Floats, digits: int = 6) -> str:
        return ", ".join(
            f"{name} = {value:.{digits}g}" for name, value in zip(self.names, values, strict=True)
        )

    def clip(self, values: Floats) -> Floats:
        return np.clip(values, self.low, self.high)

    def room(self, values: Floats) -> Floats:
        """The distance to the nearer end."""
        return np.minimum(values - self.low, self.high - values)

    def steps(self, values: Floats, share: float) -> Floats:
        """For finite differences: small beside each value and its room, and towards the middle."""
        size = np.maximum(abs(values), np.minimum(self.spread, 1))
        size = np.minimum(size, np.maximum(self.room(values), 1e-3 * size))
        steps = np.where(self.high - values < values - self.low, -share, share) * size
        return (values + steps) - values

    def quantiles(self, shares: Floats) -> Floats:
        """[point, parameter], from each one's place in its prior."""
        values = np.empty(shares.shape)
        for column, parameter in enumerate(self.parameters):
            values[:, column] = parameter.prior.ppf(shares[:, column])
        return self.clip(values)

    def scattered(self, count: int, rng: np.random.Generator) -> Floats:
        """The prior's median, and then a Latin hypercube over its central 90%."""
        ranks = rng.random((count - 1, len(self))).argsort(0)
        shares = 0.05 + 0.9 * (ranks + rng.random(ranks.shape)) / max(count - 1, 1)
        return self.quantiles(np.vstack([np.full(len(self), 0.5), shares]))


class Density(ABC):
    """A log-likelihood, or a log-posterior, as a function of continuous parameters [parameter].

    It is -inf where they give no model, or one under which the data are impossible.
    """

    box: Box
    size: int  # the rows of data behind it
    continuous: bool  # if not, it jumps, and its gradient is that of the piece between jumps

    @abstractmethod
    def value(self, values: Floats) -> float: ...

    @abstractmethod
    def with_gradient(self, values: Floats) -> tuple[float, Callable[[], Floats]]:
        """The gradient is finished on request, which must come before the next evaluation."""

    def terms(self) -> Sequence["Density"]:
        """If it is the log of a sum, the terms that could lead it."""
        return ()

    def pilot(self) -> "Density | None":
        """The same on a sample of the data, if that is much cheaper."""
        return None
