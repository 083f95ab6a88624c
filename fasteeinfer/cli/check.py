"""`fasteeinfer check`."""

import math

import click

from fasteeinfer.cli import options


@click.command()
@click.argument("problem")
@click.argument("data", required=False)
@options.likelihood
@options.threads
def check(problem: str, data: str | None, likelihood: str | None, threads: int | None) -> None:
    """Show how PROBLEM and DATA are read, and the time and memory that `infer` should take."""
    import fasteeinfer as fe
    from fasteeinfer.api.planner import estimate_cost
    from fasteeinfer.report import inputs
    from fasteeinfer.report.text import as_text

    loaded = fe.load_problem(problem)
    click.echo(as_text([inputs.problem_section(loaded)]) + "\n")  # first, to help with an error in the data
    if data is not None:
        table = fe.read_data(data, loaded)
        click.echo(as_text([inputs.data_section(loaded, table)]) + "\n")
    else:
        blank = [[math.nan] * len(loaded.components)] * inputs.USUAL_STEPS
        table = fe.Data.from_arrays(loaded, blank, [0] * len(blank) if loaded.has_actions else None)
    estimate = estimate_cost(loaded, table, likelihood, threads, data is None)
    click.echo(as_text([inputs.cost_section(*estimate, data is None)]))
