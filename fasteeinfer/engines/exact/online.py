"""Algorithm 1's online step."""

from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from fasteeinfer.core import (
    NO_ACTION,
    UNRECORDED,
    Data,
    Job,
    Method,
    Model,
    Pinned,
    Posterior,
    Readings,
    Scores,
    check_condition,
    settles,
)
from fasteeinfer.engines.shared.series import Series
from fasteeinfer.inference.belief_choice import every_belief, with_beliefs
from fasteeinfer.inference.exhaustive import ScoreAccumulator, conclude
from fasteeinfer.kernels.filter import ACTION, CHOSEN, DESIGN, SLOT, STEP
from fasteeinfer.utils import Floats, Indices, InputError, Strings, one_of

from .engine import ExactEngine
from .filtering import Filters
from .scorer import Scorer

# The rows that an online inference has taken, checked as they arrive.


class OnlineRows:
    """The rows so far."""

    def __init__(self, problem: Model) -> None:
        self.problem = problem
        self.symbols: Strings = problem.symbols or ()
        self.has_depths: bool | None = None  # the first measurement decides
        self.rows: list[tuple[int, bool, Floats, float | None]] = []  # the action that led to it, first
        self.trajectories: list[tuple[int, str | None, str | None]] = []  # first row, experimenter, condition

    def readings(self, measurement: Any, depth: float | None) -> Readings:
        problem = self.problem
        names = problem.components
        if measurement is None or hasattr(measurement, "keys"):
            named = {} if measurement is None else dict(measurement)
            for name in named:
                one_of(name, names, "component")
            measurement = [named.get(name) for name in names]
        if self.symbols:
            measurement = [self._index(cell) for cell in np.ravel(np.array(measurement, object))]
        try:
            values = np.array(measurement, np.float64).reshape(1, len(names))
        except (TypeError, ValueError):
            raise InputError(
                f"a measurement is a number for each of {', '.join(names)}, not {measurement!r}"
            ) from None
        if depth is not None and not (isinstance(depth, int | float | np.number) and 0 < depth < np.inf):
            raise InputError(f"a depth must be a number above 0, not {depth!r}")
        row: Any = SimpleNamespace(  # as much like `Data` as the check needs
            values=values,
            columns=names,
            depth=None,
            labels=None,
            symbols=problem.symbols,
            where=lambda _: f"online data, row {len(self.rows) + 1}",
        )
        problem.observation.check(row)
        if self.has_depths != (depth is not None) and not np.isnan(values).all():
            if self.has_depths is not None:
                raise InputError("give a depth with every measurement, or with none")
            self.has_depths = depth is not None
        return Readings(values, None if depth is None else np.array([depth], np.float64))

    def _index(self, cell: Any) -> Any:
        """A text is a symbol, even if it spells a number; a number is a symbol's index."""
        if not isinstance(cell, str):
            return cell
        one_of(cell, self.symbols, "symbol")
        return self.symbols.index(cell)

    def data(self) -> Data:
        blank = NO_ACTION, False, np.full((1, self.problem.n_components), np.nan), None
        actions, chosen, values, depths = zip(*self.rows or [blank], strict=True)
        firsts, experimenters, conditions = zip(*self.trajectories or [(0, None, None)], strict=True)
        starts = np.array([*firsts, len(values)], np.int64)
        step = np.arange(len(values)) - starts[:-1].repeat(np.diff(starts))
        named = any(name is not None for name in experimenters)
        return Data(
            self.problem.components,
            self.problem.action_names,
            np.concatenate(values),
            np.roll(np.array(actions, np.int32), -1),
            np.roll(chosen, -1),
            starts,
            step * (self.problem.data_settings.step or 1.0),
            tuple(map(str, range(1, len(firsts) + 1))),
            tuple(name or "" for name in experimenters) if named else None,
            conditions if any(conditions) else None,
            np.array([depth or 1.0 for depth in depths]) if self.has_depths else None,
            source="online data",
            symbols=self.symbols or None,
        )


# Algorithm 1's online step: an inference that takes the data as they arrive.


class OnlineFilter:
    def __init__(self, engine: ExactEngine, problem: Model, likelihood: str | None, account: Pinned) -> None:
        self._engine = engine
        cache = engine.cache(problem, None)
        if not problem.complete:
            raise InputError(
                f"{problem.name} leaves out parameters, which cannot be estimated one step at a time: "
                "give them, or use the `problem` of a result from earlier data"
            )
        if ruleless := [problem.components[index] for index in problem.ruleless]:
            raise InputError(
                f"{problem.name} has no rule for {', '.join(ruleless)}: list them as `drivers`, give them "
                "rules, or use the `problem` of a result from earlier data"
            )
        if settles(problem):
            raise InputError(
                f"{problem.name}: `settle` is for `infer`; here, take those steps with no reading"
            )
        self._cache = cache
        self._problem = problem
        self._method = Method.of(problem, likelihood, account)
        self._history = OnlineRows(problem)
        biased = "biased" in self._method.accounts(None)
        self._believed = every_belief(problem) if biased else None
        # Beliefs that are restricted follow the data, so those scores are made afresh when they are read.
        self._recursive = self._believed is not None or not biased
        self._arithmetic = "plain"
        self._step = np.zeros((1, STEP), np.int32)
        self._filters: list[tuple[Indices, Indices, Filters]] = []  # with each run's row, and the classes
        self._active: list[Filters] = []
        self._filters_of: dict[tuple[str | None, str | None], tuple[list[Filters], int, int]] = {}

    def start(
        self,
        measurement: Any = None,
        *,
        experimenter: str | None = None,
        condition: str | None = None,
        depth: float | None = None,
    ) -> None:
        """Begin a trajectory from the initial distribution. The first `update` does this if you have not."""
        if experimenter is not None and not (isinstance(experimenter, str) and experimenter):
            raise InputError(f"an experimenter is a name, not {experimenter!r}")
        check_condition(self._problem, condition)
        history = self._history
        readings = history.readings(measurement, depth)
        history.trajectories.append((len(history.rows), experimenter, condition))
        history.rows.append((NO_ACTION, False, readings.values, depth))
        if (experimenter, condition) not in self._filters_of:
            return self._replay()
        self._select_filters()
        self._advance(self._problem.n_actions, False, readings)

    def update(
        self,
        action: str | int | None,
        measurement: Any = None,
        *,
        chosen: bool = True,
        depth: float | None = None,
    ) -> None:
        """Take an action and the measurement that followed it.

        Args:
            action: a name, an index, "?" if it was not recorded, or None if the problem has no actions.
            measurement: a number or a symbol for each component, in order or by name. None or NaN is missing.
            chosen: False if the design fixed the action, which is then not scored as a choice.
            depth: the sequencing depth, for count models.
        """
        problem = self._problem
        if action is None and not problem.has_actions:
            action = 0
        index = UNRECORDED if str(action) == "?" else problem.action_index(cast(str, action))
        if chosen not in (True, False):
            raise InputError(f"`chosen` is True or False, not {chosen!r}")
        readings = self._history.readings(measurement, depth)
        chosen = bool(chosen) and problem.has_actions
        if not self._history.rows:
            self.start()
        self._history.rows.append((index, chosen, readings.values, depth))
        self._advance(index, chosen, readings)

    def _advance(self, action: int, chosen: bool, readings: Readings) -> None:
        self._step[0, ACTION] = action
        self._step[0, CHOSEN] = chosen
        for filters in self._active:
            filters.advance(self._step, filters.compiled.evidence(readings, self._arithmetic == "log"))
            if filters.any_underflowed():
                self._arithmetic = "log"
                return self._replay()

    def _replay(self) -> None:
        """Take new filters through the history: for a new experimenter or design, or in logarithms."""
        if not self._recursive:
            return
        data = self.data
        cache = self._cache
        self._scorer = scorer = Scorer(self._engine, cache, self._job())
        self._filters = []
        by_series: dict[Series, list[Filters]] = {}
        for batch in cache.batches(self._problem.space.classes):
            for holds, by_stated in scorer.series.items():
                compiled = scorer.built(batch, holds, scorer.runs)
                compiled.q = cache.solve(compiled, scorer.accuracy(scorer.runs))
                for stated, series in by_stated.items():
                    experts, (rows, _) = scorer.laid_out(compiled, holds, scorer.runs, stated)
                    filters = Filters(
                        compiled, experts, series.conditions, series.slots, cache.threads, self._arithmetic
                    )
                    filters.run(series)
                    self._filters.append((rows, batch.rows, filters))
                    by_series.setdefault(series, []).append(filters)
        if any(filters.any_underflowed() for *_, filters in self._filters):
            self._arithmetic = "log"
            return self._replay()
        key_at = {first: (who, condition) for first, who, condition in self._history.trajectories}
        self._filters_of = {
            key_at[int(series.rows[step])]: (group, series.table[step, DESIGN], series.table[step, SLOT])
            for series, group in by_series.items()
            for step in np.flatnonzero(series.table[:, ACTION] == len(data.action_names))
        }
        self._select_filters()

    def _select_filters(self) -> None:
        self._active, self._step[0, DESIGN], self._step[0, SLOT] = self._filters_of[
            self._history.trajectories[-1][1:]
        ]

    @property
    def data(self) -> Data:
        """The data so far."""
        return self._history.data()

    def _job(self) -> Job:
        return Job(self._problem, self.data, self._method, 0, self._believed)

    def _scores(self, whole: bool) -> tuple[Scorer, Scores]:
        """`whole` asks for the attribution too, and for a scorer that holds the latest data."""
        space = self._problem.space
        classes = space.classes
        if not self._filters:
            scorer = Scorer(self._engine, self._cache, with_beliefs(self._engine, self._job(), None))
            return scorer, scorer.score(
                classes, weigh=lambda rows, total: total + space.log_mass_of(classes[rows])
            )
        scorer = self._scorer
        if whole or not scorer.single:  # an average depends on the history
            scorer = Scorer(self._engine, self._cache, self._job())
        terms = np.zeros((scorer.n_runs, len(scorer.names), 2, space.size))
        for runs, rows, filters in self._filters:
            terms[..., rows] += filters.scores()[runs]
        weigh = partial(np.add, space.log_mass_of(classes)) if whole else None
        return scorer, scorer.scores_of(scorer.mix(terms), classes, weigh)

    def conclude(self) -> Posterior:
        scorer, scores = self._scores(True)
        return conclude(scorer, ScoreAccumulator.of(self._problem.space.classes, scores))

    def running_scores(self) -> Floats:
        """[log-likelihood or transition term, candidate]."""
        scores = self._scores(False)[1]
        return self._problem.space.per_candidate(np.array([scores.log_likelihood, scores.transition]))

    def __repr__(self) -> str:
        what = f"{self._method.likelihood} inference on {self._problem.name}"
        return f"<Online {what}: {len(self._history.rows):,} rows>"
