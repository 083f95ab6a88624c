"""A problem and its data as the arrays that the path kernels read.

A *row* here is one update of the network, so a step of the data takes `substeps` of them. A *site* is one
component in one row, and its *law* says how likely it is to miss the value that its rule asks for.
"""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.data import Data
from fasteeinfer.engines.paths.cost import passes, tries
from fasteeinfer.models.boolean.dynamics import FLIPS, HOLDS, action_effects, initial_chances, noisy
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.resources import require_memory

NOISY, BETWEEN = range(2)  # the laws of a step's last update, and of those before it
SHARPEST = 200.0  # the most log-odds that a reading may carry
WEAK = 3.0  # log-odds of a reading that a flip could overrule
BYTES_PER_SITE, BYTES_PER_ROW = 80, 800


class Layout:
    """Unless it is `whole`, components that reach no reading and no reward are `idle`: mere coins."""

    def __init__(self, problem: BooleanModel, data: Data, substeps: int = 1, whole: bool = False) -> None:
        problem = fit_for(problem, substeps)
        self.problem, self.data, self.substeps, self.rules = problem, data, substeps, problem.rule_arrays
        lengths, d = np.diff(data.starts), len(problem.components)
        self.sampled = substeps * np.arange(len(data)) - (substeps - 1) * np.arange(len(lengths)).repeat(
            lengths
        )
        self.rows = int(self.sampled[-1]) + 1
        require_memory(memory(d, self.rows), "Sampling hidden paths")
        self.firsts = self.sampled[data.starts[:-1]]
        names = data.conditions or [None] * len(lengths)
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        self.conditions = [problem.condition(name) for name in numbers]
        self.design = np.array([numbers[name] for name in names], np.int32).repeat(
            np.diff(self.firsts, append=self.rows)
        )
        self.tries, self.passes = tries(problem), passes(problem, self.rows)
        self._lay_out_actions()
        self.log_odds = np.zeros((d, self.rows), np.float32)
        self.odds = np.ones((d, self.rows))
        self.read(problem)
        self.idle = (
            np.zeros(d, bool) if whole else ~self._reaching(np.count_nonzero(self.log_odds, axis=1) > 0)
        )
        self.weak = (np.abs(self.log_odds) < WEAK) & ~self.idle[:, None]
        self.hidden = self.weak[:, self.sampled].mean(1)
        self._lay_out_laws()
        sources = self.rules.links[:, 0]
        self.readers = np.argsort(sources, kind="stable").astype(np.int32)
        self.first_reader = sources[self.readers].searchsorted(np.arange(d + 1)).astype(np.int32)

    @cached_property
    def pairs(self) -> NDArray[np.int32]:
        """[pair]: a target with unknowns, a neighbour, and whether that regulates it.

        A weighted sum has so many neighbours that pairing would cost more than it gains.
        """
        links = self.rules.links[:, :2]
        links = links[(self.rules.output[links[:, 1]] >= 0) & (links[:, 0] != links[:, 1])]
        pairs = np.r_[np.insert(links[:, ::-1], 2, 1, axis=1), np.insert(links, 2, 0, axis=1)]
        has_unknowns = (self.tries > 0) & (self.rules.output >= 0)
        return np.asarray(pairs[has_unknowns[pairs[:, 0]] & ~self.idle[pairs[:, :2]].any(1)])

    @cached_property
    def hot_prior(self) -> Floats:
        """`RuleArrays.prior`, but a hidden regulator that may be kept or dropped is kept.

        Once cool, walkers drop a needless one easily. But a hidden path that has set without its edge seldom
        comes to suit it again.
        """
        prior, names = self.rules.prior.copy(), self.problem.components
        hidden = {name for name, share in zip(names, self.hidden, strict=True) if share > 0.5}
        for unknown, first in zip(self.problem.unknowns, self.rules.first_value, strict=False):
            if (
                unknown.source in hidden
                and len(unknown.values) == 2
                and 0 in unknown.values
                and all(unknown.prior)
            ):
                prior[first : first + 2] = np.where(unknown.values, 1, 1e-9)
        return prior

    def read(self, problem: BooleanModel) -> None:
        """Takes in the readings, under this problem's measurement model."""
        data = self.data
        densities = problem.log_densities(data.readings)
        with np.errstate(invalid="ignore"):
            log_odds = np.nan_to_num(densities[..., 1] - densities[..., 0]).clip(-SHARPEST, SHARPEST)
        self.log_density_off = float((densities.max(2) - np.maximum(log_odds, 0)).sum())
        self.log_odds[:, self.sampled] = log_odds.T
        np.exp(self.log_odds, out=self.odds, dtype=np.float64)

    def with_own_readings(self) -> Self:
        """A copy that can `read` while other chains use this one."""
        twin = copy(self)
        twin.log_odds, twin.odds = self.log_odds.copy(), self.odds.copy()
        return twin

    def _reaching(self, read: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """[component]: whether it can affect one of these, or the reward."""
        expert, (sources, targets) = self.problem.expert, self.rules.links[self.rules.links[:, 0] >= 0, :2].T
        goals = expert.goals if expert else ()
        read[[source for goal in goals for term in goal.reward for source in term.sources]] = True
        while (new := sources[read[targets] & ~read[sources]]).size:
            read[new] = True
        return read

    def _lay_out_actions(self) -> None:
        followed = self.data.followed()
        before, after = self.sampled[followed], self.sampled[followed] + self.substeps
        self.effects = np.array([action_effects(self.problem, condition) for condition in self.conditions])
        self.acted_on = np.flatnonzero(self.effects.any((0, 1))).astype(np.int32)
        self.recorded = np.zeros(self.rows, np.int32)  # [row]: the action after it
        self.recorded[self.sampled] = np.maximum(self.data.actions, 0)
        self.cause = np.full(self.rows, -1, np.int32)
        self.cause[after] = before
        self.unrecorded = after[self.data.actions[followed] < 0].astype(np.int32)
        self.fixed_effects = np.zeros((self.effects.shape[2], self.rows), np.uint8)
        self.fixed_effects[:, after] = self.effects[self.design[after], self.recorded[before]].T
        for design, condition in enumerate(self.conditions):
            for component, on in condition.holds.items():
                firsts = self.firsts[self.design[self.firsts] == design]
                self.fixed_effects[component, firsts] = HOLDS | FLIPS if on else HOLDS

    def _lay_out_laws(self) -> None:
        """After NOISY and BETWEEN come the fixed laws: of inputs, drivers and first states."""
        problem, fixed = self.problem, dict[tuple[bool, float], int]()

        def law(follows: bool, miss: float) -> int:
            return 2 + fixed.setdefault((follows, miss), len(fixed))

        own = enumerate(zip(noisy(problem), problem.flip_probabilities(0.0).tolist(), strict=True))
        last = [NOISY if shares else law(index not in problem.drivers, miss) for index, (shares, miss) in own]
        first = [
            [law(False, on) for on in initial_chances(problem, each).tolist()] for each in self.conditions
        ]
        self.laws = np.full((len(last), self.rows), BETWEEN, np.int32)
        self.laws[:, self.sampled] = np.array(last)[:, None]
        self.laws[:, self.firsts] = np.array(first)[self.design[self.firsts]].T
        if self.idle.any():
            self.laws[self.idle] = law(False, 0.5)
        self.follows = np.array([True, True, *(follows for follows, _ in fixed)])
        self.fixed_misses = np.array([miss for _, miss in fixed])
        self.last_laws = np.where(self.idle, self.laws[:, 0], last)

    def misses(self, dynamics: Floats, heat: float = 0.0) -> Floats:
        """[law, does the rule ask for a change, case], from each case's noise and inertia [2, case].

        Heat moves them towards a coin's.
        """
        noise, inertia = dynamics
        miss = np.zeros((len(self.follows), 2, len(noise)))
        miss[NOISY], miss[2:] = noise, self.fixed_misses[:, None, None]
        miss[:2, 1] += inertia * (1 - 2 * miss[:2, 1])
        if heat:
            following = miss[self.follows]
            miss[self.follows] = following + 0.5 * heat * (1 - 2 * following)
        return miss


def fit_for(problem: BooleanModel, substeps: int) -> BooleanModel:
    """The problem with rules that serve so many substeps: a driver must keep its value through them."""
    if problem.drivers and problem.substeps < substeps:
        return problem.replace(network={"substeps": substeps})
    return problem


def memory(components: int, rows: int) -> float:
    """Bytes, for 32 walkers."""
    return float(rows * (BYTES_PER_SITE * components + BYTES_PER_ROW))
