"""A study's table as text and as CSV."""

import os
from typing import TYPE_CHECKING, Any

from fasteeinfer.io.atomic import replacing
from fasteeinfer.io.tables.names import as_plain_text
from fasteeinfer.studies.facade import steps_needed
from fasteeinfer.utils.formatting import printable, terminal_width

if TYPE_CHECKING:
    import pandas as pd

SHOWN = ("true_rate", "error", "max_posterior", "coverage")


def save_table(table: "pd.DataFrame", path: str | os.PathLike[str]) -> None:
    def inert(cell: Any) -> Any:
        return as_plain_text(cell) if isinstance(cell, str) else cell

    with replacing(path) as stream:
        table.map(inert).rename(columns=inert).to_csv(stream, index=False, lineterminator="\n")


def _printed(table: "pd.DataFrame") -> str:
    return str(
        table.map(lambda cell: printable(str(cell))).to_string(line_width=terminal_width(), index=False)
    )


def as_text(table: "pd.DataFrame", target: float) -> str:
    """The means with their standard errors, and the answer to "how much data do I need?"."""
    shown = table.loc[:, :"steps"].copy()
    for name in SHOWN:
        shown[name] = table[name].map("{:.3f}".format) + table[f"{name}_se"].map(" +- {:.3f}".format)
    twins = (table["dynamics_rate"] > table["true_rate"] + 1e-9).any()
    for name, is_shown in (("dynamics_rate", twins), ("impossible", table["impossible"].any())):
        if is_shown:
            shown[name] = table[name].map("{:.3f}".format)
    needed = steps_needed(table, target).drop(columns="final")
    needed["steps"] = needed["steps"].astype("string").fillna(f"over {table['steps'].max()}")
    lines = [
        f"Means of {table['runs'].iloc[0]:,} runs, +- one standard error",
        _printed(shown),
        f"\nSteps in each trajectory that it takes to name the true model in {100 * target:g}% of runs",
        _printed(needed),
    ]
    if twins:
        lines.append(
            "\nOther candidates have the same dynamics as the truth, and no amount of data tells them apart: "
            "dynamics_rate counts them as right."
        )
    return "\n".join(lines)
