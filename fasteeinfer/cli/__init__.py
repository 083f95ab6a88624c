"""The command line. A command imports what it needs when it runs, so that `--help` is instant."""

import gc
import sys
from typing import Any

import click

from fasteeinfer import __version__
from fasteeinfer.cli.check import check
from fasteeinfer.cli.encoding import print_any_character
from fasteeinfer.cli.explain import explain, identifiability
from fasteeinfer.cli.files import guarded
from fasteeinfer.cli.infer import infer
from fasteeinfer.cli.interventions import (
    attractors,
    cross_validate,
    forecast,
    next_experiments,
    policy,
    predict,
    screen,
)
from fasteeinfer.cli.merge import merge
from fasteeinfer.cli.problems import example, init
from fasteeinfer.cli.study import reproduce, simulate, study
from fasteeinfer.utils.errors import InputError


class _Commands(click.Group):
    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        super().add_command(guarded(cmd), name)

    def invoke(self, context: click.Context) -> Any:
        print_any_character()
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
    """Infer a Boolean network from noisy time series, and from what the experimenter chose to do.

    PROBLEM is a problem file, or the name of a bundled example such as p53 or gut.
    """


def run() -> None:
    """As a process of its own. Imports make many objects that last, so collecting is mostly wasted."""
    gc.set_threshold(200_000)
    try:
        main(prog_name="fasteeinfer")
    finally:
        gc.freeze()  # spares the collection at exit


main.add_command(check)
main.add_command(example)
main.add_command(init)
main.add_command(explain)
main.add_command(identifiability)
main.add_command(infer)
main.add_command(merge)
main.add_command(forecast)
main.add_command(cross_validate)
main.add_command(predict)
main.add_command(screen)
main.add_command(next_experiments)
main.add_command(policy)
main.add_command(attractors)
main.add_command(simulate)
main.add_command(study)
main.add_command(reproduce)
