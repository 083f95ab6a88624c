"""Reads a file or a DataFrame as a problem's data."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from fasteeinfer.core.data import UNRECORDED, Data
from fasteeinfer.core.designs import settles
from fasteeinfer.core.model import Model
from fasteeinfer.io.tables import names as words
from fasteeinfer.io.tables import steps as step
from fasteeinfer.io.tables.layout import arranged
from fasteeinfer.io.tables.names import LABEL_SUFFIX, Lookup, Wanted, is_missing
from fasteeinfer.io.tables.sheet import Flags, Sheet
from fasteeinfer.io.tables.sources import Source, open_sheet
from fasteeinfer.io.tables.tidy import find_role, tidy
from fasteeinfer.utils.formatting import shortened
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.validation import suggestion


def wanted_names(problem: Model, plain: bool = False) -> Wanted:
    settings = problem.data_settings.for_plain_table() if plain else problem.data_settings
    unmeasured = set(settings.unmeasured)
    pools = [settings.columns.get(name, [name]) for name in problem.components if name not in unmeasured]
    data = (*problem.action_names, *(problem.symbols or ()), "?")
    return Wanted(settings, tuple(chain(*pools)), data, bool(problem.symbols))


def read_data(source: Source, problem: Model) -> Data:
    sheet = open_sheet(source, wanted_names(problem))
    if _is_plain_table(sheet, problem):
        sheet = open_sheet(source, wanted_names(problem, plain=True))
        sheet.note("this is a plain table, so the [data] keys that describe another file were not used")
    return read_sheet(tidy(arranged(sheet)), problem)


def _is_plain_table(sheet: Sheet, problem: Model) -> bool:
    """Whether this is what `Data.save` writes, although the settings were written for a lab's own file."""
    settings = sheet.settings
    if sheet.names[:3] != ["trajectory", "time", "action"] or not all(map(sheet.named, problem.components)):
        return False
    if settings.metadata:
        return not (sheet.named(settings.sample) or sheet.like(words.is_sample))
    asked = [*settings.named_fields(), *chain(*settings.columns.values())]
    totalled = settings.depth == "total" and "depth" in sheet.names
    return totalled or settings.layout in ("columns", "long") or not all(map(sheet.named, asked))


def read_sheet(sheet: Sheet, problem: Model) -> Data:
    """Data from a sheet that has a row for each sample."""
    settings = sheet.settings
    pools = _pools(sheet, problem)
    counts = getattr(problem.observation, "uses_depth", False)
    applies = {
        "time": True,
        "trajectory": True,
        "action": problem.has_actions and not settings.signals,
        "chosen": problem.has_actions,
        "experimenter": True,
        "condition": problem.conditions,
        "depth": counts,
        "load": True,
    }
    given = settings.model_dump(include=set(applies))
    roles = {
        key: find_role(sheet, key) if (usual or given.get(key)) and given.get(key) != "total" else []
        for key, usual in applies.items()
    }
    roles["signals"] = sheet.require(settings.signals.values(), "signals")
    samples = step.split_samples(sheet, roles, settles(problem))
    sheet = samples.sheet
    conditions = step.read_conditions(samples, roles["condition"], list(problem.conditions))
    steps = step.lay_on_steps(samples, conditions, problem)
    actions, chosen = step.read_actions(sheet, steps, roles, problem)

    # Each replicate may have a row of its own. The last of them has the step's action.
    shares = np.bincount(steps.places, minlength=len(actions))
    sizes = np.maximum(shares, 1) if settings.repeats == "each" else np.ones_like(shares)
    rows = np.flatnonzero(shares.repeat(sizes)) if settings.repeats == "each" else steps.places
    last = np.diff(np.arange(len(sizes)).repeat(sizes), append=-1) != 0
    idle = [*problem.description.idle_actions, UNRECORDED][0] if problem.has_actions else 0

    def by_row(by_sample: Any, fill: Any = np.nan) -> Any:
        if (np.diff(rows) == 0).any():
            groups = pd.DataFrame(by_sample).groupby(rows)
            if settings.repeats == "mean" and by_sample.dtype.kind == "f":
                merged = groups.transform("mean")
            else:
                merged = groups.transform("first" if settings.repeats == "first" else "last", skipna=False)
            by_sample = merged.to_numpy().reshape(by_sample.shape)
        spread = np.full((len(last), *by_sample.shape[1:]), fill, by_sample.dtype)
        spread[rows] = by_sample
        return spread

    values, limits = _readings(sheet, pools, problem)
    used = {*chain(*pools, *roles.values())}
    measured = np.delete(np.arange(len(pools)), problem.exact_inputs)
    depth = _depth(sheet, roles, [pools[column] for column in measured], used, values, measured)
    below = by_row(np.where(np.isnan(values), np.nan, limits)) == 1 if limits.any() else None
    values = by_row(values)
    if below is not None:
        values[below] *= 2
        sheet.note(f"{below.sum():,} readings are known only to lie below a limit, such as <0.5")
    depth = None if depth is None else by_row(depth)
    if settings.repeats == "mean" and shares.max() > 1:
        if problem.symbols or getattr(problem.observation, "name", "") == "bernoulli":
            raise sheet.error('[data] repeats: a mean of categories is none; use "first" or "last"')
        if counts:  # they add up, and so do their depths
            values[:, measured] = np.round(values[:, measured] * shares[:, None])
            usual = getattr(problem.observation, "depth", None) or 1.0
            depth = np.maximum(shares, 1) * (usual if depth is None else depth)
    starts = np.flatnonzero(np.diff(steps.owners.repeat(sizes), prepend=-1, append=-1))
    labels = _labels(sheet, problem, used)
    _note_unused(sheet, roles, used, problem)
    data = Data(
        columns=tuple(problem.components),
        action_names=tuple(problem.action_names),
        values=values,
        actions=np.where(last, actions.repeat(sizes), np.int32(idle)),
        chosen=last & chosen.repeat(sizes),
        starts=starts,
        times=steps.times.repeat(sizes),
        trajectories=tuple(samples.names),
        experimenters=samples.per_trajectory(roles["experimenter"]) if roles["experimenter"] else None,
        conditions=conditions,
        depth=depth,
        labels=None if labels is None else by_row(labels, -1),
        source=sheet.source,
        lines=by_row(sheet.lines.astype(np.int64), 0),
        line_word=sheet.line_word,
        symbols=problem.symbols,
        load=by_row(_loads(sheet, roles["load"])) if roles["load"] else None,
        below=below,
        sample_times=by_row(samples.times) if (samples.times != steps.times[steps.places]).any() else None,
    )
    _carry_drivers(sheet, data, [*problem.drivers, *problem.ruleless])
    problem.check_readings(data)
    return replace(data, notes=tuple(dict.fromkeys(sheet.wanted.notes)))


def _pools(sheet: Sheet, problem: Model) -> list[list[int]]:
    """[component]: the fields to add up; none if it is unmeasured."""
    stated = dict.fromkeys(sheet.settings.unmeasured, ()) | sheet.settings.columns
    ours = Lookup(problem.components)
    pools: list[list[int]] = []
    for name in problem.components:
        found = sheet.require(stated[name], f"columns.{name}") if name in stated else sheet.find(name)
        if name not in stated and not (found and ours.only(sheet.names[found[0]]) == len(pools)):
            others = [other for other in sheet.names if other and not ours.all(other)]
            cause = f"there is no {sheet.field_word} for the component {name!r}{suggestion(name, others)}"
            advice = "map it in [data] columns, or list it in [data] unmeasured"
            raise sheet.error(f"{cause.replace('choices', 'others')} ({advice})")
        pools.append(found)
    return pools


def _readings(sheet: Sheet, pools: list[list[int]], problem: Model) -> tuple[Floats, Flags]:
    """[sample, component], and which are limits. Those are halved, to count so in any sum or mean."""
    values = np.full((len(pools), len(sheet)), np.nan)
    below = np.zeros(values.shape, bool)
    for column, pool in enumerate(pools):
        if pool and problem.symbols:
            values[column] = _symbols(sheet, pool[0], problem.symbols)
        elif pool:
            limits = np.array([sheet.below(index) for index in pool])
            values[column] = ([sheet.numbers(index, limits=True) for index in pool] / (1 + limits)).sum(0)
            below[column] = limits.all(0)
        if len(pool) > 1:
            sheet.note(f"{problem.components[column]} is the sum of {sheet.listing(pool)}")
    if empty := [problem.components[i] for i in np.flatnonzero(np.isnan(values).all(1)) if pools[i]]:
        sheet.note(f"these have no readings: {words.listing(empty)}")
    return values.T, below.T


def _symbols(sheet: Sheet, index: int, symbols: tuple[str, ...]) -> Floats:
    codes = sheet.map(index, Lookup(symbols).only, float)
    blank = sheet.map(index, lambda text: is_missing(text) or text in sheet.settings.missing)
    if (bad := np.isnan(codes) & ~blank).any():
        text = shortened(sheet.row(bad.argmax())[index], 60)
        raise sheet.error(
            f"{sheet.names[index]} is {text!r}, which is not a symbol{suggestion(text, symbols)}", bad
        )
    return codes


def _depth(
    sheet: Sheet, roles: step.Roles, pools: list[list[int]], used: set[int], values: Floats, columns: Any
) -> Floats | None:
    """Each sample's sequencing depth. The readings of a sample with no reads become missing."""
    if sheet.settings.depth == "total":
        others = set(sheet.spare()) - used - set(sheet.like(words.is_design))
        taxa = sorted({index for index in others if not sheet.try_numbers(index)[1].any()}.union(*pools))
        sheet.note(f"the depth is the total of {len(taxa):,}: {sheet.listing(taxa)}")
        depth = np.nansum([sheet.numbers(index, limits=True) for index in taxa], axis=0)
    elif roles["depth"]:
        depth = sheet.numbers(roles["depth"][0])
    else:
        return None
    highest = np.fmax.reduce(values[:, columns], axis=1)
    if (empty := (depth == 0) & (highest == 0)).any():
        values[np.ix_(empty, columns)] = np.nan
        sheet.note(f"{empty.sum():,} samples with no reads were read as missing")
    if (bad := ~np.isnan(highest) & ~empty & ~(depth > 0)).any():
        shown = "missing" if np.isnan(depth[bad][0]) else f"{depth[bad][0]:g}"
        raise sheet.error(f"the depth is {shown}, but counts need one above 0", bad)
    return np.where(depth > 0, depth, np.nan)


def _loads(sheet: Sheet, indices: list[int]) -> Floats:
    """The geometric mean of each sample's readings of its total abundance."""
    loads = np.array([sheet.numbers(index) for index in indices])
    if (bad := loads <= 0).any():
        raise sheet.error(f"a load is {loads[bad][0]:g}; it must be above 0, or else blank", bad.any(0))
    return np.exp(pd.DataFrame(np.log(loads)).mean().to_numpy()) if len(loads) > 1 else loads[0]


def _carry_drivers(sheet: Sheet, data: Data, drivers: list[int]) -> None:
    """Drivers cannot be predicted through a gap, so they keep their last readings."""
    if not drivers:
        return
    sampled = np.asarray(~np.isnan(data.values).all(axis=1))
    sampled[data.starts[:-1]] = True
    last = np.maximum.accumulate(sampled * np.arange(len(data)))
    for cells in data.values, data.below:
        if cells is not None:
            cells[:, drivers] = cells[:, drivers][last]
    if data.depth is not None:
        data.depth[:] = data.depth[last]
    if carried := (~sampled & ~np.isnan(data.values).all(axis=1)).sum():
        sheet.note(f"the drivers kept their last reading through {carried:,} steps with no sample")


def _labels(sheet: Sheet, problem: Model, used: set[int]) -> Any:
    """[sample, component]: the known states, if there are any. Their fields join `used`."""
    labels = None
    for column, name in enumerate(problem.components):
        stated = sheet.settings.labels.get(name)
        found = sheet.require([stated], "labels") if stated else set(sheet.find(name + LABEL_SUFFIX)) - used
        for index in found:
            known = np.nan_to_num(sheet.numbers(index), nan=-1)
            if (bad := ~np.isin(known, range(-1, problem.n_levels))).any():
                cause = f"a known state must be blank or a whole number from 0 to {problem.n_levels - 1}"
                raise sheet.error(f"{sheet.names[index]} is {known[bad][0]:g}, but {cause}", bad)
            if labels is None:
                labels = np.full((len(sheet), len(problem.components)), -1, np.int32)
            labels[:, column] = known
            used.add(index)
    return labels


def _note_unused(sheet: Sheet, roles: step.Roles, used: set[int], problem: Model) -> None:
    used.update(sheet.named(*sheet.settings.named_fields()), sheet.like(words.is_sample))
    if sheet.settings.metadata or sheet.layout == "columns":
        used.add(0)  # the samples' names
    for index in sheet.named("action"):  # a saved table names the one action of a problem that has none
        if set(sheet.texts(index)[1]) <= {"", *problem.action_names}:
            used.add(index)
    if unused := [index for index in range(len(sheet.names)) if index not in used]:
        sheet.note(f"unused {sheet.field_word}s: {sheet.listing(unused, 40)}")
    is_doubtful = unused or sheet.layout == "columns" or np.ptp(sheet.lines) >= len(sheet)
    if is_doubtful and not (roles["time"] or roles["trajectory"] or settles(problem)):
        advice = "if that is wrong, set [data] time or trajectory"
        sheet.note(f"found no times and no series, so the samples are one trajectory, in order; {advice}")
