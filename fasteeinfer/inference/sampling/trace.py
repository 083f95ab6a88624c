"""What a run keeps of its draws, in bounded space, and whether independent runs agree.

Draws are summed over stretches that grow by a quarter each. Only the latest count, so the first quarter or so
of a run is always discarded, however long the run turns out to be.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fasteeinfer.core import Settings
from fasteeinfer.utils import AnyDict, Floats

TEAMS = 16  # a run's walkers are summed in this many groups, whose spread gives the standard error
FIRST_STRETCH = 4
GROWTH = 1.25
STRETCHES = 6
SNAPSHOTS = 32
SPREAD = 5.0  # standard deviations of a parameter: the range of which its errors are shares
ERRORS = "standard_error", "disagreement", "r_hat"
LEAST_VARIANCE = 0.05  # of a value's indicator, so that rare values do not set the effective size


@dataclass(frozen=True)
class Trace:
    count: int = 0  # iterations since the warm-up
    starts: list[int] = field(default_factory=list)  # of the stretches that are kept
    sums: list[Floats] = field(default_factory=list)  # [stretch][team, value]
    every: int = 1  # iterations between snapshots
    taken: list[int] = field(default_factory=list)  # when each snapshot was
    snapshots: list[Settings] = field(default_factory=list)


def stretch_end(iteration: int) -> int:
    """Of the stretch that this iteration is in, counting from 0 after the warm-up."""
    end = FIRST_STRETCH
    while end <= iteration:
        end = max(end + FIRST_STRETCH, round(end * GROWTH))
    return end


def ends_stretch(trace: Trace) -> bool:
    return trace.count == stretch_end(trace.count - 1)


def extended(trace: Trace, settings: Settings, shares: Floats) -> Trace:
    """With one more iteration: its walkers' settings, and their shares [walker, value]."""
    count = trace.count
    starts = trace.starts
    sums = trace.sums
    every = trace.every
    teams = min(TEAMS, len(shares))
    by_team = shares.reshape(teams, len(shares) // teams, shares.shape[1]).mean(1)
    if not count or ends_stretch(trace):
        starts = [*starts[-STRETCHES:], count]
        sums = [*sums[-STRETCHES:], by_team]
    else:
        sums = [*sums[:-1], sums[-1] + by_team]
    taken = trace.taken
    snapshots = trace.snapshots
    if count % every == 0:
        every *= 1 + (len(taken) >= SNAPSHOTS)
        pairs = zip([*taken, count], [*snapshots, compact(settings)], strict=True)
        kept = {at: snapshot for at, snapshot in pairs if at >= starts[0] and at % every == 0}
        taken = list(kept)
        snapshots = list(kept.values())
    return Trace(count + 1, starts, sums, every, taken, snapshots)


def compact(settings: Settings) -> Settings:
    return settings.astype(np.min_scalar_type(settings.max(initial=0)))


def draws(trace: Trace) -> Settings:
    """Evenly thinned."""
    return np.concatenate(trace.snapshots, dtype=np.int32)


class Limits(NamedTuple):
    """Within which a search has converged."""

    iterations: int = 100  # with fewer, walkers may agree only because none has had time to move
    standard_error: float = 0.01
    disagreement: float = 0.05
    r_hat: float = 1.05


class Agreement(NamedTuple):
    """The pooled mean of each figure, and the worst case over the figures of how well it is known."""

    chances: Floats
    draws: int
    chains: int
    iterations: int  # that count, in the shortest run
    standard_error: float
    effective_size: float
    disagreement: float  # how far one run's mean is from the pooled one
    r_hat: float
    limits: Limits = Limits()

    @classmethod
    def of(cls, traces: Sequence[Trace], walkers: int) -> "Agreement":
        lengths = np.array([trace.count - trace.starts[0] for trace in traces])
        means = np.array([np.sum(trace.sums, 0) for trace in traces]) / lengths[:, None, None]
        return cls.of_means(means, int(lengths.sum()) * walkers, int(lengths.min()))

    @classmethod
    def of_means(
        cls, means: Floats, draws: int, iterations: int, variance: Floats | None = None
    ) -> "Agreement":
        """From means [run, independent team, figure]. With no `variance`, the figures are probabilities."""
        chains, teams, _ = means.shape
        pooled = means.mean((0, 1))
        errors = means.std((0, 1), ddof=1) / np.sqrt(chains * teams)
        variance = np.maximum(pooled * (1 - pooled), LEAST_VARIANCE) if variance is None else variance
        size = 1 / (errors**2 / variance).max(initial=1 / draws)
        by_run = means.mean(1)
        apart = abs(by_run - pooled).max(initial=0)
        r_hat = np.sqrt(1 + (by_run.var(0, ddof=1) / variance).max(initial=0))
        error = float(errors.max(initial=0))
        return cls(pooled, draws, chains, iterations, error, float(size), float(apart), float(r_hat))

    @classmethod
    def of_draws(cls, draws: Floats, chains: int) -> "Agreement":
        """From draws [iteration, run and walker, parameter]."""
        scaled = draws / (SPREAD * draws.std((0, 1)) + 1e-300)
        means = scaled.mean(0).reshape(chains, -1, draws.shape[2])
        found = cls.of_means(means, draws[..., 0].size, len(draws), np.array(SPREAD**-2))
        return found._replace(limits=Limits(iterations=0))

    def faults(self) -> list[str]:
        """Why these runs cannot be taken for the posterior: the one meaning of "converged"."""
        limits = self.limits
        faults = []
        if self.iterations < limits.iterations:
            faults.append(f"a run kept only {self.iterations} iterations")
        if self.disagreement > limits.disagreement:
            faults.append(f"independent runs disagree by {self.disagreement:.2f}")
        if self.standard_error > limits.standard_error:
            faults.append(f"a standard error is {self.standard_error:.3f}")
        if not (faults or self.r_hat <= limits.r_hat):
            faults.append(f"R-hat is {self.r_hat:.2f}")
        return faults

    def diagnostics(
        self,
        iterations: int,
        faults: Sequence[str] = (),
        notes: Sequence[str] = (),
        cautions: Sequence[str] = (),
    ) -> AnyDict:
        """What every sampler reports. `faults` are any that the agreement itself cannot show."""
        faults = self.faults() or faults
        warning = (
            f"The sampler has NOT CONVERGED, so these numbers are not a posterior: {', and '.join(faults)}. "
            "Give it more `seconds`, `iterations` or `chains`, or make fewer things unknown."
        )
        agreement = (
            f"{self.chains} independent runs differ from their average by at most {self.disagreement:.3f}; "
            f"the effective sample size is {self.effective_size:,.0f}, and R-hat is {self.r_hat:.3f}."
        )
        return {
            "converged": not faults,
            "warning": warning if faults else None,
            "standard_error": self.standard_error,
            "disagreement": self.disagreement,
            "r_hat": self.r_hat,
            "effective_sample_size": self.effective_size,
            "chains": self.chains,
            "iterations": iterations,
            "notes": [agreement, *notes],
            "cautions": list(cautions),
        }


def r_hat(draws: Floats) -> float:
    """The rank-normalised split R-hat of Vehtari and others (2021), from draws [chain, iteration]."""
    from scipy.special import ndtri
    from scipy.stats import rankdata

    length = draws.shape[1] // 2
    if length < 2:
        return math.inf
    halves = np.r_[draws[:, :length], draws[:, -length:]]
    found = []
    for values in halves, abs(halves - np.median(halves)):
        scores = ndtri((rankdata(values).reshape(values.shape) - 3 / 8) / (values.size + 1 / 4))
        within = scores.var(1, ddof=1).mean() + 1e-300
        found.append(math.sqrt((length - 1) / length + scores.mean(1).var(ddof=1) / within))
    return max(found)
