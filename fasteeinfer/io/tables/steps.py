"""Splits samples into trajectories, lays each on the model's steps, and says what was done at each."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fasteeinfer.core.data import NO_ACTION, UNRECORDED
from fasteeinfer.core.designs import settles
from fasteeinfer.core.environment import Actions
from fasteeinfer.core.model import Model
from fasteeinfer.io.tables.names import Lookup, first_spellings, fold, hints_at_time, is_missing, listing
from fasteeinfer.io.tables.sheet import Flags, Indices, Sheet
from fasteeinfer.io.tables.times import read_times, time_in_name
from fasteeinfer.utils.errors import TooLargeError
from fasteeinfer.utils.formatting import shortened
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.validation import suggestion

Roles = dict[str, list[int]]  # the fields that hold the time, the action and so on

MAX_EMPTY_STEPS = 10_000_000
ON_STEP = 1e-6  # a time within this share of a step is on it
BLANK = NO_ACTION  # until it is filled in, everywhere but in a trajectory's last row


@dataclass(frozen=True, eq=False)
class Samples:
    sheet: Sheet  # sorted by trajectory and time
    series: Indices  # [sample]: its trajectory
    times: Floats  # [sample]
    names: list[str]  # [trajectory]

    def per_trajectory(self, indices: list[int]) -> tuple[str, ...]:
        """What these fields say of each trajectory, in all of its rows or in some."""
        codes, texts = self.sheet.texts(*indices)
        cells = np.array(texts, object)[codes]
        filled = cells != ""
        values = np.full(len(self.names), "", object)
        values[self.series[filled][::-1]] = cells[filled][::-1]
        if (changes := filled & (cells != values[self.series])).any():
            cause = f"changes from {values[self.series[changes][0]]!r} to {cells[changes][0]!r}"
            raise self.sheet.error(f"{self.sheet.listing(indices)} {cause} within one trajectory", changes)
        return tuple(values)


@dataclass(frozen=True, eq=False)
class Steps:
    """Of all trajectories, laid end to end."""

    places: Indices  # [sample]: its step; samples share one only under [data] repeats
    owners: Indices  # [step]: its trajectory
    times: Floats  # [step]
    scheduled: Actions  # [step]: what its condition does, or BLANK


def split_samples(sheet: Sheet, roles: Roles, settles: bool) -> Samples:
    """If the problem `settles`, samples with no trajectory, action or change of time are snapshots."""
    times, dated = read_times(sheet, *roles["time"]) if roles["time"] else (np.zeros(len(sheet)), False)
    if roles["trajectory"]:
        series, names = sheet.texts(*roles["trajectory"])
        if "" in names and not roles["trajectory"][1:]:
            name = sheet.listing(roles["trajectory"])
            advice = f'fill it in, or drop = {{ "{name}" = "" }}'
            raise sheet.error(f"{name} is blank; {advice}", series == names.index(""))
        sizes = np.bincount(series)
        spellings = np.array(first_spellings(names))
        for stray in np.flatnonzero(sizes == 1) if len(set(spellings)) < len(names) else ():
            if (alike := (spellings == spellings[stray]) & (sizes > 1)).any():
                cause = f"the series {names[stray]!r} is spelt almost like {names[alike.argmax()]!r}"
                raise sheet.error(f"{cause}; spell them alike, or rename one", series == stray)
    else:
        series = restarts(sheet, times)
        if settles and not np.ptp(times) and not roles["action"]:
            series = np.arange(len(sheet))
            sheet.note("with `settle` and no series of times, each sample is a snapshot of its own")
        names = [str(number + 1) for number in range(series[-1] + 1)]
    order = np.lexsort((times, series))
    if (np.diff(order) < 0).any():
        sheet = sheet.take(order)
        sheet.note("samples were sorted by trajectory and time")
    series = series[order]
    times = times[order]
    if dated or not roles["time"]:
        times = times if dated else np.arange(len(sheet), dtype=float) * (sheet.settings.step or 1.0)
        times -= times[np.searchsorted(series, series)]
    if not (roles["time"] or sheet.settings.step):
        _require_file_order(sheet, series)
    return Samples(sheet, series, times, names)


def restarts(sheet: Sheet, times: Floats) -> Indices:
    """A new trajectory wherever time goes back to its start. Times that never recur are one, out of order."""
    back = np.append(False, times[1:] < times[:-1])
    if not back.any() or len(np.unique(times)) == len(times):
        return np.zeros(len(sheet), np.intp)
    if (partway := back & (times != times[0])).any():
        cause = f"time goes back to {times[partway][0]:g}, not to its start, {times[0]:g}"
        raise sheet.error(
            f"{cause}; if a series starts here, set [data] trajectory to what names it", partway
        )
    sheet.note(f"time restarts, so the samples were split into {back.sum() + 1:,} trajectories")
    return back.cumsum()


def _require_file_order(sheet: Sheet, series: Indices) -> None:
    """The file's order stands for time, unless a field such as "treatment time" runs against it."""
    for index in sheet.like(hints_at_time):
        name = sheet.names[index]
        times = sheet.map(index, lambda text: (time_in_name(text) or [np.nan])[0], float)
        if (
            not sheet.wanted.is_reading(name)
            and name[3:]
            and ((np.diff(times) < 0) & (np.diff(series) == 0)).any()
        ):
            choices = f'time = "{name}"', "step = 1  # if each sample is one step, in this order"
            raise sheet.question(f"{name} may be the time, and goes back", *choices)


def read_conditions(samples: Samples, indices: list[int], known: list[str]) -> tuple[str | None, ...] | None:
    sheet = samples.sheet
    mapped: dict[str, str] = {}
    for name, listed in sheet.settings.conditions.items():
        if name not in known:
            raise sheet.error(f"[data] conditions: {name!r} is not in [conditions]{suggestion(name, known)}")
        for cell in listed:
            if (other := mapped.setdefault(fold(cell), name)) != name:
                raise sheet.error(f"[data] conditions: {cell!r} selects both {other!r} and {name!r}")
    if not indices:
        if known:
            sheet.note("no trajectory has a condition: set [data] condition to the field that names them")
        return None
    cells = samples.per_trajectory(indices)
    lookup = Lookup(known)
    field = sheet.listing(indices)
    names = {
        cell: mapped.get(fold(cell)) or next((known[i] for i in lookup.all(cell)), None) for cell in cells
    }
    plain = sorted(cell for cell, name in names.items() if name is None and not is_missing(cell))
    if plain and not mapped:
        cause = f"{field} {shortened(plain[0], 60)!r} is not in [conditions]{suggestion(plain[0], known)}"
        advice = "add it, even if empty, or map values in [data] conditions"
        raise sheet.error(f"{cause} ({advice})", samples.series == cells.index(plain[0]))
    # A misspelt value must not turn a knock-out into the wild type.
    absent = sorted(set(mapped) - set(map(fold, names)))
    if plain and absent and not (sheet.settings.keep or sheet.settings.drop):
        cause = f"no sample has {field} {absent[0]!r}, and {listing(plain)} would have no condition"
        raise sheet.error(f"[data] conditions: {cause}; correct it, or give those one, even if empty")
    if plain:
        sheet.note(f"{field} {listing(plain)}: no condition")
    return tuple(names[cell] for cell in cells)


@np.errstate(over="ignore", invalid="ignore")  # times too far apart to subtract are refused
def lay_on_steps(samples: Samples, conditions: Any, problem: Model) -> Steps:
    """Each sample, and each action that a condition schedules, goes to a step."""
    sheet = samples.sheet
    series = samples.series
    times = samples.times
    bounds = np.flatnonzero(np.diff(series, prepend=-1, append=-1))
    firsts = times[bounds[:-1]]
    once = firsts == times[bounds[1:] - 1]
    designs = [problem.condition(name) for name in conditions or ()]
    if (
        once.mean() > 0.5
        and len(once) > 1
        and (not settles(problem) or any(each.schedule for each in designs))
    ):
        start = min(firsts.min(), 0)
        if (firsts[once] > start).any():
            sheet.note(f"trajectories that were sampled once start, unmeasured, at time {start:g}")
        firsts[once] = start
    gaps = np.diff(times, prepend=0)
    gaps[bounds[:-1]] = times[bounds[:-1]] - firsts
    step = sheet.settings.step or _even_spacing(samples, gaps, problem.takes_uneven_times)
    events = [
        (index, time, name) for index, each in enumerate(designs) for time, name in each.schedule.items()
    ]
    wholes = np.arange(len(firsts))
    owners = np.concatenate([series, wholes, [event[0] for event in events]]).astype(np.intp)
    moments = np.concatenate([times, firsts, [event[1] for event in events]])
    if step is None:  # each moment is a step
        inside = (moments >= firsts[owners]) & (moments <= times[bounds[1:] - 1][owners])
        keys = owners + 1j * moments  # which sort by trajectory, and then by time
        steps = np.unique(keys[inside])
        places = np.searchsorted(steps, keys)
        owners = steps.real.astype(np.intp)
        step_times = steps.imag
    else:
        # Steps run from each first time, or from a multiple of the step if that moves fewer samples.
        options = firsts, np.floor(firsts / step + 0.5) * step
        moved = [_is_off_step(times - origins[series], times, step) for origins in options]
        origins = options[int(moved[1].sum() < moved[0].sum())]
        counts = np.floor((moments - origins[owners]) / step + 0.5)
        lengths = counts[bounds[1:] - 1] + 1
        if not lengths.sum() - len(times) <= MAX_EMPTY_STEPS:
            cause = (
                f"the gap before this makes more than {MAX_EMPTY_STEPS:,} steps of {step:g} with no sample"
            )
            raise TooLargeError(str(sheet.error(f"{cause}; check it and [data] step", gaps.argmax())))
        inside = (counts >= 0) & (counts < lengths[owners])
        starts = lengths.cumsum() - lengths
        places = (starts[owners] + counts.clip(0, lengths[owners] - 1)).astype(np.intp)
        owners = wholes.repeat(lengths.astype(np.intp))
        step_times = origins[owners] + step * (np.arange(len(owners)) - starts[owners])
        shifts = np.where(inside, moments - step_times[places], 0)
        exact = ~_is_off_step(shifts, times, step) & inside
        step_times[places[exact][::-1]] = moments[exact][::-1]
        if rounded := np.count_nonzero(inside & ~exact):
            worst = np.abs(shifts).argmax()
            furthest = f"the furthest is {moments[worst]:g} to {step_times[places[worst]]:g}"
            total = len(times) + len(events)
            sheet.note(f"{rounded:,} of {total:,} times were rounded to steps of {step:g}; {furthest}")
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
    again = np.diff(places, prepend=-1) == 0
    if step and (empty := len(owners) - np.count_nonzero(~again)):
        sheet.note(f"{empty:,} of {len(owners):,} steps have no sample, and are predicted through")
    if again.any():
        _require_repeats(samples, again, problem)
    return Steps(places, owners, step_times, scheduled)


def _is_off_step(elapsed: Floats, times: Floats, step: float) -> Flags:
    slack = ON_STEP * step + 4 * np.spacing(np.abs(times).max())
    return np.abs(elapsed - step * np.round(elapsed / step)) > slack


def _even_spacing(samples: Samples, gaps: Floats, may_be_uneven: bool) -> float | None:
    if not gaps.any():
        return 1.0
    step = gaps[gaps > 0].min()
    if not (uneven := _is_off_step(gaps, samples.times, step) | (gaps > 1.5 * step)).any():
        return float(gaps[gaps > 0].mean())
    if may_be_uneven:
        return None
    cause = f"times are unevenly spaced ({gaps[uneven][0]:g} apart here, and {step:g} elsewhere)"
    raise samples.sheet.error(f"{cause}; set [data] step to the time that one step takes", uneven)


def _require_repeats(samples: Samples, again: Flags, problem: Model) -> None:
    sheet = samples.sheet
    rule = sheet.settings.repeats
    row = int(again.argmax())
    if rule is None:
        before, time = samples.times[row - 1 : row + 1]
        cause = (
            f"time {time:g} is repeated from {sheet.place(row - 1)}; for two series, set [data] trajectory"
        )
        if time != before:
            cause = f"time {time:g} falls on the same step as {before:g}; shorten [data] step"
        rules = '"each", "mean"' if problem.takes_uneven_times else '"mean"'
        raise sheet.error(f'{cause}, or set [data] repeats to {rules}, "first" or "last"', row)
    if rule == "each" and not problem.takes_uneven_times:
        advice = 'set [network] dynamics = "graded", or repeats = "mean"'
        raise sheet.error(f'[data] repeats: only a graded network takes "each"; {advice}')
    sheet.note(f'{again.sum():,} samples share a step with another; [data] repeats is "{rule}"')


def read_actions(sheet: Sheet, steps: Steps, roles: Roles, problem: Model) -> tuple[Actions, Flags]:
    """Each step's action, and whether the experimenter chose it."""
    names = problem.action_names
    rule = sheet.settings.missing_action if problem.has_actions else names[0]
    default = names.index(rule) if rule in names else BLANK
    recorded = bool(roles["action"] or roles["signals"])
    by_sample = (
        _named_actions(sheet, roles["action"][0], names) if roles["action"] else _signals(sheet, roles, names)
    )
    # Of samples that share a step, at most one may have an action besides the default.
    actions = np.full(len(steps.times), BLANK, np.int32)
    for telling in by_sample != BLANK, (by_sample != BLANK) & (by_sample != default):
        actions[steps.places[telling]] = by_sample[telling]
    if (clash := telling & (actions[steps.places] != by_sample)).any():
        raise sheet.error("samples on one step have different actions; shorten [data] step", clash)
    planned = steps.scheduled != BLANK
    if (clash := planned & (actions >= 0) & (actions != default) & (actions != steps.scheduled)).any():
        cause = f"the condition schedules {names[steps.scheduled[clash][0]]!r}"
        raise sheet.error(f"the action is {names[actions[clash][0]]!r} but {cause}", clash[steps.places])
    unknown = (actions == BLANK) & ~planned & (np.diff(steps.owners, append=-1) == 0)
    if rule == "previous":
        known = (actions != BLANK) | (np.diff(steps.owners, prepend=-1) != 0)
        actions[unknown] = actions[np.maximum.accumulate(known * np.arange(len(actions)))[unknown]]
    else:
        actions[unknown] = UNRECORDED if rule == "?" else default
    if (unknown := unknown & (actions == BLANK)).any():
        first = unknown.argmax()
        row = np.searchsorted(steps.places, first)
        cause = "the action is blank, before the trajectory's last row"
        if not recorded:
            cause = f"there is no action {sheet.field_word} (if it has another name, set [data] action)"
        elif rule == "previous":
            cause = "the trajectory has no previous action yet"
        elif steps.places[row] != first:
            cause = f"the step before it, at time {steps.times[first]:g}, has no row and so no action"
        advice = 'set [data] missing_action to an action\'s name, "previous" or "?" (not recorded)'
        raise sheet.error(f"{cause}; {advice}", row)
    actions[planned] = steps.scheduled[planned]
    chosen = np.zeros(len(actions), bool)
    chosen[steps.places] = sheet.numbers(roles["chosen"][0]) != 0 if roles["chosen"] else recorded
    return actions, chosen & ~planned & (actions != NO_ACTION)


def _named_actions(sheet: Sheet, index: int, names: tuple[str, ...]) -> Actions:
    lookup = Lookup(names)

    def action(text: str) -> int:
        if (found := lookup.only(text)) is not None:
            return found
        if not is_missing(text) or text.casefold() == "none":
            cause = f"the action {shortened(text, 60)!r} is not one of the problem's{suggestion(text, names)}"
            raise sheet.error(cause, sheet.map(index, text.__eq__))
        return UNRECORDED if text == "?" else BLANK

    return sheet.map(index, action, np.int32)


def _signals(sheet: Sheet, roles: Roles, names: tuple[str, ...]) -> Actions:
    actions = np.full(len(sheet), BLANK, np.int32)
    for (name, field), index in zip(sheet.settings.signals.items(), roles["signals"], strict=False):
        levels = np.nan_to_num(sheet.numbers(index))
        on = levels != 0
        if len(doses := np.unique(levels[on])) > 1:
            cause = (
                f"{field} has doses from {doses[0]:g} to {doses[-1]:g}, but an action is only taken or not"
            )
            advice = f'list {field!r} in [network] components and inputs, with dynamics = "graded"'
            raise sheet.error(f"[data] signals: {cause}; {advice}, or write each dose as 1")
        if (both := on & (actions != BLANK)).any():
            cause = f"the signals for {names[actions[both][0]]!r} and {name!r} are both on"
            raise sheet.error(f"{cause}; a step has one action", both)
        actions[on] = names.index(name)
    return actions
