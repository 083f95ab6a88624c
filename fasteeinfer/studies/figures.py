"""The paper's figures, drawn from the tables of `experiments`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fasteeinfer.plots import BLUE, GREEN, PURPLE, VERMILION

# Okabe and Ito's colours, with dashes and markers that survive printing in grey.
LINES: dict[str, dict[str, Any]] = {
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


class FigureLayout(NamedTuple):
    title: str
    x: str
    metrics: tuple[str, ...]


_BOTH, _THREE = ("true_rate", "error"), ("max_posterior", "true_rate", "error")
LAYOUTS = {
    "figure3": FigureLayout("Benchmark HMM (reconstructed)", "steps", _BOTH),
    "figure4": FigureLayout(
        "Benchmark HMM (reconstructed), 100 steps, true $q$ = 0.75", "assumed_confidence", _BOTH
    ),
    "figure5": FigureLayout(
        "Benchmark HMM (reconstructed): joint estimates in one run", "steps", ("model", "confidence")
    ),
    "figure6": FigureLayout("Benchmark HMM (reconstructed)", "measurement_noise", _BOTH),
    "figure8": FigureLayout("p53-MDM2 network", "steps", _THREE),
    "figure9": FigureLayout("p53-MDM2 network", "unknowns", _BOTH),
    "figure10": FigureLayout(
        "p53-MDM2 network: joint estimates, true $q$ = 0.85", "steps", ("error", "confidence_error")
    ),
    "figure11": FigureLayout("p53-MDM2 network, with the baselines", "steps", _THREE),
    "figure13": FigureLayout("Gut microbial community", "steps", _THREE),
    "table1": FigureLayout("p53-MDM2 network", "sd", ("error", "max_posterior")),
}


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
        style: dict[str, Any] = LINES[likelihood] | {"marker": ""}
        if metric == "model":  # every model that is tied for best
            size = 1.5 if likelihood == "exact" else 3
            style = LINES[likelihood] | {"linestyle": "", "markersize": size}
        axes.plot(rows[x], rows[metric], clip_on=False, **style)
    axes.yaxis.set_major_locator(MaxNLocator(5))


def draw(name: str, table: pd.DataFrame) -> Figure:
    """Call it under `matplotlib.rc_context(STYLE)`. Several lengths of data go side by side."""
    title, x, metrics = LAYOUTS[name]
    lengths: Sequence[Any] = (
        [None] if x == "steps" or table["steps"].nunique() == 1 else table["steps"].unique()
    )
    shape = (1, len(metrics)) if len(lengths) == 1 else (len(metrics), len(lengths))
    figure = Figure((WIDTH, 0.7 + ROW_HEIGHT * shape[0]), layout="constrained")
    grid = figure.subplots(*shape, sharex=True, sharey=len(lengths) > 1 and "row", squeeze=False)
    for metric, row in zip(metrics, grid.reshape(len(metrics), -1), strict=True):
        for axes, length in zip(row, lengths, strict=True):
            rows = table if length is None else table[table["steps"] == length]
            (_means if f"{metric}_se" in table else _one_run)(axes, rows, x, metric)
            if length is not None and metric == metrics[0]:
                axes.set_title(f"{length} steps")
        lowest = 0.5 if metric in PROBABILITIES and table[metric].min() > 0.55 else 0
        row[0].set(ylabel=LABELS[metric], ylim=(lowest, 1 if metric in PROBABILITIES else None))
    for axes in grid[-1]:
        axes.set_xlabel(LABELS[x])
        if x == "steps":
            axes.set_xticks(range(0, 101, 20))
    lines = sorted(grid[0, 0].lines, key=lambda line: "published" in str(line.get_label()))
    by_column = [line for column in range(3) for line in lines[column::3]]  # so that it reads along the rows
    figure.legend(handles=by_column, loc="outside lower center", ncols=3, handlelength=2.8)
    figure.suptitle(title)
    return figure
