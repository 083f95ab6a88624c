"""A chain over a graded network in which the experimenters' choices count too.

Each iteration draws who chose the actions: a look-ahead expert with some goal and confidence, or a protocol.
`ExpertSweeper` then weighs its moves by the probability of the experts' choices.

An epsilon-greedy expert's term is a staircase in the parameters, with a deep step wherever one choice stops
being the best, and a chain hardly moves on it. So the steps are rounded: an action that is nearly best gets a
share. The rounding shrinks as the chain runs, which leaves the posterior exact in the limit.
"""

from functools import cached_property

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

import fasteeinfer._graded as _graded
from fasteeinfer.engines.graded.chain import GradedChain
from fasteeinfer.engines.graded.cost import EXPERT_WARM_UPS, sweeps_with_expert
from fasteeinfer.engines.graded.design import GradedDesign
from fasteeinfer.engines.graded.goals import GoalArrays
from fasteeinfer.engines.graded.position import Position
from fasteeinfer.engines.graded.priors import Conditionals
from fasteeinfer.engines.graded.windows import Windows
from fasteeinfer.inference.lookahead import IMPOSSIBLE, Accounts, AccountSampler
from fasteeinfer.models.graded.curves import MIRRORED
from fasteeinfer.utils.logspace import Floats, log

# Shares of the warm-up, which begins as the usual one. Then the choices come to count in full. At first,
# whoever may be an expert is taken for a confident one: a network that fits them is seldom found by chance.
HEATED, EXPERT_UNTIL = (0.25, 0.5), 0.85
CONFIDENT = 0.9  # for an epsilon-greedy expert
ROUNDING, MOST_ROUNDING = 0.06, 0.15  # of the spread of a row's values: as the warm-up ends, and at most
MOST_MIRRORED = 2  # components that are tried in an iteration


class ExpertChain(GradedChain):
    def __init__(
        self,
        accounts: AccountSampler,
        design: GradedDesign,
        windows: Windows,
        position: Position,
        causes_first: bool = False,
    ) -> None:
        self._accounts, self._warmth = accounts, 1.0
        self._taken = design.data.actions[accounts.rows]
        super().__init__(design, windows, position, causes_first)

    def _new_sweeper(self) -> _graded.Sweeper:
        return _graded.ExpertSweeper(
            self.design, self.position, GoalArrays(self.design, self._accounts.expert)
        )

    def iterate(self, rng: Generator, warmth: float = 1.0) -> Floats:
        self._warmth = warmth
        return super().iterate(rng, warmth * EXPERT_WARM_UPS)

    def _sweep(self, given: Conditionals, sweeps: int, rng: Generator) -> Floats:
        goals, confidences = np.full(len(self.design.data), -1, np.longlong), np.zeros(len(self.design.data))
        heat, choices = float(np.interp(self._warmth, HEATED, (0, 1))), self.sweeper.choices
        choices.rounding = min(MOST_ROUNDING, ROUNDING / min(self._warmth, self._warmth**3))
        if heat > 0:
            rows, people, drawn = (
                self._accounts.rows,
                self._accounts.people,
                self._draw_accounts(rng.spawn(1)[0]),
            )
            goals[rows] = np.where(self._taken < 0, -1, drawn.goal[people, 0])
            confidences[rows] = drawn.confidence[people, 0]
        choices.explain(goals, confidences, heat)
        self.misled = bool((goals < 0).all())
        if not self.misled:
            self._mirror_some(given, rng)
            sweeps = sweeps_with_expert(sweeps)
        return super()._sweep(given, sweeps, rng)

    def _draw_accounts(self, rng: Generator) -> Accounts:
        """Where the action was not recorded, all are alike."""
        accounts, choices, unrecorded = self._accounts, self.sweeper.choices, self._taken < 0
        experts_only, count = self._warmth < EXPERT_UNTIL, len(self.design.problem.actions)
        if accounts.expert.policy == "epsilon-greedy":
            shares = np.where(unrecorded, 1 / count, choices.shares_of_best()[:, accounts.rows])

            def log_term(goal: int, own: NDArray[np.intp], grid: Floats) -> Floats:
                chances = (1 - grid[:, None]) / count + grid[:, None] * shares[goal, own]
                return np.asarray(np.maximum(log(chances), IMPOSSIBLE).sum(1, keepdims=True))

            drawn, self.chances = accounts.draw_by(log_term, 1, rng, experts_only)
            if experts_only:
                drawn.confidence[:] = CONFIDENT
        else:
            values = np.where(unrecorded, 0, choices.all_values()[:, :, accounts.rows])
            taken = self._taken.clip(0)[:, None]
            drawn, self.chances = accounts.draw(values[..., None], taken, rng, experts_only)
        return drawn

    @cached_property
    def _unoriented(self) -> NDArray[np.intp]:
        """Components that would fit the readings as well upside down, with their edges' signs reversed."""
        design, edges = self.design, self.design.problem.edges
        signed = (edges.present == 1) & (edges.positive % 1 == 0)
        free = np.isnan(design.held).all(1) & ~design.start_mean.any(1)
        oriented = design.measured | signed.any(0) | signed.any(1) | ~free[: design.named]
        return np.flatnonzero(~oriented)

    def _mirror_some(self, given: Conditionals, rng: Generator) -> None:
        """Only the choices can tell which way up such a component is, and short steps never turn it over."""
        for component in rng.permutation(self._unoriented)[:MOST_MIRRORED].tolist():
            forms = self.position.forms[self.position.weights[:, component] != 0, component]
            if (forms % self.design.curves.shapes >= len(MIRRORED)).any():
                continue
            before = self._log_density(component, given)
            self._mirror(component)
            if self._log_density(component, given) - before < -rng.exponential():
                self._mirror(component)

    def _mirror(self, component: int) -> None:
        at, targets = self.position, np.flatnonzero(self.position.weights[:, component])
        relayed, shapes = np.divmod(at.forms[targets, component], self.design.curves.shapes)
        at.forms[targets, component] = relayed * self.design.curves.shapes + np.take(MIRRORED, shapes)
        at.levels[component :: self.design.size] *= -1
        at.weights[component] *= -1
        at.weights[:, component] *= -1

    def _log_density(self, component: int, given: Conditionals) -> float:
        """The part that mirroring changes: the choices, and the priors of the signs and forms."""
        weights, positive = self.position.weights, self.design.positive
        signs = np.where(weights > 0, positive, 1 - positive)[weights != 0]
        forms = self.position.forms[weights[:, component] != 0, component]
        priors = np.r_[signs, np.diff(given.form_cdf[component], prepend=0)[forms]]
        return float(self.sweeper.choices.log_terms().sum() + log(priors).sum())
