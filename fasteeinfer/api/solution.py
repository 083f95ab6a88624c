"""Algorithm 1's two stages: solve the expert's problem once, then score any data."""

from dataclasses import replace
from typing import Any

import numpy as np

from fasteeinfer.core import (
    Candidate,
    Expert,
    Job,
    Method,
    Model,
    Pinned,
    Request,
    check_condition,
    check_goal,
    guarded_posterior,
    log_policy,
    tie,
)
from fasteeinfer.engines.exact.cache import FULL_PRECISION, ModelCache
from fasteeinfer.engines.exact.online import OnlineFilter
from fasteeinfer.inference import exhaustive
from fasteeinfer.io import store
from fasteeinfer.utils import Filename, Floats, InputError, log_sum, meter, part_of, require_memory

from .data import Data
from .inference import SolvedProblem, infer
from .planner import plan_search, settled
from .registry import pack_problem, unpack_problem
from .result import Result


class Online(OnlineFilter):
    """Make one with `solve(problem).online()`, then call `update` at each step.

    At any moment it agrees with `infer` on the data so far. If the problem leaves its timing or drivers to
    the data, each score that is read is therefore a new inference.
    """

    @property
    def data(self) -> Data:
        """The data so far."""
        return Data.of(super().data)

    def _is_settled(self) -> bool:
        """Whether the running filters hold the model that `infer` would fit."""
        problem = self._problem
        is_literal = self._method.is_literal
        if problem.open_timings and not is_literal:
            return False
        return not problem.drivers or problem.adapted_to(self.data, is_literal)[0] is problem

    def result(self) -> Result:
        """The full result for the data so far."""
        # An account may be pinned for someone who has yet to act, which a new request would refuse.
        request = Request(Job(self._problem, self.data, Method("conventional")), self._cache.threads)
        request = request.with_job(replace(request.job, method=self._method))
        if not self._is_settled():
            return Result.of(plan_search(request, self._engine).run(request.threads))
        found = self.conclude()
        found.job = replace(found.job, assumptions=settled(request).job.assumptions)
        return Result.of(found)

    @property
    def log_likelihood(self) -> Floats:
        """One for each candidate, in candidate order."""
        return self.running_scores()[0] if self._is_settled() else self.result().log_likelihood

    @property
    def posterior(self) -> Floats:
        """One for each candidate, in candidate order; all 0 if the data are impossible."""
        if not self._is_settled():
            return self.result().posterior
        return guarded_posterior(self._problem, self._method, self.running_scores())


class Solution(SolvedProblem):
    """A problem with every candidate's decision problem solved. Make one with `solve`.

    A `candidate` is an index, each unknown's value in order or by name, or None for the truth. A `goal` is
    an index into `problem.expert.goals`, and a `condition` names a design whose holds the expert plans for.
    """

    def q(self, candidate: Candidate = None, goal: int = 0, condition: str | None = None) -> Floats:
        """Q[state, action], equation (23). A logit expert's is the soft Q."""
        return self._q(candidate, goal, condition, None)

    def _q(self, candidate: Candidate, goal: int, condition: str | None, confidence: float | None) -> Floats:
        cache = self._cache
        expert = cache.expert
        check_goal(self.problem, goal)
        check_condition(self.problem, condition)
        settings = np.array([self.problem.settings(candidate)], np.int32)
        is_usual = condition is None and expert.softness(confidence) == expert.softness()
        if (
            cache.known_q is not None
            and is_usual
            and (index := self.problem.space.classes_of(settings)[0]) >= 0
        ):
            return cache.known_q[index, goal].T.copy()
        return cache.q_tables(settings, cache.problem.holds(condition), confidence)[0, goal].T

    def values(self, candidate: Candidate = None, goal: int = 0, condition: str | None = None) -> Floats:
        """V[state], equation (22). A logit expert's is log sum exp(eta Q) / eta."""
        q = self.q(candidate, goal, condition)
        softness = self._expert_of(candidate).softness()
        return softness * log_sum(q / softness, 1) if softness else q.max(1)

    def _expert_of(self, candidate: Candidate) -> Expert:
        return self.problem.expert_of(self.problem.settings(candidate)) or self._cache.expert

    def best_actions(
        self, candidate: Candidate = None, goal: int = 0, condition: str | None = None
    ) -> np.ndarray:
        """[state, action]: True for every action that is tied for best."""
        q = self.q(candidate, goal, condition)
        return q.max(1, keepdims=True) - q <= tie(self._cache.expert.goals[goal])

    def policy(
        self,
        candidate: Candidate = None,
        goal: int = 0,
        condition: str | None = None,
        confidence: float | None = None,
    ) -> Floats:
        """p(action | state) as [state, action], equations (6) and (7)."""
        expert = self._expert_of(candidate)
        confidence = expert.confidence if confidence is None else confidence
        if confidence is None:
            raise InputError(f"{self.problem.name} leaves out the confidence, so `policy` needs one")
        expert.check_confidence(confidence)
        q = self._q(candidate, goal, condition, confidence)
        return np.exp(log_policy(q.T, expert.policy, expert.goals[goal], confidence)).T

    def infer(self, data: Data, likelihood: str | None = None, **options: Any) -> Result:
        """As `fasteeinfer.infer`, without solving again."""
        return infer(self, data, likelihood, **options)

    def online(self, likelihood: str | None = None, account: Pinned = None) -> Online:
        """An inference that takes one step at a time."""
        return Online(self.engine, self.problem, likelihood, account)

    def save(self, path: Filename) -> None:
        """Write the problem and every class's Q, for `load_solution`."""
        space = self.problem.space
        q = self._cache.known_q
        if q is None and self.problem.expert:
            q = self._cache.q_tables(space.classes)
        require_memory(0 if q is None else 4 * q.nbytes, "Saving Q")
        settings = space.settings_of(space.classes)
        store.write(path, "solution", {"problem": pack_problem(self.problem), "settings": settings, "q": q})

    def __repr__(self) -> str:
        classes = self.problem.space.size
        return f"<Solution of {self.problem!r}: {classes:,} classes of identical dynamics>"


def solve(problem: Model, *, threads: int | None = None, progress: bool | None = None) -> Solution:
    """Algorithm 1's offline step, for every candidate."""
    cache = ModelCache(problem, threads, keep=True)
    exhaustive.check_size(problem)
    size = problem.space.size
    accuracy = FULL_PRECISION if problem.expert else None
    with meter("Solving", progress) as tick:
        for batch in cache.batches(problem.space.classes):
            compiled = cache.built(batch)
            part = part_of(tick, batch.rows[0] / compiled.count, size / compiled.count)
            compiled.q = cache.solve(compiled, accuracy, part)
            held = compiled.q.nbytes + compiled.dynamics.program.nbytes
            require_memory(
                held * (size - batch.rows[-1] - 1) / compiled.count, f"Keeping {size:,} solved classes"
            )
    return Solution(cache)


def load_solution(path: Filename, *, threads: int | None = None) -> Solution:
    """A solution that `Solution.save` wrote."""
    content = store.read(path, "solution")
    try:
        cache = ModelCache(unpack_problem(content["problem"]), threads, keep=True)
        if content["q"] is not None:
            cache.known_q = content["q"][np.argsort(cache.problem.space.classes_of(content["settings"]))]
    except (KeyError, TypeError, IndexError) as error:
        raise InputError(f"{path}: this saved solution is damaged: {error!r}") from None
    return Solution(cache)
