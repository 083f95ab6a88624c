"""`fasteeinfer simulate`, `study` and `reproduce`."""

import sys
import tomllib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

import fasteeinfer as fe
from fasteeinfer.cli import files, options
from fasteeinfer.cli.options import names, number, output

PROTOCOLS = ("coin", "periodic", "one-off", "block", "habit", "reaction")


def value_of(text: str) -> Any:
    """A number, or anything else that TOML can spell; otherwise the text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text.strip()


def assignments(_: Any, __: Any, given: tuple[str, ...], read: Any = value_of) -> Any:
    """NAME=VALUE options as a table."""
    table = {}
    for text in given:
        name, equals, value = map(str.strip, text.partition("="))
        if not equals:
            raise click.BadParameter(f"{text!r} should read NAME=VALUE")
        if name in table:
            raise click.BadParameter(f"{name!r} is given twice")
        table[name] = read(value)
    return table or None


def _values(text: str) -> list[Any]:
    listed = value_of(f"[{text}]")
    listed = listed if isinstance(listed, list) else map(value_of, text.split(","))
    return [None if value == "?" else value for value in listed]


def _protocol(text: str) -> str | list[str]:
    return text if text in PROTOCOLS else [name.strip() for name in text.split(",")]


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value not in ((), None)}


unknowns = partial(names, callback=assignments, metavar="UNKNOWN=VALUE")
axes = partial(names, callback=partial(assignments, read=_values), metavar="KEY=A,B")

# Who chooses the actions, and under which conditions
design_options = options.together(
    click.option(
        "--account",
        type=options.ACCOUNT,
        help="Who chooses the actions.  [default: expert; a coin if the problem has none]",
    ),
    unknowns(
        "--belief",
        help="What a biased expert gets wrong. May be repeated.  [default: drawn from the prior]",
    ),
    click.option(
        "--protocol",
        type=_protocol,
        metavar="TEXT",
        help=f"Actions to repeat, as A,B,C, or: {', '.join(PROTOCOLS)}.",
    ),
    click.option(
        "--goal", type=click.IntRange(0), help="Which of the expert's goals, from 0.  [default: drawn]"
    ),
    click.option("--confidence", type=float, help="[default: the problem's, or else drawn from the prior]"),
    names("--condition", "conditions", help="From [conditions]. May be repeated."),
    number("--trajectories", help="[default: 1]"),
    options.threads,
    options.seed,
    number("--replicates", help="Readings of each time, if it is graded."),
    names("--experimenter", "experimenters", help="A name. May be repeated."),
)


@click.command()
@click.argument("problem")
@number("--steps", default=100, help="In each trajectory.")
@unknowns(
    "--truth",
    "candidate",
    help="In place of the file's true value, as in 'ATM->p53=0'. May be repeated.",
)
@design_options
@output("--states", help="Save the hidden states too, as a table of the same form.")
@output("--out", help="A .csv, .tsv or .xlsx file.  [default: standard output]")
def simulate(problem: str, out: Path | None, states: Path | None, **settings: Any) -> None:
    """Draw a data table from PROBLEM's true model."""
    from fasteeinfer.io.tables.writer import write_csv

    drawn: Any = fe.simulate(fe.load_problem(problem), return_states=True, progress=True, **_given(settings))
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
            write_csv(data.to_frame(), sys.stdout.buffer)


def _steps(text: str) -> Any:
    return _values(text) if "," in text else value_of(text)


def _truth(context: Any, parameter: Any, given: tuple[str, ...]) -> Any:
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
@number("--runs", help="For each setting.  [default: 200, or 5 if graded]")
@click.option(
    "--steps",
    type=_steps,
    metavar="TEXT",
    help="Lengths such as 20,40,100, or the last of ten; of three, if it is graded.  [default: 100]",
)
@click.option(
    "--likelihood",
    "likelihoods",
    multiple=True,
    type=click.Choice([*options.LIKELIHOODS, "constrained", "supervised"], case_sensitive=False),
    help="May be repeated.  [default: robust and conventional]",
)
@axes(
    "--vary",
    help="Values to simulate, as in observation.sd=10,30 or account=expert,protocol. May be repeated.",
)
@axes(
    "--assume",
    help="What inference is told instead: expert.confidence=0.5,0.9, or ? to infer it. May be repeated.",
)
@unknowns(
    "--truth",
    callback=_truth,
    help="In place of the file's true value; may be repeated. Or 'prior', to draw a truth for each run.",
)
@design_options
@click.option(
    "--target",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.9,
    show_default=True,
    help="Say how many steps it takes to be right this often, or to find this share of graded edges.",
)
@options.spreading
@click.option("--json", "as_json", is_flag=True, help="Print the table's rows as JSON.")
@output("--out", help="Save the table as CSV.")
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

    options.check_shard(shard, out, json=as_json)
    loaded = fe.load_problem(problem)
    with options.connected(scheduler) as client:
        settings = _given(settings) | {"client": client, "progress": True}
        if shard is None:
            deliver(fe.study(loaded, **settings), target, as_json, out)
        else:
            options.deliver_shard(fe.study_shard(loaded, shard, **settings), out)


@click.command()
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True, help="A folder.")
@number("--runs", default=1000, help="For each setting.")
@names("--only", help="Such as table1 or figure8. May be repeated.  [default: all]")
@options.threads
@options.seed
def reproduce(out: Path, **settings: Any) -> None:
    """Redo the paper's experiments, as plots and CSV files."""

    for name in fe.reproduce(out, progress=True, **settings):
        click.echo(f"{out / name}.csv, .png and .pdf")
