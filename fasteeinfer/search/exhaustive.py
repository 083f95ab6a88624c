"""Scoring every class of candidates, a range at a time."""

import numpy as np

from fasteeinfer.engine.bank import Bank
from fasteeinfer.errors import TooLargeError
from fasteeinfer.inference.scorer import Scorer
from fasteeinfer.progress import Tick, part_of, silent
from fasteeinfer.search.tally import Tally

MOST_KEPT = 10_000_000  # candidates whose scores a result holds one by one
MOST_CLASSES = 10**12


def check_size(bank: Bank) -> None:
    if bank.problem.n_candidates >= 2**200 or bank.family.space.size > MOST_CLASSES:
        raise TooLargeError(
            f"{bank.problem.name} has over {MOST_CLASSES:.0e} classes of candidates, the limit of an "
            'exhaustive search: use search="sample"'
        )


def scan(scorer: Scorer, classes: range, tick: Tick = silent) -> Tally:
    """Blocks of candidates start at multiples of `scorer.batch_size` from the range's start."""
    space, size = scorer.bank.family.space, scorer.batch_size
    streaming = scorer.bank.problem.n_candidates > MOST_KEPT
    tallies: list[Tally] = []
    for first in range(classes.start, classes.stop, size):
        some = np.arange(first, min(first + size, classes.stop))
        part = part_of(tick, (first - classes.start) / len(some), len(classes) / len(some))
        tallies.append(Tally.of(scorer, some, scorer.score(some, part)))
        if streaming:
            tallies = [Tally.merged(tallies).trimmed(space)]
    return Tally.merged(tallies)
