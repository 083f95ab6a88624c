"""Checks a table of settings against a pydantic model, and says what is wrong in the file's own terms."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from numbers import Integral
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import InputError
from .formatting import listed, shortened


class Table(BaseModel):
    """A table in which every key must be recognised and every number finite."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


T = TypeVar("T", bound=BaseModel)


def validate(model: type[T], table: Any, where: str) -> T:
    """`table` as a `model`, or an InputError that starts with `where`, such as "[network]"."""
    try:
        return model.model_validate(table)
    except ValidationError as failure:
        # A misspelt key also shows up as a missing one, and of a union's branches the deepest fits best.
        error = max(
            failure.errors(),
            key=lambda e: (e["type"] == "extra_forbidden", len(e["loc"]), not e["type"].endswith("_type")),
        )
    path = _path(table, error["loc"])
    kind = error["type"]
    *above, key = error["loc"] or [""]
    if kind == "extra_forbidden":
        cause = f"this key is not recognised{suggestion(str(key), _keys(model, above))}"
    elif kind == "missing":
        cause = f"the key {key!r} is missing"
    elif kind == "value_error":
        cause = error["msg"].removeprefix("Value error, ")
    else:
        wanted = (
            "should be a table"
            if kind in ("model_type", "dict_type")
            else error["msg"].removeprefix("Input ")
        )
        cause = f"{wanted}, not {shortened(repr(error['input']), 60)}"
    raise InputError(f"{' '.join(filter(None, (where, path)))}: {cause}".removeprefix(": "))


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unrecognised name: the nearest known one, or else the choices."""
    names = list(known)
    folded = {option.casefold(): option for option in names}
    if nearest := get_close_matches(name.casefold()[:200], folded, n=1):
        return f"; did you mean {folded[nearest[0]]!r}?"
    return f"; the choices are {listed(names)}" if names else ""


def _path(table: Any, location: Any) -> str:
    """The keys that lead to an error, without pydantic's names for a union's branches. Items count from 1."""
    path = ""
    for step in location:
        if isinstance(table, Mapping) and step in table:
            path += f".{step}"
        elif isinstance(table, list | tuple) and isinstance(step, int) and step < len(table):
            path += f"[{step + 1}]"
        else:
            continue
        table = table[step]
    return path.removeprefix(".")


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation


def _keys(model: type[BaseModel], location: Any) -> list[str]:
    """The keys that the table at `location` accepts."""
    models = [model]
    for step in location:
        fields = [f for m in models for name, f in m.model_fields.items() if step in (name, f.alias)]
        models = [inner for field in fields for inner in _models(field.annotation)] or models
    return [field.alias or name for m in models for name, field in m.model_fields.items()]


def as_list(given: Any) -> list[Any]:
    """Of an argument that takes one thing or several."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]


def one_of(value: Any, options: Iterable[Any], what: str) -> None:
    known = list(options)
    if value not in known:
        raise InputError(f"unknown {what} {value!r}{suggestion(str(value), known) or '; there are none'}")


def require_among(names: Iterable[str], known: Collection[str], where: str, kind: str) -> None:
    """`kind` is what each should be, such as "a component"."""
    for name in names:
        if name not in known:
            raise InputError(f"{where}: {name!r} is not {kind}{suggestion(str(name), known)}")


def whole_number(value: Any, least: int, what: str) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{what} must be a whole number from {least}, not {value!r}")
    return int(value)
