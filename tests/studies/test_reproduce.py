"""The paper's experiments."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.image import imread
from scipy.special import softmax
from scipy.stats import norm

import fasteeinfer as fe
from fasteeinfer.cli import main
from fasteeinfer.studies.experiments import PUBLISHED, Effort
from fasteeinfer.studies.study import Study
from helpers.reference import Spec

NAMES = [*(f"figure{number}" for number in (3, 4, 5, 6, 8, 9, 10, 11, 13)), "table1"]
METRICS = "error", "max_posterior"
# The standard errors that the paper's Table I prints beside each figure of PUBLISHED.
PUBLISHED_ERRORS = {
    (20, 15): (0.18, 0.04, 0.23, 0.07),
    (20, 30): (0.23, 0.04, 0.24, 0.01),
    (20, 45): (0.23, 0.03, 0.27, 0.00),
    (40, 15): (0.08, 0.03, 0.14, 0.04),
    (40, 30): (0.14, 0.04, 0.25, 0.02),
    (40, 45): (0.18, 0.05, 0.26, 0.01),
    (100, 15): (0.00, 0.00, 0.06, 0.02),
    (100, 30): (0.05, 0.02, 0.17, 0.03),
    (100, 45): (0.10, 0.03, 0.19, 0.02),
}
P53 = Spec(  # equation (37)
    weights=np.array([[0, 0, -1, 0], [1, 0, -1, -1], [0, 1, 0, 0], [-1, 1, 1, 0]]),
    bias=np.array([1, 0, 0, 0]),
    unknown=[(0, 2), (1, 0), (2, 1), (3, 1), (3, 2)],
    actions=[{}, *({"flip": [gene], "cost": 0.5} for gene in range(4))],
    reward=-np.ones(4),
    discount=0.95,
)
DENSE_RUNS = 400


@pytest.fixture(scope="module")
def table1():
    table = fe.reproduce(only="table1")["table1"]
    assert len(table) == 27 and (table["runs"] >= 1000).all()
    return table.set_index(["steps", "sd", "likelihood"])


def dense_scores(moves, policies, readings, actions, sd, likelihood):
    """Log-likelihoods [model, run] by step, from P[model, action, x, x'] and pi[model, action, x]."""
    beliefs, total = np.full((len(moves), len(actions), 16), 1 / 16), 0.0
    for step, taken in enumerate(actions.T):
        if likelihood == "exact":
            beliefs = beliefs * policies[:, taken]
        elif likelihood == "paper":
            beliefs = beliefs * (beliefs * policies[:, taken]).sum(2, keepdims=True)
        for action in np.unique(taken):
            beliefs[:, taken == action] = beliefs[:, taken == action] @ moves[:, action]
        beliefs *= norm.pdf(readings[:, step + 1, None], 20 + 30 * P53.states, sd).prod(2)
        total = total + np.log(scale := beliefs.sum(2))
        beliefs /= scale[..., None]
        yield total


def dense_table1():
    """Each cell's error and top posterior in each run, simulated and scored by the dense reference."""
    rng, thetas = np.random.default_rng(0), np.array(P53.thetas)
    every = np.array([P53.transitions(theta) for theta in thetas])
    moves, first, alike = np.unique(every, axis=0, return_index=True, return_inverse=True)
    policies = np.array([P53.chances(P53.q(theta)) for theta in thetas[first]])
    levels, actions = map(
        np.array, zip(*(P53.but(sd=0).run(100, rng) for _ in range(DENSE_RUNS)), strict=True)
    )
    distances = np.abs(thetas - P53.truth).sum(1)
    for sd, likelihood in product((15, 30, 45), ("conventional", "paper", "exact")):
        scores = list(dense_scores(moves, policies, rng.normal(levels, sd), actions, sd, likelihood))
        for steps in (20, 40, 100):
            found = scores[steps - 1][alike.ravel()]
            tied = found >= found.max(0) - 1e-9
            yield (steps, sd, likelihood), (distances @ tied / tied.sum(0), softmax(found, 0).max(0))


def test_table1_agrees_with_the_dense_reference(table1):
    for cell, by_run in dense_table1():
        row = table1.loc[cell]
        for name, dense in zip(METRICS, by_run, strict=True):
            spread = row[f"{name}_se"] * np.sqrt(1 + row["runs"] / DENSE_RUNS)
            assert abs(row[name] - dense.mean()) < 0.005 + 3.5 * spread, (cell, name)


def test_table1_agrees_with_the_paper(table1):
    for setting, figures in PUBLISHED.items():
        columns = product(("paper", "conventional"), METRICS)
        for (likelihood, name), figure, error in zip(
            columns, figures, PUBLISHED_ERRORS[setting], strict=True
        ):
            row = table1.loc[*setting, likelihood]
            spread = np.hypot(error, row[f"{name}_se"])
            assert abs(row[name] - figure) < 0.01 + 2.5 * spread, (setting, likelihood, name)


def test_joint_estimates_maximise_over_model_and_confidence():
    problem, grid = fe.load_problem("p53"), np.linspace(0.3, 0.99, 70)
    found = Effort(1, 0, 1).joint_estimates(problem, [30]).set_index("likelihood").loc["exact"]
    data = Study.of(problem, 1, [30]).simulate(0, 0).data
    scores = np.array(
        [fe.infer(problem.replace(expert={"confidence": q}), data, "exact").log_likelihood for q in grid]
    )
    assert found.confidence == pytest.approx(grid[scores.max(1).argmax()], abs=0.01)
    assert scores[:, int(found.model) - 1].max() == pytest.approx(scores.max(), abs=0.01)


def test_the_command_writes_every_table_and_plot(tmp_path):
    assert CliRunner().invoke(main, ["reproduce", "--out", tmp_path / "new", "--runs", "4"]).exit_code == 0
    for name in NAMES:
        expected = {"exact", "paper"} if name == "figure5" else {"exact", "paper", "conventional"}
        assert set(pd.read_csv(tmp_path / "new" / f"{name}.csv")["likelihood"]) >= expected
        assert imread(tmp_path / "new" / f"{name}.png").std() > 0.05
        assert (tmp_path / "new" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    columns = pd.read_csv(tmp_path / "new" / "table1.csv").columns
    assert list(columns[:5]) == ["steps", "sd", "likelihood", "error", "max_posterior"]


def test_bad_requests_are_refused_at_once(tmp_path):
    (tmp_path / "file").write_text("kept")
    with pytest.raises(fe.InputError, match="cannot make this folder"):
        fe.reproduce(tmp_path / "file" / "inside")
    with pytest.raises(fe.InputError, match="unknown experiment 'figure7'"):
        fe.reproduce(tmp_path, only="figure7")
