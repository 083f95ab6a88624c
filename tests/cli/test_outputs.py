"""No command writes over an input, or loses an answer to a file that it cannot write."""

import os
import subprocess
import sys
from pathlib import Path

import click
import pytest

import fasteeinfer as fe
from fasteeinfer.cli import files, main
from helpers.interruptions import run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("example", "p53", "--out", "mine.toml")
    run("simulate", "mine.toml", "--steps", 20, "--out", "runs.csv")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_no_input_is_written_over_under_any_name(folder, monkeypatch):
    run("infer", "mine.toml", "runs.csv", "--out", "result.json")
    run("infer", "mine.toml", "runs.csv", "--shard", "0/1", "--out", "shard.json")
    os.symlink("runs.csv", "soft.csv")
    os.link("runs.csv", "hard.csv")
    (folder / "elsewhere").mkdir()
    os.rename("shard.json", "elsewhere/shard.json")
    before = contents(folder)
    for place, line in (
        (".", "infer mine.toml runs.csv --out hard.csv"),
        (".", "infer mine.toml runs.csv --out same --report same"),
        (".", "study mine.toml --out mine.toml"),
        (".", "explain result.json --states runs.csv"),
        (".", "explain result.json --states mine.toml"),
        ("elsewhere", "explain ../result.json --states ../soft.csv"),
        ("elsewhere", "merge shard.json --network ../runs.csv"),
    ):
        monkeypatch.chdir(folder / place)
        refused = run(*line.split())
        assert (refused.exit_code, "choose another name" in refused.stderr) == (2, True), line
    assert contents(folder) == before
    for _ in range(2):  # an earlier output may be replaced
        assert run("explain", "../result.json", "--states", "states.csv").exit_code == 0


def test_a_new_command_is_checked_before_its_work(monkeypatch):
    monkeypatch.setattr(main, "commands", {})

    @main.command()
    @click.argument("table")
    @click.option("--plot", type=files.OUTPUT)
    def new(table, plot):
        click.echo("worked")

    assert run("new", "runs.csv", "--plot", "new.png").stdout == "worked\n"
    for plot, message in ("runs.csv", "already reads"), ("long" * 100, "cannot write"):
        refused = run("new", "runs.csv", "--plot", plot)
        assert (refused.exit_code, refused.stdout, message in refused.stderr) == (2, "", True)


@pytest.mark.parametrize(
    ("line", "other"),
    [
        ("infer mine.toml runs.csv --out lost.csv --report page.html", "page.html"),
        ("study mine.toml --runs 2 --steps 5 --likelihood exact --out lost.csv", "runs.csv"),
        ("simulate mine.toml --states lost.csv", "runs.csv"),
    ],
)
def test_a_write_that_fails_late_costs_neither_the_answer_nor_another_file(line, other, monkeypatch):
    def rename(draft, target):
        if target.name == "lost.csv":
            raise OSError(28, "No space left on device")
        os.replace(draft, target)

    monkeypatch.setattr(Path, "replace", rename)
    ended = run(*line.split())
    assert (ended.exit_code, os.path.exists(other)) == (2, True)
    assert "lost.csv: cannot write: No space left" in ended.stderr
    assert ended.stdout == run(*line.replace("lost", "kept").split()).stdout != ""


def test_an_encoding_that_lacks_a_name_s_letters_still_gets_the_answer():
    for path in Path("mine.toml"), Path("runs.csv"):
        text = path.read_text("utf-8").replace("ATM =", '"ATM" =').replace("flip_ATM", "flip")
        path.write_text(
            text.replace('flip_"ATM"', "flip").replace("ATM", "AT\N{GREEK SMALL LETTER MU}"), "utf-8"
        )
    assert fe.load_problem("mine.toml").components[0] == "AT\N{GREEK SMALL LETTER MU}"
    command = [sys.executable, "-m", "fasteeinfer", "infer", "mine.toml", "runs.csv"]
    ended = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert ended.returncode == 0, ended.stderr
    assert b"AT\\u03bc" in ended.stdout


def test_the_files_that_a_result_s_problem_named_are_spared(folder):
    fe.load_problem("p53").network().save("edges.csv")
    network = {"file": "edges.csv", "unknown": {"targets": ["MDM2"], "sources": ["p53"]}, "inertia": 0}
    problem = fe.Problem(network=network)
    fe.infer(problem, fe.read_data("runs.csv", problem), "conventional").save("result.json")
    before = contents(folder)
    assert "choose another name" in run("explain", "result.json", "--states", "edges.csv").stderr
    assert contents(folder) == before


def test_a_shard_that_cannot_be_written_is_printed(monkeypatch):
    def rename(draft, target):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename)
        ended = run("infer", "mine.toml", "runs.csv", "--shard", "0/1", "--out", "lost.json")
    assert (ended.exit_code, "printed instead" in ended.stderr) == (2, True)
    Path("log").write_text(ended.stdout)
    assert run("merge", "log").stdout == run("infer", "mine.toml", "runs.csv").stdout != ""
