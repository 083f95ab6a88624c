"""`init --network`: from a table and a prior network to a problem that runs."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fasteeinfer as fe
from fasteeinfer.cli import main

SIF = "egf 1 R\ntnf 1 R\nR 1 mek\nmek 1 erk\ntnf 1 p38\negf 1 p38\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("prior.sif").write_text(SIF)


def drafted(table):
    table.to_csv("table.csv", index=False)
    outcome = CliRunner().invoke(main, ["init", "table.csv", "--network", "prior.sif", "--out", "draft.toml"])
    assert outcome.exit_code == 0, outcome.output
    problem = fe.load_problem("draft.toml")
    return problem, fe.read_data("table.csv", problem)


def midas(silenced=False):
    """Only egf reaches mek, and p38 needs both stimuli."""
    rng = np.random.default_rng(0)
    rows = []
    for egf, tnf, drug, time in product((0, 1), (0, 1), (0, 1), (0, 30)):
        states = {"MEK": egf * (1 - drug * silenced), "erk": egf * (1 - drug), "p38": egf * tnf, "akt": 0}
        row = {"TR:HepG2:CellLine": 1, "TR:EGF": egf, "TR:tnf": tnf, "TR:meki": drug, "DA:ALL": time}
        rows.append(
            row | {f"DV:{name}": rng.normal(0.1 + 0.8 * on * time / 30, 0.03) for name, on in states.items()}
        )
    return pd.DataFrame(rows)


def test_a_midas_table_and_its_network_show_the_edges_and_the_gate():
    problem, data = drafted(midas())
    assert problem.to_dict()["conditions"]["EGF+meki"] == {"inputs": {"egf": 1, "tnf": 0}, "inhibit": ["mek"]}
    assert "prior.sif lacks them: akt" in Path("draft.toml").read_text()
    result = fe.infer(problem, data, threads=1)
    chances = result.ranking.set_index(["source", "target"]).probability
    assert chances["tnf", "R"] < 0.1 < 0.9 < chances.drop(("tnf", "R")).min()
    assert result.unknowns.set_index(["unknown", "value"]).probability["bias(p38)", -1] > 0.9
    forecast = result.forecast(data)
    assert (forecast["mean"] - forecast.reading).abs().max() < 0.2


def test_an_inhibitor_that_silences_its_own_target_is_a_hold():
    problem, _ = drafted(midas(silenced=True))
    assert problem.to_dict()["conditions"]["meki"]["off"] == ["mek"]


@pytest.mark.parametrize("kind", ["boolean", "graded"])
def test_a_plain_table_keeps_the_dynamics_that_it_shows(kind):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(40, 3))
    values = noise.cumsum(0) if kind == "graded" else noise + 8 * rng.integers(2, size=noise.shape)
    problem, _ = drafted(pd.DataFrame(values, columns=["EGF", "mek", "erk"]).assign(time=range(40)))
    assert problem.kind == kind
    edges = {(each.source, each.target) for each in problem.unknowns if each.kind == "edge"}
    assert edges == {tuple(line.split()[::2]) for line in SIF.splitlines()}


def test_a_network_of_other_names_is_refused():
    pd.DataFrame({"time": range(4), "A": [0.1, 0.5, 0.3, 0.9]}).to_csv("table.csv", index=False)
    outcome = CliRunner().invoke(main, ["init", "table.csv", "--network", "prior.sif"])
    assert outcome.exit_code == 2 and "prior.sif lacks them: A" in outcome.output
