"""The commands that forecast, and that act on a saved result."""

import json
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fasteeinfer.cli import files, options
from fasteeinfer.cli.infer import searching
from fasteeinfer.cli.study import value_of
from fasteeinfer.utils.errors import ConvergenceWarning, InputError

if TYPE_CHECKING:
    import pandas as pd

    from fasteeinfer.api.result import Result
    from fasteeinfer.utils.blocks import Block


PRINTED = 20  # rows

condition = click.option("--condition", help="A name from the problem's [conditions].")


holds = options.together(
    click.option("--off", multiple=True, metavar="NAME", help="Hold this component off. May be repeated."),
    click.option("--on", multiple=True, metavar="NAME", help="Hold this component on. May be repeated."),
)
experiment = options.together(
    click.option(
        "--action", "actions", multiple=True, metavar="NAME", help="Repeat it for each step in turn."
    ),
    click.option("--steps", type=click.IntRange(1), help="[default: as many as the actions, or 20]"),
    condition,
    click.option("--trajectory", help="Go on from the last row of the one with this name."),
)
usual = options.together(
    options.threads,
    options.seed,
    options.as_json,
    click.option("--out", type=options.OUTPUT, help="Write the whole table here, as CSV."),
)


def load(path: str, threads: int | None) -> "Result":
    import fasteeinfer as fe

    warnings.simplefilter("ignore", ConvergenceWarning)  # it is printed with the answer
    result = fe.load_result(path)
    result.threads = threads
    return result


def deliver(
    result: "Result",
    table: "pd.DataFrame",
    blocks: Iterable["Block"],
    as_json: bool,
    *writes: files.Write,
    **more: Any,
) -> None:
    from fasteeinfer.explain.tables import plain
    from fasteeinfer.report.document import alerts
    from fasteeinfer.report.text import as_text
    from fasteeinfer.utils.blocks import Section

    cautions = alerts(result)
    if as_json:
        content = {"warnings": [each.text for each in cautions], "rows": table.to_dict("records"), **more}
        files.deliver(lambda: json.dumps(plain(content), allow_nan=False), *writes)
    else:
        files.deliver(lambda: as_text([Section("", [*cautions, *blocks])]), *writes)


def check_plot(plot: Path | None) -> None:
    if plot is not None and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{plot}: a plot is saved as .png, .svg or .pdf")


def _csv(out: Path | None, table: "pd.DataFrame") -> files.Write:
    from fasteeinfer.io.tables.writer import save_frame

    return out, partial(save_frame, table)


@click.command()
@click.argument("result")
@holds
@click.option("--scale", type=(str, float), multiple=True, help="NAME FACTOR, on its production.")
@click.option("--inhibit", multiple=True, metavar="NAME", help="Its targets see it as off. May be repeated.")
@click.option(
    "--input", "doses", type=(str, float), multiple=True, help="NAME LEVEL. Repeat it for each step."
)
@experiment
@click.option("--plot", type=options.OUTPUT, help="Draw it here: .png, .svg or .pdf.")
@usual
def predict(
    result: str, plot: Path | None, threads: int | None, as_json: bool, out: Path | None, **given: Any
) -> None:
    """Predict what happens under some actions or knock-outs, from a RESULT saved by `infer --out`."""
    import numpy as np

    from fasteeinfer.report import interventions

    check_plot(plot)
    inputs: dict[str, Any] = {}
    for name, level in given.pop("doses"):
        inputs[name] = [*np.atleast_1d(inputs[name]), level] if name in inputs else level
    loaded = load(result, threads)
    table = loaded.predict(scale=dict(given.pop("scale")), inputs=inputs, **given)
    deliver(loaded, table, interventions.prediction_blocks(table), as_json, *_writes(table, out, plot))


@click.command()
@click.argument("result")
@click.option("--raise", "up", multiple=True, metavar="NAME", help="A component that should go up.")
@click.option("--lower", "down", multiple=True, metavar="NAME", help="A component that should go down.")
@click.option("--among", multiple=True, metavar="NAME", help="One that can be held.  [default: all]")
@click.option("--pairs/--singles", default=True, show_default=True)
@experiment
@usual
def screen(
    result: str,
    up: tuple[str, ...],
    down: tuple[str, ...],
    among: tuple[str, ...],
    threads: int | None,
    as_json: bool,
    out: Path | None,
    **given: Any,
) -> None:
    """Rank the single and double knock-outs and activations by what a RESULT expects them to do."""
    from fasteeinfer.report.interventions import screen_blocks

    if not (up or down) or set(up) & set(down):
        raise InputError("name the readout: each of its components goes after either --raise or --lower")
    readout = dict.fromkeys(up, 1.0) | dict.fromkeys(down, -1.0 if up else 1.0)
    table = (loaded := load(result, threads)).screen(
        readout, "raise" if up else "lower", among=among or None, **given
    )
    deliver(loaded, table, screen_blocks(table, PRINTED), as_json, _csv(out, table))


@click.command()
@click.argument("result")
@click.option("--reward", type=(str, float), multiple=True, help="NAME AMOUNT.  [default: the expert's]")
@click.option(
    "--action", "actions", multiple=True, metavar="NAME", help="One that it may use. May be repeated."
)
@click.option("--discount", type=float, help="[default: the expert's]")
@click.option("--steps", type=click.IntRange(1), help="To add the reward up over.")
@condition
@usual
def policy(
    result: str,
    reward: tuple[tuple[str, float], ...],
    actions: tuple[str, ...],
    threads: int | None,
    as_json: bool,
    out: Path | None,
    **given: Any,
) -> None:
    """Find a treatment that needs only the readings, from a RESULT: its value, and a short rule."""
    from fasteeinfer.report.interventions import treatment_blocks

    found = (loaded := load(result, threads)).policy(dict(reward) or None, actions=actions or None, **given)
    more = {"goal": found.goal, "steps": found.steps, "rule": found.rule.sentences(), "units": found.units}
    deliver(loaded, found.values, treatment_blocks(found), as_json, _csv(out, found.values), **more)


@click.command("next-experiments")
@click.argument("result")
@click.option("--count", type=click.IntRange(1), default=5, show_default=True)
@click.option(
    "--among",
    multiple=True,
    metavar="NAME",
    help="A condition, an action, or a table such as '{ off = [\"G7\"] }'.  [default: all, and knock-outs]",
)
@click.option("--edge", "edges", multiple=True, metavar="A->B", help="Learn only about these.")
@click.option("--readout", metavar="NAME", help="Learn only about what acts on this component.")
@click.option(
    "--steps", type=click.IntRange(1), help="[default: a snapshot if it settles, or as in the data]"
)
@usual
def next_experiments(
    result: str,
    among: tuple[str, ...],
    edges: tuple[str, ...],
    threads: int | None,
    as_json: bool,
    out: Path | None,
    **given: Any,
) -> None:
    """Pick the set of experiments that should teach most about a RESULT's edges."""
    from fasteeinfer.report.interventions import experiment_blocks

    loaded = load(result, threads)
    candidates = [value_of(each) if each.startswith("{") else each for each in among]
    table = loaded.next_experiments(among=candidates or None, edges=edges or None, **given)
    deliver(loaded, table, experiment_blocks(table), as_json, _csv(out, table))


@click.command()
@click.argument("result")
@holds
@click.option("--most", type=click.IntRange(1), default=1000, show_default=True, help="For each model.")
@usual
def attractors(result: str, threads: int | None, as_json: bool, out: Path | None, **given: Any) -> None:
    """List the attractors of a RESULT's network, with the probability that each exists."""
    from fasteeinfer.report.interventions import attractor_blocks

    table = (loaded := load(result, threads)).attractors(**given)
    deliver(loaded, table, attractor_blocks(table, PRINTED), as_json, _csv(out, table), **table.attrs)


def _parse_given(_: click.Context, __: click.Parameter, text: str) -> int | None:
    if text != "all" and not text.isdecimal():
        raise click.BadParameter(f"{text!r} is neither a whole number nor all")
    return None if text == "all" else int(text)


forecasting = options.together(
    click.option(
        "--given",
        default="1",
        callback=_parse_given,
        show_default=True,
        help="How many of each trajectory's first times are shown, or all of those before each.",
    ),
    click.option("--plot", type=options.OUTPUT, help="Draw the first trajectory here: .png, .svg or .pdf."),
    usual,
)


def _save_plot(table: Any, path: Path) -> None:
    from matplotlib import figure, style

    from fasteeinfer import plots
    from fasteeinfer.io.atomic import replacing

    with style.context(["default", plots.STYLE]), replacing(path) as stream:
        drawing = figure.Figure((7, 3.5), layout="constrained")
        (plots.prediction if "step" in table else plots.forecast)(table, drawing.subplots())
        drawing.savefig(stream, format=path.suffix[1:].lower())


def _writes(table: Any, out: Path | None, plot: Path | None) -> tuple[files.Write, ...]:
    return _csv(out, table), (plot, partial(_save_plot, table))


@click.command()
@click.argument("result")
@click.argument("data")
@forecasting
def forecast(
    result: str,
    data: str,
    plot: Path | None,
    threads: int | None,
    as_json: bool,
    out: Path | None,
    **given: Any,
) -> None:
    """Forecast the trajectories in the table DATA, from a RESULT saved by `infer --out`."""
    import fasteeinfer as fe
    from fasteeinfer.utils.blocks import table

    check_plot(plot)
    loaded = load(result, threads)
    found = loaded.forecast(fe.read_data(data, loaded.problem), **given)
    rows = (
        [name, f"{time:g}", component, *(f"{number:.3g}" for number in numbers)]
        for name, time, component, *numbers in found.itertuples(index=False)
    )
    blocks = [table(list(found), rows, left=3)]
    deliver(loaded, found, blocks, as_json, *_writes(found, out, plot))


@click.command("cross-validate")
@click.argument("problem")
@click.argument("data")
@click.option("--folds", type=click.IntRange(2), default=5, show_default=True)
@searching
@forecasting
def cross_validate(
    problem: str, data: str, plot: Path | None, as_json: bool, out: Path | None, **given: Any
) -> None:
    """Forecast each fold of DATA's trajectories from the others, and compare that with simple baselines."""
    import fasteeinfer as fe
    from fasteeinfer.explain.tables import plain
    from fasteeinfer.report.text import as_text
    from fasteeinfer.utils.blocks import Alert, Section, table

    check_plot(plot)
    warnings.simplefilter("ignore", ConvergenceWarning)  # it is printed with the answer
    loaded = fe.load_problem(problem)
    found = fe.cross_validate(loaded, fe.read_data(data, loaded), progress=True, **given)
    cautions = list(filter(None, [found.attrs["warning"]]))

    def answer() -> str:
        if as_json:
            tables = {"scores": found.scores.to_dict("records"), "rows": found.to_dict("records")}
            return json.dumps(plain({"warnings": cautions, **tables}), allow_nan=False)
        units = " (log10)" if found.attrs["log_scale"] else ""
        rows = ([name, f"{error:.3g}", f"{held:.0%}"] for name, error, held in found.scores.to_numpy())
        scores = table(["forecast", f"error{units}", "within the 90% interval"], rows)
        title = f"{found.scored.sum():,} readings that were left out"
        return as_text([Section(title, [*map(Alert, cautions), scores])])

    files.deliver(answer, *_writes(found, out, plot))
