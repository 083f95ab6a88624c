"""How often short series of each kind are given the right dynamics."""

import sys

import numpy as np

import fasteeinfer as fe
from fasteeinfer.models.graded.choice import reason_for_levels

from . import kinetics

BOOLEAN = "sync", "slow", "fast", "async", "lognormal", "counts"
GRADED = "linear", "weakly linear", "populations", "kinetics"
RUNS = 100


def _wiring(size, rng):
    """Signs [source, target], with one to three regulators each."""
    ranks = rng.random((size, size)).argsort(0).argsort(0)
    return (ranks < rng.integers(1, 4, size)) * rng.choice([-1, 1], (size, size))


def boolean_series(kind, shape, rng):
    series, rows, size = shape
    signs = _wiring(size, rng)
    bias = rng.integers(2, size=size)
    noise = rng.choice([0.01, 0.03, 0.1])
    states = np.empty(shape, int)
    now = rng.integers(2, size=(series, size))
    for row in range(rows):
        states[:, row] = now
        for _ in range({"slow": row % 3 == 2, "fast": 2}.get(kind, 1)):
            now = np.where((kind == "async") & (rng.random(now.shape) < 0.5), now, now @ signs + bias > 0)
        now = now ^ (rng.random(now.shape) < noise)
    sd = rng.choice([0.1, 0.2, 0.25, 1 / 3])  # of the shift
    levels = states + sd * rng.normal(size=shape)
    if kind == "counts":
        return rng.poisson(rng.uniform(3, 30, size) * np.exp(2 * levels))
    return np.exp(3 * levels) if kind == "lognormal" else rng.uniform(0, 3, size) + levels


def graded_series(kind, shape, rng):
    series, rows, size = shape
    if kind == "kinetics":
        return kinetics.simulate(rng.choice(["perturbed", "unpushed"]), rng.integers(2**32))[0][
            :series, :rows, :size
        ]
    effects = _wiring(size, rng) * rng.uniform(0.2, 0.6, (size, size))
    np.fill_diagonal(effects, rng.uniform(*((0.2, 0.5) if kind == "weakly linear" else (0.5, 0.9)), size))
    effects /= max(1, np.abs(np.linalg.eigvals(effects)).max() / 0.95)
    levels = 1.5 * rng.normal(size=shape)
    for row in range(1, rows):
        before = levels[:, row - 1]
        if kind == "populations":
            change = 0.5 * (1 - np.exp(before)) + 0.4 * np.tanh(before) @ (
                effects - np.diag(effects.diagonal())
            )
            levels[:, row] = before + change.clip(-2) + 0.15 * levels[:, row]
        else:
            levels[:, row] = before @ effects + levels[:, row] / 1.5
    levels += rng.choice([0.1, 0.3, 0.5]) * levels.std() * rng.normal(size=shape)
    return np.exp(levels) if kind == "populations" else 20 + levels


def short_case(kind, seed):
    """From 3 to 10 components, and from 30 to 90 rows."""
    rng = np.random.default_rng([seed, len(kind)])
    series = rng.integers(1, 7)
    shape = series, rng.integers(30, 91) // series, rng.integers(3, 11)
    values = (boolean_series if kind in BOOLEAN else graded_series)(kind, shape, rng)
    network = {"components": [f"g{index}" for index in range(shape[2])], "unknown": "all"}
    problem = fe.Problem(
        network=network, observation={"model": "negative-binomial"} if kind == "counts" else {}
    )
    return problem, fe.Data.from_arrays(problem, list(values))


class ChoiceOfDynamics:
    params = BOOLEAN + GRADED
    param_names = ("kind",)
    unit = "share of runs"

    def track_share_right(self, kind):
        cases = (short_case(kind, seed) for seed in range(RUNS))
        boolean = [reason_for_levels(problem.observation, data) is None for problem, data in cases]
        return float(np.mean(np.array(boolean) == (kind in BOOLEAN)))


if __name__ == "__main__":
    for kind in sys.argv[1:] or BOOLEAN + GRADED:
        print(kind, ChoiceOfDynamics().track_share_right(kind), flush=True)
