"""Names as people type them, and the names that say what a field holds."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from pandas import isna

from fasteeinfer.core import DataSettings
from fasteeinfer.utils import Strings, listed, shortened

Test = Callable[[Any], Any]

FORMULA_START = r"'*[=+\-@\t\r]"  # a spreadsheet would run a cell that starts like this
LABEL_SUFFIX = "_state"
has_digit = re.compile(r"\d").search
is_missing = re.compile(
    r"(?i)|#?n/a|na|n\.a\.|nan|<na>|null|none|missing|[-\u2013\u2014]{1,2}|[.?]"
).fullmatch


def like(pattern: str) -> Test:
    """A test of whether a whole name, or that of a field, is of this kind once folded."""
    matches = re.compile(pattern).fullmatch
    return lambda name: bool(matches(fold(str(name))))


_SERIES = r"(series|subject|mouse|animal|patient|individual|run|simulation_?condition)(_?id)?"
_SAMPLE = r"#?sample(_?id|_name)?|id_ref|condname"
_TIME = r"t|hrs|mins|secs|seconds|(time_?(point|stamp|step)?|date|step|day|hour|minute|week)s?([\W_].*)?"
_FEATURE = (
    r"#?_?(gene|probe|transcript|target|tracking|protein|metabolite|feature|otu|asv|clade|taxon|taxa|genus"
    r"|species|observable|analyte|assay|well)s?[_.]?(ids?|names?|symbols?|family)?|symbol|id_ref|variable"
)
is_series = like(_SERIES)
is_sample = like(_SAMPLE)
is_time = like(_TIME)
is_role = like(f"trajectory|time|action|chosen|experimenter|condition|depth|load|{_SERIES}|{_SAMPLE}")
is_feature = like(_FEATURE)  # heads a column of the components' names
is_value = like(
    r"value|reading|measurement|counts?|abundance|expression|level|conc|concentration|npx|c[tq\u0442p]"
)
is_summary = like(r"(grand_)?totals?|sum|mean|average|median|sd")
is_taxon = re.compile(r"[dkpcofgs]__|D_0__").match  # as QIIME and MetaPhlAn mark ranks
is_midas_treatment = re.compile("TR:").match
is_unassigned = like(r"n_(unmapped|multimapping|nofeature|ambiguous)|__[a-z_]+")  # STAR's rows, and HTSeq's
is_annotation = like(  # heads a column that describes the components, and so is no sample
    r"(.*[\W_])?(length|width|chr|chrom|chromosome|strand|description|symbol|biotype|taxonomy|lineage|tax_?id"
    rf"|entrez.*|gc(_content)?|confidence)|name|locus|"
    rf"basemean|lfcse|stat|log2?_?f(old_?)?c(hange)?|p_?(adj|val|value)|fdr|{_FEATURE}"
)
# "day" and "drug time" may be a field of times, and "day 3" may not. BEELINE and MIDAS have the last two.
hints_at_time = like(
    r"(?!.*((time|point|month|step|day|hour|minute|week)s?[\W_]*\d|\d_?(day|week|month)))"
    rf"({_TIME}|(.*[\W_])?(time|day|week|month)s?([\W_].*)?|[hd]p[if]|hr|min|visit|passage|generation"
    r"|elapsed|year|frame)|pseudotime.*|da:.*"
)
_TREATMENT = r"(compound|ligand)(_?name)?|(drug|inhibitor|stimulus|(.*[\W_])?treatment)s?[\W_]?(\d|name)?"
_MUTATION = r"(.*[\W_])?(ko|kd|knock.*|delet.*|mutant|mutation|genotype|perturb.*|s[ih]rna|overexpr.*)"
_DOSE = r"(.*[\W_])?dos(e|age)([\W_].*)?|conc|concentration|amt|drug(_?\w)?"
is_treatment = like(_TREATMENT)
is_control = like(r"wt|wild_?type|control|ctrl|dmso|pbs|vehicle|untreated|mock|non_?targeting|ntc?|0")
is_dose = like(_DOSE)
is_design = like(  # says how a sample was made
    r"(.*_)?(id|rep|replicate|population|batch|cage|sex|culture|flask|donor)|(tr|id):.*|condition|"
    r"strain|(treatment_|sample_|experimental_)?group|"  # other such names are of taxa
    rf"{_TREATMENT}|{_MUTATION}[\W_]?(\d|genes?)?|{_DOSE}"
)


def cell_text(cell: Any) -> str:
    """A cell as text, without outer spaces or the apostrophe that keeps a spreadsheet from running it."""
    if isinstance(cell, str):
        text = normalize("NFC", cell.strip().strip("\ufeff\u200b").replace("\xa0", " "))
        return re.sub(f"^'(?={FORMULA_START})", "", text)
    if isna(cell) is True:
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime) and cell.year == 1900:  # Excel's clock, past 24 hours
        cell -= datetime(1899, 12, 31)
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds(), 3), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return str(cell)


def as_plain_text(text: str) -> str:
    """The inverse of `cell_text`, for text that a spreadsheet would take for a formula."""
    return re.sub(f"^(?={FORMULA_START})", "'", text)


@lru_cache(maxsize=2**17)
def fold(name: str) -> str:
    """A name without regard to case, or to spaces, hyphens and underscores between its words."""
    name = normalize("NFKC", name).casefold().strip()
    return re.sub(r"(?<=[^\s_-])[\s_-]+(?=[^\s_-])", "_", re.sub(r"^(-?\d+)\.0+$", r"\1", name))


def spelling(name: str) -> str:
    """The same for names that differ as if by a slip, such as "kin." and "KIN"."""
    return fold(re.sub(r"\.+(?=/|$)", "", name))


def first_spellings(names: Iterable[str]) -> dict[str, str]:
    firsts: dict[str, str] = {}
    return {name: firsts.setdefault(spelling(name), name) for name in names}


def mostly(test: Test, texts: Sequence[str]) -> bool:
    return 2 * len(list(filter(test, texts))) > len(texts)


def listing(names: Iterable[Any], most: int = 8) -> str:
    return listed([shortened(name, 60) for name in names], most)


class Lookup:
    """Finds the `items` that have a name: exactly, or failing that by `fold`. By default, the names."""

    def __init__(self, names: Sequence[str], items: Iterable[Any] = ()) -> None:
        self._items: dict[Any, list[Any]] = {}
        for name, item in zip(names, items or names, strict=False):
            for key in name, (fold(name),):
                self._items.setdefault(key, []).append(item)

    def all(self, name: str) -> list[Any]:
        return self._items.get(name) or self._items.get((fold(name),), [])

    def only(self, name: str) -> Any:
        found = self.all(name)
        return found[0] if len(found) == 1 else None


@dataclass
class Wanted:
    """What to look for in a file. With no readings, as for `init`, the file alone must show its table."""

    settings: DataSettings
    readings: Strings = ()  # may hold * as a wildcard
    words: Strings = ()  # text that is data: the actions and the symbols
    symbolic: bool = False  # whether the readings are symbols
    notes: list[str] = field(default_factory=list)  # what was skipped or assumed in the search
    taken: set[str] = field(default_factory=set)  # the names of the fields that were asked for, and found

    def __post_init__(self) -> None:
        self._readings = set(map(fold, self.readings))
        self._patterns = [name.casefold() for name in self.readings if "*" in name]
        self._fields = set(map(fold, self.settings.named_fields()))

    def is_reading(self, name: str) -> bool:
        return fold(name) in self._readings or any(fnmatchcase(name.casefold(), p) for p in self._patterns)

    def is_field(self, name: str) -> bool:
        """Whether this names a field that describes the samples."""
        return is_role(name) or fold(name) in self._fields

    def is_word(self, text: str) -> bool:
        return fold(text) in map(fold, self.words)

    def is_text(self, name: str) -> bool:
        """Whether "01" is not "1" in this field."""
        if self.is_reading(name):
            return self.symbolic
        numeric = hints_at_time(name) or fold(name) in ("chosen", "depth") or name == self.settings.value
        return is_feature(name) or is_design(name) or (self.is_field(name) and not numeric)
