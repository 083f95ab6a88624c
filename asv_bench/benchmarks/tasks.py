"""Everything else that users wait for, each small and large."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import fasteeinfer as fe

from . import workloads
from .workloads import Fresh, Workload


class _Sized(Fresh):
    params, param_names = ["small", "large"], ("size",)


class Simulate(Fresh):
    params, param_names = (["small", "long", "many", "wide"], ["expert", "observer"]), ("size", "account")

    def setup(self, size, account):
        gut = workloads.example("gut")
        self.workload = {
            "small": Workload(gut),
            "long": Workload(gut, steps=100_000),
            "many": Workload(gut, steps=5, trajectories=20_000),
            "wide": Workload(workloads.network(18, 0)),
        }[size]
        fe.simulate(fe.Problem(**gut), 2, account=account)
        self.problem = self.workload.problem()

    def time_simulate(self, size, account):
        fe.simulate(self.problem, self.workload.steps, self.workload.trajectories, account=account)


class Study(_Sized):
    """20 or 1,000 runs on the gut model, under the default likelihoods."""

    def setup(self, size):
        fe.study(fe.load_problem("gut"), runs=2)
        self.problem = fe.load_problem("gut")

    def time_study(self, size):
        fe.study(self.problem, runs={"small": 20, "large": 1000}[size])


@cache
def solution(name):
    return fe.solve(workloads.named(name).problem())


class Online:
    params, param_names = (["p53", "gut"], ["exact", "robust"]), ("workload", "likelihood")
    number, repeat, rounds, warmup_time, timeout = 99, 10, 1, 0, 300  # the steps that `setup` leaves

    def setup(self, name, likelihood):
        data = workloads.named(name).data
        self.steps = zip(data.actions[:-1].tolist(), data.values[1:], strict=True)
        self.online = solution(name).online(likelihood)
        self.time_update(name, likelihood)

    def time_update(self, name, likelihood):
        self.online.update(*next(self.steps))


class DenseMatrix(_Sized):
    """One action's matrix, for 8 or 13 components."""

    def setup(self, size):
        self.problem = fe.Problem(**workloads.network({"small": 8, "large": 13}[size], 0))
        fe.load_problem("p53").transition_matrix(0)

    def time_matrix(self, size):
        self.problem.transition_matrix(1)

    def peakmem_matrix(self, size):
        self.time_matrix(size)


@cache
def table(size):
    """100 rows of the gut model's data, or a million."""
    return Workload(workloads.example("gut"), 99, {"small": 1, "large": 10_000}[size]).data


class Read(_Sized):
    def setup_cache(self):
        """Once, in a process of its own and a folder that asv removes."""
        for size in self.params:
            table(size).save(f"{size}.csv")

    def setup(self, size):
        self.problem = fe.load_problem("gut")
        fe.read_data("small.csv", self.problem)

    def time_read(self, size):
        fe.read_data(f"{size}.csv", self.problem)

    def peakmem_read(self, size):
        self.time_read(size)


@cache
def saved(size, what):
    if what == "data":
        return table(size)
    if what == "solution":
        return solution({"small": "gut", "large": "d12"}[size])
    return workloads.infer(fe.load_problem("gut"), table(size))


class Save(Fresh):
    params, param_names = (_Sized.params, ["data", "result", "solution"]), ("size", "what")

    def setup(self, size, what):
        self.folder, self.content = TemporaryDirectory(), saved(size, what)

    def teardown(self, size, what):
        self.folder.cleanup()

    def time_save(self, size, what):
        self.content.save(Path(self.folder.name, "saved.csv" if what == "data" else "saved.json"))
