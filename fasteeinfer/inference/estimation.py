"""Measurement parameters and flip noise that a problem leaves out, estimated before the search.

The readings alone give a first fit. Then a few rounds alternate between finding the models that explain the
readings best, and refitting to the hidden states that those models infer. Actions are taken as given.
"""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from fasteeinfer.data import Data
from fasteeinfer.engine.bank import Bank
from fasteeinfer.engine.family import family_of
from fasteeinfer.engine.space import Settings
from fasteeinfer.inference.lens import Lens
from fasteeinfer.inference.method import Method
from fasteeinfer.inference.scorer import Scorer
from fasteeinfer.inference.shortlist import Shortlist
from fasteeinfer.kernels.smoother import SMOOTH
from fasteeinfer.logspace import Floats, log_sum, shares
from fasteeinfer.progress import Tick, silent

FIRST_NOISE, LEAST_NOISE, MOST_NOISE = 0.1, 1e-4, 0.45
ROUNDS = 8
SETTLED = 0.02  # a round that gains less log-likelihood than this is the last
MOST_ROWS = 20_000
MOST_WORK = 1 << 27  # rows x hidden states that the rounds may read
LEAST_ROWS = 30


def estimate(problem: Any, data: Data, threads: int, tick: Tick = silent) -> tuple[Any, list[str]]:
    """The problem with everything filled in, and notes that say what was."""
    rows = min(MOST_ROWS, max(LEAST_ROWS, MOST_WORK // family_of(problem).n_states))
    some = _first_rows(data, rows)
    observation, noise = problem.observation.fit(data), None if problem.noise_levels else FIRST_NOISE
    refits = not problem.observation.complete and (some is data or len(some) == MOST_ROWS)
    trial = _Trials(problem, some, threads)
    shortlist, height = Shortlist(), -math.inf
    for done in range(ROUNDS if refits or noise else 0):
        tick(done / ROUNDS)
        settings, heights = shortlist.leaders(trial.scorer(observation, noise))
        if not log_sum(heights) > height + SETTLED:
            break
        height = log_sum(heights)
        if noise is not None:
            noise = trial.best_noise(observation, noise, settings, heights)
        if refits:
            lens = Lens(trial.scorer(observation, noise), settings, shares(heights)[0])
            observation = problem.observation.fit(some, lens.survey(SMOOTH)[:, 1, : len(problem.components)])
    tables = {} if problem.observation.complete else {"observation": observation.to_table()}
    if noise is not None:
        tables["network"] = {"noise": noise}
    return problem.replace(**tables), _notes(problem, observation, noise, refits, some, data)


class _Trials:
    """The problem at trial values of what it leaves out. All share one listing of the classes."""

    def __init__(self, problem: Any, data: Data, threads: int) -> None:
        self._problem, self._data, self._threads = copy(problem), data, threads
        vars(self._problem).pop("_family", None)

    def scorer(self, observation: Any, noise: float | None) -> Scorer:
        """Good until the next call."""
        self._problem.observation = observation
        if noise is not None:
            self._problem.noise_levels = (noise,)
        return Scorer(Bank(self._problem, self._threads), self._data, Method("conventional"))

    def best_noise(self, observation: Any, start: float, settings: Settings, heights: Floats) -> float:
        """For these models, whose log posteriors at `start` are `heights`."""
        log_prior = heights - self.scorer(observation, start).score(settings).log_likelihood

        def height(log_noise: float) -> float:
            scores = self.scorer(observation, math.exp(log_noise)).score(settings)
            return float(log_sum(scores.log_likelihood + log_prior)) + log_noise / 2  # half an imagined flip

        return float(f"{math.exp(_highest(height, math.log(LEAST_NOISE), math.log(MOST_NOISE))):.2g}")


def _highest(height: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import minimize_scalar

    with np.errstate(invalid="ignore"):  # impossible data are refused by the search, which names the row
        return float(minimize_scalar(lambda x: -height(x), bounds=(low, high), options={"xatol": 0.02}).x)


def _first_rows(data: Data, count: int) -> Data:
    if len(data) <= count:
        return data
    kept = data.select(np.flatnonzero(data.starts[:-1] < count))
    by_row = ("values", "actions", "chosen", "times", "depth", "labels", "lines")
    cut = {name: column[:count] for name in by_row if (column := getattr(kept, name)) is not None}
    return replace(kept, starts=np.minimum(kept.starts, count), **cut)


def _notes(
    problem: Any, observation: Any, noise: float | None, refits: bool, some: Data, data: Data
) -> list[str]:
    names = [name for name, values in problem.observation.values.items() if np.isnan(values).any()]
    parts = [f"{name} {_span(observation.values[name], observation, name)}" for name in names]
    parts += [] if noise is None else [f"flip noise {noise:g}"]
    notes = [
        f"Estimated from the data: {', '.join(parts)}. "
        "These values are shared by all candidates, and were fixed before the search."
    ]
    if names and not refits:
        notes.append("The network is too large to help: measurement parameters come from the readings alone.")
    if some is not data and (refits or noise):
        notes.append(f"Estimation ran the network over the first {len(some):,} rows only.")
    if observation.flat:
        notes.append(
            f"No sign of two levels in {', '.join(observation.flat)}: those readings were not split, and say "
            "nothing. To overrule this, give their `shift`."
        )
    return notes


def _span(values: Floats, observation: Any, name: str) -> str:
    fitted = observation.estimated[name]
    split = fitted & ~np.isin(observation.components, observation.flat)
    low, high = (f"{end(values[split if split.any() else fitted]):.3g}" for end in (np.min, np.max))
    return low if low == high else f"{low} to {high}"
