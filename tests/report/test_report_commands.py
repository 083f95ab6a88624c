"""`init`, `check`, and the report and network that `infer` and `merge` write."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import fasteeinfer as fe
from fasteeinfer.cli import main

TIED = """
[network]
components = ["A", "B"]
noise = 0.1
edges = [{ source = "A", target = "B", unknown = true, values = VALUES }]
[observation]
baseline = 0
shift = 1
sd = 0.2
"""


def command(line, status=0):
    outcome = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fe.simulate(fe.load_problem("p53"), steps=100, seed=1).save("runs.csv")
    Path("one.csv").write_text("A,B\n0,1\n")  # one row says nothing about any edge


@pytest.mark.parametrize("suffix", ["bnet", "sbml", "csv"])
def test_the_exported_network_is_the_true_one(suffix):
    printed = command(f"infer p53 runs.csv --json --network best.{suffix}").stdout
    assert len(json.loads(printed)["edges"]) == 15
    true = fe.load_problem("p53").network()
    np.testing.assert_array_equal(fe.load_network(f"best.{suffix}").successors(), true.successors())


def test_a_tie_between_different_networks_picks_none_and_loses_nothing_else():
    Path("tied.toml").write_text(TIED.replace("VALUES", "[0, 1]"))
    outcome = command("infer tied.toml one.csv --network best.bnet --report page.html --out r.json", 2)
    assert "2 models are tied for first place, with different rules for B" in outcome.stderr
    assert "Leading models" in outcome.stdout and Path("page.html").exists()
    assert not Path("best.bnet").exists()
    result = fe.load_result("r.json")
    with pytest.raises(fe.InputError, match="no single network is best"):
        result.network()
    chosen = [result.network(row).successors().tolist() for _, row in result.map_models.iterrows()]
    assert sorted(chosen) == [[0, 0, 0, 0], [0, 0, 1, 1]]


def test_a_tie_within_one_dynamics_exports_the_fewest_edges_and_says_so():
    Path("tied.toml").write_text(TIED.replace("VALUES", "[-1, 0]"))
    assert "behave identically" in command("infer tied.toml one.csv --network b.csv --out r.json").stderr
    with pytest.warns(UserWarning, match="fewest edges"):
        assert fe.load_result("r.json").network().rules["B"].weights == {}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("infer p53 runs.csv --network best.png", "saved as one of"),
        ("infer p53 runs.csv --network runs.csv", "already reads or writes"),
        ("infer p53 runs.csv --report nowhere/page.html", "no folder"),
        ("infer benchmark runs.csv --network best.bnet", "has no network"),
        ("infer p53 runs.csv --shard 0/2 --out part --report page.html", "give --report to"),
        ("init runs.csv --out one.csv", "already exists"),
        ("init absent.csv", "absent.csv"),
    ],
)
def test_bad_outputs_are_refused_before_any_work(line, message):
    outcome = command(line, 2)
    assert message in outcome.stderr and not outcome.stdout
    assert {path.name for path in Path().iterdir()} == {"runs.csv", "one.csv"}


def test_merge_writes_both():
    for shard in range(2):
        command(f"infer p53 runs.csv --shard {shard}/2 --out part{shard}")
    command("merge part0 part1 --report page.html --network best.bnet")
    assert "Wip1 represses ATM" in Path("page.html").read_text(encoding="utf-8")
    assert "ATM, !Wip1" in Path("best.bnet").read_text()


def test_init_then_check_shows_how_the_file_was_read():
    rows = [f"m{day % 2};{day // 2};{day % 3},5;{'' if day == 4 else day}" for day in range(10)]
    Path("lab.csv").write_text("\n".join(["mouse;day;X;[bold]Y", *rows]))
    command("init lab.csv --out lab.toml")
    assert command("init lab.csv").stdout == Path("lab.toml").read_text()
    Path("lab.toml").write_text(
        Path("lab.toml").read_text().replace("[network]", '[network]\ndynamics = "boolean"')
    )
    lines = [" ".join(line.split()) for line in command("check lab.toml lab.csv").stdout.splitlines()]
    assert "Unknown: 4 edges, 2 biases; that makes 729 candidates." in lines
    assert {"m0 0 to 4 5 5", "X 10 0.5 1.5 2.5", "[bold]Y 9 0 5 9"} <= set(lines)
    assert any(line.startswith("Expected time: under a second") for line in lines)


@pytest.mark.parametrize("name", ["gut", "benchmark"])
def test_check_needs_no_data(name):
    printed = command(f"check {name}").stdout
    assert f"{fe.load_problem(name).n_candidates} candidates" in printed and "Expected time" in printed


def test_check_describes_the_dynamics_that_infer_would_choose():
    levels = np.random.default_rng(0).normal(size=(40, 2)).cumsum(0)
    np.savetxt("walk.csv", levels, delimiter=",", header="A,B", comments="")
    Path("open.toml").write_text('[network]\ncomponents = ["A", "B"]\nunknown = "all"\n')
    printed = command("check open.toml walk.csv").stdout
    assert "A graded network" in printed and "taken to be graded" in printed
    assert "threshold" not in printed and "two levels in" not in printed


def test_check_shows_the_problem_even_when_the_data_are_refused():
    outcome = command("check p53 one.csv", 2)
    assert "flips ATM" in outcome.stdout and "one.csv" in outcome.stderr


@pytest.mark.parametrize(
    "line",
    [
        "infer p.toml one.csv --network paper.bnet",
        "infer p.toml one.csv --out samples.csv",
        "simulate p.toml --out samples.csv",
        "study p.toml --out p.toml",
    ],
)
def test_no_output_replaces_a_file_that_the_problem_names(line):
    files = {
        "p.toml": '[network]\nfile = "paper.bnet"\n[data]\nmetadata = "samples.csv"\n',
        "paper.bnet": "# as published\nA, B\nB, !A\n",
        "samples.csv": "sample,time\ns1,0\n",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    assert "already reads or writes that file" in command(line, 2).stderr
    assert {name: Path(name).read_text() for name in files} == files


def test_no_command_presents_an_unconverged_run_as_a_posterior():
    line = "infer p53 runs.csv --likelihood exact --search sample --iterations 2 --out r.json"
    assert "whose posterior" not in command(f"{line} --network best.bnet").stderr
    assert command("explain r.json").stdout.startswith("WARNING: The sampler has NOT CONVERGED")
    assert "NOT CONVERGED" in json.loads(command("explain r.json --json").stdout)["warning"]


def test_many_hidden_states_are_not_all_printed():
    names = [f"gene{number}" for number in range(14)]
    problem = fe.Problem(
        network={"components": names, "dynamics": "graded", "unknown": {"sources": names[:1]}}
    )
    data = fe.Data.from_arrays(problem, np.random.default_rng(0).normal(size=(8, 14)))
    assert "and 2 more" in repr(data)
    fe.infer(problem, data, iterations=20).save("r.json")
    text = command("explain r.json --states all.csv").stdout.partition("Hidden states")[2]
    assert "gene0" in text and "gene13" not in text and "--states" in text
    assert "gene13" in Path("all.csv").read_text()
