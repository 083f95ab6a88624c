"""The compiled expert's term against the NumPy look ahead, and its moves against importance weights."""

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.core.job import Job
from fasteeinfer.core.lookahead import log_policy
from fasteeinfer.core.method import Method
from fasteeinfer.engines.graded.chain import GradedChain
from fasteeinfer.engines.graded.design import GradedDesign
from fasteeinfer.engines.graded.draws import dynamics_of, states_of
from fasteeinfer.engines.graded.expert import ExpertChain
from fasteeinfer.engines.graded.position import Position
from fasteeinfer.engines.graded.windows import Windows
from fasteeinfer.inference.lookahead import AccountSampler
from fasteeinfer.models.graded.environment import GradedEnvironment, GradedParameters


def chains_on(problem, data, rng):
    """One that takes the actions as given, and one that takes them for an expert's."""
    design = GradedDesign(problem, data)
    windows, accounts = Windows(design), AccountSampler(Job(problem, data, Method("robust", "expert")))
    return (
        GradedChain(design, windows, Position.start(design, windows, rng)),
        ExpertChain(accounts, design, windows, Position.start(design, windows, rng)),
    )


def simulated_terms(chain, confidence, condition=None):
    """[goal, row]: each action's log-probability under the expert of `simulate`."""
    design, at, expert = chain.design, chain.position, chain.design.problem.expert
    dynamics = dynamics_of(design, at.weights, at.forms, at.kinetics)
    parameters = GradedParameters(dynamics, design.scale, design.extremes)
    states = states_of(design, at.weights, at.levels.T, design.trajectory_of_row)
    values = GradedEnvironment(design.problem, parameters, condition).action_values(states)
    taken = design.data.actions, np.arange(len(design.data))
    return np.array(
        [
            log_policy(each, expert.policy, goal, confidence)[taken]
            for each, goal in zip(values, expert.goals, strict=True)
        ]
    )


@pytest.mark.parametrize(("policy", "confidence"), [("softmax", 3.0), ("epsilon-greedy", 0.8)])
def test_the_compiled_term_is_that_of_the_simulated_expert(policy, confidence):
    problem = fe.Problem(
        network={"components": list("ABCD"), "dynamics": "graded", "unknown": "all"},
        actions={
            "none": {},
            "hold": {"on": ["A"], "off": ["B"], "cost": 0.1},
            "dose": {"affects": "unknown", "cost": 0.05},
            "stress": {"affects": ["B", "C"], "per_trajectory": True},
        },
        conditions={"mutant": {"on": ["B"]}},
        expert={"reward": [{"C": 1, "D & !A": -2}, {"B | C": 1}], "horizon": [1, 4], "policy": policy},
    )
    data = fe.simulate(
        problem.replace(network={"unknown": None}), 8, 4, protocol="coin", conditions=[None, "mutant"]
    )
    rng = np.random.default_rng(0)
    chain = chains_on(problem, data, rng)[1]
    at, choices, chosen = chain.position, chain.sweeper.choices, data.actions >= 0
    mutant = np.array(data.conditions)[chain.design.trajectory_of_row] == "mutant"
    for _ in range(5):
        at.weights[:] = rng.normal(size=at.weights.shape) * (rng.random(at.weights.shape) < 0.4)
        at.forms[:], at.levels[:] = rng.integers(8, size=at.forms.shape), rng.normal(size=at.levels.shape)
        at.kinetics[:, :2] = rng.normal(size=(len(at.kinetics), 2))
        by_condition = (simulated_terms(chain, confidence, name) for name in ("mutant", None))
        expected, goals = np.where(mutant, *by_condition), rng.integers(4, size=len(data))
        choices.explain(np.where(chosen, goals, -1), np.full(len(data), confidence), 1.0)
        assert choices.log_terms() == pytest.approx(chosen * expected[goals, range(len(data))], abs=1e-3)


@pytest.mark.parametrize(("policy", "confidence"), [("softmax", 5.0), ("epsilon-greedy", 0.45)])
def test_the_expert_term_gives_what_importance_weights_do(policy, confidence):
    """The expert is after B, which is unmeasured, so only the choices can give its edges their signs."""
    edges = [
        {"source": "A", "target": "B", "unknown": True, "prior": [0.35, 0.4, 0.25]},
        {"source": "B", "target": "C", "unknown": True, "prior": [0.2, 0.4, 0.4]},
    ]
    problem = fe.Problem(
        network={"components": list("ABC"), "dynamics": "graded", "edges": edges},
        actions={"none": {}, "up": {"on": ["A"], "cost": 0.1}, "down": {"off": ["A"], "cost": 0.1}},
        expert={"reward": {"B": 1}, "horizon": 2, "policy": policy, "confidence": confidence},
    )
    rng = np.random.default_rng(2)
    values = rng.normal(size=(7, 3)) * [1, np.nan, 1]
    data = fe.Data.from_arrays(problem, values, ["up", "up", "none", "up", "up", "up"])
    plain, steered = chains_on(problem, data, rng)
    given, everyone = plain._conditionals(rng, 1.0), np.arange(plain.design.size)
    choices = ExpertChain(steered._accounts, plain.design, plain.windows, plain.position).sweeper.choices
    choices.explain(np.where(data.actions >= 0, 0, -1), np.full(len(data), confidence), 1.0)
    plain.sweeper.prepare(given, 0)
    drawn, log_weights = np.empty((20_000, 2)), np.empty(20_000)
    for index in range(len(drawn)):
        plain.sweeper.sweep(1, everyone)
        drawn[index], log_weights[index] = (
            plain.position.weights[problem.edges.places],
            choices.log_terms().sum(),
        )
    outcomes = np.stack([drawn != 0, drawn > 0], -1)
    expected = np.average(outcomes, 0, np.exp(log_weights))
    found = np.mean([steered._sweep(given, 16, rng)[problem.edges.places][:, :2] for _ in range(400)], 0)
    assert np.abs(expected - outcomes.mean(0)).max() > 0.2
    assert found == pytest.approx(expected, abs=0.05)


def test_a_protocol_leaves_the_answer_that_the_measurements_give():
    problem = fe.Problem(
        network={
            "components": ["A", "B"],
            "dynamics": "graded",
            "unknown": "all",
            "weights": {"A": {}, "B": {"A": 1}},
        },
        actions={"none": {}, "up": {"on": ["A"]}, "down": {"off": ["A"]}},
        expert={"reward": {"B": 1}, "horizon": 2},
    )
    data = fe.simulate(problem, 24, 2, protocol=["up", "none", "down"])
    default, conventional = (fe.infer(problem, data, each, chains=2) for each in ("robust", "conventional"))
    assert default.ranking.probability.to_numpy() == pytest.approx(
        conventional.ranking.probability.to_numpy()
    )
