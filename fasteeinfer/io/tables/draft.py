"""The starting problem that `fasteeinfer init` writes: what a file shows, and a question for the rest."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from fasteeinfer.core import DataSettings
from fasteeinfer.io.networks.network_file import load_network
from fasteeinfer.utils import AnyDict, Floats, InputError, printable, validate

from .layout import arranged, layout_of, tidy, with_metadata
from .names import (
    Lookup,
    Wanted,
    first_spellings,
    fold,
    hints_at_time,
    is_control,
    is_design,
    is_dose,
    is_feature,
    is_midas_treatment,
    is_missing,
    is_role,
    is_sample,
    is_series,
    is_taxon,
    is_time,
    is_treatment,
    is_unassigned,
    is_value,
    like,
    listing,
    mostly,
)
from .reader import read_data, restarts
from .sheet import Field, Fields, Sheet, firsts
from .sources import open_sheet
from .times import read_times

MOST_COMPONENTS = 1000  # with every edge unknown
FEW_COMPONENTS = 100
PSEUDOCOUNT = 50  # keeps the variance that counting alone gives a log count below 0.005
FEWEST_TIMES = 4  # that can show how fast a signal travels
LONGEST_ROUTE = 10  # edges; a cycle has no end, and every update costs time
INERTIA = 0.3  # so that steps take uneven times; much more, and readouts persist with no need of edges
SIGNAL_NAME = re.compile(r"(?i)[\s_]*(signal|perturbation)[\s_]*")
is_table = like(r".*\.(csv|tsv|txt|xlsx)(\.gz)?")
is_excel_date = like(r"\d\d?_[a-z]{3}|\d{4}_\d\d_\d\d.*")
is_metadata_file = like(".*(meta|mapping|samples|coldata|design|pseudotime).*")
is_bookkeeping = like(  # fields of numbers that are no readings; "T 600" is a plate's temperature
    r"age|weight|index|elapsed|label|numotus|t_\d{3}|da:.*|.*[\W_](state|sd|se|sem|std|stdev|err|error)"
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
    """A problem's `tables` for one file, and `notes` on them. `given` has the user's own `[data]` keys.

    `prior` is a network whose edges are the candidates, once `add_prior` has been called.
    """

    def __init__(self, path: Path, given: AnyDict, regulators: Any = None, prior: Any = None) -> None:
        self.path = path
        self.notes: Any = defaultdict(list)  # with the names that belong at {}
        self.data = dict(given)
        self.suggest = self.data.setdefault
        self.network: Any = {"components": [], "unknown": "all", "inputs": []}
        self.actions: Any = {}
        self.conditions: Any = {}
        self.prior = prior and load_network(prior)
        self.node = Lookup(self.prior.components if prior else ()).only
        self.file = open_sheet(path, self._wanted())
        layout = self._find_layout()
        rows = layout.replace("long", "rows")
        self.data["layout"] = layout
        self._find_time(tidy(self._arranged(rows)))
        sheet = tidy(self._arranged(rows))
        self._find_series(sheet, self._find_long_form(sheet, "layout" not in given))
        self.sheet = sheet = tidy(self._arranged(self.data["layout"]))
        self.times = read_times(sheet)[0]
        self.series = _series(sheet, sheet.stated("trajectory"), self.times)
        self.readings = self._find_readings(prior)
        self.model = _likely_model(np.concatenate(list(self.readings.values())))
        self._find_conditions()
        self._find_actions()
        self._choose_components(regulators)

    def _wanted(self, **keys: Any) -> Wanted:
        return Wanted(validate(DataSettings, self.data | keys, "[data]"), words=("none", "?"))

    def _arranged(self, layout: str | None) -> Sheet:
        return arranged(replace(self.file, wanted=self._wanted(layout=layout)))

    def _find_layout(self) -> str:
        """A file beside this one that lists every sample shows both the layout and what the samples are."""
        shown = layout_of(self.file)
        beside = [file for file in self.path.parent.glob("*.*") if is_table(file.name) and file != self.path]
        beside.sort(key=lambda file: (not is_metadata_file(file.name), file))
        failures = {}
        for layout in [shown] if shown else ["columns", "rows"]:
            sheet = self._arranged(layout)
            if "metadata" in self.data:
                with suppress(InputError):
                    return tidy(sheet).layout
            elif not sheet.like(hints_at_time):
                for file in beside[:30]:
                    try:
                        if _lists_samples(file, sheet):
                            self.data["metadata"] = file
                            return layout
                    except (InputError, OSError) as error:
                        if is_metadata_file(file.name):
                            failures[f"{{}} was not used: {error}"] = [file.name]
        self.notes |= failures
        return shown or arranged(self.file).layout  # which asks

    def _find_time(self, sheet: Sheet) -> None:
        """The field that is named like a time; or else the one whose values recur only between series."""
        if sheet.named("PseudoTime2"):
            self.suggest("time", "PseudoTime*")
        if "time" in self.data or sheet.named("time"):
            return
        found = sheet.like(hints_at_time)
        if sheet.named("year") and sheet.named("month"):  # then a day is a day of the month
            found = [field for field in found if field not in sheet.named("year", "month", "day")]
        found = list(filter(is_time, found)) or found
        found = list({tuple(field.texts): field for field in found[::-1]}.values())[::-1]
        if not found:
            found = _crossed(sheet)
            if not (len(found) == 1 and found[0].is_metadata):
                if found and "trajectory" not in self.data:
                    raise sheet.question(
                        "no field is named like a time",
                        *(f'time = "{field}"' for field in found),
                        "trajectory = []  # if there is none",
                    )
                return
        self.data["time"] = sheet.choose("time", found, f"{listing(found)} hold different times").name

    def _find_long_form(self, sheet: Sheet, open_to_it: bool) -> Fields:
        """The column of names, if the file has a row for each reading."""
        data = self.data
        spare = [f for f in sheet.spare() if not (is_bookkeeping(f) or is_design(f))]
        values = list(filter(is_value, sheet.fields)) or sheet.named("mean", "average")
        worded = [field for field in spare if field.worded.all()]
        headed = [field for field in sheet.like(is_feature) if fold(field.name) != "well"]
        headed = headed or sheet.named("name")
        # A field that names other columns lists knock-outs.
        names = [f for f in headed or worded if f.texts[1:] and f.repeats and not sheet.named(*f.texts)]
        numeric = values or [field for field in spare if field not in worded + names]
        if open_to_it and sheet.layout == "rows" and names and (headed or len(numeric) == 1):
            if not (values or (headed and len(numeric) == 1)):
                raise sheet.question(
                    f"{listing(names)} may name the components, or the series",
                    f'layout = "rows"  # if the components are {listing(numeric, 3)}',
                    f'layout = "long"  # if they are {listing(names[0].texts, 3)}',
                )
            data["layout"] = "long"
        if data["layout"] != "long":
            return []
        for key, found in ("name", names), ("value", numeric):
            doubt = f"this is long form, but which column holds each {key}"
            data[key] = sheet.choose(key, found, doubt).name
        if like("c[tq\u0442p]")(data["value"]):
            self.notes["a {} falls as expression rises, so a high level means little of that gene"] = ["Ct"]
            self.suggest("repeats", "mean")  # wells of one sample
        return sheet.find(data["name"])

    def _find_series(self, sheet: Sheet, names: Fields) -> None:
        """The fields that tell apart the samples of one time, whatever the order of the rows."""
        times = read_times(sheet)[0]
        moment = sheet.stated("time") + names
        is_keyed = np.ptp(times) or names
        keys = sheet.stated("trajectory")
        if not (keys or "trajectory" in self.data):
            keys = sheet.like(is_series) or sheet.like(like("(culture|flask)(_?id)?"))
            keys = sorted(keys, key=_distinct)[:1]
            keys += [field for field in sheet.like(is_midas_treatment) if field.texts[1:]]
            if is_keyed and sheet.count(*moment, *keys) < len(sheet):
                others = _settings(sheet, times)
                most = sheet.count(*moment, *keys, *others)
                others.sort(key=_distinct, reverse=True)
                for field in others[::-1]:  # the coarsest and least likely first
                    if sheet.count(*moment, *keys, *set(others) - {field}) == most:
                        others.remove(field)
                keys += sorted(others, key=sheet.fields.index)
                unnamed = [field for field in others if not (field.holds_text or is_design(field))]
                if unnamed and most < len(sheet):
                    choices = [[key.name for key in keys if key not in without] for without in ([], unnamed)]
                    raise sheet.question(
                        f"samples share a time, and {listing(unnamed)} tells only some of them apart",
                        *(f"trajectory = {_toml(choice)}" for choice in choices),
                    )
            if keys:
                self.data["trajectory"] = [key.name for key in keys]
        if is_keyed and sheet.count(_series(sheet, keys, times), *moment) < len(sheet):
            self.suggest("repeats", "each")

    def _find_readings(self, prior: Path | None) -> dict[str, Floats]:
        """The fields of numbers. Any that is left out is named in a note, with the cause."""
        sheet = self.sheet
        series = self.series.cells
        starts = firsts(series)[series]
        followed = len(sheet) > 2 * max(series) + 4 and sheet.layout != "long" and not sheet.fields[100:]
        designs = sheet.like(is_design)
        bookkeeping = sheet.like(is_bookkeeping)
        readings = {}
        for field in sheet.spare():
            name = field.name.removeprefix("DV:")  # a MIDAS file's data values
            numbers = field.numbers
            seen = numbers[np.isfinite(numbers)]
            odd = field.at(field.worded).texts if field.worded.any() else []
            cause = ""
            if (
                field in designs
                or name.startswith("DA:")
                or not (seen.size or mostly(like(r"[\d.,]+_?%"), odd))
            ):
                continue
            if field in bookkeeping:
                cause = "their names say that they describe the samples, or the errors"
            elif sheet.named(name)[1:]:
                cause = "their names repeat"
            elif SIGNAL_NAME.search(name) and set(seen) <= {0, 1}:
                self.suggest("signals", {})[fold(SIGNAL_NAME.sub(" ", name)) or "treatment"] = name
            elif followed and numbers[0] in (0, 1) and all(np.diff(numbers) == 1):
                cause = "they count the rows"
            elif followed and seen.any() and all(numbers == numbers[starts]):
                cause = "they never change within a series"
            elif prior and not self.node(name):
                cause = f"{prior.name} lacks them"
            else:
                node = self.node(name) or name
                readings[node] = numbers
                if name != field.name:
                    self.suggest("columns", {})[node] = field.name
                if unmeasured := set(filter(like(r"[^<>\d]*"), odd)):  # others are refused
                    self.data["missing"] = sorted(unmeasured.union(self.data.get("missing", ())))
            if cause:
                self.notes[f"not components, since {cause}: {{}}"].append(name)
        self.notes |= {
            "not components, since no gene was assigned these reads: {}": sheet.like(is_unassigned),
            "CHECK {}: Excel may have turned these genes' names into dates": sheet.like(is_excel_date),
            "CHECK {}: spelt almost like another component, but measured apart": sorted(
                readings.keys() - first_spellings(readings).values()
            ),
        }
        if not readings:
            raise sheet.error("; ".join(["found no field of numbers that could be readings", *self._notes()]))
        return readings

    def _notes(self) -> list[str]:
        return [text.replace("{}", listing(names)) for text, names in self.notes.items() if names]

    def _find_conditions(self) -> None:
        """From the fields that name each sample's knocked-out genes, drugs and doses."""
        data = self.data
        sheet = self.sheet
        network = self.network
        apart = not self.series.repeats
        span = np.ptp(self.times)
        acted = sheet.named("action")
        timed = span or acted or (sheet.named("trajectory") and not apart)
        doses = list(filter(_doses, sheet.like(is_dose)))
        if "condition" not in data and (fields := self._find_screen(doses, timed)):
            data["condition"] = [field.name for field in fields]
            doses = [field for field in doses if field not in fields]
        if drugs := {drug: 0 for table in self.conditions.values() for drug in table.get("inputs", ())}:
            network.update(inputs=list(drugs), initial=drugs)
            data["unmeasured"] = list(drugs)
        for field in doses:
            if len(_doses(field)) == len(doses) == 1 and span and not acted:
                self.suggest("signals", {})[fold(field.name)] = field.name  # it is only given or not
            else:
                network["inputs"].append(field.name)
                network["dynamics"] = "graded"
        designed = not self.series.texts[1:] and any(f.texts[1:] and f.repeats for f in sheet.like(is_design))
        if sheet.named("isTs") and "condition" not in data:  # Inferelator's mark of a time series
            self.conditions["steady"] = {"settle": "steady"}
            data.update(condition="isTs", conditions={"steady": "FALSE"})
        elif not timed and (self.conditions or doses or apart or designed):
            network["settle"] = "steady"
            if "trajectory" in data and not apart:
                data["trajectory"] = []
        elif not timed:
            self.notes["with no times, each sample is a step; for snapshots, add {}"] = ['settle = "steady"']

    def _find_screen(self, doses: Fields, timed: Any) -> Fields:
        """Adds the conditions, and returns the fields that name them. One lasts through a series."""
        sheet = self.sheet
        lookup = Lookup(list(self.readings))
        effects: Any = {}
        own_names = sheet.like(is_sample) + [sheet.first] * (sheet.layout == "columns")
        for field in sheet.like(is_design) + sheet.like(is_feature) + own_names:
            changes = timed and sheet.count(self.series, field) > _distinct(self.series)
            if changes or not field.worded.any() or (field in own_names and effects):
                continue
            found = [list(_effects(field.name, text, lookup)) for text in field.texts]
            keys = {key for pairs in found for key, _ in pairs}
            # In a time course, a treatment with no dose may be anything, such as a diet or a mock-up.
            is_drug = is_treatment(field) and (doses or not timed or "treatment" not in fold(field.name))
            if (keys and is_drug) or (keys - {"inputs"} and not (field in own_names and "inputs" in keys)):
                effects[field] = found
        fields = list(effects)
        levels = np.ones(len(sheet))
        if len(doses) == 1 and any(map(is_treatment, fields)):
            fields += doses
            levels = np.nan_to_num(sheet.numbers(doses[0]))
        if not fields:
            return []
        names = sheet.joined(fields)
        for name, row in zip(names.texts, firsts(names.codes), strict=True):
            table = self.conditions.setdefault(name, {}) if name else {}
            for field, found in effects.items():
                level = levels[row] if is_treatment(field) else 1
                for key, target in found[field.codes[row]] if level else ():
                    _add_effect(table, key, self.node(target) or target, level)
        return fields

    def _find_actions(self) -> None:
        names: Any = []
        if "signals" in self.data:
            names = [self.suggest("missing_action", "none"), *self.data["signals"]]
        for field in [] if names else self.sheet.stated("action"):
            names = first_spellings(t for t in field.texts if not is_missing(t) or fold(t) == "none").values()
            blank = field.map(lambda text: is_missing(text) and fold(text) not in ("none", "?"))
            if names and any(blank[:-1] & (np.diff(self.series.cells) == 0)):
                self.suggest("missing_action", "?")
        boolean = self.model == "bernoulli" or any(map(like("flip_.*"), names))
        for name in sorted(names, key="none".__ne__):
            verb, _, target = name.partition("_")
            target = self.node(target) or target
            self.actions[name] = {} if boolean or name == "none" else {"affects": "unknown"}
            if verb in ("flip", "on", "off") and target in self.readings:
                self.actions[name] = {verb: [target]}

    def _choose_components(self, regulators: Path | None) -> None:
        """All of them, unless a genome comes with no list of regulators."""
        network = self.network
        names = list(self.readings)
        is_genome = len(names) > MOST_COMPONENTS
        counted = self.model == "negative-binomial"
        sequenced = self.sheet.layout == "columns" or is_genome or is_taxon(names[0])
        if sequenced and counted and not self.sheet.named("depth"):
            self.suggest("depth", "total")
        if regulators:
            network["unknown"] = {"sources": regulators}
            if is_genome:
                network["dynamics"] = "graded"
        elif is_genome:
            levels = np.ma.masked_invalid(list(self.readings.values()))
            if self.model != "gaussian":
                levels = np.ma.log(levels + (PSEUDOCOUNT if counted else 1))
            kept = set(np.take(names, levels.var(1).filled(0).argsort()[-FEW_COMPONENTS:]))
            kept.update(*(targets for table in self.conditions.values() for targets in table.values()))
            note = f"ONLY the {FEW_COMPONENTS} most variable of {len(names):,} components are listed"
            self.notes[f"{note}; with {{}}, all are"] = ["--regulators FILE"]
            names = list(filter(kept.__contains__, names))
        network["components"] = network["inputs"] + names

    def add_prior(self, path: Path, is_gradual: Callable[[], bool]) -> None:
        """`is_gradual` says whether the draft as it stands would be given graded dynamics."""
        network = self.network
        treatments = [f for f in self.sheet.like(is_midas_treatment) if "cellline" not in fold(f.name)]
        if not treatments and is_gradual():
            network["dynamics"] = "graded"
        others = [name for name in self.prior.components if name not in network["inputs"]]
        self.suggest("unmeasured", []).extend(name for name in others if name not in self.readings)
        network.update(file=path, unknown="listed", components=network["inputs"] + others)
        if treatments:
            self._add_treatments(treatments)
            self._add_start_and_speed()
        else:
            network["drivers"] = [name for name in self.prior.inputs if name in self.readings]

    def _add_treatments(self, fields: Fields) -> None:
        """A MIDAS treatment is a node's name, for a stimulus; or that and an "i", for an inhibitor."""
        given = np.nan_to_num(list(map(self.sheet.numbers, fields))) > 0
        labels = [field.name.split(":")[1] for field in fields]
        effects = {}
        for field, label, is_given in zip(fields, labels, given, strict=True):
            node = self.node(label)
            key = "inputs" if node in self.prior.inputs else "on"
            if "inhibitor" in fold(field.name) or not node:
                node = node or self.node(label.removesuffix("i"))
                key = (
                    "off"
                    if node in self.readings and _is_silenced(self.readings[node], is_given)
                    else "inhibit"
                )
            if not node:
                self.notes["CHECK {}: no such node, so nothing is done"].append(field)
                continue
            if len(_doses(field)) > 1:
                self.notes["CHECK {}: each dose is taken to act in full"].append(field)
            if key == "off":
                self.notes["{}: the target's own readings fall silent, so it is `off`, not `inhibit`"].append(
                    label
                )
            if key == "inputs":
                self.network["inputs"].append(node)
            effects[label] = key, node
        cells = self.sheet.joined(fields)
        self.data.update(condition=[field.name for field in fields], conditions=defaultdict(list))
        self.conditions = {}
        for cell, row in zip(cells.texts, firsts(cells.codes), strict=True):
            active = list(compress(labels, given[:, row]))
            name = "+".join(active) or "untreated"
            self.data["conditions"][name].append(cell)
            table = self.conditions.setdefault(name, {})
            for label, (key, node) in effects.items():
                is_overruled = key == "on" and ("off", node) in map(effects.get, active)
                if key == "inputs" or (label in active and not is_overruled):
                    _add_effect(table, key, node, int(label in active))

    def _add_start_and_speed(self) -> None:
        """The signal must reach the readouts. Only a time course can show how it starts, and how fast."""
        network = self.network
        signs = {name: self.prior.signs(name) for name in self.prior.rules}
        upstream = set(self.readings)
        depth = 0  # of the longest route to a readout
        while depth < LONGEST_ROUTE and (upstream := {s for node in upstream for s in signs.get(node, ())}):
            depth += 1
        count = len(set(self.times))
        if count < FEWEST_TIMES:
            needs_activator = [name for name in signs if max(signs[name].values(), default=0) > 0]
            network.update(substeps=depth or 1, inertia=0, initial=dict.fromkeys(needs_activator, 0))
        else:
            slowest = math.ceil(depth / (count - 1) / (1 - INERTIA)) or 1
            network.update(substeps=[slowest, 2 * slowest], inertia=INERTIA)
        network.pop("settle", None)
        if self.model != "bernoulli":
            self.model = "gaussian"  # MIDAS's readings are normalised

    def tables(self) -> AnyDict:
        return {
            "network": {key: value for key, value in self.network.items() if value or value == 0},
            "actions": self.actions,
            "conditions": self.conditions,
            "observation": {"model": self.model},
            "data": self.data,
        }

    def text(self, build: Callable[..., Any], folder: Path | None = None) -> str:
        """TOML that `build` makes a problem of. Its paths are relative to `folder`, or else absolute."""
        data = self.data
        problem = build(**self.tables())
        if not problem.takes_uneven_times:
            gaps = np.diff(np.unique(self.series.cells + 1j * self.times))
            gaps = gaps[gaps.real == 0].imag
            if gaps.size and np.ptp(gaps) > 1e-6 * gaps.min():
                self.suggest("step", float(f"{gaps.min():.9g}"))
                if self.actions:
                    self.suggest("missing_action", "?")
            if data.get("repeats") == "each":
                data["repeats"] = "last" if self.model == "bernoulli" else "mean"
            problem = problem.replace(data=data)
        # A draft must read its file.
        notes = *self._notes(), *problem.notes, *read_data(self.path, problem).notes
        lines = [f"# A starting problem for {_toml(self.path.name)}. `fasteeinfer check` tries it."]
        lines += [f"# Note: {printable(note)}" for note in notes]
        if "metadata" in data:
            data["metadata"] = list(problem.data_settings.metadata)
        for key in "metadata", "trajectory", "condition":
            if np.shape(data.get(key, ())) == (1,):
                data[key] = data[key][0]
        for heading, table in self.tables().items():
            if table:
                lines += ["", _commented(f"[{heading}]", f"[{heading}]")]
            for key, value in table.items():
                line = f"{_key(key)} = {_toml(value, folder)}"
                lines.append(line if heading in ("actions", "conditions") else _commented(line, key))
        return "\n".join(lines) + "\n"


def _lists_samples(file: Path, sheet: Sheet) -> Any:
    """A file that is not named like metadata must add a field that describes the samples."""
    if is_metadata_file(file.name):
        return with_metadata(sheet, file)
    if file.stat().st_size > 2**20 or all(map(str.isdecimal, sheet.first.texts)):
        return False
    added = with_metadata(sheet, file).names[len(sheet.names) :]
    return any(is_role(name) or is_design(name) or is_time(name) for name in added)


def _series(sheet: Sheet, keys: Fields, times: Floats) -> Field:
    return sheet.field("", sheet.groups(*keys) if keys else restarts(sheet, times))


def _distinct(field: Field) -> int:
    return len(field.texts)


def _repeating(fields: Fields) -> Fields:
    return [field for field in dict.fromkeys(fields) if 1 < _distinct(field) <= len(field.cells) / 2]


def _crossed(sheet: Sheet) -> Fields:
    """The fields that could be times, since each value comes once with each value of another field."""
    fields = [f for f in _repeating(sheet.fields[:4] + sheet.metadata) if not (is_feature(f) or is_sample(f))]
    return [
        field
        for field in fields
        if not (is_design(field) or is_role(field))
        if any(
            sheet.count(field, other) == len(sheet)
            for other in fields
            if is_series(other) or _distinct(field) * _distinct(other) == len(sheet)
        )
    ]


def _doses(field: Field) -> set[float]:
    return set(np.nan_to_num(field.numbers)) - {0}


def _settings(sheet: Sheet, times: Floats) -> Fields:
    """The fields that may say how a sample was made, the likeliest first."""
    spare = sheet.spare()
    named = sheet.like(is_series) + sheet.like(is_design) + sheet.like(is_sample)
    worded = [field for field in spare + sheet.metadata if field.worded.all()]
    # The values of a setting recur at many times, as those of a reading do only if most readings are binary.
    tallies = {f: np.unique_counts(f.numbers).counts for f in spare if f not in worded}
    shared = np.unique_counts(times).counts
    recurring = [
        f for f in tallies if len(tallies[f]) <= max(shared) and tallies[f].min() >= max(2, len(shared) / 5)
    ]
    if 2 * len(recurring) > len(tallies):
        recurring = [field for field in recurring if len(tallies[field]) == max(shared) > 2]
    return _repeating(named + worded + recurring)


def _add_effect(condition: Any, key: str, target: str, level: float) -> None:
    if key in ("scale", "inputs"):
        condition.setdefault(key, {})[target] = "unknown" if key == "scale" else level
    else:
        condition.setdefault(key, []).append(target)


def _effects(field: str, cell: str, components: Lookup) -> Iterator[tuple[str, str]]:
    """What a cell such as "G1+G7", "sigB_KO", "MEKi" or "heat" does. What names no component is an input."""
    for part in [cell] if components.all(cell) else re.split(r"\s*(?:[+,;&|]|(?<!-)/)\s*", cell):
        if is_missing(part) or is_control(re.sub(r"([\W_](rep)?\d+|\.)$", "", part)):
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


def _is_silenced(readings: Floats, inhibited: Any) -> Any:
    """Whether a node that responds never does under its own inhibitor, though it was read there."""
    seen = np.isfinite(readings)
    free = readings[seen & ~inhibited]
    blocked = readings[seen & inhibited]
    return free.size and blocked.size and blocked.max() < (free.min() + free.max()) / 2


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
        return "[\n  " + ",\n  ".join(items) + ",\n]" if items[8:] else f"[{', '.join(items)}]"
    if isinstance(value, Path):
        value = (
            Path(os.path.relpath(value.resolve(), folder.resolve())) if folder else value.resolve()
        ).as_posix()
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
