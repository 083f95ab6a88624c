"""A chain over a graded network in which the experimenters' choices count too.

Each iteration draws who chose the actions: a look-ahead expert with some goal and confidence, or a protocol.
The sweeps then weigh their moves by the probability of the experts' choices.

An epsilon-greedy expert's term is a staircase in the parameters, with a deep step wherever one choice stops
being the best, and a chain hardly moves on it. So the steps are rounded: an action that is nearly best gets a
share. The rounding shrinks as the chain runs, which leaves the posterior exact in the limit.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import Expert
from fasteeinfer.inference.lookahead import IMPOSSIBLE, Accounts, AccountSampler
from fasteeinfer.models.graded.interventions import FREE
from fasteeinfer.utils import Floats, Indices, InputError, log

from .chain import GradedChain
from .design import GradedDesign
from .timeline import NO_ACTION

BURN_INS = 3  # how many times as long the burn-in is
# Shares of the burn-in. The choices start to count while the noise is still annealed. At first,
# whoever may be an expert is taken for a confident one: a network that fits them is seldom found by chance.
HEATED, EXPERT_UNTIL = (0.1, 0.3), 0.85
CONFIDENT = 0.9  # for an epsilon-greedy expert
ROUNDING, MOST_ROUNDING = 0.06, 0.15  # of the spread of a row's values: as the burn-in ends, and at most


class Plans:
    """What the compiled look ahead reads. The goals' reward terms are numbered together."""

    def __init__(self, design: GradedDesign, expert: Expert) -> None:
        self.middle = design.landmarks.middle
        self.greedy = expert.policy == "epsilon-greedy"
        self.costs = design.problem.costs.astype(float)
        self.taken = design.timeline.actions.clip(0).astype(np.longlong)
        self._lay_out_rewards(expert)
        self._lay_out_actions(design)

    def _lay_out_rewards(self, expert: Expert) -> None:
        goals = expert.goals
        terms = [term for goal in goals for term in goal.reward]
        if any(term.threshold is not None for term in terms):
            raise InputError("[expert] reward: a threshold cannot explain choices, so give it to `policy`")
        self.horizons = np.array([goal.horizon for goal in goals], np.longlong)
        self.discounts = np.array([goal.discount for goal in goals], np.float64)
        self.ties = expert.ties
        self.first_term = np.cumsum([0, *(len(goal.reward) for goal in goals)], dtype=np.longlong)
        self.arity = np.array([len(term.sources) for term in terms], np.longlong)
        self.sources = np.zeros((len(terms), self.arity.max(initial=1)), np.longlong)
        self.tables = np.zeros((len(terms), 1 << self.sources.shape[1]))
        for sources, table, term in zip(self.sources, self.tables, terms, strict=True):
            sources[: len(term.sources)] = term.sources
            table[: len(term.table)] = term.table

    def _lay_out_actions(self, design: GradedDesign) -> None:
        """Arrays are [action then none, component or stream, row], and `streams` has the step second."""
        timeline, streams, landmarks = design.timeline, design.streams, design.landmarks
        actions = [np.full(len(timeline), action) for action in (*range(len(self.costs)), NO_ACTION)]
        plans = [timeline.under(each) for each in actions]
        self.multiplier, self.shift = np.ascontiguousarray(
            np.swapaxes([landmarks.resting_terms(each) for each in plans], 0, 1)
        )
        self.held = np.array([each.hold != FREE for each in plans], float, order="C")
        self.pinned = np.array([each.seen[streams.regulators] for each in plans], float, order="C")
        self.streams = np.zeros((len(plans), 2, len(streams) - streams.hidden, len(timeline)))
        for action, by_step in enumerate(self.streams):
            levels = np.zeros(design.held.shape)
            levels[streams.inputs] = design.inputs[1]
            for values, plan in zip(by_step, (action, -1), strict=True):
                landmarks.set_inputs(levels, plans[plan])
                seen = np.where(plans[plan].inhibited, landmarks.none[:, None], levels)
                pushes = streams.push_values(
                    actions[plan], timeline.conditions, timeline.clock + 1, np.zeros((2, 1))
                )
                values[:] = np.vstack([seen[streams.inputs], pushes])
        self.moves_stream = (self.streams != self.streams[-1]).any((1, 3))
        terms = np.array([self.multiplier, self.shift, self.held, [each.seen for each in plans]])
        self.moves_component = (terms != terms[:, -1:]).any((0, 3))


class ExpertChain(GradedChain):
    def __init__(self, accounts: AccountSampler, design: GradedDesign, *arguments: Any) -> None:
        self._accounts = accounts
        self._age = 1.0
        self._taken = design.data.actions[accounts.rows]
        self._rows = design.timeline.row_of_sample[accounts.rows]
        super().__init__(design, *arguments)

    def _plans(self) -> Plans:
        return Plans(self.design, self._accounts.expert)

    def iterate(self, rng: Generator, age: float = 1.0) -> Floats:
        self._age = age
        return super().iterate(rng, age * BURN_INS)

    def _sweep(self, sweeps: int, rng: Generator) -> Floats:
        goals = np.full(len(self.design.timeline), -1, np.longlong)
        confidences = np.zeros(len(goals))
        heat = float(np.interp(self._age, HEATED, (0, 1)))
        if heat > 0:
            drawn = self._draw_accounts(rng.spawn(1)[0])
            goals[self._rows] = np.where(self._taken < 0, -1, drawn.goal[self._accounts.people, 0])
            confidences[self._rows] = drawn.confidence[self._accounts.people, 0]
        self.sweeper.explain(goals, confidences, heat)
        self.misled = bool((goals < 0).all())
        return super()._sweep(sweeps if self.misled else -(-sweeps // 3), rng)

    def _draw_accounts(self, rng: Generator) -> Accounts:
        """Where the action was not recorded, all are alike."""
        accounts = self._accounts
        unrecorded = self._taken < 0
        experts_only = self._age < EXPERT_UNTIL
        values, shares = self.sweeper.survey(min(MOST_ROUNDING, ROUNDING / min(self._age, self._age**3)))
        if accounts.expert.policy != "epsilon-greedy":
            values = np.where(unrecorded, 0, values[:, :, self._rows])
            drawn, self.chances = accounts.draw(
                values[..., None], self._taken.clip(0)[:, None], rng, experts_only
            )
            return drawn
        count = values.shape[1]
        shares = np.where(unrecorded, 1 / count, shares[:, self._rows])

        def log_term(goal: int, own: Indices, grid: Floats) -> Floats:
            chances = (1 - grid[:, None]) / count + grid[:, None] * shares[goal, own]
            return np.maximum(log(chances), IMPOSSIBLE).sum(1, keepdims=True)

        drawn, self.chances = accounts.draw_by(log_term, 1, rng, experts_only)
        if experts_only:
            drawn.confidence[:] = CONFIDENT
        return drawn
