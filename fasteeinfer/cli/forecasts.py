"""`fasteeinfer forecast` and `cross-validate`."""

import json
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import click

from fasteeinfer.cli import files, interventions, options
from fasteeinfer.cli.infer import searching
from fasteeinfer.utils.errors import ConvergenceWarning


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
    interventions.usual,
)


def _writes(table: Any, out: Path | None, plot: Path | None) -> tuple[files.Write, ...]:
    from fasteeinfer.io.tables.writer import save_frame
    from fasteeinfer.report.pictures import save_prediction

    return (out, partial(save_frame, table)), (plot, partial(save_prediction, table))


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

    interventions.check_plot(plot)
    loaded = interventions.load(result, threads)
    found = loaded.forecast(fe.read_data(data, loaded.problem), **given)
    rows = (
        [name, f"{time:g}", component, *(f"{number:.3g}" for number in numbers)]
        for name, time, component, *numbers in found.itertuples(index=False)
    )
    blocks = [table(list(found), rows, left=3)]
    interventions.deliver(loaded, found, blocks, as_json, *_writes(found, out, plot))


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

    interventions.check_plot(plot)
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
