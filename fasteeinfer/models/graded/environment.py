"""Simulating one graded network: a draw from a posterior, or a problem's truth with standard parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import logit

import fasteeinfer._graded as _graded
from fasteeinfer.core.data import Readings
from fasteeinfer.core.environment import Actions, Environment, Policy, Scenarios, States, by_row
from fasteeinfer.core.expert import Goal
from fasteeinfer.core.lookahead import action_values
from fasteeinfer.models.graded.curves import MIDWAY, Curves
from fasteeinfer.models.graded.dynamics import DEGREES_OF_FREEDOM, READING_NOISE, STILL, LevelDynamics
from fasteeinfer.models.graded.lookahead import START, LookAhead, expected_reward
from fasteeinfer.models.graded.scale import Scale
from fasteeinfer.models.network_tables import NetworkTables
from fasteeinfer.utils.logspace import Floats

# Of a simulation, where the low level is -1 and the high level +1
KEPT, PROCESS_VARIANCE, READING_VARIANCE = 0.6, 0.06, 0.04
PUSHED_SHARE, PUSH_SIZES = 1 / 3, (1.0, 2.0)
TRAJECTORIES_A_SAMPLE = 256  # of those asked for, which are counted in a Boolean network's cheap ones


def held_levels(cases: Sequence[Mapping[int, int]], extremes: Floats, size: int) -> Floats:
    """[case, component]: the low or high level of what is held off or on, and NaN for the rest."""
    levels = np.full((len(cases), size), np.nan)
    for held, holds in zip(levels, cases, strict=True):
        for component, on in holds.items():
            held[component] = extremes[int(on), component]
    return levels


def _distinct_holds(
    holds: NDArray[np.int32], needed: NDArray[np.bool_]
) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """The cases that differ in their holds on the needed components, and which of them each case is."""
    holds = np.sort(np.where((holds >= 0) & needed[holds // 2], holds, -1))
    kinds = np.zeros(len(holds), np.intp)
    for codes in holds.T:
        kinds = np.unique(kinds * (len(needed) + 1) + codes + 1, return_inverse=True)[1]
    return holds[np.unique(kinds, return_index=True)[1]], kinds


@dataclass(frozen=True, eq=False)
class GradedParameters:
    dynamics: LevelDynamics
    scale: Scale
    extremes: Floats  # [low or high, named component]
    starts: States | None = None  # for a new trajectory to take one of; if None, they are drawn afresh

    @classmethod
    def standard(cls, problem: NetworkTables, weights: Floats) -> "GradedParameters":
        """Effects saturate, so that the levels stay bounded whatever the weights."""
        size, scale = len(weights), Scale.stated(problem.observation)
        kinetics = np.tile([logit(KEPT), np.log(PROCESS_VARIANCE), 0], (2 * size, 1))
        kinetics[:size, READING_NOISE] = np.log(np.nan_to_num(scale.stated_noise(), nan=READING_VARIANCE))
        kinetics[problem.inputs, :2] = STILL
        dynamics = LevelDynamics(
            weights, np.full(weights.shape, MIDWAY, np.uint8), kinetics, Curves.standard(size)
        )
        return cls(dynamics, scale, np.repeat([[-1.0], [1.0]], size, 1))


class GradedEnvironment(Environment):
    """A state is [part, component]: the levels, their relays, and each action's push with the bias in it.

    The last part is the push under no action. Pushes are in the state because they can differ by trajectory.
    """

    def __init__(self, problem: NetworkTables, parameters: GradedParameters, condition: str | None) -> None:
        self.problem, self.parameters, self._dynamics = problem, parameters, parameters.dynamics
        self._condition = problem.condition(condition)
        self._named, self._size = len(problem.components), parameters.dynamics.size
        by_action = [*(action.holds for action in problem.actions), {}]  # the last is for no action
        self.held = held_levels(
            [{**holds, **self._condition.holds} for holds in by_action], parameters.extremes, self._size
        )

    def start(self, count: int, rng: Generator) -> States:
        chances, starts = dict(self._condition.initial), self.parameters.starts
        if starts is None:
            states = np.zeros((count, 2 + len(self.held), self._size))
            for index, action in enumerate(self.problem.actions):
                if action.push:
                    states[:, 2 + index] = self._draw_push(index, count, rng)
            chances = dict(enumerate(self.problem.initial.tolist())) | chances
        else:
            states = starts[rng.integers(len(starts), size=count)]
        for component, chance in (chances | dict(self._condition.holds)).items():
            on = (rng.random(count) < chance).astype(int)
            states[:, :2, component] = self.parameters.extremes[on, component, None]
        return states

    def _draw_push(self, action: int, count: int, rng: Generator) -> Floats:
        push = self.problem.actions[action].push
        assert push is not None
        shape = count if push.per_trajectory else 1, self._size
        targets = [each for each in push.targets or range(self._size) if each not in self.problem.inputs]
        chosen = len(targets) if push.targets else max(1, round(PUSHED_SHARE * len(targets)))
        pushed = np.zeros(shape)
        pushed[:, targets] = rng.random((shape[0], len(targets))).argsort() < chosen
        return pushed * rng.choice([-1, 1], shape) * rng.uniform(*PUSH_SIZES, shape)

    def advance(self, states: States, actions: Actions, rng: Generator, gap: float = 1) -> States:
        """States [row], so many steps later."""
        push = states[np.arange(len(states)), 2 + actions]
        moved, levels = states.copy(), states[:, :2].reshape(len(states), 2 * self._size)
        levels = self._dynamics.step(levels, push, self.held[actions], self.shocks(len(states), rng), gap)
        moved[:, :2] = levels.reshape(len(states), 2, self._size)
        return moved

    def shocks(self, count: int, rng: Generator) -> Floats:
        shape = count, self._size
        return np.hstack([rng.standard_t(DEGREES_OF_FREEDOM, shape), rng.standard_normal(shape)])

    def walk(self, states: States, actions: Actions, policy: Policy, rng: Generator) -> None:
        for step, taken in enumerate(actions.T):
            states[:, step + 1] = self.advance(states[:, step], taken, rng)

    def measure(self, states: States, rng: Generator) -> Readings:
        noise = np.exp(self._dynamics.kinetics[: self._named, READING_NOISE])
        return self.parameters.scale.draw(states[:, 0, : self._named], noise, rng)

    def spell(self, states: States) -> Floats:
        return self.parameters.scale.values(states[:, 0, : self._named])

    def mean_levels(
        self, scenarios: Scenarios, count: int, rng: Generator, ends: States | None, chances: Floats | None
    ) -> Floats:
        samples, (_, noise) = max(1, count // TRAJECTORIES_A_SAMPLE), self._dynamics.over(1)
        actions, watched, scale = scenarios.actions, scenarios.watched, self.parameters.scale
        starts = self.start(samples, rng) if ends is None else rng.choice(ends, samples, p=chances)
        shocks = np.empty((samples, len(actions), 2 * self._size))
        for step in range(len(actions)):
            shocks[:, step] = np.sqrt(noise) * self.shocks(samples, rng)
        needed = self._dynamics.upstream(watched)
        holds, kind_of_case = _distinct_holds(scenarios.holds, needed)
        held, on = np.divmod(holds, 2)
        courses, held_at = _graded.HeldCourses(self._dynamics, needed), self.parameters.extremes[on, held]
        levels = np.empty((samples, len(holds), len(actions) + 1, len(watched)))
        for start, own_shocks, out in zip(starts.astype(np.float64), shocks, levels, strict=True):
            given = start[:2].ravel(), start[2 + actions], own_shocks, self.held[actions]
            courses.follow(*given, held, held_at, ends is None, watched, out)
        return replace(scale, centre=scale.centre[watched], unit=scale.unit[watched]).values(levels)[
            :, kind_of_case
        ]

    def rewards(self, goal: Goal, states: States, actions: Actions) -> Floats:
        on = by_row(states[:, 1:])[:, 0, : self._named] > self.parameters.extremes.mean(0)
        costs = np.array([action.cost for action in self.problem.actions])[actions]
        return np.asarray(
            expected_reward(goal, lambda source: on[:, source]).reshape(-1, costs.shape[1]) - costs
        )

    def action_values(self, states: States) -> Floats:
        assert self.problem.expert is not None
        costs = [action.cost for action in self.problem.actions]
        look = LookAhead(self._dynamics, self.parameters.extremes.mean(0), self.held, costs, states)
        return np.array(action_values(look, START, self.problem.expert.goals, len(costs)))
