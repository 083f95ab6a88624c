"""Reads a file or a DataFrame as a problem's data."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fasteeinfer.core.data import UNRECORDED, Data
from fasteeinfer.core.designs import settles
from fasteeinfer.core.environment import Actions
from fasteeinfer.core.model import Model
from fasteeinfer.io.tables.actions import Flags, per_trajectory, read_actions, read_conditions
from fasteeinfer.io.tables.fields import Fields, find_fields, wanted_names
from fasteeinfer.io.tables.grid import StepGrid, lay_on_steps
from fasteeinfer.io.tables.names import Lookup, is_missing, listing, shorten
from fasteeinfer.io.tables.sheet import Floats, Sheet
from fasteeinfer.io.tables.sources import Source, open_sheet
from fasteeinfer.io.tables.tidy import tidy
from fasteeinfer.io.tables.vocabulary import SAMPLE_NAMES
from fasteeinfer.measurement import Measurement
from fasteeinfer.utils.validation import suggestion


def read_data(source: Source, problem: Model) -> Data:
    """Read a CSV, TSV or Excel file, or a DataFrame, as the problem's `[data]` table describes it.

    The result's `notes` say what was skipped, rounded or guessed. Anything ambiguous raises InputError.
    """
    sheet = open_sheet(source, wanted_names(problem))
    if _is_plain_table(sheet, problem):
        sheet = open_sheet(source, wanted_names(problem, plain=True))
        sheet.note("this is a plain table, so the [data] keys that describe another file were not used")
    return read_sheet(tidy(sheet), problem)


def _is_plain_table(sheet: Sheet, problem: Model) -> bool:
    """Whether this is what `Data.save` writes, although the settings were written for a lab's own file."""
    settings, names = sheet.settings, sheet.names
    ours = names[:3] == ["trajectory", "time", "action"] and all(map(sheet.named, problem.components))
    if settings.metadata is not None:
        return ours and not sheet.named(settings.sample, *SAMPLE_NAMES)
    asked = [*settings.named_fields(), *(name for pool in settings.columns.values() for name in pool)]
    reshaped = settings.layout not in (None, sheet.layout) or sheet.layout == "long"
    totalled = settings.depth == "total" and "depth" in names
    return ours and (reshaped or totalled or not all(map(sheet.named, asked)))


def read_sheet(sheet: Sheet, problem: Model) -> Data:
    """Data from a sheet that has a row for each sample."""
    fields = find_fields(sheet, problem)
    grid = lay_on_steps(sheet, fields, problem.takes_uneven_times, settles(problem))
    sheet, conditions = grid.sheet, read_conditions(grid, fields.condition, list(problem.conditions))
    if grid.step is None and conditions:
        schedules = [problem.conditions[name].schedule if name else {} for name in conditions]
        grid = grid.with_steps_at([(i, time) for i, times in enumerate(schedules) for time in times])
    actions, chosen = read_actions(grid, fields, conditions, problem)
    if sheet.settings.repeats == "each":
        grid, actions, chosen = _with_replicates(grid, actions, chosen, problem)
    values, below = _all_readings(sheet, fields, problem)
    values, below, depth = _by_step(grid, values, below, _depth(sheet, fields, values, problem), problem)
    if drivers := list(problem.drivers + problem.ruleless):
        last = _carry_drivers(grid, values, drivers)
        below[:, drivers] = below[:, drivers][last]
        depth = None if depth is None else depth[last]
    if censored := np.count_nonzero(below := below & ~np.isnan(values)):
        sheet.note(f"{censored:,} readings are known only to lie below a limit")
    _note_unused(sheet, fields, problem)
    data = Data(
        columns=tuple(problem.components),
        action_names=tuple(problem.action_names),
        values=values,
        actions=actions,
        chosen=chosen,
        starts=grid.starts,
        times=grid.times,
        sample_times=None if grid.unrounded is None else grid.spread(grid.unrounded, np.nan),
        trajectories=grid.names,
        experimenters=None if fields.experimenter is None else per_trajectory(grid, fields.experimenter),
        conditions=conditions,
        depth=depth,
        labels=grid.spread(_labels(sheet, fields, problem), -1) if fields.labels else None,
        source=sheet.origin.source,
        lines=grid.spread(sheet.origin.lines.astype(np.int64), 0),
        notes=tuple(dict.fromkeys(sheet.wanted.notes)),
        line_word=sheet.origin.line_word,
        symbols=problem.symbols,
        load=_load(grid, fields.load) if fields.load else None,
        below=below if censored else None,
    )
    problem.check_readings(data)
    return data


def _with_replicates(
    steps: StepGrid, actions: Actions, chosen: Flags, problem: Model
) -> tuple[StepGrid, Actions, Flags]:
    """A step's action goes to the last of its samples."""
    grid = steps.with_each_sample()
    last = np.diff(grid.times, append=np.nan) != 0
    last[grid.starts[1:] - 1] = True
    idle = [*problem.description.idle_actions, UNRECORDED][0] if problem.has_actions else 0
    step = last.cumsum() - last
    return grid, np.where(last, actions[step], np.int32(idle)), last & chosen[step]


def _all_readings(sheet: Sheet, fields: Fields, problem: Model) -> tuple[Floats, Flags]:
    """[sample, component], and which are limits. In a pool that has real readings, a limit counts half."""
    values = np.stack([_readings(sheet, fields, problem, i) for i in range(len(problem.components))], axis=1)
    below = np.zeros(values.shape, bool)
    for column, pool in enumerate(fields.readings):
        limits = [] if problem.symbols else [sheet.below(index) for index in pool]
        if np.any(limits):
            below[:, column] = np.all(limits, axis=0)
            parts = np.array([sheet.numbers(index, limits=True) for index in pool])
            values[:, column] -= np.sum(parts / 2, axis=0, where=np.array(limits) & ~below[:, column])
    return values, below


def _load(grid: StepGrid, indices: list[int]) -> Floats:
    """The geometric mean of each sample's readings of its total abundance."""
    sheet = grid.sheet
    loads = np.array([sheet.numbers(index) for index in indices])
    for index, load in zip(indices, loads, strict=True):
        if (bad := load <= 0).any():
            cause = "a load must be above 0; if that means 'not measured', leave it blank"
            raise sheet.error(bad, f"{sheet.names[index]} is {load[bad][0]:g}, but {cause}", index)
    if len(indices) == 1 and grid.one_each:
        return grid.spread(loads[0], np.nan)
    return np.exp(_merged(grid, pd.DataFrame(np.log(loads)).mean().to_numpy()))


def _readings(sheet: Sheet, fields: Fields, problem: Model, column: int) -> Floats:
    """A pool is the sum of its parts, and missing if any of them is."""
    name, indices = problem.components[column], fields.readings[column]
    if not indices:
        return np.full(len(sheet), np.nan)
    if symbols := problem.symbols:
        codes, texts = sheet.texts(indices[0])
        found = list(map(Lookup(symbols).only, texts))
        for code, text in enumerate(texts):
            if found[code] is None and not is_missing(text) and text not in sheet.settings.missing:
                cause = f"{name} is {shorten(text)!r}, which is not a symbol{suggestion(text, symbols)}"
                raise sheet.error(codes == code, cause, indices[0])
        return np.array(found, dtype=np.float64)[codes]
    readings = np.sum([sheet.numbers(index, limits=True) for index in indices], axis=0)
    if np.isnan(readings).all():
        sheet.note(f"{name} has no readings")
    if len(indices) > 1:
        sheet.note(f"{name} is the sum of {listing([sheet.names[index] for index in indices])}")
    return readings


def _depth(sheet: Sheet, fields: Fields, values: Floats, problem: Model) -> Floats | None:
    """Each sample's sequencing depth. The readings of a sample with no reads become missing."""
    counted = np.delete(np.arange(values.shape[1]), problem.exact_inputs)
    if sheet.settings.depth == "total":
        pools = [fields.readings[column] for column in counted]
        spare = set(sheet.spare()) - fields.used() - ({0} if sheet.joined else set())  # the samples' names
        taxa = sorted({i for i in spare if not sheet.try_numbers(i)[1].any()}.union(*pools))
        sheet.note(f"the depth is the total of {len(taxa):,}: {listing([sheet.names[i] for i in taxa])}")
        depth = sum((np.nan_to_num(sheet.numbers(index, True)) for index in taxa), start=np.zeros(len(sheet)))
    elif fields.depth is not None:
        depth = sheet.numbers(fields.depth)
    else:
        return None
    measured = ~np.isnan(values)[:, counted].all(axis=1)
    if (empty := measured & (depth == 0) & ~(values > 0)[:, counted].any(axis=1)).any():
        values[np.ix_(empty, counted)] = np.nan
        sheet.note(f"{empty.sum():,} samples with no reads were read as missing")
    if (bad := measured & ~empty & ~(depth > 0)).any():
        shown = "missing" if np.isnan(depth[bad][0]) else f"{depth[bad][0]:g}"
        raise sheet.error(bad, f"the depth is {shown}, but counts need one above 0", fields.depth)
    return np.where(depth > 0, depth, np.nan)


def _by_step(
    grid: StepGrid, values: Floats, below: Flags, depth: Floats | None, problem: Model
) -> tuple[Floats, Flags, Floats | None]:
    """Samples that share a step become one. A mean of counts is their sum, at the sum of their depths."""
    model = problem.observation
    if grid.one_each:
        return (
            grid.spread(values, np.nan),
            grid.spread(below, False),
            depth if depth is None else grid.spread(depth, np.nan),
        )
    averaged = grid.sheet.settings.repeats == "mean"
    all_below = _merged(grid, np.where(np.isnan(values), np.nan, below)) == 1
    merged = _merged(grid, np.where(averaged & below & ~all_below[grid.rows], values / 2, values))
    if averaged and isinstance(model, Measurement) and model.uses_depth:
        depth = np.full(len(values), model.depth or 1.0) if depth is None else depth
        counted = np.delete(np.arange(values.shape[1]), problem.exact_inputs)
        depths = np.where(np.isnan(values[:, counted]), np.nan, depth[:, None])
        rates = merged[:, counted] / _merged(grid, depths)
        total = np.bincount(grid.rows, np.nan_to_num(np.fmax.reduce(depths, axis=1)), len(grid.times))
        merged[:, counted] = np.round(rates * total[:, None])
        return merged, all_below, np.where(total > 0, total, np.nan)
    if averaged and (problem.symbols or (isinstance(model, Measurement) and model.name == "bernoulli")):
        raise grid.sheet.error(None, '[data] repeats: a mean of categories is none; use "first" or "last"')
    return merged, all_below, None if depth is None else _merged(grid, depth)


def _merged(grid: StepGrid, by_sample: Floats) -> Floats:
    """By step, as `[data] repeats` says."""
    if grid.sheet.settings.repeats == "first":
        by_sample = by_sample[np.searchsorted(grid.rows, grid.rows)]
    elif grid.sheet.settings.repeats == "mean":
        means = pd.DataFrame(by_sample).groupby(grid.rows).transform("mean")
        by_sample = means.to_numpy().reshape(by_sample.shape)
    return grid.spread(by_sample, np.nan)


def _carry_drivers(grid: StepGrid, values: Floats, drivers: list[int]) -> NDArray[np.intp]:
    """Drivers cannot be predicted through a gap, so they keep the readings of the step that is returned."""
    sampled = np.asarray(~np.isnan(values).all(axis=1))
    sampled[grid.starts[:-1]] = True
    last = np.maximum.accumulate(sampled * np.arange(len(values)))
    if carried := (~sampled & ~np.isnan(values[:, drivers][last]).all(axis=1)).sum():
        values[:, drivers] = values[:, drivers][last]
        grid.sheet.note(f"the drivers kept their last reading through {carried:,} steps with no sample")
    return last


def _labels(sheet: Sheet, fields: Fields, problem: Model) -> NDArray[np.int32]:
    labels = np.full((len(sheet), len(problem.components)), -1, dtype=np.int32)
    for column, index in fields.labels.items():
        known = np.nan_to_num(sheet.numbers(index), nan=-1)
        if (bad := (known < -1) | (known >= problem.n_levels) | (known != np.floor(known))).any():
            cause = f"a known state must be blank or a whole number from 0 to {problem.n_levels - 1}"
            raise sheet.error(bad, f"{sheet.names[index]} is {known[bad][0]:g}, but {cause}", index)
        labels[:, column] = known
    return labels


def _note_unused(sheet: Sheet, fields: Fields, problem: Model) -> None:
    used = fields.used().union(sheet.named(*sheet.settings.named_fields(), *SAMPLE_NAMES))
    used |= {0} if sheet.joined or sheet.layout == "columns" else set()  # the samples' names
    if not problem.has_actions:  # a saved table names the one action that such a problem has
        used |= {i for i in sheet.named("action") if set(sheet.texts(i)[1]) <= {"", *problem.action_names}}
    unused = [i for i, name in enumerate(sheet.names) if i not in used and (name or sheet.filled(i).any())]
    if names := [sheet.names[index] or f"number {index + 1} (no name)" for index in unused]:
        sheet.note(f"unused {sheet.field_word}s: {listing(names, most=40)}")
    if fields.time is None and not fields.trajectory and (unused or sheet.layout == "columns"):
        advice = "if that is wrong, set [data] time or trajectory"
        sheet.note(f"found no times and no series, so the samples are one trajectory, in order; {advice}")
