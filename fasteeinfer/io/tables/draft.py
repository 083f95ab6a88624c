"""The starting problem that `fasteeinfer init` writes: what a file shows, and a question for the rest."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fasteeinfer.core.data_settings import DataSettings
from fasteeinfer.core.model import Model
from fasteeinfer.io.tables import names as words
from fasteeinfer.io.tables.layout import arranged, layout_of
from fasteeinfer.io.tables.names import Wanted, fold, is_missing, like, listing
from fasteeinfer.io.tables.reader import read_data
from fasteeinfer.io.tables.screens import screen_conditions
from fasteeinfer.io.tables.sheet import Sheet
from fasteeinfer.io.tables.sources import open_sheet
from fasteeinfer.io.tables.steps import restarts
from fasteeinfer.io.tables.tidy import join_metadata, open_metadata, tidy
from fasteeinfer.io.tables.times import read_times
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.validation import validate

MOST_COMPONENTS = 1000  # with every edge unknown
FEW_COMPONENTS = 100
PSEUDOCOUNT = 50  # keeps the variance that counting alone gives a log count below 0.005
SIGNAL_NAME = re.compile(r"[\s_]*(signal|perturbation)[\s_]*", re.IGNORECASE)
is_table_file = like(r".*\.(csv|tsv|txt|xlsx)(\.gz)?")
is_metadata_file = like(".*(meta|mapping|samples|coldata|design|pseudotime).*")
is_culture = like("(culture|flask)(_?id)?")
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
        self.sheet = self._samples()
        self.times = self._times(self.sheet)
        keys = self._keys(self.sheet)
        self.series = self.sheet.groups(keys) if keys else restarts(self.sheet, self.times)
        self.readings = self._find_readings()
        self.model = _likely_model(np.concatenate(list(self.readings.values())))
        self._find_conditions()
        self._find_actions()
        self._choose_components(regulators)

    def _wanted(self, **keys: Any) -> Wanted:
        return Wanted(validate(DataSettings, self.data | keys, "[data]"), words=("none", "?"))

    def _samples(self, widened: bool = True) -> Sheet:
        keys = {"layout": "rows"} if self.data["layout"] == "long" and not widened else {}
        return tidy(arranged(replace(self.file, wanted=self._wanted(**keys))))

    def _times(self, sheet: Sheet) -> Floats:
        time = sheet.named(self.data.get("time", "time"))
        return read_times(sheet, time[0])[0] if time else np.zeros(len(sheet))

    def _find_layout(self) -> None:
        """A file beside this one that lists every sample shows both the layout and what the samples are."""
        shown = layout_of(self.file)
        beside = [] if "metadata" in self.data else sorted(self.path.parent.glob("*.*"))
        beside = [file for file in beside if is_table_file(file.name) and file.name != self.path.name]
        beside.sort(key=lambda file: not is_metadata_file(file.name))
        failures = []
        for layout in [shown] if shown else ["columns", "rows"]:
            sheet = arranged(replace(self.file, wanted=self._wanted(layout=layout)))
            names = sheet.texts(0)[1]
            for file in [] if sheet.like(words.hints_at_time) else beside[:30]:
                try:
                    sure = is_metadata_file(file.name)
                    if not sure and (file.stat().st_size > 2**20 or all(map(str.isdecimal, names))):
                        continue
                    added = join_metadata(sheet, open_metadata(file, sheet.wanted)).names[len(sheet.names) :]
                    if sure or any(
                        words.is_role(name) or words.is_design(name) or words.is_time(name) for name in added
                    ):
                        self.data.update(layout=layout, metadata=file)
                        return
                except (InputError, OSError) as error:
                    failures += [f"{file.name} was not used: {error}"] * sure
            if "metadata" in self.data and not shown:
                with suppress(InputError):
                    shown = tidy(sheet).layout
        self.notes += failures
        self.data["layout"] = shown or arranged(self.file).layout

    def _find_time(self, sheet: Sheet) -> None:
        """The field that is named like a time; or else the one whose values recur only between series."""
        if "time" in self.data or sheet.named("time"):
            return
        found = sheet.like(words.hints_at_time)
        if sheet.named("year") and sheet.named("month"):  # then a day is a day of the month
            found = [index for index in found if index not in sheet.named("month", "day")]
        found = [index for index in found if words.is_time(sheet.names[index])] or found
        found = list({tuple(sheet.texts(index)[1]): index for index in reversed(found)}.values())
        if not found and (series := sheet.like(words.is_series)):
            numeric = [index for index in sheet.named(*sheet.metadata) if not sheet.holds_text(index)]
            once = [index for index in numeric if sheet.groups([series[0], index]).max() + 1 == len(sheet)]
            found = [index for index in once if 1 < len(sheet.texts(index)[1]) <= len(sheet) / 2]
        if sheet.named("PseudoTime2"):
            self.data["time"] = "PseudoTime*"
        elif len(found) > 1:
            choices = [f"time = {_toml(sheet.names[index])}" for index in sorted(found)]
            raise sheet.question(f"{sheet.listing(sorted(found))} hold different times", *choices)
        elif found:
            self.data["time"] = sheet.names[found[0]]

    def _find_long_form(self, sheet: Sheet, open_to_it: bool) -> list[int]:
        """The column of names, if the file has a row for each reading."""
        spare = [index for index in sheet.spare() if not is_bookkeeping(sheet.names[index])]
        values = sheet.like(words.is_value) or sheet.like(like("mean|average"))
        spare = [index for index in spare if not words.is_design(sheet.names[index])]
        worded = [index for index in spare if sheet.try_numbers(index)[1].all()]
        headed = [index for index in sheet.like(words.is_feature) if fold(sheet.names[index]) != "well"]
        names = [index for index in headed or worded if 1 < len(sheet.texts(index)[1]) < len(sheet)]
        names = [index for index in names if not any(map(sheet.named, sheet.texts(index)[1]))]  # knock-outs
        numeric = values or sorted(set(spare) - set(worded) - set(names))
        if open_to_it and sheet.layout == "rows" and names and (headed or len(numeric) == 1):
            if not (values or (headed and len(numeric) == 1)):
                raise sheet.question(
                    f"{sheet.listing(names)} may name the components, or the series",
                    f'layout = "rows"  # if the components are {sheet.listing(numeric, 3)}',
                    f'layout = "long"  # if they are {listing(sheet.texts(names[0])[1], 3)}',
                )
            self.data["layout"] = "long"
        if self.data["layout"] != "long":
            return []
        for key, found in ("name", names), ("value", numeric):
            if key not in self.data and len(found) != 1:
                choices = [f"{key} = {_toml(sheet.names[index])}" for index in found or spare]
                raise sheet.question(f"this is long form, but which column holds each {key}", *choices)
            self.data[key] = self.data.get(key) or sheet.names[found[0]]
        if fold(self.data["value"]) in ("ct", "c\u0442", "cq", "cp"):
            self.notes.append(
                "a Ct falls as expression rises, so a high level here means little of that gene"
            )
            self.data.setdefault("repeats", "mean")  # wells of one sample
        return sheet.require([self.data["name"]], "name")

    def _find_series(self, sheet: Sheet, names: list[int]) -> None:
        """The fewest fields that tell apart the samples of one time, whatever the order of the rows."""
        times = self._times(sheet)
        moment = [*sheet.named(self.data.get("time", "time")), *names]
        keys = self._keys(sheet)

        def told_apart(indices: list[int]) -> int:
            return int(sheet.groups([*moment, *indices]).max()) + 1

        def size(index: int) -> int:
            return len(sheet.texts(index)[1])

        if not keys and "trajectory" not in self.data:
            keys = sorted(sheet.like(words.is_series) or sheet.like(is_culture), key=size)[:1]
            keys += [i for i, name in enumerate(sheet.names) if name.startswith("TR:") and size(i) > 1]
            if (np.ptp(times) or names) and told_apart(keys) < len(sheet):
                others = [i for i in _settings(sheet, times) if 1 < size(i) <= len(sheet) / 2]
                most = told_apart(keys + others)
                others = next(([i] for i in others if told_apart([*keys, i]) == most), others)
                for index in others[::-1]:
                    rest = [other for other in others if other != index]
                    others = rest if told_apart(keys + rest) == most else others
                keys += sorted(others)
                unnamed = [i for i in others if not (sheet.holds_text(i) or words.is_design(sheet.names[i]))]
                if unnamed and most < len(sheet):
                    cause = (
                        f"samples share a time, and {sheet.listing(unnamed)} tells only some of them apart"
                    )
                    lists = keys, [key for key in keys if key not in unnamed]
                    choices = [f"trajectory = {_toml(sheet.only(each).names)}" for each in lists]
                    raise sheet.question(cause, *choices)
            if keys:
                self.data["trajectory"] = [sheet.names[key] for key in keys]
        series = sheet.groups(keys) if keys else restarts(sheet, times)
        if (np.ptp(times) or names) and len(np.unique(series + 1j * sheet.groups(moment))) < len(sheet):
            self.data.setdefault("repeats", "each")

    def _keys(self, sheet: Sheet) -> list[int]:
        return sheet.named(*np.ravel(self.data.get("trajectory", "trajectory")))

    def _find_readings(self) -> dict[str, Floats]:
        """The fields of numbers. Any that is left out is named in a note, with the cause."""
        sheet = self.sheet
        firsts = np.unique(self.series, return_index=True)[1][self.series]
        followed = (
            len(sheet) > 2 * self.series.max() + 4 and sheet.layout != "long" and len(sheet.names) <= 100
        )
        described = {*sheet.like(is_bookkeeping), *sheet.like(words.is_design)}
        readings = {}
        left_out = defaultdict(list)
        for index in sheet.spare():
            name = sheet.names[index]
            numbers, worded = sheet.try_numbers(index)
            seen = numbers[np.isfinite(numbers)]
            odd = sheet.only([index]).take(worded).texts(0)[1] if worded.any() else []
            if index in described or not (seen.size or words.mostly(like(r"[\d.,]+_?%"), odd)):
                continue
            if len(sheet.named(name)) > 1:
                left_out["their names repeat"].append(name)
            elif SIGNAL_NAME.search(name) and np.isin(seen, (0, 1)).all():
                self.data.setdefault("signals", {})[fold(SIGNAL_NAME.sub(" ", name)) or "treatment"] = name
            elif followed and np.isin(numbers[0], (0, 1)) and (np.diff(numbers) == 1).all():
                left_out["they count the rows"].append(name)
            elif followed and seen.any() and (numbers == numbers[firsts]).all():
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
        left_out["their names say that they describe the samples, or the errors"] = [
            sheet.names[i]
            for i in sorted(set(sheet.like(is_bookkeeping)).intersection(sheet.spare()))
            if sheet.names[i][:3] != "DA:"
        ]
        self.notes += [
            f"not components, since {cause}: {listing(names)}" for cause, names in left_out.items() if names
        ]
        if dates := list(filter(like(r"\d\d?_[a-z]{3}|\d{4}_\d\d_\d\d.*"), sheet.names)):
            self.notes.append(f"CHECK {listing(dates)}: Excel may have turned these genes' names into dates")
        if alike := sorted(set(readings) - set(words.first_spellings(list(readings)))):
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
        timed = bool(np.ptp(self.times) or sheet.named("action") or (sheet.named("trajectory") and not apart))
        doses = [i for i in sheet.like(words.is_dose) if np.nan_to_num(sheet.try_numbers(i)[0]).any()]
        if "condition" not in self.data:
            fields, self.conditions = screen_conditions(
                sheet, list(self.readings), doses, self.series if timed else None
            )
            doses = [index for index in doses if index not in fields]
            if fields:
                self.data["condition"] = [sheet.names[index] for index in fields]
        if drugs := dict.fromkeys(chain(*(each.get("inputs", ()) for each in self.conditions.values())), 0):
            self.network |= {"inputs": list(drugs), "initial": drugs}
            self.data["unmeasured"] = list(drugs)
        for index in doses:
            name = sheet.names[index]
            levels = set(np.nan_to_num(sheet.numbers(index))) - {0}
            if len(levels) == len(doses) == 1 and np.ptp(self.times) and not sheet.named("action"):
                self.data.setdefault("signals", {})[fold(name)] = name  # it is only given or not
            else:
                self.network["inputs"].append(name)
                self.network["dynamics"] = "graded"
        sizes = [len(sheet.texts(index)[1]) for index in sheet.like(words.is_design)]
        designed = not self.series.any() and any(1 < size < len(sheet) for size in sizes)
        if sheet.named("isTs") and "condition" not in self.data:  # Inferelator's mark of a time series
            self.conditions["steady"] = {"settle": "steady"}
            self.data |= {"condition": "isTs", "conditions": {"steady": "FALSE"}}
        elif not timed and (self.conditions or doses or apart or designed):
            self.network["settle"] = "steady"
            if "trajectory" in self.data and not apart:
                self.data["trajectory"] = []
        elif not timed:
            self.notes.append('with no times, each sample is a step; for snapshots, add settle = "steady"')

    def _find_actions(self) -> None:
        names = []
        if "signals" in self.data:
            names = [self.data.setdefault("missing_action", "none"), *self.data["signals"]]
        for index in [] if names else self.sheet.find(self.data.get("action", "action")):
            texts = self.sheet.texts(index)[1]
            names = words.first_spellings(
                [text for text in texts if not is_missing(text) or fold(text) == "none"]
            )
            blank = self.sheet.map(index, lambda text: is_missing(text) and fold(text) not in ("none", "?"))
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
        sequenced = self.sheet.layout == "columns" or len(names) > MOST_COMPONENTS or words.is_taxon(names[0])
        if sequenced and self.model == "negative-binomial" and not self.sheet.named("depth"):
            self.data.setdefault("depth", "total")
        if len(names) > MOST_COMPONENTS and not regulators:
            levels = np.ma.masked_invalid(list(self.readings.values()))
            if self.model != "gaussian":
                levels = np.ma.log(levels + (PSEUDOCOUNT if self.model == "negative-binomial" else 1))
            kept = {names[index] for index in np.argsort(levels.var(1).filled(0))[-FEW_COMPONENTS:]}
            kept.update(
                name
                for each in self.conditions.values()
                for key in ("off", "inhibit", "scale")
                for name in each.get(key, ())
            )
            cause = f"ONLY the {FEW_COMPONENTS} most variable of {len(names):,} components are listed"
            self.notes.append(f"{cause}; with --regulators FILE, all are")
            names = [name for name in names if name in kept]
        if regulators:
            self.network["unknown"] = {"sources": regulators}
        if len(names) > MOST_COMPONENTS:
            self.network["dynamics"] = "graded"
        self.network["components"] = [*self.network["inputs"], *names]

    def tables(self) -> dict[str, Any]:
        network = {key: value for key, value in self.network.items() if value or value == 0}
        tables = {"network": network, "actions": self.actions, "conditions": self.conditions}
        return tables | {"observation": {"model": self.model}, "data": self.data}

    def text(self, build: Callable[..., Model], folder: Path | None = None) -> str:
        """TOML that `build` makes a problem of. Its paths are relative to `folder`, or else absolute."""
        tables = self.tables()
        if len(self.network["components"]) > MOST_COMPONENTS:  # one target will do to try the reading
            tables["network"]["unknown"] = self.network["unknown"] | {
                "targets": self.network["components"][-1:]
            }
        problem = build(**tables)
        if not problem.takes_uneven_times:
            gaps = np.diff(np.unique(self.series + 1j * self.times))
            gaps = gaps[gaps.real == 0].imag
            if gaps.size and gaps.max() > gaps.min() * (1 + 1e-6):
                self.data.setdefault("step", float(f"{gaps.min():.9g}"))
                if self.actions:
                    self.data.setdefault("missing_action", "?")
            if self.data.get("repeats") == "each":
                self.data["repeats"] = "last" if self.model == "bernoulli" else "mean"
            problem = problem.replace(data=self.data)
        notes = [
            *self.notes,
            *problem.notes,
            *read_data(self.path, problem).notes,
        ]  # a draft must read its file
        lines = [f"# A starting problem for {_toml(self.path.name)}. `fasteeinfer check` tries it."]
        lines += [f"# Note: {_toml(note)[1:-1]}".replace('\\"', '"') for note in notes]
        if "metadata" in self.data:
            self.data["metadata"] = list(self._wanted().settings.metadata)
        for key in "metadata", "trajectory", "condition":
            if len(names := np.ravel(self.data.get(key, []))) == 1:
                self.data[key] = names.tolist()[0]
        for heading, table in self.tables().items():
            entries = [(f"\n[{heading}]", f"[{heading}]")] * bool(table)
            entries += [
                (f"{_key(key)} = {_toml(value, folder)}", key * (heading not in ("actions", "conditions")))
                for key, value in table.items()
            ]
            lines += [f"{line}  # {COMMENTS[key]}" if key in COMMENTS else line for line, key in entries]
        return "\n".join(lines) + "\n"


def _settings(sheet: Sheet, times: Floats) -> list[int]:
    """The fields that may say how a sample was made, the likeliest first."""
    spare = sheet.spare()
    named = [*sheet.like(words.is_series), *sheet.like(words.is_design), *sheet.like(words.is_sample)]
    worded = [i for i in sorted(spare + sheet.named(*sheet.metadata)) if sheet.try_numbers(i)[1].all()]
    # The values of a setting recur at many times, as those of a reading do only if most readings are binary.
    tallies = {i: np.unique(sheet.try_numbers(i)[0], return_counts=True)[1] for i in spare if i not in worded}
    shared = np.unique(times, return_counts=True)[1]
    recurring = [
        i
        for i, tally in tallies.items()
        if len(tally) <= shared.max() and tally.min() >= max(2, len(shared) / 5)
    ]
    recurring = [
        i for i in recurring if 2 * len(recurring) <= len(tallies) or len(tallies[i]) == shared.max() > 2
    ]
    is_binary = max(map(len, tallies.values()), default=0) <= 2
    return list(dict.fromkeys(named + worded + ([] if is_binary else recurring)))


def _likely_model(values: Floats) -> str:
    values = values[np.isfinite(values)]
    if values.min() < 0:
        return "gaussian"
    if (values == np.floor(values)).all():
        return "bernoulli" if values.max() <= 1 else "negative-binomial"
    low, high = np.quantile(values[values > 0], [0.05, 0.95])
    return "lognormal" if high > 100 * low or (values == 0).mean() > 0.05 else "gaussian"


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
            "[\n" + "".join(f"  {item},\n" for item in items) + "]" if items[8:] else f"[{', '.join(items)}]"
        )
    if isinstance(value, Path):
        value = Path(
            os.path.relpath(value.resolve(), folder.resolve()) if folder else value.resolve()
        ).as_posix()
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
