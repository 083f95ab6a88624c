"""Splits a job into independent pieces, with no approximation.

Components whose value is known throughout a trajectory become constants of the rules that read them, and
inputs and drivers that are known in every row are filled in row by row. Components that can reach no reading
and no reward are dropped. What is left falls into its connected parts.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.conditions import Condition
from fasteeinfer.core.data import UNRECORDED, Data
from fasteeinfer.core.job import Job
from fasteeinfer.core.method import Method
from fasteeinfer.engines.reduced.known_inputs import known_paths
from fasteeinfer.engines.reduced.pieces import Piece
from fasteeinfer.models.boolean.circuit import Circuit, Kind
from fasteeinfer.models.boolean.dynamics import initial_chances
from fasteeinfer.models.boolean.model import BooleanModel, require_network
from fasteeinfer.utils.errors import TooLargeError
from fasteeinfer.utils.logspace import Floats, log

Constants = Mapping[int, bool]


class Reduction(NamedTuple):
    jobs: list[Job]  # each of a `Piece`; one that holds an expert comes first
    log_constant: float  # what the components that are in no piece add to every log-likelihood


def reduce_job(job: Job, largest: int) -> Reduction:
    """Refuses a job in which a piece would have over `largest` components."""
    problem, data = require_network(job.problem), job.data
    expert = None if job.method.likelihood == "conventional" else problem.expert
    rewarded = {s for goal in (expert.goals if expert else ()) for term in goal.reward for s in term.sources}
    densities = problem.log_densities(data.readings)
    known = [
        _constants(problem, data, index, densities, expert is not None)
        for index in range(len(data.trajectories))
    ]
    if expert is not None:  # an experimenter's trajectories are scored together
        common = {
            c: on for c, on in known[0].items() if c not in rewarded and all(k.get(c) == on for k in known)
        }
        known = [common] * len(known)
    groups = defaultdict(list)
    for index, constants in enumerate(known):
        groups[tuple(sorted(constants.items()))].append(index)
    jobs, log_constant = list[Job](), 0.0
    for pairs, indices in groups.items():
        constants, some = dict(pairs), data.select(indices) if len(groups) > 1 else data
        own = np.concatenate([densities[data.starts[index] : data.starts[index + 1]] for index in indices])
        paths, log_paths = dict[int, NDArray[np.bool_]](), 0.0
        if expert is None and (unmodelled := sorted(problem.unmodelled - constants.keys())):
            paths, log_paths = known_paths(problem, some, own, unmodelled)
        read = {*np.flatnonzero((own[..., 0] != own[..., 1]).any(0)).tolist(), *rewarded}
        sources = _regulators(problem, read - constants.keys() - paths.keys(), constants, paths.keys())
        acted_on = {c for action in problem.actions for c in (*action.flip, *action.holds)}
        # An unrecorded action ties together all that it may touch, and an expert all of the reward.
        tied = rewarded | (acted_on & sources.keys() if (some.actions == UNRECORDED).any() else set())
        for members in connected([tied, *({target, *read} for target, read in sources.items())]):
            if len(members) > largest:
                raise too_connected(problem)
            if expert is not None and not rewarded.isdisjoint(members):
                jobs.insert(0, replace(job, problem=Piece(problem, members, constants, expert), data=some))
            else:
                jobs.append(
                    Job(Piece(problem, members, constants, None).behind(paths), some, Method("conventional"))
                )
        log_constant += log_paths
        for component in set(range(len(problem.components))) - sources.keys() - paths.keys():
            log_constant += own[:, component, int(constants.get(component, False))].sum()
        log_constant += sum(
            _log_start(problem, _condition(problem, data, index), constants) for index in indices
        )
    return Reduction(jobs, float(log_constant))


def too_connected(problem: BooleanModel) -> TooLargeError:
    return TooLargeError(f"{problem.name} does not fall into pieces that the exact engine can take")


def _condition(problem: BooleanModel, data: Data, index: int) -> Condition:
    return problem.condition(data.conditions[index] if data.conditions else None)


def _constants(
    problem: BooleanModel, data: Data, index: int, densities: Floats, planned: bool
) -> dict[int, bool]:
    """Of one trajectory. If an expert `planned` it, actions that were not taken matter too."""
    rows, condition = slice(*data.starts[index : index + 2]), _condition(problem, data, index)
    taken = set(data.actions[rows][:-1].tolist())
    actions = [a for number, a in enumerate(problem.actions) if planned or {number, UNRECORDED} & taken]
    # Between substeps a held component follows its rule.
    constants = {c: on for c, on in condition.holds.items() if problem.substeps == 1 or c in problem.inputs}
    chances, ruled_out = initial_chances(problem, condition), (densities[rows] == -np.inf).any(0)
    for component in set(problem.steady_inputs) - constants.keys():
        if any(component in action.flip for action in actions):
            continue
        held = {action.holds[component] for action in actions if component in action.holds}
        if chances[component] in (0, 1) and held <= {bool(chances[component])}:
            constants[component] = bool(chances[component])
        elif not held and ruled_out[component].any():  # by a label, or a reading that cannot err
            constants[component] = bool(ruled_out[component, 0])
    return constants


def _log_start(problem: BooleanModel, condition: Condition, constants: Constants) -> float:
    on: NDArray[np.float64] = initial_chances(problem, condition)[list(constants)]
    return float(log(np.where(list(constants.values()), on, 1 - on)).sum())


def _regulators(
    problem: BooleanModel, read: Iterable[int], constants: Constants, known: Set[int]
) -> dict[int, list[int]]:
    """Of these components and all that can reach them, once the constants and the `known` are filled in."""
    found: dict[int, list[int]] = {}
    waiting = list(read)
    while waiting:
        if (target := waiting.pop()) not in found:
            found[target] = list(problem.rules[target].sources)
            if not constants.keys().isdisjoint(found[target]):
                found[target] = _live_sources(problem, target, constants)
            found[target] = [source for source in found[target] if source not in known]
            waiting += found[target]
    return found


def _live_sources(problem: BooleanModel, target: int, constants: Constants) -> list[int]:
    circuit = Circuit(f"The rule for {problem.components[target]}")
    output = circuit.rule(
        problem.rules[target], lambda s: int(constants[s]) if s in constants else circuit.state(s)
    )
    return [given.index for given in circuit.program([output]).inputs if given.kind == Kind.STATE]


def connected(sets: Iterable[Iterable[int]]) -> Iterator[Sequence[int]]:
    """The unions of those sets that overlap, directly or through others."""
    owners: dict[int, set[int]] = {}
    for each in sets:
        parts = sorted((owners.get(item, {item}) for item in each), key=len, reverse=True)
        for part in parts:
            if part is not parts[0] or len(part) == 1:
                parts[0].update(part)
                owners.update(dict.fromkeys(part, parts[0]))
    return iter(sorted(sorted(part) for part in {id(part): part for part in owners.values()}.values()))
