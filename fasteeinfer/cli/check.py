"""`fasteeinfer check`."""

import click

from fasteeinfer.cli import options


@click.command()
@click.argument("problem")
@click.argument("data", required=False)
@click.option(
    "--likelihood", type=click.Choice(options.LIKELIHOODS, case_sensitive=False), help="[default: robust]"
)
@options.threads
def check(problem: str, data: str | None, likelihood: str | None, threads: int | None) -> None:
    """Show how PROBLEM and DATA are read, and the time and memory that `infer` should take."""
    import fasteeinfer as fe
    from fasteeinfer.report import inputs
    from fasteeinfer.report.terminal import as_text

    loaded = fe.load_problem(problem)
    click.echo(as_text(inputs.problem_section(loaded)))  # at once: it helps with an error in the data
    table = None if data is None else fe.read_data(data, loaded)
    if table is not None:
        click.echo(as_text(inputs.data_section(loaded, table)))
    click.echo(as_text(inputs.cost_section(loaded, table, likelihood, threads)))
