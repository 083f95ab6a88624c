"""What Boolean and graded problems share: their tables, components, experiment and measurements."""

import json
import math
import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from itertools import starmap
from pathlib import Path
from typing import Any, Self

import numpy as np

from fasteeinfer.core import Candidate, Condition, DataSettings, Goal, Model
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.measurement.families import build_measurement
from fasteeinfer.utils import AnyDict, AnyMapping, Floats, InputError, Ints, TooLargeError, counted, validate

from .boolean.experiment import Action, build_action, build_condition, build_expert
from .boolean.network import Network
from .boolean.schema import NameIndex, NetworkTable, ProblemTable, require_distinct, with_accents_of
from .boolean.wiring import SHARED, SIGNS, with_listed_edges_open

BOOLEAN_KEYS = "rules", "bias", "tie", *SHARED  # of [network]


class NetworkTables(Model):
    observation: Measurement
    inputs: Ints
    initial: Floats  # [component]: its chance of starting on

    def __init__(self, /, **tables: Any) -> None:
        self._tables, self._published = self._take_tables(tables)
        given = validate(ProblemTable, self._tables, "")
        self._network_table = (
            self._spell_out(self._published, given.network) if self._published else given.network
        )
        self.name = given.name
        self.notes = tuple(given.notes)
        table = validate(NetworkTable, self._network_table, "[network]")
        if table.components is None:
            raise InputError("[network]: list the `components`, or give a `file` that has them")
        self.components = components = NameIndex(table.components)
        if table.unknown == "listed":
            self._network_table = with_listed_edges_open(self._network_table, table, self.kind == "boolean")
            table = validate(NetworkTable, self._network_table, "[network]")
        self.n_states = 1 << self.n_components
        require_distinct(components, "[network] components")
        self.max_in_degree = table.max_in_degree
        self.settle = table.settle
        self._build_network(table)
        self.n_candidates = self._count_candidates()

        actions = tuple(build_action(name, table, components) for name, table in given.actions.items())
        self.has_actions = bool(actions)
        self.actions = actions or (Action("none"),)
        self.action_names = tuple(action.name for action in self.actions)
        self.conditions = {
            name: build_condition(name, table, components, self.action_names)
            for name, table in given.conditions.items()
        }
        self._check_levels()
        self.expert = None if given.expert is None else build_expert(given.expert, components, actions)
        folder = None if given.folder is None else Path(given.folder)
        self.data_settings = DataSettings.from_table(given.data, components, self.action_names, folder)
        self._build_observation(given.observation)

    @property
    def goals(self) -> tuple[Goal, ...]:
        return self.expert.goals if self.expert else ()

    @property
    def costs(self) -> Floats:
        return np.array([action.cost for action in self.actions])

    def _count_candidates(self) -> int:
        return math.prod(starmap(pow, Counter(len(each.values) for each in self.unknowns).items()))

    def _build_observation(self, table: AnyMapping) -> None:
        self.observation = build_measurement(table, self.components)

    def _take_tables(self, tables: AnyDict) -> tuple[AnyDict, Network | None]:
        """A private copy of the tables in plain types, less any published network; and that network."""
        tables = {name: _without_none(table) for name, table in _without_none(tables).items()}
        network = tables.get("network")
        published = (
            network.pop("file")
            if isinstance(network, dict) and isinstance(network.get("file"), Network)
            else None
        )
        try:
            text = json.dumps(tables, default=_plain, ensure_ascii=False)
            tables = json.loads(text)
        except RecursionError:
            raise TooLargeError("the problem's tables are nested too deeply") from None
        except (TypeError, ValueError) as error:
            raise InputError(
                f"a problem's tables hold only text, numbers, lists and tables: {error}"
            ) from None
        if not text.isascii() and isinstance(network := tables.get("network"), dict):
            tables = json.loads(with_accents_of(network.get("components"), text))
        return tables, published

    def _spell_out(self, published: Network, table: AnyMapping) -> AnyDict:
        return published.beneath(table)

    @abstractmethod
    def _build_network(self, table: NetworkTable) -> None:
        """Sets `unknowns`, `inputs`, `drivers` and `initial`."""

    def _designs(self) -> dict[str, Action | Condition]:
        """The actions and the conditions, by their headings."""
        actions = {f"[actions.{action.name}]": action for action in self.actions}
        return actions | {f"[conditions.{name}]": each for name, each in self.conditions.items()}

    def _starts(self) -> Iterator[tuple[str, int, float]]:
        """Each `initial`: where it is written, its component and its value."""
        for name, value in self._network_table.get("initial", {}).items():
            yield f"[network] initial.{name}", self.components.index(name), value
        for name, condition in self.conditions.items():
            for index, value in condition.initial.items():
                yield f"[conditions.{name}] initial.{self.components[index]}", index, value

    def _check_levels(self) -> None:
        """Only an input has a level that can be set, and it has no production."""
        for where, index, value in self._starts():
            if index not in self.inputs and not 0 <= value <= 1:
                raise InputError(f"{where}: the chance of starting on is from 0 to 1, not {value:g}")
        for where, design in self._designs().items():
            for index in design.inputs.keys() - self.inputs:
                raise InputError(f"{where} inputs: {self.components[index]} is not among [network] inputs")
            for index in design.scale.keys() & self.inputs:
                raise InputError(f"{where} scale: {self.components[index]} is an input, so use `inputs`")

    def said_graded(self) -> list[str]:
        """The keys that mean nothing in a Boolean network."""
        said = [f"[actions.{action.name}] affects" for action in self.actions if action.push]
        if any(term.threshold is not None for goal in self.goals for term in goal.reward):
            said.append("[expert] reward: a threshold")
        for where, design in self._designs().items():
            if design.scale:
                said.append(f"{where} scale")
            if set(design.inputs.values()) - {0, 1}:
                said.append(f"{where} inputs: a level other than 0 or 1")
        said += [
            f"{where}: a level outside 0 to 1" for where, _, value in self._starts() if not 0 <= value <= 1
        ]
        return said

    def _said_boolean(self) -> list[str]:
        """The keys that mean nothing in a graded network."""
        table = self._network_table
        said = [f"[network] {key}" for key in BOOLEAN_KEYS if table.get(key, {}) != {}]
        if any(not set(edge.get("values") or ()) <= set(SIGNS) for edge in table.get("edges", ())):
            said.append("[network] edges: a value other than -1, 0 or 1")
        said += [f"[actions.{action.name}] flip" for action in self.actions if action.flip]
        if self.observation.name == "bernoulli":
            said.append('[observation] model = "bernoulli"')
        return said

    @abstractmethod
    def network(self, candidate: Candidate = None) -> Network: ...

    def __repr__(self) -> str:
        counts = {
            "component": self.n_components,
            "unknown": len(self.unknowns),
            "candidate": self.n_candidates,
        }
        if self.has_actions:
            counts["action"] = len(self.actions)
        parts = [counted(count, noun) for noun, count in counts.items()]
        if self.expert:
            parts.append(f"{self.expert.policy} expert")
        return f"Problem({self.name!r}: {', '.join(parts)})"

    def to_dict(self) -> AnyDict:
        """Plain tables, with a network file's rules written out: `Problem(**tables)` is the same problem."""
        tables = self._tables | {"network": self._network_table}
        if not tables.get("data"):  # no other table still holds a path
            tables.pop("folder", None)
        return deepcopy(tables)

    @classmethod
    def from_dict(cls, tables: AnyMapping) -> Self:
        return cls(**tables)

    def replace(self, /, **tables: Any) -> Self:
        """A new problem with these tables' keys merged in. None removes a key, or a whole table.

        For example, `problem.replace(observation={"sd": 30}, expert={"confidence": None})`.
        """
        merged = self._tables | {"network": self._tables["network"] | {"file": self._published}}
        for name, table in tables.items():
            merged[name] = {**merged.get(name, {}), **table} if isinstance(table, Mapping) else table
        return self.from_dict(merged)

    def fix(self, names: str | Iterable[str]) -> Self:
        """A new problem in which the named unknowns are known, at their truth."""
        network = deepcopy(self._tables["network"])
        for unknown in map(self._unknown, [names] if isinstance(names, str) else names):
            value = unknown.values[self._true_setting(unknown)]
            if unknown.kind == "edge":
                pair = {"source": unknown.source, "target": unknown.target}
                others = [edge for edge in network.get("edges", []) if not pair.items() <= edge.items()]
                network["edges"] = [*others, pair | {"weight": value}]
            elif unknown.kind in SHARED:
                network[unknown.kind] = value
            else:
                network.setdefault("bias" if unknown.kind == "bias" else "rules", {})[unknown.target] = value
        return self.replace(network=network)


def _without_none(table: Any) -> Any:
    return (
        {key: value for key, value in table.items() if value is not None}
        if isinstance(table, Mapping)
        else table
    )


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    for method in ("tolist", "isoformat"):  # NumPy and pandas values; TOML's dates
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"found a {type(value).__name__}")
