"""Studies against one inference at a time, judged by hand."""

import itertools
import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fasteeinfer as fe
from fasteeinfer import baselines
from fasteeinfer.cli import main
from fasteeinfer.io import store
from fasteeinfer.models.tabular.examples import benchmark
from fasteeinfer.studies import study as studies
from fasteeinfer.studies.study import Study

P53 = fe.load_problem("p53").replace(observation={"sd": 25})
MEANS = ["true_rate", "error", "max_posterior", "coverage"]


def cut_short(problem, data, steps):
    frame = fe.Data.of(data).to_frame().query(f"time <= {steps}").copy()
    frame.loc[frame["time"] == steps, "action"] = None
    return fe.read_data(frame, problem)


def by_hand(problem, posterior, truth):
    values = [unknown.values for unknown in problem.unknowns]
    thetas = np.array([np.ravel(theta) for theta in itertools.product(*values)], float)
    index = np.ravel_multi_index(truth, [len(options) for options in values])
    best = np.flatnonzero(np.isclose(posterior, posterior.max(), rtol=1e-9, atol=0))
    order = np.argsort(-posterior)
    size = np.searchsorted(posterior[order].cumsum(), 0.9 - 1e-12) + 1
    places = np.flatnonzero(np.isclose(posterior[order], posterior[index], rtol=1e-9, atol=0))
    errors = np.abs(thetas[best] - thetas[index]).sum(1)
    return np.mean(best == index), errors.mean(), posterior.max(), np.mean(places < size)


CASES = {
    "plain": (P53, {"likelihoods": ["exact", "paper", "conventional", "constrained"], "trajectories": 2}),
    "robust": (P53, {"likelihoods": "robust", "account": "protocol", "truth": "prior"}),
    "wrong sd": (P53, {"likelihoods": "exact", "assume": {"observation.sd": 8}}),
    "unknown confidence": (P53, {"likelihoods": "exact", "assume": {"expert.confidence": [None]}}),
    "estimated sd": (P53, {"likelihoods": "conventional", "assume": {"observation.sd": [None]}}),
    "two people": (
        P53,
        {"likelihoods": "robust", "trajectories": 2, "account": {"A": "expert", "B": "biased"}},
    ),
    "general": (benchmark(), {"likelihoods": ["exact", "conventional"]}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_study_is_the_mean_of_separate_inferences(case):
    problem, options = CASES[case]
    table, plan = fe.study(problem, 3, [6, 15], **options), Study.of(problem, 3, [6, 15], **options)
    runs, assumed = [plan.simulate(0, run) for run in range(3)], plan.settings[0].analyses[0].problem
    for row in table.itertuples():
        outcomes = []
        for run in runs:
            data = cut_short(assumed, run.data, row.steps)
            constrained = row.likelihood == "constrained"
            found = (
                baselines.constrained(assumed, data)
                if constrained
                else fe.infer(assumed, data, row.likelihood)
            )
            outcomes.append(by_hand(problem, found.posterior, run.truth))
        np.testing.assert_allclose([getattr(row, name) for name in MEANS], np.mean(outcomes, 0), atol=1e-6)
        assert row.error_se == pytest.approx(pd.DataFrame(outcomes)[1].sem())


def test_candidates_with_one_dynamics_share_the_credit():
    edge = {"source": "A", "target": "B", "weight": 0, "unknown": True}  # -1 and 0 both leave B off
    problem = fe.Problem(
        network={"components": ["A", "B"], "bias": {"A": 1}, "edges": [edge], "noise": 0.01},
        observation={"baseline": 0, "shift": 10, "sd": 1},
    )
    (row,) = fe.study(problem, 5, [30]).itertuples()
    assert (row.true_rate, row.error, row.dynamics_rate, row.coverage) == (0.5, 0.5, 1, 1)


def test_the_posterior_is_calibrated_when_truths_come_from_the_prior():
    (row,) = fe.study(P53, 1500, [15], likelihoods="exact", truth="prior").itertuples()
    assert abs(row.true_rate - row.max_posterior) < 4 * row.true_rate_se
    assert 0.88 < row.coverage < 0.97


def test_impossible_data_are_counted():
    table = fe.study(
        P53, 10, [50], likelihoods="exact", assume={"network.noise": [0.0], "expert.confidence": 1}
    )
    assert table["impossible"].item() == 1 and table["true_rate"].item() == pytest.approx(1 / 243)


def test_labels_help_the_conventional_likelihood():
    table = fe.study(
        P53.replace(observation={"sd": 45}), 100, [60], likelihoods=["conventional", "supervised"]
    )
    assert table["error"][1] < table["error"][0] - 2 * table["error_se"][0]


def test_parts_give_one_table_anywhere_and_in_any_order():
    options = {
        "likelihoods": "exact",
        "vary": {"problem": {"sharp": P53.replace(observation={"sd": 5}), "dim": P53}},
    }
    plan = Study.of(P53, 20, 10, **options)
    copy = Study.from_dict(store.loads(store.dumps(plan.to_dict())))
    results = [copy.advance(part, None, 1) for part in reversed(range(plan.parts))][::-1]
    assert plan.parts > 2
    pd.testing.assert_frame_equal(plan.conclude(results, 1), fe.study(P53, 20, 10, threads=2, **options))
    longer = Study.of(P53, 500, 10, **options)
    np.testing.assert_array_equal(longer.simulate(1, 7).data.values, plan.simulate(1, 7).data.values)


def test_every_combination_gets_its_rows():
    vary = {
        "steps": [5, 9],
        "actions.flip_p53.cost": [0, 2],
        "account": {"idle": lambda _: 0, "sees": "expert"},
    }
    table = fe.study(P53, 2, likelihoods="exact", vary=vary)
    expected = itertools.product([0, 2], ["idle", "sees"], ["exact"], [5, 9])
    assert list(table.iloc[:, :4].itertuples(index=False, name=None)) == list(expected)
    assert Study.of(P53, vary=vary).settings[-1].problem.actions[2].cost == 2


def test_steps_needed_is_where_the_rate_stays_up():
    rates = [0.5, 0.91, 0.8, 0.95, 0.97, 0.1, 0.2, 0.3, 0.95, 0.6]
    table = pd.DataFrame({"likelihood": [*"aaaaabbbbb"], "steps": [1, 2, 3, 4, 5] * 2, "true_rate": rates})
    needed = fe.steps_needed(table)["steps"]
    assert needed[0] == 4 and needed[1] is pd.NA


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 0}, "runs must be"),
        ({"steps": [10, -1]}, "steps must be"),
        ({"likelihoods": "exakt"}, "exact"),
        ({"vary": {"trajectorys": [1]}}, "trajectories"),
        ({"vary": {"observation.sdd": [1]}}, "sd"),
        ({"vary": {"observation.sd": []}}, "one or more values"),
        ({"vary": {"trajectories": [1, 0]}}, "trajectories must be"),
        ({"vary": {"trajectories": [1, 2]}, "trajectories": 3}, "both given and varied"),
        ({"vary": {"problem": ["gut"]}}, "not a problem"),
        ({"assume": {"trajectories": [1]}}, "cannot assume"),
        ({"assume": {"network.unknown": "all"}}, "make fewer things unknown"),
        ({"vary": {"name.first": [1]}}, "cannot vary"),
        ({"vary": {"protocol": [3]}}, "unknown protocol"),
        ({"assume": {"account": "expert"}, "likelihoods": "exact"}, "only under the robust"),
        ({"acount": "expert"}, "account"),
    ],
)
def test_bad_studies_are_refused_before_any_work(options, message):
    with pytest.raises(fe.InputError, match=message):
        Study.of(P53, **options)


def test_the_command_gives_the_facades_table(tmp_path):
    command = ["study", "p53", "--runs", "4", "--steps", "5,10", "--likelihood", "exact", "--truth", "prior"]
    command += ["--vary", "account=expert,observer", "--assume", "expert.confidence=0.5,?"]
    printed = CliRunner().invoke(main, [*command, "--out", tmp_path / "study.csv"])
    axes = {"vary": {"account": ["expert", "observer"]}, "assume": {"expert.confidence": [0.5, None]}}
    table = fe.study(fe.load_problem("p53"), 4, [5, 10], likelihoods="exact", truth="prior", **axes)
    assert "in 90% of runs" in printed.stdout and "left out" in printed.stdout
    np.testing.assert_allclose(pd.read_csv(tmp_path / "study.csv")[MEANS], table[MEANS])
    rows = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)
    np.testing.assert_allclose(pd.DataFrame(rows)[MEANS], table[MEANS])


def graded(**observation):
    weights = {"B": {"A": 1}, "C": {"B": 1}}
    network = {"components": list("ABC"), "weights": weights, "unknown": "all", "dynamics": "graded"}
    return fe.Problem(network=network, observation={"baseline": 0, "shift": 2} | observation)


def test_replicates_are_fresh_readings_of_one_state():
    data, states = fe.simulate(
        graded(sd=0.5).replace(network={"unknown": None}), 200, replicates=3, return_states=True
    )
    assert data.times.tolist() == np.arange(201).repeat(3).tolist()
    assert np.ptp(states.reshape(-1, 3, 3), axis=1).max() == 0
    assert data.values[3:].reshape(-1, 3, 3).var(1, ddof=1).mean() == pytest.approx(0.25, rel=0.15)
    with pytest.raises(fe.InputError, match="only a graded network"):
        fe.simulate(P53, replicates=2)


@pytest.mark.filterwarnings("ignore::fasteeinfer.utils.errors.ConvergenceWarning")
def test_a_graded_study_counts_the_edges_that_infer_finds(monkeypatch):
    monkeypatch.setattr(studies, "infer", partial(fe.infer, iterations=100, chains=8))
    options = {"trajectories": 12, "replicates": 2, "vary": {"observation.sd": [30, 0.1]}}
    table = fe.study(graded(sd=1), 1, [8], **options)
    assert table.found.tolist() == [0, 1] and table.area[1] == 1
    plan = Study.of(graded(sd=1), 1, [8], **options)
    ranking = studies.infer(plan.settings[1].problem, plan.simulate(1, 0).data).ranking
    assert table.precision[1] == pytest.approx(2 / (ranking.probability > 0.5).sum())
    assert fe.steps_needed(table).steps.isna().tolist() == [True, False]
    assert "find 90% of the edges" in studies.as_text(table, 0.9)
