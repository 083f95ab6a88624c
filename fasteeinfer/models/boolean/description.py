"""A Boolean problem as a reader sees it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from fasteeinfer.core import Data, Edge, Settings
from fasteeinfer.models.network_description import NetworkDescription
from fasteeinfer.utils import Block, Floats, counted, listed, shortened, table

from .definition import NetworkDefinition
from .rules import LogicRule
from .timing import PAPER


class BooleanDescription(NetworkDescription[NetworkDefinition]):
    has_attractors = True
    shading = "the more probable that the component is on"

    def structure(self) -> Iterator[Block]:
        problem = self.problem
        indices = sorted(range(len(problem.state_names)), key=lambda index: not problem.rules[index].unknowns)
        yield table(["component", "role", "given", "unknowns"], map(self._role, indices), left=3)
        yield from self.experiment()
        missing = problem.observation.left_out
        estimated = f"; to be estimated: {', '.join(missing)}" if missing else ""
        noise = " or ".join(f"{level:g}" for level in problem.noise_levels) or "to be estimated"
        yield f"Flip noise: {noise}. Measurements: {problem.observation.name}{estimated}."
        for timing in problem.timings:
            if timing != PAPER:
                yield f"Timing: {counted(timing.substeps, 'update')} a step, with inertia {timing.inertia:g}."

    def _role(self, index: int) -> list[str]:
        names = self.problem.components
        rule = self.problem.rules[index]
        if index in self.unregulated:
            return [names[index], "driver" if index in self.problem.drivers else "input", "", ""]
        given = [f"{names[source]} {weight:+g}" for source, weight in rule.known.items() if weight]
        if isinstance(rule, LogicRule):
            role = "logic rule"
            given = [shortened(formula, 120) for formula in rule.formulas] + given
        else:
            role = "threshold"
            if rule.bias:
                given.append(f"bias {rule.bias:+g}")
            if rule.keeps_at_tie:
                given.append("kept at a tie")
        return [names[index], role, listed(given), str(len(rule.unknowns))]

    def parameters(self) -> Iterator[Block]:
        model = self.problem.observation
        origin = "All their parameters were given."
        if any(mask.any() for mask in model.estimated.values()):
            origin = "Values marked * were estimated from these data."
        yield f"Readings follow the {model.name} model. {origin}"
        rows = (
            [f"{name} (no sign of two levels)" if name in model.flat else name]
            + [
                f"{row[index]:.3g}{'*' if model.estimated[key][index] else ''}"
                for key, row in model.values.items()
            ]
            for index, name in enumerate(self.problem.components)
        )
        yield table(["component", *model.values], rows)

    def given_edges(self, log_marginals: Sequence[Floats]) -> list[Edge]:
        """With those that come with a choice among logic rules."""
        names = self.problem.components
        unknowns = self.problem.unknowns
        edges = []
        choices = {
            u.target: np.exp(m) for u, m in zip(unknowns, log_marginals, strict=True) if u.kind == "rule"
        }
        for rule in self.problem.rules:
            if rule.target in self.unregulated:
                continue
            target = names[rule.target]
            given = {names[s]: weight for s, weight in rule.known.items()}
            formulas = rule.formulas if isinstance(rule, LogicRule) else ()
            holders = defaultdict(list)
            for index, formula in enumerate(formulas):
                for name in formula.names:
                    if given.get(name) != 0:  # a weight of 0 drops it
                        holders[name, formula.sign(name)].append(index)
            for (name, sign), indices in holders.items():
                share = None if len(indices) == len(formulas) else float(choices[target][indices].sum())
                edges.append(Edge(name, target, sign, share))
            named = {name for name, _ in holders}
            edges += [
                Edge(s, target, int(np.sign(w)), None) for s, w in given.items() if w and s not in named
            ]
        asked = {(unknown.source, unknown.target) for unknown in unknowns}
        return [edge for edge in edges if (edge.source, edge.target) not in asked]

    def differing_rules(self, settings: Settings) -> list[str]:
        return [
            self.problem.components[rule.target]
            for rule in self.problem.rules
            if rule.unknowns and rule.behaviours(settings).any()
        ]

    def flat(self, data: Data) -> Sequence[str]:
        return self.problem.observation.fit(data).flat
