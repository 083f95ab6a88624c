"""The values of theta; users' arrays, for all candidates or for each; and messages that place a fault."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from fasteeinfer.core import MODEL_COLUMNS, Parameter, Unknown, is_prior
from fasteeinfer.core.immutable import immutable
from fasteeinfer.utils import (
    AnyDict,
    AnyMapping,
    Floats,
    InputError,
    Ints,
    OutOfRangeError,
    Strings,
    as_tables,
    require_among,
    require_memory,
)


@immutable
class Grid:
    unknowns: tuple[Unknown, ...]
    prior: Floats  # [candidate]
    named: bool  # functions get theta as a dict; otherwise as the one unknown's value
    parameters: tuple[Parameter, ...] = ()  # the continuous unknowns, until they are given values
    values: AnyDict = field(default_factory=dict)  # theirs, each [candidate or 1]
    order: Strings = ()  # of theta's names, if some are continuous

    @classmethod
    def of(cls, theta: Any, prior: Any, truth: Any) -> Self:
        """From a list of thetas, or from each parameter's values by name."""
        named = isinstance(theta, Mapping)
        given = theta if named else {"theta": theta}
        axes = {name: _values(name, values) for name, values in given.items() if not is_prior(values)}
        if taken := sorted(given.keys() & {*MODEL_COLUMNS, "class"}):
            raise InputError(f"theta: {taken[0]!r} names a column of the results, so choose another name")
        shape = list(map(len, axes.values()))
        require_memory(64 * math.prod(shape), f"A grid of {math.prod(shape):,} candidates")
        joint = _joint_prior(prior, axes).reshape(shape)
        truths = {} if truth is None else truth if named else {"theta": truth}
        _require_names(truths, given, "truth")
        unknowns = []
        for axis, (name, values) in enumerate(axes.items()):
            marginal = np.moveaxis(joint, axis, 0).reshape(len(values), -1).sum(1)
            unknown = Unknown("model", name, values, tuple(marginal.tolist()))
            if name in truths:
                if (true := frozen(truths[name])) not in values:
                    raise InputError(f"truth: {truths[name]!r} is not among the values of {name}")
                unknown = replace(unknown, truth=values.index(true))
            unknowns.append(unknown)
        parameters = tuple(
            Parameter(str(name), given[name], _number(name, truths[name]) if name in truths else None)
            for name in given
            if name not in axes
        )
        return cls(
            tuple(unknowns), joint.ravel(), named, parameters, order=tuple(given) if parameters else ()
        )

    def at(self, values: AnyMapping) -> Self:
        """With the continuous unknowns known: each is a number, or has one for each candidate."""
        _require_names(values, [each.name for each in self.parameters], "a continuous theta")
        known = {}
        for parameter in self.parameters:
            if (value := values.get(parameter.name, parameter.truth)) is None:
                raise InputError(
                    f"the unknown {parameter.name} has no `truth`, so its true value is not known"
                )
            each = isinstance(value, np.ndarray) and value.shape == self.prior.shape
            known[parameter.name] = value if each else np.array([_number(parameter.name, value)])
        return replace(self, parameters=(), values=known)

    @classmethod
    def from_dict(cls, tables: AnyMapping) -> Self:
        unknowns = (Unknown(**{key: frozen(item) for key, item in u.items()}) for u in tables["unknowns"])
        return cls(
            tuple(unknowns),
            tables["prior"],
            tables["named"],
            (),
            tables.get("values", {}),
            tuple(tables.get("order", ())),
        )

    def to_dict(self) -> AnyDict:
        tables = {"unknowns": list(map(as_tables, self.unknowns)), "prior": self.prior, "named": self.named}
        return tables | {"values": self.values, "order": self.order} if self.values else tables

    @property
    def shape(self) -> Ints:
        return tuple(len(unknown.values) for unknown in self.unknowns)

    def __len__(self) -> int:
        return len(self.prior)

    def __getitem__(self, candidate: int) -> Any:
        settings = np.unravel_index(range(len(self))[candidate], self.shape) if self.unknowns else ()
        theta = {each.name: each.values[index] for each, index in zip(self.unknowns, settings, strict=True)}
        if self.values:
            theta |= {name: frozen(values[candidate % len(values)]) for name, values in self.values.items()}
            theta = {name: theta[name] for name in self.order}
        return theta if self.named else theta["theta"]

    def named_theta(self, candidate: int) -> AnyDict:
        return self[candidate] if self.named else {"theta": self[candidate]}

    def listing(self, thetas: Sequence[AnyMapping]) -> "Grid":
        """With these thetas, by name, as its equally likely candidates."""
        values = {name: [theta[name] for theta in thetas] for name in self.order}
        return replace(
            Grid.of({"draw": range(len(thetas))}, None, None),
            named=self.named,
            values=values,
            order=self.order,
        )


def _number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} is continuous, so its value is a finite number, not {value!r}")
    return float(value)


def frozen(value: Any) -> Any:
    """Arrays and lists as tuples of Python's own numbers, which compare, hash and save."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return tuple(map(frozen, value)) if isinstance(value, list | tuple | range) else value


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float) and value == value


def _values(name: Any, given: Any) -> tuple[Any, ...]:
    values = frozen(given)
    if not isinstance(name, str) or not isinstance(values, tuple) or not values or not _is_plain(values):
        raise InputError(
            f"{name}: list one or more values, each a number (not NaN), a text or a vector; "
            "or give a frozen continuous distribution of one number, such as scipy.stats.uniform(0, 1)"
        )
    if len(set(values)) < len(values):
        raise InputError(f"{name}: a value is listed twice")
    return values


def _require_names(table: Any, names: Collection[str], what: str) -> None:
    if not isinstance(table, Mapping):
        raise InputError(f"{what}: give each parameter's by name, as theta does")
    require_among(table, names, what, "a parameter")


def _joint_prior(prior: Any, axes: Mapping[str, tuple[Any, ...]]) -> Floats:
    if prior is not None and not isinstance(prior, Mapping):
        return _weights(prior, math.prod(map(len, axes.values())), "prior")
    _require_names(prior or {}, axes, "prior")
    joint = np.ones(())
    for name, values in axes.items():
        weights = (prior or {}).get(name, np.ones(len(values)))
        joint = joint[..., None] * _weights(weights, len(values), f"prior of {name}")
    return joint


def _weights(given: Any, count: int, what: str) -> Floats:
    weights = floats(given, what).ravel()
    if len(weights) != count or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
        raise InputError(f"{what}: give {count:,} finite weights, none negative and not all zero")
    return weights / weights.sum()


def floats(given: Any, what: str) -> Floats:
    """A list may hold sparse matrices, such as one for each action."""
    if is_sparse(given):
        return floats([given], what)[0]
    if is_listed(given) and any(map(is_sparse, given)):
        cells = sum(math.prod(getattr(item, "shape", ())) for item in given)
        require_memory(24.0 * cells, f"A table of {what}")
        given = [item.toarray() if is_sparse(item) else item for item in given]
    try:
        return np.asarray(given, float)
    except (TypeError, ValueError):
        raise InputError(f"{what}: expected numbers, in rows of equal length") from None


ROW_TOLERANCE = 1e-6  # single-precision rows pass, and are then scaled to sum to 1


Thetas = Grid | list[Any]  # what functions of theta are called with, for each candidate


class Axis(NamedTuple):
    word: str
    names: Sequence[str] = ()  # or else they are numbered from 0

    def at(self, index: int) -> str:
        return f"{self.word} {self.names[index] if index < len(self.names) else index}"


def place(what: str, axes: Sequence[Axis], index: Sequence[Any]) -> str:
    """As "transitions: candidate 3, action push, state 0"."""
    steps = [axis.at(i) for axis, i in zip(axes, index, strict=False) if axis.word]
    return f"{what}: {', '.join(steps)}" if steps else what


def candidate_axis(items: Any, grid: Thetas) -> Axis:
    if isinstance(grid, list) or grid.parameters:  # the message gives theta instead
        return Axis("")
    return Axis("candidate") if len(items) == len(grid) else Axis("every", ["candidate"])


def is_sparse(given: Any) -> bool:
    return hasattr(given, "tocsr")


def is_listed(given: Any) -> bool:
    return isinstance(given, list | tuple) and len(given) > 0


def rank(given: Any) -> int:
    return len(shape_of(given))


def shape_of(given: Any) -> Ints:
    """Going by the first item at each level."""
    return (len(given), *shape_of(given[0])) if is_listed(given) else np.shape(given)


def require_shape(given: Any, shape: Sequence[int], what: str, axes: Sequence[Axis], at: Ints) -> None:
    """Find the first of some nested lists or arrays that has the wrong length."""
    wanted = tuple(shape[len(at) :])
    if is_listed(given) and len(wanted) > 1 and len(given) == wanted[0]:
        for index, item in enumerate(given):
            require_shape(item, shape, what, axes, (*at, index))
    elif (found := shape_of(given)) != wanted:
        words = ", ".join(axis.word for axis in axes[len(at) :])
        raise InputError(f"{place(what, axes, at)}: the shape is {found}, but must be {wanted}: [{words}]")


def each_candidate(given: Any, grid: Thetas, own_rank: int, what: str) -> Any:
    """A function of theta, an array for each candidate or one for all, as a list or array over candidates."""
    if callable(given):
        first = given(grid[0])
        size = 0 if is_sparse(first[0] if is_listed(first) else first) else np.prod(shape_of(first))
        require_memory(24.0 * size * len(grid), f"The {what} of {len(grid):,} candidates")
        return [given(grid[index]) if index else first for index in range(len(grid))]
    if rank(given) <= own_rank:
        return given[None] if isinstance(given, np.ndarray) else [given]
    if len(given) > 1 and not isinstance(grid, list) and grid.parameters:
        raise InputError(f"{what}: with a continuous unknown, give one array or a function of theta")
    if len(given) not in (1, len(grid)):
        raise InputError(f"{what}: there are {len(grid):,} candidates, but arrays for {len(given):,}")
    return given


def stacked(items: Any, shape: Sequence[int], what: str, axes: Sequence[Axis]) -> Floats:
    """[candidate, *shape]. `axes` start with the candidate's."""
    for index, item in enumerate(items if is_listed(items) else items[:1]):
        require_shape(item, (len(items), *shape), what, axes, (index,))
    return floats(items, what)


def refuse_entries(
    array: Floats,
    bad: Any,
    what: str,
    axes: Sequence[Axis],
    cause: str,
    error: type[InputError] = OutOfRangeError,
) -> None:
    if bad.any():
        index = np.unravel_index(bad.argmax(), bad.shape)
        raise error(f"{place(what, axes, index)}: {cause}, not {array[index]:.12g}")


def require_sums(sums: Floats, what: str, axes: Sequence[Axis]) -> None:
    refuse_entries(
        sums, ~(abs(sums - 1) <= ROW_TOLERANCE), what, axes, "the probabilities must sum to 1", InputError
    )


def require_probabilities(rows: Floats, what: str, axes: Sequence[Axis]) -> None:
    refuse_entries(rows, ~(rows >= 0), what, axes, "a probability is a number from 0 to 1")


def distributions(items: Any, shape: Sequence[int], what: str, axes: Sequence[Axis]) -> Floats:
    """Along the last axis."""
    rows = stacked(items, shape, what, axes)
    require_probabilities(rows, what, axes)
    require_sums(sums := rows.sum(-1), what, axes)
    return rows / sums[..., None]


def names_for(given: Any, count: int, what: str) -> Strings:
    """By default, the numbers from 0."""
    names = tuple(map(str, range(count) if given is None else [given] if isinstance(given, str) else given))
    if len(names) != count or len(set(names)) < count:
        raise InputError(f"{what}: the arrays call for {count:,} different names, not {len(set(names)):,}")
    if given is not None and (bad := [name for name in names if name in ("", "?") or name != name.strip()]):
        raise InputError(f"{what}: {bad[0]!r} cannot be told from a missing cell, or has a space at one end")
    return names


def own(by_candidate: Any, candidates: Any) -> Any:
    """These candidates' entries; just one, if all candidates share it."""
    return by_candidate if len(by_candidate) == 1 else by_candidate[candidates]
