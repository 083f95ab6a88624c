"""One run's walkers: tempered from their base to the posterior, then moved by Metropolis-Hastings."""

from functools import partial

import numpy as np

from fasteeinfer.engine.space import Settings
from fasteeinfer.inference.scorer import Scorer
from fasteeinfer.logspace import Floats, shares
from fasteeinfer.progress import Tick
from fasteeinfer.sampling.likeness import Memo
from fasteeinfer.sampling.moves import Moves, Random, Walkers

FAINTEST = 1e-3  # the first power to which the residual is raised


class Population:
    """Samples the posterior under `scorer`. Its *residual* is the part of the log-likelihood that the moves'
    base leaves out; with no `scorer` there is none. `measured` gives the part that the base includes."""

    def __init__(self, moves: Moves, memo: Memo, scorer: Scorer | None, measured: Scorer, tick: Tick) -> None:
        self.moves, self.memo, self.scorer, self.measured, self.tick = moves, memo, scorer, measured, tick
        self.threads = measured.bank.threads

    def step(self, walkers: Walkers, before: float, warmth: float, rng: Random) -> Walkers:
        """One iteration, as the warm-up goes from `before` to `warmth`; both are 1 once it is over."""
        if self.scorer is None:
            return self.moves.wander(walkers, 1 - warmth, rng, self.threads)
        if self.moves.measures:  # the base has its own warm-up first
            before, warmth = 2 * before - 1, 2 * warmth - 1
            if warmth <= 0:
                return self.moves.wander(walkers, -warmth, rng, self.threads)
        if "residual" not in walkers:
            walkers = walkers | {"residual": self._residual(walkers["settings"])}
        if warmth > before:
            walkers = _resampled(walkers, _power(warmth) - _power(before), rng)
        proposed = self.moves.propose(walkers, rng, self.threads)
        proposed = proposed | {"residual": self._residual(proposed["settings"])}
        slack = rng.exponential(size=len(walkers["residual"])) / _power(warmth)
        taken = proposed["residual"] + slack >= walkers["residual"]
        return {
            name: np.where(taken.reshape(-1, *[1] * (part.ndim - 1)), proposed[name], part)
            for name, part in walkers.items()
        }

    def _residual(self, settings: Settings) -> Floats:
        assert self.scorer is not None
        return self.memo.scores(settings, partial(self._score, self.scorer))

    def _score(self, scorer: Scorer, settings: Settings) -> Floats:
        scores = scorer.score(settings, self.tick)
        if not self.moves.measures:
            return scores.log_likelihood
        base = (scores if scorer.measures else self.measured.score(settings, self.tick)).transition
        return scores.log_likelihood - np.where(base > -np.inf, base, 0)


def _power(warmth: float) -> float:
    return float(FAINTEST ** (1 - warmth)) if warmth > 0 else 0.0


def _resampled(walkers: Walkers, gain: float, rng: Random) -> Walkers:
    """Systematic resampling, which leaves walkers of equal weight as they are."""
    weights, total = shares(gain * walkers["residual"])
    if total == -np.inf:
        return walkers
    points = (np.arange(len(weights)) + rng.random()) / len(weights)
    parents = np.searchsorted(weights.cumsum(), points).clip(max=len(weights) - 1)
    return {name: part[parents] for name, part in walkers.items()}
