"""What pushes the components from outside: the bias, actions of unknown effect, and what nobody recorded."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.data import UNRECORDED, Data
from fasteeinfer.models.graded.model import GradedModel
from fasteeinfer.utils.logspace import Floats

FOUND_PUSH, OFFSET = "(unrecorded push)", "(offset)"


class OutsideInput(NamedTuple):
    kind: Literal["bias", "action", "found", "offset"]
    name: str
    action: int | None = None


@dataclass(frozen=True, eq=False)
class OutsideInputs:
    """The shared inputs come first. Each of the others has a weight for every trajectory."""

    listed: tuple[OutsideInput, ...]
    shared: int
    values: Floats  # [row, input]: whether it acted since the row before; 0 for a push that is to be found
    trajectories: int

    @classmethod
    def of(cls, problem: GradedModel, data: Data) -> "OutsideInputs":
        shared, local = [OutsideInput("bias", "bias")], list[OutsideInput]()
        for index, push in problem.pushes.items():
            (local if push.per_trajectory else shared).append(
                OutsideInput("action", problem.action_names[index], index)
            )
        several = len(data.trajectories) > 1
        if all(push.targets is not None for push in problem.pushes.values()):
            shared.append(OutsideInput("found", FOUND_PUSH))
            if several:
                local.append(OutsideInput("found", FOUND_PUSH))
        if several:
            local.append(OutsideInput("offset", OFFSET))
        values = np.stack([_acted(each, data) for each in (*shared, *local)], 1)
        return cls((*shared, *local), len(shared), values, len(data.trajectories))

    @property
    def local(self) -> int:
        return len(self.listed) - self.shared

    @property
    def width(self) -> int:
        return self.shared + self.trajectories * self.local

    @property
    def found(self) -> list[int]:
        return [index for index, each in enumerate(self.listed) if each.kind == "found"]

    def foreseen(self, actions: int) -> NDArray[np.bool_]:
        """[action then none, input]: which are expected to act. Nobody foresees an unrecorded push."""
        return np.array(
            [
                [each.kind != "found" and each.action in (None, action) for each in self.listed]
                for action in range(actions + 1)
            ]
        )

    def columns(self, index: int) -> slice:
        """An input's weights, counted from the end of a row of weights."""
        first = index - self.width
        return slice(first, first + 1 or None) if index < self.shared else slice(first, None, self.local)

    def by_trajectory(self, weights: Floats) -> Floats:
        """[trajectory, input, component], from weights [component, column]."""
        spread = np.empty((self.trajectories, len(self.listed), len(weights)))
        for index in range(len(self.listed)):
            spread[:, index] = weights[:, self.columns(index)].T
        return spread


def _acted(each: OutsideInput, data: Data) -> Floats:
    """An action that was not recorded counts as each one, in proportion to how often that was taken."""
    if each.kind != "action":
        return np.full(len(data), float(each.kind != "found"))
    taken = data.actions == each.action
    share = taken.sum() / max((data.actions >= 0).sum(), 1)
    return np.roll(np.where(data.actions == UNRECORDED, share, taken) * data.followed(), 1)
