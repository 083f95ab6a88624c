"""Posteriors: of the leading models, of who chose the actions, and of each unknown as the data arrive."""

from collections import Counter
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain import tables
from fasteeinfer.explain.claims import claims, unconverged
from fasteeinfer.explain.evidence import evidence_curves
from fasteeinfer.plots.style import BLUE, COLOURS, DASHES, LITERAL, canvas, legend
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.formatting import shortened
from fasteeinfer.utils.validation import one_of

MOST_BORDERS = 30  # between trajectories


def evidence(result: Posterior, ax: Axes | None = None, *, unknowns: Sequence[str] | None = None) -> Axes:
    """The probability of the likeliest value of these unknowns, or of the six clearest, as the rows arrive.

    Where the candidates are too many to score again, the other unknowns are held as the first model has them,
    and the axis says so.
    """
    by_name = {claim.unknown.name: claim for claim in claims(result)}
    names = list(by_name)[: len(COLOURS)] if unknowns is None else list(unknowns)
    for name in names:
        one_of(name, tuple(by_name), "unknown")
    if not names:
        raise InputError(f"{result.problem.name}: there is no unknown to plot")
    ax = canvas(unconverged(result), ax, (8, 3.5))
    found = evidence_curves(result, [by_name[name] for name in names])
    lines = [
        ax.plot(found.rows, chances, color=colour, linestyle=dashes, clip_on=False)[0]
        for chances, colour, dashes in zip(found.chances, cycle(COLOURS), cycle(DASHES))
    ]
    starts = result.data.starts
    read = found.rows[-1]
    borders = starts[(starts > 0) & (starts < read)]
    part = f" (the first {read:,} of {starts[-1]:,})" if read < starts[-1] else ""
    if len(borders) <= MOST_BORDERS:
        ax.vlines(borders, 0, 1, color="0.8", linewidth=0.8, zorder=1)
    ax.grid(False, axis="x")
    ax.locator_params("x", integer=True)
    ax.set(
        xlabel=f"Steps read, one trajectory after another{part}" if len(borders) else f"Steps read{part}",
        ylabel="Probability" if found.marginal else "Probability, given the\nrest of the first model",
        xlim=(0, read),
        ylim=(0, 1),
    )
    labels = [shortened(by_name[name].statement, 52) for name in names]
    legend(ax, lines, labels, loc="center left", bbox_to_anchor=(1.01, 0.5))
    return ax


def models(result: Posterior, ax: Axes | None = None, *, count: int = 10) -> Axes:
    """The posterior of the first `count` rows of `result.models`."""
    rows = tables.models(result, result.summary.by_posterior, True, count)
    ax = _bars(
        canvas(unconverged(result), ax, (6, 3.5)),
        [row["rank"] for row in rows],
        [row["posterior"] for row in rows],
    )
    ax.set(xlabel="Posterior", ylabel="Rank")
    return ax


def accounts(result: Posterior, ax: Axes | None = None, *, experimenter: str | None = None) -> Axes:
    """The posterior of each account of how the actions were chosen: one experimenter's, or the mean."""
    rows = result.summary.tables["accounts"]
    if not rows:
        raise InputError(f"the {result.likelihood} likelihood does not ask who chose the actions")
    if experimenter is not None:
        one_of(experimenter, tuple(dict.fromkeys(result.data.experimenters or ())), "experimenter")
        rows = [row for row in rows if row["experimenter"] == experimenter]
    totals: Counter[str] = Counter()
    for row in rows:
        totals[row["meaning"]] += row["probability"]
    ax = _bars(
        canvas(unconverged(result), ax, (8, 2)),
        list(totals),
        [share / totals.total() for share in totals.values()],
    )
    ax.set(xlabel="Probability", xlim=(0, 1))
    return ax


def _bars(ax: Axes, labels: list[str], lengths: list[float]) -> Axes:
    ax.barh(-np.arange(len(labels)), lengths, 0.7, color=BLUE)
    ax.set_yticks(-np.arange(len(labels)), labels, **LITERAL)
    ax.grid(False, axis="y")
    return ax
