"""Where a chain over a graded network is, and where it starts."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fasteeinfer.engines.graded.design import GradedDesign
from fasteeinfer.models.graded.interventions import FREE, OFF
from fasteeinfer.models.graded.streams import Indices
from fasteeinfer.utils.logspace import Floats


@dataclass(eq=False)
class Position:
    """`GradedDesign` and `LevelDynamics` say how the arrays are laid out."""

    levels: Floats
    streams: Floats  # [stream, row]
    readings: Floats  # noisy levels; those of censored readings are drawn
    bad: NDArray[np.uint8]
    factors: Floats  # [sample]
    spread: Floats  # what each step's process variance is multiplied by
    kinetics: Floats
    weights: Floats
    forms: NDArray[np.uint8]  # twice the shape, plus 1 if the effect is weak
    cause_weights: Floats
    cause_levels: Floats  # [cause, row]: to which the treatments take them
    none: Floats  # [component]: the activity of what is off or inhibited
    window: Indices
    degrees_of_freedom: float = 4.0
    factor_sd: float = 0.0
    is_sparse: bool | None = None  # whether the burn-in has ruled weak effects out; None until it has judged

    @classmethod
    def start(cls, design: GradedDesign, kinetics: Floats, window: Indices, rng: Generator) -> "Position":
        """With no edges. An unmeasured component gets readings of its own, which the burn-in takes away."""
        timeline, streams, landmarks = design.timeline, design.streams, design.landmarks
        rows = timeline.row_of_sample[timeline.samples]
        factors = _rough_factors(design)
        readings = design.readings.copy()
        rough = design.rough_levels.copy()
        rough[:, rows] -= design.loading[:, None] * factors
        for hidden in np.flatnonzero(design.movable > design.measured).tolist():
            rough[hidden] = _as_targets_suggest(design, hidden, rough, rng)
            readings[hidden] = np.where(design.held[hidden], np.nan, rough[hidden])[rows]
        levels = np.where(np.isnan(rough), rng.standard_normal(rough.shape), rough)
        levels = np.where(design.held, design.shift, levels)
        levels[streams.inputs] = design.inputs[1]
        held_at = np.where(design.done.seen == OFF, landmarks.none[:, None], landmarks.high[:, None])
        activities = np.where(design.done.seen == FREE, levels, held_at)[streams.regulators]
        causes = rng.standard_normal((streams.causes, len(timeline)))
        causes[-1] = _batch_levels(levels, timeline.starts)[timeline.culture]
        return cls(
            levels=np.ascontiguousarray(levels),
            streams=np.ascontiguousarray(np.vstack([activities, causes, design.seen_inputs, design.pushes])),
            readings=readings,
            bad=np.ascontiguousarray(design.strays.T[:, timeline.samples] & design.may_be_bad, np.uint8),
            factors=factors,
            spread=np.ones(levels.shape),
            kinetics=kinetics.copy(),
            weights=np.zeros(design.weight_priors.chance.shape),
            forms=np.zeros(design.weight_priors.chance.shape, np.uint8),
            cause_weights=np.zeros((streams.causes, len(design.treatments))),
            cause_levels=np.zeros(causes.shape),
            none=landmarks.none.copy(),
            window=window,
        )


def _rough_factors(design: GradedDesign) -> Floats:
    """[sample]: what its typical reading suggests. Unless it is free, only as far as it stands out."""
    moves = design.loading > 0
    readings = np.ma.masked_invalid(np.where(design.censored, np.nan, design.readings)[moves])
    ratios = (readings - readings.mean(1, keepdims=True)) / design.loading[moves, None]
    typical = np.ma.median(ratios, 0).filled(0) if moves.any() else np.zeros(len(design.data))
    jumps = (2 * typical - np.roll(typical, 1) - np.roll(typical, -1)) / 4
    is_free = design.free_factors(design.data)[design.timeline.samples]
    return np.where(is_free, typical, jumps.clip(-design.largest_factor_sd, design.largest_factor_sd))


def _as_targets_suggest(design: GradedDesign, source: int, rough: Floats, rng: Generator) -> Floats:
    """[row]: an unmeasured component's levels, from its measured targets under signs drawn from the prior."""
    edges = design.problem.edges
    if (column := edges.column_of[source]) < 0:
        return np.asarray(np.nan)
    is_target = (rng.random(len(rough)) < edges.present[:, column]) & (design.measured > 0)
    signs = np.where(rng.random(len(rough)) < edges.positive[:, column], 1, -1)
    levels = np.nansum(signs[is_target, None] * rough[is_target], 0)
    return np.asarray(levels / levels.std() if levels.std() else np.nan)


def _batch_levels(levels: Floats, starts: NDArray[np.integer]) -> Floats:
    """[trajectory]: the first principal component of the trajectories' means."""
    means = np.add.reduceat(levels, starts[:-1], 1) / np.diff(starts)
    return np.asarray(np.linalg.svd(means, full_matrices=False)[2][0] * np.sqrt(means.shape[1]))
