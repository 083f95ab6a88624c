"""Problems against the paper's matrices, and against the rules stated one state at a time."""

import itertools
import json
import pickle
import weakref

import numpy as np
import pytest

import fasteeinfer as fe

P53 = np.array([[0, 0, -1, 0], [1, 0, -1, -1], [0, 1, 0, 0], [-1, 1, 1, 0]])
GUT = np.array(
    [
        [1, 0, 0, 0, 0, 0, 0, 0],
        *[[-1, 1, 1, 1, 0, 0, 0, 0]] * 4,
        [0, 0, 0, 0, -1, 1, 0, 0],
        [0, 0, 0, 0, 0, 1, 0, 1],
        [0, 0, 0, 0, 0, 0, 1, 0],
    ]
)


def states(d):
    return np.array(list(itertools.product((0, 1), repeat=d)), int).reshape(2**d, d)


def index(bits):
    return bits @ (1 << np.arange(bits.shape[-1])[::-1])


def updates(problem):
    """[candidate, state, component], from the rules' tables."""
    settings = np.array([problem.settings(c) for c in range(problem.n_candidates)], int)
    x = states(len(problem.components))
    columns = [
        r.tables(settings[:, list(r.unknowns)])[:, index(x[:, list(r.sources)])] for r in problem.rules
    ]
    assert all(column.dtype == np.uint8 for column in columns)
    return np.stack(columns, axis=2)


def edge(source, target, **keys):
    return {"source": source, "target": target, **keys}


def abc(**network):
    return fe.Problem(network={"components": ["A", "B", "C"], **network})


@pytest.fixture
def everything():
    network = {
        "components": ["A", "B", "C", "D"],
        "edges": [edge("D", "A", unknown=True, weight=-1), edge("A", "B", unknown=True, weight=1)],
        "rules": {"A": {"values": ["B & !C", "!B | C"], "truth": "!B | C"}},
        "bias": {"B": {"values": [0, 1], "prior": [3, 1], "truth": 1}},
        "weights": {"C": {"A": 1}},
        "tie": {"B": "keep"},
        "inputs": ["D"],
        "unknown": {"targets": ["C"]},
        "noise": {"values": [0, 0.1], "truth": 0.1},
    }
    return fe.Problem(network=network, actions={"none": {}}, conditions={1: {"schedule": {2.5: "none"}}})


@pytest.mark.parametrize(
    ("name", "matrix", "unknown", "noise", "span"),
    [("p53", P53, [13, 21, 32, 42, 43], 0.05, 4.5), ("gut", GUT, [24, 33, 53, 66], 0.01, 3)],
)
def test_examples_are_the_papers(name, matrix, unknown, noise, span):
    problem = fe.load_problem(name)
    where = tuple(np.array([divmod(c, 10) for c in unknown]).T - 1)
    bias = np.eye(len(matrix))[0]
    thetas = itertools.product((-1, 0, 1), repeat=len(unknown))
    for theta, actual in zip(thetas, updates(problem), strict=True):
        connectivity = matrix.copy()
        connectivity[where] = theta
        assert (actual == (states(len(matrix)) @ connectivity.T + bias > 0)).all()
    assert problem.truth == tuple(matrix[where] + 1)
    assert problem.noise_levels == (noise,)
    assert problem.expert.goals[0].reward_range == span
    assert all(action.cost == len(action.flip) / 2 for action in problem.actions)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("tie", ["off", "keep"])
def test_thresholds_with_fractional_weights_tie_exactly(seed, tie):
    tenths = np.random.default_rng(seed).integers(-3, 4, size=(5, 6))
    names = list("ABCDE")
    weights = {t: dict(zip(names, row[:5] / 10, strict=True)) for t, row in zip(names, tenths, strict=True)}
    bias = dict(zip(names, tenths[:, 5] / 10, strict=True))
    problem = fe.Problem(network={"components": names, "weights": weights, "bias": bias, "tie": tie})
    sums = states(5) @ tenths[:, :5].T + tenths[:, 5]
    assert (updates(problem)[0] == np.where(sums == 0, states(5) * (tie == "keep"), sums > 0)).all()


def test_edges_into_a_logic_rule_edit_it():
    edges = [edge(source, "A", unknown=True) for source in "BCDE"]
    problem = fe.Problem(network={"components": list("ABCDE"), "rules": {"A": "B & !C"}, "edges": edges})
    assert [unknown.values for unknown in problem.unknowns] == [(0, 1), (-1, 0), (-1, 0, 1), (-1, 0, 1)]
    thetas = itertools.product(*(unknown.values for unknown in problem.unknowns))
    for (keep_b, keep_c, *new), actual in zip(thetas, updates(problem), strict=True):
        for (_, b, c, *others), on in zip(states(5), actual[:, 0], strict=True):
            active = [sign for sign, value in zip(new, others, strict=True) if value]
            assert on == bool(((b and keep_b and not (c and keep_c)) or 1 in active) and -1 not in active)


def test_an_edge_is_kept_in_one_alternative_and_added_to_another():
    problem = abc(rules={"A": ["B", "!C"]}, edges=[edge("C", "A", unknown=True)])
    _, b, c = states(3).T
    expected = [b & 1 - c, 1 - c, b, np.ones(8), b | c, 1 - c]
    assert (updates(problem)[:, :, 0] == expected).all()


def test_unknowns_come_in_the_stated_order_and_each_has_one_rule(everything):
    names = ["D->A", "A->B", "A->C", "B->C", "C->C", "D->C", "bias(B)", "bias(C)", "rule(A)", "noise"]
    assert [unknown.name for unknown in everything.unknowns] == names
    assert sorted(u for rule in everything.rules for u in rule.unknowns) == list(range(9))
    assert everything.unknowns[6].prior == (0.75, 0.25)
    assert everything.noise_levels == (0, 0.1)


def test_a_candidates_network_has_its_dynamics(everything):
    expected = index(updates(everything).astype(int))
    for candidate in np.random.default_rng(0).integers(everything.n_candidates, size=60):
        assert (everything.network(candidate).successors() == expected[candidate]).all()


def test_copies_are_the_same_problem(everything):
    rebuilt = fe.Problem(**json.loads(json.dumps(everything.to_dict())))
    for copy in (rebuilt, pickle.loads(pickle.dumps(everything)), everything.replace()):
        assert copy.unknowns == everything.unknowns
        assert copy.conditions == everything.conditions
        assert copy.network() == everything.network()
    assert weakref.ref(rebuilt)() in {rebuilt}


def test_fixing_any_unknown_keeps_the_truth_and_the_other_priors(everything):
    for unknown in everything.unknowns:
        fixed = everything.fix([unknown.name])
        assert fixed.unknowns == tuple(other for other in everything.unknowns if other != unknown)
        assert (fixed.network().successors() == everything.network().successors()).all()
    assert everything.fix("noise").noise_levels == (0.1,)


def test_replace_merges_and_removes_keys():
    problem = fe.load_problem("p53")
    changed = problem.replace(expert={"confidence": None}, network={"noise": None})
    assert (changed.expert.confidence, changed.noise_levels) == (None, ())
    assert changed.unknowns == problem.unknowns
    assert problem.expert.confidence == 0.75
    assert problem.replace(expert=None).expert is None


def test_candidates_by_index_values_or_name():
    problem = fe.load_problem("p53")
    assert problem.settings(np.int64(5)) == problem.settings([-1, -1, -1, 0, 1]) == (0, 0, 0, 1, 2)
    assert problem.settings({"ATM->p53": 0}) == (0, 1, 2, 2, 2)
    for bad in (243, -1, [1], [5] * 5, {"ATM-p53": 0}, 1.5, "hello"):
        with pytest.raises(fe.InputError):
            problem.settings(bad)
    with pytest.raises(fe.InputError, match="A->B has no `weight`"):
        abc(edges=[edge("A", "B", unknown=True)]).network()


def test_inputs_keep_their_value_and_drivers_are_coins():
    problem = abc(inputs=["A"], drivers=["B"], initial={"A": 1})
    assert (updates(problem)[0] == states(3) * [1, 0, 0]).all()
    assert problem.flip_probabilities(0.1).tolist() == [0, 0.5, 0.1]
    assert problem.initial.tolist() == [1, 0.5, 0.5]
    assert (problem.has_actions, problem.action_names) == (False, ("none",))


@pytest.mark.parametrize(("sparsity", "expected"), [(None, 2), (0.5, 0.5)])
def test_unknown_all_is_sparse_and_spares_what_is_given(sparsity, expected):
    names = [f"g{i}" for i in range(12)]
    network = {"components": names, "unknown": "all", "inputs": ["g0"], "drivers": ["g1"], "bias": {"g2": 1}}
    problem = fe.Problem(network=network | {"edges": [edge("g0", "g2", unknown=True)], "sparsity": sparsity})
    assert problem.n_candidates == 3 ** (10 * 12 + 9)
    assert problem.unknowns[0].prior == pytest.approx([1 / 3] * 3)
    into = [unknown for unknown in problem.unknowns if unknown.target == "g5"]
    assert sum(1 - unknown.prior[1] for unknown in into[:-1]) == pytest.approx(expected)
    assert 1 in into[-1].values  # on unless repressed
    assert problem.settings(problem.n_candidates - 1) == (2,) * len(problem.unknowns)


def test_rewards_and_their_range_match_enumeration():
    reward = {"A & !B": 2, "B": 1.5, "not (B or C)": -4, "C ^ A": 0.25, "true & 1": 7}
    actions = {"none": {"cost": 0.5}, "drug": {"on": ["A"], "off": ["C"], "cost": 2}}
    problem = abc().replace(actions=actions, expert={"reward": reward})
    a, b, c = states(3).T
    expected = 2 * (a > b) + 1.5 * b - 4 * (b + c == 0) + 0.25 * (a != c) + 7
    (goal,) = problem.expert.goals
    assert (
        sum(term.table[index(states(3)[:, list(term.sources)])] for term in goal.reward) == expected
    ).all()
    assert goal.reward_range == np.ptp(expected) + 1.5
    assert problem.actions[1].holds == {0: True, 2: False}


def test_several_goals_and_experimenters():
    expert = {"reward": [{"ATM": -1}, {"p53": 2}], "discount": [0.5, 0.9], "confidence": {"first": 0.9}}
    expert = fe.load_problem("p53").replace(expert=expert).expert
    assert [goal.name for goal in expert.goals][1:3] == ["ATM -1; discount 0.9", "p53 +2; discount 0.5"]
    assert [(goal.prior, goal.reward_range) for goal in expert.goals] == [(0.25, 1.5)] * 2 + [(0.25, 2.5)] * 2
    assert (expert.confidence, expert.confidence_by_name) == (None, {"first": 0.9})


def test_a_problem_lists_only_what_the_manual_shows():
    for problem in fe.load_problem("p53"), fe.load_problem("benchmark"):
        public = {name for name in dir(problem) if not name.startswith("_")}
        assert {"replace", "components", "transition_matrix"} <= public and len(public) < 20
        assert all(hasattr(problem, name) for name in public)
    assert "environment" not in dir(fe.Problem)
