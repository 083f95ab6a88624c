"""The one loop that takes any work to its end, on threads or on a cluster, with checkpoints."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import Any

from fasteeinfer.utils import AnyMapping, InputError, Tick, meter, thread_count

from .checkpoint import WHOLE, Abandoned, Checkpoint, Filename, Portable, Shard, Submit, digests, log

CHECKPOINT_INTERVAL = 10.0  # seconds, at the least
WRITING_SHARE = 0.05  # of the time, at the most
LAST_WRITE = 1.0  # seconds: a checkpoint that takes longer is not written again on the way out
HEARTBEAT = 0.1


def carry_out(
    kind: type[Portable],
    plan: Portable | None,
    asked: Callable[[], AnyMapping],
    threads: int | None,
    client: Any,
    path: Filename | None,
    shard: Shard | None,
    progress: bool | None,
) -> Any:
    """The work's result; for a shard, its `Checkpoint`.

    No `plan` is needed if there is a checkpoint at `path`. `asked` names all that the answer depends on.
    """
    threads = thread_count(threads)
    if client is not None and not hasattr(client, "get_executor"):
        raise InputError(f"client must be a dask.distributed.Client, not a {type(client).__name__}")
    inputs = digests(asked()) if path or shard else {}
    if path and os.path.isfile(path):
        checkpoint = _resumed(kind, inputs, shard or WHOLE, path)
    else:
        assert plan is not None
        checkpoint = Checkpoint(plan, inputs, shard or WHOLE)
    if checkpoint.work.in_rounds and checkpoint.shard != WHOLE:
        raise InputError(
            "shards cannot see whether the chains agree, so a sampled search in shards needs "
            "a number of iterations or of seconds"
        )
    if client is None:
        workers = _on_threads(checkpoint, threads)
    else:
        from .remote import on_cluster

        workers = on_cluster(checkpoint.plan, client)
    with (
        _sigterm_as_exit() if path or client else nullcontext(),
        _checkpoints(checkpoint, path) as keep,
        workers as submit,
        meter(checkpoint.work.label, progress) as tick,
    ):
        while checkpoint.due():
            _run(checkpoint, submit, keep, tick)
    return checkpoint if shard else checkpoint.plan.conclude(checkpoint.ordered(), threads)


def _resumed(kind: type[Portable], asked: dict[str, str], shard: Shard, path: Filename) -> Checkpoint:
    def unpack(stored_kind: str, tables: Any) -> Portable:
        if stored_kind != kind.kind:
            raise InputError(f"it is of a different kind of run ({stored_kind}): name another file")
        return kind.from_dict(tables)

    checkpoint = Checkpoint.load(path, unpack)
    if other := checkpoint.differences_from(asked, shard):
        raise InputError(
            f"{path}: this checkpoint is of a run with different {other}: "
            "run that again to resume it, or name another file"
        )
    checkpoint.asked = asked
    log.warning("Resuming from %s, %.0f%% done.", path, 100 * checkpoint.progress)
    return checkpoint


def _run(checkpoint: Checkpoint, submit: Submit, keep: Callable[[], None], tick: Tick) -> None:
    """Until none of the waiting parts can go on."""
    finished: SimpleQueue[Any] = SimpleQueue()

    def start(part: int) -> None:
        submit(part, checkpoint.states.get(part)).add_done_callback(lambda done: finished.put((part, done)))

    for part in sorted(checkpoint.waiting):
        start(part)
    while checkpoint.waiting:
        with suppress(Empty):
            part, future = finished.get(timeout=HEARTBEAT)
            if future.cancelled():
                raise InputError(
                    f"part {part} was cancelled: the scheduler has gone, or its workers were restarted"
                )
            if checkpoint.record(part, future.result()):
                start(part)
            keep()
        tick(checkpoint.progress)


@contextmanager
def _on_threads(checkpoint: Checkpoint, threads: int) -> Iterator[Submit]:
    """Parts side by side hide each other's time in Python. The caller's thread stays free for signals."""
    work = checkpoint.work
    at_once = 1 if work.wide else min(threads, len(checkpoint.parts) or 1)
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
    written = took = 0.0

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
