"""Plots of a result. Each draws on the Matplotlib axes `ax` and returns them; with none, on a new figure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from fasteeinfer.core.data import UNRECORDED, Data
from fasteeinfer.core.description import Edge
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain import tables
from fasteeinfer.explain.claims import claims, inferred_edges, leading_components, unconverged
from fasteeinfer.explain.evidence import evidence_curves
from fasteeinfer.explain.fit import narrowed
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.formatting import shortened
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.validation import one_of

__all__ = ["accounts", "edges", "evidence", "forecast", "models", "network", "prediction", "trajectory"]

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "lines.linewidth": 1.4,
    "lines.markersize": 3,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
}
# Okabe and Ito's colours, which readers with any kind of colour vision can tell apart.
COLOURS = BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)
DASHES = "-", "--", "-.", ":"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # for text that holds a user's names


def canvas(warning: str | None, ax: Axes | None, size: tuple[float, float] = (7, 3.5)) -> Axes:
    """The axes to draw on, stamped if there is a warning that the numbers are not a posterior."""
    if ax is None:
        from matplotlib import pyplot

        with pyplot.rc_context(STYLE):
            ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    if warning:
        style: dict[str, Any] = {"ha": "center", "va": "center", "size": 18, "weight": "bold", "rotation": 15}
        ax.text(
            0.5, 0.5, "NOT CONVERGED", color="#B00020", alpha=0.4, zorder=9, transform=ax.transAxes, **style
        )
    return ax


def _legend(ax: Axes, handles: list[Any], labels: list[str], **place: Any) -> None:
    """Matplotlib drops a label that starts with an underscore, so the text is set afterwards."""
    made = ax.legend(
        handles,
        ["-"] * len(labels),
        frameon=False,
        **place or {"loc": "center left", "bbox_to_anchor": (1.01, 0.5)},
    )
    for text, label in zip(made.get_texts(), labels, strict=True):
        text.set(text=label, **LITERAL)


LEAST = 0.2  # the least probability worth drawing
MOST_EDGES = 60  # inferred edges
WHOLE = 20  # the most components for all to be drawn
MOST_NODES = 40  # in any picture
# Radii, where the ring of nodes has radius 1.
NODE = 0.06
LOOP = 0.075
GIVEN = "0.65"
HEADS = {1: "-|>,head_length=0.9,head_width=0.4", -1: "|-|,widthA=0,widthB=0.65", 0: "-"}
DASHED = (0, (2.5, 1.5))


def network(
    result: Posterior, ax: Axes | None = None, *, least: float = LEAST, most: int = MOST_EDGES
) -> Axes:
    """The components in a ring, with the given edges and the `most` likeliest others that reach `least`.

    Of a large network it draws the neighbourhood: the likeliest edges, and their targets' given regulators.
    """
    ax = canvas(unconverged(result), ax, (7.5, 5.5))
    names, drawn = neighbourhood(result, least, most)
    looped = {edge.source for edge in drawn if edge.source == edge.target}
    places = dict(zip(names, 1j * np.exp(-2j * np.pi * np.arange(len(names)) / len(names)), strict=True))
    unregulated = {result.problem.components[index] for index in result.problem.description.unregulated}
    for edge in drawn:
        ax.add_patch(_arrow(edge, places[edge.source], places[edge.target]))
    for name, place in places.items():
        fill = "white" if name in unregulated else "0.25"
        ax.add_patch(
            Circle(
                (place.real, place.imag),
                min(NODE, 1.6 / len(names)),
                facecolor=fill,
                edgecolor="0.25",
                zorder=3,
            )
        )
        _label(ax, name, place, NODE + 0.04 + 2 * LOOP * (name in looped), crowded=len(names) > 14)
    reach = 1.25 + 2 * LOOP * bool(looped)
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    ax.set_axis_off()
    _key(ax, drawn, bool(unregulated & set(names)), len(names) > 14)
    return ax


def neighbourhood(
    result: Posterior, least: float = LEAST, most: int = MOST_EDGES
) -> tuple[list[str], list[Edge]]:
    """The components to draw, in their order round the ring; and the edges, the likeliest last."""
    components = result.problem.components
    description = result.problem.description
    description.require_network()
    every = description.given_edges(result.summary.log_marginals) + inferred_edges(result)
    given = [edge for edge in every if edge.probability is None]
    inferred = sorted(
        (edge for edge in every if edge.probability is not None), key=lambda e: -(e.probability or 0)
    )
    likely = [edge for edge in inferred if (edge.probability or 0) >= least][:most]
    names = list(components)
    if len(components) > WHOLE:
        names = []
        central = likely or inferred[:most] or given
        targets = {edge.target for edge in central}
        for edge in central + [edge for edge in given if edge.target in targets]:
            if len({*names, edge.source, edge.target}) <= MOST_NODES:
                if edge.target not in names:
                    names.append(edge.target)
                if edge.source not in names:  # beside its target, so that the ring is not crossed
                    names.insert(names.index(edge.target), edge.source)
        names = names or list(components[:MOST_NODES])
    return names, [edge for edge in given + likely[::-1] if edge.source in names and edge.target in names]


def _line(edge: Edge) -> dict[str, Any]:
    if edge.probability is None:
        return {"color": GIVEN, "linewidth": 1.1}
    return {
        "color": {1: BLUE, -1: VERMILION, 0: "0.3"}[edge.sign],
        "linewidth": 0.5 + 2.5 * edge.probability**2,
        "alpha": min(1.0, 0.15 + 0.85 * edge.probability),
    }


def _arrow(edge: Edge, start: complex, end: complex) -> FancyArrowPatch:
    """Points are complex numbers. The two signs of one edge, and an edge and its reverse, bend apart."""
    if edge.source == edge.target:
        radius = LOOP * (1 if edge.sign > 0 else 0.75)
        points = start * (1 + NODE + 0.8 * radius + radius * np.exp(1j * np.linspace(-2.5, 2.3, 24)))
        codes = None
    else:
        bend = (start + end) / 2 + 1j * (end - start) * (0.08 if edge.sign > 0 else 0.16)
        bend *= 1 - 0.55 * max(0.0, 1 - abs(end - start))  # between neighbours, it loops inside the ring
        leave, arrive = ((bend - place) / abs(bend - place) for place in (start, end))
        gap = NODE * (1.6 if edge.probability is not None else 3.0)  # so that its head is not covered
        points = np.array([start + NODE * leave, bend, end + gap * arrive])
        codes = [Path.MOVETO, Path.CURVE3, Path.CURVE3]
    return FancyArrowPatch(
        path=Path(np.column_stack([points.real, points.imag]), codes),
        arrowstyle=HEADS[edge.sign],
        mutation_scale=6 if edge.source == edge.target else 9,
        linestyle=DASHED if edge.actions_alone else "-",
        capstyle="butt",
        gid=f"{edge.source}->{edge.target}",
        **_line(edge),
    )


def _label(ax: Axes, name: str, place: complex, gap: float, crowded: bool) -> None:
    """Outside the ring; along the radius if neighbours would otherwise overlap."""
    at = place * (1 + gap)
    side = "left" if place.real > 0.1 else "right" if place.real < -0.1 else "center"
    level = "bottom" if place.imag > 0.8 else "top" if place.imag < -0.8 else "center"
    style: dict[str, Any] = {"ha": side, "va": level}
    if crowded:
        turned = place.real < 0
        style = {"ha": "right" if turned else "left", "va": "center", "rotation_mode": "anchor"}
        style["rotation"] = np.degrees(np.angle(place)) + 180 * turned
    ax.text(at.real, at.imag, shortened(name, 18 if crowded else 32), size=10, **style, **LITERAL)


def _key(ax: Axes, drawn: list[Edge], unmodelled: bool, crowded: bool) -> None:
    tip: dict[str, Any] = {"markevery": [-1], "linewidth": 2, "markersize": 7}
    entries = {
        "activates": Line2D([], [], color=BLUE, marker=">", **tip),
        "represses": Line2D([], [], color=VERMILION, marker="|", markeredgewidth=2, **tip),
    }
    for probability in (0.3, 1.0):
        entries[f"probability {probability:g}"] = Line2D([], [], **_line(Edge("", "", 1, probability)))
    if any(edge.actions_alone for edge in drawn):
        entries["rests on the actions alone"] = Line2D([], [], color="0.3", linewidth=2, linestyle=DASHED)
    if any(edge.probability is None for edge in drawn):
        entries["given, not inferred"] = Line2D([], [], color=GIVEN, linewidth=1.1)
    if unmodelled:
        entries["input or driver"] = Line2D([], [], color="0.25", marker="o", ls="", ms=8, mfc="white")
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.15 * crowded), "ncols": 3}
    _legend(ax, list(entries.values()), list(entries), **place)


def edges(result: Posterior, ax: Axes | None = None) -> Axes:
    """Every unknown edge in a grid: its probability of activating, less that of repressing.

    Of a large network it has the components of the likeliest edges.
    """
    result.problem.description.require_network()
    ax = canvas(unconverged(result), ax, (6.5, 5.5))
    components = result.problem.components
    names = [components[index] for index in sorted(leading_components(result)[:MOST_NODES])]
    grid = np.full((len(names), len(names)), np.nan)
    place = {name: i for i, name in enumerate(names)}
    for edge in (edge for edge in inferred_edges(result) if edge.source in place and edge.target in place):
        cell = place[edge.source], place[edge.target]
        grid[cell] = np.nan_to_num(grid[cell]) + edge.sign * (edge.probability or 0)
    colours = LinearSegmentedColormap.from_list("signs", [VERMILION, "white", BLUE]).with_extremes(bad="0.88")
    image = ax.imshow(grid, cmap=colours, vmin=-1, vmax=1, interpolation="none")
    for source, target in np.argwhere(np.abs(np.nan_to_num(grid)) >= 0.5):  # for readers without colour
        sign = "+" if grid[source, target] > 0 else "\N{MINUS SIGN}"
        ax.text(target, source, sign, ha="center", va="center", color="white", weight="bold")
    labels = [shortened(name) for name in names]
    ax.set_xticks(range(len(names)), labels, rotation=45, ha="right", rotation_mode="anchor", **LITERAL)
    ax.set_yticks(range(len(names)), labels, **LITERAL)
    ax.set(xlabel="Target", ylabel="Regulator")
    ax.spines[:].set(visible=True, color="0.7")
    ax.grid(False)
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0.2, 0.035, 0.6)))
    bar.set_ticks([-1, 0, 1], labels=["represses", "absent, or unsure", "activates"])
    return ax


MOST_BORDERS = 30  # between trajectories


def evidence(result: Posterior, ax: Axes | None = None, *, unknowns: Sequence[str] | None = None) -> Axes:
    """The probability of the likeliest value of these unknowns, or of the six clearest, as the rows arrive.

    Where the candidates are too many to score again, the other unknowns are held as the first model has them,
    and the axis says so.
    """
    by_name = {claim.unknown.name: claim for claim in claims(result)}
    names = list(by_name)[: len(COLOURS)] if unknowns is None else list(unknowns)
    for name in names:
        one_of(name, tuple(by_name), "unknown")
    if not names:
        raise InputError(f"{result.problem.name}: there is no unknown to plot")
    ax = canvas(unconverged(result), ax)
    found = evidence_curves(result, [by_name[name] for name in names])
    lines = [
        ax.plot(found.rows, chances, color=colour, linestyle=dashes, clip_on=False)[0]
        for chances, colour, dashes in zip(found.chances, cycle(COLOURS), cycle(DASHES))
    ]
    starts = result.data.starts
    read = found.rows[-1]
    borders = starts[(starts > 0) & (starts < read)]
    part = f" (the first {read:,} of {starts[-1]:,})" if read < starts[-1] else ""
    if len(borders) <= MOST_BORDERS:
        ax.vlines(borders, 0, 1, color="0.8", linewidth=0.8, zorder=1)
    ax.grid(False, axis="x")
    ax.locator_params("x", integer=True)
    ax.set(
        xlabel=f"Steps read, one trajectory after another{part}" if len(borders) else f"Steps read{part}",
        ylabel="Probability" if found.marginal else "Probability, given the\nrest of the first model",
        xlim=(0, read),
        ylim=(0, 1),
    )
    labels = [shortened(by_name[name].statement, 52) for name in names]
    _legend(ax, lines, labels)
    return ax


def models(result: Posterior, ax: Axes | None = None, *, count: int = 10) -> Axes:
    """The posterior of the first `count` rows of `result.models`."""
    rows = tables.models(result, result.summary.by_posterior, True, count)
    ax = _bars(
        canvas(unconverged(result), ax, (6, 3.5)),
        [row["rank"] for row in rows],
        [row["posterior"] for row in rows],
    )
    ax.set(xlabel="Posterior", ylabel="Rank")
    return ax


def accounts(result: Posterior, ax: Axes | None = None, *, experimenter: str | None = None) -> Axes:
    """The posterior of each account of how the actions were chosen: one experimenter's, or the mean."""
    rows = result.summary.tables["accounts"]
    if not rows:
        raise InputError(f"the {result.likelihood} likelihood does not ask who chose the actions")
    if experimenter is not None:
        one_of(experimenter, tuple(dict.fromkeys(result.data.experimenters or ())), "experimenter")
        rows = [row for row in rows if row["experimenter"] == experimenter]
    totals: Counter[str] = Counter()
    for row in rows:
        totals[row["meaning"]] += row["probability"]
    ax = _bars(
        canvas(unconverged(result), ax, (8, 2)),
        list(totals),
        [share / totals.total() for share in totals.values()],
    )
    ax.set(xlabel="Probability", xlim=(0, 1))
    return ax


def _bars(ax: Axes, labels: list[str], lengths: list[float]) -> Axes:
    ax.barh(-np.arange(len(labels)), lengths, 0.7, color=BLUE)
    ax.set_yticks(-np.arange(len(labels)), labels, **LITERAL)
    ax.grid(False, axis="y")
    return ax


def prediction(
    predicted: pd.DataFrame, ax: Axes | None = None, *, components: Sequence[str] | None = None
) -> Axes:
    """The table from `result.predict`, with intervals: for these components, or the six that move most."""
    ax = canvas(predicted.attrs.get("warning"), ax)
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
    ax = canvas(table.attrs.get("warning"), ax)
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
    _legend(ax, lines, list(map(shortened, components)))


STEPS = 200
MOST_DOTS = 500  # more are stored as pixels, so that a vector file stays small
# Lanes; the last two for a general model.
MOST_ACTIONS = 6
MOST_STATES = 12
MOST_READINGS = 8
MOST_LANES = 24
SHADES = LinearSegmentedColormap.from_list("on", ["white", SKY])


def trajectory(
    result: Posterior, ax: Axes | None = None, *, which: int | str = 0, steps: int = STEPS
) -> Axes:
    """The first `steps` of one trajectory, chosen by index or name. Shading is the smoothed probability."""
    if isinstance(which, str):
        which = result.data.trajectory_index(which)
    plot = TrajectoryPlot(result, [which], steps)
    return plot.draw(canvas(unconverged(result), ax, (8, plot.height)), 0)


class TrajectoryPlot:
    """The same lanes and scales for each of these trajectories, or for as many as are quick to explain."""

    def __init__(self, result: Posterior, trajectories: Sequence[int], steps: int = STEPS) -> None:
        problem = result.problem
        whole = result.data
        names = list(result.problem.state_names)
        self.data = whole.select(trajectories)
        self._steps = steps
        if (affordable := result.engine.affordable_rows(result)) < len(whole):
            self.data = self.data.head(affordable)
            self._states = result.engine.state_estimator(narrowed(result, self.data)).smoothed()
        else:
            rows = [np.arange(whole.starts[:-1][index], whole.starts[1:][index]) for index in trajectories]
            self._states = result.engine.state_estimator(result).smoothed()[np.concatenate(rows)]
        self._readings = _scaled(problem, self.data, whole)
        if problem.description.has_levels:
            self._states = _scaled(problem, *[replace(self.data, values=self._states, depth=None)] * 2)
        self._actions = _action_lanes(problem, self.data)
        self._first_reading = len(self._actions)
        self.labels = list(self._actions)
        if not problem.by_component:  # its states are not one to a reading
            commonest = np.sort(np.argsort(-self._states.sum(0))[:MOST_STATES])
            self._states = self._states[:, commonest]
            self._readings = self._readings[:, :MOST_READINGS]
            self.labels += [f"reading: {name}" for name in self.data.columns[:MOST_READINGS]]
            names = [f"state {names[index]}" for index in commonest]
        elif len(names) > MOST_LANES:
            shown = sorted(leading_components(result)[:MOST_LANES])
            self._states = self._states[:, shown]
            self._readings = self._readings[:, shown]
            names = [names[index] for index in shown]
        self.labels += names
        self.height = 0.8 + 0.26 * len(self.labels)  # inches

    def draw(self, ax: Axes, index: int) -> Axes:
        data = self.data
        count = len(self.labels)
        rows = slice(data.starts[index], min(data.starts[index + 1], data.starts[index] + self._steps))
        times = data.times[rows]
        dense = self._readings[rows].size > MOST_DOTS
        half = (times[1] - times[0]) / 2 if len(times) > 1 else 0.5
        extent = times[0] - half, times[-1] + half, count - 0.5, count - 0.5 - self._states.shape[1]
        ax.imshow(
            self._states[rows].T, SHADES, vmin=0, vmax=1, extent=extent, aspect="auto", interpolation="none"
        )
        for lane, readings in enumerate(self._readings[rows].T, self._first_reading):
            seen = ~np.isnan(readings)
            heights = lane + 0.36 - 0.72 * readings[seen]
            ax.plot(times[seen], heights, ".-", color="0.15", linewidth=0.5, markersize=3.5, rasterized=dense)
        for lane, taken in enumerate(self._actions.values()):
            for chosen, fill in ((True, VERMILION), (False, "white")):
                at = times[taken[rows] & (data.chosen[rows] == chosen)]
                ax.plot(at, np.full(len(at), lane), ">", color=VERMILION, markerfacecolor=fill, markersize=4)
        ax.hlines(np.arange(count) - 0.5, *extent[:2], color="0.8", linewidth=0.5)
        ax.set_yticks(range(count), list(map(shortened, self.labels)), **LITERAL)
        for label in ax.get_yticklabels()[: len(self._actions)]:
            label.set_color(VERMILION)
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
        ax.tick_params(axis="y", length=0)
        ax.grid(False)
        ax.set(xlim=extent[:2], ylim=(count - 0.5, -0.5), xlabel="Time")
        details = [each[index] for each in (data.conditions, data.experimenters) if each and each[index]]
        title = ", ".join(map(shortened, [f"Trajectory {data.trajectories[index]}", *details]))
        ax.set_title(title, loc="left", **LITERAL)
        return ax


def _scaled(problem: Model, data: Data, whole: Data) -> Floats:
    """Readings from 0 to 1. On a log scale, zeros lie a little below the least other reading."""
    values, every = (
        d.values if d.depth is None else d.values / d.depth.clip(1e-300)[:, None] for d in (data, whole)
    )
    if problem.description.log_scale:
        floor = np.min(every, 0, initial=1, where=every > 0) / 3
        values = np.log(np.maximum(values, floor))
        every = np.log(np.maximum(every, floor))
    low = np.fmin.reduce(every)
    high = np.fmax.reduce(every)
    return np.asarray((values - low) / np.where(high > low, high - low, 1))


def _action_lanes(problem: Model, data: Data) -> dict[str, np.ndarray]:
    """Whether each row's action is the lane's. Doing nothing has no lane, and rare actions share one."""
    counts = np.bincount(data.actions[data.actions >= 0], minlength=len(data.action_names))
    if not problem.has_actions:
        return {}
    counts[problem.description.idle_actions] = 0
    taken = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    lanes = {data.action_names[action]: data.actions == action for action in np.sort(taken[:MOST_ACTIONS])}
    rest = {"(other actions)": taken[MOST_ACTIONS:], "(not recorded)": np.array([UNRECORDED])}
    return lanes | {
        name: rows for name, among in rest.items() if (rows := np.isin(data.actions, among)).any()
    }
