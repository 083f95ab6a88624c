"""Data, with the methods that read and write tables."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from fasteeinfer.core import Model, require_model
from fasteeinfer.core import data as core

if TYPE_CHECKING:
    import pandas as pd


class Data(core.Data):
    """Trajectories laid end to end, one row a step. A row's action is taken after its measurement."""

    @classmethod
    def of(cls, data: core.Data) -> Self:
        return data if isinstance(data, cls) else cls(**vars(data))

    @classmethod
    def from_arrays(
        cls,
        problem: Model,
        values: ArrayLike | Sequence[ArrayLike],
        actions: Any = None,
        *,
        times: Any = None,
        depth: Any = None,
        load: Any = None,
        labels: Any = None,
        trajectories: Sequence[str] | None = None,
        experimenters: Sequence[str] | None = None,
        conditions: Sequence[str | None] | None = None,
    ) -> Self:
        """Data from readings [row, component], or from a list of them with one for each trajectory.

        `actions` (names or indices; the last may be left off), `times`, `depth`, `load` and `labels`
        (-1 where unknown) have an entry for each row, and are listed by trajectory when `values` is.
        """
        from fasteeinfer.io.tables.reader import read_arrays

        by_row = {"action": actions, "time": times, "depth": depth, "load": load, "labels": labels}
        by_trajectory = {"trajectory": trajectories, "experimenter": experimenters, "condition": conditions}
        given = {key: names for key, names in by_trajectory.items() if names is not None}
        return cls.of(read_arrays(problem, values, by_row, given))

    def to_frame(self) -> "pd.DataFrame":
        """The plain table, with a row for each step, which `read_data` reads back."""
        from fasteeinfer.io.tables.writer import to_frame

        return to_frame(self.as_recorded())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plain table as CSV, or as TSV or Excel if the name ends in .tsv or .xlsx."""
        from fasteeinfer.io.tables.writer import save

        save(self.as_recorded(), path)


def read_data(source: Any, problem: Model) -> Data:
    """Read a file, a DataFrame or an AnnData, as the problem's `[data]` table describes it.

    The result's `notes` say what was skipped, rounded or guessed. Anything ambiguous raises InputError.
    """
    from fasteeinfer.io.tables import reader

    return Data.of(reader.read_data(source, require_model(problem)))
