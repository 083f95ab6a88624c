"""A reduced network gives the exact engine's numbers."""

from dataclasses import replace

import numpy as np
import pytest

import fasteeinfer as fe

READINGS = {"baseline": 0, "shift": 1, "sd": 0.6}


def unknown(source, target, weight):
    return {"source": source, "target": target, "weight": weight, "unknown": True}


TABLES = {
    "network": {
        "components": list("UVWABCDEF"),
        "inputs": list("UVW"),
        "initial": {"U": 1},
        "noise": 0.05,
        "inertia": 0,
        "rules": {"A": "U & !B", "B": "A | V", "C": "W ^ D | !U & A", "E": "B & D"},
        "weights": {"D": {"U": 1}, "F": {"E": 1}},
        "edges": [unknown("B", "A", -1), unknown("C", "D", -1), unknown("V", "D", 0), unknown("A", "F", 0)],
    },
    "actions": {"none": {}, "push": {"flip": ["A", "C"], "cost": 0.2}},
    "conditions": {"fed": {"on": ["V"]}, "knock_out": {"off": ["V", "C"]}},
    "observation": READINGS,
    "data": {"unmeasured": ["B", "E", "F"]},
}
EXPERT = {"reward": {"B": -1, "A": 0.5}, "confidence": 0.7}


@pytest.mark.parametrize(
    ("changes", "likelihood"),
    [
        ({}, "conventional"),
        ({"network": {"noise": {"values": [0.05, 0.2], "truth": 0.05}, "max_in_degree": 1}}, "conventional"),
        ({"network": {"inertia": 0.3, "substeps": 2}}, "conventional"),
        ({"expert": EXPERT}, "exact"),
        ({"expert": EXPERT | {"horizon": 2}}, "robust"),
    ],
)
@pytest.mark.parametrize("unrecorded", [False, True])
def test_every_score_is_the_exact_one(changes, likelihood, unrecorded):
    problem = fe.Problem(**TABLES).replace(**changes)
    data, states = fe.simulate(problem, 6, 3, conditions=["fed", "knock_out", None], return_states=True)
    labels, actions = np.full(data.values.shape, -1, np.int32), data.actions.copy()
    labels[2, 2], actions[1] = states[2, 2], -1 if unrecorded else actions[1]
    data = replace(data, labels=labels, actions=actions)
    exact, reduced = (fe.infer(problem, data, likelihood, engine=name) for name in ("exact", "reduced"))
    assert reduced.diagnostics["largest_piece"] < 7
    assert reduced.log_likelihood == pytest.approx(exact.log_likelihood, abs=1e-6, nan_ok=True)
    assert reduced.log_evidence == pytest.approx(exact.log_evidence)
    for table, column in (("unknowns", "probability"), ("models", "posterior"), ("accounts", "probability")):
        found, expected = (getattr(result, table)[column].to_numpy(float) for result in (reduced, exact))
        assert found == pytest.approx(expected, abs=1e-6)
    assert len(reduced.map_models) == len(exact.map_models)
    assert np.concatenate(reduced.measured_log_marginals) == pytest.approx(
        np.concatenate(exact.measured_log_marginals)
    )


def test_many_small_loops_behind_known_inputs_are_searched_exhaustively(tmp_path):
    inputs, rules, edges = [f"u{i}" for i in range(20)], {}, []
    for i in range(20):
        rules |= {f"a{i}": f"u{i} & !b{i} | !u{i} & a{(i + 1) % 20}", f"b{i}": f"a{i}"}
        edges.append(unknown(f"b{i}", f"a{i}", -1))
    network = {
        "components": [*inputs, *rules],
        "inputs": inputs,
        "rules": rules,
        "edges": edges,
        "noise": 0.02,
    }
    problem = fe.Problem(network=network | {"initial": dict.fromkeys(inputs, 1)}, observation=READINGS)
    result = fe.infer(problem, fe.simulate(problem, 40), threads=1)
    assert (result.search, result.diagnostics["pieces"]) == ("exhaustive", 20)
    assert result.edges.query("value == -1").probability.min() > 0.9
    result.save(tmp_path / "result.json")
    assert "20 independent pieces" in " ".join(repr(fe.load_result(tmp_path / "result.json")).split())
    result.report(tmp_path / "report.html")


SWITCHED = {
    "actions": {
        "none": {},
        "push": {"flip": ["A", "U"]},
        "dose": {"on": ["V"], "off": ["W"]},
        "wash": {"off": ["V"]},
    },
    "network": {"initial": {"U": 1, "V": 0}},
}


@pytest.mark.parametrize(
    "network",
    [
        {},
        {"inertia": 0.3, "substeps": 2},
        {"noise": 0.0},
        {"inputs": ["U", "V"], "drivers": ["W"], "prevalence": {"W": 0.3}},
        {"switching": {"W": 0.2}, "noise": {"values": [0.05, 0.2], "truth": 0.05}},
    ],
)
@pytest.mark.parametrize("unrecorded", [False, True])
def test_inputs_and_drivers_that_are_known_in_every_row_add_no_states(network, unrecorded):
    problem = fe.Problem(**TABLES).replace(**SWITCHED).replace(network=network)
    data, states = fe.simulate(
        problem, 12, 3, conditions=["fed", None, None], protocol="coin", return_states=True
    )
    labels, actions = np.full(data.values.shape, -1, np.int32), data.actions.copy()
    labels[:, 2], actions[20] = states[:, 2], -1 if unrecorded else actions[20]
    data = replace(data, labels=labels, actions=actions)
    exact, reduced = (fe.infer(problem, data, engine=name) for name in ("exact", "reduced"))
    assert reduced.diagnostics["largest_piece"] == (7 if unrecorded else 4)
    assert reduced.log_likelihood == pytest.approx(exact.log_likelihood, abs=1e-6)


def test_thirty_known_drivers_leave_a_small_network_exact():
    drivers, rng = [f"u{i}" for i in range(30)], np.random.default_rng(0)
    rules = {f"a{i}": f"a{(i + 1) % 5} ^ ({' & '.join(rng.choice(drivers, 2, False))})" for i in range(5)}
    edges = [unknown("a1", "a0", 1), unknown("u3", "a2", 0), unknown("u4", "a3", -1)]
    network = {"components": [*drivers, *rules], "drivers": drivers, "rules": rules, "edges": edges}
    problem = fe.Problem(network=network | {"noise": 0.02, "inertia": 0}, observation=READINGS | {"sd": 0.3})
    data, states = fe.simulate(problem, 60, return_states=True)
    labels = np.where(np.arange(35) < 30, states, -1).astype(np.int32)
    result = fe.infer(problem, replace(data, labels=labels))
    assert (result.search, result.diagnostics["largest_piece"]) == ("exhaustive", 5)
    assert result.summary.by_posterior.settings[0].tolist() == list(problem.truth)


def test_draws_doubt_the_expert_as_the_tables_do():
    p53 = fe.load_problem("p53").replace(observation={"sd": 100}, expert={"horizon": 3})
    problem = p53.replace(network={"components": [*p53.components, "z"], "rules": {"z": "!z"}})
    summary = fe.infer(problem, fe.simulate(problem, 100, account="expert"), engine="reduced").summary
    assert summary.doubt > 0.05
    for drawn, marginal in zip(summary.draws["settings"].T, summary.log_marginals, strict=True):
        assert (drawn == marginal.argmax()).mean() == pytest.approx(np.exp(marginal.max()), abs=0.035)
        assert (drawn == marginal.argmax()).mean() < 0.98
