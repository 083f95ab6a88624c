"""Parts as Dask tasks. The plan goes to each worker once; a task carries a part's number and its state."""

import asyncio
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from distributed import Client, KilledWorker, Scheduler, SchedulerPlugin, WorkerPlugin, get_worker

from fasteeinfer import __version__
from fasteeinfer.core import PartState
from fasteeinfer.io import store
from fasteeinfer.utils import InputError, thread_count

from .checkpoint import Abandoned, Portable, Submit, log

RESUBMISSIONS = 3  # when a node's workers die together, Dask blames the task that it moves between them

_unpacking = threading.Lock()


def _plugin(plan: Portable) -> WorkerPlugin:
    """The scheduler hands a plug-in to every worker that ever joins, other people's too.

    So this one is of Dask's own class and holds only text, which a worker without fasteeinfer can load.
    """
    plugin: Any = WorkerPlugin()
    plugin.version = __version__
    plugin.kind = pickle.dumps(type(plan))
    plugin.work = None
    plugin.text = store.dumps(plan.to_dict())
    return plugin


class _Cleanup(SchedulerPlugin):
    """Takes the plan and its data off the cluster if the job is killed before it can do so itself."""

    def __init__(self, name: str, owner: str) -> None:
        self.name = name
        self.owner = owner

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self.owner:
            scheduler.remove_plugin(self.name)
            if self.name in scheduler.worker_plugins:
                self.removal = asyncio.ensure_future(scheduler.unregister_worker_plugin(None, self.name))


def advance(name: str, part: int, state: PartState | None) -> PartState:
    """Dask runs a task on each of a worker's threads, so a task takes more only if parts are scarce."""
    worker = get_worker()
    plugin: Any = worker.plugins[name]
    if plugin.version != __version__:
        raise InputError(f"a worker has fasteeinfer {__version__}, and this job has {plugin.version}")
    with _unpacking:
        work = plugin.work = plugin.work or pickle.loads(plugin.kind).from_dict(store.loads(plugin.text)).work
    task = worker.state.tasks.get(worker.get_current_task())
    share = max(1, worker.state.nthreads // work.parts)

    def tick(_: float) -> None:
        if task and task.state == "cancelled":
            raise Abandoned

    return work.advance(part, state, thread_count(share), tick)


def _resubmitting(submit: Callable[[], Future[PartState]]) -> Future[PartState]:
    """The outcome of a task that is submitted again, a few times, if its workers die."""
    outcome: Future[PartState] = Future()

    def settle(left: int, attempt: Future[PartState]) -> None:
        if attempt.cancelled():
            outcome.cancel()
            return
        try:
            if left and isinstance(attempt.exception(), KilledWorker):
                submit().add_done_callback(partial(settle, left - 1))
            else:
                outcome.set_result(attempt.result())
        except BaseException as error:  # this is Dask's thread, where the error would be lost
            outcome.set_exception(error)

    submit().add_done_callback(partial(settle, RESUBMISSIONS))
    return outcome


@contextmanager
def on_cluster(plan: Portable, client: Client) -> Iterator[Submit]:
    if client.status != "running":
        raise InputError(f"the Dask client is {client.status}: connect a new one")
    name = f"fasteeinfer-{uuid.uuid4().hex}"
    executor = client.get_executor(pure=False)
    try:
        client.register_plugin(_Cleanup(name, client.id), name=name)
        client.register_plugin(_plugin(plan), name=name)
        if not client.nthreads():
            log.warning("Waiting for workers to join the cluster.")
        yield lambda part, state: _resubmitting(partial(executor.submit, advance, name, part, state))
    except KilledWorker as error:
        raise InputError(
            f"{(RESUBMISSIONS + 1) * (error.allowed_failures + 1)} workers in turn died while they held one "
            "part: they may need more memory, or their jobs may be ending; see their logs"
        ) from error
    except Exception:
        if client.status == "running":
            raise
        raise InputError("the Dask scheduler has gone") from None  # Dask's own error varies by release
    finally:
        if client.status == "running":
            with suppress(OSError, ValueError):  # the scheduler has gone, or the plan never reached it
                executor.shutdown(wait=False)
                client.unregister_worker_plugin(name)
                client.unregister_scheduler_plugin(name)
