"""The measurement parameters that a problem leaves out, sampled with the network.

A chain's walkers share one set of them, which is drawn given each walker's path in turn. That is a Gibbs step
for that walker, and the others follow before the next. It is exact in the limit of many readings.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from fasteeinfer.engines.paths.layout import Layout
from fasteeinfer.engines.paths.walkers import Walkers, shares_on
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.measurement.table import build_measurement
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.models.boolean.rule_arrays import LANES
from fasteeinfer.utils.logspace import Floats

LEVELS_EVERY = 3  # sweeps


@dataclass(frozen=True)
class LevelSampler:
    """It passes them around as a table [parameter, component]."""

    given: Measurement
    alike: bool  # as in `Measurement.fit`

    def to_dict(self) -> dict[str, Any]:
        return {"observation": self.given.to_table(), "alike": self.alike}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], components: tuple[str, ...]) -> "LevelSampler":
        return cls(build_measurement(stored["observation"], components), stored["alike"])

    def redraw(self, layout: Layout, walkers: Walkers, number: int, is_warm: bool, rng: Generator) -> Floats:
        """During the warm-up they only climb, on all the walkers' paths."""
        states = walkers.states[:, layout.sampled].T
        if not is_warm:
            return table_of(self.given.fit(layout.data, shares_on(states), self.alike))
        path = (states >> np.uint32(number // LEVELS_EVERY % LANES) & 1).astype(np.uint8)
        return table_of(self.given.redrawn(layout.data, path, self.alike, rng))


def table_of(observation: Measurement) -> Floats:
    return np.array(list(observation.values.values()))


def with_levels(problem: BooleanModel, table: Floats) -> BooleanModel:
    """Those that were given stay as they are, to the last bit."""
    observation = problem.observation
    values = {
        name: np.where(observation.estimated[name], row, stated)
        for (name, stated), row in zip(observation.values.items(), table, strict=True)
    }
    return problem.with_parameters({}, replace(observation, values=values))
