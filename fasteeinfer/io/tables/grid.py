"""Splits samples into trajectories, and lays each on the model's steps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.io.tables.fields import Fields
from fasteeinfer.io.tables.sheet import Floats, RowIndices, Sheet
from fasteeinfer.io.tables.times import read_times, time_in_name
from fasteeinfer.io.tables.vocabulary import hints_at_time
from fasteeinfer.utils.errors import TooLargeError

MAX_EMPTY_STEPS = 10_000_000
ON_STEP = 1e-6  # a time within this share of a step is on it


@dataclass(frozen=True, eq=False)
class StepGrid:
    """Where each sample lies among the steps of all trajectories, laid end to end."""

    sheet: Sheet  # sorted by trajectory and time
    rows: RowIndices  # [sample]: its step; samples share one only under [data] repeats
    starts: NDArray[np.int64]
    times: Floats  # [step]
    step: float | None  # None where uneven times are used as they are
    names: tuple[str, ...]
    unrounded: Floats | None = None  # [sample]: its own time, if any was moved to a step

    def spread(self, by_sample: NDArray[Any], fill: Any) -> NDArray[Any]:
        """By step, with `fill` where there is no sample; of samples that share a step, the last."""
        if len(self.rows) == len(self.times) and self.one_each:
            return by_sample
        by_step = np.full((len(self.times), *by_sample.shape[1:]), fill, dtype=by_sample.dtype)
        by_step[self.rows] = by_sample
        return by_step

    @property
    def one_each(self) -> bool:
        return bool((self.rows[1:] > self.rows[:-1]).all())

    def with_each_sample(self) -> "StepGrid":
        """With a row for each of the samples that share a step."""
        counts = np.bincount(self.rows, minlength=len(self.times))
        sizes = np.maximum(counts, 1)
        rows = np.flatnonzero(counts.repeat(sizes))
        starts = np.append(0, sizes.cumsum())[self.starts]
        return replace(self, rows=rows, starts=starts, times=self.times.repeat(sizes))

    def trajectory_of(self, rows: Any) -> Any:
        return np.searchsorted(self.starts, rows, side="right") - 1

    def with_steps_at(self, events: list[tuple[int, float]]) -> "StepGrid":
        """One step for each time in each trajectory, and for each (trajectory, time) that lies within it."""
        first, last = self.times[self.starts[:-1]], self.times[self.starts[1:] - 1]
        own = np.column_stack([self.trajectory_of(np.arange(len(self.times))), self.times])
        inside = [(series, time) for series, time in events if first[series] < time < last[series]]
        steps, places = np.unique(np.vstack([own, *inside]), axis=0, return_inverse=True)
        starts = np.searchsorted(steps[:, 0], np.arange(len(self.starts)))
        return replace(self, rows=places.ravel()[self.rows], starts=starts, times=steps[:, 1].copy())


def lay_on_steps(sheet: Sheet, fields: Fields, uneven: bool, settles: bool) -> StepGrid:
    """With `uneven`, the model takes times as they are, unless `[data] step` is set.

    If it `settles`, samples with no time, trajectory or action are snapshots.
    """
    times, dated = (None, False) if fields.time is None else read_times(sheet, fields.time)
    series, names = _named_series(sheet, fields.trajectory) if fields.trajectory else _restarts(sheet, times)
    if settles and times is None and not fields.trajectory and fields.action is None:
        series, names = np.arange(len(sheet)), tuple(map(str, range(1, len(sheet) + 1)))
        sheet.note("with `settle` and no time or trajectory column, each sample is a snapshot of its own")
    new = np.diff(series)
    if (new < 0).any() or (times is not None and ((times[1:] < times[:-1]) & (new == 0)).any()):
        order = np.argsort(series, kind="stable") if times is None else np.lexsort((times, series))
        sheet, series, times = sheet.take(order), series[order], None if times is None else times[order]
        sheet.note("samples were sorted by trajectory and time")
    firsts = np.flatnonzero(np.diff(series, prepend=-1))
    rows, bounds = np.arange(len(sheet)), np.append(firsts, len(sheet))
    if times is None:
        _require_file_order(sheet, series, fields)
        skips = sheet.layout == "rows" and (np.diff(sheet.origin.lines) > 1).any()
        if skips and len(names) == 1 and not fields.trajectory:
            sheet.note("with no time or trajectory column, skipped lines do not start a new trajectory")
        unit = sheet.settings.step or 1.0
        return StepGrid(sheet, rows, bounds, (rows - firsts[series]) * unit, unit, names)
    with np.errstate(over="ignore", invalid="ignore"):  # times too far apart to subtract are refused below
        times = times - times[firsts][series] if dated else times
        step = sheet.settings.step or _even_spacing(sheet, times, series, uneven)
        grid = StepGrid(sheet, rows, bounds, times, step, names)
        grid = grid.with_steps_at([]) if step is None else _on_nearest_steps(grid, series, step)
    if (again := np.diff(grid.rows) == 0).any():
        if sheet.settings.repeats is None:
            raise _repeat_error(sheet, times, int(again.argmax()), step)
        if sheet.settings.repeats == "each" and not uneven:
            cause = (
                'only a graded network takes "each"; set [network] dynamics = "graded", or repeats = "mean"'
            )
            raise sheet.error(None, f"[data] repeats: {cause}")
        sheet.note(f"{again.sum():,} samples share a step with another; see [data] repeats")
    return grid


def _require_file_order(sheet: Sheet, series: RowIndices, fields: Fields) -> None:
    """The file's order stands for time, unless a field such as "treatment time" runs against it."""
    for index in sorted(set(sheet.like(lambda name: len(name) > 3 and hints_at_time(name))) - fields.used()):
        name, (codes, texts) = sheet.names[index], sheet.texts(index)
        times = np.array([time.number if (time := time_in_name(text)) else np.nan for text in texts])[codes]
        if not sheet.settings.step and (falls := (np.diff(times) < 0) & (np.diff(series) == 0)).any():
            advice = f'set [data] time = "{name}", or step = 1 if each sample is one step, in this order'
            raise sheet.error(falls.argmax() + 1, f"{name} could be the time, and goes back; {advice}", index)


def _on_nearest_steps(samples: StepGrid, series: RowIndices, step: float) -> StepGrid:
    sheet, times = samples.sheet, samples.times
    # Steps run from each trajectory's first time, or from a multiple of the step if that moves fewer samples.
    options, firsts = [], times[samples.starts[:-1]]
    for origins in (firsts, np.floor(firsts / step + 0.5) * step):
        elapsed = times - origins[series]
        steps = np.maximum(np.floor(elapsed / step + 0.5), 0)
        options.append((steps, origins, np.abs(elapsed - steps * step) > _slack(times, step)))
        if not options[-1][2].any():
            break
    steps, origins, moved = min(options, key=lambda option: option[2].sum())
    lengths = steps[samples.starts[1:] - 1] + 1
    if not lengths.sum() - len(steps) <= MAX_EMPTY_STEPS:
        row = int(np.diff(steps, prepend=0).argmax())
        gap = f"{sheet.place(row)}: the gap from time {times[row - 1]:g} to {times[row]:g}"
        cause = f"makes more than {MAX_EMPTY_STEPS:,} steps of {step:g} with no sample"
        raise TooLargeError(f"{sheet.origin.source}, {gap} {cause}; check it and [data] step")
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    rows = starts[series] + steps.astype(np.intp)
    if not moved.any() and np.array_equal(rows, samples.rows):
        return samples
    owners = np.repeat(np.arange(len(lengths)), np.diff(starts))
    step_times = origins[owners] + step * (np.arange(starts[-1]) - starts[owners])
    step_times[rows[~moved]] = times[~moved]
    if moved.any():
        worst = int(np.abs(times - step_times[rows]).argmax())
        furthest = f"the furthest is {times[worst]:g} to {step_times[rows[worst]]:g} ({sheet.place(worst)})"
        sheet.note(f"{moved.sum():,} of {len(times):,} times were rounded to steps of {step:g}; {furthest}")
    if empty := starts[-1] - 1 - np.count_nonzero(np.diff(rows)):
        sheet.note(f"{empty:,} of {starts[-1]:,} steps have no sample, and are predicted through")
    return replace(
        samples, rows=rows, starts=starts, times=step_times, unrounded=times if moved.any() else None
    )


def _named_series(sheet: Sheet, indices: list[int]) -> tuple[RowIndices, tuple[str, ...]]:
    parts = [sheet.texts(index) for index in indices]
    if len(parts) == 1 and "" in parts[0][1]:
        name, blank = sheet.names[indices[0]], ~sheet.filled(indices[0])
        raise sheet.error(blank, f'{name} is blank; fill it in, or drop = {{ "{name}" = "" }}', indices[0])
    series = parts[0][0] if len(parts) == 1 else sheet.groups(indices)
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(series), prepend=-1))
    return series, tuple("/".join(texts[codes[row]] for codes, texts in parts) for row in firsts)


def _restarts(sheet: Sheet, times: Floats | None) -> tuple[RowIndices, tuple[str, ...]]:
    """A new trajectory wherever time goes back to its start. Times that never recur are one, out of order."""
    back = np.zeros(0, np.intp) if times is None else np.flatnonzero(times[1:] < times[:-1]) + 1
    if times is None or not back.size or len(np.unique(times)) == len(times):
        return np.zeros(len(sheet), dtype=np.intp), ("1",)
    if (partway := times[back] != times[0]).any():
        row = int(back[partway.argmax()])
        cause = f"time goes back from {times[row - 1]:g} to {times[row]:g}, not to its start, {times[0]:g}"
        raise sheet.error(row, f"{cause}; if a series starts here, set [data] trajectory to what names it")
    sheet.note(f"time restarts, so the samples were split into {len(back) + 1:,} trajectories")
    names = tuple(map(str, range(1, len(back) + 2)))
    return np.searchsorted(back, np.arange(len(times)), side="right"), names


def _even_spacing(sheet: Sheet, times: Floats, series: RowIndices, may_be_uneven: bool) -> float | None:
    gaps = np.diff(times)
    real = (series[1:] == series[:-1]) & (gaps > 0)
    if not real.any():
        return 1.0
    step = float(np.min(gaps, where=real, initial=np.inf))
    if not (uneven := real & (gaps > step + _slack(times, step))).any():
        return float(np.mean(gaps, where=real))
    if may_be_uneven:
        return None
    row = int(uneven.argmax()) + 1
    cause = f"times are unevenly spaced ({times[row - 1]:g} to {times[row]:g} here, {step:g} apart elsewhere)"
    raise sheet.error(row, f"{cause}; set [data] step to the time that one step takes")


def _slack(times: Floats, step: float) -> float:
    return ON_STEP * step + 4 * float(np.spacing(np.abs(times).max()))


def _repeat_error(sheet: Sheet, times: Floats, row: int, step: float | None) -> Exception:
    cause = f"time {times[row]:g} is repeated from {sheet.place(row)}; for two series, set [data] trajectory"
    if times[row] != times[row + 1]:
        cause = f"time {times[row + 1]:g} falls on the same step as {times[row]:g} ({sheet.place(row)})"
        cause += f"; shorten [data] step from {step:g}"
    return sheet.error(row + 1, f'{cause}, or set [data] repeats to "each", "mean", "first" or "last"')
