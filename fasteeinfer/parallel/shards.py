"""Joining the shards of a job array."""

import math
import os
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

import numpy as np

from fasteeinfer.core.protocols import PartState
from fasteeinfer.io.stored import store
from fasteeinfer.parallel.checkpoint import Checkpoint, Filename, Shard, differences, digests, essence
from fasteeinfer.parallel.work import Portable
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.formatting import listed
from fasteeinfer.utils.resources import thread_count

NAMED = 20  # missing shards that a message lists
ROUNDING = 1e-6  # nodes with different processors may estimate a parameter this differently


def merge_shards(shards: Iterable[Filename], kinds: Iterable[type[Portable]], threads: int | None) -> Any:
    """The result of some work of one of these kinds, from the files that its shards wrote, in any order."""
    paths = [shards] if isinstance(shards, str | os.PathLike) else list(shards)
    if not paths:
        raise InputError("there are no shards to merge")
    by_name, known = {kind.kind: kind for kind in kinds}, list[tuple[dict[str, Any], Portable]]()

    def like(kind: str, tables: dict[str, Any]) -> Portable:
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
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        if not unverified or isinstance(error, InputError):
            raise
        raise InputError(
            f"one of {listed(unverified)} is damaged ({error}); shards of format 1 have no checksum to "
            "tell which, so run them again"
        ) from error


def _require_all(owners: Collection[Shard], total: int) -> None:
    if count := total - len(owners):
        every = (Shard(number, total) for number in range(total))
        missing = ", ".join(str(shard) for shard in islice((s for s in every if s not in owners), NAMED))
        more = f" and {count - NAMED:,} more" if count > NAMED else ""
        raise InputError(
            f"shard {missing} is missing" if count == 1 else f"shards {missing}{more} are missing"
        )


def _check(checkpoint: Checkpoint, path: Filename, first: Checkpoint, first_path: Filename) -> None:
    mismatch = f"{path} does not match {first_path}"
    if checkpoint.plan.kind != first.plan.kind:
        raise InputError(f"{mismatch}: one is of a study, and the other of an inference")
    asked, same_plan = [first.asked, checkpoint.asked], checkpoint.plan is first.plan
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

    def stripped(tables: Any) -> Any:
        return (
            {key: stripped(each) for key, each in essence(tables).items()} if type(tables) is dict else tables
        )

    return stripped(store.loads(store.dumps(plan.to_dict())))


def _agree(first: Any, second: Any) -> bool:
    """Whether two plans have the same numbers. Their text may differ: nodes can have other paths."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_agree(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_agree, first, second))
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.shape == second.shape and np.allclose(first, second, ROUNDING, 0, equal_nan=True)
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=ROUNDING)
    return type(first) is type(second) and (isinstance(first, str) or first == second)
