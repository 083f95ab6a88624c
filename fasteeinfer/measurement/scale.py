"""Whether readings for which no model was named belong on a log scale."""

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.data import Data
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.measurement.table import build_measurement
from fasteeinfer.utils.logspace import Floats

LEAST_SPAN = 20.0  # within a smaller ratio of readings, two levels fit well enough on either scale
GAIN_EACH = 0.2
GAIN_IN_ALL = 10.0  # in log-likelihood, for the log scale to be chosen
ROWS = 1000


def needs_logs(plain: Measurement, data: Data) -> bool:
    """Normal levels fitted to readings that span orders of magnitude set a few peaks apart as "on"."""
    if (data.values < 0).any():
        return False
    positive = np.where(data.values > 0, data.values, np.nan)
    if not (np.fmax.reduce(positive) > LEAST_SPAN * np.fmin.reduce(positive)).any():
        return False
    some = data.stretches(ROWS)[0]
    logged = build_measurement({"model": "lognormal"}, plain.components)
    # A zero has a probability on one scale and a density on the other, so it cannot be compared.
    seen = some.values > 0
    on_logs, as_read = (mixture_log_densities(model.fit(some), some, seen)[seen] for model in (logged, plain))
    return bool((on_logs - as_read).sum() > max(GAIN_EACH * seen.sum(), GAIN_IN_ALL))


def mixture_log_densities(model: Measurement, data: Data, seen: NDArray[np.bool_]) -> Floats:
    """[row, component], with each on as often as its readings that are `seen` suggest."""
    off, on = np.moveaxis(model.log_density(data, 0, len(data)), -1, 0)
    share = (((on > off) & seen).sum(axis=0) + 0.5) / (seen.sum(axis=0) + 1)
    return np.asarray(np.logaddexp(off + np.log1p(-share), on + np.log(share)))
