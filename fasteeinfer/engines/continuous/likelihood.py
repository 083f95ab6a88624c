"""The likelihood of a general HMM's continuous parameters, and its gradient. See `TabularLikelihood`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import product
from operator import call
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

import fasteeinfer._evidence as _evidence
from fasteeinfer.core import (
    Box,
    Data,
    Density,
    Expert,
    Goal,
    Method,
    Model,
    Parameter,
    Readings,
    Rows,
    log_policy,
    tie,
)
from fasteeinfer.engines.shared.series import WORK_PER_THREAD, Series
from fasteeinfer.engines.shared.tabular_solver import PolicyIteration, SeenStates
from fasteeinfer.inference.accounts import Explained, experimenter_tables
from fasteeinfer.inference.confidence import LARGEST_ETA
from fasteeinfer.inference.unrelated_actions import unrelated_evidence
from fasteeinfer.kernels import gradient as kernel
from fasteeinfer.kernels.filter import ACTION, CONVENTIONAL, EXACT, OBSERVER, PAPER
from fasteeinfer.kernels.gradient import FLOOR, Choices, Hmm, Trajectories
from fasteeinfer.kernels.lanes import DTYPES, LANE_BYTES, WIDTH, LaneArray, allocate, in_logs, numbers
from fasteeinfer.kernels.policy import POLICIES, SOFTMAX
from fasteeinfer.models.tabular.arrays import Grid
from fasteeinfer.models.tabular.emissions import ONLY, Emissions
from fasteeinfer.models.tabular.problem import TabularProblem
from fasteeinfer.models.tabular.transitions import Transitions
from fasteeinfer.utils import (
    OVERWHELMING,
    AnyDict,
    Floats,
    Indices,
    InputError,
    Int32s,
    OutOfRangeError,
    descending,
    log,
    require_memory,
    shares,
)

# A model's parts at one theta, each rebuilt only when a parameter that it reads has moved.

T = TypeVar("T")
Theta = AnyDict


class _Watched(AnyDict):
    """A theta that notes the values that are read."""

    def __init__(self, theta: Theta) -> None:
        super().__init__(theta)
        self.read: Theta = {}

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        self.read.setdefault(name, value)
        return value

    def __iter__(self) -> Iterator[str]:  # with this overridden, `**theta` and copies ask for each item
        return super().__iter__()

    def __getattribute__(self, name: str) -> Any:
        if name in ("get", "values", "items", "pop", "setdefault"):
            dict(self)  # which reads them all
        return super().__getattribute__(name)


class CachedPart(Generic[T]):
    def __init__(self, build: Callable[[Any], T], grid: Grid) -> None:
        self._build = build
        self._grid = grid
        self._read: Theta | None = None
        self.latest: T

    def at(self, theta: Theta, keep: bool = True) -> T:
        if self._read is not None and self._read.items() <= theta.items():
            return self.latest
        # Without the confidences that were left out, which the user's functions do not know of.
        watched = _Watched({name: theta[name] for name in self._grid.order})
        built = self._build(watched if self._grid.named else watched["theta"])
        if keep:
            self.latest = built
            self._read = watched.read
        return built

    @property
    def varies(self) -> bool:
        """Whether the latest has read a continuous parameter."""
        return any(each.name in (self._read or ()) for each in self._grid.parameters)


class Support:
    """The transitions above 0, and then the initial distribution as one more row.

    A probability of 0 inside the prior's range is at its least, so it has no slope and can be left out.
    """

    def __init__(self, transitions: Transitions) -> None:
        self.source = transitions
        self._shape = transitions.actions, transitions.states
        self.listed = rows, columns, probabilities = transitions.positive(0)
        initial = transitions.initial(0)
        (possible,) = initial.nonzero()
        self.rows = np.append(rows, np.full(len(possible), math.prod(self._shape)))
        self.columns = np.append(columns, possible)
        self.probabilities = np.append(probabilities, initial[possible])
        self.keys = self.rows * len(initial) + self.columns

    def relative_change(self, moved: Transitions) -> Floats:
        return moved.at(ONLY, self.rows, self.columns)[0] / self.probabilities - 1

    @cached_property
    def solver(self) -> PolicyIteration:
        return PolicyIteration(self.listed, *self._shape)

    @cached_property
    def layout(self) -> tuple[Indices, Int32s, Indices]:
        return _layout(self.keys.tobytes(), *self._shape)

    @cached_property
    def entries(self) -> LaneArray:
        """As `Hmm.entries`, in the plain arithmetic."""
        _, sources, slots = self.layout
        lanes = allocate(len(sources))
        numbers(lanes).reshape(-1)[slots] = self.probabilities
        return lanes


@lru_cache(2)  # which transitions are possible seldom changes with theta
def _layout(keys: bytes, actions: int, n: int) -> tuple[Indices, Int32s, Indices]:
    """`Hmm.starts` and `Hmm.sources`, and each transition's place among the entries' numbers."""
    groups = -(-n // WIDTH)
    rows, columns = divmod(np.frombuffer(keys, np.intp), n)
    entries, entry_of = np.unique((rows // n * groups + columns // WIDTH) * n + rows % n, return_inverse=True)
    starts = entries.searchsorted(np.arange((actions + 1) * groups + 1) * n)
    return starts, (entries % n).astype(np.int32), entry_of * WIDTH + columns % WIDTH


# Some trajectories' log-likelihood under one model and one account, with its derivatives by the arrays.


class Chooser(NamedTuple):
    """How the actions were chosen. The arrays are [action, state]."""

    mode: int
    log_policy: Floats
    q: Floats
    policy: int = SOFTMAX
    confidence: float = 1.0
    tie: float = 0.0


class Scored(NamedTuple):
    """A log-likelihood, and its derivatives if they were wanted. Those by logarithms are expected counts."""

    total: float
    steps: Callable[[], Floats]  # [step, 2]: the log-probability of the whole step, and of its action
    moves: Any = 0.0  # by the log of each of `Support.probabilities`
    choices: Any = 0.0  # by `Chooser.log_policy`
    q: Any = 0.0  # by `Chooser.q` and by its confidence, through an observer's choices
    confidence: float = 0.0
    emissions: Any = None  # a function that gives `Emissions.linearised`, if the states are hidden


def pass_over(problem: TabularProblem, data: Data, threads: int) -> "Pass":
    series = Series.of(data, np.arange(len(data.trajectories)))
    seen = SeenStates.of(problem, series)
    return CountingPass(problem, series, seen) if seen else FilterPass(problem, series, threads)


class Pass(ABC):
    def __init__(self, problem: TabularProblem, series: Series) -> None:
        self._problem = problem
        self._series = series
        self._shape = problem.n_actions, problem.n_states
        self.starts = np.append(np.flatnonzero(series.table[:, ACTION] == self._shape[0]), len(series.table))

    @abstractmethod
    def score(
        self, moves: Support, emissions: CachedPart[Emissions], chooser: Chooser, wanted: bool, floor: float
    ) -> Scored | None:
        """With the derivatives if they are `wanted`. It may give up on finding the total below `floor`."""


class CountingPass(Pass):
    """With every state and action seen, the length of the data costs nothing."""

    def __init__(self, problem: TabularProblem, series: Series, seen: SeenStates) -> None:
        super().__init__(problem, series)
        self._seen = seen
        self._moves = seen.moves.sum(0)
        self._by_move = lru_cache(1)(self._line_up)
        self._choices = np.zeros(self._shape)
        self._choices[seen.made] = seen.choices.sum(0)

    def score(
        self, moves: Support, emissions: CachedPart[Emissions], chooser: Chooser, wanted: bool, floor: float
    ) -> Scored:
        made = self._seen.made
        of_moves, counts = self._by_move(moves)
        policy = chooser.log_policy

        def steps() -> Floats:
            by_step = SeenStates(self._series.by_step(), *self._shape)
            of_choices = by_step.score_choices(policy)
            return np.column_stack([by_step.moves @ of_moves + of_choices, of_choices])

        total = self._moves @ of_moves + self._choices[made] @ policy[made]
        return Scored(total, steps, counts, self._choices)

    def _line_up(self, moves: Support) -> tuple[Floats, Any]:
        """The log-probability of each transition that was seen, and the count of each that is possible."""
        seen = self._seen
        counts = np.bincount(moves.keys.searchsorted(seen.keys), self._moves, len(moves.keys))
        return np.log(moves.source.at(ONLY, seen.rows, seen.columns)[0]), counts


# Trajectories with hidden states, scored by the filter and its backward pass.

PARTS = 8  # with sums of their own, so that the threads cannot change the result
ON_FLOOR = 1e-10  # the most that the filter's floor may add to a log-likelihood
FAINT = 1e-25  # if no transition and no step is this unlikely, the floor adds nothing


class FilterPass(Pass):
    """Each distinct reading's density is found once."""

    def __init__(self, problem: TabularProblem, series: Series, threads: int) -> None:
        super().__init__(problem, series)
        actions, n = self._shape
        steps = len(series.table)
        self._groups = -(-n // WIDTH)
        values, _, labels, _ = series.readings(0, steps)
        whole = np.nan_to_num(values if labels is None else np.hstack([values, labels]), nan=np.inf)
        _, firsts, self._reading_of = np.unique(
            whole[:, 0] if whole.shape[1] == 1 else whole, return_index=True, return_inverse=True, axis=0
        )
        self._readings = Readings(values, None, labels).rows(firsts)
        each = len(problem.emissions.by_action)
        ends = np.linspace(0, steps, min(PARTS, 2 + steps // 2000) + 1)
        parts = np.unique(self.starts.searchsorted(ends))
        self._data = Trajectories(series.table, self._reading_of, self.starts, parts)
        self._threads = min(threads, len(parts) - 1)
        room = kernel.scratch_lanes(self._groups, actions, int(np.diff(self.starts).max()))
        lanes = self._threads * room + (steps + 4 * len(firsts)) * each * self._groups
        require_memory(lanes * LANE_BYTES, f"The gradient over {steps:,} rows")
        self._scratch = allocate(self._threads, room)
        self._evidence = lru_cache(2)(self._find_evidence)

    def _in_groups(self, table: Floats, arithmetic: str) -> LaneArray:
        """[..., state], already in this arithmetic, as lanes."""
        lanes = allocate(*table.shape[:-1], self._groups, arithmetic=arithmetic)
        numbers(lanes)[..., -1, :] = -np.inf if arithmetic == "log" else 0.0
        self._by_state(lanes)[:] = table
        return lanes

    def _by_state(self, lanes: LaneArray) -> Floats:
        return numbers(lanes).reshape(*lanes.shape[:-1], -1)[..., : self._shape[1]]

    def _find_evidence(self, emissions: Emissions, arithmetic: str) -> tuple[LaneArray, Floats]:
        """`Hmm.evidence`, and the log of the scale that was removed from each step."""
        table = emissions.evidence(self._readings, ONLY, self._problem.levels)[0]
        removed = np.zeros(len(table))
        _evidence.rescale(table.reshape(len(table), 1, -1), arithmetic == "log", removed)
        return self._in_groups(table, arithmetic), removed[self._reading_of]

    def _run(
        self, moves: Support, emissions: CachedPart[Emissions], chooser: Chooser, back: bool, arithmetic: str
    ) -> tuple[kernel.Adjoints, float]:
        """Also the log-probability of the least likely step, as scaled."""
        starts, sources, _ = moves.layout
        logs = arithmetic == "log"
        # A `LogLikelihood` first looks at theta here, so only now is it known whether the emissions vary.
        evidence, removed = self._evidence(emissions.latest, arithmetic)
        entries = in_logs(moves.entries) if logs else moves.entries
        chain = Hmm(starts, sources, entries, evidence, -np.inf if logs else FLOOR)
        mode, log_policy, q, policy, confidence, tie = chooser
        chances = self._in_groups(log_policy if logs else np.exp(log_policy), arithmetic)
        choices = Choices(mode, policy, confidence, tie, chances, self._in_groups(q - q[0], "plain"))
        steps = len(removed)
        parts = back * (len(self._data.parts) - 1)
        out = kernel.Adjoints(
            back,
            np.zeros((steps, 2)),
            allocate(parts, len(sources)),
            allocate(parts, *chances.shape),
            allocate(parts, *chances.shape),
            allocate(steps if back and emissions.varies else 0, *evidence.shape[1:]),
            np.zeros((parts, kernel.SUMS)),
        )
        threads = self._threads if len(sources) * steps > WORK_PER_THREAD else 1
        scratch = self._scratch.view(DTYPES[arithmetic])
        kernel.score_trajectories(arithmetic, threads, chain, choices, self._data, out, scratch)
        faintest = out.scores[:, 0].min()
        out.scores[:, 0] += removed
        return out, faintest

    def score(
        self, moves: Support, emissions: CachedPart[Emissions], chooser: Chooser, wanted: bool, floor: float
    ) -> Scored | None:
        run = partial(self._run, moves, emissions, chooser)
        if floor > -np.inf and run(False, "plain")[0].scores[:, 0].sum() < floor:  # that is an upper bound
            return None
        mixes = moves.source.mixes and moves.source.least > FAINT
        out, faintest = run(wanted or not mixes, "plain")
        if not (out.sums[:, kernel.ON_FLOOR].sum() < ON_FLOOR if out.wanted else faintest > log(FAINT)):
            out, _ = run(wanted, "log")
        found = Scored(out.scores[:, 0].sum(), lambda: out.scores)
        if not wanted:
            return found
        return found._replace(
            moves=numbers(out.entries).sum(0).ravel()[moves.layout[2]],
            choices=self._by_state(out.chances).sum(0),
            q=self._by_state(out.q).sum(0),
            confidence=out.sums[:, kernel.BY_CONFIDENCE].sum(),
            emissions=partial(self._by_emissions, emissions.latest, out.evidence),
        )

    def _by_emissions(self, emissions: Emissions, by_step: LaneArray) -> Callable[[Emissions], float]:
        from scipy import sparse

        steps = len(by_step)
        owners = sparse.csc_array((np.ones(steps), self._reading_of, np.arange(steps + 1)))
        changes = [
            own.linearised(self._readings, owners @ counts)
            for own, counts in zip(emissions.by_action, self._by_state(by_step).swapaxes(0, 1), strict=True)
        ]
        return lambda moved: sum(map(call, changes, moved.by_action))


# An expert's choices under one model, and how they answer to the model's arrays.


class Decision:
    """One goal, solved at one experimenter's confidence.

    A smooth expert's eta x Q solves the Bellman equation for eta x the reward at a confidence of 1, so that
    is what is solved, and eta's derivative is the reward's.
    """

    def __init__(
        self, solver: PolicyIteration, policy: str, goal: Goal, confidence: float, start: Floats | None
    ) -> None:
        self._solver = solver
        self._goal = goal
        self._confidence = confidence
        self._is_greedy = policy == "epsilon-greedy"
        scale, sureness = (1.0, confidence) if self._is_greedy else (confidence, 1.0)
        self._rewards = solver.expected(goal.reward)
        self.solved = solver.solve(scale * self._rewards, goal.discount, float(policy == "logit"), start)
        q = self.solved.q
        self.chooser = Chooser(
            EXACT, log_policy(q, policy, goal, sureness), q, POLICIES[policy], sureness, tie(goal)
        )

    def linearised(self, scored: Scored, by_moves: Floats | None) -> Callable[[Goal, float], float]:
        """How that log-likelihood changes from this goal and confidence to others nearby.

        What it owes to the logs of the transitions through Q is added to `by_moves`, if that is given.
        """
        policy = np.exp(self.chooser.log_policy)
        solver = self._solver
        goal = self._goal
        confidence = self._confidence
        choices = scored.choices
        if self._is_greedy:  # the best actions do not change between jumps
            made = choices != 0
            slope = scored.confidence + choices[made] @ (1 - 1 / (len(policy) * policy[made])) / (
                confidence or 1
            )
            return lambda moved, sureness: slope * (sureness - confidence)
        adjoint = solver.adjoint(self.solved, choices - policy * choices.sum(0) + scored.q)
        if by_moves is not None:
            rows, columns, probabilities = solver.moves
            worth = goal.discount * self.solved.values[columns]
            if goal.reward.shape[2] > 1:
                worth += confidence * solver.on_moves(goal.reward)
            by_moves[: len(rows)] += adjoint.ravel()[rows] * probabilities * worth
        ahead = solver.ahead(self.solved.values)

        def change(moved: Goal, eta: float) -> float:
            earned = (eta - confidence) * self._rewards + (moved.discount - goal.discount) * ahead
            if moved is not goal:
                earned += confidence * solver.expected(moved.reward - goal.reward)
            return float(np.vdot(adjoint, earned))

        return change


# Each experimenter's trajectories, and the explanations of their actions that the likelihood averages.


class Explanation(NamedTuple):
    """By default, it takes the actions as given."""

    mode: int = CONVENTIONAL
    goal: int = 0
    log_prior: float = 0.0  # a protocol's includes its evidence for the actions


@dataclass(eq=False)
class ExperimenterData:
    name: str | None
    trajectories: Pass
    explanations: list[Explanation]
    confidence: str | None = None  # the parameter that it is, if the problem leaves it out

    def confidence_at(self, expert: Expert, theta: Theta) -> float:
        return float(theta[self.confidence] if self.confidence else expert.confidence_of(self.name) or 0.0)

    def only(self, mode: int, goal: int) -> "ExperimenterData":
        """With that one explanation, or with the first if they have none like it."""
        alike = [each for each in self.explanations if (each.mode, each.goal) == (mode, goal)]
        return replace(self, explanations=(alike or self.explanations)[:1])


def _by_experimenter(data: Data) -> dict[str | None, Data]:
    names, owner = data.experimenter_numbers()
    return {
        name: data.select(np.flatnonzero(owner == number)) if len(names) > 1 else data
        for number, name in enumerate(names)
    }


def _confidence_parameter(problem: TabularProblem, expert: Expert, label: str) -> Parameter:
    """For an expert whose confidence is left out, with the prior that it has in any problem."""
    from scipy import stats

    if label in problem.grid.order:
        raise InputError(f'[expert]: to use {label}, add "confidence": lambda theta: theta["{label}"]')
    unit = 1 / (max(goal.reward_range for goal in expert.goals) or 1.0)
    smooth = stats.loguniform(1, 1 + LARGEST_ETA, loc=-unit, scale=unit)
    return Parameter(label, stats.uniform() if expert.policy == "epsilon-greedy" else smooth)


def _explanations(
    problem: TabularProblem, expert: Expert, data: Data, method: Method, name: str | None, states_seen: bool
) -> list[Explanation]:
    accounts = method.accounts(name)
    if accounts == ("biased",):
        raise InputError(f"{problem.name}: the biased account needs a listed theta")
    modes = {"expert": PAPER if method.likelihood == "paper" else EXACT, "observer": OBSERVER}
    share = -math.log(len(accounts))
    found = [
        Explanation(EXACT if states_seen else mode, number, share + math.log(goal.prior))
        for account, mode in modes.items()
        if account in accounts
        for number, goal in enumerate(expert.goals)
    ]
    if "protocol" in accounts:
        evidence = unrelated_evidence(problem, data, np.zeros(len(data), np.int64), (1, 1))
        found.append(Explanation(log_prior=share + evidence.item()))
    return found


# The log-likelihood at one theta after another, and its gradient.
# The kernels give the derivatives by the model's arrays, in one backward pass and one linear solve. Only the
# user's functions are differenced, so a further parameter costs a call of those and no filter or solve.

STEP = 1e-7  # of the differences of the user's functions, as a share of a parameter's size
PILOT_ROWS = 1000  # at least, in the sample of the data on which a search starts
PILOT_ROWS_EACH = 60  # for each parameter
FEW_PEOPLE = 6


Decisions = dict[tuple[int, float], Decision]  # by goal and confidence


class Term(NamedTuple):
    """An explanation that was not negligible."""

    who: ExperimenterData
    explanation: int
    decision: Decision | None
    scored: Scored
    weight: float  # its probability, among that experimenter's


class Evaluation(NamedTuple):
    total: float
    weights: list[Floats]  # [experimenter][explanation]: its probability
    terms: list[Term]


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
        expert = problem.expert
        parameters = list(problem.parameters)
        experimenters = []
        is_given = method.likelihood == "conventional"
        by_name = {None: data} if is_given else _by_experimenter(data)
        for name, own in by_name.items():
            who = ExperimenterData(name, pass_over(problem, own, threads), [Explanation()])
            experimenters.append(who)
            if expert is None or is_given:
                continue
            states_seen = isinstance(who.trajectories, CountingPass)
            who.explanations = _explanations(problem, expert, own, method, name, states_seen)
            if expert.confidence_of(name) is None and method.accounts(name) != ("protocol",):
                who.confidence = "confidence" if len(by_name) == 1 else f"confidence({name})"
                parameters.append(_confidence_parameter(problem, expert, who.confidence))
        emissions = CachedPart(problem.emissions_at, problem.grid)
        return cls(problem, data, method, threads, Box(parameters), experimenters, emissions)

    def __post_init__(self) -> None:
        modes = {each.mode for who in self.experimenters for each in who.explanations}
        problem = self.problem
        self.size = len(self.data)
        self._has_expert = modes != {CONVENTIONAL}
        self.continuous = not self._has_expert or problem.experts[0].policy != "epsilon-greedy"
        self._listed = problem.grid.named_theta(self.candidate)
        self._transitions = CachedPart(problem.transitions_at, problem.grid)
        self._support = lru_cache(1)(Support)
        self._expert = CachedPart(problem.expert_function(), problem.grid)
        self._as_given = Chooser(CONVENTIONAL, *np.zeros((2, problem.n_actions, problem.n_states)))
        # From the last evaluation: each explanation's probability, and the states' values under each goal.
        self._weights = [np.zeros(len(who.explanations)) for who in self.experimenters]
        self._starts: dict[int, Floats] = {}
        self._follows = True

    def of_candidate(self, candidate: int) -> Self:
        return replace(self, candidate=candidate)

    def conventional(self) -> Self:
        """Of the same parameters, with the actions taken as given."""
        given = [replace(who, explanations=[Explanation()]) for who in self.experimenters]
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
        is_counted = all(isinstance(who.trajectories, CountingPass) for who in self.experimenters)
        if self.size <= 3 * rows or is_counted:
            return None
        picked = np.unique(np.linspace(0, count - 1, -(-count * rows // self.size)).astype(int))
        data = self.data.select(picked).head(2 * rows)
        by_name = _by_experimenter(data) | {None: data}
        people = [
            replace(who, trajectories=pass_over(self.problem, by_name[who.name], self.threads))
            for who in self.experimenters
            if who.name in by_name
        ]
        return replace(self, data=data, experimenters=people)

    def transition_term(self, values: Floats) -> float:
        """A lone explanation's own, and otherwise the conventional log-likelihood."""
        if self.method.likelihood == "robust" or any(len(who.explanations) > 1 for who in self.experimenters):
            return self.conventional().value(values)
        found = self.evaluate(values)
        return found.total - sum(term.scored.steps()[:, 1].sum() for term in found.terms)

    def scores(self, values: Floats) -> tuple[Floats, Indices]:
        """The gradient of each step's log-probability given the past, and each trajectory's first step."""
        people = self.experimenters
        weights = dict(zip(people, self.evaluate(values).weights, strict=True))

        def logs(point: Floats) -> Floats | None:
            found = self.evaluate(point)
            steps = {who: np.zeros(who.trajectories.starts[-1]) for who in people}
            for who, index, _, scored, _ in found.terms:
                if (weight := weights[who][index]) > 1e-9:
                    steps[who] += weight * scored.steps()[:, 0]
            return np.concatenate(list(steps.values())) if found.total > -np.inf else None

        lengths = np.concatenate([np.diff(who.trajectories.starts) for who in people])
        scores = np.zeros((lengths.sum(), len(values)))
        before = logs(values)
        for index, step in enumerate(np.diag(self.box.steps(values, 10 * STEP))):
            for signed in (step, -step):
                if before is not None and (after := logs(values + signed)) is not None:
                    scores[:, index] = (after - before) / signed[index]
                    break
        return scores, lengths.cumsum() - lengths

    def tables(self, problem: Model, weights: list[Floats], parameters: Rows) -> dict[str, Rows]:
        """A result's, from its problem and the probability of each experimenter's explanations."""
        goals = problem.expert.goals if problem.expert else ()
        people = []
        for who, chances in zip(self.experimenters, weights, strict=True):
            if len(chances) > 1 or self.method.likelihood == "robust":
                accounts = self.method.accounts(who.name)
                kinds = [each for each in accounts if each != "protocol"]
                by_goal = chances[: len(kinds) * len(goals)].reshape(len(kinds), len(goals)).T
                log_weights = log(np.append(by_goal, chances[by_goal.size :].sum()))
                people.append(Explained(who.name, accounts, kinds, log_weights))
        tables = experimenter_tables(people, goals)
        for who, row in product(self.experimenters, parameters):
            if who.confidence == row["parameter"]:
                _, estimate, _, low, high = row.values()
                tables["confidence"].append(
                    {
                        "experimenter": who.name,
                        "estimate": estimate,
                        "mean": estimate,
                        "low": low,
                        "high": high,
                    }
                )
        return tables | {"parameters": parameters}

    def stay_at(self, values: Floats) -> None:
        """From now on every solve starts from these values', so that no result depends on the one before."""
        self.evaluate(values)
        self._follows = False

    def _theta(self, values: Floats) -> Theta:
        return self._listed | dict(zip(self.box.names, values.tolist(), strict=True))

    def evaluate(self, values: Floats, gradient: bool = False) -> Evaluation:
        theta = self._theta(values)
        decisions: Decisions = {}
        total = 0.0
        terms = list[Term]()
        try:
            with np.errstate(all="ignore"):
                self._moves = self._support(self._transitions.at(theta))
                if self._has_expert:
                    self._expert.at(theta)
                self.emissions.at(theta)  # last, since one that is never scored cannot tell what it reads
                for number in range(len(self.experimenters)):
                    total += self._average(number, theta, decisions, gradient, terms)
        except OutOfRangeError:
            return Evaluation(-np.inf, [0 * each for each in self._weights], [])
        except InputError as error:
            raise type(error)(f"{error} (at {self.box.describe(values)})") from None
        return Evaluation(total, list(self._weights), terms)

    def _decide(self, goal: int, confidence: float) -> Decision:
        expert = self._expert.latest
        decision = Decision(
            self._moves.solver, expert.policy, expert.goals[goal], confidence, self._starts.get(goal)
        )
        if self._follows:
            self._starts[goal] = decision.solved.values
        return decision

    def _average(
        self, number: int, theta: Theta, decisions: Decisions, gradient: bool, terms: list[Term]
    ) -> float:
        """Over one person's explanations, the likeliest so far first. Adds to `terms`."""
        who = self.experimenters[number]
        last = self._weights[number]
        logs = np.full_like(last, -np.inf)
        found = []
        for index in descending(last).tolist():
            mode, goal, log_prior = who.explanations[index]
            decision = None
            chooser = self._as_given
            if mode != CONVENTIONAL:
                key = goal, who.confidence_at(self._expert.latest, theta)
                decision = decisions[key] = decisions.get(key) or self._decide(*key)
                chooser = decision.chooser._replace(mode=mode)
            floor = (
                logs.max() - log_prior - OVERWHELMING if last[index] < math.exp(-OVERWHELMING) else -np.inf
            )
            scored = who.trajectories.score(self._moves, self.emissions, chooser, gradient, floor)
            if scored and scored.total > -np.inf:
                logs[index] = log_prior + scored.total
                found.append((index, decision, scored))
        weights, total = shares(logs) if len(logs) > 1 else (np.ones(1), logs[0])
        self._weights[number] = weights
        terms += [Term(who, *each, weights[each[0]]) for each in found]
        return float(total)

    def _gradient(self, values: Floats, found: Evaluation) -> Floats:
        """Of the latest evaluation."""
        gradient = np.zeros(len(values))
        theta = self._theta(values)
        if found.total == -np.inf:
            return gradient
        with np.errstate(all="ignore"):
            change = self._linearised(found.terms)
            steps = self.box.steps(values, STEP).tolist()
            for index, (name, step) in enumerate(zip(self.box.names, steps, strict=True)):
                for signed in (step, -step):
                    with suppress(OutOfRangeError):  # theta is at the edge of those that give a model
                        gradient[index] = change(theta | {name: theta[name] + signed}) / signed
                        break
        return gradient

    def _linearised(self, terms: list[Term]) -> Callable[[Theta], float]:
        """The change in the log-likelihood, to a theta that has moved a little."""
        support = self._moves
        by_moves = np.zeros(len(support.rows))
        by_emissions = []
        by_expert = []
        for who, index, decision, scored, weight in terms:
            own = scored.moves.copy()
            if decision:
                effect = decision.linearised(scored, own if self._transitions.varies else None)
                by_expert.append((weight, effect, who.explanations[index].goal, who))
            if self.emissions.varies:
                by_emissions.append((weight, scored.emissions()))
            by_moves += weight * own

        def change(theta: Theta) -> float:
            total: Any = 0.0
            if (moves := self._transitions.at(theta, keep=False)) is not support.source:
                total += by_moves @ support.relative_change(moves)
            if (emissions := self.emissions.at(theta, keep=False)) is not self.emissions.latest:
                total += sum(weight * effect(emissions) for weight, effect in by_emissions)
            expert: Any = self._has_expert and self._expert.at(theta, keep=False)
            for weight, effect, goal, who in by_expert:
                total += weight * effect(expert.goals[goal], who.confidence_at(expert, theta))
            return total

        return change
