"""The network, with its edges drawn by posterior."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path

from fasteeinfer.core.description import Edge
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain.claims import inferred_edges, leading_components, unconverged
from fasteeinfer.plots.style import BLUE, LITERAL, VERMILION, canvas, legend
from fasteeinfer.utils.formatting import shortened

LEAST = 0.2  # the least probability worth drawing
MOST = 60  # inferred edges
WHOLE = 20  # the most components for all to be drawn
MOST_COMPONENTS = 40  # in any picture
# Radii, where the ring of nodes has radius 1.
NODE = 0.06
LOOP = 0.075
GIVEN = "0.65"
HEADS = {1: "-|>,head_length=0.9,head_width=0.4", -1: "|-|,widthA=0,widthB=0.65", 0: "-"}
DASHES = (0, (2.5, 1.5))


def network(result: Posterior, ax: Axes | None = None, *, least: float = LEAST, most: int = MOST) -> Axes:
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


def neighbourhood(result: Posterior, least: float = LEAST, most: int = MOST) -> tuple[list[str], list[Edge]]:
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
            if len({*names, edge.source, edge.target}) <= MOST_COMPONENTS:
                if edge.target not in names:
                    names.append(edge.target)
                if edge.source not in names:  # beside its target, so that the ring is not crossed
                    names.insert(names.index(edge.target), edge.source)
        names = names or list(components[:MOST_COMPONENTS])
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
        linestyle=DASHES if edge.actions_alone else "-",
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
    ax.text(at.real, at.imag, shortened(name, 18 if crowded else 28), size=10, **style, **LITERAL)


def _key(ax: Axes, drawn: list[Edge], unmodelled: bool, crowded: bool) -> None:
    tip: dict[str, Any] = {"markevery": [-1], "linewidth": 2, "markersize": 7}
    entries = {
        "activates": Line2D([], [], color=BLUE, marker=">", **tip),
        "represses": Line2D([], [], color=VERMILION, marker="|", markeredgewidth=2, **tip),
    }
    for probability in (0.3, 1.0):
        entries[f"probability {probability:g}"] = Line2D([], [], **_line(Edge("", "", 1, probability)))
    if any(edge.actions_alone for edge in drawn):
        entries["rests on the actions alone"] = Line2D([], [], color="0.3", linewidth=2, linestyle=DASHES)
    if any(edge.probability is None for edge in drawn):
        entries["given, not inferred"] = Line2D([], [], color=GIVEN, linewidth=1.1)
    if unmodelled:
        entries["input or driver"] = Line2D([], [], color="0.25", marker="o", ls="", ms=8, mfc="white")
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.15 * crowded), "ncols": 3}
    legend(ax, list(entries.values()), list(entries), **place)


def edges(result: Posterior, ax: Axes | None = None) -> Axes:
    """Every unknown edge in a grid: its probability of activating, less that of repressing.

    Of a large network it has the components of the likeliest edges.
    """
    result.problem.description.require_network()
    ax = canvas(unconverged(result), ax, (6.5, 5.5))
    components = result.problem.components
    names = [components[index] for index in sorted(leading_components(result)[:MOST_COMPONENTS])]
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
    labels = [shortened(name, 24) for name in names]
    ax.set_xticks(range(len(names)), labels, rotation=45, ha="right", rotation_mode="anchor", **LITERAL)
    ax.set_yticks(range(len(names)), labels, **LITERAL)
    ax.set(xlabel="Target", ylabel="Regulator")
    ax.spines[:].set(visible=True, color="0.7")
    ax.grid(False)
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0.2, 0.035, 0.6)))
    bar.set_ticks([-1, 0, 1], labels=["represses", "absent, or unsure", "activates"])
    return ax
