"""What to do next: for the goal, and to learn most."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fasteeinfer.core.data import Readings
from fasteeinfer.core.environment import NO_POLICY, Actions, blank_paths, by_row
from fasteeinfer.core.estimators import Outlook, StateEstimator
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.utils.errors import UnavailableError
from fasteeinfer.utils.formatting import printable, terminal_width
from fasteeinfer.utils.logspace import Floats, log, shares
from fasteeinfer.utils.resources import require_memory
from fasteeinfer.utils.validation import whole_number

NOTHING = 1e-4  # bits


@dataclass(frozen=True, eq=False, repr=False)
class Advice:
    """
    Attributes:
        best: the action with the highest expected Q; None if the problem has no goal. The first, of several.
        informative: the action expected to teach most about the unknowns; None if readings cannot be drawn.
        actions: action, value (the expected Q), best, information (in bits), standard_error.
        covered: the share of the posterior that the models behind this stand for.
    """

    best: str | None
    informative: str | None
    actions: pd.DataFrame
    covered: float

    def __repr__(self) -> str:
        table, lines = self.actions, []
        if self.best is not None:
            lines.append(f"Best for the goal: {' or '.join(table.action[table.best])}.")
        if self.informative is None:
            lines.append("What each action would teach is not known: the emissions have no sampler.")
        elif (most := table.information.max()) > NOTHING:
            lines.append(f"Expected to teach most: {self.informative} ({most:.2g} bits).")
        else:
            lines.append("No action is expected to teach anything more about the unknowns.")
        shown = table.drop(columns=["best"] if self.best else ["best", "value"])
        return "\n".join(
            [
                *map(printable, lines),
                shown.to_string(index=False, line_width=terminal_width(), float_format="{:.4f}".format),
            ]
        )


def next_action(result: Posterior, trajectory: int | str, horizon: int, samples: int, seed: int) -> Advice:
    """See `Result.next_action`."""
    problem, index = result.problem, result.data.trajectory_index(trajectory)
    horizon, samples = whole_number(horizon, 1, "horizon"), whole_number(samples, 2, "samples")
    if len(problem.action_names) < 2:
        raise UnavailableError(f"{problem.name} has no actions to choose among")
    estimator = result.engine.state_estimator(result)
    outlook = estimator.outlook(index)
    condition = result.data.conditions[index] if result.data.conditions else None
    gains = _gains(estimator, outlook, condition, horizon, samples, whole_number(seed, 0, "seed"))
    table = pd.DataFrame({"action": problem.action_names, "value": np.nan, "best": False})
    if problem.expert is not None:
        values, tie = outlook.action_values()
        table["value"], table["best"] = values, values >= values.max() - tie
    table["information"], table["standard_error"] = gains.mean(1), gains.std(1, ddof=1) / samples**0.5
    best = next(iter(table.action[table.best]), None)
    informative = None if np.isnan(gains).any() else problem.action_names[gains.mean(1).round(12).argmax()]
    return Advice(best, informative, table, estimator.covered)


def _gains(
    estimator: StateEstimator, outlook: Outlook, condition: str | None, horizon: int, samples: int, seed: int
) -> Floats:
    """[first action, sample]: the divergence in bits of each imagined future's posterior from today's.

    Later actions are random. A flip takes two steps to teach anything: one reading shows the state that it
    made, and the next shows what the rules make of that state.
    """
    shape = len(estimator.data.action_names), samples, horizon
    each = len(estimator.weights) + len(estimator.data.columns)
    require_memory(32.0 * np.prod(shape, dtype=float) * each, f"Imagining {samples:,} futures")
    if len(estimator.weights) == 1:
        return np.zeros(shape[:2])
    if not estimator.problem.can_draw(estimator.data):
        return np.full(shape[:2], np.nan)
    rng = np.random.default_rng(seed)
    actions = rng.integers(shape[0], size=(1, *shape[1:]), dtype=np.int32).repeat(shape[0], 0)
    actions[..., 0] = np.arange(shape[0])[:, None]
    readings = _futures(estimator, outlook, condition, actions, rng)
    scores = outlook.log_likelihoods(actions.reshape(-1, horizon), readings)
    after = shares(scores.reshape(*shape[:2], -1) + log(estimator.weights), -1)[0]
    return np.asarray((after * np.log2(np.maximum(after, 1e-300) / estimator.weights)).sum(-1))


def _futures(
    estimator: StateEstimator,
    outlook: Outlook,
    condition: str | None,
    actions: Actions,
    rng: np.random.Generator,
) -> Readings:
    """Readings after `actions` [first action, sample, step]. Every first action meets the same luck."""
    problem, (_, samples, horizon) = estimator.problem, actions.shape
    drawn = estimator.weights.cumsum()[:-1].searchsorted((np.arange(samples) + rng.random()) / samples)
    values, depth = np.empty((*actions.shape, len(problem.components))), None
    for model in np.unique(drawn).tolist():
        own = np.flatnonzero(drawn == model)
        environment = problem.environment(estimator.settings[model], condition)
        path = blank_paths(outlook.draw_states(model, len(own), rng), horizon + 1)
        luck = rng.bit_generator.state
        for first, plans in enumerate(actions):
            rng.bit_generator.state = luck
            environment.walk(path, plans[own], NO_POLICY, rng)
            found, depth, *_ = environment.measure_after(plans[own].ravel(), by_row(path[:, 1:]), rng)
            values[first, own] = found.reshape(len(own), horizon, -1)
    values[..., np.isin(problem.components, problem.data_settings.unmeasured)] = np.nan
    return Readings(
        values.reshape(actions.size, -1), None if depth is None else np.full(actions.size, depth[0])
    )
