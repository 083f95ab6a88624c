"""The posterior over a network's timing."""

from collections import defaultdict

import numpy as np

from fasteeinfer.core.posterior import Posterior, Rows
from fasteeinfer.utils.logspace import Floats, shares

KEYS = "inertia", "substeps"


def timing_rows(result: Posterior) -> Rows:
    """The likeliest first. A model with no timing has none."""
    problem = result.problem
    if not problem.timings:
        return []
    axes = [axis for axis, unknown in enumerate(problem.unknowns) if unknown.kind in KEYS]
    left_out = result.summary.tables.get("timing")
    stated = _stated_chances(result, axes)
    chances: dict[tuple[float, ...], float] = defaultdict(float)
    for row in left_out or [{"probability": 1.0}]:
        for timing, chance in zip(problem.timings, stated.tolist(), strict=True):
            pair = tuple(row.get(key, value) for key, value in zip(KEYS, timing, strict=True))
            chances[pair] += row["probability"] * chance
    return [
        {"inertia": float(inertia), "substeps": int(substeps), "probability": chance}
        for (inertia, substeps), chance in sorted(chances.items(), key=lambda item: -item[1])
    ]


def _stated_chances(result: Posterior, axes: list[int]) -> Floats:
    """Of each of `problem.timings`, whose unknowns are the last."""
    problem = result.problem
    summary = result.summary
    if len(axes) < 2:
        return np.exp(summary.log_marginals[axes[0]]) if axes else np.ones(1)
    if result.scores is not None:
        log_posterior = (
            np.nan_to_num(result.scores[0], nan=-np.inf, neginf=-np.inf) + problem.space.log_prior()
        )
        return np.asarray(shares(log_posterior)[0].reshape(-1, len(problem.timings)).sum(0))
    settings = summary.draws.get("settings")
    weights = None
    if settings is None:
        settings = summary.by_posterior.settings
        weights = shares(summary.by_posterior.log_posterior)[0]
    pairs = np.ravel_multi_index(
        tuple(settings[:, axes].T), [len(problem.unknowns[axis].values) for axis in axes]
    )
    counts = np.bincount(pairs, weights, len(problem.timings))
    return np.asarray(counts / counts.sum())
