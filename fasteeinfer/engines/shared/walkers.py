"""Walkers that sample a Boolean network together with its hidden paths."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

import fasteeinfer._paths as _paths
from fasteeinfer.core.data import Data
from fasteeinfer.core.job import Method
from fasteeinfer.core.model import Model
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.shared.path_layout import (
    BETWEEN,
    NOISY,
    ExpertChoices,
    Layout,
    Parameters,
    rigidity,
    timing_prior,
    walk_seconds,
)
from fasteeinfer.inference.lookahead import Accounts
from fasteeinfer.inference.sampling.moves import PathSampler, Random, WalkerArrays
from fasteeinfer.inference.sampling.trace import Trace
from fasteeinfer.models.boolean.circuit import LANES
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.resources import over_ranges

# Spends most of each sweep around the rules that mix slowly, which are few.
# Such a rule can change only when the hidden paths near it happen to suit another. So those paths are
# redrawn, and the rule is tried again, many times for each visit to the rest of the network.

LEAST_SWEEPS = 8  # that slowness is judged from
# Sweeps times the variance of a team's mean; independent draws give at most 1/8.
QUICK = 0.3
SLOW = 1.5
# In the time of a plain sweep.
EVERYWHERE = 0.5
MOST_FOCUSED = 2.0
# What is left of the attention after a link to such a component.
TO_HIDDEN = 0.6
TO_READ = 0.2
REACH = 4  # links
# What a proposal costs, and a second path in the block.
VISITS_PER_TRY = 0.4
VISITS_PER_PAIR = 4.0
# Visits in a sweep to a rule with a hidden regulator.
EXPLORING = 0.15
WHILE_COOLING = 0.6
PAIRED = 0.5  # of the focused time


class Focus(NamedTuple):
    """How often a sweep is expected to redraw each block."""

    paths: Floats  # [component]: its path alone
    rules: Floats  # [component]: its rule and its path
    pairs: Floats  # [`Layout.pairs`]: a rule, its target's path and a neighbour's

    @classmethod
    def even(cls, layout: Layout, rate: float = 1.0, exploring: float = EXPLORING) -> "Focus":
        """A rule that every walker has wrong looks settled, so all are tried with their hidden regulators."""
        tries = layout.tries
        (targets, neighbours, regulates) = layout.pairs.T
        pairs = regulates * (layout.hidden[neighbours] > 0.5)
        pairs = exploring * pairs / np.sqrt(np.bincount(targets, pairs)[targets].clip(1))
        return cls(np.where(tries, 0.0, rate), np.where(tries, rate, 0.0), pairs)


def focus_from(trace: Trace, layout: Layout) -> Focus:
    """From the stretches that are over, so that it changes ever more rarely."""
    rules = layout.rules
    tries = layout.tries
    plain = Focus.even(layout)
    base = Focus.even(layout, EVERYWHERE)
    if not trace.starts or (sweeps := trace.starts[-1] - trace.starts[0]) < LEAST_SWEEPS or not tries.any():
        return plain
    variance = (np.sum(trace.sums[:-1], 0) / sweeps).var(0)[: rules.first_value[-1]]
    slowness = np.zeros(len(tries))
    owners = np.arange(len(tries)).repeat(np.diff(rules.first_slot))
    np.maximum.at(
        slowness, owners, sweeps * np.maximum.reduceat(variance, rules.first_value[:-1])[rules.slots]
    )
    if slowness.max() <= QUICK:
        return plain
    shares = (slowness / slowness.max()) ** 1.5
    attention = _attention(shares, layout)
    each = 1 + VISITS_PER_TRY * tries
    targets, neighbours, regulates = layout.pairs.T
    pairs = (0.1 + layout.hidden[neighbours]) * (1 + regulates)
    pairs *= shares[targets] / np.bincount(targets, pairs)[targets]
    visits = MOST_FOCUSED * np.interp(slowness.max(), (QUICK, SLOW), (0.15, 1)) * each.sum()
    single = (1 - PAIRED) * visits / (attention.sum() + shares @ each)
    paired = PAIRED * visits / max(VISITS_PER_PAIR * pairs @ each[targets], 1.0)
    return Focus(base.paths + single * attention, base.rules + single * shares, base.pairs + paired * pairs)


def _attention(shares: Floats, layout: Layout) -> Floats:
    """[component]: these shares, handed on along links and fading, less what each already has."""
    sources, targets = layout.rules.links[layout.rules.links[:, 0] >= 0, :2].T
    kept = TO_READ + (TO_HIDDEN - TO_READ) * layout.hidden
    attention = shares.copy()
    np.maximum.at(attention, sources, shares[targets] * kept[sources] / TO_HIDDEN)  # a rule's own regulators
    for _ in range(REACH - 1):
        for starts, ends in ((sources, targets), (targets, sources)):
            np.maximum.at(attention, ends, attention[starts] * kept[ends])
    return attention - shares


# Thirty-two walkers, each with its own rules, noise, inertia and hidden paths; and one sweep of them.

LEAST_MISS = 1e-5  # with less noise a component's path is fixed by the others', and only cascades move it
GIVE_UP = 1e-8  # a cascade is abandoned once its ratio is this far from 1
COOL = 0.1  # the heat below which cascades are tried
SET = 0.015  # and that below which the paths have set, and rules follow their true prior
SITE_SHARE = 0.01  # of the weakly read sites: so many start a cascade in each sweep
FEWEST_SITES = 10
FIRST_STATE_SHARES = 0.02, 0.2  # with noise, and without
PARAMETERS_EVERY = 2  # sweeps, after the warm-up


@dataclass(eq=False)
class Walkers:
    settings: Settings  # [walker, unknown]
    states: NDArray[np.uint32]  # [component, row], with a bit for each walker
    guesses: NDArray[np.int32]  # [unrecorded action, walker]
    point: NDArray[np.int64]  # [walker]: its noise and inertia, in `Parameters`
    goal: NDArray[np.int32] | None = None  # `Accounts`, where the actions count
    confidence: Floats | None = None
    explanations: Floats | None = None  # their chances, from `AccountSampler.draw`

    def copied_from(self, parents: NDArray[np.integer]) -> Self:
        """Each lane takes the place of one of these."""
        states = packed(unpacked(self.states)[..., parents])
        copied = replace(
            self,
            settings=self.settings[parents],
            states=states,
            guesses=self.guesses[:, parents],
            point=self.point[parents],
        )
        if self.goal is not None and self.confidence is not None:
            copied.goal = self.goal.take(parents, 1)
            copied.confidence = self.confidence.take(parents, 1)
        return copied


def unpacked(words: NDArray[np.uint32]) -> NDArray[np.uint8]:
    """[..., lane]."""
    return np.unpackbits(words.astype("<u4")[..., None].view(np.uint8), axis=-1, bitorder="little")


def packed(bits: NDArray[np.uint8]) -> NDArray[np.uint32]:
    words = np.packbits(np.ascontiguousarray(bits), axis=-1, bitorder="little").view("<u4")
    return words[..., 0].astype(np.uint32)


def shares_on(words: NDArray[np.uint32]) -> Floats:
    return np.asarray(np.bitwise_count(words) / LANES)


def _repeated(rates: Floats, rng: Generator) -> NDArray[np.int32]:
    """Each index so many times, rounded at random."""
    return np.arange(len(rates), dtype=np.int32).repeat((rates + rng.random(len(rates))).astype(np.intp))


class Sweeper:
    """The kernels' work space around a copy of some walkers. With `choices`, the actions count too."""

    def __init__(
        self, layout: Layout, parameters: Parameters, walkers: Walkers, choices: ExpertChoices | None = None
    ) -> None:
        self.layout = layout
        self.parameters = parameters
        self.choices = choices
        self._now = now = deepcopy(walkers)
        self._actions = layout.recorded[:, None].repeat(LANES, 1)
        self._actions[layout.cause[layout.unrecorded]] = now.guesses
        self.paths = _paths.Paths(layout, now.settings, now.states, self._actions)
        self._expert = None if choices is None else _paths.ExpertTerm(self.paths, choices)
        self._blocks = _paths.BlockSampler(self.paths, self._expert)
        self._pairs = _paths.PairSampler(self.paths, self._expert)
        self._cascades = _paths.CascadeSampler(self.paths, self._expert)
        self._tries = layout.tries
        self._weak = np.argwhere(layout.weak).astype(np.int32)
        self._weak_counts = layout.weak.sum(1)
        self._power: float | None = None

    @classmethod
    def start(
        cls,
        layout: Layout,
        parameters: Parameters,
        settings: Settings,
        rng: Generator,
        choices: ExpertChoices | None = None,
    ) -> Self:
        """At full heat, where paths follow the readings alone."""
        guesses = rng.integers(
            len(layout.problem.actions), size=(len(layout.unrecorded), LANES), dtype=np.int32
        )
        point = parameters.start(settings, rng)
        sweeper = cls(
            layout,
            parameters,
            Walkers(settings, np.zeros(layout.laws.shape, np.uint32), guesses, point),
            choices,
        )
        sweeper.set_laws(1.0, rng)
        sweeper.paths.draw_forward(True)
        return sweeper

    @property
    def now(self) -> Walkers:
        """A view, which the next sweep changes."""
        self._now.guesses = self._actions[self.layout.cause[self.layout.unrecorded]]
        return self._now

    def keep_rules(self) -> None:
        self._tries = np.zeros_like(self._tries)

    def filtered(self, lane: int, along_path: bool = False) -> tuple[float, Floats]:
        """`Paths.filter`: the log evidence, and the predictions [row of the data, component]."""
        predicted = np.empty(self.layout.laws.shape[::-1])
        return self.paths.filter(lane, along_path, predicted), predicted[self.layout.sampled]

    def set_laws(self, heat: float, rng: Generator) -> Floats:
        misses = self.layout.misses(self.parameters.values[:, self._now.point], heat)
        self.paths.set_laws(misses, int(rng.integers(2**64, dtype=np.uint64)))
        return misses

    def quench(self, rng: Generator) -> None:
        """Ends the heat: mends the sites that only it made possible."""
        self.set_laws(0.0, rng)
        self.paths.draw_forward(False)
        self._power = None

    def sweep(
        self, number: int, rng: Generator, heat: float = 0.0, warmth: float = 1.0, focus: Focus | None = None
    ) -> None:
        """Below a `warmth` of 1 the moves may be greedy, and the expert's term is being tempered in."""
        layout = self.layout
        misses = self.set_laws(heat, rng)
        power = min(1.0, max(0.0, 3 * warmth - 1.5))
        if self._expert is not None and power != self._power:
            self._refresh_expert(power, rng, draw=self._now.goal is None, experts_only=True)
        free = misses[layout.last_laws, 0].min(1) >= LEAST_MISS
        self.paths.set_prior(layout.hot_prior if heat > SET else layout.rules.prior)
        focus = focus or Focus.even(layout, exploring=0.0)
        focus = Focus(*(layout.passes * rates for rates in focus))
        focus.paths[layout.idle] = 0
        if warmth < 1 and heat <= COOL:
            self.paths.pool = self._now.settings.copy()
        rigid = rigidity(layout.problem, layout.substeps) if self._tries.any() and not heat else 1
        self._redraw_blocks(Focus(*(rates / rigid for rates in focus)), free, rng)
        if heat <= COOL:
            # Where a rule's path can be summed out, one of its cascades a pass is enough.
            rates = np.where(free & (layout.substeps == 1), focus.rules.clip(0, layout.passes), focus.rules)
            self._cascades.run(
                self._cascade_starts(focus.paths + focus.rules, free, rng),
                rng.permutation(_repeated(rigid**1.5 * rates * (self._tries > 0) * ~layout.idle, rng)),
                np.tile(layout.unrecorded, layout.passes),
                GIVE_UP,
                1 / GIVE_UP if warmth == 1 else np.inf,
            )
        if not heat and (warmth < 1 or number % PARAMETERS_EVERY == 0):
            self._redraw_parameters(power, rng, experts_only=warmth < 1)

    def _redraw_blocks(self, focus: Focus, free: NDArray[np.bool_], rng: Generator) -> None:
        alone, with_rule, paired = (_repeated(rates, rng) for rates in focus)
        visits = np.stack([np.r_[alone, with_rule], np.r_[0 * alone, self._tries[with_rule]]], 1)
        self._blocks.visit(visits[rng.permutation(np.flatnonzero(free[visits[:, 0]]))])
        if paired.size:
            visits = self.layout.pairs[paired]
            visits[:, 2] = self._tries[visits[:, 0]]
            self._pairs.visit(visits[rng.permutation(np.flatnonzero(free[visits[:, 0]]))])

    def _cascade_starts(self, rates: Floats, free: NDArray[np.bool_], rng: Generator) -> NDArray[np.int32]:
        """[move, component and row]."""
        counts = self._weak_counts
        firsts = self.layout.firsts
        weak = _repeated(rates * counts * (SITE_SHARE + FEWEST_SITES / max(1, len(self._weak))), rng)
        sites = self._weak[(counts.cumsum() - counts)[weak] + rng.integers(counts[weak])]
        # Much hangs on the first state of a component with no noise, and nothing else moves it.
        first = _repeated(rates * np.where(free, *FIRST_STATE_SHARES) * len(firsts), rng)
        starts = np.stack([first, rng.choice(firsts, len(first))], 1)
        return np.concatenate([sites, starts], dtype=np.int32)[rng.permutation(len(sites) + len(starts))]

    def _redraw_parameters(self, power: float, rng: Generator, experts_only: bool) -> None:
        now = self._now
        parameters = self.parameters
        if parameters.size > 1:
            counts = self.paths.count_misses()[[NOISY, BETWEEN]]
            point = parameters.redraw(counts, now.point, rng)
            if self.choices is not None and now.goal is not None and now.confidence is not None:
                # The expert plans with the noise and the inertia, so has a say in them.
                terms = [
                    self.choices.accounts.log_terms(
                        *self.choices_at(each), Accounts(now.goal, now.confidence)
                    ).sum(0)
                    for each in (now.point, point)
                ]
                point = np.where(
                    power * (terms[0] - terms[1]) <= rng.exponential(size=LANES), point, now.point
                )
            now.point = point
            parameters.write(point, now.settings)
        if self._expert is not None:
            self._refresh_expert(power, rng, True, experts_only)

    def choices_at(self, point: NDArray[np.int64]) -> tuple[Floats, NDArray[np.int32]]:
        """Q[goal, action, choice, walker], and the actions [choice, walker]."""
        assert self._expert is not None and self.choices is not None
        values = self._expert.refresh(np.ascontiguousarray(self.parameters.values[:, point]))
        return values[:, :, self.choices.rows], self._actions[self.choices.rows]

    def _refresh_expert(self, power: float, rng: Generator, draw: bool, experts_only: bool) -> None:
        assert self._expert is not None and self.choices is not None
        now = self._now
        seen = self.choices_at(self._now.point)
        if draw:
            (now.goal, now.confidence), now.explanations = self.choices.accounts.draw(
                *seen, rng, experts_only
            )
        self._expert.assume(now.goal, now.confidence, power)
        self._power = power

    def log_fits(self) -> Floats:
        """[walker]: the log probability of its paths and the readings, up to a constant."""
        misses = self.layout.misses(self.parameters.values[:, self._now.point]).clip(1e-20, 1 - 1e-16)
        logs = np.stack([np.log1p(-misses), np.log(misses)], 2)
        read = np.einsum("cr,crw->w", self.layout.log_odds, unpacked(self._now.states), dtype=np.float64)
        return np.asarray((self.paths.count_misses() * logs).sum((0, 1, 2)) + read)


# The warm-up: walkers start where the rules do not matter, and are cooled to the posterior.

COOLING = 0.6  # of the warm-up
HOTTEST = 0.5
COOLEST = 0.004
STRAGGLING = 2.0  # interquartile ranges below the lower quartile


def heat_at(warmth: float) -> float:
    """It falls by the same factor in each sweep, and then to 0."""
    return float(HOTTEST * (COOLEST / HOTTEST) ** (warmth / COOLING)) if warmth < COOLING else 0.0


def warm(
    sweeper: Sweeper, number: int, before: float, warmth: float, rng: Generator, focus: Focus | None = None
) -> None:
    """One sweep, as the share of the warm-up that is over goes from `before` to `warmth`."""
    if heat_at(before) and not heat_at(warmth):
        sweeper.quench(rng)
    sweeper.sweep(number, rng, heat_at(warmth), warmth, focus)


def anneal(sweeper: Sweeper, sweeps: int, rng: Generator) -> None:
    for number in range(sweeps):
        warm(sweeper, number, number / sweeps, (number + 1) / sweeps, rng)


def sound_parents(log_fits: Floats, rng: Generator) -> NDArray[np.intp]:
    """Cooling leaves a few walkers trapped far below the rest. Copies of the others take their places."""
    lower, upper = np.quantile(log_fits, (0.25, 0.75))
    sound = log_fits >= lower - STRAGGLING * (upper - lower)
    return np.where(sound, np.arange(len(sound)), rng.choice(np.flatnonzero(sound), len(sound)))


# The path sampler for the exact engine's sampled search: any number of walkers, a sweep at a time.

LEAST_NOISE = 1e-3  # with less, the exact score is the better guide from the start
THREADED_FROM = 2e-3  # seconds


class WarmStart(PathSampler):
    """A walker's "paths" have a bit for each component, of which the exact engine takes fewer than 32."""

    @classmethod
    def of(cls, problem: Model, data: Data) -> "WarmStart | None":
        """None unless the problem suits it."""
        if not isinstance(problem, BooleanModel) or len({timing.substeps for timing in problem.timings}) > 1:
            return None
        return cls(problem, data) if all(level >= LEAST_NOISE for level in problem.noise_levels) else None

    def __init__(self, problem: BooleanModel, data: Data) -> None:
        self.problem = problem
        self.data = data
        self.seconds = walk_seconds(problem, len(data) * problem.substeps) / LANES

    @cached_property
    def _model(self) -> tuple[Layout, Parameters]:
        layout = Layout(self.problem, self.data, self.problem.substeps)
        prior = timing_prior(self.problem, Method("exact"))
        return layout, Parameters(layout, prior, prior)

    def start(self, settings: Settings, rng: Random) -> WalkerArrays:
        groups = [
            self._by_walker(Sweeper.start(*self._model, settings[lanes], rng))
            for lanes in _groups(len(settings))
        ]
        return _joined(groups, len(settings))

    def sweep(self, walkers: WalkerArrays, heat: float, rng: Random, threads: int) -> WalkerArrays:
        """Its "fits" add up once it is cold."""
        (layout, parameters) = self._model
        count = len(walkers["settings"])
        groups = _groups(count)
        d = len(self.problem.components)
        streams = rng.spawn(len(groups))
        guesses = walkers.get("guesses", np.zeros((count, len(layout.unrecorded)), np.int32))

        def swept(group: int) -> WalkerArrays:
            lanes = groups[group]
            stream = streams[group]
            settings = walkers["settings"][lanes]
            states = packed(unpacked(walkers["paths"][lanes]).T[:d])
            own = Walkers(settings, states, guesses[lanes].T, parameters.points_of(settings))
            sweeper = Sweeper(layout, parameters, own)
            if not heat:
                sweeper.quench(stream)
            sweeper.sweep(0, stream, heat_at(COOLING * (1 - heat)) if heat else 0.0)
            return self._by_walker(sweeper) | {
                "fits": walkers["fits"][lanes] + (0 if heat else sweeper.log_fits())
            }

        threads = threads if self.seconds * count > THREADED_FROM else 1
        parts = over_ranges(lambda first, last: list(map(swept, range(first, last))), len(groups), threads)
        return _joined([group for part in parts for group in part], count)

    def without_stragglers(self, walkers: WalkerArrays, rng: Random) -> WalkerArrays:
        parents = sound_parents(walkers["fits"], rng)
        return {name: part[parents] for name, part in walkers.items()}

    @staticmethod
    def _by_walker(sweeper: Sweeper) -> WalkerArrays:
        now = sweeper.now
        paths = packed(unpacked(np.pad(now.states, ((0, 32 - len(now.states)), (0, 0)))).T)
        return {"settings": now.settings, "paths": paths, "guesses": now.guesses.T, "fits": np.zeros(LANES)}


def _groups(count: int) -> list[np.ndarray]:
    """Of 32 walkers each; the last is filled with repeats."""
    return [np.arange(first, first + LANES) % count for first in range(0, count, LANES)]


def _joined(groups: list[WalkerArrays], count: int) -> WalkerArrays:
    return {name: np.concatenate([group[name] for group in groups])[:count] for name in groups[0]}
