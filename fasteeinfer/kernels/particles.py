"""A particle filter and smoother for one Boolean network. A step's cost does not grow with the states.

A step's last update, its noise and its readings are summed over exactly, so only the earlier updates and the
choice among the states that remain likely are left to chance.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.kernels.filter import ACTION, DESIGN, UNRECORDED
from fasteeinfer.kernels.lanes import at
from fasteeinfer.kernels.launch import Kernel, inner
from fasteeinfer.utils.logspace import Floats, Int32s

TRIAL = np.dtype([("inertia", np.float64), ("substeps", np.int64), ("noise", np.float64)])
IN_TURN = 0  # as `substeps`, with an inertia of 1: each component updates once, in a random order
FLOOR = 1e-30  # of a particle's weight, so that the filter recovers when all of them are ruled out
LAG = (
    8  # a step is smoothed by this many later ones, or up to twice as many; beyond, particles share ancestors
)
# A component's table has four entries for each of these, by its own value and then its rule's.
LIKELIHOOD, CHANCE_ON, SCORE_OFF, SCORE_ON, TABLE = range(0, 20, 4)
POINTS, OLD, DESCENDANTS, EARLIER, WORK = range(5)


class Network(NamedTuple):
    successors: Int32s  # [state]
    # [design, action, component, rule's value, next value], at no noise. The last action is unrecorded.
    moves: Floats
    slopes: Floats  # what `moves` gain with each unit of noise
    steps: Int32s  # `Steps.table`
    evidence: Floats  # [step, component, value]


class Particles(NamedTuple):
    states: Int32s  # [trial, particle]
    dice: NDArray[np.float32]  # uniform; each draw for all the particles is a slice of it
    work: Int32s  # [WORK, particle + 1]
    weights: NDArray[np.float32]  # [particle]
    table: NDArray[np.float32]  # [component, TABLE]
    # Of the latest steps, as [step modulo 2 LAG, particle]:
    drawn: Int32s
    parents: Int32s
    scores: NDArray[np.float32]  # the derivative in the noise of the log-probability of the particle's step


class Found(NamedTuple):
    """Added to. The last two are for the last trial, and have no steps if it is not to be smoothed."""

    log_likelihood: Floats  # [trial]
    on: Floats  # [step, component]
    scores: Floats  # [step]


@inner
def _dice(particles: Particles, draw: int) -> Any:
    """The same for every trial, so that chance largely cancels from their differences."""
    mixed = draw * 0x2545F4914F6CDD1D
    mixed = (mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D
    return at(particles.dice, (mixed >> 40) & (len(particles.dice) // 2 - 1))


@inner
def _tabulate(network: Network, trial: Any, row: int, smooths: bool, table: Any) -> None:
    actions, components = network.moves.shape[1:3]
    action = actions - 1 if network.steps[row, ACTION] == UNRECORDED else network.steps[row, ACTION]
    first = (network.steps[row, DESIGN] * actions + action) * components
    inertia = trial.inertia
    for component in range(components):
        move = at(network.moves, 4 * (first + component))
        slope = at(network.slopes, 4 * (first + component))
        reading = at(network.evidence, 2 * (row * components + component))
        out = at(table, TABLE * component)
        for pair in range(4):
            own = (pair & 2) + 1
            ruled = 2 * (pair & 1) + 1
            gain = slope[ruled] + inertia * (slope[own] - slope[ruled])
            on = move[ruled] + inertia * (move[own] - move[ruled]) + trial.noise * gain
            likelihood = (1 - on) * reading[0] + on * reading[1] + FLOOR
            out[LIKELIHOOD + pair] = likelihood
            out[CHANCE_ON + pair] = on * reading[1] / likelihood
            if smooths:
                out[SCORE_OFF + pair] = -gain / (1 - on + FLOOR)
                out[SCORE_ON + pair] = gain / (on + FLOOR)


@inner
def _apply_rules(network: Network, count: int, states: Any, points: Any) -> None:
    for particle in range(count):
        points[particle] = network.successors[np.uint32(states[particle])]


@inner
def _early_update(network: Network, particles: Particles, states: Any, inertia: float, draw: int) -> None:
    count = len(particles.weights)
    points = at(particles.work, 0)
    chance = np.float32(inertia)
    _apply_rules(network, count, states, points)
    for component in range(network.evidence.shape[1] if inertia else 0):
        dice = _dice(particles, draw + component)
        bit = np.int32(1 << component)
        for particle in range(count):
            points[particle] ^= (points[particle] ^ states[particle]) & (
                bit if dice[particle] < chance else 0
            )
    for particle in range(count):
        states[particle] = points[particle]


@inner
def _update_in_turn(network: Network, particles: Particles, states: Any, draw: int) -> None:
    components = network.evidence.shape[1]
    waiting = at(particles.work, 0)
    for particle in range(len(particles.weights)):
        waiting[particle] = (1 << components) - 1
    for turn in range(components):
        dice = _dice(particles, draw + turn)
        for particle in range(len(particles.weights)):
            others = waiting[particle]
            for _ in range(int(dice[particle] * (components - turn))):
                others &= others - 1
            bit = others & -others
            waiting[particle] ^= bit
            states[particle] ^= (network.successors[np.uint32(states[particle])] ^ states[particle]) & bit


@inner
def _look_up(count: int, entries: Any, bit: int, states: Any, points: Any, out: Any) -> None:
    """Multiplies by each particle's entry."""
    a = entries[0]
    b = entries[1]
    c = entries[2]
    d = entries[3]
    mask = np.int32(bit)
    for particle in range(count):
        ruled = np.int32(points[particle] & mask)
        out[particle] *= (d if ruled else c) if np.int32(states[particle] & mask) else (b if ruled else a)


@inner
def _resample(count: int, weights: Any, die: float, parents: Any) -> float:
    """Systematically. Returns the mean weight."""
    total = 0.0
    for particle in range(count):
        total += weights[particle] + FLOOR
        parents[particle] = 0
    scale = count / total
    reached = die
    for particle in range(count):  # a particle with no offspring is overwritten by the next
        if reached < count:
            parents[int(reached)] = particle
        reached += (weights[particle] + FLOOR) * scale
    for particle in range(1, count):
        parents[particle] = max(parents[particle - 1], parents[particle])
    return total / count


@inner
def _draw(
    count: int, table: Any, bit: int, dice: Any, old: Any, points: Any, states: Any, scores: Any
) -> None:
    """One component's next value."""
    a, b, c, d = table[CHANCE_ON], table[CHANCE_ON + 1], table[CHANCE_ON + 2], table[CHANCE_ON + 3]
    e, f, g, h = table[SCORE_OFF], table[SCORE_OFF + 1], table[SCORE_OFF + 2], table[SCORE_OFF + 3]
    i, j, k, m = table[SCORE_ON], table[SCORE_ON + 1], table[SCORE_ON + 2], table[SCORE_ON + 3]
    mask = np.int32(bit)
    for particle in range(count):
        own = np.int32(old[particle] & mask) != 0
        ruled = np.int32(points[particle] & mask) != 0
        is_on = dice[particle] < ((d if ruled else c) if own else (b if ruled else a))
        if_off = (h if ruled else g) if own else (f if ruled else e)
        if_on = (m if ruled else k) if own else (j if ruled else i)
        states[particle] |= mask if is_on else np.int32(0)
        scores[particle] += if_on if is_on else if_off


@inner
def _take_step(
    network: Network, particles: Particles, trial: Any, states: Any, row: int, smooths: bool
) -> float:
    """Returns the step's likelihood."""
    count = len(particles.weights)
    components = network.evidence.shape[1]
    draw = row << 12
    points = at(particles.work, POINTS * (count + 1))
    old = at(particles.work, OLD * (count + 1))
    table = at(particles.table, 0)
    weights = at(particles.weights, 0)
    latest = row % (2 * LAG) * count
    parents = at(particles.parents, latest)
    scores = at(particles.scores, latest)
    if trial.substeps == IN_TURN:
        _update_in_turn(network, particles, states, draw + 64)
    for update in range(1, trial.substeps):
        _early_update(network, particles, states, trial.inertia, draw + 64 * update)
    _tabulate(network, trial, row, smooths, table)
    _apply_rules(network, count, states, points)
    for particle in range(count):
        weights[particle] = 1
    for component in range(components):
        _look_up(
            count, at(table, TABLE * component), 1 << (components - 1 - component), states, points, weights
        )
    likelihood = _resample(count, weights, _dice(particles, draw + 63)[0], parents)
    for particle in range(count):
        old[particle] = states[parents[particle]]
    _apply_rules(network, count, old, points)
    for particle in range(count):
        states[particle] = 0
        scores[particle] = 0
    for component in range(components):
        bit = 1 << (components - 1 - component)
        dice = _dice(particles, draw + component)
        _draw(count, at(table, TABLE * component), bit, dice, old, points, states, scores)
    for particle in range(count if smooths else 0):
        at(particles.drawn, latest)[particle] = states[particle]
    return likelihood


@inner
def _smooth(particles: Particles, now: int, first: int, last: int, found: Found) -> None:
    """Steps `first` to `last`, from the ancestors of the particles that there are `now`."""
    count = len(particles.weights)
    components = found.on.shape[1]
    later = at(particles.work, DESCENDANTS * (count + 1))
    earlier = at(particles.work, EARLIER * (count + 1))
    for particle in range(count):
        later[particle] = 1
    for row in range(now, first - 1, -1):
        start = row % (2 * LAG) * count
        drawn = at(particles.drawn, start)
        parents = at(particles.parents, start)
        scores = at(particles.scores, start)
        for component in range(components if row < last else 0):
            on = np.int32(0)
            mask = np.int32(1 << (components - 1 - component))
            for particle in range(count):
                on = np.int32(on + (later[particle] if np.int32(drawn[particle] & mask) else np.int32(0)))
            found.on[row, component] = on / count
        score = 0.0
        for particle in range(count):
            earlier[particle] = 0
        for particle in range(count):
            score += later[particle] * scores[particle]
            earlier[parents[particle]] += later[particle]
        found.scores[row] = score / count
        later, earlier = earlier, later


@Kernel
def race_trials(
    network: Network,
    trials: NDArray[np.void],
    particles: Particles,
    margin: float,
    found: Found,
) -> None:
    """Filters under each trial's timing and noise. One that falls `margin` behind the first gets -inf."""
    totals = found.log_likelihood
    rows = len(network.steps)
    smooths = len(found.on) > 0
    settled = 0
    for row in range(rows):
        for index in range(len(trials)):
            if totals[index] < totals[0] - margin:
                totals[index] = -math.inf
                continue
            states = at(particles.states, index * len(particles.weights))
            totals[index] += math.log(_take_step(network, particles, trials[index], states, row, smooths))
        if smooths and (row + 1 == rows or row + 1 - settled == 2 * LAG):
            _smooth(particles, row, settled, rows if row + 1 == rows else settled + LAG, found)
            settled += LAG
