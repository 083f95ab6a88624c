"""A look-ahead expert's action values as a circuit, which simulations and both engines evaluate."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import fasteeinfer._walks as _walks
from fasteeinfer.core.expert import HORIZONS, Goal, action_values
from fasteeinfer.core.space import Settings
from fasteeinfer.models.boolean.circuit import Circuit, Input, Kind, Program
from fasteeinfer.models.boolean.definition import NetworkDefinition
from fasteeinfer.models.boolean.dynamics import noisy
from fasteeinfer.models.boolean.logic import OFF, ON
from fasteeinfer.models.boolean.rules import ThresholdRule
from fasteeinfer.models.boolean.timing import Timing
from fasteeinfer.utils.logspace import Floats

Terms = tuple[tuple[float, int], ...]  # a sum of weights times nodes
AT_ONCE = 1 << 21  # inputs x cases


class LevelNodes(NamedTuple):
    nodes: dict[int, int]  # by component, for those that can still reach the reward
    updates_left: int


def _distances(problem: NetworkDefinition, updates: int) -> dict[int, int]:
    """The links from each component to the reward, for those that can reach it in so many updates."""
    assert problem.expert is not None
    distances = {
        source: 0 for goal in problem.expert.goals for term in goal.reward for source in term.sources
    }
    for target in (reached := list(distances)):
        for source in problem.rules[target].sources if distances[target] < updates else ():
            if source not in distances:
                distances[source] = distances[target] + 1
                reached.append(source)
    return distances


def estimated_gates(problem: NetworkDefinition) -> int:
    """Roughly the size of `look_ahead`, which can be too large to build."""
    assert problem.expert is not None
    updates = problem.substeps * max(goal.horizon or max(HORIZONS) for goal in problem.expert.goals)
    total = 0
    for target, distance in _distances(problem, updates).items():
        rule = problem.rules[target]
        inputs = len(rule.sources) + len(rule.slots)
        total += (updates - distance) * (
            inputs**2 // 2 + 1 if isinstance(rule, ThresholdRule) else 2 * inputs
        )
    return total * len(problem.actions)


class _Dynamics:
    """`ExpectedDynamics` in symbols: each rule is applied to its regulators' levels as if independent."""

    def __init__(self, problem: NetworkDefinition, substeps: int, inert: bool) -> None:
        assert problem.expert is not None
        self.problem = problem
        self.substeps = substeps
        goals = problem.expert.goals
        self.circuit = circuit = Circuit(f"{problem.name}: the expert's look ahead")
        self._inertia = circuit.input(Kind.INERTIA) if inert else OFF
        flips = zip(problem.flip_probabilities(0.0).tolist(), noisy(problem), strict=True)
        self._noise = [
            circuit.input(Kind.NOISE) if shares else circuit.constant(own) for own, shares in flips
        ]
        self._held = {pair for condition in problem.conditions.values() for pair in condition.holds.items()}
        updates = substeps * max(goal.horizon or 0 for goal in goals)
        self._distance = _distances(problem, updates)
        self.start = LevelNodes(
            {component: circuit.state(component) for component in self._distance}, updates
        )

    def step(self, levels: LevelNodes, action: int | None) -> LevelNodes:
        nodes, left = levels
        circuit = self.circuit
        for left in range(levels.updates_left - 1, levels.updates_left - 1 - self.substeps, -1):
            nodes = {
                target: circuit.choose(
                    self._inertia, self.problem.rules[target].node(circuit, nodes.__getitem__), node
                )
                for target, node in nodes.items()
                if self._distance[target] <= left
            }
        return LevelNodes(
            {target: self._disturbed(target, node, action) for target, node in nodes.items()}, left
        )

    def _disturbed(self, component: int, level: int, action: int | None) -> int:
        """After the action's flip, the noise, the action's hold, and the condition's."""
        circuit = self.circuit
        taken = None if action is None else self.problem.actions[action]
        noise = self._noise[component]
        ends = noise, circuit.choose(noise, ON, OFF)
        level = OFF if component in self.problem.drivers else level
        level = circuit.choose(level, *(ends[::-1] if taken and component in taken.flip else ends))
        if taken and component in taken.holds:
            level = int(taken.holds[component])
        for value in (False, True):
            if (component, value) in self._held:
                level = circuit.choose(circuit.input(Kind.HELD, component, value), level, int(value))
        return level

    def cost(self, action: int) -> Terms:
        return ((-self.problem.actions[action].cost, ON),)

    def earn(self, total: Terms, weight: float, levels: LevelNodes, goal: Goal) -> Terms:
        for term in goal.reward:
            scale = float(term.table[np.abs(term.table).argmax()]) or 1.0
            entries = map(self.circuit.constant, (term.table / scale).tolist())
            node = self.circuit.table(entries, [levels.nodes[source] for source in term.sources])
            total += ((weight * scale, node),)
        return total


@lru_cache(16)
def look_ahead(problem: NetworkDefinition, substeps: int, inert: bool, relative: bool = False) -> Program:
    """Its outputs are Q[goal, action]. If `relative`, what every action earns alike is left out."""
    assert problem.expert is not None
    dynamics = _Dynamics(problem, substeps, inert)
    outputs = []
    for sums in action_values(dynamics, dynamics.start, problem.expert.goals, len(problem.actions)):
        totals = [OFF] * len(sums)
        for terms in zip(*sums, strict=True):
            if not relative or len(set(terms)) > 1:
                totals = [
                    dynamics.circuit.add_scaled(t, *term) for t, term in zip(totals, terms, strict=True)
                ]
        outputs += totals
    return dynamics.circuit.program(outputs)


def fixed_input(given: Input, holds: Mapping[int, bool]) -> float:
    """The value of an input that the condition settles."""
    return float(holds.get(given.index) == given.value if given.kind == Kind.HELD else given.value)


def expert_values(
    problem: NetworkDefinition,
    noise: float,
    timing: Timing,
    holds: Mapping[int, bool],
    states: NDArray[np.uint8],
    settings: Settings,
) -> Floats:
    """Q[goal and action, state, candidate], for states [state, component] and candidates' settings."""
    program = look_ahead(problem, timing.substeps, timing.inertia > 0)
    outputs = np.empty((len(program.outputs), len(states), len(settings)))
    size = max(1, AT_ONCE // (len(settings) * (1 + len(program.inputs))))
    for first in range(0, len(states), size):
        some = states[first : first + size]
        inputs = np.empty((len(program.inputs), len(some), len(settings)))
        for place, given in enumerate(program.inputs):
            if given.kind == Kind.STATE:
                inputs[place] = some[:, given.index, None]
            elif given.kind == Kind.SETTING:
                inputs[place] = settings[:, given.index] == given.value
            elif given.kind in (Kind.NOISE, Kind.INERTIA):
                inputs[place] = noise if given.kind == Kind.NOISE else timing.inertia
            else:
                inputs[place] = fixed_input(given, holds)
        cases = inputs.reshape(len(inputs), len(some) * len(settings))
        found = _walks.run_circuit(program.gates, program.outputs, cases)
        outputs[:, first : first + size] = found.reshape(len(outputs), len(some), -1)
    return outputs
