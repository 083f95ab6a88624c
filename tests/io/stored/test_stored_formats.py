"""Files as each format version wrote them. Never regenerate one: add a folder for a new version."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.io import store

VERSIONS = sorted((Path(__file__).parents[2] / "formats").iterdir())
RUNS = {
    "exhaustive": {},
    "sampled": {"search": "sample", "iterations": 12, "chains": 2, "seed": 3},
    "study": {"runs": 8, "steps": [10], "likelihoods": "exact"},
}
pytestmark = pytest.mark.filterwarnings("ignore::fasteeinfer.utils.errors.ConvergenceWarning")


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_result_and_solution_open_whole(folder):
    stored, solution = fe.load_result(folder / "result.json"), fe.load_solution(folder / "solution.json")
    for fresh in fe.infer(stored.problem, stored.data, "exact"), solution.infer(stored.data, "exact"):
        np.testing.assert_allclose(stored.log_likelihood, fresh.log_likelihood, rtol=0, atol=1e-9)
        np.testing.assert_allclose(stored.edges.probability, fresh.edges.probability, atol=1e-9)
        np.testing.assert_allclose(stored.evidence.from_actions, fresh.evidence.from_actions, atol=1e-8)
    np.testing.assert_allclose(solution.q(), fe.solve(stored.problem).q(), atol=1e-9)


@pytest.fixture(autouse=True)
def a_later_release(monkeypatch):
    monkeypatch.setattr("fasteeinfer.parallel.checkpoint.__version__", "99.0")


def assert_as_released(found, folder, kind, tolerance=1e-8):
    expected = json.loads((folder / "answers.json").read_text())[kind]
    if kind == "study":
        assert {key: found[key].iloc[0] for key in expected} == pytest.approx(expected, abs=1e-8)
    else:
        np.testing.assert_allclose(found.edges.probability, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", RUNS)
@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_stored_shards_merge_to_the_answer_of_their_release(folder, kind):
    assert_as_released(fe.merge(folder.glob(f"{kind}-shard-*.json")), folder, kind)


@pytest.mark.parametrize("kind", RUNS)
@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_checkpoint_resumes_to_the_answer_of_its_release(folder, kind, tmp_path):
    problem = fe.load_problem(folder / "problem.toml")
    options = {"checkpoint": shutil.copy(folder / f"{kind}.checkpoint", tmp_path), **RUNS[kind]}
    if kind == "study":
        found = fe.study(problem, **options)
    else:
        found = fe.infer(problem, fe.read_data(folder / "runs.csv", problem), **options)
    # The draws that a sampled search has yet to make are this release's own.
    assert_as_released(found, folder, kind, 0.03 if kind == "sampled" else 1e-8)


@pytest.mark.parametrize("kind", ["exhaustive", "study"])
def test_a_checkpoint_of_format_1_resumes_once_the_papers_timing_is_stated(kind, tmp_path):
    folder = VERSIONS[0]
    problem = fe.load_problem(folder / "problem.toml").replace(network={"inertia": 0})
    options = {"checkpoint": shutil.copy(folder / f"{kind}.checkpoint", tmp_path), **RUNS[kind]}
    run = partial(fe.infer, data=fe.read_data(folder / "runs.csv", problem)) if kind != "study" else fe.study
    assert_as_released(run(problem, **options), folder, kind)
    with pytest.raises(fe.InputError, match="different problems"):
        run(problem.replace(network={"inertia": 0.5}), **options)


def test_a_shard_of_format_1_merges_with_one_that_was_resumed(tmp_path):
    folder = VERSIONS[0]
    problem = fe.load_problem(folder / "problem.toml")
    resumed = shutil.copy(folder / "exhaustive-shard-1.json", tmp_path)
    data = fe.read_data(folder / "runs.csv", problem)
    fe.infer_shard(problem, data, "1/2", checkpoint=resumed, **RUNS["exhaustive"]).save(resumed)
    assert_as_released(fe.merge([folder / "exhaustive-shard-0.json", resumed]), folder, "exhaustive")


def test_a_shard_with_no_checksum_whose_parts_do_not_fit_is_called_damaged(tmp_path):
    content = store.loads((VERSIONS[0] / "study-shard-0.json").read_bytes())
    state = next(iter(content["states"].values()))
    for table in filter(lambda value: isinstance(value, dict), [state, *state.values()]):
        table |= {key: cells[None] for key, cells in table.items() if isinstance(cells, np.ndarray)}
    (tmp_path / "bad.json").write_text(store.dumps(content))
    with pytest.raises(fe.InputError, match=r"bad\.json.*damaged.*no checksum"):
        fe.merge([tmp_path / "bad.json", VERSIONS[0] / "study-shard-1.json"])
