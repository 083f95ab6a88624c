"""How well and how quickly edges are ranked from gradual series, beside the usual regressions.

Set FASTEEINFER_SERIES to the folder that holds `gnw_ecoli10`, `gnw_perturbed` and `irma` (docs/accuracy.md
says where they are published). Running this module prints the comparison, for any series and methods named.
"""

import os
import resource
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fasteeinfer as fe

from . import kinetics
from .baselines import regressions

PROBLEMS = Path(__file__).parents[2] / "tests" / "problems"
# How many networks of each design of `kinetics.simulate`, with seeds from 100
SEEDS = {"perturbed": 10, "unpushed": 10, "switched": 20, "ten": 3, "hundred": 1}
SERIES = "gnw_ecoli10", "ecoli16", "ecoli64", "irma", *SEEDS
IRMA = "CBF1 GAL4, GAL4 SWI5, SWI5 CBF1, SWI5 GAL80, SWI5 ASH1, ASH1 CBF1, GAL80 GAL4, GAL4 GAL80"


class Case(NamedTuple):
    problem: fe.Problem  # it gives only the components
    data: fe.Data
    truth: np.ndarray  # [source, target]
    pushed: np.ndarray  # [row]: whether the step after it was pushed


def series_folder():
    if not (folder := os.environ.get("FASTEEINFER_SERIES")):
        raise NotImplementedError("FASTEEINFER_SERIES is not set")  # asv's way to skip
    return Path(folder)


def open_problem(names, **tables):
    return fe.Problem(network={"components": list(names), "unknown": "all"}, **tables)


def _first_halves(data):
    return np.concatenate([np.arange(length) < length // 2 for length in np.diff(data.starts)])


def _read(problem, path, edges, pushed):
    data, truth = fe.read_data(path, problem), np.zeros((len(problem.components),) * 2, bool)
    for source, target, *present in map(str.split, edges):
        truth[problem.components.index(source), problem.components.index(target)] = present != ["0"]
    return Case(problem, data, truth, _first_halves(data) & pushed)


def _gene_net_weaver(path, truth):
    names = path.read_text().splitlines()[0].split()[1:]
    return _read(open_problem(names), path, truth.read_text().splitlines(), True)


def _simulated(design, seed):
    readings, truth = kinetics.simulate(design, seed)
    problem = open_problem(f"g{index}" for index in range(len(truth)))
    data = fe.Data.from_arrays(problem, list(readings))
    return Case(problem, data, truth, _first_halves(data) & (design in ("perturbed", "ten", "hundred")))


def cases(series):
    if series in SEEDS:
        return [_simulated(series, 100 + seed) for seed in range(SEEDS[series])]
    if series == "irma":
        paths = sorted(series_folder().glob("irma/*.csv"))
        return [_read(fe.load_problem(PROBLEMS / f"{p.stem}.toml"), p, IRMA.split(","), False) for p in paths]
    if series == "gnw_ecoli10":
        path = series_folder() / series / "Ecoli10-1_dream4_timeseries.tsv"
        return [_gene_net_weaver(path, path.with_name("Ecoli10-1_goldstandard_signed.tsv"))]
    paths = sorted(series_folder().glob(f"gnw_perturbed/{series}-?.tsv"))
    return [_gene_net_weaver(path, path.with_stem(f"{path.stem}-truth")) for path in paths]


def probabilities(problem, data):
    """[source, target]. It warns if the runs did not converge."""
    ranking, index = fe.infer(problem, data).ranking, problem.components.index
    found = np.zeros((len(problem.components),) * 2)
    found[ranking.source.map(index), ranking.target.map(index)] = ranking.probability
    np.fill_diagonal(found, 0)
    return found


def fasteeinfer(case):
    return probabilities(case.problem, case.data)


def fasteeinfer_with_pushes(case):
    actions = {"none": {}, "push": {"affects": "unknown", "per_trajectory": True}}
    problem, cuts = open_problem(case.problem.components, actions=actions), case.data.starts[1:-1]
    values, pushed, times = (
        np.split(each, cuts) for each in (case.data.values, 1 * case.pushed, case.data.times)
    )
    return probabilities(problem, fe.Data.from_arrays(problem, values, pushed, times=times))


BASELINES = regressions.ridge, regressions.forest, regressions.dyn_trees, regressions.ridge_with_pushes
METHODS = {method.__name__: method for method in (fasteeinfer, fasteeinfer_with_pushes, *BASELINES)}


def area(scores, truth):
    """Under the precision-recall curve, as average precision. The true networks say nothing of self-loops."""
    from sklearn.metrics import average_precision_score

    others = ~np.eye(len(truth), dtype=bool)
    return float(average_precision_score(truth[others], scores[others]))


def measure(method, listed):
    """The mean area and seconds; and for probabilities, the precision and recall of edges above 0.9."""
    start = time.perf_counter()
    scores = [METHODS[method](case) for case in listed]
    found = {"seconds": (time.perf_counter() - start) / len(listed)}
    found["area"] = float(
        np.mean([area(each, case.truth) for each, case in zip(scores, listed, strict=True)])
    )
    if method.startswith("fasteeinfer"):
        sure, true = np.array(scores) > 0.9, np.array([case.truth for case in listed])
        found["precision"] = float(true[sure].mean()) if sure.any() else np.nan
        found["recall"] = float(sure[true].mean())
    return found


class Recovery:
    """Every method is run once on every series, and each figure is read from that run."""

    params, param_names, timeout = (SERIES, list(METHODS)), ("series", "method"), 3600

    def setup_cache(self):
        available = SERIES if os.environ.get("FASTEEINFER_SERIES") else SEEDS
        return {
            (series, method): measure(method, cases(series)) for series in available for method in METHODS
        }

    def track_area(self, found, series, method):
        return found.get((series, method), {}).get("area", np.nan)

    def track_seconds(self, found, series, method):
        return found.get((series, method), {}).get("seconds", np.nan)

    def track_precision(self, found, series, method):
        return found.get((series, method), {}).get("precision", np.nan)

    def track_recall(self, found, series, method):
        return found.get((series, method), {}).get("recall", np.nan)


class HundredGenes:
    timeout = 600

    def peakmem_infer(self):
        fasteeinfer(*cases("hundred"))


if __name__ == "__main__":
    for series in [name for name in sys.argv[1:] if name in SERIES] or SERIES:
        listed = cases(series)
        for method in [name for name in sys.argv[1:] if name in METHODS] or METHODS:
            figures = ", ".join(f"{name} {value:.3f}" for name, value in measure(method, listed).items())
            print(f"{series}, {method}: {figures}", flush=True)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")
