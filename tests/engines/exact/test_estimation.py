"""Parameters that a problem leaves out."""

from dataclasses import replace

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.core.job import Job, Method, Request
from fasteeinfer.engines.exact import calibration
from fasteeinfer.engines.exact.calibration import calibrate
from fasteeinfer.engines.exact.engine import ExactEngine
from helpers.reference import random_spec

P53 = fe.load_problem("p53")
OPEN = {"baseline": None, "shift": None, "sd": None}
UNKNOWN = P53.replace(observation=OPEN, network={"noise": None})


def estimated(problem, data, threads):
    return calibrate(
        ExactEngine(), Request(Job(problem, data, Method("conventional")), threads), infers_timing=False
    )


def assert_recovered(problem, noise=0.05, sd=10):
    assert problem.noise_levels[0] == pytest.approx(noise, rel=0.25)
    for name, value in {"baseline": 20, "shift": 30, "sd": sd}.items():
        np.testing.assert_allclose(problem.observation.values[name], value, rtol=0.1)


def test_parameters_and_noise_are_recovered_and_reported(tmp_path):
    data = fe.simulate(P53.replace(observation={"sd": 15}), 1000, seed=0)
    result = fe.infer(UNKNOWN, data, "exact")
    assert_recovered(result.problem, sd=15)
    assert tuple(result.summary.by_posterior.settings[0]) == P53.truth
    (note,) = (note for note in result.notes if note.startswith("Estimated"))
    assert all(words in note for words in ("baseline", "flip noise", "shared by all", "before the search"))
    result.save(tmp_path / "result.json")
    assert fe.load_result(tmp_path / "result.json").problem.to_dict() == result.problem.to_dict()
    assert estimated(UNKNOWN, data, 2).problem.to_dict() == estimated(UNKNOWN, data, 1).problem.to_dict()
    assert not UNKNOWN.observation.complete
    assert not UNKNOWN.noise_levels


def test_the_noise_is_where_the_dense_likelihood_peaks():
    spec = random_spec(0, 3, 0, noise=0.08)
    data = fe.simulate(spec.problem(), 150, seed=0)
    noise = estimated(spec.problem(network={"noise": None}), data, 1).problem.noise_levels[0]
    runs = [(data.values, data.actions[:-1].tolist())]
    log_posteriors = [spec.but(noise=noise * k).terms((), runs, "conventional")[0] for k in (0.85, 1, 1.15)]
    assert np.argmax(log_posteriors) == 1


def test_the_network_reveals_error_rates_that_readings_alone_cannot():
    binary = P53.replace(observation=OPEN | {"model": "bernoulli"})
    rates = {"false_positive": 0.02, "false_negative": 0.02}
    fitted = estimated(binary, fe.simulate(binary.replace(observation=rates), 2000, seed=0), 1).problem
    assert fitted.observation.values["false_positive"].mean() == pytest.approx(0.02, abs=0.01)


def test_given_values_are_kept_and_flat_components_named():
    data = fe.simulate(P53, 300, seed=0)
    values = data.values.copy()
    values[:, 3] = 7.0
    job = estimated(P53.replace(observation=OPEN | {"sd": 11}), replace(data, values=values), 1)
    assert (job.problem.observation.values["sd"] == 11).all()
    assert job.problem.noise_levels == (0.05,)
    assert "No sign of two levels in MDM2" in job.notes[-1]


def test_the_network_splits_overlapping_levels_but_not_noise():
    noisy = P53.replace(observation={"sd": 20})
    sets = [fe.simulate(noisy, 100, seed=seed) for seed in range(20)]
    hidden = [data for data in sets if len(UNKNOWN.observation.fit(data).flat) == 4]
    assert len(hidden) >= 3
    assert np.mean([not estimated(UNKNOWN, data, 1).problem.observation.flat for data in hidden]) > 0.5
    for data in sets[:5]:
        blank = replace(data, values=np.random.default_rng(data.seed).normal(30, 20, data.values.shape))
        assert estimated(UNKNOWN, blank, 1).problem.observation.flat == UNKNOWN.observation.fit(blank).flat


def test_a_whole_network_is_climbed():
    gut = fe.load_problem("gut").replace(network={"noise": 0.05})
    unknown = gut.replace(observation=OPEN, network={"noise": None, "edges": [], "unknown": "all"})
    assert_recovered(estimated(unknown, fe.simulate(gut, 40, 10, seed=0, protocol="coin"), 1).problem)


def test_long_data_are_sampled_and_it_says_so(monkeypatch):
    monkeypatch.setattr(calibration, "MOST_ROWS", 700)
    job = estimated(UNKNOWN, fe.simulate(P53, 500, 3, seed=0), 1)
    assert_recovered(job.problem)
    assert "rows, from all over the data" in job.notes[1]


def test_impossible_data_are_refused_by_row():
    problem = UNKNOWN.replace(network={"inputs": ["I"], "components": [*P53.components, "I"]})
    values, labels = np.random.default_rng(0).normal(30, 10, (6, 5)), np.full((6, 5), -1)
    labels[1, 4], labels[3, 4] = 0, 1
    with pytest.raises(fe.ImpossibleDataError, match="time 3"):
        fe.infer(problem, fe.Data.from_arrays(problem, values, ["none"] * 5, labels=labels), "conventional")


def test_a_sample_reads_the_last_trajectories_too(monkeypatch):
    monkeypatch.setattr(calibration, "MOST_ROWS", 600)
    quiet, noisy = (
        fe.simulate(P53.replace(network={"noise": noise}), 1500, seed=0) for noise in (0.01, 0.15)
    )
    data = fe.Data.from_arrays(P53, [quiet.values, noisy.values], [quiet.actions[:-1], noisy.actions[:-1]])
    assert estimated(UNKNOWN, data, 1).problem.noise_levels[0] == pytest.approx(0.08, rel=0.3)
