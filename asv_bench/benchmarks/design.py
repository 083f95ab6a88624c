"""What the explanations are worth on p53: choosing actions to learn, and the predictive check."""

import numpy as np

import fasteeinfer as fe

RUNS, MOST_STEPS, SURE = 100, 300, 0.95


def steps_until_sure(solution, strategy, seed):
    """Steps until some model's posterior reaches SURE, and whether that model is the true one."""
    problem, online = solution.problem, solution.online("conventional")
    online.start()
    actions, reached = problem.action_names, []

    def choose(history):
        if not reached and history.step:
            online.update(int(history.actions[-1]), history.values[-1])
            if online.posterior.max() >= SURE:
                reached.append(history.step)
        if reached or strategy == "random":
            return int(history.rng.integers(len(actions)))
        return online.result().next_action(seed=history.step).informative

    fe.simulate(solution, MOST_STEPS, seed=seed, account=choose)
    right = problem.settings(int(online.posterior.argmax())) == problem.truth
    return min([*reached, MOST_STEPS]), right


class StepsUntilSure:
    params = ([10, 20], ["random", "informative"])
    param_names = ("sd", "actions")
    unit, timeout = "steps", 600

    def track_mean_steps(self, sd, actions):
        solution = fe.solve(fe.load_problem("p53").replace(observation={"sd": sd}), threads=1)
        return float(np.mean([steps_until_sure(solution, actions, seed)[0] for seed in range(RUNS)]))


def alarms(fault, sd, runs):
    """Whether the check fails, in each of some runs of 100 steps of the modelled expert."""
    truth = fe.load_problem("p53").replace(observation={"sd": sd})
    edges = truth.to_dict()["network"]["edges"]
    tables = {
        "none": {},
        "missing edge": {
            "network": {"edges": [e for e in edges if (e["source"], e["target"]) != ("p53", "Wip1")]}
        },
        "sd too low": {"observation": {"sd": sd * 0.8}},
    }
    solution = fe.solve(truth.replace(**tables[fault]), threads=1)
    return [not solution.infer(fe.simulate(truth, 100, seed=seed)).check().fits for seed in range(runs)]


class PredictiveCheck:
    params = (["none", "missing edge", "sd too low"], [10, 20])
    param_names = ("fault", "sd")
    unit, timeout = "share of runs", 600

    def track_alarms(self, fault, sd):
        return float(np.mean(alarms(fault, sd, 500 if fault == "none" else 200)))
