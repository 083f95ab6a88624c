"""Reads a file, a DataFrame or arrays as a problem's data: trajectories, on the model's steps."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fasteeinfer.core.data import NO_ACTION, UNRECORDED, Data
from fasteeinfer.core.designs import settles
from fasteeinfer.core.model import Model
from fasteeinfer.io.tables import names as words
from fasteeinfer.io.tables.layout import PLAIN_HEADER, arranged, find_role, tidy
from fasteeinfer.io.tables.names import LABEL_SUFFIX, Lookup, Wanted, fold, is_missing, listing
from fasteeinfer.io.tables.sheet import Field, Fields, Flags, Indices, Sheet, latest, starts_run
from fasteeinfer.io.tables.sources import Source, open_sheet
from fasteeinfer.io.tables.times import read_times, time_in_name
from fasteeinfer.utils.errors import InputError, TooLargeError
from fasteeinfer.utils.formatting import shortened
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.validation import suggestion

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
    pools = dict.fromkeys(settings.unmeasured, ()) | settings.columns
    readings = tuple(field for name in problem.components for field in pools.get(name, [name]))
    return Wanted(
        settings, readings, (*problem.action_names, *(problem.symbols or ()), "?"), bool(problem.symbols)
    )


def read_data(source: Source, problem: Model) -> Data:
    sheet = open_sheet(source, _wanted(problem, plain=False))
    if _is_plain_table(sheet, problem):
        sheet = open_sheet(source, _wanted(problem, plain=True))
        sheet.note("this is a plain table, so the [data] keys that describe another file were not used")
    return _read_sheet(tidy(arranged(sheet)), problem)


def _is_plain_table(sheet: Sheet, problem: Model) -> bool:
    """Whether this is what `Data.save` writes, although the settings were written for a lab's own file."""
    settings = sheet.settings
    if sheet.names[:3] != PLAIN_HEADER or not all(map(sheet.named, problem.components)):
        return False
    if settings.metadata:
        return not (sheet.named(settings.sample) or sheet.like(words.is_sample))
    asked = chain(settings.named_fields(), *settings.columns.values())
    totalled = settings.depth == "total" and "depth" in sheet.names
    return totalled or settings.layout in ("columns", "long") or not all(map(sheet.named, asked))


def _read_sheet(sheet: Sheet, problem: Model) -> Data:
    """From a sheet that has a row for each sample."""
    settings = sheet.settings
    _pools(sheet, problem)  # a component that is lacking is the likeliest fault, so it is told first
    sheet, series, times, names = _in_order(sheet, problem)
    used = {*find_role(sheet, "time"), *find_role(sheet, "trajectory")}
    is_ordered = bool(used) or settles(problem)

    def role(key: str, usual: Any = True) -> Fields:
        fields = find_role(sheet, key) if usual or getattr(settings, key, None) else []
        used.update(fields)
        return fields

    conditions = _conditions(sheet, series, role("condition", problem.conditions), problem)
    steps = _on_steps(sheet, series, times, conditions, problem)
    named = role("action", problem.has_actions and not settings.signals)
    actions, chosen = _actions(sheet, steps, named, role("chosen", problem.has_actions), problem)

    # Each replicate may have a row of its own. The last of them has the step's action.
    shares = np.bincount(steps.places, minlength=len(actions))
    step_of = np.arange(len(actions))
    rows = steps.places
    if settings.repeats == "each":
        step_of = step_of.repeat(np.maximum(shares, 1))
        rows = np.flatnonzero(shares[step_of])
    last = np.diff(step_of, append=-1) != 0
    is_merged = settings.repeats != "each" and shares.max() > 1

    def by_row(by_sample: Any, fill: Any = np.nan) -> Any:
        if len(step_of) == len(rows) and not is_merged:
            return by_sample
        spread = np.full((len(step_of), *by_sample.shape[1:]), fill, by_sample.dtype)
        if is_merged and settings.repeats == "mean" and by_sample.dtype == float:
            by_sample = (
                pd.DataFrame(by_sample).groupby(rows).transform("mean").to_numpy().reshape(by_sample.shape)
            )
        order = -1 if settings.repeats == "first" else 1  # the last to be written stays
        spread[rows[::order]] = by_sample[::order]
        return spread

    pools = _pools(sheet, problem)
    used.update(*pools)
    values, limits = _readings(sheet, pools, problem)
    measured = np.delete(np.arange(len(pools)), problem.exact_inputs)
    counts = getattr(problem.observation, "uses_depth", False)
    loads = role("load")
    if settings.depth == "total":
        others = set(sheet.spare()).difference(used, sheet.like(words.is_design))
        totalled = {field for field in others if not field.worded.any()}.union(*(pools[i] for i in measured))
        depths = [field for field in sheet.fields if field in totalled]
        sheet.note(f"the depth is the total of {len(depths):,}: {listing(depths)}")
    else:
        depths = role("depth", counts)
    depth = by_row(_depth(sheet, depths, values, measured)) if depths else None
    below = by_row(np.where(np.isnan(values), np.nan, limits)) == 1 if limits.any() else None
    values = by_row(values)
    if below is not None:
        values[below] *= 2
        sheet.note(f"{below.sum():,} readings are known only to lie below a limit, such as <0.5")
    if is_merged and settings.repeats == "mean":
        if problem.symbols or getattr(problem.observation, "name", "") == "bernoulli":
            raise sheet.error('[data] repeats: a mean of categories is none; use "first" or "last"')
        if counts:  # they add up, and so do their depths
            values[:, measured] = np.round(values[:, measured] * shares[:, None])
            usual = getattr(problem.observation, "depth", None) or 1.0
            depth = np.maximum(shares, 1) * (usual if depth is None else depth)
    labels = _labels(sheet, problem, used)
    people = role("experimenter")
    idle = [*problem.description.idle_actions, UNRECORDED][0] if problem.has_actions else 0
    data = Data(
        columns=tuple(problem.components),
        action_names=tuple(problem.action_names),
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
    _note_unused(sheet, used, is_ordered, problem)
    if drivers := [*problem.drivers, *problem.ruleless]:
        _carry_drivers(sheet, data, drivers)
    problem.check_readings(data)
    return replace(data, notes=tuple(dict.fromkeys(sheet.wanted.notes)))


def _note_unused(sheet: Sheet, used: set[Field], is_ordered: bool, problem: Model) -> None:
    used.update(sheet.named(*sheet.settings.named_fields()), sheet.like(words.is_sample))
    if sheet.settings.metadata or sheet.layout == "columns":
        used.add(sheet.first)  # the samples' names
    # A saved table names the one action of a problem that has none.
    used.update(
        field for field in sheet.named("action") if {"", *problem.action_names}.issuperset(field.texts)
    )
    if unused := [field for field in sheet.fields if field not in used]:
        sheet.note(f"unused {sheet.field_word}s: {listing(unused, 40)}")
    if not is_ordered and (unused or sheet.layout == "columns" or np.ptp(sheet.lines) >= len(sheet)):
        sheet.note(
            "found no times and no series, so the samples are one trajectory, in order; "
            "if that is wrong, set [data] time or trajectory"
        )


# Trajectories, and their steps.


def _in_order(sheet: Sheet, problem: Model) -> tuple[Sheet, Indices, Floats, list[str]]:
    """Sorted, with each sample's trajectory and time, and the trajectories' names."""
    timed = find_role(sheet, "time")
    times, dated = read_times(sheet, timed[0]) if timed else (np.zeros(len(sheet)), False)
    if keys := find_role(sheet, "trajectory"):
        key = sheet.joined(keys)
        series = key.codes
        names = key.texts
        if "" in names and not keys[1:]:
            raise sheet.error(f'{key} is blank; fill it in, or drop = {{ "{key}" = "" }}', ~key.filled)
        if (alone := np.bincount(series) == 1).any():
            longer = Lookup([name.rstrip(".") for name in np.compress(~alone, names)])
            for name in np.compress(alone, names).tolist():
                for other in longer.all(name.rstrip(".")):
                    raise sheet.error(
                        f"the series {name!r} is spelt almost like {other!r}; spell them alike, "
                        "or rename one",
                        key.strings == name,
                    )
    else:
        series = restarts(sheet, times)
        if settles(problem) and not (np.ptp(times) or (problem.has_actions and find_role(sheet, "action"))):
            series = np.arange(len(sheet))
            sheet.note("with `settle` and no series of times, each sample is a snapshot of its own")
        names = list(map(str, range(1, series[-1] + 2)))
    order = np.lexsort((times, series))
    if (np.diff(order) < 0).any():
        sheet = sheet.take(order)
        sheet.note("samples were sorted by trajectory and time")
    series = series[order]
    times = times[order] if timed else np.arange(len(sheet), dtype=float) * (sheet.settings.step or 1)
    if dated or not timed:
        times -= times[series.searchsorted(series)]
    for field in [] if timed or sheet.settings.step else sheet.like(words.hints_at_time):
        # The file's order stands for time, unless a field such as "treatment time" runs against it.
        hinted = field.map(lambda text: (time_in_name(text) or [np.nan])[0], float)
        goes_back = (np.diff(hinted) < 0) & (np.diff(series) == 0)
        if field.name[3:] and not sheet.wanted.is_reading(field.name) and goes_back.any():
            raise sheet.question(
                f"{field} may be the time, and goes back",
                f'time = "{field}"',
                "step = 1  # if each sample is one step, in this order",
            )
    return sheet, series, times, names


def restarts(sheet: Sheet, times: Floats) -> Indices:
    """A new trajectory wherever time goes back to its start. Times that never recur are one, out of order."""
    back = np.append(False, times[1:] < times[:-1])
    if not back.any() or len(np.unique(times)) == len(times):
        return np.zeros(len(sheet), np.intp)
    if (partway := back & (times != times[0])).any():
        raise sheet.error(
            f"time goes back to {times[partway][0]:g}, not to its start, {times[0]:g}; "
            "if a series starts here, set [data] trajectory to what names it",
            partway,
        )
    sheet.note(f"time restarts, so the samples were split into {back.sum() + 1:,} trajectories")
    return back.cumsum()


def _per_trajectory(sheet: Sheet, series: Indices, fields: Fields) -> tuple[str, ...]:
    """What these fields say of each trajectory, in all of its rows or in some."""
    field = sheet.joined(fields)
    cells = field.strings
    filled = field.filled
    values = np.full(series[-1] + 1, "", object)
    values[series[filled][::-1]] = cells[filled][::-1]
    if (changes := filled & (cells != values[series])).any():
        raise sheet.error(
            f"{field} changes from {values[series[changes][0]]!r} to {cells[changes][0]!r} within one "
            "trajectory",
            changes,
        )
    return tuple(values)


def _conditions(sheet: Sheet, series: Indices, fields: Fields, problem: Model) -> Any:
    """Each trajectory's, or None."""
    known = list(problem.conditions)
    mapped: dict[str, str] = {}
    for name, listed in sheet.settings.conditions.items():
        if name not in known:
            raise sheet.error(f"[data] conditions: {name!r} is not in [conditions]{suggestion(name, known)}")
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
            raise sheet.error(
                f"{listing(fields)} {shortened(plain[0], 60)!r} is not in "
                f"[conditions]{suggestion(plain[0], known)} "
                "(add it, even if empty, or map values in [data] conditions)",
                series == cells.index(plain[0]),
            )
        # A misspelt value must not turn a knock-out into the wild type.
        absent = mapped.keys() - map(fold, names)
        if absent and not (sheet.settings.keep or sheet.settings.drop):
            raise sheet.error(
                f"[data] conditions: no sample has {listing(fields)} {min(absent)!r}, and {listing(plain)} "
                "would have no condition; correct it, or give those one, even if empty"
            )
        sheet.note(f"{listing(fields)} {listing(plain)}: no condition")
    return tuple(map(names.get, cells))


@np.errstate(over="ignore", invalid="ignore")  # times too far apart to subtract are refused
def _on_steps(sheet: Sheet, series: Indices, times: Floats, conditions: Any, problem: Model) -> Steps:
    """Each sample, and each action that a condition schedules, goes to a step."""
    begins = starts_run(series)
    ends = np.roll(begins, -1)
    firsts = times[begins]
    once = firsts == times[ends]
    events = [
        (index, time, action)
        for index, name in enumerate(conditions or ())
        for time, action in problem.condition(name).schedule.items()
    ]
    if once.mean() > 0.5 and len(once) > 1 and (events or not settles(problem)):
        start = firsts.min(initial=0)
        if (firsts[once] > start).any():
            sheet.note(f"trajectories that were sampled once start, unmeasured, at time {start:g}")
        firsts[once] = start
    gaps = np.diff(times, prepend=0)
    gaps[begins] = times[begins] - firsts
    step = sheet.settings.step or _even_spacing(sheet, times, gaps, problem.takes_uneven_times)
    every = np.arange(len(firsts))
    owners = np.r_[series, every, [event[0] for event in events]].astype(np.intp)
    moments = np.r_[times, firsts, [event[1] for event in events]]
    if step is None:  # each moment is a step
        inside = (moments >= firsts[owners]) & (moments <= times[ends][owners])
        keys = owners + 1j * moments  # which sort by trajectory, and then by time
        steps = np.unique(keys[inside])
        places = steps.searchsorted(keys)
        owners = steps.real.astype(np.intp)
        step_times = steps.imag
    else:
        # Steps run from each first time, or from a multiple of the step if that moves fewer samples.
        origins = np.floor(firsts / step + 0.5) * step
        if (origins != firsts).any():
            origins = min(firsts, origins, key=lambda zero: _is_off(times - zero[series], times, step).sum())
        counts = np.floor((moments - origins[owners]) / step + 0.5)
        lengths = counts[: len(times)][ends] + 1
        if not lengths.sum() - len(times) <= MAX_EMPTY_STEPS:
            raise TooLargeError(
                f"{sheet.source}, {sheet.place(gaps.argmax())}: the gap before this makes more than "
                f"{MAX_EMPTY_STEPS:,} steps of {step:g} with no sample; check it and [data] step"
            )
        inside = (counts >= 0) & (counts < lengths[owners])
        starts = lengths.cumsum() - lengths
        places = (starts[owners] + counts * inside).astype(np.intp)
        owners = every.repeat(lengths.astype(np.intp))
        step_times = origins[owners] + step * (np.arange(len(owners)) - starts[owners])
        if (shifts := np.where(inside, moments - step_times[places], 0)).any():
            rounded = _is_off(shifts, times, step)
            exact = inside & ~rounded
            step_times[places[exact][::-1]] = moments[exact][::-1]
            if rounded.any():
                worst = np.abs(shifts).argmax()
                sheet.note(
                    f"{rounded.sum():,} of {len(times) + len(events):,} times were rounded to steps "
                    f"of {step:g}; "
                    f"the furthest is {moments[worst]:g} to {step_times[places[worst]]:g}"
                )
    scheduled = np.full(len(owners), BLANK, np.int32)
    for position, (index, time, name) in enumerate(events, len(times) + len(firsts)):
        event = f"{name!r} at time {time:g} of the condition {conditions[index]!r}"
        if not inside[position]:
            sheet.note(f"{event} is outside the times of a trajectory, and was left out of it")
        elif scheduled[places[position]] != BLANK:
            raise sheet.error(f"{event} shares its step with another; shorten [data] step")
        else:
            scheduled[places[position]] = problem.action_names.index(name)
    places = places[: len(times)]
    again = ~starts_run(places)
    if step and (empty := len(owners) - len(places) + again.sum()):
        sheet.note(f"{empty:,} of {len(owners):,} steps have no sample, and are predicted through")
    if again.any():
        _require_repeats(sheet, times, again, problem.takes_uneven_times)
    return Steps(places, owners, step_times, scheduled)


def _is_off(elapsed: Floats, times: Floats, step: float) -> Flags:
    """Whether each is not a whole number of steps."""
    slack = ON_STEP * step + 4 * np.spacing(np.abs(times).max())
    return np.abs(elapsed - step * np.round(elapsed / step)) > slack


def _even_spacing(sheet: Sheet, times: Floats, gaps: Floats, may_be_uneven: bool) -> float | None:
    if not (positive := gaps[gaps > 0]).size:
        return 1.0
    step = positive.min()
    if not (uneven := _is_off(gaps, times, step) | (gaps > 1.5 * step)).any():
        return positive.mean()
    if may_be_uneven:
        return None
    raise sheet.error(
        f"times are unevenly spaced ({gaps[uneven][0]:g} apart here, and {step:g} elsewhere); "
        "set [data] step to the time that one step takes",
        uneven,
    )


def _require_repeats(sheet: Sheet, times: Floats, again: Flags, is_graded: bool) -> None:
    rule = sheet.settings.repeats
    row = again.argmax()
    if rule is None:
        cause = f"time {times[row]:g} falls on the same step as {times[row - 1]:g}; shorten [data] step"
        if times[row] == times[row - 1]:
            cause = (
                f"time {times[row]:g} is repeated from {sheet.place(row - 1)}; for two series, "
                "set [data] trajectory"
            )
        rules = '"each", "mean"' if is_graded else '"mean"'
        raise sheet.error(f'{cause}, or set [data] repeats to {rules}, "first" or "last"', row)
    if rule == "each" and not is_graded:
        raise sheet.error(
            '[data] repeats: only a graded network takes "each"; set [network] dynamics = "graded", '
            'or repeats = "mean"'
        )
    sheet.note(f'{again.sum():,} samples share a step with another; [data] repeats is "{rule}"')


# What was done at each step.


def _actions(sheet: Sheet, steps: Steps, named: Fields, marks: Fields, problem: Model) -> tuple[Any, Flags]:
    """Each step's action, and whether the experimenter chose it."""
    places, owners, times, scheduled = steps
    names = problem.action_names
    rule = sheet.settings.missing_action if problem.has_actions else names[0]
    default = names.index(rule) if rule in names else BLANK
    recorded = bool(named or sheet.settings.signals)
    by_sample = _named_actions(sheet, named[0], names) if named else _signals(sheet, names)
    # Of samples that share a step, at most one may have an action besides the default.
    actions = np.full(len(times), BLANK, np.int32)
    given = by_sample != BLANK
    for rows in given, given & (by_sample != default):
        actions[places[rows]] = by_sample[rows]
    if (clash := rows & (actions[places] != by_sample)).any():
        raise sheet.error("samples on one step have different actions; shorten [data] step", clash)
    planned = scheduled != BLANK
    if (clash := planned & (actions >= 0) & (actions != default) & (actions != scheduled)).any():
        raise sheet.error(
            f"the action is {names[actions[clash][0]]!r} but the condition schedules "
            f"{names[scheduled[clash][0]]!r}",
            clash[places],
        )
    begins = starts_run(owners)
    unknown = (actions == BLANK) & ~planned & ~np.roll(begins, -1)
    if rule == "previous":
        actions[unknown] = actions[latest((actions != BLANK) | begins)[unknown]]
    else:
        actions[unknown] = UNRECORDED if rule == "?" else default
    for step in np.flatnonzero(unknown & (actions == BLANK)):
        row = places.searchsorted(step)
        cause = "the action is blank, before the trajectory's last row"
        if not recorded:
            cause = f"there is no action {sheet.field_word} (if it has another name, set [data] action)"
        elif rule == "previous":
            cause = "the trajectory has no previous action yet"
        elif places[row] != step:
            cause = f"the step before it, at time {times[step]:g}, has no row and so no action"
        raise sheet.error(
            f'{cause}; set [data] missing_action to an action\'s name, "previous" or "?" (not recorded)', row
        )
    actions[planned] = scheduled[planned]
    chosen = np.zeros(len(times), bool)
    chosen[places] = sheet.numbers(marks[0]) != 0 if marks else recorded
    return actions, chosen & ~planned & (actions != NO_ACTION)


def _named_actions(sheet: Sheet, field: Field, names: tuple[str, ...]) -> Any:
    lookup = Lookup(names, range(len(names)))

    def action(text: str) -> int:
        if (found := lookup.only(text)) is not None:
            return found
        if not is_missing(text) or fold(text) == "none":
            raise sheet.error(
                f"the action {shortened(text, 60)!r} is not one of the problem's{suggestion(text, names)}",
                field.strings == text,
            )
        return UNRECORDED if text == "?" else BLANK

    return field.map(action, np.int32)


def _signals(sheet: Sheet, names: tuple[str, ...]) -> Any:
    actions = np.full(len(sheet), BLANK, np.int32)
    for name, field in sheet.settings.signals.items():
        levels = np.nan_to_num(sheet.numbers(sheet.require("signals", field)[0]))
        on = levels != 0
        if len(doses := np.unique(levels[on])) > 1:
            raise sheet.error(
                f"[data] signals: {field} has doses from {doses[0]:g} to {doses[-1]:g}, "
                "but an action is only "
                f'taken or not; list {field!r} in [network] components and inputs, with dynamics = "graded", '
                "or write each dose as 1"
            )
        if (both := on & (actions != BLANK)).any():
            raise sheet.error(
                f"the signals for {names[actions[both][0]]!r} and {name!r} are both on; "
                "a step has one action",
                both,
            )
        actions[on] = names.index(name)
    return actions


# What was measured.


def _pools(sheet: Sheet, problem: Model) -> list[Fields]:
    """[component]: the fields to add up; none if it is unmeasured."""
    stated = dict.fromkeys(sheet.settings.unmeasured, ()) | sheet.settings.columns
    ours = Lookup(problem.components)
    pools = []
    for name in problem.components:
        found = sheet.require(f"columns.{name}", *stated[name]) if name in stated else sheet.find(name)
        if name not in stated and not (found and ours.only(found[0].name) == name):
            hint = suggestion(name, [other for other in sheet.names if other and not ours.all(other)])
            raise sheet.error(
                f"there is no {sheet.field_word} for the component "
                f"{name!r}{hint.replace('choices', 'others')} "
                "(map it in [data] columns, or list it in [data] unmeasured)"
            )
        pools.append(found)
    return pools


def _readings(sheet: Sheet, pools: list[Fields], problem: Model) -> tuple[Floats, Flags]:
    """[sample, component], and which are limits. Those are halved, to count so in any sum or mean."""
    values = np.full((len(pools), len(sheet)), np.nan)
    below = np.zeros(values.shape, bool)
    empty = []
    for column, (name, pool) in enumerate(zip(problem.components, pools, strict=True)):
        if pool and problem.symbols:
            values[column] = _symbols(sheet, pool[0], problem.symbols)
        elif pool:
            parts = [sheet.numbers(field, limits=True) for field in pool]
            values[column] = sum(
                p / (1 + f.below) if f.below.any() else p for p, f in zip(parts, pool, strict=True)
            )
            below[column] = np.all([field.below for field in pool], 0)
        if pool[1:]:
            sheet.note(f"{name} is the sum of {listing(pool)}")
        if pool and np.isnan(values[column]).all():
            empty.append(name)
    if empty:
        sheet.note(f"these have no readings: {listing(empty)}")
    return np.ascontiguousarray(values.T), below.T


def _symbols(sheet: Sheet, field: Field, symbols: tuple[str, ...]) -> Floats:
    codes = field.map(Lookup(symbols, range(len(symbols))).only, float)
    if (bad := np.isnan(codes) & ~field.map(lambda text: is_missing(text) or text in field.missing)).any():
        text = shortened(field.strings[bad][0], 60)
        raise sheet.error(f"{field} is {text!r}, which is not a symbol{suggestion(text, symbols)}", bad)
    return codes


def _depth(sheet: Sheet, fields: Fields, values: Floats, columns: Indices) -> Floats:
    """Each sample's sequencing depth. The readings of a sample with no reads become missing."""
    depth = np.nansum([sheet.numbers(field, limits=True) for field in fields], 0)
    highest = np.fmax.reduce(values[:, columns], 1)
    if (empty := (depth == 0) & (highest == 0)).any():
        values[np.ix_(empty, columns)] = np.nan
        sheet.note(f"{empty.sum():,} samples with no reads were read as missing")
    if (bad := ~np.isnan(highest) & ~empty & (depth <= 0)).any():
        raise sheet.error("the depth is missing, or is not above 0, as counts need it to be", bad)
    return np.where(depth > 0, depth, np.nan)


def _load(sheet: Sheet, fields: Fields) -> Floats:
    """The geometric mean of each sample's readings of its total abundance."""
    loads = np.array(list(map(sheet.numbers, fields)))
    if (bad := loads <= 0).any():
        raise sheet.error(f"a load is {loads[bad][0]:g}; it must be above 0, or else blank", bad.any(0))
    return np.exp(pd.DataFrame(np.log(loads)).mean().to_numpy()) if fields[1:] else loads[0]


def _carry_drivers(sheet: Sheet, data: Data, drivers: list[int]) -> None:
    """Drivers cannot be predicted through a gap, so they keep their last readings."""
    gaps: Any = np.isnan(data.values).all(1)
    gaps[data.starts[:-1]] = False
    last = latest(~gaps)
    for cells in data.values, data.below:
        if cells is not None:
            cells[:, drivers] = cells[:, drivers][last]
    if data.depth is not None:
        data.depth[:] = data.depth[last]
    if carried := np.isfinite(data.values[gaps]).any(1).sum():
        sheet.note(f"the drivers kept their last reading through {carried:,} steps with no sample")


def _labels(sheet: Sheet, problem: Model, used: set[Field]) -> Any:
    """[sample, component]: the known states, if there are any. Their fields join `used`."""
    labels = None
    for column, name in enumerate(problem.components):
        stated = sheet.settings.labels.get(name)
        for field in (
            sheet.require("labels", stated) if stated else set(sheet.find(name + LABEL_SUFFIX)) - used
        ):
            known = np.nan_to_num(sheet.numbers(field), nan=-1)
            if (bad := ~np.isin(known, range(-1, problem.n_levels))).any():
                raise sheet.error(
                    f"{field} is {known[bad][0]:g}, but a known state must be blank "
                    f"or a whole number from 0 to {problem.n_levels - 1}",
                    bad,
                )
            if labels is None:
                labels = np.full((len(sheet), len(problem.components)), -1, np.int32)
            labels[:, column] = known
            used.add(field)
    return labels


# Arrays pass through the same checks as a file.


def read_arrays(problem: Model, values: Any, by_row: Mapping[str, Any], by_series: Mapping[str, Any]) -> Data:
    """See `Data.from_arrays`."""
    width = len(problem.components)
    values = values if isinstance(values, list | tuple) else np.atleast_1d(values)
    first = _array(next(iter(values), ()))
    if first.shape[-1:] != (width,):  # these need no columns
        width -= len(problem.inhibitors)
    several = first.ndim == 2
    if width == first.ndim == 1 and isinstance(values, list | tuple):
        several = any(np.size(part) > 1 for part in values)
    readings = [_table(part, width, "values") for part in (values if several else [values])]
    lengths = list(map(len, readings))
    fields = [
        Field(name, _named(column, problem.symbols, "values") if problem.symbols else column)
        for name, column in zip(problem.components, np.concatenate(readings).T, strict=False)
    ]
    for name, given in by_row.items():
        if given is not None:
            fields += _row_fields(name, given if several else [given], lengths, problem)
    for name, listed in {"trajectory": range(1, len(lengths) + 1), **by_series}.items():
        listed = np.array([listed] if isinstance(listed, str) else list(listed))
        if len(listed) != len(lengths) or (name == "trajectory" and len(set(listed)) < len(listed)):
            raise InputError(f"arrays: each of the {len(lengths)} trajectories needs its own {name} name")
        fields.append(Field(name, listed.repeat(lengths)))
    return _read_sheet(
        Sheet(fields, np.arange(sum(lengths)) + 1, "arrays", _wanted(problem, plain=True)), problem
    )


def _array(given: Any) -> Any:
    try:
        array = np.asarray(given)
        return pd.Series(array).to_numpy(object) if array.dtype.kind in "Mm" else array
    except ValueError:
        raise InputError("arrays: the rows of a trajectory differ in length") from None


def _table(given: Any, width: int, name: str) -> Any:
    table = _array(given)
    table = table[:, None] if table.ndim == width == 1 else table
    if table.shape[1:] != (width,) or not len(table):
        raise InputError(f"arrays: {name} must have the shape (rows, {width}), with rows, not {table.shape}")
    return table


def _row_fields(name: str, parts: Any, lengths: list[int], problem: Model) -> Fields:
    if not hasattr(parts, "__len__") or len(parts) != len(lengths):
        raise InputError(f"arrays: {name} must be listed for each of the {len(lengths)} trajectories")
    names = [each + LABEL_SUFFIX for each in problem.components] if name == "labels" else [name]
    tables = []
    for part, length in zip(parts, lengths, strict=True):
        if name == "action":
            part = _named(_array(part), problem.action_names, name)
            part = np.append(part, "") if np.size(part) == length - 1 else part
        tables.append(_table(part, len(names), name))
        if len(part) != length:
            raise InputError(
                f"arrays: trajectory {len(tables)} has {length} rows, but {name} has {len(part)}"
            )
    return list(map(Field, names, np.concatenate(tables).T))


def _named(cells: Any, names: tuple[str, ...], what: str) -> Any:
    """Indices as names. As in `Data`, -1 is unrecorded and -2 or NaN is blank."""
    if cells.dtype.kind not in "fiub":
        return cells.astype(object)
    indices = np.nan_to_num(cells.astype(float), nan=NO_ACTION)
    if (bad := ~np.isin(indices, range(NO_ACTION, len(names)))).any():
        raise InputError(f"arrays: {what} {cells[bad][0]} is not an index from 0 to {len(names) - 1}")
    return np.array([*names, "", "?"], object)[indices.astype(int)]
