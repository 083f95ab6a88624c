"""Graded networks through the public interface."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fasteeinfer as fe
from fasteeinfer.cli import main
from fasteeinfer.core.data import Readings

pytestmark = pytest.mark.filterwarnings("ignore::fasteeinfer.utils.errors.ConvergenceWarning")
OPEN = {"components": list("ABC"), "unknown": "all", "dynamics": "graded"}
DOSE = {"none": {}, "dose": {"affects": "unknown"}, "knock_out": {"off": ["A"]}}


def relax(times, rng, push=lambda time: 0):
    """A represses B, and C stands apart. It is integrated in small steps, without the package."""
    level, rows = rng.normal(size=3), []
    for now, then in zip([times[0] - 1, *times], times, strict=False):
        for time in np.arange(now, then - 1e-9, 0.1):
            drive = np.array([0, -2 * np.tanh(level[0]), 0]) + push(time)
            level = level + 0.1 * (drive - level) * [0.3, 1, 0.7] + rng.normal(0, [0.25, 0.08, 0.1])
        rows.append(level)
    return np.array(rows) + rng.normal(0, 0.05, (len(times), 3))


def sure(result):
    return [
        tuple(row) for row in result.ranking.query("probability > 0.9")[["source", "target", "sign"]].values
    ]


@pytest.fixture(scope="module")
def dosed():
    rng, problem = np.random.default_rng(0), fe.Problem(network=OPEN, actions=DOSE)
    series = [
        relax(np.arange(30), rng, lambda time: np.array([0, 0, 2]) * (10 <= time < 20)) for _ in range(3)
    ]
    data = fe.Data.from_arrays(problem, series, [["none"] * 10 + ["dose"] * 10 + ["none"] * 9] * 3)
    return fe.infer(problem, data, chains=32)  # one chain in twenty misses the edge


def test_the_edge_and_the_actions_target_are_found(dosed):
    assert sure(dosed) == [("A", "B", -1)]
    first = dosed.ranking.iloc[0]
    assert first.low < first.strength < first.high < 0
    assert dosed.edges.groupby(["source", "target"]).probability.sum().to_numpy() == pytest.approx(np.ones(6))
    effects = dosed.effects.query("action == 'dose'").set_index("target")
    assert effects.probability["C"] > 0.99 and effects["mean"]["C"] > 0 and effects.probability["A"] < 0.9
    assert dosed.network().rules["B"].weights == {"A": -1}


def test_levels_follow_the_readings_and_predictions_follow_the_actions(dosed):
    states = dosed.states()
    for levels in (states.smoothed, states.filtered):
        assert np.abs(levels.to_numpy() - dosed.data.values).mean() < 0.15
    assert dosed.check().fits
    last = {
        action: dosed.predict([action] * 8).query("step == 8").set_index("component")["mean"]
        for action in DOSE
    }
    assert last["dose"]["C"] - last["none"]["C"] == pytest.approx(2, abs=0.3)
    assert last["knock_out"]["B"] > last["none"]["B"] + 1


def test_a_saved_result_opens_whole(dosed, tmp_path):
    dosed.save(tmp_path / "result.json")
    again = fe.load_result(tmp_path / "result.json")
    for table in ("ranking", "effects", "parameters", "models"):
        pd.testing.assert_frame_equal(getattr(again, table), getattr(dosed, table))
    assert isinstance(again.problem, fe.Problem) and "represses" in repr(again)


@pytest.mark.parametrize("expert", [None, {"reward": {"B": 1}}])
def test_threads_checkpoints_and_shards_do_not_change_the_answer(dosed, tmp_path, expert):
    problem, data, budget = dosed.problem.replace(expert=expert), dosed.data, {"iterations": 12, "chains": 2}
    expected = fe.infer(problem, data, threads=1, **budget).ranking
    for _ in range(2):
        resumed = fe.infer(problem, data, threads=2, checkpoint=tmp_path / "work.json", **budget)
        pd.testing.assert_frame_equal(resumed.ranking, expected)
    for index in range(2):
        fe.infer_shard(problem, data, (index, 2), **budget).save(tmp_path / f"{index}.json")
    pd.testing.assert_frame_equal(fe.merge([tmp_path / "0.json", tmp_path / "1.json"]).ranking, expected)


def test_an_unrecorded_push_is_timed():
    rng, problem = np.random.default_rng(1), fe.Problem(network=OPEN)
    sizes = [[0, 0, 3], [0, 0, -3], [0, 3, 0]]
    series = [
        relax(np.arange(24), rng, lambda t, size=size: np.array(size) * (6 <= t < 15)) for size in sizes
    ]
    found = fe.infer(problem, fe.Data.from_arrays(problem, series)).effects.query("probability > 0.9")
    assert {("2", "C"), ("3", "B")} <= set(zip(found.trajectory, found.target, strict=True))
    assert set(found.begin.dropna()) == {6} and set(found.end.dropna()) == {15}


@pytest.mark.parametrize("model", ["lognormal", "negative-binomial"])
def test_abundances_at_uneven_times_with_zeros(model):
    rng = np.random.default_rng(2)
    times = [np.cumsum(rng.choice([0.5, 1, 2], 40)) for _ in range(5)]
    values, depth = [np.exp(relax(each, rng)) for each in times], None
    if model == "lognormal":
        values = [np.where(each < 0.2, 0, each) for each in values]
    else:
        depth = [rng.integers(10, 100, 40) for _ in times]
        values = [rng.poisson(each * reads[:, None]) for each, reads in zip(values, depth, strict=True)]
    problem = fe.Problem(network=OPEN | {"dynamics": None}, observation={"model": model})
    result = fe.infer(problem, fe.Data.from_arrays(problem, values, times=times, depth=depth), chains=8)
    assert sure(result) == [("A", "B", -1)] and "the times are uneven" in " ".join(result.notes)
    half_life = result.parameters.set_index("parameter").estimate
    assert half_life["half_life(A)"] == pytest.approx(np.log(2) / 0.3, rel=0.5)


def test_a_known_sign_and_a_limit_on_regulators_hold_against_the_data(dosed):
    edges = [{"source": "A", "target": "B", "weight": 1}]
    problem = dosed.problem.replace(network={"edges": edges, "max_in_degree": 0})
    weights = fe.infer(problem, dosed.data, iterations=8, chains=2).summary.draws["weights"][:, :3, :3]
    assert (weights[:, 1, 0] > 0).all() and (np.count_nonzero(weights, (1, 2)) == 1).all()


def test_a_simulated_network_is_recovered():
    problem = fe.Problem(network=OPEN | {"weights": {"A": {}, "B": {"A": 1.5}, "C": {"B": -1.5}}})
    data = fe.simulate(problem, 30, 6, seed=3)
    assert sorted(sure(fe.infer(problem, data))) == [("A", "B", 1), ("B", "C", -1)]


def test_the_command_line_exports_the_ranking_and_the_report(dosed, tmp_path):
    dosed.data.save(tmp_path / "data.csv")
    (tmp_path / "problem.toml").write_text(
        '[network]\ncomponents = ["A", "B", "C"]\nunknown = "all"\n'
        '[actions]\nnone = {}\ndose = { affects = "unknown" }\nknock_out = { off = ["A"] }\n'
    )
    files = [tmp_path / name for name in ("problem.toml", "data.csv", "edges.tsv", "page.html")]
    words = [
        "infer",
        *files[:2],
        "--iterations",
        30,
        "--chains",
        2,
        "--ranking",
        files[2],
        "--report",
        files[3],
    ]
    assert CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False).exit_code == 0
    assert pd.read_csv(files[2], sep="\t").iloc[0, :3].tolist() == ["A", "inhibits", "B"]
    assert "half_life(B)" in files[3].read_text(encoding="utf-8")


def test_a_policy_answers_to_one_trajectorys_readings(dosed):
    policy = dosed.policy({"C": 1}, steps=12, trajectories=200)
    scores = [policy._controller.start(1)(None, Readings(np.array([[0, 0, level]]))) for level in (0.0, 2.0)]
    assert np.abs(scores[0] - scores[1]).max() > 0.01


def test_abundances_with_zeros_are_taken_as_logarithms_unasked():
    rng = np.random.default_rng(3)
    values = np.exp(2 * relax(np.arange(60), rng))
    problem = fe.Problem(network=OPEN)
    data = fe.Data.from_arrays(problem, np.where(values < 0.1, 0, values))
    assert (data.values == 0).any() and fe.infer(
        problem, data, iterations=4, chains=2
    ).problem.observation.name == "lognormal"
