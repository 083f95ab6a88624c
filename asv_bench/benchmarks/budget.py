"""What planning costs, and whether a call keeps to its `seconds`: at most a quarter more, plus a second."""

import time
import warnings
from dataclasses import replace

import numpy as np

import fasteeinfer as fe
from fasteeinfer.core.job import Job, Method, Request
from fasteeinfer.engines.exact.calibration import calibrate
from fasteeinfer.engines.exact.engine import ExactEngine

from .timing import random_network

SECONDS = 3


def case(size, rows, unknown):
    """An expert's problem with everything left out but some of the edges, and data from random actions."""
    rng = np.random.default_rng(size)
    (weights, bias), names = random_network(size, rng), [f"g{index}" for index in range(size)]
    network = {"components": names, "unknown": "all", "dynamics": "boolean"}
    if unknown != "all":
        edges = [
            {"source": names[s], "target": names[t], "weight": weights[t, s]} for t, s in np.argwhere(weights)
        ]
        for edge in rng.choice(edges, unknown, replace=False):
            edge["unknown"] = True
        network = {"components": names, "edges": edges, "bias": dict(zip(names, bias, strict=True))}
    actions = {"none": {}} | {name: {"flip": [name], "cost": 0.5} for name in names[:3]}
    problem = fe.Problem(network=network, actions=actions, expert={"reward": {names[-1]: 1, names[-2]: -1}})
    taken, states = rng.integers(len(actions), size=rows - 1), [rng.random(size) < 0.5]
    for action in taken:
        flips = (np.arange(size) == action - 1) ^ (rng.random(size) < 0.05)
        states.append((weights @ states[-1] + bias > 0) ^ flips)
    return problem, fe.Data.from_arrays(problem, rng.normal(20 + 30 * np.array(states), 10), taken)


def seconds_taken(problem, data, **options):
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        fe.infer(problem, data, seconds=SECONDS, **options)
    return time.perf_counter() - began


class TimeBudget:
    params = ([8, 12, 16], [100, 1000], [5, 14, "all"], ["robust", "exact"])
    param_names = ("components", "rows", "unknown edges", "likelihood")
    unit = "seconds"

    def track_three_seconds(self, size, rows, unknown, likelihood):
        try:
            return min(seconds_taken(*case(size, rows, unknown), likelihood=likelihood) for _ in range(2))
        except fe.TooLargeError:  # no search fits, and the call says so at once
            return float("nan")


class EstimationAndScreen:
    """All that is done before the search, when the noise, the levels and the timing are left out."""

    params = ([8, 12, 16], [100, 10_000])
    param_names = ("components", "rows")

    def setup(self, size, rows):
        problem, data = case(size, rows, 4)
        self.request = Request(Job(problem, data, Method.of(problem)), 2)
        self.time_estimate()

    def time_estimate(self, *_):
        job = self.request.job  # fresh data, since a first fit is remembered
        calibrate(
            ExactEngine(), replace(self.request, job=replace(job, data=replace(job.data))), infers_timing=True
        )
