"""The usual kind of record here."""

from dataclasses import dataclass
from typing import dataclass_transform

from fasteeinfer.utils.records import T


@dataclass_transform(frozen_default=True, eq_default=False)
def immutable(cls: type[T]) -> type[T]:
    """A frozen dataclass that is equal only to itself, since arrays do not compare."""
    return dataclass(frozen=True, eq=False)(cls)
