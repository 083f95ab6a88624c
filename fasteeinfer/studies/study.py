"""`study`: how often inference finds the truth, and how much data that takes."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fasteeinfer.api.inference import SolvedProblem, infer, unwrapped
from fasteeinfer.api.registry import pack_problem, unpack_problem
from fasteeinfer.baselines import constrain, reveal
from fasteeinfer.core import (
    NO_ACTION,
    Data,
    Job,
    Method,
    Model,
    Posterior,
    Work,
    expert_term,
    guarded_posterior,
    with_settling,
)
from fasteeinfer.engines.exact.cache import ModelCache
from fasteeinfer.engines.exact.engine import ExactEngine
from fasteeinfer.explain.tables import CREDIBLE, plain
from fasteeinfer.inference.belief_choice import every_belief
from fasteeinfer.inference.exhaustive import MOST_KEPT
from fasteeinfer.io import store
from fasteeinfer.parallel.checkpoint import OPEN_TIMINGS, Checkpoint, Filename, Portable, Shard, essence
from fasteeinfer.parallel.driver import carry_out
from fasteeinfer.simulation.simulator import Design, Simulator
from fasteeinfer.utils import (
    ROUNDING,
    AnyDict,
    AnyMapping,
    Floats,
    InputError,
    Ints,
    Tick,
    TooLargeError,
    as_list,
    as_tables,
    frame_text,
    one_of,
    require_memory,
    shares,
    silent,
    suggestion,
    whole_number,
)

KEPT_Q = 1 << 27  # entries of Q worth keeping between runs


def first_rows(data: Data, rows: int) -> Data:
    """As they stood when each trajectory had so many."""
    data = data.select(range(len(data.trajectories)), rows)
    last = ~data.followed()
    data.actions[last] = NO_ACTION
    data.chosen[last] = False
    return data


EDGE_METRICS = ("found", "precision", "area")
METRICS = ("true_rate", "error", "max_posterior", "coverage", "dynamics_rate", "impossible")
Steps = Sequence[int]


def edge_metrics(result: Posterior, truth: Sequence[int]) -> tuple[float, float, float]:
    """An edge is claimed if it is likelier than not. Each is NaN if it is a share of nothing."""
    positions, *_, chances = result.problem.unknown_edges(result.summary.log_marginals)
    signs = np.array([*result.problem.values_of(truth).values()])[positions]
    negative, absent, positive = chances.T
    claimed = np.sign(positive - negative) * (absent < 0.5)
    right = (claimed * signs > 0).sum()
    hits = signs[absent.argsort()] != 0
    precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
    with np.errstate(invalid="ignore"):
        return right / hits.sum(), right / abs(claimed).sum(), precisions @ hits / hits.sum()


class Judge:
    """Scores a run under every class of one problem, after each of some numbers of steps."""

    def __init__(self, problem: Model, threads: int) -> None:
        self.problem = problem
        self.threads = threads
        self.space = space = problem.space
        is_small = space.size * problem.n_states * problem.n_actions <= KEPT_Q
        self._engine = ExactEngine(ModelCache(problem, threads, keep=is_small))
        self._class_of = space.class_of_each()

    def scores(self, data: Data, method: Method, steps: Steps, tick: Tick) -> Floats:
        """What `infer` would give, as [log-likelihood or transition term, stage, class]."""
        problem = self.problem

        def by_stage(job: Job, stages: Any = None) -> Floats:
            scorer = self._engine.likelihood(job, self.threads, stages)
            return np.sum(scorer.score(self.space.classes, tick)[:2], 1)

        is_biased = "biased" in method.accounts(None)
        believed = every_belief(problem) if is_biased else None
        if not problem.complete or (is_biased and believed is None):  # each stage needs its own estimates
            jobs = (Job(problem, with_settling(problem, first_rows(data, n + 1)), method) for n in steps)
            return np.hstack([by_stage(self._engine.prepare(job, self.threads, tick)) for job in jobs])
        problem.check_data(data)
        job = Job(problem, with_settling(problem, data), method, 0, believed)
        stages = np.zeros(len(job.data), np.intp)
        stages[job.data.recorded()] = np.searchsorted(steps, data.row_numbers % data.starts[1])
        return by_stage(job, stages)

    def constrained_scores(self, data: Data, method: Method, steps: Steps, tick: Tick) -> Floats:
        """The baseline (38), as log-likelihoods [1, stage, class]."""
        measured = self.scores(data, Method("conventional"), steps, tick)[0]
        actions = expert_term(*self.scores(data, method, steps, tick))
        chosen = data.chosen.reshape(len(data.trajectories), -1).sum(0)
        choices = chosen.cumsum()[np.subtract(steps, 1)]
        log_mass = self.space.log_mass_of(self.space.classes)
        return constrain(measured, actions, choices, log_prior=log_mass).log_likelihood[None]

    def metrics(self, by_class: Floats, truth: Ints, method: Method) -> list[Any]:
        """[metric][stage], from `scores`. Candidates that tie share the credit, as if drawn by lot."""
        posterior = guarded_posterior(self.problem, method, by_class.take(self._class_of, 2))
        impossible = ~posterior.any(1)
        posterior[impossible] = shares(self.space.log_prior())[0]  # nothing was learnt
        greatest = posterior.max(1)
        winners = greatest * (1 - ROUNDING) <= posterior.T
        credit = winners / winners.sum(0)
        index = self.problem.position(truth)
        return [
            credit[index],
            self.problem.distances(truth) @ credit,
            greatest,
            _coverage(posterior.T, posterior[:, index]),
            credit[self._class_of == self._class_of[index]].sum(0),
            impossible,
        ]


def _coverage(posterior: Floats, true_mass: Floats) -> Floats:
    """The chance that the smallest credible set holds the truth, from [candidate, stage]."""
    above = posterior > true_mass * (1 + ROUNDING)
    tied = (posterior >= true_mass * (1 - ROUNDING)).sum(0) - above.sum(0)
    lacking = CREDIBLE - 1e-12 - (above * posterior).sum(0)
    return np.clip(np.ceil(lacking / (true_mass + 1e-300)) / tied, 0, 1)


# What a study varies, and how it is run.

RUNS, GRADED_RUNS = 200, 5
STAGES, GRADED_STAGES = 10, 3  # reported on the way, if only the last is given
PART_RUNS, PART_ROWS, LEAST_PARTS = 100, 200_000, 8  # stored shards depend on these
SIDE_BY_SIDE_STATES = 1 << 12
MOST_SETTINGS = 10_000

StudyAxes = dict[str, list[tuple[Any, Any]]]  # key -> its values, each after its label in the table
DESIGN_KEYS = Design._fields[1:]  # all but the steps
BASELINES: dict[Any, str] = {"constrained": "paper", "supervised": "conventional"}  # and what each builds on
TABLES = ("network.", "actions.", "conditions.", "expert.", "observation.", "data.")


class Analysis(NamedTuple):
    """One way to infer from a run's data."""

    labels: AnyDict
    problem: Model
    method: Method
    account: Any  # that was pinned


class Setting(NamedTuple):
    """One experiment. All of its analyses see the same runs."""

    labels: AnyDict
    problem: Model
    design: Design
    truth: Ints | None  # None draws one for each run
    analyses: list[Analysis]


def _axes(given: Any, what: str, *keys: str) -> StudyAxes:
    """Each key has a list of values, a table of values by label, or one value."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"`{what}` maps keys to lists of values, as in {{'observation.sd': [10, 30]}}")
    axes = {}
    for key, values in (given or {}).items():
        if key not in keys and not str(key).startswith(TABLES):
            raise InputError(
                f"cannot {what} {key!r}{suggestion(str(key), keys)}: the keys are {', '.join(keys)}, "
                "and a problem's own, such as observation.sd"
            )
        if isinstance(values, Mapping):
            pairs = list(values.items())
        else:
            pairs = [(_label(value), value) for value in as_list(values)]
        if not 0 < len(pairs) == len(dict(pairs)):
            raise InputError(
                f"{what} {key}: give one or more values that differ, or a table of them by label"
            )
        axes[key] = pairs
    return axes


def _label(value: Any) -> Any:
    if value is None:
        return "left out"
    if isinstance(value, Real | str):
        return plain(value)
    return getattr(value, "name", None) or getattr(value, "__name__", str(value))


def _combinations(axes: StudyAxes) -> Iterator[list[AnyDict]]:
    """Labels, and values. The last key varies fastest."""
    for pairs in itertools.product(*axes.values()):
        yield [{key: pair[side] for key, pair in zip(axes, pairs, strict=True)} for side in (0, 1)]


def _edited(problem: Model, changes: AnyMapping) -> Any:
    problem = changes.get("problem", problem)
    if not isinstance(problem, Model):
        raise InputError(f"{problem!r} is not a problem: make one with `load_problem`")
    for key, value in changes.items():
        if "." in key:
            table, name, *inner = key.split(".", 2)
            if inner:  # such as actions.dose.cost
                entries = problem.to_dict().get(table, {}).get(name)
                if not isinstance(entries, Mapping):
                    raise InputError(f"{key}: {problem.name} has no table {table}.{name}")
                value = {k: v for k, v in {**entries, inner[0]: value}.items() if v is not None}
            problem = problem.replace(**{table: {name: value}})
    return problem.fix(changes["fix"]) if changes.get("fix") else problem


class SimulatedRun(NamedTuple):
    truth: Ints
    data: Data
    states: np.ndarray
    spare_seed: int  # for anything more that is drawn about it


@dataclass
class Outcomes:
    part: int
    outcomes: Floats  # [analysis, metric, run, stage]
    progress: float = 1.0


@dataclass(eq=False)
class Study(Work[Outcomes, pd.DataFrame], Portable):
    """Make one with `Study.of`, which takes the arguments of `study`. Bad input is refused at once."""

    problem: Model
    runs: int
    steps: list[int]
    likelihoods: list[str | None]
    fixed: AnyDict
    vary: StudyAxes
    assume: StudyAxes
    seed: int

    kind = "study"
    label = "Running the study"
    state_type = Outcomes

    @classmethod
    def of(
        cls,
        problem: Any,
        runs: int | None = None,
        steps: Any = 100,
        likelihoods: Any = None,
        vary: Any = None,
        assume: Any = None,
        seed: int = 0,
        **fixed: Any,
    ) -> Self:
        problem = unwrapped(problem)[0]
        vary = _axes(vary, "vary", *DESIGN_KEYS, "steps", "truth", "problem", "fix")
        if "steps" in vary:  # one simulation serves every length
            steps = dict(vary.pop("steps")).values()
        if likelihoods is None:
            likelihoods = ["robust", "conventional"] if problem.expert else "conventional"
        is_graded = problem.description.has_levels
        return cls(
            problem,
            whole_number((GRADED_RUNS if is_graded else RUNS) if runs is None else runs, 1, "runs"),
            _stages(steps, GRADED_STAGES if is_graded else STAGES),
            list(dict.fromkeys(as_list(likelihoods))) or [None],
            {key: value for key, value in fixed.items() if value is not None},
            vary,
            _axes(assume, "assume", "account", "problem", "fix"),
            whole_number(seed, 0, "seed"),
        )

    def __post_init__(self) -> None:
        count = math.prod(map(len, (*self.vary.values(), *self.assume.values())))
        if count > MOST_SETTINGS:
            raise TooLargeError(f"this study has {count:,} settings, and the limit is {MOST_SETTINGS:,}")
        cells = count * len(self.likelihoods) * len(self.steps) * len(METRICS)
        require_memory(24 * cells * self.runs, f"The outcomes of {self.runs:,} runs")
        if "account" in self.assume and not {None, "robust"} & set(self.likelihoods):
            raise InputError("an account can be assumed only under the robust likelihood")
        for key in self.fixed:
            one_of(key, (*DESIGN_KEYS, "truth"), "option")
            if key in self.vary:
                raise InputError(f"{key} is both given and varied: leave out one of the two")
        self.work = self
        self.is_graded = self.problem.description.has_levels
        self.settings = [self._setting(*each) for each in _combinations(self.vary)]
        # Parts share a setting's simulator, and its analyses' solved models.
        self._simulator = lru_cache(2)(self._new_simulator)
        self._judge = lru_cache(2 * count // len(self.settings))(Judge)
        self._shares = []  # each part's setting and runs
        for index, setting in enumerate(self.settings):
            # One process takes the parts in turn if they are large, or call a user's function.
            accounts = self._simulator(index, None).accounts.values()
            self.wide |= setting.problem.n_states > SIDE_BY_SIDE_STATES or any(map(callable, accounts))
            rows = setting.design.trajectories * (self.steps[-1] + 1)
            size = max(1, min(PART_RUNS, PART_ROWS // rows, self.runs * len(self.settings) // LEAST_PARTS))
            self._shares += [
                (index, range(self.runs)[first : first + size]) for first in range(0, self.runs, size)
            ]
        self.parts = len(self._shares)

    def _setting(self, labels: AnyDict, varied: AnyDict) -> Setting:
        changes = self.fixed | varied
        problem = _edited(self.problem, varied)
        design = Design(self.steps[-1], **{key: changes[key] for key in changes.keys() & DESIGN_KEYS})
        analyses = list(self._analyses(problem))
        candidate = changes.get("truth")
        if candidate is None and self.is_graded:  # an edge with no weight is absent
            signs = np.sign(problem.edges.stated[problem.edges.places])
            candidate = signs.astype(int).tolist() if signs.any() else "prior"
        truth = None if str(candidate) == "prior" else problem.settings(candidate)
        return Setting(labels, problem, design, truth, analyses)

    def _analyses(self, simulated: Model) -> Iterator[Analysis]:
        for labels, changes in _combinations(self.assume):
            problem = _edited(simulated, changes)
            if not problem.description.has_levels == simulated.description.has_levels == self.is_graded:
                raise InputError("a study's problems must be all graded, or all not")
            if not self.is_graded and problem.n_candidates > MOST_KEPT:
                raise TooLargeError(
                    f"a study scores every candidate in every run, and {problem.name} has over "
                    f"{MOST_KEPT:,}: make fewer things unknown"
                )
            named = {f"assumed {key}": label for key, label in labels.items()}
            for name in self.likelihoods:
                pinned = changes.get("account") if name in (None, "robust") else None
                method = Method.of(problem, BASELINES.get(name, name), pinned)
                yield Analysis(named | {"likelihood": name or method.likelihood}, problem, method, pinned)

    def _new_simulator(self, index: int, threads: int | None) -> Simulator:
        _, problem, design, *_ = self.settings[index]
        return Simulator(problem, design, lambda: ExactEngine().planner(problem, threads))

    def simulate(self, setting: int, run: int, threads: int | None = None) -> SimulatedRun:
        """One run, which depends on nothing but the seed and these two numbers."""
        simulator = self._simulator(setting, threads)
        truth = self.settings[setting].truth
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(setting, run)))
        if truth is None:  # a graded study has few runs, so its settings share their truths
            source = np.random.default_rng([self.seed, run]) if self.is_graded else rng
            truth = tuple(simulator.problem.draw_settings(1, source)[0].tolist())
        return SimulatedRun(truth, *simulator.draw(truth, rng), int(rng.integers(2**63)))

    def advance(self, part: int, state: Outcomes | None, threads: int, tick: Tick = silent) -> Outcomes:
        index, numbers = self._shares[part]
        setting = self.settings[index]
        runs = []
        for number in numbers:
            tick(0)  # which is how the driver stops a part
            runs.append(self.simulate(index, number, threads))
        outcomes = [
            [self._analyse(setting, analysis, run, threads, tick) for run in runs]
            for analysis in setting.analyses
        ]
        return Outcomes(part, np.swapaxes(outcomes, 1, 2))

    def _analyse(
        self, setting: Setting, analysis: Analysis, run: SimulatedRun, threads: int, tick: Tick
    ) -> Any:
        """[metric, stage]. A graded network is searched, and any other has every candidate scored."""
        labels, problem, method, account = analysis
        name = labels["likelihood"]
        truth = _restated(run.truth, setting.problem, problem)
        data = run.data
        if self.is_graded:
            found = []
            for steps in self.steps:
                tick(0)
                first = first_rows(data, (steps + 1) * setting.design.replicates)
                result = infer(problem, first, name, account=account, threads=threads, progress=False)
                found.append(edge_metrics(result, truth))
            return np.transpose(found)
        if name == "supervised":
            data = reveal(setting.problem, data, run.states, seed=run.spare_seed)
        judge = self._judge(problem, threads)
        score = judge.constrained_scores if name == "constrained" else judge.scores
        return judge.metrics(score(data, method, self.steps, tick), truth, method)

    def conclude(self, states: Sequence[Outcomes], threads: int) -> pd.DataFrame:
        names = EDGE_METRICS if self.is_graded else METRICS
        tables = []
        for index, setting in enumerate(self.settings):
            own = np.concatenate([each.outcomes for each in states if self._shares[each.part][0] == index], 2)
            for analysis, outcomes in zip(setting.analyses, own, strict=True):
                by_name = dict(zip(names, outcomes, strict=True))
                tables.append(summarise(setting.labels | analysis.labels, self.steps, by_name))
        return pd.concat(tables, ignore_index=True)

    def inputs(self) -> AnyDict:
        packed = self.to_dict()
        return {
            "problems": essence(packed.pop("problem")["tables"]),
            "seeds": packed.pop("seed"),
            "runs": packed.pop("runs"),
            "settings": packed,
            OPEN_TIMINGS: len(self.problem.open_timings),
        }

    def to_dict(self) -> AnyDict:
        packed = _with_problems(as_tables(self), pack_problem)
        try:
            store.dumps(packed)
        except TypeError:
            raise InputError("a study whose experimenter is a function runs only in this process") from None
        return packed

    @classmethod
    def from_dict(cls, packed: AnyDict) -> Self:
        return cls(**_with_problems(packed, unpack_problem))


def _with_problems(study: AnyDict, convert: Any) -> AnyDict:
    """A study's fields, with each problem among them converted."""
    study = study | {"problem": convert(study["problem"])}
    for name in "vary", "assume":
        if "problem" in (axes := study[name]):
            study[name] = axes | {"problem": [(label, convert(each)) for label, each in axes["problem"]]}
    return study


def summarise(labels: AnyMapping, steps: Sequence[int], outcomes: AnyMapping) -> pd.DataFrame:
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


def _restated(truth: Ints, simulated: Model, assumed: Model) -> Ints:
    """The truth, in terms of the unknowns of the problem that inference assumes."""
    if assumed.unknowns == simulated.unknowns:
        return truth
    values = simulated.values_of(truth)
    return assumed.settings({u.name: values[u.name] for u in assumed.unknowns if u.name in values})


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
    work = Study.of(problem, **settings)
    return carry_out(Study, work, work.inputs, threads, client, checkpoint, Shard.of(shard), progress)


def study(
    problem: Model | SolvedProblem,
    runs: int | None = None,
    steps: int | Iterable[int] = 100,
    *,
    likelihoods: str | Sequence[str] | None = None,
    vary: AnyMapping | None = None,
    assume: AnyMapping | None = None,
    truth: Any = None,
    seed: int = 0,
    threads: int | None = None,
    client: Any = None,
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
    work = Study.of(problem, runs, steps, likelihoods, vary, assume, seed, truth=truth, **design)
    return carry_out(Study, work, work.inputs, threads, client, checkpoint, None, progress)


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
    keys = list(table.loc[:, :"steps"])[:-1]
    rows = []
    for labels, course in table.groupby(keys, sort=False):
        enough = course.steps[(course[metric] >= target)[::-1].cummin()[::-1]]
        rows.append((*labels, enough.min(), course[metric].iloc[-1]))
    return pd.DataFrame(rows, columns=[*keys, "steps", "final"]).astype({"steps": "Int64"})


def as_text(table: pd.DataFrame, target: float) -> str:
    """The means with their standard errors, and the answer to "how much data do I need?"."""
    shown = table.loc[:, :"steps"].astype(str)
    is_graded = "found" in table
    for name in EDGE_METRICS if is_graded else METRICS[:4]:
        means = table[name].map("{:.3f}".format) + table[f"{name}_se"].map(" +- {:.3f}".format)
        shown[name] = means.str.replace(r"( \+- )?nan", "", regex=True)
    twins = ""
    if not is_graded and (table.dynamics_rate > table.true_rate + 1e-9).any():
        shown["dynamics_rate"] = table.dynamics_rate
        twins = (
            "\n\nOther candidates have the same dynamics as the truth, and no amount of data tells them "
            "apart: dynamics_rate counts them as right."
        )
    if np.any(table.get("impossible")):
        shown["impossible"] = table.impossible
    needed = (
        steps_needed(table, target).drop(columns="final").astype("string").fillna(f"over {table.steps.max()}")
    )
    aim = "find {:g}% of the edges" if is_graded else "name the true model in {:g}% of runs"
    return (
        f"Means of {table.runs[0]:,} runs, +- one standard error\n{frame_text(shown, '{:.3f}')}\n\n"
        f"Steps in each trajectory that it takes to {aim.format(100 * target)}\n{frame_text(needed)}{twins}"
    )
