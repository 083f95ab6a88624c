"""The likelihood of a general HMM's continuous parameters, and its gradient."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from fasteeinfer.core.data import Data, Readings
from fasteeinfer.core.expert import Expert, Goal, tie
from fasteeinfer.core.job import ACCOUNTS, Method
from fasteeinfer.core.model import Model
from fasteeinfer.core.parameters import Box, Density, Parameter
from fasteeinfer.core.posterior import Rows
from fasteeinfer.engines.continuous.passes import CachedPart, Chooser, Pass, Scored, Support, Theta, scorer_of
from fasteeinfer.engines.shared.tabular_solver import POLICIES, PolicyIteration, policy_in
from fasteeinfer.inference.accounts import no_experimenter_tables
from fasteeinfer.inference.confidence import LARGEST_ETA
from fasteeinfer.inference.unrelated_actions import unrelated_evidence
from fasteeinfer.kernels.filter import CONVENTIONAL, EXACT, OBSERVER, PAPER
from fasteeinfer.models.tabular.emissions import Emissions
from fasteeinfer.models.tabular.problem import TabularProblem
from fasteeinfer.utils.errors import InputError, OutOfRangeError
from fasteeinfer.utils.logspace import Floats, Indices, shares

# An expert's choices under one model, and how they answer to the model's arrays.


class DecisionProblem:
    """One goal, at one experimenter's confidence.

    A smooth expert's eta x Q solves the Bellman equation for eta x the reward at a confidence of 1, so that
    is what is solved, and eta's derivative is the reward's.
    """

    def __init__(self, policy: str) -> None:
        self._policy = policy
        self._greedy = policy == "epsilon-greedy"
        self._moves: Support | None = None
        self._start: Floats | None = None

    def solve(self, moves: Support, goal: Goal, confidence: float, follows: bool) -> Chooser:
        """If it `follows`, the next solve starts from this one's values."""
        if moves is not self._moves:
            self._moves = moves
            self._solver = PolicyIteration(moves.listed, moves.actions, moves.states)
        self._rewards = self._solver.expected(goal.reward)
        self._confidence = confidence
        self._goal = goal
        self._scale, sureness = (1.0, confidence) if self._greedy else (confidence, 1.0)
        softness = 1.0 if self._policy == "logit" else 0.0
        self._solved = self._solver.solve(self._scale * self._rewards, goal.discount, softness, self._start)
        if follows:
            self._start = self._solved.values
        rule = POLICIES[self._policy], float(sureness), tie(goal)
        self._log_policy = policy_in("log", self._solved.q, *rule)
        return Chooser(0, self._log_policy, self._solved.q, *rule)

    def linearised(
        self, by_log_moves: Floats | None, choices: Floats, by_q: Floats | float, by_confidence: float
    ) -> Callable[[Goal, float], float]:
        """How the log-likelihood changes from this goal and confidence to others nearby, given the `Counts`.

        What it owes to the transitions through Q is added to `by_log_moves`, if that is given.
        """
        policy = np.exp(self._log_policy)
        solver = self._solver
        goal = self._goal
        confidence = self._confidence
        if self._greedy:  # the best actions do not change between jumps
            made = choices != 0
            slope = by_confidence + choices[made] @ (1 - 1 / (len(policy) * policy[made])) / (confidence or 1)
            return lambda moved, sureness: float(slope * (sureness - confidence))
        adjoint = solver.adjoint(self._solved, choices - policy * choices.sum(0) + by_q)
        if by_log_moves is not None:
            rows, columns, probabilities = solver.moves
            worth = goal.discount * self._solved.values[columns]
            if goal.reward.shape[2] > 1:
                worth += self._scale * solver.on_moves(goal.reward)
            by_log_moves[: len(rows)] += adjoint.ravel()[rows] * probabilities * worth

        def change(moved: Goal, eta: float) -> float:
            total = 0.0
            if moved is not goal:
                total += confidence * np.vdot(adjoint, solver.expected(moved.reward - goal.reward))
            if moved.discount != goal.discount:
                total += (moved.discount - goal.discount) * np.vdot(
                    adjoint, solver.ahead(self._solved.values)
                )
            if eta != confidence:
                total += (eta - confidence) * np.vdot(adjoint, self._rewards)
            return float(total)

        return change


# Each experimenter's trajectories, and the explanations of their actions that the likelihood averages.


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

    expert = problem.expert
    names = dict.fromkeys(data.experimenters or [None])
    found = {}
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
        who = {"experimenter": experimenter.name}
        explanations = experimenter.explanations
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


# The log-likelihood at one theta after another, and its gradient.
# The kernels give the derivatives by the model's arrays, in one backward pass and one linear solve. Only the
# user's functions are differenced, so a further parameter costs a call of those and no filter or solve.

STEP = 1e-7  # of the differences of the user's functions, as a share of a parameter's size
PILOT_ROWS = 1000  # at least, in the sample of the data on which a search starts
PILOT_ROWS_EACH = 60  # for each parameter
FEW_PEOPLE = 6
NEGLIGIBLE = 30.0  # an explanation this far below another, in log-probability, adds nothing
DecisionKey = tuple[int, str | None]  # a goal, and an experimenter who has a confidence of their own


class ScoredExplanation(NamedTuple):
    experimenter: int
    explanation: int
    decision: DecisionKey | None
    scored: Scored


class Evaluation(NamedTuple):
    total: float
    weights: list[Floats]  # [experimenter][explanation]: its probability
    terms: list[ScoredExplanation]  # the explanations that were not negligible


def _confidence(expert: Expert, who: ExperimenterData, theta: Theta) -> float:
    stated = expert.confidence_of(who.name)
    return float(theta[who.confidence or ""] if stated is None else stated)


@dataclass(eq=False)
class TabularLikelihood(Density):
    """At one candidate of the listed unknowns.

    It keeps what it can from one theta to the next, so threads must not share one.
    """

    problem: TabularProblem
    data: Data
    method: Method
    threads: int
    box: Box
    experimenters: list[ExperimenterData]
    emissions: CachedPart[Emissions]  # shared with its variants, so that the readings' densities are too
    candidate: int = 0

    @classmethod
    def of(cls, problem: TabularProblem, data: Data, method: Method, threads: int) -> Self:
        confidences = confidence_parameters(problem, data, method)
        experimenters = experimenters_of(problem, data, method, confidences, threads)
        box = Box([*problem.parameters, *confidences.values()])
        emissions = CachedPart(problem.emissions_at, problem.grid.named)
        return cls(problem, data, method, threads, box, experimenters, emissions)

    def __post_init__(self) -> None:
        modes = {each.mode for who in self.experimenters for each in who.explanations}
        expert = self.problem.expert
        self.size = len(self.data)
        self.continuous = expert is None or expert.policy != "epsilon-greedy" or modes == {CONVENTIONAL}
        self._by_name = expert and expert.confidence_by_name
        self._given_theta = self.problem.grid.named_theta(self.candidate)
        self._transitions = CachedPart(self.problem.transitions_at, self.problem.grid.named)
        self._expert = CachedPart(self.problem.expert_function(), self.problem.grid.named)
        self._support: Any = None
        self._decisions: dict[DecisionKey, DecisionProblem] = {}
        self._weights = [np.zeros(len(who.explanations)) for who in self.experimenters]
        self._follows = True

    def of_candidate(self, candidate: int) -> Self:
        return replace(self, candidate=candidate)

    def conventional(self) -> Self:
        """Of the same parameters, with the actions taken as given."""
        given = [replace(who, explanations=[Explanation(None)]) for who in self.experimenters]
        return replace(self, method=Method("conventional"), experimenters=given)

    def value(self, values: Floats) -> float:
        return self.evaluate(values).total

    def with_gradient(self, values: Floats) -> tuple[float, Callable[[], Floats]]:
        found = self.evaluate(values, True)
        return found.total, partial(self._gradient, values, found)

    def terms(self) -> Sequence[Density]:
        """One explanation for everybody; and, among a few people, each as the only expert."""
        people = self.experimenters
        kinds = dict.fromkeys((each.mode, each.goal) for who in people for each in who.explanations)
        if all(len({(each.mode, each.goal) for each in who.explanations}) == 1 for who in people):
            return []
        choices = [[kind] * len(people) for kind in kinds]
        if 1 < len(people) <= FEW_PEOPLE and (CONVENTIONAL, 0) in kinds:
            choices += [
                [next(iter(kinds)) if who is one else (CONVENTIONAL, 0) for who in people] for one in people
            ]
        return [
            replace(self, experimenters=[who.only(*kind) for who, kind in zip(people, choice, strict=True)])
            for choice in choices
        ]

    def pilot(self) -> Density | None:
        rows = max(PILOT_ROWS, PILOT_ROWS_EACH * len(self.box))
        count = len(self.data.trajectories)
        if len(self.data) <= 3 * rows or all(who.trajectories.sees_states for who in self.experimenters):
            return None
        picked = np.unique(np.linspace(0, count - 1, -(-count * rows // len(self.data))).astype(int))
        data = self.data.select(picked).head(2 * rows)
        people = [
            some for who in self.experimenters if (some := who.within(self.problem, data, self.threads))
        ]
        return replace(self, data=data, experimenters=people)

    def transition_term(self, values: Floats) -> float:
        """A lone explanation's own, and otherwise the conventional log-likelihood."""
        if self.method.likelihood == "robust" or any(len(who.explanations) > 1 for who in self.experimenters):
            return self.conventional().value(values)
        found = self.evaluate(values)
        return found.total - sum(float(term.scored.steps()[:, 1].sum()) for term in found.terms)

    def scores(self, values: Floats) -> tuple[Floats, Indices]:
        """The gradient of each step's log-probability given the past, and each trajectory's first step."""
        weights = self.evaluate(values).weights
        firsts = np.cumsum([0, *(who.trajectories.starts[-1] for who in self.experimenters)])

        def logs(point: Floats) -> Floats | None:
            found = self.evaluate(point)
            steps = np.zeros(firsts[-1])
            for number, index, _, scored in found.terms:
                if (weight := weights[number][index]) > 1e-9:
                    steps[firsts[number] : firsts[number + 1]] += weight * scored.steps()[:, 0]
            return steps if found.total > -np.inf else None

        scores = np.zeros((firsts[-1], len(values)))
        before = logs(values)
        for index, step in enumerate(np.diag(self.box.steps(values, 10 * STEP))):
            for signed in (step, -step):
                if before is not None and (after := logs(values + signed)) is not None:
                    scores[:, index] = (after - before) / signed[index]
                    break
        starts = [
            first + who.trajectories.starts[:-1]
            for first, who in zip(firsts, self.experimenters, strict=False)
        ]
        return scores, np.concatenate(starts)

    def stay_at(self, values: Floats) -> None:
        """From now on every solve starts from these values', so that no result depends on the one before."""
        self.evaluate(values)
        self._follows = False

    def _theta(self, values: Floats) -> Theta:
        return {**self._given_theta, **dict(zip(self.box.names, values.tolist(), strict=True))}

    def _users(self, theta: Theta) -> Theta:
        """Without the confidences that were left out, which the user's functions do not know of."""
        return {name: theta[name] for name in self._given_theta}

    def evaluate(self, values: Floats, gradient: bool = False) -> Evaluation:
        theta = self._theta(values)
        total = 0.0
        terms: list[ScoredExplanation] = []
        try:
            with np.errstate(all="ignore"):
                transitions = self._transitions.at(self._users(theta))
                if self._support is None or self._support.source is not transitions:
                    self._support = Support(transitions, self._support)
                choosers: dict[DecisionKey | None, Chooser] = {None: Chooser()}
                for number in range(len(self.experimenters)):
                    total += self._average(number, theta, choosers, gradient, terms)
        except OutOfRangeError:
            return Evaluation(-np.inf, [0 * each for each in self._weights], [])
        except InputError as error:
            raise type(error)(f"{error} (at {self.box.describe(values)})") from None
        return Evaluation(total, list(self._weights), terms)

    def _average(
        self,
        number: int,
        theta: Theta,
        choosers: dict[DecisionKey | None, Chooser],
        gradient: bool,
        terms: list[ScoredExplanation],
    ) -> float:
        """Over one person's explanations, the likeliest so far first. Adds to `choosers` and `terms`."""
        who = self.experimenters[number]
        last = self._weights[number]
        emissions = self.emissions.at(self._users(theta))
        who.trajectories.read(emissions)
        logs = np.full(len(last), -np.inf)
        runs = dict[tuple[int, DecisionKey | None], Scored]()
        for index in np.argsort(-last, kind="stable").tolist():
            _, mode, goal, log_prior = who.explanations[index]
            key = (
                None
                if mode == CONVENTIONAL
                else (goal, who.name if who.confidence or self._by_name else None)
            )
            if (mode, key) not in runs:
                doubted = bool(runs) and last[index] < np.exp(-NEGLIGIBLE)
                if key is not None and key not in choosers:
                    choosers[key] = self._solve(key, who, theta)
                model = self._support, emissions, choosers[key]._replace(mode=mode)
                if doubted and logs.max() - log_prior - who.trajectories.bound(*model) > NEGLIGIBLE:
                    continue
                runs[mode, key] = who.trajectories.score(
                    *model, gradient, self.emissions.varies(self.box.names)
                )
            logs[index] = log_prior + runs[mode, key].total
            if logs[index] > -np.inf:
                terms.append(ScoredExplanation(number, index, key, runs[mode, key]))
        self._weights[number], total = shares(logs) if len(logs) > 1 else (np.ones(1), logs[0])
        return float(total)

    def _solve(self, key: DecisionKey, who: ExperimenterData, theta: Theta) -> Chooser:
        expert = self._expert.at(self._users(theta))
        decision = self._decisions.setdefault(key, DecisionProblem(expert.policy))
        return decision.solve(
            self._support, expert.goals[key[0]], _confidence(expert, who, theta), self._follows
        )

    def _gradient(self, values: Floats, found: Evaluation) -> Floats:
        """Of the latest evaluation."""
        gradient = np.zeros(len(values))
        theta = self._theta(values)
        if found.total == -np.inf:
            return gradient
        with np.errstate(all="ignore"):
            change = self._linearised(found)
            steps = self.box.steps(values, STEP).tolist()
            for index, (name, step) in enumerate(zip(self.box.names, steps, strict=True)):
                for signed in (step, -step):
                    try:
                        gradient[index] = change(theta | {name: theta[name] + signed}, name) / signed
                        break
                    except OutOfRangeError:  # theta is at the edge of those that give a model
                        continue
        return gradient

    def _linearised(self, found: Evaluation) -> Callable[[Theta, str], float]:
        """The change in the log-likelihood, to a theta in which one named parameter has moved a little."""
        support = self._support
        names = self.box.names
        by_log_moves = np.zeros(len(support.rows)) if self._transitions.varies(names) else None
        by_emissions = []
        by_choices = dict[DecisionKey, list[Any]]()
        owners = {}
        for number, index, key, (_, _, counts) in found.terms:
            assert counts is not None
            weight = found.weights[number][index]
            if by_log_moves is not None:
                by_log_moves += weight * counts.moves
            if self.emissions.varies(names):
                by_emissions.append((weight, counts.emissions()))
            if key is not None:
                sums = by_choices.get(key, [0.0] * 3)
                owners[key] = self.experimenters[number]
                parts = counts.choices, counts.q, counts.confidence
                by_choices[key] = [so_far + weight * part for so_far, part in zip(sums, parts, strict=True)]
        by_expert = {
            key: self._decisions[key].linearised(by_log_moves, *sums) for key, sums in by_choices.items()
        }

        def change(theta: Theta, name: str) -> float:
            own = self._users(theta)
            total = 0.0
            if by_log_moves is not None and self._transitions.varies([name]):
                total += float(by_log_moves @ support.relative_change(self._transitions.aside(own)))
            if self.emissions.varies([name]):
                emissions = self.emissions.aside(own)
                total += sum(weight * effect(emissions) for weight, effect in by_emissions)
            if by_expert:
                expert = self._expert.aside(own) if self._expert.varies([name]) else self._expert.latest
                for key, effect in by_expert.items():
                    total += effect(expert.goals[key[0]], _confidence(expert, owners[key], theta))
            return total

        return change
