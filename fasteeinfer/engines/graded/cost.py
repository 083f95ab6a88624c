"""How many chains and iterations a graded network gets, and how long they should take."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fasteeinfer.core.expert import Goal
from fasteeinfer.core.lookahead import HORIZONS
from fasteeinfer.models.graded.model import GradedModel

FEW_CELLS = 1500
WARM_UP, SHORTEST, STRETCH = 50, 60, 20  # iterations: then the least kept, and those between comparisons
EXPERT_WARM_UPS = 3  # how many times as long the warm-up is if the actions count
# A run with no budget usually ends on time. If its chains disagree, it goes on while that is cheap.
ON_TIME, MOST_KEPT, MOST_SECONDS = 91, 951, 25.0  # iterations kept; the seconds are of one core


def sweeps_per_iteration(cells: int) -> int:
    """Enough to outweigh the rest of an iteration, which is in Python."""
    return int(np.clip(round(6000 / cells), 2, 8))


def sweeps_with_expert(usual: int) -> int:
    """Each takes several times as long."""
    return usual // 2


@dataclass(frozen=True)
class Workload:
    problem: GradedModel
    rows: int
    actions_count: bool

    @property
    def cells(self) -> int:
        return len(self.problem.components) * self.rows

    @property
    def chains(self) -> int:
        """The posterior can have several modes, above all from few data. Many chains weigh them best."""
        return 16 if self.cells < FEW_CELLS else 8

    @property
    def warm_up(self) -> int:
        return WARM_UP * (EXPERT_WARM_UPS if self.actions_count else 1)

    @cached_property
    def iteration_seconds(self) -> float:
        """Estimated, for one core."""
        size, candidates = len(self.problem.components), int(np.count_nonzero(self.problem.edges.present))
        sweeps, each_row = sweeps_per_iteration(self.cells), 4e-7 * (size + 2) + 6.4e-9 * candidates
        if self.actions_count:
            sweeps = sweeps_with_expert(sweeps)
            each_row += 1.2e-7 * (1 + 2 * candidates / size**2) * self._levels_foreseen
        return 1e-3 * (1 + self.actions_count) + sweeps * self.rows * each_row

    @property
    def _goals(self) -> tuple[Goal, ...]:
        return self.problem.expert.goals if self.problem.expert and self.actions_count else ()

    @property
    def _horizon(self) -> int:
        return max((goal.horizon or max(HORIZONS) for goal in self._goals), default=0)

    @property
    def _levels_foreseen(self) -> int:
        """In a look ahead from one row, if each component has two regulators."""
        rewarded = len({source for goal in self._goals for term in goal.reward for source in term.sources})
        by_step = (rewarded * ((2 << step) - 1) for step in range(self._horizon))
        return len(self.problem.actions) * sum(min(len(self.problem.components), each) for each in by_step)

    @property
    def look_ahead_bytes(self) -> int:
        """For each thread: the expected levels of components and relays, and their rewards."""
        kept = 2 * len(self.problem.components) + sum(len(goal.reward) for goal in self._goals)
        return 8 * self.rows * self._horizon * (len(self.problem.actions) + 1) * kept

    @property
    def most_iterations(self) -> int:
        """Of a run with no budget."""
        affordable = MOST_SECONDS / self.chains / self.iteration_seconds - (WARM_UP - 1)
        return self.warm_up - 1 + int(np.clip(affordable, ON_TIME, MOST_KEPT))
