"""What a result reports, and that it survives saving."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import fasteeinfer as fe
from helpers.reference import as_data, random_spec


@pytest.fixture(scope="module")
def result():
    spec = random_spec(8, 4, 4, sd=30)
    problem = spec.problem()
    edges = problem.to_dict()["network"]["edges"]
    edges[0]["prior"], edges[2]["prior"] = [0.1, 0.6, 0.3], [0.5, 0.25, 0.25]
    problem = problem.replace(network={"edges": edges})
    return fe.infer(problem, as_data(problem, [spec.run(15, np.random.default_rng(0))]))


def log_prior(problem):
    return np.log([np.prod(chances) for chances in itertools.product(*(u.prior for u in problem.unknowns))])


def test_posterior_edges_and_evidence_follow_from_bayes_rule(result):
    joint = np.exp(result.log_likelihood + log_prior(result.problem) - result.log_evidence)
    assert joint.sum() == pytest.approx(1)
    joint = 0.65 * joint + 0.35 * fe.infer(result.problem, result.data, "conventional").posterior
    np.testing.assert_allclose(result.posterior, joint, atol=1e-12)
    grid = joint.reshape(3, 3, 3, 3)
    marginals = np.array([np.moveaxis(grid, axis, 0).reshape(3, -1).sum(1) for axis in range(4)])
    assert list(result.edges.columns) == ["source", "target", "value", "probability"]
    np.testing.assert_allclose(result.edges.probability, marginals.ravel(), atol=1e-12)

    measured = fe.infer(result.problem, result.data, "conventional").unknowns.set_index(["unknown", "value"])
    for row in result.evidence.itertuples():
        chance = measured.probability[row.unknown, row.value]
        assert row.from_measurements == pytest.approx(np.log(chance / (1 - chance)))
        assert row.from_measurements + row.from_actions == pytest.approx(
            np.log(row.probability / (1 - row.probability))
        )


def test_models_are_ranked_and_every_tie_is_given(result):
    np.testing.assert_allclose(result.models.posterior, np.sort(result.posterior)[::-1], atol=1e-12)
    candidates = np.array(list(itertools.product((-1, 0, 1), repeat=4)))
    names = [unknown.name for unknown in result.problem.unknowns]
    for table, scores in (
        (result.map_models, np.log(result.posterior)),
        (result.ml_models, result.log_likelihood),
    ):
        assert sorted(table[names].values.tolist()) == candidates[scores > scores.max() - 1e-9].tolist()
        assert (table["rank"] == 1).all()


def test_candidates_with_identical_dynamics_tie():
    edges = [{"source": "A", "target": "B", "unknown": True}]
    problem = fe.Problem(
        network={"components": ["A", "B"], "noise": 0.05, "bias": {"A": 1}, "edges": edges},
        observation={"baseline": 0, "shift": 1, "sd": 0.1},
    )
    result = fe.infer(problem, fe.Data.from_arrays(problem, np.tile([1.0, 0.0], (10, 1))))
    assert result.likelihood == "conventional"
    assert result.map_models["A->B"].tolist() == [-1, 0]
    assert "2 models are tied" in repr(result)
    with pytest.raises(fe.InputError, match=r"needs an \[expert\]"):
        fe.infer(problem, result.data, "exact")


def test_an_edge_that_only_the_actions_reveal_is_marked():
    problem = fe.load_problem("p53").replace(observation={"sd": 45})
    result = fe.infer(problem, fe.simulate(problem, steps=100, seed=0))
    marked = result.evidence[result.evidence.actions_alone]
    assert len(marked) and (marked.from_actions > 1).all()
    assert "rests on the actions alone" in repr(result)


def test_a_limit_on_in_degree_renormalises_the_prior():
    spec = random_spec(8, 3, 0).but(unknown=[(0, 0), (0, 1), (0, 2)])
    problem = spec.problem(network={"max_in_degree": 1})
    data = as_data(problem, [spec.run(10, np.random.default_rng(0))])
    full, allowed = fe.infer(spec.problem(), data, "exact").posterior, np.abs(spec.thetas).sum(1) <= 1
    np.testing.assert_allclose(
        fe.infer(problem, data, "exact").posterior, full * allowed / full[allowed].sum()
    )


def test_a_saved_result_opens_whole(result, tmp_path):
    result.save(tmp_path / "result.json")
    assert json.loads((tmp_path / "result.json").read_text())["format_version"] == 2
    again = fe.load_result(tmp_path / "result.json")
    assert again.to_dict() == result.to_dict() and repr(again) == repr(result)
    np.testing.assert_array_equal(again.log_likelihood, result.log_likelihood)
    pd.testing.assert_frame_equal(again.data.to_frame(), result.data.to_frame())
    np.testing.assert_array_equal(fe.infer(again.problem, again.data).log_likelihood, result.log_likelihood)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "damaged"),
        ("[]", "not a saved result"),
        ('{"format": "fasteeinfer result", "format_version": 99}', "version is 99"),
        ('{"format": "fasteeinfer result", "format_version": 1}', "damaged"),
    ],
)
def test_other_files_are_refused_by_name(tmp_path, text, message):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(fe.InputError, match=f"other.json.*{message}"):
        fe.load_result(tmp_path / "other.json")


def test_a_failed_save_leaves_the_earlier_file(result, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "result.json").write_text("earlier")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(fe.InputError, match="No space left"):
        result.save(tmp_path / "result.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_data_read_for_another_problem_are_refused(result):
    with pytest.raises(fe.InputError, match="read it again"):
        fe.infer(fe.load_problem("p53"), result.data)


def test_work_too_large_for_memory_is_refused_with_the_estimate():
    problem = random_spec(0, 22, 1).problem()
    with pytest.raises(fe.TooLargeError, match=r"needs about 140,737\.5 GB"):
        problem.transition_matrix(0)


@pytest.mark.parametrize("seed", range(4))
def test_the_dense_matrix_is_equation_35(seed):
    spec = random_spec(seed, 3 + 2 * seed)
    for action, expected in enumerate(spec.transitions(spec.thetas[5])):
        np.testing.assert_allclose(spec.problem().transition_matrix(f"a{action}", 5), expected, rtol=1e-12)


@pytest.mark.parametrize("call", [fe.solve, fe.simulate, fe.study, fe.identifiability])
def test_a_name_in_place_of_a_problem_points_to_the_loader(call):
    with pytest.raises(fe.InputError, match="load_problem"):
        call("p53")


def test_rows_of_the_models_table_are_candidates(result):
    rows = result.models.head(3)
    for candidates in (rows, [rows.iloc[i][::-1] for i in range(3)]):
        np.testing.assert_allclose(result.course(candidates).log_likelihood[-1], rows.log_likelihood)
    with pytest.raises(fe.InputError, match="list of one or more"):
        result.course(3)


def test_settings_for_an_absent_experimenter_are_noted():
    p53 = fe.load_problem("p53")
    data = fe.simulate(p53, steps=3, experimenters="Ann")
    notes = fe.infer(p53.replace(expert={"confidence": {"ann": 0.5}}), data).notes
    assert "confidence given for 'ann' was not used" in notes[-1]
    assert "did you mean 'Ann'" in notes[-1]
    assert "account given for 'Bo'" in fe.solve(p53).online(account={"Bo": "protocol"}).result().notes[-1]


@pytest.mark.parametrize("name", ["rank", "posterior", "class"])
def test_a_parameter_cannot_take_the_name_of_a_results_column(name):
    with pytest.raises(fe.InputError, match=f"'{name}' names a column"):
        fe.TabularProblem(np.eye(2), theta={name: [1, 2]})


def test_control_characters_in_a_name_never_reach_the_terminal():
    problem = fe.TabularProblem(np.eye(2), theta={"a\x1b[2J": [1, 2]})
    assert "\x1b" not in repr(fe.infer(problem, fe.simulate(problem, steps=2, candidate=0)))
