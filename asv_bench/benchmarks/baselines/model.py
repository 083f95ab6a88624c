"""A threshold network's problem and one trajectory, as the arrays that both baselines start from.

This folder has no `__init__.py`, or asv would import it, and with it JAX, for every benchmark.
"""

import itertools
from functools import reduce

import numpy as np

TIE = 1e-6  # of the reward's range: actions this close to the best share the expert's confidence


class Model:
    """From a problem's tables. The expert is epsilon-greedy, and the readings are Gaussian and complete."""

    def __init__(self, tables, data):
        network, expert, names = tables["network"], tables["expert"], tables["network"]["components"]
        self.size, self.noise, self.observation = len(names), network["noise"], tables["observation"]
        self.confidence, self.discount = expert["confidence"], expert["discount"]
        self.bias = np.array([network["bias"].get(name, 0) for name in names])
        self.weights = _weights(network["edges"], names)

        place = {name: 1 << shift for shift, name in enumerate(reversed(names))}
        actions = tables["actions"].values()
        self.flips = np.array([sum(place[name] for name in a.get("flip", [])) for a in actions], np.int32)
        self.costs = np.array([action.get("cost", 0.0) for action in actions])
        self.reward = by_state(np.array([expert["reward"].get(name, 0) for name in names], float))
        self.tie = TIE * (np.ptp(self.reward) + np.ptp(self.costs))
        self.actions, self.readings = data.actions[:-1], data.values[1:]

    def successors(self, candidates):
        """[candidate, state]: equation (35) without its noise."""
        following = np.zeros((len(candidates), 1 << self.size), np.int32)
        for target, bias in enumerate(self.bias.tolist()):
            following <<= 1
            following |= by_state(self.weights[candidates, target]) > -bias
        return following

    def log_densities(self):
        """[step, component, off or on]."""
        baseline, shift, sd = (self.observation[key] for key in ("baseline", "shift", "sd"))
        errors = (self.readings[..., None] - [baseline, baseline + shift]) / sd
        return -(errors**2 + np.log(2 * np.pi * sd**2)) / 2

    def noise_matrix(self, components):
        single = [[1 - self.noise, self.noise], [self.noise, 1 - self.noise]]
        return reduce(np.kron, [np.array(single)] * components)


def by_state(amounts):
    """[..., state] from [..., component]: the sum of the amounts of the components that are on."""
    sums = np.zeros_like(amounts[..., :1])
    for component in reversed(range(amounts.shape[-1])):
        sums = np.concatenate([sums, sums + amounts[..., component, None]], axis=-1)
    return sums


def _weights(edges, names):
    """[candidate, target, source]."""
    choices = [(-1, 0, 1) if edge.get("unknown") else (edge["weight"],) for edge in edges]
    values = np.array(list(itertools.product(*choices)))
    targets, sources = ([names.index(edge[end]) for edge in edges] for end in ("target", "source"))
    weights = np.zeros((len(values), len(names), len(names)), np.int8)
    weights[:, targets, sources] = values
    return weights
