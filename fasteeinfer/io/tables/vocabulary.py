"""The names that say what a field holds: those that labs and their tools use, and a problem's own."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from fasteeinfer.core.data_settings import DataSettings
from fasteeinfer.io.tables.names import cell_text, fold

# All of these are matched against folded names.
LABEL_SUFFIX = "_state"
ROLES = ("trajectory", "time", "action", "chosen", "experimenter", "condition", "depth", "load")
SERIES_WORDS = ("series", "subject", "mouse", "animal", "patient", "individual", "run")
SERIES_NAMES = tuple(word + ending for word in SERIES_WORDS for ending in ("", "id", "_id"))
SAMPLE_NAMES = ("sample", "sampleid", "sample_id", "#sampleid", "#sample_id", "sample_name", "id_ref")
SUMMARY_WORDS = ("total", "totals", "grand_total", "sum", "mean", "average", "median", "sd")
VALUE_NAMES = ("value", "reading", "measurement", "count", "counts", "abundance", "expression", "level")
_TIME_WORD = "step|day|hour|minute|week"
TIME_NAME = re.compile(rf"t|hrs|mins|secs|seconds|(time_?(point|stamp|step)?|date|{_TIME_WORD})s?([\W_].*)?")
# Enough to draft a problem by, which a person then checks, but not to read data by.
TIME_HINT = re.compile(rf"{TIME_NAME.pattern}|(.*[\W_])?(time|day|week|month)s?([\W_].*)?|[hd]pi|hr|min")
NUMBERED_TIME = re.compile(rf".*((time|point|month|{_TIME_WORD})s?[\W_]*\d|\d_?(day|week|month)).*")
FEATURE_NAME = re.compile(  # heads a column of the components' names
    r"#?_?(gene|probe|transcript|target|tracking|protein|metabolite|feature|otu|asv|clade|taxon|taxa|genus"
    r"|species|well)s?[_.]?(id|name|symbol|family)?|symbol|id_ref|variable"
)
ANNOTATION = re.compile(  # heads a column that describes the components, and so is no sample
    r"(.*[\W_])?(length|width|chr|chrom|chromosome|strand|description|symbol|biotype|taxonomy|lineage|tax_?id"
    rf"|entrez.*|gc(_content)?|confidence)|name|locus|"
    rf"basemean|log2?_?f(old_?)?c(hange)?|p_?(adj|val|value)|fdr|{FEATURE_NAME.pattern}"
)


def hints_at_time(cell: Any) -> bool:
    """Whether this may name a field of times, as "day" does and "day 3" does not."""
    name = fold(cell) if isinstance(cell, str) else ""
    hinted = TIME_HINT.fullmatch(name) and not NUMBERED_TIME.fullmatch(name)
    return bool(hinted) or name.startswith(("pseudotime", "da:"))  # as BEELINE and MIDAS have it


@dataclass(frozen=True)
class Wanted:
    """What to look for in a file. With no readings, as for `init`, the file alone must show its table."""

    settings: DataSettings
    readings: tuple[str, ...] = ()  # may hold * as a wildcard
    words: tuple[str, ...] = ()  # text that is data: the actions and the symbols
    symbolic: bool = False  # whether the readings are symbols
    notes: list[str] = field(default_factory=list)  # what was skipped or guessed in the search

    @cached_property
    def _readings(self) -> tuple[set[str], list[str], set[str]]:
        names = set(map(fold, self.readings))
        # Numbers need no comparing if every name starts with a letter.
        starts = set("+-0123456789" if all(name[:1].isalpha() for name in names) else "")
        return names, [name.casefold() for name in self.readings if "*" in name], starts

    @cached_property
    def _fields(self) -> set[str]:
        return {*ROLES, *SERIES_NAMES, *SAMPLE_NAMES, *map(fold, self.settings.named_fields())}

    def is_reading(self, cell: Any) -> bool:
        names, patterns, unwanted_starts = self._readings
        if not isinstance(cell, str) or not names or cell[:1] in unwanted_starts:
            return False
        text = cell_text(cell)
        return fold(text) in names or any(fnmatchcase(text.casefold(), pattern) for pattern in patterns)

    def is_field(self, cell: Any) -> bool:
        """Whether this names a field that describes the samples."""
        return isinstance(cell, str) and fold(cell_text(cell)) in self._fields

    def is_text(self, name: str) -> bool:
        """Whether "01" is not "1" in this field."""
        if self.is_reading(name):
            return self.symbolic
        numeric = ("time", "chosen", "depth", "load", self.settings.time or "", self.settings.value or "")
        return self.is_field(name) and fold(name) not in map(fold, (*numeric, *self.settings.load))
