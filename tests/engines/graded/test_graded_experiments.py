"""What a graded network makes of real experiments' habits. No data here come from the package's simulator."""

import numpy as np
import pandas as pd
import pytest

import fasteeinfer as fe
from helpers.graded import sure_edges

pytestmark = pytest.mark.filterwarnings("ignore::fasteeinfer.utils.errors.ConvergenceWarning")
QUICK = {"iterations": 100, "chains": 8}


def opened(names="ABCD", network=None, **tables):
    return fe.Problem(
        network={"components": list(names), "unknown": "all", "dynamics": "graded"} | (network or {}),
        **tables,
    )


def drifting(rng, rows, count=4, kept=0.8):
    levels = rng.normal(size=(rows, count))
    for row in range(1, rows):
        levels[row] = kept * levels[row - 1] + np.sqrt(1 - kept**2) * levels[row]
    return levels


def last(table, column="mean"):
    return table[table.step == table.step.max()].set_index("component")[column]


@pytest.fixture(scope="module")
def grown():
    """Species that grow side by side and never meet."""
    rng = np.random.default_rng(0)
    times = np.arange(14.0)
    capacities = np.array([1, 3, 0.5, 2])
    rates = np.array([0.7, 1.1, 1.6, 0.9])
    inocula = rng.lognormal(-4, 0.2, (5, 1, 4))
    sizes = capacities / (1 + (capacities / inocula - 1) * np.exp(-rates * times[:, None]))
    problem = opened(observation={"model": "lognormal"})
    data = fe.Data.from_arrays(problem, list(sizes * rng.lognormal(0, 0.05, sizes.shape)))
    return fe.infer(problem, data.select(range(4)), **QUICK), data.select([4]), capacities


def test_a_shared_curve_makes_no_edges_and_is_forecast(grown):
    result, unseen, capacities = grown
    assert not sure_edges(result) and "share a course" in " ".join(result.diagnostics["notes"])
    table = result.forecast(unseen)
    assert np.abs(np.log(table["median"] / table.reading)).max() < 0.35
    assert table.reading.between(table.low, table.high).mean() > 0.8
    assert last(result.predict(steps=300), "median").to_numpy() == pytest.approx(capacities, rel=0.35)


def test_no_draw_runs_away(grown):
    result, unseen, _ = grown
    far = fe.Data.from_arrays(
        result.problem, np.vstack([1e6 * unseen.values[:1], np.full((3, 4), np.nan)]), times=[0, 1, 100, 1e6]
    )
    levels = result.forecast_draws(far).levels[:, 4:]
    assert levels.min() > 0 and levels.max() <= 10.001 * result.data.values.max()


def test_the_amount_in_each_sample_makes_no_edges():
    rng = np.random.default_rng(1)
    series = [
        np.exp(3 + 0.3 * drifting(rng, 20) + rng.normal(0, 0.4, (20, 1)) + rng.normal(0, 0.05, (20, 4)))
        for _ in range(5)
    ]
    result = fe.infer(problem := opened(), fe.Data.from_arrays(problem, series), **QUICK)
    assert not sure_edges(result) and "rise and fall together" in " ".join(result.diagnostics["notes"])


def test_a_culture_that_is_read_twice_counts_once():
    rng = np.random.default_rng(2)
    cultures = [drifting(rng, 12) for _ in range(2)]
    series = [each + rng.normal(0, 0.1, each.shape) for each in cultures for _ in range(3)]
    result = fe.infer(problem := opened(), fe.Data.from_arrays(problem, series), **QUICK)
    smoothed = result.states().smoothed
    assert not sure_edges(result) and "4 trajectories differed" in " ".join(result.diagnostics["notes"])
    assert np.abs(smoothed.loc["3"].to_numpy() - cultures[0]).mean() < 0.065  # one reading is out by 0.08


@pytest.mark.parametrize("with_load", [False, True])
def test_one_taxons_rise_is_not_anothers_fall(with_load):
    rng = np.random.default_rng(3)
    abundances = [
        np.exp(drifting(rng, 25, 5) * [1.5, 0.2, 0.2, 0.2, 0.2] + [1.5, 0, 0, 0, 0]) for _ in range(4)
    ]
    counts = [rng.multinomial(20_000, each / each.sum(1, keepdims=True)) for each in abundances]
    problem = opened("ABCDE", observation={"model": "negative-binomial"})
    loads = [1e9 * each.sum(1) for each in abundances] if with_load else None
    data = fe.Data.from_arrays(problem, counts, depth=[each.sum(1) for each in counts], load=loads)
    result = fe.infer(problem, data, iterations=60, chains=8)
    assert not sure_edges(result)
    assert result.forecast(data.select([0])).groupby("time")["mean"].sum().to_numpy() == pytest.approx(20_000)
    if with_load:
        assert np.abs(np.log(result.states().smoothed.to_numpy() / np.vstack(abundances) / 1e9)).mean() < 0.1


def test_a_dose_crosses_an_unmeasured_component_within_one_gap():
    rng = np.random.default_rng(4)
    series = []
    for _ in range(4):
        doses = rng.choice([0, 0.3, 1], 25)
        cells = [1.0]
        for dose in doses[:-1]:
            cells.append(cells[-1] ** 0.6 * np.exp(0.3 - dose + rng.normal(0, 0.05)))
        series.append(
            np.column_stack([doses, np.full(25, np.nan), np.array(cells) * rng.lognormal(2, 0.04, 25)])
        )
    edges = [
        {"source": "dose", "target": "cells", "unknown": True},
        {"source": "cells", "target": "marker", "weight": 1},
    ]
    problem = fe.Problem(
        network={
            "components": ["dose", "cells", "marker"],
            "inputs": ["dose"],
            "edges": edges,
            "dynamics": "graded",
        }
    )
    result = fe.infer(problem, fe.Data.from_arrays(problem, series), **QUICK)
    assert sure_edges(result) == [("dose", "cells", -1)]
    none, low, high = (
        last(result.predict(inputs={"dose": [dose]}, trajectory=0))["marker"] for dose in (0, 0.3, 1)
    )
    assert (low / none, high / none) == pytest.approx(np.exp([-0.3, -1]), abs=0.12)


def test_an_effect_that_comes_a_whole_step_later_has_one_direction():
    rng = np.random.default_rng(8)
    levels = rng.normal(size=(120, 4))
    for row in range(1, 120):
        levels[row] += 0.4 * levels[row - 1] + np.array([0, 0.9, -0.9, 0]) * levels[row - 1, [0, 0, 1, 0]]
    result = fe.infer(problem := opened(), fe.Data.from_arrays(problem, levels), chains=2)
    assert sure_edges(result) == [("A", "B", 1), ("B", "C", -1)]


def steady_levels(rng, production=(1, 1, 1, 1), works=(1, 1, 1, 1)):
    """A activates B, which activates C, which represses A. D stands apart."""
    levels, disturbed = np.ones(4), rng.lognormal(0, 0.08, 4) * production
    for _ in range(200):
        a, b, c, _ = (levels * works) ** 2 / (1 + (levels * works) ** 2)
        levels += 0.3 * (disturbed * [2 - 1.5 * c, 0.2 + 1.6 * a, 0.2 + 1.6 * b, 1] - levels)
    return levels * rng.lognormal(0, 0.03, 4)


@pytest.fixture(scope="module")
def screened():
    """The knocked-out genes are still transcribed."""
    rng = np.random.default_rng(9)
    conditions, samples = {"wild": {}}, [("wild", steady_levels(rng)) for _ in range(12)]
    for index, name in enumerate("ABCD"):
        conditions |= {f"no {name}": {"off": [name]}, f"half {name}": {"scale": {name: 0.5}}}
        for _ in range(3):
            samples.append((f"no {name}", steady_levels(rng, works=np.arange(4) != index)))
            samples.append((f"half {name}", steady_levels(rng, 1 - 0.5 * (np.arange(4) == index))))
    conditions["half D"] = {"scale": {"D": "unknown"}}
    conditions["blocked"] = {"inhibit": ["B"], "scale": {"A": 2}}
    table = pd.DataFrame([levels for _, levels in samples], columns=list("ABCD"))
    table = table.assign(condition=[name for name, _ in samples], trajectory=range(len(table)))
    problem = opened(network={"settle": "steady"}, conditions=conditions)
    return fe.infer(problem, fe.read_data(table, problem), **QUICK)


def test_a_screen_gives_its_cycle_and_its_unknown_factor(screened):
    assert sure_edges(screened) == [("A", "B", 1), ("B", "C", 1), ("C", "A", -1)]
    assert screened.suspect_cells.empty and screened.verdict.fits
    assert screened.parameters.set_index("parameter").estimate["scale(D, half D)"] == pytest.approx(
        0.5, abs=0.1
    )


def test_interventions_mean_what_they_say(screened):
    rng = np.random.default_rng(0)
    knocked = np.mean([steady_levels(rng, works=[0, 1, 1, 1]) for _ in range(30)], 0)
    assert last(screened.predict(off=["A"])).to_numpy() == pytest.approx([0, *knocked[1:]], abs=0.12)
    inhibited = np.mean([steady_levels(rng, works=[1, 0, 1, 1]) for _ in range(30)], 0)
    assert screened.predict(inhibit=["B"]).query("step == 0")["mean"].to_numpy() == pytest.approx(
        inhibited, abs=0.25
    )


@pytest.mark.parametrize(
    ("condition", "same"),
    [
        ("no A", {"off": ["A"]}),
        ("half B", {"scale": {"B": 0.5}}),
        ("blocked", {"inhibit": ["B"], "scale": {"A": 2}}),
    ],
)
def test_two_ways_of_asking_give_one_answer(screened, condition, same):
    named, spelt = (
        screened.predict(steps=1, **asked).query("step == 0") for asked in ({"condition": condition}, same)
    )
    assert named["mean"].to_numpy() == pytest.approx(spelt["mean"].to_numpy(), abs=0.01)


@pytest.mark.parametrize(
    "asked",
    [
        {"scale": {"A": 0}},
        {"scale": {"A": "unknown"}},
        {"scale": ["A"]},
        {"inputs": {"A": 1}},
        {"inhibit": ["Z"]},
    ],
)
def test_an_intervention_that_means_nothing_is_refused(screened, asked):
    with pytest.raises(fe.InputError):
        screened.predict(**asked)


def test_none_is_inferred_where_the_scale_has_no_zero():
    rng = np.random.default_rng(6)
    source = rng.normal(0, 1, 60)
    knocked = np.arange(60) >= 50
    values = np.column_stack([source, np.where(knocked, -3, source) + rng.normal(0, 0.2, 60)])
    problem = opened("AB", {"settle": "steady"}, conditions={"out": {"off": ["A"]}})
    data = fe.Data.from_arrays(
        problem, list(values[:, None]), conditions=np.where(knocked, "out", None).tolist()
    )
    assert fe.infer(problem, data, **QUICK).predict(off=["A"]).query("step == 0")["mean"].iloc[
        1
    ] == pytest.approx(-3, abs=0.3)


def test_cultures_that_are_sampled_once_give_the_course_and_no_edges():
    rng = np.random.default_rng(7)
    times = np.repeat([0, 1, 2, 4, 8], 6)
    course = 5 + 3 * np.exp(-times[:, None] * np.array([0.2, 0.5, 1, 2]))
    problem = opened()
    table = pd.DataFrame(course + rng.normal(0, 0.2, course.shape), columns=list("ABCD"))
    data = fe.read_data(table.assign(time=times, trajectory=range(30)), problem)
    result = fe.infer(problem, data, **QUICK)
    forecast = result.forecast(data, given=0).dropna()
    assert not sure_edges(result) and np.abs(forecast["mean"] - course.ravel()).mean() < 0.15


def test_a_knock_down_of_a_steady_gene_is_not_a_knock_out():
    rng = np.random.default_rng(10)
    source = rng.lognormal(np.log(5), 0.07, 24) * (np.arange(24) < 18)
    values = np.column_stack([source, (1 + source) * rng.lognormal(0, 0.03, 24)])
    problem = opened(
        "AB", {"settle": "steady"}, conditions={"out": {"off": ["A"]}}, observation={"model": "lognormal"}
    )
    data = fe.Data.from_arrays(problem, list(values[:, None]), conditions=[None] * 18 + ["out"] * 6)
    knocked_down = fe.infer(problem, data, **QUICK).predict(scale={"A": 0.7}).query("step == 0")
    assert knocked_down["median"].to_numpy() == pytest.approx([3.5, 4.5], rel=0.25)


def test_neither_a_dose_nor_a_blank_cell_changes_the_shares_of_a_load():
    rng = np.random.default_rng(11)
    shares = rng.dirichlet([300, 300, 400], 12)
    values = np.column_stack([shares, np.repeat([0, 50], 6)])
    values[3, 1] = np.nan
    problem = opened(network={"inputs": ["D"]}, observation={"model": "lognormal"})
    result = fe.infer(problem, fe.Data.from_arrays(problem, values, load=np.full(12, 1e9)), **QUICK)
    assert result.states().smoothed.A.to_numpy() == pytest.approx(3e8, rel=0.15)


def test_a_forecast_settles_as_the_fit_did():
    rng = np.random.default_rng(12)
    conditions = {"low": {"inputs": {"D": 0}}, "high": {"inputs": {"D": 1}}}
    problem = opened("AD", {"inputs": ["D"], "settle": 5}, conditions=conditions)
    values = np.column_stack([np.repeat([1, 5], 8) + rng.normal(0, 0.2, 16), np.full(16, np.nan)])
    data = fe.Data.from_arrays(problem, list(values[:, None]), conditions=["low"] * 8 + ["high"] * 8)
    forecast = fe.infer(problem, data, **QUICK).forecast(data.select([0, 15]), given=0)
    assert forecast.query("component == 'A'")["mean"].to_numpy() == pytest.approx([1, 5], abs=0.4)


def test_times_mean_the_same_in_a_schedule_and_in_a_late_sample():
    rng = np.random.default_rng(13)
    times = 2.0 * np.arange(8)
    conditions = {"late": {"schedule": {4: "cut"}}}
    problem = opened("AB", actions={"none": {}, "cut": {"off": ["B"]}}, conditions=conditions)
    series = [np.column_stack([1 + times, np.full(8, 3)]) + rng.normal(0, 0.1, (8, 2)) for _ in range(3)]
    result = fe.infer(
        problem, fe.Data.from_arrays(problem, series, [["none"] * 7] * 3, times=[times] * 3), **QUICK
    )
    assert result.predict(condition="late").query("component == 'B' and high == 0").step.tolist() == [3]
    late = fe.Data.from_arrays(problem, np.full((1, 2), np.nan), ["none"], times=[10])
    assert result.forecast(late)["mean"][0] == pytest.approx(11, abs=2)


def test_a_rhythm_that_is_sampled_too_slowly_leaves_both_directions_open():
    rng = np.random.default_rng(14)
    phases = rng.uniform(0, 7, (3, 1)) + rng.normal(2.4, 0.15, (3, 25)).cumsum(1)
    series = np.sin(phases[..., None] + [0, 2.1, 4.2]) + rng.normal(0, 0.05, (3, 25, 3))
    problem = opened("ABC")
    result = fe.infer(problem, fe.Data.from_arrays(problem, list(series)), **QUICK)
    chances = (
        result.ranking.pivot(index="source", columns="target", values="probability").fillna(0).to_numpy()
    )
    assert chances == pytest.approx(chances.T) and 0.4 < chances.max() < 0.6
