"""A treatment that needs only the readings, a short rule that stands for it, and what both are worth."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from fasteeinfer.core.data import Data, Readings
from fasteeinfer.core.environment import Actions
from fasteeinfer.core.estimators import Controller, Tracker
from fasteeinfer.core.expert import HORIZONS
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.simulation.episodes import EpisodeRunner, RegressionController
from fasteeinfer.simulation.experimenters import History
from fasteeinfer.utils.errors import InputError, UnavailableError
from fasteeinfer.utils.formatting import printable, terminal_width
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.validation import one_of, whole_number

MOST_LINES, ROUNDS = 5, 3
LEAST_GAIN = 0.03  # of what the best single action gives up
MOST_CASES, CUTS = 8000, 15
PAIRED = 12  # questions that are tried with a second one below them


class Question(NamedTuple):
    column: int
    mark: float
    exact: bool  # whether it asks for that symbol, and not for a reading above the mark

    def asked_of(self, values: Floats) -> NDArray[np.bool_]:
        """A missing reading gives no."""
        return np.asarray(
            values[:, self.column] == self.mark if self.exact else values[:, self.column] > self.mark
        )


class Line(NamedTuple):
    answers: tuple[tuple[Question, bool], ...]
    action: int

    def covers(self, values: Floats) -> NDArray[np.bool_]:
        covered = np.ones(len(values), bool)
        for question, answer in self.answers:
            covered &= question.asked_of(values) == answer
        return covered


@dataclass(frozen=True, repr=False)
class DecisionRule:
    """The leaves of a decision tree: exactly one of its lines covers any readings."""

    problem: Model
    lines: tuple[Line, ...]

    @classmethod
    def fit(cls, problem: Model, values: Floats, scores: Floats) -> Self:
        """Grown a question at a time, to collect the most of these values of Q [trajectory, step, action]."""
        every = -(-scores[..., 0].size // MOST_CASES)
        values, scores = (
            each.swapaxes(0, 1).reshape(-1, each.shape[2])[::every] for each in (values, scores)
        )
        scores = scores - scores.max(1, keepdims=True)
        questions, lines = _questions(problem, values), [Line((), int(scores.sum(0).argmax()))]
        answers = np.array([question.asked_of(values) for question in questions], np.float32)
        worthwhile = -LEAST_GAIN * scores.sum(0).max() + 1e-9
        while questions and len(lines) < MOST_LINES:
            deep = len(lines) + 1 < MOST_LINES
            splits = [_best_split(answers, scores * line.covers(values)[:, None], deep) for line in lines]
            place = max(range(len(lines)), key=splits.__getitem__)
            if splits[place][0] < worthwhile:
                break
            parts = (
                Line((*lines[place].answers, (questions[splits[place][1]], a)), 0) for a in (True, False)
            )
            lines[place : place + 1] = (
                p._replace(action=int((p.covers(values) @ scores).argmax())) for p in parts
            )
        return cls(problem, tuple(_merged(lines)))

    def scores(self, actions: Actions | None, readings: Readings) -> Floats:
        """1 for its action, as a `Tracker`."""
        scores = np.zeros((len(readings.values), len(self.problem.action_names)))
        for line in self.lines:
            scores[line.covers(readings.values), line.action] = 1
        return scores

    def __call__(self, history: History) -> str:
        return self.problem.action_names[int(self.scores(None, Readings(history.values[-1:])).argmax())]

    def sentences(self) -> list[str]:
        """The action that takes the most lines is given once, for whatever the others leave."""
        names, actions = self.problem.action_names, [line.action for line in self.lines]
        usual = max(reversed(actions), key=actions.count)
        told = [
            f"If {' and '.join(self._words(*answer) for answer in line.answers)}: {names[line.action]}."
            for line in self.lines
            if line.action != usual
        ]
        return [*told, f"{'Otherwise' if told else 'Always'}: {names[usual]}."]

    def _words(self, question: Question, answer: bool) -> str:
        symbols, verb = self.problem.symbols, "is" if answer else "is not"
        mark = symbols[int(question.mark)] if symbols else f"above {question.mark:g}"
        return f"{self.problem.components[question.column]} {verb} {mark}"

    def __repr__(self) -> str:
        return "\n".join(map(printable, self.sentences()))


def short_rule(controller: Controller, trials: EpisodeRunner, discount: float) -> DecisionRule:
    """A rule leads to other states than the policy does, so it is refitted to those. The best one is kept."""
    discounts = discount ** np.arange(trials.steps)
    runs = [trials.run(controller.start(trials.count))]
    rules = []
    for _ in range(ROUNDS):
        values = np.concatenate([run.values for run in runs])
        scores = np.concatenate([run.scores for run in runs])
        rules.append(DecisionRule.fit(trials.problem, values, scores * discounts[:, None]))
        runs.append(trials.run(rules[-1].scores, controller.start(trials.count)))
    return rules[int(np.argmax([run.rewards.mean(0) @ discounts for run in runs[1:]]))]


def _questions(problem: Model, values: Floats) -> list[Question]:
    questions = []
    for column, readings in enumerate(values.T):
        if len(seen := readings[~np.isnan(readings)]):
            marks = (
                seen
                if problem.symbols
                else np.quantile(seen, np.arange(1, CUTS + 1) / (CUTS + 1), method="lower")
            )
            rounded = sorted({mark if problem.symbols else float(f"{mark:.3g}") for mark in np.unique(marks)})
            questions += [Question(column, mark, bool(problem.symbols)) for mark in rounded]
    return questions


def _gains(answers: NDArray[np.float32], scores: Floats) -> Floats:
    """[question]: from acting on its answer. Cases that are not in question have scores of 0."""
    yes, total = answers @ scores.astype(np.float32), scores.sum(0)
    return np.asarray(yes.max(1) + (total - yes).max(1) - total.max())


def _best_split(answers: NDArray[np.float32], scores: Floats, deep: bool) -> tuple[float, int]:
    """Its gain, and the question. If `deep`, it is judged with the next, since an action may need two."""
    gains = _gains(answers, scores)
    if deep:
        shares = answers @ (scores != 0).any(1).astype(np.float32)
        contrasts = (answers @ (scores - scores.mean(0)).astype(np.float32)).std(1) / np.sqrt(1 + shares)
        for question in {int(gains.argmax()), *np.argsort(-contrasts)[:PAIRED].tolist()}:
            sides = answers[question, :, None], 1 - answers[question, :, None]
            both = gains[question] + max(_gains(answers, scores * side).max() for side in sides)
            gains[question] = max(gains[question], both / 2)
    return float(gains.max()), int(gains.argmax())


def _merged(lines: list[Line]) -> list[Line]:
    """Without the questions whose two answers lead to one action."""
    for place, (first, second) in enumerate(pairwise(lines)):
        if first.action == second.action and first.answers[:-1] == second.answers[:-1]:
            return _merged([*lines[:place], Line(first.answers[:-1], first.action), *lines[place + 2 :]])
    return lines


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
    result, goal = aimed(result, goal, reward, discount)
    if (controller := result.engine.controller(result, goal, condition, rng)) is None:
        result = looking_ahead(result)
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


def aimed(result: Posterior, goal: int | None, reward: Any, discount: float | None) -> tuple[Posterior, int]:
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


def looking_ahead(result: Posterior) -> Posterior:
    return _with_expert(result, {"horizon": max(HORIZONS)})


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
