"""Formulas, against Python's own evaluation of the same expressions."""

import itertools

import numpy as np
import pytest

from fasteeinfer.models.boolean.logic import Formula
from helpers.networks import truth_table

NAMES = list("abcde")
OPERATORS = {  # loosest first
    "<=>": lambda x, y: x == y,
    "=>": lambda x, y: ~x | y,
    "|": lambda x, y: x | y,
    "&": lambda x, y: x & y,
    "^": lambda x, y: x ^ y,
}
STATES = np.array(list(itertools.product((False, True), repeat=len(NAMES))))


def expression(rng, depth):
    """Text with as few brackets as precedence allows, its truth table, and how tightly it binds."""
    if depth == 0 or rng.random() < 0.15:
        i = rng.integers(len(NAMES))
        leaves = [(NAMES[i], STATES[:, i]), (str(i % 2), np.full(len(STATES), bool(i % 2)))]
        return *leaves[rng.random() < 0.1], 9
    left, x, x_binds = expression(rng, depth - 1)
    if rng.random() < 0.2:
        return f"!{left}" if x_binds == 9 else f"!({left})", ~x, 9
    right, y, y_binds = expression(rng, depth - 1)
    binds = rng.integers(len(OPERATORS))
    symbol, operation = list(OPERATORS.items())[binds]
    left = f"({left})" if x_binds < binds + (symbol == "=>") else left
    right = f"({right})" if y_binds < binds else right
    return f"{left} {symbol} {right}", operation(x, y), binds


def test_tables_products_and_signs_of_random_formulas():
    rng = np.random.default_rng(0)
    for _ in range(300):
        text, truth, _ = expression(rng, 4)
        formula = Formula.parse(text, "here")
        assert (truth_table(formula, NAMES) == truth).all(), text
        assert Formula.parse(str(formula), "here") == formula
        assert (truth_table(Formula.from_products(formula.products("here"), "here"), NAMES) == truth).all(), (
            text
        )
        for name in formula.names:
            axis = NAMES.index(name)
            off, on = truth[~STATES[:, axis]], truth[STATES[:, axis]]
            assert formula.sign(name) == int((on > off).any()) - int((on < off).any()), text
            dropped = Formula.from_products(formula.products("here", off=[name]), "here")
            assert (truth_table(dropped, [other for other in NAMES if other != name]) == off).all(), text


def test_a_table_of_several_blocks():
    order, states = [f"g{i}" for i in range(18)], np.arange(1 << 18)
    truth = (states >> 17 & ~states >> 16 | states >> 9 ^ states) & 1
    assert (truth_table(Formula.parse("g0 & !g1 | g8 ^ g17", "here"), order) == truth).all()


@pytest.mark.parametrize("template", ["({} | g{})", "(g{1} | {0})"])
def test_a_rule_with_more_regulators_than_python_can_recurse_through(template):
    text = "!first & !second"
    for i in range(1100):
        text = template.format(text, i)
    formula = Formula.parse(text, "here")
    assert (formula.sign("first"), formula.sign("g7")) == (-1, 1)
    assert len(formula.products("here")) == 1101
