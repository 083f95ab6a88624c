"""A network of continuous levels with unknown edges, as searches, engines and explanations see it."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np

from fasteeinfer.core import Candidate, Data, Environment, Readings, Settings, Space, UnknownEdges
from fasteeinfer.models.boolean.model import LOG_SCALE
from fasteeinfer.models.boolean.network import Network
from fasteeinfer.models.boolean.rules import Threshold
from fasteeinfer.models.boolean.schema import NetworkTable, by_index, indices_of
from fasteeinfer.models.boolean.wiring import SIGNS
from fasteeinfer.models.network_tables import NetworkTables
from fasteeinfer.utils import AnyDict, AnyMapping, Floats, InputError, Integers, Strings, TooLargeError, log

from .description import GradedDescription
from .edges import SignedEdges
from .environment import GradedEnvironment, standard_dynamics
from .scale import Scale, are_abundances, column_means

MOST_FOLLOWED = 1000  # components: a larger network is a genome
MOST_MADE = 100_000  # unknowns: any more are made only when they are asked for


class GradedModel(NetworkTables):
    kind = "graded"
    by_component = True

    def __init__(self, /, **tables: Any) -> None:
        super().__init__(**tables)
        if said := self._said_boolean():
            raise InputError(f"{said[0]} is for Boolean networks, and this one is graded")
        self.pushes = {index: action.push for index, action in enumerate(self.actions) if action.push}

    def _spell_out(self, published: Network, table: AnyMapping) -> AnyDict:
        """Only the signs of a published network's edges are taken."""
        rules = {
            name: Threshold(
                rule.weights if isinstance(rule, Threshold) else {s: rule.sign(s) for s in rule.names}
            )
            for name, rule in published.rules.items()
        }
        return Network(published.components, rules).beneath(table)

    def _build_network(self, table: NetworkTable) -> None:
        self.edges = SignedEdges(table, self.components)
        is_lazy = len(self.edges) > MOST_MADE and len(self.components) > MOST_FOLLOWED
        self.unknowns = self.edges if is_lazy else tuple(self.edges)  # type: ignore[assignment]
        self.inputs = indices_of(table.inputs, self.components, "[network] inputs")
        self.drivers = indices_of(table.drivers, self.components, "[network] drivers")
        self.stated_initial = by_index(table.initial, self.components, "[network] initial")
        self.initial = np.array(
            [self.stated_initial.get(index, 0.5) for index in range(len(self.components))]
        )

    @cached_property
    def is_genome(self) -> bool:
        """Whether its targets are regressed on the regulators' activities, and not followed with them."""
        return len(self.components) > MOST_FOLLOWED or (self.expert is None and self.edges.has_regulons)

    def _count_candidates(self) -> int:
        """Beyond MOST_MADE, to 15 digits: all of them would take minutes."""
        if isinstance(self.unknowns, tuple):
            return super()._count_candidates()
        bits, fraction = divmod(len(self.edges) * np.log2(3), 1)
        return int(2 ** (52 + fraction)) << int(bits) - 52

    def unknown_edges(self, log_marginals: Sequence[Floats]) -> UnknownEdges:
        if not isinstance(log_marginals, np.ndarray):
            return super().unknown_edges(log_marginals)
        chances = np.exp(log_marginals)
        signs = self.edges.signs_of_listed
        chances[: len(signs)] = (chances[: len(signs), :, None] * (signs[..., None] == SIGNS)).sum(1)
        names = np.array(self.components, object)
        targets, columns = self.edges.places
        return UnknownEdges(
            np.arange(len(chances)), names[self.edges.sources][columns], names[targets], chances
        )

    @property
    def description(self) -> GradedDescription:
        return GradedDescription(self, self.edges)

    @property
    def takes_uneven_times(self) -> bool:
        return True

    def check_data(self, data: Data) -> None:
        super().check_data(data)
        if data.labels is not None and (data.labels >= 0).any():
            raise InputError(
                f"{data.source} gives known states of 0 and 1, which a graded network does not have"
            )

    def adapted_to(self, data: Data, literal: bool = False) -> tuple[Self, Strings]:
        if self._tables.get("observation") or not are_abundances(data, self.inputs):
            return self, ()
        return self.replace(observation={"model": "lognormal"}), (LOG_SCALE,)

    def log_prior(self, settings: Settings) -> Floats:
        """With the edges taken one by one, and so without the prior's liking for hubs."""
        priors = self.edges.by_setting(self.edges.priors())
        return log(priors)[np.arange(len(priors)), settings].sum(1)

    def behaviours(self, settings: Settings) -> Integers:
        return settings

    @property
    def state_names(self) -> Strings:
        return self.components

    @property
    def screened(self) -> Iterable[int]:
        return self.edges.sources.tolist() if self.is_genome else super().screened

    def network(self, candidate: Candidate = None) -> Network:
        """One candidate's signed edges, the true one's by default. What has none is listed as an input."""
        weights = self.edges.signs(self.settings(candidate))
        sources = [self.components[source] for source in self.edges.sources]
        rules = {
            name: Threshold({sources[column]: int(row[column]) for column in np.flatnonzero(row)})
            for name, row in zip(self.components, weights, strict=True)
            if row.any()
        }
        return Network(self.components, rules)

    def environment(self, settings: Sequence[int], condition: str | None) -> Environment:
        sizes = np.where(self.edges.stated == 0, 1, np.abs(self.edges.stated))
        weights = sizes * self.edges.signs(settings)
        dynamics = standard_dynamics(self, weights, self.edges.sources)
        return GradedEnvironment(self, dynamics, condition)

    def log_odds(self, readings: Readings) -> Floats:
        """As if the high and low levels were one standard deviation from the mean."""
        levels = Scale.stated(self.observation).levels(readings)
        levels -= column_means(levels)
        return 4 * levels / np.sqrt(column_means(levels**2) + 1e-300)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TooLargeError(
            f"{self.name} is a graded network, whose candidates and states cannot be listed: use `infer`, or "
            'set [network] dynamics = "boolean"'
        )

    @property
    def space(self) -> Space:
        self._refuse()

    distances = labels_of = forecast = _refuse
