"""Simulated data against the dense reference's probabilities."""

import itertools

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import sparse
from scipy.stats import binomtest, kstest

import fasteeinfer as fe
from fasteeinfer.cli import main
from fasteeinfer.inference.confidence import draw_confidence
from fasteeinfer.models.tabular.examples import benchmark
from fasteeinfer.simulation.simulator import PROTOCOLS
from helpers.reference import random_spec

P53 = fe.load_problem("p53")
ACTIONS = [{}, {"flip": [0, 2], "cost": 0.1}, {"on": [1], "off": [0], "cost": 0.2}]


def indices(states):
    return states if states.ndim == 1 else states @ (1 << np.arange(states.shape[1])[::-1])


def assert_drawn_from(chances, *outcomes):
    """The last of `outcomes`, given the others. Each count must be one that its binomial could well give."""
    counts = np.zeros(chances.shape, int)
    np.add.at(counts, outcomes, 1)
    totals = np.broadcast_to(counts.sum(-1, keepdims=True), counts.shape)
    cells = zip(counts.ravel(), totals.ravel(), chances.ravel().clip(0, 1), strict=True)
    assert min(binomtest(count, total, p).pvalue for count, total, p in cells if total) > 1e-5


def steps_of(data, states):
    rows = np.flatnonzero(data.actions >= 0)
    return indices(states)[rows], data.actions[rows], indices(states)[rows + 1]


@pytest.mark.parametrize(("policy", "confidence"), [("epsilon-greedy", 0.6), ("softmax", 1.5)])
def test_an_experts_walk_has_the_models_probabilities(policy, confidence):
    changes = {"policy": policy, "confidence": confidence, "initial": {0: 0.9}, "inputs": (2,), "noise": 0.1}
    spec = random_spec(3, d=3, unknowns=1).but(actions=ACTIONS, unknown=[(0, 1)], **changes)
    data, states = fe.simulate(spec.problem(), 10, 3000, return_states=True)
    before, actions, after = steps_of(data, states)
    assert_drawn_from(np.exp(spec.log_initial()), indices(states)[data.starts[:-1]])
    assert_drawn_from(spec.chances(spec.q(spec.truth)).T, before, actions)
    assert_drawn_from(spec.transitions(spec.truth), actions, before, after)
    noise = (data.values - 20 - 30.0 * states).ravel()
    assert kstest(noise[~np.isnan(noise)] / spec.sd, "norm").pvalue > 1e-4


def test_a_biased_expert_plans_with_the_belief_in_the_true_world():
    spec = random_spec(1, d=3).but(noise=0.2)
    policies = {theta: spec.chances(spec.q(theta)) for theta in spec.thetas}
    belief = next(theta for theta in spec.thetas if not np.allclose(policies[theta], policies[spec.truth]))
    before, actions, after = steps_of(*fe.simulate(spec.problem(), 20_000, belief=belief, return_states=True))
    assert_drawn_from(policies[belief].T, before, actions)
    assert_drawn_from(spec.transitions(spec.truth), actions, before, after)


def test_a_sure_observer_takes_the_best_action_under_the_reference_filter():
    spec = random_spec(1).but(confidence=1.0, sd=25.0, noise=0.2)
    data = fe.simulate(spec.problem(), 60, 3, account="observer")
    runs = [(run.values, run.actions[:-1].tolist()) for run in (data.select([i]) for i in range(3))]
    assert len(set(data.actions[data.chosen])) > 1
    assert spec.terms(spec.truth, runs, "observer")[1] > -np.inf
    seeing = fe.simulate(spec.problem(), 180)
    assert spec.terms(spec.truth, [(seeing.values, seeing.actions[:-1].tolist())], "observer")[1] == -np.inf


def test_a_general_model_has_its_probabilities():
    problem = benchmark(0.3, 0.6)
    data, states = fe.simulate(problem, 5, 5000, return_states=True)
    before, actions, after = steps_of(data, states)
    assert_drawn_from(np.array([problem.transition_matrix(a) for a in range(3)]), actions, before, after)
    best = np.array([[0.5, 0, 0.5], [1, 0, 0], [1, 0, 0], [1 / 3, 1 / 3, 1 / 3]])  # as the paper states
    assert_drawn_from(0.6 * best + 0.4 / 3, before, actions)
    read = ~np.isnan(data.values[:, 0])
    assert_drawn_from(np.where(np.eye(4), 0.7, 0.1), states[read], data.values[read, 0].astype(int))


def test_a_large_sparse_model_is_never_made_dense():
    n = 300_000
    ahead = [sparse.eye_array(n, k=k) + sparse.eye_array(n, k=k - n) for k in (1, 2)]
    problem = fe.TabularProblem([0.25 * ahead[0] + 0.75 * ahead[1]])
    _, states = fe.simulate(problem, 2000, return_states=True)
    assert_drawn_from(np.array([0, 0.25, 0.75]), np.diff(states) % n)


@pytest.mark.parametrize("problem", [P53, benchmark()], ids=["network", "general"])
@pytest.mark.parametrize(
    "who",
    [*({"account": a} for a in ("expert", "observer", "biased")), *({"protocol": p} for p in PROTOCOLS)],
)
def test_every_experimenter_gives_the_papers_layout_from_a_seed(problem, who):
    data, again, other = (fe.simulate(problem, 20, 2, seed, **who) for seed in (5, 5, 6))
    assert data.seed == 5 and data.starts.tolist() == [0, 21, 42]
    assert np.flatnonzero(np.isnan(data.values).any(1)).tolist() == [0, 21]
    assert np.flatnonzero(data.actions < 0).tolist() == np.flatnonzero(~data.chosen).tolist() == [20, 41]
    assert data.to_frame().equals(again.to_frame()) and not data.to_frame().equals(other.to_frame())


def test_schedules_and_reactions_do_what_they_say():
    given = fe.simulate(P53, 7, protocol=["none", "none", "flip_p53"])
    assert given.actions[:-1].tolist() == [0, 0, 2, 0, 0, 2, 0]
    assert np.count_nonzero(fe.simulate(P53, 30, protocol="one-off").actions > 0) == 1
    assert set(np.diff(np.flatnonzero(fe.simulate(P53, 30, protocol="block").actions > 0))) <= {1}
    assert len(set(np.diff(np.flatnonzero(fe.simulate(P53, 60, protocol="periodic").actions > 0)))) == 1
    habit = fe.simulate(P53, 2000, protocol="habit").actions
    assert 0.55 < (np.diff(habit) == 0).mean() < 0.98
    data = fe.simulate(P53, 50, 4, protocol="reaction")
    (column,) = [i for i, name in enumerate(P53.components) if f"whenever {name} " in data.notes[0]]
    assert ((data.actions > 0) == (data.values[:, column] > 35))[data.chosen].all()


def test_a_function_sees_the_history_so_far():
    seen = []

    def dose_when_high(history):
        seen.append((history.step, len(history.values), len(history.actions), history.state.copy()))
        return "flip_p53" if history.values[-1, 1] > 35 else 0

    data, states = fe.simulate(P53, 30, 2, account=dose_when_high, return_states=True)
    assert (data.actions == 2 * (data.values[:, 1] > 35))[data.chosen].all()
    assert [entry[:3] for entry in seen] == [(step, step + 1, step) for step in range(30)] * 2
    assert (np.array([entry[3] for entry in seen]) == states[data.chosen]).all()


def test_conditions_and_experimenters_survive_a_file(tmp_path):
    knockout = {"off": ["Wip1"], "initial": {"ATM": 1}, "schedule": {"4": "flip_MDM2", "20": "flip_ATM"}}
    problem = P53.replace(
        conditions={"ko": knockout}, data={"step": 2}, expert={"confidence": {"Ada": 1.0, "Bo": 0.0}}
    )
    data, states = fe.simulate(
        problem, 10, 40, conditions=[None, "ko"], experimenters=["Ada", "Bo"], return_states=True
    )
    assert data.experimenters[:4] == ("Ada", "Bo") * 2 and data.conditions[:4] == (None, None, "ko", "ko")
    held, taken = np.array(data.conditions) == "ko", data.actions.reshape(40, 11)
    by_trajectory = states.reshape(40, 11, 4)
    assert not by_trajectory[held, :, 2].any() and by_trajectory[~held, :, 2].any()
    assert by_trajectory[held, 0, 0].all() and (taken[held, 2] == 4).all()
    for first, condition in ((0, None), (2, "ko")):  # Ada never strays, and plans around the knock-out
        best = fe.solve(problem).best_actions(condition=condition)
        rows = np.arange(len(data)).reshape(40, 11)[first::4].ravel()
        assert best[indices(states)[rows], data.actions[rows]][data.chosen[rows]].all()
    data.save(tmp_path / "runs.csv")
    back = fe.read_data(tmp_path / "runs.csv", problem)
    for field in "values", "actions", "chosen", "times", "conditions", "experimenters":
        np.testing.assert_array_equal(getattr(back, field), getattr(data, field))


def test_a_network_with_no_actions_a_driver_and_counts():
    edges = [{"source": "D", "target": "A", "weight": 1}]
    problem = fe.Problem(
        network={"components": ["D", "A", "H"], "drivers": ["D"], "edges": edges, "noise": 0.0},
        observation={"model": "poisson", "baseline": -7, "shift": 5, "depth": 1000},
        data={"unmeasured": ["H"]},
    )
    data, states = fe.simulate(problem, 2000, return_states=True)
    assert (states[1:, 1] == states[:-1, 0]).all() and abs(states[:, 0].mean() - 0.5) < 0.05
    assert np.isnan(data.values[:, 2]).all() and (data.depth == 1000).all()
    assert ((data.values[1:, :2] > 30) == states[1:, :2]).all()


def test_what_is_left_open_is_drawn_from_the_prior_and_noted():
    problem = P53.replace(expert={"confidence": None, "discount": [0.5, 0.9]})
    assert fe.simulate(problem, 3).notes[0].count("drawn from the prior") == 2
    assert "drawn" not in fe.simulate(problem, 3, goal=1, confidence=0.3).notes[0]
    rng = np.random.default_rng(0)
    assert (
        kstest(
            [draw_confidence(problem.expert, len(problem.actions), rng) for _ in range(500)], "uniform"
        ).pvalue
        > 1e-3
    )


def test_truths_are_drawn_within_the_limit_on_in_degree():
    prior, rng = np.array([0.5, 0.2, 0.3]), np.random.default_rng(0)
    edges = [{"source": name, "target": "A", "unknown": True, "prior": prior} for name in "ABC"]
    problem = fe.Problem(network={"components": list("ABC"), "edges": edges, "max_in_degree": 2})
    weights = np.array([prior[list(s)].prod() * (1 in s) for s in itertools.product(range(3), repeat=3)])
    drawn = problem.draw_settings(2000, rng) @ (9, 3, 1)
    assert_drawn_from(weights / weights.sum(), drawn)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps must be"),
        ({"trajectories": 1.5}, "trajectories must be"),
        ({"seed": -1}, "seed must be"),
        ({"steps": 10**13}, "GB of memory"),
        ({"account": "observr"}, "observer"),
        ({"account": lambda history: "jump"}, "'jump' is not one"),
        ({"account": "expert", "belief": 3}, "belief goes with"),
        ({"protocol": "coin", "confidence": 0.5}, "confidence goes with"),
        ({"protocol": []}, "at least one action"),
        ({"confidence": 1.5}, "out of range"),
        ({"goal": 1}, "goals run from 0 to 0"),
        ({"conditions": "ko"}, "unknown condition"),
        ({"experimenters": ["a", "b"]}, "need 2 trajectories"),
    ],
)
def test_bad_designs_are_refused(options, message):
    with pytest.raises(fe.InputError, match=message):
        fe.simulate(P53, **options)


def test_the_command_prints_or_saves_the_same_table(tmp_path):
    command = [
        "simulate",
        "p53",
        "--steps",
        "5",
        "--trajectories",
        "2",
        "--seed",
        "3",
        "--truth",
        "ATM->p53=0",
    ]
    printed = CliRunner().invoke(main, command)
    CliRunner().invoke(main, [*command, "--out", tmp_path / "runs.csv", "--states", tmp_path / "states.csv"])
    assert printed.stdout == (tmp_path / "runs.csv").read_text()
    data, states = fe.simulate(P53, 5, 2, 3, candidate={"ATM->p53": 0}, return_states=True)
    np.testing.assert_array_equal(fe.read_data(tmp_path / "runs.csv", P53).values, data.values)
    np.testing.assert_array_equal(fe.read_data(tmp_path / "states.csv", P53).values, states)
    assert CliRunner().invoke(main, [*command, "--belief", "ATM->Wip1=1"]).exit_code == 2
