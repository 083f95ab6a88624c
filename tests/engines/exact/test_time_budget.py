"""What `seconds` gives up, on a clock that the tests move themselves."""

from itertools import count

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.engines.exact import engine
from fasteeinfer.utils import budget
from helpers.reference import random_spec

pytestmark = pytest.mark.filterwarnings("ignore::fasteeinfer.utils.errors.ConvergenceWarning")
P53 = fe.load_problem("p53")


@pytest.fixture
def clock(monkeypatch):
    """It gains `clock(step)` seconds whenever it is read."""

    def start(step):
        readings = count()
        monkeypatch.setattr(budget, "_pauses", [])
        monkeypatch.setattr(budget, "perf_counter", lambda: step * next(readings))

    return start


def random_data(problem, rows):
    rng = np.random.default_rng(0)
    readings = rng.normal(20 + 30 * rng.integers(2, size=(rows, len(problem.components))), 10)
    return fe.Data.from_arrays(problem, readings, rng.integers(len(problem.actions), size=rows - 1))


def test_a_search_that_fits_is_exhaustive_and_the_same(clock):
    clock(0)
    data = fe.simulate(P53, 30, seed=0)
    np.testing.assert_array_equal(fe.infer(P53, data, seconds=1).posterior, fe.infer(P53, data).posterior)


def test_an_exhaustive_search_that_overruns_gives_way_to_a_sampled_one(clock):
    data = fe.simulate(P53, 30, seed=0)
    clock(10)
    assert fe.infer(P53, data, "exact", seconds=1).search == "sample"


def test_an_experimenter_who_is_too_costly_to_model_is_left_out(clock):
    problem = random_spec(0, 10, 12, confidence=None).problem()
    clock(0.01)
    result = fe.infer(problem, random_data(problem, 300), seconds=1)
    assert result.likelihood == "conventional"
    assert engine.NO_TIME in " ".join(result.notes)
    assert result.assumptions["accounts"]["status"] == "set aside"


def test_chains_share_what_planning_has_left(clock):
    data = fe.simulate(P53, 30, seed=0)
    clock(0.01)
    began = budget.working_time()
    fe.infer(P53, data, "exact", search="sample", seconds=2)
    assert 1.8 < budget.working_time() - began < 2.5


def test_a_budget_that_nothing_fits_is_refused():
    problem = random_spec(0, 14, 8, inertia=0.5).problem()
    with pytest.raises(fe.TooLargeError, match="more `seconds`"):
        fe.infer(problem, random_data(problem, 2000), "exact", seconds=0.1, engine="exact")


def test_compiling_is_not_counted(clock):
    clock(1)
    began = budget.working_time()
    with budget.off_the_clock():
        for _ in range(100):
            budget.working_time()
    assert budget.working_time() - began < 3
