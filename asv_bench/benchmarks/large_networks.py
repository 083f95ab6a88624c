"""Networks of 24 to 1,000 components, most on hidden paths. Run as a module, it prints the manual's figures.

The published networks are read from the folder that FASTEEINFER_NETWORKS names, and skipped without it.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

import fasteeinfer as fe

from .sampling import Once, random_network

READINGS = {"baseline": 20, "shift": 30, "sd": 10}
NETWORKS = Path(os.environ.get("FASTEEINFER_NETWORKS", "networks"))
PUBLISHED = ["mapk_53", "t_cell_receptor_101", "macrophage_321"]


def uncertain(network, seed=0, readings=READINGS, targets=None, **tables):
    """Ten real and ten decoy edges are unknown, and a quarter of the components are unmeasured."""
    rng, names = np.random.default_rng(seed), network.components
    rules = {target: network.formula(target) for target in targets or network.rules}
    present = [(source, target) for target, rule in rules.items() for source in rule.names]
    edges = {present[index]: 1 for index in rng.choice(len(present), 10, replace=False)}
    while len(edges) < 20:
        source, target = names[rng.integers(len(names))], list(rules)[rng.integers(len(rules))]
        if source not in rules[target].names:
            edges[source, target] = 0
    listed = [
        {"source": s, "target": t, "weight": weight, "unknown": True} for (s, t), weight in edges.items()
    ]
    hidden = [names[index] for index in rng.choice(len(names), len(names) // 4, replace=False)]
    return fe.Problem(
        network={"file": network, "noise": 0.02, "edges": listed},
        observation=readings,
        data={"unmeasured": hidden},
        **tables,
    )


def random_logic(size, seed=0):
    """Each component is the and, or the or, of two others, each perhaps negated."""
    rng, names = np.random.default_rng(seed), [f"g{index}" for index in range(size)]
    rules = {
        name: rng.choice([" & ", " | "]).join(
            rng.choice(["", "!"]) + source for source in rng.choice(names, 2, replace=False)
        )
        for name in names
    }
    return fe.Problem(network={"components": names, "rules": rules}).network()


def steered(size, seed, horizon, noisy):
    """An expert flips regulators of rewarded components. The unknown edges lie upstream of the reward.

    Either all the readings are `noisy`, or the rewarded components are among the unmeasured.
    """
    network, rng = random_logic(size, seed), np.random.default_rng(seed)
    rewarded = [str(name) for name in rng.choice(network.components, 5, replace=False)]
    regulators = list(dict.fromkeys(name for target in rewarded for name in network.formula(target).names))
    problem = uncertain(
        network,
        seed,
        READINGS | {"sd": 30 if noisy else 15},
        list(dict.fromkeys(rewarded + regulators)),
        actions={"none": {}}
        | {f"flip {name}": {"flip": [name], "cost": 0.1} for name in regulators[::2][:4]},
        expert={"reward": dict.fromkeys(rewarded, 1), "horizon": horizon, "confidence": 0.9},
    )
    hidden = sorted({*problem.data_settings.unmeasured, *([] if noisy else rewarded)})
    return problem.replace(network={"inertia": 0}, data={"unmeasured": hidden})


def hidden_neighbours(size, seed):
    """Six unknown edges lie among four unmeasured components, each of which regulates another of them."""
    network, rng = random_logic(size, seed), np.random.default_rng(seed)
    regulators = sorted({name for target in network.rules for name in network.formula(target).names})
    hidden = [str(rng.choice(regulators))]
    for target in hidden:
        hidden += [name for name in network.formula(target).names if name not in hidden][: 4 - len(hidden)]
    edges = {(s, t): 1 for t in hidden for s in network.formula(t).names if s in hidden}
    while len(edges) < 6:
        edges.setdefault(tuple(rng.choice(hidden, 2, replace=False).tolist()), 0)
    listed = [
        {"source": s, "target": t, "weight": weight, "unknown": True} for (s, t), weight in edges.items()
    ]
    return fe.Problem(
        network={"file": network, "noise": 0.02, "inertia": 0, "edges": listed},
        observation=READINGS,
        data={"unmeasured": hidden},
    )


def truth_chances(log_marginals, truth):
    return np.exp([marginal[setting] for marginal, setting in zip(log_marginals, truth, strict=True)])


def timed(problem, data, *method, **options):
    began = time.perf_counter()
    return fe.infer(problem, data, *method, **options), time.perf_counter() - began


class Published(Once):
    """Ten series of 50 steps, until the chains agree."""

    params, param_names = (PUBLISHED,), ("network",)

    def setup(self, network, seed=0):
        if not (path := NETWORKS / f"{network}.bnet").exists():
            raise NotImplementedError(f"{path} is absent")
        self.problem = uncertain(fe.load_network(path), seed)
        self.data = fe.simulate(self.problem, steps=50, trajectories=10, seed=seed)

    def time_to_converge(self, network):
        assert fe.infer(self.problem, self.data).diagnostics["converged"]

    def peakmem_to_converge(self, network):
        fe.infer(self.problem, self.data)

    def track_mean_probability_of_the_truth(self, network):
        return float(
            truth_chances(fe.infer(self.problem, self.data).summary.log_marginals, self.problem.truth).mean()
        )


class OptimalExpert(Once):
    """The default call on the widest networks that can be solved: six unknown edges, and 100 steps."""

    params, param_names = (["spz_24", "worm_26"],), ("network",)

    def setup(self, network, seed=0):
        if not (path := NETWORKS / f"{network}.bnet").exists():
            raise NotImplementedError(f"{path} is absent")
        rng, published = np.random.default_rng(seed), fe.load_network(path)
        present = [
            (source, target) for target in published.rules for source in published.formula(target).names
        ]
        edges = [
            {"source": source, "target": target, "weight": 1, "unknown": True}
            for source, target in rng.choice(present, 6, replace=False).tolist()
        ]
        names = rng.choice(list(published.rules), 7, replace=False).tolist()
        told = fe.Problem(
            network={"file": published, "noise": 0.02, "inertia": 0, "edges": edges},
            observation=READINGS,
            actions={"none": {}} | {name: {"flip": [name], "cost": 0.2} for name in names[:3]},
            expert={"reward": dict.fromkeys(names[3:], 1), "confidence": 0.75, "discount": 0.95},
        )
        self.data = fe.simulate(told, steps=100, seed=seed)
        self.problem = told.replace(expert={"confidence": None})

    def time_infer(self, network):
        fe.infer(self.problem, self.data, engine="exact")


class SlowCases(Once):
    """Until the chains agree. The default is told neither the expert's horizon nor their confidence."""

    params, param_names = (["expert", "neighbours", "scattered"], [0, 1, 2, 3]), ("case", "seed")

    def setup(self, case, seed):
        if case == "expert":
            told = steered(100, seed, 3, False)
            self.data = fe.simulate(told, steps=25, trajectories=6, seed=seed, account="expert")
            self.problem = told.replace(expert={"horizon": None, "confidence": None})
            return
        scattered = uncertain(random_logic(50, seed), seed).replace(network={"inertia": 0})
        self.problem = scattered if case == "scattered" else hidden_neighbours(50, seed)
        self.data = fe.simulate(self.problem, steps=50, trajectories=10, seed=seed)

    def time_to_converge(self, case, seed):
        assert fe.infer(self.problem, self.data, engine="paths").diagnostics["converged"]


class Sweeps(Once):
    """The cost of a fixed number of sweeps, as the components or the rows grow tenfold."""

    params, param_names = ([(100, 2), (1000, 2), (100, 20)],), ("components and series",)

    def setup(self, shape):
        self.problem = uncertain(random_logic(shape[0])).replace(network={"inertia": 0})
        self.data = fe.simulate(self.problem, steps=50, trajectories=shape[1])

    def time_40_sweeps(self, shape):
        fe.infer(self.problem, self.data, engine="paths", iterations=40, chains=2, threads=1)


class EffectiveSamples(Once):
    """At 25 components, in a second of one core. It runs on earlier releases too."""

    params, param_names = (["20 edges", "every edge"],), ("unknown",)

    def setup(self, unknown, seed=0):
        if unknown == "20 edges":
            self.problem = truth = uncertain(random_logic(25, seed), seed)
        else:
            truth = random_network(25, seed)
            self.problem = truth.replace(network={"edges": [], "bias": {}, "unknown": "all"})
        self.problem = self.problem.replace(network={"inertia": 0})
        self.data = fe.simulate(truth, steps=50 if unknown == "20 edges" else 20, trajectories=10, seed=seed)

    def track_per_second(self, unknown):
        result, seconds = timed(self.problem, self.data, search="sample", iterations=800, threads=1)
        return result.diagnostics["effective_sample_size"] / seconds


EXPERIMENTERS = {  # components, horizon and account; the optimal expert needs a network that can be solved
    "look-ahead": (100, 3, "expert"),
    "noisy-look-ahead": (100, 3, "expert"),
    "optimal": (16, None, "expert"),
    "protocol": (100, 3, "protocol"),
}


def gains(experimenter, seed):
    """The truth's mean probability under `conventional` and by default, and the chance of an expert."""
    size, horizon, account = EXPERIMENTERS[experimenter]
    told = steered(size, seed, horizon, experimenter.startswith("noisy"))
    data = fe.simulate(told, steps=25, trajectories=6, seed=seed, account=account)
    problem = told.replace(expert={"horizon": None, "confidence": None})
    result = fe.infer(problem, data, engine="paths", iterations=300, chains=2)
    both = result.measured_log_marginals, result.summary.log_marginals
    means = (truth_chances(marginals, told.truth).mean() for marginals in both)
    return *means, result.summary.tables["accounts"][0]["probability"]


def main(which, seed=0, *names):
    if which == "published":
        for name in names or PUBLISHED:
            (case := Published()).setup(name, int(seed))
            result, seconds = timed(case.problem, case.data)
            chances = truth_chances(result.summary.log_marginals, case.problem.truth)
            print(name, f"{seconds:.1f} s, truth {chances.mean():.2f}, least {chances.min():.2f}", end=", ")
            print("converged" if result.diagnostics["converged"] else "NOT converged")
        return
    if which == "optimal-expert":
        for name in names or OptimalExpert.params[0]:
            (case := OptimalExpert()).setup(name, int(seed))
            print(name, f"{timed(case.problem, case.data, engine='exact')[1]:.1f} s", flush=True)
        return
    if which in SlowCases.params[0]:
        for each in range(int(seed), int(seed) + 8):
            (case := SlowCases()).setup(which, each)
            result, seconds = timed(case.problem, case.data, engine="paths")
            print(
                each, f"{seconds:.1f} s,", "converged" if result.diagnostics["converged"] else "NOT converged"
            )
        return
    rows = []
    for seed in range(8):
        rows.append(gains(which, seed))
        print("conventional {:.3f}, default {:.3f}, expert {:.2f}".format(*rows[-1]), flush=True)
    print("mean", np.mean(rows, 0).round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
