"""What an engine must offer to find a posterior: the engine itself, its searches and its likelihood."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from numpy.random import Generator

from fasteeinfer.utils import (
    AnyDict,
    AnyMapping,
    Array,
    Floats,
    InputError,
    Integers,
    Tick,
    UnavailableError,
    silent,
)

from .data import Data, Suspects
from .environment import Draw
from .estimators import NEEDS_EXACT, Controller, Planner, StateEstimator
from .job import Cost, Job, Request
from .model import Model
from .posterior import Attribution, Posterior, Rows, Scores, Summary
from .space import Settings

# Classes of the model's space, or settings [candidate, unknown]
Candidates = Array
# From some of the candidates and their log-likelihoods, to their log weights
Weigh = Callable[[slice, Floats], Floats]


class Likelihood(ABC):
    """Scores any candidates against one job's data."""

    job: Job
    engine: "Engine"
    threads: int
    batch_size: int  # how many candidates it scores at a time
    measures: bool  # whether the transition term is the conventional likelihood
    # What planning has found out already, for screening to start from.
    measured: Floats | None = None  # [experimenter, class]: the conventional log-likelihood
    least_log_evidence = -math.inf

    @property
    def problem(self) -> Model:
        return self.job.problem

    @abstractmethod
    def score(self, candidates: Candidates, tick: Tick = silent, weigh: Weigh | None = None) -> Scores:
        """Any number of them. With `weigh`, the scores carry an attribution."""

    @abstractmethod
    def cost(self) -> float:
        """The estimated seconds of one core for one candidate."""

    @abstractmethod
    def experimenter_tables(self, attribution: Attribution) -> dict[str, Rows]:
        """The rows of a result's `accounts`, `goals`, `confidence`, `confidence_posterior` and `believed`."""

    def action_bound(self) -> float:
        """The most that the actions can add to any candidate's conventional log-likelihood."""
        return math.inf

    def conventional(self) -> "Likelihood":
        """Of the same data, with the actions taken as given."""
        return self.engine.likelihood(self.job.conventional(), self.threads)


class PartState(Protocol):
    """A dataclass of plain values and arrays, which a checkpoint stores."""

    @property
    def progress(self) -> float:
        """It reaches 1 when the part is done."""


S = TypeVar("S", bound=PartState)
R = TypeVar("R")


class Work(ABC, Generic[S, R]):
    """A fixed plan of independent parts. The same plan gives the same states wherever they are computed."""

    state_type: type[S]
    label: str  # for the progress bar
    parts: int
    in_rounds = False  # the parts have no fixed end: they advance together until they are `settled`
    wide = False  # in one process, the parts take turns with all of its threads, and do not run side by side

    @abstractmethod
    def advance(self, part: int, state: S | None, threads: int, tick: Tick = silent) -> S:
        """A part's next state, in a bounded time. Threads may call this at once, for different parts."""

    def is_outdated(self, state: AnyMapping) -> bool:
        """Whether a stored state is of a model that has since been replaced."""
        return False

    def settled(self, states: Sequence[S]) -> bool:
        """Whether to stop, after a round."""
        return False

    @abstractmethod
    def conclude(self, states: Sequence[S], threads: int) -> R:
        """From every part's last state."""

    def run(self, threads: int, tick: Tick = silent) -> R:
        """In this thread alone, with no checkpoint: for work too small to be worth the driver."""
        states: list[Any] = [None] * self.parts
        due = list(range(self.parts))
        while due:
            for part in due:
                states[part] = self.advance(part, states[part], threads, tick)
            is_settled = self.in_rounds and self.settled(states)
            due = [] if is_settled else [part for part in due if states[part].progress < 1]
        return self.conclude(states, threads)


class Search(Work[S, Posterior]):
    """One way through a job's candidates."""

    job: Job
    engine: "Engine"
    measures = True  # whether it gives the posterior from the readings alone too, or can at little cost
    planning_seconds = 0.0  # they count against a time budget
    name: str  # "exhaustive" or "sample"

    def options(self) -> AnyDict:
        """Plain values and arrays, from which `Engine.restore` makes the same search on another node."""
        return {}


class Engine(ABC):
    """A way of computing posteriors. `api/registry.py` lists them."""

    name: ClassVar[str]  # in stored files
    solves_expert = False  # whether it can follow the optimal expert, who has no horizon

    @abstractmethod
    def refusal(self, request: Request) -> InputError | None:
        """Why it cannot take this request; None if it can. It must be quick."""

    @abstractmethod
    def cost(self, request: Request) -> Cost: ...

    def is_plainly_best(self, request: Request) -> bool:
        """Whether to take the request without comparing costs, which is slower than a small search."""
        return False

    @abstractmethod
    def plan(self, request: Request, tick: Tick = silent) -> Search[Any]:
        """Settles whatever the parts must agree on, such as estimated parameters. It never changes the model:
        where it cannot compute that, it raises `DeclinedError`."""

    @abstractmethod
    def restore(self, job: Job, search: str, options: AnyMapping) -> Search[Any]:
        """A search that was planned elsewhere, from its `job`, `name` and `options()`."""

    @abstractmethod
    def state_estimator(
        self, posterior: Posterior, settings: Settings | None = None, most: int | None = None
    ) -> StateEstimator:
        """Under at most so many of the posterior's models, or under these."""

    @abstractmethod
    def draws(
        self, posterior: Posterior, count: int, rng: Generator, trajectory: int | None = None
    ) -> list[Draw]:
        """At most so many, from the whole posterior; with hidden states at the end of `trajectory`."""

    def forecast(
        self, posterior: Posterior, data: Data, given: int | None, rng: Generator
    ) -> tuple[Floats, Floats]:
        """Equally likely hidden levels and readings [draw, row, component] of any data, in their units.

        A row's readings are shown if its `time_numbers` is at most `given`, and inputs' always are. With
        None, each row is forecast from all the earlier times.
        """
        return posterior.problem.follow(lambda count: self.draws(posterior, count, rng), data, given, rng)

    def controller(
        self, posterior: Posterior, goal: int, condition: str | None, rng: Generator
    ) -> Controller | None:
        """None if it has no filter for this. One is then fitted to simulations of `draws`."""
        return None

    def upgraded(self, job: Job, summary: Summary) -> Summary:
        """One that was stored, by this release or an earlier one."""
        return summary

    def suspects(self, posterior: Posterior) -> Suspects:
        return posterior.problem.suspects(posterior.data)

    def affordable_rows(self, posterior: Posterior) -> int:
        """How many rows a `state_estimator` gets through in about a second. An engine that gives fewer than
        all must take a posterior whose data are any stretches of the original."""
        return len(posterior.data)

    def likelihood(self, job: Job, threads: int | None, stages: Integers | None = None) -> Likelihood:
        """`stages` numbers each row's stage from 0, for scores part of the way through the data."""
        raise UnavailableError(f"{job.problem.name}: single candidates have no score here. {NEEDS_EXACT}")

    def planner(self, problem: Model, threads: int | None, tick: Tick = silent) -> Planner:
        raise UnavailableError(f"{problem.name}: the expert's problem was not solved. {NEEDS_EXACT}")


class Delegating(Engine):
    """An engine with a search of its own, whose results are explained by engines that it is handed."""

    solves_expert = True

    def __init__(self, exact: Engine) -> None:
        self.exact = exact

    def explainer(self, posterior: Posterior) -> Engine:
        return self.exact

    def state_estimator(
        self, posterior: Posterior, settings: Settings | None = None, most: int | None = None
    ) -> StateEstimator:
        return self.explainer(posterior).state_estimator(posterior, settings, most)

    def affordable_rows(self, posterior: Posterior) -> int:
        return self.explainer(posterior).affordable_rows(posterior)

    def likelihood(self, job: Job, threads: int | None, stages: Integers | None = None) -> Likelihood:
        return self.exact.likelihood(job, threads, stages)

    def planner(self, problem: Model, threads: int | None, tick: Tick = silent) -> Planner:
        return self.exact.planner(problem, threads, tick)
