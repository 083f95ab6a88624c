"""Ordinary faults in data, under default settings: each must leave the answer right, and be said."""

import json
from dataclasses import replace

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.engines.exact import engine

P53 = fe.load_problem("p53")
LEVELS = {"baseline": 20, "shift": 30, "sd": 6}
MEASUREMENTS = {
    "gaussian": {"baseline": 20, "shift": 30, "sd": 10},
    "lognormal": {"baseline": 0, "shift": 1, "sd": 0.3, "zero_off": 0, "zero_on": 0},
    "poisson": {"baseline": 1.6, "shift": 1.1},
    "negative-binomial": {"baseline": 3, "shift": 1.2, "dispersion": 0.1},
}


def chance(result, source, value, target="T"):
    return result.edges.set_index(["source", "target", "value"]).probability[source, target, value]


@pytest.mark.parametrize(("model", "factor"), [("gaussian", -20), *((model, 10) for model in MEASUREMENTS)])
def test_one_bad_cell_leaves_the_edges_alone_and_is_named(model, factor):
    bare = P53.replace(observation=None)
    clean = fe.simulate(bare.replace(observation={"model": model, **MEASUREMENTS[model]}), 100, seed=1)
    values, row = clean.values.copy(), int(np.nanargmax(clean.values[:, 2]))
    values[row, 2] *= factor
    problem = bare.replace(observation={"model": model})
    good, bad = (fe.infer(problem, data, "conventional") for data in (clean, replace(clean, values=values)))
    np.testing.assert_allclose(bad.edges.probability, good.edges.probability, atol=0.1)
    assert good.suspect_cells.empty
    assert bad.suspect_cells[["component", "row", "discounted"]].values.tolist() == [["Wip1", row, True]]
    assert clean.where(row) in " ".join(bad.notes) and bad.verdict.fits


def driven(seed, rows=150, on=0.5, stay=0.0):
    """T follows A, and B has nothing to do with it. Columns A, B, T."""
    rng = np.random.default_rng(seed)
    states = rng.random((rows, 3)) < (on, 0.5, 0.5)
    for row in range(1, rows):
        states[row, 0] = states[row - 1, 0] if rng.random() < stay else states[row, 0]
        states[row, 2] = states[row - 1, 0] ^ (rng.random() < 0.02)
    return states


def one_target(observation=None, **network):
    network = {"components": ["A", "B", "T"], "unknown": {"targets": ["T"]}, **network}
    return fe.Problem(network=network, observation=observation)


def inferred(problem, values):
    return fe.infer(problem, fe.Data.from_arrays(problem, values))


def readings(states, seed=0, sd=6):
    return np.random.default_rng(seed).normal(20 + 30 * states, sd)


@pytest.mark.parametrize("drivers", [["A", "B"], []])
@pytest.mark.parametrize("fault", ["unmeasured", "off", "off, with given levels", "no reads", "binary"])
def test_a_silent_drivers_edges_keep_their_prior(fault, drivers):
    states = driven(0) & (True, False, True)
    observation, values = {
        "unmeasured": ({}, readings(states) * (1, np.nan, 1)),
        "off": ({}, readings(states)),
        "off, with given levels": (LEVELS | {"sd": 12}, readings(states, sd=12)),
        "no reads": ({"model": "negative-binomial"}, np.random.default_rng(0).poisson(40 * states)),
        "binary": ({"model": "bernoulli"}, 1.0 * states),
    }[fault]
    result = inferred(one_target(observation, drivers=drivers, noise=0.02), values)
    assert [chance(result, "B", value) for value in (-1, 0, 1)] == pytest.approx([0.25, 0.5, 0.25])
    assert chance(result, "A", 1) > 0.99
    assert any("keep the prior: B" in note for note in result.notes)


def test_a_rare_drivers_edge_is_found_through_overlapping_levels():
    problem = one_target(LEVELS | {"sd": 15}, drivers=["A", "B"], noise=0.02)
    result = inferred(problem, readings(driven(0, 400, on=0.06), sd=15))
    assert chance(result, "A", 1) > 0.9
    assert result.problem.to_dict()["network"]["prevalence"]["A"] == pytest.approx(0.06, abs=0.04)


def test_a_drivers_edge_survives_gaps_in_its_readings():
    values = readings(driven(0, 200, stay=0.85))
    values[np.random.default_rng(1).random(200) < 0.7, 0] = np.nan
    assert chance(inferred(one_target(drivers=["A", "B"], noise=0.02), values), "A", 1) > 0.95


def test_components_with_no_rule_are_drivers():
    values = readings(driven(0))
    found, stated = (inferred(one_target(drivers=drivers, inertia=0), values) for drivers in ([], ["A", "B"]))
    assert found.problem.noise_levels[0] < 0.06
    np.testing.assert_allclose(found.edges.probability, stated.edges.probability)


def test_an_unmeasured_dose_stays_off_between_doses():
    problem = one_target(noise=0.02).replace(actions={"none": {}, "dose": {"on": ["A"]}})
    states = driven(0, on=0.2)
    data = fe.Data.from_arrays(problem, readings(states) * (np.nan, 1, 1), 1 * states[1:, 0])
    assert chance(fe.infer(problem, data), "A", 1) > 0.99


@pytest.mark.parametrize("search", ["exhaustive", "sample"])
def test_single_rows_are_said_to_hold_nothing(search):
    problem = P53.replace(expert=None, actions=None)
    data = fe.Data.from_arrays(problem, list(np.random.default_rng(0).normal(35, 15, (30, 1, 4))))
    result = fe.infer(problem, data, search=search)
    for text in (result.verdict.alerts[0], result.check().verdict, result.to_dict()["verdict"]["text"]):
        assert "hold nothing" in text and "after its first row" in text


@pytest.mark.parametrize(("grid", "piles_up"), [([0.001, 0.002, 0.005], True), ([0.005, 0.05, 0.3], False)])
def test_a_posterior_at_the_end_of_its_grid_is_said_to_be(grid, piles_up):
    result = fe.infer(P53.replace(network={"noise": grid}), fe.simulate(P53, 300, seed=0), "conventional")
    assert any("noise piles up" in alert for alert in result.verdict.alerts) == piles_up


def test_a_bounded_check_finds_a_misfit_late_in_the_data(monkeypatch):
    monkeypatch.setattr(engine, "EXPLAINED_ROWS", (30, 300))
    problem = P53.replace(network={"initial": dict.fromkeys(P53.components, 0)})
    clean = fe.simulate(problem, 1500, seed=0)
    values = clean.values.copy()
    values[1000:] = np.random.default_rng(0).permuted(values[1000:], axis=0)
    good, bad = (fe.infer(problem, data, "conventional") for data in (clean, replace(clean, values=values)))
    assert good.verdict.fits and not good.verdict.alerts
    assert bad.verdict.fits is False and bad.verdict.rows_checked <= 300
    assert "No candidate fits" in json.loads(json.dumps(bad.to_dict()))["verdict"]["alerts"][0]


def test_readings_over_orders_of_magnitude_are_put_on_a_log_scale():
    problem, states = one_target(noise=0.02), driven(0)
    skewed = np.random.default_rng(0).lognormal(4 * states, 1)
    result = inferred(problem, skewed)
    assert result.problem.observation.name == "lognormal" and chance(result, "A", 1) > 0.99
    assert inferred(problem, np.abs(readings(states))).problem.observation.name == "gaussian"
    assert (
        inferred(one_target({"model": "gaussian"}, noise=0.02), skewed).problem.observation.name == "gaussian"
    )


def test_online_results_adapt_to_drivers_as_infer_does():
    with pytest.raises(fe.InputError, match="no rule for A, B"):
        fe.solve(one_target(LEVELS, noise=0.02)).online()
    online = fe.solve(one_target(LEVELS, drivers=["A", "B"], noise=0.02)).online()
    for row in readings(driven(0, 40)) * (1, np.nan, 1):
        online.update("none", row)
    assert chance(online.result(), "B", 0) == pytest.approx(0.5)


def test_the_terminal_the_json_and_the_page_give_one_verdict(tmp_path):
    problem = P53.replace(network={"edges": P53.to_dict()["network"]["edges"][:5]})  # without three edges
    result = fe.infer(problem, fe.simulate(P53, 200, seed=0), "conventional")
    result.report(tmp_path / "page.html")
    for text in (repr(result), json.dumps(result.to_dict()), (tmp_path / "page.html").read_text()):
        assert "No candidate fits" in text


def test_a_graded_network_names_its_bad_cell():
    problem = fe.Problem(network={"components": ["A", "B"], "unknown": "all", "dynamics": "graded"})
    values = 30 + np.random.default_rng(0).normal(size=(60, 2)).cumsum(axis=0)
    assert not fe.infer(
        problem, fe.Data.from_arrays(problem, values), iterations=30, chains=2
    ).suspects.cells.any()
    values[40, 1] = -999
    assert np.argwhere(
        fe.infer(problem, fe.Data.from_arrays(problem, values), iterations=30, chains=2).suspects.cells
    ).tolist() == [[40, 1]]


@pytest.mark.filterwarnings("ignore::fasteeinfer.utils.errors.ConvergenceWarning")
@pytest.mark.parametrize("reading", [np.nan, 0.0])
def test_a_graded_networks_silent_driver_keeps_its_prior(reading):
    values = np.random.default_rng(0).normal(size=(60, 3))
    values[1:, 2] += values[:-1, 0]
    values[:, 1] = reading
    problem = one_target(dynamics="graded")
    result = fe.infer(problem, fe.Data.from_arrays(problem, values), chains=4, iterations=1000)
    assert [chance(result, "B", value) for value in (-1, 0, 1)] == pytest.approx([0.125, 0.75, 0.125])
    assert chance(result, "A", 1) > 0.9
