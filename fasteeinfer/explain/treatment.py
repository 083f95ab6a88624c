"""A treatment that needs only the readings, a short rule that stands for it, and what both are worth."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress, product
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import ArrayLike

from fasteeinfer.core import (
    HORIZONS,
    NO_POLICY,
    OPEN,
    Actions,
    Controller,
    Data,
    Goal,
    Model,
    Posterior,
    Readings,
    States,
    Tracker,
    blank_paths,
    by_row,
    check_condition,
    check_goal,
    schedule,
    settling,
    unmeasured,
    usual_gap,
)
from fasteeinfer.simulation.simulator import History
from fasteeinfer.utils import (
    Block,
    Bullets,
    Floats,
    InputError,
    Section,
    UnavailableError,
    as_list,
    as_text,
    generator,
    printable,
    require_memory,
    table,
    whole_number,
)

# Trajectories of models drawn from a posterior, side by side, and a controller fitted to them.

TRUTHS = 32  # models that are simulated
MEMORY = 0.6  # of a running mean of the readings
RANDOM_SHARES = 1.0, 0.1  # of the actions, in each round of fitting


class Episodes(NamedTuple):
    """Each array is [trajectory, step, ...], with the trajectories in the order of their models."""

    values: Floats  # the readings before each action; the first are blank, as in `simulate`
    scores: Floats  # [..., action]: what the judge, or else the chooser, made of each action
    rewards: Floats
    states: list[States]  # for each model


class EpisodeRunner:
    """The same models and starts, whoever chooses."""

    def __init__(
        self,
        result: Posterior,
        count: int,
        steps: int,
        goal: int,
        condition: str | None,
        allowed: np.ndarray,
        rng: Generator,
    ) -> None:
        """About `count` trajectories. Each draw has at least two, so that its value can be told from luck."""
        self.problem = problem = result.problem
        require_memory(64.0 * count * steps * problem.n_components, f"Simulating {count * steps:,} steps")
        draws = result.engine.draws(result, TRUTHS, rng)
        self.steps = steps
        self.goal = goal
        self.environments = [draw.environment(condition) for draw in draws]
        self.weights = np.array([draw.weight for draw in draws])
        self._sizes = np.maximum(2, (count * self.weights).round().astype(int))
        self.count = self._sizes.sum()
        self._experts: Any = [problem.expert_of(draw.settings.tolist()) for draw in draws]
        self._allowed = allowed
        self._schedule = schedule(problem, condition, steps, gap=usual_gap(result.data))
        self._settling = settling(problem, condition)
        self._seed: Any = rng.integers(2**63)

    def by_model(self, by_trajectory: np.ndarray) -> list[np.ndarray]:
        return np.split(by_trajectory, self._sizes.cumsum()[:-1])

    def run(self, choose: Tracker, judge: Tracker | None = None, plan: Actions | None = None) -> Episodes:
        """Each action is the condition's, or else that of the `plan` [trajectory, step], or else the allowed
        one that `choose` scores highest."""
        problem = self.problem
        actions = np.empty((self.count, self.steps), np.int32)
        scores = np.empty((*actions.shape, problem.n_actions))
        values = np.full((self.count, self.steps + 1, problem.n_components), np.nan)
        depth = None
        rng = generator(self._seed)
        models = [
            (model, blank_paths(model.settled(len(own), self._settling, rng), self.steps + 1), own)
            for model, own in zip(self.environments, self.by_model(actions), strict=True)
        ]
        for step, scheduled in enumerate(self._schedule):
            known = actions[:, step - 1] if step else None, Readings(values[:, step], depth)
            own = choose(*known)
            scores[:, step] = own if judge is None else judge(*known)
            best = np.where(self._allowed, own, -np.inf).argmax(1) if plan is None else plan[:, step]
            actions[:, step] = best if scheduled == OPEN else scheduled
            measured = []
            for model, path, taken in models:
                model.walk(path[:, step : step + 2], taken[:, step : step + 1], NO_POLICY, rng)
                measured.append(model.measure_after(taken[:, step], path[:, step + 1], rng))
            values[:, step + 1], depth, *_ = joined(problem, measured)
        worst = scores.min(2, keepdims=True)
        scores = np.where(self._allowed, scores, worst - np.ptp(scores[..., self._allowed]) - 1)
        pairs = zip(models, self._experts, strict=True)
        rewards = np.concatenate(
            [model.rewards(expert.goals[self.goal], path, taken) for (model, path, taken), expert in pairs]
        )
        return Episodes(values[:, :-1], scores, rewards, [path for _, path, _ in models])


def joined(problem: Model, parts: Sequence[Readings]) -> Readings:
    """End to end, and blank where the problem measures nothing."""
    values = np.concatenate([part.values for part in parts])
    values[:, unmeasured(problem)] = np.nan
    return Readings(values, None if parts[0].depth is None else np.full(len(values), parts[0].depth[0]))


class RegressionController(Controller):
    """A ridge regression of the look-ahead Q, in simulations from the posterior, on what could be seen."""

    def __init__(self, trials: EpisodeRunner, rng: Generator) -> None:
        self._problem = problem = trials.problem
        actions = problem.n_actions
        squares = np.eye(3 * problem.n_components + actions + 1)  # the ridge's penalty
        products = np.zeros((len(squares), actions))
        self._weights: np.ndarray = np.zeros_like(products)
        if problem.description.has_levels:
            values = by_row(trials.run(lambda *_: rng.random((trials.count, actions))).values)
            seen = np.ma.masked_invalid(self._transformed(values))
            self._mean = seen.mean(0).filled(0)
            self._sd = seen.std(0).filled(0) + 1e-12
        for share in RANDOM_SHARES:
            features, values = self._examples(trials, share, rng)
            squares += features.T @ features
            products += features.T @ (values - values.mean(1, keepdims=True))
            self._weights = np.linalg.solve(squares, products)

    def _examples(self, trials: EpisodeRunner, random_share: float, rng: Generator) -> tuple[Floats, Floats]:
        """Features and Q, each [case, ...], under the fit so far."""
        see = self._features(trials.count)
        seen = []

        def choose(actions: Actions | None, readings: Readings) -> Floats:
            seen.append(see(actions, readings))
            scores = seen[-1] @ self._weights
            return np.where(rng.random((len(scores), 1)) < random_share, rng.random(scores.shape), scores)

        pairs = zip(trials.environments, trials.run(choose).states, strict=True)
        values = [
            environment.action_values(by_row(path[:, :-1]))[trials.goal].T for environment, path in pairs
        ]
        return by_row(np.stack(seen, 1)), np.concatenate(values)

    def _transformed(self, values: Floats) -> Floats:
        return np.log(np.maximum(values, 1e-12)) if self._problem.description.log_scale else values

    def _features(self, count: int) -> Tracker:
        """The latest readings from -1 to 1, those before them, their running mean, and the last action."""
        recent = np.zeros((3, count, self._problem.n_components))
        actions = self._problem.n_actions

        def see(last: Actions | None, readings: Readings) -> Floats:
            if self._problem.description.has_levels:  # high or low beside those that were simulated
                heights = (self._transformed(readings.values) - self._mean) / self._sd
            else:
                heights = self._problem.log_odds(readings) / 2
            levels = np.nan_to_num(np.tanh(heights))
            recent[:] = levels, recent[0], MEMORY * recent[2] + (1 - MEMORY) * levels
            taken = np.eye(actions + 1)[np.full(count, actions) if last is None else last]
            return np.hstack([*recent, taken])

        return see

    def start(self, count: int) -> Tracker:
        see = self._features(count)
        return lambda actions, readings: see(actions, readings) @ self._weights


# The short rule, and the treatment.

MOST_LINES = 4  # of a rule, before its "otherwise"
# In each round of fitting: how much of the loss in the cases that a line leaves counts against it.
# Later lines can mend that loss, but never the loss in the cases that it covers.
LASTING = 0.5, 1.0, 0.75, 1.0
MARGINS = 0.7, 0.85, 1.0  # of a reward's threshold, at which to try treating
LEAST_GAIN = 0.02  # of what the best single action gives up
MOST_CASES = 8000
CUTS = np.arange(1, 16) / 16  # the quantiles that a question may ask about
PAIRED = 24  # clauses that are tried with a second one
MOST_STEPS, LAST_DISCOUNT = 100, 0.05  # by default, a simulation ends at whichever comes first
Z_90 = 1.645


class Clause(NamedTuple):
    column: int
    mark: float
    exact: bool  # whether it asks for that symbol, and not for a reading above the mark
    answer: bool

    def holds(self, values: Floats) -> np.ndarray:
        """A missing reading gives no."""
        readings = values[:, self.column]
        return (readings == self.mark if self.exact else readings > self.mark) == self.answer


@dataclass(frozen=True)
class DecisionRule(Controller):
    """A decision list: the first line whose clauses all hold gives the action. No question is asked twice."""

    problem: Model
    lines: tuple[tuple[tuple[Clause, ...], int], ...]
    otherwise: int

    @classmethod
    def fit(cls, problem: Model, values: Floats, scores: Floats, lasting: float = 0.75) -> Self:
        """Grown a line at a time, to collect the most of these values of Q [trajectory, step, action]."""
        every = -(-scores[..., 0].size // MOST_CASES)
        values, scores = (by_row(each.swapaxes(0, 1))[::every] for each in (values, scores))
        scores = scores - scores.max(1, keepdims=True)
        worthwhile = -LEAST_GAIN * scores.sum(0).max() + 1e-9
        clauses = _clauses(problem, values)
        lines: list[tuple[tuple[Clause, ...], int]] = []
        while clauses and len(lines) < MOST_LINES:
            holds = np.array([clause.holds(values) for clause in clauses], np.float32)
            if not (chosen := _best_line(holds, scores.astype(np.float32), worthwhile, lasting)):
                break
            covered = holds[chosen].all(0)
            lines.append((tuple(clauses[each] for each in chosen), int(scores[covered].sum(0).argmax())))
            clauses = [each for each in clauses if each[:2] not in [asked[:2] for asked in lines[-1][0]]]
            values = values[~covered]
            scores = scores[~covered]
        return cls(problem, tuple(lines), int(scores.sum(0).argmax()))

    def _actions(self, values: Floats) -> np.ndarray:
        actions = np.full(len(values), self.otherwise)
        for clauses, action in reversed(self.lines):
            actions[np.all([clause.holds(values) for clause in clauses], 0)] = action
        return actions

    def start(self, count: int) -> Tracker:
        return lambda _, readings: np.eye(self.problem.n_actions)[self._actions(readings.values)]

    def __call__(self, history: History) -> str:
        return self.problem.action_names[self._actions(history.values[-1:])[0]]

    def sentences(self) -> list[str]:
        names = self.problem.action_names
        told = [
            f"{'Else if' if place else 'If'} {' and '.join(map(self._words, clauses))}: {names[action]}."
            for place, (clauses, action) in enumerate(self.lines)
        ]
        return [*told, f"{'Otherwise' if told else 'Always'}: {names[self.otherwise]}."]

    def _words(self, clause: Clause) -> str:
        symbols = self.problem.symbols
        mark = symbols[int(clause.mark)] if symbols else f"above {clause.mark:g}"
        return f"{self.problem.components[clause.column]} {'is' if clause.answer else 'is not'} {mark}"

    def __repr__(self) -> str:
        return "\n".join(map(printable, self.sentences()))


def _clauses(problem: Model, values: Floats) -> list[Clause]:
    exact = bool(problem.symbols)
    clauses = []
    for column, readings in enumerate(values.T):
        if len(seen := readings[~np.isnan(readings)]):
            marks = (
                seen if exact else [float(f"{mark:.3g}") for mark in np.quantile(seen, CUTS, method="lower")]
            )
            clauses += [
                Clause(column, mark, exact, yes) for mark in np.unique(marks) for yes in (True, False)
            ]
    return clauses


def _best_line(holds: np.ndarray, scores: np.ndarray, worthwhile: float, lasting: float) -> list[int]:
    """Up to three of the clauses in `holds` [clause, case]. Each must add something worthwhile."""
    total = scores.sum(0)

    def extended(line: list[int]) -> tuple[float, list[int]]:
        inside = holds @ (scores * holds[line].prod(0)[:, None])
        outside = np.minimum(total - inside, 0)  # no score is above zero, but rounding can make it seem so
        gains = inside.max(1) + lasting * (outside.max(1) - total.max())
        return gains.max() - worthwhile * (len(line) + 1), [*line, gains.argmax()]

    # An action may need two clauses, neither of which gains anything by itself.
    contrasts = (holds @ (scores - scores.mean(0))).std(1) / np.sqrt(1 + holds.sum(1))
    single = extended([])
    pairs = sorted(extended([first]) for first in {*single[1], *np.argsort(-contrasts)[:PAIRED]})
    return max((0.0, []), single, pairs[-1], *(extended(line) for _, line in pairs[-3:]))[1]


@dataclass(eq=False)
class Treatment:
    """Call it with a `History`, as `simulate(account=...)` does, or use `choose` at the bench.

    Attributes:
        goal: the reward, the discount, and any actions that it may not use.
        steps: over how many the discounted reward was added up.
        values: policy, value, low, high, standard_error: for this policy, its short rule, doing nothing and
            the recorded choices. The true model's value lies between `low` and `high` with probability 0.9.
        rule: a few lines on the latest readings. `simulate` accepts it too.
        units: what the rule's numbers are, if not the readings as they stand in the table.
    """

    goal: str
    steps: int
    values: pd.DataFrame
    rule: DecisionRule
    units: str | None
    _controller: Controller
    _allowed: np.ndarray
    _last: Any = None  # the readings and actions of the last call of `choose`, and their tracker

    @property
    def value(self) -> float:
        return float(self.values.value[0])

    @property
    def given_up(self) -> float:
        """By following the short rule."""
        return self.value - float(self.values.value[1])

    def choose(
        self,
        readings: ArrayLike,
        actions: Iterable[str | int] = (),
        *,
        depth: ArrayLike | None = None,
        load: ArrayLike | None = None,
    ) -> str:
        """The next action, after readings [row, component] and the actions between those rows.

        If the data had each row's `depth` or `load`, give these rows' too.
        """
        problem = self.rule.problem
        values = np.array(readings, float, ndmin=2)
        taken = np.array([problem.action_index(action) for action in actions], np.int32)
        if values.shape != (len(taken) + 1, problem.n_components):
            raise InputError(
                f"give a row of {problem.n_components} readings for each step so far, "
                f"and one action fewer; there are readings of shape {values.shape} and {len(taken)} actions"
            )
        values = self._in_units(values, depth, load)
        done = len(taken)
        seen, before, track = self._last or ((), (), None)
        # A trajectory that grows by a row costs only that row.
        if not (
            track and np.array_equal(seen, values[:-1], equal_nan=True) and np.array_equal(before, taken[:-1])
        ):
            done = 0
            track = self._controller.start(1)
        self._last = None
        for row in range(done, len(values)):
            scores = track(taken[row - 1 : row] if row else None, Readings(values[row : row + 1]))
        self._last = values, taken, track
        return problem.action_names[np.where(self._allowed, scores[0], -np.inf).argmax()]

    def _in_units(self, values: Floats, depth: Any, load: Any) -> Floats:
        problem = self.rule.problem
        for name, given, needed in ("depth", depth, SHARES), ("load", load, ABUNDANCES):
            if (given is not None or self.units == needed) and np.shape(given) != (len(values),):
                raise InputError(f"give a `{name}` for each of the {len(values)} rows of readings")
        parts = ~np.isin(np.arange(problem.n_components), problem.inputs)
        if self.units == ABUNDANCES:
            totals = np.nansum(values[:, parts], 1) if depth is None else depth
            values[:, parts] *= (load / np.maximum(totals, 1e-300))[:, None]
        elif depth is not None:
            values[:, parts] *= (_stated_depth(problem) or 1) / np.array(depth)[:, None]
        return values

    def __call__(self, history: History) -> str:
        return self.choose(history.values, history.actions)

    def __repr__(self) -> str:
        return as_text([Section("", treatment_blocks(self))])


def treatment_blocks(found: Treatment) -> list[Block]:
    rows = (
        [row.policy, f"{row.value:.2f}", f"{row.low:.2f} to {row.high:.2f}"]
        for row in found.values.itertuples()
    )
    units = f", as {found.units}" if found.units else ""
    return [
        f"The discounted reward over {found.steps} steps ({found.goal}), from the readings alone:",
        table(["policy", "value", "90% interval"], rows),
        f"The short rule looks only at the latest readings{units}, and gives up {found.given_up:.2f}:",
        Bullets(found.rule.sentences()),
    ]


SHARES = "counts over their depth"
ABUNDANCES = "shares of the sample times its load"


def _stated_depth(problem: Model) -> float | None:
    return getattr(problem.observation, "depth", None)


def _units(problem: Model, data: Data) -> str | None:
    if problem.description.has_levels and data.load is not None:
        return ABUNDANCES
    if data.depth is None:
        return None
    return f"counts at a depth of {depth:g}" if (depth := _stated_depth(problem)) else SHARES


def treatment(
    result: Posterior,
    goal: Any,
    reward: Any,
    discount: Any,
    condition: Any,
    steps: Any,
    trajectories: int,
    seed: int,
    actions: Any,
) -> Treatment:
    """See `Result.policy`."""
    check_condition(result.problem, condition)
    count = whole_number(trajectories, 2, "trajectories")
    rng = generator(seed)
    result, goal = aimed(result, goal, reward, discount)
    allowed = _allowed(result, actions)
    exact = result.engine.controller(_discouraged(result, allowed), goal, condition, rng)
    result = result if exact else looking_ahead(result)
    problem = result.problem
    aim = _expert(result).goals[goal]
    if steps is None:
        steps = min(MOST_STEPS, math.ceil(math.log(LAST_DISCOUNT, max(aim.discount, LAST_DISCOUNT))))
    discounts = aim.discount ** np.arange(whole_number(steps, 1, "steps"))
    # Nothing is judged on what it was fitted to.
    training, trials = (EpisodeRunner(result, count, steps, goal, condition, allowed, rng) for _ in range(2))
    controller = exact or RegressionController(training, rng)
    rule = _short_rule(controller, training, discounts, [] if exact else _plain_rules(problem, aim, allowed))

    def worth(chooser: Controller, plan: Any = None) -> Value:
        return Value.of(trials.run(chooser.start(trials.count), plan=plan).rewards @ discounts, trials)

    policy = worth(controller)
    short = worth(rule)
    others = {}
    least = short.value - (3 * policy.standard_error if exact else 0)  # luck must not oust the filter
    for action in problem.description.idle_actions[:1]:
        nothing = DecisionRule(problem, (), action)
        idle = others["doing nothing"] = worth(nothing)
        least = max(least, idle.value)
        if short.value < idle.value:
            rule = nothing
            short = idle
    if policy.value < least:
        controller = rule
        policy = short
    if (plan := _replayed(result.data, condition, trials, rng)) is not None:
        others["the recorded choices, replayed"] = worth(rule, plan)
    found = {"this policy": policy, "the short rule": short, **others}
    values = pd.DataFrame(found.values(), pd.Index(found, name="policy")).reset_index()
    barred = ", ".join(compress(problem.action_names, ~allowed))
    name = aim.name.partition("; horizon")[0] + (f"; without {barred}" if barred else "")
    return Treatment(name, steps, values, rule, _units(problem, result.data), controller, allowed)


def _plain_rules(problem: Model, goal: Goal, allowed: np.ndarray) -> list[DecisionRule]:
    """A look-ahead weighs one dose, so it misses what takes a course: given always, or near a threshold."""
    idle = problem.description.idle_actions[:1]
    rules = []
    for action in np.setdiff1d(np.flatnonzero(allowed), idle).tolist():
        rules.append(DecisionRule(problem, (), action))
        for term, margin, otherwise in product(goal.reward, MARGINS, idle):
            if term.threshold is not None:
                above = bool(term.table[0] > term.table[1])
                mark = term.threshold + abs(term.threshold) * (margin - 1 if above else 1 - margin)
                clause = Clause(term.sources[0], mark, False, above)
                rules.append(DecisionRule(problem, (((clause,), action),), otherwise))
    return rules


def _short_rule(
    controller: Controller, trials: EpisodeRunner, discounts: Floats, rules: list[DecisionRule]
) -> DecisionRule:
    """The best of these and of some new ones. Each leads to other states, to which the next is fitted too."""
    count = trials.count
    returns = [trials.run(rule.start(count)).rewards.mean(0) @ discounts for rule in rules]
    runs = [trials.run(controller.start(count))]
    for lasting in LASTING:
        values = np.concatenate([run.values for run in runs])
        scores = np.concatenate([run.scores for run in runs])
        rules = [*rules, DecisionRule.fit(trials.problem, values, scores * discounts[:, None], lasting)]
        runs.append(trials.run(rules[-1].start(count), controller.start(count)))
        returns.append(runs[-1].rewards.mean(0) @ discounts)
    return rules[np.argmax(returns)]


def _allowed(result: Posterior, actions: Any) -> np.ndarray:
    """[action]. What was only ever scheduled, as a challenge is, is part of the design and no treatment."""
    problem = result.problem
    names = np.array(problem.action_names)
    idle = problem.description.idle_actions
    if actions is None:
        scheduled = {name for each in problem.conditions.values() for name in each.schedule.values()}
        scheduled -= set(names[result.data.actions[result.data.known_choices]])
        treatments = set(np.delete(names, idle))
        actions = [name for name in problem.action_names if name not in scheduled or treatments <= scheduled]
    chosen = [*map(problem.action_index, as_list(actions)), *idle[:1]]
    if not chosen:
        raise InputError("actions: name at least one that the policy may use")
    return np.isin(names, names[chosen])


def _discouraged(result: Posterior, allowed: np.ndarray) -> Posterior:
    """With the other actions costing more than they could ever earn, so that no plan counts on them."""
    problem = result.problem
    if allowed.all() or not problem.description.is_network:
        return result
    tables = problem.to_dict()["actions"]
    cost = max(table.get("cost", 0) for table in tables.values()) + 1
    cost += max(goal.reward_range / (1 - goal.discount) for goal in _expert(result).goals)
    barred = compress(problem.action_names, ~allowed)
    return _restated(result, actions={name: tables[name] | {"cost": cost} for name in barred})


def aimed(
    result: Posterior, goal: Any = None, reward: Any = None, discount: Any = None
) -> tuple[Posterior, int]:
    """With an expert who plans as well as possible, and the index of the goal: by default the likeliest."""
    problem = result.problem
    expert = problem.expert
    if problem.n_actions < 2:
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
        for row in result.rows("goals"):
            chances[row["goal"]] += row["probability"]
        horizons = len({each.horizon for each in expert.goals})  # they vary fastest
        goal = int(np.reshape(list(chances.values()), (-1, horizons)).sum(1).argmax())
    result = _restated(
        result, expert=changes | dict.fromkeys(("policy", "confidence", "tolerance", "horizon"))
    )
    check_goal(result.problem, goal or 0)
    return result, goal or 0


def looking_ahead(result: Posterior) -> Posterior:
    return _restated(result, expert={"horizon": max(HORIZONS)})


def _expert(result: Posterior) -> Any:
    return result.problem.expert_of(result.summary.by_posterior.settings[0])


def _restated(result: Posterior, **tables: Any) -> Posterior:
    """The same posterior, of a problem with other goals or costs."""
    problem = result.problem
    if problem.description.is_network:
        tables["network"] = {"dynamics": problem.kind}
    job = replace(result.job, problem=problem.replace(**tables))
    return replace(result, job=job, summarise=lambda: result.summary)


def _replayed(data: Data, condition: str | None, trials: EpisodeRunner, rng: Generator) -> Any:
    """[trajectory, step]: a recorded trajectory's actions, repeated as needed, whatever the readings say."""
    recorded = (data.actions >= 0) & data.followed() & data.recorded()
    series = [data.actions[rows][recorded[rows]] for rows in map(slice, data.firsts, data.starts[1:])]
    alike = [each for each, name in zip(series, data.conditions or (), strict=False) if name == condition]
    if not (series := [each for each in alike or series if len(each)]):
        return None
    return np.array(
        [np.resize(series[i], trials.steps) for i in rng.integers(len(series), size=trials.count)]
    )


class Value(NamedTuple):
    """The interval holds the spread among the models and the error of simulating, but not one run's luck."""

    value: float
    low: float
    high: float
    standard_error: float

    @classmethod
    def of(cls, returns: Floats, trials: EpisodeRunner) -> Self:
        weights = trials.weights
        groups = trials.by_model(returns)
        means, noise = np.array([(group.mean(), group.var(ddof=1) / len(group)) for group in groups]).T
        value = weights @ means
        error = weights**2 @ noise
        spread = max(weights @ (means - value) ** 2 - (weights * (1 - weights)) @ noise, 0.0)
        reach = Z_90 * math.sqrt(spread + error)
        return cls(value, value - reach, value + reach, math.sqrt(error))
