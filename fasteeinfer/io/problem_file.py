"""Reads a problem's tables from a TOML file, or a bundled example by name."""

import os
import tomllib
from contextlib import suppress
from pathlib import Path

from fasteeinfer.utils import AnyDict, Filename, InputError, TooLargeError

from .definitions import naming, read_definition

EXAMPLES = Path(__file__).parent.parent / "examples"
GENERAL_EXAMPLES = "illustrative", "benchmark"  # functions in `tabular.examples`
PATH_KEYS = ("network", "file"), ("network", "nodes"), ("network", "priors"), ("data", "metadata")


def example_names() -> list[str]:
    return sorted(path.stem for path in EXAMPLES.glob("*.toml"))


def problem_path(problem: Filename) -> Path:
    """The file that `load_problem` reads. The user's own comes before an example of the same name."""
    path = Path(problem)
    if os.path.isfile(path) or path.name != str(problem):
        return path
    if path.name in example_names():
        return EXAMPLES / f"{path.name}.toml"
    names = ", ".join([*example_names(), *GENERAL_EXAMPLES])
    raise InputError(f"{problem}: no such file; the bundled examples are {names}")


def problem_files(problem: Filename) -> list[Path]:
    """A problem's own file, and those that it names."""
    if is_general_example(problem):
        return []
    tables = read_tables(problem)
    named = [tables[table].get(key) for table, key in PATH_KEYS if isinstance(tables.get(table), dict)]
    with suppress(KeyError, TypeError):
        if isinstance(sources := tables["network"]["unknown"]["sources"], str):
            named.append(sources)
    named = [name for each in named for name in (each if isinstance(each, list) else [each])]
    return [problem_path(problem), *(tables["folder"] / name for name in named if isinstance(name, str))]


def is_general_example(problem: Filename) -> bool:
    return problem in GENERAL_EXAMPLES and not os.path.isfile(problem)


def read_tables(problem: Filename) -> AnyDict:
    path = problem_path(problem)
    with naming(problem):
        text = read_definition(path)
        try:
            tables = tomllib.loads(text)
        except ValueError as error:
            raise InputError(f"not valid TOML: {error}") from None
        except RecursionError:
            raise TooLargeError("its lists or tables are nested too deeply") from None
    return {"name": path.stem, **tables, "folder": path.absolute().parent / str(tables.get("folder", ""))}
