"""The exact engine's likelihood, `Scorer`, and what it lays out for the kernels."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import fasteeinfer._diagrams as _diagrams
from fasteeinfer.core.environment import Holds
from fasteeinfer.core.expert import Expert, tie
from fasteeinfer.core.job import Believed, Job
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Rows
from fasteeinfer.core.protocols import Candidates, Engine
from fasteeinfer.engines.exact.cache import (
    FULL_PRECISION,
    Batch,
    ModelCache,
    block_of,
    q_accuracy,
    solve_batch,
)
from fasteeinfer.engines.exact.compiler import CompiledBatch
from fasteeinfer.engines.exact.filtering import ACTIONS_AS_GIVEN, filter_series
from fasteeinfer.engines.shared.series import Series
from fasteeinfer.inference.accounts import FilterRun
from fasteeinfer.inference.mixture import MixtureLikelihood, Runs
from fasteeinfer.kernels.filter import CONVENTIONAL, EXACT, OBSERVER, OWN, PAPER, RUN, Experts
from fasteeinfer.kernels.lanes import WIDTH, allocate
from fasteeinfer.kernels.policy import POLICIES
from fasteeinfer.utils.logspace import Floats, Indices, Int32s, Integers, log_sum, log_sum_by
from fasteeinfer.utils.progress import Tick, part_of, silent
from fasteeinfer.utils.resources import require_memory

# Runs that differ only in their confidence or belief, eight to a block, for when candidates are few.


class RunLanes(NamedTuple):
    runs: list[FilterRun]  # for blocks that each hold one candidate in every lane
    members: list[list[FilterRun]]  # [run, lane]
    places: Indices  # [original run]: its run x WIDTH + its lane

    @classmethod
    def of(cls, runs: Sequence[FilterRun]) -> "RunLanes":
        alike: dict[FilterRun, list[int]] = {}
        for index, (mode, goal, belief, _) in enumerate(runs):
            alike.setdefault(FilterRun(mode, goal, belief and 0), []).append(index)
        packed = list[FilterRun]()
        members = []
        places = [0] * len(runs)
        for expert, indices in alike.items():
            for first in range(0, len(indices), WIDTH):
                some = indices[first : first + WIDTH]
                for place, index in enumerate(some, len(packed) * WIDTH):
                    places[index] = place
                packed.append(expert)
                members.append([runs[index] for index in (some * WIDTH)[:WIDTH]])
        return cls(packed, members, np.array(places, np.intp))

    def write(self, table: NDArray[np.void]) -> None:
        """Each lane's own part of `runs`, into the kernels' table of them."""
        table["more_confidence"] = [[run.confidence for run in lanes] for lanes in self.members]
        table["more_belief"] = [[run.belief or 0 for run in lanes] for lanes in self.members]

    def unpacked(self, terms: Floats) -> Floats:
        """[run, slot, term, candidate and lane] as [original run, slot, term, candidate]."""
        by_lane = terms.reshape(*terms.shape[:3], terms.shape[3] // WIDTH, WIDTH)
        return by_lane[self.places // WIDTH, ..., self.places % WIDTH]


# The models that a biased expert may believe in, and the policies that follow from them.


@dataclass(frozen=True, eq=False)
class Beliefs:
    """The believed candidates, grouped by policy."""

    believed: Believed
    group_of: Indices  # [candidate]
    log_prior: Floats  # [group]
    labels: dict[Holds, Int32s]  # [hidden state]: equal where every policy is
    q: dict[Holds, Floats]  # [goal and group, label, action]

    @classmethod
    def of(cls, cache: ModelCache, believed: Believed, regimes: Sequence[Holds]) -> "Beliefs":
        labels = {}
        tables = {}
        candidates = (
            cache.problem.space.classes_of(believed.settings) if believed.as_classes else believed.settings
        )
        for holds in regimes:
            labels[holds], tables[holds] = _policies(cache, candidates, holds)
        whole = np.hstack([table.reshape(len(table), -1) for table in tables.values()])
        firsts, group_of = _distinct(whole)
        q = {
            holds: np.ascontiguousarray(table[firsts].transpose(1, 0, 3, 2).reshape(-1, *table.shape[:1:-1]))
            for holds, table in tables.items()
        }
        return cls(believed, group_of, log_sum_by(group_of, believed.log_mass, len(firsts)), labels, q)

    def believed_values(self, problem: Model, by_group: Floats) -> Rows:
        """What each unknown is believed to be, if the expert is biased."""
        if not (by_group > -np.inf).any():
            return []
        settings = self.believed.settings
        unknowns = problem.unknowns
        log_weights = (by_group - self.log_prior - log_sum(by_group))[self.group_of] + self.believed.log_mass
        marginals = [
            log_sum_by(settings[:, i], log_weights, len(unknown.values)) for i, unknown in enumerate(unknowns)
        ]
        if self.believed.as_classes:
            space = problem.space
            marginals = space.log_marginals(
                space.fold(space.choices(space.classes_of(settings)), log_weights)
            )
        return [
            {
                "unknown": unknown.name,
                "source": unknown.source,
                "target": unknown.target,
                "value": value,
                "probability": p,
            }
            for unknown, marginal in zip(unknowns, marginals, strict=True)
            for value, p in zip(unknown.values, np.exp(marginal), strict=True)
        ]


def _distinct(rows: NDArray[np.generic]) -> tuple[Indices, Indices]:
    """One row of each kind, and each row's kind."""
    rows = np.ascontiguousarray(rows)
    keys = rows if rows.shape[1] == 1 else rows.view(np.dtype((np.void, rows.shape[1] * rows.itemsize)))
    return np.unique(keys.ravel(), return_index=True, return_inverse=True)[1:]


def _policies(cache: ModelCache, candidates: Any, holds: Holds) -> tuple[Int32s, Floats]:
    """Labels for the hidden states, and action gaps [candidate, goal, action, label] that give the policy."""
    expert = cache.expert
    labels = np.zeros(cache.problem.n_states, np.int32)
    accuracy = q_accuracy(expert, averaged=False)
    blocks = []
    for batch in cache.batches(candidates):
        compiled, q = cache.solved(batch, holds, accuracy, index=True)
        assert compiled.state_of is not None
        for block, state_of in enumerate(compiled.state_of):
            rows = batch.rows[block * compiled.width :][: compiled.width]
            own, kinds = _distinct_gaps(block_of(compiled, q, block)[..., : len(rows)], expert)
            blocks.append((rows, own, *_diagrams.split_labels(labels, state_of, kinds)))
        del compiled, q  # before the next are made
    label = np.arange(len(blocks[-1][2]))
    gaps = np.empty((len(candidates), *own.shape[1:3], len(label)))
    for rows, own, before, kind in reversed(blocks):
        gaps[rows] = own[..., kind[label]]
        label = before[label]
    firsts, order = _distinct(gaps.reshape(-1, len(blocks[-1][2])).T)  # an order that no block decides
    return order.astype(np.int32)[labels], gaps[..., firsts]


def _distinct_gaps(q: Floats, expert: Expert) -> tuple[Floats, Int32s]:
    """From Q[goal, action, state, candidate]: gaps [candidate, goal, action, kind], and each state's kind."""
    gaps = (q - q.max(1, keepdims=True)).transpose(3, 0, 1, 2)
    if expert.policy != "epsilon-greedy":
        firsts, kinds = _distinct(gaps.reshape(-1, q.shape[2]).T)
        return gaps[..., firsts], kinds.astype(np.int32)
    # Only the sets of best actions matter, and many models share them.
    ties = np.array([tie(goal) for goal in expert.goals])[:, None, None]
    best = gaps >= -ties
    firsts, kinds = _distinct(np.packbits(best.reshape(-1, q.shape[2]).T, 1))
    return np.where(best[..., firsts], 0.0, -2 * ties), kinds.astype(np.int32)


# The exact engine's likelihood: it solves each candidate's decision problem, and filters the data.

# A candidate's dynamics and its policy cost as much as filtering this many rows.
BUILDING = 100
SOLVING = 200
# Up to so few candidates may each get a block, with their runs in its lanes. Such a block lumps more states,
# so costs this share of another; and setting a block up costs as much as filtering so many rows.
FEW = 64
ALONE = 0.7
SETTING_UP = 90
SAMPLED_ROWS = 800  # on which screening first tries the experts, if the data are much longer
MODES = {"conventional": CONVENTIONAL, "exact": EXACT, "paper": PAPER, "observer": OBSERVER}


class Scorer(MixtureLikelihood):
    """A *regime* is what some trajectories' design holds, which the expert plans around."""

    def __init__(self, engine: Engine, cache: ModelCache, job: Job, stages: Integers | None = None) -> None:
        self.engine = engine
        self.cache = cache
        self.threads = cache.threads
        self._regimes = _by_regime(job)
        self.beliefs: Beliefs | None = None
        if (believed := job.believed) is not None:
            key = "beliefs", believed.settings.tobytes(), tuple(self._regimes)
            kept = {} if cache.kept is None else cache.kept
            self.beliefs = kept[key] = kept.get(key) or Beliefs.of(cache, believed, list(self._regimes))
        super().__init__(job, () if self.beliefs is None else self.beliefs.log_prior.tolist(), stages)
        self.batch_size = max(WIDTH, min(cache.compiler.batch_size, self.batch_size // WIDTH * WIDTH))
        self.accuracy = self._accuracy(run for group in self.groups for run in group.experts)

    def _accuracy(self, runs: Iterable[FilterRun]) -> float | None:
        """Of the candidates' own Q, for these runs; None if they need none."""
        modes = {run.mode for run in runs if run.belief is None} - {"conventional"}
        return q_accuracy(self.cache.expert, "observer" in modes) if modes else None

    @cached_property
    def series(self) -> dict[Holds, list[tuple[int, Series]]]:
        """Each regime's steps, by group."""
        found: dict[Holds, list[tuple[int, Series]]] = {holds: [] for holds in self._regimes}
        for holds, trajectories in self._regimes.items():
            for number, group in enumerate(self.groups):
                own = trajectories
                if len(self.groups) > 1:
                    own = trajectories[np.isin(self._owner[trajectories], group.members)]
                if len(own):
                    found[holds].append(
                        (number, Series.of(self.data, own, self._slot_of, math.prod(self.shape)))
                    )
        return found

    def _run_table(self, runs: Sequence[FilterRun]) -> NDArray[np.void]:
        """As the kernels have them."""
        count = 0 if self.beliefs is None else len(self.beliefs.log_prior)
        rows = [
            (MODES[mode], goal, OWN if belief is None else goal * count + belief, confidence, 0.0, 0)
            for mode, goal, belief, confidence in runs
        ]
        return np.array(rows, RUN)

    def prepared(
        self, batch: Batch, holds: Holds, runs: Runs, tick: Tick = silent
    ) -> tuple[CompiledBatch, list[Experts]]:
        """A batch, compiled, and these sets of runs on it."""
        every = [run for some in runs for run in some]
        is_biased = any(run.belief is not None for run in every)
        apart = self.beliefs.labels[holds] if self.beliefs and is_biased else None
        accuracy = self._accuracy(every)
        compiled, q = self.cache.solved(batch, holds, accuracy, apart, tick=tick)
        experts = ACTIONS_AS_GIVEN
        if self.expert is not None:
            ties = np.array([tie(goal) for goal in self.expert.goals])
            experts = experts._replace(policy=POLICIES[self.expert.policy], ties=ties, q=q)
        if self.beliefs is not None and apart is not None:
            experts = experts._replace(believed_q=self.beliefs.q[holds], labels=apart[compiled.examples])
        return compiled, [
            self._at_confidences(compiled, experts._replace(runs=self._run_table(some))) for some in runs
        ]

    def _at_confidences(self, compiled: CompiledBatch, experts: Experts) -> Experts:
        """A logit expert needs Q at each run's confidence. Runs' goals then count through them all."""
        runs = experts.runs
        expert = self.expert
        if compiled.confidence is not None:
            runs["confidence"] = compiled.confidence
            return experts
        if expert is None or expert.policy != "logit" or not experts.q.size:
            return experts
        planning = (runs["mode"] != CONVENTIONAL) & (runs["belief"] == OWN)
        confidences, position = np.unique(runs["confidence"][planning], return_inverse=True)
        if set(confidences.tolist()) <= {expert.confidence}:
            return experts
        require_memory(len(confidences) * experts.q.nbytes, "A logit expert's Q at each confidence")
        q = allocate(len(confidences), *experts.q.shape)
        for own, confidence in zip(q, confidences.tolist(), strict=True):
            own[:] = solve_batch(compiled, expert, FULL_PRECISION, self.threads, confidence=confidence)
        runs["goal"][planning] += position * len(expert.goals)
        return experts._replace(q=q.reshape(-1, q.shape[2]), ties=np.tile(experts.ties, len(q)))

    def sampled(self) -> "Scorer | None":
        if len(self.data) < 3 * SAMPLED_ROWS or len(self.names) > 1:
            return None
        job = replace(
            self.job, problem=self.problem.with_any_start(), data=self.data.stretches(SAMPLED_ROWS)[0]
        )
        return Scorer(self.engine, ModelCache(job.problem, self.threads), job)

    def filter(self, candidates: Candidates, tick: Tick, runs: Runs) -> list[Floats]:
        packed = self._packed(len(candidates), runs)
        if packed:
            candidates = np.repeat(candidates, WIDTH, 0)
            runs = [lanes.runs for lanes in packed]
        count = len(candidates)
        terms = [np.zeros((len(some), math.prod(self.shape), 2, count)) for some in runs]
        for batch in self.cache.batches(candidates):
            rows = slice(None) if len(batch.rows) == count else batch.rows
            share = part_of(tick, batch.rows[0] / len(batch.rows), count / len(batch.rows))
            for index, (holds, parts) in enumerate(self.series.items()):
                regime = part_of(share, index, len(self.series))
                compiled, experts = self.prepared(batch, holds, runs, part_of(regime, 0, 2))
                for group, series in parts:
                    if packed:
                        packed[group].write(experts[group].runs)
                    found = filter_series(
                        compiled, experts[group], series, self.threads, part_of(regime, 1, 2)
                    )
                    terms[group][..., rows] += found
        return list(map(RunLanes.unpacked, packed, terms)) if packed else terms

    def _packed(self, count: int, runs: Runs) -> list[RunLanes]:
        """The runs in lanes, if it is quicker to give each of so many candidates a block to itself."""
        is_plain = self.expert is not None and self.expert.policy != "logit"
        if count > FEW or max(map(len, runs)) == 1 or not (is_plain and self.cache.compiler.lanes_are_alike):
            return []
        packed = [RunLanes.of(some) for some in runs]
        setting_up = SETTING_UP / len(self.data)
        alone = count * (sum(len(lanes.runs) for lanes in packed) + setting_up) * (1 if count == 1 else ALONE)
        together = math.ceil(count / WIDTH) * (sum(map(len, runs)) + setting_up)
        return packed if alone < together else []

    def cost(self) -> float:
        """Among candidates unlike it."""
        per_row = 1.5e-9 * self.cache.compiler.step_cost
        rows = len(self.data)
        if self.expert is None or self.method.likelihood == "conventional":
            return per_row * (rows + BUILDING) + 3e-6
        runs = (5 if self.method.likelihood == "robust" else 2) * (
            20 if self.expert.confidence is None else 1
        )
        return per_row * (runs * rows + BUILDING + SOLVING) + 3e-6

    def believed_values(self, log_weights: Floats) -> Rows:
        return [] if self.beliefs is None else self.beliefs.believed_values(self.problem, log_weights)


def _by_regime(job: Job) -> dict[Holds, Indices]:
    if job.data.conditions is None or job.method.likelihood == "conventional":
        return {(): np.arange(len(job.data.trajectories))}
    regimes: dict[Holds, list[int]] = {}
    for index, condition in enumerate(job.data.conditions):
        regimes.setdefault(job.problem.holds(condition), []).append(index)
    return {holds: np.array(indices) for holds, indices in regimes.items()}
