"""Reducing a large network to independent pieces. It starts at `reduce_job`."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, TypeVar, cast

import numpy as np

from fasteeinfer.core import UNRECORDED, Condition, Data, Expert, Job, Method, Readings
from fasteeinfer.core.immutable import immutable
from fasteeinfer.models.boolean.circuit import Circuit, Kind, NodeOf
from fasteeinfer.models.boolean.dynamics import FLIPS, HOLDS, Interventions, initial_chances, shared_axes
from fasteeinfer.models.boolean.experiment import RewardTerm
from fasteeinfer.models.boolean.logic import OFF
from fasteeinfer.models.boolean.model import MAX_OPTIONS, BooleanModel, require_network
from fasteeinfer.models.boolean.network import MAX_COMPONENTS
from fasteeinfer.models.boolean.rules import LogicRule, Rule, ThresholdRule
from fasteeinfer.utils import Floats, Int32s, Ints, Mask, TooLargeError, log

# The values that the design and the data leave in no doubt, of the components that follow no rule.


def known_paths(
    problem: BooleanModel, data: Data, densities: Floats, components: list[int]
) -> tuple[dict[int, Mask], float]:
    """Those of these inputs and drivers that are known in every row; and their paths' log probability."""
    done = Interventions(problem, data)
    effect = done.effect[:, components]
    is_open = np.ptp(done.effects[..., components], 1)[done.design[done.is_unrecorded]].any(0)

    # The chance of being on is `miss` where the last value, if it lasts, and the action ask for off.
    miss = np.where(effect & HOLDS, 0.0, problem.flip_probabilities(0.0)[components])
    is_first = done.is_first
    miss[is_first] = done.initial[:, components][done.design[is_first]]
    lasts = ~np.isin(components, problem.drivers) & (effect & HOLDS == 0) & ~is_first[:, None]
    inverts = effect & FLIPS > 0
    densities = densities[:, components]
    ruled_out = densities == -np.inf
    values = np.zeros(miss.shape, bool)
    on = np.empty_like(miss)
    for row in range(len(data)):
        on[row] = chance = abs((values[row - 1] & lasts[row] ^ inverts[row]) - miss[row])
        is_sure = (chance == 0) | (chance == 1)
        values[row] = np.where(is_sure, chance == 1, ruled_out[row, :, 0])
        is_open |= ~is_sure & ~ruled_out[row].any(1)
        if is_open.all():
            return {}, 0.0
    steps = np.where(values, log(on) + densities[..., 1], log(1 - on) + densities[..., 0])
    paths = {component: values[:, place] for place, component in enumerate(components) if not is_open[place]}
    return paths, float(steps[:, ~is_open].sum())


# A part of a network that can be scored alone, as a problem for the exact engine.

T = TypeVar("T")


@immutable
class RestrictedRule(Rule):
    """A rule of the whole network, with the constant regulators filled in and the others renumbered."""

    whole: LogicRule | ThresholdRule  # its slots name the piece's unknowns
    places: Mapping[int, int]  # of the whole network's components in the piece
    constants: Mapping[int, bool]

    @cached_property
    def sources(self) -> Ints:
        return tuple(self.places[source] for source in self.whole.sources if source in self.places)

    @property
    def unknowns(self) -> Ints:
        return self.whole.unknowns

    def node(self, circuit: Circuit, levels: NodeOf) -> int:
        def level(source: int) -> int:
            if source in self.places:
                return levels(self.places[source])
            return int(self.constants.get(source, OFF))

        return self.whole.node(circuit, level)


class Piece(BooleanModel):
    """It reads the whole network's data. `axes` are its unknowns' places among the whole problem's."""

    def __init__(
        self, whole: BooleanModel, members: list[int], constants: dict[int, bool], expert: Expert | None
    ) -> None:
        self.whole = whole
        self.members = members
        self._constants = constants
        places = {member: place for place, member in enumerate(members)}
        rules = [whole.rules[member] for member in members]
        self.axes = sorted({axis for rule in rules for axis in rule.unknowns}.union(shared_axes(whole)))
        self.name = whole.name
        self.components = tuple(whole.components[member] for member in members)
        self.unknowns = tuple(whole.unknowns[axis] for axis in self.axes)
        self.n_states = 1 << len(members)
        self.n_candidates = self._count_candidates()
        self.max_in_degree = whole.max_in_degree
        self.noise_levels = whole.noise_levels
        self.timings = whole.timings
        self.open_timings = ()
        self.initial = whole.initial[members]
        self.observation = whole.observation
        self.data_settings = whole.data_settings
        self.action_names = whole.action_names
        self.has_actions = whole.has_actions

        def among(components: Sequence[int]) -> Ints:
            return tuple(places[component] for component in components if component in places)

        def keyed(values: Mapping[int, T]) -> dict[int, T]:
            return {places[component]: value for component, value in values.items() if component in places}

        self.inputs = among(whole.inputs)
        self.drivers = among(whole.drivers)
        self._driver_flips = keyed(whole._driver_flips)
        self.actions = tuple(replace(a, flip=among(a.flip), holds=keyed(a.holds)) for a in whole.actions)
        self.conditions = {
            name: replace(condition, holds=keyed(condition.holds), initial=keyed(condition.initial))
            for name, condition in whole.conditions.items()
        }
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

    def behind(self, paths: Mapping[int, Mask]) -> "Piece":
        """With the regulators whose values are known in every row filled in, row by row."""
        read = sorted(
            paths.keys() & {source for member in self.members for source in self.whole.rules[member].sources}
        )
        if read:
            patterns, self.variant_after = np.unique(
                [paths[source] for source in read], axis=1, return_inverse=True
            )
            self.variants = [
                Piece(self.whole, self.members, self._constants | dict(zip(read, pattern, strict=True)), None)
                for pattern in patterns.T.tolist()
            ]
        return self

    def check_data(self, data: Data) -> None:
        self.whole.check_data(data)

    def log_densities(self, readings: Readings) -> Floats:
        return np.ascontiguousarray(self.whole.log_densities(readings)[:, self.members])

    def log_odds(self, readings: Readings) -> Floats:
        return self.whole.log_odds(readings)


# Splits a job into independent pieces, with no approximation.
# Components whose value is known throughout a trajectory become constants of the rules that read them, and
# inputs and drivers that are known in every row are filled in row by row. Components that can reach no
# reading and no reward are dropped. What is left falls into its connected parts.

Constants = Mapping[int, bool]


class Reduction(NamedTuple):
    jobs: list[Job]  # each of a `Piece`; one that holds an expert comes first
    log_constant: float  # what the components that are in no piece add to every log-likelihood

    @property
    def pieces(self) -> list[Piece]:
        return [cast(Piece, job.problem) for job in self.jobs]


@lru_cache(1)
def reduce_job(job: Job) -> Reduction:
    """Refuses a job in which a piece would be too large for the exact engine."""
    problem = require_network(job.problem)
    if any(math.prod(problem.shape_of(rule.unknowns)) > MAX_OPTIONS for rule in problem.rules):
        raise too_connected(problem)
    data = job.data
    expert = None if job.method.likelihood == "conventional" else problem.expert
    rewarded = set(problem.rewarded if expert else ())
    densities = problem.log_densities(data.readings)
    cuts = data.starts[1:-1]
    by_trajectory = np.split(densities, cuts)
    conditions = [problem.condition(name) for name in data.conditions or [None] * len(by_trajectory)]
    # If an expert planned it, actions that were not taken matter too.
    taken = np.split(np.full(len(data), UNRECORDED) if expert else data.actions, cuts)
    known = list(map(partial(_constants, problem), conditions, taken, by_trajectory))
    if expert:  # an experimenter's trajectories are scored together
        common = {
            c: on for c, on in known[0].items() if c not in rewarded and all(k.get(c) == on for k in known)
        }
        known = [common] * len(known)
    acted_on = {c for action in problem.actions for c in (*action.flip, *action.holds)}
    groups = defaultdict(list)
    for index, constants in enumerate(known):
        groups[tuple(sorted(constants.items()))].append(index)
    jobs = list[Job]()
    log_constant = 0.0
    for pairs, indices in groups.items():
        constants = dict(pairs)
        some = data.select(indices) if len(groups) > 1 else data
        own = np.concatenate([by_trajectory[index] for index in indices])
        paths = dict[int, Mask]()
        if not expert and (unmodelled := sorted(problem.unmodelled - constants.keys())):
            paths, log_paths = known_paths(problem, some, own, unmodelled)
            log_constant += log_paths
        read = {*np.flatnonzero((own[..., 0] != own[..., 1]).any(0)).tolist(), *rewarded}
        sources = _regulators(problem, read.difference(constants, paths), constants, paths)
        # An unrecorded action ties together all that it may touch, and an expert all of the reward.
        tied = rewarded | (acted_on & sources.keys() if (some.actions == UNRECORDED).any() else set())
        for members in connected([tied, *({target, *read} for target, read in sources.items())]):
            if len(members) > MAX_COMPONENTS:
                raise too_connected(problem)
            if rewarded.intersection(members):
                jobs.insert(0, replace(job, problem=Piece(problem, members, constants, expert), data=some))
            else:
                jobs.append(
                    Job(Piece(problem, members, constants, None).behind(paths), some, Method("conventional"))
                )
        for component in set(range(problem.n_components)) - sources.keys() - paths.keys():
            log_constant += own[:, component, int(constants.get(component, False))].sum()
        for index in indices:
            on = initial_chances(problem, conditions[index])[list(constants)]
            log_constant += log(np.where(list(constants.values()), on, 1 - on)).sum()
    return Reduction(jobs, float(log_constant))


def too_connected(problem: BooleanModel) -> TooLargeError:
    return TooLargeError(f"{problem.name} does not fall into pieces that the exact engine can take")


def _constants(
    problem: BooleanModel, condition: Condition, taken: Int32s, densities: Floats
) -> dict[int, bool]:
    """Of one trajectory."""
    possible = set(taken[:-1].tolist())
    actions = [action for number, action in enumerate(problem.actions) if {number, UNRECORDED} & possible]
    # Between substeps a held component follows its rule.
    constants = {c: on for c, on in condition.holds.items() if problem.substeps == 1 or c in problem.inputs}
    chances = initial_chances(problem, condition)
    ruled_out = (densities == -np.inf).any(0)
    for component in set(problem.steady_inputs) - constants.keys():
        if any(component in action.flip for action in actions):
            continue
        held = {action.holds[component] for action in actions if component in action.holds}
        on = bool(chances[component])
        if chances[component] == on and held <= {on}:
            constants[component] = on
        elif not held and ruled_out[component].any():  # by a label, or a reading that cannot err
            constants[component] = bool(ruled_out[component, 0])
    return constants


def _regulators(
    problem: BooleanModel, read: Iterable[int], constants: Constants, known: Container[int]
) -> dict[int, list[int]]:
    """Of these components and all that can reach them, once the constants and the `known` are filled in."""
    found: dict[int, list[int]] = {}
    waiting = list(read)
    while waiting:
        if (target := waiting.pop()) not in found:
            sources = list(problem.rules[target].sources)
            if constants.keys() & sources:
                sources = _live_sources(problem, target, constants)
            found[target] = [source for source in sources if source not in known]
            waiting += found[target]
    return found


def _live_sources(problem: BooleanModel, target: int, constants: Constants) -> list[int]:
    circuit = Circuit(f"The rule for {problem.components[target]}")
    output = problem.rules[target].node(
        circuit, lambda s: int(constants[s]) if s in constants else circuit.state(s)
    )
    return [given.index for given in circuit.program([output]).inputs if given.kind == Kind.STATE]


def connected(sets: Iterable[Iterable[int]]) -> list[list[int]]:
    """The unions of those sets that overlap, directly or through others."""
    owners: dict[int, set[int]] = {}
    for each in sets:
        parts = sorted((owners.get(item, {item}) for item in each), key=len, reverse=True)
        for part in parts:
            if part is not parts[0] or len(part) == 1:
                parts[0].update(part)
                owners.update(dict.fromkeys(part, parts[0]))
    return sorted(map(sorted, {id(part): part for part in owners.values()}.values()))
