"""Genomes, made here by plain linear algebra and not by the package's simulator."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import fasteeinfer as fe
from fasteeinfer._graded import Targets
from fasteeinfer.utils.errors import TooLargeError

GENES, REGULATORS = 1100, 20
NAMES = [f"G{number}" for number in range(GENES)]


def regulons(rng):
    weights = (rng.random((GENES, REGULATORS)) < 1 / REGULATORS) * rng.choice(
        [-1.0, 1.0], (GENES, REGULATORS)
    )
    weights[:REGULATORS] = 0
    return weights


def fit(levels, priors=None, trajectories=None, times=0, tables=None, columns=None, **options):
    network = {"components": NAMES, "unknown": {"sources": NAMES[:REGULATORS]}, "settle": "steady"}
    problem = fe.Problem(network=network | {"priors": priors}, **tables or {})
    table = pd.DataFrame(levels.T, columns=NAMES).copy()
    trajectories = np.arange(len(table)) if trajectories is None else trajectories
    table = table.assign(trajectory=trajectories, time=times, **columns or {})
    return fe.infer(problem, fe.read_data(table, problem), **{"iterations": 20, "chains": 2} | options)


def chances(result):
    table = result.ranking.pivot(index="target", columns="source", values="probability")
    return table.reindex(index=NAMES, columns=NAMES[:REGULATORS]).fillna(0).to_numpy()


def assert_found(result, weights, genes=slice(None), share=0.8):
    sure, real = chances(result)[genes] > 0.9, weights[genes] != 0
    assert real[sure].mean() > 0.95
    assert sure[real].mean() > share


def as_priors(weights):
    genes, regulators = np.nonzero(weights)
    return pd.DataFrame(
        {"source": np.take(NAMES, regulators), "target": np.take(NAMES, genes), "probability": 0.9}
    )


@pytest.fixture(scope="module")
def hidden():
    """No transcript shows its activity, and four hidden causes move every gene."""
    rng = np.random.default_rng(0)
    weights, activities = regulons(rng), rng.standard_normal((REGULATORS, 80))
    levels = weights @ activities + rng.normal(0, 0.6, (GENES, 80))
    levels += rng.normal(0, 0.5, (GENES, 4)) @ rng.standard_normal((4, 80))
    return weights, activities, levels, fit(levels, as_priors(weights[:400]))


def test_stated_targets_show_an_activity_that_finds_the_others(hidden):
    weights, activities, _, result = hidden
    assert_found(result, weights, slice(400, None))
    found = result.states().activities[NAMES[:REGULATORS]].to_numpy().T
    assert min(abs(np.corrcoef(*pair)[0, 1]) for pair in zip(found, activities, strict=True)) > 0.85
    assert "20 act through an activity that their transcript does not show" in " ".join(repr(result).split())


def test_a_genomes_page_counts_its_edges_by_regulator(hidden, tmp_path):
    result = hidden[-1]
    ranking = result.ranking
    sizes = ranking[ranking.probability >= 0.9].source.value_counts()
    result.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    for text in repr(result), page:
        assert f"{sizes.sum():,} edges have probability 0.9 or more" in text
        assert any(f"The most targets: {name} ({sizes.max()})" in text for name in sizes.index)
    assert len(page) < 50_000
    assert (ranking.sign * ranking.strength >= 0).all()


def test_shuffled_priors_are_set_aside(hidden):
    weights, _, levels, _ = hidden
    result = fit(
        levels,
        as_priors(np.random.default_rng(1).permutation(weights)[:400] * (np.arange(400) >= 20)[:, None]),
    )
    assert any("The priors do not fit" in note for note in result.diagnostics["notes"])
    assert (chances(result) > 0.9).sum() <= 1


def test_hidden_causes_make_no_edges():
    rng = np.random.default_rng(2)
    levels = rng.standard_normal((GENES, 3)) @ rng.standard_normal((3, 60)) + rng.standard_normal((GENES, 60))
    assert (chances(fit(levels)) > 0.9).sum() <= 1


def test_targets_that_lag_are_found_in_series():
    rng = np.random.default_rng(3)
    weights = regulons(rng)
    levels = rng.normal(0, 0.3, (GENES, 6, 15))
    levels[:REGULATORS] /= 0.3
    for step in range(1, 15):
        levels[REGULATORS:, :, step] += (
            0.5 * levels[:, :, step - 1] + weights @ levels[:REGULATORS, :, step - 1]
        )[REGULATORS:]
    result = fit(levels.reshape(GENES, -1), None, np.arange(6).repeat(15), np.tile(np.arange(15), 6))
    assert_found(result, weights)


def test_knock_outs_give_edges_and_predictions():
    rng = np.random.default_rng(4)
    weights = regulons(rng)
    removed = np.arange(66) % (REGULATORS + 2)
    levels = 10 + rng.normal(0, 0.3, (GENES, 66))
    change = -10.0 * (removed == np.arange(REGULATORS)[:, None])
    levels[:REGULATORS] = np.where(change, 0, levels[:REGULATORS])
    levels += 0.3 * weights @ change
    conditions = {f"c{gene}": {"off": NAMES[gene : gene + 1] * (gene < REGULATORS)} for gene in range(22)}
    result = fit(levels, tables={"conditions": conditions}, columns={"condition": [f"c{n}" for n in removed]})
    assert_found(result, weights)
    predicted = result.predict(steps=1, off=["G3"], draws=64).groupby("component")["mean"].last()[NAMES]
    assert np.abs(predicted - (10 - 3 * weights[:, 3]))[weights[:, 3] != 0].mean() < 0.6


def test_the_answer_is_the_same_on_any_threads_and_after_saving(hidden, tmp_path):
    weights, _, levels, result = hidden
    alone = fit(levels, as_priors(weights[:400]), threads=1, checkpoint=tmp_path / "work.json")
    pd.testing.assert_frame_equal(alone.ranking, result.ranking)
    result.save(tmp_path / "result.json")
    opened = fe.load_result(tmp_path / "result.json")
    pd.testing.assert_frame_equal(opened.ranking, result.ranking)
    pd.testing.assert_frame_equal(opened.states().activities, result.states().activities)


def test_edges_that_are_made_on_demand_give_the_same_tables(hidden, monkeypatch):
    weights, _, levels, result = hidden
    monkeypatch.setattr("fasteeinfer.models.graded.model.MOST_MADE", 0)
    lazy = fit(levels, as_priors(weights[:400]))
    assert not isinstance(lazy.problem.unknowns, tuple)
    assert chances(lazy) == pytest.approx(chances(result), abs=1e-4)
    pd.testing.assert_frame_equal(lazy.edges, result.edges, atol=1e-4, check_dtype=False)
    assert len(lazy.to_dict()["evidence"]) == 5000
    assert lazy.network().rules == result.network().rules


def test_one_targets_chain_matches_the_sum_over_its_models():
    rng = np.random.default_rng(5)
    columns = rng.standard_normal((3, 12))
    columns[1] += columns[0]
    target = 0.5 * columns[0] + rng.standard_normal(12)
    target /= np.sqrt(np.mean(target**2))
    models = np.array(list(np.ndindex(2, 2, 2)))
    noises = np.geomspace(0.02, 20, 200)
    evidence = [
        sum(
            multivariate_normal(cov=noise * np.eye(12) + 0.25 * (columns.T * model) @ columns).pdf(target)
            * np.exp(-0.5 / noise)
            / noise
            for noise in noises
        )
        * np.where(model, 0.3, 0.7).prod()
        for model in models
    ]
    sampler = Targets(columns @ columns.T, np.ones(3, np.uint8), 12, 3, 0, 1, 0)
    moments, _ = sampler.sample(
        (columns @ target)[None], np.full((1, 3), 0.3), np.full((1, 3), 0.5), 10, 20_000, 1
    )
    assert moments[0, :, 0] == pytest.approx(evidence @ models / sum(evidence), abs=0.01)


def test_too_many_pairs_are_refused():
    with pytest.raises(TooLargeError, match="list the regulators"):
        fe.Problem(network={"components": [f"G{number}" for number in range(25_000)], "unknown": "all"})


def test_the_next_knock_outs_are_of_regulators(hidden):
    table = hidden[-1].next_experiments(3)
    assert {each.removeprefix("knock out ") for each in table.experiment} <= set(NAMES[:REGULATORS])
    assert table.gain.is_monotonic_decreasing and table.gain[2] > 1
    target, regulator = np.argwhere((chances(hidden[-1]) > 0.3) & (chances(hidden[-1]) < 0.7))[0]
    aimed = hidden[-1].next_experiments(1, edges=[(NAMES[regulator], NAMES[target])])
    assert aimed.experiment[0] == f"knock out {NAMES[regulator]}"


def test_faint_counts_do_not_follow_each_other_through_the_depth():
    rng = np.random.default_rng(1)
    depths = rng.normal(0, 1, 60)
    counts = rng.poisson(np.exp(rng.normal(0, 1.5, (GENES, 1)) + depths + rng.normal(0, 0.3, (GENES, 60))))
    tables = {"observation": {"model": "negative-binomial"}, "data": {"depth": "total"}}
    assert (chances(fit(counts, tables=tables)) > 0.9).sum() <= 1


def test_the_data_overrule_wrong_signs():
    """A tenth of the stated signs are wrong, and so are all those of G0, which is knocked out."""
    rng = np.random.default_rng(2)
    weights, activities = regulons(rng), rng.standard_normal((REGULATORS, 60))
    activities[0, :4] = -3
    levels = weights @ activities + rng.normal(0, 0.4, (GENES, 60))
    signs = weights * np.where(rng.random(weights.shape) < 0.1, -1, 1)
    signs[:, 0] = -weights[:, 0]
    result = fit(
        levels,
        as_priors(weights).assign(sign=signs[signs != 0].astype(int)),
        tables={"conditions": {"out": {"off": ["G0"]}, "wild": {}}},
        columns={"condition": ["out"] * 4 + ["wild"] * 56},
    )
    assert_found(result, weights, share=0.95)
    sure = result.ranking.query("probability > 0.9")
    truth = weights[sure.target.map(NAMES.index).astype(int), sure.source.map(NAMES.index).astype(int)]
    assert (truth != -sure.sign).all()


def test_a_screen_holds_only_the_regulators(hidden):
    weights, *_, result = hidden
    gene = np.argwhere(weights)[0, 0]
    screen = result.screen(NAMES[gene], pairs=False)
    assert len(screen) == 2 * REGULATORS
    assert weights[gene, NAMES.index(screen.intervention[0].split()[0])] != 0
