"""Steady states and treatments of graded networks, whose data are integrated without the package."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fasteeinfer as fe
from fasteeinfer.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::fasteeinfer.utils.errors.ConvergenceWarning")
QUICK = {"iterations": 80, "chains": 2, "threads": 1}


def series(drive, starts, steps, rng, rate=0.4):
    """[series, step, component]: levels that relax towards `drive(levels, step)`."""
    levels, rows = np.array(starts, float), []
    for step in range(steps):
        rows.append(levels + rng.normal(0, 0.03, levels.shape))
        for _ in range(10):
            levels = levels + rate / 10 * (drive(levels, step) - levels) + rng.normal(0, 0.02, levels.shape)
    return np.stack(rows, 1)


def fitted(names, values, **tables):
    problem = fe.Problem(
        network={"components": list(names), "unknown": "all", "dynamics": "graded"}, **tables
    )
    return fe.infer(problem, fe.Data.from_arrays(problem, list(values)), **QUICK)


def test_a_toggle_switch_has_two_stable_states_and_a_saddle(tmp_path):
    rng = np.random.default_rng(0)
    values = series(lambda x, _: -np.tanh(3 * x[:, ::-1]), rng.uniform(-1.2, 1.2, (20, 2)), 12, rng)
    result = fitted("AB", values)
    table = result.attractors().query("probability > 0.8")
    found = {tuple(np.round(list(row.states.values()))): row.stable for row in table.itertuples()}
    assert found == {(1, -1): True, (-1, 1): True, (0, 0): False}
    assert table.share.sum() == pytest.approx(1, abs=0.1)
    held = result.attractors(on="A").iloc[0]
    assert (held.on, held.stable, held.probability) == (("A",), True, 1)
    result.save(tmp_path / "result.json")
    assert "unstable" in CliRunner().invoke(main, ["attractors", str(tmp_path / "result.json")]).stdout


def test_a_ring_of_three_repressors_has_only_an_unstable_state():
    rng = np.random.default_rng(0)
    values = series(lambda x, _: -np.tanh(4 * np.roll(x, 1, 1)), rng.uniform(-1, 1, (6, 3)), 40, rng)
    first = fitted("ABC", values).attractors().iloc[0]
    assert not first.stable and first.probability > 0.8
    assert np.abs(list(first.states.values())).max() < 0.3


@pytest.fixture(scope="module")
def tumour():
    """PSA rests at 20, and a lasting treatment takes it slowly towards 4. The poison raises it."""
    rng = np.random.default_rng(0)
    plan = ["none"] * 5 + ["treat"] * 15 + ["none"] * 10 + ["poison"] * 5
    rest = {"none": 2.0, "treat": 0.4, "poison": 3.0}
    values = series(lambda _, step: np.array([rest[plan[step]], 1]), [[2, 1]] * 4, len(plan), rng, 0.2)
    actions = {"none": {}, "treat": {"affects": ["PSA"], "cost": 0.3}, "poison": {"affects": ["PSA"]}}
    problem = fe.Problem(network={"components": ["PSA", "other"], "unknown": "all"}, actions=actions)
    return fe.infer(problem, fe.Data.from_arrays(problem, list(10 * values), [plan[:-1]] * 4), **QUICK)


def test_a_threshold_is_reached_by_a_lasting_treatment(tumour):
    policy = tumour.policy({"PSA < 10": 1}, steps=25, trajectories=64)
    # Under treatment, PSA is 4 + 16 exp(-t / 5), which is below 10 from the fifth step.
    always = sum(0.95**step * ((step >= 4) - 0.3) for step in range(25))
    assert policy.value > always - 1 and policy.value < always + 3
    assert policy.values.set_index("policy").value["doing nothing"] == pytest.approx(0, abs=0.1)
    assert policy.choose([[20, 10], [20, 10]], ["none"]) == "treat"


def test_it_uses_only_the_actions_allowed_and_never_loses_to_doing_nothing(tumour):
    policy = tumour.policy({"PSA": 1}, actions="treat", steps=6, trajectories=64)
    values = policy.values.set_index("policy").value
    assert values["this policy"] == values["the short rule"] == values["doing nothing"]
    assert policy.rule.sentences() == ["Always: none."] and "without poison" in policy.goal


def test_counts_with_loads_are_read_as_abundances():
    rng = np.random.default_rng(0)
    plan = ["none"] * 8 + ["dose"] * 8 + ["none"] * 4
    logs = series(lambda _, step: np.array([-2.0 * (plan[step] == "dose"), 0]), [[0, 0]] * 3, len(plan), rng)
    abundances = 1e9 * np.exp(logs).reshape(-1, 2)
    load, depth = abundances.sum(1), rng.integers(2000, 20_000, len(abundances))
    counts = rng.poisson(abundances / load[:, None] * depth[:, None])
    problem = fe.Problem(
        network={"components": ["A", "B"], "unknown": "all"},
        actions={"none": {}, "dose": {"affects": ["A"], "cost": 0.5}},
        observation={"model": "negative-binomial"},
    )
    table = {"A": counts[:, 0], "B": counts[:, 1], "depth": depth, "load": load, "action": plan * 3}
    table |= {"trajectory": np.arange(3).repeat(len(plan)), "time": list(range(len(plan))) * 3}
    result = fe.infer(problem, fe.read_data(pd.DataFrame(table), problem), **QUICK)
    policy = result.policy({"A < 5e8": 1}, steps=15, trajectories=64)
    assert "times its load" in " ".join(repr(policy).split())
    assert all(1e8 < clause.mark < 2e9 for clauses, _ in policy.rule.lines for clause in clauses)
    same_counts = {"readings": [[5000, 5000]] * 3, "actions": ["dose"] * 2, "depth": [10_000] * 3}
    assert policy.choose(**same_counts, load=[1.2e9] * 3) == "dose"
    assert policy.choose(**same_counts, load=[2e8] * 3) == "none"
    with pytest.raises(fe.InputError, match="`load`"):
        policy.choose(**same_counts)
