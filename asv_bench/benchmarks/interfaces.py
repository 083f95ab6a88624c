"""Each engine through Python, the command line and Dask, beside what `check` expects.

Run as a module, it prints the manual's table; name some jobs to time only those.
"""

import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w

import fasteeinfer as fe
from fasteeinfer.api.planner import estimate_cost

from . import graded_experts, kinetics, large_networks, sampling, search, startup, workloads


def blank(components, unknown, steps):
    workload = workloads.Workload(workloads.network(components, unknown), steps)
    return workload.blank(), workload.data


def open_network(components):
    truth = sampling.random_network(components)
    return truth.replace(network=sampling.OPEN), fe.simulate(truth, steps=30, trajectories=10)


def large(components, rows):
    problem = large_networks.uncertain(large_networks.random_logic(components, 1), 1)
    return problem, fe.simulate(problem, steps=50, trajectories=rows // 50)


def loops(count):
    """So many pairs of components that have nothing to do with the others."""
    rules = {f"a{i}": f"!b{i}" for i in range(count)} | {f"b{i}": f"a{i}" for i in range(count)}
    edges = [{"source": f"b{i}", "target": f"a{i}", "weight": -1, "unknown": True} for i in range(count)]
    network = {"components": list(rules), "rules": rules, "edges": edges, "noise": 0.02, "inertia": 0}
    problem = fe.Problem(network=network, observation=large_networks.READINGS)
    return problem, fe.simulate(problem, steps=100)


def graded(design):
    readings = kinetics.simulate(design, 0)[0]
    names = [f"g{index}" for index in range(readings.shape[2])]
    problem = fe.Problem(network={"components": names, "unknown": "all", "dynamics": "graded"})
    return problem, fe.Data.from_arrays(problem, list(readings))


JOBS = {
    "exact, 8 components": lambda: blank(8, 4, 100),
    "exact, 14 components": lambda: blank(14, 6, 400),
    "exact, 19 components": lambda: blank(19, 4, 100),
    "exact, 4.8 million candidates": lambda: search.open_p53(14),
    "exact, sampled": lambda: open_network(8),
    "reduced, 200 components": lambda: loops(100),
    "paths, 40 components": lambda: large(40, 500),
    "paths, 200 components": lambda: large(200, 500),
    "paths, 12 components, all open": lambda: open_network(12),
    "graded, 10 components": lambda: graded("perturbed"),
    "graded, 100 components": lambda: graded("hundred"),
    "graded, with an expert": lambda: graded_experts.experiment("small", "look-ahead", 0),
}


@contextmanager
def two_workers():
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
    ):
        workload = workloads.named("gut")
        fe.infer(workload.blank(), workload.data, client=client)  # the workers import the package
        yield client


def by_python(problem, data, client=None):
    """With its edges, which some searches work out only when asked."""
    return workloads.timed(lambda: fe.infer(problem.replace(), data, client=client).edges)[0]


def by_command(problem, data):
    with TemporaryDirectory() as folder:
        files = Path(folder, "problem.toml"), Path(folder, "data.csv")
        files[0].write_text(tomli_w.dumps(problem.to_dict()))
        data.save(files[1])
        return workloads.timed(startup.run, "infer", *map(str, files))[0]


def by_check(problem, data):
    """The seconds that it expects, and those that it takes to say so."""
    seconds, (_, cost) = workloads.timed(estimate_cost, problem.replace(), data)
    return cost.seconds, seconds


class Interfaces(sampling.Once):
    params, param_names, unit = (list(JOBS),), ("job",), "seconds"

    def setup(self, job):
        by_python(*blank(8, 4, 100))  # loads the kernels
        self.job = JOBS[job]()

    def track_python(self, job):
        return by_python(*self.job)

    def track_command(self, job):
        return by_command(*self.job)

    def track_dask(self, job):
        with two_workers() as client:
            return by_python(*self.job, client)

    def track_expected(self, job):
        return by_check(*self.job)[0]


def main(*words):
    by_python(*blank(8, 4, 100))
    print("| job | Python | command | Dask | `check` expects | `check` takes |\n|---|---|---|---|---|---|")
    with two_workers() as client:
        for name in (name for name in JOBS if not words or any(word in name for word in words)):
            job = JOBS[name]()
            times = by_python(*job), by_command(*job), by_python(*job, client), *by_check(*job)
            print("|", name, *(f"| {seconds:.2g}" for seconds in times), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
