"""Whatever can act on a graded network's levels. Each has a value in every row, and is called a stream."""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.immutable import immutable
from fasteeinfer.models.network_tables import NetworkTables
from fasteeinfer.utils import Floats, Indices, Integers, Ints, Mask

FOUND_PUSH, OFFSET = "(unrecorded push)", "(offset)"

# The shapes of an effect: where in its source's range it is at half its size, and over what share it rises.
# They are nearly straight; saturating early, midway or late; a step at presence; in proportion to abundance;
# and switching sharply early, midway or late.
SHAPES = np.array(
    [
        [0.5, 1.0],
        [0.2, 0.45],
        [0.5, 0.35],
        [0.8, 0.45],
        [0.1, 0.04],
        [1.0, 0.25],
        [0.25, 0.17],
        [0.5, 0.14],
        [0.8, 0.17],
    ]
)
MIDWAY, ABUNDANCE, FIRST_SHARP = 2, 5, 6
INPUT_RANGE = 4.0  # in standard deviations: the most that an input moves a cause
STRAIGHT = 0.0, 1e-4, 1e4, 0.0  # a centre, steepness, height and offset that leave a value as it is


class Push(NamedTuple):
    """A stream that is set from outside, and acts in proportion to its value."""

    kind: Literal["bias", "action", "scale", "found", "course"]
    name: str
    action: int | None = None  # it acts only under this action, or this condition, if either is given
    condition: int | None = None
    targets: Ints | None = None  # None if they are inferred
    own: bool = False  # each trajectory has weights of its own for it
    knot: int | None = None  # a course acts around this one of the knots


@immutable
class Streams:
    """In order: the regulators' activities, hidden causes, inputs, and pushes. The first two are *hidden*."""

    components: int
    regulators: Indices
    causes: int
    inputs: Indices
    pushes: tuple[Push, ...]
    knots: Floats  # of the courses, in steps since the start

    @classmethod
    def of(cls, problem: NetworkTables, sources: Indices, causes: int = 0) -> "Streams":
        pushes = [Push("bias", OFFSET, own=True)]
        for index, action in enumerate(problem.actions):
            if action.push:
                targets, own = action.push.targets, action.push.per_trajectory
                pushes.append(Push("action", action.name, action=index, targets=targets, own=own))
            if unknown := tuple(target for target, factor in action.scale.items() if factor is None):
                pushes.append(Push("scale", action.name, action=index, targets=unknown))
        for index, (name, condition) in enumerate(problem.conditions.items()):
            if unknown := tuple(target for target, factor in condition.scale.items() if factor is None):
                pushes.append(Push("scale", name, condition=index, targets=unknown))
        regulators = np.setdiff1d(sources, problem.inputs).astype(np.intp)
        inputs = np.array(problem.inputs, np.intp)
        return cls(problem.n_components, regulators, causes, inputs, tuple(pushes), np.zeros(0))

    @property
    def hidden(self) -> int:
        return len(self.regulators) + self.causes

    @property
    def first_push(self) -> int:
        return self.hidden + len(self.inputs)

    def __len__(self) -> int:
        return self.first_push + len(self.pushes)

    @property
    def sources(self) -> Indices:
        """The components that have a stream."""
        return np.concatenate([self.regulators, self.inputs])

    @property
    def of_sources(self) -> Indices:
        return np.r_[: len(self.regulators), self.hidden : self.first_push]

    @property
    def of_causes(self) -> slice:
        return slice(len(self.regulators), self.hidden)

    @cached_property
    def of_component(self) -> NDArray[np.longlong]:
        """-1 for one that can regulate nothing."""
        streams = np.full(self.components, -1, np.longlong)
        streams[self.sources] = self.of_sources
        return streams

    @cached_property
    def own(self) -> Indices:
        """The streams for which each trajectory has weights of its own."""
        return self.first_push + np.flatnonzero([push.own for push in self.pushes])

    def push_values(self, actions: Integers, conditions: Integers, clock: Floats, window: Floats) -> Floats:
        """[push, case], in the gap that ends at `clock`. An unrecorded push acts within `window` [2,
        case]."""
        values = np.ones((len(self.pushes), len(clock)))
        place = np.interp(clock, self.knots, np.arange(len(self.knots))) if len(self.knots) else clock
        for row, push in zip(values, self.pushes, strict=True):
            if push.action is not None:
                row *= actions == push.action
            if push.condition is not None:
                row *= conditions == push.condition
            if push.knot is not None:
                row *= np.maximum(1 - np.abs(place - push.knot), 0)
            if push.kind == "found":
                row *= (window[0] + 1e-4 < clock) & (clock < window[1] + 1e-4)
        return values

    def treatments(self, is_off: Mask, inputs: Floats, pushes: Floats) -> Floats:
        """[component then input then push, case]: all that is done from outside, which may move the
        causes."""
        is_off = np.broadcast_to(is_off, (len(is_off), pushes.shape[1]))
        return np.vstack([is_off, INPUT_RANGE * sigmoid(inputs / INPUT_RANGE), pushes])

    def shapes(self, fitted: Floats) -> Floats:
        """[stream, shape, 4], from those of the sources."""
        shapes = np.tile(STRAIGHT, (len(self), len(SHAPES), 1))
        shapes[self.of_sources] = fitted
        return shapes


def sigmoid(z: Floats) -> Floats:
    """Within 0.03 of tanh, and level beyond 3."""
    z = np.clip(z, -3, 3)
    return z * (27 + z * z) / (27 + 9 * z * z)


def shapes_over(sample: Floats, low: float, high: float, log_unit: float | None) -> Floats:
    """[shape, centre or steepness or height or offset]. Each has mean 0 and sd 1 over the source's levels."""
    span = max(high - low, 1.0)
    centres = (low + high) / 2 + (SHAPES[:, 0] - 0.5) * span
    steepness = 1 / (SHAPES[:, 1] * span)
    if log_unit is not None:  # a logistic function of the logarithm, as in Michaelis and Menten's law
        steepness[ABUNDANCE] = max(log_unit / 2, 1 / span)
    seen = sigmoid((sample[:, None] - centres) * steepness)
    heights = 1 / np.maximum(seen.std(0), 0.1)
    return np.stack([centres, steepness, heights, heights * seen.mean(0)], 1)
