"""A result as one HTML page, which needs no other file, no script and no network."""

import base64
import io
import math
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from fasteeinfer import __version__, plots
from fasteeinfer.core import Posterior
from fasteeinfer.explain.evidence import can_score_all
from fasteeinfer.explain.fit import verdict
from fasteeinfer.explain.forecasts import DRAWS
from fasteeinfer.explain.prediction import Experiment, predict, probable_attractors
from fasteeinfer.explain.tables import SMALL, choices, claims, disputed_rules, unconverged
from fasteeinfer.explain.treatment import treatment, treatment_blocks
from fasteeinfer.io.atomic import write_text
from fasteeinfer.utils import FEW, SEVERAL, AnyDict, Block, Picture, counted, listed, table

from . import document, inputs

WIDTH = 9.0  # inches
SHORT = 40  # steps: trajectories no longer than this go three abreast
SVG = {"svg.fonttype": "none", "svg.hashsalt": "fasteeinfer"}  # text stays text; the same bytes every time


def save_page(result: Posterior, path: str | os.PathLike[str]) -> None:
    uses: document.Writers = {
        "What to expect": _prediction,
        "Where the network ends up": _attractors,
        "A treatment": _treatment,
    }
    writers: document.Writers = {
        "The answer": lambda result: [*document.alerts(result), *document.answer(result)],
        "The network": _network,
        **document.FINDINGS,
        "The fitted choices and the real ones": _choices,
        "Evidence over time": _evidence,
        "The data and the hidden states": _states,
        "Does any candidate fit?": _fit,
        **({} if unconverged(result) else uses),
        "What cannot be told apart": _ambiguities,
        "Parameters": _parameters,
        "Notes": document.notes,
        "How the run was made": _provenance,
    }
    text = document.as_html(
        "page.html",
        name=result.problem.name,
        source=os.path.basename(result.data.source),
        unconverged=unconverged(result),
        sections=list(document.sections(result, writers)),
    )
    write_text(path, text)


def _picture(height: float, description: str, draw: Callable[..., Any], subject: Any, *grid: int) -> Picture:
    # It warns of the glyphs that its own fonts lack, but the browser draws the text.
    with matplotlib.style.context(["default", plots.STYLE, SVG]), warnings.catch_warnings(action="ignore"):
        figure = Figure((WIDTH, height), layout="constrained")
        draw(subject, figure.subplots(*grid, sharey=True))
        stream = io.BytesIO()
        figure.savefig(stream, format="svg", metadata={"Date": None}, bbox_inches="tight")
    return Picture(f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}", description)


def _network(result: Posterior) -> Iterator[Block]:
    size = result.problem.n_components
    is_small = size <= plots.MOST_NODES
    # Of a crowd of edges, any few would be an arbitrary choice.
    if not result.problem.description.is_network or (not is_small and document.is_crowded(result)):
        return
    names, edges = plots.neighbourhood(result)
    text = (
        f"The heavier an edge, the more probable it is. Those below {plots.LEAST} are left out, as are any "
        f"past the likeliest {plots.MOST_EDGES}. One that could have either sign is drawn twice."
    )
    if len(names) < size:
        text += f" Shown: the {len(names)} of {size:,} components that are nearest to the likeliest edges."
    if edges:
        yield _picture(min(3.8 + 0.22 * len(names), 8.5), text, plots.network, result)
    if is_small and sum(claim.unknown.kind == "edge" for claim in claims(result)) >= max(SEVERAL, size):
        text = "Each unknown edge's probability of activating, less that of repressing. Grey was given."
        yield _picture(min(2.5 + 0.2 * size, 8), text, plots.edges, result)


def _choices(result: Posterior) -> Iterator[Block]:
    rows: AnyDict = {}
    for row in choices(result) if result.rows("parameters") else ():
        cells = rows.setdefault(row["states"], [row["states"], f"{row['choices']:,}"])
        cells.append(f"{row['observed']:,} ({row['expected']:,.1f})")
    if rows:
        yield (
            "How often each action was chosen, with the number that the fitted expert would choose in "
            "brackets. A choice is listed under the state that was likeliest when it was made."
        )
        yield table(["states", "choices", *result.data.action_names], rows.values())


def _evidence(result: Posterior) -> Iterator[Block]:
    if not result.problem.unknowns or math.isnan(result.summary.by_posterior.log_likelihood[0]):
        return  # the engine does not score models one by one
    if not can_score_all(result):
        yield (
            "The candidates are too many to follow, so each line takes the rest of the first model as known. "
            "It shows where the evidence comes from, and need not end at the probability given above."
        )
    text = (
        "The clearest unknowns, as the data are read in order. A line that is still moving at the end calls "
        "for more data. Any estimated parameters come from all the data."
    )
    yield _picture(2.8, text, plots.evidence, result)


def _states(result: Posterior) -> Iterator[Block]:
    """Of the first few trajectories. Snapshots have no course to show."""
    problem = result.problem
    lengths = result.data.as_recorded().lengths
    abreast = min(3, len(lengths)) if lengths[:9].max() <= SHORT else 1
    chosen = np.flatnonzero(lengths > 1)[: abreast * (3 if problem.n_components <= SEVERAL else 1)]
    if not chosen.size:
        return
    plot = plots.TrajectoryPlot(result, chosen.tolist())
    count = len(plot.data.trajectories)
    down = math.ceil(count / abreast)

    def draw(warning: str | None, axes: Any) -> None:
        for index, ax in enumerate(np.ravel(axes)):
            plot.draw(plots.canvas(warning, ax), index) if index < count else ax.set_axis_off()

    scale = ", on a log scale" if problem.description.log_scale else ""
    text = f"Dots are the readings, each lane from its lowest to its highest{scale}. "
    text += f"The deeper the blue, {problem.description.shading}."
    if problem.by_component and problem.n_components > SMALL:
        text += f" These are the {SMALL} components with the likeliest edges."
    if problem.has_actions:
        text += " Triangles are actions, taken after that time's reading; hollow ones were not choices."
    if (shown := plot.data.lengths.clip(0, plots.STEPS).sum()) < len(result.data):
        text += (
            f" Shown: {shown:,} of {len(result.data):,} steps, from {count} of {len(lengths):,} trajectories."
        )
    yield _picture(down * plot.height, text, draw, unconverged(result), down, abreast)


def _fit(result: Posterior) -> Iterator[Block]:
    checked = verdict(result)
    yield checked.text
    if checked.fits is False:
        yield "To see where, save the result with --out: the explain command lists its most surprising steps."
    if checked.forecast_errors:
        yield "Those forecasts are of the data that were fitted. The cross-validate command leaves them out."


def _prediction(result: Posterior) -> Iterator[Block]:
    """Of a graded or a large network, a course that nobody asked about says too little."""
    description = result.problem.description
    if description.idle_actions and not description.has_levels and result.problem.n_components <= SMALL:
        found = predict(result, Experiment.of(result, (), None, None, None), (), (), DRAWS, 0)
        text = "A new trajectory with no action, with 90% intervals. The predict command takes actions."
        yield _picture(2.8, text, plots.prediction, found)


def _attractors(result: Posterior) -> Iterator[Block]:
    """Only if the data make one likelier than not. A large network's are too alike to tell apart here."""
    if result.problem.description.has_attractors and result.problem.n_components <= SMALL:
        with warnings.catch_warnings(action="ignore"):  # that there are too many to list
            found = probable_attractors(result, {}, 100, DRAWS // 4, 0)
        if found.attrs["complete"] and found.probability.max() > 0.5:
            yield from document.attractor_blocks(found[found.probability > document.NEGLIGIBLE], FEW)


def _treatment(result: Posterior) -> Iterator[Block]:
    if result.problem.expert and result.problem.action_names[1:]:
        yield from treatment_blocks(treatment(result, None, None, None, None, None, DRAWS, 0, None))


def _ambiguities(result: Posterior) -> Iterator[Block]:
    problem = result.problem
    tied = result.summary.by_posterior.tied
    if (classes := result.diagnostics.get("classes", math.inf)) < problem.n_candidates:
        yield (
            f"The {counted(problem.n_candidates, 'candidate')} behave in only {counted(classes, 'way')}. "
            "No amount of data separates those that behave alike: only the prior does. The "
            "identifiability command lists them."
        )
    if tied > 1 and (disputed := disputed_rules(result)):
        yield f"Other data could separate the {tied:,} best models, which differ in {listed(disputed)}."
    untouched = [claim.unknown.name for claim in claims(result) if not claim.informed]
    if untouched and document.is_whole(result):
        yield f"These data changed the odds by less than 3 to 1 for {listed(untouched, FEW)}."
    if flat := problem.description.flat(result.data):
        yield f"The readings of {listed(flat)} show no sign of two levels, so they say nothing."


def _parameters(result: Posterior) -> Iterator[Block]:
    yield from result.problem.description.parameters()
    if result.problem.description.is_network:
        yield from document.estimates(result)


def _provenance(result: Posterior) -> Iterator[Block]:
    facts = {
        "data": result.data.source,
        "likelihood": result.likelihood,
        "pinned account": result.job.method.account,
        "search": result.search,
        "seed": result.seed,
        "log evidence": f"{result.log_evidence:,.2f}",
        **result.diagnostics,
        "fasteeinfer": __version__,
    }
    yield " · ".join(
        f"{name.replace('_', ' ')}: {value:{'.4g' * isinstance(value, float)}}"
        for name, value in facts.items()
        if name not in ("warning", "notes", "cautions") and str(value) not in ("None", "nan", "[]")
    )
    yield from inputs.problem_blocks(result.problem)
    yield from inputs.trajectories(result.data.as_recorded())
