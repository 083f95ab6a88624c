"""How a problem and its data were read, and what inference should cost."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from fasteeinfer.core import UNRECORDED, Cost, Data, Model, Request
from fasteeinfer.utils import (
    FEW,
    MANY,
    SEVERAL,
    Alert,
    Block,
    Bullets,
    Section,
    TableBlock,
    available_memory,
    counted,
    duration,
    listed,
    table,
)
from fasteeinfer.utils.blocks import records

USUAL_STEPS = 100  # for an estimate with no data


def problem_blocks(problem: Model) -> Iterator[Block]:
    if not problem.description.has_levels:  # a graded network's are all edges, and may be millions
        kinds = Counter(unknown.kind for unknown in problem.unknowns)
        nouns = {"edge": ("edge",), "bias": ("bias", "biases"), "rule": ("rule",), "noise": ("noise level",)}
        unknown = listed([counted(count, *nouns.get(kind, ("parameter",))) for kind, count in kinds.items()])
        yield f"Unknown: {unknown or 'nothing'}; that makes {counted(problem.n_candidates, 'candidate')}."
    yield from problem.description.structure()
    yield from problem.notes
    if (expert := problem.expert) is None:
        yield "There is no [expert], so any actions are taken as given, and not as evidence."
    else:
        confidence = "inferred" if expert.confidence is None else f"{expert.confidence:g}"
        goals = listed([f"({goal.name})" for goal in expert.goals], 4)
        yield f"Expert: {expert.policy}, with confidence {confidence}. Goal: {goals}."


def data_section(problem: Model, data: Data) -> Section:
    problem.check_data(data)
    blocks = [
        *trajectories(data),
        _readings(data),
        "The first steps and columns:",
        _first_rows(problem, data),
    ]
    if problem.has_actions:
        counts = Counter(data.actions.tolist())
        taken = [f"{name} {counts[index]:,}" for index, name in enumerate(data.action_names)]
        blocks.append(f"Actions: {listed(taken, 30)}; not recorded {counts[UNRECORDED]:,}.")
    blocks.append(Bullets(data.notes))
    if flat := problem.description.flat(data):
        blocks.append(Alert(f"The readings alone show no sign of two levels in {listed(flat, 30)}."))
    return Section(f"Data: {data.source}", blocks)


def trajectories(data: Data) -> Iterator[Block]:
    sampled: Any = ~np.isnan(data.values).all(1)
    count = len(data.trajectories)
    yield (
        f"{counted(count, 'trajectory', 'trajectories')} and {counted(len(data), 'step')}, "
        f"{sampled.sum():,} of them with a sample."
    )
    rows = [
        {
            "trajectory": data.trajectories[index],
            "condition": data.conditions and data.conditions[index],
            "experimenter": data.experimenters and data.experimenters[index],
            "time": f"{data.times[first]:g} to {data.times[end - 1]:g}",
            "steps": f"{end - first:,}",
            "samples": f"{sampled[first:end].sum():,}",
        }
        for index, (first, end) in enumerate(pairwise(data.starts[: SEVERAL + 1]))
    ]
    yield records(rows, 3, total=count)


def _reading(data: Data, value: float) -> str:
    return "" if np.isnan(value) else f"{value:.5g}" if data.symbols is None else data.symbols[int(value)]


def _readings(data: Data) -> TableBlock:
    rows = []
    for name, column in zip(data.columns[: 2 * MANY], data.values.T, strict=False):
        seen = column[~np.isnan(column)]
        spread = np.quantile(seen, [0, 0.5, 1], method="lower") if len(seen) else [np.nan] * 3
        rows.append([name, f"{len(seen):,}", *(_reading(data, value) for value in spread)])
    return table(["column", "readings", "least", "median", "greatest"], rows, total=len(data.columns))


def _first_rows(problem: Model, data: Data) -> TableBlock:
    names = *data.action_names, "", "?"  # NO_ACTION and UNRECORDED are last
    header = ["time", "action"][: 1 + problem.has_actions]
    rows = (
        [f"{data.times[row]:g}", names[data.actions[row]]][: len(header)]
        + [_reading(data, value) for value in data.values[row, :FEW]]
        for row in range(min(FEW, data.starts[1]))
    )
    return table([*header, *data.columns[:FEW]], rows, len(header))


def cost_section(request: Request, found: Cost, assumed: bool) -> Section:
    """`assumed` says that the request's data are blank, since none were given."""
    blocks: list[Block] = [
        f"With no data given, this is for one trajectory of {USUAL_STEPS} steps."
    ] * assumed
    blocks += request.job.notes
    time = "under a second" if found.seconds < 1 else f"about {duration(found.seconds)}"
    time += f" on {counted(request.threads, 'thread')}"
    if found.search == "sample":
        time += f" if the chains agree as usual, and {duration(found.most_seconds)} if they never do"
        time += " (--seconds caps it)"
    blocks += [
        f"The {request.job.method.likelihood} likelihood. {found.reason}",
        f"Expected time: {time}. Memory: {found.memory / 1e9:.1f} GB.",
        "That is good to a factor of about three, and leaves out starting up and the first compile.",
    ]
    if found.memory > (free := available_memory()):
        blocks.append(Alert(f"Only {free / 1e9:.1f} GB of memory is free."))
    return Section("Inference", blocks)
