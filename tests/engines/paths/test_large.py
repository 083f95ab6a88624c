"""Networks that only the hidden-path engine can take."""

from dataclasses import replace

import numpy as np
import pytest

import fasteeinfer as fe

pytestmark = pytest.mark.filterwarnings("ignore::fasteeinfer.ConvergenceWarning")  # the runs are kept short

SIZE, QUICK = 30, {"iterations": 60, "chains": 2}
NAMES = [f"g{index}" for index in range(SIZE)]
EDGES = [("g3", "g4", 1), ("g13", "g20", -1), ("g9", "g5", 0), ("g2", "g22", 0)]
EXPERT = {"expert": {"reward": {"g6": 1}}, "actions": {"none": {}, "flip": {"flip": ["g5"], "cost": 0.1}}}


def ring(**network):
    rules = {
        name: f"g{(i - 1) % SIZE} ^ g{(i - 7) % SIZE}" if i % 3 else f"!g{(i - 1) % SIZE}"
        for i, name in enumerate(NAMES)
    }
    edges = [{"source": s, "target": t, "weight": weight, "unknown": True} for s, t, weight in EDGES]
    return fe.Problem(
        network={"components": NAMES, "rules": rules, "edges": edges, "noise": 0.03, **network},
        observation={"baseline": 0, "shift": 1, "sd": 0.25},
        data={"unmeasured": ["g4", "g12"]},
    )


def truth_chances(result, problem):
    return np.exp(
        [each[setting] for each, setting in zip(result.summary.log_marginals, problem.truth, strict=True)]
    )


def test_the_network_is_found_with_every_parameter_left_out(tmp_path):
    problem = ring()
    data, states = fe.simulate(problem, 25, 6, return_states=True)
    result = fe.infer(problem.replace(observation=None, network={"noise": None}), data, **QUICK)
    assert truth_chances(result, problem).min() > 0.9
    assert result.problem.noise_levels[0] == pytest.approx(0.03, abs=0.012)
    assert result.timing.iloc[0].tolist() == pytest.approx([0, 1, 1], abs=0.02)
    result.save(tmp_path / "result.json")
    result = fe.load_result(tmp_path / "result.json")
    assert "hidden-path engine" in " ".join(result.notes)
    assert (result.states().path.g4.to_numpy() == states[:, 4]).mean() > 0.95
    assert result.verdict.fits
    assert result.predict([0], trajectory=0)["mean"].between(0, 1).all()


@pytest.mark.parametrize("timing", [{"inertia": 0.4, "substeps": 1}, {"inertia": 0, "substeps": 2}])
def test_the_timing_is_inferred(timing):
    result = fe.infer(ring(), fe.simulate(ring(**timing), 25, 4), **QUICK)
    assert result.timing.iloc[0].to_dict() == pytest.approx(timing | {"probability": 1}, abs=0.05)


def test_data_from_other_rules_fail_the_check():
    problem = ring(inertia=0)
    data = fe.simulate(problem, 25, 4)
    assert not fe.infer(problem, replace(data, values=data.values[:, ::-1].copy()), **QUICK).verdict.fits


def test_the_answer_does_not_depend_on_threads_or_shards(tmp_path):
    problem = ring(inertia=0).replace(observation={"sd": 1}, **EXPERT)
    data = fe.simulate(problem, 12)
    whole = fe.infer(problem, data, threads=2, engine="paths", **QUICK)
    for shard in range(2):
        fe.infer_shard(problem, data, (shard, 2), threads=1, engine="paths", **QUICK).save(
            tmp_path / f"{shard}.json"
        )
    merged = fe.merge(sorted(tmp_path.glob("*.json")))
    assert merged.edges.equals(whole.edges) and merged.accounts.equals(whole.accounts)


@pytest.mark.parametrize("account", ["expert", "protocol"])
def test_the_default_tells_a_look_ahead_expert_from_a_protocol(account):
    problem = ring(inertia=0).replace(**EXPERT)
    design = {"confidence": 0.9} if account == "expert" else {"protocol": [0, 0, 1]}
    data = fe.simulate(problem.replace(expert={"horizon": 2}), 40, 2, account=account, **design)
    result = fe.infer(problem, data, **QUICK)
    assert result.accounts.set_index("account").probability[account] > 0.95
    assert "steps ahead" in " ".join(result.notes)


def test_what_paths_cannot_do_is_refused():
    problem = ring(inertia=0).replace(**EXPERT, conditions={"out": {"off": ["g1"]}})
    data = fe.simulate(problem, 5, conditions="out")
    with pytest.raises(fe.TooLargeError, match="26 components"):
        fe.infer(problem, data, "paper")
    labels = np.full(data.values.shape, -1, np.int32)
    labels[3, 1] = 1
    with pytest.raises(fe.InputError, match=r"time 3\): no sampled network can give g1"):
        fe.infer(problem, replace(data, labels=labels), "conventional", engine="paths", **QUICK)
    opened = problem.replace(network={"rules": {}, "edges": [], "unknown": "all"})
    with pytest.raises(fe.TooLargeError, match="too many rules"):
        fe.infer(opened, data, "exact", engine="paths")
    assert fe.infer(opened, data, iterations=2, chains=2).likelihood == "conventional"


@pytest.mark.parametrize("seed", range(3))
def test_noise_alone_leaves_the_prior(seed):
    problem = ring(inertia=0)
    data = fe.simulate(problem, 25, 4)
    noise = np.random.default_rng(seed).normal(size=data.values.shape)
    data = replace(data, values=np.where(np.isnan(data.values), np.nan, noise))
    result = fe.infer(problem.replace(observation=None), data, engine="paths", **QUICK)
    for marginal, unknown in zip(result.summary.log_marginals, problem.unknowns, strict=True):
        assert np.exp(marginal) == pytest.approx(unknown.prior, abs=0.1)
