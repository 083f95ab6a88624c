"""`fasteeinfer explain` and `fasteeinfer identifiability`."""

from contextlib import suppress
from pathlib import Path

import click

import fasteeinfer as fe
from fasteeinfer.cli import files, options
from fasteeinfer.cli.interventions import json_text, load
from fasteeinfer.utils.formatting import frame_text
from fasteeinfer.utils.records import as_tables

SHOWN = 12  # rows and columns of hidden states
usual = options.together(options.threads, options.seed, options.as_json)


@click.command()
@click.argument("result")
@options.number("--count", default=5, help="Surprises of each kind.")
@click.option("--trajectory", help="The one to advise on.  [default: the last]")
@options.output("--states", help="Write every row's hidden states here, as CSV.")
@usual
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
    loaded = load(result, threads)
    warning = loaded.diagnostics.get("warning")
    advice = None
    with suppress(fe.UnavailableError):  # it has no actions
        advice = loaded.next_action(trajectory or -1, seed=seed)
    check = loaded.check(seed=seed)
    surprises = loaded.surprises(count)
    hidden = loaded.states()
    last = hidden.smoothed.groupby(level=0).tail(1).reset_index(allow_duplicates=True)
    if as_json:
        content = {
            "warning": warning,
            "check": {name: getattr(check, name) for name in ("fits", "p_value", "verdict", "tests")},
            "surprises": surprises,
            "last_states": last,
            "next_action": as_tables(advice),
        }
        text = json_text(content)
    else:
        shown = last.iloc[:SHOWN, :SHOWN].round(3)
        paragraphs = [
            warning and f"WARNING: {warning}",
            check,
            f"Most surprising steps\n{frame_text(surprises)}",
            f"Hidden states at the end of each trajectory\n{frame_text(shown)}",
            shown.size < last.size and "These are only the first. --states writes them all.",
            advice,
        ]
        text = "\n\n".join(str(each) for each in paragraphs if each)
    files.deliver(lambda: text, (states, hidden.save))


@click.command()
@click.argument("problem")
@usual
def identifiability(problem: str, threads: int | None, seed: int, as_json: bool) -> None:
    """Say, before any data, which of PROBLEM's candidates can be told apart."""
    found = fe.identifiability(fe.load_problem(problem), threads=threads, seed=seed, progress=True)
    content = {name: getattr(found, name) for name in ("unknowns", "twins", "classes", "sampled")}
    click.echo(json_text(content) if as_json else found)
