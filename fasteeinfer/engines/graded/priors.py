"""What a graded network's parameters have in common, which is learnt along with them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator
from scipy.special import betaln, logit

import fasteeinfer._graded as _graded
from fasteeinfer.models.graded.dynamics import KEPT, PROCESS_NOISE, PROMPTNESS, READING_NOISE, SETTLED_NOISE
from fasteeinfer.models.graded.scale import varies
from fasteeinfer.models.graded.streams import SHAPES
from fasteeinfer.utils import Floats

from .causes import CauseResponses
from .design import GradedDesign
from .position import Position
from .timeline import STEADY
from .windows import draw_choice, seed_from

# For each kind of weight: a Beta prior on the share that is present, the usual sd of one that is, and how
# many sds there are to choose from. Each is twice the last, and a tenth as likely. Replicates size a course.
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
WEAK_SHARE = 0.5, 2  # a Beta prior on the share of the other opened edges that have a weak effect
WEAK_SD = 0.05, 0.2  # the least and the most
SHAPE_COUNTS = np.array([2.0] + [0.4] * (len(SHAPES) - 1))  # a Dirichlet prior
# Each source's share of possible targets is Beta, with about the stated mean. A low concentration gives hubs.
SHIFTS, CONCENTRATIONS = map(np.ravel, np.meshgrid(np.linspace(-2.1, 2.1, 15), np.geomspace(0.1, 10, 9)))
HUB_LOG_PRIOR = -0.5 * (SHIFTS / 0.7) ** 2 - 0.5 * (np.log(CONCENTRATIONS) / 1.5) ** 2
# Normal priors on the kinetics: their means, then their sds
LEVEL_PRIOR = (0.0, -3.0, -2.0, -2.0, 0.6), (1.5, 1.5, 1.5, 1.5, 0.8)
ACTIVITY_PRIOR = (0.0, -4.0, 0.0, -3.5, 1.0), (1.5, 1.0, 0.0, 1.0, 0.0)
CAUSE_PRIOR = (1.0, -1.5, 0.0, 0.0, 1.0), (2.0, 1.0, 0.0, 1.0, 0.0)
BATCH_PRIOR = (12.0, -12.0, 0.0, 0.0, 1.0), (0.0, 0.0, 0.0, 1.0, 0.0)
FACTOR_SHARES = np.geomspace(0.03, 1, 24)  # of the largest sd that a sample's factor may have, equally likely
BAD_CELLS = 1.0, 300.0  # a Beta prior on their share


@dataclass(eq=False)
class Priors:
    """What a sweep takes as given."""

    chance: Floats  # [column]
    weak_chance: Floats
    slab_precision: Floats
    weak_precision: float
    shape_cdf: Floats
    kinetics_mean: Floats
    kinetics_sd: Floats
    bad_odds: Floats  # [sample]
    factor_precision: Floats  # [sample]


class Hyperpriors:
    """Columns of one *group* share a chance of being present, and a size."""

    def __init__(self, design: GradedDesign) -> None:
        self._design = design
        streams, columns = design.streams, design.columns
        labels = [("edge", 0) if edge else ("cause", stream) for stream, edge in enumerate(columns.is_edge)]
        labels += [("edge", 0)] * len(columns.own_place)
        for column, stream in enumerate(columns.stream_of_column[streams.first_push :], streams.first_push):
            kind = streams.pushes[stream - streams.first_push].kind
            kind = "offset" if kind == "bias" and column != stream else kind
            labels[column] = kind, 0 if kind in ("course", "scale") else stream
        groups = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        self._group = np.array([groups[label] for label in labels], np.longlong)
        self._open = np.isnan(design.weight_priors.chance).sum(0)
        self._groups = np.c_[[KINDS[kind] for kind, _ in groups], np.bincount(self._group, self._open)]
        self.edges = streams.of_sources
        self._is_edge = columns.is_edge[columns.stream_of_column] > 0
        self._stated_chance = design.problem.edges.share * design.problem.edges.opened.any()
        self._hub_shapes = CONCENTRATIONS * np.exp([0 * SHIFTS, -logit(self._stated_chance) - SHIFTS])
        self._hub_evidence = cache(self._find_hub_evidence)

        count = design.problem.n_components
        repeats = count, len(streams.regulators), streams.causes - 1, 1
        self.kinetics = (
            np.repeat([LEVEL_PRIOR, ACTIVITY_PRIOR, CAUSE_PRIOR, BATCH_PRIOR], repeats, 0)
            .swapaxes(0, 1)
            .copy()
        )
        noise = np.log(design.scale.stated_noise()).clip(-12, 12)
        self.kinetics[0, :count, READING_NOISE] = np.where(
            np.isnan(noise), LEVEL_PRIOR[0][READING_NOISE], noise
        )
        self.kinetics[1, :count, READING_NOISE] *= np.isnan(noise) & (design.measured > 0)
        self.kinetics[1, :count][design.movable == 0] = 0
        self.kinetics[1, :count, SETTLED_NOISE] *= (design.timeline.kind_of_row == STEADY).any()
        self.kinetics[1][:, [KEPT, PROCESS_NOISE, PROMPTNESS]] *= design.timeline.continues.any()
        self.causes = CauseResponses(design)
        self._varies = varies(design.data.values)
        self._is_free = design.has_free_factor
        self._cells = np.count_nonzero(~np.isnan(design.readings))
        self._factor_sds = design.largest_factor_sd * FACTOR_SHARES + 1e-6
        self._free_precision = design.factor_sds(design.data, 0)[design.timeline.samples] ** -2

    def draw(self, at: Position, hubs: bool, rng: Generator) -> Priors:
        """Given the position. Unless `hubs`, no source is favoured for the targets that it has."""
        design = self._design
        chance, precision, taken = _graded.draw_groups(at, self._group, self._groups, design, seed_from(rng))
        taken = taken[self.edges]
        left = self._open[self.edges] - taken
        chance[self.edges] = self._stated_chance
        if hubs and 0 < self._stated_chance < 1:
            chance[self.edges] = self._draw_source_shares(taken, left, rng)
        present = at.weights != 0
        weak = at.weights[present & (at.forms & 1).view(bool)]
        weak_chance = np.zeros(len(chance))
        if design.problem.max_in_degree is None:
            absent = left.sum() - len(weak)
            weak_chance[self.edges] = rng.beta(WEAK_SHARE[0] + len(weak), WEAK_SHARE[1] + absent)
        weak_variance = (weak @ weak + 2 * WEAK_SD[0] * WEAK_SD[1]) / rng.chisquare(len(weak) + 2)
        weak_sd = min(max(weak_variance**0.5, WEAK_SD[0]), WEAK_SD[1])
        shapes = np.bincount(at.forms[present & self._is_edge] >> 1, minlength=len(SHAPES))
        bad = np.count_nonzero(at.bad)
        bad_share = rng.beta(BAD_CELLS[0] + bad, BAD_CELLS[1] + self._cells - bad)
        kinetics_mean, kinetics_sd = self._draw_kinetics(at.kinetics, present, rng)
        return Priors(
            np.minimum(chance + 1e-9, 1 - 1e-9) * (self._open > 0),
            weak_chance,
            precision,
            weak_sd**-2,
            rng.dirichlet(SHAPE_COUNTS + shapes).cumsum(),
            kinetics_mean,
            kinetics_sd,
            bad_share / (1 - bad_share) * design.may_be_bad,
            self._draw_factor_precision(at, rng),
        )

    def _draw_kinetics(self, kinetics: Floats, present: Floats, rng: Generator) -> Floats:
        """The levels whose readings vary share a mean and an sd. So do the activities that have targets."""
        priors = self.kinetics.copy()
        has_targets = present[:, : len(self._design.streams.regulators)].any(0)
        first = 0
        for is_seen, usual in (self._varies, LEVEL_PRIOR), (has_targets, ACTIVITY_PRIOR):
            nodes = slice(first, first + is_seen.size)
            _graded.pool_kinetics(kinetics[nodes], is_seen, np.array(usual), priors[:, nodes], seed_from(rng))
            first = nodes.stop
        return priors

    def _draw_factor_precision(self, at: Position, rng: Generator) -> Floats:
        factors = at.factors[~self._is_free]
        sds = self._factor_sds
        log_likelihood = -len(factors) * np.log(sds) - 0.5 * (factors @ factors) / sds**2
        at.factor_sd = float(sds[draw_choice(log_likelihood, rng)])
        return np.where(self._is_free, self._free_precision, at.factor_sd**-2)

    def _find_hub_evidence(self, taken: float, left: float) -> Floats:
        """Of one source with so many targets, under each Beta distribution."""
        a, b = self._hub_shapes
        return betaln(a + taken, b + left) - betaln(a, b)

    def _draw_source_shares(self, taken: Floats, left: Floats, rng: Generator) -> Floats:
        log_weights = sum(map(self._hub_evidence, taken.tolist(), left.tolist()), HUB_LOG_PRIOR)
        a, b = self._hub_shapes[:, draw_choice(log_weights, rng)]
        return rng.beta(a + taken, b + left)
