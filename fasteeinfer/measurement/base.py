"""What every measurement model offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import Data, Forecast, Readings, draws_per_row, moments, stretches, surprise_parts
from fasteeinfer.core.immutable import immutable
from fasteeinfer.utils import AnyDict, Array, Bytes, Floats, InputError, Mask, Strings, log

if TYPE_CHECKING:
    import pandas as pd


Values = Mapping[str, Floats]  # parameter -> [component]

USUAL_CONTAMINATION = 0.005
FEW = 0.06  # the share of a component's readings that can be exceptions
MISSING_CODES = -99, -999, -9999, -99999, -999999, -99.9, -999.9, -9999.9
ROWS_AT_ONCE = 512  # the temporaries of many more would be paged in afresh each time
FALSE_ALARMS = 0.01  # about this share of clean data sets has a suspect cell


@immutable
class Measurement(ABC):
    """The distribution of each component's reading when it is off and when it is on, the higher level."""

    components: Strings
    values: Values  # NaN where a parameter was left out
    estimated: Mapping[str, Mask]  # parameter -> [component]: it came from `fit`
    flat: Strings = ()  # `fit` saw no sign of two levels, so their readings say nothing
    depth: float | None = None  # of count models: for simulation, and for data that give none
    contamination: Floats | None = None  # [component]: the share of wild readings; NaN where left out

    name: ClassVar[str]
    parameter_names: ClassVar[Strings]
    support: ClassVar[str] = "a finite number"
    uses_depth: ClassVar[bool] = False

    @cached_property
    def complete(self) -> bool:
        """No parameter is left out."""
        return not self.left_out

    @cached_property
    def tail_shares(self) -> Floats:
        """Each component's contamination. Left out, it is 0 only if all its parameters are given."""
        usual = np.where(np.isnan(list(self.values.values())).any(0), USUAL_CONTAMINATION, 0.0)
        return usual if self.contamination is None else unless_given(self.contamination, usual)

    def log_density(self, data: Data, start: int, stop: int) -> Floats:
        """log p(reading | off, on) for these rows, as [row, component, 2]; 0 for a missing cell."""
        return self.log_densities(data.readings.rows(slice(start, stop)))

    def log_densities(self, readings: Readings) -> Floats:
        firsts = range(0, len(readings.values) or 1, ROWS_AT_ONCE)
        blocks = (readings.rows(slice(first, first + ROWS_AT_ONCE)) for first in firsts)
        return np.concatenate([self.log_density_of(each.values, each.depth, each.below) for each in blocks])

    def log_density_of(
        self, values: Floats, depth: Floats | None = None, below: Mask | None = None
    ) -> Floats:
        """`log_density` for bare readings [row, component], their depths [row], and which are limits."""
        self._require_complete()
        values = np.asfortranarray(values)  # so that NumPy's inner loops run along the rows, which are many
        with np.errstate(all="ignore"):  # a density of zero is -inf, and no cause for a warning
            density = self._log_density(values, depth)
            if below is not None:
                density = np.where(below, np.log(self._chance_below(values, depth).clip(1e-300)), density)
        np.copyto(density, 0.0, where=np.isnan(values))
        return density.transpose(1, 2, 0).copy()

    def log_odds(self, readings: Readings) -> Floats:
        """[row, component]: of on against off; NaN for a missing cell."""
        densities = self.log_densities(readings)
        with np.errstate(invalid="ignore"):
            return np.where(np.isnan(readings.values), np.nan, np.diff(densities)[..., 0])

    def draw(
        self, states: Array, rng: Generator, depth: Floats | None = None
    ) -> tuple[Floats, Floats | None]:
        """Readings [row, component] for hidden states [row, component], and any depths. None is wild."""
        self._require_complete()
        values = self._draw(states.astype(bool), rng, depth).astype(float, copy=False)
        return values, np.full(len(states), self.depth) if depth is None and self.depth else depth

    def fit(self, data: Data, on: Floats | None = None, alike: bool = False) -> "Measurement":
        """A complete model, with the parameters that were left out estimated from `data`.

        Without `on`, this fits two levels to the readings and ignores the network. With `on`, the probability
        [row, component] that each component is on, it is one M-step. With `alike`, all components share two
        levels, and only constant ones are flat.
        """
        return self if self.complete else self._fit(data, None if on is None else np.clip(on, 0, 1), alike)

    @abstractmethod
    def redrawn(self, data: Data, states: Bytes, alike: bool, rng: Generator) -> "Measurement":
        """As `fit`, but about a draw from the parameters' posterior, given the states [row, component]."""

    def filled_in(self, values: Values) -> "Measurement":
        """With these values, of which those that were left out are marked as estimated."""
        estimated = {name: np.isnan(given) | self.estimated[name] for name, given in self.values.items()}
        return replace(self, values=values, estimated=estimated)

    def doubtful_levels(self, data: Data) -> Mask:
        """[component]: it is flat, or its two levels are no more than noise now and then gives."""
        return np.isin(self.components, self.flat)

    def suspect_cells(self, data: Data) -> Mask:
        """[row, component]: readings that neither level explains, where they are the exception."""
        self._require_complete()
        values = data.values if data.below is None else np.where(data.below, np.nan, data.values)
        counts = (~np.isnan(values)).sum(0)
        far = self.residuals(values, data.depth) > math.sqrt(
            2 * math.log(max(counts.sum(), 1) / FALSE_ALARMS)
        )
        exceptions = far.sum(0) <= np.maximum(FEW * counts, 2)
        return far & (exceptions | np.isin(values, MISSING_CODES))

    def residuals(self, values: Floats, depth: Floats | None) -> Floats:
        """How far readings [row, component] are from the nearer level, in standard deviations."""
        return np.zeros(values.shape)

    def fitted_scale(self, values: Floats) -> Floats:
        """The readings as their levels are fitted to them."""
        return values

    def even_scale(self, readings: Floats, depth: Floats) -> Floats:
        """Readings [component, row] on the fitted scale, made about as noisy at any level."""
        return readings

    def check(self, data: Data) -> None:
        """Refuse the first reading that this model cannot produce."""
        outside = self.outside_support(data.values)
        if outside.any():
            row, column = np.argwhere(outside)[0]
            raise InputError(
                f"{data.where(row)}: {data.columns[column]} is {data.values[row, column]:g}, "
                f"but a reading under the {self.name} model must be {self.support}"
            )

    def outside_support(self, values: Floats) -> Mask:
        """Which readings this model cannot produce. A missing one is not among them."""
        return np.isinf(values)

    def to_table(self) -> AnyDict:
        """The `[observation]` table that builds this model."""
        table: AnyDict = {"model": self.name}
        keys = dict(self.values)
        if self.contamination is not None:
            keys["contamination"] = self.contamination
        for name, values in keys.items():
            numbers = values.tolist()
            known = {c: v for c, v in zip(self.components, numbers, strict=True) if not math.isnan(v)}
            if known:
                table[name] = numbers[0] if len(set(numbers)) == 1 else known
        if self.depth is not None:
            table["depth"] = self.depth
        if self.flat:
            table["flat"] = list(self.flat)
        estimated = {
            name: list(compress(self.components, mask)) for name, mask in self.estimated.items() if mask.any()
        }
        if estimated:
            table["estimated"] = estimated
        return table

    def parameters(self) -> "pd.DataFrame":
        """A row for each component and parameter: its value (NaN if left out), and if it was estimated."""
        import pandas as pd

        rows = [
            (component, name, values[index], self.estimated[name][index])
            for index, component in enumerate(self.components)
            for name, values in self.values.items()
        ]
        return pd.DataFrame(rows, columns=["component", "parameter", "value", "estimated"])

    def __repr__(self) -> str:
        state = "complete" if self.complete else f"to estimate: {', '.join(self.left_out)}"
        flat = f"; flat: {', '.join(self.flat)}" if self.flat else ""
        return f"<Measurement: {self.name}, {len(self.components)} components; {state}{flat}>"

    @property
    def left_out(self) -> list[str]:
        return [name for name, values in self.values.items() if np.isnan(values).any()]

    def _require_complete(self) -> None:
        if not self.complete:
            raise InputError(
                f"[observation] leaves out {', '.join(self.left_out)}, which only data can supply: "
                "give a value for every component"
            )

    @abstractmethod
    def _fit(self, data: Data, on: Floats | None, alike: bool) -> "Measurement": ...

    @abstractmethod
    def _log_density(self, values: Floats, depth: Floats | None) -> Floats:
        """[off or on, row, component]."""

    def _chance_below(self, values: Floats, depth: Floats | None) -> Floats:
        """As `_log_density`, but the probability of a reading below each of these limits."""
        raise InputError(f"a reading under the {self.name} model cannot be given as below a limit")

    @abstractmethod
    def means(self, on: Mask, depth: Floats | None) -> Floats:
        """The mean readings of hidden states [row, component]."""

    @abstractmethod
    def _draw(self, on: Mask, rng: Generator, depth: Floats | None) -> Array: ...

    def _contaminated(self, log_density: Floats, tail: Floats) -> Floats:
        """Mix in the density of wild readings, which is overwritten."""
        usual = np.exp(np.maximum(log_density, -700))  # underflow is slow
        tail *= self.tail_shares
        tail += usual * (1 - self.tail_shares)
        return np.where(self.tail_shares > 0, np.log(tail), log_density)


def unless_given(given: Floats, estimate: Floats) -> Floats:
    return np.where(np.isnan(given), estimate, given)


def by_level(off: Floats, on: Floats) -> Floats:
    """[off or on, 1, component], to broadcast over rows."""
    return np.array([[off], [on]])


# How surprising each component's reading is, given its probability of being on.


def forecast_components(
    observation: Measurement, data: Data, predicted: Floats, rng: Generator
) -> Iterator[Forecast]:
    """Half of the draws are of each level, weighted by its probability."""
    draws = draws_per_row(len(data))
    width = len(data.columns)
    half = draws // 2
    for rows in stretches(len(data), 2 * draws * width):
        on = predicted[rows, :width]
        values, depth, _, _ = data.readings.rows(rows)
        chances = np.array([np.maximum(1 - on, 1e-300), on])
        states = np.arange(2, dtype=np.uint8).repeat(half * on.size).reshape(-1, width)
        depths = None if depth is None else np.tile(np.nan_to_num(depth, nan=1.0), draws)
        drawn = observation.log_density_of(observation.draw(states, rng, depths)[0], depths)
        seen = observation.log_density_of(values, depth)
        found = moments(
            surprise_parts(np.moveaxis(seen, -1, 0), log(chances)),
            surprise_parts(np.moveaxis(drawn, -1, 0).reshape(2, draws, *on.shape), log(chances)[:, None]),
            chances.repeat(half, 0) / half,
            1,
        )
        yield Forecast(*np.where(np.isnan(values), 0.0, found))
