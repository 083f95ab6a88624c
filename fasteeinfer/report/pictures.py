"""The parts of a report that hold plots."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fasteeinfer import plots
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain.claims import unconverged
from fasteeinfer.explain.evidence import can_score_all
from fasteeinfer.explain.prediction import Experiment, predict
from fasteeinfer.io.atomic import replacing
from fasteeinfer.plots import networks
from fasteeinfer.plots.style import STYLE, canvas
from fasteeinfer.plots.trajectories import MOST_COMPONENTS, STEPS, TrajectoryPlot
from fasteeinfer.utils.blocks import Block, Picture

WIDTH = 9.0  # inches
GRID_FROM = 16  # unknown edges
DRAWS = 200
SHORT = 40  # steps: trajectories no longer than this go three abreast
SVG = {"svg.fonttype": "none", "svg.hashsalt": "fasteeinfer"}  # text stays text; the same bytes every time


def picture(draw: Callable[[Figure], Any], height: float, description: str) -> Picture:
    with matplotlib.style.context(["default", STYLE, SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # the browser's job
        figure, stream = Figure((WIDTH, height), layout="constrained"), io.BytesIO()
        draw(figure)
        figure.savefig(stream, format="svg", metadata={"Date": None}, bbox_inches="tight")
    return Picture(f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}", description)


def network(result: Posterior) -> Iterator[Block]:
    if not result.problem.description.is_network:
        return
    size, every = len(networks.neighbourhood(result)[0]), len(result.problem.components)
    text = f"The heavier an edge, the more probable it is. Those below {networks.LEAST} are left out, as are "
    text += f"any past the likeliest {networks.MOST}. One that could have either sign is drawn twice."
    if size < every:
        text += f" Shown: the {size} of {every:,} components that are nearest to the likeliest edges."
    yield picture(lambda figure: plots.network(result, figure.subplots()), min(3.8 + 0.22 * size, 8.5), text)
    size = min(every, networks.MOST_COMPONENTS)
    if sum(unknown.kind == "edge" for unknown in result.problem.unknowns) >= max(GRID_FROM, every):
        text = "Each unknown edge's probability of activating, less that of repressing. Grey was given."
        if size < every:
            text += f" Shown: the {size} components with the likeliest edges."
        yield picture(lambda figure: plots.edges(result, figure.subplots()), min(2.5 + 0.2 * size, 8), text)


def prediction(result: Posterior) -> Iterator[Block]:
    if result.problem.description.idle_actions:
        table = predict(result, Experiment.of(result, (), None, None, None), (), (), DRAWS, 0)
        text = "A new trajectory with no action, with 90% intervals. The predict command takes actions."
        yield picture(lambda figure: plots.prediction(table, figure.subplots()), 2.8, text)


def save_prediction(table: pd.DataFrame, path: Path) -> None:
    with matplotlib.style.context(["default", STYLE]), replacing(path) as stream:
        figure = Figure((7, 3.5), layout="constrained")
        draw = plots.prediction if "step" in table else plots.forecast
        draw(table, figure.subplots())
        figure.savefig(stream, format=path.suffix[1:].lower())


def evidence(result: Posterior) -> Iterator[Block]:
    if not result.problem.unknowns or math.isnan(result.summary.by_posterior.log_likelihood[0]):
        return  # the engine does not score models one by one
    if not can_score_all(result):
        yield (
            "The candidates are too many to follow, so each line takes the rest of the first model as known. "
            "It shows where the evidence comes from, and need not end at the probability given above."
        )
    yield picture(
        lambda figure: plots.evidence(result, figure.subplots()),
        2.8,
        "The clearest unknowns, as the data are read in order. A line that is still moving at the end calls "
        "for more data. Any estimated parameters come from all the data.",
    )


def states(result: Posterior) -> Iterator[Block]:
    """Of the first few trajectories."""
    lengths, problem = np.diff(result.data.starts), result.problem
    abreast = min(3, len(lengths)) if lengths[:9].max() <= SHORT else 1
    count = min(len(lengths), abreast * (3 if len(problem.components) <= 12 else 2))
    plot = TrajectoryPlot(result, range(count))
    count = len(plot.data.trajectories)
    down = math.ceil(count / abreast)

    def draw(figure: Figure) -> None:
        for index, ax in enumerate(figure.subplots(down, abreast, sharey=True, squeeze=False).flat):
            plot.draw(canvas(unconverged(result), ax, (0, 0)), index) if index < count else ax.set_axis_off()

    scale = ", on a log scale" if problem.description.log_scale else ""
    text = f"Dots are the readings, each lane from its lowest to its highest{scale}. "
    text += f"The deeper the blue, {problem.description.shading}."
    if problem.by_component and len(problem.components) > MOST_COMPONENTS:
        text += f" These are the {MOST_COMPONENTS} components with the likeliest edges."
    if problem.has_actions:
        text += " Triangles are actions, taken after that time's reading; hollow ones were not choices."
    if (shown := np.minimum(np.diff(plot.data.starts), STEPS).sum()) < len(result.data):
        text += f" Shown: {shown:,} of {len(result.data):,} steps, from the first {count} of"
        text += f" {len(result.data.trajectories):,} trajectories."
    yield picture(draw, down * plot.height, text)
