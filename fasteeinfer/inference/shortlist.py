"""A few good models, found quickly and again after each change to the parameters."""

import numpy as np

from fasteeinfer.engine.space import Settings
from fasteeinfer.inference.scorer import Scorer
from fasteeinfer.logspace import Floats
from fasteeinfer.sampling.rewiring import Rewiring
from fasteeinfer.simulation.priors import draw_settings

LEADERS = 8
LISTED = 10**7  # candidates whose classes are worth listing
SCAN_WORK = 1 << 28  # classes x hidden states x rows
CLIMB_WORK = 1 << 30  # likewise, over all the climbs of one estimation
ANNEAL_SECONDS, SWEEPS = 0.5, (6, 40)  # an estimate, not a clock; and the least and most


class Shortlist:
    """Scans every class if that is cheap, and otherwise climbs from where the last climb ended."""

    def __init__(self) -> None:
        self._here: Settings | None = None
        self._work_left = CLIMB_WORK

    def leaders(self, scorer: Scorer) -> tuple[Settings, Floats]:
        """The best models and their log posteriors, up to a constant."""
        family = scorer.bank.family
        each = max(family.breadth, 64) * len(scorer.data)
        if family.problem.n_candidates > LISTED or family.space.size > max(LEADERS, SCAN_WORK // each):
            settings = self._climb(scorer, each)
            return settings, _log_likelihood(scorer, settings) + family.log_prior(settings)
        classes = np.arange(family.space.size)
        choices = family.space.choices(classes)
        heights = _log_likelihood(scorer, classes) + family.space.log_mass(choices)
        best = np.argsort(-heights.round(6), kind="stable")[:LEADERS]
        best = best[heights[best] >= heights[best[0]] - 20]
        return family.space.settings(choices[best]), heights[best]

    def _climb(self, scorer: Scorer, each: int) -> Settings:
        """Tries every change of one unknown, then makes the best change to each target's rule at once:
        while the readings pin the hidden states down, the targets hardly interact.
        """
        family, unknowns = scorer.bank.family, scorer.bank.problem.unknowns
        here = _annealed(scorer) if self._here is None else self._here
        axes, values = np.array([(i, v) for i, u in enumerate(unknowns) for v in range(len(u.values))]).T
        targets = np.array([str(unknown.target) for unknown in unknowns])[axes]

        def heights(settings: Settings) -> Floats:
            self._work_left -= each * len(settings)
            return (_log_likelihood(scorer, settings) + family.log_prior(settings)).round(6)

        while self._work_left >= each * len(axes):
            moves = np.flatnonzero(values != here[0, axes])
            around = here.repeat(1 + len(moves), 0)
            around[1 + np.arange(len(moves)), axes[moves]] = values[moves]
            found = heights(around)
            gainful = moves[np.argsort(-found[1:], kind="stable")[: (found > found[0]).sum()]]
            if not len(gainful):
                break
            chosen = gainful[np.sort(np.unique(targets[gainful], return_index=True)[1])]
            together = here.repeat(len(chosen), 0)
            for position, move in enumerate(chosen):
                together[position:, axes[move]] = values[move]
            here = together[[heights(together).argmax()]]
        self._here = here
        return here


def _annealed(scorer: Scorer) -> Settings:
    """A start for the climb, which cannot by itself reach a rule that needs several edges at once."""
    problem, rng = scorer.bank.problem, np.random.default_rng(0)
    settings = np.array([draw_settings(problem, rng) for _ in range(LEADERS)], np.int32)
    if Rewiring.suits(problem):
        rewiring = Rewiring(problem, scorer.data)
        walkers, sweeps = rewiring.start(settings, rng), ANNEAL_SECONDS / (LEADERS * rewiring.seconds)
        for heat in np.linspace(1, -1, int(np.clip(sweeps, *SWEEPS))).clip(0):
            walkers = rewiring.sweep(walkers, heat, rng, scorer.bank.threads)
        settings = walkers["settings"]
    heights = _log_likelihood(scorer, settings) + scorer.bank.family.log_prior(settings)
    return settings[[heights.round(6).argmax()]]


def _log_likelihood(scorer: Scorer, candidates: np.ndarray) -> Floats:
    firsts = range(0, len(candidates), scorer.batch_size)
    return np.concatenate(
        [scorer.score(candidates[i : i + scorer.batch_size]).log_likelihood for i in firsts]
    )
