"""The hidden-path engine against the exact one, on networks that both can take."""

from dataclasses import replace

import numpy as np
import pytest

import fasteeinfer as fe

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
    "an expert": {"expert": EXPERT},
    "a softmax expert": {"expert": EXPERT | {"policy": "softmax", "confidence": 3}},
    "an expert of unknown mind": {"expert": EXPERT | {"horizon": [1, 3], "confidence": None}},
}


def simulated(changes, seed=1):
    problem = fe.Problem(**TABLES).replace(**changes)
    return problem, fe.simulate(problem, 10, 2, seed, conditions=["wild", "knock_out"])


def both(problem, data, likelihood, **options):
    exact = fe.infer(problem, data, likelihood, engine="exact", **options)
    paths = fe.infer(
        problem, data, likelihood, engine="paths", iterations=250, chains=2, threads=1, **options
    )
    return exact, paths


def assert_agree(exact, paths):
    assert exact.unknowns.probability.between(0.1, 0.9).any()  # or the test would be too easy
    assert paths.unknowns.probability.to_numpy() == pytest.approx(exact.unknowns.probability, abs=0.03)


@pytest.mark.parametrize("case", CASES)
def test_the_posterior_is_the_exact_one(case):
    problem, data = simulated(CASES[case])
    exact, paths = both(problem, data, "exact" if problem.expert else "conventional")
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
