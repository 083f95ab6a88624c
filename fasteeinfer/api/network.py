"""A known network, with the methods that read and write the field's formats."""

from dataclasses import fields
from typing import TYPE_CHECKING, Self

from fasteeinfer.core import Names, holds_of
from fasteeinfer.models.boolean import network as model
from fasteeinfer.models.boolean.network import MAX_COMPONENTS
from fasteeinfer.utils import Filename

if TYPE_CHECKING:
    import pandas as pd


class Network(model.Network):
    """Components in state order, and their rules. One with no rule is an input: it keeps its value."""

    @classmethod
    def of(cls, network: model.Network) -> Self:
        return cls(**{field.name: getattr(network, field.name) for field in fields(network)})

    def attractors(
        self, *, off: Names = (), on: Names = (), basins: bool | None = None, most: int = 1000
    ) -> "pd.DataFrame":
        """kind, states, on, varying, basin, share: where the network ends up, with no noise.

        `states` spells each state as a 0 or 1 for each component. `basin` counts the states that lead there.

        Args:
            off: components to hold off throughout, as in a knock-out.
            on: components to hold on throughout.
            basins: go through every state for the fixed points and cycles, as is the default up to 26
                components. Otherwise they are the fixed points and minimal trap spaces, with * where free.
            most: how many to list. If there are more, it warns, and `attrs["complete"]` is False.
        """
        from fasteeinfer.explain.prediction import attractor_table
        from fasteeinfer.models.boolean.attractors import attractors_of

        basins = len(self.components) <= MAX_COMPONENTS if basins is None else basins
        found = attractors_of(self, holds_of(self.components, off, on), most, basins)
        return attractor_table(found, self.components)

    def save(self, path: Filename) -> None:
        """Writes `.bnet`, SBML-qual (`.sbml`, `.xml`) or a Cytoscape edge table (`.csv`, `.tsv`)."""
        from fasteeinfer.io.networks.network_file import save_network

        save_network(self, path)


def load_network(path: Filename, *, nodes: Filename | None = None, tie: str | None = None) -> Network:
    """Reads a `.bnet`, SBML-qual, BooleanNet, bioLQM, AEON, SIF or signed edge list file.

    For an edge list, `nodes` is a file of `name threshold` lines, and `tie` says whether a node whose
    regulators balance turns "off", as in equation (35), or should "keep" its state. Neet's pair of files,
    `NAME-edges.txt` and `NAME-nodes.txt`, is found from either. With a nodes file the default is "keep".
    """
    from fasteeinfer.io.networks import network_file

    return Network.of(network_file.load_network(path, nodes=nodes, tie=tie))
