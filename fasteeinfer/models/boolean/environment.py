"""Simulating one Boolean network, at any size."""

from collections.abc import Sequence
from functools import cache, cached_property, partial

import numpy as np
from numpy.random import Generator

import fasteeinfer._projections as _projections
import fasteeinfer._walks as _walks
from fasteeinfer.core import Actions, Condition, Environment, Goal, Policy, Readings, Scenarios, States
from fasteeinfer.utils import Array, Bytes, Floats, Ints

from .definition import NetworkDefinition
from .dynamics import (
    action_effects,
    initial_chances,
    joint_chances,
    noise_level,
    timing_of,
    transition_matrix,
)
from .experiment import earned
from .lookahead import expert_values
from .rules import LANES
from .timing import Timing

MOST_SUMMED = 8  # components, for a prediction to go through every state
MOST_SAMPLES = 16
LEAST_IN_SAMPLE = 512  # trajectories


class NetworkEnvironment(Environment):
    """A state is a value for each component."""

    def __init__(
        self,
        problem: NetworkDefinition,
        settings: Sequence[int],
        condition: Condition | str | None,
        parameters: tuple[float, Timing] | None = None,
    ) -> None:
        """`parameters` are a noise and a timing, in place of the problem's."""
        problem.require_boolean()
        condition = condition if isinstance(condition, Condition) else problem.condition(condition)
        self.problem = problem = problem.able_to(condition)
        self._condition = problem.as_holds(condition)
        self.settings = np.array([settings], np.int32)
        self._noise, self.timing = parameters or (
            noise_level(problem, settings),
            timing_of(problem, settings),
        )
        self.flips = problem.flip_probabilities(self._noise)
        self._effects = action_effects(problem, self._condition)
        self._driven = np.zeros(problem.n_components, np.uint8)
        self._driven[list(problem.drivers)] = 1

    @cached_property
    def _rules(self) -> _walks.Rules:
        return _walks.Rules(self.problem.rule_arrays, self.settings.repeat(LANES, 0))

    def start(self, count: int, rng: Generator) -> States:
        return _toss(initial_chances(self.problem, self._condition), (count,), rng)

    def walk(self, states: States, actions: Actions, policy: Policy, rng: Generator) -> None:
        noise = _toss(self.flips, actions.shape, rng)
        dice = rng.random(actions.shape)
        inertia, substeps = self.timing
        d = len(self.flips)
        updates = *actions.shape, substeps
        if inertia:
            stuck = _toss(np.full(d, inertia), updates, rng)
        else:
            stuck = np.broadcast_to(np.uint8(0), (*updates, d))
        _walks.walk_network(
            self._rules, self._effects, self._driven, noise, stuck, *policy, dice, actions, states
        )

    def measure(self, states: States, rng: Generator) -> Readings:
        return Readings(*self.problem.observation.draw(states, rng))

    def mean_levels(
        self, scenarios: Scenarios, count: int, rng: Generator, ends: States | None, chances: Floats | None
    ) -> Floats:
        problem = self.problem
        if ends is not None:  # an inhibitor that the recorded trajectories did not have starts off
            ends = np.pad(ends, ((0, 0), (0, problem.n_components - ends.shape[1])))
        if problem.n_components <= MOST_SUMMED:
            return self._summed_levels(scenarios, ends, chances)[None]
        samples = min(max(count // LEAST_IN_SAMPLE, 1), MOST_SAMPLES)
        each = LANES * -(-count // (samples * LANES))
        starts = (
            self.start(samples * each, rng) if ends is None else rng.choice(ends, samples * each, p=chances)
        )
        counts = np.zeros((len(scenarios.holds), samples, len(scenarios.actions) + 1, len(scenarios.watched)))
        _projections.count_on(
            _projections.Rules(problem.rule_arrays, self.settings.repeat(LANES, 0)),
            *(self._effects, self._driven, self.flips, *self.timing),
            np.ascontiguousarray(np.packbits(starts, 0).T).view(np.uint32),
            *(*scenarios[:3], ends is None, rng.integers(2**63), counts),
        )
        return counts.swapaxes(0, 1) / each

    def _summed_levels(self, scenarios: Scenarios, ends: States | None, weights: Floats | None) -> Floats:
        """[case, step, watched], from each action's dense matrix."""
        problem = self.problem
        n = problem.n_states
        cases = len(scenarios.holds)
        bits = n >> 1 + np.arange(len(self.flips))
        becomes = np.tile(np.arange(n), (cases, 1))  # [case, state]: after the holds
        for codes in (
            *(2 * index + value for index, value in self._condition.holds.items()),
            *scenarios.holds.T,
        ):
            bit = np.where(codes < 0, 0, bits[codes // 2])
            becomes = (becomes.T & ~bit | bit * (codes % 2)).T
        becomes += n * np.arange(cases)[:, None]

        def hold(chances: Floats) -> Array:
            return np.bincount(becomes.ravel(), chances.ravel(), cases * n).reshape(cases, n)

        if ends is None:
            chances = hold(np.tile(joint_chances(initial_chances(problem, self._condition)), cases))
        else:
            first = np.bincount(ends @ bits, weights, n)
            chances = np.tile(first / first.sum(), (cases, 1))
        candidate = problem.values_of(self.settings[0])
        matrix_of = cache(partial(transition_matrix, problem, candidate=candidate))
        watched = (np.arange(n)[:, None] & bits[scenarios.watched] > 0).astype(float)
        levels = [chances @ watched]
        for action in scenarios.actions.tolist():
            chances = hold(chances @ matrix_of(action))
            levels.append(chances @ watched)
        return np.stack(levels, 1).clip(0, 1)

    def rewards(self, goal: Goal, states: States, actions: Actions) -> Floats:
        return earned(goal, states[:, 1:]) - self.problem.costs[actions]

    def action_values(self, states: States) -> Floats:
        dynamics = self._noise, self.timing, self._condition.holds
        values = expert_values(self.problem, *dynamics, states, self.settings)
        return values.reshape(-1, len(self._effects), len(states))


def _toss(chances: Floats, shape: Ints, rng: Generator) -> Bytes:
    """[*shape, component]: a coin for each component."""
    return (rng.random((*shape, len(chances))) < chances).view(np.uint8)
