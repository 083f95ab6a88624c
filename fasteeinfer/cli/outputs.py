"""The report and the network file, which `infer` and `merge` both offer."""

import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fasteeinfer.cli.options import OUTPUT, together
from fasteeinfer.utils.errors import ConvergenceWarning, InputError

if TYPE_CHECKING:
    from fasteeinfer.api.result import Result
    from fasteeinfer.core.model import Model


def _check_ranking(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    if path is not None:
        from fasteeinfer.io.networks.ranking_file import separator_of

        separator_of(path)
    return path


options = together(
    click.option("--report", type=OUTPUT, help="Write a self-contained HTML page."),
    click.option(
        "--ranking",
        type=OUTPUT,
        callback=_check_ranking,
        help="Save the ranked edges, for Cytoscape: .csv or .tsv.",
    ),
    click.option("--network", type=OUTPUT, help="Save the best network: .bnet, .sbml, .csv or .tsv."),
)


def check_network(network: Path | None, problem: "Model") -> None:
    """Before the search, which may be long."""
    if network is not None:
        from fasteeinfer.io.networks.network_file import check_suffix

        problem.description.require_network()
        check_suffix(network)


def write_report(result: "Result", path: Path) -> None:
    result.report(path)
    click.echo(f"Wrote the report to {path}.", err=True)


def write_ranking(result: "Result", path: Path) -> None:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the answer has said so
        result.save_ranking(path)
    click.echo(f"Wrote the ranked edges to {path}.", err=True)


def write_network(result: "Result", path: Path) -> None:
    from fasteeinfer.explain.claims import best_settings, unconverged
    from fasteeinfer.io.networks.network_file import save_network

    try:
        best, cautions = best_settings(result)
    except InputError as error:
        raise InputError(f"{path} was not written: {error}") from None
    save_network(result.network(result.problem.values_of(best)), path)
    posterior = math.exp(result.summary.by_posterior.log_posterior[0])
    which = " that was drawn" if unconverged(result) else f", whose posterior is {posterior:.2g},"
    click.echo(" ".join([f"Wrote the best network{which} to {path}.", *cautions]), err=True)
