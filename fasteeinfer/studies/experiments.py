"""`reproduce`: the experiments of the paper's section VI, each as a table."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fasteeinfer.api.problem import load_problem
from fasteeinfer.core.job import Method
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import ties_with
from fasteeinfer.engines.exact.cache import ModelCache
from fasteeinfer.io.atomic import check_writable, replacing
from fasteeinfer.io.tables.writer import save_frame
from fasteeinfer.models.tabular.examples import benchmark
from fasteeinfer.parallel.driver import Execution
from fasteeinfer.studies.scoring import METRICS, Metrics, batches, staged_scorer
from fasteeinfer.studies.study import StudyPlan, run_study, summarise
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.progress import meter, silent
from fasteeinfer.utils.validation import as_list, one_of, whole_number

if TYPE_CHECKING:
    import pandas as pd


LIKELIHOODS = ("exact", "paper", "conventional")
COURSE = (1, 3, *range(5, 41, 5), *range(50, 101, 10))

# Table I as printed: (steps, sd) -> the error and top posterior under Algorithm 1, then under equation (5).
PUBLISHED = {
    (20, 15): (0.87, 0.56, 1.40, 0.33),
    (20, 30): (1.36, 0.36, 2.35, 0.06),
    (20, 45): (1.47, 0.28, 2.87, 0.03),
    (40, 15): (0.15, 0.88, 0.59, 0.60),
    (40, 30): (0.65, 0.66, 1.74, 0.14),
    (40, 45): (0.76, 0.58, 2.48, 0.05),
    (100, 15): (0.00, 0.99, 0.14, 0.90),
    (100, 30): (0.10, 0.91, 0.82, 0.43),
    (100, 45): (0.29, 0.83, 1.87, 0.13),
}


@dataclass(frozen=True)
class Effort:
    runs: int
    seed: int
    threads: int | None

    def reduced(self) -> "Effort":
        """For experiments that filter each run many times over."""
        return replace(self, runs=max(2, self.runs // 4))

    def study(
        self, problem: Model, steps: Sequence[int], likelihoods: Sequence[str] = LIKELIHOODS, **options: Any
    ) -> pd.DataFrame:
        plan = StudyPlan.of(problem, self.runs, steps, likelihoods=likelihoods, seed=self.seed, **options)
        return run_study(plan, Execution(self.threads, progress=False))

    def joint_estimates(
        self, problem: Model, runs: int, steps: Sequence[int]
    ) -> dict[str, dict[str, Floats]]:
        """Equation (24), by likelihood: each [run, stage]'s confidence, scores by class, rate and error."""
        plan = StudyPlan.of(problem, runs, steps, seed=self.seed)
        unsure = problem.replace(expert={"confidence": None})
        drawn = [plan.simulate(0, run, self.threads).data for run in range(runs)]
        cache = ModelCache(unsure, self.threads, keep=True)
        metrics = Metrics(unsure)
        found = {}
        for likelihood in LIKELIHOODS[:2]:
            method = Method(likelihood)
            pieces = []
            for some in batches(cache, drawn, method, steps):
                log_posteriors, confidence = _peaks(staged_scorer(cache, drawn[some], method, steps))
                outcomes = metrics.metrics(
                    log_posteriors[None], [problem.truth] * len(log_posteriors), method
                )
                pieces.append((confidence, log_posteriors, *outcomes[:2]))
            names = "confidence", "peaks", *METRICS[:2]
            found[likelihood] = dict(zip(names, map(np.concatenate, zip(*pieces, strict=True)), strict=True))
        return found


def _peaks(scorer: Any) -> tuple[Floats, Floats]:
    """Log-likelihoods [run, stage, class] at the best confidence, and the winners' mean confidence."""
    confidence = scorer.groups[0].confidence
    curves = scorer.mix(scorer.filter(range(scorer.problem.space.size), silent))[0].curves[:, 0, 0]
    log_posteriors = confidence.on_grid(curves).max(0)
    best = np.zeros(curves.shape[1:])
    close = log_posteriors > log_posteriors.max(2, keepdims=True) - 1  # only these can win on a finer grid
    log_posteriors[close], best[close] = confidence.peak(curves[:, close])
    winners = log_posteriors >= ties_with(log_posteriors.max(2, keepdims=True))
    return log_posteriors, (best * winners).sum(2) / winners.sum(2)


def figure3(effort: Effort) -> pd.DataFrame:
    return effort.study(benchmark(), COURSE)


def figure4(effort: Effort) -> pd.DataFrame:
    assumed = [0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.85, 0.95, 1.0]
    table = effort.reduced().study(benchmark(), [100], assume={"expert.confidence": assumed})
    return table.rename(columns={"assumed expert.confidence": "assumed_confidence"})


def figure5(effort: Effort) -> pd.DataFrame:
    """One run: a row for each step and each model that is tied for best."""
    problem = benchmark()
    steps = range(1, 101)
    rows = []
    space = problem.space
    for likelihood, found in effort.joint_estimates(problem, 1, steps).items():
        courses = space.per_candidate(found["peaks"][0]), found["confidence"][0]
        for count, log_posteriors, confidence in zip(steps, *courses, strict=True):
            best = np.flatnonzero(log_posteriors >= ties_with(log_posteriors.max()))
            rows += [(likelihood, count, model + 1, len(best), confidence) for model in best]
    table = pd.DataFrame(rows, columns=["likelihood", "steps", "model", "tied", "confidence"])
    return table.assign(true_model=problem.index() + 1, true_confidence=0.75)


def figure6(effort: Effort) -> pd.DataFrame:
    problems = {error: benchmark(error) for error in (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)}
    table = effort.reduced().study(benchmark(), [50, 100], vary={"problem": problems})
    return table.rename(columns={"problem": "measurement_noise"})


def figure8(effort: Effort) -> pd.DataFrame:
    return effort.study(load_problem("p53"), COURSE)


def figure9(effort: Effort) -> pd.DataFrame:
    problem = load_problem("p53")
    names = [unknown.name for unknown in problem.unknowns]
    table = effort.study(problem, [20, 40], vary={"fix": {count: names[count:] for count in range(1, 6)}})
    return table.rename(columns={"fix": "unknowns"})


def figure10(effort: Effort) -> pd.DataFrame:
    problem = load_problem("p53").replace(expert={"confidence": 0.85})
    tables = []
    effort = effort.reduced()
    for likelihood, found in effort.joint_estimates(problem, effort.runs, COURSE).items():
        outcomes = {name: found[name] for name in METRICS[:2]}
        outcomes["confidence_error"] = np.abs(found["confidence"] - 0.85)
        tables.append(summarise({"likelihood": likelihood}, COURSE, outcomes))
    measured = effort.study(problem, COURSE, ["conventional"])
    return pd.concat([*tables, measured.filter(tables[0].columns)], ignore_index=True)


def figure11(effort: Effort) -> pd.DataFrame:
    return effort.study(load_problem("p53"), COURSE, [*LIKELIHOODS, "constrained", "supervised"])


def figure13(effort: Effort) -> pd.DataFrame:
    return effort.study(load_problem("gut"), COURSE)


def table1(effort: Effort) -> pd.DataFrame:
    table = effort.study(load_problem("p53"), [20, 40, 100], vary={"observation.sd": [15, 30, 45]})
    table = table.rename(columns={"observation.sd": "sd"}).sort_values(["steps", "sd"], kind="stable")
    published = pd.DataFrame(
        [
            (*setting, likelihood, *numbers[first : first + 2])
            for setting, numbers in PUBLISHED.items()
            for likelihood, first in (("paper", 0), ("conventional", 2))
        ],
        columns=["steps", "sd", "likelihood", "published_error", "published_max_posterior"],
    )
    first = ["steps", "sd", "likelihood", "error", "max_posterior", "error_se", "max_posterior_se"]
    return table[[*first, "true_rate", "true_rate_se", "runs"]].merge(published, how="left")


EXPERIMENTS: dict[str, Callable[[Effort], pd.DataFrame]] = {
    run.__name__: run
    for run in (figure3, figure4, figure5, figure6, figure8, figure9, figure10, figure11, figure13, table1)
}


def reproduce(
    out: str | os.PathLike[str] | None = None,
    runs: int = 1000,
    *,
    only: str | Sequence[str] = (),
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> "dict[str, pd.DataFrame]":
    """The tables behind the paper's Figures 3 to 6, 8 to 11 and 13 and its Table I, by name.

    Args:
        out: a folder for each one's CSV file and its plot, as PNG and PDF.
        runs: simulated data sets for each setting. Figures 4, 6 and 10 use a quarter as many.
        only: names such as "figure8" or "table1". By default, all.
    """
    names = list(dict.fromkeys(as_list(only))) or list(EXPERIMENTS)
    for name in names:
        one_of(name, tuple(EXPERIMENTS), "experiment")
    runs = whole_number(runs, 2, "runs")
    seed = whole_number(seed, 0, "seed")
    tables = {}
    if out is not None:
        try:
            Path(out).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{out}: cannot make this folder: {error.strerror}") from None
        check_writable(Path(out) / f"{names[0]}.csv")
    with meter("Redoing the experiments", progress) as tick:
        for index, name in enumerate(names):
            tick(index / len(names))
            tables[name] = EXPERIMENTS[name](Effort(runs, seed, threads))
            if out is not None:
                _save(Path(out), name, tables[name])
    return tables


def _save(folder: Path, name: str, table: "pd.DataFrame") -> None:
    import matplotlib

    from fasteeinfer.plots import STYLE
    from fasteeinfer.studies import figures

    save_frame(table, folder / f"{name}.csv")
    with matplotlib.rc_context(STYLE):
        figure = figures.draw(name, table)
        for kind in "png", "pdf":
            with replacing(folder / f"{name}.{kind}") as stream:
                figure.savefig(stream, format=kind)
