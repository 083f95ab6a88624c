"""The expert of a general HMM: any reward R(x, a, x')."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from itertools import product
from typing import Any

import numpy as np

from fasteeinfer.core import Expert, Goal, is_prior
from fasteeinfer.models.boolean.experiment import expert_with
from fasteeinfer.models.boolean.schema import ExpertTable, require_distinct, stated_values
from fasteeinfer.utils import (
    AnyDict,
    AnyMapping,
    Floats,
    InputError,
    OutOfRangeError,
    as_list,
    require_memory,
    validate,
)

from .arrays import Axis, Grid, floats, frozen, refuse_entries

LARGEST_REWARD = 1e100  # sums of these cannot overflow


def build_experts(given: Any, grid: Grid, axes: Sequence[Axis]) -> tuple[list[Expert], Any]:
    """One expert for all candidates or one for each; and their table, or tables, with no function left."""
    listed = given if isinstance(given, list) and len(given) == len(grid) else [given]
    if not all(isinstance(table, Mapping) and "reward" in table for table in listed):
        raise InputError("[expert]: give a table with a `reward`")
    tables = [evaluated(listed[0], grid[0], axes)]
    if len(listed) > 1 or depends_on_theta(given):
        size = sum(reward.nbytes for reward in tables[0]["reward"].values())
        require_memory(2 * size * len(grid), f"The rewards of {len(grid):,} candidates")
        tables += [evaluated(listed[index % len(listed)], grid[index], axes) for index in range(1, len(grid))]
    experts = list(map(_expert, tables))
    if any(expert.confidence_by_name != experts[0].confidence_by_name for expert in experts):
        raise InputError("[expert] confidence: one given by experimenter cannot depend on a listed unknown")
    if experts[0].tolerance and (len(experts) > 1 or grid.parameters):
        raise InputError("[expert] tolerance: it is for a fixed expert and a listed theta, so leave it out")
    return experts, tables if len(tables) > 1 else tables[0]


def spanning(experts: Sequence[Expert]) -> Expert:
    """Stands for them all, with each goal's widest range of rewards and the highest confidence."""
    goals = []
    for alike in zip(*(expert.goals for expert in experts), strict=True):
        names = {goal.name for goal in alike}
        name = f"{alike[0].name.rpartition(';')[0]}; discount by theta" if len(names) > 1 else alike[0].name
        goals.append(replace(alike[0], name=name, reward_range=max(goal.reward_range for goal in alike)))
    return replace(max(experts, key=lambda expert: expert.confidence or 0), goals=tuple(goals))


def evaluated(given: AnyMapping, theta: Any, axes: Sequence[Axis]) -> AnyDict:
    """The table at one theta, with each reward by name and as an array. `axes` are those of a reward."""
    table = {key: frozen(item) for key, item in given.items() if key != "reward"}
    for key in table.keys() & {"discount", "confidence"}:
        table[key] = _numbers(table[key], theta, key, given.get("policy", "epsilon-greedy"))
    rewards = {name: _reward(item, theta, name, axes) for name, item in _rewards(given).items()}
    return table | {"reward": rewards}


def expert_function(given: AnyMapping, like: Expert, axes: Sequence[Axis]) -> Callable[[Any], Expert]:
    """From theta to the expert. What does not depend on theta is kept from `like`, the one at any other."""
    discounts = as_list(given.get("discount", like.goals[0].discount))
    rewards = [(name, item, _takes_theta(item)) for name, item in _rewards(given).items()]

    def expert_at(theta: Any) -> Expert:
        goals = []
        for kept, ((name, item, varies), discount) in zip(
            like.goals, product(rewards, discounts), strict=True
        ):
            reward = _reward(item(theta), theta, name, axes) if varies else kept.reward
            discount = _numbers(discount, theta, "discount", like.policy)
            goals.append(Goal(name, reward, float(discount), float(np.ptp(reward)), kept.prior))
        own = _numbers(given.get("confidence"), theta, "confidence", like.policy)
        return Expert(tuple(goals), like.policy, *((None, own) if isinstance(own, dict) else (own, {})))

    return expert_at


def _rewards(given: AnyMapping) -> AnyDict:
    reward = given["reward"]
    named = reward if isinstance(reward, Mapping) else {"reward": reward}
    if not named:
        raise InputError("[expert] reward: give at least one")
    return {str(name): item for name, item in named.items()}


def _numbers(given: Any, theta: Any, key: str, policy: str) -> Any:
    """A number, or several in a list or by name, with any function of theta called."""
    if isinstance(given, Mapping):
        return {name: _numbers(item, theta, key, policy) for name, item in given.items()}
    if isinstance(given, tuple):
        return tuple(_numbers(item, theta, key, policy) for item in given)
    what = f"[expert] {key}"
    if is_prior(given):
        raise InputError(f'{what}: put the prior in `theta`, and write lambda theta: theta["its name"] here')
    if not callable(given):
        return given
    if (value := floats(given(theta), what)).ndim:
        raise InputError(f"{what}: the function must return one number")
    most = 1 if policy == "epsilon-greedy" else LARGEST_REWARD
    if not (0 <= value < 1 if key == "discount" else 0 <= value <= most):
        raise OutOfRangeError(f"{what}: {value:g} is out of its range")
    return float(value)


def depends_on_theta(given: Any) -> bool:
    if isinstance(given, Mapping):
        return any(map(depends_on_theta, given.values()))
    return any(map(_takes_theta, given if isinstance(given, list | tuple) else [given]))


def _takes_theta(given: Any) -> bool:
    """A function of one argument is of theta; one of three is R(state, action, next state)."""
    if not callable(given):
        return False
    try:
        signature(given).bind(0)
    except (TypeError, ValueError):
        return False
    return all(each.kind != each.VAR_POSITIONAL for each in signature(given).parameters.values())


def _expert(given: AnyDict) -> Expert:
    rewards = given["reward"]
    table = validate(ExpertTable, given | {"reward": {}}, "[expert]")
    if table.horizon is not None:
        raise InputError("[expert] horizon: only a network's expert can look ahead")
    discounts = stated_values(table.discount)
    prior = 1 / len(rewards) / len(discounts)
    goals = tuple(
        Goal(f"{name}; discount {discount}", reward, discount, float(np.ptp(reward)), prior)
        for (name, reward), discount in product(rewards.items(), discounts)
    )
    require_distinct((goal.name for goal in goals), "[expert] reward and discount")
    return expert_with(table, goals)


def _reward(given: Any, theta: Any, name: str, axes: Sequence[Axis]) -> Floats:
    """[action, state, next state], with a length of 1 along any axis that it does not depend on."""
    what = f"[expert] {name}"
    shape = tuple(len(axis.names) for axis in axes)
    if _takes_theta(given):
        given = given(theta)
    elif callable(given):
        require_memory(48.0 * math.prod(shape), f"A table of {what}")
        action, state, following = np.indices(shape, sparse=True)
        given = np.frompyfunc(given, 3, 1)(state, action, following)
    reward = floats(given, what).copy()
    reward = reward[None, None] if reward.shape == shape[2:] else reward
    reward = reward[..., None] if reward.shape == shape[:2] else reward
    if reward.shape not in product(*((1, size) for size in shape)):
        raise InputError(
            f"{what}: the shape is {reward.shape}, but must be {shape[2:]} for one on the next state, "
            f"{shape[:2]} for [action, state], or {shape} for [action, state, next state], "
            "where any length may be 1"
        )
    if not np.vdot(reward, reward) <= LARGEST_REWARD**2:
        wanted = f"it must be a finite number, of at most {LARGEST_REWARD:g} in size"
        refuse_entries(reward, ~(abs(reward) <= LARGEST_REWARD), what, axes, wanted)
    return reward
