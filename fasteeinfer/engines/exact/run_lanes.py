"""Runs that differ only in their confidence or belief, eight to a block, for when candidates are few."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.inference.accounts import FilterRun
from fasteeinfer.kernels.vector_math import WIDTH
from fasteeinfer.utils.logspace import Floats


class RunLanes(NamedTuple):
    runs: list[FilterRun]  # for blocks that each hold one candidate in every lane
    members: list[list[FilterRun]]  # [run, lane]
    places: NDArray[np.intp]  # [original run]: its run x WIDTH + its lane

    @classmethod
    def of(cls, runs: Sequence[FilterRun]) -> "RunLanes":
        alike: dict[FilterRun, list[int]] = {}
        for index, (mode, goal, belief, _) in enumerate(runs):
            alike.setdefault(FilterRun(mode, goal, belief and 0), []).append(index)
        packed, members, places = list[FilterRun](), [], [0] * len(runs)
        for expert, indices in alike.items():
            for first in range(0, len(indices), WIDTH):
                some = indices[first : first + WIDTH]
                for place, index in enumerate(some, len(packed) * WIDTH):
                    places[index] = place
                packed.append(expert)
                members.append([runs[index] for index in (some * WIDTH)[:WIDTH]])
        return cls(packed, members, np.array(places, np.intp))

    def write(self, table: NDArray[np.void]) -> None:
        """Each lane's own part of `runs`, into the kernels' table of them."""
        table["more_confidence"] = [[run.confidence for run in lanes] for lanes in self.members]
        table["more_belief"] = [[run.belief or 0 for run in lanes] for lanes in self.members]

    def unpacked(self, terms: Floats) -> Floats:
        """[run, slot, term, candidate and lane] as [original run, slot, term, candidate]."""
        by_lane = terms.reshape(*terms.shape[:3], terms.shape[3] // WIDTH, WIDTH)
        return by_lane[self.places // WIDTH, ..., self.places % WIDTH]
