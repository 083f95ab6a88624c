"""The kinds of model and the engines, by the names that stored files give them; and the choice of engine.

Each is imported on first use, so that a small job loads only what it needs.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any, cast

from fasteeinfer.core.job import Request
from fasteeinfer.core.model import Model
from fasteeinfer.core.protocols import Engine, Search
from fasteeinfer.utils.errors import DeclinedError, InputError
from fasteeinfer.utils.progress import Tick
from fasteeinfer.utils.validation import one_of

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


def choose_engine(request: Request, declined: Mapping[str, InputError] = {}) -> Engine:
    """The first that is plainly best, or else the one that should be quickest."""
    able, refusals = [], list(declined.values())
    names = [name for name, (_, kinds) in ENGINES.items() if request.job.problem.kind in kinds]
    if request.engine is not None:
        one_of(request.engine, tuple(names), "engine")
    for engine in map(engine_named, names if request.engine is None else [request.engine]):
        if engine.name in declined:
            continue
        if (refusal := engine.refusal(request)) is not None:
            refusals.append(refusal)
        elif engine.is_plainly_best(request):
            return engine
        else:
            able.append(engine)
    if not able:
        raise refusals[0]
    if len(able) == 1:
        return able[0]
    costs = [engine.cost(replace(request, threads=1)) for engine in able]  # the same on every machine
    seconds = [max(cost.seconds, cost.yields_within) for cost in costs]
    return able[seconds.index(min(seconds))]


def plan_search(request: Request, engine: Engine | None, tick: Tick) -> Search[Any]:
    """By this engine or the chosen one; and by the next best if that declines."""
    declined: dict[str, InputError] = {}
    while True:
        engine = engine or choose_engine(request, declined)
        try:
            return engine.plan(request, tick)
        except DeclinedError as error:
            declined[engine.name], engine = error, None
