"""Spends most of each sweep around the rules that mix slowly, which are few.

Such a rule can change only when the hidden paths near it happen to suit another. So those paths are redrawn,
and the rule is tried again, many times for each visit to the rest of the network.
"""

from typing import NamedTuple

import numpy as np

from fasteeinfer.engines.paths.layout import Layout
from fasteeinfer.inference.sampling.trace import Trace
from fasteeinfer.utils.logspace import Floats

LEAST_SWEEPS = 8  # that slowness is judged from
QUICK, SLOW = 0.3, 1.5  # sweeps times the variance of a team's mean; independent draws give at most 1/8
EVERYWHERE, MOST_FOCUSED = 0.5, 2.0  # in the time of a plain sweep
TO_HIDDEN, TO_READ = 0.6, 0.2  # what is left of the attention after a link to such a component
REACH = 4  # links
VISITS_PER_TRY, VISITS_PER_PAIR = 0.4, 4.0  # what a proposal costs, and a second path in the block
EXPLORING, WHILE_COOLING = 0.15, 0.6  # visits in a sweep to a rule with a hidden regulator
PAIRED = 0.5  # of the focused time


class Focus(NamedTuple):
    """How often a sweep is expected to redraw each block."""

    paths: Floats  # [component]: its path alone
    rules: Floats  # [component]: its rule and its path
    pairs: Floats  # [`Layout.pairs`]: a rule, its target's path and a neighbour's

    @classmethod
    def even(cls, layout: Layout, rate: float = 1.0, exploring: float = EXPLORING) -> "Focus":
        """A rule that every walker has wrong looks settled, so all are tried with their hidden regulators."""
        tries, (targets, neighbours, regulates) = layout.tries, layout.pairs.T
        pairs = regulates * (layout.hidden[neighbours] > 0.5)
        pairs = exploring * pairs / np.sqrt(np.bincount(targets, pairs)[targets].clip(1))
        return cls(np.where(tries, 0.0, rate), np.where(tries, rate, 0.0), pairs)


def focus_from(trace: Trace, layout: Layout) -> Focus:
    """From the stretches that are over, so that it changes ever more rarely."""
    rules, tries = layout.rules, layout.tries
    plain, base = Focus.even(layout), Focus.even(layout, EVERYWHERE)
    if not trace.starts or (sweeps := trace.starts[-1] - trace.starts[0]) < LEAST_SWEEPS or not tries.any():
        return plain
    variance = (np.sum(trace.sums[:-1], 0) / sweeps).var(0)[: rules.first_value[-1]]
    slowness = np.zeros(len(tries))
    owners = np.arange(len(tries)).repeat(np.diff(rules.first_slot))
    np.maximum.at(
        slowness, owners, sweeps * np.maximum.reduceat(variance, rules.first_value[:-1])[rules.slots]
    )
    if slowness.max() <= QUICK:
        return plain
    shares = (slowness / slowness.max()) ** 1.5
    attention, each = _attention(shares, layout), 1 + VISITS_PER_TRY * tries
    targets, neighbours, regulates = layout.pairs.T
    pairs = (0.1 + layout.hidden[neighbours]) * (1 + regulates)
    pairs *= shares[targets] / np.bincount(targets, pairs)[targets]
    visits = MOST_FOCUSED * np.interp(slowness.max(), (QUICK, SLOW), (0.15, 1)) * each.sum()
    single = (1 - PAIRED) * visits / (attention.sum() + shares @ each)
    paired = PAIRED * visits / max(VISITS_PER_PAIR * pairs @ each[targets], 1.0)
    return Focus(base.paths + single * attention, base.rules + single * shares, base.pairs + paired * pairs)


def _attention(shares: Floats, layout: Layout) -> Floats:
    """[component]: these shares, handed on along links and fading, less what each already has."""
    sources, targets = layout.rules.links[layout.rules.links[:, 0] >= 0, :2].T
    kept, attention = TO_READ + (TO_HIDDEN - TO_READ) * layout.hidden, shares.copy()
    np.maximum.at(attention, sources, shares[targets] * kept[sources] / TO_HIDDEN)  # a rule's own regulators
    for _ in range(REACH - 1):
        for starts, ends in ((sources, targets), (targets, sources)):
            np.maximum.at(attention, ends, attention[starts] * kept[ends])
    return attention - shares
