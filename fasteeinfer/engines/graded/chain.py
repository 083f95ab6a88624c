"""One Markov chain over a graded network's edges, parameters and hidden levels."""

import numpy as np
from numpy.random import Generator
from scipy.special import log_ndtr, ndtri_exp

import fasteeinfer._graded as _graded
from fasteeinfer.models.graded.dynamics import PROCESS_NOISE, READING_NOISE, SETTLED_NOISE
from fasteeinfer.models.graded.streams import FIRST_SHARP
from fasteeinfer.utils import Floats

from .causes import CauseResponses
from .design import GradedDesign
from .position import Position
from .priors import Priors
from .timeline import START
from .windows import Windows

DEGREES_OF_FREEDOM = np.array([3.0, 4, 6, 10, 30])  # of the process noise, equally likely
# The burn-in holds the log process noise high and lowers it, so that a chain does not keep its first guess.
ANNEALED_NOISE, ANNEALED_UNTIL = (-1.0, -3.0), 0.55
REFINED_FROM = 0.75  # of the burn-in
EDGES_FROM = 0.2  # of the burn-in, in a chain that lets the other explanations take what they can first
CAUSES_FROM = 0.6  # of the burn-in, in the other chains
GUIDED_UNTIL = 0.5  # of the burn-in: an unmeasured component keeps near its start, and so the right way up
WINDOW_FROM = 0.5  # of the burn-in; before that, the noise is too high to show when a push acts
WEAK_TRIAL = 0.55, 0.62, 0.85  # of the burn-in: weak effects are offered, then left to the data, then judged
OFFERED_WEAK = 10  # for each target
# Their variance in a step, over that of its noise, is about 0.1 on genes and 2 on microbes.
NOTABLE_WEAK = 0.5
SECOND_TARGET = 0.4  # of the largest weight of a cause; without this rule, half-lives come out too short
HUBS_FROM = 0.4  # of the burn-in; before that, no source is favoured for the targets that it has


class GradedChain:
    """Moves a position in place."""

    chances: Floats | None = None  # of each explanation of the experimenters, if the actions count
    misled = False  # its burn-in was for an expert, and its last iteration found none

    def __init__(
        self,
        design: GradedDesign,
        windows: Windows,
        position: Position,
        sweeps: int,
        edges_last: bool = False,
    ) -> None:
        self.design = design
        self.windows = windows
        self.position = position
        self.sweeps = sweeps
        self._edges_last = edges_last
        self.priors = Priors(design)
        self.sweeper = _graded.Sweeper(design, position, self.priors, self._plans())
        self._causes = CauseResponses(design)
        streams = design.streams
        self._found = len(streams) - 1 if streams.pushes[-1].kind == "found" else None
        if self._found:
            self.sweeper.place_push(self._found, position.window, windows.rows)
        self._noisy = (design.timeline.kind_of_row != START) & (design.movable[:, None] > design.held)
        self._annealed = np.ix_(np.flatnonzero(design.movable), np.array([PROCESS_NOISE, SETTLED_NOISE]))
        self._unmeasured = design.measured == 0
        self._censored = np.nonzero(design.censored)

    def _plans(self) -> object:
        """An expert's, if there is one."""

    def _sweep(self, sweeps: int, rng: Generator) -> Floats:
        return self.sweeper.sweep(sweeps, rng.bit_generator.random_raw())

    def iterate(self, rng: Generator, age: float = 1.0) -> Floats:
        """Returns the weights' moments, as `Sweeper.sweep` does. `age` counts time in burn-ins."""
        at = self.position
        at.factor_sd = self.sweeper.draw_priors(age >= HUBS_FROM, rng.bit_generator.random_raw())
        self._weigh_weak_effects(age)
        if age >= GUIDED_UNTIL:
            at.readings[self._unmeasured] = np.nan
        if age < 1:
            self._restrain(age)
        moments = self._sweep(self.sweeps, rng)
        at.degrees_of_freedom = self.sweeper.draw_spread(self._noisy, DEGREES_OF_FREEDOM)
        if self._found and age >= WINDOW_FROM:
            self.sweeper.move_push(self._found, at.window, self.windows)
        self._draw_censored(rng)
        self._causes.redraw(at, rng)
        return moments

    def _restrain(self, age: float) -> None:
        """The priors, during the burn-in."""
        at, priors = self.position, self.priors
        if age < ANNEALED_UNTIL:
            at.kinetics[self._annealed] = np.interp(age, [0, ANNEALED_UNTIL], ANNEALED_NOISE)
            priors.kinetics[1][self._annealed] = 0
        if age < REFINED_FROM:  # sharp shapes would let a chain keep whatever it met first
            priors.shape_cdf /= priors.shape_cdf[FIRST_SHARP - 1]
        causes = self.design.streams.of_causes
        if self._edges_last and age < EDGES_FROM:
            priors.chance[self.design.streams.of_sources] = priors.weak_chance[:] = 0
            priors.chance[causes] = 0.5
        # A cause with one main target has only taken the noise that it was denied.
        if age >= REFINED_FROM:
            sizes = np.sort(np.abs(at.weights[:, causes]), 0)
            priors.chance[causes] *= sizes[max(len(sizes) - 2, 0)] > SECOND_TARGET * sizes[-1]
        if not self._edges_last and age < CAUSES_FROM:
            priors.chance[causes] = 0

    def _weigh_weak_effects(self, age: float) -> None:
        """Weak effects that together do little would only blur the edges.

        So each chain is offered many, late in its burn-in, and keeps them only if they rival the noise.
        """
        at, chances = self.position, self.priors.weak_chance
        if age < WEAK_TRIAL[0] or at.is_sparse:
            chances[:] = 0
        elif age < WEAK_TRIAL[1]:
            chances[chances > 0] = min(0.5, OFFERED_WEAK / (np.count_nonzero(chances) or 1))
        elif age >= WEAK_TRIAL[2] and at.is_sparse is None:
            gain, variance = self.sweeper.transitions()
            squares = np.einsum("ij,ij,ij->i", at.weights, at.weights, at.forms & 1)[:, None]
            noise = variance + np.exp(at.kinetics[: len(gain), READING_NOISE, None])
            ratios = (squares * gain**2)[self._noisy] / noise[self._noisy]
            at.is_sparse = bool(ratios.sum() <= NOTABLE_WEAK * len(ratios))

    def _draw_censored(self, rng: Generator) -> None:
        """Each noisy level lies below its limit, but a species keeps a foothold from which it can return."""
        design, at = self.design, self.position
        components, samples = self._censored
        if not len(samples):
            return
        rows = design.timeline.sampled_rows[samples]
        mean = at.levels[components, rows] + design.loading[components] * at.factors[samples]
        sd = np.sqrt(
            np.exp(at.kinetics[components, READING_NOISE]) + design.sampling_variance[self._censored]
        )
        below = log_ndtr((design.readings[self._censored] - mean) / sd)
        drawn = mean + sd * ndtri_exp(below - rng.exponential(size=len(rows)))
        at.readings[self._censored] = np.maximum(drawn, design.least_readings[components])
