"""Each public time series, unedited, from a short problem file to a report."""

import json

import pytest
from click.testing import CliRunner

from fasteeinfer.cli import main
from helpers.public_data import FILES, PROBLEMS, SERIES, needs_series

pytestmark = needs_series
FEW = "--search", "sample", "--iterations", "2", "--chains", "2"


def command(*words):
    outcome = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome.stdout


def report(problem, name, folder, *options):
    printed = command("infer", problem, SERIES / name, "--json", "--report", folder / "page.html", *options)
    return json.loads(printed), (folder / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", [name for name in FILES if not name.startswith("stein")])
def test_each_series_runs_to_a_report(name, tmp_path):
    problem = PROBLEMS / f"{FILES[name][0]}.toml"
    sampled = "A sampled search" in command("check", problem, SERIES / name)
    result, page = report(problem, name, tmp_path, *FEW * sampled)
    assert all(edge["source"] in page for edge in result["edges"])
    assert ("NOT CONVERGED" in page) == sampled
    assert page.count("<img") >= 3 and len(page) < 1_000_000


def test_a_starter_problem_runs_to_a_report(tmp_path):
    name = "irma/irma_switch_on.csv"
    times = 'times = { Glc = -20, "Gal 0" = 0 }'
    command("init", SERIES / name, "--set", times, "--out", tmp_path / "start.toml")
    result, page = report(tmp_path / "start.toml", name, tmp_path, *FEW)
    assert len(result["edges"]) == 5 * 4 * 3 and "GAL80" in page


def test_stein_settles_no_edge_and_says_nothing_of_what_never_varied(tmp_path):
    result, page = report(PROBLEMS / "stein2013.toml", "stein2013/Dataset_S1.xlsx", tmp_path)
    chances = {(edge["source"], edge["value"]): edge["probability"] for edge in result["edges"]}
    assert "Likely, not settled:" in page and "Supported:" not in page and max(chances.values()) < 0.9
    # The drug had removed Barnesiella from every challenged mouse, so its prior of 1/7 a sign remains.
    assert [chances["Barnesiella", sign] for sign in (-1, 1)] == pytest.approx([1 / 7] * 2, abs=0.01)
