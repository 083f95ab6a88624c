"""How often an edge is supported in series whose components do not act on each other."""

import sys

import numpy as np

import fasteeinfer as fe

from .real_networks import open_problem, probabilities

KINDS, RUNS = (
    ("smooth", "trend", "offsets", "common_cause", "white", "growth", "rhythm", "amount", "read_twice"),
    20,
)


def _drifting(rng, series, steps):
    values = rng.standard_normal((series, steps, 3))
    for step in range(1, steps):
        values[:, step] = 0.75 * values[:, step - 1] + 0.66 * values[:, step]
    return values


def _growth(rng):
    midpoints = rng.uniform(3, 8, 3) + rng.normal(0, 0.3, (4, 1, 3))
    sizes = 1 / (1 + np.exp(rng.uniform(0.6, 1.6, 3) * (midpoints - np.arange(14)[:, None])))
    return sizes * rng.lognormal(0, 0.05, sizes.shape)


def _rhythm(rng):
    return np.sin(np.arange(24)[:, None] / 2 + rng.uniform(0, 7, 3)) + rng.normal(0, 0.2, (3, 24, 3))


REPLICATED = {
    "growth": _growth,
    "rhythm": _rhythm,
    "amount": lambda rng: np.exp(0.3 * _drifting(rng, 5, 16) + rng.normal(0, 0.3, (5, 16, 1))),
    "read_twice": lambda rng: _drifting(rng, 2, 12).repeat(3, 0) + rng.normal(0, 0.08, (6, 12, 3)),
}


def unconnected(kind, rng):
    """Series [series, step, component] of three components."""
    if kind in REPLICATED:
        return REPLICATED[kind](rng)
    values = rng.standard_normal((6, 20, 3) if kind == "offsets" else (1, 100, 3))
    if kind == "smooth":
        for step in range(1, values.shape[1]):
            values[:, step] += 0.8 * values[:, step - 1]
    elif kind == "trend":
        values += np.linspace(0, 4, 100)[:, None]
    elif kind == "offsets":
        values += rng.normal(0, 2, (6, 1, 1))
    elif kind == "common_cause":
        values += 3 * np.logical_xor.accumulate(rng.random((100, 1)) < 0.1)
    return values


class FalseEdges:
    params, param_names, timeout, unit = KINDS, ("kind",), 1200, "share of runs"

    def track_share_with_an_edge(self, kind):
        problem, rng = open_problem("ABC"), np.random.default_rng(100)
        runs = (fe.Data.from_arrays(problem, list(unconnected(kind, rng))) for _ in range(RUNS))
        return float(np.mean([probabilities(problem, data).max() > 0.9 for data in runs]))


if __name__ == "__main__":
    for kind in sys.argv[1:] or KINDS:
        print(kind, FalseEdges().track_share_with_an_edge(kind), flush=True)
