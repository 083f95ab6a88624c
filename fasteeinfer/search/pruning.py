"""Which classes need no more than a conventional pass, because no account of the actions could save them."""

import math

import numpy as np

from fasteeinfer.data import NO_ACTION, UNRECORDED
from fasteeinfer.inference.confidence import Given
from fasteeinfer.inference.scorer import Scorer
from fasteeinfer.progress import Tick, silent
from fasteeinfer.search.pilot import climb

MARGIN = math.log(1e9)  # what is dropped weighs this much less than any unknown's second-best value


def action_bound(scorer: Scorer) -> float:
    """The most that the actions can add to any candidate's conventional log-likelihood.

    An epsilon-greedy expert of any kind gives an action at most q + (1 - q) / |A|, where the conventional
    filter gives a recorded one 1 and an unrecorded one 1 / |A|. An average of accounts is at most the best.
    """
    data, actions, total = scorer.data, len(scorer.data.action_names), 0.0
    owners = [scorer.names.index(name) for name in data.experimenters or [None] * len(data.trajectories)]
    owner_of = np.repeat(owners, np.diff(data.starts))
    choices = np.bincount(owner_of, data.chosen & (data.actions != NO_ACTION))
    unrecorded = np.bincount(owner_of, data.chosen & (data.actions == UNRECORDED))
    for panel in scorer.panels:
        likeliest = 1.0
        if isinstance(panel.confidence, Given) and scorer.expert.policy == "epsilon-greedy":
            likeliest = panel.confidence.value + (1 - panel.confidence.value) / actions
        for member in panel.members:
            accounts = scorer.method.accounts(scorer.names[member])
            bounds = []
            if set(accounts) - {"protocol"}:
                bounds.append(choices[member] * math.log(likeliest) + unrecorded[member] * math.log(actions))
            if "protocol" in accounts and scorer.unrelated is not None:
                bounds.append(scorer.unrelated[member, -1])
            total += max(bounds)
    return float(total)


def choose_floor(scorer: Scorer, tick: Tick = silent) -> float | None:
    """A log-likelihood so low that all the classes below it move neither the posterior nor any log-odds.

    Their priors sum to at most 1, so together they weigh less than exp(floor). A climb shows how much each
    unknown's second-best value weighs at the least. None if it found nothing possible to compare with.
    """
    settings, heights = climb(scorer, tick)
    levels = [heights.max()]
    for column in settings.T:
        by_value = np.full(column.max() + 1, -np.inf)
        np.maximum.at(by_value, column, heights)
        levels.append(np.sort(by_value)[-2:][0])
    finite = [level for level in levels if level > -np.inf]
    return float(math.floor(min(finite) - MARGIN)) if finite else None  # whole, so that processors agree
