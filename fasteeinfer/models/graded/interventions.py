"""What actions and conditions do to a graded network's levels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fasteeinfer.core import Condition
from fasteeinfer.core.immutable import immutable
from fasteeinfer.models.boolean.experiment import Action
from fasteeinfer.utils import Bytes, Floats, Integers, Mask

from .scale import Scale

FREE, OFF, ON = range(3)


class Interventions(NamedTuple):
    """Each array is [component, case]."""

    hold: Bytes
    inhibited: Mask
    factor: Floats  # of its production; 1 if that is to be inferred
    dose: Floats  # of an input, in the readings' units; NaN if it is left as it is

    @classmethod
    def of(cls, designs: Sequence[Action | Condition], components: int) -> "Interventions":
        """The last case does nothing."""
        shape = components, len(designs) + 1
        found = cls(np.zeros(shape, np.uint8), np.zeros(shape, bool), np.ones(shape), np.full(shape, np.nan))
        for case, design in enumerate(designs):
            found.hold[list(design.holds), case] = [ON if on else OFF for on in design.holds.values()]
            found.inhibited[list(design.inhibit), case] = True
            found.factor[list(design.scale), case] = [factor or 1 for factor in design.scale.values()]
            found.dose[list(design.inputs), case] = list(design.inputs.values())
        return found

    def take(self, cases: Integers | list[int]) -> "Interventions":
        return Interventions._make(each[:, cases] for each in self)

    def over(self, other: "Interventions") -> "Interventions":
        """Both at once. Where they conflict, these win."""
        is_set = (self.hold != FREE) | ~np.isnan(self.dose)
        return Interventions(
            np.where(is_set, self.hold, other.hold),
            self.inhibited | other.inhibited,
            self.factor * other.factor,
            np.where(is_set, self.dose, other.dose),
        )

    @property
    def seen(self) -> Bytes:
        """How each activity is held."""
        return np.where(self.inhibited, np.uint8(OFF), self.hold)

    @property
    def disturbed(self) -> Mask:
        return (self.seen != FREE) | (self.factor != 1)

    def doses(self, on: Floats) -> Floats:
        """With `off` as 0, and `on` as these [component]."""
        return np.where(self.hold == FREE, self.dose, (self.hold == ON) * on[:, None])


@immutable
class Landmarks:
    """Levels that mean something, by component."""

    scale: Scale
    none: Floats  # of what is absent
    middle: Floats  # above which a reward takes it to be on
    high: Floats  # of what is held on
    floor: Floats  # a simulated level stays within these two
    ceiling: Floats
    has_zero: bool  # whether what is absent reads 0

    def resting_terms(self, done: Interventions) -> tuple[Floats, Floats]:
        """[component, case]: the resting level is the first times the drive, plus the second."""
        if self.scale.power == 0:
            multiplier = np.ones(done.factor.shape)
            shift = np.log(done.factor) / self.scale.unit[:, None]
        else:
            multiplier = done.factor**self.scale.power
            shift = (1 - multiplier) * self.none[:, None]
        return np.where(done.hold == FREE, multiplier, 0), self.under_holds(shift, done.hold)

    def under_holds(self, levels: Floats, holds: Bytes) -> Floats:
        """Both are [component, case]."""
        held_at = np.where(holds == OFF, self.none[:, None], self.high[:, None])
        return np.where(holds == FREE, levels, held_at)

    def set_inputs(self, levels: Floats, done: Interventions) -> None:
        """In levels [component, case]."""
        if self.scale.is_input.any():
            doses = self.scale.input_levels(done.doses(self.scale.values(self.high)).T).T
            np.copyto(levels, doses, where=self.scale.is_input[:, None] & ~np.isnan(doses))

    def values(self, levels: Floats) -> Floats:
        """Of levels [..., component]. Only `off` takes a logarithm down to `none`."""
        values = self.scale.values(levels)
        above = np.abs(levels - self.none) if self.scale.power == 0 else levels - self.none
        return np.where(self.has_zero & (above <= 1e-4) & ~self.scale.is_input, 0, values)
