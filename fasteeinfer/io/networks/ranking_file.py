"""Ranked edges as the table that Cytoscape's "Import Network from File" reads."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from fasteeinfer.utils.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}


def separator_of(path: str | os.PathLike[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in SEPARATORS:
        raise InputError(f"{path}: a ranking is saved as {', '.join(SEPARATORS)}")
    return SEPARATORS[suffix]


def save_ranking(ranking: "pd.DataFrame", path: str | os.PathLike[str]) -> None:
    """Cytoscape knows the columns `source`, `interaction` and `target` by name."""
    from fasteeinfer.io.networks.edge_list import INTERACTIONS
    from fasteeinfer.io.tables.writer import save_frame

    table = ranking.copy()
    table.insert(1, "interaction", ranking.sign.map(INTERACTIONS))
    save_frame(table, path, separator_of(path))
