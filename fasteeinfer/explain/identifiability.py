"""Before any data: what can never be told apart, and which unknowns an expert's actions can reveal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fasteeinfer.core.expert import Expert, tie
from fasteeinfer.core.model import Model
from fasteeinfer.core.protocols import Engine
from fasteeinfer.core.space import Settings, Space, Unknown, every_setting
from fasteeinfer.utils.errors import TooLargeError
from fasteeinfer.utils.formatting import printable, terminal_width, value_text
from fasteeinfer.utils.logspace import Floats, generator
from fasteeinfer.utils.progress import Tick, silent

MOST_CANDIDATES = 10**6  # candidates, and settings of one rule
MOST_WORK = 1 << 24  # solved models x hidden states
SAMPLES = 10, 200  # the least and most settings of the other unknowns
Q_AT_ONCE = 1 << 22  # models x hidden states
DIFFERENT = 1e-7  # signatures further apart than this
SHOWN, SPELT = 12, 4  # groups of twins, and members of each


@dataclass(frozen=True, eq=False, repr=False)
class Identifiability:
    """
    Attributes:
        unknowns: for each, among `settings` of the other unknowns, in how many its value `changes_dynamics`
            and `changes_policy`, and the latter's `policy_share`. With no expert those two are NaN.
        twins: `unknowns` that act together, and a list of their `values` that all give the same dynamics.
        classes: the number of classes of identical dynamics; None if the problem is too large to count them.
        sampled: whether the settings were drawn from the prior, and not listed.
    """

    unknowns: pd.DataFrame
    twins: pd.DataFrame
    classes: int | None
    sampled: bool
    _problem: Model

    @property
    def candidates(self) -> pd.DataFrame:
        """Each candidate's values, in candidate order, and its `class`; -1 if the prior rules it out."""
        problem = self._problem
        if problem.n_candidates > MOST_CANDIDATES:
            raise TooLargeError(
                f"{problem.name} has over {MOST_CANDIDATES:,} candidates, too many to list: see `twins`"
            )
        settings = every_setting(problem.shape)
        columns = {u.name: pd.Series(u.values).array[settings[:, i]] for i, u in enumerate(problem.unknowns)}
        return pd.DataFrame(columns | {"class": self._problem.space.classes_of(settings)})

    def __repr__(self) -> str:
        problem = self._problem
        lines = []
        if self.classes is None:
            lines.append("There are too many candidates to count their classes of identical dynamics.")
        else:
            counts = (f"{n:,}" if n < 10**12 else f"{n:.3g}" for n in (problem.n_candidates, self.classes))
            lines.append("{} candidates have {} distinct dynamics.".format(*counts))
        if len(self.twins):
            lines.append("No data can tell these values apart:")
        for names, values in self.twins.head(SHOWN).itertuples(index=False):
            spelt = [" ".join(map(value_text, option)) for option in values[:SPELT]]
            if len(values) > SPELT:
                spelt.append(f"and {len(values) - SPELT:,} more")
            lines.append(f"  {', '.join(names)}: {' | '.join(spelt)}")
        if len(self.twins) > SHOWN:
            lines.append(f"  and {len(self.twins) - SHOWN:,} more groups")
        if self.unknowns.empty:
            return "\n".join(lines)
        how = ", in a sample from the prior" if self.sampled else ""
        lines += ["", f"How often each unknown matters, over the settings of the others{how}:"]
        shown = pd.DataFrame({"unknown": self.unknowns.unknown.map(printable)})
        for column, title in (("changes_dynamics", "to the dynamics"), ("changes_policy", "to the policy")):
            if self.unknowns[column].notna().all():
                shown[title] = [
                    f"{n:,} of {of:,}" for n, of in self.unknowns[[column, "settings"]].to_numpy()
                ]
        return "\n".join([*map(printable, lines), shown.to_string(line_width=terminal_width(), index=False)])


def assess(
    problem: Model, engine: Engine, threads: int | None, seed: int = 0, tick: Tick = silent
) -> Identifiability:
    """See `fasteeinfer.identifiability`."""
    shape = problem.shape
    countable = problem.n_candidates <= MOST_CANDIDATES or problem.small_space is not None
    affordable = MOST_WORK // max(problem.n_states, 64)
    policies = partial(_policies, problem, engine, threads, tick)
    samples = int(np.clip(affordable // max(sum(shape), 1), *SAMPLES))
    sampled = problem.n_candidates > MOST_CANDIDATES or problem.space.size > max(
        affordable, samples * sum(shape)
    )
    if sampled:
        varied = _sampled(problem, samples, generator(seed), policies)
    else:
        varied = _listed(problem.space, shape, policies)
    rows = [
        _counts(unknown, each, problem.expert) for unknown, each in zip(problem.unknowns, varied, strict=True)
    ]
    columns = [
        "unknown",
        "source",
        "target",
        "settings",
        "changes_dynamics",
        "changes_policy",
        "policy_share",
    ]
    twins = pd.DataFrame(_twins(problem) if countable else [], columns=["unknowns", "values"])
    classes = problem.space.size if countable else None
    return Identifiability(pd.DataFrame(rows, columns=columns), twins, classes, sampled, problem)


def _counts(unknown: Unknown, signatures: Floats, expert: Expert | None) -> tuple[Any, ...]:
    """From signatures [dynamics or policy, value, others' setting], NaN where the prior rules one out."""
    signatures = signatures[..., ~np.isnan(signatures[0]).all(0)]
    dynamics, policy = (np.nanmax(signatures, 1) - np.nanmin(signatures, 1) > DIFFERENT).sum(1).tolist()
    policy = np.nan if expert is None else policy
    count = signatures.shape[2]
    return unknown.name, unknown.source, unknown.target, count, dynamics, policy, policy / count


def _listed(space: Space, shape: tuple[int, ...], policies: Callable[[Settings], Floats]) -> list[Floats]:
    classes = np.arange(space.size)
    by_class = np.array([classes, policies(space.settings_of(classes))])
    grid = space.per_candidate(by_class).reshape(2, *shape)
    return [np.moveaxis(grid, 1 + axis, 1).reshape(2, size, -1) for axis, size in enumerate(shape)]


def _sampled(
    problem: Model, samples: int, rng: np.random.Generator, policies: Callable[[Settings], Floats]
) -> list[Floats]:
    moves = np.array(
        [(i, v) for i, unknown in enumerate(problem.unknowns) for v in range(len(unknown.values))]
    )
    around = problem.draw_settings(samples, rng).repeat(len(moves), 0)
    around.reshape(samples, len(moves), -1)[:, np.arange(len(moves)), moves[:, 0]] = moves[:, 1]
    labels = problem.behaviours(around)
    _, firsts, classes = np.unique(labels, axis=0, return_index=True, return_inverse=True)
    signatures = np.array([classes, policies(around[firsts])[classes]])
    signatures[:, problem.log_prior(around) == -np.inf] = np.nan
    by_move = signatures.reshape(2, samples, -1).transpose(0, 2, 1)
    return [by_move[:, moves[:, 0] == axis] for axis in range(len(problem.unknowns))]


def _policies(problem: Model, engine: Engine, threads: int | None, tick: Tick, settings: Settings) -> Floats:
    """A number for each candidate's policy: a random projection, so that no policy need be kept."""
    expert = problem.expert
    size = max(1, Q_AT_ONCE // max(problem.n_states, 256))
    if expert is None:
        return np.zeros(len(settings))
    ties = np.array([tie(goal) for goal in expert.goals])[:, None, None]
    signatures = []
    planner = engine.planner(problem, threads)
    for first in range(0, len(settings), size):
        tick(first / len(settings))
        gaps = planner.action_values(settings[first : first + size])
        gaps -= gaps.max(2, keepdims=True)
        policies = gaps >= -ties if expert.policy == "epsilon-greedy" else gaps * (1e-6 / ties)
        signatures.append(
            np.einsum("cgas,gas->c", policies, np.random.default_rng(0).normal(size=gaps.shape[1:]))
        )
    return np.concatenate(signatures)


def _twins(problem: Model) -> list[tuple[Any, Any]]:
    rows = []
    for factor in problem.space.factors:
        unknowns = [problem.unknowns[index] for index in factor.unknowns]
        for index in np.flatnonzero(np.bincount(factor.class_of) > 1):
            options = factor.options[factor.members(int(index))].tolist()
            values = [tuple(u.values[i] for u, i in zip(unknowns, option, strict=True)) for option in options]
            rows.append((tuple(unknown.name for unknown in unknowns), values))
    return rows
