"""`cross_validate`: forecasts of trajectories that were left out of the fit, beside simple baselines."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from fasteeinfer.core import Data, Model, require_model, time_numbers, with_columns_of
from fasteeinfer.explain import forecasts
from fasteeinfer.explain.forecasts import BASELINES, TAILS
from fasteeinfer.explain.tables import unconverged
from fasteeinfer.utils import (
    ConvergenceWarning,
    Floats,
    Indices,
    InputError,
    Mask,
    frame_text,
    generator,
    whole_number,
)

from .inference import infer


class CrossValidation(pd.DataFrame):
    """The table of `Result.forecast`, with each row's `fold`, whether it was `scored`, and the baselines.

    `no_change` repeats the last reading that was shown, and `mean_course` is the mean of the other folds at
    that time. Where nothing was shown, they are the same.

    Attributes:
        scores: forecast, error, coverage. The error is the root mean square over the scored readings. Where
            levels are logarithms, it is that of the median in log10 units, and zeros are not scored. The
            coverage is that of the 90% intervals, which a baseline takes from its errors in the other folds.
    """

    _metadata = ["scores"]  # noqa: RUF012
    scores: pd.DataFrame

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n\n{frame_text(self.scores, '{:.3g}')}"


def cross_validate(
    problem: Model, data: Data, folds: int = 5, given: int | None = 1, *, seed: int = 0, **options: Any
) -> CrossValidation:
    """Leaves out each fold of the trajectories in turn, infers from the rest, and forecasts it.

    Args:
        folds: how many; with fewer trajectories than that, each is left out alone.
        given: as in `Result.forecast`. A trajectory with one time is shown no readings.
        seed: for the folds, the searches and the forecasts.
        options: for `infer`.
    """
    require_model(problem).description.require_network()
    problem.check_data(data)
    data = data.as_recorded()
    count = len(data.trajectories)
    if count < 2:
        raise InputError(f"{data.source}: cross-validation leaves out whole trajectories, so it needs two")
    if options.get("checkpoint") is not None:
        raise InputError("cross-validation runs a search for each fold, so it takes no checkpoint")
    fold_of = generator(seed).permutation(count) % whole_number(folds, 2, "folds")
    owners = data.owners
    numbers = time_numbers(data)
    is_snapshot = numbers[data.starts[1:] - 1] == 1
    is_later = is_snapshot[owners] | (numbers > (1 if given is None else whole_number(given, 0, "given")))
    scored = forecasts.modelled_cells(problem, data) & is_later[:, None] & ~np.isnan(data.values)
    if not scored.any():
        raise InputError(f"{data.source}: with given = {given}, no reading is left to forecast")

    found = np.zeros((4, *data.values.shape))
    log_scale = False
    warning = None
    for fold in np.unique(fold_of):
        result = infer(problem, data.select(np.flatnonzero(fold_of != fold)), seed=seed, **options)
        log_scale |= result.problem.description.log_scale
        warning = warning or unconverged(result)
        for kind, shown in ((is_snapshot, 0), (~is_snapshot, given)):
            if (left_out := kind & (fold_of == fold)).any():
                part = with_columns_of(result.problem, data.select(np.flatnonzero(left_out)))
                found[:, left_out[owners], : len(part.columns)] = forecasts.summaries(
                    result, part, shown, seed
                )
    if warning:
        warnings.warn(warning, ConvergenceWarning, stacklevel=2)
    table = _scored_table(problem, data, found, given, fold_of[owners], scored, log_scale)
    table.attrs = {"log_scale": log_scale, "warning": warning}
    return table


def _scored_table(
    problem: Model,
    data: Data,
    found: Floats,
    given: int | None,
    folds: Indices,
    scored: Mask,
    log_scale: bool,
) -> CrossValidation:
    depths = forecasts.depths(data)
    values = data.values / depths
    ours = found[int(log_scale)] / depths
    if log_scale:  # a zero stands for half of the least reading
        scored &= values > 0
        floor = values.min(where=scored, initial=np.inf) / 2
        values = np.log10(np.maximum(values, floor))
        ours = np.log10(np.maximum(ours, floor))
    course = forecasts.mean_course(data, values[..., None], folds)[..., 0]
    unchanged = forecasts.no_change(data, values[..., None], given)[..., 0]
    baselines = np.where(np.isnan(unchanged), course, unchanged), course
    scored &= ~np.isnan(course)  # a component that only one fold measures has no baseline

    held = (found[2] <= data.values) & (data.values <= found[3])
    scores = [("fasteeinfer", _root_mean_square((values - ours)[scored]), held[scored].mean())]
    cells = forecasts.listed_cells(problem, data)
    table = CrossValidation(forecasts.forecast_table(problem, data, found))
    table["fold"] = folds[cells.nonzero()[0]]
    table["scored"] = scored[cells]
    for name, baseline in zip(BASELINES, baselines, strict=True):
        errors = np.where(scored, values - baseline, np.nan)
        scores.append((name, _root_mean_square(errors[scored]), _held(errors, folds)[scored].mean()))
        table[name.replace(" ", "_")] = (depths * (10**baseline if log_scale else baseline))[cells]
    table.scores = pd.DataFrame(scores, columns=["forecast", "error", "coverage"])
    return table


def _root_mean_square(errors: Floats) -> float:
    return np.sqrt(np.mean(errors**2))


def _held(errors: Floats, folds: Indices) -> Mask:
    """Whether each of the errors [row, component] is within the middle 90% of the other folds'."""
    held = np.zeros(errors.shape, bool)
    for fold in np.unique(folds):
        own = folds == fold
        low, high = pd.DataFrame(errors[~own]).quantile(TAILS).to_numpy()
        held[own] = (low <= errors[own]) & (errors[own] <= high)
    return held
