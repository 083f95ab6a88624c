"""A problem together with an engine that has already solved its candidates."""

from fasteeinfer.api.registry import engine_named
from fasteeinfer.core.model import Model, require_model
from fasteeinfer.core.protocols import Engine
from fasteeinfer.engines.exact.cache import ModelCache
from fasteeinfer.engines.exact.engine import ExactEngine


class SolvedProblem:
    """What `infer`, `simulate` and the rest need of a `Solution`."""

    def __init__(self, cache: ModelCache) -> None:
        self._cache = cache
        self.problem = cache.problem
        self.threads = cache.threads
        self.engine = ExactEngine(cache)


def unwrapped(problem: Model | SolvedProblem) -> tuple[Model, Engine]:
    """The problem itself, and the engine that solves its expert's decision problem."""
    if isinstance(problem, SolvedProblem):
        return problem.problem, problem.engine
    return require_model(problem), engine_named("exact")
