"""What was done to a network, and why: its actions, its conditions and its expert."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from fasteeinfer.core import Condition, Expert, Goal
from fasteeinfer.core.immutable import immutable
from fasteeinfer.utils import (
    AnyDict,
    AnyMapping,
    Floats,
    InputError,
    Integers,
    Ints,
    Strings,
    TooLargeError,
    require_among,
    validate,
)

from .logic import Formula
from .rules import LogicRule
from .schema import (
    ActionTable,
    ConditionTable,
    ExpertTable,
    HoldsTable,
    by_index,
    index_of,
    indices_of,
    require_distinct,
    stated_values,
)


@dataclass(frozen=True)
class Push:
    """An action's effect on a graded network, whose size is inferred."""

    targets: Ints | None  # None if they are inferred too
    per_trajectory: bool


@dataclass(frozen=True)
class Action:
    """Flips apply before the noise, and holds after it."""

    name: str
    flip: Ints = ()
    holds: Mapping[int, bool] = field(default_factory=dict)
    cost: float = 0.0
    push: Push | None = None
    scale: Mapping[int, float | None] = field(default_factory=dict)  # these three are as in a `Condition`
    inhibit: Ints = ()
    inputs: Mapping[int, float] = field(default_factory=dict)


@immutable
class RewardTerm:
    """What the next state earns: `table` is indexed by the values of `sources`, the first as top bit."""

    sources: Ints
    table: Floats
    threshold: float | None = None  # of a graded level, above which its one source counts as on


def earned(goal: Goal, states: Integers) -> Floats:
    """By next states [..., component]."""
    total = np.zeros(states.shape[:-1])
    for term in goal.reward:
        total += term.table[states[..., term.sources] @ (1 << np.arange(len(term.sources))[::-1])]
    return total


MAX_REWARD_SOURCES = 20
THRESHOLD = re.compile(r"\s*(?P<name>.+?)\s*(?P<sign>[<>])=?\s*(?P<level>[-+]?\d*\.?\d+([eE][-+]?\d+)?)\s*")


def build_action(name: str, given: Any, components: Strings) -> Action:
    where = f"[actions.{name}]"
    if name.strip() in ("", "?"):
        raise InputError(f"{where}: in a data table {name!r} marks a missing action, so it cannot name one")
    table = validate(ActionTable, given, where)
    flip = indices_of(table.flip, components, f"{where} flip")
    push = None
    if table.affects is not None:
        targets = (
            None if table.affects == "unknown" else indices_of(table.affects, components, f"{where} affects")
        )
        push = Push(targets, table.per_trajectory)
    elif table.per_trajectory:
        raise InputError(f"{where} per_trajectory: it goes with `affects`")
    return Action(name, flip, cost=table.cost, push=push, **_interventions(table, components, where))


def build_condition(name: str, given: Any, components: Strings, actions: Strings) -> Condition:
    where = f"[conditions.{name}]"
    table = validate(ConditionTable, given, where)
    require_distinct(map(float, given.get("schedule", ())), f"{where} schedule")
    require_among(table.schedule.values(), actions, f"{where} schedule", "in [actions]")
    initial = by_index(table.initial, components, f"{where} initial")
    interventions = _interventions(table, components, where)
    return Condition(
        name=name, initial=initial, schedule=table.schedule, settle=table.settle, **interventions
    )


def build_expert(given: AnyMapping, components: Strings, actions: tuple[Action, ...]) -> Expert:
    table = validate(ExpertTable, given, "[expert]")
    if not actions:
        raise InputError("[expert]: an expert needs [actions] to choose from")
    rewards = stated_values(table.reward)
    discounts = stated_values(table.discount)
    horizons = stated_values(table.horizon) or [None]
    prior = 1 / len(rewards) / len(discounts) / len(horizons)
    costs = [action.cost for action in actions]
    goals = []
    for reward, discount, horizon in product(rewards, discounts, horizons):
        terms = tuple(_reward_term(key, amount, components) for key, amount in reward.items())
        span = _highest(terms, 1) + _highest(terms, -1) + max(costs) - min(costs)
        earned = ", ".join(f"{key} {amount:+.12g}" for key, amount in reward.items()) or "no reward"
        name = f"{earned}; discount {discount}" + ("" if horizon is None else f"; horizon {horizon}")
        goals.append(Goal(name, terms, discount, span, prior, horizon))
    require_distinct((goal.name for goal in goals), "[expert] reward, discount and horizon")
    return expert_with(table, tuple(goals))


def expert_with(table: ExpertTable, goals: tuple[Goal, ...]) -> Expert:
    given = table.confidence
    by_name = given if isinstance(given, dict) else {}
    shared = None if isinstance(given, dict) else given
    if table.policy == "epsilon-greedy" and (highest := max([shared or 0, *by_name.values()])) > 1:
        raise InputError(f"[expert] confidence: q is a probability, so it cannot be {highest:g}")
    return Expert(goals, table.policy, shared, by_name, table.tolerance)


def _interventions(table: HoldsTable, components: Strings, where: str) -> AnyDict:
    """The fields that actions and conditions share."""
    on = indices_of(table.on, components, f"{where} on")
    off = indices_of(table.off, components, f"{where} off")
    held = table.on + table.off
    require_distinct(held, f"{where} on and off")
    for key, names in (("scale", table.scale), ("inputs", table.inputs)):
        require_distinct([*held, *names], f"{where} on, off and {key}")
    factors = {name: None if factor == "unknown" else factor for name, factor in table.scale.items()}
    return {
        "holds": dict.fromkeys(on, True) | dict.fromkeys(off, False),
        "scale": by_index(factors, components, f"{where} scale"),
        "inhibit": indices_of(table.inhibit, components, f"{where} inhibit"),
        "inputs": by_index(table.inputs, components, f"{where} inputs"),
    }


def _reward_term(key: str, amount: float, components: Strings) -> RewardTerm:
    where = "[expert] reward"
    if key not in components and (match := THRESHOLD.fullmatch(key)):
        table = np.array([amount, 0.0] if match["sign"] == "<" else [0.0, amount])
        return RewardTerm((index_of(match["name"], components, where),), table, float(match["level"]))
    if key in components or not set(key) & set("!~&|^()\"' "):
        return RewardTerm((index_of(key, components, where),), np.array([0.0, amount]))
    formula = Formula.parse(key, where, components)
    sources = indices_of(formula.names, components, where)
    if len(sources) > MAX_REWARD_SOURCES:
        raise TooLargeError(f"{where}: an expression may name at most {MAX_REWARD_SOURCES} components")
    return RewardTerm(sources, amount * LogicRule(components, 0, formulas=(formula,)).table().astype(float))


def _highest(terms: tuple[RewardTerm, ...], sign: int) -> float:
    """The maximum over states of `sign` times the reward, found one component at a time."""
    used = sorted({source for term in terms for source in term.sources})
    factors = [sign * term.table.reshape([1 + (source in term.sources) for source in used]) for term in terms]
    for axis in range(len(used)):
        joined: Any = sum(factor for factor in factors if factor.shape[axis] == 2)
        factors = [factor for factor in factors if factor.shape[axis] == 1] + [
            joined.max(axis, keepdims=True)
        ]
    return sum(factor.item() for factor in factors)
