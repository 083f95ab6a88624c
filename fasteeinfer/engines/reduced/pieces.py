"""A part of a network that can be scored alone, as a problem for the exact engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.data import Data, Readings
from fasteeinfer.core.expert import Expert
from fasteeinfer.models.boolean.circuit import Circuit, NodeOf, Program
from fasteeinfer.models.boolean.decision_diagram import OFF
from fasteeinfer.models.boolean.dynamics import shared_axes
from fasteeinfer.models.boolean.lookahead import evaluate
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.models.boolean.parts import RewardTerm
from fasteeinfer.models.boolean.rules import LogicRule, ThresholdRule
from fasteeinfer.utils.logspace import Floats

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class RestrictedRule:
    """A rule of the whole network, with the constant regulators filled in and the others renumbered."""

    whole: LogicRule | ThresholdRule  # its slots name the piece's unknowns
    places: Mapping[int, int]  # of the whole network's components in the piece
    constants: Mapping[int, bool]

    @cached_property
    def sources(self) -> tuple[int, ...]:
        return tuple(self.places[source] for source in self.whole.sources if source in self.places)

    @property
    def unknowns(self) -> tuple[int, ...]:
        return self.whole.unknowns

    def node(self, circuit: Circuit, levels: NodeOf) -> int:
        def level(source: int) -> int:
            return (
                levels(self.places[source]) if source in self.places else int(self.constants.get(source, OFF))
            )

        return circuit.rule(self.whole, level)

    @cached_property
    def _program(self) -> Program:
        circuit = Circuit(f"The rule for {self.whole.components[self.whole.target]}")
        return circuit.program([self.node(circuit, lambda source: circuit.state(self.sources.index(source)))])

    def tables(self, settings: NDArray[np.integer]) -> NDArray[np.uint8]:
        count = len(self.sources)
        wide = np.zeros((len(settings), 1 + max(self.unknowns, default=0)), np.int32)
        wide[:, self.unknowns] = settings
        states = (np.arange(1 << count)[:, None] >> np.arange(count)[::-1] & 1).astype(np.uint8)
        return np.ascontiguousarray(evaluate(self._program, states, wide)[0].T, np.uint8)


class Piece(BooleanModel):
    """It reads the whole network's data. `axes` are its unknowns' places among the whole problem's."""

    def __init__(
        self,
        whole: BooleanModel,
        members: Sequence[int],
        constants: Mapping[int, bool],
        expert: Expert | None,
    ) -> None:
        self.whole, self.members, self._constants = whole, list(members), constants
        places = {member: place for place, member in enumerate(members)}
        self.axes = sorted(
            {axis for member in members for axis in whole.rules[member].unknowns} | {*shared_axes(whole)}
        )
        self.name, self.components = whole.name, tuple(whole.components[member] for member in members)
        self.unknowns, self.n_states = tuple(whole.unknowns[axis] for axis in self.axes), 1 << len(members)
        self.n_candidates = int(np.prod([len(unknown.values) for unknown in self.unknowns], dtype=object))
        self.max_in_degree, self.noise_levels = whole.max_in_degree, whole.noise_levels
        self.timings, self.open_timings, self.initial = whole.timings, (), whole.initial[self.members]
        self.observation, self.data_settings = whole.observation, whole.data_settings
        self.action_names, self.has_actions = whole.action_names, whole.has_actions

        def among(components: Sequence[int]) -> tuple[int, ...]:
            return tuple(places[component] for component in components if component in places)

        def keyed(values: Mapping[int, T]) -> dict[int, T]:
            return {places[component]: value for component, value in values.items() if component in places}

        self.inputs, self.drivers = among(whole.inputs), among(whole.drivers)
        self._driver_flips = keyed(whole._driver_flips)
        self.actions = tuple(replace(a, flip=among(a.flip), holds=keyed(a.holds)) for a in whole.actions)
        self.conditions = {
            name: replace(condition, holds=keyed(condition.holds), initial=keyed(condition.initial))
            for name, condition in whole.conditions.items()
        }
        rules = (whole.rules[member] for member in members)
        renumbered = (
            replace(
                rule, slots=tuple(replace(slot, unknown=self.axes.index(slot.unknown)) for slot in rule.slots)
            )
            for rule in rules
        )
        self.rules = tuple(RestrictedRule(rule, places, constants) for rule in renumbered)  # type: ignore[misc]
        self.expert = expert and replace(
            expert,
            goals=tuple(
                replace(
                    goal, reward=tuple(RewardTerm(among(term.sources), term.table) for term in goal.reward)
                )
                for goal in expert.goals
            ),
        )

    def behind(self, paths: Mapping[int, NDArray[np.bool_]]) -> "Piece":
        """With the regulators whose values are known in every row filled in, row by row."""
        read = sorted(
            paths.keys() & {source for member in self.members for source in self.whole.rules[member].sources}
        )
        if read:
            patterns, self.variant_after = np.unique(
                [paths[source] for source in read], axis=1, return_inverse=True
            )
            filled_in = (
                {**self._constants, **dict(zip(read, pattern, strict=True))}
                for pattern in patterns.T.tolist()
            )
            self.variants = [Piece(self.whole, self.members, constants, None) for constants in filled_in]
        return self

    def check_data(self, data: Data) -> None:
        self.whole.check_data(data)

    def log_densities(self, readings: Readings) -> Floats:
        return np.ascontiguousarray(self.whole.log_densities(readings)[:, self.members])

    def log_odds(self, readings: Readings) -> Floats:
        return self.whole.log_odds(readings)
