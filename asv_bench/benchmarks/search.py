"""Exhaustive searches of p53 with many edges unknown: in one process, and on Dask workers."""

import fasteeinfer as fe

STEPS = 100


def open_p53(unknown):
    """p53 with its first `unknown` pairs of components unknown, under a uniform prior; and data from it."""
    p53 = fe.load_problem("p53")
    weights = {(edge["source"], edge["target"]): edge["weight"] for edge in p53.to_dict()["network"]["edges"]}
    pairs = [(source, target) for target in p53.components for source in p53.components]
    edges = [
        {"source": pair[0], "target": pair[1], "weight": weights.get(pair, 0), "unknown": index < unknown}
        for index, pair in enumerate(pairs)
        if index < unknown or pair in weights
    ]
    data = fe.simulate(p53, steps=STEPS, seed=0)
    fe.infer(p53, data)  # compiles the kernels
    return p53.replace(network={"edges": edges}), data


class Once:
    number, repeat, rounds, warmup_time, timeout = 1, 1, 1, 0, 900


class Kept(Once):
    """Half a million candidates, each of whose scores is kept, so nothing is pruned."""

    params = (["conventional", "exact", "robust"],)
    param_names = ("likelihood",)

    def setup(self, likelihood):
        self.problem, self.data = open_p53(12)

    def time_infer(self, likelihood):
        return fe.infer(self.problem, self.data, likelihood).edges


class Streamed(Once):
    """All 16 edges: 43 million candidates in 19 million classes."""

    params = (["exact", "robust"],)
    param_names = ("likelihood",)

    def setup(self, likelihood):
        self.problem, self.data = open_p53(16)

    def time_infer(self, likelihood):
        return fe.infer(self.problem, self.data, likelihood, search="exhaustive").edges

    def peakmem_infer(self, likelihood):
        return self.time_infer(likelihood)


class Workers(Once):
    """The same search under `exact`, on a cluster of one-thread workers."""

    params = ([1, 2],)
    param_names = ("workers",)

    def setup(self, workers):
        from distributed import Client, LocalCluster

        self.problem, self.data = open_p53(16)
        self.cluster = LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
        self.client = Client(self.cluster)

    def teardown(self, workers):
        self.client.close()
        self.cluster.close()

    def time_infer(self, workers):
        return fe.infer(self.problem, self.data, "exact", client=self.client).edges
