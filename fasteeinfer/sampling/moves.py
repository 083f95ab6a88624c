"""Ways to propose new candidates. Each is reversible under a *base*; the exact score corrects for the rest."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.engine.family import family_of
from fasteeinfer.engine.space import Settings

Walkers = dict[str, NDArray[Any]]  # each [walker, ...]: "settings", and whatever else the moves keep
Random = np.random.Generator


class Moves(Protocol):
    measures: bool  # the base is the conventional posterior, rather than the prior
    walkers: int  # in each run
    seconds: float  # roughly, for one walker's move

    def start(self, rng: Random) -> Walkers:
        """Dispersed walkers."""

    def wander(self, walkers: Walkers, heat: float, rng: Random, threads: int) -> Walkers:
        """A long move under the base, which a `heat` from 0 to 1 flattens."""

    def propose(self, walkers: Walkers, rng: Random, threads: int) -> Walkers:
        """A move that is reversible under the base."""


class PriorMoves:
    """For any kind of model: redraw a few unknowns, a whole target's, or all of them, from the prior."""

    measures, seconds = False, 4e-6
    KINDS = 0.3, 0.25, 0.25, 0.1, 0.1  # one unknown, two, a target's, all, or a step along an axis

    def __init__(self, problem: Any, walkers: int) -> None:
        self.walkers, self._family, unknowns = walkers, family_of(problem), problem.unknowns
        self._sizes = np.array([len(unknown.values) for unknown in unknowns], np.int32)
        self._starts = self._sizes.cumsum() - self._sizes
        self._prior = np.array([chance for unknown in unknowns for chance in unknown.prior])
        self._targets = np.unique([u.target or u.name for u in unknowns], return_inverse=True)[1]
        self._limited = getattr(problem, "max_in_degree", None) is not None
        self._plainest = np.array([_plainest(unknown) for unknown in unknowns], np.int32)

    def _drawn(self, rng: Random) -> Settings:
        """Every prior sums to 1, so one running sum serves all the unknowns."""
        points = np.arange(len(self._sizes)) + rng.random((self.walkers, len(self._sizes)))
        places = np.searchsorted(self._prior.cumsum(), points, side="right") - self._starts
        return places.clip(0, self._sizes - 1).astype(np.int32)

    def start(self, rng: Random) -> Walkers:
        settings = self._drawn(rng)
        for unknown in rng.permutation(len(self._sizes)) if self._limited else ():
            settings[self._family.log_prior(settings) == -np.inf, unknown] = self._plainest[unknown]
        return {"settings": settings}

    def wander(self, walkers: Walkers, heat: float, rng: Random, threads: int) -> Walkers:
        return self.propose(walkers, rng, threads)

    def propose(self, walkers: Walkers, rng: Random, threads: int) -> Walkers:
        here, axes = walkers["settings"], np.arange(len(self._sizes))
        if not len(axes):
            return walkers
        kind = np.searchsorted(np.cumsum(self.KINDS), rng.random((len(here), 1)))
        first, second = rng.integers(len(axes), size=(2, len(here), 1))
        chosen = (axes == first) | ((kind == 1) & (axes == second)) | (kind == 3)
        chosen |= (kind == 2) & (self._targets == self._targets[first])
        stepped = (here + 2 * rng.integers(2, size=first.shape) - 1) % self._sizes
        there = np.where(chosen, np.where(kind == 4, stepped, self._drawn(rng)), here).astype(np.int32)
        # A step, unlike a draw, has yet to answer to the prior.
        before, after = (self._prior[self._starts + settings] for settings in (here, there))
        allowed = (kind[:, 0] != 4) | (rng.random(first.shape) * before < after).all(1)
        if self._limited:
            allowed &= self._family.log_prior(there) > -np.inf
        return {"settings": np.where(allowed[:, None], there, here)}


def _plainest(unknown: Any) -> int:
    """An edge's absence, if the prior allows it."""
    if unknown.kind == "edge" and 0 in unknown.values and unknown.prior[unknown.values.index(0)]:
        return int(unknown.values.index(0))
    return int(np.argmax(unknown.prior))
