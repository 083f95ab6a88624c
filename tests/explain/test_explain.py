"""Surprises, the predictive check, advice and identifiability."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import rel_entr

import fasteeinfer as fe
from fasteeinfer.cli import main
from fasteeinfer.explain import identifiability as before_data
from fasteeinfer.models.tabular.examples import illustrative
from fasteeinfer.tabular import LogLikelihood
from fasteeinfer.tabular.examples import illustrative_data
from helpers.reference import as_data, random_spec

P53 = fe.load_problem("p53")


def failures(result):
    tests = result.check().tests
    return set(tests.loc[tests.fails, ["test", "subject"]].itertuples(index=False, name=None))


def with_reading(data, row, column, value):
    values = data.values.copy()
    values[row, column] = value
    return replace(data, values=values)


@pytest.mark.parametrize(("account", "mode"), [("expert", "exact"), ("observer", "observer")])
def test_action_surprises_are_the_expert_increments(account, mode):
    spec = random_spec(1, 3, 0)
    readings, actions = spec.run(6, np.random.default_rng(0))
    actions[2] = None
    actions.append(1)
    result = fe.infer(spec.problem(), as_data(spec.problem(), [(readings, actions)]), account=account)
    running = [spec.terms((), [(readings[: n + 1], actions[:n])], mode)[1] for n in range(8)]
    found = result.surprises(None).query("kind == 'action'").sort_values("row")
    assert found.row.tolist() == [0, 1, 3, 4, 5, 6]
    np.testing.assert_allclose(found.surprise, -np.diff(running)[found.row], atol=1e-9)


def test_a_planted_outlier_and_a_broken_schedule_are_the_most_surprising():
    plan = ["none", "none", "flip_ATM"] * 30
    plan[61] = "flip_MDM2"
    data = with_reading(fe.simulate(P53, 90, seed=0, protocol=plan), 40, 2, 120.0)
    result = fe.infer(P53, data)
    top = result.surprises(1)
    assert top[["kind", "row", "subject"]].values.tolist() == [
        ["measurement", 40, "Wip1"],
        ["action", 61, "flip_MDM2"],
    ]
    assert top.value[0] == 120
    assert failures(fe.infer(P53, with_reading(data, 40, 2, 1e4))) == {("levels", "Wip1")}


def test_the_check_is_calibrated():
    solution = fe.solve(P53)
    checks = [solution.infer(fe.simulate(P53, 60, seed=seed), "exact").check(0.05) for seed in range(60)]
    assert sum(not check.fits for check in checks) <= 6
    scores = pd.concat([check.tests for check in checks]).eval("z = excess / sd").groupby("test").z
    assert (scores.mean().abs() < 0.3).all()
    assert scores.std().between(0.8, 1.2).all()


def test_the_check_names_a_wrong_rule_and_a_wrong_expert():
    data = fe.simulate(P53, 200, seed=0, protocol="coin")
    edges = [edge for edge in P53.to_dict()["network"]["edges"] if edge["target"] != "Wip1"]
    wrong = fe.infer(P53.replace(network={"edges": edges}), data, "conventional")
    assert failures(wrong) == {("dynamics", "Wip1")}
    assert "No candidate fits" in repr(wrong.check())
    assert ("actions", "the experimenter") in failures(fe.infer(P53, data, "exact"))
    assert fe.infer(P53, data).check().fits


def test_counts_are_checked_at_their_own_depths():
    counts = {"model": "poisson", "baseline": -3, "shift": 1.5, "sd": None, "depth": 100}
    problem, rng = P53.replace(observation=counts), np.random.default_rng(0)
    data, states = fe.simulate(problem, 200, seed=0, return_states=True)
    depth = rng.uniform(50, 5000, len(data))
    values = rng.poisson(depth[:, None] * np.exp(-3 + 1.5 * states)).astype(float)
    assert fe.infer(problem, replace(data, values=values, depth=depth), "exact").check().fits
    assert not fe.infer(problem, replace(data, values=values, depth=depth[::-1].copy()), "exact").check().fits


def chain(stay, emissions=((0.9, 0.1), (0.1, 0.9)), **options):
    def transitions(theta):
        return [[[0.5, 0.5], [0.5, 0.5]], [[theta, 1 - theta], [1 - theta, theta]]]

    return fe.TabularProblem(transitions, emissions, theta=stay, actions=["shake", "wait"], **options)


def test_general_models_are_checked_and_advised():
    data = fe.simulate(chain([0.05], truth=0.05), 300, seed=0)
    assert fe.infer(chain([0.05, 0.9]), data).check().fits
    assert failures(fe.infer(chain([0.8, 0.9]), data)) == {("dynamics", "y")}
    problem = chain([0.1, 0.9], None)
    advice = fe.infer(problem, fe.Data.from_arrays(problem, [[0], [1]], ["shake"])).next_action(horizon=1)
    bits = 1 + 0.1 * np.log2(0.1) + 0.9 * np.log2(0.9)
    np.testing.assert_allclose(advice.actions.information, [0, bits], atol=1e-9)
    assert (advice.best, advice.informative) == (None, "wait")


def test_emissions_with_no_sampler_say_what_is_unknown():
    problem = chain([0.1, 0.9], LogLikelihood(lambda values, theta: -((values - [0, 1]) ** 2)))
    result = fe.infer(problem, fe.Data.from_arrays(problem, [[0.0], [9.0], [1.0]], ["shake", "wait"]))
    assert result.surprises(1).surprise[0] == pytest.approx(-np.log((np.exp(-81) + np.exp(-64)) / 2))
    assert "no sampler" in repr(result.check())
    assert result.next_action().informative is None


def test_advice_matches_dense_sums():
    spec = random_spec(1, 3, sd=1.0, noise=0.1)  # readings this sharp show the state
    problem, rng = spec.problem(), np.random.default_rng(0)
    readings, actions = spec.run(2, rng)
    result = fe.infer(problem, as_data(problem, [spec.run(0, rng), (readings, actions)]), "conventional")
    state, weights = spec.log_update(readings[-1]).argmax(), result.posterior
    advice = result.next_action(samples=20_000)
    values = weights @ [spec.q(theta)[:, state] for theta in spec.thetas]
    np.testing.assert_allclose(advice.actions.value, values, atol=1e-5)
    assert advice.best == f"a{values.argmax()}"
    p = np.array([spec.transitions(theta) for theta in spec.thetas])
    futures = np.einsum("tax,tbxy->atbxy", p[:, :, state], p) / p.shape[1]
    mean = np.einsum("t,atbxy->abxy", weights, futures)[:, None]
    bits = rel_entr(futures, mean).sum((2, 3, 4)) @ weights / np.log(2)
    assert np.ptp(bits) > 0.05
    assert (np.abs(advice.actions.information - bits) < 4 * advice.actions.standard_error + 1e-4).all()
    assert result.next_action(seed=3).actions.equals(result.next_action(seed=3).actions)


def test_a_sampled_result_is_explained_as_an_exhaustive_one():
    data = fe.simulate(P53, 25, seed=1)
    listed, sampled = (fe.infer(P53, data, "exact", search=search) for search in ("exhaustive", "sample"))
    np.testing.assert_allclose(sampled.states().smoothed, listed.states().smoothed, atol=0.01)
    assert sampled.next_action().best == listed.next_action().best
    assert sampled.check().fits


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("policy", ["epsilon-greedy", "softmax"])
def test_identifiability_matches_dense_matrices(seed, policy):
    spec = random_spec(seed, 4, 3, policy=policy)
    found = fe.identifiability(spec.problem())
    dynamics = np.array([spec.transitions(theta).ravel() for theta in spec.thetas])
    policies = np.array([spec.chances(spec.q(theta)).ravel() for theta in spec.thetas])
    classes = spec.problem().space.classes_of(np.array(spec.thetas) + 1)
    assert found.classes == len(np.unique(dynamics, axis=0))
    for first, second in itertools.combinations(range(27), 2):
        assert (classes[first] == classes[second]) == (dynamics[first] == dynamics[second]).all()
    for column, table in (("changes_dynamics", dynamics), ("changes_policy", policies)):
        counts = [(np.ptp(table.reshape(3, 3, 3, -1), axis) > 1e-8).any(-1).sum() for axis in range(3)]
        assert found.unknowns[column].tolist() == counts


def test_the_gut_model_hides_one_edge(monkeypatch):
    found = fe.identifiability(fe.load_problem("gut"))
    assert (found.classes, found.sampled) == (54, False)
    assert found.twins.values.tolist() == [[("C_diff->C_diff",), [(-1,), (0,)]]]
    assert "11 of 27" in repr(found).splitlines()[-1]
    monkeypatch.setattr(before_data, "MOST_CANDIDATES", 10)
    sampled = fe.identifiability(fe.load_problem("gut"))
    assert sampled.sampled
    assert "sample" in repr(sampled)
    np.testing.assert_allclose(sampled.unknowns.policy_share, found.unknowns.policy_share, atol=0.1)


def test_the_commands(tmp_path):
    data = replace(fe.simulate(P53, 20, 2, seed=0), trajectories=("=1+1", "b"))
    result, saved, states = fe.infer(P53, data), tmp_path / "result.json", tmp_path / "states.csv"
    result.save(saved)
    run = CliRunner().invoke
    text = run(main, ["explain", str(saved), "--states", str(states)]).stdout
    assert repr(result.check()) in text
    assert repr(result.next_action()) in text
    table = pd.read_csv(states)
    np.testing.assert_allclose(table["smoothed:ATM"], result.states().smoothed.ATM)
    assert not table.trajectory[0].startswith("=")
    content = json.loads(run(main, ["explain", str(saved), "--json", "--trajectory", "=1+1"]).stdout)
    assert content["next_action"]["best"] == result.next_action(0).best
    refused = run(main, ["explain", str(saved), "--trajectory", "c"])
    assert (refused.exit_code, "unknown trajectory 'c'" in refused.stderr) == (2, True)
    assert json.loads(run(main, ["identifiability", "p53", "--json"]).stdout)["classes"] == 48


def test_bad_arguments_are_named():
    result = fe.infer(P53, fe.simulate(P53, 5), "conventional")
    for method, name in (("surprises", "count"), ("check", "level"), ("next_action", "horizon")):
        with pytest.raises(fe.InputError, match=name):
            getattr(result, method)(**{name: 0})


def test_models_that_an_unerring_expert_rules_out_are_left_out_of_explanations():
    result = fe.infer(illustrative(), illustrative_data())
    assert 0 < result.posterior[1] < result.posterior[0]  # the second is possible under other accounts
    np.testing.assert_allclose(result.states().smoothed, np.eye(2))
    np.testing.assert_allclose(result.states([1]).smoothed, np.eye(2))
    assert result.next_action().covered == pytest.approx(result.posterior[0])
