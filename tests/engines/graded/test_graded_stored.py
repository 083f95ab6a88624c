"""What version 0.2.0 stored of its graded model, which has been replaced."""

import json
import shutil
from pathlib import Path

import pytest

import fasteeinfer as fe

pytestmark = pytest.mark.filterwarnings("ignore::fasteeinfer.utils.errors.ConvergenceWarning")
STORED = Path(__file__).with_name("released")


def test_its_result_keeps_every_table_and_asks_for_a_new_run(tmp_path):
    answers = json.loads((STORED / "answers.json").read_text())
    first = fe.load_result(STORED / "result.json")
    first.save(tmp_path / "again.json")
    for result in (first, fe.load_result(tmp_path / "again.json")):
        for found, stored in zip(result.states().smoothed.to_numpy(), answers["smoothed"], strict=True):
            assert found == pytest.approx(stored)
        assert result.ranking.probability.tolist() == pytest.approx(answers["probability"])
        assert result.ranking.strength.tolist() == pytest.approx(answers["strength"])
        assert result.effects.probability.tolist() == answers["effects"]
        assert result.parameters.estimate.tolist() == answers["parameters"]
        assert len(result.data) == 20 and "needs a new run" in result.verdict.text
    first.report(tmp_path / "page.html")
    for ask in (
        first.predict,
        first.check,
        lambda: first.forecast(first.data),
        lambda: first.states().filtered,
    ):
        with pytest.raises(fe.InputError, match="needs a new run"):
            ask()


def test_its_checkpoint_starts_again(tmp_path, caplog):
    problem = fe.load_problem(STORED / "problem.toml")
    data = fe.read_data(STORED / "runs.csv", problem)
    path = shutil.copy(STORED / "graded.checkpoint", tmp_path)
    resumed = fe.infer(problem, data, iterations=4, chains=2, checkpoint=path)
    assert "starts again" in caplog.text
    assert resumed.ranking.equals(fe.infer(problem, data, iterations=4, chains=2).ranking)
    with pytest.raises(fe.InputError, match="resume it first"):
        fe.merge([STORED / "shard-0.json", STORED / "shard-1.json"])
