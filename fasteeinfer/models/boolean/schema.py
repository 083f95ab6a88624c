"""The keys and types of a problem's tables. What the names in them refer to is checked by their builders."""

# ruff: noqa: RUF012 (pydantic copies the defaults)

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, SupportsIndex, TypeVar

from pydantic import AfterValidator, Field, StrictFloat, StrictInt

from fasteeinfer.utils import AnyDict, InputError, Ints, Strings, Table, suggestion


def check_name(name: str) -> str:
    if not name or name != name.strip() or not name.isprintable():
        raise InputError(f"a name is printable text with no space at either end, not {name!r}")
    return name


Number = Annotated[StrictFloat, Field(ge=-1e100, le=1e100)]  # sums of these cannot overflow
NonNegative = Annotated[StrictFloat, Field(ge=0, le=1e100)]
Positive = Annotated[StrictFloat, Field(gt=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
Noise = Annotated[StrictFloat, Field(ge=0, le=0.5)]
BelowOne = Annotated[StrictFloat, Field(ge=0, lt=1)]
Settle = Annotated[StrictInt, Field(ge=0, le=100_000)] | Literal["steady"]
Factor = Annotated[StrictFloat, Field(gt=0, le=1e100)] | Literal["unknown"]
Substeps = Annotated[StrictInt, Field(ge=1, le=50)]
Horizon = Annotated[StrictInt, Field(ge=1, le=100)]
Name = Annotated[str, AfterValidator(check_name)]
Tie = Literal["off", "keep"]
Value = TypeVar("Value")
Several = Annotated[list[Value], Field(min_length=1)]


class Choice(Table, Generic[Value]):
    """An unknown that is not an edge, written in full. A plain list is short for `values` alone."""

    values: Several[Value]
    prior: list[NonNegative] | None = None
    truth: Value | None = None


def stated_values(given: Any) -> list[Any]:
    """Of a key that holds a `Choice`, a list, one value or None."""
    if isinstance(given, Choice):
        return given.values
    return given if isinstance(given, list) else [] if given is None else [given]


class EdgeEnds(Table):
    source: str
    target: str

    @property
    def pair(self) -> tuple[str, str]:
        return self.source, self.target

    def __str__(self) -> str:
        return f"{self.source}->{self.target}"


class EdgeTable(EdgeEnds):
    weight: Number | None = None
    unknown: bool = False
    values: Several[Number] | None = None
    prior: list[NonNegative] | None = None


class Opened(Table):
    targets: list[str] | None = None
    sources: Several[str] | None = None


class EdgePrior(EdgeEnds):
    probability: Probability
    sign: Literal[-1, 0, 1] = 0


class NetworkTable(Table):
    file: str | None = None
    nodes: str | None = None
    components: Several[Name] | None = None
    dynamics: Literal["boolean", "graded"] | None = None
    inputs: list[str] = []
    drivers: list[str] = []
    prevalence: dict[str, Probability] = {}
    switching: dict[str, Noise] = {}
    silent: list[str] = []
    edges: list[EdgeTable] = []
    weights: dict[str, dict[str, Number]] = {}
    bias: dict[str, Number | Several[Number] | Choice[Number]] = {}
    tie: Tie | dict[str, Tie] | None = None
    rules: dict[str, str | Several[str] | Choice[str]] = {}
    unknown: Literal["all", "listed"] | Opened | None = None
    priors: list[EdgePrior] = []
    sparsity: Positive | None = None
    max_in_degree: Annotated[StrictInt, Field(ge=0)] | None = None
    noise: Noise | Several[Noise] | Choice[Noise] | None = None
    inertia: BelowOne | Several[BelowOne] | Choice[BelowOne] | None = None
    substeps: Substeps | Several[Substeps] | Choice[Substeps] | None = None
    initial: dict[str, Number] = {}
    settle: Settle = 0


class HoldsTable(Table):
    on: list[str] = []
    off: list[str] = []
    scale: dict[str, Factor] = {}
    inhibit: list[str] = []
    inputs: dict[str, Number] = {}


class ActionTable(HoldsTable):
    flip: list[str] = []
    affects: Literal["unknown"] | Several[str] | None = None
    per_trajectory: bool = False
    cost: Number = 0.0


class ConditionTable(HoldsTable):
    initial: dict[str, Number] = {}
    schedule: dict[float, str] = {}
    settle: Settle | None = None


class ExpertTable(Table):
    reward: dict[str, Number] | Several[dict[str, Number]]
    discount: BelowOne | Several[BelowOne] = 0.95
    horizon: Horizon | Several[Horizon] | None = None
    policy: Literal["epsilon-greedy", "softmax", "logit"] = "epsilon-greedy"
    confidence: NonNegative | dict[str, NonNegative] | None = None
    tolerance: Positive | None = None


class ProblemTable(Table):
    """The top level. Each table is validated on its own, so that messages can start with its heading."""

    name: str = "problem"
    folder: str | None = None
    read_from: list[str] = []  # names of files that `network` now holds, not to be overwritten
    notes: list[str] = []  # on how those files were read
    network: AnyDict
    actions: AnyDict = {}
    conditions: AnyDict = {}
    expert: AnyDict | None = None
    observation: AnyDict = {}
    data: AnyDict = {}


# Turns the component names that a problem mentions into indices.


class NameIndex(Strings):
    """Distinct names, which are looked up in constant time."""

    @cached_property
    def _places(self) -> dict[object, int]:
        return {name: place for place, name in enumerate(self)}

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._places

    def index(self, name: object, *span: SupportsIndex) -> int:
        return self._places[name] if name in self and not span else super().index(name, *span)


def require_distinct(items: Iterable[Hashable], where: str) -> None:
    for item, count in Counter(items).items():
        if count > 1:
            raise InputError(f"{where}: {item!r} is listed twice")


def index_of(name: str, components: Strings, where: str) -> int:
    if name not in components:
        raise InputError(f"{where}: {name!r} is not a component{suggestion(name, components)}")
    return components.index(name)


def indices_of(names: Collection[str], components: Strings, where: str) -> Ints:
    """Ascending. A name that is repeated is probably a slip for another one, so it is refused."""
    require_distinct(names, where)
    return tuple(sorted(index_of(name, components, where) for name in names))


def by_index(table: AnyDict, components: Strings, where: str) -> dict[int, Any]:
    return {index_of(name, components, where): value for name, value in table.items()}


def with_accents_of(components: Any, text: str) -> str:
    """An accent can be stored in its letter or after it. Each name is respelt as `components` has it."""
    names = components if isinstance(components, list) else []
    accented = [name for name in names if isinstance(name, str) and not name.isascii()]
    spellings = {unicodedata.normalize(form, name): name for name in accented for form in ("NFC", "NFD")}
    spellings |= {name: name for name in accented}
    pattern = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.sub(pattern, lambda match: spellings[match[0]], text) if spellings else text
