"""The cores and memory that this process may really use."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from .errors import InputError, TooLargeError

T = TypeVar("T")
CGROUP = Path("/sys/fs/cgroup")
AT_ONCE = 1 << 24  # numbers in one block of a large array
SMALL_BYTES = 1 << 26  # not worth asking the system about
SCRATCH = AT_ONCE // 4  # numbers in each working array, where several are held; stored shards depend on it


def _cgroup_folders(controller: str) -> list[Path]:
    """This process's control group and those above it. Version 2 has the one controller ""."""
    groups = [Path("/")]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controller in controllers.split(",") or not controller + controllers:
                groups = [Path(name), *Path(name).parents]
    return [CGROUP / controller / group.relative_to("/") for group in groups]


def _cgroup_headroom(controller: str, limit: str, usage: str, prefix: str, own: int) -> Iterator[int]:
    """At each level, the limit less what all of its processes hold. Cached files count as free."""
    for folder in _cgroup_folders(controller):
        held = 0
        with suppress(OSError, ValueError):
            held = int((folder / usage).read_text())
            counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            held -= sum(int(counts.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
        with suppress(OSError, ValueError):  # absent, or "max"
            yield int((folder / limit).read_text()) - max(held, own)


def _cgroup_quotas(controller: str, *names: str) -> Iterator[int]:
    """In cores, at each level that sets one. These files hold the quota and its period."""
    for folder in _cgroup_folders(controller):
        with suppress(OSError, ValueError):  # absent, or "max"
            quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
            if quota > 0:
                yield math.ceil(quota / period)


@cache
def _cpu_quota() -> float:
    quotas = *_cgroup_quotas("", "cpu.max"), *_cgroup_quotas("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min(quotas, default=math.inf)


def thread_count(threads: int | None = None) -> int:
    """The number asked for; by default, what affinity, the CPU quota and the job's allocation allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if threads is not None:
        if not isinstance(threads, Integral) or threads < 1:
            raise InputError(f"threads must be a whole number from 1, not {threads!r}")
        return int(threads) if threads <= cores else min(int(threads), os.cpu_count() or 1)  # which is slow
    settings = (os.environ.get(name, "") for name in ("NUMBA_NUM_THREADS", "SLURM_CPUS_PER_TASK"))
    return max(1, int(min(cores, _cpu_quota(), *map(int, filter(str.isdigit, settings)))))


def available_memory() -> int:
    import psutil

    own = psutil.Process().memory_info().rss
    headroom = [
        psutil.virtual_memory().available,
        *_cgroup_headroom("", "memory.max", "memory.current", "", own),
        *_cgroup_headroom("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_", own),
    ]
    return max(0, min(headroom))


def require_memory(needed: float, what: str) -> None:
    """Refuse, before it allocates, work that would not fit."""
    if needed > SMALL_BYTES and needed > (free := available_memory()):
        raise TooLargeError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:.1f} GB is free"
        )


def aligned_zeros(*shape: int) -> NDArray[np.float64]:
    """They start on a cache line."""
    raw = np.zeros(math.prod(shape) + 8)
    return np.ndarray(shape, float, raw, -raw.ctypes.data % 64)


def over_ranges(work: Callable[[int, int], T], count: int, threads: int) -> list[T]:
    """`work(first, last)` on even shares of range(count), a thread each. `work` should release the GIL."""
    threads = min(threads, count)
    if threads <= 1:
        return [work(0, count)]
    bounds = [count * share // threads for share in range(threads + 1)]
    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(work, bounds[1:-1], bounds[2:])
        return [work(0, bounds[1]), *others]
