"""Attractors, against plain iteration, every subspace, and a published count."""

import itertools
from collections import Counter

import numpy as np
import pytest

import fasteeinfer as fe
from helpers.public_data import SERIES
from helpers.reference import as_data, random_spec

YEAST = SERIES.parent / "networks" / "li2004_budding_yeast-edges.txt"


def by_iteration(successors, d, starts):
    basins = Counter()
    for state in starts:
        seen = []
        while state not in seen:
            seen.append(state)
            state = successors[state]
        basins[frozenset(f"{each:0{d}b}" for each in seen[seen.index(state) :])] += 1
    return basins


def logic_network(seed, d=5):
    rng, names = np.random.default_rng(seed), [f"n{i}" for i in range(d)]
    forms = "{} & !{} | {}", "{} ^ {} & {}", "!{} & ({} | {})", "{} | {} & {}"
    rules = {name: forms[rng.integers(4)].format(*rng.choice(names, 3)) for name in names[1:]}
    return fe.Problem(network={"components": names, "inputs": names[:1], "rules": rules}).network()


@pytest.mark.parametrize("seed", range(12))
def test_cycles_basins_and_trap_spaces_are_those_of_every_state(seed):
    network = logic_network(seed) if seed % 2 else random_spec(seed, 5).problem().network()
    holds = {"on": "n4"} if seed % 3 == 0 else {}
    successors, starts = network.successors() | len(holds), range(len(holds), 32, 1 + len(holds))
    found = network.attractors(**holds)
    assert {frozenset(row.states): row.basin for row in found.itertuples()} == by_iteration(
        successors, 5, starts
    )
    assert found.share.sum() == pytest.approx(1) and found.basin.is_monotonic_decreasing
    for states in found.states:
        assert [successors[int(state, 2)] for state in states] == [int(s, 2) for s in states[1:] + states[:1]]

    traps = {}
    for space in map("".join, itertools.product("01*", repeat=5)):
        inside = {int("".join(bits), 2) for bits in itertools.product(*(c.replace("*", "01") for c in space))}
        if set(successors[list(inside)]) <= inside:
            traps[space] = inside
    minimal = {
        space for space, inside in traps.items() if not any(other < inside for other in traps.values())
    }
    assert {states[0] for states in network.attractors(basins=False, **holds).states} == minimal


@pytest.mark.skipif(not YEAST.exists(), reason="the published networks are not in ../shared/data")
def test_the_yeast_cell_cycle_has_the_published_basins():
    found = fe.load_network(YEAST).attractors()
    assert found.basin.tolist() == [1764, 151, 109, 9, 7, 7, 1] and set(found.kind) == {"fixed point"}
    assert found.on[0] == ("Cdh1", "Sic1")


def test_a_large_network_lists_its_fixed_points_first_and_says_if_there_are_more():
    names = [f"n{i}" for i in range(300)]
    rules = dict(zip(names[1:], names, strict=False)) | {"n0": "n299", "x": "!x & n0", "y": "y"}
    network = fe.Problem(network={"components": list(rules), "rules": rules}).network()
    found = network.attractors()
    assert found.kind.tolist() == ["fixed point"] * 2 + ["trap space"] * 2 and found.varying[3] == ("x",)
    assert found.attrs["complete"] and len(network.attractors(off="y")) == 2
    with pytest.warns(UserWarning, match="more attractors"):
        assert network.attractors(most=2).kind.tolist() == ["fixed point"] * 2


def test_most_may_be_any_number():
    network = fe.load_problem("p53").network()
    assert network.attractors(basins=False, most=10**10).equals(network.attractors(basins=False))


def test_a_results_attractors_have_the_probability_of_the_models_that_have_them():
    spec = random_spec(2, 4, 3, sd=25)
    result = fe.infer(spec.problem(), as_data(spec.problem(), [spec.run(4, np.random.default_rng(0))]))
    expected = Counter()
    for index, weight in enumerate(result.posterior):
        for states in by_iteration(result.problem.network(index).successors(), 4, range(16)):
            expected[states] += weight
    found = {frozenset(row.states): row.probability for row in result.attractors().itertuples()}
    assert found == pytest.approx(dict(expected), abs=1e-6) and len(found) > 2
    with pytest.raises(fe.InputError, match="only a network"):
        fe.infer(result.problem.to_tabular(), result.data).attractors()
