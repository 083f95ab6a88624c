"""A result's policy, against a dense filter and against `simulate`."""

import numpy as np
import pytest
from scipy.special import softmax

import fasteeinfer as fe
from fasteeinfer.core.data import Readings
from fasteeinfer.engines.exact import policies
from fasteeinfer.explain.treatment import DecisionRule
from helpers.reference import as_data, random_spec

SPEC, STEPS = random_spec(11, 4, 2, sd=12), 12
RUN = SPEC.run(3, np.random.default_rng(0))


@pytest.fixture(scope="module")
def result():
    return fe.infer(SPEC.problem(), as_data(SPEC.problem(), [RUN]), "conventional", threads=1)


def earned(problem, candidate, account, trajectories):
    data, states = fe.simulate(
        problem, STEPS, trajectories, candidate=candidate, account=account, return_states=True
    )
    rewards = (states @ SPEC.reward).reshape(trajectories, -1)[:, 1:]
    costs = SPEC.costs[data.actions.reshape(trajectories, -1)[:, :-1]]
    return (rewards - costs) @ SPEC.discount ** np.arange(STEPS)


@pytest.mark.parametrize("general", [False, True])
def test_it_takes_the_best_q_averaged_over_models_and_filtered_states(result, general):
    source = fe.infer(result.problem.to_tabular(), result.data, "conventional") if general else result
    policy, (readings, actions) = (
        source.policy(steps=2, trajectories=2),
        SPEC.run(40, np.random.default_rng(1)),
    )
    moves, q = (np.array([each(theta) for theta in SPEC.thetas]) for each in (SPEC.transitions, SPEC.q))
    joint, expected = np.outer(result.posterior, np.exp(SPEC.log_initial())), []
    for reading, action in zip(readings[1:], actions, strict=True):
        expected.append(np.einsum("mx,max->a", joint, q).argmax())
        joint = np.einsum("mx,mxy->my", joint, moves[:, action]) * softmax(SPEC.log_update(reading))
        joint /= joint.sum()
    chosen = [policy.choose(readings[: step + 1], actions[:step]) for step in range(40)]
    assert chosen == [f"a{action}" for action in expected] and len(set(chosen)) > 1
    assert policy.choose(readings[:21], actions[:20]) == chosen[20]


@pytest.mark.parametrize("filtered", [True, False])
def test_it_and_its_rule_earn_what_they_claim(result, filtered, monkeypatch):
    if not filtered:
        monkeypatch.setattr(policies, "MOST_STATES", 1)
    policy = result.policy(steps=STEPS, trajectories=2000)
    counts = np.random.default_rng(0).multinomial(300, result.posterior)
    values = policy.values.set_index("policy").value
    for account, claimed in ((policy, policy.value), (policy.rule, policy.value - policy.given_up)):
        found = np.concatenate([earned(result.problem, i, account, n) for i, n in enumerate(counts) if n])
        assert found.mean() == pytest.approx(claimed, abs=4 * found.std() / len(found) ** 0.5)
    assert policy.value > values["doing nothing"] + 1
    assert all(line in repr(policy) for line in policy.rule.sentences())


def test_fixed_plans_are_worth_their_dense_sums(result):
    values = result.policy(steps=STEPS, trajectories=4000).values.set_index("policy")
    for name, plan in (("doing nothing", [0]), ("the recorded choices, replayed", RUN[1])):
        each = np.zeros(len(SPEC.thetas))
        for index, theta in enumerate(SPEC.thetas):
            chances, moves = np.exp(SPEC.log_initial()), SPEC.transitions(theta)
            for step, action in enumerate(np.resize(plan, STEPS)):
                chances = chances @ moves[action]
                each[index] += SPEC.discount**step * (
                    chances @ SPEC.states @ SPEC.reward - SPEC.costs[action]
                )
        row, mean = values.loc[name], result.posterior @ each
        assert row.value == pytest.approx(mean, abs=4 * row.standard_error)
        assert row.high - row.value == pytest.approx(
            1.645 * (result.posterior @ (each - mean) ** 2) ** 0.5, abs=0.4
        )


def test_a_rule_finds_an_action_that_needs_two_readings(result):
    values = np.random.default_rng(0).choice([20.0, 50.0], (500, 4, 4))
    scores = np.zeros((500, 4, 4))
    scores[..., 2] = np.where((values[..., 1] > 35) & (values[..., 3] < 35), 1, -3)
    first, otherwise = DecisionRule.fit(result.problem, values, scores).sentences()
    assert set(first[3:-5].split(" and ")) == {"n1 is above 20", "n3 is not above 20"}
    assert first.endswith(": a2.") and otherwise == "Otherwise: a0."


def test_a_reward_can_be_given_where_there_is_no_expert(result):
    bare = fe.infer(SPEC.problem(expert=None), result.data)
    with pytest.raises(fe.InputError, match="give the `reward`"):
        bare.policy()
    reward = {f"n{index}": amount for index, amount in enumerate(SPEC.reward.tolist())}
    assert bare.policy(reward, discount=SPEC.discount, steps=5).value == result.policy(steps=5).value
    with pytest.raises(fe.InputError, match="one action fewer"):
        result.policy(steps=1).choose(np.zeros((3, 4)), ["a0"])


def test_a_rule_asks_no_question_twice(result):
    values = np.random.default_rng(0).uniform(0, 60, (500, 4, 4))
    best = np.where(values[..., 0] > 30, np.digitize(values[..., 1], [20, 40]), 3)
    rule = DecisionRule.fit(result.problem, values, 1.0 * (best[..., None] == np.arange(4)))
    asked = [clause[:2] for clauses, _ in rule.lines for clause in clauses]
    assert len(set(asked)) == len(asked)
    chosen = rule.start(1)(None, Readings(values.reshape(-1, 4))).argmax(1)
    assert (chosen == best.ravel()).mean() > 0.9


@pytest.mark.parametrize("seed", range(5))
def test_a_rule_asks_nothing_where_one_action_is_always_best(result, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(2, size=(50, 4, 4)) * [1.0, 1.0, 0.0, 0.0]
    scores = -rng.random((50, 4, 4)) * [1, 1, 0, 1]
    assert DecisionRule.fit(result.problem, values, scores).sentences() == ["Always: a2."]


def test_allowed_actions_give_the_policy_of_a_problem_that_has_only_those():
    problem = fe.load_problem("p53")
    data = fe.simulate(problem, 30, protocol=["none", "flip_Wip1"])
    barred = dict.fromkeys(set(problem.action_names) - {"none", "flip_Wip1"})
    fewer = problem.replace(actions=barred)
    alone = fe.infer(
        fewer, fe.Data.from_arrays(fewer, [data.values], [["none", "flip_Wip1"] * 15]), "conventional"
    )
    policies = (
        fe.infer(problem, data, "conventional").policy(actions=["flip_Wip1"], steps=8),
        alone.policy(steps=8),
    )
    assert policies[0].value == pytest.approx(policies[1].value, abs=1e-9)


def test_what_was_only_scheduled_is_no_treatment_and_a_boolean_level_has_no_threshold():
    problem = fe.load_problem("p53").replace(conditions={"stressed": {"schedule": {"2": "flip_ATM"}}})
    result = fe.infer(
        problem, fe.simulate(problem, 9, protocol=["none"], conditions="stressed"), "conventional"
    )
    assert result.policy(steps=2).goal.endswith("without flip_ATM")
    with pytest.raises(fe.InputError, match="threshold"):
        result.policy({"p53 < 10": 1})
