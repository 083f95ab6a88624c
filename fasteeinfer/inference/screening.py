"""Screening: estimates for every class and expert, then full scores for those that hold the posterior.

A *cell* is an expert (a goal and a kind: see `mixture.py`) and a class of candidates. Its *gain* is what the
actions add to the class's conventional log-likelihood. That is a curve over the expert's confidence, and in
full it takes a run of the filter at every node of the confidence. `Screen` spares most of those runs:

1. One conventional run scores every class. The best is the *leader*.
2. Every expert is run on the leader at a few nodes, which gives each expert a curve.
3. The *informed* experts, who know the class, are *probed* on the classes that they could bring into
   contention: each gets one run, at one confidence. The leader's curve, tilted to pass through that gain,
   stands for the cell's own.
4. A *biased* expert acts on their belief whatever the class, so is taken to gain as on the leader. They are
   probed only where an error in that could matter.
   If another class now leads by far, it becomes the leader, and steps 2 to 4 are repeated.
5. The cells that hold all but `DROPPED` of the posterior are scored in full, at nodes where it lies.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fasteeinfer.core import UNRECORDED, Scores
from fasteeinfer.utils import Floats, Indices, Mask, Tick, log_sum, part_of, shares, silent

from .climbing import HOPELESS
from .confidence import Confidence, Given
from .exhaustive import ALIGNED
from .resampling import thinned

if TYPE_CHECKING:
    from .mixture import Average, MixtureLikelihood

# These keep every probability within the manual's 0.001 of the full calculation. A score cannot matter if it
# is `HOPELESS` nats behind the best, or twice that if it is only a guess.
DROPPED = 3e-4  # of the posterior, by the estimates
LEAST_SLACK = 2.0  # nats by which a biased expert may gain more on another class than on the leader
FAR_AHEAD = 4.0  # nats ahead of the leader, from which a class takes its place
LIKELIHOOD_SHARE = 0.1  # the weight of a flat prior in the choice, so that the likeliest classes are kept too


def _difference(one: Floats, other: Floats, impossible: float = 0.0) -> Floats:
    """Of logarithms; `impossible` where either is of 0."""
    return np.subtract(
        one, other, np.full(np.broadcast(one, other).shape, impossible), where=one + other > -np.inf
    )


class LeaderCurves:
    """Each expert's gain on the leader, from which one probe gives their gain on any class.

    An expert with no confidence acts at random, so gains alike on every class. From there, two classes'
    gains part in proportion to the log-odds of choosing the best action. That is exact if states are seen.
    """

    def __init__(
        self, coarse: Confidence, at_nodes: Floats, choices: int, stated: list[float | None]
    ) -> None:
        """From the gains [node of `coarse`, expert, experimenter]."""
        self._log_weights = coarse.log_weights[:, None, None, None]
        curves = coarse.on_grid(at_nodes)
        likeliest = curves.max(1).sum(1).argmax()
        point = int(np.clip(likeliest, *coarse.informative_range(choices)))
        self.probe = coarse.grid[[point]]  # the confidence of every probe
        self.at_probe = curves[point, ..., None]
        tilt = coarse.log_odds(coarse.grid) / coarse.log_odds(self.probe)
        # A stated confidence takes the place of every node's, so that experimenter's curves are flat.
        self._tilt = np.where([[value is None] for value in stated], tilt[:, None, None, None], 1.0)
        self._untilted = _difference(curves[..., None], self._tilt * self.at_probe)

    def through(self, experts: Mask, gains: Floats) -> Floats:
        """[grid point, expert, experimenter, class]: the curves that have these gains at `probe`."""
        return self._untilted[:, experts] + self._tilt * gains

    def averaged(self, experts: Mask, gains: Floats) -> Floats:
        """Those curves' averages over the prior of the confidence."""
        return log_sum(self.through(experts, gains) + self._log_weights)


class Screen:
    """One batch of classes. Arrays of cells are [expert, experimenter, class], and all are in nats."""

    def __init__(self, likelihood: "MixtureLikelihood", classes: Indices, tick: Tick) -> None:
        """Step 1."""
        self._likelihood = likelihood
        self._classes = classes
        self._tick = tick
        space = likelihood.problem.space
        self._log_mass = space.log_mass_of(classes)
        # This batch's share of the evidence that is known to lie in the whole space.
        self._elsewhere = likelihood.least_log_evidence + math.log(len(classes) / space.size / 2)
        self._is_informed = np.array([belief is None for _, _, belief in likelihood.experts])
        self._log_prior = likelihood.log_priors[:-1, :, None]
        self._choices = int(likelihood.data.chosen.sum())
        self._coarse = likelihood.confidence.coarse()
        self._error = self._coarse.error(self._choices)  # of a curve, between the coarse nodes
        self._is_given = isinstance(self._coarse, Given)  # so a probe is the full score

        # The conventional log-likelihood [experimenter, class].
        if likelihood.measured is None:
            self._measured = likelihood.filter(classes, likelihood.as_given, part_of(tick, 0, 3)).sum((0, 2))
        else:
            self._measured = likelihood.measured[:, classes]
        self._protocol = self._measured + likelihood.log_priors[-1, :, None] + likelihood.unrelated
        by_readings = self._measured.sum(0) + self._log_mass
        self._leader = int(by_readings.round(6).argmax())  # rounded, so that processors agree
        self._is_close = by_readings > by_readings[self._leader] - 2 * HOPELESS
        self.possible = bool(np.isfinite(by_readings[self._leader]))

    def scores(self, weigh: Callable[[Floats], Floats] | None) -> Scores:
        """Steps 2 to 5. The classes that are dropped keep their estimates."""
        earlier_leaders = set[int]()
        while self._leader not in earlier_leaders:
            earlier_leaders.add(self._leader)
            self._score_leader()

            contenders = self._contenders(slack=0.0)
            self._probe(self._is_informed, contenders, part_of(self._tick, 1, 3))

            # The more the guess for biased experts proves wrong, as with poor readings, the more are probed.
            slack = LEAST_SLACK
            is_known = self._is_informed[:, None] | (self._classes == self._classes[self._leader])
            experts, classes = self._test_of_guess(is_known)
            while experts.any() and classes.any():
                slack = max(slack, 3 * self._probe(experts, classes))
                is_known[np.ix_(experts, classes)] = True
                hopes = np.where(is_known, -np.inf, self._log_shares()[1]) + slack
                classes = hopes.max(0) > -HOPELESS
                experts = hopes.max(1) > -2 * HOPELESS  # more, since those classes are being built anyway
            self._probe(self._is_informed, self._contenders(slack) & ~contenders)
            self._leader = self._next_leader()

        totals = self._total(self._estimates)[:, None]
        kept, log_shares = self._worth_scoring()
        if not kept.size:
            return Scores(totals, self._measured[:, None])
        average = self._in_full(kept, log_shares, self._narrowed(kept, log_shares))
        if _is_cut_off(average):
            average = self._in_full(kept, log_shares, self._likelihood.confidence)
        totals[..., kept] = average.log_likelihood
        weigh_kept = weigh and (lambda _: weigh(totals.sum((0, 1)))[kept])
        full = self._likelihood.scores_of(average, self._classes[kept], weigh_kept)
        return Scores(totals, self._measured[:, None], full.attribution)

    def _gains(self, experts: Mask, rows: Any, confidences: Floats, tick: Tick = silent) -> Floats:
        """[confidence, expert, experimenter, class], from a run of the filter for each."""
        runs = self._likelihood.runs_at(confidences, experts)
        totals = self._likelihood.filter(self._classes[rows], runs, tick).sum(2)
        measured = self._measured[:, rows]
        gains = totals - np.where(measured > -np.inf, measured, 0)
        return gains.reshape(len(confidences), -1, *measured.shape)

    def _total(self, cells: Floats) -> Floats:
        """[experimenter, class]: the log-likelihood, summed over these cells and the protocol."""
        return log_sum(np.concatenate([cells, self._protocol[None]]))

    def _most_share(self, log_likelihood: Floats) -> Floats:
        """[class]: the most that its log share of the posterior can be, if this is its log-likelihood."""
        least = self._total(self._lower_bounds).sum(0)
        highest_prior = self._likelihood.problem.space.highest_log_prior
        log_evidence = max(log_sum(least + self._log_mass), self._elsewhere)
        under_flat_prior = max(log_sum(least), self._elsewhere - highest_prior)
        with np.errstate(invalid="ignore"):
            by_posterior = log_likelihood + self._log_mass - log_evidence
            by_likelihood = log_likelihood - under_flat_prior
        return np.fmax(by_posterior, by_likelihood + math.log(LIKELIHOOD_SHARE))

    def _log_shares(self) -> tuple[Floats, Floats]:
        """Of the posterior by the estimates, at the most: each [class]'s, and each [expert, class]'s."""
        totals = self._total(self._estimates)
        of_classes = self._most_share(totals.sum(0) + self._error)
        within_class = (self._estimates - np.where(totals > -np.inf, totals, 0)).max(1)
        return of_classes, of_classes + within_class

    # Step 2

    def _score_leader(self) -> None:
        """Starts every cell afresh, as if its expert gained as much as on the leader."""
        experts = self._plausible_experts()
        if self._is_given and experts[~self._is_informed].any():
            experts &= ~self._is_informed  # they need no curve, and are probed on the leader with the rest
        nodes = self._coarse.nodes
        at_nodes = np.full((len(nodes), *self._log_prior.shape[:2]), -np.inf)
        at_nodes[:, experts] = self._gains(experts, [self._leader], nodes)[..., 0]
        self._curves = curves = LeaderCurves(self._coarse, at_nodes, self._choices, self._likelihood.stated)
        self._probed_gains = curves.at_probe.repeat(len(self._classes), 2)
        self._leader_gains = curves.averaged(np.ones_like(experts), curves.at_probe)
        # Of each cell's log-likelihood, plus its expert's log prior.
        self._estimates = self._log_prior + self._measured + self._leader_gains
        self._lower_bounds = np.full_like(self._estimates, -np.inf)
        self._lower_bounds[..., self._leader] = self._estimates[..., self._leader] - self._error

    def _plausible_experts(self) -> Mask:
        """All of them; but on long data, not the biased experts whom a fair sample puts far behind."""
        everyone = np.ones_like(self._is_informed)
        if (sample := self._likelihood.sampled()) is None:
            return everyone
        coarse = sample.confidence.coarse()
        terms = sample.filter(self._classes[[self._leader]], sample.runs_at(coarse.nodes, everyone))
        at_nodes = terms.sum((1, 2, 3)).reshape(len(coarse.nodes), -1)
        best = coarse.on_grid(at_nodes).max(0) + self._log_prior.ravel()
        spread = math.sqrt(sample.data.chosen.sum())  # two experts' surprises differ by about a nat a step
        return self._is_informed | (best > best.max() - 2 * HOPELESS - 3 * spread)

    # Step 3

    def _contenders(self, slack: float) -> Mask:
        """The classes that an informed expert could bring into contention.

        No gain exceeds `action_bound`. Also, a biased expert who believes in another class acts as its
        informed one would. So where all may be biased, no class should gain much more than the leader's best.
        """
        measured = self._measured.sum(0)
        contends = self._most_share(measured + self._likelihood.action_bound()) > -HOPELESS
        of_biased = self._log_prior[~self._is_informed]
        on_leader = _difference(self._estimates[..., self._leader], self._log_prior[..., 0], -np.inf)
        best_gain = on_leader.max(0).sum() - measured[self._leader]
        if of_biased.size and np.isfinite(of_biased).all() and np.isfinite(best_gain):
            contends &= self._is_close | (self._most_share(measured + best_gain + slack) > -2 * HOPELESS)
        return contends

    def _probe(self, experts: Mask, classes: Mask, tick: Tick = silent) -> float:
        """Estimates these cells from a run each. Returns the most that an estimate changed."""
        rows = np.flatnonzero(classes)
        has_curves = (rows == self._leader).all() and not self._is_given
        if has_curves or not (rows.size and experts.any()):
            return 0.0
        (gains,) = self._gains(experts, rows, self._curves.probe, tick)
        cells: Any = np.ix_(experts, np.arange(len(self._measured)), rows)
        before_gains = self._log_prior[experts] + self._measured[:, rows]
        estimates = before_gains + self._curves.averaged(experts, gains)
        change = np.abs(_difference(estimates, self._estimates[cells])).max()
        # The most that averaging over the confidence takes from a gain: its posterior narrows as the root.
        averaging = 0.0 if self._is_given else 1.5 + math.log1p(self._choices) / 2
        self._probed_gains[cells] = gains
        self._estimates[cells] = estimates
        self._lower_bounds[cells] = np.maximum(self._lower_bounds[cells], before_gains + gains - averaging)
        return float(change)

    # Step 4

    def _test_of_guess(self, is_known: Mask) -> tuple[Mask, Mask]:
        """The two best biased experts, and one block of the classes that the readings put close."""
        on_leader = np.where(self._is_informed, -np.inf, self._estimates[..., self._leader].max(1)).round(6)
        experts = (on_leader >= np.sort(on_leader)[-2:][0]) & (on_leader > -np.inf)
        close = self._classes[self._is_close & ~is_known.all(0)]
        return experts, np.isin(self._classes, close[thinned(len(close), ALIGNED)])

    def _next_leader(self) -> int:
        """The best cell's class, if it is too far ahead of the leader to be judged by its curves."""
        by_class = self._log_shares()[1].max(0).round(6)
        is_far = by_class.max() > max(by_class[self._leader] + FAR_AHEAD + self._error, -HOPELESS)
        return int(by_class.argmax()) if is_far else self._leader

    # Step 5

    def _worth_scoring(self) -> tuple[Indices, Floats]:
        """The classes to keep, and their cells' log shares [expert, kept class]; -inf for one to drop."""
        of_classes, of_cells = self._log_shares()
        ascending = np.sort(np.concatenate([of_classes, of_cells], None).clip(max=0))
        dropped = np.exp(ascending).cumsum().searchsorted(DROPPED)
        least = np.append(ascending, np.inf)[dropped]
        kept = np.flatnonzero(of_classes >= least)
        return kept, np.where(of_cells >= least, of_cells, -np.inf)[:, kept]

    def _narrowed(self, kept: Indices, log_shares: Floats) -> Confidence:
        """The confidence, with its nodes only where those cells' curves put the posterior."""
        confidence = self._likelihood.confidence
        experts = log_shares.max(1) > -np.inf
        has_jumps = (self._likelihood.data.actions == UNRECORDED).any()  # in an observer's curve
        if has_jumps or not experts.any():
            return confidence
        curves = self._curves.through(experts, self._probed_gains[experts][..., kept])
        peaks = curves.max(0, initial=np.finfo(float).min)
        heights = (curves - peaks + log_shares[experts, None].clip(max=0)).max((1, 2, 3))
        return confidence.narrowed(heights > -HOPELESS - 2 * self._error, self._choices)

    def _in_full(self, kept: Indices, log_shares: Floats, confidence: Confidence) -> "Average":
        """For the kept classes, with the cells that were dropped as impossible."""
        gains = self._probed_gains[None, ..., kept]
        if not self._is_given:
            gains = np.full((len(confidence.nodes), *gains.shape[1:]), -np.inf)
            # Apart, since the biased experts seldom need many classes.
            for is_of_kind in self._is_informed, ~self._is_informed:
                is_wanted = is_of_kind[:, None] & (log_shares > -np.inf)
                experts = is_wanted.any(1)
                classes = is_wanted.any(0)
                if classes.any():
                    cells: Any = np.ix_(experts, np.arange(len(self._measured)), classes)
                    tick = part_of(self._tick, 2, 3)
                    gains[:, *cells] = self._gains(experts, kept[classes], confidence.nodes, tick)
        measured = self._measured[:, None, kept]
        return self._likelihood.average(measured + gains[..., None, :], measured, confidence)


def _is_cut_off(average: "Average") -> bool:
    """Whether the confidence's posterior reaches an end of its window, which the estimates can miss."""
    weights = shares(average.log_likelihood, -1)[0]
    by_point = (average.shares[:-1] * weights).reshape(len(average.confidence.grid), -1).sum(1)
    return bool(by_point[average.confidence.window_ends()].sum() > DROPPED / 4)
