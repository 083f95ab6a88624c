"""A network's dynamics, from a Python function of its state."""

import itertools

import numpy as np

from fasteeinfer.models.boolean.rules import LogicRule


def successors(d, update):
    moves = (update(*state) for state in itertools.product((0, 1), repeat=d))
    return [int("".join(str(int(bool(on))) for on in move), 2) for move in moves]


def truth_table(formula, order):
    """Over these names, of which the first is the top bit."""
    rule = LogicRule(tuple(order), 0, formulas=(formula,))
    by_axis = rule.table().reshape([1 + (name in formula.names) for name in order])
    return np.broadcast_to(by_axis, [2] * len(order)).ravel()
