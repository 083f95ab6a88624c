"""A predictive check: are the data more surprising than the leading models expect their own data to be?

If a model is right, each step's surprise less its expectation has mean 0 given the past. So their sum has
known moments, however the actions were chosen, and its tail gives a p-value. A model can pass that and still
forecast badly, so it also fails if it loses to a simple baseline by more than on its own simulations.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincc

from fasteeinfer.core.estimators import StateEstimator
from fasteeinfer.core.forecast import DYNAMICS, LARGEST, LEVELS, moments
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain.forecasts import Comparison, compare_with_baselines
from fasteeinfer.explain.limits import holds_nothing
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.formatting import printable
from fasteeinfer.utils.logspace import Floats, log
from fasteeinfer.utils.validation import whole_number

if TYPE_CHECKING:
    import pandas as pd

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


@dataclass(frozen=True, eq=False, repr=False)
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

    @property
    def tested(self) -> bool:
        return bool(self._tests)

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
    result: Posterior, counted: NDArray[np.bool_], comparisons: list[Comparison], level: float, seed: int
) -> Check:
    """Of the cells [row, column] that are `counted`."""
    estimator = forecaster(result)
    problem = result.problem
    if result.data.lines is not None:  # a step with no sample holds at most copies of its drivers' readings
        counted = counted & (result.data.lines > 0)[:, None]
    sums: dict[tuple[str, str], Floats] = {}
    if problem.can_draw(result.data):
        cells = counted if problem.by_component else counted.all(axis=1, keepdims=True)
        totals = np.sum(estimator.forecast(np.random.default_rng(seed)), 2, where=cells)
        for test, part in (("dynamics", DYNAMICS), ("levels", LEVELS)):
            sums |= {(test, name): totals[:, part, column] for column, name in enumerate(subjects(problem))}
    for who, found in _actions(estimator, np.asarray(counted.any(axis=1))).items():
        sums["actions", who or "the experimenter"] = found
    # Any other sum could not have come out differently.
    sums = {key: each for key, each in sums.items() if each[1] > 1e-12 or each[0] > 1e-6}
    losses = {
        ("forecast", each.baseline): _loss_moments(each) for each in comparisons if each.ours > each.theirs
    }
    count = len(sums) + len(comparisons)
    tests = []
    for (test, subject), (excess, variance, third_moment) in (sums | losses).items():
        p_value = _tail(excess, variance, third_moment)
        tests.append(_Test(test, subject, excess, variance**0.5, p_value, p_value * count < level))
    p_value = min([1.0, *(test.p_value * count for test in tests)])
    verdict = " ".join([_verdict(tests, p_value), *_forecast_verdict(comparisons)])
    return Check(not any(test.fails for test in tests), p_value, verdict, tests)


def _loss_moments(comparison: Comparison) -> Floats:
    """By how much more the forecasts lost to a baseline than the models expect, and its moments."""
    expected = comparison.expected
    return np.array(
        moments(np.array(comparison.ours - comparison.theirs), expected, np.array(1 / len(expected)), 0)
    )


def _forecast_verdict(comparisons: list[Comparison]) -> Iterator[str]:
    ratios = [
        f'{(each.ours / each.theirs) ** 0.5:.2f} times that of "{each.baseline}"' for each in comparisons
    ]
    if unbeaten := [f'"{each.baseline}"' for each in comparisons if each.ours >= each.theirs]:
        yield f"Forecasts of these trajectories do no better than {' or '.join(unbeaten)}."
    if ratios:
        yield f"The error of the forecasts is {' and '.join(ratios)}."


def forecaster(result: Posterior) -> StateEstimator:
    """Candidates that are each measured differently do not average, so then it is the best one alone."""
    return result.engine.state_estimator(result, most=FORECAST_MODELS if result.problem.by_component else 1)


def subjects(problem: Model) -> list[str]:
    """What is forecast: each component's reading, or else the whole row."""
    return list(problem.components) if problem.by_component else [", ".join(problem.components)]


def _actions(estimator: StateEstimator, counted: NDArray[np.bool_]) -> dict[str | None, Floats]:
    """Summed moments for each expert who sees the state."""
    data = estimator.data
    scored = counted & data.chosen & (data.actions >= 0) & data.followed()
    owners = data.experimenter_of_row()
    found = {}
    for who, chances in estimator.action_forecasts().items():
        rows = np.flatnonzero(scored & (owners == who))
        each = np.minimum(-log(chances[rows + 1]), LARGEST)
        found[who] = np.sum(
            moments(each[np.arange(len(rows)), data.actions[rows]], each, chances[rows + 1], 1), 1
        )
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
