"""Reads a problem from a TOML file, or a bundled example by name."""

import os
import tomllib
from pathlib import Path
from typing import Any

from fasteeinfer.boolean.problem import Problem
from fasteeinfer.errors import InputError, TooLargeError
from fasteeinfer.files.definitions import naming, read_definition

EXAMPLES = Path(__file__).parent.parent / "examples"
GENERAL_EXAMPLES = ("illustrative", "benchmark")  # functions in `tabular.examples`


def example_names() -> list[str]:
    return sorted(path.stem for path in EXAMPLES.glob("*.toml"))


def problem_path(problem: str | os.PathLike[str]) -> Path:
    """The file that `load_problem` reads. The user's own comes before an example of the same name."""
    path = Path(problem)
    if os.path.isfile(path) or path.name != str(problem):
        return path
    if path.name in example_names():
        return EXAMPLES / f"{path.name}.toml"
    names = ", ".join([*example_names(), *GENERAL_EXAMPLES])
    raise InputError(f"{problem}: no such file; the bundled examples are {names}")


def load_problem(problem: str | os.PathLike[str]) -> Any:
    """Reads a problem file, whose paths are relative to its folder, or a bundled example by name.

    "p53" and "gut" are each a `Problem`; "illustrative" and "benchmark" are each a `TabularProblem`.
    """
    if problem in GENERAL_EXAMPLES and not os.path.isfile(problem):
        from fasteeinfer.tabular import examples

        return getattr(examples, str(problem))()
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
