"""How a graded network's levels move, once every parameter has a value.

Each level relaxes towards a resting level, which its *drive* sets: a bias, pushes, and its regulators'
bounded effects. A regulator acts through its *activity*, such as its protein, which follows its level with a
lag and noise of its own. The drive is a mean over the two ends of a gap, and leans to the later one as the
gap grows. So a step is solved for, and an endless one gives a steady state.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

import fasteeinfer._graded as _graded
from fasteeinfer.core.immutable import immutable
from fasteeinfer.utils import Floats, Integers, Mask

from .interventions import FREE, OFF, Interventions, Landmarks
from .streams import Streams

KEPT, PROCESS_NOISE, READING_NOISE, SETTLED_NOISE, TIE = range(5)
PROMPTNESS = TIE


class State(NamedTuple):
    """Views of one array [part, trajectory]."""

    levels: Floats
    hidden: Floats  # the activities, then the causes
    own: Floats  # [stream in `Streams.own`, component, trajectory]: the trajectory's own weights
    clock: Floats  # steps since the start
    window: Floats  # when an unrecorded push begins and ends

    @classmethod
    def of(cls, array: Floats, streams: Streams) -> "State":
        count = streams.components
        levels, hidden, own, times = np.split(array, [count, count + streams.hidden, -3])
        return cls(levels, hidden, own.reshape(len(own) // count, *levels.shape), times[0], times[1:])

    @staticmethod
    def width(streams: Streams) -> int:
        return streams.components * (1 + len(streams.own)) + streams.hidden + 3


class Step(NamedTuple):
    """What is done to some trajectories in one gap. The last axes are [trajectory], or 1 for all alike."""

    done: Interventions
    actions: Integers  # -1 for none
    conditions: Integers  # likewise
    gaps: Floats  # in steps; infinite for a steady state


@immutable
class LevelDynamics:
    """Each level, and then each hidden stream, has five *kinetics*.

    They are the logit of the share that is kept a step, and the log variances of its process noise, reading
    noise and noise at a steady state. The fifth is an activity's tie to its level, or a level's promptness:
    from 1 up it responds within the gap, and from 0 down only to how its regulators were as the gap began.
    """

    streams: Streams
    landmarks: Landmarks
    shapes: Floats  # [stream, shape, 4]
    weights: Floats  # [target, stream]: the move of the resting level, per unit of the effect
    shape_of: Integers  # [target, stream]
    cause_weights: Floats  # [cause, row of `Streams.treatments`]
    kinetics: Floats
    seen_none: Floats  # [component]: the activity of what is off or inhibited
    degrees_of_freedom: float  # of a level's process noise

    def _regulation(self, first: int, end: int) -> _graded.Regulation:
        targets, streams = np.nonzero(self.weights[:, first:end])
        shapes = self.shapes[first + streams, self.shape_of[targets, first + streams]]
        first_edge = np.searchsorted(targets, np.arange(len(self.weights) + 1)).astype(np.longlong)
        activities = np.where(self.streams.of_component < self.streams.hidden, self.streams.of_component, -1)
        weights = self.weights[targets, first + streams].astype(np.float64)
        return _graded.Regulation(first_edge, streams.astype(np.longlong), weights, shapes, activities)

    @cached_property
    def _within(self) -> _graded.Regulation:
        return self._regulation(0, self.streams.hidden)

    @cached_property
    def _from_outside(self) -> _graded.Regulation:
        return self._regulation(self.streams.hidden, len(self.streams))

    def upstream(self, components: Integers) -> Mask:
        """[component]: these, and every one that can affect them."""
        found = np.isin(np.arange(len(self.weights)), components)
        count = 0
        while count < found.sum():
            count = found.sum()
            found[self.streams.sources] |= self.weights[found][:, self.streams.of_sources].any(0)
        return found

    def shocks(self, count: int, rng: Generator) -> Floats:
        """[level then hidden stream, trajectory], in units of the noise's scale."""
        heavy = rng.standard_t(self.degrees_of_freedom, (len(self.weights), count))
        return np.vstack([heavy, rng.standard_normal((self.streams.hidden, count))])

    def _outside(self, state: State, step: Step) -> tuple[Floats, Floats]:
        """The values of the streams that are set from outside, and the level to which they take each
        cause."""
        streams = self.streams
        self.landmarks.set_inputs(state.levels, step.done)
        is_inhibited = step.done.inhibited[streams.inputs]
        inputs = np.where(is_inhibited, self.seen_none[streams.inputs, None], state.levels[streams.inputs])
        pushes = streams.push_values(step.actions, step.conditions, state.clock, state.window)
        treatments = streams.treatments(step.done.seen == OFF, inputs, pushes)
        return np.vstack([inputs, pushes]), self.cause_weights @ treatments

    def begin(self, state: State, step: Step) -> None:
        """Puts a trajectory's start, whose causes are at their departures from the usual, under its
        condition."""
        regulators, done = self.streams.regulators, step.done
        np.copyto(state.levels, self.landmarks.resting_terms(done)[1], where=done.hold != FREE)
        np.copyto(
            state.hidden[: len(regulators)], self._held_activities(done), where=done.seen[regulators] > 0
        )
        state.hidden[len(regulators) :] += self._outside(state, step)[1]

    def _held_activities(self, done: Interventions) -> Floats:
        held_at = np.where(done.seen == OFF, self.seen_none[:, None], self.landmarks.high[:, None])
        return held_at[self.streams.regulators]

    def step(self, states: Floats, step: Step, shocks: Floats | None) -> Floats:
        """States [part, trajectory] after the gap. With no shocks, it is what an expert expects: no noise,
        and regulators that keep their activity throughout the step."""
        streams, done = self.streams, step.done
        count, regulators = streams.components, streams.regulators
        moved = np.array(states, order="C")
        now = State.of(moved, streams)
        now.clock[:] += np.where(np.isinf(step.gaps), 0, step.gaps)
        kept, late, noise = transitions(self.kinetics, step.gaps)
        noise = np.zeros(kept.shape) if shocks is None else noise * shocks
        late = 0 * late[:count] if shocks is None else late[:count]

        outside, cause_levels = self._outside(now, step)
        drive = self._from_outside.drives(outside)
        drive += np.einsum("sct,st->ct", now.own, outside[streams.own - streams.hidden])
        drive += (1 - late) * self._within.drives(now.hidden)
        multiplier, shift = self.landmarks.resting_terms(done)
        is_free = (done.hold == FREE) & ~self.landmarks.scale.is_input[:, None]
        lost = np.where(is_free, 1 - kept[:count], 1)
        constant = (1 - lost) * now.levels + lost * (multiplier * drive + shift) + is_free * noise[:count]
        constant[streams.inputs] = now.levels[streams.inputs]
        floor = self.landmarks.floor[:, None]
        ceiling = self.landmarks.ceiling[:, None]

        followed = kept[count:] * now.hidden + noise[count:]
        tie = (1 - kept[count:]) * self.kinetics[count:, TIE, None] + np.zeros(followed.shape)
        is_held = done.seen[regulators] != FREE
        np.copyto(followed[: len(regulators)], self._held_activities(done), where=is_held)
        tie[: len(regulators)] *= ~is_held
        now.hidden[len(regulators) :] = followed[len(regulators) :] + tie[len(regulators) :] * cause_levels

        terms = np.empty((4, *constant.shape))
        terms[0] = constant
        terms[1] = is_free * lost * multiplier * late
        terms[2] = np.where(is_free, np.minimum(multiplier * floor + shift, floor), -np.inf)
        terms[3] = np.where(is_free, np.maximum(multiplier * ceiling + shift, ceiling), np.inf)
        self._within.solve(now.levels, now.hidden, terms, (followed, tie))
        return moved


def transitions(kinetics: Floats, gaps: Floats) -> tuple[Floats, Floats, Floats]:
    """[level or hidden stream, gap]: the share that is kept, the drive's late share, and the noise's
    scale."""
    rates = np.logaddexp(0, -kinetics[:, KEPT, None])
    lost = -np.expm1(-rates * gaps)
    moving = np.exp(kinetics[:, PROCESS_NOISE, None]) * lost * (2 - lost) / -np.expm1(-2 * rates)
    variance = np.where(np.isinf(gaps), np.exp(kinetics[:, SETTLED_NOISE, None]), moving)
    late = (1 / lost - 1 / (rates * gaps)) * kinetics[:, PROMPTNESS, None].clip(0, 1)
    return 1 - lost, np.where(np.isinf(gaps), 1, late), np.sqrt(variance)
