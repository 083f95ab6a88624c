"""`fasteeinfer infer` and `fasteeinfer merge`, with the files that both write."""

import json
import math
import warnings
from pathlib import Path
from typing import Any

import click

import fasteeinfer as fe
from fasteeinfer.cli import files, options
from fasteeinfer.cli.study import deliver as deliver_study
from fasteeinfer.utils.errors import InputError

EXPORTS = "report", "network", "ranking"

searching = options.together(
    options.likelihood,
    click.option(
        "--account",
        type=options.ACCOUNT,
        help="Pin how the actions were chosen.  [default: average over all four]",
    ),
    click.option(
        "--search", type=click.Choice(["auto", "exhaustive", "sample"]), default="auto", show_default=True
    ),
    click.option("--engine", metavar="NAME", help="Such as exact or paths.  [default: chosen by cost]"),
    options.number("--iterations", help="Of each chain.  [default: until they agree]"),
    click.option(
        "--seconds", type=click.FloatRange(0, min_open=True), help="A sampled search's time budget."
    ),
    click.option(
        "--chains", type=click.IntRange(2), help="Independent runs of a sampled search.  [default: 4 to 16]"
    ),
)
delivering = options.together(
    options.threads,
    options.as_json,
    options.output("--out", help="Save the result, with its inputs and seed, as JSON."),
    options.output("--report", help="Write a self-contained HTML page."),
    options.output("--ranking", help="Save the ranked edges, for Cytoscape: .csv or .tsv."),
    options.output("--network", help="Save the best network: .bnet, .sbml, .csv or .tsv."),
)


def _deliver(result: Any, as_json: bool, out: Path | None, exports: dict[str, Any]) -> None:
    def write_report(path: Path) -> None:
        result.report(path)
        click.echo(f"Wrote the report to {path}.", err=True)

    def write_ranking(path: Path) -> None:
        with warnings.catch_warnings(action="ignore"):  # that it has not converged: the answer says so
            result.save_ranking(path)
        click.echo(f"Wrote the ranked edges to {path}.", err=True)

    def write_network(path: Path) -> None:
        with warnings.catch_warnings(record=True, action="always") as cautions:
            try:
                network = result.network()
            except InputError as error:
                raise InputError(f"{path} was not written: {error}") from None
        network.save(path)
        which = " that was drawn"
        if result.diagnostics.get("converged", True):
            which = f", whose posterior is {math.exp(result.summary.by_posterior.log_posterior[0]):.2g},"
        said = [str(caution.message) for caution in cautions]
        click.echo(" ".join([f"Wrote the best network{which} to {path}.", *said]), err=True)

    files.deliver(
        lambda: json.dumps(result.to_dict(), allow_nan=False) if as_json else repr(result),
        (out, result.save),
        *zip(map(exports.get, EXPORTS), (write_report, write_network, write_ranking), strict=True),
    )


@click.command()
@click.argument("problem")
@click.argument("data")
@searching
@options.spreading
@options.seed
@delivering
def infer(
    problem: str,
    data: str,
    as_json: bool,
    out: Path | None,
    scheduler: str | None,
    shard: str | None,
    **given: Any,
) -> None:
    """Infer PROBLEM's unknowns from the table DATA."""
    exports = {name: given.pop(name) for name in EXPORTS}
    options.check_shard(shard, out, json=as_json, **exports)
    loaded = fe.load_problem(problem)
    if exports["network"] or exports["ranking"]:  # before the search, which may be long
        from fasteeinfer.io.networks.network_file import check_suffixes

        check_suffixes(exports["network"], exports["ranking"])
    if exports["network"]:
        loaded.description.require_network()
    table = fe.read_data(data, loaded)
    with options.connected(scheduler) as client:
        if shard is None:
            _deliver(fe.infer(loaded, table, client=client, progress=True, **given), as_json, out, exports)
        else:
            options.deliver_shard(
                fe.infer_shard(loaded, table, shard, client=client, progress=True, **given), out
            )


@click.command()
@click.argument("shards", nargs=-1, required=True)
@click.option(
    "--target", type=click.FloatRange(0, 1, min_open=True), default=0.9, help="For a study, as in `study`."
)
@delivering
def merge(
    shards: tuple[str, ...],
    target: float,
    threads: int | None,
    as_json: bool,
    out: Path | None,
    **exports: Any,
) -> None:
    """Join the files that `infer --shard` or `study --shard` wrote."""
    merged = fe.merge(shards, threads=threads)
    if isinstance(merged, fe.Result):
        _deliver(merged, as_json, out, exports)
    elif any(exports.values()):
        raise InputError(
            "these are shards of a study: --report, --network and --ranking are for those of `infer`"
        )
    else:
        deliver_study(merged, target, as_json, out)
