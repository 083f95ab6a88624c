"""How far to trust a posterior: its limits, a predictive check, and the verdict that sums them up.

The check asks whether the data are more surprising than the leading models expect their own data to be.
If a model is right, each step's surprise less its expectation has mean 0 given the past. So their sum has
known moments, however the actions were chosen, and its tail gives a p-value. A model can pass that and still
forecast badly, so it also fails if it loses to a simple baseline by more than on its own simulations.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from statistics import median_low
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import gammaincc

from fasteeinfer.core import (
    DYNAMICS,
    LARGEST,
    LEVELS,
    SUBSTANTIAL,
    Data,
    Model,
    Posterior,
    Readings,
    StateEstimator,
    moments,
)
from fasteeinfer.core.immutable import immutable
from fasteeinfer.utils import (
    Floats,
    Indices,
    InputError,
    Mask,
    Strings,
    generator,
    log,
    printable,
    remembered,
    whole_number,
)

from .forecasts import Comparison, compare_with_baselines

if TYPE_CHECKING:
    import pandas as pd


BURN_IN = 3  # rows, for a filter that joins a trajectory part of the way through to find its state


def narrowed(result: Posterior, data: Data) -> Posterior:
    """The same posterior, to be set beside a part of its data."""
    if data is result.data:
        return result
    present = set(data.people)
    accounts = [row for row in result.rows("accounts") if row["experimenter"] in present]
    summary = replace(result.summary, tables=result.summary.tables | {"accounts": accounts})
    job = replace(result.job, data=data)
    return replace(result, job=job, summarise=lambda: summary, scores=None, whole=result.whole or result.data)


def spread_excerpt(result: Posterior) -> tuple[Posterior, Indices, Mask]:
    """With as many rows as the engine can explain quickly, from all over the data.

    Also returns where those rows were, and which of them are past the filter's burn-in.
    """
    data, rows = result.data.stretches(result.engine.affordable_rows(result))
    part = narrowed(result, data)
    firsts = data.starts[data.owners]
    joins = ~np.isin(rows[firsts], result.data.starts)
    if joins.any():
        part.job = replace(part.job, problem=result.problem.with_any_start())
    return part, rows, ~joins | (data.row_numbers - firsts >= BURN_IN)


ALIKE = 0.01  # candidates whose log-likelihoods differ by less are not told apart
NATURAL_ENDS = {"noise": (0, 0.5), "inertia": (0,), "substeps": (1,), "model": (0,)}  # of numeric kinds


def holds_nothing(result: Posterior) -> str | None:
    """If the data cannot move any unknown, a sentence that says so, and why."""
    if not result.problem.unknowns:
        return None
    scores = result.summary.by_likelihood.log_likelihood
    is_certain = result.search == "exhaustive" and not math.isnan(result.log_evidence)
    if is_certain and scores[0] - result.log_evidence > ALIKE:  # the greatest, against the prior's mean
        return None
    if not is_certain and len(scores) and np.ptp(scores) > ALIKE:
        return None
    if not (cause := _cause(result)) and not is_certain:
        return None
    return (
        "These data hold nothing about the unknowns, so the probabilities are only the prior: "
        f"{cause or 'every candidate explains them equally well'}."
    )


def _cause(result: Posterior) -> str | None:
    problem = result.problem
    data = result.data
    known = False if data.labels is None else data.labels >= 0
    telling = seen = known | ~np.isnan(data.values)
    if problem.by_component:
        telling = seen & (known | (problem.log_odds(Readings(data.values, data.depth)) != 0))
    later = np.roll(data.followed(), 1)
    later[data.firsts] = list(map(problem.steady, data.conditions or [None]))
    if not seen.any():
        cause = "there are no readings"
    elif not seen[later].any() and problem.by_component:
        cause = "no trajectory has a reading after its first row, so no step is seen"
    elif not telling.any():
        cause = "no component's readings show two levels"
    elif not np.delete(telling[later], problem.drivers, 1).any() and problem.drivers:
        cause = "only the drivers' readings show two levels"
    else:
        return None
    if problem.has_actions and (result.likelihood == "conventional" or not data.known_choices.any()):
        cause += ", and no choice of action is scored"
    return cause


def grid_ends(result: Posterior) -> Iterator[str]:
    """A sentence for each numeric unknown whose likelihood is highest at an end that could be extended."""
    for _, unknown, log_marginal, _ in result.listed:
        values = unknown.values
        if unknown.kind not in NATURAL_ENDS or not all(isinstance(value, Real) for value in values):
            continue
        if unknown.kind == "model" and (len(values) < 3 or values in ((-1, 0, 1), tuple(range(len(values))))):
            continue  # alternatives, signs, or candidates that are merely numbered
        chances = np.exp(log_marginal)
        likelihoods = chances / np.maximum(unknown.prior, 1e-300)
        best = likelihoods.argmax()
        value = values[best]
        is_end = value in (min(values), max(values)) and value not in NATURAL_ENDS[unknown.kind]
        if is_end and likelihoods[best] > SUBSTANTIAL * median_low(likelihoods):
            which, beyond = ("highest", "higher") if value == max(values) else ("lowest", "lower")
            yield (
                f"The posterior of {printable(unknown.name)} piles up at the end of its grid: {value:g}, the "
                f"{which} value, has probability {chances[best]:.2f}. The truth may lie beyond "
                f"it, so add {beyond} values."
            )


LEVEL = 0.01  # the usual rate of false alarms
FORECAST_MODELS = 64
FAULTS = {
    "dynamics": "The models predict {} worse than they expect to: a regulator or an action's effect may be "
    "missing or wrong, or the noise too low.",
    "levels": "The readings of {} are far from the levels that the hidden states should give: check the "
    "measurement parameters, and look for outliers.",
    "forecast": "Their forecasts lose to a baseline that they expect to beat ({}), so do not rely on them.",
    "actions": "The choices of {} are not those of the modelled expert: check the goal and the "
    "confidence, or leave them open under the robust likelihood.",
}


class _Test(NamedTuple):
    test: str
    subject: str
    excess: float
    sd: float
    p_value: float
    fails: bool


@immutable
class Check:
    """
    Attributes:
        fits: False if the data are more surprising than chance explains.
        p_value: the least in `tests`, times their number.
        verdict: the same in plain words.
        tests: test, subject, excess (the surprise in nats beyond that expected), sd, p_value, fails.
            A `forecast` test, in squared errors, is listed for each baseline that was not beaten.
    """

    fits: bool
    p_value: float
    verdict: str
    _tests: list[_Test]

    @cached_property
    def tests(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._tests, columns=_Test._fields).astype({"fails": bool})

    def __repr__(self) -> str:
        return self.verdict


def check(result: Posterior, level: float, seed: int) -> Check:
    """See `Result.check`."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, not {level!r}")
    comparisons = compare_with_baselines(result, whole_number(seed, 0, "seed"))
    found = check_rows(result, ~result.suspects.discounted, comparisons, level, seed)
    nothing = holds_nothing(result)
    return replace(found, verdict=nothing) if nothing and found.fits else found


def check_rows(
    result: Posterior, counted: Mask, comparisons: list[Comparison], level: float, seed: int
) -> Check:
    """Of the cells [row, column] that are `counted`."""
    estimator = forecaster(result)
    problem = result.problem
    counted = counted & result.data.sampled[:, None]  # other steps hold at most copies of drivers' readings
    sums: Any = {}
    if problem.can_draw(result.data):
        cells = counted if problem.by_component else counted.all(1, keepdims=True)
        totals = np.sum(estimator.forecast(generator(seed)), 2, where=cells)
        for test, part in (("dynamics", DYNAMICS), ("levels", LEVELS)):
            sums |= {(test, name): totals[:, part, column] for column, name in enumerate(subjects(problem))}
    for who, found in _actions(estimator, counted.any(1)).items():
        sums["actions", who or "the experimenter"] = found
    # Any other sum could not have come out differently.
    sums = {key: each for key, each in sums.items() if each[1] > 1e-12 or each[0] > 1e-6}
    count = len(sums) + len(comparisons)
    for baseline, ours, theirs, expected in comparisons:
        if ours > theirs:  # did the forecasts lose by more than the models expect?
            sums["forecast", baseline] = moments(ours - theirs, expected, 1 / len(expected), 0)
    tests = []
    for (test, subject), (excess, variance, third_moment) in sums.items():
        p_value = _tail(excess, variance, third_moment)
        tests.append(_Test(test, subject, excess, variance**0.5, p_value, p_value * count < level))
    p_value = min([1.0, *(test.p_value * count for test in tests)])
    text = _verdict(tests, p_value)
    if unbeaten := [f'"{each.baseline}"' for each in comparisons if each.ratio >= 1]:
        text += f" Forecasts of these trajectories do no better than {' or '.join(unbeaten)}."
    if ratios := [f'{each.ratio:.2f} times that of "{each.baseline}"' for each in comparisons]:
        text += f" The error of the forecasts is {' and '.join(ratios)}."
    return Check(not any(test.fails for test in tests), p_value, text, tests)


def forecaster(result: Posterior) -> StateEstimator:
    """Candidates that are each measured differently do not average, so then it is the best one alone."""
    return result.engine.state_estimator(result, most=FORECAST_MODELS if result.problem.by_component else 1)


def subjects(problem: Model) -> list[str]:
    """What is forecast: each component's reading, or else the whole row."""
    return list(problem.components) if problem.by_component else [", ".join(problem.components)]


def _actions(estimator: StateEstimator, counted: Any) -> dict[str | None, Floats]:
    """Summed moments for each expert who sees the state."""
    data = estimator.data
    scored = counted & data.known_choices & data.followed()
    owners = data.experimenter_of_row()
    found = {}
    for who, chances in estimator.action_forecasts().items():
        rows = np.flatnonzero(scored & (owners == who))
        weights = chances[rows + 1]
        each = np.minimum(-log(weights), LARGEST)
        found[who] = np.sum(moments(each[np.arange(len(rows)), data.actions[rows]], each, weights, 1), 1)
    return found


def _tail(excess: float, variance: float, third_moment: float) -> float:
    """Of the gamma distribution that has these moments about a mean of 0."""
    if variance <= 1e-12:
        return 0.0
    shape = 4 / max(third_moment / variance**1.5, 1e-3) ** 2
    return float(gammaincc(shape, max(shape + excess * (shape / variance) ** 0.5, 0.0)))


def _verdict(tests: list[_Test], p_value: float) -> str:
    p = "p < 1e-10" if p_value < 1e-10 else f"p = {p_value:.2g}"
    failed = [test for test in tests if test.fails]
    if not tests:
        return "Nothing could be checked: no reading was in doubt, or the emissions have no sampler."
    if not failed:
        return f"No sign of misfit: the data are no more surprising than the leading models expect ({p})."
    faults = [
        fault.format(printable(", ".join(names)))
        for test, fault in FAULTS.items()
        if (names := [each.subject for each in failed if each.test == test])
    ]
    return " ".join([f"No candidate fits: even the leading ones are surprised by the data ({p}).", *faults])


@dataclass(frozen=True)
class Verdict:
    """
    Attributes:
        fits: False if the data are more surprising than chance explains; None if that was not tested.
        p_value: of the predictive check.
        text: its outcome in plain words.
        rows_checked: all of them, or a sample from all over the data.
        alerts: whatever must be read before the probabilities.
        forecast_errors: the error of its forecasts of these data, as a multiple of each baseline's.
    """

    fits: bool | None
    p_value: float
    text: str
    rows_checked: int
    alerts: Strings
    forecast_errors: dict[str, float] = field(default_factory=dict)


@remembered
def verdict(result: Posterior) -> Verdict:
    """Made on first use, in a bounded time and with no search."""
    if nothing := holds_nothing(result):
        return Verdict(None, math.nan, nothing, 0, (nothing,))
    converged = result.diagnostics.get("converged", True)  # if not, the models that were drawn are to blame
    alerts = tuple(grid_ends(result)) if converged else ()
    try:
        part, rows, settled = spread_excerpt(result)
        counted = settled[:, None] & ~result.suspects.discounted[rows]
        comparisons = compare_with_baselines(result, 0)
        found = check_rows(part, counted, comparisons, LEVEL, 0)
    except InputError as error:  # too large, or a stored problem without its functions
        return Verdict(None, math.nan, f"The fit was not checked: {error}.", 0, alerts)
    text = found.verdict
    if not found._tests:
        return Verdict(None, math.nan, text, 0, alerts)
    if len(rows) < len(result.data):
        text += f" The check read {len(rows):,} of {len(result.data):,} steps, from all over the data."
    if converged and not found.fits:
        alerts = text, *alerts
    errors = {each.baseline: each.ratio for each in comparisons}
    return Verdict(found.fits, found.p_value, text, len(rows), alerts, errors)
