"""Whether the readings are predicted better by continuous levels than by two states.

Whatever its rules and timing, a Boolean network makes a reading and a later one a mixture over four pairs of
states, with independent noise. If how far the first lies from its state's level helps to predict the second,
the level itself is moving. Boolean data can show that only by chance, so no network need be fitted to decide.
Their noise is independent too, so changes that all components make at once, unforetold, need a hidden cause.
"""

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.data import Data
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.models.graded.scale import Scale, column_means, stray_cells
from fasteeinfer.utils.logspace import Floats

MOST_CELLS = 20_000
STEPS = 20  # of EM
STANDARD_ERRORS, LEAST_CORRELATION = 2.0, 0.08  # levels that are not quite normal can give nearly this much
LEAST_SHARED = 0.25  # a correlation


def reason_for_levels(observation: Measurement, data: Data) -> str | None:
    """Why the data call for a graded network; None if they do not."""
    data, _ = data.stretches(max(200, MOST_CELLS // len(data.columns)))
    ignored = stray_cells(observation, data)
    if observation.name != "gaussian":  # absence may be a state
        ignored = ignored | (data.values == 0)
    levels = np.where(ignored, np.nan, Scale.of(observation, data).levels(data))
    rows = np.flatnonzero(data.followed())
    if not rows.size:
        return None if _two_levels(levels) else "the snapshots' readings do not fall into two levels"
    pairs = np.array([levels[rows], levels[rows + 1]])
    seen = ~np.isnan(pairs).any(0)
    products = _residual_products(np.where(seen, pairs, 0), seen).sum(1)
    spread = np.sqrt(products @ products)  # by row, since components can share their noise
    if products.sum() > max(STANDARD_ERRORS * spread, LEAST_CORRELATION * seen.sum()):
        return "gradual change predicts the readings better than two levels do"
    if _move_together(levels, rows, data.actions):
        return "a hidden common cause predicts the readings better than independent noise does"
    return None


def _two_levels(levels: Floats) -> bool:
    """Sarle's bimodality coefficient is 1/3 for a normal spread, 5/9 for a uniform one and at most 1."""
    centred = levels - column_means(levels)
    second, third, fourth = (column_means(centred**power) for power in (2, 3, 4))
    varied = second > 0
    bimodality = (third**2 + second**3)[varied] / (fourth * second)[varied]
    return not varied.any() or bool(bimodality.mean() > 5 / 9)


def _move_together(levels: Floats, rows: NDArray[np.intp], actions: NDArray[np.int32]) -> bool:
    """Whether every component shares in the changes that the row before does not foretell."""
    levels = np.nan_to_num(levels[:, column_means(levels**2) > 0])
    before = np.hstack([levels[rows], actions[rows, None] == np.unique(actions[rows])])
    if levels.shape[1] < 3 or (spare := len(rows) - before.shape[1]) < 10:
        return False
    errors = levels[rows + 1] - before @ np.linalg.lstsq(before, levels[rows + 1])[0]
    errors /= np.linalg.norm(errors, axis=0) + 1e-12
    signs = np.sign(np.linalg.eigh(errors.T @ errors)[1][:, -1])
    aligned = (errors * signs).T @ (errors * signs)
    weakest = (aligned.sum(0).min() - 1) / (len(signs) - 1)  # a component's mean correlation with the others
    return bool(weakest > max(LEAST_SHARED, STANDARD_ERRORS / np.sqrt(spare)))


def _residual_products(pairs: Floats, seen: NDArray[np.bool_]) -> Floats:
    """[row, component]: the expected product of the two readings' standardised residuals.

    `pairs` is [earlier or later, row, component]. Within EM, a second axis is the state.
    """
    count, readings = seen.sum(0), pairs[:, None]
    mean, variance = np.array([-0.8, 0.8])[:, None, None], np.full((2, 1, 1), 0.4)
    shares = np.full((2, 2, 1, 1), 0.25)  # [earlier state, later state]
    for _ in range(STEPS):
        residuals = (readings - mean) / np.sqrt(variance)
        earlier, later = np.exp(-0.5 * residuals**2) / np.sqrt(variance) + 1e-12
        joint = shares * earlier[:, None] * later
        joint *= seen / joint.sum((0, 1))
        shares = (joint.sum(2, keepdims=True) + 0.1) / (count + 0.4)
        weights = np.array([joint.sum(1), joint.sum(0)])
        totals = weights.sum((0, 2)) + 1e-9
        mean = ((weights * readings).sum((0, 2)) / totals)[:, None]
        squares = (weights * (readings - mean) ** 2).sum((0, 2))
        variance = ((squares + 4 * squares.sum(0) / totals.sum(0)) / (totals + 4) + 1e-4)[:, None]
    return np.asarray((joint * residuals[0][:, None] * residuals[1]).sum((0, 1)))
