"""What a study varies: the experiments that it simulates, and the ways in which it analyses each."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from fasteeinfer.core.job import Method
from fasteeinfer.core.model import Model
from fasteeinfer.simulation.simulator import Design
from fasteeinfer.utils.errors import InputError, TooLargeError
from fasteeinfer.utils.validation import as_list, suggestion

StudyAxes = dict[str, list[tuple[Any, Any]]]  # key -> its values, each after its label in the table
DESIGN_KEYS = tuple(field.name for field in fields(Design) if field.name != "steps")
SIMULATED_KEYS = (*DESIGN_KEYS, "truth", "problem", "fix")
ASSUMED_KEYS = ("account", "problem", "fix")
BASELINES = {"constrained": "paper", "supervised": "conventional"}  # and the likelihood that each builds on
TABLES = ("network.", "actions.", "conditions.", "expert.", "observation.", "data.")
MOST_SETTINGS = 10_000


@dataclass(frozen=True, eq=False)
class Analysis:
    """One way to infer from a run's data."""

    labels: dict[str, Any]
    problem: Model
    method: Method
    account: Any  # that was pinned


@dataclass(frozen=True, eq=False)
class Setting:
    """One experiment. All of its analyses see the same runs."""

    labels: dict[str, Any]
    problem: Model
    design: Design
    truth: tuple[int, ...] | None  # None draws one for each run
    analyses: list[Analysis]


def axes_of(given: Mapping[str, Any] | None, keys: tuple[str, ...], what: str) -> StudyAxes:
    """Each key has a list of values, a table of values by label, or one value."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"`{what}` maps keys to lists of values, as in {{'observation.sd': [10, 30]}}")
    axes: StudyAxes = {}
    for key, values in (given or {}).items():
        if key not in keys and not str(key).startswith(TABLES):
            raise InputError(
                f"cannot {what} {key!r}{suggestion(str(key), keys)}: the keys are {', '.join(keys)}, "
                "and a problem's own, such as observation.sd"
            )
        if isinstance(values, Mapping):
            axes[key] = list(values.items())
        else:
            axes[key] = [(_label(value), value) for value in as_list(values)]
        labels = [label for label, _ in axes[key]]
        if not labels or len(set(labels)) < len(labels):
            raise InputError(
                f"{what} {key}: give one or more values that differ, or a table of them by label"
            )
    return axes


def _label(value: Any) -> Any:
    if value is None:
        return "left out"
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int | float | str):
        return value
    return getattr(value, "name", None) or getattr(value, "__name__", None) or str(value)


def _combinations(axes: StudyAxes) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Labels, and values."""
    for pairs in itertools.product(*axes.values()):
        labels, values = ({key: pair[side] for key, pair in zip(axes, pairs, strict=True)} for side in (0, 1))
        yield labels, values


def _edited(problem: Model, changes: Mapping[str, Any]) -> Any:
    problem = changes.get("problem", problem)
    if not isinstance(problem, Model):
        raise InputError(f"{problem!r} is not a problem: make one with `load_problem`")
    for key, value in changes.items():
        if "." in key:
            table, name, *inner = key.split(".", 2)
            if inner:  # such as actions.dose.cost
                entries = problem.to_dict().get(table, {}).get(name)
                if not isinstance(entries, Mapping):
                    raise InputError(f"{key}: {problem.name} has no table {table}.{name}")
                value = {k: v for k, v in {**entries, inner[0]: value}.items() if v is not None}
            problem = problem.replace(**{table: {name: value}})
    return problem.fix(changes["fix"]) if changes.get("fix") else problem


def _analyses(problem: Model, likelihoods: list[str | None], assume: StudyAxes) -> Iterator[Analysis]:
    for labels, changes in _combinations(assume):
        assumed = _edited(problem, changes)
        named = {f"assumed {key}": label for key, label in labels.items()}
        for likelihood in likelihoods:
            pinned = changes.get("account") if likelihood in (None, "robust") else None
            method = Method.of(assumed, BASELINES.get(likelihood or "", likelihood), pinned)
            yield Analysis(named | {"likelihood": likelihood or method.likelihood}, assumed, method, pinned)


def lay_out(
    problem: Model,
    steps: int,
    likelihoods: list[str | None],
    fixed: Mapping[str, Any],
    vary: StudyAxes,
    assume: StudyAxes,
) -> list[Setting]:
    """Every combination, the last key varying fastest."""
    if (count := math.prod(map(len, (*vary.values(), *assume.values())))) > MOST_SETTINGS:
        raise TooLargeError(f"this study has {count:,} settings, and the limit is {MOST_SETTINGS:,}")
    if "account" in assume and not {None, "robust"} & set(likelihoods):
        raise InputError("an account can be assumed only under the robust likelihood")
    for key in fixed:
        if key not in (*DESIGN_KEYS, "truth"):
            raise InputError(f"a study has no option {key!r}{suggestion(key, (*DESIGN_KEYS, 'truth'))}")
        if key in vary:
            raise InputError(f"{key} is both given and varied: leave out one of the two")
    settings = []
    for labels, varied in _combinations(vary):
        changes = {**fixed, **varied}
        simulated = _edited(problem, varied)
        design = Design(steps, **{key: value for key, value in changes.items() if key in DESIGN_KEYS})
        candidate = changes.get("truth")
        if candidate is None and simulated.description.has_levels:  # an edge with no weight is absent
            signs = np.sign(simulated.edges.stated[simulated.edges.places])
            candidate = signs.astype(int).tolist() if signs.any() else "prior"
        truth = None if isinstance(candidate, str) and candidate == "prior" else simulated.settings(candidate)
        settings.append(
            Setting(labels, simulated, design, truth, list(_analyses(simulated, likelihoods, assume)))
        )
    return settings
