"""One question has one answer, whichever engine, entry point or budget gives it."""

from contextlib import suppress

import numpy as np
import pytest

import fasteeinfer as fe
from helpers.reference import random_spec

pytestmark = pytest.mark.filterwarnings("ignore::fasteeinfer.utils.errors.ConvergenceWarning")
SAMPLED = {"iterations": 100, "chains": 2}
QUESTIONS = {  # what is true, what the problem leaves out, and who acts
    "look-ahead expert": ({}, {}, "expert"),
    "wrong expert": ({}, {"expert": {"confidence": None}}, "biased"),
    "open levels": ({}, {"observation": {"shift": None, "sd": None}, "network": {"noise": None}}, "protocol"),
    "open timing": ({"inertia": 0.6}, {"network": {"inertia": None}}, "expert"),
}


def question(seed, truth, left_out, account):
    """A network of three components beside one that stands alone, so that it reduces."""
    problem = random_spec(seed, 3, sd=18.0, **truth).problem(expert={"horizon": 2})
    network = problem.to_dict()["network"]
    loop = {"source": "alone", "target": "alone", "weight": 1, "unknown": True}
    problem = problem.replace(
        network={"components": [*network["components"], "alone"], "edges": [*network["edges"], loop]}
    )
    data = fe.simulate(problem, 25, 2 + 6 * bool(truth), seed, account=account)
    return problem.replace(**left_out), data


def online(problem, data):
    running = fe.solve(problem).online()
    for first, last in zip(data.starts[:-1], data.starts[1:], strict=True):
        running.start(data.values[first])
        for row in range(first + 1, last):
            running.update(int(data.actions[row - 1]), data.values[row])
    result = running.result()
    np.testing.assert_allclose(running.posterior, result.posterior, atol=1e-9)
    return result


def in_shards(problem, data, folder):
    for number in range(2):
        fe.infer_shard(problem, data, (number, 2)).save(folder / f"{number}.shard")
    return fe.merge(folder.glob("*.shard"))


@pytest.mark.parametrize(("seed", "name"), list(enumerate(QUESTIONS)))
def test_every_route_gives_the_same_answer(seed, name, tmp_path):
    problem, data = question(seed, *QUESTIONS[name])
    expected = fe.infer(problem, data)
    fe.infer(problem, data, checkpoint=tmp_path / "checkpoint")
    routes = {
        "resumed": fe.infer(problem, data, checkpoint=tmp_path / "checkpoint"),
        "shards": in_shards(problem, data, tmp_path),
        "sampled": fe.infer(problem, data, search="sample", engine="exact", **SAMPLED),
        "paths": fe.infer(problem, data, engine="paths", seed=1, **SAMPLED),
    }
    if name != "open levels":  # these need the noise and the levels
        routes["solution"] = fe.solve(problem).infer(data)
        routes["online"] = online(problem, data)
    if name.endswith("expert"):  # and this one timing
        routes["reduced"] = fe.infer(problem, data, engine="reduced")
    for route, result in routes.items():
        assert result.assumptions == expected.assumptions, route
        error = 4 * result.diagnostics.get("standard_error", 0) + 2e-3
        error += 0.02 * (route == "paths" and len(expected.timing) > 1)  # it has finer steps of inertia
        np.testing.assert_allclose(result.edges.probability, expected.edges.probability, 0, error, route)


@pytest.mark.parametrize("engine", [None, "exact", "paths"])
@pytest.mark.parametrize("seconds", [0.01, 0.3])
def test_a_short_budget_may_set_the_actions_aside_but_assumes_no_timing(engine, seconds):
    problem, data = question(3, *QUESTIONS["open timing"])
    expected = fe.infer(problem, data, "conventional").assumptions
    with suppress(fe.TooLargeError):
        result = fe.infer(problem, data, engine=engine, seconds=seconds)
        assert all(result.assumptions[part] == expected[part] for part in ("noise", "measurement"))
        assert result.assumptions["timing"]["value"] == expected["timing"]["value"]
        assert (result.assumptions["accounts"]["status"] == "set aside") == (result.likelihood != "robust")
        assert result.timing.inertia[0] > 0.3 or not result.diagnostics["converged"]


def test_a_checkpoint_is_not_resumed_under_another_engine(tmp_path):
    problem, data = question(0, {}, {}, "expert")
    options = {"checkpoint": tmp_path / "checkpoint", "iterations": 5, "chains": 2}
    fe.infer(problem, data, engine="paths", **options)
    for engine in None, "exact":
        with pytest.raises(fe.InputError, match="different engines"):
            fe.infer(problem, data, engine=engine, **options)


@pytest.mark.parametrize("options", [{}, {"engine": "paths", **SAMPLED}])
def test_an_edge_that_rests_on_the_actions_is_marked_and_never_sure(options):
    edges = [{"source": "A", "target": "B", "weight": 0, "unknown": True}]
    problem = fe.Problem(
        network={"components": ["A", "B"], "edges": edges, "noise": 0.05, "inertia": 0},
        actions={"none": {}, "dose": {"on": ["A"], "cost": 0.1}},
        expert={"reward": {"B": 1}, "horizon": 2, "confidence": 0.9},
        observation={"baseline": 0, "shift": 3, "sd": 1},
        data={"unmeasured": ["B"]},
    )
    data = fe.simulate(problem, 80, account="biased", belief=[1])
    trusting = fe.infer(problem, data, "exact", **options).ranking
    assert trusting.probability[0] > 0.99
    (edge,) = fe.infer(problem, data, **options).ranking.itertuples()
    assert edge.probability < 0.95
    assert edge.actions_alone
