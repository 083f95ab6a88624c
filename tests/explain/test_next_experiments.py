"""Choosing experiments, against sums over every outcome and against designs whose answer is plain."""

import itertools
import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.special import rel_entr

import fasteeinfer as fe
from fasteeinfer.cli import main
from fasteeinfer.explain import advice

NOISE, MISREAD, SETTLE = 0.05, 0.1, 2
STATES = np.array(list(itertools.product((0, 1), repeat=3)))


def doubts(*pairs):
    return [{"source": source, "target": target, "weight": 1, "unknown": True} for source, target in pairs]


def prior_of(problem, **options):
    blank = fe.Data.from_arrays(problem, [np.full((2, len(problem.components)), np.nan)])
    return fe.infer(problem, blank, threads=1, **options)


@pytest.fixture(scope="module")
def small():
    network = {"components": list("ABC"), "edges": doubts("AB", "BC", "AC"), "noise": NOISE, "inertia": 0}
    network |= {"bias": {"A": 0.5, "B": -0.5, "C": -0.5}, "substeps": 1}
    observation = {"model": "bernoulli", "false_positive": MISREAD, "false_negative": MISREAD}
    return prior_of(fe.Problem(network=network, observation=observation))


def snapshot_chances(weights, off):
    """[reading], under the weights of A->B, B->C and A->C."""
    ab, bc, ac = weights
    a, b, _ = STATES.T
    rules = np.transpose([np.ones(8), ab * a > 0.5, bc * b + ac * a > 0.5])
    held = np.isin(list("ABC"), off)

    def coins(on):
        return np.where(STATES, on[..., None, :], 1 - on[..., None, :]).prod(-1)

    moves = coins(np.where(rules, 1 - NOISE, NOISE) * ~held)
    ends = coins(0.5 * ~held) @ np.linalg.matrix_power(moves, SETTLE)
    return ends @ coins(np.where(STATES, 1 - MISREAD, MISREAD))


def true_bits(designs, prior):
    joint = np.ones((27, 1))
    for off in designs:
        chances = np.array([snapshot_chances(each, off) for each in itertools.product((-1, 0, 1), repeat=3)])
        joint = (joint[:, :, None] * chances[:, None]).reshape(27, -1)
    return prior @ rel_entr(joint, prior @ joint).sum(1) / np.log(2)


def test_gains_are_the_mutual_information(small):
    designs = [[], ["A"], ["B"], ["C"], []]
    among = [{"off": off, "settle": SETTLE} for off in designs]
    table = small.next_experiments(3, among, samples=4000)
    chosen = []
    for row in table.itertuples():
        before = true_bits(chosen, small.posterior)
        added = [true_bits([*chosen, off], small.posterior) - before for off in designs]
        assert row.gain == pytest.approx(added[row.candidate], abs=3.5 * row.standard_error)
        assert row.standard_error < 0.02
        assert added[row.candidate] > max(np.delete(added, table.candidate[: row.Index])) - 0.03
        chosen.append(designs[row.candidate])


@pytest.fixture(scope="module")
def pairs():
    """Each of 25 sources is on, and may act on a target of its own and on one that it shares."""
    sources = [f"s{index}" for index in range(25)]
    targets = [f"t{index}" for index in range(25)]
    network = {
        "components": sources + targets,
        "edges": doubts(*zip(sources, targets, strict=True), ("s0", "t1"), ("s0", "t2")),
        "bias": dict.fromkeys(sources + targets, -0.5),
        "noise": 0.01,
        "inertia": 0,
        "substeps": 1,
        "settle": 2,
    }
    problem = fe.Problem(network=network, observation={"baseline": 0, "shift": 1, "sd": 0.1})
    return prior_of(problem), [{"on": [name]} for name in sources]


def test_a_set_holds_no_twins_and_its_gains_outlast_the_draws(pairs):
    result, among = pairs
    table = result.next_experiments(27, among + among[:2])
    assert set(table.settles[0]) == {"s0->t0", "s0->t1", "s0->t2"}
    assert sorted(table.candidate[:25] % 25) == list(range(25))
    assert table.gain.sum() > 2 * np.log2(advice.DRAWS)
    assert table.gain[25] < table.gain[0] / 5  # a twin only guards against a flip


def test_it_can_aim_at_edges_or_at_a_readout(pairs):
    result, among = pairs
    assert set(result.next_experiments(2, among, edges=["s7->t7", ("s9", "t9")]).candidate) == {7, 9}
    assert result.next_experiments(1, among, readout="t5").settles[0] == ("s5->t5",)


def test_a_graded_network_is_told_to_knock_out_the_regulator_in_doubt():
    edges = [{"source": "A", "target": name, "weight": 1, "unknown": True} for name in "BCD"]
    conditions = {"no B": {"off": ["B"]}, "no C": {"off": ["C"]}}
    network = {"components": list("ABCD"), "edges": edges, "dynamics": "graded", "settle": "steady"}
    problem = fe.Problem(network=network, conditions=conditions, actions={"none": {}, "drug": {"off": ["A"]}})
    readings = np.random.default_rng(0).lognormal(0, 0.05, (6, 1, 4))
    readings[4, 0, 1] = readings[5, 0, 2] = 0
    data = fe.Data.from_arrays(problem, list(readings), conditions=[None] * 4 + list(conditions))
    result = fe.infer(problem, data, threads=1, iterations=80, chains=8)
    table = result.next_experiments(9)
    assert set(table.experiment) == {
        "knock out A",
        "knock out D",
        "no B (holds B off)",
        "no C (holds C off)",
        "apply drug",
    }
    assert table.experiment[0] in ("knock out A", "apply drug")
    assert result.next_action().informative == "drug"


def test_a_graded_edge_from_series_is_worth_a_bit_until_its_source_has_been_held():
    network = {"components": list("AB"), "weights": {"B": {"A": 1.5}}, "dynamics": "graded"}
    problem = fe.Problem(network=network, conditions={"no A": {"off": ["A"]}})
    opened = problem.replace(network={"weights": None, "edges": doubts("AB")})
    for conditions, bits in ([None], [1, 0]), ([None, "no A"], [0, 0]):
        data = fe.simulate(problem, 20, 20, conditions=conditions)
        result = fe.infer(opened, data, threads=1, iterations=60, chains=2)
        assert result.ranking.probability[0] > 0.95
        assert result.next_experiments(2, ["no A"] * 2).gain.tolist() == pytest.approx(bits, abs=0.15)


def test_sampled_paths_get_the_advice_that_the_filter_gives():
    problem = fe.load_problem("p53")
    data = fe.simulate(problem, 8, seed=1)
    results = (fe.infer(problem, data, "conventional", engine=each, threads=1) for each in ("exact", "paths"))
    exact, paths = ([result.next_action(seed=seed) for seed in range(10)] for result in results)
    assert (paths[0].best, paths[0].informative) == (exact[0].best, exact[0].informative)
    gaps = [a.actions.information - b.actions.information for a, b in zip(paths, exact, strict=True)]
    np.testing.assert_allclose(np.mean(gaps, 0), 0, atol=0.1)  # one seed's has an sd of 0.04


def test_inhibitors_that_the_problem_lacks_can_be_weighed(small, monkeypatch):
    among = [{"inhibit": list("AB"), "settle": 2}, {"inhibit": ["B"], "settle": 2}]
    summed = small.next_experiments(2, among)
    monkeypatch.setattr(advice, "SUMMED_WORK", 0)
    for table in summed, small.next_experiments(2, among):
        assert table.candidate.tolist() == [1, 0] and table.gain[0] > 0.1 and table.gain[1] < 1e-6


def test_an_edge_that_no_reading_depends_on_is_not_promised(small, monkeypatch):
    monkeypatch.setattr(advice, "SUMMED_WORK", 0)
    table = prior_of(small.problem.replace(data={"unmeasured": ["C"]})).next_experiments(3)
    assert set(table.settles.sum()) == {"A->B"}


def test_a_sure_result_has_nothing_to_learn(monkeypatch):
    problem = fe.load_problem("p53")
    result = fe.infer(problem, fe.simulate(problem, 2000, protocol="coin"), "conventional")
    assert result.next_experiments(2).gain.max() < 1e-6
    monkeypatch.setattr(advice, "SUMMED_WORK", 0)
    assert result.next_experiments(2).gain.max() < 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "count"),
        ({"among": []}, "among"),
        ({"among": [3]}, "among"),
        ({"among": ["heat"]}, "heat"),
        ({"among": [{"off": ["Z"]}]}, "Z"),
        ({"among": [{"scale": {"A": 0.5}}]}, "scale"),
        ({"edges": ["C->A"]}, "C->A"),
        ({"readout": "A"}, "no unknown edge"),
    ],
)
def test_bad_input_is_named(small, options, message):
    with pytest.raises(fe.InputError, match=message):
        small.next_experiments(**options)


def test_the_command(small, tmp_path):
    small.save(saved := tmp_path / "result.json")
    among = ["--among", '{ off = ["A"], settle = 2 }', "--among", "{ settle = 2 }"]
    rows = json.loads(CliRunner().invoke(main, ["next-experiments", str(saved), *among, "--json"]).stdout)[
        "rows"
    ]
    expected = small.next_experiments(5, [{"off": ["A"], "settle": 2}, {"settle": 2}])
    assert [row["gain"] for row in rows] == pytest.approx(expected.gain.tolist())
    assert "knock out B" in CliRunner().invoke(main, ["next-experiments", str(saved)]).stdout
