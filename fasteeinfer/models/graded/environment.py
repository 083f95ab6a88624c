"""Simulating one graded network: a draw from a posterior, or a problem's truth with standard parameters."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.special import logit

from fasteeinfer.core import (
    Actions,
    Condition,
    Environment,
    Goal,
    Policy,
    Readings,
    Scenarios,
    States,
    SteadyState,
    by_row,
)
from fasteeinfer.models.network_tables import NetworkTables
from fasteeinfer.utils import Floats, Indices, Int32s, Ints, Mask

from .dynamics import PROCESS_NOISE, READING_NOISE, LevelDynamics, State, Step
from .interventions import OFF, ON, Interventions, Landmarks
from .scale import Scale
from .streams import MIDWAY, SHAPES, Streams, sigmoid

# Of a simulation, where the low level is -1 and the high level +1
LEVEL_KINETICS = logit(0.6), np.log(0.06), np.log(0.04), np.log(0.09), 1
ACTIVITY_KINETICS = -12, -12, 0, -12, 1  # it is the level itself
DEGREES_OF_FREEDOM = 4
UNBOUNDED = 1e100
PUSHED_SHARE, PUSH_SIZES = 1 / 3, (1.0, 2.0)
TRAJECTORIES_A_SAMPLE = 256  # of those asked for, which are counted in a Boolean network's cheap ones
LEVELS_AT_ONCE = 1 << 15  # so that a step's arrays stay in the cache
STARTS, NEWTON_STEPS = 32, 20  # in a search for steady states
NUDGE, SAME_LEVEL = 0.01, 0.2  # in standard levels: a finite difference, and the gap within one steady state
GRID = np.linspace(-30, 30, 3001)  # of levels, to find the one at which a threshold lies
ONE_STEP, SETTLED = np.ones(1), np.full(1, np.inf)


def standard_dynamics(problem: NetworkTables, weights: Floats, sources: Indices) -> LevelDynamics:
    """From weights [target, place in `sources`]. An effect leaves levels of -1 and +1 nearly as they are."""
    count = len(weights)
    scale = Scale.stated(problem.observation, problem.inputs)
    streams = Streams.of(problem, sources)
    streams = replace(streams, pushes=tuple(push._replace(own=True) for push in streams.pushes))
    kinetics = np.repeat([LEVEL_KINETICS, ACTIVITY_KINETICS], [count, streams.hidden], 0)
    stated = scale.stated_noise()
    np.copyto(kinetics[:count, READING_NOISE], np.log(stated), where=~np.isnan(stated))
    by_stream = np.zeros((count, len(streams)))
    by_stream[:, streams.of_component[sources]] = weights
    ones = np.ones(count)
    landmarks = Landmarks(scale, -ones, 0 * ones, ones, -UNBOUNDED * ones, UNBOUNDED * ones, has_zero=False)
    shapes = streams.shapes(np.tile([0, 1.5, 1, 0], (len(SHAPES), 1)))
    shape_of = np.broadcast_to(MIDWAY, by_stream.shape)
    no_causes = np.zeros((0, count + len(streams) - streams.hidden))
    return LevelDynamics(
        streams, landmarks, shapes, by_stream, shape_of, no_causes, kinetics, -ones, DEGREES_OF_FREEDOM
    )


def condition_number(problem: NetworkTables, name: str | None) -> int:
    return -1 if name is None else list(problem.conditions).index(name)


class GradedEnvironment(Environment):
    """A state is a row of the parts that `State` names."""

    def __init__(
        self,
        problem: NetworkTables,
        dynamics: LevelDynamics,
        condition: Condition | str | None,
        starts: States | None = None,
        depth: float | None = None,
    ) -> None:
        """A new trajectory takes one of `starts`. With none, it starts from the low and high levels.

        A fitted network has the `depth` of a typical sample.
        """
        self._depth = depth
        self.problem = problem
        self.dynamics = dynamics
        self._starts = starts
        self._condition = condition if isinstance(condition, Condition) else problem.condition(condition)
        settle = problem.settle if self._condition.settle is None else self._condition.settle
        self._is_steady = settle == "steady"
        self._number = np.array([condition_number(problem, self._condition.name)])
        self._throughout = Interventions.of([self._condition], problem.n_components).take([0])
        self._by_action = Interventions.of(problem.actions, problem.n_components)
        noise = np.exp(dynamics.kinetics[: problem.n_components, READING_NOISE] / 2)
        self._reading_noise = noise * ~dynamics.landmarks.scale.is_input

    def _step(self, actions: Actions, throughout: Interventions, gaps: Floats = ONE_STEP) -> Step:
        return Step(throughout.over(self._by_action.take(actions)), actions, self._number, gaps)

    def unsettled(self, count: int, rng: Generator) -> Floats:
        """[part, trajectory]."""
        streams = self.dynamics.streams
        landmarks = self.dynamics.landmarks
        initial = {
            index: level
            for index, level in self.problem.stated_initial.items()
            if index in self.problem.inputs
        }
        initial |= self._condition.initial
        if self._starts is None:
            states = np.zeros((State.width(streams), count))
            initial = dict(enumerate(self.problem.initial.tolist())) | initial
            for own, push in zip(State.of(states, streams).own, streams.pushes, strict=True):
                stated = None if push.action is None else self.problem.actions[push.action].push
                if push.kind != "bias":
                    own[:] = self._draw_push(
                        push.targets, count if stated and stated.per_trajectory else 1, rng
                    )
        else:
            states = self._starts[rng.integers(len(self._starts), size=count)].T.copy()
        start = State.of(states, streams)
        has_initial = {*self.problem.stated_initial, *self._condition.initial}
        for component, chance in initial.items():
            if component in self.problem.inputs and component in has_initial:
                start.levels[component] = landmarks.scale.input_levels(np.array(chance))[component]
            else:
                low = 2 * landmarks.middle[component] - landmarks.high[component]
                start.levels[component] = np.where(rng.random(count) < chance, landmarks.high[component], low)
            start.hidden[: len(streams.regulators)][streams.regulators == component] = start.levels[component]
        return states

    def _draw_push(self, targets: Ints | None, count: int, rng: Generator) -> Floats:
        shape = self.problem.n_components, count
        among = np.setdiff1d(targets or np.arange(shape[0]), self.problem.inputs)
        chosen = len(among) if targets else max(1, round(PUSHED_SHARE * len(among)))
        pushed = np.zeros(shape)
        pushed[among] = rng.random((len(among), count)).argsort(0) < chosen
        return pushed * rng.choice([-1, 1], shape) * rng.uniform(*PUSH_SIZES, shape)

    def _settle(self, states: Floats, throughout: Interventions, shocks: Floats) -> Floats:
        is_stated = np.isin(np.arange(len(throughout.dose)), list(self._condition.initial))[:, None]
        throughout = throughout._replace(dose=np.where(is_stated, np.nan, throughout.dose))
        step = self._step(np.full(1, -1, np.int32), throughout, SETTLED)
        self.dynamics.begin(State.of(states, self.dynamics.streams), step)
        return self.dynamics.step(states, step, shocks) if self._is_steady else states

    def start(self, count: int, rng: Generator) -> States:
        if not count:
            return np.zeros((0, State.width(self.dynamics.streams)))
        return self._settle(self.unsettled(count, rng), self._throughout, self.dynamics.shocks(count, rng)).T

    def walk(self, states: States, actions: Actions, policy: Policy, rng: Generator) -> None:
        for row, taken in enumerate(actions.T):
            shocks = self.dynamics.shocks(len(states), rng)
            states[:, row + 1] = self.dynamics.step(
                states[:, row].T, self._step(taken, self._throughout), shocks
            ).T

    def measure(self, states: States, rng: Generator) -> Readings:
        """In the units of `spell`, whatever a sample's depth and load."""
        scale = self.dynamics.landmarks.scale
        levels = states[:, : self.problem.n_components]
        values = scale.values(levels + self._reading_noise * rng.standard_normal(levels.shape))
        if self._depth is None:
            values = scale.detected(values, rng)
        else:
            in_table = scale.as_read(values, np.full(len(values), self._depth))
            values = scale.detected(in_table, rng) * np.divide(
                values, in_table, 0 * values, where=in_table != 0
            )
        depth = scale.observation.depth
        return Readings(values, np.full(len(values), depth) if depth else None)

    def spell(self, states: States) -> Floats:
        return self.dynamics.landmarks.values(states[:, : self.problem.n_components])

    def mean_levels(
        self, scenarios: Scenarios, count: int, rng: Generator, ends: States | None, chances: Floats | None
    ) -> Floats:
        samples = max(1, count // TRAJECTORIES_A_SAMPLE)
        starts = self.unsettled(samples, rng) if ends is None else rng.choice(ends, samples, p=chances).T
        shocks = [self.dynamics.shocks(samples, rng) for _ in range(len(scenarios.actions) + 1)]
        holds, kind_of_case = _distinct_holds(scenarios.holds, self.dynamics.upstream(scenarios.watched))
        batches = np.array_split(holds, -(-len(holds) * samples * len(starts) // LEVELS_AT_ONCE))
        levels = [
            self._follow(scenarios, batch, starts, shocks, ends is None) for batch in batches if len(batch)
        ]
        return np.concatenate(levels, 1)[:, kind_of_case]

    def _follow(
        self, scenarios: Scenarios, holds: Int32s, starts: Floats, shocks: list[Floats], anew: bool
    ) -> Floats:
        """[sample, case, step, watched]. Every case has the same starts and shocks."""
        count = self.problem.n_components
        samples = starts.shape[1]
        cases, places = np.nonzero(holds >= 0)
        held = Interventions.of([], count).take([0] * len(holds))
        held.hold[holds[cases, places] // 2, cases] = np.where(holds[cases, places] % 2, ON, OFF)
        held = held.take(np.tile(np.arange(len(holds)), samples))
        throughout = held.over(self._throughout)
        states = starts.repeat(len(holds), 1)
        levels = []
        for row, shock in enumerate(shocks):
            for component, doses in scenarios.doses.items():
                throughout.dose[component] = doses[min(max(row - 1, 0), len(doses) - 1)]
            shock = shock.repeat(len(holds), 1)
            if row:
                states = self.dynamics.step(
                    states, self._step(scenarios.actions[row - 1 : row], throughout), shock
                )
            elif anew:
                states = self._settle(states, throughout, shock)
            levels.append(self.spell(states.T)[:, scenarios.watched])
        return np.stack(levels, 1).reshape(samples, len(holds), len(shocks), -1)

    def rehearse(
        self, conditions: Sequence[Condition], actions: Actions, starts: States, anew: bool, rng: Generator
    ) -> Floats:
        """[with no noise or as read, condition, start, row, component]: standard levels under these
        conditions in place of its own, and under actions [condition, start, step]."""
        count = self.problem.n_components
        shape = (2, *actions.shape[:2])
        is_noisy, case, start = np.indices(shape).reshape(3, -1)
        throughout = Interventions.of(conditions, count).take(case)
        states = starts.T[:, start % len(starts)]
        if anew:  # a new culture's offset is part of its noise; a genome's have none
            streams = self.dynamics.streams
            State.of(states, streams).own[: int(streams.pushes[0].own)] *= is_noisy
        levels = []
        for row in range(actions.shape[2] + 1):
            shocks = self.dynamics.shocks(shape[2], rng)[:, start] * is_noisy
            if row:
                states = self.dynamics.step(
                    states, self._step(actions[case, start, row - 1], throughout), shocks
                )
            elif anew:
                states = self._settle(states, throughout, shocks)
            errors = self._reading_noise * rng.standard_normal((shape[2], count))
            levels.append(states[:count].T + errors[start] * is_noisy[:, None])
        return np.stack(levels, 1).reshape(*shape, len(levels), count)

    def steady_states(self, rng: Generator) -> list[SteadyState]:
        """With no noise and no action. Random starts relax to some, and Newton's method finds the saddles
        between those. A state is stable if the Jacobian of a step shrinks every departure from it."""
        streams = self.dynamics.streams
        landmarks = self.dynamics.landmarks
        count = streams.components
        idle = np.full(1, -1, np.int32)
        calm = np.zeros((count + streams.hidden, 1))
        free = np.delete(np.arange(len(calm)), streams.inputs)

        states = self.unsettled(1, rng).repeat(STARTS, 1)
        start = State.of(states, streams)
        spread = (landmarks.high - landmarks.middle)[:, None] * rng.uniform(-1, 1, (count, STARTS))
        np.copyto(start.levels, landmarks.middle[:, None] + spread, where=~landmarks.scale.is_input[:, None])
        start.hidden[: len(streams.regulators)] = start.levels[streams.regulators]
        start.own[:] = start.window[:] = 0
        self.dynamics.begin(start, self._step(idle, self._throughout))
        ends = self.dynamics.step(states, self._step(idle, self._throughout, SETTLED), calm).T
        alike = (np.abs(ends[:, None, :count] - ends[:, :count]).max(2) < SAME_LEVEL).argmax(1)
        firsts, counts = np.unique(alike, return_counts=True)
        guesses = [*ends[firsts], *(ends[firsts[1:]] + ends[firsts[:-1]]) / 2]

        found: list[SteadyState] = []
        nudges = NUDGE * np.eye(len(states))[:, free]
        for state, share in zip(guesses, [*counts / STARTS, *[np.nan] * (len(counts) - 1)], strict=True):
            for _ in range(NEWTON_STEPS):
                around = state[:, None] + np.insert(nudges, 0, 0, axis=1)
                moved = self.dynamics.step(around, self._step(idle, self._throughout), calm)[free]
                jacobian = (moved[:, 1:] - moved[:, :1]) / NUDGE
                change = np.linalg.solve(np.eye(len(free)) - jacobian, moved[:, 0] - state[free])
                state[free] += change.clip(-1, 1)
                if np.abs(change).max() < NUDGE:
                    break
            else:
                continue
            levels = state[:count]
            if all(np.abs(levels - other.levels).max() > SAME_LEVEL for other in found):
                stable = bool(np.abs(np.linalg.eigvals(jacobian)).max() < 1)
                on = 1.0 * (levels > landmarks.middle)
                found.append(
                    SteadyState(levels, self.spell(state[None])[0], on, stable, share if stable else np.nan)
                )
        return found

    def _expected_reward(self, goal: Goal, levels: Floats, steepness: Floats) -> Floats:
        """[case], of levels [component, case]. Each is on by its own chance, which is sure if it is steep."""
        landmarks = self.dynamics.landmarks
        total = np.zeros(levels.shape[1])
        for term in goal.reward:
            expected = term.table[:, None]
            for source in term.sources:
                middle = landmarks.middle[source]
                if term.threshold is not None:
                    middle = np.interp(term.threshold, self._values_on_grid[:, source], GRID)
                chance = 0.5 + 0.5 * sigmoid((levels[source] - middle) * steepness[source])
                low, high = expected.reshape(2, len(expected) // 2, -1)
                expected = low + chance * (high - low)
            total += expected[0]
        return total

    @cached_property
    def _values_on_grid(self) -> Floats:
        return self.dynamics.landmarks.scale.values(GRID[:, None])

    def rewards(self, goal: Goal, states: States, actions: Actions) -> Floats:
        costs = self.problem.costs[actions]
        sure = np.full(self.problem.n_components, UNBOUNDED)
        return self._expected_reward(goal, by_row(states[:, 1:]).T, sure).reshape(costs.shape) - costs

    def action_values(self, states: States) -> Floats:
        """A component is on by its chance, given a step's noise, of being above its middle level."""
        assert self.problem.expert is not None
        goals = self.problem.expert.goals
        dynamics = self.dynamics
        costs = self.problem.costs.repeat(len(states))
        actions = np.arange(len(self.problem.actions), dtype=np.int32).repeat(len(states))
        ahead = np.tile(states.T, len(self.problem.actions))
        values = np.tile(-costs, (len(goals), 1))
        steepness = 0.8 * np.exp(-dynamics.kinetics[:, PROCESS_NOISE] / 2)
        for delay in range(max(goal.horizon or 0 for goal in goals)):
            ahead = dynamics.step(ahead, self._step(actions, self._throughout), None)
            actions = np.full(1, -1, np.int32)
            for total, goal in zip(values, goals, strict=True):
                if delay < (goal.horizon or 0):
                    total += goal.discount**delay * self._expected_reward(goal, ahead, steepness)
        return values.reshape(len(goals), -1, len(states))


def _distinct_holds(holds: Int32s, needed: Mask) -> tuple[Int32s, Indices]:
    """The cases that differ in their holds on the needed components, and which of them each case is."""
    holds = np.sort(np.where((holds >= 0) & needed[holds // 2], holds, -1))
    return np.unique(holds, axis=0, return_inverse=True)
