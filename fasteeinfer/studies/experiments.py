"""`reproduce`: the experiments of the paper's section VI, each as a table and a figure."""

import os
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fasteeinfer.api.inference import infer
from fasteeinfer.api.problem import load_problem
from fasteeinfer.api.solution import solve
from fasteeinfer.core import Model
from fasteeinfer.io.atomic import check_writable, replacing
from fasteeinfer.io.tables.writer import save_frame
from fasteeinfer.models.tabular.examples import benchmark
from fasteeinfer.plots import BLUE, GREEN, PURPLE, STYLE, VERMILION
from fasteeinfer.utils import AnyDict, InputError, as_list, meter, one_of, whole_number

from .study import BASELINES, Steps, Study, first_rows, study, summarise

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


class Effort(NamedTuple):
    """How hard to work. Each of `FIGURES` has a method that makes its table."""

    runs: int
    seed: int
    threads: int | None

    def reduced(self) -> "Effort":
        """For experiments that filter each run many times over."""
        return self._replace(runs=max(2, self.runs // 4))

    def study(
        self, example: str, steps: Steps = COURSE, likelihoods: Any = LIKELIHOODS, **options: Any
    ) -> pd.DataFrame:
        problem = load_problem(example)
        return study(
            problem,
            steps=steps,
            likelihoods=likelihoods,
            progress=False,
            **self._asdict(),
            **options,
        )

    def joint_estimates(self, problem: Model, steps: Steps) -> pd.DataFrame:
        """Equation (24), for each run, likelihood and number of steps. Models are numbered from 1."""
        solution = solve(problem.replace(expert={"confidence": None}), threads=self.threads, progress=False)
        plan = Study.of(problem, seed=self.seed, steps=steps)
        rows = []
        for run in range(self.runs):
            data = plan.simulate(0, run, self.threads).data
            for likelihood, count in product(LIKELIHOODS[:2], steps):
                found = infer(solution, first_rows(data, count + 1), likelihood, progress=False)
                model = problem.position(problem.settings(found.joint_model)) + 1
                rows.append((likelihood, count, model, found.confidence.estimate[0]))
        return pd.DataFrame(rows, columns=["likelihood", "steps", "model", "confidence"])

    def figure3(self) -> pd.DataFrame:
        return self.study("benchmark")

    def figure4(self) -> pd.DataFrame:
        assumed = [0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.85, 0.95, 1.0]
        table = self.reduced().study("benchmark", [100], assume={"expert.confidence": assumed})
        return table.rename(columns={"assumed expert.confidence": "assumed_confidence"})

    def figure5(self) -> pd.DataFrame:
        problem = benchmark()
        table = self._replace(runs=1).joint_estimates(problem, range(1, 101))
        return table.assign(true_model=problem.index() + 1, true_confidence=0.75)

    def figure6(self) -> pd.DataFrame:
        problems = {error: benchmark(error) for error in np.arange(6) / 10}
        table = self.reduced().study("benchmark", [50, 100], vary={"problem": problems})
        return table.rename(columns={"problem": "measurement_noise"})

    def figure8(self) -> pd.DataFrame:
        return self.study("p53")

    def figure9(self) -> pd.DataFrame:
        names = [unknown.name for unknown in load_problem("p53").unknowns]
        table = self.study("p53", [20, 40], vary={"fix": {count: names[count:] for count in range(1, 6)}})
        return table.rename(columns={"fix": "unknowns"})

    def figure10(self) -> pd.DataFrame:
        problem = load_problem("p53").replace(expert={"confidence": 0.85})
        effort = self.reduced()
        tables = []
        for likelihood, rows in effort.joint_estimates(problem, COURSE).groupby("likelihood"):
            models, confidence = (
                rows[name].to_numpy().reshape(effort.runs, -1) for name in ("model", "confidence")
            )
            errors = problem.distances(problem.truth)[models - 1]
            outcomes = {"true_rate": errors == 0, "error": errors, "confidence_error": abs(confidence - 0.85)}
            tables.append(summarise({"likelihood": likelihood}, COURSE, outcomes))
        tables.append(effort.study("p53", COURSE, "conventional", confidence=0.85))
        return pd.concat(tables, ignore_index=True)[tables[0].columns]

    def figure11(self) -> pd.DataFrame:
        return self.study("p53", COURSE, [*LIKELIHOODS, *BASELINES])

    def figure13(self) -> pd.DataFrame:
        return self.study("gut")

    def table1(self) -> pd.DataFrame:
        table = self.study("p53", [20, 40, 100], vary={"observation.sd": [15, 30, 45]})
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


RECONSTRUCTED = "Benchmark HMM (reconstructed)"
P53 = "p53-MDM2 network"
RATES = "true_rate", "error"
THREE = "max_posterior", *RATES
FIGURES = {  # each one's title, the column along its x axis, and those along its y axes
    "figure3": (RECONSTRUCTED, "steps", RATES),
    "figure4": (f"{RECONSTRUCTED}, 100 steps, true $q$ = 0.75", "assumed_confidence", RATES),
    "figure5": (f"{RECONSTRUCTED}: joint estimates in one run", "steps", ("model", "confidence")),
    "figure6": (RECONSTRUCTED, "measurement_noise", RATES),
    "figure8": (P53, "steps", THREE),
    "figure9": (P53, "unknowns", RATES),
    "figure10": (f"{P53}: joint estimates, true $q$ = 0.85", "steps", ("error", "confidence_error")),
    "figure11": (f"{P53}, with the baselines", "steps", THREE),
    "figure13": ("Gut microbial community", "steps", THREE),
    "table1": (P53, "sd", ("error", "max_posterior")),
}


def reproduce(
    out: str | os.PathLike[str] | None = None,
    runs: int = 1000,
    *,
    only: str | Sequence[str] = (),
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> dict[str, pd.DataFrame]:
    """The tables behind the paper's Figures 3 to 6, 8 to 11 and 13 and its Table I, by name.

    Args:
        out: a folder for each one's CSV file and its plot, as PNG and PDF.
        runs: simulated data sets for each setting. Figures 4, 6 and 10 use a quarter as many.
        only: names such as "figure8" or "table1". By default, all.
    """
    names = list(dict.fromkeys(as_list(only))) or list(FIGURES)
    for name in names:
        one_of(name, FIGURES, "experiment")
    effort = Effort(whole_number(runs, 2, "runs"), seed, threads)
    tables = {}
    if out is not None:
        try:
            Path(out).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{out}: cannot make this folder: {error.strerror}") from None
        check_writable(Path(out, f"{names[0]}.csv"))
    with meter("Redoing the experiments", progress) as tick:
        for index, name in enumerate(names):
            tick(index / len(names))
            tables[name] = getattr(effort, name)()
            if out is not None:
                save_frame(tables[name], Path(out, f"{name}.csv"))
                save_figure(Path(out, name), tables[name], *FIGURES[name])
    return tables


# Their figures.

# Okabe and Ito's colours, with dashes and markers that survive printing in grey.
LINES: dict[str, AnyDict] = {
    "exact": {"label": "exact: equation (9)", "color": BLUE, "marker": "o", "zorder": 3},
    "paper": {"label": "paper: Algorithm 1", "color": VERMILION, "marker": "s", "linestyle": "--"},
    "conventional": {"label": "conventional: equation (5)", "color": "0.25", "marker": "^", "linestyle": ":"},
    "constrained": {"label": "constrained: equation (38)", "color": GREEN, "marker": "D", "linestyle": "-."},
    "supervised": {"label": "supervised: 20% labelled", "color": PURPLE, "marker": "v", "linestyle": "--"},
}
LABELS = {
    "steps": "Steps",
    "true_rate": "True-inference rate",
    "error": "Error ($L_1$)",
    "max_posterior": "Maximum posterior",
    "confidence_error": "Error in the confidence",
    "confidence": "Inferred confidence $q$",
    "model": "Inferred model",
    "assumed_confidence": "Confidence $q$ that inference assumes",
    "measurement_noise": "Measurement noise $e$",
    "unknowns": "Unknown edges",
    "sd": r"Measurement noise $\sigma$",
}
PROBABILITIES = ("true_rate", "max_posterior", "confidence")
WIDTH, ROW_HEIGHT = 7.2, 2.2  # inches: two columns of a journal


def _means(axes: Axes, table: pd.DataFrame, x: str, metric: str) -> None:
    """With a band of one standard error."""
    for likelihood, rows in table.dropna(subset=metric).groupby("likelihood", sort=False):
        style = LINES[likelihood]
        mean = rows[metric]
        error = rows[f"{metric}_se"]
        axes.plot(rows[x], mean, clip_on=False, **style)
        axes.fill_between(rows[x], mean - error, mean + error, color=style["color"], alpha=0.18, linewidth=0)
        if (published := rows.get(f"published_{metric}")) is not None and published.notna().any():
            label = f"{likelihood}, as published"
            axes.plot(rows[x], published, "x", color=style["color"], markersize=6, clip_on=False, label=label)
    if x in ("unknowns", "sd", "measurement_noise"):
        axes.set_xticks(table[x].unique())


def _one_run(axes: Axes, table: pd.DataFrame, x: str, metric: str) -> None:
    axes.axhline(table[f"true_{metric}"].iloc[0], color="0.25", linewidth=1, label="truth")
    for likelihood, rows in table.groupby("likelihood", sort=False):
        style = {"linestyle": "", "markersize": 2} if metric == "model" else {"marker": ""}
        axes.plot(rows[x], rows[metric], clip_on=False, **LINES[likelihood] | style)


@rc_context(STYLE)
def save_figure(stem: Path, table: pd.DataFrame, title: str, x: str, metrics: Sequence[str]) -> None:
    """As PNG and PDF. Several lengths of data go side by side."""
    lengths = [table] if x == "steps" else [rows for _, rows in table.groupby("steps")]
    several = len(lengths) > 1
    shape = (len(metrics), len(lengths)) if several else (1, len(metrics))
    figure = Figure((WIDTH, 0.7 + ROW_HEIGHT * shape[0]), layout="constrained")
    grid = figure.subplots(*shape, sharex=True, sharey=several and "row", squeeze=False)
    for metric, row in zip(metrics, grid.reshape(len(metrics), -1), strict=True):
        for axes, rows in zip(row, lengths, strict=True):
            (_means if f"{metric}_se" in table else _one_run)(axes, rows, x, metric)
            if several and metric == metrics[0]:
                axes.set_title(f"{rows.steps.max()} steps")
        lowest = 0.5 if metric in PROBABILITIES and table[metric].min() > 0.55 else 0
        row[0].set(ylabel=LABELS[metric], ylim=(lowest, 1 if metric in PROBABILITIES else None))
    for axes in grid[-1]:
        axes.set_xlabel(LABELS[x])
    figure.legend(
        *grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, handlelength=2.8
    )
    figure.suptitle(title)
    for kind in "png", "pdf":
        with replacing(f"{stem}.{kind}") as stream:
            figure.savefig(stream, format=kind)
