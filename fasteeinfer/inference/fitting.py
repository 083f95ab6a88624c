"""Maximising a `Density` of continuous parameters, with standard errors. It starts at `maxima`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy.optimize import differential_evolution, minimize
from scipy.special import ndtri, stdtrit
from scipy.stats import truncnorm

from fasteeinfer.core import Box, Density, Parameter, Rows
from fasteeinfer.core.immutable import immutable
from fasteeinfer.utils import Floats, Indices, InputError, Mask, Tick, descending, part_of, silent

from .climbing import HOPELESS, STARTS

# The Hessian of a `Density` at a point, and what it says of the parameters there.

FIRST_STEP = 2e-4  # of a parameter's size
STEP_RANGE = 1e-4, 3e-3, 0.05  # in standard errors: too short for rounding, the aim, and too long
VAGUE = 10.0
FLAT = 1e-6  # an eigenvalue of the information's correlation matrix that rounding could explain


class Spectrum(NamedTuple):
    """Of the information about the parameters that the data say anything of."""

    units: Floats
    sizes: Floats  # the eigenvalues, in those units
    axes: Floats
    error: float  # of the differences, which shows as asymmetry


@immutable
class Curvature:
    box: Box
    values: Floats
    log_prob: float
    gradient: Floats
    measured: Floats  # minus the Hessian, as differenced, so symmetric only up to its error
    steps: Floats
    size: int  # the density's

    @classmethod
    def of(cls, density: Density, values: Floats) -> Self:
        """From differences of the gradient on one side."""
        box = density.box
        log_prob, finish = density.with_gradient(values)
        unmeasured = np.zeros((len(box), len(box)))
        made = cls(box, values, log_prob, finish(), unmeasured, box.steps(values, FIRST_STEP), density.size)
        shortest, aim, longest = STEP_RANGE
        for index, step in enumerate(made.steps):
            column = made._difference(density, index, step)
            length = 0 if column is None else abs(step) * abs(column[index]) ** 0.5
            if length and not shortest < length < longest:
                made.steps[index] = step = step * min(aim / length, 30)
                column = made._difference(density, index, step)
            if column is None:
                column = made._difference(density, index, -step)
            made.measured[index] = 0 if column is None else column
        return made

    def from_both_sides(self, density: Density) -> Self:
        """With central differences; but where the two sides disagree, the steeper crossed a kink."""
        measured = self.measured.copy()
        for index, column in enumerate(measured):
            if (other := self._difference(density, index, -self.steps[index])) is not None:
                own = column[index]
                if abs(other[index] - own) < 0.2 * abs(own):
                    column[:] = (column + other) / 2
                elif abs(other[index]) < abs(own):
                    column[:] = other
        return replace(self, measured=measured)

    def _difference(self, density: Density, index: int, step: float) -> Floats | None:
        moved = self.values.copy()
        moved[index] += step
        if not self.box.low[index] <= moved[index] <= self.box.high[index]:
            return None
        log_prob, finish = density.with_gradient(moved)
        return (self.gradient - finish()) / step if log_prob > -np.inf else None

    @cached_property
    def information(self) -> Floats:
        return (self.measured + self.measured.T) / 2

    @cached_property
    def at_bound(self) -> Mask:
        """The parameters that are at an end of their range, and would go on beyond it."""
        near = self.box.room(self.values) <= abs(self.box.steps(self.values, 1e-4))
        inward = np.sign(self.box.steps(self.values, 1.0))
        return near & (self.gradient * inward < 0)

    @cached_property
    def _vague(self) -> Floats:
        """A standard error that says nothing, beside the prior's spread and the distance from its middle."""
        return VAGUE * np.maximum(self.box.spread, abs(self.values - self.box.median))

    @cached_property
    def _informed(self) -> Mask:
        """Those inside their range that the data say anything about."""
        return ~self.at_bound & (abs(self.information.diagonal()) * self._vague**2 > 1)

    @cached_property
    def _spectrum(self) -> Spectrum:
        inner = np.ix_(self._informed, self._informed)
        units = abs(self.information.diagonal()[self._informed]) ** -0.5
        scaled = self.measured[inner] * units * units[:, None]
        sizes, axes = np.linalg.eigh((scaled + scaled.T) / 2)
        return Spectrum(units, sizes, axes, abs(scaled - scaled.T).max(initial=0))

    def _inverse_root(self, free: Mask) -> Floats:
        """B, such that B B' inverts the information of these parameters, once it is made positive."""
        vague = 1 / self._vague[free] ** 2
        information = self.information[np.ix_(free, free)]
        units = (abs(information.diagonal()) + vague) ** -0.5
        sizes, axes = np.linalg.eigh((information + np.diag(vague)) * units * units[:, None])
        return units[:, None] * axes / np.sqrt(np.maximum(abs(sizes), FLAT))

    def basis(self, gradient: Floats, size: int) -> Floats:
        """Axes for an ascent on data of this size, such that its first step is within the prior's spread."""
        basis = self._inverse_root(np.ones(len(self.box), bool)) * (self.size / size) ** 0.5
        reach = abs(basis @ (gradient @ basis) / self.box.spread).max()
        return basis / max(reach, 1) ** 0.5

    @cached_property
    def newton_step(self) -> Floats:
        free = ~self.at_bound
        step = np.zeros_like(self.gradient)
        root = self._inverse_root(free)
        step[free] = root @ (self.gradient[free] @ root)
        return step

    @property
    def distance(self) -> float:
        """From the maximum, squared and in standard errors."""
        return float(self.newton_step @ self.gradient)

    @cached_property
    def _flat(self) -> float:
        """Along a curved ridge, an eigenvalue is also off by about the distance from its crest."""
        return min(max(FLAT, 3 * self._spectrum.error, 3 * self.distance**0.5), 1e-3)

    @property
    def is_clear(self) -> bool:
        """Whether the parameters are plainly identified, so that no closer look is needed."""
        return all(self._spectrum.sizes > max(self._flat, 3 * self.distance**0.5))

    @property
    def is_precise(self) -> bool:
        """Whether the differences' error is nothing beside any eigenvalue."""
        return all(self._spectrum.sizes > max(1e-3, 300 * self._spectrum.error))

    @cached_property
    def uphill(self) -> Floats | None:
        """At a saddle, a step along which the density rises."""
        units, sizes, axes, error = self._spectrum
        if not len(sizes) or sizes[0] > -max(1e-3, 3 * error):
            return None
        step = np.zeros_like(self.gradient)
        step[self._informed] = np.minimum(units, self.box.spread[self._informed] / 4) * axes[:, 0]
        return step if step @ self.gradient >= 0 else -step

    @property
    def fault(self) -> str | None:
        if self.uphill is not None:
            return "the best point found is a saddle"
        return "the likelihood is too rough to differentiate" if self._spectrum.error > 0.2 else None

    @cached_property
    def root(self) -> Floats:
        """Of the covariance, with the parameters at a bound held there and the flat directions left out."""
        units, sizes, axes, _ = self._spectrum
        kept = sizes > self._flat
        root = np.zeros((len(self.box), kept.sum()))
        root[self._informed] = units[:, None] * axes[:, kept] / np.sqrt(sizes[kept])
        return root

    @cached_property
    def unidentified(self) -> Mask:
        """The parameters that can change, alone or with others, at no cost in likelihood."""
        _, sizes, axes, _ = self._spectrum
        loose = ~self._informed
        loose[self._informed] = (axes[:, sizes <= self._flat] ** 2).sum(1) > 1e-3
        width = np.minimum(self._vague, np.ptp(self.box.support, 0))
        return (loose | ((self.root**2).sum(1) > width**2)) & ~self.at_bound


# From one start to the top of a `Density`, by SciPy's optimisers.

# Gains in the log-likelihood at which an ascent stops.
ROUGH = 1e-2
FINE = 1e-5
FINEST = 1e-9
SETTLED = 1e-4  # the squared distance, in standard errors, from a maximum to where its Hessian was taken
AT_A_KINK = 0.25  # the same, for a point that nothing improves on although its gradient is not 0
ROUNDS = 6
UNSETTLED = "the search did not settle"


@immutable
class Maximum:
    values: Floats
    log_prob: float
    curvature: Curvature
    failure: str | None = None  # why this cannot be taken for a maximum
    reach: float = np.inf  # the most that its slope is trusted to fall

    def explains(self, values: Floats, log_prob: float) -> bool:
        """Whether a point is on this maximum's own slope, so that going on would only find it again."""
        apart = values - self.values
        drop = float(apart @ self.curvature.information @ apart) / 2
        near = (
            drop < min(len(apart) + 4, self.reach)
            and abs(self.log_prob - log_prob - drop) < 0.3 * drop + 5 * ROUGH
        )
        return near and not self.failure and log_prob < self.log_prob + FINE


class _Arrived(Exception):
    """At a maximum that is known."""


def ascend(
    density: Density,
    start: Floats,
    curvature: Curvature | None,
    tolerance: float,
    known: Sequence[Maximum] = (),
    floor: float = -np.inf,
) -> tuple[Floats, float]:
    """The best point that SLSQP meets. It works in coordinates in which `curvature` is that of a sphere.

    It does not set out if the start's slope promises nothing near the `floor`.
    """
    box = density.box
    level, finish = density.with_gradient(start)
    best = start, level
    if level == -np.inf or any(each.explains(*best) for each in known):
        return best
    slope = finish()
    origin = np.zeros(len(box))
    latest: tuple[bytes, float, Callable[[], Floats]] = origin.tobytes(), level, lambda: slope
    if not curvature:  # the first step goes a quarter of the prior's spread
        basis = np.diag(box.spread) / max(2 * float(np.linalg.norm(slope * box.spread)) ** 0.5, 1e-3)
    else:
        basis = curvature.basis(slope, density.size)
        if level + 1.5 * np.square(slope @ basis).sum() < floor:  # three times a quadratic's gain
            return best

    def loss(place: Floats) -> float:
        nonlocal best, latest
        if place.tobytes() != latest[0]:
            values = box.clip(start + basis @ place)
            latest = place.tobytes(), *density.with_gradient(values)
            if latest[1] > best[1]:
                best = values, latest[1]
                if any(each.explains(*best) for each in known):
                    raise _Arrived
        return min(level - latest[1], 1e10 * (1 + abs(level)))

    def gradient(place: Floats) -> Floats:
        loss(place)
        return -latest[2]() @ basis

    room = np.append(start - box.low, box.high - start)
    normals = np.vstack([basis, -basis])
    limits = {"type": "ineq", "fun": lambda place: room + normals @ place, "jac": lambda _: normals}
    options = {"ftol": tolerance, "maxiter": 100 + 10 * len(box)}
    with suppress(_Arrived):
        minimize(loss, origin, jac=gradient, method="SLSQP", constraints=limits, options=options)
    return best


def polished(density: Density, values: Floats) -> Maximum:
    """Goes on until the gradient and the Hessian agree that this is a maximum."""
    box = density.box
    for _ in range(ROUNDS):
        curvature = Curvature.of(density, values)
        if not (curvature.distance < SETTLED and curvature.is_precise) and curvature.distance < 1:
            curvature = curvature.from_both_sides(density)
        log_prob = curvature.log_prob
        distance = curvature.distance
        before = values
        if settled := distance < SETTLED and curvature.uphill is None:
            values = box.clip(values + curvature.newton_step)
            if (reached := density.value(values)) < log_prob - FINEST:
                return Maximum(before, log_prob, curvature, curvature.fault)
            if curvature.is_clear or distance < 1e-14:
                break
        else:
            nudged = values if curvature.uphill is None else box.clip(values + curvature.uphill)
            values, reached = ascend(density, nudged, curvature, FINEST)
            if reached < log_prob + FINE / 10:
                stuck = "the likelihood still rises, yet no step improves it"
                return Maximum(
                    before, log_prob, curvature, curvature.fault if distance < AT_A_KINK else stuck
                )
    return Maximum(values, reached, curvature, curvature.fault if settled else UNSETTLED)


# The maxima of a `Density`, from several starts, each checked and with its Hessian.

SCREENED = 4  # points of the prior that are scored for each start
MOST_TRIES = 500  # more of them, if those give no model or make the data impossible
MOST_FINALISTS = 4  # of the leading rough maxima, those that are followed up
FEW = 5  # parameters, for which every screened point is an affordable start
MAGNITUDES = 10 ** np.arange(-6, 6.5, 0.5)
OFF_SCALE = 100.0  # the ratio between a prior's spread and an estimate's size from which the search suffers


def is_doubtful(found: Sequence[Maximum]) -> bool:
    """Whether the priors' scales may have kept the search from the maximum."""
    if not found or found[0].failure:
        return True
    curvature = found[0].curvature
    sizes = abs(found[0].values) + np.linalg.norm(curvature.root, axis=1)
    is_off_scale = (sizes > OFF_SCALE * curvature.box.spread) | (OFF_SCALE * sizes < curvature.box.spread)
    return any(curvature.unidentified | curvature.at_bound | is_off_scale)


def scanned(density: Density) -> tuple[Floats, Box]:
    """A good point, and a box with the same ranges on the scale of the density there, whatever the priors'.

    Each parameter in turn is tried at every order of magnitude, from 0 and from the ends of its range.
    """
    density = next(iter(density.terms()), density)  # a sum is flat wherever a term that ignores it leads
    box = density.box
    point = box.clip(box.median)
    parameters = list(box.parameters)
    for index in [*range(len(box))] * 3:
        low, high = box.support[:, index]
        trials = np.append(point[index], np.add.outer(np.unique([0, low, high]), [MAGNITUDES, -MAGNITUDES]))
        trials = trials[(trials >= box.low[index]) & (trials <= box.high[index])]
        is_own = np.arange(len(box)) == index
        log_probs = np.array([density.value(np.where(is_own, trial, point)) for trial in trials])
        worse = trials[log_probs < log_probs.max() - 2]
        if worse.size:
            best = point[index] = trials[log_probs.argmax()]
            size = max(abs(best), abs(worse - best).min()) / 2
            prior = truncnorm((low - best) / size, (high - best) / size, best, size)
            parameters[index] = Parameter(box.names[index], prior, ends=(low, high))
    return point, Box(parameters)


def maxima(
    density: Density, rng: Generator, count: int = STARTS, given: Sequence[Floats] = (), tick: Tick = silent
) -> list[Maximum]:
    """The distinct ones, the highest first; none if the data are impossible wherever it looked."""
    if not (terms := density.terms()):
        return _Search(density, rng, tick).run(count, given)
    # A sum is flat in whatever its leading term ignores, so each term's maxima are found by themselves.
    tops: list[Maximum] = []
    for number, term in enumerate(terms):
        search = _Search(term, rng, part_of(tick, number, len(terms) + 1), final=False)
        best = max(tops, key=lambda each: each.log_prob, default=None)
        tops += search.run(1, [*given, best.values], best.log_prob) if best else search.run(count, given)
    return _Search(density, rng, silent).follow(tops)


@dataclass(eq=False)
class _Search:
    """Only `final` maxima are polished; the others are places to go on from."""

    density: Density
    rng: Generator
    tick: Tick
    final: bool = True

    def run(self, count: int, given: Sequence[Floats], rival: float = -np.inf) -> list[Maximum]:
        """Ascents that plainly cannot come near the `rival` log-probability are given up."""
        pilot = self.density.pilot()
        rough = replace(self, density=pilot, final=False).explore(count, given) if pilot else []
        return self.follow(rough[:MOST_FINALISTS], rival) or self.explore(count, given)

    def explore(self, count: int, given: Sequence[Floats]) -> list[Maximum]:
        """From the given points and the best of some from the prior. If those disagree, from more."""
        density = self.density
        box = density.box
        if not density.continuous:
            return self._evolve(np.vstack([*given, self._crowd()]))
        for size in (SCREENED * count, MOST_TRIES):
            points = box.scattered(size, self.rng)
            log_probs = np.array([density.value(point) for point in points])
            if (possible := (log_probs > -np.inf).sum()) >= min(count, 2):
                break
        most = min(possible, count * (SCREENED if len(box) <= FEW else 1))
        starts = [*given, *points[descending(log_probs)[:most]]]
        found = list[Maximum]()
        for number, start in enumerate(starts):
            if number >= len(given) + count and len(found) == 1:
                break
            self.tick(number / len(starts))
            found = self._joined(found, *ascend(density, start, None, FINE if self.final else ROUGH, found))
        return found

    def follow(self, rough: Sequence[Maximum], rival: float = -np.inf) -> list[Maximum]:
        """From the maxima of similar densities: the best under this one, and those that came close there."""
        density = self.density
        least = max((each.log_prob for each in rough), default=0) - HOPELESS
        ranked = sorted(rough, key=lambda each: -density.value(each.values))
        starts = ranked[:1] + [each for each in ranked[1:] if each.log_prob > least]
        found = list[Maximum]()
        if starts and not density.continuous:
            crowd = self._crowd()
            centres = np.array([each.values for each in starts])
            around = centres[np.arange(len(crowd)) % len(centres)]
            around += (crowd - crowd[0]) * np.geomspace(0.01, 1, len(crowd))[:, None]
            return self._evolve(density.box.clip(np.vstack([centres, around[1:]])))
        for start in starts:
            floor = max([rival, *(each.log_prob for each in found)]) - HOPELESS
            found = [replace(each, reach=0.5) for each in found]  # two accounts can have maxima side by side
            values, log_prob = ascend(density, start.values, start.curvature, FINE, found, floor)
            if self.final:
                found = self._joined(found, values, log_prob)
            elif log_prob > -np.inf:
                found.append(Maximum(values, log_prob, start.curvature, "not polished"))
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
            same = [each for each in found if not self._has_valley(each, values, log_prob)]
            if any(each.log_prob >= log_prob for each in same):
                return found
            found = [each for each in found if each not in same]
            new = Maximum(values, log_prob, Curvature.of(self.density, values))
        return sorted([*found, new], key=lambda each: (-round(each.log_prob, 4), each.failure is not None))

    def _has_valley(self, one: Maximum, values: Floats, log_prob: float) -> bool:
        """Whether the way between two points dips below them both."""
        between = (one.values + share * (values - one.values) for share in (0.5, 0.85, 0.15))
        return any(self.density.value(point) < min(log_prob, one.log_prob) - ROUGH for point in between)

    def _crowd(self) -> Floats:
        return self.density.box.scattered(max(20, 8 * len(self.density.box)), self.rng)

    def _evolve(self, crowd: Floats) -> list[Maximum]:
        """For a likelihood that jumps: differential evolution from these points [member, parameter]."""
        density = self.density
        box = density.box
        tails = box.quantiles(np.tile([[1e-6], [1 - 1e-6]], len(box)))
        low, high = np.where(np.isfinite(box.support), (box.low, box.high), tails)
        bounds = np.column_stack([np.minimum(low, crowd.min(0)), np.maximum(high, crowd.max(0))])

        def loss(values: Floats) -> float:
            self.tick(0.5)
            return min(-density.value(values), 1e100)

        found = differential_evolution(
            loss,
            bounds,
            init=crowd,
            seed=self.rng,
            tol=0,
            atol=0.02 if self.final else 0.5,
            maxiter=200 + 20 * len(box),
            polish=False,
        )
        if found.fun >= 1e100:
            return []
        values, log_prob = ascend(density, found.x, None, FINE)  # to the top of this piece, or to its edge
        curvature = Curvature.of(density, values).from_both_sides(density)
        return [Maximum(values, log_prob, curvature, None if found.success else UNSETTLED)]


# A maximum's standard errors and intervals, and the parameters that can have none.

ERRORS = {
    "hessian": "the Hessian",
    "outer": "the outer product of each step's score",
    "clustered": "the scores, clustered by trajectory",
}
LEVEL = 0.9
StepScores = Callable[[], tuple[Floats, Indices]]  # [step, parameter], and each trajectory's first step


def parameter_rows(names: Sequence[str], *columns: Floats) -> Rows:
    keys = "parameter", "estimate", "standard_error", "low", "high"
    return [dict(zip(keys, row, strict=True)) for row in zip(names, *columns, strict=True)]


def estimates(
    found: Sequence[Maximum], errors: str, scores: StepScores, continuous: bool
) -> tuple[Rows, dict[str, list[str]]]:
    """At the first maximum, with diagnostics. Unless `continuous`, the likelihood is level between jumps."""
    best = found[0]
    values = best.values
    curvature = best.curvature
    box = curvature.box
    root = curvature.root
    upper = (1 + LEVEL) / 2
    factor = ndtri(upper)
    as_high = best.log_prob - factor**2 / 2  # what an interval takes in
    if errors == "hessian":
        variance = (root**2).sum(1)
    else:
        by_step, firsts = scores()
        by_step = by_step @ root
        if errors == "outer":
            variance = (root @ np.linalg.pinv(by_step.T @ by_step, hermitian=True) * root).sum(1)
        elif (count := len(firsts)) <= max(root.shape[1], 1):
            raise InputError(
                f"clustered errors need more trajectories than parameters, and there are {count}"
            )
        else:
            variance = ((np.add.reduceat(by_step, firsts) @ root.T) ** 2).sum(0) * count / (count - 1)
            factor = stdtrit(count - 1, upper)
    at_bound = curvature.at_bound
    loose = curvature.unidentified
    error = np.where(at_bound | loose, np.nan, np.sqrt(variance))
    nearer = np.where(values - box.low < box.high - values, *box.support)
    estimate = np.where(at_bound, nearer, np.where(loose & continuous, np.nan, values))
    low, high = np.clip([estimate - factor * error, estimate + factor * error], *box.support)

    names = np.array(box.names)
    cautions = [
        f"{name} is at a bound: the likelihood still rises at {end:g}, where its prior's range ends. "
        "It has no standard error, and the others' take it as known."
        for name, end in zip(names[at_bound], estimate[at_bound], strict=True)
    ]
    if loose.any():
        why = "by these data, so given no estimate"
        if not continuous:
            why = "beyond a range of equally good values, which `infer` gives"
        cautions.append(f"Not identified {why}: {', '.join(names[loose])}.")
    rivals = [each.values for each in found[1:] if each.log_prob > as_high and not each.failure]
    ambiguous = (abs(np.reshape(rivals, (-1, len(box))) - values) > 2 * error).any(0)
    if ambiguous.any():
        cautions.append(
            f"Not identified uniquely, since another maximum is about as high: "
            f"{', '.join(names[ambiguous])}. The estimates and their errors describe the highest alone."
        )
    flagged = {"at_bound": names[at_bound].tolist(), "not_identified": names[loose | ambiguous].tolist()}
    return parameter_rows(box.names, estimate, error, low, high), flagged | {"cautions": cautions}
