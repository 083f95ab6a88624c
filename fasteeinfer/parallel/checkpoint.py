"""Work that is stored: checkpoints, and shards to merge."""

import hashlib
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fasteeinfer import __version__
from fasteeinfer.core import PartState, Work
from fasteeinfer.io import store
from fasteeinfer.utils import (
    MANY,
    AnyDict,
    AnyMapping,
    Filename,
    InputError,
    as_list,
    as_tables,
    from_tables,
    listed,
    thread_count,
)

log = logging.getLogger("fasteeinfer")

# Work whose plan can be stored, and so resumed, split into shards or sent to other nodes.


class Portable(ABC):
    kind: ClassVar[str]  # in stored files and in messages
    work: Work[Any, Any]

    @abstractmethod
    def inputs(self) -> AnyDict:
        """What the answer depends on, as far as the plan holds it, under the names that messages use."""

    @abstractmethod
    def conclude(self, states: Sequence[Any], threads: int) -> Any: ...

    @abstractmethod
    def to_dict(self) -> AnyDict: ...

    @classmethod
    @abstractmethod
    def from_dict(cls, packed: AnyDict) -> Self: ...


Submit = Callable[[int, PartState | None], Future[PartState]]  # starts the next step of a part


class Abandoned(Exception):
    """Ends a part whose result nobody is waiting for."""


# How far each part of some work has got. Saved, it is a checkpoint, or a shard for `merge`.

KIND = "shard or checkpoint"
VERSION = "fasteeinfer version"
# These may differ between nodes.
WHEREABOUTS = ("name", "folder", "read_from", "data", "source", "lines", "line_word", "notes")
USUAL_TIMING = (("inertia", 0), ("substeps", 1))
OPEN_TIMINGS = "timings"  # a digest that files of format 1 lack: they knew only the paper's
ENGINE = "engines"  # one that files of release 0.2.0 lack: they count as naming none
DAMAGE = LookupError, TypeError, AttributeError, ValueError, ArithmeticError  # what a spoilt file raises


class Shard(NamedTuple):
    number: int
    total: int

    @classmethod
    def of(cls, given: str | tuple[int, int]) -> "Shard":
        text = "/".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not match or int(match[1]) >= int(match[2]):
            raise InputError(f"a shard is I/N, with I from 0 to N - 1, such as 0/4; not {text!r}")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


WHOLE = Shard(0, 1)


def essence(tables: AnyMapping) -> AnyDict:
    """A packed problem or data set, without what tells only where it was read from.

    The paper's timing has several spellings, so it is dropped; `OPEN_TIMINGS` tells whether it was stated.
    """
    kept = {key: value for key, value in tables.items() if key not in WHEREABOUTS}
    if "network" in kept:
        kept["network"] = dict(item for item in kept["network"].items() if item not in USUAL_TIMING)
    return kept


def digests(asked: AnyMapping) -> dict[str, str]:
    """A fingerprint of each thing that the answer depends on, under the name that a message gives it."""
    return {
        name: hashlib.sha256(store.dumps(value).encode()).hexdigest()[:16]
        for name, value in {**asked, VERSION: __version__}.items()
    }


def differences(first: Mapping[str, str], second: Mapping[str, str]) -> str:
    """The names of the digests that differ, as a phrase."""
    names = [name for name in {**first, **second} if name != OPEN_TIMINGS or name in first.keys() & second]
    return " and ".join(name for name in names if first.get(name) != second.get(name))


@dataclass(eq=False)
class Checkpoint:
    plan: Portable
    asked: dict[str, str]  # from `digests`
    shard: Shard = WHOLE
    states: dict[int, PartState] = field(default_factory=dict)
    waiting: set[int] = field(default_factory=set)  # parts that the current round has yet to advance
    verified: bool = True  # False if it was read from a file of format 1, which has no checksum

    @property
    def work(self) -> Work[Any, Any]:
        return self.plan.work

    @property
    def parts(self) -> range:
        """This shard's. They are dealt out in turn, because neighbours cost about the same."""
        return range(self.shard.number, self.work.parts, self.shard.total)

    @property
    def progress(self) -> float:
        return sum(state.progress for state in self.states.values()) / max(len(self.parts), 1)

    def differences_from(self, asked: Mapping[str, str], shard: Shard) -> str:
        """What keeps a run from resuming this checkpoint, as a phrase.

        An earlier release spelt its inputs otherwise, so the stored inputs are also digested afresh.
        """
        stored = {name: self.asked[name] for name in asked if name in self.asked}
        if stored != asked:
            stored |= dict(digests(self.plan.inputs()).items() & asked.items())
        return differences({**stored, "shard": str(self.shard)}, {**asked, "shard": str(shard)})

    def unfinished(self, part: int) -> bool:
        return part not in self.states or self.states[part].progress < 1

    def due(self) -> list[int]:
        """The parts to advance next; none when the work is done.

        An interrupted round is finished first, so that a resumed run is judged at the same points.
        """
        if not self.waiting and not (
            self.work.in_rounds and self.states and self.work.settled(self.ordered())
        ):
            self.waiting = set(filter(self.unfinished, self.parts))
        return sorted(self.waiting)

    def record(self, part: int, state: PartState) -> bool:
        """Returns whether the part can go on without waiting for the others."""
        self.states[part] = state
        if self.work.in_rounds or not self.unfinished(part):
            self.waiting.remove(part)
        return part in self.waiting

    def ordered(self) -> list[PartState]:
        return [self.states[part] for part in self.parts]

    def save(self, path: Filename) -> None:
        """Write it atomically."""
        store.write(path, KIND, self._content())

    def file_text(self) -> str:
        return store.file_text(KIND, self._content())

    def _content(self) -> AnyDict:
        return {
            "asked": self.asked,
            "work": {"kind": self.plan.kind, "plan": self.plan.to_dict()},
            "shard": self.shard,
            "waiting": sorted(self.waiting),
            "states": {str(part): as_tables(state) for part, state in sorted(self.states.items())},
        }

    @classmethod
    def load(cls, path: Filename, unpack: Callable[[str, AnyDict], Portable]) -> "Checkpoint":
        """`unpack` gives the plan, from its kind and its tables."""
        content = store.read(path, KIND)
        try:
            plan = unpack(content["work"]["kind"], content["work"]["plan"])
            if any(map(plan.work.is_outdated, content["states"].values())):
                log.warning("%s is of a model that has been replaced, so its work starts again.", path)
                content |= {"states": {}, "waiting": []}
            states = {
                int(part): from_tables(plan.work.state_type, state)
                for part, state in content["states"].items()
            }
            shard = Shard.of(content["shard"])
            waiting = set(content["waiting"])
            asked = digests({ENGINE: None}) | content["asked"]
            checkpoint = cls(plan, asked, shard, states, waiting, "checksum" in content)
            if not (0 <= checkpoint.progress <= 1 and {*states, *waiting} <= {*checkpoint.parts}):
                raise KeyError("states")
        except DAMAGE as error:
            raise InputError(f"{path}: this {KIND} is damaged: {error!r}") from None
        return checkpoint

    def __repr__(self) -> str:
        return (
            f"<Shard {self.shard}: {len(self.parts):,} of {self.work.parts:,} parts of one {self.plan.kind}>"
        )


# Joining the shards of a job array.

ROUNDING = 1e-6  # nodes with different processors may estimate a parameter this differently


def merge_shards(shards: Iterable[Filename], kinds: Iterable[type[Portable]], threads: int | None) -> Any:
    """The result of some work of one of these kinds, from the files that its shards wrote, in any order."""
    paths = as_list(shards)
    if not paths:
        raise InputError("there are no shards to merge")
    by_name = {kind.kind: kind for kind in kinds}
    known: list[Any] = []

    def like(kind: str, tables: AnyDict) -> Portable:
        """The first plan is unpacked only once, since that lists the classes."""
        if known and _agree(known[0][0], tables):
            return known[0][1]
        known.append((tables, by_name[kind].from_dict(tables)))
        return known[-1][1]

    first = Checkpoint.load(paths[0], like)
    states: dict[int, PartState] = {}
    owners: dict[Shard, Filename] = {}
    unverified = []
    for path in paths:
        checkpoint = Checkpoint.load(path, like) if owners else first
        _check(checkpoint, path, first, paths[0])
        if checkpoint.shard in owners:
            raise InputError(
                f"shard {checkpoint.shard} is repeated: in {owners[checkpoint.shard]} and in {path}"
            )
        owners[checkpoint.shard] = path
        states |= checkpoint.states
        if not checkpoint.verified:
            unverified.append(str(path))
    _require_all(owners, first.shard.total)
    try:
        return first.plan.conclude([states[part] for part in sorted(states)], thread_count(threads))
    except DAMAGE as error:
        if not unverified or isinstance(error, InputError):
            raise
        raise InputError(
            f"one of {listed(unverified)} is damaged ({error}); shards of format 1 have no checksum to "
            "tell which, so run them again"
        ) from error


def _require_all(owners: Collection[Shard], total: int) -> None:
    if count := total - len(owners):
        absent = (f"{number}/{total}" for number in range(total) if (number, total) not in owners)
        missing = ", ".join(islice(absent, MANY))
        more = f" and {count - MANY:,} more" if count > MANY else ""
        raise InputError(
            f"shard {missing} is missing" if count == 1 else f"shards {missing}{more} are missing"
        )


def _check(checkpoint: Checkpoint, path: Filename, first: Checkpoint, first_path: Filename) -> None:
    mismatch = f"{path} does not match {first_path}"
    if checkpoint.plan.kind != first.plan.kind:
        raise InputError(f"{mismatch}: one is of a study, and the other of an inference")
    asked = [first.asked, checkpoint.asked]
    same_plan = checkpoint.plan is first.plan
    if checkpoint.verified != first.verified:  # format 1 spelt the same inputs and plan otherwise
        asked = [each.asked | digests(each.plan.inputs()) for each in (first, checkpoint)]
        same_plan = _agree(_numbers(first.plan), _numbers(checkpoint.plan))
    if other := differences(*asked):
        raise InputError(f"{mismatch}: they were run with different {other}")
    if checkpoint.shard.total != first.shard.total:
        raise InputError(f"{mismatch}: it is shard {checkpoint.shard}, and that is shard {first.shard}")
    if not same_plan:
        raise InputError(f"{mismatch}: their plans differ, such as in the parameters that they estimated")
    if checkpoint.due():
        raise InputError(
            f"{path}: shard {checkpoint.shard} is only {checkpoint.progress:.0%} done: resume it first"
        )


def _numbers(plan: Portable) -> Any:
    """As stored today, less its inputs' spelling."""
    return _stripped(store.loads(store.dumps(plan.to_dict())))


def _stripped(tables: Any) -> Any:
    return {key: _stripped(each) for key, each in essence(tables).items()} if type(tables) is dict else tables


def _agree(first: Any, second: Any) -> bool:
    """Whether two plans have the same numbers. Their text may differ: nodes can have other paths."""
    if type(first) is not type(second):
        return False
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_agree(first[key], second[key]) for key in first)
    if isinstance(first, list):
        return len(first) == len(second) and all(map(_agree, first, second))
    if isinstance(first, np.ndarray | float):
        return np.shape(first) == np.shape(second) and np.allclose(first, second, ROUNDING, 0, equal_nan=True)
    return isinstance(first, str) or first == second
