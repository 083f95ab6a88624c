"""The `[data]` table: what cannot be told from a data file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from fasteeinfer.utils import AnyMapping, InputError, Strings, Table, as_list, require_among, validate


def _known_encoding(name: str) -> str:
    try:
        "text".encode(name)
    except (LookupError, ValueError):
        raise ValueError('no such encoding; examples are "cp1250", "mac-roman" and "shift-jis"') from None
    return name


_one_or_several = BeforeValidator(as_list)
NameList = Annotated[Strings, _one_or_several]
Cell = Annotated[str, Field(coerce_numbers_to_str=True)]
Cells = Annotated[tuple[Cell, ...], _one_or_several]


class DataSettings(Table):
    """Each key is described in docs/data.md. A field is a column, or a row where samples are in columns."""

    # The file
    layout: Literal["rows", "columns", "long"] | None = None
    sheet: str | None = None
    block: Annotated[int, Field(ge=1, strict=True)] | Literal["all"] | None = None
    separator: Annotated[str, Field(pattern=r"^[\t !#-~]$")] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    missing: Cells = ()
    metadata: Annotated[tuple[Path, ...], _one_or_several] = ()
    # Which field holds what
    sample: str | None = None
    trajectory: NameList | None = None
    time: str | None = None
    action: str | None = None
    experimenter: str | None = None
    condition: NameList | None = None
    depth: str | None = None
    load: NameList | None = None
    name: str | None = None
    value: str | None = None
    columns: Mapping[str, Annotated[NameList, Field(min_length=1)]] = {}
    unmeasured: NameList = ()
    labels: Mapping[str, str] = {}
    signals: Mapping[str, str] = {}
    # What the cells mean
    keep: Mapping[str, Cells] = {}
    drop: Mapping[str, Cells] = {}
    conditions: Mapping[str, Cells] = {}
    times: Mapping[str, float] = {}
    date_format: str | None = None
    time_unit: Literal["days", "hours", "minutes", "seconds"] = "days"
    step: Annotated[float, Field(gt=0, strict=True)] | None = None
    repeats: Literal["each", "mean", "first", "last"] | None = None
    missing_action: str | None = None

    @classmethod
    def from_table(
        cls,
        table: AnyMapping,
        components: NameList,
        action_names: NameList,
        folder: Path | None = None,
    ) -> Self:
        """Settings checked against the problem's names. The metadata path is relative to `folder`."""
        settings = validate(cls, table, "[data]")
        for key in ("columns", "unmeasured", "labels"):
            require_among(getattr(settings, key), components, f"[data] {key}", "a component")
        require_among(settings.signals, action_names, "[data] signals", "an action")
        if (rule := settings.missing_action) is not None:
            require_among([rule], (*action_names, "previous", "?"), "[data] missing_action", "an action")
        if both := [name for name in settings.unmeasured if name in settings.columns]:
            raise InputError(f"[data] unmeasured: {both[0]!r} is also in [data] columns")
        if settings.signals and settings.action:
            raise InputError("[data] signals: give either this or [data] action, not both")
        if settings.signals and settings.missing_action not in action_names:
            raise InputError("[data] signals: set missing_action to the action taken when no signal is on")
        paths = tuple(Path(folder or "") / path for path in settings.metadata)
        return settings.model_copy(update={"metadata": paths})

    def named_fields(self) -> list[str]:
        """The fields that these settings ask for, besides the readings."""
        single = self.sample, self.time, self.action, self.experimenter, self.name, self.value
        depth = None if self.depth == "total" else self.depth
        lists = self.trajectory, self.condition, self.load, self.labels.values(), self.signals.values()
        several = [name for names in lists for name in names or ()]
        return [*filter(None, (*single, depth)), *several, *self.keep, *self.drop]

    def for_plain_table(self) -> "DataSettings":
        """Without all that describes one particular file."""
        return DataSettings(**self.model_dump(include={"step", "repeats", "missing_action", "unmeasured"}))
