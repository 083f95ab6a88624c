"""Forecasts against a dense filter, cross-validation against sums by hand, and the check that uses them."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy.stats import norm

import fasteeinfer as fe
from fasteeinfer import plots
from fasteeinfer.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::fasteeinfer.ConvergenceWarning")
RING = {
    "components": ["A", "B", "C"],
    "rules": {"A": "!C", "C": "B"},
    "edges": [{"source": "A", "target": "B", "weight": 1, "unknown": True}],
    "noise": 0.03,
    "inertia": 0,
}
LEVELS = {"baseline": 10, "shift": 4, "sd": 1.5}
ACTIONS = {"none": {}, "kick": {"flip": ["A"]}, "block": {"off": ["B"]}}
BITS = np.arange(8)[:, None] >> np.arange(3)[::-1] & 1


def fitted(problem, **options):
    return fe.infer(problem, fe.simulate(problem, steps=60, trajectories=3, seed=1), threads=1, **options)


def dense_chances(problem, data, given):
    """[row, component] of one trajectory, under the true network."""
    matrices = np.array([problem.transition_matrix(name) for name in problem.action_names])
    belief = np.full(8, 1 / 8)
    for _ in range(problem.settle):
        belief = belief @ matrices[0]
    chances = []
    for row, (values, action) in enumerate(zip(data.values, data.actions, strict=True)):
        informed = belief * np.nanprod(norm.pdf(values, 10 + 4 * BITS, 1.5), axis=1)
        informed /= informed.sum()
        chances.append((informed if row < (given or 0) else belief) @ BITS)
        belief = informed if given is None or row < given else belief
        belief = belief @ (matrices[action] if action >= 0 else matrices.mean(0))
    return np.array(chances)


@pytest.mark.parametrize(
    ("engine", "network"),
    [
        ("exact", {}),
        ("exact", {"inertia": 0.3, "substeps": 2, "settle": 3}),
        ("reduced", {"rules": {"A": "!A", "C": "C"}}),
        ("paths", {}),
    ],
)
def test_forecasts_are_those_of_a_dense_filter(engine, network):
    problem = fe.Problem(network=RING | network, observation=LEVELS, actions=ACTIONS)
    result = fitted(problem, engine=engine, **({"iterations": 30} if engine == "paths" else {}))
    values = [[14, 9, np.nan], [13, 15, 10], [np.nan] * 3, [9, 11, 14], [10, 10, 13], [14, 10, 9]]
    new = fe.Data.from_arrays(problem, values, ["none", "kick", "?", "block", "none"])
    for given in (0, 1, 2, None):
        chances = (result.forecast(new, given)["mean"].to_numpy().reshape(-1, 3) - 10) / 4
        np.testing.assert_allclose(chances, dense_chances(problem, new, given), atol=0.07)


@pytest.fixture(scope="module")
def ring():
    return fitted(fe.Problem(network=RING, observation=LEVELS))


def test_intervals_hold_nine_readings_in_ten(ring):
    new = fe.simulate(ring.problem, steps=8, trajectories=60, seed=2)
    table = ring.forecast(new, given=2).query("time > 1")
    assert table.reading.between(table.low, table.high).mean() == pytest.approx(0.9, abs=0.03)
    assert set(table["median"]) == {10, 14}
    levels, readings = ring.forecast_draws(new.select([0]), given=2)
    assert levels.shape[1] == 27
    assert (readings - levels).std() == pytest.approx(1.5, rel=0.03)
    assert (levels[:, -3 + 2] == levels[:, -6 + 1]).mean() == pytest.approx(0.97, abs=0.02)  # C follows B


def test_times_are_the_tables_own_and_inputs_are_always_shown():
    network = {
        "components": ["U", "A", "H"],
        "inputs": ["U"],
        "rules": {"A": "U"},
        "noise": 0.01,
        "inertia": 0,
    }
    observation = {"model": "poisson", "baseline": -5, "shift": 3}
    problem = fe.Problem(network=network, observation=observation, data={"step": 1, "unmeasured": ["H"]})
    rows = {"time": [0, 2.1, 5], "U": [None, None, 270], "A": [7, None, 1], "depth": [1000, 1000, 2000]}
    data = fe.read_data(pd.DataFrame(rows), problem)
    table = fe.infer(problem, data).forecast(data, given=2)
    assert table.time.tolist() == [0, 0, 2.1, 2.1, 5, 5]
    assert table.component.tolist() == ["U", "A"] * 3
    assert table["median"].iloc[-1] == pytest.approx(2000 * np.exp(-2))
    assert plots.forecast(table, Figure().subplots()).get_yscale() == "log"


def test_a_table_with_other_steps_is_refused(ring):
    with pytest.raises(fe.InputError, match="step = 1"):
        ring.forecast(fe.Data.from_arrays(ring.problem, np.full((3, 3), 10), times=[0, 2, 4]))
    stepped = ring.problem.replace(data={"step": 1})
    assert len(ring.forecast(fe.Data.from_arrays(stepped, np.full((3, 3), 10), times=[0, 2, 4]))) == 9


def test_cross_validation_scores_what_was_left_out(ring):
    values = fe.simulate(ring.problem, steps=6, trajectories=12, seed=3).values.reshape(12, 7, 3)[:, 1:]
    found = fe.cross_validate(ring.problem, fe.Data.from_arrays(ring.problem, list(values)), 3, threads=1)
    folds = found.fold.to_numpy()[::18]
    course = np.array([values[folds != fold].mean(0) for fold in folds])
    guesses = found["mean"].to_numpy().reshape(values.shape), values[:, :1], course
    errors = [np.sqrt(np.mean((values - guess)[:, 1:] ** 2)) for guess in guesses]
    np.testing.assert_allclose(found.scores.error, errors)
    assert errors[0] < min(errors[1:])
    assert found.scores.coverage.between(0.8, 0.97).all()
    assert "mean course" in repr(found)


def test_a_snapshot_is_shown_none_of_its_readings(ring):
    data = fe.Data.from_arrays(ring.problem, [[[14, 14, 14]]] * 4)
    found = fe.cross_validate(ring.problem, data, threads=1)
    assert found.scored.all()
    np.testing.assert_allclose(found["mean"], 12, atol=0.3)


def test_the_check_says_how_the_forecasts_compare(ring):
    assert ring.verdict.fits
    assert 'times that of "mean course"' in ring.verdict.text
    assert "no better" not in ring.verdict.text


def test_the_check_fails_forecasts_that_lose_to_a_baseline():
    """Each step is no more surprising than expected, but the flips keep time with a clock."""
    rng = np.random.default_rng(0)
    course = np.arange(12)[:, None] // 6
    series = [10 + 4 * course + rng.normal(0, 0.5, (12, 1)) for _ in range(12)]
    network = {"components": ["A"], "rules": {"A": "A"}, "noise": 1 / 11, "inertia": 0}
    problem = fe.Problem(network=network, observation=LEVELS | {"sd": 0.5})
    result = fe.infer(problem, fe.Data.from_arrays(problem, series))
    assert result.check().tests.query("fails").subject.tolist() == ["mean course"]
    assert 'no better than "mean course"' in repr(result).replace("\n", " ")


def test_the_commands(ring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ring.save("result.json")
    ring.data.save("data.csv")
    run = CliRunner().invoke
    printed = run(main, ["forecast", "result.json", "data.csv", "--given", "all", "--out", "all.csv"])
    assert "median" in printed.output
    np.testing.assert_allclose(pd.read_csv("all.csv")["mean"], ring.forecast(ring.data, None)["mean"])
    fe.simulate(fe.load_problem("p53"), steps=5, trajectories=4).save("p53.csv")
    arguments = ["cross-validate", "p53", "p53.csv", "--folds", "2", "--likelihood", "conventional"]
    assert "no change" in run(main, [*arguments, "--plot", "first.svg"]).output
    assert len(json.loads(run(main, [*arguments, "--json"]).stdout)["scores"]) == 3
