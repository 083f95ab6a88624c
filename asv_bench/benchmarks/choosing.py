"""What chosen knock-outs add to the area under the precision-recall curve, beside random ones and beside
those of the genes with the most probable targets. Running this module prints the figures of any cases named.
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import fasteeinfer as fe

from . import kinetics
from .real_networks import area
from .studies import folder

NETWORKS = 10
STEADY = {"settle": "steady"}


class World(NamedTuple):
    """Series that are at hand, and the readings [gene, row, gene] that each knock-out would give."""

    network: dict
    series: list
    times: list
    outcomes: np.ndarray
    truth: np.ndarray  # [source, target]
    tables: dict
    design: dict  # of every knock-out
    budget: dict

    def fit(self, knocked):
        names = self.network["components"]
        conditions = {name: {"off": [name], **self.design} for name in names}
        problem = fe.Problem(network=self.network, conditions=conditions, **self.tables)
        data = fe.Data.from_arrays(
            problem,
            [*self.series, *self.outcomes[knocked]],
            times=self.times + [np.arange(self.outcomes.shape[1])] * len(knocked),
            conditions=[None] * len(self.series) + [names[gene] for gene in knocked],
        )
        with warnings.catch_warnings(action="ignore", category=fe.ConvergenceWarning):
            return fe.infer(problem, data, threads=1, **self.budget)

    def chances(self, result):
        names = self.network["components"]
        table = result.ranking.pivot(index="source", columns="target", values="probability")
        return table.reindex(index=names, columns=names).fillna(0).to_numpy()

    def area(self, result):
        return area(self.chances(result), self.truth)

    def chosen(self, result, left, count):
        among = [self.network["components"][gene] for gene in left]
        return left[result.next_experiments(count, among, steps=self.outcomes.shape[1] - 1 or None).candidate]

    def by_out_degree(self, result, left, count):
        chances = self.chances(result)
        return left[np.argsort((chances.diagonal() - chances.sum(1))[left])[:count]]

    def loop(self, result, choose, rounds):
        """The area after choosing so many in each round, and refitting."""
        knocked = []
        for count in rounds:
            knocked += choose(result, np.setdiff1d(np.arange(len(self.truth)), knocked), count).tolist()
            result = self.fit(knocked)
        return self.area(result)

    def compare(self, rounds, sets, seed=0):
        """The random sets are twice as large as the chosen ones."""
        first, rng = self.fit([]), np.random.default_rng(seed)
        drawn = [rng.choice(len(self.truth), 2 * sum(rounds), replace=False) for _ in range(sets)]
        return {
            "before": self.area(first),
            "chosen": self.loop(first, self.chosen, rounds),
            "by out-degree": self.loop(first, self.by_out_degree, rounds),
            "twice as many at random": np.mean([self.area(self.fit(each)) for each in drawn]),
        }


def opened(names, **more):
    return {"components": list(names), "unknown": "all", **more}


def yeast():
    def table(name, **options):
        return pd.read_csv(folder("gnw_yeast100") / f"{name}.tsv", sep="\t", **options).dropna()

    singles, edges = table("knockouts"), table("goldstandard_signed", header=None)
    genes = singles.columns
    truth = pd.crosstab(edges[0], edges[1]).reindex(index=genes, columns=genes, fill_value=0).to_numpy() > 0
    series = table("timeseries").to_numpy().reshape(-1, 21, 101)
    return World(
        opened(genes),
        list(series[..., 1:]),
        list(series[..., 0]),
        singles.to_numpy()[:, None],
        truth,
        {},
        STEADY,
        {},
    )


def graded(seed):
    """Fifty genes with Hill kinetics, and five series that each push a third of them."""
    series, truth = kinetics.simulate("fifty", seed)
    snapshots, _ = kinetics.simulate("fifty", seed, knock_outs=True)
    network = opened((f"g{index}" for index in range(len(truth))), dynamics="graded")
    return World(
        network,
        list(series),
        [50 * np.arange(series.shape[1])] * len(series),
        snapshots,
        truth,
        {},
        STEADY,
        {},
    )


def boolean(seed, size=50, noise=0.02):
    """Fifty threshold rules, wired as the graded networks are, and one short series from a random state.

    A knock-out is followed for four steps from the resting state.
    """
    rng = np.random.default_rng(seed)
    signs = kinetics.wiring(size, 3 * size // 2, True, rng)
    is_on_alone = ~(signs > 0).any(1)

    def run(states, present, steps):
        path = [states * present]
        for _ in range(steps):
            on = path[-1] @ signs.T + is_on_alone > 0
            path.append((on ^ (rng.random(on.shape) < noise)) * present)
        return np.stack(path, 1) + rng.normal(0, 0.2, (len(states), steps + 1, size))

    series = run(rng.integers(2, size=(1, size)), 1, 10)
    resting = run(rng.integers(2, size=(1, size)), 1, 30)[0, -1] > 0.5
    courses = run(np.tile(resting, (size, 1)), 1 - np.eye(size), 4)
    names = [f"g{index}" for index in range(size)]
    bias = dict(zip(names, is_on_alone - 0.5, strict=True))
    network = opened(names, bias=bias, noise=noise, inertia=0, substeps=1)
    design = {"initial": dict(zip(names, resting.astype(float), strict=True))}
    tables = {"observation": {"baseline": 0, "shift": 1, "sd": 0.2}}
    return World(
        network,
        list(series),
        [np.arange(11)],
        courses,
        signs.T != 0,
        tables,
        design,
        {"iterations": 80, "chains": 2},
    )


def looped(world):
    return pd.DataFrame([world(seed).compare((5, 5), 1, seed) for seed in range(NETWORKS)]).mean().to_dict()


CASES = {
    "yeast": lambda: yeast().compare((15,), 3),
    "graded": lambda: looped(graded),
    "boolean": lambda: looped(boolean),
}


class Areas:
    params = list(CASES), ["before", "chosen", "by out-degree", "twice as many at random"]
    param_names, timeout = ["case", "knock-outs"], 7200

    def setup_cache(self):
        return {name: run() for name, run in CASES.items()}

    def track_area(self, found, case, knock_outs):
        return float(found[case][knock_outs])


class TwentyOfAHundred:
    timeout = 600

    def setup(self):
        self.result = yeast().fit([])

    def time_choosing(self):
        self.result.next_experiments(20)


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        print(name, CASES[name](), flush=True)
