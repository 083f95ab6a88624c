"""`study`: how often inference finds the truth, and how much data that takes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from fasteeinfer.api.inference import infer
from fasteeinfer.api.registry import pack_problem, unpack_problem
from fasteeinfer.api.solved import SolvedProblem, unwrapped
from fasteeinfer.baselines import reveal
from fasteeinfer.core.data import Data
from fasteeinfer.core.model import Model
from fasteeinfer.core.protocols import Work
from fasteeinfer.core.space import Candidate
from fasteeinfer.engines.exact.cache import ModelCache
from fasteeinfer.engines.exact.engine import ExactEngine
from fasteeinfer.io import store
from fasteeinfer.parallel.checkpoint import OPEN_TIMINGS, Checkpoint, Filename, Portable, Shard, essence
from fasteeinfer.parallel.driver import Execution, carry_out
from fasteeinfer.simulation.simulator import Simulator
from fasteeinfer.studies.scoring import (
    EDGE_METRICS,
    METRICS,
    Metrics,
    batches,
    check_size,
    edge_metrics,
    score_constrained,
    score_runs,
)
from fasteeinfer.studies.settings import (
    ASSUMED_KEYS,
    SIMULATED_KEYS,
    Analysis,
    Setting,
    StudyAxes,
    axes_of,
    lay_out,
)
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.formatting import printable, terminal_width
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.progress import Tick, part_of, silent
from fasteeinfer.utils.records import as_tables
from fasteeinfer.utils.resources import require_memory
from fasteeinfer.utils.validation import as_list, one_of, whole_number

if TYPE_CHECKING:
    from distributed import Client


RUNS, GRADED_RUNS = 200, 5
STAGES, GRADED_STAGES = 10, 3  # reported on the way, if only the last is given
PART_RUNS, PART_ROWS, LEAST_PARTS = 100, 200_000, 8
SIDE_BY_SIDE_STATES = 1 << 12
KEPT_Q = 1 << 27  # entries of Q worth keeping between runs


class SimulatedRun(NamedTuple):
    truth: tuple[int, ...]
    data: Data
    states: np.ndarray
    spare_seed: int  # for anything more that is drawn about it


@dataclass(frozen=True, eq=False)
class StudyPlan:
    """Make one with `StudyPlan.of`, which takes the arguments of `study`."""

    problem: Model
    runs: int
    steps: list[int]
    likelihoods: list[str | None]
    fixed: dict[str, Any]
    vary: StudyAxes
    assume: StudyAxes
    seed: int

    @classmethod
    def of(
        cls,
        problem: Model | SolvedProblem,
        runs: int | None = None,
        steps: int | Iterable[int] = 100,
        *,
        likelihoods: str | Sequence[str] | None = None,
        vary: Mapping[str, Any] | None = None,
        assume: Mapping[str, Any] | None = None,
        seed: int = 0,
        **fixed: Any,
    ) -> "StudyPlan":
        problem = unwrapped(problem)[0]
        if isinstance(vary, Mapping) and "steps" in vary:  # one simulation serves every length
            steps = vary["steps"]
            vary = {key: values for key, values in vary.items() if key != "steps"}
        if likelihoods is None:
            likelihoods = ["robust", "conventional"] if problem.expert else ["conventional"]
        is_graded = problem.description.has_levels
        plan = cls(
            problem,
            whole_number((GRADED_RUNS if is_graded else RUNS) if runs is None else runs, 1, "runs"),
            _stages(steps, GRADED_STAGES if is_graded else STAGES),
            list(dict.fromkeys(as_list(likelihoods))) or [None],
            {key: value for key, value in fixed.items() if value is not None},
            axes_of(vary, SIMULATED_KEYS, "vary"),
            axes_of(assume, ASSUMED_KEYS, "assume"),
            whole_number(seed, 0, "seed"),
        )
        for setting in plan.settings:  # bad input is refused before any work
            _simulator(setting, None)
            for analysis in setting.analyses:
                check_size(analysis.problem)
                if {each.problem.description.has_levels for each in (setting, analysis)} != {is_graded}:
                    raise InputError("a study's problems must be all graded, or all not")
        cells = sum(len(setting.analyses) for setting in plan.settings) * len(plan.steps) * len(METRICS)
        require_memory(24 * cells * plan.runs, f"The outcomes of {plan.runs:,} runs")
        return plan

    @cached_property
    def settings(self) -> list[Setting]:
        return lay_out(self.problem, self.steps[-1], self.likelihoods, self.fixed, self.vary, self.assume)

    @cached_property
    def _shares(self) -> list[tuple[int, range]]:
        """Each part's setting and runs."""
        shares = []
        for index, setting in enumerate(self.settings):
            rows = setting.design.trajectories * (self.steps[-1] + 1)
            size = max(1, min(PART_RUNS, PART_ROWS // rows, self.runs * len(self.settings) // LEAST_PARTS))
            shares += [(index, range(self.runs)[first : first + size]) for first in range(0, self.runs, size)]
        return shares

    @property
    def parts(self) -> int:
        return len(self._shares)

    @property
    def wide(self) -> bool:
        """Whether one process should take the parts in turn: they are large, or call a user's function."""
        accounts = [setting.design.account for setting in self.settings]
        accounts += [each for named in accounts if isinstance(named, Mapping) for each in named.values()]
        states = max(setting.problem.n_states for setting in self.settings)
        return states > SIDE_BY_SIDE_STATES or any(map(callable, accounts))

    @cached_property
    def _simulator(self) -> Callable[[int, int | None], Simulator]:
        """A setting's. Parts share it, and the solved models of `_tools`."""
        return lru_cache(2)(lambda index, threads: _simulator(self.settings[index], threads))

    @cached_property
    def _tools(self) -> Callable[[Model, int | None], tuple[ModelCache, Metrics]]:
        def prepare(problem: Model, threads: int | None) -> tuple[ModelCache, Metrics]:
            small = problem.space.size * problem.n_states * len(problem.action_names) <= KEPT_Q
            return ModelCache(problem, threads, keep=small), Metrics(problem)

        return lru_cache(2 * len({analysis.problem for analysis in self.settings[0].analyses}))(prepare)

    def simulate(self, setting: int, run: int, threads: int | None = None) -> SimulatedRun:
        """One run, which depends on nothing but the seed and these two numbers."""
        simulator = self._simulator(setting, threads)
        truth = self.settings[setting].truth
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(setting, run)))
        if truth is None:  # a graded study has few runs, so its settings share their truths
            source = np.random.default_rng([self.seed, run]) if self.problem.description.has_levels else rng
            truth = tuple(simulator.problem.draw_settings(1, source)[0].tolist())
        data, states = simulator.draw(truth, rng)
        return SimulatedRun(truth, data, states, int(rng.integers(2**63)))

    def run(self, part: int, threads: int | None = None, tick: Tick = silent) -> dict[str, Any]:
        """The part's number, and its `outcomes` [analysis, metric, run, stage]."""
        index, numbers = self._shares[part]
        setting = self.settings[index]
        runs = []
        for number in numbers:
            tick(0)
            runs.append(self.simulate(index, number, threads))
        outcomes = [
            self._analyse(setting, analysis, runs, threads, part_of(tick, place, len(setting.analyses)))
            for place, analysis in enumerate(setting.analyses)
        ]
        return {"part": part, "outcomes": np.array(outcomes)}

    def _analyse(
        self, setting: Setting, analysis: Analysis, runs: list[SimulatedRun], threads: int | None, tick: Tick
    ) -> Floats:
        """[metric, run, stage]. A graded network is searched, and any other has every candidate scored."""
        problem = analysis.problem
        name = analysis.labels["likelihood"]
        truths = [_restated(run.truth, setting.problem, problem) for run in runs]
        data = [run.data for run in runs]
        if problem.description.has_levels:
            found = np.empty((len(EDGE_METRICS), len(runs), len(self.steps)))
            for run, stage in np.ndindex(found.shape[1:]):
                tick(run / len(runs))
                rows = (self.steps[stage] + 1) * setting.design.replicates
                first = data[run].select(range(setting.design.trajectories), rows)
                result = infer(
                    problem, first, name, account=analysis.account, threads=threads, progress=False
                )
                found[:, run, stage] = edge_metrics(result, truths[run])
            return found
        if name == "supervised":
            data = [reveal(setting.problem, run.data, run.states, seed=run.spare_seed) for run in runs]
        cache, metrics = self._tools(problem, threads)
        together = batches(cache, data, analysis.method, self.steps)
        outcomes = []
        for index, some in enumerate(together):
            ticks = part_of(tick, index, len(together))
            if name == "constrained":
                scores = score_constrained(cache, data[some], self.steps, ticks)[None]
            else:
                scores = score_runs(cache, data[some], analysis.method, self.steps, ticks)
            outcomes.append(metrics.metrics(scores, truths[some], analysis.method))
        return np.concatenate(outcomes, 1)

    def conclude(self, results: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
        """The table, from what `run` returned for every part, in any order."""
        if sorted(result["part"] for result in results) != list(range(self.parts)):
            raise InputError(f"this study needs each of its {self.parts} parts exactly once")
        by_setting: list[list[np.ndarray]] = [[] for _ in self.settings]
        for result in sorted(results, key=lambda result: result["part"]):
            by_setting[self._shares[result["part"]][0]].append(result["outcomes"])
        names = EDGE_METRICS if self.problem.description.has_levels else METRICS
        tables = [
            summarise(setting.labels | analysis.labels, self.steps, dict(zip(names, outcomes, strict=True)))
            for setting, pieces in zip(self.settings, by_setting, strict=True)
            for analysis, outcomes in zip(setting.analyses, np.concatenate(pieces, 2), strict=True)
        ]
        return pd.concat(tables, ignore_index=True)

    def to_dict(self) -> dict[str, Any]:
        """Plain tables and arrays, which `store` can encode."""
        packed = self._with_problems(as_tables(self), pack_problem)
        try:
            store.dumps([packed[name] for name in ("fixed", "vary", "assume")])
        except TypeError:
            raise InputError("a study whose experimenter is a function runs only in this process") from None
        return packed

    @classmethod
    def from_dict(cls, packed: Mapping[str, Any]) -> "StudyPlan":
        return cls(**cls._with_problems(packed, unpack_problem))

    @classmethod
    def _with_problems(cls, content: Mapping[str, Any], convert: Any) -> dict[str, Any]:
        fields = {name: content[name] for name in cls.__dataclass_fields__}
        fields["problem"] = convert(fields["problem"])
        for name in "vary", "assume":
            if "problem" in (axes := fields[name]):
                fields[name] = axes | {"problem": [(label, convert(each)) for label, each in axes["problem"]]}
        return fields


def _simulator(setting: Setting, threads: int | None) -> Simulator:
    return Simulator(setting.problem, setting.design, lambda: ExactEngine().planner(setting.problem, threads))


def summarise(labels: Mapping[str, Any], steps: Sequence[int], outcomes: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each stage, with the mean and standard error of each of `outcomes` [run, stage]."""
    columns = {**labels, "steps": steps}
    for name, values in outcomes.items():
        by_run = pd.DataFrame(values, dtype=float)
        columns |= {"runs": len(values), name: by_run.mean()}
        if name != "impossible":
            columns[f"{name}_se"] = by_run.sem()
    return pd.DataFrame(columns)


def _stages(steps: Any, count: int) -> list[int]:
    if not isinstance(steps, Iterable):
        last = whole_number(steps, 1, "steps")
        steps = [-(-last * stage // count) for stage in range(1, count + 1)]
    if not (stages := sorted({whole_number(each, 1, "steps") for each in steps})):
        raise InputError("steps: give at least one")
    return stages


def _restated(truth: tuple[int, ...], simulated: Model, assumed: Model) -> tuple[int, ...]:
    """The truth, in terms of the unknowns of the problem that inference assumes."""
    if assumed.unknowns == simulated.unknowns:
        return truth
    values = {u.name: u.values[setting] for u, setting in zip(simulated.unknowns, truth, strict=True)}
    return tuple(assumed.settings({u.name: values[u.name] for u in assumed.unknowns if u.name in values}))


@dataclass(frozen=True)
class Outcomes:
    part: int
    outcomes: Floats  # [analysis, metric, run, stage]
    progress: float = 1.0


class StudyWork(Work[Outcomes, pd.DataFrame], Portable):
    kind = "study"
    label = "Running the study"
    state_type = Outcomes

    def __init__(self, plan: StudyPlan) -> None:
        self.work = self
        self.plan = plan
        self.parts = plan.parts
        self.wide = plan.wide

    def advance(self, part: int, state: Outcomes | None, threads: int, tick: Tick = silent) -> Outcomes:
        return Outcomes(**self.plan.run(part, threads, tick))

    def conclude(self, states: Sequence[Outcomes], threads: int) -> pd.DataFrame:
        return self.plan.conclude([as_tables(state) for state in states])

    def inputs(self) -> dict[str, Any]:
        packed = self.plan.to_dict()
        problem = essence(packed.pop("problem")["tables"])
        seed = packed.pop("seed")
        inputs = {"problems": problem, "seeds": seed, "runs": packed.pop("runs"), "settings": packed}
        return inputs | {OPEN_TIMINGS: len(self.plan.problem.open_timings)}

    def to_dict(self) -> dict[str, Any]:
        return self.plan.to_dict()

    @classmethod
    def from_dict(cls, packed: dict[str, Any]) -> Self:
        return cls(StudyPlan.from_dict(packed))


def run_study(plan: StudyPlan, execution: Execution) -> Any:
    work = StudyWork(plan)
    return carry_out(StudyWork, lambda: work, work.inputs, execution)


def study_shard(
    problem: Model | SolvedProblem,
    shard: str | tuple[int, int],
    *,
    threads: int | None = None,
    client: Any = None,
    checkpoint: Filename | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Checkpoint:
    """Shard "I/N" of `study`'s runs, with I from 0. `save` each one, and `merge` the files."""
    execution = Execution(threads, client, checkpoint, Shard.of(shard), progress)
    finished: Checkpoint = run_study(StudyPlan.of(problem, **settings), execution)
    return finished


def study(
    problem: Model | SolvedProblem,
    runs: int | None = None,
    steps: int | Iterable[int] = 100,
    *,
    likelihoods: str | Sequence[str] | None = None,
    vary: Mapping[str, Any] | None = None,
    assume: Mapping[str, Any] | None = None,
    truth: Candidate | Literal["prior"] = None,
    seed: int = 0,
    threads: int | None = None,
    client: "Client | None" = None,
    checkpoint: Filename | None = None,
    progress: bool | None = None,
    **design: Any,
) -> pd.DataFrame:
    """Simulate and infer many times over: a row for each setting, likelihood and number of steps.

    The columns are means over the runs, with standard errors in `*_se`. Candidates that tie share the credit.
    `true_rate`: the most probable candidate is the truth. `error`: its L1 distance from the truth.
    `max_posterior`: its probability. `coverage`: the 90% credible set holds the truth. `dynamics_rate`: the
    most probable candidate has the truth's dynamics. `impossible`: no candidate could have made the data.

    A graded network has `found`: the share of its edges that are likelier than not, with the right sign;
    `precision`: the share of such claims that are right; and `area`, under the precision-recall curve.

    Args:
        runs: simulated data sets for each setting. By default 200, or 5 of a graded network.
        steps: the lengths to report at, or the last of ten; of three, if it is graded.
        likelihoods: by default "robust" and "conventional". The paper's baselines are "constrained" and
            "supervised". They all see the same runs.
        vary: lists of values to simulate, or tables of them by label, for any of: a problem's key such as
            "observation.sd", "truth", "problem", "fix" (unknowns to make known), or a key of `design`.
        assume: likewise, for what inference is told, where that differs from what was simulated: a problem's
            key (None leaves it to be inferred), "problem", "fix", or "account" to pin one under "robust".
        truth: a candidate, or "prior" to draw one for each run. By default, the problem's; if that is a
            graded network with no weights, it is drawn.
        client: as for `infer`.
        checkpoint: as for `infer`.
        design: as for `simulate`: trajectories, account, belief, protocol, goal, confidence, conditions,
            experimenters and replicates.
    """
    plan = StudyPlan.of(
        problem,
        runs,
        steps,
        likelihoods=likelihoods,
        vary=vary,
        assume=assume,
        truth=truth,
        seed=seed,
        **design,
    )
    return run_study(plan, Execution(threads, client, checkpoint, progress=progress))


def steps_needed(table: pd.DataFrame, target: float = 0.9, metric: str | None = None) -> pd.DataFrame:
    """For each setting of a study, the fewest steps tried from which `metric` stays at `target` or above.

    `steps` is missing where it is below the target at the end. `final` is its value there. The metric is by
    default `true_rate`, or `found` for a graded network.
    """
    metrics = EDGE_METRICS if "found" in table else ("true_rate", "dynamics_rate", "max_posterior")
    metric = metric or metrics[0]
    one_of(metric, metrics, "metric")
    if not 0 < target <= 1:
        raise InputError(f"the target is a probability above 0, not {target}")
    keys = list(table.columns[: table.columns.get_loc("steps")])
    rows = []
    for labels, course in table.groupby(keys, sort=False):
        enough = course["steps"][(course[metric] >= target)[::-1].cummin()[::-1]]
        rows.append((*labels, enough.min(), course[metric].iloc[-1]))
    return pd.DataFrame(rows, columns=[*keys, "steps", "final"]).astype({"steps": "Int64"})


SHOWN = ("true_rate", "error", "max_posterior", "coverage")


def _printed(table: pd.DataFrame) -> str:
    return str(
        table.map(lambda cell: printable(str(cell))).to_string(line_width=terminal_width(), index=False)
    )


def as_text(table: pd.DataFrame, target: float) -> str:
    """The means with their standard errors, and the answer to "how much data do I need?"."""
    shown = table.loc[:, :"steps"].copy()
    is_graded = "found" in table
    for name in EDGE_METRICS if is_graded else SHOWN:
        shown[name] = table[name].map("{:.3f}".format) + table[f"{name}_se"].map(" +- {:.3f}".format)
        shown[name] = shown[name].str.replace(r"( \+- )?nan", "", regex=True)
    twins = not is_graded and (table["dynamics_rate"] > table["true_rate"] + 1e-9).any()
    for name, is_shown in (("dynamics_rate", twins), ("impossible", np.any(table.get("impossible")))):
        if is_shown:
            shown[name] = table[name].map("{:.3f}".format)
    needed = steps_needed(table, target).drop(columns="final")
    needed["steps"] = needed["steps"].astype("string").fillna(f"over {table['steps'].max()}")
    aim = "find {:g}% of the edges" if is_graded else "name the true model in {:g}% of runs"
    lines = [
        f"Means of {table['runs'].iloc[0]:,} runs, +- one standard error",
        _printed(shown),
        f"\nSteps in each trajectory that it takes to {aim.format(100 * target)}",
        _printed(needed),
    ]
    if twins:
        lines.append(
            "\nOther candidates have the same dynamics as the truth, and no amount of data tells them apart: "
            "dynamics_rate counts them as right."
        )
    return "\n".join(lines)
