"""How `exact` inference grows with components, candidates and steps, and shrinks with threads."""

from functools import cache

import numpy as np

from . import workloads
from .workloads import Fresh, Workload

DRAWS = [0, 1, 2]


@cache
def with_components(components, draw):
    """9 candidates and 100 steps. The cost varies with the network's image, so several are drawn."""
    return Workload(workloads.network(components, 2, draw=draw))


@cache
def with_candidates(candidates):
    """10 components and 100 steps."""
    return Workload(workloads.network(10, round(np.log(candidates) / np.log(3))))


@cache
def with_steps(steps):
    """The gut model."""
    return Workload(workloads.example("gut"), steps)


class _Growth(Fresh):
    def setup(self, *size):
        self.prepare(self.workload(*size))

    def time_infer(self, *size):
        self.infer()

    def peakmem_infer(self, *size):
        self.infer()


class Components(_Growth):
    params, param_names = ([4, 8, 12, 16, 20, 22, 24], DRAWS), ("components", "draw")
    workload = staticmethod(with_components)


class Candidates(_Growth):
    params, param_names = [9, 81, 729, 6561, 59049], ("candidates",)
    workload = staticmethod(with_candidates)


class Steps(_Growth):
    params, param_names = [100, 1000, 10_000, 100_000, 1_000_000], ("steps",)
    workload = staticmethod(with_steps)


THREADED = ["gut", "gut-long", "d12", "d16", "d20-one"]  # the last has a single candidate


class Threads(Fresh):
    params, param_names = (THREADED, [1, 2, None]), ("workload", "threads")

    def setup(self, name, threads):
        self.prepare(workloads.named(name), threads=threads)

    def time_infer(self, name, threads):
        self.infer()


class TwoThreads:
    params, param_names = THREADED, ("workload",)
    unit, timeout = "times one thread's speed", 900

    def track_speedup(self, name):
        workload = workloads.named(name)
        pairs = [[workloads.timed_infer(workload, threads=count) for count in (1, 2)] for _ in range(5)]
        np.testing.assert_array_equal(*(result.log_likelihood for _, result in pairs[0]))
        return float(np.median([one / two for (one, _), (two, _) in pairs]))
