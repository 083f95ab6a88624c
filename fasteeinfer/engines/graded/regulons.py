"""What all of a genome's targets share: the regulators' activities, and how the samples depend on each other.

Samples of like conditions share far more than the network explains. So every target's noise has one
covariance between the samples, which stands for any number of hidden causes. Once that is divided out, each
target is an ordinary regression on the activities. Only a regulator's transcript and its stated targets say
what its activity is: if every gene had a say, activities would drift to whatever modules are largest.
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array
from scipy.special import expit, logit, ndtri

import fasteeinfer._graded as _graded
from fasteeinfer.core.immutable import immutable
from fasteeinfer.models.graded.dynamics import KEPT, PROMPTNESS, transitions
from fasteeinfer.models.graded.interventions import FREE, OFF
from fasteeinfer.utils import Floats, Indices, Mask

from .design import GradedDesign, centred
from .timeline import spaced

MOST_CAUSES = 300
MOST_POOLED = 5000  # targets, to learn what they share
ROUNDS = 3  # of each estimate that is refined in turn
WILD = 3.0  # standard deviations
# So many standard errors make an edge clear. They start low, until no regulon passes for a hidden cause.
CLEAR = 2, 2.5, 3, 4, 5
BULK = 0.3  # the share of the targets that a regulator is sure to leave alone
SLAB_VARIANCE = 0.25  # as in genome.pxi
TIED = 0.5  # the prior chance that a transcript shows its activity
LEAST_TESTED, SHUFFLES, FITTING = 30, 20, 3.0  # stated edges; the standard errors beyond chance
PAIRED = 10  # other members, with which each is compared
MOST_WEAK = 10  # effects on one target
PILOTS = 12
TRUST_WORTH = 10  # stated edges that hold
LAGS = -12.0, -1.0, 0.4, 1.5  # the logit of the share of a level that is kept in a step


@immutable
class Causes:
    """The directions in which the noise of the samples is larger than in the rest."""

    axes: Floats  # [row, cause]
    shrink: Floats  # [cause]: the rest's sd over its own
    limits: Floats  # [row]: of a whitened value, so that two wild readings in one sample make no edge

    def refitted(self, errors: Floats, rng: Generator) -> "Causes":
        """From errors [target, row]: their principal components, down to what chance would give."""
        targets, rows = errors.shape
        errors = errors / self.whiten(errors)[1]
        basis = np.linalg.qr(errors.T @ (errors @ rng.standard_normal((rows, min(rows, MOST_CAUSES)))))[0]
        variances, axes = np.linalg.eigh((errors @ basis).T @ (errors @ basis))
        is_real = variances > 1e-6 * variances.mean()
        variances = variances[is_real]
        unlisted = max(min(rows - 1, targets) - basis.shape[1], 0)
        ranks = unlisted + np.arange(1, len(variances) + 1)
        rest = (max(np.vdot(errors, errors) - variances.sum(), 0) + variances.cumsum()) / ranks
        free = np.maximum(max(rows - 1, targets) - ranks[::-1] + unlisted, 1)
        by_chance = rest * (1 + np.sqrt(ranks / free)) ** 2  # Marchenko and Pastur's edge
        count = np.flatnonzero(np.r_[True, variances <= by_chance])[-1]
        noise = rest[max(count - 1, 0) :][:1] * np.minimum(1, min(rows - 1, targets) / max(rows - 1, 1))
        return Causes(basis @ axes[:, is_real][:, count:], np.sqrt(noise / variances[count:]), self.limits)

    def whiten(self, values: Floats) -> tuple[Floats, Floats]:
        """Values [any, row] with independent noise and a mean square of 1, and what they were divided by."""
        values = values - (values @ self.axes) * (1 - self.shrink) @ self.axes.T
        limits = self.limits * np.sqrt((values**2).mean(1, keepdims=True) + 1e-30)
        values = values.clip(-limits, limits)
        sizes = np.sqrt((values**2).mean(1, keepdims=True)) + 1e-9
        return values / sizes, sizes


class Members(NamedTuple):
    """What may show the activities: each stated edge's target, then each regulator's own transcript."""

    genes: Indices  # rows of the levels, which have the transcripts' effects appended
    regulators: Indices
    chances: Floats
    signs: Floats  # 0 if none is stated

    def matrix(self, weights: Floats, genes: int) -> csr_array:
        return csr_array((weights, (self.regulators, self.genes)), (self.regulators[-1] + 1, genes))


@immutable
class Regulons:
    """A column is a stream of the design. Only the rows that have readings are kept."""

    columns: Floats  # [column, row]: as the targets feel them, after the lag
    causes: Causes
    lag: Floats  # the kinetics that all the levels share
    chances: Floats  # [column]: of a weight that has no prior of its own
    weak: Floats  # the chance that any other edge has a weak effect, and the sd of one
    trust: float  # by which the stated priors are multiplied
    members: Indices  # [gene or column, stated edge]
    echoes: Floats  # [stated edge]: the part of its product that is only the gene's own share of the activity

    @classmethod
    def of(cls, design: GradedDesign, rng: Generator) -> "Regulons":
        levels = responses(design)
        pooled = spaced(len(levels), MOST_POOLED)
        errors = levels[pooled]
        is_disturbed = design.done.disturbed[:, design.timeline.is_read].any(0)
        causes = Causes(np.zeros((levels.shape[1], 0)), np.zeros(0), np.where(is_disturbed, np.inf, WILD))
        lag, columns = _find_lag(design, errors, causes.refitted(errors, rng))
        count = len(design.streams.regulators)
        shown = np.vstack([levels, centred(columns[:count])])
        members = _stated_members(design)
        fits = _priors_fit(members, causes.whiten(shown)[0], rng)
        if not fits:
            members = Members._make(each[-count:] for each in members)

        for clear in CLEAR:
            columns[:count], trust, shares = _find_activities(members, shown, causes)
            for _ in range(2):
                errors = _without_clear_edges(levels[pooled], centred(columns), causes, clear)
                causes = causes.refitted(errors, rng)

        # Whatever signs were stated, a regulator that is knocked out is less active.
        is_off = regulators_off(design)
        is_reversed = (columns[:count] * is_off).sum(1) > is_off.sum(1)
        columns[:count][is_reversed] *= -1
        shares[is_reversed[members.regulators]] *= -1

        stated = np.array([members.genes, members.regulators])[:, : len(members.genes) - count]
        echoes = shares[: stated.shape[1]] * causes.whiten(levels[stated[0]])[1][:, 0]
        echoes *= levels.shape[1] / causes.whiten(columns[:count])[1][stated[1], 0]
        chances = np.where(design.columns.is_edge, design.problem.edges.share, 0.1)
        most_weak = min(0.5, MOST_WEAK / max(count, 1)) * (design.problem.max_in_degree is None)
        found = cls(
            columns,
            causes,
            lag,
            chances,
            np.array([most_weak / 2, _graded.WEAK_SD[1] / 2]),
            trust * fits,
            stated,
            echoes,
        )
        for _ in range(PILOTS):  # stochastic EM
            moments, _, weak, squares = found.sample(design, levels, pooled, 2, 1, rng)
            taken = moments[..., 0].sum(0) + 1
            weak_share = min(weak / (len(pooled) * max(count, 1)), most_weak)
            found = replace(
                found,
                chances=taken / (len(pooled) + 1 / np.maximum(chances, 1e-9)),
                weak=np.array([weak_share, np.sqrt(squares / (weak + 1)).clip(*_graded.WEAK_SD)]),
            )
        return found

    def sample(
        self,
        design: GradedDesign,
        levels: Floats,
        targets: Indices,
        iterations: int,
        draws: int,
        rng: Generator,
    ) -> tuple[Floats, Floats, float, float]:
        """Their weights' moments and some draws; then the number of weak ones, and their sum of squares."""
        columns, column_sizes = self.causes.whiten(centred(self.columns))
        whitened, sizes = self.causes.whiten(levels[targets])
        scores = whitened @ columns.T
        is_here = np.isin(self.members[0], targets)
        scores[targets.searchsorted(self.members[0, is_here]), self.members[1, is_here]] -= self.echoes[
            is_here
        ]
        stated = design.weight_priors.chance[targets]
        is_doubted = (stated > 0) & (stated < 1) & (design.columns.is_edge > 0)
        chances = np.where(is_doubted, self.trust * stated + (1 - self.trust) * self.chances, stated)
        chances = np.where(np.isnan(stated), self.chances, chances) * (column_sizes.T > 1e-6)
        positive = np.where(is_doubted & (self.trust == 0), 0.5, design.weight_priors.positive[targets])
        products = columns @ columns.T
        sampler = _graded.Targets(
            products,
            design.columns.is_edge,
            columns.shape[1],
            design.max_in_degree,
            *self.weak,
            rng.integers(2**63),
        )
        moments, drawn = sampler.sample(
            scores, chances, positive.astype(float), 1 + iterations // 8, iterations, draws
        )
        units = sizes / np.maximum(column_sizes.T, 1e-6)
        moments[..., 2:] *= units[..., None] ** [1, 2]
        return moments, drawn * units, sampler.weak_count, sampler.weak_squares


def regulators_off(design: GradedDesign) -> Mask:
    """[regulator, row]."""
    return design.done.seen[design.streams.regulators][:, design.timeline.is_read] == OFF


def responses(design: GradedDesign) -> Floats:
    """[component, row], centred. A level that is missing, or was set from outside, says nothing."""
    is_set = (design.done.hold != FREE) | (design.done.factor != 1)
    return centred(np.where(is_set, np.nan, design.without_depth)[:, design.timeline.is_read])


def lagged_streams(design: GradedDesign, lag: Floats) -> Floats:
    """[column, row]: where each transcript, input or push would take a level, with a weight of 1."""
    transcripts = design.landmarks.under_holds(np.nan_to_num(design.without_depth), design.done.seen)
    transcripts = transcripts[design.streams.regulators]
    kept, late, _ = transitions(lag[None], design.timeline.steps)
    drives = late * transcripts + (1 - late) * np.roll(transcripts, 1, 1)
    lagged = (1 - kept) * np.vstack([drives, design.seen_inputs, design.pushes])
    for row in np.flatnonzero(design.timeline.continues):
        lagged[:, row] += kept[0, row] * lagged[:, row - 1]
    return lagged[:, design.timeline.is_read]


def _find_lag(design: GradedDesign, levels: Floats, causes: Causes) -> tuple[Floats, Floats]:
    """The kinetics under which the levels follow their best columns most closely, and those columns."""
    whitened = causes.whiten(levels)[0]
    is_open = design.weight_priors.chance[spaced(len(design.measured), MOST_POOLED)] != 0

    def closeness(lag: Floats) -> float:
        products = whitened @ causes.whiten(centred(lagged_streams(design, lag)))[0].T
        return float((products**2 * is_open).max(1).sum())

    options = np.zeros((2 * len(LAGS), PROMPTNESS + 1))
    options[:, [KEPT, PROMPTNESS]] = list(product(LAGS, (1, 0)))
    best = max(options, key=closeness) if design.timeline.continues.any() else options[0]
    return best, lagged_streams(design, best)


def _stated_members(design: GradedDesign) -> Members:
    count = len(design.streams.regulators)
    priors = design.weight_priors
    genes, regulators = np.nonzero(priors.chance[:, :count] > design.problem.edges.share)
    return Members(
        np.r_[genes, len(priors.chance) + np.arange(count)],
        np.r_[regulators, np.arange(count)],
        np.r_[priors.chance[genes, regulators], np.full(count, TIED)],
        np.r_[2 * priors.positive[genes, regulators] - 1, np.ones(count)],
    )


def _priors_fit(members: Members, levels: Floats, rng: Generator) -> bool:
    """Whether a regulon's members are more alike than they would be with the priors shuffled among them."""
    order = np.lexsort([rng.random(len(members.genes)), members.regulators])
    pairs = np.hstack([[order[:-apart], order[apart:]] for apart in range(1, min(PAIRED, len(order)) + 1)])
    pairs = pairs[:, members.regulators[pairs[0]] == members.regulators[pairs[1]]]
    stated = len(members.genes) - len(np.unique(members.regulators))
    if stated < LEAST_TESTED or not members.regulators.any():
        return True
    pairs = pairs[:, spaced(pairs.shape[1], MOST_POOLED)]

    def likeness(genes: Indices) -> float:
        first, second = genes[pairs]
        return float(np.einsum("ij,ij->i", levels[first], levels[second])[first != second].var())

    shuffled = [
        likeness(np.r_[rng.permutation(members.genes[:stated]), members.genes[stated:]])
        for _ in range(SHUFFLES)
    ]
    return bool(likeness(members.genes) > np.mean(shuffled) + FITTING * np.std(shuffled))


def _find_activities(members: Members, levels: Floats, causes: Causes) -> tuple[Floats, float, Floats]:
    """[regulator, row], by least squares on the members, each as far as the others vouch for it.

    Also the share of the stated priors that hold, and each member's weight in its activity.
    """
    genes, regulators = members.genes, members.regulators
    if not len(genes):
        return levels[:0], 1.0, np.zeros(0)
    whitened, sizes = causes.whiten(levels)
    rows = levels.shape[1]
    is_stated = genes < len(levels) - regulators[-1] - 1
    is_read = sizes[genes, 0] > 1e-6

    def products(weights: Floats) -> tuple[Floats, Floats]:
        """Each member's with its regulon's sum, and the sum's own."""
        sums = members.matrix(weights, len(levels)) @ whitened
        own = np.einsum("ij,ij->i", sums, sums)[regulators]
        return np.einsum("ij,ij->i", sums[regulators], whitened[genes]) / rows, own / rows

    weights = members.chances * np.where(members.signs, members.signs, np.cos(genes))
    for _ in range(4 * ROUNDS):  # towards the first principal component, for the signs
        shared, own = products(weights)
        weights = members.chances * shared / np.sqrt(own + 1e-12)
    trust = 1.0
    for _ in range(ROUNDS + 1):
        shared, own = products(weights)
        others = np.maximum(own - 2 * weights * shared + weights**2, 1e-12)
        explained = np.minimum((shared - weights) ** 2 / others, 1) * is_read
        information = rows * SLAB_VARIANCE
        evidence = -0.5 * np.log1p(information) - 0.5 * rows * np.log1p(
            -explained * information / (1 + information)
        )
        doubted = is_stated & (members.chances < 1)
        belongs = expit(logit(members.chances * np.where(doubted, trust, 1)) + evidence) * is_read
        trust = min(
            1.0, (belongs[doubted].sum() + TRUST_WORTH) / (members.chances[doubted].sum() + TRUST_WORTH)
        )
        weights = belongs * np.where(shared < 0, -1, 1)

    # An activity rises with its transcript, with its stated signs, or else with most of its targets.
    upright = np.bincount(regulators, weights * (members.signs + 0.3 / np.bincount(regulators)[regulators]))
    weights *= np.where(upright < 0, -1, 1)[regulators]
    weights /= np.sqrt(np.bincount(regulators, weights**2) + 1e-12)[regulators]
    matrix = members.matrix(weights, len(levels))
    inverse = np.linalg.inv((matrix @ matrix.T).toarray() + 0.01 * np.eye(matrix.shape[0]))
    activities = inverse @ (matrix @ (levels / sizes))
    sds = activities.std(1) + 1e-9
    shares = (matrix.T @ inverse)[genes, regulators] / sizes[genes, 0] / sds[regulators]
    return activities / sds[:, None], trust, shares


def _without_clear_edges(levels: Floats, columns: Floats, causes: Causes, clear: float) -> Floats:
    """Left in, a large regulon would pass for a hidden cause.

    A column's standard error is taken from the bulk of the targets, which it does not regulate.
    """
    errors, sizes = causes.whiten(levels)
    whitened, column_sizes = causes.whiten(columns)
    levels = levels.copy()
    for _ in range(ROUNDS):
        slopes = errors @ whitened.T / errors.shape[1]
        scores = np.abs(slopes) / (np.quantile(np.abs(slopes), BULK, 0) / ndtri((1 + BULK) / 2) + 1e-9)
        best = scores.argmax(1)[:, None]
        slope = np.take_along_axis(slopes * (scores > clear), best, 1)
        errors -= slope * whitened[best[:, 0]]
        levels -= slope * sizes * (columns / column_sizes)[best[:, 0]]
    return levels
