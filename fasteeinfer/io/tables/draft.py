"""The starting problem that `fasteeinfer init` writes: what a file shows, and a question for the rest."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fasteeinfer.core.data_settings import DataSettings
from fasteeinfer.core.model import Model
from fasteeinfer.io.networks.network_file import load_network
from fasteeinfer.io.tables import names as words
from fasteeinfer.io.tables.layout import arranged, layout_of, tidy, with_metadata
from fasteeinfer.io.tables.names import (
    Lookup,
    Wanted,
    fold,
    is_design,
    is_missing,
    is_series,
    is_treatment,
    like,
    listing,
)
from fasteeinfer.io.tables.reader import read_data, restarts
from fasteeinfer.io.tables.sheet import Field, Fields, Sheet, firsts
from fasteeinfer.io.tables.sources import open_sheet
from fasteeinfer.io.tables.times import read_times
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.validation import validate

MOST_COMPONENTS = 1000  # with every edge unknown
FEW_COMPONENTS = 100
PSEUDOCOUNT = 50  # keeps the variance that counting alone gives a log count below 0.005
FEWEST_TIMES = 4  # that can show how fast a signal travels
LONGEST_ROUTE = 10  # edges; a cycle has no end, and every update costs time
INERTIA = 0.3  # so that steps take uneven times; much more, and readouts persist with no need of edges
SIGNAL_NAME = re.compile(r"(?i)[\s_]*(signal|perturbation)[\s_]*")
is_metadata_file = like(".*(meta|mapping|samples|coldata|design|pseudotime).*")
is_bookkeeping = like(  # fields of numbers that are no readings; "T 600" is a plate's temperature
    r"age|weight|index|label|numotus|t_\d{3}|da:.*|.*[\W_](state|sd|se|sem|std|stdev|err|error)"
    r"|(temp|temperature|t°|cycle|time|minutes?|hours?|days?|weeks?|months?|years?)([\W_].*)?"
)
COMMENTS = {
    "unknown": "the edges to infer: it is quicker and surer to list the `edges` that you know",
    "settle": "no trajectory is followed in time, so each is taken to be at a steady state",
    "inputs": "set from outside",
    "[actions]": 'say what each does, as { on = ["A"] }; { affects = "unknown" } infers it; {} is nothing',
    "[conditions]": "check each: `off` removes a component, `scale` weakens it, and `inhibit` blocks it",
    "model": '"gaussian", "lognormal", "bernoulli", "poisson" or "negative-binomial"',
    "metadata": "it lists every sample",
    "trajectory": "what names each series",
    "missing": "these cells are not numbers: check that they mean 'not measured'",
    "step": "times are uneven: check that this is the time that one update takes",
    "repeats": "samples share a series and a time; if each is a culture of its own, name it in `trajectory`",
    "depth": "each sample's total count",
    "signals": "a field that is not 0 marks this action",
    "missing_action": 'where none is given: an action\'s name, "previous" or "?" (not recorded)',
}


class Draft:
    """A problem's `tables` for one file, and `notes` on them. `given` has the user's own `[data]` keys."""

    def __init__(self, path: Path, given: dict[str, Any], regulators: Path | None = None) -> None:
        self.path = path
        self.notes: list[str] = []
        self.data = dict(given)
        self.network: dict[str, Any] = {"components": [], "unknown": "all", "inputs": []}
        self.actions: dict[str, Any] = {}
        self.conditions: dict[str, Any] = {}
        self.file = open_sheet(path, self._wanted())
        self._find_layout()
        self._find_time(self._samples(widened=False))
        rows = self._samples(widened=False)
        self._find_series(rows, self._find_long_form(rows, "layout" not in given))
        self.sheet = self._samples(widened=True)
        self.times = self._times(self.sheet)
        self.series = self._series(self.sheet, self.times)
        self.readings = self._find_readings()
        self.model = _likely_model(np.concatenate(list(self.readings.values())))
        self._find_conditions()
        self._find_actions()
        self._choose_components(regulators)

    def _wanted(self, **keys: Any) -> Wanted:
        return Wanted(validate(DataSettings, self.data | keys, "[data]"), words=("none", "?"))

    def _arranged(self, layout: str) -> Sheet:
        return arranged(replace(self.file, wanted=self._wanted(layout=layout)))

    def _samples(self, widened: bool) -> Sheet:
        layout = self.data["layout"]
        return tidy(self._arranged("rows" if layout == "long" and not widened else layout))

    def _named(self, sheet: Sheet, key: str) -> Fields:
        return sheet.named(*np.ravel(self.data.get(key, key)))

    def _times(self, sheet: Sheet) -> Floats:
        fields = self._named(sheet, "time")
        return read_times(sheet, fields[0])[0] if fields else np.zeros(len(sheet))

    def _series(self, sheet: Sheet, times: Floats) -> Any:
        keys = self._named(sheet, "trajectory")
        return sheet.groups(*keys) if keys else restarts(sheet, times)

    def _find_layout(self) -> None:
        """A file beside this one that lists every sample shows both the layout and what the samples are."""
        shown = layout_of(self.file)
        is_table = like(r".*\.(csv|tsv|txt|xlsx)(\.gz)?")
        beside = [
            file
            for file in self.path.parent.glob("*.*")
            if is_table(file.name) and file.name != self.path.name
        ]
        beside.sort(key=lambda file: (not is_metadata_file(file.name), file))
        failures = []
        for layout in [shown] if shown else ["columns", "rows"]:
            sheet = self._arranged(layout)
            if "metadata" in self.data:
                with suppress(InputError):
                    shown = shown or tidy(sheet).layout
            elif not sheet.like(words.hints_at_time):
                for file in beside[:30]:
                    try:
                        if _lists_samples(file, sheet):
                            self.data.update(layout=layout, metadata=file)
                            return
                    except (InputError, OSError) as error:
                        if is_metadata_file(file.name):
                            failures.append(f"{file.name} was not used: {error}")
        self.notes += failures
        self.data["layout"] = shown or arranged(self.file).layout

    def _find_time(self, sheet: Sheet) -> None:
        """The field that is named like a time; or else the one whose values recur only between series."""
        if "time" in self.data or sheet.named("time"):
            return
        found = sheet.like(words.hints_at_time)
        if sheet.named("year") and sheet.named("month"):  # then a day is a day of the month
            found = [field for field in found if field not in sheet.named("year", "month", "day")]
        found = [field for field in found if words.is_time(field.name)] or found
        found = list({tuple(field.texts): field for field in found[::-1]}.values())[::-1]
        if not found and (series := sheet.like(is_series)):
            found = [
                field
                for field in _repeating(sheet, sheet.metadata)
                if not field.holds_text and _count(sheet, series[0], field) == len(sheet)
            ]
        if sheet.named("PseudoTime2"):
            self.data["time"] = "PseudoTime*"
        elif found:
            self._choose(sheet, "time", found, f"{listing(found)} hold different times")

    def _choose(self, sheet: Sheet, key: str, fields: Fields, doubt: str) -> None:
        """The only one, unless the user has said."""
        if key not in self.data and len(fields) != 1:
            raise sheet.question(
                doubt, *(f"{key} = {_toml(field.name)}" for field in fields or sheet.spare())
            )
        self.data[key] = self.data.get(key) or fields[0].name

    def _find_long_form(self, sheet: Sheet, open_to_it: bool) -> Fields:
        """The column of names, if the file has a row for each reading."""
        spare = [
            field for field in sheet.spare() if not (is_bookkeeping(field.name) or is_design(field.name))
        ]
        values = [field for field in sheet.fields if words.is_value(field.name)] or sheet.like(
            like("mean|average")
        )
        worded = [field for field in spare if field.worded.all()]
        headed = [field for field in sheet.like(words.is_feature) if fold(field.name) != "well"]
        # A field that names other columns lists knock-outs.
        names = [f for f in headed or worded if 1 < len(f.texts) < len(sheet) and not sheet.named(*f.texts)]
        numeric = values or [field for field in spare if field not in worded and field not in names]
        if open_to_it and sheet.layout == "rows" and names and (headed or len(numeric) == 1):
            if not (values or (headed and len(numeric) == 1)):
                raise sheet.question(
                    f"{listing(names)} may name the components, or the series",
                    f'layout = "rows"  # if the components are {listing(numeric, 3)}',
                    f'layout = "long"  # if they are {listing(names[0].texts, 3)}',
                )
            self.data["layout"] = "long"
        if self.data["layout"] != "long":
            return []
        for key, found in ("name", names), ("value", numeric):
            self._choose(sheet, key, found, f"this is long form, but which column holds each {key}")
        if like("c[tq\u0442p]")(self.data["value"]):
            self.notes.append(
                "a Ct falls as expression rises, so a high level here means little of that gene"
            )
            self.data.setdefault("repeats", "mean")  # wells of one sample
        return sheet.require("name", self.data["name"])

    def _find_series(self, sheet: Sheet, names: Fields) -> None:
        """The fewest fields that tell apart the samples of one time, whatever the order of the rows."""
        times = self._times(sheet)
        moment = self._named(sheet, "time") + names
        is_keyed = np.ptp(times) or names

        def told_apart(*fields: Field) -> int:
            return _count(sheet, *moment, *keys, *fields)

        if not ("trajectory" in self.data or sheet.named("trajectory")):
            keys = sheet.like(is_series) or sheet.like(like("(culture|flask)(_?id)?"))
            keys = sorted(keys, key=lambda field: len(field.texts))[:1]
            keys += [field for field in sheet.like(words.is_midas_treatment) if field.texts[1:]]
            if is_keyed and told_apart() < len(sheet):
                others = _repeating(sheet, _settings(sheet, times))
                most = told_apart(*others)
                others = next(([field] for field in others if told_apart(field) == most), others)
                for field in others[::-1]:
                    if told_apart(*set(others) - {field}) == most:
                        others.remove(field)
                keys += sorted(others, key=sheet.fields.index)
                unnamed = [field for field in others if not (field.holds_text or is_design(field.name))]
                if unnamed and most < len(sheet):
                    choices = [[key.name for key in keys if key not in without] for without in ([], unnamed)]
                    raise sheet.question(
                        f"samples share a time, and {listing(unnamed)} tells only some of them apart",
                        *(f"trajectory = {_toml(choice)}" for choice in choices),
                    )
            if keys:
                self.data["trajectory"] = [key.name for key in keys]
        if _count(sheet, sheet.field("", self._series(sheet, times)), *moment) < len(sheet) and is_keyed:
            self.data.setdefault("repeats", "each")

    def _find_readings(self) -> dict[str, Floats]:
        """The fields of numbers. Any that is left out is named in a note, with the cause."""
        sheet = self.sheet
        starts = firsts(self.series)[self.series]
        followed = (
            len(sheet) > 2 * self.series.max() + 4 and sheet.layout != "long" and not sheet.fields[100:]
        )
        designs = sheet.like(is_design)
        bookkeeping = sheet.like(is_bookkeeping)
        readings = {}
        left_out = defaultdict(list)
        for field in sheet.spare():
            name = field.name
            numbers = field.numbers
            seen = numbers[np.isfinite(numbers)]
            odd = field.at(field.worded).texts if field.worded.any() else []
            if field in bookkeeping and not name.startswith("DA:"):
                left_out["their names say that they describe the samples, or the errors"].append(name)
            if field in designs + bookkeeping or not (seen.size or words.mostly(like(r"[\d.,]+_?%"), odd)):
                continue
            if sheet.named(name)[1:]:
                left_out["their names repeat"].append(name)
            elif SIGNAL_NAME.search(name) and set(seen) <= {0, 1}:
                self.data.setdefault("signals", {})[fold(SIGNAL_NAME.sub(" ", name)) or "treatment"] = name
            elif followed and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all():
                left_out["they count the rows"].append(name)
            elif followed and seen.any() and (numbers == numbers[starts]).all():
                left_out["they never change within a series"].append(name)
            else:
                readings[name.removeprefix("DV:")] = numbers
                if name.startswith("DV:"):  # a MIDAS file's data values
                    self.data.setdefault("columns", {})[name[3:]] = name
                if unmeasured := {
                    text for text in odd if not re.search(r"[<>\d]", text)
                }:  # others are refused
                    self.data["missing"] = sorted(unmeasured.union(self.data.get("missing", ())))
        left_out["they are reads that no gene was assigned"] = list(filter(words.is_unassigned, sheet.names))
        self.notes += [
            f"not components, since {why}: {listing(names)}" for why, names in left_out.items() if names
        ]
        if dates := list(filter(like(r"\d\d?_[a-z]{3}|\d{4}_\d\d_\d\d.*"), sheet.names)):
            self.notes.append(f"CHECK {listing(dates)}: Excel may have turned these genes' names into dates")
        if alike := sorted(readings.keys() - words.first_spellings(list(readings))):
            self.notes.append(
                f"CHECK {listing(alike)}: spelt almost like another component, but measured apart"
            )
        if not readings:
            raise sheet.error("; ".join(["found no field of numbers that could be readings", *self.notes]))
        return readings

    def _find_conditions(self) -> None:
        """From the fields that name each sample's knocked-out genes, drugs and doses."""
        sheet = self.sheet
        apart = self.series.max() + 1 == len(sheet)
        timed = np.ptp(self.times) or sheet.named("action") or (sheet.named("trajectory") and not apart)
        doses = [field for field in sheet.like(words.is_dose) if _levels(field).any()]
        if "condition" not in self.data and (fields := self._find_screen(doses, timed)):
            self.data["condition"] = [field.name for field in fields]
            doses = [field for field in doses if field not in fields]
        if drugs := {drug: 0 for table in self.conditions.values() for drug in table.get("inputs", ())}:
            self.network.update(inputs=list(drugs), initial=drugs)
            self.data["unmeasured"] = list(drugs)
        for field in doses:
            if (
                len(set(_levels(field)) - {0}) == len(doses) == 1
                and np.ptp(self.times)
                and not sheet.named("action")
            ):
                self.data.setdefault("signals", {})[fold(field.name)] = field.name  # it is only given or not
            else:
                self.network["inputs"].append(field.name)
                self.network["dynamics"] = "graded"
        designed = not self.series.any() and any(1 < len(f.texts) < len(sheet) for f in sheet.like(is_design))
        if sheet.named("isTs") and "condition" not in self.data:  # Inferelator's mark of a time series
            self.conditions["steady"] = {"settle": "steady"}
            self.data.update(condition="isTs", conditions={"steady": "FALSE"})
        elif not timed and (self.conditions or doses or apart or designed):
            self.network["settle"] = "steady"
            if "trajectory" in self.data and not apart:
                self.data["trajectory"] = []
        elif not timed:
            self.notes.append('with no times, each sample is a step; for snapshots, add settle = "steady"')

    def _find_screen(self, doses: Fields, timed: Any) -> Fields:
        """Adds the conditions, and returns the fields that name them. One lasts through a series."""
        sheet = self.sheet
        lookup = Lookup(list(self.readings))
        series = sheet.field("", self.series)
        effects: dict[Field, Any] = {}
        own_names = sheet.like(words.is_sample) + [sheet.first] * (sheet.layout == "columns")
        for field in *sheet.like(is_design), *sheet.like(words.is_feature), *own_names:
            changes = timed and _count(sheet, series, field) > len(series.texts)
            if changes or not field.worded.any() or (field in own_names and effects):
                continue
            found = {text: list(_effects(field.name, text, lookup)) for text in field.texts}
            keys = {key for pairs in found.values() for key, _ in pairs}
            # In a time course, a treatment with no dose may be anything, such as a diet or a mock-up.
            is_drug = is_treatment(field.name) and (doses or not timed or "treatment" not in fold(field.name))
            if (keys and is_drug) or (keys - {"inputs"} and not (field in own_names and "inputs" in keys)):
                effects[field] = found
        fields = list(effects)
        levels = np.ones(len(sheet))
        if len(doses) == 1 and any(is_treatment(field.name) for field in fields):
            fields += doses
            levels = np.nan_to_num(sheet.numbers(doses[0]))
        if not fields:
            return []
        names = sheet.joined(fields)
        for name, row in zip(names.texts, firsts(names.codes), strict=True):
            table = self.conditions.setdefault(name, {}) if name else {}
            for field, found in effects.items():
                level = levels[row] if is_treatment(field.name) else 1
                for key, target in found[field.texts[field.codes[row]]] if level else ():
                    if key in ("off", "inhibit"):
                        table.setdefault(key, []).append(target)
                    else:
                        table.setdefault(key, {})[target] = "unknown" if key == "scale" else level
        return fields

    def _find_actions(self) -> None:
        names = []
        if "signals" in self.data:
            names = [self.data.setdefault("missing_action", "none"), *self.data["signals"]]
        for field in [] if names else self._named(self.sheet, "action"):
            names = words.first_spellings([t for t in field.texts if not is_missing(t) or fold(t) == "none"])
            blank = field.map(lambda text: is_missing(text) and not self.sheet.wanted.is_word(text))
            if names and (blank[:-1] & (np.diff(self.series) == 0)).any():
                self.data.setdefault("missing_action", "?")
        boolean = self.model == "bernoulli" or any(name.startswith("flip_") for name in names)
        for name in sorted(names, key="none".__ne__):
            verb, _, target = name.partition("_")
            self.actions[name] = {} if boolean or name == "none" else {"affects": "unknown"}
            if verb in ("flip", "on", "off") and target in self.readings:
                self.actions[name] = {verb: [target]}

    def _choose_components(self, regulators: Path | None) -> None:
        """All of them, unless a genome comes with no list of regulators."""
        names = list(self.readings)
        is_genome = len(names) > MOST_COMPONENTS
        counted = self.model == "negative-binomial"
        sequenced = self.sheet.layout == "columns" or is_genome or words.is_taxon(names[0])
        if sequenced and counted and not self.sheet.named("depth"):
            self.data.setdefault("depth", "total")
        if regulators:
            self.network["unknown"] = {"sources": regulators}
            if is_genome:
                self.network["dynamics"] = "graded"
        elif is_genome:
            levels = np.ma.masked_invalid(list(self.readings.values()))
            if self.model != "gaussian":
                levels = np.ma.log(levels + (PSEUDOCOUNT if counted else 1))
            kept = set(np.take(names, levels.var(1).filled(0).argsort()[-FEW_COMPONENTS:]))
            kept.update(*(targets for table in self.conditions.values() for targets in table.values()))
            self.notes.append(
                f"ONLY the {FEW_COMPONENTS} most variable of {len(names):,} components are listed; "
                "with --regulators FILE, all are"
            )
            names = list(filter(kept.__contains__, names))
        self.network["components"] = self.network["inputs"] + names

    def add_network(self, path: Path, is_gradual: Callable[[], bool]) -> None:
        """Its edges as the candidates. `is_gradual` says whether the draft would be given graded dynamics."""
        network = load_network(path)
        treatments = [f for f in self.sheet.like(words.is_midas_treatment) if "cellline" not in fold(f.name)]
        if not treatments and is_gradual():
            self.network["dynamics"] = "graded"
        lookup = Lookup(network.components)
        readings = {
            lookup.only(name): numbers for name, numbers in self.readings.items() if lookup.only(name)
        }
        if strangers := [name for name in self.readings if not lookup.only(name)]:
            if not readings:
                raise InputError(
                    f"{path} has none of the components that the table measures: {listing(strangers)}"
                )
            self.notes.append(f"not components, since {path.name} lacks them: {listing(strangers)}")
        if fields := self.data.pop("columns", None):
            self.data["columns"] = {lookup.only(name): fields[name] for name in fields if lookup.only(name)}
        inputs = self.network["inputs"]

        def respelt(entries: Any) -> Any:
            if absent := [name for name in entries if not (lookup.only(name) or name in inputs)]:
                raise InputError(f"{path} lacks {listing(absent)}, which the experiment acts on")
            names = [lookup.only(name) or name for name in entries]
            return dict(zip(names, entries.values(), strict=True)) if isinstance(entries, dict) else names

        for table in self.network, self.data, *self.conditions.values(), *self.actions.values():
            for key in table.keys() & {
                "on",
                "off",
                "flip",
                "inhibit",
                "scale",
                "initial",
                "inputs",
                "unmeasured",
            }:
                table[key] = respelt(table[key])
        inputs = self.network["inputs"]
        others = [name for name in network.components if name not in inputs]
        self.data.setdefault("unmeasured", []).extend(name for name in others if name not in readings)
        self.network.update(file=path, unknown="listed", components=inputs + others)
        if treatments:
            self._add_treatments(treatments, network, readings)
            self._add_start_and_speed(network, set(readings))
        else:
            self.network["drivers"] = [name for name in network.inputs if name in readings]

    def _add_treatments(self, fields: Fields, network: Any, readings: dict[str, Floats]) -> None:
        """A MIDAS treatment is a node's name, for a stimulus; or that and an "i", for an inhibitor."""
        lookup = Lookup(network.components)
        given = np.nan_to_num(list(map(self.sheet.numbers, fields))) > 0
        labels = [field.name.split(":")[1] for field in fields]
        cells = self.sheet.joined(fields)
        rows = {}  # one of each condition
        self.data.update(condition=[field.name for field in fields], conditions={})
        for cell, row in zip(cells.texts, firsts(cells.codes), strict=True):
            name = "+".join(np.compress(given[:, row], labels)) or "untreated"
            rows[name] = row
            self.data["conditions"].setdefault(name, []).append(cell)
        self.conditions = {name: {} for name in rows}
        for field, label, is_given in zip(fields, labels, given, strict=True):
            node = lookup.only(label) or lookup.only(label.removesuffix("i"))
            if not node:
                self.notes.append(f"CHECK {field}: it names no node, so it does nothing")
                continue
            if len(set(_levels(field)) - {0}) > 1:
                self.notes.append(f"CHECK {field}: each of its doses is taken to act in full")
            key = "inputs" if node in network.inputs else "on"
            if "inhibitor" in fold(field.name) or not lookup.only(label):
                key = "off" if node in readings and _is_silenced(readings[node], is_given) else "inhibit"
            if key == "inputs":
                self.network["inputs"].append(node)
            if key == "off":
                self.notes.append(
                    f"{label} silences the readings of {node} too, so it is `off`, not `inhibit`"
                )
            for name, row in rows.items():
                if key == "inputs":
                    self.conditions[name].setdefault(key, {})[node] = int(is_given[row])
                elif is_given[row]:
                    self.conditions[name].setdefault(key, []).append(node)
        for table in self.conditions.values():
            if on := [name for name in table.pop("on", ()) if name not in table.get("off", ())]:
                table["on"] = on

    def _add_start_and_speed(self, network: Any, upstream: set[str]) -> None:
        """Before a stimulus, a node that needs an activator is off. The signal must reach the readouts."""
        signs = {name: network.signs(name) for name in network.rules}
        self.network["initial"] = {name: 0 for name in signs if max(signs[name].values(), default=0) > 0}
        depth = 0  # of the longest route to a readout
        while depth < LONGEST_ROUTE and (upstream := {s for node in upstream for s in signs.get(node, ())}):
            depth += 1
        count = len(set(self.times))
        if count < FEWEST_TIMES:
            self.network.update(substeps=depth or 1, inertia=0)
        else:
            self.network.update(substeps=math.ceil(depth / (count - 1) / (1 - INERTIA)) or 1, inertia=INERTIA)
        self.network.pop("settle", None)
        if self.model != "bernoulli":
            self.model = "gaussian"  # MIDAS's readings are normalised

    def tables(self) -> dict[str, Any]:
        return {
            "network": {key: value for key, value in self.network.items() if value or value == 0},
            "actions": self.actions,
            "conditions": self.conditions,
            "observation": {"model": self.model},
            "data": self.data,
        }

    def text(self, build: Callable[..., Model], folder: Path | None = None) -> str:
        """TOML that `build` makes a problem of. Its paths are relative to `folder`, or else absolute."""
        tables = self.tables()
        network = tables["network"]
        if network["components"][MOST_COMPONENTS:] and isinstance(network["unknown"], dict):
            # One target will do to try the reading.
            network["unknown"] = {**network["unknown"], "targets": network["components"][-1:]}
        problem = build(**tables)
        if not problem.takes_uneven_times:
            gaps = np.diff(np.unique(self.series + 1j * self.times))
            gaps = gaps[gaps.real == 0].imag
            if gaps.size and np.ptp(gaps) > 1e-6 * gaps.min():
                self.data.setdefault("step", float(f"{gaps.min():.9g}"))
                if self.actions:
                    self.data.setdefault("missing_action", "?")
            if self.data.get("repeats") == "each":
                self.data["repeats"] = "last" if self.model == "bernoulli" else "mean"
            problem = problem.replace(data=self.data)
        notes = (
            *self.notes,
            *problem.notes,
            *read_data(self.path, problem).notes,
        )  # a draft must read its file
        lines = [f"# A starting problem for {_toml(self.path.name)}. `fasteeinfer check` tries it."]
        lines += [f"# Note: {_toml(note)[1:-1]}".replace('\\"', '"') for note in notes]
        if "metadata" in self.data:
            self.data["metadata"] = list(self._wanted().settings.metadata)
        for key in "metadata", "trajectory", "condition":
            if np.shape(self.data.get(key, ())) == (1,):
                self.data[key] = self.data[key][0]
        for heading, table in self.tables().items():
            if table:
                lines += ["", _commented(f"[{heading}]", f"[{heading}]")]
            for key, value in table.items():
                line = f"{_key(key)} = {_toml(value, folder)}"
                lines.append(line if heading in ("actions", "conditions") else _commented(line, key))
        return "\n".join(lines) + "\n"


def _lists_samples(file: Path, sheet: Sheet) -> bool:
    """A file that is not named like metadata must add a field that describes the samples."""
    if is_metadata_file(file.name):
        return bool(with_metadata(sheet, file))
    if file.stat().st_size > 2**20 or all(map(str.isdecimal, sheet.first.texts)):
        return False
    added = with_metadata(sheet, file).names[len(sheet.names) :]
    return any(words.is_role(name) or is_design(name) or words.is_time(name) for name in added)


def _count(sheet: Sheet, *fields: Field) -> int:
    """How many samples these fields tell apart."""
    return sheet.groups(*fields).max() + 1


def _repeating(sheet: Sheet, fields: Fields) -> Fields:
    return [field for field in fields if 1 < len(field.texts) <= len(sheet) / 2]


def _levels(field: Field) -> Floats:
    return np.nan_to_num(field.numbers)


def _settings(sheet: Sheet, times: Floats) -> Fields:
    """The fields that may say how a sample was made, the likeliest first."""
    spare = sheet.spare()
    named = [*sheet.like(is_series), *sheet.like(is_design), *sheet.like(words.is_sample)]
    worded = [field for field in spare + sheet.metadata if field.worded.all()]
    # The values of a setting recur at many times, as those of a reading do only if most readings are binary.
    tallies = {f: np.unique_counts(f.numbers).counts for f in spare if f not in worded}
    shared = np.unique_counts(times).counts
    recurring = [
        f for f in tallies if len(tallies[f]) <= shared.max() and tallies[f].min() >= max(2, len(shared) / 5)
    ]
    if 2 * len(recurring) > len(tallies):
        recurring = [field for field in recurring if len(tallies[field]) == shared.max() > 2]
    is_binary = max(map(len, tallies.values()), default=0) <= 2
    return list(dict.fromkeys(named + worded + ([] if is_binary else recurring)))


def _effects(field: str, cell: str, components: Lookup) -> Iterator[tuple[str, str]]:
    """What a cell such as "G1+G7", "sigB_KO", "MEKi" or "heat" does. What names no component is an input."""
    for part in [cell] if components.all(cell) else re.split(r"\s*(?:[+,;&|]|(?<!-)/)\s*", cell):
        if is_missing(part) or words.is_control(re.sub(r"([\W_](rep)?\d+|\.)$", "", part)):
            continue
        bare = re.sub(r"^(\u0394|delta|s[ghi](?=[A-Z]))|(KO|KD|OE|i)$", "", part)
        for pieces in [part], re.findall(r"[^\W_\u0394]+", part), [bare]:
            if found := list(filter(None, map(components.only, pieces))):
                break
        said = fold(f"{field} {part}")
        key = "off"
        if re.search(r"down|overex|s[ih]rna|rnai|crispr[ia]|(^|_)(kd|oe)(_|$)", said):
            key = "scale"
        elif "inhib" in said or (part.endswith("i") and not components.all(part)):
            key = "inhibit"
        elif is_treatment(field) and not re.search("ko|\u03b4", said):
            found = []
        yield from ((key, name) for name in found)
        if not found:
            yield "inputs", f"{part} added" if components.all(part) else part


def _is_silenced(readings: Floats, inhibited: Any) -> bool:
    """Whether a node that responds never does under its own inhibitor, though it was read there."""
    seen = np.isfinite(readings)
    free = readings[seen & ~inhibited]
    blocked = readings[seen & inhibited]
    return bool(free.size and blocked.size and blocked.max() < (free.min() + free.max()) / 2)


def _likely_model(values: Floats) -> str:
    values = values[np.isfinite(values)]
    if not values.size or values.min() < 0:
        return "gaussian"
    if not (values % 1).any():
        return "bernoulli" if values.max() <= 1 else "negative-binomial"
    low, high = np.quantile(values[values > 0], [0.05, 0.95])
    return "lognormal" if high > 100 * low or (values == 0).mean() > 0.05 else "gaussian"


def _commented(line: str, key: str) -> str:
    return f"{line}  # {COMMENTS[key]}" if key in COMMENTS else line


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _toml(value: Any, folder: Path | None = None) -> str:
    """JSON spells text and numbers as TOML does, on one line, so no name escapes a comment."""
    if isinstance(value, dict):
        pairs = ", ".join(f"{_key(key)} = {_toml(item, folder)}" for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        items = [_toml(item, folder) for item in value]
        return (
            "\n  ".join(["[", *(f"{item}," for item in items)]) + "\n]"
            if items[8:]
            else f"[{', '.join(items)}]"
        )
    if isinstance(value, Path):
        value = Path(
            os.path.relpath(value.resolve(), folder.resolve()) if folder else value.resolve()
        ).as_posix()
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
