"""Knock-out screens of simulated networks with cycles, read once at steady state."""

import numpy as np

import fasteeinfer as fe

from .real_networks import probabilities

GENES, WILD_TYPES, REPLICATES = 15, 6, 2


def screen(edges, seed):
    """The problem, its data and the true edges [source, target]. A ring of four makes sure of a cycle."""
    rng = np.random.default_rng(seed)
    truth = np.zeros((GENES, GENES), bool)
    truth[np.arange(4), np.arange(1, 5) % 4] = edges > 0
    while truth.sum() < edges:
        truth[tuple(rng.choice(GENES, 2, replace=False))] = True
    activates = rng.random(truth.shape) < 0.6
    halves = rng.uniform(0.3, 0.8, truth.shape)
    knocked = np.append(np.full(WILD_TYPES, -1), np.arange(GENES).repeat(REPLICATES))
    production = rng.lognormal(0, 0.1, (len(knocked), GENES)) * (knocked[:, None] != np.arange(GENES))
    levels = production.copy()
    for _ in range(400):
        bound = levels[:, :, None] ** 2 / (levels[:, :, None] ** 2 + halves**2)
        effects = np.where(truth, 0.25 + np.where(activates, bound, 1 - bound), 1)
        levels += 0.1 * (production * effects.prod(1) - levels)
    names = [f"g{index}" for index in range(GENES)]
    network = {"components": names, "unknown": "all", "settle": "steady"}
    problem = fe.Problem(network=network, conditions={name: {"off": [name]} for name in names})
    readings = levels * rng.lognormal(0, 0.05, levels.shape)
    conditions = [names[index] if index >= 0 else None for index in knocked]
    return problem, fe.Data.from_arrays(problem, list(readings[:, None]), conditions=conditions), truth


def sure_and_true(edges, runs):
    screens = [screen(edges, seed) for seed in range(runs)]
    sure = np.array([probabilities(problem, data) > 0.9 for problem, data, _ in screens])
    return sure, np.array([truth for *_, truth in screens])


class Screens:
    """Of the edges above 0.9."""

    timeout = 1200

    def setup_cache(self):
        return sure_and_true(22, 5)

    def track_precision(self, found):
        return float(found[1][found[0]].mean())

    def track_recall(self, found):
        return float(found[0][found[1]].mean())

    def track_share_of_edgeless_screens_with_one(self, _):
        return float(sure_and_true(0, 10)[0].any((1, 2)).mean())


if __name__ == "__main__":
    found = Screens().setup_cache()
    for name in ("track_precision", "track_recall", "track_share_of_edgeless_screens_with_one"):
        print(name, getattr(Screens(), name)(found), flush=True)
