"""Algorithm 1's two stages: solve the expert's problem once, then score any data."""

import os
from collections.abc import Iterator
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from fasteeinfer.data import Data
from fasteeinfer.engine.bank import FULL_PRECISION, Bank
from fasteeinfer.engine.planning import action_probabilities, tie
from fasteeinfer.errors import InputError
from fasteeinfer.facade import infer
from fasteeinfer.files import store
from fasteeinfer.files.inputs import pack_problem, unpack_problem
from fasteeinfer.inference.method import Pinned, one_of
from fasteeinfer.logspace import Floats
from fasteeinfer.progress import meter, part_of
from fasteeinfer.resources import require_memory, thread_count
from fasteeinfer.result import Result
from fasteeinfer.search import exhaustive

if TYPE_CHECKING:
    from fasteeinfer.online import Online


class Solution:
    """A problem with every candidate's decision problem solved. Make one with `solve`.

    A `candidate` is an index, each unknown's value in order or by name, or None for the truth. A `goal` is
    an index into `problem.expert.goals`, and a `condition` names a design whose holds the expert plans for.
    """

    def __init__(self, bank: Bank) -> None:
        self.problem, self._bank = bank.problem, bank

    def bank(self, threads: int | None = None) -> Bank:
        """The solved models, for the engine."""
        bank = copy(self._bank)
        bank.threads = self._bank.threads if threads is None else thread_count(threads)
        return bank

    def q(self, candidate: Any = None, goal: int = 0, condition: str | None = None) -> Floats:
        """Q[state, action], equation (23)."""
        bank, goals = self._bank, self._expert().goals
        if not isinstance(goal, int | np.integer) or not 0 <= goal < len(goals):
            raise InputError(f"{self.problem.name}: goals run from 0 to {len(goals) - 1}, not {goal!r}")
        if condition is not None:
            one_of(condition, tuple(self.problem.conditions), "condition")
        settings = np.array([self.problem.settings(candidate)], np.int32)
        if (
            bank.known_q is not None
            and condition is None
            and (index := bank.family.space.classes_of(settings)[0]) >= 0
        ):
            return bank.known_q[index, goal].T.copy()
        return bank.q_tables(settings, bank.family.holds(condition))[0, goal].T

    def values(self, candidate: Any = None, goal: int = 0, condition: str | None = None) -> Floats:
        """V[state], equation (22)."""
        return np.asarray(self.q(candidate, goal, condition).max(1))

    def best_actions(self, candidate: Any = None, goal: int = 0, condition: str | None = None) -> np.ndarray:
        """[state, action]: True for every action that is tied for best."""
        q = self.q(candidate, goal, condition)
        return np.asarray(q.max(1, keepdims=True) - q <= tie(self._expert().goals[goal]))

    def policy(
        self,
        candidate: Any = None,
        goal: int = 0,
        condition: str | None = None,
        confidence: float | None = None,
    ) -> Floats:
        """p(action | state) as [state, action], equations (6) and (7)."""
        expert = self._expert()
        confidence = expert.confidence if confidence is None else confidence
        if confidence is None:
            raise InputError(f"{self.problem.name} leaves out the confidence, so `policy` needs one")
        largest = 1 if expert.policy == "epsilon-greedy" else np.finfo(float).max
        if not isinstance(confidence, int | float | np.number) or not 0 <= confidence <= largest:
            raise InputError(f"a confidence of {confidence!r} is out of range for the {expert.policy} policy")
        return action_probabilities(
            self.q(candidate, goal, condition).T, expert, expert.goals[goal], confidence
        ).T

    def infer(self, data: Data, likelihood: str | None = None, **options: Any) -> Result:
        """As `fasteeinfer.infer`, without solving again."""
        return infer(self, data, likelihood, **options)

    def online(self, likelihood: str | None = None, account: Pinned = None) -> "Online":
        """An inference that takes one step at a time."""
        from fasteeinfer.online import Online

        return Online(self.bank(), likelihood, account)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the problem and every class's Q, for `load_solution`."""
        space, self_q = self._bank.family.space, self._bank.known_q
        q = self._bank.q_tables(range(space.size)) if self_q is None and self.problem.expert else self_q
        require_memory(0 if q is None else 4 * q.nbytes, "Saving Q")
        settings = space.settings(space.choices(np.arange(space.size)))
        store.write(path, "solution", {"problem": pack_problem(self.problem), "settings": settings, "q": q})

    def _expert(self) -> Any:
        if self.problem.expert is None:
            raise InputError(f"{self.problem.name} has no [expert] table, so there is no decision problem")
        return self.problem.expert

    def __repr__(self) -> str:
        return (
            f"<Solution of {self.problem!r}: {self._bank.family.space.size:,} classes of identical dynamics>"
        )


def _ranges(bank: Bank) -> Iterator[range]:
    size = bank.family.space.size
    return (
        range(first, min(first + bank.family.chunk_size, size))
        for first in range(0, size, bank.family.chunk_size)
    )


def solve(problem: Any, *, threads: int | None = None, progress: bool | None = None) -> Solution:
    """Algorithm 1's offline step, for every candidate."""
    bank = Bank(problem, threads, keep=True)
    exhaustive.check_size(bank)
    size, accuracy = bank.family.space.size, FULL_PRECISION if problem.expert else None
    with meter("Solving", progress) as tick:
        for classes in _ranges(bank):
            for batch in bank.batches(classes):
                part = part_of(tick, classes.start / len(classes), size / len(classes))
                chunk, q = bank.solved(batch, (), accuracy, tick=part)
            held = q.nbytes + chunk.dynamics.program.nbytes
            require_memory(held * (size - classes.stop) / chunk.count, f"Keeping {size:,} solved classes")
    return Solution(bank)


def load_solution(path: str | os.PathLike[str], *, threads: int | None = None) -> Solution:
    """A solution that `Solution.save` wrote."""
    content = store.read(path, "solution")
    try:
        bank = Bank(unpack_problem(content["problem"]), threads, keep=True)
        if content["q"] is not None:
            bank.known_q = content["q"][np.argsort(bank.family.space.classes_of(content["settings"]))]
    except (KeyError, TypeError, IndexError) as error:
        raise InputError(f"{path}: this saved solution is damaged: {error!r}") from None
    return Solution(bank)
