"""A real cluster of two workers on loopback gives what one process does."""

import io
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import Future
from itertools import chain

import pandas as pd
import psutil
import pytest

import fasteeinfer as fe
from fasteeinfer.inference import exhaustive
from helpers.interruptions import SEARCHES, after_steps, interrupt, load_checkpoint, run
from helpers.searching import assert_same, open_p53

distributed = pytest.importorskip("distributed")
# The chains are short on purpose: only their equality is at stake.
pytestmark = pytest.mark.filterwarnings("ignore::fasteeinfer.utils.errors.ConvergenceWarning")
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


@pytest.fixture(scope="module")
def case():
    problem = open_p53(9)
    data = fe.simulate(problem, steps=60, seed=1)
    fe.infer(problem, data, "exact")  # compiled here once, and not by each worker
    return problem, data


@pytest.fixture(scope="module")
def client(case):
    shape = {"n_workers": 2, "threads_per_worker": 1, "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(**shape, **LOOPBACK) as cluster, distributed.Client(cluster) as client:
        yield client


def tasks_done(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


@pytest.mark.parametrize("search", SEARCHES)
def test_a_search_on_the_cluster_equals_one_process(client, case, search):
    before = tasks_done(client)
    assert_same(fe.infer(*case, client=client, **SEARCHES[search]), fe.infer(*case, **SEARCHES[search]))
    assert all(count > before[worker] for worker, count in tasks_done(client).items())


def test_chains_stop_at_the_same_round_on_the_cluster(client):
    problem = fe.load_problem("p53")
    case = problem, fe.simulate(problem, steps=30), "conventional"
    there, here = (fe.infer(*case, search="sample", client=where) for where in (client, None))
    assert there.diagnostics["converged"]
    assert there.to_dict() == here.to_dict()


def test_a_pruned_search_on_the_cluster_is_within_its_bound(client, case, monkeypatch):
    whole = fe.infer(*case, "exact")
    monkeypatch.setattr(exhaustive, "MOST_KEPT", 0)
    found = fe.infer(*case, "exact", client=client)
    assert found.diagnostics["pruned"] > 0
    assert_same(found, whole, found.diagnostics["dropped_mass"] + 1e-9)


def test_a_study_on_the_cluster_equals_one_process(client):
    problem, options = fe.load_problem("p53"), {"runs": 16, "steps": 10, "vary": {"observation.sd": [10, 30]}}
    pd.testing.assert_frame_equal(fe.study(problem, client=client, **options), fe.study(problem, **options))


def test_the_command_line_takes_an_address_or_a_file(client, tmp_path):
    run("simulate", "p53", "--out", tmp_path / "runs.csv")
    (tmp_path / "scheduler.json").write_text(
        json.dumps({"type": "Scheduler", "address": client.scheduler.address})
    )
    command, before = ("infer", "p53", tmp_path / "runs.csv", "--json"), sum(tasks_done(client).values())
    places = (), ("--scheduler", client.scheduler.address), ("--scheduler-file", tmp_path / "scheduler.json")
    here, *there = (pd.DataFrame(json.loads(run(*command, *place).stdout)["edges"]) for place in places)
    for edges in there:
        pd.testing.assert_frame_equal(edges, here, atol=1e-12)
    assert sum(tasks_done(client).values()) == before + 2 * 6  # the six blocks of p53's classes, twice


def test_a_run_interrupted_on_the_cluster_resumes_in_one_process(client, case, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        after_steps(patch, 4, interrupt)
        fe.infer(*case, client=client, checkpoint=tmp_path / "checkpoint")
    assert len(load_checkpoint(tmp_path / "checkpoint").states) == 4
    assert_same(fe.infer(*case, checkpoint=tmp_path / "checkpoint"), fe.infer(*case))
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not [name for names in plugins.values() for name in names if "fasteeinfer" in name]


def test_a_worker_with_one_thread_never_uses_the_thread_pool(client, case):
    def watch():
        import numba

        numba.asked, allow = [], numba.set_num_threads
        numba.set_num_threads = lambda count: (numba.asked.append(count), allow(count))

    client.run(watch)
    fe.infer(*case, "exact", client=client, threads=2)
    assert list(client.run(lambda: __import__("numba").asked).values()) == [[], []]


def test_everything_listens_on_loopback(client):
    here = psutil.Process()
    sockets = [each for process in (here, *here.children(True)) for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


@pytest.mark.parametrize("search", SEARCHES)
def test_a_worker_killed_midway_changes_nothing(client, case, search, monkeypatch):
    client.wait_for_workers(2)
    expected, victim = fe.infer(*case, **SEARCHES[search]), psutil.Process(client.cluster.workers[0].pid)
    after_steps(monkeypatch, 1, victim.kill)
    assert_same(fe.infer(*case, client=client, **SEARCHES[search]), expected)
    assert not psutil.wait_procs([victim], timeout=30)[1]


def die_under(client, monkeypatch, attempts):
    """Each of the first task's first attempts ends as it does when Dask gives up on it."""
    get_executor, left = client.get_executor, iter(range(attempts))

    def failing_executor(**options):
        executor = get_executor(**options)
        submit = executor.submit

        def failing(function, name, part, state):
            if part or next(left, None) is None:
                return submit(function, name, part, state)
            (future := Future()).set_exception(distributed.KilledWorker("advance", None, 3))
            return future

        executor.submit = failing
        return executor

    monkeypatch.setattr(client, "get_executor", failing_executor)


def test_a_part_whose_workers_die_is_resubmitted_a_bounded_number_of_times(client, case, monkeypatch):
    with monkeypatch.context() as patch:
        die_under(client, patch, 3)
        assert_same(fe.infer(*case, client=client), fe.infer(*case))
    die_under(client, monkeypatch, 4)
    with pytest.raises(fe.InputError, match="16 workers in turn died"):
        fe.infer(*case, client=client)


def test_a_client_that_closes_midway_gives_a_clear_error(client, case, monkeypatch):
    other = distributed.Client(client.scheduler.address, set_as_default=False)
    after_steps(monkeypatch, 1, other.close)
    with pytest.raises(fe.InputError, match="scheduler has gone"):
        fe.infer(*case, client=other, search="sample")


SIGNALLED = """
import os, sys
from distributed import Client
import fasteeinfer as fe
from fasteeinfer.parallel.checkpoint import Checkpoint

Checkpoint.record = lambda *_: os.kill(os.getpid(), int(sys.argv[2]))
fe.study(fe.load_problem("p53"), runs=2, steps=5, likelihoods="exact", client=Client(sys.argv[1]))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_job_that_is_stopped_leaves_nothing_on_the_cluster(client, name, status):
    def left():
        scheduler, workers = client.cluster.scheduler, client.run(lambda dask_worker: [*dask_worker.plugins])
        names = chain(scheduler.plugins, scheduler.worker_plugins, *workers.values())
        return [name for name in names if "fasteeinfer" in name]

    command = [sys.executable, "-c", SIGNALLED, client.scheduler.address, str(getattr(signal, name).value)]
    assert subprocess.run(command, capture_output=True, timeout=120).returncode == status
    deadline = time.monotonic() + 30
    while left() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not left()


def test_a_worker_without_the_package_can_load_the_plan(client, case, monkeypatch):
    class Foreign(pickle.Unpickler):
        def find_class(self, module, name):
            assert "fasteeinfer" not in module
            return super().find_class(module, name)

    plugins = {}
    after_steps(monkeypatch, 1, lambda: plugins.update(client.cluster.scheduler.worker_plugins))
    fe.infer(*case, client=client)
    (ours,) = (pickled for name, pickled in plugins.items() if "fasteeinfer" in name)
    assert isinstance(Foreign(io.BytesIO(ours)).load(), distributed.WorkerPlugin)
