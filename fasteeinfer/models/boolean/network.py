"""A Boolean network with nothing unknown: a published model, or one candidate of a problem."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

import fasteeinfer._transitions as _transitions
from fasteeinfer.utils import (
    AnyDict,
    AnyMapping,
    InputError,
    Int64s,
    Integers,
    Strings,
    TooLargeError,
    require_memory,
)

from .logic import Formula
from .rules import LogicRule, Rule, Threshold, ThresholdRule

MAX_COMPONENTS = 26  # wherever each state is listed


def check_size(count: int, where: str) -> None:
    if count > MAX_COMPONENTS:
        raise TooLargeError(f"{where}: the limit is {MAX_COMPONENTS} components, and there are {count}")


@dataclass(frozen=True)
class Network:
    """Components in state order, and their rules. One with no rule is an input: it keeps its value."""

    components: Strings
    rules: Mapping[str, Formula | Threshold]

    @classmethod
    def from_rules(cls, rules: Mapping[str, Formula | Threshold], nodes: Iterable[str] = ()) -> Self:
        """Components in rule order, then inputs by first mention: among `nodes`, then in the rules."""
        regulators = (rule.names if isinstance(rule, Formula) else rule.weights for rule in rules.values())
        return cls(tuple(dict.fromkeys(chain(rules, nodes, *regulators))), rules)

    def __repr__(self) -> str:
        thresholds = [rule for rule in self.rules.values() if isinstance(rule, Threshold)]
        counts = {
            "components": len(self.components),
            "logic rules": len(self.rules) - len(thresholds),
            "threshold rules": len(thresholds),
            "keeping their state at a tie": sum(rule.keeps_at_tie for rule in thresholds),
            "inputs": len(self.inputs),
        }
        return f"Network({', '.join(f'{noun}: {count}' for noun, count in counts.items() if count)})"

    @property
    def inputs(self) -> Strings:
        return tuple(name for name in self.components if name not in self.rules)

    def successors(self) -> Integers:
        """The noise-free next state of each of the 2^d states. The first component is the top bit."""
        return successors([*map(self.rule, self.components)], (), "successors")

    def formula(self, name: str) -> Formula:
        """A component's rule as logic, whether it is a formula, a threshold or an input."""
        rule = self.rule(name)
        where = f"the rule for {name}"
        if isinstance(rule, LogicRule):
            return rule.formulas[0]
        check_size(len(rule.sources), where)
        return Formula.from_products(rule.products(), where)

    def signs(self, name: str) -> dict[str, float]:
        """Of a component's regulators: a threshold's weights, and 0 for one that acts both ways."""
        rule = self.rules[name]
        return dict(rule.weights) if isinstance(rule, Threshold) else {s: rule.sign(s) for s in rule.names}

    def beneath(self, table: AnyMapping) -> AnyDict:
        """A `[network]` table that spells this network out, except where `table` overrules it."""
        components = table.get("components", list(self.components))
        listed = set(components)
        if absent := [name for name in self.components if name not in listed]:
            raise InputError(f"[network] components: the network file also has {absent[0]!r}")
        overruled = {*table.get("rules", ()), *table.get("weights", ())}
        kept = {name: rule for name, rule in self.rules.items() if name not in overruled}
        thresholds = {name: rule for name, rule in kept.items() if isinstance(rule, Threshold)}
        # Its inputs stay so, unless the table gives them another role.
        opened = table["unknown"].get("targets", []) if isinstance(table.get("unknown"), Mapping) else []
        taken = overruled.union(*(table.get(key, ()) for key in ("inputs", "drivers", "bias")))
        taken.update(opened, (edge["target"] for edge in table.get("edges", ())))
        inputs = [*table.get("inputs", ()), *(name for name in self.inputs if name not in taken)]
        merged = {**table, "components": components, "inputs": inputs}
        spelt: dict[str, AnyDict] = {
            "rules": {name: str(rule) for name, rule in kept.items() if name not in thresholds},
            "weights": {name: dict(rule.weights) for name, rule in thresholds.items()},
            "bias": {name: rule.bias for name, rule in thresholds.items() if rule.bias},
            "tie": {name: "keep" for name, rule in thresholds.items() if rule.keeps_at_tie},
        }
        for key, entries in spelt.items():
            if entries and not isinstance(table.get(key), str):
                merged[key] = {**entries, **table.get(key, {})}
        return merged

    @cached_property
    def _index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.components)}

    def rule(self, name: str) -> LogicRule | ThresholdRule:
        target = self._index[name]
        rule = self.rules.get(name, Threshold({name: 1}))
        if isinstance(rule, Formula):
            return LogicRule(self.components, target, formulas=(rule,))
        weights = {self._index[source]: weight for source, weight in rule.weights.items()}
        return ThresholdRule(self.components, target, weights, bias=rule.bias, keeps_at_tie=rule.keeps_at_tie)


def mask(components: Iterable[int], d: int) -> int:
    """Their bits in a state's index. Each is listed once."""
    return sum(1 << (d - 1 - component) for component in components)


def hold_masks(holds: Mapping[int, bool], d: int) -> tuple[int, int]:
    """Of the components that are held, and of those that are held on."""
    return mask(holds, d), mask(filter(holds.get, holds), d)


def successors(rules: Sequence[Rule], settings: Sequence[int], where: str) -> Int64s:
    """The noise-free next state of each state, under one setting of each unknown."""
    d = len(rules)
    check_size(d, where)
    require_memory(8 << d, f"A table of 2^{d} states")
    masks = np.array([mask(rule.sources, d) for rule in rules], np.uint32)
    tables = [rule.table(settings) for rule in rules]
    starts = np.cumsum([0, *map(len, tables)])
    out = np.empty(1 << d, np.int64)
    _transitions.successors(masks, np.concatenate(tables), starts, 0, out)
    return out
