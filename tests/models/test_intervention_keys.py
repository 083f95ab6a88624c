"""The keys that actions and conditions share, and what they say of the dynamics."""

import numpy as np
import pandas as pd
import pytest

import fasteeinfer as fe
from fasteeinfer.api.planner import with_dynamics
from fasteeinfer.core.designs import with_settling
from fasteeinfer.core.job import Job, Method, Request

OPEN = {"components": ["dose", "A", "B"], "inputs": ["dose"], "unknown": "all"}
DESIGN = {"scale": {"A": 0.5, "B": "unknown"}, "inhibit": ["B"], "inputs": {"dose": 2.5}}


def chosen(problem, table):
    data = with_settling(problem, fe.read_data(pd.DataFrame(table), problem))
    return with_dynamics(Request(Job(problem, data, Method.of(problem, None)), 1)).job


def test_actions_and_conditions_take_the_same_keys():
    problem = fe.Problem(network=OPEN, actions={"none": {}, "drug": DESIGN}, conditions={"low": DESIGN})
    assert problem.kind == "graded"
    for design in (problem.actions[1], problem.conditions["low"]):
        assert (design.scale, design.inhibit, design.inputs) == ({1: 0.5, 2: None}, (2,), {0: 2.5})
    assert problem.description.idle_actions == [0]
    said = str(list(problem.description.experiment()))
    assert "scales A by 0.5, scales B by an unknown factor, inhibits B, sets dose to 2.5" in said


@pytest.mark.parametrize(
    ("network", "design", "message"),
    [
        ({}, {"scale": {"A": 0}}, "scale"),
        ({}, {"scale": {"dose": 2}}, "dose is an input"),
        ({}, {"scale": {"A": 2}, "off": ["A"]}, "on, off and scale"),
        ({}, {"inputs": {"A": 1}}, "A is not among"),
        ({}, {"initial": {"A": 2}}, "from 0 to 1"),
        ({}, {"settle": "stedy"}, "steady"),
        ({"dynamics": "boolean"}, {"scale": {"A": 2}}, "for graded networks"),
        ({"noise": 0.1}, {"inputs": {"dose": 0.5}}, "other than 0 or 1"),
        ({"noise": 0.1}, {"initial": {"dose": 3}}, "outside 0 to 1"),
    ],
)
def test_what_cannot_be_meant_is_refused(network, design, message):
    with pytest.raises(fe.InputError, match=message):
        fe.Problem(network=OPEN | network, conditions={"low": design})


def test_a_condition_overrules_how_the_network_settles():
    problem = fe.Problem(network=OPEN | {"settle": "steady"}, conditions={"wild": {}, "fresh": {"settle": 0}})
    assert [problem.steady(name) for name in (None, "wild", "fresh")] == [True, True, False]


@pytest.mark.parametrize(("gap", "kind"), [(0, "graded"), (6, "boolean")])
def test_snapshots_are_boolean_if_they_fall_into_two_levels(gap, kind):
    rng = np.random.default_rng(0)
    table = {name: rng.normal(gap * rng.integers(2, size=60)) for name in "AB"}
    job = chosen(fe.Problem(network={"components": ["A", "B"], "unknown": "all", "settle": "steady"}), table)
    assert job.problem.kind == kind
    assert (len(job.data) == 60) == (kind == "graded")  # only a Boolean network is run in


@pytest.mark.parametrize("kind", ["boolean", "graded"])
def test_short_series_get_the_right_dynamics(kind):
    """A ring of four, in three series of twelve rows. A dose that is off or on must not sway the choice."""
    rng = np.random.default_rng(0)
    problem = fe.Problem(network=OPEN | {"components": ["dose", *"ABCD"]})
    right = 0
    for _ in range(20):
        levels = rng.normal(size=(12, 3, 4))
        for row in range(11):
            pull = np.roll(levels[row], 1, axis=1)
            if kind == "graded":
                levels[row + 1] += 0.4 * levels[row] + 0.4 * pull
            else:
                levels[row + 1] = np.sign(pull + 0.5 * levels[row + 1])
        levels = (levels if kind == "graded" else np.sign(levels)) + rng.normal(0, 0.5, levels.shape)
        table = dict(zip("ABCD", levels.T.reshape(4, -1), strict=True))
        table |= {"dose": rng.integers(2, size=36), "time": np.tile(range(12), 3)}
        right += chosen(problem, table).problem.kind == kind
    assert right >= 18


def test_a_dose_between_off_and_on_leaves_only_graded_dynamics():
    problem = fe.Problem(network=OPEN | {"initial": {"dose": 7}}, data={"unmeasured": ["dose"]})
    job = chosen(problem, {"time": range(8), "A": [0, 5] * 4, "B": [5, 0] * 4})
    assert job.problem.kind == "graded"
    assert job.problem.initial[0] == 7


def test_a_screen_whose_knock_outs_each_move_one_target_is_graded():
    rng = np.random.default_rng(0)
    names = list("ABCDEFGH")
    moved = np.arange(32)[:, None] // 3 == np.arange(8)
    table = dict(zip(names, (rng.normal(1, 0.05, moved.shape) - 0.7 * moved).T, strict=True))
    job = chosen(fe.Problem(network={"components": names, "unknown": "all", "settle": "steady"}), table)
    assert job.problem.kind == "graded"
