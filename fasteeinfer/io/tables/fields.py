"""Which of a sheet's fields holds what."""

from collections.abc import Callable
from dataclasses import dataclass

from fasteeinfer.core.model import Model
from fasteeinfer.io.tables.names import fold, listing
from fasteeinfer.io.tables.sheet import Sheet
from fasteeinfer.io.tables.vocabulary import LABEL_SUFFIX, SERIES_NAMES, TIME_NAME, Wanted
from fasteeinfer.measurement import Measurement
from fasteeinfer.utils.validation import suggestion


@dataclass(frozen=True)
class Fields:
    """Positions in a sheet."""

    readings: list[list[int]]  # [component]: the fields to add up; none if it is unmeasured
    labels: dict[int, int]  # by component
    signals: dict[str, int]  # by action
    trajectory: list[int]
    time: int | None
    action: int | None
    chosen: int | None
    experimenter: int | None
    condition: int | None
    depth: int | None
    load: list[int]

    def used(self) -> set[int | None]:
        single = {self.time, self.action, self.chosen, self.experimenter, self.condition, self.depth}
        return single.union(
            self.trajectory, self.labels.values(), self.signals.values(), self.load, *self.readings
        )


def wanted_names(problem: Model, plain: bool = False) -> Wanted:
    settings = problem.data_settings.for_plain_table() if plain else problem.data_settings
    measured = [name for name in problem.components if name not in settings.unmeasured]
    readings = tuple(source for name in measured for source in settings.columns.get(name, (name,)))
    words = (*problem.action_names, *(problem.symbols or ()), "?")
    return Wanted(settings, readings, words, bool(problem.symbols))


def find_fields(sheet: Sheet, problem: Model) -> Fields:
    settings = sheet.settings
    readings = [_readings_of(sheet, name, problem.components) for name in problem.components]
    taken = set(sheet.named(*settings.unmeasured)).union(*readings)

    def role(name: str, applies: bool = True) -> int | None:
        if given := getattr(settings, name, None):
            return None if (name, given) == ("depth", "total") else sheet.require(given, name)
        index = sheet.find(name) if applies else None
        return None if index in taken else index

    labels = {}
    for position, name in enumerate(problem.components):
        if name in settings.labels:
            labels[position] = sheet.require(settings.labels[name], "labels")
        elif (index := sheet.find(name + LABEL_SUFFIX)) is not None and index not in taken:
            labels[position] = index
    load = [index for name in settings.load for index in sheet.matching(name, "load")]
    return Fields(
        load=load or [index for index in sheet.named("load") if index not in taken],
        readings=readings,
        labels=labels,
        signals={action: sheet.require(name, "signals") for action, name in settings.signals.items()},
        time=next(iter(find_time(sheet, taken)), None),
        trajectory=find_trajectory(sheet, taken),
        action=role("action", problem.has_actions and not settings.signals),
        chosen=role("chosen", problem.has_actions),
        experimenter=role("experimenter"),
        condition=role("condition", bool(problem.conditions)),
        depth=role("depth", isinstance(problem.observation, Measurement) and problem.observation.uses_depth),
    )


def find_time(sheet: Sheet, taken: set[int]) -> list[int]:
    given = sheet.settings.time
    return [sheet.require(given, "time")] if given else _only(sheet, "time", TIME_NAME.fullmatch, taken)


def find_trajectory(sheet: Sheet, taken: set[int]) -> list[int]:
    if sheet.settings.trajectory is not None:
        return [sheet.require(name, "trajectory") for name in sheet.settings.trajectory]
    return _only(sheet, "trajectory", lambda name: name in SERIES_NAMES, taken)


def _only(sheet: Sheet, key: str, alike: Callable[[str], object], taken: set[int]) -> list[int]:
    """The field named `key`, or else the only one whose name is like it, if any."""
    if (index := sheet.find(key)) is not None and index not in taken:
        return [index]
    likely = [index for index in sheet.like(alike) if index not in taken]
    names = listing([repr(sheet.names[index]) for index in likely])
    if len(likely) > 1:
        raise sheet.error(None, f"any of {names} could be the {key}; set [data] {key}")
    if likely:
        sheet.note(f"took {names} as the {key}")
    return likely


def _readings_of(sheet: Sheet, name: str, components: tuple[str, ...]) -> list[int]:
    if name in (*sheet.settings.unmeasured, *sheet.settings.columns):
        pool = sheet.settings.columns.get(name, ())
        return list(dict.fromkeys(i for source in pool for i in sheet.matching(source, f"columns.{name}")))
    index = sheet.find(name)
    if index is None or (sheet.names[index] != name and sum(fold(c) == fold(name) for c in components) > 1):
        others = suggestion(name, [other for other in sheet.names if other and other not in components])
        others = others.replace("choices", "others")
        cause = f"there is no {sheet.field_word} for the component {name!r}{others}"
        raise sheet.error(None, f"{cause} (map it in [data] columns, or list it in [data] unmeasured)")
    return [index]
