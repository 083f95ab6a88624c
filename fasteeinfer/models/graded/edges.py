"""A `[network]` table read as a graded network's edges: each is absent, or has a sign."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fasteeinfer.core import Settings, Unknown
from fasteeinfer.models.boolean.schema import EdgeTable, NetworkTable, index_of, indices_of, require_distinct
from fasteeinfer.models.boolean.wiring import EXPECTED_REGULATORS, SIGNS, Wiring
from fasteeinfer.utils import Floats, Indices, InputError, Strings, TooLargeError

MOST_PRESENT = 0.25  # the prior probability of an opened edge, in a small network
MOST_PAIRS = 30_000 * 1_200  # of components and regulators
LEAST_TARGETS, TARGETS_A_REGULATOR = 300, 4  # that regulate nothing, for a network to have regulons
STATED_A_REGULATOR = 2
WRONG_SIGN = 0.02  # a guess, small enough that only clear data overrule a sign


class SignedEdges(Sequence[Unknown]):
    """The unknown edges, each made only when it is asked for.

    Arrays are [target, place in `sources`]. A component's decay stands in for any edge to itself.
    """

    def __init__(self, table: NetworkTable, components: Strings) -> None:
        self._components = components
        self._has_truth = set(table.weights)
        self._unmodelled = dict.fromkeys(table.inputs, "an input")
        self._unmodelled |= dict.fromkeys(table.drivers, "a driver")
        closed = {"edges": list(map(_signed, table.edges)), "unknown": None, "priors": [], "sparsity": None}
        listed = Wiring(table.model_copy(update=closed), components).unknowns()
        self._listed = [each for each in listed if each.kind == "edge" and each.source != each.target]

        targets, sources = self._open_ends(table)
        named = {edge.source for edge in table.edges}.union(*table.weights.values())
        if table.unknown is None:
            named.update(row.source for row in table.priors)
        self.sources = np.union1d(sources, indices_of(named, components, "[network]")).astype(np.intp)
        shape = len(components), len(self.sources)
        if shape[0] * shape[1] > MOST_PAIRS:
            raise TooLargeError(
                f"[network]: {shape[0]:,} components with {shape[1]:,} possible regulators pass the limit of "
                f'{MOST_PAIRS:,} pairs; list the regulators, as unknown = {{ sources = "tfs.txt" }}'
            )
        self.column_of = np.full(len(components), -1)
        self.column_of[self.sources] = np.arange(len(self.sources))
        self.stated = np.zeros(shape, np.float32)  # the weights that the problem gives, known or as the truth
        self.present = np.zeros(shape)  # the prior probability
        self.positive = np.full(shape, 0.5, np.float32)  # of a positive sign, if it is present
        self.opened = np.zeros(shape, bool)  # with no prior of its own: its source's other edges inform it
        self.share = _open_share(table, len(sources))
        self._state_weights(table)
        self._open(table, targets, self.column_of[sources])

    def _open_ends(self, table: NetworkTable) -> tuple[Indices, Indices]:
        """The targets and the sources that `unknown` opens."""
        if table.unknown is None:
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        targets = getattr(table.unknown, "targets", None)
        if targets is None:
            targets = [name for name in self._components if name not in self._unmodelled]
        require_distinct(targets, "[network] unknown.targets")
        sources = getattr(table.unknown, "sources", None) or self._components
        return (
            np.array([self._target(name, "[network] unknown.targets") for name in targets], np.intp),
            np.array(indices_of(sources, self._components, "[network] unknown.sources"), np.intp),
        )

    def _target(self, name: str, where: str) -> int:
        if name in self._unmodelled:
            raise InputError(f"{where}: {name} is {self._unmodelled[name]}, so nothing can regulate it")
        return index_of(name, self._components, where)

    def _place(self, source: Any, target: Any) -> tuple[int, int]:
        return self._components.index(target), self.column_of[self._components.index(source)]

    def _state_weights(self, table: NetworkTable) -> None:
        weights = {(s, target): w for target, row in table.weights.items() for s, w in row.items()}
        weights |= {(edge.source, edge.target): edge.weight or 0 for edge in table.edges}
        for (source, target), weight in weights.items():
            if weight and source != target and target not in self._unmodelled:
                place = self._place(source, target)
                self.stated[place] = weight
                self.present[place] = 1
                self.positive[place] = weight > 0

    def _open(self, table: NetworkTable, targets: Indices, columns: Indices) -> None:
        """Sets `places`, each unknown's target and column: those listed, those opened, other priors."""
        self.opened[np.ix_(targets, columns)] = True
        self.opened[self.sources, np.arange(len(self.sources))] = False
        for edge in table.edges:
            self.opened[self._place(edge.source, edge.target)] = False
        self.present[self.opened] = self.share
        self.positive[self.opened] = 0.5
        grid = self.opened[np.ix_(targets, columns)]
        ends = [
            np.broadcast_to(each.astype(np.int32), grid.shape)[grid] for each in (targets[:, None], columns)
        ]

        listed = [self._place(each.source, each.target) for each in self._listed]
        for place, each in zip(listed, self._listed, strict=True):
            prior = dict(zip(each.values, each.prior, strict=True))
            present = prior.get(-1, 0) + prior.get(1, 0)
            self.present[place] = min(present, 1)
            self.positive[place] = prior.get(1, 0) / present if present else 0.5

        require_distinct((f"{row.source}->{row.target}" for row in table.priors), "[network] priors")
        overruled = {(edge.source, edge.target) for edge in table.edges}
        added = []
        is_row = np.zeros_like(self.opened)
        for row in table.priors:
            source = index_of(row.source, self._components, "[network] priors")
            place = self._target(row.target, "[network] priors"), self.column_of[source]
            if (
                table.unknown is None
                and row.source != row.target
                and (row.source, row.target) not in overruled
            ):
                added.append(place)
            elif place[1] < 0 or not self.opened[place]:
                continue
            self.present[place] = row.probability
            self.positive[place] = (1 + row.sign) / 2
            self.opened[place] = False
            is_row[place] = row.probability < 1
        if self.has_regulons:  # among thousands of stated signs, some are wrong
            np.clip(self.positive, WRONG_SIGN, 1 - WRONG_SIGN, out=self.positive, where=is_row)
        first, last = (np.array(each, np.int32).reshape(-1, 2).T for each in (listed, added))
        self.places = tuple(np.hstack([first, ends, last]))

    @property
    def has_regulons(self) -> bool:
        """Whether a few regulators have many targets, and enough are stated to show the activities."""
        components, regulators = self.present.shape
        stated = np.count_nonzero(self.present[~self.opened])
        is_shallow = components - regulators >= max(LEAST_TARGETS, TARGETS_A_REGULATOR * regulators)
        return bool(is_shallow and stated >= STATED_A_REGULATOR * regulators > 0)

    def __len__(self) -> int:
        return len(self.places[0])

    def __getitem__(self, index: Any) -> Any:
        if 0 <= index < len(self._listed):
            return self._listed[index]
        place = self.places[0][index], self.places[1][index]
        source = self._components[self.sources[place[1]]]
        target = self._components[place[0]]
        truth = SIGNS.index(np.sign(self.stated[place])) if target in self._has_truth else None
        present = float(self.present[place])
        positive = present * float(self.positive[place])
        prior = present - positive, 1 - present, positive
        return Unknown("edge", f"{source}->{target}", SIGNS, prior, truth, source, target)

    def priors(self) -> Floats:
        """[unknown, sign from -1 to +1]."""
        present = self.present[self.places]
        positive = present * self.positive[self.places]
        return np.stack([present - positive, 1 - present, positive], -1)

    @cached_property
    def signs_of_listed(self) -> Indices:
        """[unknown, setting], for the first unknowns; 2 pads. The others have the signs in order."""
        return np.array([(*each.values, 2, 2)[:3] for each in self._listed], np.intp).reshape(-1, 3)

    def by_setting(self, by_sign: Floats) -> Floats:
        """In place, from chances [unknown, sign from -1 to +1]."""
        listed = by_sign[: len(self._listed)]
        listed[:] = np.take_along_axis(np.pad(listed, [(0, 0), (0, 1)]), self.signs_of_listed + 1, 1)
        return by_sign

    def settings(self, signs: Floats) -> Settings:
        """From the unknowns' signs [..., unknown]."""
        settings: Any = signs.astype(np.int8) + 1
        count = len(self.signs_of_listed)
        settings[..., :count] = (signs[..., :count, None] == self.signs_of_listed).argmax(-1)
        return settings

    def signs(self, settings: Sequence[int]) -> Floats:
        """Of one candidate, [target, place in `sources`]."""
        chosen = np.array(settings, np.int8) - 1
        count = len(self.signs_of_listed)
        chosen[:count] = self.signs_of_listed[np.arange(count), chosen[:count] + 1]
        signs = np.sign(self.stated)
        signs[self.places] = chosen
        return signs


def _open_share(table: NetworkTable, sources: int) -> float:
    """The prior probability of an edge that `unknown` opens."""
    if table.sparsity is None:
        return min(EXPECTED_REGULATORS / max(sources, 1), MOST_PRESENT)
    if not sources:
        raise InputError("[network] sparsity: it applies only to the edges that `unknown` opens")
    if table.sparsity >= sources:
        raise InputError(
            f"[network] sparsity: a target must expect fewer regulators than the {sources} there are"
        )
    return table.sparsity / sources


def _signed(edge: EdgeTable) -> EdgeTable:
    return edge.model_copy(update={"weight": edge.weight and int(np.sign(edge.weight))})
