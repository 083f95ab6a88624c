"""A chain over a graded network, for tests of its parts."""

from fasteeinfer.engines.graded.chain import GradedChain
from fasteeinfer.engines.graded.design import GradedDesign
from fasteeinfer.engines.graded.expert import ExpertChain
from fasteeinfer.engines.graded.position import Position
from fasteeinfer.engines.graded.windows import Windows


def chain_on(problem, data, rng, accounts=None, position=None):
    design = GradedDesign(problem, data)
    windows = Windows(design.timeline, design.rough_levels)
    position = position or Position.start(design, windows.start(rng), rng)
    position.readings[design.measured == 0] = float("nan")
    arguments = design, windows, position, 8, False
    return GradedChain(*arguments) if accounts is None else ExpertChain(accounts, *arguments)


def sure_edges(result, above=0.9):
    rows = result.ranking[result.ranking.probability > above]
    return sorted(zip(rows.source, rows.target, rows.sign, strict=True))
