"""The hidden-path engine against the exact one, on networks that both can take."""

from dataclasses import replace

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.engines.paths import engine
from fasteeinfer.engines.shared.walkers import Focus

pytestmark = pytest.mark.filterwarnings("ignore::fasteeinfer.ConvergenceWarning")  # the runs are kept short

TABLES = {
    "network": {
        "components": list("UABCDE"),
        "inputs": ["U"],
        "noise": 0.08,
        "inertia": 0,
        "rules": {"A": "U & !E", "B": "A", "C": {"values": ["B", "B ^ U"], "truth": "B"}, "E": "D & !E"},
        "bias": {"D": {"values": [0, 1], "truth": 0}},
        "edges": [
            {"source": "E", "target": "A", "weight": -1, "unknown": True},
            {"source": "D", "target": "B", "weight": 0, "unknown": True},
            {"source": "C", "target": "D", "weight": 1, "unknown": True},
            {"source": "D", "target": "D", "weight": 0, "unknown": True},
        ],
    },
    "actions": {
        "none": {},
        "dose": {"on": ["U"], "cost": 0.1},
        "push": {"flip": ["C"], "off": ["U"], "cost": 0.2},
    },
    "conditions": {"wild": {"initial": {"A": 0.9}}, "knock_out": {"off": ["B"]}},
    "observation": {"baseline": 0, "shift": 1, "sd": 0.8},
    "data": {"unmeasured": ["A", "B"]},
}
EXPERT = {"reward": {"E": 1, "D & !C": -0.6}, "horizon": 3, "confidence": 0.7}
OPEN = {
    "rules": {"A": "U & !E", "B": "A", "C": "B", "E": "D & !E"},
    "edges": [],
    "unknown": {"targets": ["D"]},
}
CASES = {
    "a hidden chain": {},
    "hardly any noise": {"network": {"noise": 0.001}},
    "no noise": {"network": {"noise": 0.0}},
    "a list of noises": {"network": {"noise": {"values": [0.05, 0.1, 0.2], "truth": 0.1}}},
    "inertia": {"network": {"inertia": {"values": [0.3, 0.5], "truth": 0.5}}},
    "substeps": {"network": {"substeps": 2}},
    "inertia and substeps": {"network": {"inertia": 0.4, "substeps": 2}},
    "a driver": {"network": {"inputs": [], "drivers": ["U"]}},
    "an open rule": {"network": OPEN | {"weights": {"D": {"C": 1}}, "max_in_degree": 2}},
    "an input that switches": {"network": {"switching": {"U": 0.2}}},
    "a rule that reaches no reading": {
        "data": {"unmeasured": ["A", "D", "E"]},
        "network": {
            "edges": TABLES["network"]["edges"][2:],
            "rules": TABLES["network"]["rules"] | {"A": "U"},
        },
    },
    "an expert": {"expert": EXPERT},
    "a softmax expert": {"expert": EXPERT | {"policy": "softmax", "confidence": 3}},
    "an expert of unknown mind": {"expert": EXPERT | {"horizon": [1, 3], "confidence": None}},
}


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """So that the paths themselves sample whatever is left out."""
    monkeypatch.setattr("fasteeinfer.api.planner.MOST_CALIBRATED", 0)


def simulated(changes, seed=1):
    problem = fe.Problem(**TABLES).replace(**changes)
    return problem, fe.simulate(problem, 10, 2, seed, conditions=["wild", "knock_out"])


def both(problem, data, likelihood, iterations=250, **options):
    exact = fe.infer(problem, data, likelihood, engine="exact", **options)
    paths = fe.infer(
        problem, data, likelihood, engine="paths", iterations=iterations, chains=2, threads=1, **options
    )
    return exact, paths


def assert_agree(exact, paths):
    assert exact.unknowns.probability.between(0.1, 0.9).any()  # or the test would be too easy
    assert paths.unknowns.probability.to_numpy() == pytest.approx(exact.unknowns.probability, abs=0.03)


@pytest.mark.parametrize("case", CASES)
def test_the_posterior_is_the_exact_one(case):
    problem, data = simulated(CASES[case])
    iterations = 1000 if len(problem.noise_levels) > 1 else 250  # a jump between listed noises is rare
    exact, paths = both(problem, data, "exact" if problem.expert else "conventional", iterations)
    assert_agree(exact, paths)
    if problem.expert and len(problem.expert.goals) > 1:
        assert paths.goals.probability.to_numpy() == pytest.approx(exact.goals.probability, abs=0.03)
        assert paths.confidence["mean"].to_numpy() == pytest.approx(exact.confidence["mean"], abs=0.03)


@pytest.mark.parametrize("likelihood", ["conventional", "exact"])
def test_unrecorded_actions_and_labels(likelihood):
    problem, data = simulated({"expert": EXPERT})
    actions, labels = data.actions.copy(), np.full(data.values.shape, -1, np.int32)
    actions[[1, 2, 7, 15]], labels[4, 1] = -1, 1
    assert_agree(*both(problem, replace(data, actions=actions, labels=labels), likelihood))


def test_smoothed_states_are_the_exact_ones():
    problem, data = simulated({})
    exact, paths = (result.states([7]) for result in both(problem, data, "conventional"))
    assert paths.smoothed.to_numpy() == pytest.approx(exact.smoothed.to_numpy(), abs=0.05)


@pytest.mark.parametrize("case", ["a hidden chain", "inertia", "a softmax expert"])
def test_rules_that_move_only_in_focus_have_the_exact_posterior(case, monkeypatch):
    monkeypatch.setattr(engine, "focus_from", lambda *_: Focus(everywhere=0, paths=0.2, rules=0.3))
    problem, data = simulated(CASES[case])
    assert_agree(*both(problem, data, "exact" if problem.expert else "conventional"))


def test_a_level_that_is_left_out_is_averaged_over():
    """Against a sum over a grid of shifts. The best single shift gives another answer."""
    problem = fe.Problem(**TABLES).replace(observation={"sd": 1.3, "contamination": 0})
    data = fe.simulate(problem, 12, 4, 3, conditions=["wild"] * 4)
    shifts = np.arange(0.1, 3, 0.2)
    results = [
        fe.infer(
            problem.replace(observation={"shift": dict.fromkeys("UABCE", 1) | {"D": shift}}), data, threads=1
        )
        for shift in shifts
    ]
    evidence = np.array([result.log_evidence for result in results])
    weights = np.exp(evidence - evidence.max())
    chances = np.array([result.unknowns.probability for result in results])
    expected = weights @ chances / weights.sum()
    opened = problem.replace(observation={"shift": dict.fromkeys("UABCE", 1)})
    paths = fe.infer(opened, data, engine="paths", iterations=1200, chains=2, threads=1)
    assert np.abs(chances[weights.argmax()] - expected).max() > 0.1
    assert paths.unknowns.probability.to_numpy() == pytest.approx(expected, abs=0.05)
    assert paths.problem.observation.values["shift"][4] == pytest.approx(
        weights @ shifts / weights.sum(), abs=0.08
    )


def test_a_reading_that_contradicts_a_hold_says_nothing_of_the_neighbours():
    edges = [{"source": "H", "target": target, "weight": 1, "unknown": True} for target in "TR"]
    network = {"components": list("HTRQ"), "rules": dict.fromkeys("HTRQ", "H"), "edges": edges, "inertia": 0}
    problem = fe.Problem(
        network=network | {"noise": {"values": [0.05, 0.1, 0.2], "truth": 0.1}},
        conditions={"drug": {"off": ["T"]}},
        observation={"baseline": 0, "shift": 1, "sd": 0.1},
        data={"unmeasured": ["H"]},
    )
    assert_agree(
        *both(problem, replace(fe.simulate(problem, 40, 2, 1), conditions=("drug", "drug")), "conventional")
    )


def test_levels_given_a_path_have_their_textbook_posterior():
    """Each baseline is its component's own and the sd is shared, so a chi-square and Student's t hold."""
    rng = np.random.default_rng(0)
    problem = fe.Problem(
        network={"components": list("ABC"), "noise": 0.1},
        observation={"baseline": 0, "shift": 2, "sd": 1, "contamination": 0},
    )
    readings = rng.normal(size=(6, 3)) + np.array([0, 20, 40])
    given = problem.replace(observation={"baseline": None, "sd": None}).observation
    data = fe.Data.from_arrays(problem, readings)
    off = np.zeros((6, 3), np.uint8)
    drawn = [list(given.redrawn(data, off, False, rng).values.values()) for _ in range(3000)]
    baselines, shifts, sds = np.moveaxis(drawn, 1, 0)
    variance = 6 * readings.var(0).sum() / (15 - 2)
    assert (shifts == 2).all() and (sds == sds[:, :1]).all()
    assert (sds**2).mean() == pytest.approx(variance, rel=0.1)
    assert baselines.mean(0) == pytest.approx(readings.mean(0), abs=0.08)
    assert baselines.var(0).mean() == pytest.approx(variance / 6, rel=0.15)
