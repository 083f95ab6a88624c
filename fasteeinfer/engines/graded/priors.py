"""The priors of a graded network's parameters. Much of them is learnt, by src_ext/graded/pooling.pxi."""

import numpy as np

from fasteeinfer.models.graded.dynamics import KEPT, PROCESS_NOISE, PROMPTNESS, READING_NOISE, SETTLED_NOISE
from fasteeinfer.models.graded.scale import varies
from fasteeinfer.models.graded.streams import SHAPES
from fasteeinfer.utils import Floats

from .design import GradedDesign
from .timeline import STEADY

# For each kind of weight: a Beta prior on the share that is present, the usual sd of one that is, and how
# many sds there are to choose from. Replicates size a course.
KINDS = {
    "edge": (1.0, 1.0, 1.0, 4),
    "cause": (0.1, 1.0, 0.7, 4),
    "action": (1.0, 2.0, 1.0, 4),
    "scale": (1.0, 1.0, 4.0, 4),
    "found": (0.2, 2.0, 2.0, 4),
    "offset": (0.2, 2.0, 0.7, 4),
    "bias": (1.0, 1.0, 2.0, 4),
    "course": (1.0, 1.0, 1.0, 1),
}
# Normal priors on the kinetics: their means, then their sds
LEVEL_PRIOR = (0.0, -3.0, -2.0, -2.0, 0.6), (1.5, 1.5, 1.5, 1.5, 0.8)
ACTIVITY_PRIOR = (0.0, -4.0, 0.0, -3.5, 1.0), (1.5, 1.0, 0.0, 1.0, 0.0)
CAUSE_PRIOR = (1.0, -1.5, 0.0, 0.0, 1.0), (2.0, 1.0, 0.0, 1.0, 0.0)
BATCH_PRIOR = (12.0, -12.0, 0.0, 0.0, 1.0), (0.0, 0.0, 0.0, 1.0, 0.0)


def kinetics_priors(design: GradedDesign) -> Floats:
    """[mean or sd, level then hidden stream, k]. An sd of 0 fixes a value."""
    count = design.problem.n_components
    repeats = count, len(design.streams.regulators), design.streams.causes - 1, 1
    means, sds = np.repeat([LEVEL_PRIOR, ACTIVITY_PRIOR, CAUSE_PRIOR, BATCH_PRIOR], repeats, 0).swapaxes(0, 1)
    noise = np.log(design.scale.stated_noise()).clip(-12, 12)
    np.copyto(means[:count, READING_NOISE], noise, where=~np.isnan(noise))
    sds[:count, READING_NOISE] *= np.isnan(noise) & (design.measured > 0)
    sds[:count][design.movable == 0] = 0
    sds[:count, SETTLED_NOISE] *= (design.timeline.kind_of_row == STEADY).any()
    sds[:, [KEPT, PROCESS_NOISE, PROMPTNESS]] *= design.timeline.continues.any()
    return np.array([means, sds], order="C")


class Priors:
    """One chain's. Columns of one *group* share a chance of being present, and a size."""

    usual_kinetics = np.array([LEVEL_PRIOR, ACTIVITY_PRIOR])

    def __init__(self, design: GradedDesign) -> None:
        streams, columns, edges = design.streams, design.columns, design.problem.edges
        labels = [("edge", 0) if edge else ("cause", stream) for stream, edge in enumerate(columns.is_edge)]
        labels += [("edge", 0)] * len(columns.own_place)
        for column, stream in enumerate(columns.stream_of_column[streams.first_push :], streams.first_push):
            kind = streams.pushes[stream - streams.first_push].kind
            kind = "offset" if kind == "bias" and column != stream else kind
            labels[column] = kind, 0 if kind in ("course", "scale") else stream
        groups = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        self.group_of = np.array([groups[label] for label in labels], np.longlong)
        self.open_count = np.isnan(design.weight_priors.chance).sum(0, float)
        self.groups = np.c_[[KINDS[kind] for kind, _ in groups], np.bincount(self.group_of, self.open_count)]
        self.stated_share = edges.share * edges.opened.any()
        self.varies = varies(design.data.values)
        # What a sweep takes as given, and `Sweeper.draw_priors` draws in place
        self.chance, self.weak_chance, self.slab_precision = np.zeros((3, len(columns)))
        self.shape_cdf = np.zeros(len(SHAPES))
        self.kinetics = kinetics_priors(design)
        self.factor_precision = design.factor_sds(design.data, 0)[design.timeline.samples] ** -2
