"""The command line."""

from fasteeinfer.cli.commands import main, run

__all__ = ["main", "run"]
