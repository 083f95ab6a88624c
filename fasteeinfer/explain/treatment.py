"""A treatment that needs only the readings, and what it is worth by simulation."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fasteeinfer.core.data import Data, Readings
from fasteeinfer.core.environment import Actions
from fasteeinfer.core.estimators import Controller, Tracker
from fasteeinfer.core.lookahead import HORIZONS
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain.decision_rule import DecisionRule, short_rule
from fasteeinfer.simulation.episodes import EpisodeRunner
from fasteeinfer.simulation.experimenters import History
from fasteeinfer.simulation.regression import RegressionController
from fasteeinfer.utils.errors import InputError, UnavailableError
from fasteeinfer.utils.formatting import printable, terminal_width
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.validation import one_of, whole_number

TRUTHS = 32  # models that are simulated
MOST_STEPS, LAST_DISCOUNT = 100, 0.05  # by default, a simulation ends at whichever comes first
POLICY, RULE = "this policy", "the short rule"
Z_90 = 1.645


@dataclass(eq=False, repr=False)
class Treatment:
    """Call it with a `History`, as `simulate(account=...)` does, or use `choose` at the bench.

    Attributes:
        goal: the reward and the discount.
        steps: over how many the discounted reward was added up.
        values: policy, value, low, high, standard_error: for this policy, its short rule, doing nothing and
            the recorded choices. The true model's value lies between `low` and `high` with probability 0.9.
        rule: a few lines on the latest readings. `simulate` accepts it too.
    """

    goal: str
    steps: int
    values: pd.DataFrame
    rule: DecisionRule
    _problem: Model
    _controller: Controller
    _last: tuple[Floats, Actions, Tracker] | None = field(default=None, init=False)

    @property
    def value(self) -> float:
        return float(self.values.value[0])

    @property
    def given_up(self) -> float:
        """By following the short rule."""
        return self.value - float(self.values.value[1])

    def choose(self, readings: ArrayLike, actions: Iterable[str | int] = ()) -> str:
        """The next action, after readings [row, component] and the actions between those rows."""
        values, names = np.array(readings, float, ndmin=2), self._problem.action_names
        taken = np.array([self._problem.action_index(action) for action in actions], np.int32)
        if values.shape != (len(taken) + 1, len(self._problem.components)):
            raise InputError(
                f"give a row of {len(self._problem.components)} readings for each step so far, "
                f"and one action fewer; there are readings of shape {values.shape} and {len(taken)} actions"
            )
        done, track = 0, None
        if self._last is not None:  # a trajectory that grows by a row costs only that row
            seen, before, tracker = self._last
            if np.array_equal(seen, values[:-1], equal_nan=True) and np.array_equal(before, taken[:-1]):
                done, track = len(seen), tracker
        track, self._last = track or self._controller.start(1), None
        for row in range(done, len(values)):
            scores = track(taken[row - 1 : row] if row else None, Readings(values[row : row + 1]))
        self._last = values, taken, track
        return names[int(scores[0].argmax())]

    def __call__(self, history: History) -> str:
        return self.choose(history.values, history.actions)

    def __repr__(self) -> str:
        table = self.values.drop(columns="standard_error").to_string(
            index=False, line_width=terminal_width(), float_format="{:.2f}".format
        )
        goal = printable(f"Discounted reward over {self.steps} steps ({self.goal}), with 90% intervals:")
        return f"{goal}\n{table}\n\nThe short rule, which gives up {self.given_up:.2f}:\n{self.rule!r}"


def treatment(
    result: Posterior,
    goal: int | None,
    reward: Any,
    discount: float | None,
    condition: str | None,
    steps: int | None,
    trajectories: int,
    seed: int,
) -> Treatment:
    """See `Result.policy`."""
    if condition is not None:
        one_of(condition, tuple(result.problem.conditions), "condition")
    count = whole_number(trajectories, 2, "trajectories")
    rng = np.random.default_rng(whole_number(seed, 0, "seed"))
    result, goal = _aimed(result, goal, reward, discount)
    if (controller := result.engine.controller(result, goal, condition, rng)) is None:
        result = _with_expert(result, {"horizon": max(HORIZONS)})
    problem = result.problem
    expert = problem.expert_of(result.summary.by_posterior.settings[0].tolist())
    assert expert is not None
    aim = expert.goals[goal]
    if steps is None:
        steps = min(
            MOST_STEPS, math.ceil(math.log(LAST_DISCOUNT) / math.log(max(aim.discount, LAST_DISCOUNT)))
        )
    steps = whole_number(steps, 1, "steps")

    def episodic() -> EpisodeRunner:
        draws = result.engine.draws(result, TRUTHS, rng)
        return EpisodeRunner(problem, draws, count, steps, goal, condition, int(rng.integers(2**63)))

    training, trials = episodic(), episodic()  # so that nothing is judged on what it was fitted to
    controller = controller or RegressionController(training, rng)
    rule, discounts = short_rule(controller, training, aim.discount), aim.discount ** np.arange(steps)
    plans = {"the recorded choices, replayed": _replayed(result.data, condition, trials, rng)}
    if idle := problem.description.idle_actions:
        plans = {"doing nothing": np.full((1, steps), idle[0]), **plans}
    rewards = {
        POLICY: trials.run(controller.start(trials.count)).rewards,
        RULE: trials.run(rule.scores).rewards,
    }
    rewards |= {name: trials.follow(plan) for name, plan in plans.items() if plan is not None}
    rows = [(name, *_value(each @ discounts, trials)) for name, each in rewards.items()]
    values = pd.DataFrame(rows, columns=["policy", "value", "low", "high", "standard_error"])
    return Treatment(aim.name, steps, values, rule, problem, controller)


def _aimed(result: Posterior, goal: int | None, reward: Any, discount: float | None) -> tuple[Posterior, int]:
    """With an expert who plans as well as possible, and the index of the goal: by default the likeliest."""
    problem, expert = result.problem, result.problem.expert
    if len(problem.action_names) < 2:
        raise UnavailableError(
            f"{problem.name} has no actions to choose among: see `screen` for lasting holds"
        )
    if expert is None and reward is None:
        raise InputError(f"{problem.name} has no [expert] table, so give the `reward` that the policy is for")
    changes = {
        name: value for name, value in (("reward", reward), ("discount", discount)) if value is not None
    }
    if goal is None and expert is not None and not changes:
        chances = dict.fromkeys((each.name for each in expert.goals), 0.0)
        for row in result.summary.tables.get("goals", ()):
            chances[row["goal"]] += row["probability"]
        horizons = len({each.horizon for each in expert.goals})  # they vary fastest
        goal = int(np.reshape(list(chances.values()), (-1, horizons)).sum(1).argmax())
    result = _with_expert(result, changes | dict.fromkeys(("policy", "confidence", "tolerance", "horizon")))
    assert result.problem.expert is not None
    if whole_number(goal or 0, 0, "goal") >= (goals := len(result.problem.expert.goals)):
        raise InputError(f"{problem.name}: goals run from 0 to {goals - 1}, not {goal}")
    return result, goal or 0


def _with_expert(result: Posterior, changes: Mapping[str, Any]) -> Posterior:
    job, summary = replace(result.job, problem=result.problem.replace(expert=changes)), result.summary
    return Posterior(job, result.engine, result.search, lambda: summary, result.scores, result.threads)


def _replayed(
    data: Data, condition: str | None, trials: EpisodeRunner, rng: np.random.Generator
) -> Actions | None:
    """[trajectory, step]: a recorded trajectory's actions, repeated as needed, whatever the readings say."""
    recorded = (data.actions >= 0) & data.followed() & data.recorded()
    series = [data.actions[rows][recorded[rows]] for rows in map(slice, data.starts[:-1], data.starts[1:])]
    alike = [each for each, name in zip(series, data.conditions or (), strict=False) if name == condition]
    if not (series := [each for each in alike or series if len(each)]):
        return None
    return np.array(
        [np.resize(series[i], trials.steps) for i in rng.integers(len(series), size=trials.count)]
    )


def _value(returns: Floats, trials: EpisodeRunner) -> tuple[float, float, float, float]:
    """The interval holds the spread among the models and the error of simulating, but not one run's luck."""
    groups, weights = np.split(returns, trials.sizes.cumsum()[:-1]), trials.weights
    means, noise = np.array([(group.mean(), group.var(ddof=1) / len(group)) for group in groups]).T
    value, error = weights @ means, weights**2 @ noise
    spread = max(weights @ (means - value) ** 2 - (weights * (1 - weights)) @ noise, 0.0)
    reach = Z_90 * math.sqrt(spread + error)
    return value, value - reach, value + reach, math.sqrt(error)
