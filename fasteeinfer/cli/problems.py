"""Commands that start a problem file, and try it."""

import math
from pathlib import Path
from typing import Any

import click

import fasteeinfer as fe
from fasteeinfer.cli import options
from fasteeinfer.io.atomic import replacing
from fasteeinfer.utils.errors import InputError

_to_a_file = options.output("--out", help="Write it here, not to standard output.")


def _deliver(text: str, out: Path | None) -> None:
    if out is None:
        click.echo(text, nl=False)
    elif out.is_file():
        raise InputError(f"{out} already exists: remove it, or choose another name")
    else:
        with replacing(out) as stream:
            stream.write(text.encode())


@click.command()
@click.argument("name")
@_to_a_file
def example(name: str, out: Path | None) -> None:
    """Copy a bundled problem (p53 or gut) as a template."""
    from fasteeinfer.io.problem_file import example_names, problem_path

    if name not in example_names():
        raise InputError(f"there is no example {name!r}: choose from {', '.join(example_names())}")
    _deliver(problem_path(name).read_text(encoding="utf-8"), out)


def _is_gradual(data: str, tables: dict[str, Any]) -> bool:
    """As `infer` would choose with every edge open. A network file would otherwise settle it as Boolean."""
    from fasteeinfer.api.planner import why_graded

    problem = fe.Problem(**tables)
    if not problem.leaves_dynamics_open:
        return problem.kind == "graded"
    return why_graded(problem, fe.read_data(data, problem)) is not None


@click.command()
@click.argument("data")
@_to_a_file
@click.option("--layout", type=click.Choice(["rows", "columns", "long"]), help="Which way the samples run.")
@click.option("--set", "lines", multiple=True, metavar="LINE", help="A line of [data], such as 'block = 1'.")
@click.option("--regulators", type=Path, metavar="FILE", help="A list of the components that may regulate.")
@click.option("--network", type=Path, metavar="FILE", help="A network whose edges are the candidates.")
def init(
    data: str,
    out: Path | None,
    layout: str | None,
    lines: tuple[str, ...],
    regulators: Path | None,
    network: Path | None,
) -> None:
    """Draft a commented problem file for the table DATA."""
    import tomllib

    from fasteeinfer.io.tables.draft import Draft

    try:
        given = tomllib.loads("\n".join(lines)) | ({"layout": layout} if layout else {})
    except ValueError as error:
        raise InputError(f"--set takes a line of TOML, such as 'time = \"day\"': {error}") from None
    try:
        draft = Draft(Path(data), given, regulators, network)
        if network is not None:
            draft.add_prior(network, lambda: _is_gradual(data, draft.tables()))
        text = draft.text(fe.Problem, out and out.parent)
    except InputError as error:
        if "[data]" not in str(error):
            raise
        raise InputError(f"{error}\nGive `init` a line of [data] as --set 'LINE'.") from None
    _deliver(text, out)
    if out is not None:
        click.echo(f"Wrote {out}. Edit it, then try it with `fasteeinfer check`.", err=True)


@click.command()
@click.argument("problem")
@click.argument("data", required=False)
@options.likelihood
@options.threads
def check(problem: str, data: str | None, likelihood: str | None, threads: int | None) -> None:
    """Show how PROBLEM and DATA are read, and the time and memory that `infer` should take."""
    from fasteeinfer.api.planner import estimate_cost
    from fasteeinfer.report import inputs
    from fasteeinfer.report.text import as_text
    from fasteeinfer.utils.blocks import Section

    loaded: Any = fe.load_problem(problem)
    try:
        if data is None:
            blank = [[math.nan] * len(loaded.components)] * inputs.USUAL_STEPS
            table = fe.Data.from_arrays(loaded, blank, [0] * len(blank) if loaded.has_actions else None)
        else:
            table = fe.read_data(data, loaded)
        request, cost = estimate_cost(loaded, table, likelihood, threads, data is None)
        loaded = request.job.problem  # with the dynamics that `infer` would choose
    finally:  # even with an error in the data, which it may explain
        click.echo(as_text([Section(f"Problem: {loaded.name}", list(inputs.problem_blocks(loaded)))]) + "\n")
    if data is not None:
        click.echo(as_text([inputs.data_section(loaded, request.job.data.as_recorded())]) + "\n")
    click.echo(as_text([inputs.cost_section(request, cost, data is None)]))
