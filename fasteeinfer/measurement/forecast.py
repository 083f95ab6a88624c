"""How surprising each component's reading is, given its probability of being on."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from fasteeinfer.core.data import Data
from fasteeinfer.core.forecast import Forecast, draws_per_row, moments, stretches, surprise_parts
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.utils.logspace import Floats, log


def forecast_components(
    observation: Measurement, data: Data, predicted: Floats, rng: Generator
) -> Iterator[Forecast]:
    """Half of the draws are of each level, weighted by its probability."""
    draws = draws_per_row(len(data))
    width = len(data.columns)
    half = draws // 2
    for rows in stretches(len(data), 2 * draws * width):
        on = predicted[rows, :width]
        depth = None if data.depth is None else data.depth[rows]
        chances = np.array([np.maximum(1 - on, 1e-300), on])
        states = np.arange(2, dtype=np.uint8).repeat(half * on.size).reshape(-1, width)
        depths = None if depth is None else np.tile(np.nan_to_num(depth, nan=1.0), draws)
        drawn = observation.log_density_of(observation.draw(states, rng, depths)[0], depths)
        seen = observation.log_density_of(data.values[rows], depth)
        found = moments(
            surprise_parts(np.moveaxis(seen, -1, 0), log(chances)),
            surprise_parts(np.moveaxis(drawn, -1, 0).reshape(2, draws, *on.shape), log(chances)[:, None]),
            chances.repeat(half, 0) / half,
            1,
        )
        yield Forecast(*np.where(np.isnan(data.values[rows]), 0.0, found))
