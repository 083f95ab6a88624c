"""Each experimenter's trajectories, and the explanations of their actions that the likelihood averages."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fasteeinfer.core.data import Data, Readings
from fasteeinfer.core.method import ACCOUNTS, Method
from fasteeinfer.core.model import Model
from fasteeinfer.core.parameters import Parameter
from fasteeinfer.core.posterior import Rows
from fasteeinfer.engines.continuous.filtering import scorer_of
from fasteeinfer.engines.continuous.passes import Pass
from fasteeinfer.inference.attribution import no_experimenter_tables
from fasteeinfer.inference.confidence import LARGEST_ETA
from fasteeinfer.inference.unrelated_actions import unrelated_evidence
from fasteeinfer.kernels.filter import CONVENTIONAL, EXACT, OBSERVER, PAPER
from fasteeinfer.models.tabular.problem import TabularProblem
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import Floats


class Explanation(NamedTuple):
    account: str | None  # None takes the actions as given
    mode: int = CONVENTIONAL
    goal: int = 0
    log_prior: float = 0.0  # a protocol's includes its evidence for the actions


@dataclass(eq=False)
class ExperimenterData:
    name: str | None
    trajectories: Pass
    explanations: list[Explanation]
    confidence: str | None  # the parameter that it is, if the problem leaves it out

    def only(self, mode: int, goal: int) -> "ExperimenterData":
        """With that one explanation, or with the first if they have none like it."""
        alike = [each for each in self.explanations if (each.mode, each.goal) == (mode, goal)]
        return replace(self, explanations=(alike or self.explanations)[:1])

    def within(self, problem: TabularProblem, data: Data, threads: int) -> "ExperimenterData | None":
        """With those of their trajectories that are in a part of the data."""
        own = data if self.name is None else _data_of(self.name, data)
        return None if own is None else replace(self, trajectories=scorer_of(problem, own, threads))


def _data_of(name: str | None, data: Data) -> Data | None:
    mine = [index for index, who in enumerate(data.experimenters or ()) if who == name]
    if data.experimenters is None or len(mine) == len(data.trajectories):
        return data
    return data.select(mine) if mine else None


def confidence_parameters(problem: TabularProblem, data: Data, method: Method) -> dict[str | None, Parameter]:
    """One for each expert whose confidence is left out, with the prior that it has in any problem."""
    from scipy import stats

    expert, names, found = problem.expert, dict.fromkeys(data.experimenters or [None]), {}
    for name in names:
        if expert is None or not set(method.accounts(name)) - {"protocol"}:
            continue
        if expert.confidence_of(name) is None:
            if (label := "confidence" if len(names) == 1 else f"confidence({name})") in problem.grid.order:
                raise InputError(
                    f'[expert]: to use {label}, add "confidence": lambda theta: theta["{label}"]'
                )
            unit = 1 / (max(goal.reward_range for goal in expert.goals) or 1.0)
            smooth = stats.loguniform(1, 1 + LARGEST_ETA, loc=-unit, scale=unit)
            found[name] = Parameter(label, stats.uniform() if expert.policy == "epsilon-greedy" else smooth)
    return found


def experimenters_of(
    problem: TabularProblem,
    data: Data,
    method: Method,
    confidences: dict[str | None, Parameter],
    threads: int,
) -> list[ExperimenterData]:
    if method.likelihood == "conventional":
        return [ExperimenterData(None, scorer_of(problem, data, threads), [Explanation(None)], None)]
    found = []
    for name in dict.fromkeys(data.experimenters or [None]):
        own = _data_of(name, data) or data
        trajectories = scorer_of(problem, own, threads)
        explanations = _explanations(problem, own, method, name, trajectories.sees_states)
        found.append(
            ExperimenterData(
                name, trajectories, explanations, confidences[name].name if name in confidences else None
            )
        )
    return found


def _explanations(
    problem: TabularProblem, data: Data, method: Method, name: str | None, states_seen: bool
) -> list[Explanation]:
    assert problem.expert is not None
    accounts = method.accounts(name)
    if accounts == ("biased",):
        raise InputError(f"{problem.name}: the biased account needs a listed theta")
    modes = {"expert": PAPER if method.likelihood == "paper" else EXACT, "observer": OBSERVER}
    share = -math.log(len(accounts))
    found = [
        Explanation(account, EXACT if states_seen else mode, number, share + math.log(goal.prior))
        for account, mode in modes.items()
        if account in accounts
        for number, goal in enumerate(problem.expert.goals)
    ]
    if "protocol" in accounts:
        log_odds = problem.log_odds(Readings(data.values, data.depth))
        evidence = unrelated_evidence(data, log_odds, np.zeros(len(data), np.int64), (1, 1))
        found.append(Explanation("protocol", log_prior=share + evidence.item()))
    return found


def experimenter_tables(
    problem: Model, method: Method, experimenters: list[ExperimenterData], weights: list[Floats]
) -> dict[str, Rows]:
    """From the probability of each experimenter's explanations."""
    tables = no_experimenter_tables()
    goals = problem.expert.goals if problem.expert else ()
    for experimenter, chances in zip(experimenters, weights, strict=True):
        who, explanations = {"experimenter": experimenter.name}, experimenter.explanations
        if len(explanations) == 1 and method.likelihood != "robust":
            continue
        accounts = [each.account for each in explanations]
        for account in dict.fromkeys(filter(None, accounts)):
            chance = chances[[each == account for each in accounts]].sum()
            tables["accounts"].append(
                who | {"account": account, "probability": chance, "meaning": ACCOUNTS[account]}
            )
        experts = chances * [each != "protocol" for each in accounts]
        if experts.any():
            by_goal = np.bincount([each.goal for each in explanations], experts, len(goals)) / experts.sum()
            for goal, chance in zip(goals, by_goal, strict=True):
                tables["goals"].append(
                    who | {"goal": goal.name, "discount": goal.discount, "probability": chance}
                )
    return tables
