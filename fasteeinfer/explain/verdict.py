"""How far to trust a posterior. The terminal, the JSON summary and the page all show this one verdict."""

import math
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain.excerpt import spread_excerpt
from fasteeinfer.explain.fit import LEVEL, check_rows
from fasteeinfer.explain.forecasts import compare_with_baselines
from fasteeinfer.explain.limits import grid_ends, holds_nothing
from fasteeinfer.utils.errors import InputError


@dataclass(frozen=True)
class Verdict:
    """
    Attributes:
        fits: False if the data are more surprising than chance explains; None if that was not tested.
        p_value: of the predictive check.
        text: its outcome in plain words.
        rows_checked: all of them, or a sample from all over the data.
        alerts: whatever must be read before the probabilities.
    """

    fits: bool | None
    p_value: float
    text: str
    rows_checked: int
    alerts: tuple[str, ...]


_made: WeakKeyDictionary[Posterior, Verdict] = WeakKeyDictionary()


def verdict(result: Posterior) -> Verdict:
    """Made on first use, in a bounded time and with no search."""
    if result not in _made:
        _made[result] = _judge(result)
    return _made[result]


def _judge(result: Posterior) -> Verdict:
    if (nothing := holds_nothing(result)) is not None:
        return Verdict(None, math.nan, nothing, 0, (nothing,))
    part, rows, settled = spread_excerpt(result)
    converged = result.diagnostics.get("converged", True)  # if not, the models that were drawn are to blame
    alerts = tuple(grid_ends(result)) if converged else ()
    try:
        counted = settled[:, None] & ~result.suspects.discounted[rows]
        found = check_rows(part, counted, compare_with_baselines(result, 0), LEVEL, 0)
    except InputError as error:  # too large, or a stored problem without its functions
        return Verdict(None, math.nan, f"The fit was not checked: {error}.", 0, alerts)
    text = found.verdict
    if not found.tested:
        return Verdict(None, math.nan, text, 0, alerts)
    if len(rows) < len(result.data):
        text += f" The check read {len(rows):,} of {len(result.data):,} steps, from all over the data."
    if converged and not found.fits:
        alerts = text, *alerts
    return Verdict(found.fits, found.p_value, text, len(rows), alerts)
