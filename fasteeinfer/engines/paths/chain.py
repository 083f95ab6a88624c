"""One chain on hidden paths: a set of walkers for each likelihood and number of substeps."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from fasteeinfer.engines.paths.annealing import heat_at, sound_parents, warm
from fasteeinfer.engines.paths.choices import ExpertChoices
from fasteeinfer.engines.paths.focus import WHILE_COOLING, Focus, focus_from
from fasteeinfer.engines.paths.layout import Layout
from fasteeinfer.engines.paths.levels import LEVELS_EVERY, LevelSampler, table_of, with_levels
from fasteeinfer.engines.paths.parameters import Parameters
from fasteeinfer.engines.paths.walkers import COOL, Sweeper, Walkers
from fasteeinfer.inference.sampling import trace
from fasteeinfer.inference.sampling.chains import RunState
from fasteeinfer.models.boolean.rule_arrays import LANES
from fasteeinfer.models.boolean.timing import Timing
from fasteeinfer.utils.logspace import Floats

POOLED_EVERY = 4  # snapshots
NO_SETTINGS = np.zeros((1, 0), np.int32)


@dataclass(frozen=True)
class PathState(RunState):
    walkers: dict[str, Walkers]  # by `PathTarget.key`
    levels: dict[str, Floats] = field(default_factory=dict)  # likewise, once they have been drawn


@dataclass(frozen=True, eq=False)
class PathTarget:
    """What one set of walkers samples: under one likelihood, with one number of substeps."""

    name: str
    weight: float  # among those of its name
    layout: Layout
    parameters: Parameters
    choices: ExpertChoices | None

    @property
    def key(self) -> str:
        return f"{self.name} {self.layout.substeps}"


class PathChain:
    def __init__(
        self,
        targets: Sequence[PathTarget],
        timings: list[Timing],
        levels: LevelSampler | None,
        stream: tuple[int, int],
    ) -> None:
        self._targets, self._timings, self._levels, self._stream = targets, timings, levels, stream
        self._layouts = {
            each.key: each.layout.with_own_readings() if levels else each.layout for each in targets
        }
        self._names = list(dict.fromkeys(each.name for each in targets))
        self._sweepers: dict[str, Sweeper] = {}
        self._foci: dict[tuple[str, int], Focus] = {}

    def _random(self, iteration: int) -> Generator:
        """A stream for each iteration, so that a state need not hold one."""
        return np.random.default_rng([*self._stream, iteration, 1])

    def start(self) -> PathState:
        rng = self._random(0)
        for each in self._targets:
            layout = self._layouts[each.key]
            settings = layout.problem.draw_settings(LANES, rng)
            self._sweepers[each.key] = Sweeper.start(layout, each.parameters, settings, rng, each.choices)
        traces = {name: trace.Trace() for name in (*self._names, "accounts", "levels")}
        return PathState({key: sweeper.now for key, sweeper in self._sweepers.items()}, traces=traces)

    def iterate(self, state: PathState, warmth: float) -> PathState:
        iteration, sweepers, levels = state.iteration + 1, self._sweepers, dict(state.levels)
        rng = self._random(iteration)
        for each in self._targets:
            key, layout = each.key, self._layouts[each.key]
            if is_new := key not in sweepers:
                if key in levels:
                    layout.read(with_levels(layout.problem, levels[key]))
                sweepers[key] = Sweeper(layout, each.parameters, state.walkers[key], each.choices)
            if state.warmth < 1 == warmth:
                walkers = sweepers[key].now.copied_from(sound_parents(sweepers[key].log_fits(), rng))
                sweepers[key] = Sweeper(layout, each.parameters, walkers, each.choices)
            kept = state.traces[each.name]
            if kept.count and (
                is_new or kept.count == kept.starts[-1] + 1
            ):  # only the stretches that are over
                over = [
                    drawn
                    for at, drawn in zip(kept.taken, kept.snapshots, strict=True)
                    if at < kept.starts[-1]
                ]
                if over:
                    sweepers[key].paths.pool = np.concatenate(over[::-POOLED_EVERY], dtype=np.int32)
            warm(
                sweepers[key],
                iteration,
                state.warmth,
                warmth,
                rng,
                self._focus(each, kept, warmth),
            )
            if self._levels is not None and not heat_at(warmth) and iteration % LEVELS_EVERY == 0:
                levels[key] = self._levels.redraw(layout, sweepers[key].now, iteration, warmth == 1, rng)
                layout.read(with_levels(layout.problem, levels[key]))
        now = {key: sweeper.now for key, sweeper in sweepers.items()}
        state = replace(state, iteration=iteration, warmth=warmth, walkers=now, levels=levels)
        return replace(state, traces=self._recorded(state, rng)) if warmth == 1 else state

    def _focus(self, target: PathTarget, kept: trace.Trace, warmth: float) -> Focus:
        if warmth < 1:
            return Focus.even(target.layout, exploring=WHILE_COOLING if heat_at(warmth) < 2 * COOL else 0.0)
        key = target.key, max(kept.starts, default=0)
        if key not in self._foci:
            self._foci[key] = focus_from(kept, target.layout)
        return self._foci[key]

    def _recorded(self, state: PathState, rng: Generator) -> dict[str, trace.Trace]:
        lanes, traces, firsts = (
            np.arange(LANES),
            dict(state.traces),
            self._targets[0].layout.rules.first_value,
        )
        for name in self._names:
            own, draws = [each for each in self._targets if each.name == name], []
            shares = np.zeros((LANES, firsts[-1] + len(self._timings)))
            for each in own:
                now, parameters = state.walkers[each.key], each.parameters
                timing = self._timings.index(parameters.timings[0]) + parameters.timing[now.point]
                draws.append(np.column_stack([now.settings, timing, parameters.level[now.point]]))
                shares[lanes[:, None], firsts + draws[-1][:, :-1]] += each.weight
            picked = np.cumsum([each.weight for each in own[:-1]]).searchsorted(rng.random(LANES))
            traces[name] = trace.extended(traces[name], np.array(draws)[picked, lanes], shares)
        full = [each for each in self._targets if each.name == self._names[0]]
        means = {}
        if full[0].choices is not None:
            means["accounts"] = [state.walkers[each.key].explanations for each in full]
        if self._levels is not None:
            first = table_of(full[0].layout.problem.observation)
            means["levels"] = [state.levels.get(each.key, first) for each in full]
        for name, parts in means.items():
            mean = np.tensordot([each.weight for each in full], np.array(parts), 1)
            traces[name] = trace.extended(traces[name], NO_SETTINGS, mean.reshape(1, -1))
        return traces
