"""Every kind of model and every engine, against the protocols. A new registration needs a case here."""

import json
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache

import grimp
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats
from scipy.sparse.csgraph import connected_components

import fasteeinfer as fe
from fasteeinfer.api import registry
from fasteeinfer.api.planner import plan_search
from fasteeinfer.api.registry import pack_problem, unpack_problem
from fasteeinfer.cli import main
from fasteeinfer.core.job import Job, Method, Request, SamplingOptions
from fasteeinfer.io import store
from fasteeinfer.tabular import Gaussian
from fasteeinfer.utils.records import as_tables, from_tables

# The chains are short on purpose: the protocols hold whether or not they converge.
pytestmark = pytest.mark.filterwarnings("ignore::fasteeinfer.utils.errors.ConvergenceWarning")
SHORT = {"search": "sample", "iterations": 30, "chains": 2}


def boolean():
    problem = fe.load_problem("p53")
    return problem, fe.simulate(problem, steps=15, trajectories=2)


def in_two_pieces():
    edges = [
        {"source": source, "target": target, "weight": weight, "unknown": True}
        for source, target, weight in (("A", "B", 1), ("B", "A", -1), ("C", "D", 1), ("D", "C", 1))
    ]
    problem = fe.Problem(
        network={"components": list("ABCD"), "edges": edges, "noise": 0.1, "inertia": 0},
        actions={"none": {}, "flip": {"flip": ["A"]}},
        observation={"baseline": 0, "shift": 2, "sd": 1},
    )
    return problem, fe.simulate(problem, steps=15, trajectories=2)


def graded():
    network = {"components": ["A", "B", "C"], "unknown": "all", "dynamics": "graded"}
    problem = fe.Problem(network=network, actions={"none": {}, "block": {"off": ["A"]}})
    rng = np.random.default_rng(0)
    values = list(rng.normal(size=(2, 16, 3)).cumsum(1))
    return problem, fe.Data.from_arrays(problem, values, [["none"] * 12 + ["block"] * 3] * 2)


def tabular(stay=(0.6, 0.75, 0.9)):
    def moves(theta):
        keep = theta["stay"]
        return np.array([[[keep, 1 - keep], [1 - keep, keep]], [[0.9, 0.1], [0.9, 0.1]]])

    expert = {"reward": [1.0, 0.0], "discount": 0.9, "policy": "softmax", "confidence": 1}
    problem = fe.TabularProblem(
        moves, Gaussian([0, 2], 1), theta={"stay": stay}, truth={"stay": 0.75}, expert=expert
    )
    return problem, fe.simulate(problem, steps=15, trajectories=2)


CASES = {  # (engine, kind of model, search): the problem and data, and the options of `infer`
    ("exact", "boolean", "exhaustive"): (boolean, {"search": "exhaustive"}),
    ("exact", "boolean", "sample"): (boolean, SHORT),
    ("exact", "tabular", "exhaustive"): (tabular, {"search": "exhaustive"}),
    ("reduced", "boolean", "exhaustive"): (in_two_pieces, {"search": "exhaustive"}),
    ("paths", "boolean", "sample"): (boolean, SHORT),
    ("graded", "graded", "sample"): (graded, SHORT),
    ("continuous", "tabular", "sample"): (lambda: tabular(stats.uniform(0.5, 0.5)), SHORT),
}
# Continuous unknowns enter through Python functions, which no file or other process can hold.
PORTABLE = [case for case in CASES if case[0] != "continuous"]
every_case = pytest.mark.parametrize("case", CASES, ids="-".join)


@cache
def inputs(case):
    return CASES[case][0]()


@cache
def result_of(case):
    return fe.infer(*inputs(case), engine=case[0], **CASES[case][1])


def stored(tables):
    return store.loads(store.dumps(tables))


def test_every_registration_has_a_case():
    offered = {(name, kind) for name, (_, kinds) in registry.ENGINES.items() for kind in kinds}
    assert {case[:2] for case in CASES} == offered
    assert {kind for _, kind in offered} == set(registry.MODELS)


@pytest.mark.parametrize("make", [boolean, graded, tabular])
def test_a_model_is_stored_whole_and_draws_from_its_own_prior(make):
    problem, data = make()
    copy = unpack_problem(stored(pack_problem(problem)))
    assert (type(copy), copy.unknowns, copy.state_names) == (
        type(problem),
        problem.unknowns,
        problem.state_names,
    )
    copy.check_data(data)
    drawn = problem.draw_settings(2000, np.random.default_rng(0))
    assert np.isfinite(copy.log_prior(drawn)).all()
    for column, unknown in zip(drawn.T, problem.unknowns, strict=True):
        np.testing.assert_allclose(
            np.bincount(column, minlength=len(unknown.prior)) / 2000, unknown.prior, atol=0.04
        )


@pytest.mark.parametrize("case", PORTABLE, ids="-".join)
def test_a_search_goes_on_the_same_from_a_stored_plan_and_state_on_other_threads(case):
    (problem, data), options, engine = inputs(case), CASES[case][1], registry.engine_named(case[0])
    sampling = SamplingOptions(options.get("iterations"), None, options.get("chains"))
    request = Request(Job(problem, data, Method.of(problem)), 1, case[2], sampling, spread=True)
    assert engine.refusal(request) is None
    assert 0 < engine.cost(request).seconds < 60
    search = plan_search(replace(request, engine=case[0]))
    twin, first = (
        engine.restore(search.job, search.name, stored(search.options())),
        search.advance(0, None, 1),
    )
    assert (twin.parts, twin.name) == (search.parts, case[2])
    assert store.dumps(as_tables(twin.advance(0, None, 2))) == store.dumps(as_tables(first))
    assert store.dumps(as_tables(from_tables(search.state_type, stored(as_tables(first))))) == store.dumps(
        as_tables(first)
    )


@every_case
def test_shards_and_a_saved_result_give_the_same_answer(case, tmp_path):
    result = result_of(case)
    result.save(tmp_path / "result.json")
    others = [fe.load_result(tmp_path / "result.json")]
    if case in PORTABLE:
        for number in range(2):
            shard = fe.infer_shard(*inputs(case), (number, 2), engine=case[0], **CASES[case][1])
            shard.save(tmp_path / f"{number}.shard")
        others.append(fe.merge(tmp_path.glob("*.shard")))
    for other in others:
        assert other.engine.name == case[0]
        for table in "unknowns", "parameters", "accounts":
            pd.testing.assert_frame_equal(getattr(other, table), getattr(result, table), atol=1e-9)
    assert len(result.unknowns) or len(result.parameters)
    np.testing.assert_allclose(result.unknowns.groupby("unknown").probability.sum().astype(float), 1)


@every_case
def test_a_result_is_explained_and_reported(case, tmp_path):
    result = result_of(case)
    result.save(tmp_path / "result.json")
    for found in result, fe.load_result(tmp_path / "result.json"):
        states, shape = found.states(), (len(found.data), len(found.problem.state_names))
        for table in states.filtered, states.smoothed:
            assert table.shape == shape and np.isfinite(table.to_numpy()).all()
        assert len(states.path) == shape[0] and len(found.surprises(2)) >= 2
        assert 0 <= found.check().p_value <= 1
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["search"] == case[2]
    result.report(tmp_path / "report.html")
    assert (
        result.problem.name in repr(result) and result.problem.name in (tmp_path / "report.html").read_text()
    )


@every_case
def test_a_result_predicts_from_its_whole_posterior(case):
    result = result_of(case)
    draws = result.engine.draws(result, 20, np.random.default_rng(0), 0)
    assert sum(draw.weight for draw in draws) == pytest.approx(1)
    table = result.predict([result.problem.action_names[1]] * 3)
    assert len(table) == 4 * len(result.problem.state_names)
    assert (table.low <= table.high).all() and np.isfinite(table["mean"]).all()


def test_no_circle_of_imports_has_more_than_two_files():
    graph = grimp.build_graph("fasteeinfer", cache_dir=None)
    number = {module: index for index, module in enumerate(sorted(graph.modules))}
    imports = np.zeros((len(number), len(number)), bool)
    for module, index in number.items():
        imports[index, [number[other] for other in graph.find_modules_directly_imported_by(module)]] = True
    circle_of = connected_components(imports, connection="strong")[1]
    assert [module for module, index in number.items() if np.sum(circle_of == circle_of[index]) > 2] == []


def test_every_public_name_loads_only_when_it_is_used():
    script = "import sys, fasteeinfer; assert 'numpy' not in sys.modules; from fasteeinfer import *"
    subprocess.run([sys.executable, "-c", script], check=True)


@every_case
def test_a_result_gives_what_is_asked_or_says_that_it_cannot(case, tmp_path):
    result = result_of(case)
    printed = repr(result)
    result.save(tmp_path / "result.json")
    arguments = {
        "save": [tmp_path / "again.json"],
        "save_ranking": [tmp_path / "edges.csv"],
        "predict": [result.problem.action_names[:1]],
        "screen": [result.problem.components[0]],
        "forecast": [result.data],
        "forecast_draws": [result.data],
        "next_experiments": [1],
        "policy": [None if result.problem.expert else {"A": 1}],
    }
    cheap = {"policy": {"steps": 3, "trajectories": 4}, "next_action": {"samples": 4}}
    for found in result, fe.load_result(tmp_path / "result.json"):
        for name in sorted(set(dir(fe.Result)) - {"of", "report"}):
            with suppress(fe.UnavailableError):
                if not name.startswith("_") and callable(member := getattr(found, name)):
                    member(*arguments.get(name, ()), **cheap.get(name, {}))
        assert repr(found) == printed
        assert found.assumptions == result.assumptions
    explained = CliRunner().invoke(main, ["explain", str(tmp_path / "result.json")])
    assert explained.exit_code == 0, explained.output


def test_every_sampler_has_the_same_diagnostics():
    assert len({frozenset(result_of(case).diagnostics) for case in CASES if case[2] == "sample"}) == 1
