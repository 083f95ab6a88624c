"""What a graded network's parameters have in common, which is learnt along with them."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import betaln, expit, logit

from fasteeinfer.engines.graded.causes import CauseResponses
from fasteeinfer.engines.graded.design import GradedDesign
from fasteeinfer.engines.graded.position import Position
from fasteeinfer.engines.graded.timeline import STEADY
from fasteeinfer.engines.graded.windows import draw_choice
from fasteeinfer.models.graded.dynamics import KEPT, PROCESS_NOISE, PROMPTNESS, READING_NOISE, SETTLED_NOISE
from fasteeinfer.models.graded.streams import SHAPES
from fasteeinfer.utils.logspace import Floats

# For each kind of weight: a Beta prior on the share that is present, and the usual sd of one that is
KINDS = {
    "edge": (1.0, 1.0, 1.0),
    "cause": (0.1, 1.0, 0.7),
    "action": (1.0, 2.0, 1.0),
    "scale": (1.0, 1.0, 4.0),
    "found": (0.2, 2.0, 2.0),
    "offset": (0.2, 2.0, 0.7),
    "bias": (1.0, 1.0, 2.0),
    "course": (1.0, 1.0, 1.0),
}
DOUBLINGS = np.arange(4)  # of that sd, each of which makes it a tenth as likely
WEAK_SHARE = 0.5, 2  # a Beta prior on the share of the other opened edges that have a weak effect
WEAK_SD = 0.05, 0.2  # the least and the most
SHAPE_COUNTS = np.array([2.0] + [0.4] * (len(SHAPES) - 1))  # a Dirichlet prior
# Each source's share of possible targets is Beta, with about the stated mean. A low concentration gives hubs.
SHIFTS, CONCENTRATIONS = np.linspace(-2.1, 2.1, 15)[:, None], np.geomspace(0.1, 10, 9)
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
        self._group = np.array([groups[label] for label in labels])
        self._present, self._absent, self._usual_sd = np.array([KINDS[kind] for kind, _ in groups]).T
        self._size_log_prior = -np.log(10) * DOUBLINGS
        self._is_sized = np.array([kind != "course" for kind, _ in groups])  # the replicates size a course
        self._is_learnt = np.isnan(design.weight_priors.chance)
        self._open = self._is_learnt.sum(0)
        self.edges = streams.of_sources
        self._stated_chance = design.problem.edges.share * design.problem.edges.opened.any()

        count = len(design.problem.components)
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
        self._varies = np.fmax.reduce(design.data.values) > np.fmin.reduce(design.data.values)
        self._is_free = design.free_factors(design.data)[design.timeline.samples]
        self._cells = np.count_nonzero(~np.isnan(design.readings))

    def draw(self, at: Position, hubs: bool, rng: Generator) -> Priors:
        """Given the position. Unless `hubs`, no source is favoured for the targets that it has."""
        present = at.weights != 0
        is_weak = present & (at.forms & 1).astype(bool)
        is_strong = present & ~is_weak
        chance, precision = self._draw_groups(self._sizes(at), is_strong, rng)
        taken = (is_strong & self._is_learnt).sum(0)[self.edges]
        left = self._open[self.edges] - taken
        chance[self.edges] = self._stated_chance
        if hubs and 0 < self._stated_chance < 1:
            chance[self.edges] = _draw_source_shares(taken, left, self._stated_chance, rng)
        weak = at.weights[is_weak]
        weak_chance = np.zeros(len(chance))
        if self._design.problem.max_in_degree is None:
            weak_chance[self.edges] = rng.beta(
                WEAK_SHARE[0] + len(weak), WEAK_SHARE[1] + left.sum() - len(weak)
            )
        weak_sd = np.sqrt((weak @ weak + 2 * np.prod(WEAK_SD)) / rng.chisquare(len(weak) + 2)).clip(*WEAK_SD)
        shapes = np.bincount(at.forms[:, self.edges][present[:, self.edges]] >> 1, minlength=len(SHAPES))
        bad = np.count_nonzero(at.bad)
        bad_share = rng.beta(BAD_CELLS[0] + bad, BAD_CELLS[1] + self._cells - bad)
        return Priors(
            chance.clip(1e-9, 1 - 1e-9) * (self._open > 0),
            weak_chance,
            precision,
            weak_sd**-2,
            rng.dirichlet(SHAPE_COUNTS + shapes).cumsum(),
            *self._draw_kinetics(at.kinetics, present, rng),
            bad_share / (1 - bad_share) * self._design.may_be_bad,
            self._draw_factor_precision(at, rng),
        )

    def _sizes(self, at: Position) -> Floats:
        """The weights, on the scale of their columns' priors."""
        sizes = at.weights.copy()
        sizes[:, self._design.columns.is_per_step > 0] *= expit(-at.kinetics[: len(sizes), KEPT, None])
        return sizes

    def _draw_groups(self, weights: Floats, is_strong: Floats, rng: Generator) -> tuple[Floats, Floats]:
        """[column]: the chance that a weight is present, and its precision if it is."""
        taken = np.bincount(self._group, (is_strong & self._is_learnt).sum(0))
        chances = rng.beta(self._present + taken, self._absent + np.bincount(self._group, self._open) - taken)
        counts = np.bincount(self._group, is_strong.sum(0))[:, None]
        squares = np.bincount(self._group, np.einsum("ij,ij,ij->j", weights, weights, is_strong))[:, None]
        sds = self._usual_sd[:, None] * 2.0**DOUBLINGS
        chosen = self._is_sized * draw_choice(
            self._size_log_prior - counts * np.log(sds) - 0.5 * squares / sds**2, rng
        )
        return chances[self._group], sds[self._group, chosen[self._group]] ** -2

    def _draw_kinetics(self, kinetics: Floats, present: Floats, rng: Generator) -> tuple[Floats, Floats]:
        """The levels whose readings vary share a mean and an sd, and so do the activities that have
        targets."""
        means, sds = self.kinetics.copy()
        count, regulators = len(present), len(self._design.streams.regulators)
        is_seen = np.append(self._varies, present[:, :regulators].any(0))[:, None]
        for nodes, prior in ((slice(count), LEVEL_PRIOR), (slice(count, count + regulators), ACTIVITY_PRIOR)):
            usual, spread = np.array(prior)
            spread = np.maximum(spread, 0.1) / np.sqrt(2)  # half of the variance is shared
            is_pooled = sds[nodes] == prior[1]
            is_pooled &= sds[nodes] > 0
            informs = is_pooled & is_seen[nodes]
            seen = informs.sum(0)
            gaps = (kinetics[nodes] - usual) * informs
            # A normal and scaled inverse chi-squared prior, worth one node for the mean and six for the sd
            shrunk = gaps.sum(0) / (seen + 1)
            variance = (4 * spread**2 + (gaps**2).sum(0) - (seen + 1) * shrunk**2) / rng.chisquare(seen + 6)
            mean = usual + shrunk + np.sqrt(variance / (seen + 1)) * rng.standard_normal(len(usual))
            np.copyto(means[nodes], mean, where=is_pooled)
            np.copyto(sds[nodes], np.sqrt(variance), where=is_pooled)
        return means, sds

    def _draw_factor_precision(self, at: Position, rng: Generator) -> Floats:
        design = self._design
        factors = at.factors[~self._is_free]
        sds = design.largest_factor_sd * FACTOR_SHARES + 1e-6
        log_likelihood = -len(factors) * np.log(sds) - 0.5 * (factors @ factors) / sds**2
        at.factor_sd = float(sds[draw_choice(log_likelihood, rng)])
        return design.factor_sds(design.data, at.factor_sd)[design.timeline.samples] ** -2


def _draw_source_shares(taken: Floats, left: Floats, stated: float, rng: Generator) -> Floats:
    pairs, repeats = np.unique(taken + 1j * left, return_counts=True)  # far quicker than along an axis
    b = CONCENTRATIONS * np.exp(-logit(stated) - SHIFTS)
    a = np.broadcast_to(CONCENTRATIONS, b.shape)
    evidence = betaln(a[..., None] + pairs.real, b[..., None] + pairs.imag) @ repeats
    evidence -= len(taken) * betaln(a, b)
    chosen = draw_choice((evidence + HUB_LOG_PRIOR).ravel(), rng)
    return np.asarray(rng.beta(a.flat[chosen] + taken, b.flat[chosen] + left))
