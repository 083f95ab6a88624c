"""Hill climbing on the posterior, for a few good candidates before the real search."""

import math

import numpy as np

from fasteeinfer.core.protocols import Likelihood
from fasteeinfer.core.space import Settings
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.progress import Tick, part_of, silent

RESTARTS = 3


class HillClimber:
    """Scores no candidate twice, and at most `budget` in all."""

    def __init__(self, likelihood: Likelihood, budget: float = math.inf) -> None:
        self.likelihood = likelihood
        self.budget = budget
        self._seen: dict[bytes, float] = {}

    def log_posteriors(self, settings: Settings) -> Floats:
        """Rounded, so that every processor takes the same path."""
        keys = [row.tobytes() for row in settings]
        if fresh := {key: row for row, key in enumerate(keys) if key not in self._seen}:
            some = settings[list(fresh.values())]
            found = self.likelihood.score(some).log_likelihood + self.likelihood.problem.log_prior(some)
            self._seen.update(zip(fresh, found.round(6).tolist(), strict=True))
            self.budget -= len(fresh)
        return np.array([self._seen[key] for key in keys])

    def climb(self, here: Settings, tick: Tick = silent) -> Settings:
        """From one candidate [1, unknown]. Tries every change of one unknown, then makes the best change to
        each target's rule at once: where the readings pin the hidden states down, targets hardly interact.
        """
        unknowns = self.likelihood.problem.unknowns
        axes, values = np.array([(i, v) for i, u in enumerate(unknowns) for v in range(len(u.values))]).T
        targets = np.array([str(unknown.target) for unknown in unknowns])[axes]
        while self.budget >= len(axes):
            tick(0)
            moves = np.flatnonzero(values != here[0, axes])
            around = here.repeat(1 + len(moves), 0)
            around[1 + np.arange(len(moves)), axes[moves]] = values[moves]
            found = self.log_posteriors(around)
            gainful = moves[np.argsort(-found[1:], kind="stable")[: (found > found[0]).sum()]]
            if not len(gainful):
                break
            chosen = gainful[np.sort(np.unique(targets[gainful], return_index=True)[1])]
            together = here.repeat(len(chosen), 0)
            for position, move in enumerate(chosen):
                together[position:, axes[move]] = values[move]
            here = together[[self.log_posteriors(together).argmax()]]
        return here

    def explore(self, tick: Tick = silent) -> tuple[Settings, Floats]:
        """What is `met` on climbs from several starts."""
        problem = self.likelihood.problem
        starts = problem.draw_settings(RESTARTS, np.random.default_rng(0))
        starts[0] = [np.argmax(unknown.prior) for unknown in problem.unknowns]
        for attempt, start in enumerate(starts):
            self.climb(start[None], part_of(tick, attempt, RESTARTS))
        return self.met()

    def met(self) -> tuple[Settings, Floats]:
        """The possible candidates that were scored, best first, and their log posteriors."""
        settings = np.frombuffer(b"".join(self._seen), np.int32).reshape(
            len(self._seen), len(self.likelihood.problem.unknowns)
        )
        found = np.array(list(self._seen.values()))
        order = np.argsort(-found, kind="stable")[: np.isfinite(found).sum()]
        return settings[order], found[order]
