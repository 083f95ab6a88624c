"""From a design and a seed to data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fasteeinfer.core.data import NO_ACTION, Data, Readings
from fasteeinfer.core.designs import idle_action, schedule, settling
from fasteeinfer.core.environment import OPEN, by_row
from fasteeinfer.core.estimators import Planner
from fasteeinfer.core.expert import Expert
from fasteeinfer.core.job import ACCOUNTS
from fasteeinfer.core.model import Model
from fasteeinfer.core.space import Candidate
from fasteeinfer.inference.confidence import draw_confidence
from fasteeinfer.simulation.episodes import joined
from fasteeinfer.simulation.experimenters import (
    PROTOCOLS,
    ByState,
    Custom,
    Experimenter,
    History,
    LookingAhead,
    Observer,
    Record,
    repeating,
)
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import draw_indices
from fasteeinfer.utils.resources import require_memory
from fasteeinfer.utils.validation import as_list, one_of, whole_number

Account = str | Callable[[History], str | int]
OneCandidate = tuple[int, ...]
KEPT_STATES = 1 << 20  # over all the environments and policies that a simulator keeps


def _listed(names: Any, what: str) -> list[Any]:
    listed = as_list(names)
    if not listed or not all(name is None or (isinstance(name, str) and name.strip()) for name in listed):
        raise InputError(f"{what} must be a name or a list of names, not {names!r}")
    return listed


@dataclass(frozen=True)
class Design:
    """An experiment. `simulate` explains the fields."""

    steps: int = 100
    trajectories: int = 1
    account: Account | Mapping[str, Account] | None = None
    belief: Candidate = None
    protocol: str | Sequence[str | int] | None = None
    goal: int | None = None
    confidence: float | None = None
    conditions: str | Sequence[str | None] | None = None
    experimenters: str | Sequence[str] | None = None
    replicates: int = 1


class Simulator:
    """Draws any number of data sets of one design, solving each model that it needs once."""

    def __init__(self, problem: Model, design: Design, planner: Callable[[], Planner]) -> None:
        """`planner` is called only if an expert is to be simulated."""
        self.problem = problem
        self.design = design
        self._planner = cache(planner)
        self.steps = whole_number(design.steps, 1, "steps")
        count = whole_number(design.trajectories, 1, "trajectories")
        if whole_number(design.replicates, 1, "replicates") > 1 and not problem.description.has_levels:
            raise InputError(f"{problem.name}: only a graded network takes several readings of one time")
        rows = count * (self.steps + 1) * design.replicates
        require_memory(rows * (32 * len(self.problem.components) + 100), f"Simulating {rows:,} rows")
        self._lay_out(count)
        self.accounts = {name: self._account_of(name) for name, _ in self._groups}
        self._check_choices()
        self._belief = None if design.belief is None else self.problem.settings(design.belief)
        keep = lru_cache(max(len(self._groups), min(KEPT_STATES // problem.n_states, 1024)))
        self._environment = keep(problem.environment)
        self._by_state = keep(lambda *expert: ByState(self._planner().policy(*expert)))

    @property
    def _expert(self) -> Expert:
        assert self.problem.expert is not None
        return self.problem.expert

    def _lay_out(self, count: int) -> None:
        """Experimenters take the trajectories in turn, and conditions change after each round of them."""
        design = self.design
        settings = self.problem.data_settings
        by_name = list(design.account) if isinstance(design.account, Mapping) else None
        people = _listed(by_name if design.experimenters is None else design.experimenters, "experimenters")
        conditions = _listed(design.conditions, "conditions")
        for condition in filter(None, conditions):
            one_of(condition, tuple(self.problem.conditions), "condition")
        for name in by_name or ():
            one_of(name, tuple(filter(None, people)), "experimenter")
        pairs = [(person, condition) for condition in conditions for person in people]
        if count < len(pairs):
            raise InputError(
                f"these experimenters and conditions need {len(pairs)} trajectories, not {count}"
            )
        self._groups = pairs
        cycled = (pairs * -(-count // len(pairs)))[:count]
        self._fields: dict[str, Any] = {
            "trajectories": tuple(map(str, range(1, count + 1))),
            "experimenters": tuple(name or "" for name, _ in cycled) if any(people) else None,
            "conditions": tuple(condition for _, condition in cycled) if any(conditions) else None,
            "symbols": self.problem.symbols,
        }
        self._interval = settings.step or 1.0
        self._blank = [
            index for index, name in enumerate(self.problem.components) if name in settings.unmeasured
        ]

    def _account_of(self, name: str | None) -> Account:
        design = self.design
        account = design.account.get(name or "") if isinstance(design.account, Mapping) else design.account
        if callable(account):
            return account
        if account is None:
            plain = design.protocol is not None or self.problem.expert is None
            account = "biased" if design.belief is not None else "protocol" if plain else "expert"
        one_of(account, tuple(ACCOUNTS), "account")
        if account != "protocol" and self.problem.expert is None:
            raise InputError(f"{self.problem.name}: the account {account!r} needs an [expert] table")
        return account

    def _check_choices(self) -> None:
        design = self.design
        thinkers = ("expert", "observer", "biased")
        users = {"belief": ("biased",), "protocol": ("protocol",), "goal": thinkers, "confidence": thinkers}
        for key, accounts in users.items():
            if getattr(design, key) is not None and not any(a in accounts for a in self.accounts.values()):
                raise InputError(f"a {key} goes with the account {' or '.join(map(repr, accounts))}")
        if not isinstance(design.protocol, list | tuple | np.ndarray | None):
            one_of(design.protocol, tuple(PROTOCOLS), "protocol")
        if design.goal is not None and whole_number(design.goal, 0, "goal") >= len(self._expert.goals):
            raise InputError(
                f"{self.problem.name}: goals run from 0 to {len(self._expert.goals) - 1}, not {design.goal}"
            )
        if design.confidence is not None:
            self._expert.check_confidence(design.confidence)

    def _experimenter(
        self, name: str | None, truth: OneCandidate, rng: Generator
    ) -> tuple[Callable[[str | None], Experimenter], str]:
        """One experimenter's way of choosing under each condition, and a description of it."""
        account = self.accounts[name]
        design = self.design
        problem = self.problem
        if callable(account):
            return lambda _: Custom(problem, account), "a function of the history"
        if account == "protocol":
            protocol = design.protocol
            if protocol is None:
                unspecified = design.account is None or len(problem.action_names) == 1
                protocol = "coin" if unspecified else list(PROTOCOLS)[rng.integers(len(PROTOCOLS))]
            drawn = isinstance(protocol, str)
            follower, told = (
                PROTOCOLS[str(protocol)](problem, self.steps, rng) if drawn else repeating(problem, protocol)
            )
            return lambda _: follower, told
        goal, confidence, told = self._goal_and_confidence(name, truth, rng)
        told = f"{ACCOUNTS[account]}, {told}"
        if account == "observer":
            return lambda c: Observer(self._planner().observer(truth, c, goal, confidence)), told
        believed = truth if account == "expert" else self._belief
        if believed is None:
            believed = tuple(problem.draw_settings(1, rng)[0].tolist())
            beliefs = ", ".join(f"{name} = {value}" for name, value in problem.values_of(believed).items())
            told += f"; the belief was drawn from the prior: {beliefs}"
        if self._expert.looks_ahead:
            return lambda c: LookingAhead(
                self._environment(believed, c), self._expert, goal, confidence
            ), told
        return lambda c: self._by_state(believed, c, goal, confidence), told

    def _goal_and_confidence(
        self, name: str | None, truth: OneCandidate, rng: Generator
    ) -> tuple[int, float, str]:
        expert = self.problem.expert_of(truth) or self._expert
        goal = self.design.goal
        confidence = self.design.confidence
        if confidence is None:
            confidence = expert.confidence_of(name)
        source = " (drawn from the prior)" if confidence is None else ""
        if confidence is None:
            confidence = draw_confidence(expert, len(self.problem.action_names), rng)
        told = f"with confidence {confidence:.6g}{source}"
        if len(expert.goals) > 1:
            source = " (drawn from the prior)" if goal is None else ""
            goal = int(draw_indices([each.prior for each in expert.goals], rng)) if goal is None else goal
            told += f" and the goal {expert.goals[goal].name!r}{source}"
        return goal or 0, confidence, told

    def draw(self, truth: OneCandidate, rng: Generator, seed: int | None = None) -> tuple[Data, NDArray[Any]]:
        """Data, and the hidden state in each of its rows."""
        problem = self.problem
        shape = (self.design.trajectories, self.steps + 1)
        none = self._environment(truth, self._groups[0][1]).start(0, rng)
        states = np.empty((*shape, *none.shape[1:]), none.dtype)
        actions = np.empty(shape, np.int32)
        chosen = np.empty(shape, bool)
        values = np.full((*shape, len(problem.components)), np.nan)
        depth = np.full(shape, np.nan)
        whole = Record(states, actions[:, :-1], values, depth, self._blank)
        people = {name: self._experimenter(name, truth, rng) for name in self.accounts}
        for first, (name, condition) in enumerate(self._groups):
            own = slice(first, None, len(self._groups))
            environment = self._environment(truth, condition)
            actions[own] = scheduled = schedule(problem, condition, shape[1])
            chosen[own] = scheduled == OPEN
            states[own, 0] = environment.settled(len(states[own]), settling(problem, condition), rng)
            people[name][0](condition).conduct(environment, whole.only(own), rng)
        actions[chosen[:, -1], -1] = NO_ACTION
        chosen[:, -1] = False
        depth[:, 0] = depth[:, 1]
        notes = [f"{name}'s actions" if name else "The actions" for name in people]
        notes = [
            f"{whose} were simulated from {told}."
            for whose, (_, told) in zip(notes, people.values(), strict=True)
        ]
        data = Data(
            tuple(problem.components),
            tuple(problem.action_names),
            values.reshape(actions.size, -1),
            actions.ravel(),
            chosen.ravel(),
            np.arange(0, actions.size + 1, shape[1]),
            np.tile(np.arange(shape[1], dtype=np.float64) * self._interval, shape[0]),
            depth=None if np.isnan(depth[0, 0]) else depth.ravel(),
            source=f"a simulation of {problem.name}",
            notes=tuple(notes) if len(problem.action_names) > 1 else (),
            seed=seed,
            **self._fields,
        )
        states = by_row(states)
        if self.design.replicates > 1:
            rows = np.arange(len(data)).repeat(self.design.replicates)
            states = states[rows]
            data = self._replicated(data, rows, joined(problem, [environment.measure(states, rng)]))
        return data, environment.spell(states)

    def _replicated(self, data: Data, rows: NDArray[np.intp], readings: Readings) -> Data:
        """The last reading of each time has its action."""
        is_last = np.diff(rows, append=-1) != 0
        return replace(
            data,
            values=np.where(np.isnan(data.values[rows]), np.nan, readings.values),
            depth=readings.depth,
            actions=np.where(is_last, data.actions[rows], idle_action(self.problem)).astype(np.int32),
            chosen=data.chosen[rows] & is_last,
            starts=data.starts * self.design.replicates,
            times=data.times[rows],
        )
