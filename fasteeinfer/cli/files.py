"""Every command's outputs: checked before its work starts, and all tried after it ends."""

import io
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import click

import fasteeinfer as fe

OUTPUT = click.Path(dir_okay=False, path_type=Path)  # checked before the work, by `GuardedCommand`
Write = tuple[Path | None, Callable[[Path], object]]  # an output option, and what writes to it


class GuardedCommand(click.Command):
    """Checks its options of type OUTPUT first. Any other file that it is given is an input."""

    def invoke(self, context: click.Context) -> Any:
        from fasteeinfer.io.atomic import is_stream

        if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a name's letters
            sys.stdout.reconfigure(errors="backslashreplace")
        others = dict(context.params)
        outputs = [others.pop(str(parameter.name)) for parameter in self.params if parameter.type is OUTPUT]
        try:
            _check([path for path in outputs if path and not is_stream(path)], others)
            return super().invoke(context)
        except fe.InputError as error:
            click.echo(f"Error: {error}", err=True)
        except MemoryError:
            click.echo("Error: this job does not fit in memory", err=True)
        sys.exit(2)


def deliver(answer: Callable[[], str], *writes: Write) -> None:
    """Writes each file that was asked for, and prints the answer. A file that fails costs none of the rest.

    The files come first, so that a closed pipe loses nothing.
    """
    failures = []
    try:
        for path, write in writes:
            try:
                if path:
                    write(path)
            except fe.InputError as error:
                failures.append(str(error))
    finally:
        if text := answer():
            click.echo(text)
    if failures:
        raise fe.InputError("\n".join(failures))


def _check(outputs: list[Path], others: Mapping[str, Any]) -> None:
    from fasteeinfer.io.atomic import check_writable

    taken: set[object] = set()
    if existing := list(filter(os.path.isfile, outputs)):
        inputs = list(filter(os.path.isfile, _inputs(others)))
        taken = set(map(_identity, inputs))
        for stored in inputs:
            _spare_sources(stored, existing)
    for path in outputs:
        if _identity(path) in taken:
            raise fe.InputError(
                f"{path}: this command already reads or writes that file: choose another name"
            )
        check_writable(path)
        taken.add(_identity(path))


def _identity(path: Path) -> object:
    """The same for every name of one file: through links, and in another case where that does not matter."""
    if os.path.exists(path) and (status := path.stat()).st_ino:
        return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(path))


def _inputs(given: Mapping[str, Any]) -> Iterator[Path]:
    from fasteeinfer.io.problem_file import problem_files

    for value in given.values():
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(item, str | Path):
                yield Path(os.path.expanduser(item))
    if given.get("problem") is not None:
        yield from problem_files(given["problem"])


def _spare_sources(stored: Path, outputs: list[Path]) -> None:
    """A result names its sources as they were typed, from a folder that it does not record."""
    from fasteeinfer.io.store import sources_of

    for source in sources_of(stored):
        ending = tuple(part for part in source.parts if part not in ("..", "~"))
        nearby = {_identity(folder / source) for folder in (Path(), stored.parent)}
        for path in outputs:
            if _identity(path) in nearby or path.absolute().parts[-len(ending) :] == ending:
                raise fe.InputError(
                    f"{path}: {stored} was made from a file of that name: choose another name"
                )
