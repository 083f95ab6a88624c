"""The course of a prediction or of a forecast."""

from collections.abc import Sequence
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes

from fasteeinfer.plots.style import COLOURS, DASHES, LITERAL, canvas, legend
from fasteeinfer.utils.formatting import shortened
from fasteeinfer.utils.validation import one_of

SIZE = 7, 3.5  # inches


def prediction(
    predicted: pd.DataFrame, ax: Axes | None = None, *, components: Sequence[str] | None = None
) -> Axes:
    """The table from `result.predict`, with intervals: for these components, or the six that move most."""
    ax = canvas(predicted.attrs.get("warning"), ax, SIZE)
    is_chance = predicted.attrs.get("probabilities")
    log_scale = bool(predicted.attrs.get("log_scale")) and not is_chance
    _draw_courses(ax, predicted.rename(columns={"step": "time"}), components, log_scale)
    ax.locator_params("x", integer=True)
    ax.set(xlabel="Step", ylabel="Level", xlim=(0, predicted.step.max()))
    if is_chance:
        ax.set(ylabel="Probability", ylim=(0, 1))
    return ax


def forecast(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    trajectory: str | None = None,
    components: Sequence[str] | None = None,
) -> Axes:
    """One trajectory of `result.forecast` or `cross_validate`, the first by default. Dots are readings."""
    names = tuple(table.trajectory.unique())
    name = names[0] if trajectory is None else trajectory
    one_of(name, names, "trajectory")
    ax = canvas(table.attrs.get("warning"), ax, SIZE)
    _draw_courses(ax, table[table.trajectory == name], components, bool(table.attrs.get("log_scale")))
    ax.set(xlabel="Time", ylabel="Reading")
    ax.set_title(shortened(name), **LITERAL)
    return ax


def _draw_courses(ax: Axes, table: pd.DataFrame, components: Sequence[str] | None, log_scale: bool) -> None:
    """On a logarithmic axis a line is the median, since a few large draws can decide the mean."""
    centre = "median" if log_scale and "median" in table else "mean"
    by_name = dict(list(table.groupby("component", sort=False)))
    if components is None:
        levels = table.groupby("component", sort=False)[centre]
        moves = levels.max() / levels.min() if log_scale else levels.max() - levels.min()
        components = [name for name in by_name if name in moves.nlargest(len(COLOURS))]
    if log_scale:
        ax.set_yscale("log")
    lines = []
    for name, colour, dashes in zip(components, cycle(COLOURS), cycle(DASHES)):
        one_of(name, tuple(by_name), "component")
        rows = by_name[name]
        ax.fill_between(rows.time, rows.low, rows.high, color=colour, alpha=0.15, linewidth=0)
        lines += ax.plot(rows.time, rows[centre], color=colour, linestyle=dashes, clip_on=log_scale)
        if "reading" in rows:
            ax.plot(rows.time, rows.reading, "o", color=colour)
    legend(ax, lines, list(map(shortened, components)), loc="center left", bbox_to_anchor=(1.01, 0.5))
