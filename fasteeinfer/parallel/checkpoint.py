"""How far each part of some work has got. Saved, it is a checkpoint, or a shard for `merge`."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fasteeinfer import __version__
from fasteeinfer.core.protocols import PartState, Work
from fasteeinfer.io.stored import store
from fasteeinfer.parallel.work import Portable
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.records import as_tables, from_tables

KIND = "shard or checkpoint"
VERSION = "fasteeinfer version"
# These may differ between nodes.
WHEREABOUTS = ("name", "folder", "read_from", "data", "source", "lines", "line_word", "notes")
USUAL_TIMING = (("inertia", 0), ("substeps", 1))
OPEN_TIMINGS = "timings"  # a digest that files of format 1 lack: they knew only the paper's
ENGINE = "engines"  # one that files of release 0.2.0 lack: they count as naming none
Filename = str | os.PathLike[str]


class Shard(NamedTuple):
    number: int
    total: int

    @classmethod
    def of(cls, given: str | tuple[int, int]) -> "Shard":
        text = "/".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if match is None or int(match[1]) >= int(match[2]):
            raise InputError(f"a shard is I/N, with I from 0 to N - 1, such as 0/4; not {text!r}")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


WHOLE = Shard(0, 1)


def essence(tables: Mapping[str, Any]) -> dict[str, Any]:
    """A packed problem or data set, without what tells only where it was read from.

    The paper's timing has several spellings, so it is dropped; `OPEN_TIMINGS` tells whether it was stated.
    """
    kept = {key: value for key, value in tables.items() if key not in WHEREABOUTS}
    if "network" in kept:
        kept["network"] = dict(item for item in kept["network"].items() if item not in USUAL_TIMING)
    return kept


def digests(asked: Mapping[str, Any]) -> dict[str, str]:
    """A fingerprint of each thing that the answer depends on, under the name that a message gives it."""
    return {
        name: hashlib.sha256(store.dumps(value).encode()).hexdigest()[:16]
        for name, value in {**asked, VERSION: __version__}.items()
    }


def differences(first: Mapping[str, str], second: Mapping[str, str]) -> str:
    """The names of the digests that differ, as a phrase."""
    names = [name for name in {**first, **second} if name != OPEN_TIMINGS or name in first.keys() & second]
    return " and ".join(name for name in names if first.get(name) != second.get(name))


@dataclass(eq=False, repr=False)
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

    def _content(self) -> dict[str, Any]:
        states = {str(part): as_tables(state) for part, state in sorted(self.states.items())}
        progress = {"shard": self.shard, "waiting": sorted(self.waiting), "states": states}
        work = {"kind": self.plan.kind, "plan": self.plan.to_dict()}
        return {"asked": self.asked, "work": work, **progress}

    @classmethod
    def load(cls, path: Filename, unpack: Callable[[str, dict[str, Any]], Portable]) -> "Checkpoint":
        """`unpack` gives the plan, from its kind and its tables."""
        content = store.read(path, KIND)
        try:
            plan = unpack(content["work"]["kind"], content["work"]["plan"])
            states = {
                int(part): from_tables(plan.work.state_type, state)
                for part, state in content["states"].items()
            }
            shard, waiting = Shard.of(content["shard"]), set(content["waiting"])
            asked = digests({ENGINE: None}) | content["asked"]
            checkpoint = cls(plan, asked, shard, states, waiting, "checksum" in content)
            if not (
                0 <= checkpoint.progress <= 1
                and all(part in checkpoint.parts for part in {*states, *waiting})
            ):
                raise KeyError("states")
        except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
            raise InputError(f"{path}: this {KIND} is damaged: {error!r}") from None
        return checkpoint

    def __repr__(self) -> str:
        return (
            f"<Shard {self.shard}: {len(self.parts):,} of {self.work.parts:,} parts of one {self.plan.kind}>"
        )
