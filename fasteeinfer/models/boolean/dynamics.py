"""Equation (35) as tables: successors, each component's 2 x 2 matrix, and the dense matrix on request."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

import fasteeinfer._transitions as _transitions
from fasteeinfer.core import Candidate, Condition, Data, every_setting
from fasteeinfer.utils import Array, Bytes, Floats, InputError, Int64s, Mask, require_memory

from .definition import NetworkDefinition
from .experiment import Action
from .network import check_size, hold_masks, mask, successors
from .timing import Timing
from .wiring import SHARED

Masks = NDArray[np.uint32]
# A log-normal prior, for data that hardly show the noise.
USUAL_NOISE = 0.05
NOISE_SPREAD = 1.0
# As in `src_ext/rules.pxi`.
FLIPS = 1
HOLDS = 2


def candidate_successors(problem: NetworkDefinition, settings: Sequence[int]) -> Int64s:
    return successors(problem.rules, settings, problem.name)


def shared_axes(problem: NetworkDefinition) -> list[int]:
    """The unknowns that belong to no one rule: the noise and the timing, where they are lists."""
    return [axis for axis, unknown in enumerate(problem.unknowns) if unknown.kind in SHARED]


def timing_of(problem: NetworkDefinition, settings: Sequence[int]) -> Timing:
    timing = problem.timings[0]
    for axis in shared_axes(problem) if len(problem.timings) > 1 else ():
        if (unknown := problem.unknowns[axis]).kind != "noise":
            timing = timing._replace(**{unknown.kind: unknown.values[settings[axis]]})
    return timing


def noise_axis(problem: NetworkDefinition) -> int | None:
    """Which unknown is the noise level, if one is."""
    return next((index for index, unknown in enumerate(problem.unknowns) if unknown.kind == "noise"), None)


def noise_level(problem: NetworkDefinition, settings: Sequence[int]) -> float:
    if not problem.noise_levels:
        raise InputError(
            f"{problem.name}: [network] leaves out `noise`, which only data can supply: give a value"
        )
    axis = noise_axis(problem)
    return problem.noise_levels[0 if axis is None else settings[axis]]


def noisy(problem: NetworkDefinition) -> Mask:
    """[component]: whether the network's noise is its own, as it is not for an input or a driver."""
    return problem.flip_probabilities(0.0) != problem.flip_probabilities(0.5)


def action_masks(actions: Sequence[Action], d: int) -> Masks:
    """[action]: what it flips, holds, and holds on."""
    masks = [(mask(a.flip, d), *hold_masks(a.holds, d)) for a in actions]
    return np.array(masks, np.uint32)


def with_holds(masks: Masks, holds: Mapping[int, bool], d: int) -> Masks:
    """The actions' masks under a design's holds, which beat their own."""
    if not holds:
        return masks
    held, on = hold_masks(holds, d)
    return masks & ~np.array([0, 0, held], np.uint32) | np.array([0, held, on], np.uint32)


def action_effects(problem: NetworkDefinition, condition: Condition) -> Bytes:
    """[action, component]: FLIPS, HOLDS, both (it holds it on) or neither."""
    effects = np.zeros((len(problem.actions), problem.n_components), np.uint8)
    for row, action in zip(effects, problem.actions, strict=True):
        row[list(action.flip)] = FLIPS
        for component, on in {**action.holds, **condition.holds}.items():
            row[component] = HOLDS | FLIPS if on else HOLDS
    return effects


def initial_chances(problem: NetworkDefinition, condition: Condition) -> Floats:
    """Each component's probability of starting on."""
    on = problem.initial.copy()
    for component, chance in {**condition.initial, **condition.holds}.items():
        on[component] = chance
    return on


class Interventions:
    """What the conditions and the actions of some data do. A *design* is an index into `conditions`."""

    def __init__(self, problem: NetworkDefinition, data: Data) -> None:
        names = data.conditions or [None] * len(data.trajectories)
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        self.conditions = [problem.condition(name) for name in numbers]
        self.effects = np.array([action_effects(problem, each) for each in self.conditions])
        self.initial = np.array([initial_chances(problem, each) for each in self.conditions])
        # By row.
        self.design = np.repeat([numbers[name] for name in names], data.lengths)
        self.is_first = ~np.roll(data.followed(), 1)
        before = np.roll(data.actions, 1)
        self.is_unrecorded = (before < 0) & ~self.is_first
        self.effect = self.effects[self.design, before.clip(0)]  # of the action that leads to it
        self.effect[self.is_first] = 0

    def held(self) -> Mask:
        """[row, component]: whether the experiment leaves it no choice."""
        held = self.effect & HOLDS > 0
        held[self.is_first] = np.isin(self.initial, (0, 1))[self.design[self.is_first]]
        return held


def move_table(problem: NetworkDefinition, flips: Floats, masks: Masks, condition: Condition) -> Floats:
    """P(next value | the rule's value) as [action, component, 2, 2]. The last action draws a first state."""
    on = initial_chances(problem, condition)
    table: Floats = _transitions.move_table(flips, with_holds(masks, condition.holds, len(on)), on)
    for driver in problem.drivers:  # its next value owes nothing to its last
        table[:, driver :: len(on)] = table[:, driver, None, None, 0].copy()
    return table


def disturbed(on: Array, flips: Array, effects: Bytes) -> Array:
    """Chances [..., component] of being on, after the noise and an action."""
    on = flips + on * (1 - 2 * flips)
    return abs((effects & FLIPS) - on * (effects & HOLDS == 0)) if effects.any() else on


def transition_matrix(problem: NetworkDefinition, action: str | int, candidate: Candidate) -> Floats:
    d = problem.n_components
    settings = problem.settings(candidate)
    check_size(d, "transition_matrix")
    effects = action_effects(problem, Condition())[problem.action_index(action)]
    inertia, substeps = timing_of(problem, settings)
    require_memory((8 if substeps == 1 else 32) << 2 * d, f"A dense matrix of {1 << d:,} states")
    states = every_setting([2] * d)
    asked = states[candidate_successors(problem, settings)]
    updated = np.where(asked == states, states, abs(asked - inertia))
    kept = updated * ~np.isin(range(d), problem.drivers)
    last = joint_chances(disturbed(kept, problem.flip_probabilities(noise_level(problem, settings)), effects))
    return last if substeps == 1 else np.linalg.matrix_power(joint_chances(updated), substeps - 1) @ last


def joint_chances(on: Floats) -> Floats:
    """[..., state], from independent components' chances [..., component] of being on."""
    joint = np.ones((*on.shape[:-1], 1 << on.shape[-1]))
    for bit, chance in enumerate(np.split(on, on.shape[-1], -1)[::-1]):
        done = joint[..., : 1 << bit]
        np.multiply(done, chance, joint[..., 1 << bit : 2 << bit])
        done *= 1 - chance
    return joint
