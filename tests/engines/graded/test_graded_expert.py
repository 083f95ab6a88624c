"""The compiled expert's term against the NumPy look ahead, and its moves against importance weights."""

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.core.expert import log_policy
from fasteeinfer.core.job import Job, Method
from fasteeinfer.engines.graded.draws import StoredDraw
from fasteeinfer.engines.graded.priors import kinetics_priors
from fasteeinfer.engines.graded.summary import MomentTrace
from fasteeinfer.inference.lookahead import AccountSampler
from helpers.graded import chain_on


def expert_chain(problem, data, rng, position=None):
    return chain_on(
        problem, data, rng, AccountSampler(Job(problem, data, Method("robust", "expert"))), position
    )


def simulated_terms(chain, confidence, condition=None):
    """[goal, row]: each action's log-probability under the expert of `simulate`."""
    design, at, expert = chain.design, chain.position, chain.design.problem.expert
    trace = MomentTrace.empty(design)
    trace.add(chain, trace.moments)
    draw = StoredDraw(design, trace, 0)
    states = draw.states("first")[:, design.timeline.culture]
    nodes = np.vstack([at.levels, at.streams[: design.streams.hidden]])
    states[: len(nodes)] = nodes
    states[-3] = design.timeline.clock
    values = draw.environment(condition).action_values(states.T)
    taken = design.data.actions, np.arange(len(design.data))
    pairs = zip(values, expert.goals, strict=True)
    return np.array([log_policy(each, expert.policy, goal, confidence)[taken] for each, goal in pairs])


@pytest.mark.parametrize(("policy", "confidence"), [("softmax", 3.0), ("epsilon-greedy", 0.8)])
def test_the_compiled_term_is_that_of_the_simulated_expert(policy, confidence):
    problem = fe.Problem(
        network={"components": list("ABCDE"), "inputs": ["E"], "dynamics": "graded", "unknown": "all"},
        actions={
            "none": {},
            "hold": {"on": ["A"], "off": ["B"], "cost": 0.1},
            "dose": {"affects": "unknown", "cost": 0.05},
            "damp": {"inhibit": ["C"], "scale": {"D": 0.5}, "inputs": {"E": 2}, "cost": 0.02},
            "stress": {"affects": ["B", "C"], "per_trajectory": True},
        },
        conditions={"mutant": {"on": ["B"]}},
        expert={"reward": [{"C": 1, "D & !A": -2}, {"B | C": 1}], "horizon": [1, 4], "policy": policy},
    )
    data = fe.simulate(
        problem.replace(network={"unknown": None}), 8, 4, protocol="coin", conditions=[None, "mutant"]
    )
    rng = np.random.default_rng(0)
    chain = expert_chain(problem, data, rng)
    design, at, chosen = chain.design, chain.position, data.actions >= 0
    mutant = design.timeline.conditions == 0
    design.landmarks.floor[:] = -1e9
    design.landmarks.ceiling[:] = 1e9
    for _ in range(5):
        at.weights[:4] = rng.normal(size=at.weights[:4].shape) * (rng.random(at.weights[:4].shape) < 0.4)
        at.weights[:, 4 : design.streams.hidden] = 0  # nobody foresees a hidden cause
        at.forms[:, design.streams.of_sources] = 2 * rng.integers(6, size=(5, 5))
        at.levels[:4] = rng.normal(size=at.levels[:4].shape)
        at.streams[:4] = rng.normal(size=at.levels[:4].shape)
        at.kinetics[:, :2] = rng.normal(size=(len(at.kinetics), 2))
        by_condition = (simulated_terms(chain, confidence, name) for name in ("mutant", None))
        expected, goals = np.where(mutant, *by_condition), rng.integers(4, size=len(data))
        chain.sweeper.survey(0)
        chain.sweeper.explain(np.where(chosen, goals, -1), np.full(len(data), confidence), 1.0)
        assert chain.sweeper.log_terms() == pytest.approx(
            chosen * expected[goals, range(len(data))], abs=1e-3
        )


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
    plain = chain_on(problem, data, rng)
    steered = expert_chain(problem, data, rng)
    for chain in plain, steered:
        chain.sweeper.draw_priors(True, 0)
        chain.priors.slab_precision[:] = 1
        chain.priors.kinetics[:] = kinetics_priors(chain.design)
    judge = expert_chain(problem, data, rng, plain.position).sweeper
    judge.survey(0.06)
    judge.explain(np.where(data.actions >= 0, 0, -1), np.full(len(data), confidence), 1.0)
    drawn, log_weights = np.empty((20_000, 2)), np.empty(20_000)
    for index in range(len(drawn)):
        plain.sweeper.sweep(1, rng.integers(2**63))
        drawn[index] = plain.position.weights[problem.edges.places]
        log_weights[index] = judge.log_terms().sum()
    outcomes = np.stack([drawn != 0, drawn > 0], -1)
    expected = np.average(outcomes, 0, np.exp(log_weights))
    found = np.mean([steered._sweep(48, rng)[problem.edges.places][:, :2] for _ in range(400)], 0)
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
