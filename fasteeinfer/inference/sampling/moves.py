"""Metropolis-Hastings moves among candidates that can each be scored."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fasteeinfer.core import Likelihood, Model, Settings
from fasteeinfer.utils import Array, Floats, Indices, Tick, log, shares

# Candidates with identical dynamics: they share a score, and split their class's mass as the prior does.

MOST_REMEMBERED = 100_000


class EquivalenceClasses:
    """Where classes are too many to list quickly, each candidate stands alone."""

    def __init__(self, problem: Model) -> None:
        self.space = problem.small_space
        self.starts = np.cumsum([0, *problem.shape])  # of each unknown's values, laid end to end

    def choices(self, settings: Settings) -> Array:
        """Rows that are equal for candidates of one class: `Space.choices`, if the classes are listed."""
        if self.space is None:
            return settings
        choices = np.zeros((len(settings), len(self.space.factors)), np.int64)
        for column, factor in enumerate(self.space.factors):
            if factor.unknowns:
                choices[:, column] = factor.class_of[factor.grid[tuple(settings[:, factor.unknowns].T)]]
        return choices

    def shares(self, settings: Settings) -> Floats:
        """[candidate, value]: the chance of each value given the class, which is steadier than a count."""
        shares = np.zeros((len(settings), self.starts[-1]))
        if self.space is None:
            np.put_along_axis(shares, self.starts[:-1] + settings, 1.0, 1)
            return shares
        for choice, factor in zip(self.choices(settings).T, self.space.factors, strict=True):
            columns = [c for index in factor.unknowns for c in range(*self.starts[index : index + 2])]
            shares[:, columns] = factor.chances_within[choice]
        return shares


class Memo:
    """Scores [candidate, part] that are worked out once for each class."""

    def __init__(self, equivalence: EquivalenceClasses) -> None:
        self._equivalence = equivalence
        self._known: dict[bytes, list[float]] = {}

    def scores(self, settings: Settings, score: Callable[[Settings], Floats]) -> Floats:
        if len(self._known) > MOST_REMEMBERED:
            self._known = {}
        known = self._known
        keys = [row.tobytes() for row in self._equivalence.choices(settings)]
        if fresh := {key: row for row, key in enumerate(keys) if key not in known}:
            ordered = sorted(fresh)  # so that like candidates share a block
            found = score(settings[[fresh[key] for key in ordered]])
            # The last digits depend on a candidate's neighbours in its block, and so on what was remembered.
            known.update(zip(ordered, found.round(5).tolist(), strict=True))
        return np.array([known[key] for key in keys])


# Proposals for any kind of model: small changes, and whole targets redrawn from what a run has learnt.

# The share of moves that owe nothing to what was learnt, and of redraws that mix learnt values afresh.
EXPLORING = 0.25
FROM_PRIOR = 0.03  # the prior's share in each unknown's learnt distribution


class AdaptiveProposal(NamedTuple):
    """A distribution over each target's settings, from a pool of a run's earlier draws."""

    pool: Settings
    codes: NDArray[np.uint64]  # of every target's settings in the pool, ascending
    shares: Floats  # [code]
    marginals: Floats  # [value]


class Proposals:
    """A *target* is the unknowns of one rule. Any other unknown is a target by itself."""

    def __init__(self, problem: Model) -> None:
        self._problem = problem
        unknowns = problem.unknowns
        self._sizes = np.array(problem.shape, np.int32)
        self._starts = self._sizes.cumsum() - self._sizes
        self._prior = np.array([chance for unknown in unknowns for chance in unknown.prior])
        names = [(unknown.target, None if unknown.target else unknown.name) for unknown in unknowns]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        self._target_of = np.array([numbers[name] for name in names], int)
        self._members = self._target_of[:, None] == np.arange(len(numbers))  # [unknown, target]
        self._hashes = np.random.default_rng(0).integers(2**64, size=len(self._prior), dtype=np.uint64)

    def learn(self, pool: Settings) -> AdaptiveProposal:
        codes, counts = np.unique(self._codes(pool), return_counts=True)
        seen = np.bincount((self._starts + pool).ravel(), minlength=len(self._prior)) / len(pool)
        return AdaptiveProposal(
            pool, codes, counts / len(pool), (1 - FROM_PRIOR) * seen + FROM_PRIOR * self._prior
        )

    def propose(self, here: Settings, proposal: AdaptiveProposal, rng: Generator) -> tuple[Settings, Floats]:
        """New candidates, and the log of their Metropolis-Hastings ratios but for the likelihood."""
        if not here.size:
            return here, np.zeros(len(here))
        local = rng.random(len(here)) < EXPLORING
        there, ratio = self._redrawn(here, proposal, rng)
        there[local] = self._nudged(here[local], rng)
        ratio[local] = 0
        ratio += self._log_chances(self._prior, there).sum(1) - self._log_chances(self._prior, here).sum(1)
        if self._problem.restricts_jointly:
            ratio[self._problem.log_prior(there) == -np.inf] = -np.inf
        return there, ratio

    def _redrawn(self, here: Settings, proposal: AdaptiveProposal, rng: Generator) -> tuple[Settings, Floats]:
        """One target, and often others with it, since rules can stand or fall together."""
        count = len(here)
        shape = count, self._members.shape[1]
        chosen = rng.random(shape) < rng.random((count, 1)) ** 2
        chosen[np.arange(count), rng.integers(shape[1], size=count)] = True
        rows = rng.integers(len(proposal.pool), size=shape)[:, self._target_of]
        novel = (rng.random(shape) < EXPLORING)[:, self._target_of]
        # Each unknown's chances sum to 1, so one running sum serves them all.
        points = np.arange(here.shape[1]) + rng.random(here.shape)
        places = proposal.marginals.cumsum().searchsorted(points, "right") - self._starts
        fresh = places.clip(0, self._sizes - 1)
        drawn = np.where(novel, fresh, np.take_along_axis(proposal.pool, rows, 0))
        there = np.where(chosen[:, self._target_of], drawn, here).astype(np.int32)
        return there, self._log_learnt(here, proposal) - self._log_learnt(there, proposal)

    def _log_learnt(self, settings: Settings, proposal: AdaptiveProposal) -> Floats:
        codes = self._codes(settings)
        places = proposal.codes.searchsorted(codes).clip(max=len(proposal.codes) - 1)
        pooled = proposal.shares[places] * (proposal.codes[places] == codes)
        afresh = np.exp(self._log_chances(proposal.marginals, settings) @ self._members)
        return log((1 - EXPLORING) * pooled + EXPLORING * afresh).sum(1)

    def _nudged(self, here: Settings, rng: Generator) -> Settings:
        """A step along one unknown's values. It is as likely as the step back."""
        count, unknowns = here.shape
        is_moved = np.arange(unknowns) == rng.integers(unknowns, size=(count, 1))
        stepped = (here + rng.choice([-1, 1], (count, 1))) % self._sizes
        return np.where(is_moved & (self._prior[self._starts + stepped] > 0), stepped, here)

    def _log_chances(self, chances: Floats, settings: Settings) -> Floats:
        return np.log(chances[self._starts + settings])

    def _codes(self, settings: Settings) -> NDArray[np.uint64]:
        """[candidate, target]: a hash of the target's settings."""
        return self._hashes[self._starts + settings] @ self._members.astype(np.uint64)


# One run's walkers under the exact score: tempered to the posterior, then moved by Metropolis-Hastings.

WalkerArrays = dict[str, Array]  # each [walker, ...]
FAINTEST = 1e-3  # the first power to which the tempered part is raised


@dataclass
class Population:
    """Walkers' "scores" are the log-likelihood in two parts: one that they already follow when they are
    handed over, and one that is tempered in. The first is `settled`'s, or nothing."""

    moves: Proposals
    memo: Memo
    likelihood: Likelihood
    settled: Likelihood | None
    tick: Tick
    _proposal: AdaptiveProposal | None = None

    def step(
        self, walkers: WalkerArrays, pool: Settings, before: float, warmth: float, rng: Generator
    ) -> WalkerArrays:
        """One iteration, as the warm-up goes from `before` to `warmth`; both are 1 once it is over."""
        if not self._proposal or self._proposal.pool is not pool:
            self._proposal = self.moves.learn(pool)
        settings = walkers["settings"]
        scores = walkers["scores"] if "scores" in walkers else self.memo.scores(settings, self._score)
        if warmth > before:
            parents = _resampled((_power(warmth) - _power(before)) * scores[:, 1], rng)
            settings = settings[parents]
            scores = scores[parents]
        proposed, ratio = self.moves.propose(settings, self._proposal, rng)
        proposed = np.where(ratio[:, None] > -np.inf, proposed, settings)
        found = self.memo.scores(proposed, self._score)
        powers = 1, _power(warmth)
        slack = ratio + rng.exponential(size=len(ratio))
        taken = ((found * powers).sum(1) + slack >= (scores * powers).sum(1))[:, None]
        return {"settings": np.where(taken, proposed, settings), "scores": np.where(taken, found, scores)}

    def _score(self, settings: Settings) -> Floats:
        scores = self.likelihood.score(settings, self.tick)
        first = np.zeros(len(settings))
        if self.settled:
            first = (
                scores if self.likelihood.measures else self.settled.score(settings, self.tick)
            ).transition
        return np.column_stack([first, scores.log_likelihood - np.where(first > -np.inf, first, 0)])


def _power(warmth: float) -> float:
    return FAINTEST ** (1 - warmth) if warmth > 0 else 0.0


def _resampled(log_weights: Floats, rng: Generator) -> Indices:
    """Systematic resampling, which leaves walkers of equal weight as they are."""
    weights, total = shares(log_weights)
    count = len(log_weights)
    if total == -np.inf:
        return np.arange(count)
    points = (np.arange(count) + rng.random()) / count
    return weights.cumsum().searchsorted(points).clip(max=count - 1)


class PathSampler(ABC):
    """Samples the conventional posterior along with hidden paths. It gives chains a warm start."""

    seconds: float  # estimated, for one walker's sweep

    @abstractmethod
    def start(self, settings: Settings, rng: Generator) -> WalkerArrays: ...

    @abstractmethod
    def sweep(self, walkers: WalkerArrays, heat: float, rng: Generator, threads: int) -> WalkerArrays:
        """At a `heat` of 1 the rules do not matter; at 0 the walkers follow the posterior."""
