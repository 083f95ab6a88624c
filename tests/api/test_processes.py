"""Kernels work from threads, forks, cold caches and read-only installs, and keep to the cores allowed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fasteeinfer as fe
from fasteeinfer.kernels import launch
from fasteeinfer.utils import resources

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX paths")

CALLERS = """
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
import numba, numpy as np, fasteeinfer as fe

def scores(threads):
    problem = fe.load_problem("gut")
    return fe.infer(problem, fe.simulate(problem, steps=2000), "exact", threads=threads).log_likelihood

if __name__ == "__main__":
    expected, found = scores(1), [scores(2)]  # the pool has now been used
    with ThreadPoolExecutor(4) as threads:
        found += threads.map(scores, [2] * 12)
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(2 if method == "fork" else 1) as pool:
            found += pool.map_async(scores, [2, 2]).get(100)
    assert all(np.array_equal(each, expected) for each in found)
    print(numba.threading_layer(), len(found))
"""

LATE_IMPORT = """
import os, numba, numpy as np

numba.njit(parallel=True)(lambda x: (x + 1).sum())(np.ones(9))
if not os.fork():
    import fasteeinfer as fe
    problem = fe.load_problem("gut")
    print(len(fe.infer(problem, fe.simulate(problem, steps=2000), "exact", threads=2).posterior) > 1)
else:
    assert os.wait()[1] == 0
"""

# A kernel that compiles in a moment, in a copy of the package that holds only the launcher.
TOY = """
from .callee import offset
from .launch import Kernel

@Kernel
def shifted(x):
    return x + offset()
"""
CALLEE = """
from .launch import inner

@inner
def offset():
    return {}
"""
CALL = "from fasteeinfer.kernels.toy import shifted; print(shifted('plain', 1), shifted('log', 0.5))"


def start(*arguments, cwd=None, **environment):
    inherited = {
        name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR" or cwd is None
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *arguments], cwd=cwd, env=inherited | environment, **pipes)


def finish(process):
    """What it printed, and whether it compiled."""
    try:
        out, err = process.communicate(timeout=200)
    finally:
        process.kill()
    assert process.returncode == 0, err
    return out.strip(), "Compiling kernels" in err


@pytest.fixture
def toy(tmp_path):
    kernels = tmp_path / "fasteeinfer" / "kernels"
    kernels.mkdir(parents=True)
    for folder in kernels, kernels.parent:
        (folder / "__init__.py").touch()
    shutil.copy(launch.__file__, kernels)
    (kernels / "toy.py").write_text(TOY)
    (kernels / "callee.py").write_text(CALLEE.format(10))
    return kernels


@posix
@pytest.mark.parametrize("layer", ["workqueue", "omp"])
def test_threads_forks_and_spawned_processes_get_the_same_answer(layer, tmp_path):
    if layer == "omp":
        pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    (tmp_path / "callers.py").write_text(CALLERS)
    root = os.pathsep.join([str(Path(fe.__file__).parents[1]), *sys.path])
    process = start(tmp_path / "callers.py", NUMBA_THREADING_LAYER=layer, PYTHONPATH=root)
    assert finish(process)[0] == f"{layer} 17"


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP dies in a fork")
def test_a_child_may_be_the_first_to_import_us_after_its_parent_used_openmp():
    pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    assert finish(start("-c", LATE_IMPORT, NUMBA_THREADING_LAYER="omp"))[0] == "True"


def test_eight_cold_jobs_at_once_succeed_and_leave_a_sound_cache(toy, tmp_path):
    jobs = [start("-c", CALL, cwd=tmp_path) for _ in range(8)]
    assert [finish(job)[0] for job in jobs] == ["11 10.5"] * 8
    assert finish(start("-c", CALL, cwd=tmp_path)) == ("11 10.5", False)


def test_an_edit_to_a_callee_in_another_file_is_never_missed(toy, tmp_path):
    assert finish(start("-c", CALL, cwd=tmp_path)) == ("11 10.5", True)
    (toy / "callee.py").write_text(CALLEE.format(200))
    assert finish(start("-c", CALL, cwd=tmp_path)) == ("201 200.5", True)


@posix
def test_with_nowhere_to_write_a_job_only_starts_slower(toy, tmp_path):
    (blocked := toy / "__pycache__").touch()  # a file in the way stops root too, which permissions do not
    homeless = {"HOME": str(blocked / "home"), "XDG_CACHE_HOME": str(blocked / "cache")}
    assert finish(start("-c", CALL, cwd=tmp_path, **homeless)) == ("11 10.5", True)
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.fixture
def big_machine(monkeypatch, tmp_path):
    """64 cores, and an empty tree of control groups."""
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(resources, "CGROUP", tmp_path)
    for name in "NUMBA_NUM_THREADS", "SLURM_CPUS_PER_TASK":
        monkeypatch.delenv(name, raising=False)
    resources._cpu_quota.cache_clear()
    yield
    resources._cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_the_default_threads_keep_to_the_cpu_quota(big_machine, tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert resources.thread_count() == cores


def test_the_default_threads_keep_to_the_affinity_and_the_allocation(big_machine, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 5, 6, 7, 8})
    assert resources.thread_count() == 5
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    assert resources.thread_count() == 4


@pytest.mark.parametrize(
    ("folder", "limit", "usage", "prefix"),
    [
        ("", "memory.max", "memory.current", ""),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_free_memory_counts_the_rest_of_the_job_but_not_cached_files(
    big_machine, tmp_path, folder, limit, usage, prefix
):
    (group := tmp_path / folder).mkdir(exist_ok=True)
    (group / limit).write_text(f"{10**12}\n")
    (group / usage).write_text(f"{10**12 - 100}\n")
    (group / "memory.stat").write_text(f"anon 5\n{prefix}active_file 20\n{prefix}inactive_file 3\n")
    assert resources.available_memory() == 123


def test_a_kernel_is_compiled_again_when_a_module_that_it_calls_changes(monkeypatch, tmp_path):
    shutil.copytree(Path(launch.__file__).parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(launch, "__file__", str(tmp_path / "launch.py"))
    monkeypatch.setattr(launch, "_fingerprint", launch._fingerprint.__wrapped__)
    before = launch._fingerprint("filter")
    with (tmp_path / "diagram.py").open("a") as source:
        source.write("# changed\n")
    assert launch._fingerprint("filter") != before
