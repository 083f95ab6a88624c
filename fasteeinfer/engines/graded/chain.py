"""One Markov chain over a graded network's edges, parameters and hidden levels."""

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln, log_ndtr, ndtri_exp

import fasteeinfer._graded as _graded
from fasteeinfer.engines.graded.design import GradedDesign
from fasteeinfer.engines.graded.position import Position
from fasteeinfer.engines.graded.priors import Hyperpriors, Priors
from fasteeinfer.engines.graded.timeline import START
from fasteeinfer.engines.graded.windows import Windows, draw_choice
from fasteeinfer.models.graded.dynamics import PROCESS_NOISE, READING_NOISE, SETTLED_NOISE
from fasteeinfer.models.graded.streams import FIRST_SHARP
from fasteeinfer.utils.logspace import Floats

DEGREES_OF_FREEDOM = np.array([3.0, 4, 6, 10, 30])  # of the process noise, equally likely
MOST_WEIGHED = 5000  # cells, to choose among those
# The burn-in holds the log process noise high and lowers it, so that a chain does not keep its first guess.
ANNEALED_NOISE, ANNEALED_UNTIL = (-1.0, -3.0), 0.55
REFINED_FROM = 0.75  # of the burn-in
EDGES_FROM = 0.2  # of the burn-in, in a chain that lets the other explanations take what they can first
CAUSES_FROM = 0.6  # of the burn-in, in the other chains
GUIDED_UNTIL = 0.5  # of the burn-in: an unmeasured component keeps near its start, and so the right way up
WINDOW_FROM = 0.5  # of the burn-in; before that, the noise is too high to show when a push acts
WEAK_TRIAL = 0.55, 0.62, 0.85  # of the burn-in: weak effects are offered, then left to the data, then judged
OFFERED_WEAK = 10  # for each target
NOTABLE_WEAK = (
    0.5  # their variance in a step, over that of its noise. It is about 0.1 on genes, and 2 on microbes.
)
SECOND_TARGET = 0.4
HUBS_FROM = 0.4  # of the burn-in; before that, no source is favoured for the targets that it has


class GradedChain:
    """Moves a position in place."""

    chances: Floats | None = None  # of each explanation of the experimenters, if the actions count
    misled = False  # its burn-in was for an expert, and its last iteration found none

    def __init__(
        self,
        design: GradedDesign,
        shared: Hyperpriors,
        windows: Windows,
        position: Position,
        sweeps: int,
        edges_last: bool = False,
    ) -> None:
        self.design = design
        self.shared = shared
        self.windows = windows
        self.position = position
        self.sweeps = sweeps
        self._edges_last = edges_last
        self.sweeper = self._new_sweeper()
        self._found = [
            stream
            for stream, push in enumerate(design.streams.pushes, design.streams.first_push)
            if push.kind == "found"
        ]
        self._noisy = np.flatnonzero(
            (design.timeline.kind_of_row != START) & (design.movable[:, None] > design.held)
        )
        self._censored = np.nonzero(design.censored)

    def _new_sweeper(self) -> _graded.Sweeper:
        return _graded.Sweeper(self.design, self.position)

    def _sweep(self, priors: Priors, sweeps: int, rng: Generator) -> Floats:
        return np.asarray(self.sweeper.sweep(priors, sweeps, rng.integers(2**63)))

    def iterate(self, rng: Generator, age: float = 1.0) -> Floats:
        """Returns the weights' moments, as `Sweeper.sweep` does. `age` counts time in burn-ins."""
        at = self.position
        at.streams[self._found] = self.windows.acting(at.window)
        moments = self._sweep(self._priors(rng, age), self.sweeps, rng)
        residual, gain, variance = self.sweeper.transitions()
        if self._found and age >= WINDOW_FROM:
            own = self.design.columns.own_weights(at.weights)[-1]
            push = gain * own[:, self.design.timeline.culture]
            unpushed = residual + push * at.streams[self._found]
            self.windows.redraw(at.window, (push * (unpushed - push / 2) / variance).sum(0), rng)
            residual = unpushed - push * self.windows.acting(at.window)
        self._draw_spread((residual**2 * at.spread / variance).ravel()[self._noisy], rng)
        self._draw_censored(rng)
        self.shared.causes.redraw(at, rng)
        return moments

    def _priors(self, rng: Generator, age: float) -> Priors:
        at = self.position
        priors = self.shared.draw(at, age >= HUBS_FROM, rng)
        if age < ANNEALED_UNTIL:
            annealed = np.ix_(np.flatnonzero(self.design.movable), np.array([PROCESS_NOISE, SETTLED_NOISE]))
            at.kinetics[annealed] = np.interp(age, [0, ANNEALED_UNTIL], ANNEALED_NOISE)
            priors.kinetics_sd[annealed] = 0
        self._weigh_weak_effects(priors, age)
        if age < REFINED_FROM:  # sharp shapes would let a chain keep whatever it met first
            priors.shape_cdf /= priors.shape_cdf[FIRST_SHARP - 1]
        if age >= GUIDED_UNTIL:
            at.readings[self.design.measured == 0] = np.nan
        causes = slice(len(self.design.streams.regulators), self.design.streams.hidden)
        if self._edges_last and age < EDGES_FROM:
            priors.chance[self.shared.edges] = priors.weak_chance[self.shared.edges] = 0
            priors.chance[causes] = 0.5
        if (
            REFINED_FROM <= age < 1
        ):  # a cause with one main target has only taken the noise that it was denied
            sizes = np.sort(np.abs(at.weights[:, causes]), 0)
            priors.chance[causes] *= sizes[max(len(sizes) - 2, 0)] > SECOND_TARGET * sizes[-1]
        if not self._edges_last and age < CAUSES_FROM:
            priors.chance[causes] = 0
        return priors

    def _weigh_weak_effects(self, priors: Priors, age: float) -> None:
        """Weak effects that together do little would only blur the edges.

        So each chain is offered many, late in its burn-in, and keeps them only if they rival the noise.
        """
        at = self.position
        if age < WEAK_TRIAL[0] or at.is_sparse:
            priors.weak_chance[:] = 0
        elif age < WEAK_TRIAL[1]:
            priors.weak_chance[priors.weak_chance > 0] = min(
                0.5, OFFERED_WEAK / max(len(self.shared.edges), 1)
            )
        elif age >= WEAK_TRIAL[2] and at.is_sparse is None:
            _, gain, variance = self.sweeper.transitions()
            squares = np.einsum("ij,ij,ij->i", at.weights, at.weights, at.forms & 1)[:, None]
            noise = variance + np.exp(at.kinetics[: len(gain), READING_NOISE, None])
            ratios = (squares * gain**2 / np.where(self.design.movable[:, None], noise, 1)).ravel()[
                self._noisy
            ]
            at.is_sparse = bool(ratios.sum() <= NOTABLE_WEAK * len(ratios))

    def _draw_spread(self, squares: Floats, rng: Generator) -> None:
        """Process noise is Student's t: a normal whose variance is drawn for each step."""
        some = squares if len(squares) <= MOST_WEIGHED else rng.choice(squares, MOST_WEIGHED)
        half = DEGREES_OF_FREEDOM / 2
        each = gammaln(half + 0.5) - gammaln(half) - 0.5 * np.log(half)
        log_likelihood = len(some) * each - (half + 0.5) * np.log1p(some / (2 * half[:, None])).sum(1)
        degrees = self.position.degrees_of_freedom = float(
            DEGREES_OF_FREEDOM[draw_choice(log_likelihood, rng)]
        )
        self.position.spread.ravel()[self._noisy] = (degrees + squares) / rng.chisquare(
            degrees + 1, len(squares)
        )

    def _draw_censored(self, rng: Generator) -> None:
        """Each noisy level lies below its limit, but a species keeps a foothold from which it can return."""
        design, at = self.design, self.position
        components, samples = self._censored
        if not len(samples):
            return
        rows = design.timeline.row_of_sample[design.timeline.samples[samples]]
        mean = at.levels[components, rows] + design.loading[components] * at.factors[samples]
        sd = np.sqrt(
            np.exp(at.kinetics[components, READING_NOISE]) + design.sampling_variance[self._censored]
        )
        below = log_ndtr((design.readings[self._censored] - mean) / sd)
        drawn = mean + sd * ndtri_exp(below - rng.exponential(size=len(rows)))
        at.readings[self._censored] = np.maximum(drawn, design.least_readings[components])
