"""Forecasts of whole trajectories, and the two simple baselines that they should beat."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fasteeinfer.core import Data, Model, Posterior, time_numbers, unmeasured, with_columns_of
from fasteeinfer.utils import Floats, Indices, InputError, Mask, generator, whole_number

if TYPE_CHECKING:
    import pandas as pd

TAILS = 0.05, 0.95
CELLS_AT_ONCE = 1 << 14  # with a thousand draws, a few hundred megabytes
BASELINES = "no change", "mean course"
CHECKED_CELLS = 4000
CHECKED_ROWS = 40, 160  # the least and the most
DRAWS = 256  # from a posterior, wherever the caller does not say how many


quantile = partial(np.quantile, axis=0, method="inverted_cdf")  # over draws


class ForecastDraws(NamedTuple):
    """Equally likely draws, each [draw, row of the table that `forecast` gives]."""

    levels: Floats
    readings: Floats


def listed_cells(problem: Model, data: Data) -> Mask:
    """[row, component]: the table's own times, and the measured components."""
    return np.outer(data.sampled, ~unmeasured(problem))


def modelled_cells(problem: Model, data: Data) -> Mask:
    """Those that a forecast answers for: not inputs, nor what is absent, whatever its own cells read."""
    cells = listed_cells(problem, data)
    cells[:, list(problem.inputs)] = False
    for name, first, end in zip(data.conditions or (), data.starts, data.starts[1:], strict=False):
        absent = [index for index, on in problem.holds(name) if not on and problem.description.has_levels]
        cells[first:end, absent] = False
    return cells


def _checked(result: Posterior, data: Data, given: int | None) -> Data:
    problem = result.problem
    problem.description.require_network()
    data = with_columns_of(problem, data)
    problem.check_data(data)
    if given is not None:
        whole_number(given, 0, "given")
    ours = result.data.as_recorded().gaps()
    theirs = data.gaps()
    is_stepped = not problem.description.has_levels and ours.size and theirs.size
    if is_stepped and not np.allclose(theirs, step := np.median(ours), rtol=0.1):
        raise InputError(
            f"{data.source}: the fit had steps of {step:g}, so read this with [data] step = {step:g}"
        )
    return data.as_recorded()


def forecast_draws(result: Posterior, data: Data, given: int | None, seed: int) -> ForecastDraws:
    data = _checked(result, data, given)
    levels, readings = result.engine.forecast(result, data, given, generator(seed))
    cells = listed_cells(result.problem, data)
    return ForecastDraws(levels[:, cells], readings[:, cells])


def summaries(result: Posterior, data: Data, given: int | None, seed: int) -> Floats:
    """[mean, median, low or high, row, component]."""
    rng = generator(seed)
    batches = data.firsts * len(data.columns) // CELLS_AT_ONCE
    parts = []
    for batch in np.unique(batches):
        levels, readings = result.engine.forecast(
            result, data.select(np.flatnonzero(batches == batch)), given, rng
        )
        parts.append([levels.mean(0), quantile(levels, 0.5), *quantile(readings, TAILS)])
    return np.hstack(parts)


def forecast(result: Posterior, data: Data, given: int | None, seed: int) -> "pd.DataFrame":
    """See `Result.forecast`."""
    data = _checked(result, data, given)
    table = forecast_table(result.problem, data, summaries(result, data, given, seed))
    table.attrs = {
        "log_scale": result.problem.description.log_scale,
        "warning": result.diagnostics.get("warning"),
    }
    return table


def forecast_table(problem: Model, data: Data, found: Floats) -> "pd.DataFrame":
    import pandas as pd

    rows, columns = listed_cells(problem, data).nonzero()
    times = data.times if data.sample_times is None else data.sample_times
    table = {
        "trajectory": np.array(data.trajectories, object)[data.owners[rows]],
        "time": times[rows],
        "component": np.array(data.columns, object)[columns],
        "reading": data.values[rows, columns],
    }
    table |= zip(("mean", "median", "low", "high"), found[:, rows, columns], strict=True)
    return pd.DataFrame(table)


def depths(data: Data) -> Floats:
    """[row, 1]: what turns a share into a count; 1 if the readings are not counts."""
    return np.ones((len(data), 1)) if data.depth is None else data.depth[:, None]


def no_change(data: Data, values: Floats, given: int | None) -> Floats:
    """The last of `values` [row, component, draw] that was shown before each row's time; NaN if none was."""
    numbers = time_numbers(data)
    rows = data.row_numbers
    usable = ~np.isnan(values[..., 0])
    if given is not None:
        usable &= (numbers <= given)[:, None]
    firsts = data.starts[data.owners]
    opens_time = (np.diff(numbers, prepend=-1) != 0) | (rows == firsts)
    before = np.maximum.accumulate(rows * opens_time)
    latest = np.maximum.accumulate(np.where(usable, rows[:, None], -1))
    sources = np.insert(latest, 0, -1, 0)[before]
    found = values[sources, np.arange(values.shape[1])]
    found[sources < firsts[:, None]] = np.nan
    return found


def mean_course(data: Data, values: Floats, groups: Indices) -> Floats:
    """The mean of `values` [row, component, draw] in the other groups of rows, at about each row's time."""
    grid = np.unique(data.times)
    longest = data.lengths.max()
    if len(grid) > 2 * longest:  # the trajectories do not share their times
        grid = np.quantile(data.times, (np.arange(longest) + 0.5) / longest)
    nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, data.times)
    seen = 1.0 * ~np.isnan(values[..., :1])
    values = np.nan_to_num(values)
    found = np.full(values.shape, np.nan)
    for bins in (0 * nearest, nearest):  # the mean over all times stands in where no other was read then
        own = bins * (groups.max() + 1) + groups
        total = _totals(values, bins) - _totals(values, own)
        count = _totals(seen, bins) - _totals(seen, own)
        np.divide(total, count, out=found, where=count > 0)
    return found


def _totals(values: Floats, keys: Indices) -> Floats:
    """For each row, the sum over the rows that share its key."""
    *_, which, counts = np.unique_all(keys)
    return np.add.reduceat(values[which.argsort()], counts.cumsum() - counts)[which]


class Comparison(NamedTuple):
    """Squared errors, in units of each component's variance, summed over the readings."""

    baseline: str
    ours: float
    theirs: float
    expected: Floats  # [draw]: ours less theirs, on data that the posterior itself simulated

    @property
    def ratio(self) -> float:
        """Of the root mean squares."""
        return (self.ours / self.theirs) ** 0.5


def compare_with_baselines(result: Posterior, seed: int) -> list[Comparison]:
    """Of forecasts from the first readings, on a bounded part of the data."""
    problem = result.problem
    if not _is_open_loop(result):
        return []
    data = _beginnings(result.data.as_recorded())
    numbers = time_numbers(data)
    measured = modelled_cells(problem, data) & np.isfinite(data.values / depths(data))
    read = numbers[measured.any(1)]
    if not read.size:
        return []
    given = int(read.min()) if read.max() > read.min() else 0  # snapshots are shown nothing
    try:
        drawn = result.engine.forecast(result, data, given, generator(seed))[1]
    except InputError:  # too large, or stored without its model: the rest of the check still stands
        return []
    values = np.dstack([np.where(measured, data.values, np.nan), *drawn[:: -(-len(drawn) // DRAWS)]])
    values = _standardised(values / depths(data)[..., None], problem.description.log_scale)
    ours = values[..., 1:].mean(2, keepdims=True)
    values[numbers <= given] = values[numbers <= given, :, :1]
    values[~measured] = np.nan
    baselines = no_change(data, values, given), mean_course(data, values, data.owners)
    comparisons = []
    for name, theirs in zip(BASELINES, baselines, strict=True):
        scored = (numbers > given)[:, None] & np.isfinite(values[..., 0] + theirs[..., 0])
        our_errors = np.square(values - ours)[scored].sum(0)
        their_errors = np.square(values - theirs)[scored].sum(0)
        if their_errors[0] > 0:
            comparisons.append(
                Comparison(name, our_errors[0], their_errors[0], (our_errors - their_errors)[1:])
            )
    return comparisons


def _is_open_loop(result: Posterior) -> bool:
    """Forecasts take the actions as given and cannot foresee drivers, so even the true model's may be poor.

    An expert's actions answer to the hidden state. Any choice may, which a Boolean state cannot shrug off.
    """
    problem = result.problem
    description = problem.description
    data = result.data
    acted = data.chosen & data.followed() & ~np.isin(data.actions, description.idle_actions)
    steered = acted.any() and (problem.expert is not None or not description.has_levels)
    return description.is_network and not steered and len(description.unregulated) == len(problem.inputs)


def _beginnings(data: Data) -> Data:
    """The first rows of some trajectories, from all over the data."""
    rows = np.clip(CHECKED_CELLS // len(data.columns), *CHECKED_ROWS)
    longest = rows // 4
    kept = int(rows / data.lengths.clip(0, longest).mean())
    return data.select(np.sort(generator(0).permutation(len(data.trajectories))[:kept]), longest)


def _standardised(values: Floats, log_scale: bool) -> Floats:
    """[row, component, draw], kept within the range of the first draw, so that no runaway hides an error."""
    first = values[..., :1]
    real = np.where(first > 0, first, np.nan) if log_scale else first
    lowest = np.fmin.reduce(real) / (2 if log_scale else 1)
    values = values.clip(lowest, np.fmax.reduce(real))
    values = np.log(values) if log_scale else values
    spread = np.ma.masked_invalid(values[..., :1]).std(0).filled(0)
    return values / np.where(spread > 0, spread, np.inf)
