"""The timing that was inferred, where it is not simply the paper's."""

from collections.abc import Iterator

from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain.tables import timing_rows
from fasteeinfer.utils.blocks import Block, bar, table

SHOWN_FROM = 0.001


def timing(result: Posterior) -> Iterator[Block]:
    rows = timing_rows(result)
    if all((row["inertia"], row["substeps"]) == (0, 1) for row in rows):
        return
    yield (
        "Between two steps of the data the network updates `substeps` times, and at each update a component "
        "keeps its value with probability `inertia`."
    )
    cells = [
        [f"{row['inertia']:g}", str(row["substeps"]), bar(row["probability"])]
        for row in rows
        if row["probability"] >= SHOWN_FROM
    ]
    yield table(["inertia", "substeps", "probability"], cells, left=0)
