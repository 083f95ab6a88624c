"""A look-ahead expert's action values as a circuit, which simulations and both engines evaluate."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

import fasteeinfer._walks as _walks
from fasteeinfer.core import HORIZONS, Goal, Settings, action_values, stretches
from fasteeinfer.utils import Bytes, Floats

from .circuit import Circuit, Input, Kind, Program
from .definition import NetworkDefinition
from .dynamics import noisy
from .logic import OFF, ON
from .rules import ThresholdRule
from .timing import Timing

Terms = tuple[tuple[float, int], ...]  # a sum of weights times nodes


class LevelNodes(NamedTuple):
    nodes: dict[int, int]  # by component, for those that can still reach the reward
    updates_left: int


def estimated_gates(problem: NetworkDefinition) -> int:
    """Roughly the size of `look_ahead`, which can be too large to build."""
    updates = problem.substeps * max(goal.horizon or max(HORIZONS) for goal in problem.goals)
    total = 0
    for target, distance in problem.distances_to(problem.rewarded, updates).items():
        rule = problem.rules[target]
        inputs = len(rule.sources) + len(rule.slots)
        total += (updates - distance) * (
            inputs**2 // 2 + 1 if isinstance(rule, ThresholdRule) else 2 * inputs
        )
    return total * len(problem.actions)


class _Dynamics:
    """`ExpectedDynamics` in symbols: each rule is applied to its regulators' levels as if independent."""

    def __init__(self, problem: NetworkDefinition, substeps: int, inert: bool, on_paths: bool) -> None:
        self.problem = problem
        self.substeps = substeps
        self._on_paths = on_paths
        self.circuit = circuit = Circuit(f"{problem.name}: the expert's look ahead")
        self._inertia = circuit.input(Kind.INERTIA) if inert else OFF
        flips = zip(problem.flip_probabilities(0.0).tolist(), noisy(problem), strict=True)
        self._noise = [
            circuit.input(Kind.NOISE) if shares else circuit.constant(own) for own, shares in flips
        ]
        self._held = {pair for condition in problem.conditions.values() for pair in condition.holds.items()}
        updates = substeps * max(goal.horizon or 0 for goal in problem.goals)
        self._distance = problem.distances_to(problem.rewarded, updates)
        self.start = LevelNodes(
            {component: circuit.state(component) for component in self._distance}, updates
        )

    def step(self, levels: LevelNodes, action: int | None) -> LevelNodes:
        nodes, left = levels
        for _ in range(self.substeps):
            left -= 1
            nodes = {
                target: self.circuit.choose(self._inertia, self._output(target, nodes), node)
                for target, node in nodes.items()
                if self._distance[target] <= left
            }
        return LevelNodes(
            {target: self._disturbed(target, node, action) for target, node in nodes.items()}, left
        )

    def _output(self, target: int, nodes: dict[int, int]) -> int:
        if self._on_paths and nodes is self.start.nodes:
            return self.circuit.input(Kind.OUTPUT, target)
        return self.problem.rules[target].node(self.circuit, nodes.__getitem__)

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
        for value in (OFF, ON):
            if (component, value) in self._held:
                level = circuit.choose(circuit.input(Kind.HELD, component, value), level, value)
        return level

    def cost(self, action: int) -> Terms:
        return ((-self.problem.actions[action].cost, ON),)

    def earn(self, total: Terms, weight: float, levels: LevelNodes, goal: Goal) -> Terms:
        for term in goal.reward:
            scale = float(term.table[abs(term.table).argmax()]) or 1.0
            entries = map(self.circuit.constant, (term.table / scale).tolist())
            node = self.circuit.table(entries, [levels.nodes[source] for source in term.sources])
            total += ((weight * scale, node),)
        return total


@lru_cache(16)
def look_ahead(problem: NetworkDefinition, substeps: int, inert: bool, on_paths: bool = False) -> Program:
    """Its outputs are Q[goal, action].

    `on_paths`, the rules' first outputs are among its inputs, and what every action earns alike is left out.
    """
    dynamics = _Dynamics(problem, substeps, inert, on_paths)
    outputs = []
    for sums in action_values(dynamics, dynamics.start, problem.goals, len(problem.actions)):
        totals = [OFF] * len(sums)
        for terms in zip(*sums, strict=True):
            if not on_paths or len(set(terms)) > 1:
                totals = [
                    dynamics.circuit.add_scaled(t, *term) for t, term in zip(totals, terms, strict=True)
                ]
        outputs.append(totals)
    return dynamics.circuit.program(*outputs)


def fixed_input(given: Input, holds: Mapping[int, bool]) -> float:
    """The value of an input that the condition settles."""
    return float(holds.get(given.index) == given.value if given.kind == Kind.HELD else given.value)


def expert_values(
    problem: NetworkDefinition,
    noise: float,
    timing: Timing,
    holds: Mapping[int, bool],
    states: Bytes,
    settings: Settings,
) -> Floats:
    """Q[goal and action, state, candidate], for states [state, component] and candidates' settings."""
    program = look_ahead(problem, timing.substeps, timing.inertia > 0)
    outputs = np.empty((len(program.outputs), len(states), len(settings)))
    size = 2 + len(program.inputs) + len(program.gates)
    for rows in stretches(len(states), len(settings) * size):
        some = states[rows]
        places = np.empty((size, len(some), len(settings)))
        places[OFF] = 0
        places[ON] = 1
        for place, given in enumerate(program.inputs, 2):
            kind, index, value = given
            if kind == Kind.STATE:
                places[place] = some[:, index, None]
            elif kind == Kind.SETTING:
                places[place] = settings[:, index] == value
            elif kind in (Kind.NOISE, Kind.INERTIA):
                places[place] = noise if kind == Kind.NOISE else timing.inertia
            else:
                places[place] = fixed_input(given, holds)
        _walks.run_circuit(program.gates, places.reshape(size, -1))
        outputs[:, rows] = places[program.outputs]
    return outputs
