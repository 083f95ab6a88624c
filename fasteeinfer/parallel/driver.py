"""The one loop that takes any work to its end, on threads or on a cluster, with checkpoints."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from fasteeinfer.core.protocols import PartState, Work
from fasteeinfer.parallel.checkpoint import (
    WHOLE,
    Abandoned,
    Checkpoint,
    Filename,
    Portable,
    Shard,
    Submit,
    digests,
)
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.progress import Tick, meter
from fasteeinfer.utils.resources import thread_count

CHECKPOINT_INTERVAL = 10.0  # seconds, at the least
WRITING_SHARE = 0.05  # of the time, at the most
LAST_WRITE = 1.0  # seconds: a checkpoint that takes longer is not written again on the way out
HEARTBEAT = 0.1
log = logging.getLogger("fasteeinfer")


@dataclass(frozen=True)
class Execution:
    """Where and how work is run. None of it changes the answer."""

    threads: int | None = None
    client: Any = None
    checkpoint: Filename | None = None
    shard: Shard | None = None
    progress: bool | None = None


def carry_out(
    kind: type[Portable],
    plan: Callable[[], Portable],
    asked: Callable[[], Mapping[str, Any]],
    execution: Execution,
) -> Any:
    """The work's result; for a shard, its `Checkpoint`.

    `plan` is not called if a checkpoint holds the plan. `asked` names everything that the answer depends on.
    """
    shard = execution.shard or WHOLE
    threads = thread_count(execution.threads)
    if execution.client is not None and not hasattr(execution.client, "get_executor"):
        raise InputError(f"client must be a dask.distributed.Client, not a {type(execution.client).__name__}")
    saved = execution.checkpoint is not None or execution.shard is not None
    checkpoint = _open(kind, plan, digests(asked()) if saved else {}, shard, execution.checkpoint)
    if checkpoint.work.in_rounds and shard != WHOLE:
        raise InputError(
            "shards cannot see whether the chains agree, so a sampled search in shards needs "
            "a number of iterations or of seconds"
        )
    leaves_something = execution.checkpoint is not None or execution.client is not None
    with (
        _sigterm_as_exit() if leaves_something else nullcontext(),
        _checkpoints(checkpoint, execution.checkpoint) as keep,
        _workers(checkpoint, execution.client, threads) as submit,
        meter(checkpoint.work.label, execution.progress) as tick,
    ):
        while parts := checkpoint.due():
            _run(parts, checkpoint, submit, keep, tick)
    return (
        checkpoint if execution.shard is not None else checkpoint.plan.conclude(checkpoint.ordered(), threads)
    )


def _open(
    kind: type[Portable],
    plan: Callable[[], Portable],
    asked: dict[str, str],
    shard: Shard,
    path: Filename | None,
) -> Checkpoint:
    if path is None or not os.path.isfile(path):
        return Checkpoint(plan(), asked, shard)
    checkpoint = Checkpoint.load(path, partial(_unpack, kind))
    if other := checkpoint.differences_from(asked, shard):
        raise InputError(
            f"{path}: this checkpoint is of a run with different {other}: "
            "run that again to resume it, or name another file"
        )
    checkpoint.asked = asked
    log.warning("Resuming from %s, %.0f%% done.", path, 100 * checkpoint.progress)
    return checkpoint


def _unpack(kind: type[Portable], stored_kind: str, tables: dict[str, Any]) -> Portable:
    if stored_kind != kind.kind:
        raise InputError(f"it is of a different kind of run ({stored_kind}): name another file")
    return kind.from_dict(tables)


def _run(
    parts: list[int], checkpoint: Checkpoint, submit: Submit, keep: Callable[[], None], tick: Tick
) -> None:
    """Until none of these parts can go on."""
    finished: SimpleQueue[tuple[int, Future[PartState]]] = SimpleQueue()

    def start(part: int) -> None:
        submit(part, checkpoint.states.get(part)).add_done_callback(lambda done: finished.put((part, done)))

    for part in parts:
        start(part)
    while checkpoint.waiting:
        with suppress(Empty):
            part, future = finished.get(timeout=HEARTBEAT)
            if checkpoint.record(part, _outcome(future, part)):
                start(part)
            keep()
        tick(checkpoint.progress)


def _outcome(future: Future[PartState], part: int) -> PartState:
    if future.cancelled():
        raise InputError(f"part {part} was cancelled: the scheduler has gone, or its workers were restarted")
    return future.result()


def _workers(checkpoint: Checkpoint, client: Any, threads: int) -> AbstractContextManager[Submit]:
    if client is None:
        return _on_threads(
            checkpoint.work, 1 if checkpoint.work.wide else min(threads, len(checkpoint.parts)), threads
        )
    from fasteeinfer.parallel.remote import on_cluster

    return on_cluster(checkpoint.plan, client)


@contextmanager
def _on_threads(work: Work[Any, Any], at_once: int, threads: int) -> Iterator[Submit]:
    """Parts side by side hide each other's time in Python. The caller's thread stays free for signals."""
    at_once = max(at_once, 1)
    over = threading.Event()
    pool = ThreadPoolExecutor(at_once, "fasteeinfer")

    def tick(_: float) -> None:
        if over.is_set():
            raise Abandoned

    try:
        yield lambda part, state: pool.submit(work.advance, part, state, threads // at_once, tick)
    finally:
        over.set()
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _checkpoints(checkpoint: Checkpoint, path: Filename | None) -> Iterator[Callable[[], None]]:
    """Saves at the start, so that a bad path costs no work; when one is due; and on the way out."""
    if path is None:
        yield lambda: None
        return
    written = 0.0
    took = 0.0

    def write() -> None:
        nonlocal written, took
        began = time.monotonic()
        try:
            checkpoint.save(path)
        except InputError as error:
            if not checkpoint.due():  # the answer is ready, and matters more
                log.warning("%s", error)
            elif os.path.isfile(path):
                raise InputError(
                    f"{error}. The earlier checkpoint is intact: run this again to resume"
                ) from None
            else:
                raise
        written = time.monotonic()
        took = written - began

    def keep() -> None:
        if time.monotonic() - written >= max(CHECKPOINT_INTERVAL, took / WRITING_SHARE):
            write()

    write()
    try:
        yield keep
    except BaseException:
        if took < LAST_WRITE:
            with suppress(InputError):  # the first failure is the one to report
                write()
                log.warning("Stopped at %.0f%%; %s holds the work so far.", 100 * checkpoint.progress, path)
        raise
    write()


@contextmanager
def _sigterm_as_exit() -> Iterator[None]:
    """So that a job at its time limit tidies up and checkpoints. A caller's own handler is left alone."""
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def leave(number: int, _: Any) -> None:
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
