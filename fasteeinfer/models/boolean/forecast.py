"""Forecasts under many Boolean networks at once, by a fully adapted particle filter for each.

Given the state before a step's last update, the components and their readings are independent. So a
particle holds each component's chance of being on, and takes in a row's readings before it is tossed.
Particles are [block of networks, trajectory, particle, network in the block, component].
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

import fasteeinfer._walks as _walks
from fasteeinfer.core import NO_POLICY, Data
from fasteeinfer.utils import OVERWHELMING, Bytes, Floats, Int32s, Integers, descending, require_memory

from .dynamics import Interventions, disturbed
from .environment import NetworkEnvironment
from .rules import LANES

BLOCKS = 4
NETWORKS = BLOCKS * LANES
PATHS = 8  # drawn under each network
MOST_PARTICLES = 64
WORK = 1 << 27  # particles x networks x filtered cells: a few seconds

States = Bytes
Chances = NDArray[np.float32]


def draw_paths(
    networks: Sequence[NetworkEnvironment], data: Data, shown: Floats, afterwards: Floats, rng: Generator
) -> States:
    """[draw, row, component]. Readings are log-odds [row, component], and 0 where there are none.

    A row is drawn given its `shown` readings. Those of `afterwards` count only for the rows that follow.
    """
    lengths = data.lengths
    width = len(data.columns)
    steps = data.row_numbers - data.starts[data.owners]
    last_read = steps[shown.any(1) | afterwards.any(1)].max(initial=0)
    affordable = WORK // (NETWORKS * PATHS * width * np.count_nonzero(steps <= last_read))
    particles = PATHS * int(np.clip(affordable, 1, MOST_PARTICLES // PATHS)) if last_read else PATHS
    require_memory(40.0 * NETWORKS * PATHS * data.values.size, f"Forecasting {len(data):,} steps at once")

    order = descending(lengths)  # so that those still running come first
    dynamics = _Dynamics(networks, data, data.starts[order])
    shape = BLOCKS, len(order), particles, LANES, width
    chances = np.broadcast_to(dynamics.initial[:, None, None], shape)
    paths = np.empty((BLOCKS, PATHS, LANES, len(data), width), np.uint8)
    for step in range(lengths.max()):
        rows = data.starts[order[: chances.shape[1]]] + step
        chances = _condition(chances, shown[rows], rng)
        states = _toss(chances[:, :, :: chances.shape[2] // PATHS], rng)
        paths[:, :, :, rows] = np.moveaxis(states, 1, 3)
        if afterwards[rows].any() or (step < last_read and particles > PATHS):
            states = _toss(_condition(chances, afterwards[rows], rng), rng)
        if running := np.count_nonzero(lengths > step + 1):
            chances = dynamics.step(states[:, :running], data.actions[rows[:running]], rng)
    return paths.reshape(-1, len(data), width)


class _Dynamics:
    def __init__(self, networks: Sequence[NetworkEnvironment], data: Data, firsts: Integers) -> None:
        """For the trajectories that start in these rows."""
        slowest = max(networks, key=lambda network: network.timing[::-1])
        problem = slowest.problem  # its drivers last through any number of updates
        self._drivers = problem.drivers
        self._updates = slowest.timing.substeps
        settings = np.vstack([network.settings for network in networks])
        self._rules = [_walks.Rules(problem.rule_arrays, block) for block in np.split(settings, BLOCKS)]
        self._flips = _by_network([network.flips for network in networks])
        self._inertia = _by_network([network.timing.inertia for network in networks])
        self._substeps = _by_network([network.timing.substeps for network in networks])
        done = Interventions(problem, data)
        self._effects = done.effects[done.design[firsts]]
        self.initial = done.initial[done.design[firsts]].astype(np.float32)

    def step(self, states: States, actions: Int32s, rng: Generator) -> Chances:
        for update in range(1, self._updates):
            inertia = np.where(update < self._substeps, self._inertia, 1)
            states = _toss(self._updated(states, inertia), rng)
        chances = self._updated(states, self._inertia)
        chances[..., self._drivers] = 0
        taken = actions[:, None, None]
        if (actions < 0).any():  # nobody wrote it down
            taken = np.where(taken < 0, rng.integers(self._effects.shape[1], size=states.shape[:-1]), taken)
        effects = self._effects[np.arange(len(actions))[:, None, None], taken]
        return disturbed(chances, self._flips, effects)

    def _updated(self, states: States, inertia: Chances) -> Chances:
        """After one update with no noise and no action."""
        width = states.shape[-1]
        runs = states[0].size // width
        walks = np.stack([states, states], -2)
        zeros = np.zeros((runs, 1, width), np.uint8)
        idle = np.zeros((runs, 1), np.int32)
        for rules, block in zip(self._rules, walks.reshape(-1, runs, 2, width), strict=True):
            quiet = zeros[0], zeros[0, 0], zeros, zeros[:, None], *NO_POLICY, np.zeros((runs, 1))
            _walks.walk_network(rules, *quiet, idle, block)
        return inertia * states + (1 - inertia) * walks[..., 1, :]


def _by_network(values: Sequence[Any]) -> Chances:
    return np.array(values, np.float32).reshape(BLOCKS, 1, 1, LANES, -1)


def _condition(chances: Chances, log_odds: Floats, rng: Generator) -> Chances:
    """Takes in readings [trajectory, component], and resamples each network's particles systematically."""
    if not log_odds.any():
        return chances
    odds = np.exp(log_odds.clip(-OVERWHELMING, OVERWHELMING), dtype=np.float32)[:, None, None]
    on = chances * odds
    likelihoods = 1 - chances + on
    log_weights = np.einsum("btplc->btlp", np.log(likelihoods))
    sums = np.exp(log_weights - log_weights.max(-1, keepdims=True)).cumsum(-1, float)
    count = sums.shape[-1]
    ends = (sums / sums[..., -1:] * count + rng.random(sums[..., :1].shape)).astype(int)
    parents = np.arange(ends.size).repeat(np.diff(ends, prepend=0).ravel())
    posterior = (on / likelihoods).swapaxes(2, 3)
    return posterior.reshape(ends.size, -1)[parents].reshape(posterior.shape).swapaxes(2, 3)


def _toss(chances: Chances, rng: Generator) -> States:
    return np.less(rng.random(chances.shape, np.float32), chances, order="C").view(np.uint8)
