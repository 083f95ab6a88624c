"""Turns a `[network]` table into the problem's unknowns and one rule for each component."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any

from fasteeinfer.core import Unknown
from fasteeinfer.utils import AnyDict, InputError, Ints, Strings, TooLargeError

from .logic import Formula
from .rules import LogicRule, Slot, ThresholdRule
from .schema import (
    Choice,
    EdgePrior,
    EdgeTable,
    NameIndex,
    NetworkTable,
    by_index,
    index_of,
    indices_of,
    require_distinct,
    stated_values,
)
from .timing import PAPER, stated_timings

SHARED = "noise", "inertia", "substeps"  # the keys, and kinds of unknown, that all components share
SIGNS = (-1, 0, 1)
EXPECTED_REGULATORS = 2.0
LISTED_EDGE = 0.8  # the prior of one that a file lists; at even odds, a route of eight would be 1 in 256
MAX_OPEN_EDGES = 1_000_000
# A target needs two activators, needs one, or is on unless repressed.
OPEN_BIAS: Choice[float] = Choice.model_construct(values=[-1, 0, 1], prior=[0.2, 0.4, 0.4], truth=None)


class Wiring:
    """A `[network]` table whose names have been checked."""

    def __init__(self, table: NetworkTable, components: Strings) -> None:
        self.table = table
        self.components = components
        self.inputs = indices_of(table.inputs, components, "[network] inputs")
        drivers = indices_of(table.drivers, components, "[network] drivers")
        # Those that are drawn afresh at each step.
        self.drivers = tuple(index for index in drivers if components[index] not in table.switching)
        unmodelled = table.inputs + table.drivers
        require_distinct(unmodelled, "[network] inputs and drivers")
        self._modelled = NameIndex(name for name in components if name not in unmodelled)
        for key in ("prevalence", "switching", "silent"):
            allowed = unmodelled if key == "switching" else table.drivers
            if others := [name for name in getattr(table, key) if name not in allowed]:
                inputs_too = " or `inputs`" if key == "switching" else ""
                raise InputError(f"[network] {key}: {others[0]} is not among the `drivers`{inputs_too}")
        for key in ("weights", "bias", "tie", "rules"):
            if isinstance(entries := getattr(table, key), dict):
                by_index(entries, components, f"[network] {key}")
                if key != "rules" and (logic := [name for name in entries if name in table.rules]):
                    raise InputError(
                        f"[network] {key}.{logic[0]}: {logic[0]} has a logic rule, not a threshold"
                    )
        for target, row in table.weights.items():
            by_index(row, components, f"[network] weights.{target}")
        self.formulas = {name: _formulas(name, given, components) for name, given in table.rules.items()}

    def unknowns(self) -> tuple[Unknown, ...]:
        """In candidate order: listed edges, the edges that `unknown` opens, biases, rules, noise, timing."""
        table = self.table
        listed = [self._listed_edge(edge, f"[network] edges[{n}]") for n, edge in enumerate(table.edges, 1)]
        require_distinct(map(str, table.edges), "[network] edges")
        targets = dict.fromkeys(self._open_targets())
        pairs = {edge.pair for edge in table.edges}
        sources = self._open_sources()
        priors = self._priors(pairs)
        if len(targets) * len(sources) > MAX_OPEN_EDGES:
            raise TooLargeError(
                f"[network] unknown: {len(targets):,} targets with {len(sources):,} sources each pass the "
                f"limit of {MAX_OPEN_EDGES:,} unknown edges; list fewer components, or write "
                "unknown = { targets = [...], sources = [...] }"
            )
        # The prior probability of an edge that `unknown` opens.
        present = (table.sparsity or min(EXPECTED_REGULATORS, len(sources) / 2)) / len(sources)
        if present >= 1:
            raise InputError(
                f"[network] sparsity: a target must expect fewer regulators than the {len(sources)} there are"
            )
        open_pairs = {(s, t): None for t in targets for s in sources if (s, t) not in pairs} | priors
        opened = [self._open_edge(*pair, present, stated) for pair, stated in open_pairs.items()]
        biases = [self._bias(name, name in targets) for name in self._modelled if name not in self.formulas]
        rules = [
            _choice("rule", table.rules.get(name), f"[network] rules.{name}", name) for name in self._modelled
        ]
        shared = [_choice(key, getattr(table, key), f"[network] {key}") for key in SHARED]
        return tuple(filter(None, [*listed, *opened, *biases, *rules, *shared]))

    def rules(self, unknowns: tuple[Unknown, ...]) -> tuple[LogicRule | ThresholdRule, ...]:
        slots: dict[str | None, list[Slot]] = defaultdict(list)
        for index, unknown in enumerate(unknowns):
            slots[unknown.target].append(self._slot(index, unknown))
        edges: dict[str, dict[str, float | None]] = defaultdict(dict)
        for edge in self.table.edges:
            edges[edge.target][edge.source] = edge.weight
        return tuple(
            self._rule(target, tuple(slots[name]), edges[name]) for target, name in enumerate(self.components)
        )

    def _rule(
        self, target: int, slots: tuple[Slot, ...], edges: dict[str, float | None]
    ) -> LogicRule | ThresholdRule:
        components = self.components
        name = components[target]
        table = self.table
        if name not in self._modelled:
            # A driver is drawn afresh after a step's last update, and must last until then.
            lasts = target not in self.drivers or stated_timings(table) != (PAPER,)
            return ThresholdRule(components, target, {target: 1} if lasts else {})
        weights = table.weights.get(name, {}) | edges
        opened = {slot.source for slot in slots}
        known = {
            index: _tidy(weight)
            for source, weight in weights.items()
            if (index := components.index(source)) not in opened
        }
        if name in self.formulas:
            return LogicRule(components, target, known, slots, self.formulas[name])
        bias = table.bias.get(name)
        tie = table.tie.get(name) if isinstance(table.tie, dict) else table.tie
        bias = _tidy(bias) if isinstance(bias, float) else 0
        return ThresholdRule(components, target, known, slots, bias, tie == "keep")

    def ruleless(self) -> Ints:
        """Where `unknown` lists targets, the other components of whose dynamics the table says nothing."""
        table = self.table
        targets = getattr(table.unknown, "targets", None)
        if targets is None:
            return ()
        described = {*targets, *table.inputs, *table.drivers, *table.rules, *table.weights, *table.bias}
        described.update(edge.target for edge in table.edges)
        if isinstance(table.tie, dict):
            described.update(table.tie)
        elif table.tie == "keep":  # with no regulators, each keeps its value
            return ()
        return tuple(index for index, name in enumerate(self.components) if name not in described)

    def _slot(self, index: int, unknown: Unknown) -> Slot:
        source = None if unknown.source is None else self.components.index(unknown.source)
        values = unknown.values
        if unknown.source in self.table.silent:  # every value acts alike, so the edge keeps its prior
            values = (0,) * len(values)
        return Slot(index, source, tuple(range(len(values))) if unknown.kind == "rule" else values)

    def _check_target(self, name: str, where: str) -> None:
        index_of(name, self.components, where)
        if name not in self._modelled:
            role = "an input" if name in self.table.inputs else "a driver"
            raise InputError(f"{where}: {name} is {role}, so nothing can regulate it")

    def _kept_value(self, source: str, target: str) -> int | None:
        """The value that stands for keeping a regulator that the target's logic rule already names."""
        formulas = self.formulas.get(target, ())
        if not formulas or not all(source in formula.names for formula in formulas):
            return None
        return -1 if all(formula.sign(source) < 0 for formula in formulas) else 1

    def _listed_edge(self, edge: EdgeTable, where: str) -> Unknown | None:
        index_of(edge.source, self.components, f"{where}.source")
        self._check_target(edge.target, f"{where}.target")
        if not edge.unknown:
            if edge.weight is None:
                raise InputError(f"{where}: {edge} needs a `weight`, or `unknown = true`")
            if edge.values or edge.prior:
                raise InputError(f"{where}: {edge} lists `values` or a `prior`, so it needs `unknown = true`")
            return None
        values: Sequence[float] = edge.values or SIGNS
        weight = edge.weight
        if kept := self._kept_value(*edge.pair):
            values = edge.values or sorted((0, kept))
            if sum(map(bool, values)) > 1:
                raise InputError(
                    f"{where}: {edge.source} is already in the rule for {edge.target}, so it can only be "
                    f"dropped or kept: values = {sorted((0, kept))}"
                )
            weight = weight and max(values, key=abs)
        return _unknown("edge", values, edge.prior, weight, where, *edge.pair)

    def _open_targets(self) -> Sequence[str]:
        opened = self.table.unknown
        where = "[network] unknown.targets"
        if opened is None:
            if self.table.sparsity is not None:
                raise InputError("[network] sparsity: it applies only to the edges that `unknown` opens")
            return []
        if isinstance(opened, str) or opened.targets is None:
            return self._modelled
        require_distinct(opened.targets, where)
        for name in opened.targets:
            self._check_target(name, where)
        return opened.targets

    def _open_sources(self) -> Sequence[str]:
        if (sources := getattr(self.table.unknown, "sources", None)) is None:
            return self.components
        return [self.components[i] for i in indices_of(sources, self.components, "[network] unknown.sources")]

    def _priors(self, listed: set[tuple[str, str]]) -> dict[tuple[str, str], EdgePrior]:
        """An entry of `edges` overrules its row, and `unknown` bounds which rows count."""
        priors = self.table.priors
        where = "[network] priors"
        require_distinct(map(str, priors), where)
        for row in priors:
            index_of(row.source, self.components, where)
            self._check_target(row.target, where)
        sources = set(self._open_sources())
        targets = set(self._open_targets() if self.table.unknown else self.components)
        return {
            row.pair: row
            for row in priors
            if row.source in sources and row.target in targets and row.pair not in listed
        }

    def _open_edge(self, source: str, target: str, present: float, stated: EdgePrior | None) -> Unknown:
        values: Sequence[float] = SIGNS
        truth: float | None = None
        if kept := self._kept_value(source, target):
            values = sorted((0, kept))
            truth = kept
        elif formulas := self.formulas.get(target):
            truth = None if any(source in formula.names for formula in formulas) else 0
        elif target in self.table.weights:
            truth = self.table.weights[target].get(source, 0)
        signs = [value for value in values if value]
        if stated:
            present = stated.probability
            signs = [stated.sign] if stated.sign in signs else signs
        prior = [present * (value in signs) / len(signs) if value else 1 - present for value in values]
        truth = truth if truth in values else None
        return _unknown("edge", values, prior, truth, "[network] unknown", source, target)

    def _bias(self, name: str, is_open: bool) -> Unknown | None:
        default = OPEN_BIAS.model_copy(update={"truth": 0}) if name in self.table.weights else OPEN_BIAS
        given = self.table.bias.get(name, default if is_open else None)
        return _choice("bias", given, f"[network] bias.{name}", name)


def with_listed_edges_open(given: AnyDict, table: NetworkTable, is_boolean: bool) -> AnyDict:
    """What `unknown = "listed"` stands for: an unknown for each edge that `edges` leaves out, and biases."""
    if not table.weights and not table.rules:
        raise InputError('[network] unknown = "listed": it needs a `file`, `weights` or `rules`')
    components = tuple(table.components or ())
    regulators: dict[str, dict[str, float]] = {}
    for target, row in table.weights.items():
        regulators[target] = {
            source: w if is_boolean else math.copysign(1, w) for source, w in row.items() if w
        }
    for target, rule in table.rules.items():
        first, *others = _formulas(target, rule, components)
        always = [name for name in first.names if all(name in other.names for other in others)]
        regulators[target] = {name: first.sign(name) or 1 for name in always}
    overruled = {edge.pair for edge in table.edges}
    chances = {row.pair: row.probability for row in table.priors}
    edges = list(given.get("edges", ()))
    biases = {}
    for target, row in regulators.items():
        if target in table.inputs + table.drivers:
            continue
        for source, weight in row.items():
            if (source, target) not in overruled:
                chance = chances.get((source, target), LISTED_EDGE)
                edge = {"source": source, "target": target, "weight": weight, "unknown": True}
                edges.append(edge | {"values": [0, weight], "prior": [1 - chance, chance]})
        if is_boolean and target in table.weights and len(values := _gate_biases(row.values())) > 1:
            biases[target] = {"values": values, "truth": 0}
    opened = {key: value for key, value in given.items() if key != "unknown"} | {"edges": edges}
    return opened | {"bias": biases | given.get("bias", {})} if biases else opened


def _gate_biases(weights: Collection[float]) -> list[float]:
    """From needing all of the activators to needing one; or none, if there is a repressor to relieve."""
    activators = sorted(weight for weight in weights if weight > 0)
    repressors = [-weight for weight in weights if weight < 0]
    needs = [-total for total in accumulate(activators[:0:-1])]
    return [*needs[::-1], 0, *([min(repressors)] if repressors else [])]


def _tidy(value: Any) -> Any:
    """Whole numbers as ints, so that a weight of 1 is not reported as 1.0."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _formulas(name: str, given: Any, components: Strings) -> tuple[Formula, ...]:
    where = f"[network] rules.{name}"
    formulas = tuple(Formula.parse(text, where, components) for text in stated_values(given))
    for formula in formulas:
        indices_of(formula.names, components, where)
    return formulas


def _choice(kind: Any, given: Any, where: str, target: str | None = None) -> Unknown | None:
    """The unknown that a list or a `Choice` stands for. A single value is known."""
    if isinstance(given, list):
        return _unknown(kind, given, None, None, where, None, target)
    if isinstance(given, Choice):
        return _unknown(kind, given.values, given.prior, given.truth, where, None, target)
    return None


def _unknown(
    kind: Any,
    values: Sequence[Any],
    prior: Sequence[float] | None,
    truth: Any,
    where: str,
    source: str | None,
    target: str | None,
) -> Unknown:
    values = tuple(values if kind in ("noise", "inertia") else map(_tidy, values))
    require_distinct(values, where)
    prior = [1.0] * len(values) if prior is None else prior
    if len(prior) != len(values):
        raise InputError(
            f"{where}: the prior has {len(prior)} entries for the {len(values)} values {list(values)}"
        )
    if not (total := sum(prior)):
        raise InputError(f"{where}: the prior is zero for every value")
    if truth is not None and truth not in values:
        key = "weight" if kind == "edge" else "truth"
        raise InputError(f"{where}: the {key} {_tidy(truth)!r} is not among the values {list(values)}")
    name = f"{source}->{target}" if source else f"{kind}({target})" if target else kind
    setting = None if truth is None else values.index(truth)
    return Unknown(kind, name, values, tuple(share / total for share in prior), setting, source, target)
