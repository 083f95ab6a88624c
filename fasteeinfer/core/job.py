"""What a caller asks of an inference, and what is settled before its work is split."""

import math
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import NamedTuple

from fasteeinfer.utils import (
    AnyDict,
    Budget,
    DeclinedError,
    Floats,
    InputError,
    Strings,
    as_tables,
    one_of,
    suggestion,
    whole_number,
    working_time,
)

from .data import Data
from .immutable import immutable
from .model import Model
from .space import Settings

# Which likelihood to use, and which accounts of the experimenter it averages over.

LIKELIHOODS = ("robust", "exact", "paper", "conventional")
ACCOUNTS = {
    "expert": "an expert who sees the true state",
    "observer": "an expert who sees only the measurements",
    "biased": "an expert who believes in a different model",
    "protocol": "a schedule, habit or reaction that says nothing about the model",
}
# Sampled hidden states cannot score the others. Every engine takes this expert, and all must weigh the same.
OF_LOOK_AHEAD = "expert", "protocol"
SURE = 0.95  # the actions alone never take an edge this far
SUBSTANTIAL = 3.0  # odds: evidence of less is hardly any
Pinned = str | Mapping[str, str] | None


@dataclass(frozen=True)
class Method:
    likelihood: str
    account: Pinned = None  # for all experimenters, or by name; the others' are averaged over
    confidence: float | None = None  # in place of the problem's
    open: Strings = tuple(ACCOUNTS)  # the accounts of someone who is not pinned
    doubt: float = 0.0  # the least chance that the expert is wrong about one unknown

    @classmethod
    def of(cls, problem: Model, likelihood: str | None = None, account: Pinned = None) -> "Method":
        if likelihood is None:
            likelihood = "conventional" if problem.expert is None and account is None else "robust"
        one_of(likelihood, LIKELIHOODS, "likelihood")
        if problem.expert is None and likelihood != "conventional":
            if likelihood != "robust" or account is not None:
                raise InputError(f"{problem.name}: the {likelihood} likelihood needs an [expert] table")
            likelihood = "conventional"  # with no expert, the only account left says nothing about the model
        if account is not None and likelihood != "robust":
            raise InputError(
                f"an account can be pinned under the robust likelihood, not the {likelihood} one"
            )
        for name in account.values() if isinstance(account, Mapping) else filter(None, [account]):
            one_of(name, ACCOUNTS, "account")
        method = cls(likelihood, dict(account) if isinstance(account, Mapping) else account)
        if problem.expert is None or likelihood != "robust" or isinstance(account, str):
            return method
        if problem.parameters:  # a biased expert would need a second set of them
            return replace(method, open=("expert", "observer", "protocol"))
        if problem.expert.looks_ahead:
            method = replace(method, open=OF_LOOK_AHEAD)
        is_network = problem.by_component or any(unknown.kind == "edge" for unknown in problem.unknowns)
        return replace(method, doubt=_least_doubt(problem)) if is_network else method

    @property
    def is_literal(self) -> bool:
        """Whether it takes the paper's model at its word, and allows for no departure from it."""
        return self.likelihood in ("exact", "paper")

    def accounts(self, experimenter: str | None) -> Strings:
        """Those that are open for one experimenter; their priors are equal."""
        if self.likelihood != "robust":
            return () if self.likelihood == "conventional" else ("expert",)
        pinned = self.account.get(experimenter or "") if isinstance(self.account, Mapping) else self.account
        return self.open if pinned is None else (pinned,)

    def check(self, data: Data) -> None:
        for name in self.account if isinstance(self.account, Mapping) else ():
            one_of(name, dict.fromkeys(data.experimenters or ()), "experimenter")

    def unused(self, problem: Model, data: Data) -> Iterator[str]:
        """A note for each setting by name that met nobody: the name may be misspelt, or of other data."""
        present = dict.fromkeys(data.experimenters or ())
        stated = problem.expert.confidence_by_name if problem.expert and self.accounts(None) else ()
        pinned = self.account if isinstance(self.account, Mapping) else ()
        for what, names in (("confidence", stated), ("account", pinned)):
            for name in names:
                if name not in present:
                    yield (
                        f"The {what} given for {name!r} was not used: the data have no such experimenter"
                        + (suggestion(name, present) or ".")
                    )


def _least_doubt(problem: Model) -> float:
    """The least that keeps an edge below `SURE` until the readings give substantial evidence of it.

    That is 0.2 for edges that start at even odds or less, and 0.35 for those with three equal values.
    An edge with a higher prior than that rests on the prior.
    """
    edges = (each for each in problem.unknowns if each.kind == "edge" and 0 in each.values)
    absent = min((each.prior[each.values.index(0)] for each in edges), default=1.0)
    odds = SUBSTANTIAL * (1 / min(max(absent, 1 / 3), 1 / 2) - 1)
    return round((1 - SURE) * (1 + odds), 6)


# What a caller asks of an inference, and what is settled before its work is split.

SEARCHES = ("auto", "exhaustive", "sample")
CHAINS = 4  # of a sampled search, unless its engine has another habit
BASE_BYTES = 200e6  # the interpreter, its libraries and the kernels
WORTH_EXACT = 20.0  # seconds on one core that an exact answer is worth, where sampled paths would do


@immutable
class Believed:
    """The candidates that a biased expert may take for the truth."""

    settings: Settings
    log_mass: Floats  # their priors; these sum to less than 1 if the beliefs are restricted
    as_classes: bool  # each stands for its whole class
    complete: bool


@immutable
class Timings:
    """Ways to fill in a timing that was left out, the likeliest first. The likelihood averages over them."""

    networks: list[dict[str, float]]  # keys of `[network]`: the timing, and any noise estimated under it
    log_prior: Floats


@immutable
class Job:
    problem: Model  # once planned, with any parameters that were left out filled in
    data: Data
    method: Method
    seed: int = 0
    believed: Believed | None = None
    notes: Strings = ()  # what the user should know of how it was set up
    screened: bool = False  # whether classes that cannot matter get only rough scores
    timings: Timings | None = None  # if the data leave several open; `problem` then has the first
    assumptions: AnyDict = field(default_factory=dict)  # `Result.assumptions`

    @property
    def wants_optimal_expert(self) -> bool:
        expert = self.problem.expert
        return self.method.likelihood != "conventional" and expert is not None and not expert.looks_ahead

    def timed(self) -> list[tuple["Job", float]]:
        """A job for each of its timings, and that timing's log prior."""
        if self.timings is None:
            return [(self, 0.0)]
        return [
            (replace(self, problem=self.problem.with_parameters(network), timings=None), log_prior)
            for network, log_prior in zip(self.timings.networks, self.timings.log_prior.tolist(), strict=True)
        ]

    def conventional(self) -> "Job":
        """Of a planned job: the same model, timing included, with the actions taken as given."""
        problem = self.problem.with_usual_timing()
        return Job(problem, self.data, Method("conventional"), self.seed, timings=self.timings)

    def as_given(self, why: str) -> "Job":
        """With the actions set aside as evidence, and nothing else changed."""
        set_aside = {name: {"status": "set aside", "value": None} for name in ("expert", "accounts")}
        return replace(
            self,
            method=Method("conventional"),
            notes=(*self.notes, f"The actions were taken as given, since {why}."),
            assumptions=self.assumptions | set_aside,
        )


class ExpertTooCostly(DeclinedError):
    """The engine would take this job, as far as it has prepared it, with the actions taken as given."""

    def __init__(self, job: Job, why: str) -> None:
        super().__init__(f"{job.problem.name}: {why}; use the conventional likelihood")
        self.job = job
        self.why = why


@dataclass(frozen=True)
class SamplingOptions:
    """Each chain takes `iterations`, or they share `seconds`. With neither, they run until they agree."""

    iterations: int | None = None
    seconds: float | None = None
    chains: int | None = None

    def __post_init__(self) -> None:
        seconds = self.seconds
        if seconds is not None and not (isinstance(seconds, Real) and 0 < float(seconds) < math.inf):
            raise InputError(f"seconds must be a number above 0, not {seconds!r}")
        if self.iterations is not None:
            whole_number(self.iterations, 1, "iterations")
        if self.chains is not None:
            whole_number(self.chains, 2, "chains, which are compared with each other,")

    @property
    def open_ended(self) -> bool:
        return self.iterations is None and self.seconds is None


@immutable
class Request:
    """A job as it was asked for, from which an engine plans a search."""

    job: Job
    threads: int
    search: str = "auto"
    sampling: SamplingOptions = field(default_factory=SamplingOptions)
    spread: bool = False  # over a cluster, shards or several runs from a checkpoint
    engine: str | None = None  # by name; None to choose by cost
    began: float = field(default_factory=working_time, kw_only=True)

    def __post_init__(self) -> None:
        one_of(self.search, SEARCHES, "search")
        job = self.job
        whole_number(job.seed, 0, "the seed")
        job.problem.check_data(job.data)
        job.method.check(job.data)
        if self.search == "exhaustive":
            for name, value in as_tables(self.sampling).items():
                if value is not None:
                    raise InputError(f"an exhaustive search takes no {name}: that is for a sampled one")

    @property
    def budget(self) -> Budget:
        """For planning. Shards plan apart and must agree, so work that is spread reads no clock."""
        seconds = self.sampling.seconds or math.inf
        return Budget(seconds, math.inf if self.spread else self.began + seconds)

    def with_job(self, job: Job) -> "Request":
        """For a job that was derived from this one's, and so needs no checks."""
        twin = copy(self)
        object.__setattr__(twin, "job", job)
        return twin


class Cost(NamedTuple):
    """What a request should take, from counts of operations. No clock is read, so every node agrees."""

    search: str  # "exhaustive" or "sample"
    seconds: float  # on the threads given; of a sampled search, if its chains agree as usual
    most_seconds: float  # more than that only for a sampled search, whose chains may never agree
    memory: float  # bytes
    reason: str = ""  # why this search, as a sentence
    yields_within: float = 0.0  # seconds on one core: an engine that takes no longer is preferred
