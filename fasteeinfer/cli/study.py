"""`fasteeinfer simulate`, `study` and `reproduce`."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from fasteeinfer.cli import files, options

PROTOCOLS = ("coin", "periodic", "one-off", "block", "habit", "reaction")


def value_of(text: str) -> Any:
    """A number, or anything else that TOML can spell; otherwise the text."""
    import tomllib

    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text.strip()


def split(given: tuple[str, ...]) -> dict[str, str]:
    """NAME=VALUE options as a table."""
    table = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not equals:
            raise click.BadParameter(f"{text!r} should read NAME=VALUE")
        if name.strip() in table:
            raise click.BadParameter(f"{name.strip()!r} is given twice")
        table[name.strip()] = value
    return table


def assignments(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, Any] | None:
    return {name: value_of(text) for name, text in split(given).items()} or None


def _protocol(_: click.Context, __: click.Parameter, text: str | None) -> str | list[str] | None:
    return text if text is None or text in PROTOCOLS else [name.strip() for name in text.split(",")]


# Who chooses the actions, and under which conditions
design_options = options.together(
    click.option(
        "--account",
        type=options.ACCOUNT,
        help="Who chooses the actions.  [default: expert; a coin if the problem has none]",
    ),
    click.option(
        "--belief",
        multiple=True,
        callback=assignments,
        metavar="UNKNOWN=VALUE",
        help="What a biased expert gets wrong. May be repeated.  [default: drawn from the prior]",
    ),
    click.option(
        "--protocol", callback=_protocol, help=f"Actions to repeat, as A,B,C, or: {', '.join(PROTOCOLS)}."
    ),
    click.option(
        "--goal", type=click.IntRange(0), help="Which of the expert's goals, from 0.  [default: drawn]"
    ),
    click.option("--confidence", type=float, help="[default: the problem's, or else drawn from the prior]"),
    click.option("--condition", "conditions", multiple=True, help="From [conditions]. May be repeated."),
    click.option("--replicates", type=click.IntRange(1), help="Readings of each time, if it is graded."),
    click.option("--experimenter", "experimenters", multiple=True, help="A name. May be repeated."),
)


@click.command()
@click.argument("problem")
@click.option("--steps", type=click.IntRange(1), default=100, show_default=True, help="In each trajectory.")
@click.option("--trajectories", type=click.IntRange(1), default=1, show_default=True)
@options.seed
@click.option(
    "--truth",
    "candidate",
    multiple=True,
    callback=assignments,
    metavar="UNKNOWN=VALUE",
    help="In place of the file's true value, as in 'ATM->p53=0'. May be repeated.",
)
@design_options
@options.threads
@click.option(
    "--states", type=options.OUTPUT, help="Save the hidden states too, as a table of the same form."
)
@click.option("--out", type=options.OUTPUT, help="A .csv, .tsv or .xlsx file.  [default: standard output]")
def simulate(problem: str, out: Path | None, states: Path | None, **settings: Any) -> None:
    """Draw a data table from PROBLEM's true model."""
    import fasteeinfer as fe
    from fasteeinfer.io.tables.writer import write_csv

    settings = {key: value for key, value in settings.items() if value not in ((), None)}
    drawn: Any = fe.simulate(fe.load_problem(problem), return_states=True, progress=True, **settings)
    data, hidden = drawn
    for note in data.notes:
        click.echo(note, err=True)

    def save_states(path: Path) -> None:
        values = hidden.reshape(len(data), -1).astype(float)
        columns = data.columns if values.shape == data.values.shape else ("state",)
        replace(data, columns=columns, values=values, depth=None, symbols=None).save(path)

    try:
        files.write_all((out, data.save), (states, save_states))
    finally:
        if out is None:
            write_csv(data, sys.stdout.buffer)


def _values(text: str) -> list[Any]:
    listed = value_of(f"[{text}]")
    listed = listed if isinstance(listed, list) else list(map(value_of, text.split(",")))
    return [None if value == "?" else value for value in listed]


def _axes(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, list[Any]]:
    return {key: _values(text) for key, text in split(given).items()}


def _steps(_: click.Context, __: click.Parameter, text: str) -> Any:
    return _values(text) if "," in text else value_of(text)


def _truth(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> Any:
    return "prior" if given == ("prior",) else assignments(context, parameter, given)


def deliver(table: Any, target: float, as_json: bool, out: Path | None) -> None:
    from fasteeinfer.io.tables.writer import save_frame
    from fasteeinfer.studies.study import as_text

    files.deliver(
        lambda: table.to_json(orient="records", double_precision=15) if as_json else as_text(table, target),
        (out, partial(save_frame, table)),
    )


@click.command()
@click.argument("problem")
@click.option("--runs", type=click.IntRange(1), help="For each setting.  [default: 200, or 5 if graded]")
@click.option(
    "--steps",
    default="100",
    callback=_steps,
    show_default=True,
    help="Lengths such as 20,40,100, or the last of ten.",
)
@click.option(
    "--likelihood",
    "likelihoods",
    multiple=True,
    type=click.Choice([*options.LIKELIHOODS, "constrained", "supervised"], case_sensitive=False),
    help="May be repeated.  [default: robust and conventional]",
)
@click.option(
    "--vary",
    multiple=True,
    callback=_axes,
    metavar="KEY=A,B",
    help="Values to simulate, as in observation.sd=10,30 or account=expert,protocol. May be repeated.",
)
@click.option(
    "--assume",
    multiple=True,
    callback=_axes,
    metavar="KEY=A,B",
    help="What inference is told instead: expert.confidence=0.5,0.9, or ? to infer it. May be repeated.",
)
@click.option(
    "--truth",
    multiple=True,
    callback=_truth,
    metavar="UNKNOWN=VALUE",
    help="In place of the file's true value; may be repeated. Or 'prior', to draw a truth for each run.",
)
@click.option("--trajectories", type=click.IntRange(1), help="In each run.  [default: 1]")
@design_options
@click.option(
    "--target",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.9,
    show_default=True,
    help="Say how many steps it takes to be right this often, or to find this share of graded edges.",
)
@options.spreading
@options.threads
@options.seed
@click.option("--json", "as_json", is_flag=True, help="Print the table's rows as JSON.")
@click.option("--out", type=options.OUTPUT, help="Save the table as CSV.")
def study(
    problem: str,
    target: float,
    as_json: bool,
    out: Path | None,
    scheduler: str | None,
    shard: str | None,
    **settings: Any,
) -> None:
    """Simulate and infer many times, to see how much data PROBLEM needs."""
    import fasteeinfer as fe

    options.check_shard(shard, out, json=as_json)
    settings = {key: value for key, value in settings.items() if value not in ((), None)}
    loaded = fe.load_problem(problem)
    with options.connected(scheduler) as client:
        if shard is None:
            deliver(fe.study(loaded, client=client, progress=True, **settings), target, as_json, out)
        else:
            options.deliver_shard(
                fe.study_shard(loaded, shard, client=client, progress=True, **settings), out
            )


@click.command()
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True, help="A folder.")
@click.option("--runs", type=click.IntRange(2), default=1000, show_default=True, help="For each setting.")
@click.option("--only", multiple=True, help="Such as table1 or figure8. May be repeated.  [default: all]")
@options.threads
@options.seed
def reproduce(out: Path, **settings: Any) -> None:
    """Redo the paper's experiments, as plots and CSV files."""
    import fasteeinfer as fe

    for name in fe.reproduce(out, progress=True, **settings):
        click.echo(f"{out / name}.csv, .png and .pdf")
