"""The public time series, unedited: from a short problem file, and from the one that `init` writes."""

import tomllib

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.io.tables.draft import Draft
from helpers.public_data import FILES, PROBLEMS, SERIES, needs_series

pytestmark = needs_series


def read(name):
    problem = fe.load_problem(PROBLEMS / f"{FILES[name][0]}.toml")
    return problem, fe.read_data(SERIES / name, problem)


@pytest.mark.parametrize("name", FILES)
def test_each_file_is_read_fitted_and_saved(name, tmp_path):
    problem, data = read(name)
    assert (len(data.trajectories), np.count_nonzero(data.lines)) == FILES[name][1:3]
    fitted = problem.observation.fit(data)
    assert np.isfinite(fitted.log_density(data, 0, len(data))).all()
    assert (fitted.values["shift"] >= 0).all()
    assert len(fitted.flat) < len(problem.components) / 2
    data.save(tmp_path / "plain.csv")
    assert fe.read_data(tmp_path / "plain.csv", problem).to_frame().equals(data.to_frame())


def test_stein_has_the_drug_as_an_action_and_the_challenge_as_a_condition():
    _, data = read("stein2013/raw_data.csv")
    assert data.conditions == ("unexposed", "unexposed", "challenged") * 3
    table = data.to_frame().set_index(["trajectory", "time"])
    assert table.loc["3"].action[:3].tolist() == ["clindamycin", "challenge", "none"]
    assert table.loc["3"].chosen[:3].tolist() == [1, 0, 1]
    assert table.action.value_counts()[["clindamycin", "challenge"]].tolist() == [6, 3]
    assert table.loc[("3", 2), "Cdiff"] == 0.00017064
    workbook = read("stein2013/Dataset_S1.xlsx")[1]
    np.testing.assert_allclose(workbook.values, data.values, rtol=5e-3)
    np.testing.assert_array_equal(workbook.actions, data.actions)


def test_bucci_pools_taxa_and_totals_the_reads():
    _, data = read("bucci2016_cdiff/counts.txt")
    rows = [line.split("\t") for line in (SERIES / "bucci2016_cdiff/counts.txt").read_text().splitlines()[1:]]
    assert data.depth[0] == sum(int(row[2]) for row in rows)
    assert data.values[0, 3] == 16240 + 4339 + 17861
    assert data.times[[0, 55]].tolist() == [1, 56]
    assert any("rounded" in note for note in data.notes)


@pytest.mark.parametrize("name", FILES)
def test_the_starter_problem_reads_its_file(name):
    given = {"times": read(name)[0].data_settings.times}  # IRMA's first samples have labels for times
    problem = fe.Problem(**tomllib.loads(Draft(SERIES / name, given).text(fe.Problem)))
    data = fe.read_data(SERIES / name, problem)
    assert (len(data.trajectories), len(data.columns)) == FILES[name][1::2]
    assert np.count_nonzero(data.lines) == (130 if "bucci" in name else FILES[name][2])
    assert problem.observation.fit(data).complete
