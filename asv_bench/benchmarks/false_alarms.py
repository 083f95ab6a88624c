"""How often the check's comparison of forecasts fails a true Boolean model, of any noise and timing."""

import numpy as np

import fasteeinfer as fe

RUNS = 300
READINGS = (
    *({"baseline": 10, "shift": 4, "sd": sd} for sd in (0.5, 2, 4)),
    {"model": "bernoulli", "false_positive": 0.1, "false_negative": 0.1},
    {"model": "poisson", "baseline": 1, "shift": 2},
)


def checked(seed):
    rng = np.random.default_rng(seed)
    names = [f"g{index}" for index in range(rng.integers(2, 7))]
    edges = [
        {"source": source, "target": target, "weight": rng.choice([-1, 1, 1]), "unknown": rng.random() < 0.3}
        for target in names
        for source in rng.choice(names, rng.integers(1, 3), replace=False)
    ]
    network = {"components": names, "edges": edges, "bias": {name: rng.integers(2) for name in names}}
    network |= {"noise": rng.choice([0.005, 0.05, 0.2]), "inertia": rng.choice([0, 0.5, 0.9])}
    problem = fe.Problem(network=network, observation=READINGS[seed % len(READINGS)])
    data = fe.simulate(
        problem, int(rng.choice([4, 12, 50])), trajectories=int(rng.choice([1, 3, 12])), seed=seed
    )
    return fe.infer(problem, data, threads=1).check().tests


class ForecastCheck:
    unit = "share of runs"
    timeout = 600

    def track_false_alarms(self):
        return float(np.mean([checked(seed).query("test == 'forecast'").fails.any() for seed in range(RUNS)]))


if __name__ == "__main__":
    print(ForecastCheck().track_false_alarms())
