"""Models, engines and results under the names and in the form that stored files give them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

from fasteeinfer.core import Engine, Job, Model, Posterior, Summary
from fasteeinfer.utils import as_tables, from_tables

# The kinds of model and the engines, by the names that stored files give them.
# Each is imported on first use, so that a small job loads only what it needs.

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
HELPERS = {"reduced": ("exact", "paths"), "continuous": ("exact",)}  # that those engines are made with


def _load(place: str) -> Any:
    module, name = place.split(":")
    return getattr(import_module(f"fasteeinfer.{module}"), name)


def model_named(kind: str) -> type[Model]:
    return _load(MODELS[kind])


@cache
def engine_named(name: str) -> Engine:
    return _load(ENGINES[name][0])(*map(engine_named, HELPERS.get(name, ())))


# Problems, jobs and posteriors as the plain tables that stored files hold.


def pack_problem(problem: Model) -> dict[str, Any]:
    return {"kind": problem.kind, "tables": problem.to_dict()}


def unpack_problem(packed: Mapping[str, Any]) -> Model:
    return model_named(packed["kind"]).from_dict(packed["tables"])


def pack_job(job: Job, engine: Engine) -> dict[str, Any]:
    return {**as_tables(job), "problem": pack_problem(job.problem), "engine": engine.name}


def unpack_job(packed: Mapping[str, Any]) -> tuple[Job, Engine]:
    tables = {**packed, "problem": unpack_problem(packed["problem"])}
    if "timings" not in packed:  # earlier files knew only the paper's
        tables["problem"] = tables["problem"].with_usual_timing()
    engine = engine_named(tables.pop("engine", "exact"))  # the only one that earlier files knew
    return from_tables(Job, tables), engine


def pack_posterior(result: Posterior) -> dict[str, Any]:
    measured = None if result.likelihood == "conventional" else result.measured_log_marginals
    summary = replace(result.summary, measured_log_marginals=measured)
    return {
        "job": pack_job(result.job, result.engine),
        "findings": as_tables(summary),
        "scores": result.scores,
    }


def unpack_posterior(packed: Mapping[str, Any]) -> Posterior:
    job, engine = unpack_job(packed["job"])
    summary = engine.upgraded(job, from_tables(Summary, packed["findings"]))
    return Posterior(job, engine, packed["search"], lambda: summary, packed["scores"])
