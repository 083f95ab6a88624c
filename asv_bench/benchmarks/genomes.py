"""Whole genomes: a bacterium's withheld regulons, and simulated genomes. `python -m benchmarks.genomes`."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import fasteeinfer as fe

FOLDER = Path(os.environ.get("FASTEEINFER_EXPERIMENTS", "")) / "bsubtilis"
SURE = 0.9


def fit(expression, regulators, priors, **options):
    """Each sample [row] is a steady state."""
    network = {"components": list(expression), "unknown": {"sources": regulators}, "settle": "steady"}
    problem = fe.Problem(network=network | {"dynamics": "graded", "priors": priors})
    table = expression.reset_index(drop=True).assign(trajectory=np.arange(len(expression)), time=0)
    return fe.infer(problem, fe.read_data(table, problem), **options)


def chances(result):
    return result.ranking.pivot(index="target", columns="source", values="probability").fillna(0)


def as_priors(known):
    genes, regulators = np.nonzero(known.to_numpy())
    edges = pd.DataFrame({"source": known.columns[regulators], "target": known.index[genes]})
    return edges.assign(probability=SURE) if len(edges) else None


def scores(known, found):
    """The area under the precision-recall curve; the precision and the recall of the sure edges."""
    from sklearn.metrics import average_precision_score

    others = known.index.to_numpy()[:, None] != known.columns.to_numpy()
    truth = known.to_numpy()[others]
    found = found.reindex_like(known).fillna(0).to_numpy()[others]
    sure = found > SURE
    return {
        "area": average_precision_score(truth, found),
        "precision": truth[sure].mean() if sure.any() else np.nan,
        "recall": sure[truth].mean(),
    }


def bsubtilis(split):
    """Expression [sample, gene], the known edges [gene, regulator], and the genes to withhold."""
    expression = pd.read_csv(FOLDER / "expression.tsv.gz", sep="\t", index_col=0).T
    names = [name for name in pd.read_csv(FOLDER / "tf_names.tsv", header=None)[0] if name in expression]
    known = pd.read_csv(FOLDER / "gold_standard.tsv.gz", sep="\t", index_col=0)
    known = known.reindex(index=expression.columns, columns=names).fillna(0) != 0
    regulated = np.flatnonzero(known.any(axis=1))
    withheld = np.random.default_rng(split).choice(regulated, len(regulated) // 5, replace=False)
    return expression, known.loc[:, known.any()], known.index[withheld]


def forest(expression, regulators, genes):
    """In the manner of GENIE3."""
    from sklearn.ensemble import RandomForestRegressor

    found = pd.DataFrame(0.0, genes, regulators)
    for gene in genes:
        others = regulators.drop(gene, errors="ignore")
        trees = RandomForestRegressor(100, max_features="sqrt", random_state=0)
        found.loc[gene, others] = trees.fit(expression[others], expression[gene]).feature_importances_
    return found


def on_bsubtilis(method, split=0):
    expression, known, withheld = bsubtilis(split)
    began = time.perf_counter()
    if method == "correlation":
        standard = (expression - expression.mean()) / expression.std()
        found = (standard[withheld].T @ standard[known.columns]).abs() / len(standard)
    elif method == "forest":
        found = forest(expression, known.columns, withheld)
    else:
        shown = known.drop(withheld) & (method != "no priors")
        if method == "shuffled priors":
            shown = shown.set_axis(np.random.default_rng(0).permutation(shown.index))
        found = chances(fit(expression, list(known), as_priors(shown)))
    return scores(known.loc[withheld], found) | {"seconds": time.perf_counter() - began}


def simulated(genes, regulators, samples, seed=0):
    """Half of the activities do not show in their transcripts, and five hidden causes move every gene."""
    rng = np.random.default_rng(seed)
    activities = rng.standard_normal((regulators, samples))
    weights = (rng.random((genes, regulators)) < 1.5 / regulators) * rng.choice([-1, 1], (genes, regulators))
    weights[:regulators] = 2 * np.diag(np.arange(regulators) % 2)
    levels = weights * rng.uniform(0.5, 1.2, weights.shape) @ activities + rng.normal(
        0, 0.6, (genes, samples)
    )
    levels += rng.normal(0, 0.4, (genes, 5)) @ rng.standard_normal((5, samples))
    names = pd.Index([f"G{number}" for number in range(genes)])
    known = pd.DataFrame(weights != 0, names, names[:regulators]).iloc[regulators:]
    return pd.DataFrame(levels.T, columns=names), known


class Bsubtilis:
    params = (("priors", "no priors", "shuffled priors", "correlation", "forest"),)
    param_names = ("method",)
    timeout = 900

    def setup(self, method):
        if not FOLDER.is_dir():
            raise NotImplementedError

    def track_area(self, method):
        return on_bsubtilis(method)["area"]


class SimulatedGenome:
    """20,000 genes by 300 regulators by 100 samples, with the edges of a fifth of the genes as priors."""

    params = ((None, 1, 2),)
    param_names = ("Dask workers",)
    timeout = 1800
    number = repeat = 1

    def setup(self, workers):
        self.expression, self.known = simulated(20_000, 300, 100)
        self.client = None
        if workers:
            from distributed import Client

            self.client = Client(n_workers=workers, threads_per_worker=1, dashboard_address=None)

    def teardown(self, workers):
        if self.client:
            self.client.close()

    def time_infer(self, workers):
        return fit(self.expression, list(self.known), as_priors(self.known[::5]), client=self.client).ranking

    peakmem_infer = time_infer


if __name__ == "__main__":
    for method in sys.argv[1:] or Bsubtilis.params[0]:
        for split in range(3 if method == "priors" else 1):
            print(method, {name: round(float(each), 3) for name, each in on_bsubtilis(method, split).items()})
