"""`fasteeinfer explain` and `fasteeinfer identifiability`."""

import json
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from fasteeinfer.cli import files, options
from fasteeinfer.utils.formatting import terminal_width


def _records(table: Any) -> Any:
    from fasteeinfer.explain.tables import plain

    return plain(table.to_dict("records"))


def _text(table: Any) -> str:
    from fasteeinfer.utils.formatting import printable

    table = table.map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
    return str(
        table.to_string(line_width=terminal_width(), index=False, na_rep="", float_format="{:.4g}".format)
    )


@click.command()
@click.argument("result")
@click.option("--count", type=click.IntRange(1), default=5, show_default=True, help="Surprises of each kind.")
@click.option("--trajectory", help="The one to advise on.  [default: the last]")
@click.option("--states", type=options.OUTPUT, help="Write every row's hidden states here, as CSV.")
@options.threads
@options.seed
@options.as_json
def explain(
    result: str,
    count: int,
    trajectory: str | None,
    states: Path | None,
    threads: int | None,
    seed: int,
    as_json: bool,
) -> None:
    """Explain a RESULT saved by `infer --out`: its fit, surprises, hidden states and what to do next."""
    import fasteeinfer as fe
    from fasteeinfer.explain.claims import unconverged
    from fasteeinfer.utils.records import as_tables

    warnings.simplefilter("ignore", fe.ConvergenceWarning)  # it is printed with the answer
    loaded = fe.load_result(result)
    loaded.threads = threads
    warning = unconverged(loaded)
    advice = None
    with suppress(fe.UnavailableError):  # it has no actions
        advice = loaded.next_action(-1 if trajectory is None else trajectory, seed=seed)
    check = loaded.check(seed=seed)
    surprises = loaded.surprises(count)
    hidden = loaded.states()
    last = hidden.smoothed.groupby(level="trajectory", sort=False).tail(1).reset_index(allow_duplicates=True)
    if as_json:
        content = {
            "warning": warning,
            "check": {
                "fits": check.fits,
                "p_value": check.p_value,
                "verdict": check.verdict,
                "tests": _records(check.tests),
            },
            "surprises": _records(surprises),
            "last_states": _records(last),
            "next_action": advice and as_tables(advice) | {"actions": _records(advice.actions)},
        }
        text = json.dumps(content, allow_nan=False)
    else:
        paragraphs = [
            warning and f"WARNING: {warning}",
            repr(check),
            f"Most surprising steps\n{_text(surprises)}",
            f"Hidden states at the end of each trajectory\n{_text(last.round(3))}",
            None if advice is None else repr(advice),
        ]
        text = "\n\n".join(filter(None, paragraphs))
    files.deliver(lambda: text, (states, hidden.save))


@click.command()
@click.argument("problem")
@options.threads
@options.seed
@options.as_json
def identifiability(problem: str, threads: int | None, seed: int, as_json: bool) -> None:
    """Say, before any data, which of PROBLEM's candidates can be told apart."""
    import fasteeinfer as fe

    found = fe.identifiability(fe.load_problem(problem), threads=threads, seed=seed, progress=True)
    content = {name: _records(getattr(found, name)) for name in ("unknowns", "twins")}
    content |= {"classes": found.classes, "sampled": found.sampled}
    click.echo(json.dumps(content, allow_nan=False) if as_json else repr(found))
