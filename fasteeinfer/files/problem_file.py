"""Reads a problem from a TOML file, or a bundled example by name."""

import os
import tomllib
from pathlib import Path

from fasteeinfer.boolean.problem import Problem
from fasteeinfer.errors import InputError, TooLargeError
from fasteeinfer.files.definitions import naming, read_definition

EXAMPLES = Path(__file__).parent.parent / "examples"


def example_names() -> list[str]:
    return sorted(path.stem for path in EXAMPLES.glob("*.toml"))


def problem_path(problem: str | os.PathLike[str]) -> Path:
    """The file that `load_problem` reads. The user's own comes before an example of the same name."""
    path = Path(problem)
    if os.path.isfile(path) or path.name != str(problem):
        return path
    if path.name in example_names():
        return EXAMPLES / f"{path.name}.toml"
    raise InputError(f"{problem}: no such file; the bundled examples are {', '.join(example_names())}")


def load_problem(problem: str | os.PathLike[str]) -> Problem:
    """Reads a problem file, or the bundled example "p53" or "gut". Paths in it are relative to its folder."""
    path = problem_path(problem)
    with naming(problem):
        text = read_definition(path)
        try:
            tables = tomllib.loads(text)
        except ValueError as error:
            raise InputError(f"not valid TOML: {error}") from None
        except RecursionError:
            raise TooLargeError("its lists or tables are nested too deeply") from None
        folder = path.absolute().parent / str(tables.get("folder", ""))
        return Problem(**{"name": path.stem, **tables, "folder": folder})
