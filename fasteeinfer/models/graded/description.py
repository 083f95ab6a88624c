"""A graded problem as a reader sees it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fasteeinfer.core import Edge
from fasteeinfer.models.network_description import NetworkDescription
from fasteeinfer.models.network_tables import NetworkTables
from fasteeinfer.utils import Block, Floats, listed

from .edges import SignedEdges


@dataclass(frozen=True)
class GradedDescription(NetworkDescription[NetworkTables]):
    edges: SignedEdges
    has_levels, shading = True, "the higher the component's level"

    def structure(self) -> Iterator[Block]:
        problem = self.problem
        yield f"A graded network, of {listed(problem.components)}."
        known = [f"{edge.source}->{edge.target} {edge.sign:+d}" for edge in self.given_edges(())]
        yield f"Unknown edges: {len(problem.unknowns):,}. Known edges: {listed(known) or 'none'}."
        for role, indices in (("Inputs", problem.inputs), ("Drivers", problem.drivers)):
            if indices:
                yield f"{role}: {listed([problem.components[index] for index in indices])}."
        yield from self.experiment()
        yield f"Measurements: {problem.observation.name}."

    def given_edges(self, log_marginals: Sequence[Floats]) -> list[Edge]:
        names, signs = self.problem.components, np.sign(self.edges.stated)
        signs[self.edges.places] = 0
        return [
            Edge(names[self.edges.sources[column]], names[target], int(signs[target, column]), None)
            for target, column in np.argwhere(signs).tolist()
        ]
