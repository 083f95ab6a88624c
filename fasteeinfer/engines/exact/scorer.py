"""The exact engine's likelihood, `Scorer`, and what it lays out for the kernels."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product, repeat

import numpy as np

import fasteeinfer._diagrams as _diagrams
from fasteeinfer.core import Believed, Candidates, Engine, Expert, Holds, Job, Model, Rows
from fasteeinfer.core.immutable import immutable
from fasteeinfer.engines.shared.series import Series
from fasteeinfer.inference.mixture import FilterRun, MixtureLikelihood
from fasteeinfer.kernels.filter import CONVENTIONAL, EXACT, OBSERVER, OWN, PAPER, RUN, Experts
from fasteeinfer.kernels.lanes import LANE_BYTES, WIDTH, allocate
from fasteeinfer.kernels.policy import POLICIES
from fasteeinfer.utils import (
    Floats,
    Indices,
    Int32s,
    Integers,
    Tick,
    log_sum,
    log_sum_by,
    part_of,
    require_memory,
    silent,
)

from .boolean_compiler import distinct_rows
from .cache import Batch, ModelCache, q_accuracy
from .compiler import CompiledBatch
from .filtering import ACTIONS_AS_GIVEN, BELIEF_BYTES, HEADROOM, Filters

# The models that a biased expert may believe in, and the policies that follow from them.


@immutable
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
        firsts, group_of = distinct_rows(whole)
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
        if self.believed.as_classes:
            space = problem.space
            marginals = space.log_marginals(
                space.fold(space.choices(space.classes_of(settings)), log_weights)
            )
        else:
            marginals = list(map(log_sum_by, settings.T, repeat(log_weights), problem.shape))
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


def _policies(cache: ModelCache, candidates: Candidates, holds: Holds) -> tuple[Int32s, Floats]:
    """Labels for the hidden states, and action gaps [candidate, goal, action, label] that give the policy."""
    expert = cache.expert
    labels = np.zeros(cache.problem.n_states, np.int32)
    accuracy = q_accuracy(expert, averaged=False)
    blocks = []
    for batch in cache.batches(candidates):
        compiled = cache.built(batch, holds, index=True)
        q = cache.solve(compiled, accuracy)
        assert compiled.state_of is not None
        for block, state_of in enumerate(compiled.state_of):
            rows = batch.rows[block * compiled.width :][: compiled.width]
            own, kinds = _distinct_gaps(compiled.block_of(q, block)[..., : len(rows)], expert)
            blocks.append((rows, own, *_diagrams.split_labels(labels, state_of, kinds)))
        del compiled, q  # before the next are made
    label = np.arange(len(blocks[-1][2]))
    gaps = np.empty((len(candidates), *own.shape[1:3], len(label)))
    for rows, own, before, kind in reversed(blocks):
        gaps[rows] = own[..., kind[label]]
        label = before[label]
    firsts, order = distinct_rows(gaps.reshape(-1, len(blocks[-1][2])).T)  # an order that no block decides
    return order.astype(np.int32)[labels], gaps[..., firsts]


def _distinct_gaps(q: Floats, expert: Expert) -> tuple[Floats, Int32s]:
    """From Q[goal, action, state, candidate]: gaps [candidate, goal, action, kind], and each state's kind."""
    gaps = (q - q.max(1, keepdims=True)).transpose(3, 0, 1, 2)
    if expert.policy != "epsilon-greedy":
        firsts, kinds = distinct_rows(gaps.reshape(-1, q.shape[2]).T)
        return gaps[..., firsts], kinds.astype(np.int32)
    # Only the sets of best actions matter, and many models share them.
    ties = expert.ties[:, None, None]
    best = gaps >= -ties
    firsts, kinds = distinct_rows(np.packbits(best.reshape(-1, q.shape[2]).T, 1))
    return np.where(best[..., firsts], 0.0, -2 * ties), kinds.astype(np.int32)


# The exact engine's likelihood: it solves each candidate's decision problem, and filters the data.

# A candidate's dynamics and its policy cost as much as filtering this many rows.
BUILDING = 100
SOLVING = 200
ALONE = 0.7  # the relative cost of a block that holds one candidate, and so lumps more states
SAMPLED_ROWS = 800  # on which screening first tries the experts, if the data are much longer
MODES = {"conventional": CONVENTIONAL, "exact": EXACT, "paper": PAPER, "observer": OBSERVER}


def _in_lanes(runs: Sequence[FilterRun], width: int) -> list[list[FilterRun]]:
    """The distinct runs, `width` to a row. Those of a row differ only in their confidence or belief."""
    alike = defaultdict(list)
    for run in dict.fromkeys(runs):
        alike[run.mode, run.goal, run.belief is None].append(run)
    rows = (some[first : first + width] for some in alike.values() for first in range(0, len(some), width))
    return [(row * width)[:width] for row in rows]


class Scorer(MixtureLikelihood):
    """A *regime* is what some trajectories' design holds, which the expert plans around."""

    def __init__(
        self,
        engine: Engine,
        cache: ModelCache,
        job: Job,
        stages: Integers | None = None,
        beliefs: Beliefs | None = None,
    ) -> None:
        self.engine = engine
        self.cache = cache
        self.threads = cache.threads
        self._regimes = _by_regime(job)
        self.beliefs = beliefs
        if beliefs is None and (believed := job.believed) is not None:
            key = "beliefs", believed.settings.tobytes(), tuple(self._regimes)
            kept = {} if cache.kept is None else cache.kept
            self.beliefs = kept[key] = kept.get(key) or Beliefs.of(cache, believed, list(self._regimes))
        super().__init__(job, () if self.beliefs is None else self.beliefs.log_prior.tolist(), stages)
        self.batch_size = max(WIDTH, min(cache.compiler.batch_size, self.batch_size // WIDTH * WIDTH))

    @cached_property
    def series(self) -> dict[Holds, dict[float | None, Series]]:
        """Each regime's steps, by their experimenters' stated confidence."""
        found: dict[Holds, dict[float | None, Series]] = defaultdict(dict)
        for stated in dict.fromkeys(self.stated):
            has_stated = np.array([own == stated for own in self.stated])[self._owner]
            for holds, trajectories in self._regimes.items():
                if len(own := trajectories[has_stated[trajectories]]):
                    found[holds][stated] = Series.of(self.data, own, self._slot_of, math.prod(self.slots))
        return found

    def built(self, batch: Batch, holds: Holds, runs: Sequence[FilterRun]) -> CompiledBatch:
        """With the states that these runs' believed policies tell apart kept apart."""
        is_biased = any(run.belief is not None for run in runs)
        return self.cache.built(
            batch, holds, self.beliefs.labels[holds] if self.beliefs and is_biased else None
        )

    def accuracy(self, runs: Sequence[FilterRun]) -> float | None:
        """Of the Q that these runs need."""
        modes = {run.mode for run in runs if run.belief is None} - {"conventional"}
        return q_accuracy(self.cache.expert, "observer" in modes) if modes else None

    def laid_out(
        self,
        compiled: CompiledBatch,
        holds: Holds,
        runs: Sequence[FilterRun],
        stated: float | None = None,
        width: int = 1,
    ) -> tuple[Experts, Indices]:
        """These runs as the kernels have them, `width` to a row; and the [row or lane, run] of each."""
        if stated is not None and len(set(self.stated)) > 1:
            runs = [FilterRun(*run[:3], stated) for run in runs]
        rows = _in_lanes(runs, width)
        places = {run: (row, lane) for row, lanes in enumerate(rows) for lane, run in enumerate(lanes)}
        count = 0 if self.beliefs is None else len(self.beliefs.log_prior)
        table = [
            (
                MODES[lanes[0].mode],
                lanes[0].goal,
                [OWN if run.belief is None else run.goal * count + run.belief for run in lanes],
                [run.confidence for run in lanes],
            )
            for lanes in rows
        ]
        experts = ACTIONS_AS_GIVEN._replace(runs=np.array(table, RUN))
        if (expert := self.problem.expert) is not None:
            ties = expert.ties
            experts = experts._replace(policy=POLICIES[expert.policy], ties=ties, q=compiled.q)
            if compiled.confidence is not None:
                experts.runs["confidence"] = compiled.confidence
            elif expert.policy == "logit" and compiled.q.size:
                experts = self._with_soft_q(compiled, experts)
        if self.beliefs and any(run.belief is not None for run in places):
            labels = self.beliefs.labels[holds][compiled.examples]
            experts = experts._replace(believed_q=self.beliefs.q[holds], labels=labels)
        return experts, np.array([places[run] for run in runs]).T

    def _with_soft_q(self, compiled: CompiledBatch, experts: Experts) -> Experts:
        """A logit expert needs Q at each run's confidence. Runs' goals then count through them all."""
        runs = experts.runs
        expert = self.cache.expert
        planning = (runs["mode"] != CONVENTIONAL) & (runs["belief"][:, 0] == OWN)
        confidences, position = np.unique(runs["confidence"][planning, 0], return_inverse=True)
        if set(confidences.tolist()) <= {expert.confidence}:
            return experts
        require_memory(len(confidences) * experts.q.nbytes, "A logit expert's Q at each confidence")
        q = allocate(len(confidences), *experts.q.shape)
        for own, confidence in zip(q, confidences.tolist(), strict=True):
            own[:] = self.cache.solve(compiled, confidence=confidence)
        runs["goal"][planning] += position * len(expert.goals)
        return experts._replace(q=q.reshape(-1, q.shape[2]), ties=np.tile(experts.ties, len(q)))

    def sampled(self) -> "Scorer | None":
        if len(self.data) < 3 * SAMPLED_ROWS or len(self.names) > 1:
            return None
        job = replace(
            self.job, problem=self.problem.with_any_start(), data=self.data.stretches(SAMPLED_ROWS)[0]
        )
        return Scorer(self.engine, ModelCache(job.problem, self.threads), job, beliefs=self.beliefs)

    def filter(self, candidates: Candidates, runs: Sequence[FilterRun], tick: Tick = silent) -> Floats:
        width = WIDTH if self._is_quicker_alone(len(candidates), runs) else 1
        terms = np.zeros((len(runs), math.prod(self.slots), 2, len(candidates)))
        for batch in self.cache.batches(np.repeat(candidates, width, 0)):
            rows = batch.rows[::width] // width
            share = part_of(tick, rows[0] / len(rows), len(candidates) / len(rows))
            for index, (holds, by_stated) in enumerate(self.series.items()):
                regime = part_of(share, index, len(self.series))
                compiled = self.built(batch, holds, runs)
                compiled.q = self.cache.solve(compiled, self.accuracy(runs), part_of(regime, 0, 2))
                size = width * max(1, BELIEF_BYTES // (compiled.vectors * LANE_BYTES))
                for first, (stated, series) in product(range(0, len(runs), size), by_stated.items()):
                    some = slice(first, first + size)
                    experts, (row, lane) = self.laid_out(compiled, holds, runs[some], stated, width)
                    found = compiled.score_directly(series, experts)
                    if found is None:
                        part = part_of(part_of(regime, 1, 2), first // size, math.ceil(len(runs) / size))
                        filters = Filters(
                            compiled,
                            experts,
                            series.conditions,
                            series.slots,
                            self.threads,
                            headroom=HEADROOM,
                        )
                        filters.run(series, part)
                        found = filters.checked_scores(series, part)
                    terms[some, ..., rows] += found.reshape(*found.shape[:3], -1, width)[row, ..., lane]
        return terms

    def _is_quicker_alone(self, count: int, runs: Sequence[FilterRun]) -> bool:
        """Whether to give each of so many candidates a block to itself, with eight runs in its lanes."""
        is_plain = self.expert is not None and self.expert.policy != "logit"
        if len(runs) == 1 or not (is_plain and self.cache.compiler.lanes_are_alike):
            return False
        setting_up = BUILDING / len(self.data)
        alone = count * (len(_in_lanes(runs, WIDTH)) + setting_up) * (1 if count == 1 else ALONE)
        return count <= WIDTH**2 and alone < math.ceil(count / WIDTH) * (len(runs) + setting_up)

    def cost(self) -> float:
        """Among candidates unlike it."""
        per_row = 1.5e-9 * self.cache.compiler.step_cost
        rows = len(self.data)
        if self.expert is None:
            return per_row * (rows + BUILDING) + 3e-6
        accounts = 5 if self.job.method.likelihood == "robust" else 2
        nodes = 20 if self.expert.confidence is None else 1
        return per_row * (accounts * nodes * rows + BUILDING + SOLVING) + 3e-6

    def believed_values(self, log_weights: Floats) -> Rows:
        return [] if self.beliefs is None else self.beliefs.believed_values(self.problem, log_weights)


def _by_regime(job: Job) -> dict[Holds, Indices]:
    if job.data.conditions is None or job.method.likelihood == "conventional":
        return {(): np.arange(len(job.data.trajectories))}
    regimes: dict[Holds, list[int]] = {}
    for index, condition in enumerate(job.data.conditions):
        regimes.setdefault(job.problem.holds(condition), []).append(index)
    return {holds: np.array(indices) for holds, indices in regimes.items()}
