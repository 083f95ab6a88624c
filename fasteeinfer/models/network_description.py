"""What Boolean and graded problems tell a reader alike: what was done to the network."""

from collections.abc import Iterator
from typing import TypeVar

from fasteeinfer.core import Condition, Description, Settling
from fasteeinfer.utils import Block, Ints, counted, listed, table

from .boolean.experiment import Action
from .network_tables import NetworkTables

N = TypeVar("N", bound=NetworkTables, covariant=True)


class NetworkDescription(Description[N]):
    is_network = True

    def experiment(self) -> Iterator[Block]:
        problem = self.problem
        if problem.settle:
            yield f"Each trajectory {_settles(problem.settle)} before its first row."
        if problem.has_actions:
            rows = ([a.name, self._does(a) or "nothing", f"{a.cost:g}"] for a in problem.actions)
            yield table(["action", "does", "cost"], rows, left=2)
        if problem.conditions:
            rows = ([name, self.design(condition)] for name, condition in problem.conditions.items())
            yield table(["condition", "does"], rows, left=2)

    def _does(self, action: Action) -> str:
        parts = [self._effect(action, action.flip)]
        if push := action.push:
            names = listed([self.problem.components[index] for index in push.targets or ()])
            how = ", differently in each trajectory" if push.per_trajectory else ""
            parts.append(f"pushes {names or 'components that are to be inferred'}{how}")
        return "; ".join(filter(None, parts))

    def _effect(self, design: Action | Condition, flips: Ints = ()) -> str:
        names = self.problem.components
        parts = [f"flips {names[index]}" for index in flips]
        said_below = {*self.problem.inhibitors.values(), *design.inputs}
        for index, on in design.holds.items():
            if index not in said_below:
                parts.append(f"holds {names[index]} {'on' if on else 'off'}")
        for index, factor in design.scale.items():
            parts.append(
                f"scales {names[index]} by {'an unknown factor' if factor is None else f'{factor:g}'}"
            )
        parts += [f"inhibits {names[index]}" for index in design.inhibit]
        parts += [f"sets {names[index]} to {level:g}" for index, level in design.inputs.items()]
        return listed(parts)

    def design(self, condition: Condition) -> str:
        parts = [self._effect(condition)]
        for index, value in condition.initial.items():
            how = "at" if self.has_levels and index in self.problem.inputs else "on with chance"
            parts.append(f"{self.problem.components[index]} starts {how} {value:g}")
        parts += [f"{action} at time {time:g}" for time, action in condition.schedule.items()]
        if condition.settle is not None:
            parts.append(_settles(condition.settle))
        return listed(list(filter(None, parts))) or "nothing"

    @property
    def unregulated(self) -> Ints:
        return self.problem.inputs + self.problem.drivers

    @property
    def idle_actions(self) -> list[int]:
        return [index for index, action in enumerate(self.problem.actions) if not self._does(action)]


def _settles(steps: Settling) -> str:
    return "settles to a steady state" if steps == "steady" else f"settles for {counted(steps, 'step')}"
