"""Screened searches against those that score every class, account and confidence in full."""

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.engines.exact import cost
from fasteeinfer.inference import belief_choice, exhaustive
from helpers.reference import as_data, random_spec, untidy_runs
from helpers.searching import open_p53

P53 = fe.load_problem("p53")
EXPERIMENTERS = {
    "expert": {},
    "erratic": {"confidence": 0.15},
    "unerring": {"confidence": 1.0},
    "observer": {"account": "observer"},
    "biased": {"account": "biased"},
    "coin": {"protocol": "coin"},
    "schedule": {"protocol": "periodic"},
    "two people": {"account": {"ann": "expert", "bo": "protocol"}, "trajectories": 2},
}


def both(monkeypatch, *arguments, **options):
    monkeypatch.setattr(cost, "SCREENED", (2, 0))
    screened = fe.infer(*arguments, **options)
    monkeypatch.setattr(cost, "SCREENED", (2, np.inf))
    whole = fe.infer(*arguments, **options)
    assert screened.job.screened and not whole.job.screened
    return screened, whole


def assert_agree(screened, whole):
    for table in "unknowns", "accounts", "goals", "believed":
        found, expected = (getattr(result, table).probability.astype(float) for result in (screened, whole))
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)
    np.testing.assert_allclose(
        *(r.confidence["mean"].astype(float) for r in (screened, whole)), rtol=0.01, atol=2e-3
    )
    assert screened.log_evidence == pytest.approx(whole.log_evidence, abs=2e-3)
    assert screened.ml_models.log_likelihood[0] == pytest.approx(whole.ml_models.log_likelihood[0], abs=0.01)


@pytest.mark.parametrize("sd", [15, 45])
@pytest.mark.parametrize("seed", range(len(EXPERIMENTERS)), ids=EXPERIMENTERS)
def test_screening_changes_no_probability_by_a_thousandth(monkeypatch, seed, sd):
    problem = P53.replace(observation={"sd": sd})
    data = fe.simulate(problem, steps=60, seed=seed, **[*EXPERIMENTERS.values()][seed])
    assert_agree(*both(monkeypatch, problem.replace(expert={"confidence": None}), data))


@pytest.mark.parametrize(
    ("expert", "likelihood"),
    [
        ({}, "robust"),
        ({"confidence": None}, "exact"),
        ({"confidence": None, "discount": [0.5, 0.9]}, "robust"),
        ({"confidence": {"ann": 0.6}}, "robust"),
        ({"confidence": None, "policy": "softmax"}, "robust"),
        ({"confidence": None, "policy": "logit"}, "exact"),
    ],
)
def test_every_kind_of_expert_is_screened_on_untidy_data(monkeypatch, expert, likelihood):
    spec = random_spec(3, unknowns=3)
    problem = spec.problem().replace(expert=expert)
    data = as_data(problem, untidy_runs(spec, np.random.default_rng(3)), experimenters=["ann", "bo", "ann"])
    assert_agree(*both(monkeypatch, problem, data, likelihood))


@pytest.mark.parametrize("seed", range(len(EXPERIMENTERS)), ids=EXPERIMENTERS)
def test_the_pass_that_chooses_the_beliefs_loses_nothing(monkeypatch, seed):
    monkeypatch.setattr(belief_choice, "ALL_BELIEFS", (0, 0))
    data = fe.simulate(P53, steps=80, seed=seed, **[*EXPERIMENTERS.values()][seed])
    assert_agree(*both(monkeypatch, P53.replace(expert={"confidence": None if seed % 4 else 0.75}), data))


@pytest.mark.parametrize(
    ("account", "confidence", "sd", "steps", "candidate", "seed"),
    [
        ("expert", 0.99, 60, 500, 205, 4),
        ("biased", 0.99, 120, 500, 240, 246),
        ("observer", 0.6, 60, 200, 209, 268),
        ("biased", 0.99, 120, 100, 225, 45),
    ],
)
def test_the_actions_may_favour_another_class_than_poor_readings_do(
    monkeypatch, account, confidence, sd, steps, candidate, seed
):
    monkeypatch.setattr(belief_choice, "ALL_BELIEFS", (0, 0))
    problem = P53.replace(observation={"sd": sd})
    data = fe.simulate(problem, steps, seed=seed, account=account, confidence=confidence, candidate=candidate)
    assert_agree(*both(monkeypatch, problem.replace(expert={"confidence": None}), data))


@pytest.mark.parametrize(
    ("account", "confidence"), [("observer", None), ("biased", None), ("protocol", None), ("biased", 1.0)]
)
def test_a_pinned_account_is_screened(monkeypatch, account, confidence):
    data = fe.simulate(P53, 40, seed=0, confidence=1.0)
    assert_agree(*both(monkeypatch, P53.replace(expert={"confidence": confidence}), data, account=account))


def test_classes_that_tie_on_long_data_are_both_kept(monkeypatch):
    """The leader's curve is then interpolated with an error of many nats."""
    monkeypatch.setattr(belief_choice, "ALL_BELIEFS", (0, 0))
    problem = P53.replace(observation={"sd": 15})
    data = fe.simulate(problem, 3000, seed=288, account="biased", confidence=0.6, candidate=88)
    assert_agree(*both(monkeypatch, problem.replace(expert={"confidence": None}), data))


def test_long_data_are_screened_on_a_sample_first(monkeypatch):
    problem = P53.fix([unknown.name for unknown in P53.unknowns[2:]])
    data = fe.simulate(problem, steps=3000, seed=0, account="biased")
    assert_agree(*both(monkeypatch, problem.replace(expert={"confidence": None}), data))


def test_each_candidates_own_figure_is_exact_when_asked_for_even_from_a_file(monkeypatch, tmp_path):
    screened, whole = both(monkeypatch, P53.replace(expert={"confidence": None}), fe.simulate(P53, seed=0))
    screened.save(tmp_path / "result.json")
    for result in screened, fe.load_result(tmp_path / "result.json"):
        np.testing.assert_allclose(result.log_likelihood, whole.log_likelihood, rtol=0, atol=1e-9)
        assert result.models.equals(whole.models)


def test_a_streamed_search_is_screened_batch_by_batch(monkeypatch):
    monkeypatch.setattr(exhaustive, "MOST_KEPT", 0)
    screened, whole = both(monkeypatch, problem := open_p53(7), fe.simulate(problem, steps=40, seed=1))
    np.testing.assert_allclose(screened.edges.probability, whole.edges.probability, rtol=0, atol=1e-3)
    np.testing.assert_allclose(screened.accounts.probability, whole.accounts.probability, rtol=0, atol=1e-3)


@pytest.mark.parametrize("unknown", [5, 9])
def test_shards_screen_as_one_process_does(monkeypatch, tmp_path, unknown):
    monkeypatch.setattr(cost, "SCREENED", (2, 0))
    data = fe.simulate(problem := open_p53(unknown), steps=30, seed=2)
    for number in range(2):
        fe.infer_shard(problem, data, (number, 2)).save(tmp_path / f"{number}.shard")
    assert fe.merge(tmp_path.glob("*.shard")).edges.equals(fe.infer(problem, data).edges)


def test_the_first_fit_climbs_from_a_candidate_that_the_prior_allows():
    names = [f"g{index}" for index in range(10)]
    edges = [
        {
            "source": names[target - back],
            "target": names[target],
            "weight": int(back == 1),
            "unknown": target % 5 == 0,
        }
        for target in range(10)
        for back in ((1,) if target % 5 else (1, 2, 3, 4))
    ]
    network = {"components": names, "edges": edges, "max_in_degree": 2}
    truth = fe.Problem(network=network | {"noise": 0.05}, observation={"baseline": 0, "shift": 1, "sd": 0.3})
    result = fe.infer(fe.Problem(network=network), fe.simulate(truth, 100, 5, 1))
    assert result.ranking.source[:2].sort_values().tolist() == ["g4", "g9"]
