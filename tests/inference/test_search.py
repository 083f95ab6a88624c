"""The exhaustive search that streams and prunes, and the choice of a search."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import logsumexp

import fasteeinfer as fe
from fasteeinfer.core.job import LIKELIHOODS, Job, Method, Request, SamplingOptions
from fasteeinfer.engines.exact import cost
from fasteeinfer.engines.exact.engine import ExactEngine
from fasteeinfer.inference import exhaustive
from fasteeinfer.inference.sampling.sampler import PATIENCE
from helpers.reference import as_data, random_spec, untidy_runs
from helpers.searching import assert_same, open_p53

ENGINE = ExactEngine()


def estimate(problem, data, method, threads, budget=None):
    return ENGINE.cost(Request(Job(problem, data, method), threads, sampling=SamplingOptions(seconds=budget)))


@pytest.fixture(autouse=True)
def unscreened(monkeypatch):
    """These tests hold streaming and pruning to their bounds. Screening has its own."""
    monkeypatch.setattr(cost, "SCREENED", (2, np.inf))


@pytest.fixture(scope="module")
def case():
    problem = open_p53(9)
    return problem, fe.simulate(problem, steps=100, seed=1)


def streamed(monkeypatch, *arguments, **options):
    with monkeypatch.context() as patch:
        patch.setattr(exhaustive, "MOST_KEPT", 0)
        return fe.infer(*arguments, **options)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_streaming_gives_what_summing_over_every_candidate_does(case, likelihood, monkeypatch):
    whole, found = fe.infer(*case, likelihood), streamed(monkeypatch, *case, likelihood)
    scores = whole.log_likelihood
    posterior, bound = np.exp(scores - logsumexp(scores)), found.diagnostics.get("dropped_mass", 0)
    if likelihood == "robust":
        posterior = 0.65 * posterior + 0.35 * np.exp(whole.transition_term - logsumexp(whole.transition_term))
    values = np.array(list(itertools.product((-1, 0, 1), repeat=9)))
    marginals = [posterior[column == value].sum() for column in values.T for value in (-1, 0, 1)]
    np.testing.assert_allclose(found.edges.probability, marginals, rtol=0, atol=bound + 1e-12)
    assert found.log_evidence == pytest.approx(logsumexp(scores) - np.log(3**9), abs=bound + 1e-9)
    best = scores[np.argsort(-posterior)] if likelihood == "robust" else np.sort(scores)[::-1]
    np.testing.assert_allclose(found.models.log_likelihood, best[: len(found.models)], atol=1e-9)
    assert_same(found, whole, bound + 1e-9)
    assert np.isfinite(found.evidence.log_odds).all()
    with pytest.raises(fe.TooLargeError, match="did not keep a score"):
        _ = found.log_likelihood


@pytest.mark.parametrize("likelihood", ["exact", "robust"])
def test_the_reported_bound_covers_the_mass_that_was_dropped(case, likelihood, monkeypatch):
    monkeypatch.setattr(exhaustive, "NEGLIGIBLE", 1e7)  # reckless, so that the loss can be measured
    monkeypatch.setattr(exhaustive, "MANY", 1)
    whole, found = fe.infer(*case, likelihood), streamed(monkeypatch, *case, likelihood)
    assert found.diagnostics["pruned"] > 0.9 * found.diagnostics["classes"]
    assert -1e-9 < np.expm1(whole.log_evidence - found.log_evidence) <= found.diagnostics["dropped_mass"]


def test_pruning_is_reported_and_never_touches_kept_scores(case, monkeypatch, tmp_path):
    found = streamed(monkeypatch, *case)
    assert found.diagnostics["pruned"] > 1000
    assert found.diagnostics["dropped_mass"] < 1e-6
    assert f"{found.diagnostics['pruned']:,} classes were ruled out" in " ".join(found.notes)
    kept = fe.infer(*case, checkpoint=tmp_path / "checkpoint")
    assert "pruned" not in kept.diagnostics
    assert np.isfinite(kept.log_likelihood).all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "expert", [{"confidence": 0.75}, {"confidence": 0.1}, {"confidence": None}, {"policy": "softmax"}]
)
def test_no_account_of_the_actions_exceeds_the_bound(seed, expert):
    spec = random_spec(seed, unknowns=3)
    problem = spec.problem().replace(expert=expert)
    runs = untidy_runs(spec, np.random.default_rng(seed))
    if seed == 3:  # the expert is never recorded, which the conventional filter takes for a coin
        runs = [(readings, [None] * (len(readings) - 1)) for readings, _ in runs]
    data = as_data(problem, runs, experimenters=["ann", "bo", "ann"])
    conventional = spec.log_likelihoods(runs, "conventional")
    accounts = [None, "expert", "observer", "biased", "protocol", {"bo": "protocol"}]
    for method in [Method("exact"), Method("paper"), *(Method("robust", account) for account in accounts)]:
        bound = ENGINE.likelihood(ENGINE.prepare(Job(problem, data, method), 1), 1).action_bound()
        scores = fe.infer(problem, data, method.likelihood, account=method.account).log_likelihood
        assert (scores <= conventional + bound + 1e-7).all()


@pytest.mark.parametrize("route", ["streamed", "checkpoint", "sampled"])
def test_printing_a_large_result_starts_no_second_search(case, route, monkeypatch, tmp_path):
    options = {"checkpoint": {"checkpoint": tmp_path / "c"}, "sampled": {"search": "sample", "iterations": 5}}
    found = fe.infer(*case, "exact", **options[route]) if route in options else None
    found = found or streamed(monkeypatch, *case, "exact")
    monkeypatch.setattr(ExactEngine, "plan", None)
    assert "measurements" in repr(found)


def test_printing_a_small_result_starts_no_search_either(case, monkeypatch):
    found = fe.infer(*case, "exact")
    with monkeypatch.context() as patch:
        patch.setattr(ExactEngine, "plan", None)
        printed = repr(found)
    assert len(found.evidence) and "measurements" in printed
    assert repr(found) == printed


def test_the_parts_do_not_depend_on_the_threads(case, monkeypatch):
    one, two = (streamed(monkeypatch, *case, "exact", threads=threads) for threads in (1, 2))
    assert one.to_dict() == two.to_dict()


def test_a_sparse_prior_with_a_limit_on_the_in_degree_streams(monkeypatch):
    problem = fe.load_problem("p53").replace(network={"edges": [], "unknown": "all", "max_in_degree": 1})
    data = fe.simulate(fe.load_problem("p53"), steps=60, seed=2)
    found = fe.infer(problem, data, "exact")
    monkeypatch.setattr(exhaustive, "NEGLIGIBLE", 1e-300)
    unpruned = fe.infer(problem, data, "exact")
    assert found.diagnostics["pruned"] > unpruned.diagnostics["pruned"] == 0
    assert_same(found, unpruned, 1e-6)


@pytest.mark.parametrize(("unknown", "search"), [(6, "exhaustive"), (6, "sample"), (16, "sample")])
def test_impossible_data_are_refused_by_row_on_every_path(unknown, search, monkeypatch):
    problem = open_p53(unknown, network={"noise": 0})
    labels = np.zeros((4, 4), int)
    labels[3] = 1  # the same state and action cannot lead to two states
    labels[:, 0] = 1
    data = fe.Data.from_arrays(problem, np.full((4, 4), 35.0), ["none"] * 3, labels=labels)
    options = {"iterations": 5} if search == "sample" else {}
    with pytest.raises(fe.ImpossibleDataError, match=r"time [13]\)"):
        streamed(monkeypatch, problem, data, "exact", search=search, **options)


def test_auto_is_exhaustive_while_that_is_affordable_and_says_so(case, monkeypatch):
    monkeypatch.setattr(cost, "SMALL", (0, 0))
    assert "An exhaustive search was chosen" in " ".join(fe.infer(*case, "exact").notes)
    monkeypatch.setattr(cost, "AFFORDABLE", 1e-6)
    sampled = fe.infer(*case, "exact", iterations=5)
    assert sampled.search == "sample"
    assert "A sampled search was chosen" in " ".join(sampled.notes)
    assert fe.infer(*case, "exact", seconds=1000).search == "exhaustive"


def test_the_estimate_grows_with_the_work_and_needs_no_parameters(case):
    problem, data, exact = open_p53(16), case[1], Method("exact")
    found = estimate(problem, data, exact, 1)
    assert found.search == "exhaustive" and f"all {66**4:,} classes" in found.reason
    assert found == estimate(open_p53(16), data, exact, 1)
    assert found.seconds < cost.estimate(ENGINE, Request(Job(problem, data, Method("robust")), 1))[1]
    assert found.seconds > 100 * estimate(*case, exact, 1).seconds
    vague = problem.replace(network={"noise": None}, observation={"sd": None})
    assert 0 < estimate(vague, data, exact, 1).seconds - found.seconds < 0.1  # for estimating them
    gut = fe.load_problem("gut")
    everything = gut.replace(network={"edges": [], "unknown": "all"})
    huge = estimate(everything, fe.simulate(gut, steps=20), exact, 1)
    assert huge.search == "sample" and "too many classes" in huge.reason


def test_a_sampled_search_is_estimated_by_the_samplers_own_plan():
    gut, method = fe.load_problem("gut"), Method("conventional")
    problem, data = gut.replace(network={"edges": [], "unknown": "all"}), fe.simulate(gut, steps=20)
    found = estimate(problem, data, method, 1)
    assert found.seconds < found.most_seconds
    assert PATIENCE[0] < found.most_seconds < 2 * PATIENCE[0]
    vague = problem.replace(network={"noise": None}, observation={"sd": None})
    assert estimate(vague, data, method, 1) == found
    assert estimate(problem, data, method, 2, budget=7)[1:3] == (7, 7)


def test_options_that_cannot_apply_are_refused(case):
    with pytest.raises(fe.InputError, match="exhaustive search takes no iterations"):
        fe.infer(*case, search="exhaustive", iterations=10)
    with pytest.raises(fe.InputError, match="seconds must be"):
        fe.infer(*case, seconds=-1)
    with pytest.raises(fe.InputError, match="client must be"):
        fe.infer(*case, client="tcp://127.0.0.1:8786")
    gut = fe.load_problem("gut")
    with pytest.raises(fe.TooLargeError, match='search="sample"'):
        everything = gut.replace(network={"edges": [], "unknown": "all"})
        fe.infer(everything, fe.simulate(gut, steps=5), search="exhaustive")


def test_a_small_search_loads_none_of_the_machinery():
    script = """
import sys, fasteeinfer as fe
p = fe.load_problem("p53")
fe.infer(p, fe.simulate(p, steps=5))
machinery = "distributed", "fasteeinfer.parallel", "fasteeinfer.inference.sampling"
print([name for name in sys.modules if name.startswith(machinery)])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
