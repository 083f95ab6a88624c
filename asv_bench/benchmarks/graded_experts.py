"""What the actions add on graded networks. Run as a module, it prints the manual's figures."""

import sys
import time
from typing import NamedTuple

import numpy as np

import fasteeinfer as fe

from .large_networks import READINGS, truth_chances
from .sampling import Once


class Shape(NamedTuple):
    components: int
    rewarded: int
    real: int  # edges that are unknown; there are as many decoys
    sd: float = 15
    direct: bool = (
        False  # the unknown edges all end at rewarded components, and an action reaches each of those
    )


SIZES = {
    "small": Shape(8, 2, 4),
    "large": Shape(100, 5, 10),
    "large-precise": Shape(100, 5, 10, sd=5),
    "large-direct": Shape(100, 5, 10, direct=True),
}


def steered(size, seed):
    """Each component has two regulators, and an expert can hold regulators of the rewarded ones on or off.

    The unknown edges, half of them decoys, lie upstream of the reward. A quarter of the components are
    unmeasured, the rewarded ones among them.
    """
    (count, goals, real, sd, direct), rng = SIZES[size], np.random.default_rng(seed)
    names = [f"g{index}" for index in rng.permutation(count)]
    rewarded, hidden = names[:goals], names[: count // 4]
    weights = {
        (str(source), target): rng.choice([-1, 1]) * rng.uniform(0.7, 1.3)
        for target in names
        for source in rng.choice([name for name in names if name != target], 2, replace=False)
    }
    regulators = list(dict.fromkeys(s for s, t in weights if t in rewarded and s not in rewarded))
    upstream = [(s, t) for t in rewarded + ([] if direct else regulators) for s in names if s != t]
    unknown = [
        edges[index]
        for edges in ([e for e in upstream if e in weights], [e for e in upstream if e not in weights])
        for index in rng.choice(len(edges), real, replace=False)
    ]
    edges = [
        {"source": s, "target": t, "weight": float(weights.get((s, t), 0)), "unknown": (s, t) in unknown}
        for s, t in dict.fromkeys([*weights, *unknown])
    ]
    holds = {
        f"{name} {way}": {way: [name], "cost": 0.1}
        for name in regulators[::2][: goals if direct else 3]
        for way in ("on", "off")
    }
    return fe.Problem(
        network={"components": sorted(names), "dynamics": "graded", "edges": edges},
        observation=READINGS | {"sd": sd},
        data={"unmeasured": hidden},
        actions={"none": {}} | holds,
        expert={"reward": dict.fromkeys(rewarded, 1), "horizon": 3, "confidence": 0.9},
    )


def thermostat(problem):
    """Holds a component off when it last read high, and on when it read low."""
    watched = [problem.components.index(name.split()[0]) for name in problem.action_names[1::2]]

    def rule(history):
        for place, component in enumerate(watched):
            if abs(departure := history.values[-1, component] - 35) > 10:
                return 1 + 2 * place + int(departure > 0)
        return 0

    return {"account": rule}


def rota(problem):
    """Each action in turn, with two steps of rest after it."""
    return {"protocol": [each for name in problem.action_names[1:] for each in (name, "none", "none")]}


EXPERIMENTERS = {"look-ahead": lambda problem: {}, "rota": rota, "thermostat": thermostat} | {
    name: lambda problem, name=name: {"protocol": name}
    for name in ("coin", "periodic", "one-off", "block", "habit", "reaction")
}


def experiment(size, experimenter, seed):
    """The problem is told neither the horizon nor the confidence."""
    told = steered(size, seed)
    data = fe.simulate(told, steps=25, trajectories=6, seed=seed, **EXPERIMENTERS[experimenter](told))
    return told.replace(expert={"horizon": None, "confidence": None}), data


class Outcome(NamedTuple):
    conventional: float  # the mean probability of the unknown edges' true values
    default: float
    real_conventional: float  # the same without the decoys
    real_default: float
    expert: float  # this and the rest are of the default run
    seconds: float  # of one core
    converged: float


def gains(size, experimenter, seed):
    problem, data = experiment(size, experimenter, seed)
    began = time.process_time()
    result = fe.infer(problem, data, threads=1)
    seconds = time.process_time() - began
    both = result.measured_log_marginals, result.summary.log_marginals
    chances = np.array([truth_chances(marginals, problem.truth) for marginals in both])
    real = chances[:, problem.edges.stated[problem.edges.places] != 0]
    expert = result.summary.tables["accounts"][0]["probability"]
    return Outcome(*chances.mean(1), *real.mean(1), expert, seconds, result.diagnostics["converged"])


class Gains(Once):
    params, param_names = (list(SIZES), list(EXPERIMENTERS)), ("size", "experimenter")

    def track_gain_over_conventional(self, size, experimenter):
        outcome = gains(size, experimenter, 0)
        return float(outcome.default - outcome.conventional)


def main(size, networks, *experimenters):
    line = ", ".join(f"{name} {{:.3f}}" for name in Outcome._fields)
    for experimenter in experimenters or EXPERIMENTERS:
        rows = []
        for seed in range(int(networks)):
            rows.append(gains(size, experimenter, seed))
            print(experimenter, seed, line.format(*rows[-1]), flush=True)
        print(experimenter, "mean", line.format(*np.mean(rows, 0)))


if __name__ == "__main__":
    main(*sys.argv[1:])
