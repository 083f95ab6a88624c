"""The kinds of model and the engines, by the names that stored files give them.

Each is imported on first use, so that a small job loads only what it needs.
"""

from functools import cache
from importlib import import_module
from typing import Any, cast

from fasteeinfer.core.model import Model
from fasteeinfer.core.protocols import Engine

MODELS = {
    "boolean": "api.problem:BooleanProblem",
    "graded": "api.graded_problem:GradedProblem",
    "tabular": "models.tabular.problem:TabularProblem",
}
ENGINES = {  # each with the kinds of model that it is offered
    "exact": ("engines.exact.engine:ExactEngine", ("boolean", "tabular")),
    "reduced": ("engines.reduced.engine:ReducedEngine", ("boolean",)),
    "paths": ("engines.paths.engine:PathEngine", ("boolean",)),
    "graded": ("engines.graded.engine:GradedEngine", ("graded",)),
    "continuous": ("engines.continuous.engine:ContinuousEngine", ("tabular",)),
}


def _load(place: str) -> Any:
    module, name = place.split(":")
    return getattr(import_module(f"fasteeinfer.{module}"), name)


def model_named(kind: str) -> type[Model]:
    return cast(type[Model], _load(MODELS[kind]))


@cache
def engine_named(name: str) -> Engine:
    return cast(Engine, _load(ENGINES[name][0])())
