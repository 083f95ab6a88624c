"""The commands that forecast, and that act on a saved result."""

import json
import warnings
from collections.abc import Callable, Iterable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

import fasteeinfer as fe
from fasteeinfer.cli import files, options
from fasteeinfer.cli.infer import searching
from fasteeinfer.cli.options import names, number, output, together
from fasteeinfer.cli.study import value_of
from fasteeinfer.utils.blocks import Alert, Block, Section, table
from fasteeinfer.utils.errors import ConvergenceWarning, InputError

PRINTED = 20  # rows
Answer = tuple[Any, Iterable[Block], dict[str, Any]]  # a DataFrame, what is printed, and more keys for --json

condition = click.option("--condition", help="A name from the problem's [conditions].")
amounts = partial(click.option, type=(str, float), multiple=True)
holds = together(
    names("--off", help="Hold this component off. May be repeated."),
    names("--on", help="Hold this component on. May be repeated."),
)
experiment = together(
    names("--action", "actions", help="Repeat it for each step in turn."),
    number("--steps", help="[default: as many as the actions, or 20]"),
    condition,
    click.option("--trajectory", help="Go on from the last row of the one with this name."),
)


def load(path: str, threads: int | None) -> "fe.Result":
    warnings.simplefilter("ignore", ConvergenceWarning)  # it is printed with the answer
    result = fe.load_result(path)
    result.threads = threads
    return result


def json_text(content: Any) -> str:
    from fasteeinfer.explain.tables import plain

    return json.dumps(plain(content), allow_nan=False)


def answering(answer: Callable[..., Answer]) -> options.Command:
    """A command that prints its function's answer, and can save or plot its table."""

    @together(options.threads, options.seed, options.as_json)
    @output("--out", help="Write the whole table here, as CSV.")
    @wraps(answer)
    def command(as_json: bool, out: Path | None, plot: Path | None = None, **given: Any) -> None:
        from fasteeinfer.io.tables.writer import save_frame
        from fasteeinfer.report.document import alerts
        from fasteeinfer.report.text import as_text

        if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"{plot}: a plot is saved as .png, .svg or .pdf")
        if "result" in given:
            given["result"] = load(given["result"], given.pop("threads"))
        found, blocks, more = answer(**{name: value for name, value in given.items() if value != ()})
        cautions = alerts(given["result"]) if "result" in given else map(Alert, more["warnings"])
        if as_json:
            text = json_text({"warnings": [each.text for each in cautions], "rows": found, **more})
        else:
            text = as_text([Section("", [*cautions, *blocks])])
        files.deliver(lambda: text, (out, partial(save_frame, found)), (plot, partial(_save_plot, found)))

    return command


def _save_plot(found: Any, path: Path) -> None:
    from matplotlib import figure, style

    from fasteeinfer import plots
    from fasteeinfer.io.atomic import replacing

    with style.context(["default", plots.STYLE]), replacing(path) as stream:
        drawing = figure.Figure((7, 3.5), layout="constrained")
        (plots.prediction if "step" in found else plots.forecast)(found, drawing.subplots())
        drawing.savefig(stream, format=path.suffix[1:].lower())


@click.command()
@click.argument("result")
@holds
@amounts("--scale", help="NAME FACTOR, on its production.")
@names("--inhibit", help="Its targets see it as off. May be repeated.")
@amounts("--input", "doses", help="NAME LEVEL. Repeat it for each step.")
@experiment
@output("--plot", help="Draw it here: .png, .svg or .pdf.")
@answering
def predict(result: "fe.Result", scale: Any = (), doses: Any = (), **given: Any) -> Answer:
    """Predict what happens under some actions or knock-outs, from a RESULT saved by `infer --out`."""
    from fasteeinfer.report.interventions import prediction_blocks

    by_step = {name: [level for other, level in doses if other == name] for name, _ in doses}
    inputs = {name: levels if levels[1:] else levels[0] for name, levels in by_step.items()}
    found = result.predict(scale=dict(scale), inputs=inputs, **given)
    return found, prediction_blocks(found), {}


@click.command()
@click.argument("result")
@names("--raise", "up", help="A component that should go up.")
@names("--lower", "down", help="A component that should go down.")
@names("--among", help="One that can be held.  [default: all]")
@click.option("--pairs/--singles", default=True, show_default=True)
@experiment
@answering
def screen(result: "fe.Result", up: Any = (), down: Any = (), **given: Any) -> Answer:
    """Rank the single and double knock-outs and activations by what a RESULT expects them to do."""
    from fasteeinfer.report.interventions import screen_blocks

    if not (up or down) or set(up) & set(down):
        raise InputError("name the readout: each of its components goes after either --raise or --lower")
    readout = dict.fromkeys(up, 1) | dict.fromkeys(down, -1 if up else 1)
    found = result.screen(readout, "raise" if up else "lower", **given)
    return found, screen_blocks(found, PRINTED), {}


@click.command()
@click.argument("result")
@amounts("--reward", help="NAME AMOUNT.  [default: the expert's]")
@names("--action", "actions", help="One that it may use. May be repeated.")
@click.option("--discount", type=float, help="[default: the expert's]")
@number("--steps", help="To add the reward up over.")
@condition
@answering
def policy(result: "fe.Result", reward: Any = (), **given: Any) -> Answer:
    """Find a treatment that needs only the readings, from a RESULT: its value, and a short rule."""
    from fasteeinfer.report.interventions import treatment_blocks

    found = result.policy(dict(reward) or None, **given)
    more = {"goal": found.goal, "steps": found.steps, "rule": found.rule.sentences(), "units": found.units}
    return found.values, treatment_blocks(found), more


@click.command("next-experiments")
@click.argument("result")
@number("--count", default=5)
@names(
    "--among",
    help="A condition, an action, or a table such as '{ off = [\"G7\"] }'.  [default: all, and knock-outs]",
)
@names("--edge", "edges", metavar="A->B", help="Learn only about these.")
@click.option("--readout", metavar="NAME", help="Learn only about what acts on this component.")
@number("--steps", help="[default: a snapshot if it settles, or as in the data]")
@answering
def next_experiments(result: "fe.Result", among: Any = (), **given: Any) -> Answer:
    """Pick the set of experiments that should teach most about a RESULT's edges."""
    from fasteeinfer.report.interventions import experiment_blocks

    candidates = [value_of(each) if each.startswith("{") else each for each in among]
    found = result.next_experiments(among=candidates or None, **given)
    return found, experiment_blocks(found), {}


@click.command()
@click.argument("result")
@holds
@number("--most", default=1000, help="For each model.")
@answering
def attractors(result: "fe.Result", **given: Any) -> Answer:
    """List the attractors of a RESULT's network, with the probability that each exists."""
    from fasteeinfer.report.interventions import attractor_blocks

    found = result.attractors(**given)
    return found, attractor_blocks(found, PRINTED), found.attrs


def _count_or_all(text: str) -> int | None:
    if text != "all" and not text.isdecimal():
        raise ValueError(f"{text!r} is neither a whole number nor all")
    return None if text == "all" else int(text)


forecasting = together(
    click.argument("data"),
    click.option(
        "--given",
        default="1",
        type=_count_or_all,
        metavar="COUNT|all",
        help="How many of a trajectory's first times are shown, or all of those before each.  [default: 1]",
    ),
    output("--plot", help="Draw the first trajectory here: .png, .svg or .pdf."),
)


@click.command()
@click.argument("result")
@forecasting
@answering
def forecast(result: "fe.Result", data: str, **given: Any) -> Answer:
    """Forecast the trajectories in the table DATA, from a RESULT saved by `infer --out`."""
    found = result.forecast(fe.read_data(data, result.problem), **given)
    rows = (
        [name, f"{time:g}", component, *map("{:.3g}".format, numbers)]
        for name, time, component, *numbers in found.to_numpy()
    )
    return found, [table(list(found), rows, left=3)], {}


@click.command("cross-validate")
@click.argument("problem")
@number("--folds", default=5)
@searching
@forecasting
@answering
def cross_validate(problem: str, data: str, **given: Any) -> Answer:
    """Forecast each fold of DATA's trajectories from the others, and compare that with simple baselines."""
    warnings.simplefilter("ignore", ConvergenceWarning)  # it is printed with the answer
    loaded = fe.load_problem(problem)
    found = fe.cross_validate(loaded, fe.read_data(data, loaded), progress=True, **given)
    units = " (log10)" if found.attrs["log_scale"] else ""
    rows = ([name, f"{error:.3g}", f"{held:.0%}"] for name, error, held in found.scores.to_numpy())
    scores = table(["forecast", f"error{units}", "within the 90% interval"], rows)
    more = {"warnings": list(filter(None, [found.attrs["warning"]])), "scores": found.scores}
    return found, [f"{found.scored.sum():,} readings that were left out:", scores], more
