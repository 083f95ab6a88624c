"""Options that several commands share, such as those that spread work over a cluster or a job array."""

import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from pathlib import Path
from typing import Any

import click

from fasteeinfer.utils.errors import InputError

LIKELIHOODS = ("robust", "exact", "paper", "conventional")
ACCOUNT = click.Choice(["expert", "observer", "biased", "protocol"], case_sensitive=False)
OUTPUT = click.Path(dir_okay=False, path_type=Path)  # checked before the work, by `files.guarded`

Command = Callable[..., None]


def together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator, in the order of `--help`."""
    return lambda command: reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


names = partial(click.option, multiple=True, metavar="NAME")  # an option that may be repeated
number = partial(click.option, type=click.IntRange(1), show_default=True)
output = partial(click.option, type=OUTPUT)
likelihood = click.option(
    "--likelihood", type=click.Choice(LIKELIHOODS, case_sensitive=False), help="[default: robust]"
)
threads = number("--threads", help="[default: all that this job may use]")
seed = click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, not tables.")


CONNECT_SECONDS = 10


spreading = together(
    click.option(
        "--scheduler",
        "--scheduler-file",
        metavar="ADDRESS|FILE",
        help="Run on a Dask cluster: its scheduler's address, or its scheduler file.",
    ),
    click.option("--shard", metavar="I/N", help="Do only this share, I from 0, into --out. See `merge`."),
    output("--checkpoint", help="Keep the work so far here, and resume from it."),
)


def check_shard(shard: str | None, out: Path | None, **whole_only: Any) -> None:
    """`whole_only` are the options that need a whole result."""
    if shard is not None and out is None:
        raise InputError("--shard needs --out, to name the file that `fasteeinfer merge` will read")
    if shard is not None and (given := [name for name, value in whole_only.items() if value]):
        raise InputError(f"a shard is not a whole result: give --{given[0]} to `fasteeinfer merge`")


def deliver_shard(checkpoint: Any, out: Path | None) -> None:
    try:
        checkpoint.save(out)
    except InputError as error:
        click.echo(checkpoint.file_text())
        raise InputError(f"{error}. The shard was printed instead: save that line for `merge`") from None
    counts = f"{len(checkpoint.parts):,} of {checkpoint.work.parts:,} parts"
    click.echo(f"Wrote shard {checkpoint.shard} ({counts}) to {out}.", err=True)


@contextmanager
def connected(scheduler: str | None) -> Iterator[Any]:
    """A Dask client, or None."""
    if scheduler is None:
        yield None
        return
    is_file = os.path.isfile(scheduler)
    if not is_file and ":" not in scheduler:
        raise InputError(
            f"{scheduler}: there is no such scheduler file, and an address reads tcp://HOST:PORT"
        )
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a cluster needs Dask: pip install 'fasteeinfer[cluster]'") from None
    try:
        address = _address_in(scheduler) if is_file else scheduler
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{scheduler}: cannot reach a Dask scheduler: {error}") from None
    try:
        yield client
    finally:
        if client.status != "running":  # our own error says so; Dask would add a traceback
            logging.getLogger("distributed.client").disabled = True
        client.close()


def _address_in(path: str) -> str:
    """Dask's own reader retries a file that it cannot parse, and does not say what was wrong."""
    content = json.loads(Path(path).read_bytes())
    if not isinstance(content, dict) or not isinstance(content.get("address"), str):
        raise ValueError("this file names no address")
    return str(content["address"])
