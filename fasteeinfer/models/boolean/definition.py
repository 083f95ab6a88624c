"""A Boolean network with unknown parts, the experiment done on it, and how it was measured."""

import math
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Self, TypeVar

import numpy as np

from fasteeinfer.core import Candidate, Condition
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.models.network_tables import NetworkTables
from fasteeinfer.utils import AnyMapping, Floats, InputError, Ints, Strings

from .experiment import Action
from .network import Network
from .rules import LogicRule, RuleArrays, ThresholdRule
from .schema import NameIndex, NetworkTable, by_index, require_distinct, stated_values
from .timing import Timing, open_timings, stated_timings
from .wiring import Wiring

LONGEST_CASCADE = 30
Design = TypeVar("Design", Action, Condition)


class NetworkDefinition(NetworkTables):
    """A Boolean problem's tables, checked and built. `BooleanModel` adds what is computed from them."""

    kind = "boolean"
    timings: tuple[Timing, ...]

    def _build_network(self, table: NetworkTable) -> None:
        wiring = Wiring(table, self.components)
        self.inputs = wiring.inputs
        self.drivers = wiring.drivers
        self.ruleless = wiring.ruleless()
        chances = dict.fromkeys(table.drivers, 0.5) | table.prevalence
        self._driver_flips = by_index(chances | table.switching, self.components, "[network] drivers")
        self.unknowns = wiring.unknowns()
        self.rules = wiring.rules(self.unknowns)

        self.noise_levels = tuple(stated_values(table.noise))
        self.timings = stated_timings(table)
        self.open_timings = open_timings(table)
        initial = by_index(chances | table.initial, self.components, "[network] initial")
        self.initial = np.array([initial.get(index, 0.5) for index in range(self.n_components)])

    def require_boolean(self) -> None:
        """A problem that leaves its dynamics open may say what only a graded network can do."""
        for said in self.said_graded():
            raise InputError(f"{said}: it is for graded networks, and this one is Boolean")

    def _build_observation(self, table: AnyMapping) -> None:
        self._add_inhibitors()
        super()._build_observation(table)
        if self.inhibitors:  # they are never read, so any levels will do
            values = {name: column.copy() for name, column in self.observation.values.items()}
            for column in values.values():
                column[-len(self.inhibitors) :] = column[0]
            self.observation = replace(self.observation, values=values)

    def _add_inhibitors(self) -> None:
        """Each inhibited component gets an unmeasured input, which hides it from its targets.

        An inhibition is then a hold, which every engine, planner and simulator knows.
        """
        inhibited = dict.fromkeys(index for design in self._designs().values() for index in design.inhibit)
        self.inhibitors = {index: place for place, index in enumerate(inhibited, self.n_components)}
        lifted = dict.fromkeys(self.inhibitors.values(), False)
        self.actions = tuple(
            self.as_holds(replace(each, holds={**each.holds, **lifted})) for each in self.actions
        )
        self.conditions = {name: self.as_holds(condition) for name, condition in self.conditions.items()}
        if not inhibited:
            return
        names = tuple(f"{self.components[index]} inhibitor" for index in inhibited)
        self.components = NameIndex((*self.components, *names))
        require_distinct(self.components, "[network] components and their inhibitors")
        self.n_states = 1 << self.n_components
        self.rules = (
            *map(self._behind_inhibitors, self.rules),
            *(ThresholdRule(self.components, place, {place: 1}) for place in lifted),
        )
        self.inputs += tuple(lifted)
        self.initial = np.append(self.initial, np.zeros(len(names)))
        unmeasured = *self.data_settings.unmeasured, *names
        self.data_settings = self.data_settings.model_copy(update={"unmeasured": unmeasured})

    def _behind_inhibitors(self, rule: LogicRule | ThresholdRule) -> LogicRule | ThresholdRule:
        """A component that merely keeps its value is not its own target."""
        keeps = rule.target in self.unmodelled or (isinstance(rule, ThresholdRule) and rule.keeps_at_tie)
        hidden = set(rule.regulators).intersection(self.inhibitors) - ({rule.target} if keeps else set())
        return replace(rule, inhibitors={source: self.inhibitors[source] for source in hidden})

    def as_holds(self, design: Design) -> Design:
        """With its inhibitions, and its inputs of 0 and 1, among its holds."""
        switched = {index: bool(level) for index, level in design.inputs.items() if level in (0, 1)}
        inhibitors = {self.inhibitors[index]: True for index in design.inhibit}
        return replace(design, holds={**design.holds, **switched, **inhibitors})

    def able_to(self, condition: Condition) -> "NetworkDefinition":
        """With any inhibitors that this condition needs, after its own."""
        if condition.scale or set(condition.inputs.values()) - {0, 1}:
            raise InputError(f"{self.name} is Boolean, so it takes no `scale`, and only inputs of 0 or 1")
        if self.inhibitors.keys() >= set(condition.inhibit):
            return self
        return _with_inhibitors(self, condition.inhibit)

    @property
    def steps_to_steady(self) -> int:
        """Enough for a change to pass down a cascade of all the components, and ten more."""
        pace = min(timing.substeps * (1 - timing.inertia) for timing in self.timings)
        return math.ceil((min(len(self.state_names), LONGEST_CASCADE) + 10) / pace)

    @property
    def state_names(self) -> Strings:
        return self.components[: -len(self.inhibitors)] if self.inhibitors else self.components

    def shape_of(self, axes: Iterable[int]) -> Ints:
        """How many values each of these unknowns has."""
        return tuple(len(self.unknowns[axis].values) for axis in axes)

    def distances_to(self, targets: Iterable[int], most: float = math.inf) -> dict[int, int]:
        """The links from each component to the nearest of these, for those that can reach one in `most`."""
        distances = dict.fromkeys(targets, 0)
        for target in (reached := list(distances)):
            for source in self.rules[target].sources if distances[target] < most else ():
                if source not in distances:
                    distances[source] = distances[target] + 1
                    reached.append(source)
        return distances

    @property
    def rewarded(self) -> list[int]:
        """The components that the expert's rewards name, perhaps more than once."""
        return [source for goal in self.goals for term in goal.reward for source in term.sources]

    @property
    def unmodelled(self) -> set[int]:
        """The inputs, and the drivers of every kind."""
        return {*self.inputs, *self._driver_flips}

    @property
    def steady_inputs(self) -> list[int]:
        """Those that only an action can change."""
        return [
            index for index in self.inputs if index not in (*self._driver_flips, *self.inhibitors.values())
        ]

    @property
    def inertia(self) -> float:
        """The largest, if candidates differ; 0 if it is left out."""
        return max(timing.inertia for timing in self.timings)

    @property
    def substeps(self) -> int:
        """The most, if candidates differ; 1 if they are left out."""
        return max(timing.substeps for timing in self.timings)

    def flip_probabilities(self, level: float, inertia: float = 0.0) -> Floats:
        """Each component's noise. An input's is its `switching`, if it has one. A driver's is its chance of
        being on, or of switching if it persists.

        With inertia a second set follows, for the steps at which a component's rule asks for a change.
        """
        probabilities = np.full(self.n_components, level, float)
        for index in self.unmodelled:
            probabilities[index] = self._driver_flips.get(index, 0.0)
        if not inertia:
            return probabilities
        return np.append(probabilities, probabilities + inertia * (1 - 2 * probabilities))

    @cached_property
    def leaves_dynamics_open(self) -> bool:  # type: ignore[override]
        table = self._network_table
        stated = self.observation.values
        if "unknown" not in table or self._published or {"dynamics", "weights"} & table.keys():
            return False
        return not self._said_boolean() and bool(np.isnan([stated["baseline"], stated["shift"]]).all())

    @cached_property
    def rule_arrays(self) -> RuleArrays:
        return RuleArrays(self.rules, self.unknowns, self.max_in_degree)

    def network(self, candidate: Candidate = None) -> Network:
        """One candidate's network, the true one by default. Drivers have no rule, so they become inputs."""
        settings = self.settings(candidate)
        unmodelled = self.inputs + self.drivers
        rules = {
            self.components[rule.target]: rule.resolve(settings)
            for rule in self.rules
            if rule.target not in unmodelled
        }
        return Network(self.state_names, rules)

    @property
    def complete(self) -> bool:
        return bool(self.observation.complete and self.noise_levels)

    def with_parameters(self, network: Mapping[str, float], observation: Measurement | None = None) -> Self:
        """As `replace`, for numbers that are not unknowns, but sharing whatever has been built and listed."""
        twin = copy(self)
        timing = {key: value for key, value in network.items() if key != "noise"}
        twin._tables = self._tables | {"network": self._tables["network"] | network}
        twin._network_table = {**self._network_table, **network}
        twin.leaves_dynamics_open = False
        if observation is not None and observation is not self.observation:
            twin.observation = observation
            twin._tables["observation"] = observation.to_table()
        if "noise" in network:
            twin.noise_levels = (network["noise"],)
        if timing:
            twin.timings = tuple(each._replace(**timing) for each in self.timings)  # type: ignore[arg-type]
            twin.open_timings = ()
        rules_differ = self.drivers and twin.timings != self.timings  # see `Wiring.rule`
        return twin.replace() if rules_differ else twin


@lru_cache(16)
def _with_inhibitors(problem: NetworkDefinition, inhibited: Ints) -> NetworkDefinition:
    return problem.replace(conditions={"\0": {"inhibit": [problem.components[index] for index in inhibited]}})
