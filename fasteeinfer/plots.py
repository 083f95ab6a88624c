"""Plots of a result. Each draws on the Matplotlib axes `ax` and returns them; with none, on a new figure."""

from collections import Counter
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from fasteeinfer.core import Data, Edge, Posterior
from fasteeinfer.explain import tables
from fasteeinfer.explain.evidence import evidence_curves
from fasteeinfer.explain.fit import narrowed
from fasteeinfer.explain.tables import (
    MOST_EDGES,
    SMALL,
    claims,
    inferred_edges,
    leading_components,
    unconverged,
)
from fasteeinfer.utils import FEW, MANY, SEVERAL, AnyDict, InputError, one_of, require_among, shortened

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
LITERAL: Any = {"parse_math": False, "usetex": False}  # for text that holds a user's names


def canvas(warning: str | None, ax: Axes | None, size: tuple[float, float] = (7, 3.5)) -> Axes:
    """The axes to draw on, stamped if there is a warning that the numbers are not a posterior."""
    if ax is None:
        from matplotlib import pyplot

        with pyplot.rc_context(STYLE):
            ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    if warning:
        ax.text(
            0.5,
            0.5,
            "NOT CONVERGED",
            color="#B0002066",
            ha="center",
            size=18,
            weight="bold",
            zorder=9,
            transform=ax.transAxes,
        )
    return ax


def _legend(
    ax: Axes, entries: AnyDict, loc: Any = "center left", at: Any = (1.01, 0.5), ncols: int = 1
) -> None:
    """Matplotlib drops a label that starts with an underscore, so the text is set afterwards."""
    made = ax.legend(
        entries.values(), "-" * len(entries), frameon=False, loc=loc, bbox_to_anchor=at, ncols=ncols
    )
    for text, label in zip(made.texts, entries, strict=True):
        text.set(text=shortened(label, 52), **LITERAL)


LEAST = 0.2  # the least probability worth drawing
MOST_NODES = 40  # in any picture
SIGN_COLOURS = "0.3", BLUE, VERMILION  # by sign, as are the arrows' heads
HEADS = "-", "-|>,head_length=0.9,head_width=0.4", "|-|,widthA=0,widthB=0.65"
DASHED = 0, (2.5, 1.5)


def network(
    result: Posterior, ax: Axes | None = None, *, least: float = LEAST, most: int = MOST_EDGES
) -> Axes:
    """The components in a ring, with the given edges and the `most` likeliest others that reach `least`.

    Of a large network it draws the neighbourhood: the likeliest edges, and their targets' given regulators.
    """
    ax = canvas(unconverged(result), ax, (7.5, 5.5))
    names, drawn = neighbourhood(result, least, most)
    crowded = len(names) > 14
    looped = {edge.source for edge in drawn if edge.source == edge.target}
    # Points are complex numbers, and the ring has radius 1.
    places = {name: 1j * np.exp(-2j * np.pi * index / len(names)) for index, name in enumerate(names)}
    unregulated = places.keys() & [
        result.problem.components[i] for i in result.problem.description.unregulated
    ]
    for edge in drawn:
        ax.add_patch(_arrow(edge, places[edge.source], places[edge.target]))
    node: Any = {"marker": "o", "ls": "", "ms": 10 if crowded else 16, "color": "0.25"}
    for name, place in places.items():
        ax.plot(*_xy(place), mfc="white" if name in unregulated else None, **node)
        side = int(np.sign(round(place.real, 2))) or crowded
        ax.annotate(
            shortened(name, 18 if crowded else 32),
            _xy(place * (1.2 if name in looped else 1)),
            _xy(node["ms"] * place),
            textcoords="offset points",
            ha=("center", "left", "right")[side],
            va="center",
            rotation=crowded and np.angle(place * side, deg=True),  # along the radius
            rotation_mode="anchor",
            **LITERAL,
        )
    reach = 1.4 if looped else 1.25
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    ax.axis("off")
    key: Any = {
        "activates": {"color": BLUE, "marker": ">", "ms": 6},
        "represses": {"color": VERMILION, "marker": "|", "ms": 8},
        "probability 0.3": _line(1, 0.3),
        "probability 1": _line(1, 1),
        "rests on the actions alone": any(edge.actions_alone for edge in drawn)
        and {"color": "0.3", "ls": DASHED},
        "given, not inferred": any(edge.probability is None for edge in drawn) and _line(1, None),
        "input or driver": unregulated and node | {"mfc": "white", "ms": 8},
    }
    entries = {label: Line2D([], [], markevery=[-1], **style) for label, style in key.items() if style}
    _legend(ax, entries, "upper center", (0.5, -0.15 * crowded), 3)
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
    inferred: Any = [edge for edge in every if edge.probability is not None]
    inferred.sort(key=lambda edge: -edge.probability)
    likely = [edge for edge in inferred[:most] if edge.probability >= least]
    names = list(components)
    if len(names) > SMALL:
        names = []
        central = likely or inferred[:most] or given
        targets = {edge.target for edge in central}
        for source, target, *_ in central + [edge for edge in given if edge.target in targets]:
            if len({*names, source, target}) <= MOST_NODES:
                if target not in names:
                    names.append(target)
                if source not in names:  # beside its target, so that the ring is not crossed
                    names.insert(names.index(target), source)
        names = names or list(components[:MOST_NODES])
    return names, [edge for edge in given + likely[::-1] if {edge.source, edge.target} <= set(names)]


def _xy(point: complex) -> tuple[float, float]:
    return point.real, point.imag


def _line(sign: int, probability: float | None) -> AnyDict:
    if probability is None:
        return {"color": "0.65", "lw": 1.1}
    return {
        "color": SIGN_COLOURS[sign],
        "lw": 0.5 + 2.5 * probability**2,
        "alpha": min(1, 0.15 + 0.85 * probability),
    }


def _arrow(edge: Edge, start: complex, end: complex) -> FancyArrowPatch:
    """The two signs of one edge, and an edge and its reverse, bend apart."""
    bend = 0.08 if edge.sign > 0 else 0.16
    gap = 21 if edge.probability is None else 13  # points: a given edge stops short, so that its head shows
    if start == end:  # a loop outside the ring
        start *= 1.03 + 0.07j
        end *= 1.03 - 0.07j
        bend = 10 * bend - 3.6
        gap = 0
    else:  # between neighbours, it arches inside the ring
        bend += np.sign((start / end).imag) * max(0, 0.5 / abs(end - start) - 0.5)
    return FancyArrowPatch(
        _xy(start),
        _xy(end),
        connectionstyle=f"arc3,rad={bend}",
        shrinkB=gap,
        arrowstyle=HEADS[edge.sign],
        mutation_scale=9 if gap else 6,
        ls=DASHED if edge.actions_alone else "-",
        capstyle="butt",
        gid=f"{edge.source}->{edge.target}",
        **_line(edge.sign, edge.probability),
    )


def edges(result: Posterior, ax: Axes | None = None) -> Axes:
    """Every unknown edge in a grid: its probability of activating, less that of repressing.

    Of a large network it has the components of the likeliest edges.
    """
    result.problem.description.require_network()
    ax = canvas(unconverged(result), ax, (6.5, 5.5))
    names = [result.problem.components[index] for index in sorted(leading_components(result)[:MOST_NODES])]
    table = pd.DataFrame(inferred_edges(result), columns=Edge._fields)
    signed = (table.sign * table.probability).groupby([table.source, table.target]).sum()
    grid = signed.unstack().reindex(index=names, columns=names).to_numpy(float)
    colours = LinearSegmentedColormap.from_list("", [VERMILION, "white", BLUE]).with_extremes(bad="0.88")
    image = ax.imshow(grid, colours, vmin=-1, vmax=1, interpolation="none")
    for marker, marked in ("+", grid >= 0.5), ("_", grid <= -0.5):  # for readers without colour
        ax.plot(*marked.T.nonzero(), marker, color="white", ms=6)
    labels = list(map(shortened, names))
    ticks = range(len(names))
    ax.set_xticks(ticks, labels, rotation=45, ha="right", rotation_mode="anchor", **LITERAL)
    ax.set_yticks(ticks, labels, **LITERAL)
    ax.set(xlabel="Target", ylabel="Regulator")
    ax.spines[:].set(visible=True, color="0.7")
    ax.grid(False)
    bar = ax.figure.colorbar(image, ax.inset_axes((1.03, 0.2, 0.035, 0.6)))
    bar.set_ticks([-1, 0, 1], labels=["represses", "absent, or unsure", "activates"])
    return ax


def evidence(result: Posterior, ax: Axes | None = None, *, unknowns: Sequence[str] | None = None) -> Axes:
    """The probability of the likeliest value of these unknowns, or of the six clearest, as the rows arrive.

    Where the candidates are too many to score again, the other unknowns are held as the first model has them,
    and the axis says so.
    """
    by_name = {claim.unknown.name: claim for claim in claims(result)}
    names = list(by_name)[: len(COLOURS)] if unknowns is None else list(unknowns)
    require_among(names, by_name, result.problem.name, "an unknown")
    if not names:
        raise InputError(f"{result.problem.name}: there is no unknown to plot")
    ax = canvas(unconverged(result), ax)
    chosen = [by_name[name] for name in names]
    found = evidence_curves(result, chosen)
    lines = {
        claim.statement: ax.plot(found.rows, chances, dashes, color=colour, clip_on=False)[0]
        for claim, chances, colour, dashes in zip(chosen, found.chances, cycle(COLOURS), cycle(DASHES))
    }
    read = found.rows[-1]
    borders = result.data.starts[result.data.starts < read][1:]
    if len(borders) <= MANY:
        ax.vlines(borders, 0, 1, "0.8", zorder=1)
    ax.grid(False, axis="x")
    ax.locator_params("x", integer=True)
    ax.set(
        xlabel=f"Steps read, of {len(result.data):,}{', one trajectory after another' * any(borders)}",
        ylabel="Probability" if found.marginal else "Probability, given the\nrest of the first model",
        xlim=(0, read),
        ylim=(0, 1),
    )
    _legend(ax, lines)
    return ax


def models(result: Posterior, ax: Axes | None = None, *, count: int = 10) -> Axes:
    """The posterior of the first `count` rows of `result.models`."""
    rows = tables.models(result, count)
    return _bars(
        result, ax, pd.DataFrame(rows).set_index("rank").posterior, xlabel="Posterior", ylabel="Rank"
    )


def accounts(result: Posterior, ax: Axes | None = None, *, experimenter: str | None = None) -> Axes:
    """The posterior of each account of how the actions were chosen: one experimenter's, or the mean."""
    rows = result.rows("accounts")
    if not rows:
        raise InputError(f"the {result.likelihood} likelihood does not ask who chose the actions")
    if experimenter is not None:
        one_of(experimenter, dict.fromkeys(result.data.experimenters or ()), "experimenter")
        rows = [row for row in rows if row["experimenter"] == experimenter]
    means = pd.DataFrame(rows).groupby("meaning", sort=False).probability.sum()
    return _bars(result, ax, means / means.sum(), xlabel="Probability", xlim=(0, 1))


def _bars(result: Posterior, ax: Axes | None, lengths: pd.Series, **labels: Any) -> Axes:
    ax = canvas(unconverged(result), ax, (7, 1.2 + 0.25 * len(lengths)))
    ax.barh(-np.arange(len(lengths)), lengths, 0.7, color=BLUE, tick_label=lengths.index)
    ax.grid(False, axis="y")
    ax.set(**labels)
    return ax


def prediction(
    predicted: pd.DataFrame, ax: Axes | None = None, *, components: Sequence[str] | None = None
) -> Axes:
    """The table from `result.predict`, with intervals: for these components, or the six that move most."""
    ax = _courses(predicted.rename(columns={"step": "time"}), ax, components)
    ax.locator_params("x", integer=True)
    ax.set(xlabel="Step", ylabel="Level", xmargin=0)
    if predicted.attrs.get("probabilities"):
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
    names = table.trajectory.unique()
    name = names[0] if trajectory is None else trajectory
    one_of(name, names, "trajectory")
    ax = _courses(table[table.trajectory == name], ax, components)
    ax.set(xlabel="Time", ylabel="Reading")
    ax.set_title(shortened(name), **LITERAL)
    return ax


def _courses(table: pd.DataFrame, ax: Axes | None, components: Sequence[str] | None) -> Axes:
    """On a logarithmic axis a line is the median, since a few large draws can decide the mean."""
    facts = table.attrs
    ax = canvas(facts.get("warning"), ax)
    log_scale = bool(facts.get("log_scale")) and not facts.get("probabilities")
    centre = "median" if log_scale and "median" in table else "mean"
    groups = table.groupby("component", sort=False)
    levels = groups[centre]
    moves = levels.max() / levels.min() if log_scale else levels.max() - levels.min()
    if components is None:
        components = [name for name in moves.index if name in moves.nlargest(len(COLOURS))]
    lines = {}
    for name, colour, dashes in zip(components, cycle(COLOURS), cycle(DASHES)):
        one_of(name, moves.index, "component")
        rows = groups.get_group(name)
        ax.fill_between(rows.time, rows.low, rows.high, color=colour, alpha=0.15, lw=0)
        (lines[name],) = ax.plot(rows.time, rows[centre], dashes, color=colour, clip_on=log_scale)
        if "reading" in rows:
            ax.plot(rows.time, rows.reading, "o", color=colour)
    ax.set_yscale("log" if log_scale else "linear")
    _legend(ax, lines)
    return ax


STEPS = 200
MOST_DOTS = 500  # more are stored as pixels, so that a vector file stays small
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
        data = whole.select(trajectories)
        if (affordable := result.engine.affordable_rows(result)) < len(whole):
            data = data.head(affordable)
            states = result.engine.state_estimator(narrowed(result, data)).smoothed()
        else:
            parts = np.split(result.engine.state_estimator(result).smoothed(), whole.starts[1:-1])
            states = np.concatenate([parts[index] for index in trajectories])
        log_scale = problem.description.log_scale
        readings = _scaled(_relative(data), _relative(whole), log_scale)
        if problem.description.has_levels:
            states = _scaled(states, states, log_scale)
        self._actions = _action_lanes(problem, data)
        self.labels = labels = sorted(set(self._actions) - {""})
        self._first_reading = len(labels)
        if problem.by_component:
            shown = sorted(leading_components(result)[:SMALL])
            self._readings = readings[:, shown]
            labels += [problem.state_names[index] for index in shown]
        else:  # its states are not one to a reading
            shown = sorted(np.argsort(-states.sum(0))[:SEVERAL])
            self._readings = readings[:, :SEVERAL]
            labels += [f"reading: {name}" for name in data.columns[:SEVERAL]]
            labels += [f"state {problem.state_names[index]}" for index in shown]
        self._states = states[:, shown]
        self._steps = steps
        self.data = data
        self.height = 0.8 + 0.26 * len(labels)  # inches

    def draw(self, ax: Axes, index: int) -> Axes:
        data = self.data
        count = len(self.labels)
        rows = np.arange(*data.starts[index : index + 2])[: self._steps]
        times = data.times[rows]
        margin = np.ptp(times) / len(rows) / 2 or 0.5
        borders = np.r_[times[0] - margin, (times[1:] + times[:-1]) / 2, times[-1] + margin]
        lanes = np.arange(count + 1) - 0.5
        states = self._states[rows].T
        ax.pcolorfast(borders, lanes[-len(states) - 1 :], states, cmap=SHADES, vmin=0, vmax=1)
        dense = self._readings[rows].size > MOST_DOTS
        for lane, readings in enumerate(self._readings[rows].T, self._first_reading):
            seen = ~np.isnan(readings)
            heights = lane + 0.36 - 0.72 * readings[seen]
            ax.plot(times[seen], heights, ".-", color="0.15", lw=0.5, ms=3.5, rasterized=dense)
        acted = rows[self._actions[rows] != ""]
        fills = np.where(data.chosen[acted], VERMILION, "white")
        ax.scatter(
            data.times[acted],
            list(map(self.labels.index, self._actions[acted])),
            16,
            fills,
            marker=">",
            edgecolors=VERMILION,
        )
        ax.hlines(lanes, borders[0], borders[-1], "0.8", lw=0.5)
        ax.set_yticks(range(count), map(shortened, self.labels), **LITERAL)
        ax.tick_params("y", length=0)
        ax.grid(False)
        ax.set(xlim=borders[[0, -1]], ylim=lanes[[-1, 0]], xlabel="Time")
        details = [
            each[index]
            for each in (data.trajectories, data.conditions, data.experimenters)
            if each and each[index]
        ]
        ax.set_title(f"Trajectory {', '.join(map(shortened, details))}", loc="left", **LITERAL)
        return ax


def _relative(data: Data) -> Any:
    return data.values if data.depth is None else data.values / data.depth.clip(1e-300)[:, None]


def _scaled(values: Any, every: Any, log_scale: bool) -> Any:
    """From 0 to 1, over `every`. On a log scale, zeros lie a little below the least other value."""
    if log_scale:
        floor = every.min(0, initial=1, where=every > 0) / 3
        values = np.log(values.clip(floor))
        every = np.log(every.clip(floor))
    low = np.fmin.reduce(every)
    return (values - low) / (np.fmax.reduce(every) - low).clip(1e-300)


def _action_lanes(problem: Any, data: Data) -> Any:
    """[row]: the name of its action's lane. Doing nothing has none, and rare actions share one."""
    names = np.array([*data.action_names, "", "(not recorded)"], object)  # NO_ACTION and UNRECORDED are last
    names[problem.description.idle_actions if problem.has_actions else ...] = ""
    for name, _ in Counter(filter(None, names[data.actions])).most_common()[FEW:]:
        names[names == name] = "(other actions)"
    return names[data.actions]
