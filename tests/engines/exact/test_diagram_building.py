"""Threads that share the building of a batch's diagrams."""

import numpy as np
import pytest

from fasteeinfer.engines.exact import boolean_compiler
from fasteeinfer.engines.exact.boolean_compiler import BooleanCompiler
from helpers.reference import random_spec


@pytest.mark.parametrize("d, unknowns, threads", [(5, 1, 2), (11, 1, 3), (13, 12, 2), (14, 3, 5)])
@pytest.mark.parametrize("kept_apart", [False, True])
def test_the_diagram_is_the_same_for_any_number_of_threads(monkeypatch, d, unknowns, threads, kept_apart):
    monkeypatch.setattr(boolean_compiler, "THREADED_FROM", 1)
    problem, rng = random_spec(d, d, unknowns).problem(), np.random.default_rng(0)
    compiler = BooleanCompiler(problem)
    ((_, models),) = compiler.models(problem.draw_settings(20 if d > 11 else 8, rng))
    apart = rng.integers(3, size=1 << d, dtype=np.int32) if kept_apart else None
    alone, shared = (compiler.build(models, (), count, apart, index=True) for count in (1, threads))
    np.testing.assert_array_equal(alone.dynamics.program, shared.dynamics.program)
    np.testing.assert_array_equal(alone.examples, shared.examples)
    np.testing.assert_array_equal(alone.state_of, shared.state_of)
