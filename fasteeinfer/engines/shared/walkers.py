"""Walkers that sample a Boolean network together with its hidden paths."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

import fasteeinfer._paths as _paths
from fasteeinfer.core import Data, Method, Model, Settings
from fasteeinfer.inference.lookahead import Accounts
from fasteeinfer.inference.sampling.moves import PathSampler, WalkerArrays
from fasteeinfer.inference.sampling.trace import Trace
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.models.boolean.rules import LANES
from fasteeinfer.utils import Bytes, Floats, Indices, Int32s, Integers, Mask, over_ranges

from .path_layout import (
    BETWEEN,
    NOISY,
    ExpertChoices,
    Layout,
    Parameters,
    rigidity,
    timing_prior,
    walk_seconds,
)

# Most of each sweep is spent around the rules that mix slowly, which are few. Such a rule can change only
# when the hidden paths near it happen to suit another. So those paths are redrawn, and the rule is tried
# again, many times for each visit to the rest of the network. These constants change only the speed.

SLOW = 2.0  # sweeps times the variance of a team's mean; independent draws give at most 1/8
EVERYWHERE = 0.15  # the least rate of visits
FADING = 0.5  # the share of attention that passes along a link
REACH = 4  # links


class Focus(NamedTuple):
    """How often a pass is expected to visit each component."""

    everywhere: float = 1.0  # with all the `Layout.tries` of its rule
    paths: Floats | float = 0.0  # besides that, for its path alone
    rules: Floats | float = 0.0  # and for its path and one try


EVEN = Focus()


def focus_from(trace: Trace, layout: Layout) -> Focus:
    """From the stretches that are over, so that it changes ever more rarely."""
    rules = layout.rules
    sweeps = trace.starts[-1] - trace.starts[0] if trace.starts else 0
    if not sweeps or not layout.tries.any():
        return EVEN
    by_value = (np.sum(trace.sums[:-1], 0) / sweeps).var(0)[: rules.first_value[-1]]
    by_unknown = np.maximum.reduceat(by_value, rules.first_value[:-1])
    slowness = np.zeros(len(layout.tries))
    owners = np.arange(len(slowness)).repeat(np.diff(rules.first_slot))
    np.maximum.at(slowness, owners, sweeps * by_unknown[rules.slots])
    shares = (slowness / max(slowness.max(), SLOW)) ** 2
    # Attention is handed on along the links of circuits. A weighted sum has too many.
    sources, targets = rules.links[rules.output[rules.links[:, 1]] >= 0, :2].T
    attention = shares.copy()
    for starts, ends in [(sources, targets), (targets, sources)] * REACH:
        np.maximum.at(attention, ends, attention[starts] * FADING)
    urgency = min(slowness.max() / SLOW, 1)
    visits = 3 * urgency * len(shares) / max(attention.sum() + 2 * shares.sum(), 1)
    return Focus(max(1 - urgency, EVERYWHERE), visits * attention, visits * shares)


# Thirty-two walkers, each with its own rules, noise, inertia and hidden paths; and one sweep of them.

Words = NDArray[np.uint32]  # with a bit for each walker
LEAST_MISS = 1e-5  # with less noise a component's path is fixed by the others', and only cascades move it
BLOCK, RULE_CASCADE, SITE_CASCADE, ACTION_CASCADE = range(4)
COOL = 0.1  # the heat below which cascades are tried
SITE_SHARE = 0.03  # of the weakly read sites: so many start a cascade in each sweep
FEWEST_SITES = 10
FIRST_STATE_SHARES = 0.02, 0.2  # with noise, and without
PARAMETERS_EVERY = 2  # sweeps, after the warm-up


@dataclass(eq=False)
class Walkers:
    settings: Settings  # [walker, unknown]
    states: Words  # [component, row]
    guesses: Int32s  # [unrecorded action, walker]
    point: Indices  # [walker]: its noise and inertia, in `Parameters`
    goal: Int32s | None = None  # `Accounts`, where the actions count
    confidence: Floats | None = None
    explanations: Floats | None = None  # their chances, from `AccountSampler.draw`
    tallies: NDArray[np.float32] | None = None  # of all the walkers, as in `src_ext/paths/cascades.pxi`

    @property
    def accounts(self) -> Accounts:
        assert self.goal is not None and self.confidence is not None
        return Accounts(self.goal, self.confidence)

    def copied_from(self, parents: Integers) -> Self:
        """Each lane takes the place of one of these."""
        copied = replace(
            self,
            settings=self.settings[parents],
            states=packed(unpacked(self.states)[..., parents]),
            guesses=self.guesses[:, parents],
            point=self.point[parents],
        )
        if self.goal is not None:
            copied.goal = self.goal.take(parents, 1)
            copied.confidence = self.accounts.confidence.take(parents, 1)
        return copied


def unpacked(words: Words) -> Bytes:
    """[..., lane]."""
    return np.unpackbits(words.astype("<u4")[..., None].view(np.uint8), axis=-1, bitorder="little")


def packed(bits: Bytes) -> Words:
    words = np.packbits(np.ascontiguousarray(bits), axis=-1, bitorder="little").view("<u4")
    return words[..., 0].astype(np.uint32)


def _repeated(rates: Floats, rng: Generator) -> Indices:
    """Each index so many times, rounded at random."""
    return np.arange(len(rates)).repeat((rates + rng.random(len(rates))).astype(int))


def _moves(kind: int, components: ArrayLike, numbers: ArrayLike) -> Int32s:
    """As `run` in `src_ext/paths/paths.pyx` takes them."""
    return np.stack(np.broadcast_arrays(kind, components, numbers), 1, dtype=np.int32)


class Sweeper:
    """The kernels' work space around a copy of some walkers. With `choices`, the actions count too."""

    def __init__(
        self, layout: Layout, parameters: Parameters, walkers: Walkers, choices: ExpertChoices | None = None
    ) -> None:
        self.layout = layout
        self.parameters = parameters
        self.choices = choices
        self._now = now = deepcopy(walkers)
        # Older walkers may have fewer rows.
        now.states = np.pad(now.states, ((0, 0), (0, layout.rows - now.states.shape[1])))
        self._actions = layout.recorded[:, None].repeat(LANES, 1)
        self._actions[layout.unrecorded - layout.substeps] = now.guesses
        self.paths = paths = _paths.Paths(layout, now.settings, now.states, self._actions)
        self.expert: Any = choices and _paths.ExpertTerm(paths, choices)
        self._blocks = _paths.BlockSampler(paths, self.expert)
        if now.tallies is None or now.tallies.shape[1] < layout.rows:
            now.tallies = np.zeros((*now.states.shape, 2), np.float32)
        self._cascades = _paths.CascadeSampler(paths, self.expert, now.tallies)
        self._weak = np.argwhere(layout.weak)
        self._weak_counts = layout.weak.sum(1)
        self._power: float | None = None

    @classmethod
    def start(
        cls,
        layout: Layout,
        parameters: Parameters,
        rng: Generator,
        settings: Settings | None = None,
        choices: ExpertChoices | None = None,
    ) -> Self:
        """At full heat, where paths follow the readings alone, and rules the prior unless they are given."""
        if settings is None:
            settings = layout.problem.draw_settings(LANES, rng)
        guesses = rng.integers(
            len(layout.problem.actions), size=(len(layout.unrecorded), LANES), dtype=np.int32
        )
        point = parameters.start(settings)
        walkers = Walkers(settings, np.zeros(layout.laws.shape, np.uint32), guesses, point)
        sweeper = cls(layout, parameters, walkers, choices)
        sweeper.set_laws(1.0, rng)
        sweeper.paths.draw_forward(True)
        return sweeper

    @property
    def now(self) -> Walkers:
        """A view, which the next sweep changes."""
        self._now.guesses = self._actions[self.layout.unrecorded - self.layout.substeps]
        return self._now

    @property
    def _dynamics(self) -> Floats:
        """[noise or inertia, walker]."""
        return self.parameters.values.take(self._now.point, 1)

    def filtered(self, lane: int, along_path: bool = False) -> tuple[float, Floats]:
        """`Paths.filter`: the log evidence, and the predictions [row of the data, component]."""
        predicted = np.empty(self.layout.laws.shape[::-1])
        return self.paths.filter(lane, along_path, predicted), predicted[self.layout.sampled]

    def mean_states(self, sweeps: int, rng: Generator, warmth: float = 1.0) -> Floats:
        """[row of the data, component]: the share of the walkers in which it is on, over so many sweeps."""
        total = np.zeros(self._now.states.shape)
        for number in range(sweeps):
            self.sweep(number, rng, warmth=warmth)
            total += np.bitwise_count(self._now.states)
        return total.T[self.layout.sampled] / (sweeps * LANES)

    def set_laws(self, heat: float, rng: Generator) -> Floats:
        misses = self.layout.misses(self._dynamics, heat)
        self.paths.set_laws(misses, int(rng.integers(2**64, dtype=np.uint64)))
        return misses

    def quench(self, rng: Generator) -> None:
        """Ends the heat: mends the sites that only it made possible."""
        self.set_laws(0.0, rng)
        self.paths.draw_forward(False)
        self._power = None

    def warm(self, number: int, before: float, warmth: float, rng: Generator, focus: Focus = EVEN) -> None:
        """One sweep, as the share of the warm-up that is over goes from `before` to `warmth`."""
        if heat_at(before) and not heat_at(warmth):
            self.quench(rng)
        self.sweep(number, rng, heat_at(warmth), warmth, focus)

    def anneal(self, sweeps: int, rng: Generator) -> None:
        for number in range(sweeps):
            self.warm(number, number / sweeps, (number + 1) / sweeps, rng)

    def sweep(
        self, number: int, rng: Generator, heat: float = 0.0, warmth: float = 1.0, focus: Focus = EVEN
    ) -> None:
        """Below a `warmth` of 1 the moves may be greedy, and the expert's term is being tempered in."""
        layout = self.layout
        misses = self.set_laws(heat, rng)
        warming = warmth < 1
        power = min(1.0, max(0.0, 3 * warmth - 1.5))
        if self.expert and power != self._power:
            self._power = power
            self._refresh_expert(rng, experts_only=True, draw=self._now.goal is None)
        if warming and heat <= COOL:
            self.paths.pool = self._now.settings.copy()
        free = misses[layout.last_laws, 0].min(1) >= LEAST_MISS
        rigid = rigidity(layout.problem, layout.substeps) if layout.tries.any() and not heat else 1
        moves = self._block_moves(focus, layout.passes * free / rigid, rng)
        if heat <= COOL:
            moves += self._cascade_moves(focus, rigid, free, rng)
        _paths.run(self._blocks, self._cascades, rng.permutation(np.concatenate(moves)), warming)
        if not heat and (warming or number % PARAMETERS_EVERY == 0):
            self._redraw_parameters(rng, experts_only=warming)
            self._cascades.learn()

    def _block_moves(self, focus: Focus, rates: Floats, rng: Generator) -> list[Int32s]:
        tries = self.layout.tries
        busy = ~self.layout.idle
        plain = _repeated(rates * focus.everywhere * (busy | (tries > 0)), rng)
        focused = _repeated(rates * focus.rules, rng)
        few_tries = np.where(self.layout.rules.output < 0, tries, np.minimum(tries, 1))
        return [
            _moves(BLOCK, plain, tries[plain]),
            _moves(BLOCK, focused, few_tries[focused]),
            _moves(BLOCK, _repeated(rates * focus.paths * busy, rng), 0),
        ]

    def _cascade_moves(self, focus: Focus, rigid: int, free: Mask, rng: Generator) -> list[Int32s]:
        layout = self.layout
        passes = layout.passes * ~layout.idle
        rule_rates = passes * rigid**1.5 * (focus.everywhere + focus.rules) * (layout.tries > 0)
        visits = passes * (focus.everywhere + focus.paths)
        counts = self._weak_counts
        weak = _repeated(visits * counts * (SITE_SHARE + FEWEST_SITES / max(1, len(self._weak))), rng)
        sites = self._weak[(counts.cumsum() - counts)[weak] + rng.integers(counts[weak])]
        # Much hangs on the first state of a component with no noise, and nothing else moves it.
        first = _repeated(visits * np.where(free, *FIRST_STATE_SHARES) * len(layout.firsts), rng)
        return [
            _moves(RULE_CASCADE, _repeated(rule_rates, rng), 0),
            _moves(SITE_CASCADE, *sites.T),
            _moves(SITE_CASCADE, first, rng.choice(layout.firsts, len(first))),
            _moves(ACTION_CASCADE, 0, np.tile(layout.unrecorded, layout.passes)),
        ]

    def _redraw_parameters(self, rng: Generator, experts_only: bool) -> None:
        now = self._now
        parameters = self.parameters
        if len(parameters.level) > 1:
            counts = self.paths.count_misses()[[NOISY, BETWEEN]]
            point = parameters.redraw(counts, now.point, rng)
            if now.goal is not None:  # the expert plans with the noise and the inertia, so has a say in them
                accepted = np.array(self.expert.accepts(parameters.values.take(point, 1)))
                point = np.where(unpacked(accepted), point, now.point)
            now.point = point
            parameters.write(point, now.settings)
        if self.expert:
            self._refresh_expert(rng, experts_only)

    def _refresh_expert(self, rng: Generator, experts_only: bool, draw: bool = True) -> None:
        now = self._now
        assert self.choices
        rows = self.choices.rows
        values = self.expert.action_values(self._dynamics)[:, :, rows]
        if draw:
            drawn = self.choices.accounts.draw(values, self._actions[rows], rng, experts_only)
            (now.goal, now.confidence), now.explanations = drawn
        self.expert.assume(*now.accounts, self._power)

    def log_fits(self) -> Floats:
        """[walker]: the log probability of its paths and the readings, up to a constant."""
        misses = self.layout.misses(self._dynamics).clip(1e-20, 1 - 1e-16)
        logs = np.stack([np.log1p(-misses), np.log(misses)], 2)
        read = np.einsum("cr,crw->w", self.layout.log_odds[..., 0], unpacked(self._now.states), dtype=float)
        return (self.paths.count_misses() * logs).sum((0, 1, 2)) + read


# The warm-up: walkers start where the rules do not matter, and are cooled to the posterior.

COOLING = 0.6  # of the warm-up
HOTTEST = 0.5
COOLEST = 0.004
STRAGGLING = 2.0  # interquartile ranges below the lower quartile


def heat_at(warmth: float) -> float:
    """It falls by the same factor in each sweep, and then to 0."""
    return HOTTEST * (COOLEST / HOTTEST) ** (warmth / COOLING) if warmth < COOLING else 0.0


def sound_parents(log_fits: Floats, rng: Generator) -> Indices:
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
        return layout, Parameters(layout, timing_prior(self.problem, Method("exact")))

    def start(self, settings: Settings, rng: Generator) -> WalkerArrays:
        def started(lanes: Indices, stream: Generator) -> WalkerArrays:
            return _by_walker(Sweeper.start(*self._model, stream, settings[lanes]).now)

        return _in_groups(started, len(settings), rng, 1)

    def sweep(self, walkers: WalkerArrays, heat: float, rng: Generator, threads: int) -> WalkerArrays:
        layout, parameters = self._model
        count = len(walkers["settings"])
        guesses = walkers.get("guesses", np.zeros((count, len(layout.unrecorded)), np.int32))

        def swept(lanes: Indices, stream: Generator) -> WalkerArrays:
            settings = walkers["settings"][lanes]
            states = packed(unpacked(walkers["paths"][lanes]).T[: len(layout.laws)])
            own = Walkers(settings, states, guesses[lanes].T, parameters.points_of(settings))
            sweeper = Sweeper(layout, parameters, own)
            if not heat:
                sweeper.quench(stream)
            sweeper.sweep(0, stream, heat_at(COOLING * (1 - heat)))
            return _by_walker(sweeper.now)

        return _in_groups(swept, count, rng, threads if self.seconds * count > THREADED_FROM else 1)


def _by_walker(now: Walkers) -> WalkerArrays:
    paths = packed(unpacked(np.pad(now.states, ((0, 32 - len(now.states)), (0, 0)))).T)
    return {"settings": now.settings, "paths": paths, "guesses": now.guesses.T}


def _in_groups(
    work: Callable[[Indices, Generator], WalkerArrays], count: int, rng: Generator, threads: int
) -> WalkerArrays:
    """Of 32 walkers each; the last is filled with repeats."""
    lanes = np.arange(count + -count % LANES).reshape(-1, LANES) % count
    streams = rng.spawn(len(lanes))
    parts = over_ranges(
        lambda first, last: list(map(work, lanes[first:last], streams[first:])), len(lanes), threads
    )
    return {
        name: np.concatenate([group[name] for part in parts for group in part])[:count]
        for name in parts[0][0]
    }
