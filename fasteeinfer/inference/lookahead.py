"""Who chose the actions, sampled together with hidden paths: a look-ahead expert, or a protocol.

Given a path, an expert's term is the product of pi(action | state) along it. An *explanation* of an
experimenter is a confidence on a grid and a goal, or else the protocol; they are numbered in that order.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import OF_LOOK_AHEAD, Job, Method, Rows, log_policy, tie
from fasteeinfer.utils import Floats, Indices, InputError, Int32s, Integers, draw_indices, log, shares

from .accounts import Explained, experimenter_tables
from .confidence import confidence_of
from .unrelated_actions import unrelated_evidence

IMPOSSIBLE = -200.0  # the log of 0, kept finite so that a walker who starts there can leave


def refusal(method: Method) -> InputError | None:
    """Why this likelihood cannot be had on sampled paths, if it cannot."""
    if method.likelihood == "paper":
        return InputError("the paper likelihood needs the exact engine's filter")
    pinned = method.account.values() if isinstance(method.account, dict) else [method.account]
    for account in set(pinned) - {None, *OF_LOOK_AHEAD}:
        return InputError(f"the account {account!r} needs the exact engine")
    return None


class Accounts(NamedTuple):
    """Each [experimenter, walker]."""

    goal: Int32s  # -1 for a protocol
    confidence: Floats


class AccountSampler:
    """`rows` are those of the data after which an action was chosen, and `people` says by whom."""

    def __init__(self, job: Job) -> None:
        data = job.data
        self._method = method = job.method
        assert job.problem.expert
        self.expert = job.problem.expert
        self.names, owners = data.experimenter_numbers()
        owners = owners[data.owners]
        count = len(self.names)
        self.rows = np.flatnonzero(data.known_choices | (data.chosen & data.followed()))
        self.people = owners[self.rows]
        self._own = [np.flatnonzero(self.people == person) for person in range(count)]
        self._confidences = []
        for name, own in zip(self.names, self._own, strict=True):
            stated = self.expert.confidence_of(name) if method.confidence is None else method.confidence
            self._confidences.append(confidence_of(stated, self.expert, len(data.action_names), len(own)))
        self._may_be_expert = ["expert" in method.accounts(name) for name in self.names]
        self._protocol = np.full(count, -np.inf)
        if (open_to := np.array(["protocol" in method.accounts(name) for name in self.names])).any():
            evidence = unrelated_evidence(job.problem, data, owners, (count, 1))[:, 0]
            tossed = np.bincount(self.people, data.actions[self.rows] < 0, count)
            self._protocol[open_to] = (evidence - tossed * np.log(len(data.action_names)))[open_to]

    def draw(
        self, values: Floats, actions: Integers, rng: Generator, experts_only: bool
    ) -> tuple[Accounts, Floats]:
        """From Q[goal, action, choice, walker] and the actions [choice, walker] in `rows`.

        Also returns every explanation's chance, averaged over the walkers: `tables` takes the mean of those.
        """
        _, count, _, walkers = values.shape
        policy = self.expert.policy

        def log_term(number: int, own: Indices, grid: Floats) -> Floats:
            """Choices are first sorted into the few kinds that the policy tells apart."""
            goal = self.expert.goals[number]
            q = values[number][:, own]
            gaps = q - q.max(0)
            taken = actions[None, own]
            grid = grid[:, None]
            if policy == "epsilon-greedy":
                best = gaps >= -tie(goal)
                kinds = np.take_along_axis(best, taken, 0)[0] * best.sum(0)
                share = np.append(0, 1 / np.arange(1, count + 1))
                logs = log((1 - grid) / count + grid * share)
            else:
                cases = np.concatenate([gaps, taken], dtype=float).reshape(count + 1, -1)
                keys = np.einsum("a,ac->c", np.sqrt(np.arange(2, count + 3) + np.pi), cases)
                _, examples, kinds = np.unique(keys, return_index=True, return_inverse=True)
                chances = log_policy(cases[:-1, None, examples], policy, goal, grid)
                logs = np.take_along_axis(chances, cases[None, -1:, examples].astype(int), 0)[0]
            places = kinds.reshape(-1, walkers) * walkers + np.arange(walkers)
            counts = np.bincount(places.ravel(), minlength=logs.shape[1] * walkers).reshape(-1, walkers)
            return np.einsum("gk,kw->gw", np.maximum(logs, IMPOSSIBLE), counts.astype(float))

        return self.draw_by(log_term, walkers, rng, experts_only)

    def draw_by(
        self,
        log_term: Callable[[int, Indices, Floats], Floats],
        walkers: int,
        rng: Generator,
        experts_only: bool,
    ) -> tuple[Accounts, Floats]:
        """As `draw`, from the log-probability [grid point, walker] of some choices under a goal."""
        shape = len(self.names), walkers
        goals = self.expert.goals
        drawn = Accounts(np.empty(shape, np.int32), np.zeros(shape))
        chances = []
        for person, (own, confidence) in enumerate(zip(self._own, self._confidences, strict=True)):
            grid = confidence.grid
            may_be_expert = self._may_be_expert[person]
            log_weights = np.full((len(grid) * len(goals) + 1, walkers), -np.inf)
            for number, goal in enumerate(goals if may_be_expert else ()):
                log_prior = log(goal.prior) + confidence.log_weights[:, None]
                log_weights[number : -1 : len(goals)] = log_prior + log_term(number, own, grid)
            if not (experts_only and may_be_expert):
                log_weights[-1] = self._protocol[person]
            weights = shares(log_weights)[0]
            point, picked = divmod(draw_indices(weights.T, rng), len(goals))
            is_expert = point < len(grid)
            drawn.goal[person] = np.where(is_expert, picked, -1)
            drawn.confidence[person] = grid[point * is_expert]
            chances.append(weights.mean(1))
        return drawn, np.concatenate(chances)

    def tables(self, chances: Floats) -> dict[str, Rows]:
        """A result's `accounts`, `goals`, `confidence`, `confidence_posterior` and `believed`."""
        ends = np.cumsum([len(each.grid) * len(self.expert.goals) + 1 for each in self._confidences])
        people = []
        for name, confidence, part in zip(
            self.names, self._confidences, np.split(chances, ends[:-1]), strict=True
        ):
            by_point = part[:-1].reshape(len(confidence.grid), -1).sum(1)
            peak = confidence.grid[(by_point / np.exp(confidence.log_weights)).argmax()]
            accounts = [each for each in self._method.accounts(name) if each in OF_LOOK_AHEAD]
            people.append(Explained(name, accounts, ["expert"], log(part), confidence, peak))
        return experimenter_tables(people, self.expert.goals)
