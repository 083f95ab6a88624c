"""The maxima of a `Density`, from several starts, each checked and with its Hessian."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from fasteeinfer.core.parameters import Box, Density, Parameter
from fasteeinfer.inference.ascent import FINE, ROUGH, Maximum, ascend, evolved, polished
from fasteeinfer.inference.curvature import Curvature
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.progress import Tick, part_of, silent

STARTS = 3
SCREENED = 4  # points of the prior that are scored for each start
MOST_TRIES = 500  # more of them, if those give no model or make the data impossible
MOST_FINALISTS = 4  # of a pilot's maxima, those that are followed up on all the data
FEW = 5  # parameters, for which a pilot's Hessian is guide enough, and every screened point affordable
HOPELESS = 12.0  # a maximum this far below another, in log-likelihood, cannot matter
MAGNITUDES = 10 ** np.arange(-6, 6.5, 0.5)
OFF_SCALE = 100.0  # the ratio between a prior's spread and an estimate's size from which the search suffers


def is_doubtful(found: Sequence[Maximum]) -> bool:
    """Whether the priors' scales may have kept the search from the maximum."""
    if not found or found[0].failure:
        return True
    curvature = found[0].curvature
    sizes = np.abs(found[0].values) + np.linalg.norm(curvature.root, axis=1)
    is_off_scale = (sizes > OFF_SCALE * curvature.box.spread) | (OFF_SCALE * sizes < curvature.box.spread)
    return bool((curvature.unidentified | curvature.at_bound | is_off_scale).any())


def scanned(density: Density) -> tuple[Floats, Box]:
    """A good point, and a box with the same ranges on the scale of the density there, whatever the priors'.

    Each parameter in turn is tried at every order of magnitude, from 0 and from the ends of its range.
    """
    from scipy.stats import truncnorm

    density = next(iter(density.terms()), density)  # a sum is flat wherever a term that ignores it leads
    box = density.box
    point = box.clip(box.median)
    parameters = list(box.parameters)
    for index in [*range(len(box))] * 3:
        low, high = box.support[:, index]
        trials = np.r_[
            point[index], np.add.outer(np.unique([0, low, high]), [MAGNITUDES, -MAGNITUDES]).ravel()
        ]
        trials = trials[(trials >= box.low[index]) & (trials <= box.high[index]) & np.isfinite(trials)]
        is_own = np.arange(len(box)) == index
        log_probs = np.array([density.value(np.where(is_own, trial, point)) for trial in trials])
        worse = trials[log_probs < log_probs.max() - 2]
        if worse.size:
            best = point[index] = trials[log_probs.argmax()]
            size = max(abs(best), np.abs(worse - best).min()) / 2
            prior = truncnorm((low - best) / size, (high - best) / size, best, size)
            parameters[index] = Parameter(box.names[index], prior, ends=(low, high))
    return point, Box(parameters)


def maxima(
    density: Density, rng: Generator, count: int = STARTS, given: Sequence[Floats] = (), tick: Tick = silent
) -> list[Maximum]:
    """The distinct ones, the highest first; none if the data are impossible wherever it looked."""
    if not (terms := density.terms()):
        return _Search(density, rng, tick, final=True).run(count, given)
    # A sum is flat in whatever its leading term ignores, so each term's maxima are found by themselves.
    tops: list[Maximum] = []
    for number, term in enumerate(terms):
        search = _Search(term, rng, part_of(tick, number, len(terms) + 1), final=False)
        best = max(tops, key=lambda each: each.log_prob, default=None)
        tops += (
            search.run(count, given) if best is None else search.run(1, [*given, best.values], best.log_prob)
        )
    scored = sorted(((density.value(each.values), each) for each in tops), key=lambda pair: -pair[0])
    floor = max((each.log_prob for each in tops), default=0) - HOPELESS
    starts = [each for rank, (_, each) in enumerate(scored) if not rank or each.log_prob > floor]
    return _Search(density, rng, silent, final=True).follow(starts, -np.inf)


@dataclass(eq=False)
class _Search:
    """Only `final` maxima are polished; the others are places to go on from."""

    density: Density
    rng: Generator
    tick: Tick
    final: bool

    def run(self, count: int, given: Sequence[Floats], rival: float = -np.inf) -> list[Maximum]:
        """Ascents that plainly cannot come near the `rival` log-probability are given up."""
        density, pilot = self.density, self.density.pilot()
        found = [] if pilot is None else replace(self, density=pilot, final=False).explore(count, given)
        close = (each for each in found[:MOST_FINALISTS] if each.log_prob > found[0].log_prob - HOPELESS)
        scored = sorted(
            (replace(each, log_prob=density.value(each.values)) for each in close),
            key=lambda each: -each.log_prob,
        )
        if not (scored := [each for each in scored if each.log_prob > -np.inf]):
            return self.explore(count, given)
        apart = [
            each for each in scored[1:] if self._has_valley(scored[0].values, each.values, each.log_prob)
        ]
        return self.follow([scored[0], *apart], rival)

    def explore(self, count: int, given: Sequence[Floats]) -> list[Maximum]:
        """From the given points and the best of some from the prior. If those disagree, from more."""
        density, box = self.density, self.density.box
        if not density.continuous:
            return self._evolve(np.vstack([*given, self._crowd()]))
        for size in (SCREENED * count, MOST_TRIES):
            points = box.scattered(size, self.rng)
            log_probs = np.array([density.value(point) for point in points])
            if (possible := int((log_probs > -np.inf).sum())) >= min(count, 2):
                break
        most = min(possible, count * (SCREENED if len(box) <= FEW else 1))
        starts, found = [*given, *points[np.argsort(-log_probs, kind="stable")[:most]]], list[Maximum]()
        for number, start in enumerate(starts):
            if number >= len(given) + count and len(found) == 1:
                break
            self.tick(number / len(starts))
            found = self._joined(found, *ascend(density, start, None, FINE if self.final else ROUGH, found))
        return found

    def follow(self, starts: Sequence[Maximum], rival: float) -> list[Maximum]:
        """From the maxima of similar densities, the likeliest first."""
        density, found = self.density, list[Maximum]()
        if starts and not density.continuous:
            crowd, centres = self._crowd(), np.array([each.values for each in starts])
            around = centres[np.arange(len(crowd)) % len(centres)]
            around += (crowd - crowd[0]) * np.geomspace(0.01, 1, len(crowd))[:, None]
            return self._evolve(density.box.clip(np.vstack([centres, around[1:]])))
        for start in starts:
            guide, floor = start.curvature, max([rival, *(each.log_prob for each in found)]) - HOPELESS
            if len(density.box) > FEW and (information := density.outer_product(start.values)) is not None:
                guide = replace(guide, measured=information, size=density.size)
            found = [replace(each, reach=0.5) for each in found]  # two accounts can have maxima side by side
            values, log_prob = ascend(density, start.values, guide, FINE, found, floor)
            if self.final:
                found = self._joined(found, values, log_prob)
            elif log_prob > -np.inf:
                found.append(Maximum(values, log_prob, guide, "not polished"))
        return found

    def _joined(self, found: list[Maximum], values: Floats, log_prob: float) -> list[Maximum]:
        """With the maximum near this point, if it is a new one that could matter."""
        hopeless = log_prob == -np.inf or (found and log_prob < found[0].log_prob - 3 * HOPELESS)
        if hopeless or any(each.explains(values, log_prob) for each in found):
            return found
        if self.final:
            new = polished(self.density, values)
            if any(each.explains(new.values, new.log_prob) for each in found):
                return found
        else:  # ascents that stop early along one ridge are not different maxima
            same = [
                each
                for each in found
                if not self._has_valley(each.values, values, min(log_prob, each.log_prob))
            ]
            if any(each.log_prob >= log_prob for each in same):
                return found
            found = [each for each in found if each not in same]
            new = Maximum(values, log_prob, Curvature.of(self.density, values))
        return sorted([*found, new], key=lambda each: (-round(each.log_prob, 4), each.failure is not None))

    def _has_valley(self, one: Floats, other: Floats, lower: float) -> bool:
        """Whether the way between two points dips below the `lower` of their log-probabilities."""
        return any(
            self.density.value(one + share * (other - one)) < lower - ROUGH for share in (0.5, 0.85, 0.15)
        )

    def _crowd(self) -> Floats:
        return self.density.box.scattered(max(20, 8 * len(self.density.box)), self.rng)

    def _evolve(self, crowd: Floats) -> list[Maximum]:
        best = evolved(self.density, crowd, self.rng, self.tick, self.final)
        return [best] if best else []
