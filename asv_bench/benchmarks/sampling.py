"""Sampled searches: one with a known answer, the whole gut network, and networks too wide for the filter."""

import numpy as np

import fasteeinfer as fe

OPEN = {"edges": [], "bias": {}, "unknown": "all"}


class Once:
    number, repeat, rounds, warmup_time, timeout = 1, 1, 1, 0, 1800


class Small(Once):
    """p53 with every regulator of ATM and of p53 unknown: 1.6 million candidates, and noisy readings."""

    params, param_names = (["conventional", "exact", "paper", "robust"],), ("likelihood",)

    def setup(self, likelihood):
        p53, targets = fe.load_problem("p53").replace(observation={"sd": 20}), ["ATM", "p53"]
        edges = [edge for edge in p53.to_dict()["network"]["edges"] if edge["target"] not in targets]
        self.problem = p53.replace(network={"edges": edges, "bias": {}, "unknown": {"targets": targets}})
        self.data = fe.simulate(p53, steps=60, seed=1)
        self.exact = fe.infer(self.problem, self.data, likelihood, search="exhaustive").unknowns

    def time_infer(self, likelihood):
        return fe.infer(self.problem, self.data, likelihood, search="sample")

    def track_largest_error(self, likelihood):
        return float((self.time_infer(likelihood).unknowns.probability - self.exact.probability).abs().max())


class WholeGut(Once):
    """All 64 edges and 8 biases, from 10 trajectories of 100 steps, until the runs agree."""

    def setup(self):
        gut = fe.load_problem("gut")
        self.problem = gut.replace(network=OPEN)
        self.data = fe.simulate(gut, steps=100, trajectories=10, seed=1)
        fe.infer(gut, self.data)  # compiles the kernels

    def time_to_converge(self):
        assert fe.infer(self.problem, self.data, search="sample").diagnostics["converged"]


def random_network(size, seed=0):
    """Each component has an activator and a repressor."""
    rng, names = np.random.default_rng(seed), [f"g{index}" for index in range(size)]
    edges = [
        {"source": names[source], "target": target, "weight": weight}
        for target in names
        for source, weight in zip(rng.choice(size, 2, replace=False), (1, -1), strict=True)
    ]
    bias = {name: int(rng.integers(2)) for name in names}
    network = {"components": names, "noise": 0.05, "edges": edges, "bias": bias}
    return fe.Problem(network=network, observation={"baseline": 20, "shift": 30, "sd": 10})


class Wide(Once):
    """Every edge of a random network, from 10 trajectories of 30 steps, on hidden paths alone."""

    params, param_names = ([12, 20],), ("components",)

    def setup(self, components):
        truth = random_network(components)
        self.problem = truth.replace(network=OPEN)
        self.data = fe.simulate(truth, steps=30, trajectories=10, seed=0)

    def time_200_iterations(self, components):
        return fe.infer(self.problem, self.data, search="sample", iterations=200)
