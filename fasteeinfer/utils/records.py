"""Dataclasses as the plain tables that stored files hold, and back; and what is worked out from them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache, wraps
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

T = TypeVar("T")
Filename = str | os.PathLike[str]
_hints: Any = cache(get_type_hints)


def as_tables(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: as_tables(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: as_tables(item) for key, item in value.items()}
    return value


def from_tables(kind: type[T], tables: Mapping[str, Any]) -> T:
    """A field that the tables lack takes its default, so older files still open."""
    return kind(**{name: _restored(_hints(kind)[name], item) for name, item in tables.items()})


def _restored(kind: Any, value: Any) -> Any:
    origin = get_origin(kind)
    parts = get_args(kind)
    if value is None:
        return None
    if origin in (Union, UnionType) and parts[1:] == (NoneType,):
        return _restored(parts[0], value)
    if origin is dict:
        return {key: _restored(parts[1], item) for key, item in value.items()}
    if origin is tuple:
        return tuple(value)
    return from_tables(kind, value) if isinstance(kind, type) and is_dataclass(kind) else value


def remembered(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Like `functools.cache`, but it does not keep its argument alive."""
    made: WeakKeyDictionary[Any, T] = WeakKeyDictionary()

    @wraps(function)
    def recall(key: Any) -> T:
        if key not in made:
            made[key] = function(key)
        return made[key]

    return recall
