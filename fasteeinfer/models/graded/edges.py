"""A `[network]` table read as a graded network's edges: each is absent, or has a sign."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.space import Settings, Unknown
from fasteeinfer.models.boolean.schema import EdgeTable, NetworkTable
from fasteeinfer.models.boolean.wiring import EXPECTED_REGULATORS, SIGNS, Wiring
from fasteeinfer.utils.logspace import Floats

MOST_PRESENT = 0.25  # the prior probability of an opened edge, in a small network


@dataclass(frozen=True, eq=False)
class SignedEdges:
    """Arrays are [target, source]. A component's decay stands in for any edge to itself."""

    unknowns: tuple[Unknown, ...]
    places: tuple[NDArray[np.intp], NDArray[np.intp]]  # each unknown's target and source
    stated: Floats  # the weights that the problem gives, as known or as the truth
    present: Floats  # the prior probability
    positive: Floats  # of a positive sign, if it is present
    opened: NDArray[np.bool_]  # by `unknown`, with no prior of its own: its source's other edges inform it

    @classmethod
    def of(cls, table: NetworkTable, components: tuple[str, ...]) -> "SignedEdges":
        index, shape = {name: place for place, name in enumerate(components)}, (len(components),) * 2
        weights = {target: {s: _sign(w) for s, w in row.items()} for target, row in table.weights.items()}
        signed = table.model_copy(update={"edges": list(map(_signed, table.edges)), "weights": weights})
        if table.unknown is not None and table.sparsity is None:
            sources = len(getattr(table.unknown, "sources", None) or components)
            signed = signed.model_copy(update={"sparsity": min(EXPECTED_REGULATORS, MOST_PRESENT * sources)})
        listed = Wiring.from_table(signed, components).unknowns()
        unknowns = tuple(each for each in listed if each.kind == "edge" and each.source != each.target)
        stated, own_prior = np.zeros(shape), np.zeros(shape, bool)
        for target, row in table.weights.items():
            stated[index[target], [index[source] for source in row]] = list(row.values())
        for edge in table.edges:
            stated[index[edge.target], index[edge.source]] = edge.weight or 0
            own_prior[index[edge.target], index[edge.source]] = True
        for stated_prior in table.priors:
            own_prior[index[stated_prior.target], index[stated_prior.source]] = True
        stated[[index[name] for name in (*table.inputs, *table.drivers)]] = 0
        np.fill_diagonal(stated, 0)

        targets = np.array([index[str(each.target)] for each in unknowns], np.intp)
        places = targets, np.array([index[str(each.source)] for each in unknowns], np.intp)
        negative, _, positive = sign_priors(unknowns).T
        present, share, opened = (stated != 0) * 1.0, (np.sign(stated) + 1) / 2, np.zeros(shape, bool)
        present[places], opened[places] = np.minimum(negative + positive, 1), ~own_prior[places]
        share[places] = np.where(
            negative == positive, 0.5, positive / np.maximum(negative + positive, 1e-300)
        )
        return cls(unknowns, places, stated, present, share, opened)

    @cached_property
    def _setting_of(self) -> NDArray[np.int32]:
        settings = [
            [each.values.index(s) if s in each.values else 0 for s in SIGNS] for each in self.unknowns
        ]
        return np.array(settings, np.int32).reshape(-1, 3)

    def settings(self, signs: Floats) -> Settings:
        """From the unknowns' signs [..., unknown]."""
        return self._setting_of[np.arange(len(self.unknowns)), signs.astype(np.intp) + 1]

    def signs(self, settings: tuple[int, ...]) -> Floats:
        """Of one candidate."""
        signs = np.sign(self.stated)
        signs[self.places] = [
            each.values[setting] for each, setting in zip(self.unknowns, settings, strict=True)
        ]
        return signs


def sign_priors(unknowns: tuple[Unknown, ...]) -> Floats:
    """[unknown, sign from -1 to +1]."""
    priors = [dict(zip(each.values, each.prior, strict=True)) for each in unknowns]
    return np.array([[prior.get(sign, 0.0) for sign in SIGNS] for prior in priors]).reshape(-1, 3)


def _sign(weight: float) -> int:
    return (weight > 0) - (weight < 0)


def _signed(edge: EdgeTable) -> EdgeTable:
    return edge.model_copy(update={"weight": edge.weight and _sign(edge.weight)})
