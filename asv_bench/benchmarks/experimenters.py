"""How often each likelihood names the true model, for experimenters that the accounts do and do not expect.

`python -m benchmarks.experimenters [RUNS]` prints them all, and docs/accuracy.md has a few.
"""

import sys

import numpy as np
import pandas as pd

import fasteeinfer as fe

LIKELIHOODS = ["conventional", "exact", "robust"]
STEPS = 100


def random_network(seed, d=6):
    rng, names = np.random.default_rng(seed), [f"g{i}" for i in range(d)]
    edges = [
        {"source": names[source], "target": target, "weight": int(rng.choice([-1, 1], p=[0.35, 0.65]))}
        for target in names
        for source in rng.choice(d, 2, replace=False)
    ]
    for index in rng.choice(len(edges), 4, replace=False):
        edges[index]["unknown"] = True
    return fe.Problem(
        network={"components": names, "noise": 0.05, "edges": edges, "bias": dict.fromkeys(names[::3], 1)},
        actions={"none": {}} | {f"flip_{name}": {"flip": [name], "cost": 0.5} for name in names[:4]},
        expert={"confidence": 0.75, "reward": dict(zip(names, rng.normal(size=d).round(2), strict=True))},
        observation={"baseline": 20, "shift": 30, "sd": 20},
    )


def problems(name):
    if name == "random":
        return [random_network(seed) for seed in range(5)]
    return [fe.load_problem("p53").replace(observation={"sd": int(name.split()[-1])})]


def _latest(history, lag=0):
    return np.nan_to_num(history.values[max(history.step - lag, 0)], nan=20)


def treats_the_first_that_is_on(history):
    return next((1 + index for index in range(4) if history.state[index]), 0)


def treats_what_rose_most(history):
    rise = (_latest(history) - _latest(history, 1))[:4]
    return 1 + int(rise.argmax()) if rise.max() > 20 else 0


def reacts_three_steps_late(history):
    return 2 if _latest(history, 3)[0] > 35 else 0


def doses_on_cumulative_burden(history):
    since = max((step for step, action in enumerate(history.actions) if action), default=0)
    return 1 if np.nansum(history.values[since:] - 20) > 150 else 0


def doses_below_a_threshold(history):
    """Until the reading has recovered: the usual clinical rule."""
    is_dosing = history.step and history.actions[-1]
    return int(_latest(history)[1] < (30 if is_dosing else 12))


def tires(history):
    return int(history.rng.integers(1, 5)) if history.rng.random() > history.step / STEPS else 0


def _other_goal(problem):
    reward = problem.to_dict()["expert"]["reward"]
    return problem.replace(expert={"reward": {name: -value for name, value in reward.items()}})


def _simulating(other, problem):
    return {"problem": other, "assume": {"problem": [problem]}}


KINDS = {
    "expert": lambda p: {"account": "expert"},
    "observer": lambda p: {"account": "observer"},
    "biased, belief from the prior": lambda p: {"account": "biased"},
    **{
        kind: lambda p, kind=kind: {"account": "protocol", "protocol": kind}
        for kind in ("coin", "periodic", "one-off", "block", "habit", "reaction")
    },
    "the opposite goal": lambda p: _simulating(_other_goal(p), p),
    "a goal of one component": lambda p: _simulating(p.replace(expert={"reward": {p.components[1]: -2}}), p),
    "no foresight": lambda p: _simulating(p.replace(expert={"discount": 0.01}), p),
    "softmax, taken for greedy": lambda p: _simulating(
        p.replace(expert={"policy": "softmax", "confidence": 2}), p
    ),
    **{
        rule.__name__.replace("_", " "): lambda p, rule=rule: {"account": rule}
        for rule in (
            treats_the_first_that_is_on,
            treats_what_rose_most,
            reacts_three_steps_late,
            doses_on_cumulative_burden,
            doses_below_a_threshold,
            tires,
        )
    },
}


def rates(setting, design, runs, measure="true_rate"):
    """By likelihood, over the setting's problems. `design` gives the study's arguments for a problem."""
    chosen = problems(setting)
    tables = [
        fe.study(
            **{"problem": problem} | design(problem),
            runs=runs // len(chosen),
            steps=[STEPS],
            likelihoods=LIKELIHOODS,
        )
        for problem in chosen
    ]
    return pd.concat(tables).groupby("likelihood")[measure].mean()


def worst_single_edge(setting, runs):
    """The one wrong edge in an expert's belief that costs `robust` most against `conventional`."""
    found = {
        f"{unknown.name} = {value}": rates(
            setting, lambda p, b={unknown.name: value}: {"account": "biased", "belief": b}, runs
        )
        for unknown in problems(setting)[0].unknowns
        for value in unknown.values
        if value != unknown.values[unknown.truth]
    }
    worst = min(found, key=lambda name: found[name]["robust"] - found[name]["conventional"])
    return worst, found[worst]


def coverage(setting, runs):
    """Of 90% credible sets, with the truth and the experimenter drawn from their priors."""
    designs = [
        lambda p, a=a: {"truth": "prior", "account": a} for a in ("expert", "observer", "biased", "protocol")
    ]
    return sum(rates(setting, design, runs // 4, "coverage") for design in designs) / 4


def wrong_edges(setting, experimenter, runs, horizon=None, **options):
    """The share of runs in which a wrong value passes 0.9 under a threshold, or 0.95 under a wrong expert."""
    wrong = []
    for seed in range(runs):
        chosen, rng = problems(setting), np.random.default_rng(seed)
        problem = chosen[seed % len(chosen)].replace(expert={"horizon": horizon})
        truth = [unknown.values[unknown.truth] for unknown in problem.unknowns]
        belief, mistaken = list(truth), rng.integers(len(truth))
        belief[mistaken] = int((truth[mistaken] + 1 + rng.integers(1, 3)) % 3 - 1)
        is_expert = experimenter == "wrong about one edge"
        design = (
            {"account": "biased", "belief": belief} if is_expert else {"account": doses_below_a_threshold}
        )
        edges = fe.infer(problem, fe.simulate(problem, STEPS, seed=seed, **design), **options).edges
        wrong.append(
            edges.probability[edges.value != np.repeat(truth, 3)].max() > (0.95 if is_expert else 0.9)
        )
    return float(np.mean(wrong))


SETTINGS = ["p53, sd 10", "p53, sd 30", "random"]


class Experimenters:
    params = (SETTINGS, list(KINDS))
    param_names = ("setting", "experimenter")
    unit = "true-model rate"
    timeout = 600

    def track_robust_less_conventional(self, setting, kind):
        found = rates(setting, KINDS[kind], 200)
        return float(found["robust"] - found["conventional"])


class WrongEdges:
    params = (["p53, sd 100", "random"], ["a threshold", "wrong about one edge"], ["exact", "paths"])
    param_names = ("setting", "experimenter", "engine")
    unit, timeout = "share", 900

    def track_runs_with_a_confident_wrong_edge(self, setting, experimenter, engine):
        short = {"iterations": 100, "chains": 2} if engine == "paths" else {}
        return wrong_edges(setting, experimenter, 20, 3, engine=engine, **short)


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 400

    def line(label, cells):
        print(
            f"| {label} |",
            " | ".join(" / ".join(f"{c[name]:.2f}" for name in LIKELIHOODS) for c in cells),
            "|",
            flush=True,
        )

    for label, kind_design in KINDS.items():
        line(label, [rates(setting, kind_design, count) for setting in SETTINGS])
    line("coverage", [coverage(setting, 2 * count) for setting in SETTINGS])
    for p53 in SETTINGS[:2]:
        edge, cells = worst_single_edge(p53, count // 2)
        line(f"{p53}: wrong about {edge}", [cells])
