"""The likelihood of continuous parameters, and its gradient, against a dense reference in logarithms."""

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import softmax

import fasteeinfer as fe
from fasteeinfer.core.job import Method
from fasteeinfer.engines.continuous.likelihood import TabularLikelihood
from fasteeinfer.tabular import Gaussian, LogLikelihood
from fasteeinfer.tabular.objective import objective
from helpers import decisions
from helpers.reference import log

NAMES = "move", "start", "sense", "earn", "discount", "confidence"
POINT = np.array([0.3, 0.6, 0.45, 0.7, 0.8, 0.55])
STATES, ACTIONS = 11, 3


class World:
    """A random model in which each parameter moves one part."""

    def __init__(self, policy, readings, thin=False):
        rng, self.policy, self.readings, self.thin = np.random.default_rng(0), policy, readings, thin
        self._moves = rng.normal(size=(2, ACTIONS, STATES, STATES))
        if thin:
            self._moves[0] += log((rng.random(self._moves[0].shape) < 0.3) + np.eye(STATES))
        self._start, self._sense = rng.normal(size=STATES), rng.normal(size=(ACTIONS, STATES, 4))
        self._earn = rng.normal(size=(2, ACTIONS, STATES, STATES))
        self.runs = []
        for length, last in ((9, 0), (1, 1), (14, 1)):
            values = np.where(rng.random(length) < 0.2, np.nan, rng.integers(4, size=length))
            actions = np.where(rng.random(length) < 0.2, -1, rng.integers(ACTIONS, size=length))
            self.runs.append((values, np.append(actions[:-1], [2] * last).astype(int)))

    def moves(self, theta):
        return softmax(self._moves[0] + theta["move"] * self._moves[1], 2)

    def initial(self, theta):
        return softmax(theta["start"] * self._start)

    def reward(self, theta):
        return self._earn[0] + theta["earn"] ** 2 * self._earn[1]

    def sensor(self, theta):
        return softmax(theta["sense"] * self._sense, 2)

    def mean(self, theta):
        return theta["sense"] * self._start

    def densities(self, values, theta):
        """[row, action, state]."""
        seen = np.nan_to_num(values)
        if self.readings in ("symbols", "by action"):
            table = np.log(self.sensor(theta))[..., seen.astype(int)].transpose(2, 0, 1)
            table = table if self.readings == "by action" else table[:, :1]
        else:
            table = stats.norm.logpdf(seen[:, None, None], self.mean(theta), 1 + theta["sense"])
        return np.where(np.isnan(values)[:, None, None], 0, table) + np.zeros((ACTIONS, 1))

    def problem(self):
        emissions = {
            "symbols": lambda theta: self.sensor(theta)[0],
            "by action": self.sensor,
            "gaussian": Gaussian(self.mean, lambda theta: 1 + theta["sense"]),
            "function": LogLikelihood(lambda values, theta: self.densities(values[:, 0], theta)[:, 0]),
        }[self.readings]
        expert = {"reward": self.reward, "policy": self.policy}
        expert |= {name: lambda theta, name=name: theta[name] for name in ("discount", "confidence")}
        moves = (lambda theta: list(map(sparse.csr_array, self.moves(theta)))) if self.thin else self.moves
        theta = dict.fromkeys(NAMES, stats.uniform(0, 1))
        return fe.TabularProblem(moves, emissions, self.initial, theta=theta, expert=expert)

    def data(self, problem):
        actions = [["?" if action < 0 else str(action) for action in run[1]] for run in self.runs]
        return fe.Data.from_arrays(problem, [run[0] for run in self.runs], actions)

    def reference(self, point, mode):
        theta = dict(zip(NAMES, point, strict=True))
        moves, eta = self.moves(theta), theta["confidence"]
        q = decisions.q_values(
            moves, self.reward(theta), theta["discount"], eta if self.policy == "logit" else None
        )
        return sum(
            decisions.log_likelihood(
                moves, self.initial(theta), self.densities(values, theta), actions, mode, q, self.policy, eta
            )
            for values, actions in self.runs
        )


def differences(function, point, step=1e-5):
    return [
        (function(point + each) - function(point - each)) / (2 * step) for each in step * np.eye(len(point))
    ]


def method_of(mode):
    return Method("robust", "observer") if mode == "observer" else Method(mode)


CASES = [
    (policy, mode)
    for policy in ("logit", "softmax", "epsilon-greedy")
    for mode in ("exact", "paper", "observer")
]


@pytest.mark.parametrize(("number", "case"), list(enumerate([*CASES, ("logit", "conventional")])))
def test_the_value_and_gradient_match_the_reference(number, case):
    (policy, mode), readings = case, ("by action", "gaussian", "symbols", "function")[number % 4]
    world = World(policy, readings, thin=number % 3 == 1)
    problem = world.problem()
    likelihood = TabularLikelihood.of(problem, world.data(problem), method_of(mode), 1)
    value, gradient = likelihood.with_gradient(POINT)
    expected = differences(lambda point: world.reference(point, mode), POINT)
    np.testing.assert_allclose(gradient(), expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose([value, likelihood.value(POINT)], world.reference(POINT, mode), rtol=1e-11)
    np.testing.assert_allclose(likelihood.scores(POINT)[0].sum(0), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("mode", ["exact", "observer", "conventional"])
def test_the_listed_engine_reads_emissions_by_action_alike(mode):
    world = World("logit", "by action")
    known, method = world.problem().at(dict(zip(NAMES, POINT, strict=True))), method_of(mode)
    result = fe.infer(known, world.data(known), method.likelihood, account=method.account)
    np.testing.assert_allclose(result.log_likelihood, world.reference(POINT, mode), rtol=1e-10)


def test_the_average_over_accounts_has_the_right_gradient():
    world = World("logit", "symbols")
    problem = world.problem().replace(expert={"discount": [0.4, lambda theta: theta["discount"]]})
    truth = dict(zip(NAMES, POINT, strict=True))
    data = fe.simulate(problem, 8, 2, candidate=truth, experimenters=["A", "B"])
    likelihood = TabularLikelihood.of(problem, data, Method("robust"), 1)
    value, gradient = likelihood.with_gradient(POINT)
    np.testing.assert_allclose(gradient(), differences(likelihood.value, POINT), rtol=1e-5, atol=1e-6)
    listed = objective(lambda _: problem.at(truth), data)
    np.testing.assert_allclose(value, -listed(POINT), rtol=1e-10)


def test_a_far_outlier_loses_no_state():
    """The first reading all but proves a state that cannot be left, and the rest disprove it."""

    def moves(theta):
        return np.array([[[1 - theta, theta], [0, 1]]])

    problem = fe.TabularProblem(moves, Gaussian([0, 50], 1), theta=stats.uniform(0, 1))
    values = np.array([50.0, 0, 0, 0, 1])
    densities = stats.norm.logpdf(values[:, None, None], [0, 50])

    def reference(point):
        return decisions.log_likelihood(moves(point[0]), [0.5, 0.5], densities, [0] * 4, "conventional")

    likelihood = TabularLikelihood.of(
        problem, fe.Data.from_arrays(problem, values), Method("conventional"), 1
    )
    value, gradient = likelihood.with_gradient(np.array([0.2]))
    np.testing.assert_allclose(gradient(), differences(reference, np.array([0.2])), rtol=1e-5)
    np.testing.assert_allclose([value, likelihood.value(np.array([0.2]))], reference([0.2]))
