"""Independent runs, each resumable and advanced a little at a time, and the findings that they agree on."""

import math
import time
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from fasteeinfer.engine.bank import Bank
from fasteeinfer.errors import InputError
from fasteeinfer.inference.course import refuse_impossible
from fasteeinfer.inference.findings import Findings
from fasteeinfer.inference.method import Method
from fasteeinfer.inference.scorer import Scorer
from fasteeinfer.logspace import Floats, log
from fasteeinfer.progress import Tick, silent
from fasteeinfer.sampling import trace
from fasteeinfer.sampling.leaders import leaders
from fasteeinfer.sampling.likeness import Likeness, Memo
from fasteeinfer.sampling.moves import Moves, PriorMoves
from fasteeinfer.sampling.population import Population
from fasteeinfer.search.job import Job

State = dict[str, Any]
CHAINS = 4
WARM_UP, WARM_UP_SHARE = 200, 0.25  # iterations, and the most of a budget that they may take
SHORTEST = 300  # iterations after the warm-up before agreement may stop the runs
# Estimated seconds on one core. Estimates, unlike clocks, stop every machine at the same iteration.
SECONDS_PER_CALL, PATIENCE, SECONDS_TO_CONCLUDE = 0.25, 900.0, 3.0


class Sampler:
    """Samples a job's posterior in `chains` independent runs.

    Each run takes `iterations`, or they take `seconds` between them, whichever ends first. With neither, they
    go on until they agree.
    """

    def __init__(
        self, job: Job, iterations: int | None = None, seconds: float | None = None, chains: int | None = None
    ) -> None:
        check_options(iterations, seconds, chains)
        self.job, self.iterations, self.seconds, self.parts = job, iterations, seconds, int(chains or CHAINS)
        # The measurements' own posterior is sampled alongside, to split each edge's evidence.
        self._names = ["full"] + ["measured"] * (job.method.likelihood != "conventional")
        self._likeness = Likeness(job.problem)
        self._memos = {name: Memo(self._likeness) for name in self._names}

    def options(self) -> dict[str, Any]:
        return {"iterations": self.iterations, "seconds": self.seconds, "chains": self.parts}

    @cached_property
    def _score_seconds(self) -> float:
        """Roughly, for one candidate."""
        runs = {"conventional": 1, "robust": 6}.get(self.job.method.likelihood, 2)
        expert, states = self.job.problem.expert, self._likeness.family.n_states
        if runs > 1 and expert.confidence is None:
            runs *= 20
        per_step = states * (1 if hasattr(self.job.problem, "rules") else 1 + states / 16) + 20
        return float(4e-10 * per_step * (runs * len(self.job.data) + 300 * (runs > 1)) + 2e-5)

    @cached_property
    def _moves(self) -> Moves:
        return PriorMoves(self.job.problem, 128 if self._score_seconds < 1e-3 else 16)

    @cached_property
    def _iteration_seconds(self) -> float:
        scored = not self._moves.measures or len(self._names) > 1
        return self._moves.walkers * (len(self._names) * self._moves.seconds + scored * self._score_seconds)

    @cached_property
    def _last(self) -> float:
        """The iteration at which a run ends, unless its time runs out or the runs agree first."""
        if self.iterations is not None or self.seconds is not None:
            return self.iterations or math.inf
        affordable = int(PATIENCE / CHAINS / self._iteration_seconds)
        return WARM_UP + trace.stretch_end(max(affordable, SHORTEST))

    def _populations(self, bank: Bank, tick: Tick) -> dict[str, Population]:
        measured = Scorer(bank, self.job.data, Method("conventional"))
        scorers = {name: None if self._moves.measures else measured for name in self._names}
        if len(scorers) > 1:
            scorers["full"] = self.job.scorer(bank)
        return {
            name: Population(self._moves, self._memos[name], scorers[name], measured, tick)
            for name in scorers
        }

    def _random(self, part: int, iteration: int) -> np.random.Generator:
        return np.random.default_rng([self.job.seed % 2**64, part, iteration])

    def _start(self, part: int) -> State:
        rng = self._random(part, 0)
        walkers = {name: self._moves.start(rng) for name in self._names}
        traces = {name: trace.empty() for name in self._names}
        return {
            "iteration": 0,
            "warmth": 0.0,
            "seconds": 0.0,
            "progress": 0.0,
            "walkers": walkers,
            "traces": traces,
        }

    def advance(self, part: int, state: State | None, bank: Bank, tick: Tick = silent) -> State:
        """A run's next state, a fraction of a second later. None starts the run."""
        now = dict(state or self._start(part))
        populations = self._populations(bank, lambda _: tick(now["progress"]))
        for _ in range(max(1, int(SECONDS_PER_CALL / self._iteration_seconds))):
            if now["progress"] >= 1:
                break
            now |= self._iterate(part, now, populations)
            tick(now["progress"])
            if _ends_stretch(now):
                break
        return now

    def _iterate(self, part: int, state: State, populations: dict[str, Population]) -> State:
        began, iteration = time.perf_counter(), state["iteration"] + 1
        rng, traces = self._random(part, iteration), state["traces"]
        used = 0.0 if self.seconds is None else state["seconds"] * self.parts / self.seconds
        warmth = min(1.0, max(iteration / WARM_UP, max(iteration / self._last, used) / WARM_UP_SHARE))
        walkers = {
            name: population.step(state["walkers"][name], state["warmth"], warmth, rng)
            for name, population in populations.items()
        }
        if warmth == 1:
            settings = {name: walkers[name]["settings"] for name in walkers}
            traces = {
                name: trace.extended(traces[name], at, self._likeness.shares(at))
                for name, at in settings.items()
            }
        return {
            "iteration": iteration,
            "warmth": warmth,
            "seconds": 0.0 if self.seconds is None else state["seconds"] + time.perf_counter() - began,
            "progress": min(1.0, max(iteration / self._last, used)),
            "walkers": walkers,
            "traces": traces,
        }

    def _agreements(self, states: Sequence[State]) -> list[trace.Agreement]:
        runs = ([state["traces"][name] for state in states] for name in self._names)
        return [trace.Agreement.of(traces, self._moves.walkers) for traces in runs]

    def settled(self, states: Sequence[State]) -> bool:
        """Whether to stop. Runs that are advanced in rounds reach the end of each stretch together."""
        if all(state["progress"] >= 1 for state in states):
            return True
        if self.iterations is not None or self.seconds is not None:
            return False
        if not all(_ends_stretch(state) and state["traces"]["full"]["count"] >= SHORTEST for state in states):
            return False
        return not any(agreement.faults() for agreement in self._agreements(states))

    def conclude(self, states: Sequence[State], bank: Bank) -> Findings:
        agreements, scorer = self._agreements(states), self.job.scorer(bank)
        full, measured = (self._log_marginals(each) for each in (agreements[0], agreements[-1]))
        draws = [trace.draws(state["traces"]["full"]) for state in states]
        if self.job.problem.n_candidates > (affordable := SECONDS_TO_CONCLUDE / self._score_seconds):
            each = max(2, int(affordable / len(draws)))
            draws = [run[np.linspace(0, len(run) - 1, min(each, len(run)), dtype=int)] for run in draws]
        consensus = np.array([[marginal.argmax() for marginal in full]], np.int32)
        found = leaders(scorer, self._likeness, draws, consensus[bank.family.log_prior(consensus) > -np.inf])
        if found.by_likelihood.log_likelihood[0] == -np.inf:
            refuse_impossible(self.job, bank)
        return Findings(
            full,
            measured,
            found.by_posterior,
            found.by_likelihood,
            found.log_evidence,
            found.attribution.tables(scorer),
            found.attribution.peak_settings,
            self._diagnostics(states, agreements),
        )

    def _log_marginals(self, agreement: trace.Agreement) -> list[Floats]:
        """One imagined draw from the prior keeps a value that was never drawn from being called impossible."""
        starts, draws = self._likeness.starts, agreement.draws
        return [
            log((agreement.chances[first:last] * draws + unknown.prior) / (draws + 1))
            for unknown, first, last in zip(self.job.problem.unknowns, starts, starts[1:], strict=False)
        ]

    def _diagnostics(self, states: Sequence[State], agreements: list[trace.Agreement]) -> dict[str, Any]:
        full, warning = agreements[0], None
        faults = full.faults() or [f"from the measurements alone, {why}" for why in agreements[-1].faults()]
        if faults:
            warning = (
                f"The sampler has NOT CONVERGED, so these numbers are not a posterior: {' and '.join(faults)}. "
                "Give it more time or iterations, or make fewer things unknown."
            )
        return {
            "converged": not faults,
            "warning": warning,
            "effective_sample_size": full.effective_size,
            "disagreement": full.disagreement,
            "standard_error": full.standard_error,
            "chains": len(states),
            "walkers": self._moves.walkers,
            "iterations": min(state["iteration"] for state in states),
        }


def _ends_stretch(state: State) -> bool:
    count = state["traces"]["full"]["count"]
    return bool(count == trace.stretch_end(count - 1))


def check_options(iterations: Any, seconds: Any, chains: Any) -> None:
    if iterations is not None and not (isinstance(iterations, Integral) and int(iterations) >= 1):
        raise InputError(f"iterations must be a whole number from 1, not {iterations!r}")
    if seconds is not None and not (isinstance(seconds, Real) and 0 < float(seconds) < math.inf):
        raise InputError(f"seconds must be a number above 0, not {seconds!r}")
    if chains is not None and not (isinstance(chains, Integral) and int(chains) >= 2):
        raise InputError(
            f"chains must be a whole number from 2, so that runs can be compared, not {chains!r}"
        )
