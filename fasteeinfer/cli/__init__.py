"""The command line. A command imports what it needs when it runs, so that `--help` is instant."""

import gc
import sys
from typing import Any

import click

from fasteeinfer import __version__
from fasteeinfer.cli import explain, files, infer, interventions, problems, study
from fasteeinfer.utils.errors import InputError


class _Commands(click.Group):
    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        super().add_command(files.guarded(cmd), name)

    def invoke(self, context: click.Context) -> Any:
        files.print_any_character()
        try:
            return super().invoke(context)
        except InputError as error:
            click.echo(f"Error: {error}", err=True)
        except MemoryError:
            click.echo("Error: this job does not fit in memory", err=True)
        sys.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="fasteeinfer")
def main() -> None:
    """Infer a gene or microbe network from noisy time series, and from what the experimenter chose to do.

    PROBLEM is a problem file, or the name of a bundled example such as p53 or gut.
    """


def run() -> None:
    """As a process of its own. Imports make many objects that last, so collecting is mostly wasted."""
    gc.set_threshold(200_000)
    try:
        main(prog_name="fasteeinfer")
    finally:
        gc.freeze()  # spares the collection at exit


for _module in explain, infer, interventions, problems, study:
    for _command in vars(_module).values():
        if isinstance(_command, click.Command):
            main.add_command(_command)
