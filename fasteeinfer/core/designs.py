"""What a design does to a trajectory: its holds, its schedule, and the steps in which it settles first."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fasteeinfer.utils import AnyDict, InputError, one_of, require_memory

from .data import Data
from .environment import OPEN, Actions
from .model import Model

Names = Iterable[str] | str
Doses = float | Sequence[float]


def component_indices(components: Sequence[str], names: Names) -> list[int]:
    if not isinstance(names, Iterable):
        raise InputError(f"expected a component's name or a list of them, not {names!r}")
    listed = [names] if isinstance(names, str) else dict.fromkeys(names)
    for name in listed:
        one_of(name, components, "component")
    return list(map(components.index, listed))


def holds_of(components: Sequence[str], off: Names, on: Names) -> dict[int, bool]:
    lows = component_indices(components, off)
    highs = component_indices(components, on)
    if both := set(lows) & set(highs):
        raise InputError(f"{components[min(both)]} cannot be held both on and off")
    return dict.fromkeys(lows, False) | dict.fromkeys(highs, True)


def unmeasured(problem: Model) -> np.ndarray:
    """[component]."""
    return np.isin(problem.components, problem.data_settings.unmeasured)


def check_goal(problem: Any, goal: Any) -> None:
    if not isinstance(goal, int | np.integer) or not 0 <= goal < len(problem.expert.goals):
        raise InputError(f"{problem.name}: goals run from 0 to {len(problem.expert.goals) - 1}, not {goal!r}")


def check_condition(problem: Model, condition: str | None) -> None:
    if condition is not None:
        one_of(condition, problem.conditions, "condition")


def idle_action(problem: Model) -> int:
    if not (idle := problem.description.idle_actions):
        raise InputError(f"{problem.name}: a step with no action needs an action `none` that does nothing")
    return idle[0]


def schedule(
    problem: Model, condition: str | None, rows: int, began: float = 0.0, gap: float = 1.0
) -> Actions:
    """[row]: what the condition does, at the nearest step, as the data reader has it; OPEN elsewhere."""
    actions = np.full(rows, OPEN, np.int32)
    interval = problem.data_settings.step or gap
    for time, name in problem.condition(condition).schedule.items():
        row = math.floor((time - began) / interval + 0.5)
        action = problem.action_index(name)
        if 0 <= row < rows:
            if actions[row] not in (OPEN, action):
                raise InputError(f"[conditions.{condition}] schedule: two actions share step {row}")
            actions[row] = action
    return actions


def with_columns_of(problem: Model, data: Data) -> Data:
    """Boolean inhibitors have blank columns, which the same tables lack when they make a graded network."""
    wanted = problem.components
    if not isinstance(data, Data) or data.columns == wanted:
        return data
    shorter, longer = sorted((data.columns, wanted), key=len)
    extra = longer[len(shorter) :]
    if longer[: len(shorter)] != shorter or not {f"{name} inhibitor" for name in shorter} >= set(extra):
        return data
    columns: AnyDict = {
        name: np.pad(cells, ((0, 0), (0, len(extra))), constant_values=blank)[:, : len(wanted)].copy()
        for name, blank in (("values", np.nan), ("labels", -1), ("below", False))
        if (cells := getattr(data, name)) is not None
    }
    return replace(data, columns=wanted, **columns)


def usual_gap(data: Data) -> float:
    gaps = data.gaps()
    return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0


def settles(problem: Model) -> bool:
    return bool(problem.settle or any(condition.settle for condition in problem.conditions.values()))


def _settling_steps(problem: Model, condition: str | None) -> int:
    own = problem.condition(condition).settle
    steps = problem.settle if own is None else own
    return problem.steps_to_steady if steps == "steady" else steps


def settling(problem: Model, condition: str | None) -> Actions:
    """The actions of the steps that run before a trajectory's first row."""
    steps = _settling_steps(problem, condition)
    return np.full(steps, idle_action(problem) if steps else 0, np.int32)


def with_settling(problem: Model, data: Data) -> Data:
    """With a blank row for each of those steps, so that no engine needs to know of them."""
    data = data.as_recorded()
    if not settles(problem):
        return data
    names = data.conditions or [None] * len(data.trajectories)
    counts = np.array([_settling_steps(problem, name) for name in names])
    if not counts.any():
        return data
    require_memory(64.0 * counts.sum() * len(data.columns), f"Settling for {counts.sum():,} steps in all")
    before = data.firsts.repeat(counts)
    added = np.append(0, counts.cumsum())
    steps_left = added[1:].repeat(counts) - np.arange(len(before))
    interval = problem.data_settings.step or usual_gap(data)
    blanks = {
        "values": np.nan,
        "actions": idle_action(problem),
        "chosen": False,
        "times": data.times[before] - interval * steps_left,
        "depth": None if data.depth is None else data.depth[before],
        "labels": -1,
        "lines": 0,
        "load": np.nan,
        "sample_times": np.nan,
        "below": False,
    }
    columns = {
        name: np.insert(column, before, blank, 0)
        for name, blank in blanks.items()
        if (column := getattr(data, name)) is not None
    }
    marks = np.insert(np.zeros(len(data), bool), before, True)
    return replace(data, starts=data.starts + added, settling=marks, **columns)
