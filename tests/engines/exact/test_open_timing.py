"""A timing that is left out: the screen, the average over what it keeps, and what a result says of it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import fasteeinfer as fe
from fasteeinfer.core.job import Job, Method, Request, Timings
from fasteeinfer.engines.exact import engine
from fasteeinfer.engines.exact.calibration import ParticleFilter
from fasteeinfer.engines.exact.engine import ExactEngine
from fasteeinfer.explain.tables import timing_rows
from helpers.reference import as_data, random_spec, untidy_runs

RING = {"A": "!E", "B": "A", "C": "B", "D": "C & !A", "E": "D | B"}
EDGES = [{"source": source, "target": "D", "unknown": True} for source in "AB"]
OPEN = fe.Problem(network={"components": list(RING), "rules": RING, "edges": EDGES})


def ring_series(updates, seed=0, series=10):
    """`updates(rng, step)` lists who updates, turn by turn. C is not measured."""
    rng, states = np.random.default_rng(seed), []
    state = rng.random((series, 5)) < 0.5
    for step in range(30):
        states.append(state)
        for who in updates(rng, step):
            a, b, c, d, e = state.T
            state = np.where(who, np.transpose([~e, a, b, c & ~a, d | b]), state)
        state = state ^ (rng.random(state.shape) < 0.02)
    readings = rng.normal(20 + 30 * np.stack(states, 1), 10)
    readings[..., 2] = np.nan
    return fe.Data.from_arrays(OPEN, list(readings))


def half(rng, step):
    return [rng.random((10, 5)) < 0.4]


@pytest.mark.parametrize(
    ("updates", "timing"),
    [
        (lambda rng, step: [True], (0, 1)),
        (lambda rng, step: [True, True], (0, 2)),
        (lambda rng, step: [step % 3 == 2], (0.7, 1)),
        (half, (0.6, 1)),
    ],
)
def test_the_timing_and_the_edges_are_found(updates, timing):
    result = fe.infer(OPEN, ring_series(updates))
    assert tuple(result.timing.iloc[0, :2]) == timing
    assert len(result.log_likelihood) == OPEN.n_candidates
    assert result.map_models[["A->D", "B->D"]].values.tolist() == [[-1, 0]]


def test_the_papers_timing_gives_the_same_answer_stated_or_not():
    data = ring_series(lambda rng, step: [True])
    stated = fe.infer(OPEN.replace(network={"inertia": 0}), data)
    np.testing.assert_array_equal(fe.infer(OPEN, data).log_likelihood, stated.log_likelihood)


def test_noise_asks_for_no_other_timing():
    noise = fe.Data.from_arrays(OPEN, np.random.default_rng(0).normal(size=(200, 5)))
    assert fe.infer(OPEN, noise).timing.values.tolist() == [[0, 1, 1]]


def test_stated_substeps_leave_only_the_inertia_open():
    timing = fe.infer(OPEN.replace(network={"substeps": 2}), ring_series(half)).timing
    assert set(timing.substeps) == {2}
    assert timing.inertia[0] >= 0.7


def test_exact_keeps_the_papers_timing():
    spec = random_spec(1, 3, inertia=0.8)
    problem, runs = spec.but(inertia=None).problem(), [spec.run(60, np.random.default_rng(0))]
    result, paper = fe.infer(problem, as_data(problem, runs), "exact"), spec.but(inertia=0)
    np.testing.assert_allclose(result.log_likelihood, paper.log_likelihoods(runs, "exact"))
    measured = fe.infer(paper.problem(), result.data, "conventional").summary.log_marginals
    np.testing.assert_allclose(result.measured_log_marginals, measured)
    assert fe.infer(problem, result.data).timing.inertia[0] >= 0.6


@pytest.mark.parametrize("search", ["exhaustive", "sample"])
def test_the_average_over_timings_matches_the_dense_reference(search, tmp_path):
    spec, prior = random_spec(1, 3, sd=15.0), np.array([0.7, 0.3])
    networks = [
        {"inertia": 0.0, "substeps": 1, "noise": 0.08},
        {"inertia": 0.25, "substeps": 2, "noise": 0.04},
    ]
    runs = untidy_runs(spec.but(inertia=0.2), np.random.default_rng(2))
    problem = spec.problem(network=networks[0])
    job = Job(problem, as_data(problem, runs), Method("exact"), timings=Timings(networks, np.log(prior)))
    request = Request(job, 1, search)
    if search == "sample":
        request = replace(request, sampling=replace(request.sampling, iterations=200, chains=2))
    fe.Result.of(ExactEngine().plan(request).run(1)).save(tmp_path / "result.json")
    result, tolerance = fe.load_result(tmp_path / "result.json"), 1e-8 if search == "exhaustive" else 0.02

    joint = [spec.but(**network).log_likelihoods(runs, "exact") for network in networks] + np.log(prior)[
        :, None
    ]
    np.testing.assert_allclose(
        result.timing.sort_values("inertia").probability, softmax(joint).sum(1), atol=tolerance
    )
    np.testing.assert_allclose(
        result.edges.probability[:3], softmax(joint).reshape(2, 3, 3).sum((0, 2)), atol=tolerance
    )
    if search == "exhaustive":
        np.testing.assert_allclose(result.log_likelihood, logsumexp(joint, 0))
        np.testing.assert_allclose(result.course().log_likelihood[-1], logsumexp(joint, 0))
        each = [
            fe.infer(spec.problem(network=network), job.data, "exact").states().smoothed
            for network in networks
        ]
        expected = np.tensordot(softmax(joint).sum(1), each, 1)
        np.testing.assert_allclose(result.states().smoothed, expected, atol=1e-4)


def test_lists_give_the_joint_posterior():
    spec = random_spec(1, 3, 1)
    problem, runs = (
        spec.problem(network={"inertia": [0, 0.5], "substeps": [1, 2]}),
        untidy_runs(spec, np.random.default_rng(0)),
    )
    timing = fe.infer(problem, as_data(problem, runs), "exact").timing.sort_values(["inertia", "substeps"])
    timed = [spec.but(inertia=inertia, substeps=substeps) for inertia in (0, 0.5) for substeps in (1, 2)]
    np.testing.assert_allclose(
        timing.probability, softmax([each.log_likelihoods(runs, "exact") for each in timed]).sum(1)
    )


@pytest.mark.parametrize(("inertia", "substeps"), [(0.0, 1), (0.5, 1), (0.3, 3)])
def test_particles_approach_the_exact_filter_and_smoother(inertia, substeps):
    spec = random_spec(1, 3, 0, inertia=inertia, substeps=substeps, noise=0.1)
    problem, runs = spec.problem(), [spec.run(40, np.random.default_rng(0))]
    data, none = as_data(problem, runs), np.zeros(0, np.int32)
    particles = ParticleFilter(problem, data)
    scale = particles.measure_by(problem).max(2).sum()
    below, here, above = (
        spec.but(noise=noise).terms((), runs, "conventional")[0] for noise in (0.099, 0.1, 0.101)
    )
    assert scale + particles.under(none, 4096).race([(inertia, substeps, 0.1)], np.inf)[0] == pytest.approx(
        here, abs=0.3
    )
    on, score = particles.under(none, 4096).smooth((inertia, substeps, 0.1))
    np.testing.assert_allclose(on, fe.infer(problem, data, "conventional").states().smoothed, atol=0.06)
    assert score == pytest.approx((above - below) / 0.002, abs=4)


def test_an_expert_who_cannot_be_solved_under_the_timing_is_left_out(monkeypatch):
    monkeypatch.setattr(engine, "UNSOLVABLE", 0.0)
    spec = random_spec(1, 3, inertia=0.8)
    problem = spec.but(inertia=None).problem()
    result = fe.infer(problem, as_data(problem, [spec.run(60, np.random.default_rng(0))]))
    assert result.likelihood == "conventional"
    assert engine.CANNOT_PLAN in " ".join(result.notes)


def test_inertia_beyond_the_exact_engine_goes_to_the_hidden_paths(monkeypatch):
    monkeypatch.setattr("fasteeinfer.engines.exact.calibration.MAX_INERT", 4)
    result = fe.infer(OPEN, ring_series(half), iterations=40, chains=2)
    assert result.engine.name == "paths"
    assert timing_rows(result)[0]["inertia"] == 0.6
    with pytest.raises(fe.TooLargeError, match="state the timing"):
        fe.infer(OPEN, result.data, search="exhaustive")


@pytest.mark.parametrize("options", [{}, {"engine": "paths", "iterations": 4, "chains": 2}])
@pytest.mark.filterwarnings("ignore::fasteeinfer.utils.errors.ConvergenceWarning")
def test_updates_in_a_random_order_are_recognised_on_every_engine(options):
    def in_turn(rng, step):
        return np.eye(5, dtype=bool)[rng.random((5, 10)).argsort(0)]

    result = fe.infer(OPEN, ring_series(in_turn), **options)
    assert result.timing.values.tolist() == [[0.5, 3, 1]]
    assert "random order" in " ".join(result.notes)
    assert result.assumptions["timing"]["status"] == "inferred"
