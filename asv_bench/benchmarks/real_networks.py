"""How well edges are recovered with all of them unknown, beside two regressions.

Set FASTEEINFER_SERIES to the folder that holds `gnw_ecoli10` and `irma` (docs/sampling.md says where they are
published). Running this module prints the whole comparison.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

import fasteeinfer as fe

from . import kinetics

PROBLEMS = Path(__file__).parents[2] / "tests" / "problems"
FILES = {
    "gnw_ecoli10": "gnw_ecoli10/Ecoli10-1_dream4_timeseries.tsv",
    "irma_switch_off": "irma/irma_switch_off.csv",
    "irma_switch_on": "irma/irma_switch_on.csv",
}
NETWORKS = {"perturbed": range(100, 120), "switched": range(100, 140)}  # seeds of `kinetics.simulate`
IRMA = "CBF1 GAL4, GAL4 SWI5, SWI5 CBF1, SWI5 GAL80, SWI5 ASH1, ASH1 CBF1, GAL80 GAL4, GAL4 GAL80"


def load(name):
    """The problem, the data, and which [source, target] pairs are true edges."""
    if not (folder := os.environ.get("FASTEEINFER_SERIES")):
        raise NotImplementedError("FASTEEINFER_SERIES is not set")  # asv's way to skip
    problem, path = fe.load_problem(PROBLEMS / f"{name}.toml"), Path(folder) / FILES[name]
    edges = IRMA.split(",")
    if name == "gnw_ecoli10":
        edges = path.with_name("Ecoli10-1_goldstandard_signed.tsv").read_text().splitlines()
    truth = np.zeros((len(problem.components),) * 2, bool)
    for edge in edges:
        truth[tuple(map(problem.components.index, edge.split()[:2]))] = True
    return problem, fe.read_data(path, problem), truth


def lagged(data):
    """Standardised readings, and those one step later."""
    values = (data.values - np.nanmean(data.values, 0)) / np.nanstd(data.values, 0)
    rows = np.flatnonzero(data.followed())
    rows = rows[~np.isnan(values[rows] + values[rows + 1]).any(1)]
    return values[rows], values[rows + 1]


def ridge(problem, data):
    from sklearn.linear_model import RidgeCV

    return np.abs(RidgeCV(np.logspace(-2, 3, 21), alpha_per_target=True).fit(*lagged(data)).coef_.T)


def forest(problem, data):
    from sklearn.ensemble import RandomForestRegressor

    before, after = lagged(data)
    trees = RandomForestRegressor(500, max_features="sqrt", random_state=0)
    return np.transpose([trees.fit(before, target).feature_importances_ for target in after.T])


def fasteeinfer(problem, data):
    edges = fe.infer(problem, data, search="sample").edges  # warns if the runs did not converge
    present = edges[edges.value != 0].pivot_table("probability", "source", "target", "sum")
    return present.loc[list(problem.components), list(problem.components)].to_numpy()


METHODS = {method.__name__: method for method in (fasteeinfer, ridge, forest)}


def area(scores, truth):
    """Under the precision-recall curve, as average precision. The true networks say nothing of self-loops."""
    from sklearn.metrics import average_precision_score

    others = ~np.eye(len(truth), dtype=bool)
    return float(average_precision_score(truth[others], scores[others]))


def simulated(design, seed):
    """As `load`."""
    readings, truth = kinetics.simulate(design, seed)
    problem = fe.Problem(network={"components": [f"g{i}" for i in range(len(truth))], "unknown": "all"})
    return problem, fe.Data.from_arrays(problem, list(readings)), truth


class Recovery:
    params, param_names = (list(FILES), list(METHODS)), ("series", "method")
    timeout, unit = 1200, "AUPR"

    def setup(self, series, method):
        self.problem, self.data, self.truth = load(series)

    def track_area(self, series, method):
        return area(METHODS[method](self.problem, self.data), self.truth)


class SimulatedRecovery:
    params, param_names = (list(NETWORKS), list(METHODS)), ("design", "method")
    timeout, unit = 3600, "AUPR"

    def track_mean_area(self, design, method):
        cases = (simulated(design, seed) for seed in NETWORKS[design])
        return float(np.mean([area(METHODS[method](problem, data), truth) for problem, data, truth in cases]))


def compare(title, cases):
    """Print each method's mean area and time."""
    print(f"{title}: chance {np.mean([truth.sum() / (truth.size - len(truth)) for *_, truth in cases]):.2f}")
    for name, method in METHODS.items():
        start = time.perf_counter()
        areas = [area(method(problem, data), truth) for problem, data, truth in cases]
        error = f" +- {np.std(areas, ddof=1) / np.sqrt(len(areas)):.3f}" if len(areas) > 1 else ""
        seconds = (time.perf_counter() - start) / len(areas)
        print(f"  {name}: {np.mean(areas):.3f}{error} in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or [*FILES, *NETWORKS]:
        compare(name, [load(name)] if name in FILES else [simulated(name, seed) for seed in NETWORKS[name]])
