"""The usual kind of record here."""

from dataclasses import dataclass, field
from typing import dataclass_transform

from fasteeinfer.utils import T


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def immutable(cls: type[T]) -> type[T]:
    """A frozen dataclass that is equal only to itself, since arrays do not compare."""
    return dataclass(frozen=True, eq=False)(cls)
