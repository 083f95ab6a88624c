"""Sampled posteriors against exhaustive ones, and what a run promises of stopping and resuming."""

import json
import warnings
from itertools import count

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.core.job import Job, Method, Request, SamplingOptions
from fasteeinfer.engines.exact.engine import ExactEngine
from fasteeinfer.inference.sampling import chains, sampler, trace
from fasteeinfer.inference.sampling.sampler import Chain
from fasteeinfer.io import store
from fasteeinfer.utils.records import as_tables, from_tables
from helpers.searching import compare

pytestmark = pytest.mark.filterwarnings("ignore::fasteeinfer.utils.errors.ConvergenceWarning")
READINGS = {"baseline": 0, "shift": 1, "sd": 0.45}


def sampler_of(problem, data, likelihood="robust", seed=5, **options):
    job = Job(problem, data, Method(likelihood), seed)
    return ExactEngine().plan(Request(job, 1, "sample", SamplingOptions(**options)))


def edge(source, target, weight, **more):
    return {"source": source, "target": target, "weight": weight, **more}


@pytest.fixture(scope="module")
def p53():
    """With every regulator of p53 unknown: 19,683 candidates, and a broad posterior."""
    problem = fe.load_problem("p53").replace(observation={"sd": 25})
    data = fe.simulate(problem, steps=25, seed=1)
    edges = [e for e in problem.to_dict()["network"]["edges"] if e["target"] != "p53"]
    return problem.replace(network={"edges": edges, "unknown": {"targets": ["p53"]}}), data


@pytest.mark.parametrize("likelihood", ["conventional", "exact", "paper", "robust"])
def test_marginals_evidence_and_leaders_match_the_exhaustive_ones(p53, likelihood):
    sampled, exact = compare(*p53, likelihood, iterations=200)
    assert sampled.log_evidence == pytest.approx(exact.log_evidence, abs=0.05)
    assert sampled.map_models.log_likelihood.tolist() == pytest.approx(
        exact.map_models.log_likelihood.tolist()
    )
    assert sampled.accounts.probability.tolist() == pytest.approx(
        exact.accounts.probability.tolist(), abs=0.03
    )


def thresholds():
    edges = [edge("A", "B", 1), edge("B", "A", -1), edge("B", "C", 0.5, unknown=True, values=[-1, 0, 0.5, 2])]
    network = {"components": ["A", "B", "C"], "noise": 0.1, "edges": edges, "bias": {"A": 1}}
    truth = fe.Problem(network=network, observation=READINGS)
    opened = {
        "edges": edges[2:],
        "unknown": {"targets": ["A", "B"]},
        "max_in_degree": 2,
        "tie": {"C": "keep"},
    }
    data = fe.simulate(truth, steps=12, trajectories=2, seed=2)
    return truth.replace(network=opened | {"bias": {}}), data


def logic():
    rules = {"A": {"values": ["!C", "!C & I", "B | I"], "truth": "!C"}, "B": "A & !C", "C": "B"}
    edges = [
        edge("C", "B", -1, unknown=True),
        edge("I", "B", 0, unknown=True),
        edge("A", "C", 0, unknown=True),
    ]
    noise = {"values": [0.05, 0.2], "truth": 0.2}
    network = {
        "components": ["A", "B", "C", "I"],
        "inputs": ["I"],
        "rules": rules,
        "edges": edges,
        "noise": noise,
    }
    actions = {"none": {}, "flip": {"flip": ["A"]}, "block": {"off": ["B"]}}
    problem = fe.Problem(
        network=network, actions=actions, observation=READINGS, conditions={"out": {"off": ["C"]}}
    )
    rng = np.random.default_rng(3)
    readings = rng.integers(2, size=(3, 7, 4)) + 0.4 * rng.standard_normal((3, 7, 4))
    readings[rng.random(readings.shape) < 0.2] = np.nan
    taken = rng.choice(["none", "flip", "block", "?"], (3, 6)).tolist()
    return problem, fe.Data.from_arrays(problem, list(readings), taken, conditions=[None, "out", None])


@pytest.mark.parametrize("case", [thresholds, logic])
@pytest.mark.parametrize("warm", [False, True])
def test_either_start_follows_every_kind_of_rule_and_experiment(monkeypatch, case, warm):
    monkeypatch.setattr(sampler, "FEW_CANDIDATES", 0 if warm else 10**9)
    compare(*case(), iterations=300)


def test_a_general_hmm():
    def machine(theta):
        return [[1 - theta["wear"], theta["wear"]], [theta["fix"], 1 - theta["fix"]]]

    grid = np.linspace(0.05, 0.95, 12).tolist()
    problem = fe.TabularProblem(machine, [[0.9, 0.1], [0.2, 0.8]], theta={"wear": grid, "fix": grid})
    compare(problem, fe.Data.from_arrays(problem, np.repeat([0, 1, 0, 0, 1, 0, 1, 0], 4)))


def test_rules_too_many_to_list_are_recovered():
    names = [f"g{index}" for index in range(15)]
    ring = [
        edge(source, target, 1) for source, target in zip(names, np.roll(names, -1).tolist(), strict=True)
    ]
    truth = fe.Problem(
        network={"components": names, "noise": 0.1, "edges": ring}, observation=READINGS | {"sd": 0.2}
    )
    data = fe.simulate(truth, steps=70, seed=0)
    problem = truth.replace(network={"edges": [], "unknown": "all"})
    edges = fe.infer(problem, data, search="sample", iterations=16, chains=2, threads=1).edges
    found = edges[(edges.value != 0) & (edges.probability > 0.5)]
    assert set(zip(found.source, found.target, found.value, strict=True)) == {tuple(e.values()) for e in ring}


def test_a_run_resumes_to_the_same_state_however_it_is_cut(monkeypatch, p53):
    def finished(threads, rebuilt):
        runner, state = sampler_of(*p53, iterations=24), None
        while state is None or state.progress < 1:
            state = runner.advance(1, state, threads)
            if rebuilt:
                runner = runner.engine.restore(runner.job, runner.name, runner.options())
                state = from_tables(runner.state_type, store.loads(store.dumps(as_tables(state))))
        return store.dumps(as_tables(state))

    whole = finished(1, rebuilt=False)
    monkeypatch.setattr(chains, "SECONDS_PER_CALL", 1e-9)
    assert finished(2, rebuilt=True) == whole
    first = sampler_of(*p53, iterations=24).advance(1, None, 1)
    for other in (
        sampler_of(*p53, iterations=24).advance(0, None, 1),
        sampler_of(*p53, seed=6, iterations=24).advance(1, None, 1),
    ):
        assert (other.walkers["full"]["settings"] != first.walkers["full"]["settings"]).any()


def test_with_no_budget_the_runs_stop_once_they_agree():
    problem = fe.load_problem("p53").replace(observation={"sd": 30})
    sampled, _ = compare(problem, fe.simulate(problem, steps=20, seed=0), "conventional", iterations=None)
    assert sampled.diagnostics["iterations"] < 1000
    with warnings.catch_warnings(action="error"):
        assert len(sampled.edges) == 15
    assert "WARNING" not in repr(sampled)


def test_an_unconverged_run_says_so_everywhere(p53, tmp_path):
    fe.infer(*p53, search="sample", iterations=3, threads=1).save(tmp_path / "result.json")
    result = fe.load_result(tmp_path / "result.json")
    assert repr(result).startswith("WARNING: The sampler has NOT CONVERGED")
    summary = json.loads(json.dumps(result.to_dict()))
    assert summary["converged"] is False and "not a posterior" in summary["warning"]
    for table in "edges", "unknowns", "models", "evidence", "accounts":
        with pytest.warns(fe.ConvergenceWarning, match="not a posterior"):
            assert len(getattr(result, table))
    with pytest.warns(fe.ConvergenceWarning, match="not a posterior"):
        result.surprises()


def traces_of(draws):
    """From draws [run, iteration, walker] of one coin."""
    traces = [trace.Trace() for _ in draws]
    for index, run in enumerate(draws):
        for walkers in run:
            traces[index] = trace.extended(traces[index], walkers[:, None], np.eye(2)[walkers])
    return traces


def test_agreement_counts_repeated_draws_once_and_sees_runs_that_differ():
    coins = np.random.default_rng(0).integers(2, size=(4, 400, 16))
    free = trace.Agreement.of(traces_of(coins), 16)
    sticky = trace.Agreement.of(traces_of(coins[:, :40].repeat(10, 1)), 16)
    assert free.effective_size == pytest.approx(free.draws, rel=0.4) and not free.faults()
    assert sticky.effective_size == pytest.approx(sticky.draws / 10, rel=0.4)
    coins[0] = 0
    assert "disagree" in trace.Agreement.of(traces_of(coins), 16).faults()[0]


def test_a_time_budget_ends_the_runs(monkeypatch, p53):
    monkeypatch.setattr(chains, "working_time", count(step=0.5).__next__)  # a second an iteration
    runner, state = sampler_of(*p53, "conventional", seconds=40, chains=2), None
    while state is None or state.progress < 1:
        state = runner.advance(0, state, 1)
    assert 18 <= state.iteration <= 21 and state.traces["full"].count > 10


def test_impossible_data_name_the_row():
    network = {
        "components": ["A", "B"],
        "inputs": ["A"],
        "noise": 0,
        "edges": [edge("A", "B", 1, unknown=True)],
    }
    problem = fe.Problem(network=network, observation=READINGS)
    data = fe.Data.from_arrays(problem, np.zeros((3, 2)), labels=[[0, -1], [0, -1], [1, -1]])
    with pytest.raises(fe.ImpossibleDataError, match="time 2"):
        fe.infer(problem, data, search="sample", iterations=5)


def test_a_problem_with_nothing_unknown():
    problem = fe.Problem(network={"components": ["A"], "noise": 0.1}, observation=READINGS)
    data = fe.simulate(problem, steps=5, seed=0)
    sampled = fe.infer(problem, data, search="sample", iterations=5)
    assert sampled.models.log_likelihood.tolist() == pytest.approx(fe.infer(problem, data).log_likelihood)


@pytest.mark.parametrize("options", [{"iterations": 0}, {"seconds": float("nan")}, {"chains": 1}])
def test_bad_budgets_are_refused(p53, options):
    with pytest.raises(fe.InputError, match=next(iter(options))):
        fe.infer(*p53, search="sample", **options)


@pytest.mark.filterwarnings("ignore::fasteeinfer.ConvergenceWarning")
def test_one_slow_iteration_does_not_set_the_warm_up_back(monkeypatch):
    clock, warmths, iterate = [0.0], [], Chain.iterate

    def timed(chain, state, warmth):
        clock[0] += 1.0 if state.iteration == 2 else 0.05
        warmths.append((state.warmth, warmth))
        return iterate(chain, state, warmth)

    monkeypatch.setattr(chains, "working_time", lambda: clock[0])
    monkeypatch.setattr(Chain, "iterate", timed)
    p53 = fe.load_problem("p53")
    problem = p53.replace(network={"edges": [], "bias": {}, "unknown": "all"})
    fe.infer(problem, fe.simulate(p53, 20), "conventional", seconds=20, chains=2, threads=1)
    assert len(warmths) > 100 and all(before <= after for before, after in warmths)
