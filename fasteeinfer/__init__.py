"""Infer Boolean networks and hidden Markov models from measurements and from the experimenter's actions."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that `fasteeinfer --help` never waits for Numba or pandas.
_HOMES = {
    "Online": "online",
    "Result": "result",
    "Solution": "solution",
    "identifiability": "explain.identifiability",
    "infer": "facade",
    "infer_shard": "facade",
    "merge": "cluster.shards",
    "study_shard": "cluster.study",
    "load_result": "files.result_file",
    "load_solution": "solution",
    "solve": "solution",
    "simulate": "simulation.facade",
    "steps_needed": "studies.facade",
    "study": "studies.facade",
    "reproduce": "studies.reproduction",
    "ConvergenceWarning": "errors",
    "Data": "data",
    "read_data": "files.data_file",
    "ImpossibleDataError": "errors",
    "InputError": "errors",
    "Network": "boolean.network",
    "Problem": "boolean.problem",
    "TabularProblem": "tabular.problem",
    "TooLargeError": "errors",
    "load_network": "files.network_file",
    "load_problem": "files.problem_file",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
