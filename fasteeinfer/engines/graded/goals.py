"""An expert's goals and actions as the arrays that the compiled look ahead reads."""

import numpy as np
from scipy.special import ndtr

from fasteeinfer.core.expert import Expert, tie
from fasteeinfer.engines.graded.design import GradedDesign
from fasteeinfer.models.graded.environment import held_levels


class GoalArrays:
    """The goals' reward terms are numbered together. After the actions comes a row for taking none."""

    normal_limit = 7.0
    normal_cdf = ndtr(np.linspace(-normal_limit, normal_limit, 2049))  # to interpolate, within 2e-6

    def __init__(self, design: GradedDesign, expert: Expert) -> None:
        self._lay_out_rewards(expert)
        self._lay_out_actions(design)
        self.middle, self.greedy = design.extremes.mean(0), expert.policy == "epsilon-greedy"

    def _lay_out_rewards(self, expert: Expert) -> None:
        goals, terms = expert.goals, [term for goal in expert.goals for term in goal.reward]
        self.horizons = np.array([goal.horizon for goal in goals], np.longlong)
        self.discounts = np.array([goal.discount for goal in goals], np.float64)
        self.ties = np.array([tie(goal) for goal in goals])
        self.first_term = np.cumsum([0, *(len(goal.reward) for goal in goals)], dtype=np.longlong)
        self.arity = np.array([len(term.sources) for term in terms], np.longlong)
        self.sources = np.zeros((len(terms), self.arity.max(initial=1)), np.longlong)
        self.tables = np.zeros((len(terms), 1 << self.sources.shape[1]))
        for sources, table, term in zip(self.sources, self.tables, terms, strict=True):
            sources[: len(term.sources)], table[: len(term.table)] = term.sources, term.table

    def _lay_out_actions(self, design: GradedDesign) -> None:
        problem, data = design.problem, design.data
        self.costs = np.array([action.cost for action in problem.actions], np.float64)
        by_action = [*(action.holds for action in problem.actions), {}]
        by_trajectory = [
            problem.condition(name).holds for name in data.conditions or [None] * len(data.trajectories)
        ]
        self.action_holds = held_levels(by_action, design.extremes, design.size)
        self.condition_holds = held_levels(by_trajectory, design.extremes, design.size).T.copy()
        self.acts = design.inputs.foreseen(len(problem.actions)).astype(np.uint8)
