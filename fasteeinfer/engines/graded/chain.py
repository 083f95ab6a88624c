"""One Markov chain over a graded network's edges, parameters and hidden levels."""

import numpy as np
from numpy.random import Generator

import fasteeinfer._graded as _graded
from fasteeinfer.engines.graded.cost import sweeps_per_iteration
from fasteeinfer.engines.graded.design import GradedDesign
from fasteeinfer.engines.graded.position import Position
from fasteeinfer.engines.graded.priors import Conditionals, draw_form_cdf, draw_weight_priors
from fasteeinfer.engines.graded.readings import bad_density
from fasteeinfer.engines.graded.windows import Windows
from fasteeinfer.models.graded.dynamics import PROCESS_NOISE, READING_NOISE
from fasteeinfer.utils.logspace import Floats

BAD_CELLS = 1.0, 300.0  # a Beta prior on their share
# The warm-up holds the log process noise high and lowers it, so that a chain does not keep its first guess.
ANNEALED_NOISE, ANNEALED_SHARE = (-1.0, -4.0), 0.75
EDGES_FROM = 0.2  # of the warm-up, in a chain that lets the hidden causes explain what they can first
HUBS_FROM = 0.4  # of the warm-up; before that, no source is favoured for the targets that it has


class GradedChain:
    """Moves a position in place."""

    chances: Floats | None = None  # of each explanation of the experimenters, if the actions count
    misled = False  # it was warmed up for an expert, and its last iteration found none

    def __init__(
        self, design: GradedDesign, windows: Windows, position: Position, causes_first: bool = False
    ) -> None:
        self._causes_first = causes_first
        self.design, self.windows, self.position = design, windows, position
        self.sweeper = self._new_sweeper()
        self.sweeps = sweeps_per_iteration(design.named * len(design.data))
        self.bad_density = bad_density(position.readings)
        self._cells = np.count_nonzero(~np.isnan(position.readings))

    def _new_sweeper(self) -> _graded.Sweeper:
        return _graded.Sweeper(self.design, self.position)

    def _sweep(self, given: Conditionals, sweeps: int, rng: Generator) -> Floats:
        self.sweeper.prepare(given, rng.integers(2**63))
        return np.asarray(self.sweeper.sweep(sweeps, np.arange(self.design.size, dtype=np.longlong)))

    def iterate(self, rng: Generator, warmth: float = 1.0) -> Floats:
        """Returns the weights' moments, as `Sweeper.sweep` does. `warmth` counts time in warm-ups."""
        design, at = self.design, self.position
        moments = self._sweep(self._conditionals(rng, warmth), self.sweeps, rng)
        design.readings.redraw(at.readings, at.levels, np.exp(at.kinetics[:, READING_NOISE]), at.bad, rng)
        self.bad_density[design.readings.cells] = bad_density(at.readings[design.readings.cells])
        if found := design.inputs.found:
            residual, gain, variance = self.sweeper.transitions()
            push = gain * design.inputs.by_trajectory(at.weights)[:, found].sum(1)[design.trajectory_of_row].T
            unpushed = residual + push * self.windows.acting(at.window)
            self.windows.redraw(at.window, (push * (unpushed - push / 2) / variance).sum(0), rng)
        return moments

    def _conditionals(self, rng: Generator, warmth: float) -> Conditionals:
        design, at = self.design, self.position
        inputs, kinetics_sd = design.inputs.values.copy(), design.kinetics_sd.copy()
        inputs[:, design.inputs.found] = self.windows.acting(at.window)[:, None]
        if warmth < ANNEALED_SHARE:
            annealed = np.flatnonzero(design.movable), PROCESS_NOISE
            at.kinetics[annealed] = np.interp(warmth, [0, ANNEALED_SHARE], ANNEALED_NOISE)
            kinetics_sd[annealed] = 0
        bad = np.count_nonzero(at.bad)
        share = rng.beta(BAD_CELLS[0] + bad, BAD_CELLS[1] + self._cells - bad)
        log_odds, precision = draw_weight_priors(design, at.weights, warmth >= HUBS_FROM, rng)
        if self._causes_first and warmth < EDGES_FROM:
            log_odds[design.counted > 0] = -np.inf
            log_odds[design.movable, design.named : design.size] = 0
        return Conditionals(
            log_odds,
            precision,
            draw_form_cdf(design, at.weights, at.forms, rng),
            inputs,
            design.kinetics_mean,
            kinetics_sd,
            self.bad_density,
            share / (1 - share),
        )
