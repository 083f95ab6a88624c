"""Which dynamics a problem has, and the keys that open its edges."""

import pickle

import numpy as np
import pandas as pd
import pytest

import fasteeinfer as fe
from fasteeinfer.models.graded.choice import reason_for_levels
from fasteeinfer.models.graded.scale import Scale

OPEN = {"components": list("ABC"), "unknown": "all"}


def priors_of(problem):
    return {each.name: each.prior for each in problem.unknowns if each.kind == "edge"}


def reason(values):
    problem = fe.Problem(network=OPEN)
    return reason_for_levels(problem.observation, fe.Data.from_arrays(problem, values))


def test_a_graded_problem_has_no_self_edges_and_survives_copying():
    problem = fe.Problem(network=OPEN, actions={"dose": {"affects": "unknown"}})
    for copy in (problem, fe.Problem(**problem.to_dict()), pickle.loads(pickle.dumps(problem))):
        assert isinstance(copy, fe.Problem) and copy.kind == "graded" and len(copy.unknowns) == 6
    assert problem.replace(actions=None).kind == "boolean"


@pytest.mark.parametrize(
    "tables",
    [
        {"network": OPEN | {"noise": 0.1}},
        {"network": OPEN | {"rules": {"A": "B"}}},
        {"network": OPEN | {"inertia": 0}},
        {"network": OPEN, "actions": {"flip": {"flip": ["A"]}}},
        {"network": OPEN, "observation": {"model": "bernoulli"}},
    ],
)
def test_what_is_boolean_settles_the_dynamics(tables):
    assert fe.Problem(network=OPEN).leaves_dynamics_open and not fe.Problem(**tables).leaves_dynamics_open
    with pytest.raises(fe.InputError, match="is for Boolean networks"):
        fe.Problem(**tables).replace(network={"dynamics": "graded"})


@pytest.mark.parametrize("dynamics", ["boolean", "graded"])
def test_sources_and_a_table_of_priors(dynamics, tmp_path):
    (tmp_path / "priors.csv").write_text("TF;Target;Prior;Sign\nA;C;0,8;inhibits\nB;C;0,4;\nA;B;0,9;+\n")
    network = OPEN | {"dynamics": dynamics, "unknown": {"sources": ["A", "B"], "targets": ["C"]}}
    found = priors_of(fe.Problem(network=network | {"priors": "priors.csv"}, folder=str(tmp_path)))
    assert found == {"A->C": pytest.approx((0.8, 0.2, 0)), "B->C": pytest.approx((0.2, 0.6, 0.2))}
    frame = pd.DataFrame({"source": ["A", "D"], "target": ["C", "C"], "probability": [0.5, 0.5]})
    assert priors_of(fe.Problem(network=network | {"priors": frame[:1]}))["A->C"] == (0.25, 0.5, 0.25)
    assert "not components: D." in fe.Problem(network=network | {"priors": frame}).notes[0]


@pytest.mark.parametrize("sd", [0.1, 0.4])
def test_boolean_data_are_not_taken_for_graded(sd):
    rng = np.random.default_rng(0)
    for _ in range(10):
        states = [rng.random(3) < 0.5]
        for _ in range(150):
            a, b, c = states[-1]
            states.append(np.array([not c, a, a and b]) ^ (rng.random(3) < 0.05))
        assert reason(np.array(states) + rng.normal(2, sd, (151, 3))) is None


def test_drift_and_a_common_cause_call_for_levels():
    rng = np.random.default_rng(0)
    assert "gradual change" in reason(rng.normal(size=(100, 3)).cumsum(0))
    assert "common cause" in reason(rng.normal(size=(200, 3)) + 3 * (np.arange(200) // 8 % 2)[:, None])


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_the_transform_that_evens_the_noise_is_chosen(power):
    rng, problem = np.random.default_rng(0), fe.Problem(network=OPEN)
    even = 4 + 3 * np.sin(np.arange(400) / 20)[:, None] + rng.normal(0, 0.15, (400, 3))
    data = fe.Data.from_arrays(problem, even ** (1 / power) if power else np.exp(even))
    scale = Scale.of(problem.observation, data, np.zeros(data.values.shape, bool))
    assert scale.power == power and scale.values(scale.levels(data)) == pytest.approx(data.values)


def test_a_boolean_result_is_ranked_too():
    problem = fe.load_problem("p53")
    result = fe.infer(problem, fe.simulate(problem, 20, protocol="coin"), "conventional")
    absent = result.edges.query("value == 0").set_index(["source", "target"]).probability
    ranking = result.ranking.set_index(["source", "target"]).probability
    assert ranking.is_monotonic_decreasing and (ranking + absent).to_numpy() == pytest.approx(1)
