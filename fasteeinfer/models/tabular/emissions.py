"""How a general HMM's states are measured: the update vector (14)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import Data, Readings, every_setting
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.measurement.families import build_measurement, normal_log_density
from fasteeinfer.utils import (
    AnyDict,
    AnyMapping,
    Floats,
    Indices,
    InputError,
    Integers,
    OutOfRangeError,
    as_tables,
    draw_indices,
    log,
)

from . import arrays
from .arrays import Axis, Thetas, floats

ONLY = np.zeros(1, np.intp)  # the one candidate of emissions at one theta
SYMBOLS_WATCHED = 16  # by the account of an experimenter who merely reacts to the last reading


class Emissions(ABC):
    """As the user gave them, until `resolved` has checked them and listed their arrays by candidate."""

    model: ClassVar[str]
    columns: Any
    symbols: Any = None

    @abstractmethod
    def resolved(self, grid: Thetas, states: Axis) -> Self: ...

    @abstractmethod
    def log_density(self, readings: Readings, candidates: Indices) -> Floats:
        """[candidate or 1, step, state], in a new array; 0 where nothing was measured."""

    @abstractmethod
    def draw(self, states: Indices, candidate: int, rng: Generator) -> Floats: ...

    @property
    def by_action(self) -> Sequence["Emissions"]:
        """Those after each action, and then those of a first row; or the one that serves for all."""
        return (self,)

    def evidence(self, readings: Readings, candidates: Indices, levels: Integers) -> Floats:
        """Log-densities [candidate or 1, step, `by_action`, state], with any labels in `levels` applied."""
        found = [each.log_density(readings, candidates) for each in self.by_action]
        table = np.stack(np.broadcast_arrays(*found), 2) if len(found) > 1 else found[0][:, :, None]
        if readings.labels is not None:
            for known, level in zip(readings.labels.T[..., None], levels.T, strict=True):
                np.copyto(table, -np.inf, where=((known >= 0) & (known != level))[:, None])
        return np.ascontiguousarray(table)

    def draw_after(self, actions: Any, states: Indices, candidate: int, rng: Generator) -> Floats:
        """Given the action before each state."""
        return self.draw(states, candidate, rng)

    def linearised(self, readings: Readings, counts: Floats) -> Callable[[Any], float]:
        """How the sum of counts [step, state] times log-densities changes, from these emissions to others
        nearby. Each has one candidate."""
        used = counts != 0
        weights = counts[used]
        before = self.log_density(readings, ONLY)[0][used]
        return lambda moved: float(weights @ (moved.log_density(readings, ONLY)[0][used] - before))

    def can_draw(self, data: Data) -> bool:
        """Whether readings like these can be drawn. None can be at the data's depths."""
        return getattr(self, "sampler", True) is not None and data.depth is None

    def log_odds(self, readings: Readings) -> Floats:
        """See `Model.log_odds`. Here, one column for each symbol."""
        watched = np.arange(min(len(self.symbols), SYMBOLS_WATCHED) if len(self.symbols) > 2 else 1)
        return np.where(readings.values == watched, np.inf, -np.inf) + 0 * readings.values

    @property
    def observation(self) -> Any:
        """What the data reader consults."""
        return self

    def check(self, data: Data) -> None:
        if self.symbols and data.symbols not in (None, self.symbols):
            raise InputError(f"{data.source} was read with other symbols: read it again with this problem")
        values = data.values
        wanted = "finite"
        bad = np.isinf(values)
        if self.symbols:
            wanted = f"a symbol's index, from 0 to {len(self.symbols) - 1}"
            bad = (values < 0) | (values >= len(self.symbols)) | (values > np.floor(values))
        if bad.any():
            row, column = np.argwhere(bad)[0]
            raise InputError(
                f"{data.where(row)}: {data.columns[column]} must be {wanted}, not {values[row, column]:g}"
            )

    def to_table(self) -> AnyDict:
        return {"model": self.model, "columns": list(self.columns)}

    def to_dict(self) -> AnyDict:
        return {"model": self.model, **as_tables(self)}

    @staticmethod
    def restore(table: AnyMapping) -> "Emissions":
        """The inverse of any kind's `to_dict`."""
        fields = dict(table)
        if "parts" in fields:
            fields["parts"] = list(map(Emissions.restore, fields["parts"]))
        return {kind.model: kind for kind in Emissions.__subclasses__()}[fields.pop("model")](**fields)


@dataclass(eq=False)
class Observed(Emissions):
    """The reading is the state itself."""

    columns: Any = "state"
    symbols: Any = None
    model = "observed"

    def resolved(self, grid: Thetas, states: Axis) -> Self:
        return replace(self, columns=arrays.names_for(self.columns, 1, "columns"), symbols=states.names)

    def log_density(self, readings: Readings, candidates: Indices) -> Floats:
        possible = (readings.values == np.arange(len(self.symbols))) | np.isnan(readings.values)
        return np.where(possible, 0.0, -np.inf)[None]

    def draw(self, states: Indices, candidate: int, rng: Generator) -> Floats:
        return states[:, None].astype(float)


@dataclass(eq=False)
class Categorical(Emissions):
    """`probabilities[state, symbol]`: for all candidates, listed by candidate, or as a function of theta."""

    probabilities: Any
    symbols: Any = None
    columns: Any = "y"
    model = "categorical"

    def resolved(self, grid: Thetas, states: Axis) -> Self:
        items = arrays.each_candidate(self.probabilities, grid, 2, "emissions")
        count = (arrays.shape_of(items[0]) or (1,))[-1]
        symbols = arrays.names_for(self.symbols, count, "symbols")
        axes = arrays.candidate_axis(items, grid), states, Axis("symbol", symbols)
        table = arrays.distributions(items, (len(states.names), count), "emissions", axes)
        return replace(
            self, probabilities=table, symbols=symbols, columns=arrays.names_for(self.columns, 1, "columns")
        )

    def log_density(self, readings: Readings, candidates: Indices) -> Floats:
        values = readings.values[:, 0]
        missing = np.isnan(values)
        symbols = np.where(missing, 0, values).astype(int)
        density = log(arrays.own(self.probabilities, candidates).swapaxes(1, 2).take(symbols, 1))
        density[:, missing] = 0.0
        return density

    def draw(self, states: Indices, candidate: int, rng: Generator) -> Floats:
        return draw_indices(arrays.own(self.probabilities, [candidate])[0, states, None], rng).astype(float)


@dataclass(eq=False)
class LogLikelihood(Emissions):
    """`function(values[row, column], theta)` returns log p(row | state) as [row, state].

    Rows with no reading are never passed to it; a missing cell among others is NaN. To simulate, also give
    `sampler(states[row], theta, rng)`, which returns values. Neither function is saved with a result.
    """

    function: Callable[[Floats, Any], Any] | None
    columns: str | Sequence[str] = "y"
    sampler: Callable[[Indices, Any, Generator], Any] | None = None
    model = "log-likelihood"

    def resolved(self, grid: Thetas, states: Axis) -> Self:
        width = 1 if isinstance(self.columns, str) else len(self.columns)
        resolved = replace(self, columns=arrays.names_for(self.columns, width, "columns"))
        resolved._grid = grid
        resolved._states = states
        return resolved

    def __post_init__(self) -> None:
        self._grid: Thetas
        self._states: Axis
        if not (self.function is None or callable(self.function)):
            raise InputError("emissions: LogLikelihood takes a function of the readings and theta")

    def log_density(self, readings: Readings, candidates: Indices) -> Floats:
        if self.function is None:
            raise InputError("emissions: a function is not saved; put it back with `replace(emissions=...)`")
        seen = ~np.isnan(readings.values).all(1)
        density = np.zeros((len(candidates), len(readings.values), len(self._states.names)))
        for out, candidate in zip(density, candidates if seen.any() else (), strict=False):
            values = readings.values[seen]
            where = f"emissions: candidate {candidate}"
            found = floats(self.function(values, self._grid[candidate]), where)
            if found.shape != (wanted := (len(values), out.shape[1])):
                raise InputError(f"{where}: the shape is {found.shape}, but must be {wanted}: [row, state]")
            if (bad := ~(found < np.inf)).any():
                row, state = np.argwhere(bad)[0]
                cause = f"the log-likelihood of the reading {values[row].tolist()} is {found[row, state]}"
                raise OutOfRangeError(f"{where}, {self._states.at(state)}: {cause}")
            out[seen] = found
        return density

    def log_odds(self, readings: Readings) -> Floats:
        """The levels are not known, so a reading counts as high if it is above its column's median."""
        values = np.ma.masked_invalid(readings.values)
        return np.where(values > np.ma.median(values, 0), np.inf, -np.inf) + 0 * readings.values

    def draw(self, states: Indices, candidate: int, rng: Generator) -> Floats:
        if self.sampler is None:
            raise InputError("emissions: to simulate, LogLikelihood needs a `sampler`")
        drawn = floats(self.sampler(states, self._grid[candidate], rng), "sampler")
        return drawn.reshape(len(states), len(self.columns))

    def to_dict(self) -> AnyDict:
        return {"model": self.model, "function": None, "columns": self.columns}


@dataclass(eq=False)
class Gaussian(Emissions):
    """Independent normal readings with `mean[state]`, or `mean[state, column]` for several columns.

    `sd` is a number, or broadcasts against the mean. Either may be a function of theta, or be listed by
    candidate as [candidate, state, column].
    """

    mean: Any
    sd: Any
    columns: Any = None
    model = "gaussian"

    def resolved(self, grid: Thetas, states: Axis) -> Self:
        n = len(states.names)
        means = arrays.each_candidate(self.mean, grid, 2, "mean")
        shape = (n, *arrays.shape_of(means[0])[1:2])
        width = math.prod(shape[1:])
        default = "y" if width == 1 else [f"y{column}" for column in range(width)]
        columns = arrays.names_for(default if self.columns is None else self.columns, width, "columns")
        axes = [arrays.candidate_axis(means, grid), states, Axis("column", columns)]
        mean = arrays.stacked(means, shape, "mean", axes[: 1 + len(shape)]).reshape(-1, n, width)
        arrays.refuse_entries(mean, ~np.isfinite(mean), "mean", axes, "it must be finite")
        sds = arrays.each_candidate(self.sd, grid, 2, "sd")
        sd = np.empty((len(sds), n, width))
        axes[0] = arrays.candidate_axis(sds, grid)
        for index, given in enumerate(floats(item, "sd") for item in sds):
            try:
                sd[index] = given[:, None] if given.ndim == width == 1 else given
            except ValueError:
                cause = f"the shape {given.shape} does not fit the mean's {shape}"
                raise InputError(f"{arrays.place('sd', axes, [index])}: {cause}") from None
        arrays.refuse_entries(sd, ~(np.isfinite(sd) & (sd > 0)), "sd", axes, "it must be finite and above 0")
        return replace(self, mean=mean.copy(), sd=sd, columns=columns)

    def log_density(self, readings: Readings, candidates: Indices) -> Floats:
        mean, sd = np.broadcast_arrays(arrays.own(self.mean, candidates), arrays.own(self.sd, candidates))
        total = np.zeros((len(mean), len(readings.values), mean.shape[1]))
        for column, values in enumerate(readings.values.T[..., None]):
            density = normal_log_density(values - mean[:, None, :, column], sd[:, None, :, column])
            np.add(total, density, total, where=~np.isnan(values))
        return total

    def log_odds(self, readings: Readings) -> Floats:
        """Between each column's highest and lowest level, which are averaged over the candidates."""
        mean = self.mean.mean(0)
        sd = self.sd.mean(0)
        columns = range(len(self.columns))
        high, low = (
            normal_log_density(readings.values - mean[state, columns], sd[state, columns])
            for state in (mean.argmax(0), mean.argmin(0))
        )
        with np.errstate(invalid="ignore"):
            return high - low

    def draw(self, states: Indices, candidate: int, rng: Generator) -> Floats:
        return rng.normal(*(arrays.own(part, [candidate])[0, states] for part in (self.mean, self.sd)))


@dataclass(eq=False)
class Componentwise(Emissions):
    table: AnyDict  # an [observation] table
    columns: Any
    model = "componentwise"

    @cached_property
    def observation(self) -> Measurement:
        return build_measurement(self.table, self.columns)

    def resolved(self, grid: Thetas, states: Axis) -> Self:
        return replace(self, columns=tuple(self.columns))

    def log_density(self, readings: Readings, candidates: Indices) -> Floats:
        density = self.observation.log_densities(readings)
        total = np.zeros((len(density), 1))
        for component in density.swapaxes(0, 1):
            total = (total[..., None] + component[:, None]).reshape(len(density), -1)
        return total[None]

    def draw(self, states: Indices, candidate: int, rng: Generator) -> Floats:
        return self.observation.draw(every_setting([2] * len(self.columns))[states], rng)[0]


@dataclass(eq=False)
class ByAction(Emissions):
    """A trajectory's first row follows no action, and is read as if it followed the first."""

    parts: Sequence[Emissions]
    columns: Any = None
    symbols: Any = None
    model = "by action"

    def resolved(self, grid: Thetas, states: Axis) -> Self:
        parts = [part.resolved(grid, states) for part in self.parts]
        if len({(part.columns, part.symbols) for part in parts}) > 1:
            raise InputError("emissions: every action's must have the same columns and symbols")
        return type(self)(parts, parts[0].columns, parts[0].symbols)

    @property
    def by_action(self) -> Sequence[Emissions]:
        return *self.parts, self.parts[0]

    def log_density(self, readings: Readings, candidates: Indices) -> Floats:
        return self.parts[0].log_density(readings, candidates)

    def draw(self, states: Indices, candidate: int, rng: Generator) -> Floats:
        return self.parts[0].draw(states, candidate, rng)

    def draw_after(self, actions: Any, states: Indices, candidate: int, rng: Generator) -> Floats:
        values = np.full((len(states), len(self.columns)), np.nan)
        for action, part in enumerate(self.parts):
            values[actions == action] = part.draw(states[actions == action], candidate, rng)
        return values

    def can_draw(self, data: Data) -> bool:
        return all(part.can_draw(data) for part in self.parts)

    def log_odds(self, readings: Readings) -> Floats:
        return self.parts[0].log_odds(readings)

    def to_dict(self) -> AnyDict:
        return {"model": self.model, "parts": [part.to_dict() for part in self.parts]}


def as_emissions(given: Any, theta: Any, candidates: int, actions: Sequence[str]) -> Emissions:
    """From any form that a problem takes. `theta` is one to try a function on.

    Three axes of probabilities are [action, state, symbol], unless the first can list the `candidates`.
    """
    if isinstance(given, Mapping):
        if set(given) != set(actions):
            raise InputError(f"emissions: by name, give those after each action: {', '.join(actions)}")
        return ByAction([as_emissions(given[action], theta, candidates, ()) for action in actions])
    if not isinstance(given, Emissions):
        given = Observed() if given is None else Categorical(given)
    if not isinstance(given, Categorical) or len(actions) < 2:
        return given
    table = given.probabilities
    shape = arrays.shape_of(table(theta) if callable(table) else table)
    listed = not callable(table) and shape[:-2] == (candidates,)
    if len(shape) < 3 or shape[-3] != len(actions) or listed:
        return given
    parts = (partial(_after, table, action) for action in range(len(actions)))
    return ByAction([replace(given, probabilities=part if callable(table) else part(None)) for part in parts])


def _after(table: Any, action: int, theta: Any) -> Floats:
    return floats(table(theta) if callable(table) else table, "emissions")[..., action, :, :]
