"""Reads a file, a DataFrame or arrays as a problem's data: trajectories, on the model's steps."""

from dataclasses import replace
from functools import reduce
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fasteeinfer.core import NO_ACTION, UNRECORDED, Data, Model, settles
from fasteeinfer.utils import (
    AnyDict,
    Floats,
    Indices,
    InputError,
    Mask,
    Strings,
    TooLargeError,
    as_list,
    require_among,
    suggestion,
)

from .layout import PLAIN_HEADER, arranged, tidy
from .names import (
    LABEL_SUFFIX,
    Lookup,
    Wanted,
    cell_text,
    fold,
    hints_at_time,
    is_design,
    is_missing,
    is_sample,
    listing,
    spelling,
)
from .sheet import Field, Fields, Sheet, latest, starts_run
from .sources import open_sheet
from .times import read_times, time_in_name

MAX_EMPTY_STEPS = 10_000_000
ON_STEP = 1e-6  # a time within this share of a step is on it
BLANK = NO_ACTION  # until it is filled in, everywhere but in a trajectory's last row


class Steps(NamedTuple):
    """Of all trajectories, laid end to end."""

    places: Indices  # [sample]: its step; samples share one only under [data] repeats
    owners: Indices  # [step]: its trajectory
    times: Floats  # [step]
    scheduled: Any  # [step]: what its condition does, or BLANK


def _wanted(problem: Model, plain: bool) -> Wanted:
    settings = problem.data_settings.for_plain_table() if plain else problem.data_settings
    measured = (name for name in problem.components if name not in settings.unmeasured)
    readings = tuple(field for name in measured for field in settings.columns.get(name, [name]))
    return Wanted(
        settings, readings, (*problem.action_names, *(problem.symbols or ()), "?"), bool(problem.symbols)
    )


def read_data(source: Any, problem: Model) -> Data:
    sheet = open_sheet(source, _wanted(problem, False))
    if _is_plain_table(sheet, problem):
        sheet = open_sheet(source, _wanted(problem, True))
        sheet.note("this is a plain table, so the [data] keys that describe another file were not used")
    return _read_sheet(tidy(arranged(sheet)), problem)


def _is_plain_table(sheet: Sheet, problem: Model) -> bool:
    """Whether this is what `Data.save` writes, although the settings were written for a lab's own file."""
    settings = sheet.settings
    if sheet.names[:3] != PLAIN_HEADER or not all(map(sheet.named, problem.components)):
        return False
    if settings.metadata:
        return not (sheet.named(settings.sample) or sheet.like(is_sample))
    asked = chain(settings.named_fields(), *settings.columns.values())
    totalled = settings.depth == "total" and "depth" in sheet.names
    return totalled or settings.layout in ("columns", "long") or not all(map(sheet.named, asked))


def _read_sheet(sheet: Sheet, problem: Model) -> Data:
    """From a sheet that has a row for each sample."""
    settings = sheet.settings
    repeats = settings.repeats
    _pools(sheet, problem)  # a component that is lacking is the likeliest fault, so it is told first
    sheet, series, times, names = _in_order(sheet, problem)

    def role(key: str, usual: Any) -> Fields:
        return sheet.role(key) if usual or getattr(settings, key, None) else []

    conditions = _conditions(sheet, series, role("condition", problem.conditions), problem)
    steps = _on_steps(sheet, series, times, conditions, problem)
    named = role("action", problem.has_actions and not settings.signals)
    actions, chosen = _actions(sheet, steps, named, role("chosen", problem.has_actions), problem)

    # Each replicate may have a row of its own. The last of them has the step's action.
    rows = steps.places
    shares = np.bincount(rows, minlength=len(actions))
    step_of = np.arange(len(actions))
    if repeats == "each":
        step_of = step_of.repeat(shares.clip(1))
        rows = np.flatnonzero(shares[step_of])
    last = np.diff(step_of, append=-1) != 0
    is_averaged = repeats == "mean" and shares.max() > 1

    def by_row(cells: Any, fill: Any = np.nan) -> Any:
        if len(step_of) == len(rows) and not repeats:
            return cells
        if is_averaged and cells.dtype == float:
            cells = pd.DataFrame(cells).groupby(rows).transform("mean").to_numpy().reshape(cells.shape)
        spread = np.full((len(step_of), *cells.shape[1:]), fill, cells.dtype)
        order = -1 if repeats == "first" else 1  # the last to be written stays
        spread[rows[::order]] = cells[::order]
        return spread

    pools = _pools(sheet, problem)
    values, limits = _readings(sheet, pools, problem)
    measured = np.delete(np.arange(len(pools)), problem.exact_inputs)
    counts = getattr(problem.observation, "uses_depth", False)
    loads = sheet.role("load")
    if settings.depth == "total":
        others = set(sheet.spare()).difference(sheet.like(is_design))
        totalled = {field for field in others if not (field.name in sheet.wanted.taken or field.worded.any())}
        totalled.update(*(pools[index] for index in measured))
        depths = [field for field in sheet.fields if field in totalled]
        sheet.mention(f"the depth is the total of {len(depths):,}", depths)
    else:
        depths = role("depth", counts)
    depth = by_row(_depth(sheet, depths, values, measured)) if depths else None
    below = by_row(np.where(np.isnan(values), np.nan, limits)) == 1 if limits.any() else None
    values = by_row(values)
    if below is not None:
        values[below] *= 2
        sheet.note(f"{below.sum():,} readings are known only to lie below a limit, such as <0.5")
    if is_averaged and (problem.symbols or getattr(problem.observation, "name", "") == "bernoulli"):
        raise sheet.error('[data] repeats: a mean of categories is none; use "first" or "last"')
    if is_averaged and counts:  # they add up, and so do their depths
        values[:, measured] = np.round(values[:, measured] * shares[:, None])
        usual = getattr(problem.observation, "depth", None) or 1.0
        depth = shares.clip(1) * (usual if depth is None else depth)
    labels = _labels(sheet, problem)
    people = sheet.role("experimenter")
    idle = [*problem.description.idle_actions, UNRECORDED][0] if problem.has_actions else 0
    data = Data(
        columns=problem.components,
        action_names=problem.action_names,
        values=values,
        actions=np.where(last, actions[step_of], np.int32(idle)),
        chosen=last & chosen[step_of],
        starts=steps.owners[step_of].searchsorted(np.arange(len(names) + 1)),
        times=steps.times[step_of],
        trajectories=tuple(names),
        experimenters=_per_trajectory(sheet, series, people) if people else None,
        conditions=conditions,
        depth=depth,
        labels=None if labels is None else by_row(labels, -1),
        source=sheet.source,
        lines=by_row(sheet.lines, 0),
        line_word=sheet.line_word,
        symbols=problem.symbols,
        load=by_row(_load(sheet, loads)) if loads else None,
        below=below,
        sample_times=by_row(times) if (times != steps.times[steps.places]).any() else None,
    )
    _note_unused(sheet, problem)
    if drivers := [*problem.drivers, *problem.ruleless]:
        _carry_drivers(sheet, data, drivers)
    problem.check_readings(data)
    return replace(data, notes=tuple(dict.fromkeys(sheet.wanted.notes)))


def _note_unused(sheet: Sheet, problem: Model) -> None:
    is_turned = sheet.layout == "columns"
    idle = sheet.stated("sample") + sheet.like(is_sample)
    if sheet.settings.metadata or is_turned:
        idle.append(sheet.first)  # the samples' names
    # A saved table names the one action of a problem that has none.
    idle += [field for field in sheet.named("action") if {"", *problem.action_names} >= set(field.texts)]
    unused = [field for field in sheet.fields if field not in idle and field.name not in sheet.wanted.taken]
    sheet.mention(f"unused {sheet.field_word}s", unused, 40)
    is_ordered = sheet.role("time") or sheet.role("trajectory") or settles(problem)
    if not is_ordered and (unused or is_turned or np.ptp(sheet.lines) >= len(sheet)):
        sheet.note(
            "found no times and no series, so the samples are one trajectory, in order; "
            "if that is wrong, set [data] time or trajectory"
        )


# Trajectories, and their steps.


def _in_order(sheet: Sheet, problem: Model) -> tuple[Sheet, Indices, Floats, list[str]]:
    """Sorted, with each sample's trajectory and time, and the trajectories' names."""
    times, is_relative = read_times(sheet)
    if keys := sheet.role("trajectory"):
        key = sheet.joined(keys)
        series = key.codes
        names = key.texts
        if not keys[1:]:
            sheet.refuse(~key.filled, f'{key} is blank; fill it in, or drop = {{ "{key}" = "" }}')
        alone = np.bincount(series) == 1
        longer = {spelling(name): name for name in compress(names, ~alone)}
        for name in compress(names, alone):
            if other := longer.get(spelling(name)):
                raise sheet.error(
                    f"the series {name!r} is spelt almost like {other!r}; spell them alike, or rename one"
                )
    else:
        series = restarts(sheet, times)
        if settles(problem) and not (np.ptp(times) or (problem.has_actions and sheet.role("action"))):
            series = sheet.rows
            sheet.note("with `settle` and no series of times, each sample is a snapshot of its own")
        names = list(map(str, range(1, series[-1] + 2)))
    if (np.diff(series) < (np.diff(times) < 0)).any():  # the series goes back, or time does within one
        order = np.lexsort((times, series))
        sheet = sheet.take(order)
        series = series[order]
        times = times[order]
        sheet.note("samples were sorted by trajectory and time")
    if not sheet.role("time"):
        times = sheet.rows * (sheet.settings.step or 1.0)
        # The file's order stands for time, unless a field such as "treatment time" runs against it.
        for field in [] if sheet.settings.step else sheet.like(hints_at_time):
            hinted = field.map(lambda text: (time_in_name(text) or [np.nan])[0], float)
            goes_back = (np.diff(hinted) < 0) & (np.diff(series) == 0)
            if field.name[3:] and not sheet.wanted.is_reading(field.name) and goes_back.any():
                raise sheet.question(
                    f"{field} may be the time, and goes back",
                    f'time = "{field}"',
                    "step = 1  # if each sample is one step, in this order",
                )
    if is_relative:
        times -= times[series.searchsorted(series)]
    return sheet, series, times, names


def restarts(sheet: Sheet, times: Floats) -> Indices:
    """A new trajectory wherever time goes back to its start. Times that never recur are one, out of order."""
    back = np.diff(times, prepend=times[0]) < 0
    if not back.any() or len(np.unique(times)) == len(times):
        return np.zeros_like(sheet.rows)
    sheet.refuse(
        back & (times != times[0]),
        lambda row: (
            f"time goes back to {times[row]:g}, not to its start, {times[0]:g}; "
            "if a series starts here, set [data] trajectory to what names it"
        ),
    )
    sheet.note(f"time restarts, so the samples were split into {back.sum() + 1:,} trajectories")
    return back.cumsum()


def _per_trajectory(sheet: Sheet, series: Indices, fields: Fields) -> Strings:
    return tuple(map(cell_text, sheet.constant(sheet.joined(fields), series, "trajectory")))


def _conditions(sheet: Sheet, series: Indices, fields: Fields, problem: Model) -> Any:
    """Each trajectory's, or None."""
    settings = sheet.settings
    known = list(problem.conditions)
    require_among(settings.conditions, known, "[data] conditions", "in [conditions]")
    mapped: dict[str, str] = {}
    for name, listed in settings.conditions.items():
        for cell in listed:
            if (other := mapped.setdefault(fold(cell), name)) != name:
                raise sheet.error(f"[data] conditions: {cell!r} selects both {other!r} and {name!r}")
    if not fields:
        if known:
            sheet.note("no trajectory has a condition: set [data] condition to the field that names them")
        return None
    cells = _per_trajectory(sheet, series, fields)
    lookup = Lookup(known)
    names = {cell: mapped.get(fold(cell)) or lookup.only(cell) for cell in cells}
    if plain := sorted(cell for cell in names if not (names[cell] or is_missing(cell))):
        if not mapped:
            sheet.refuse(
                series == cells.index(plain[0]),
                f"{listing(fields)} {listing(plain[:1])!r} is not in [conditions]"
                f"{suggestion(plain[0], known)} (add it, even if empty, or map values in [data] conditions)",
            )
        # A misspelt value must not turn a knock-out into the wild type.
        absent = mapped.keys() - map(fold, names)
        if absent and not (settings.keep or settings.drop):
            raise sheet.error(
                f"[data] conditions: no sample has {listing(fields)} {min(absent)!r}, and {listing(plain)} "
                "would have no condition; correct it, or give those one, even if empty"
            )
        sheet.note(f"{listing(fields)} {listing(plain)}: no condition")
    return tuple(map(names.get, cells))


@np.errstate(all="ignore")  # times too far apart to subtract are refused
def _on_steps(sheet: Sheet, series: Indices, times: Floats, conditions: Any, problem: Model) -> Steps:
    """Each sample, and each action that a condition schedules, goes to a step."""
    count = len(times)
    begins = starts_run(series)
    ends = np.roll(begins, -1)
    firsts = times[begins]
    once = firsts == times[ends]
    events = [
        (index, time, action)
        for index, name in enumerate(conditions or ())
        for time, action in problem.condition(name).schedule.items()
    ]
    start = firsts.min(initial=0)
    is_sampled_once = once.mean() > 0.5 and len(once) > 1 and any(firsts[once] > start)
    if is_sampled_once and (events or not settles(problem)):
        sheet.note(f"trajectories that were sampled once start, unmeasured, at time {start:g}")
        firsts[once] = start
    gaps = np.diff(times, prepend=0)
    gaps[begins] = times[begins] - firsts
    step = sheet.settings.step or _even_spacing(sheet, times, gaps, problem.takes_uneven_times)
    every = np.arange(len(firsts))
    owners = np.r_[series, every, [event[0] for event in events]].astype(int)
    moments = np.r_[times, firsts, [event[1] for event in events]]
    if step is None:  # each moment is a step
        inside = (moments >= firsts[owners]) & (moments <= times[ends][owners])
        keys = owners + 1j * moments  # which sort by trajectory, and then by time
        steps = np.unique(keys[inside])
        places = steps.searchsorted(keys)
        owners = steps.real.astype(int)
        step_times = steps.imag
    else:
        # Steps run from each first time, or from a multiple of the step if that moves fewer samples.
        origins = np.floor(firsts / step + 0.5) * step
        if any(origins != firsts):
            origins = min(firsts, origins, key=lambda zero: _is_off(times - zero[series], times, step).sum())
        numbers = np.floor((moments - origins[owners]) / step + 0.5)
        lengths = numbers[:count][ends] + 1
        if not lengths.sum() - count <= MAX_EMPTY_STEPS:
            raise TooLargeError(
                f"{sheet.source}, {sheet.place(gaps.argmax())}: the gap before this makes more than "
                f"{MAX_EMPTY_STEPS:,} steps of {step:g} with no sample; check it and [data] step"
            )
        inside = (numbers >= 0) & (numbers < lengths[owners])
        starts = lengths.cumsum() - lengths
        places = (starts[owners] + numbers * inside).astype(int)
        owners = every.repeat(lengths.astype(int))
        step_times = origins[owners] + step * (np.arange(len(owners)) - starts[owners])
        if (shifts := (moments - step_times[places]) * inside).any():
            rounded = _is_off(shifts, times, step)
            exact = np.flatnonzero(inside & ~rounded)[::-1]
            step_times[places[exact]] = moments[exact]
            if rounded.any():
                worst = abs(shifts).argmax()
                sheet.note(
                    f"{rounded.sum():,} of {count + len(events):,} times were rounded to steps of {step:g}; "
                    f"the furthest is {moments[worst]:g} to {step_times[places[worst]]:g}"
                )
    scheduled = np.full(len(owners), BLANK, np.int32)
    for position, (index, time, name) in enumerate(events, count + len(firsts)):
        event = f"{name!r} at time {time:g} of the condition {conditions[index]!r}"
        if not inside[position]:
            sheet.note(f"{event} is outside the times of a trajectory, and was left out of it")
        elif scheduled[places[position]] != BLANK:
            raise sheet.error(f"{event} shares its step with another; shorten [data] step")
        else:
            scheduled[places[position]] = problem.action_index(name)
    places = places[:count]
    again = ~starts_run(places)
    if step and (empty := len(owners) - count + again.sum()):
        sheet.note(f"{empty:,} of {len(owners):,} steps have no sample, and are predicted through")
    if again.any():
        _require_repeats(sheet, times, again, problem.takes_uneven_times)
    return Steps(places, owners, step_times, scheduled)


def _is_off(elapsed: Floats, times: Floats, step: float) -> Mask:
    """Whether each is not a whole number of steps."""
    slack = ON_STEP * step + 4 * np.spacing(abs(times).max())
    return abs(elapsed - step * np.round(elapsed / step)) > slack


def _even_spacing(sheet: Sheet, times: Floats, gaps: Floats, may_be_uneven: bool) -> float | None:
    if not (positive := gaps[gaps > 0]).size:
        return 1.0
    step = positive.min()
    uneven = _is_off(gaps, times, step) | (gaps > 1.5 * step)
    if may_be_uneven and uneven.any():
        return None
    sheet.refuse(
        uneven,
        lambda row: (
            f"times are unevenly spaced ({gaps[row]:g} apart here, and {step:g} elsewhere); "
            "set [data] step to the time that one step takes"
        ),
    )
    return positive.mean()


def _require_repeats(sheet: Sheet, times: Floats, again: Mask, is_graded: bool) -> None:
    def cause(row: int) -> str:
        fault = f"falls on the same step as {times[row - 1]:g}; shorten [data] step"
        if times[row] == times[row - 1]:
            fault = f"is repeated from {sheet.place(row - 1)}; for two series, set [data] trajectory"
        rules = '"each", "mean"' if is_graded else '"mean"'
        return f'time {times[row]:g} {fault}, or set [data] repeats to {rules}, "first" or "last"'

    if not (rule := sheet.settings.repeats):
        sheet.refuse(again, cause)
    if rule == "each" and not is_graded:
        raise sheet.error(
            '[data] repeats: only a graded network takes "each"; set [network] dynamics = "graded", or '
            'repeats = "mean"'
        )
    sheet.note(f'{again.sum():,} samples share a step with another; [data] repeats is "{rule}"')


# What was done at each step.


def _actions(sheet: Sheet, steps: Steps, named: Fields, marks: Fields, problem: Model) -> tuple[Any, Mask]:
    """Each step's action, and whether the experimenter chose it."""
    places, owners, times, scheduled = steps
    names = problem.action_names
    rule = sheet.settings.missing_action if problem.has_actions else names[0]
    default = names.index(rule) if rule in names else BLANK
    recorded = bool(named or sheet.settings.signals)
    by_sample = _named_actions(sheet, named[0], names) if named else _signals(sheet, names)
    # Of samples that share a step, at most one may have an action besides the default.
    actions = np.full_like(scheduled, BLANK)
    actions[places[by_sample == default]] = default
    rows = (by_sample != BLANK) & (by_sample != default)
    actions[places[rows]] = by_sample[rows]
    sheet.refuse(
        rows & (actions[places] != by_sample),
        "samples on one step have different actions; shorten [data] step",
    )
    planned = scheduled != BLANK
    sheet.refuse(
        (planned & (actions >= 0) & (actions != default) & (actions != scheduled))[places],
        lambda row: (
            f"the action is {names[actions[places[row]]]!r} but the condition schedules "
            f"{names[scheduled[places[row]]]!r}"
        ),
    )
    begins = starts_run(owners)
    unknown = (actions == BLANK) & ~planned & ~np.roll(begins, -1)
    if rule == "previous":
        actions[unknown] = actions[latest((actions != BLANK) | begins)[unknown]]
    else:
        actions[unknown] = UNRECORDED if rule == "?" else default
    for step in np.flatnonzero(unknown & (actions == BLANK)):
        cause = "the action is blank, before the trajectory's last row"
        if not recorded:
            cause = f"there is no action {sheet.field_word} (if it has another name, set [data] action)"
        elif rule == "previous":
            cause = "the trajectory has no previous action yet"
        elif step not in places:
            cause = f"the step before it, at time {times[step]:g}, has no row and so no action"
        raise InputError(
            f"{sheet.source}, {sheet.place(places.searchsorted(step))}: {cause}; "
            'set [data] missing_action to an action\'s name, "previous" or "?" (not recorded)'
        )
    actions[planned] = scheduled[planned]
    chosen = np.zeros_like(planned)
    chosen[places] = sheet.numbers(marks[0]) != 0 if marks else recorded
    return actions, chosen & ~planned & (actions != NO_ACTION)


def _named_actions(sheet: Sheet, field: Field, names: Strings) -> Any:
    lookup = Lookup([*names, "?"], [*range(len(names)), UNRECORDED])

    def action(text: str) -> int | None:
        return (
            BLANK if is_missing(text) and fold(text) != "none" and not lookup.all(text) else lookup.only(text)
        )

    codes = field.map(action, float)
    sheet.refuse(
        np.isnan(codes),
        lambda row: (
            f"the action {field.strings[row][:60]!r} is not one of the "
            f"problem's{suggestion(field.strings[row], names)}"
        ),
    )
    return codes.astype(np.int32)


def _signals(sheet: Sheet, names: Strings) -> Any:
    actions = np.full(len(sheet), BLANK)
    for name, field in sheet.settings.signals.items():
        levels = np.nan_to_num(sheet.numbers(sheet.require("signals", field)[0]))
        on = levels != 0
        if len(doses := np.unique(levels[on])) > 1:
            raise sheet.error(
                f"[data] signals: {field} has doses from {doses[0]:g} to {doses[-1]:g}, but an action is "
                f"only taken or not; list {field!r} in [network] components and inputs, with "
                'dynamics = "graded", or write each dose as 1'
            )
        sheet.refuse(
            on & (actions != BLANK),
            lambda row: f"the signal for {names[actions[row]]!r} is on with another; a step has one action",
        )
        actions[on] = names.index(name)
    return actions


# What was measured.


def _pools(sheet: Sheet, problem: Model) -> list[Fields]:
    """[component]: the fields to add up; none if it is unmeasured."""
    stated = {**dict.fromkeys(sheet.settings.unmeasured, ()), **sheet.settings.columns}
    ours = Lookup(problem.components)
    pools = []
    for name in problem.components:
        if name in stated:
            found = sheet.require(f"columns.{name}", *stated[name])
        elif not (found := sheet.find(name)) or ours.only(found[0].name) != name:
            hint = suggestion(name, [other for other in sheet.names if other and not ours.all(other)])
            raise sheet.error(
                f"there is no {sheet.field_word} for the component "
                f"{name!r}{hint.replace('choices', 'others')} "
                "(map it in [data] columns, or list it in [data] unmeasured)"
            )
        pools.append(found)
    return pools


def _readings(sheet: Sheet, pools: list[Fields], problem: Model) -> tuple[Floats, Mask]:
    """[sample, component], and which are limits. Those are halved, to count so in any sum or mean."""

    def read(field: Field) -> Floats:
        if problem.symbols:
            return _symbols(sheet, field, problem.symbols)
        numbers = sheet.numbers(field, limits=True)
        return numbers / (1 + field.below) if field.below.any() else numbers

    blank = sheet.field("", np.full(len(sheet), np.nan))
    values = []
    below = []
    empty = []
    for name, pool in zip(problem.components, pools, strict=True):
        values.append(reduce(np.add, map(read, pool or [blank])))
        below.append(np.all([field.below for field in pool or [blank]], 0))
        if pool[1:]:
            sheet.note(f"{name} is the sum of {listing(pool)}")
        if pool and np.isnan(values[-1]).all():
            empty.append(name)
    sheet.mention("these have no readings", empty)
    return np.stack(values, 1), np.transpose(below)


def _symbols(sheet: Sheet, field: Field, symbols: Strings) -> Floats:
    codes = field.map(Lookup(symbols, range(len(symbols))).only, float)
    sheet.refuse(
        np.isnan(codes) & ~field.map(lambda text: is_missing(text) or text in field.missing),
        lambda row: (
            f"{field} is {field.strings[row][:60]!r}, which is not a "
            f"symbol{suggestion(field.strings[row], symbols)}"
        ),
    )
    return codes


def _depth(sheet: Sheet, fields: Fields, values: Floats, columns: Indices) -> Floats:
    """Each sample's sequencing depth. The readings of a sample with no reads become missing."""
    depth = np.nansum([sheet.numbers(field, limits=True) for field in fields], 0)
    highest = np.fmax.reduce(values[:, columns], 1)
    empty = (depth == 0) & (highest == 0)
    values[np.ix_(empty, columns)] = np.nan
    sheet.mention(f"{sheet.line_word}s with no reads were read as missing", sheet.lines[empty])
    sheet.refuse(
        ~np.isnan(highest) & ~empty & (depth <= 0),
        "the depth is missing, or is not above 0, as counts need it to be",
    )
    return np.where(depth > 0, depth, np.nan)


def _load(sheet: Sheet, fields: Fields) -> Floats:
    """The geometric mean of each sample's readings of its total abundance."""
    loads = np.array(list(map(sheet.numbers, fields)))
    sheet.refuse((loads <= 0).any(0), "a load must be above 0, or else blank")
    return np.exp(pd.DataFrame(np.log(loads)).mean().to_numpy()) if fields[1:] else loads[0]


def _carry_drivers(sheet: Sheet, data: Data, drivers: list[int]) -> None:
    """Drivers cannot be predicted through a gap, so they keep their last readings."""
    gaps: Any = np.isnan(data.values).all(1)
    gaps[data.firsts] = False
    last = latest(~gaps)
    for cells in data.values, data.below:
        if cells is not None:
            cells[:, drivers] = cells[:, drivers][last]
    if data.depth is not None:
        data.depth[:] = data.depth[last]
    if carried := np.isfinite(data.values[gaps]).any(1).sum():
        sheet.note(f"the drivers kept their last reading through {carried:,} steps with no sample")


def _labels(sheet: Sheet, problem: Model) -> Any:
    """[sample, component]: the known states, if there are any."""
    labels = None
    for column, name in enumerate(problem.components):
        stated = sheet.settings.labels.get(name)
        if not stated and sheet.wanted.is_reading(name + LABEL_SUFFIX):
            continue
        for field in sheet.require("labels", stated) if stated else sheet.find(name + LABEL_SUFFIX):
            if labels is None:
                labels = np.full((len(sheet), problem.n_components), -1, np.int32)
            known = np.nan_to_num(sheet.numbers(field), nan=-1)
            sheet.refuse(
                ~np.isin(known, range(-1, problem.n_levels)),
                lambda row: (
                    f"{field} is {known[row]:g}, but a known state must be blank "  # noqa: B023
                    f"or a whole number from 0 to {problem.n_levels - 1}"
                ),
            )
            labels[:, column] = known
    return labels


# Arrays pass through the same checks as a file.


def read_arrays(problem: Model, values: Any, by_row: AnyDict, by_series: AnyDict) -> Data:
    """See `Data.from_arrays`."""
    columns = problem.components
    is_listed = isinstance(values, list | tuple)
    first = _array(next(iter(values if is_listed else np.atleast_1d(values)), ()))
    if first.shape[-1:] != (len(columns),):  # these need no columns
        columns = columns[: len(columns) - len(problem.inhibitors)]
    several = first.ndim == 2
    if len(columns) == first.ndim == 1 and is_listed:
        several = any(np.size(part) > 1 for part in values)
    lengths = [len(np.atleast_1d(_array(part))) for part in (values if several else [values])]
    count = len(lengths)
    fields: Fields = []
    for name, given in {"values": values, **by_row}.items():
        if given is None:
            continue
        names = {"values": columns, "labels": [each + LABEL_SUFFIX for each in problem.components]}.get(
            name, [name]
        )
        coded = {"values": problem.symbols, "action": problem.action_names}.get(name)
        parts = as_list(given) if several else [given]
        if len(parts) != count:
            raise InputError(f"arrays: {name} must be listed for each of the {count} trajectories")
        tables: list[Any] = []
        for part, length in zip(map(_array, parts), lengths, strict=True):
            table = _named(part, coded, name) if coded else part
            if name == "action" and table.size == length - 1:
                table = np.append(table, "")
            if table.ndim == len(names) == 1:
                table = table[:, None]
            if table.shape != (length, len(names)) or not length:
                raise InputError(
                    f"arrays: trajectory {len(tables) + 1} has {length} rows, and {name} must have the "
                    f"shape (rows, {len(names)}), with rows, not {table.shape}"
                )
            tables.append(table)
        fields += map(Field, names, np.concatenate(tables).T)
    for name, listed in {"trajectory": range(1, count + 1), **by_series}.items():
        listed = as_list(listed)
        if len(set(listed) if name == "trajectory" else listed) != count or listed[count:]:
            raise InputError(f"arrays: each of the {count} trajectories needs its own {name} name")
        fields.append(Field(name, np.repeat(listed, lengths)))
    return _read_sheet(Sheet(fields, np.arange(sum(lengths)) + 1, "arrays", _wanted(problem, True)), problem)


def _array(given: Any) -> Any:
    try:
        array = np.asarray(given)
        return pd.Series(array).to_numpy(object) if array.dtype.kind in "Mm" else array
    except ValueError:
        raise InputError("arrays: the rows of a trajectory differ in length") from None


def _named(cells: Any, names: Strings, what: str) -> Any:
    """Indices as names. As in `Data`, -1 is unrecorded and -2 or NaN is blank."""
    if cells.dtype.kind not in "fiub":
        return cells.astype(object)
    indices = np.nan_to_num(cells.astype(float), nan=NO_ACTION)
    if (bad := ~np.isin(indices, range(NO_ACTION, len(names)))).any():
        raise InputError(f"arrays: {what} {cells[bad][0]} is not an index from 0 to {len(names) - 1}")
    return np.array([*names, "", "?"], object)[indices.astype(int)]
