"""Where a chain over a graded network is, and where it starts."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from fasteeinfer.utils import Bytes, Floats, Indices

from .design import GradedDesign
from .priors import kinetics_priors

ALL_OFFERED = 12  # open edges of a target. Of four times as many, one draw is at first offered half.


@dataclass(eq=False)
class Position:
    """`GradedDesign` and `LevelDynamics` say how the arrays are laid out."""

    levels: Floats
    streams: Floats  # [stream, row]
    readings: Floats  # noisy levels; those of censored readings are drawn
    bad: Bytes
    factors: Floats  # [sample]
    spread: Floats  # what each step's process variance is multiplied by
    kinetics: Floats
    weights: Floats
    forms: Bytes  # twice the shape, plus 1 if the effect is weak
    cause_weights: Floats
    cause_levels: Floats  # [cause, row]: to which the treatments take them
    none: Floats  # [component]: the activity of what is off or inhibited
    window: Indices
    hubs: Floats  # see src_ext/graded/pooling.pxi
    offered: Floats  # the chance that a draw of regulators tries an absent edge
    degrees_of_freedom: float = 4.0
    factor_sd: float = 0.0
    is_sparse: bool | None = None  # whether the burn-in has ruled weak effects out; None until it has judged

    @classmethod
    def start(cls, design: GradedDesign, window: Indices, rng: Generator) -> "Position":
        """With no edges. An unmeasured component gets readings of its own, which the burn-in takes away."""
        timeline, streams, landmarks = design.timeline, design.streams, design.landmarks
        rows = timeline.sampled_rows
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
        activities = landmarks.under_holds(levels, design.done.seen)[streams.regulators]
        causes = np.zeros((streams.causes, len(timeline)))
        shape = design.weight_priors.chance.shape
        open_edges = design.problem.edges.opened.sum(1, keepdims=True).clip(ALL_OFFERED)
        return cls(
            levels=np.ascontiguousarray(levels),
            streams=np.ascontiguousarray(np.vstack([activities, causes, design.seen_inputs, design.pushes])),
            readings=readings,
            bad=np.ascontiguousarray(design.strays.T[:, timeline.samples] & design.may_be_bad, np.uint8),
            factors=factors,
            spread=np.ones(levels.shape),
            kinetics=kinetics_priors(design)[0],
            weights=np.zeros(shape),
            forms=np.zeros(shape, np.uint8),
            cause_weights=np.zeros((streams.causes, len(design.treatments))),
            cause_levels=causes,
            none=landmarks.none.copy(),
            window=window,
            hubs=np.zeros(2),
            offered=np.full(shape, np.sqrt(ALL_OFFERED / open_edges), np.float32),
        )


def _rough_factors(design: GradedDesign) -> Floats:
    """[sample]: what its typical reading suggests. Unless it is free, only as far as it stands out."""
    moves = design.loading > 0
    readings = np.ma.masked_invalid(np.where(design.censored, np.nan, design.readings)[moves])
    ratios = (readings - readings.mean(1, keepdims=True)) / design.loading[moves, None]
    typical = np.ma.median(ratios, 0).filled(0) if moves.any() else np.zeros(len(design.data))
    jumps = (2 * typical - np.roll(typical, 1) - np.roll(typical, -1)) / 4
    jumps = jumps.clip(-design.largest_factor_sd, design.largest_factor_sd)
    return np.where(design.has_free_factor, typical, jumps)


def _as_targets_suggest(design: GradedDesign, source: int, rough: Floats, rng: Generator) -> Floats:
    """[row]: an unmeasured component's levels, from its measured targets under signs drawn from the prior."""
    edges = design.problem.edges
    if (column := edges.column_of[source]) < 0:
        return np.asarray(np.nan)
    is_target = (rng.random(len(rough)) < edges.present[:, column]) & (design.measured > 0)
    signs = np.where(rng.random(len(rough)) < edges.positive[:, column], 1, -1)
    levels = np.nansum(signs[is_target, None] * rough[is_target], 0)
    return np.asarray(levels / levels.std() if levels.std() else np.nan)
