"""A Boolean problem as a general HMM with dense arrays."""

import numpy as np

from fasteeinfer.core import every_setting
from fasteeinfer.models.boolean.dynamics import joint_chances
from fasteeinfer.models.boolean.experiment import earned
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.models.boolean.network import check_size
from fasteeinfer.utils import InputError, require_memory

from .arrays import Grid
from .emissions import Componentwise
from .problem import TabularProblem


def from_boolean(problem: BooleanModel) -> TabularProblem:
    """With the same unknowns, actions and columns, so that the same data serve both."""
    check_size(problem.n_components, "to_tabular")
    if problem.conditions:
        raise InputError(f"{problem.name}: a general HMM has no [conditions], so this cannot be exported")
    if not problem.complete:
        raise InputError(f"{problem.name} leaves out parameters: give them, or export a result's `problem`")
    n = problem.n_states
    actions = len(problem.actions)
    needed = 16 * min(problem.n_candidates * actions * n * n, 2**100)
    require_memory(needed, f"Exporting {problem.name} to dense arrays")
    transitions = np.empty((problem.n_candidates, actions, n, n))
    for candidate, action in np.ndindex(transitions.shape[:2]):
        transitions[candidate, action] = problem.transition_matrix(action, candidate)
    on = every_setting([2] * problem.n_components)
    expert = None
    if problem.expert is not None:
        costs = problem.costs[:, None, None]
        rewards = {goal.name.rpartition(";")[0]: earned(goal, on) - costs for goal in problem.goals}
        expert = problem.to_dict()["expert"] | {"reward": rewards}
    return TabularProblem(
        transitions,
        Componentwise(problem.observation.to_table(), problem.components),
        joint_chances(problem.initial),
        theta=Grid(problem.unknowns, np.exp(problem.space.log_prior()), named=True),
        actions=problem.action_names if problem.has_actions else None,
        states=["".join(map(str, state)) for state in on.tolist()],
        expert=expert,
        data=problem.data_settings.model_dump(mode="json", exclude_defaults=True),
        levels=on,
        name=problem.name,
    )
