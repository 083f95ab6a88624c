"""How the hidden causes respond to what is done from outside.

Treatments often act through a few shared routes, as species do through a resource that they all use. A cause
that could not respond would take that for noise, and forecasts would lose it.
"""

import numpy as np
from numpy.random import Generator

from fasteeinfer.models.graded.dynamics import transitions

from .design import GradedDesign
from .position import Position

# Of a cause's response to all the treatments together, equally likely
RESPONSE_SDS = np.geomspace(0.03, 4, 15)


class CauseResponses:
    def __init__(self, design: GradedDesign) -> None:
        self._design = design
        treatments, streams = design.treatments, design.streams
        self._used = design.routed_treatments
        self._bias = len(treatments) - len(streams.pushes)
        self._means = treatments[self._used].mean(1)
        self._units = treatments[self._used].std(1) * np.sqrt(len(self._used))
        self._standard = (treatments[self._used].T - self._means) / self._units

    def redraw(self, at: Position, rng: Generator) -> None:
        """A ridge regression for each cause, whose penalty is drawn with the weights integrated out."""
        if not len(self._used):
            return
        streams = self._design.streams
        paths = at.streams[streams.of_causes]
        kept, _, noise = transitions(at.kinetics[-streams.causes :], self._design.timeline.steps)
        errors = (paths - kept * np.roll(paths, 1, 1)) / noise
        for weights, gain, error in zip(at.cause_weights, (1 - kept) / noise, errors, strict=True):
            whitened = self._standard * gain[:, None]
            information, axes = np.linalg.eigh(whitened.T @ whitened)
            scores = error @ whitened @ axes
            precisions = information.clip(0) + RESPONSE_SDS[:, None] ** -2
            log_evidence = 0.5 * (
                scores**2 / precisions - np.log(precisions * RESPONSE_SDS[:, None] ** 2)
            ).sum(1)
            precision = precisions[rng.gumbel(log_evidence).argmax()]
            weights[self._used] = axes @ rng.normal(scores / precision, precision**-0.5) / self._units
            weights[self._bias] = -weights[self._used] @ self._means
        at.cause_levels[:] = at.cause_weights @ self._design.treatments
