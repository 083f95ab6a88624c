"""The paper's figures, drawn from the tables of `experiments`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fasteeinfer.io.atomic import replacing
from fasteeinfer.plots import BLUE, GREEN, PURPLE, STYLE, VERMILION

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
    shape = (1, len(metrics)) if len(lengths) == 1 else (len(metrics), len(lengths))
    figure = Figure((WIDTH, 0.7 + ROW_HEIGHT * shape[0]), layout="constrained")
    grid = figure.subplots(*shape, sharex=True, sharey=len(lengths) > 1 and "row", squeeze=False)
    for metric, row in zip(metrics, grid.reshape(len(metrics), -1), strict=True):
        for axes, rows in zip(row, lengths, strict=True):
            (_means if f"{metric}_se" in table else _one_run)(axes, rows, x, metric)
            if len(lengths) > 1 and metric == metrics[0]:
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
