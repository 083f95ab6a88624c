"""Inhibitors and listed edges, on every Boolean engine, against a filter written from the definition."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import norm

import fasteeinfer as fe
from fasteeinfer.core.environment import Condition, Scenarios

pytestmark = pytest.mark.filterwarnings("ignore::fasteeinfer.ConvergenceWarning")
STATES = np.array(list(product((0, 1), repeat=4)))  # U, A, B, C
TABLES = {
    "network": {
        "components": ["U", "A", "B", "C"],
        "inputs": ["U"],
        "weights": {"A": {"U": 1}, "B": {"A": 1, "U": 1}},
        "rules": {"C": "!A"},
        "unknown": "listed",
        "noise": 0.1,
        "inertia": 0,
    },
    "observation": {"baseline": 0, "shift": 1, "sd": {"U": 0.6, "A": 0.6, "B": 0.6, "C": 0.6}},
    "actions": {"none": {}, "drug": {"inhibit": ["A"]}, "feed": {"inputs": {"U": 1}}},
    "conditions": {"plain": {}, "treated": {"inhibit": ["A"]}, "starved": {"inputs": {"U": 0}}},
}


def log_likelihood(values, data):
    """Of one candidate. A drug, like any hold, acts on the state that its step leads to."""
    total = 0.0
    for first, last, condition in zip(data.starts, data.starts[1:], data.conditions, strict=False):
        u, a = STATES[:, 0], STATES[:, 1]
        belief = (1 - u) / 8 if condition == "starved" else np.full(16, 1 / 16)
        action = "none"
        for row in range(first, last):
            belief = belief * np.nanprod(norm.pdf(data.values[row, :4], STATES, 0.6), axis=1)
            total += np.log(belief.sum())
            seen = a * (condition != "treated" and action != "drug")
            action = data.action_names[max(data.actions[row], 0)]
            b = values["A->B"] * seen + values["U->B"] * u + values["bias(B)"] > 0
            rules = np.transpose([u, values["U->A"] * u, b, 1 + values["A->C"] * seen])
            on = np.abs(rules - [0, 0.1, 0.1, 0.1])
            on[:, 0] = 0 if condition == "starved" else 1 if action == "feed" else u
            belief = belief / belief.sum() @ np.where(STATES, on[:, None], 1 - on[:, None]).prod(2)
    return total


@pytest.fixture(scope="module")
def problem():
    return fe.Problem(**TABLES)


@pytest.fixture(scope="module")
def data(problem):
    return fe.simulate(problem, 6, trajectories=6, conditions=list(TABLES["conditions"]), protocol="coin")


@pytest.mark.parametrize("engine", ["exact", "reduced", "paths"])
def test_every_engine_gives_the_posterior_of_the_definition(problem, data, engine, tmp_path):
    options = {"U->A": (0, 1), "A->B": (0, 1), "U->B": (0, 1), "A->C": (0, -1), "bias(B)": (-1, 0)}
    assert {each.name: each.values for each in problem.unknowns} == options
    candidates = [dict(zip(options, values, strict=True)) for values in product(*options.values())]
    weights = np.exp([log_likelihood(values, data) for values in candidates])
    weights *= [4 ** np.count_nonzero(list(values.values())[:4]) for values in candidates]
    result = fe.infer(problem, data, engine=engine, threads=1)
    for name, _, value, probability in result.unknowns.to_numpy():
        expected = weights[[values[name] == value for values in candidates]].sum() / weights.sum()
        assert probability == pytest.approx(expected, abs=0.04 if engine == "paths" else 1e-6)
    assert list(result.states().smoothed) == list(result.predict().component.unique()) == list("UABC")
    assert result.forecast(data).component.nunique() == 4
    assert "inhibitor" not in repr(result)


def test_an_inhibited_component_still_follows_its_regulators(problem):
    drugged = problem.replace(conditions={"both": {"inhibit": ["A"], "inputs": {"U": 1}}})
    readings = fe.simulate(drugged, 400, conditions=["both"], protocol=["none"]).values
    np.testing.assert_allclose(np.nanmean(readings[:, :4], axis=0), [1, 0.9, 0.9, 0.9], atol=0.1)


@pytest.mark.parametrize("spare", [0, 8])  # summed over the states, and simulated
def test_a_component_can_be_inhibited_though_the_problem_never_does(spare):
    names = [*"UABC", *map(str, range(spare))]
    problem = fe.Problem(network=TABLES["network"] | {"components": names})
    environment = problem.environment(problem.settings(None), Condition(inhibit=(1,), inputs={0: 1}))
    scenarios = Scenarios(np.zeros(3, np.int32), np.zeros((1, 0), np.int32), np.arange(4, dtype=np.int32))
    for ends in (None, np.zeros((1, len(names)), np.uint8)):
        levels = environment.mean_levels(scenarios, 8000, np.random.default_rng(0), ends, None)
        np.testing.assert_allclose(levels.mean(0)[0, -1], [1, 0.9, 0.9, 0.9], atol=0.02)


def test_the_rest_of_the_product_takes_inhibitors(problem, data, tmp_path):
    fe.infer(problem.replace(expert={"reward": {"C": 1}}), data, threads=1).save(tmp_path / "result.json")
    result = fe.load_result(tmp_path / "result.json")
    assert result.policy(trajectories=50).choose(data.values[:2], data.actions[:1]) == "drug"
    assert not result.screen("C", pairs=False).intervention.str.contains("inhibitor").any()
    assert result.problem.network().components == tuple("UABC")
    data.save(tmp_path / "data.csv")
    np.testing.assert_allclose(fe.read_data(tmp_path / "data.csv", problem).values, data.values)


def test_data_outlast_a_change_of_dynamics():
    network = {"components": ["A", "B"], "unknown": "all"}
    problem = fe.Problem(network=network, conditions={"treated": {"inhibit": ["A"]}})
    drifts = np.random.default_rng(0).normal(size=(30, 2)).cumsum(0)
    data = fe.Data.from_arrays(problem, drifts, conditions=["treated"])
    result = fe.infer(problem, data, iterations=2, threads=1)
    assert result.problem.kind == "graded"
    np.testing.assert_array_equal(result.data.values, drifts)


def test_a_graded_network_opens_the_same_edges():
    network = {
        "components": ["A", "B"],
        "weights": {"B": {"A": -2}},
        "unknown": "listed",
        "dynamics": "graded",
    }
    (edge,) = fe.Problem(network=network).unknowns
    assert [edge.prior[edge.values.index(sign)] for sign in (-1, 0)] == pytest.approx([0.8, 0.2])
