"""How often a component with no rule changes its value, from its own readings."""

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.utils.logspace import Floats

RATES = np.geomspace(0.002, 0.5, 17)  # the chances a step that are tried
PLAINLY, SHUFFLES = 12.0, 12  # a gain in log-likelihood; and the orders that it is compared with
USUAL_RATE, RATE_SPREAD = 0.05, 2.0  # a wide log-normal prior


def likeliest_rate(log_odds: Floats, fresh: NDArray[np.bool_]) -> tuple[float, float]:
    """One chance of changing at a step for all these components, and its log-likelihood over that of none.

    Both arrays are [component, row]. Where it is `fresh`, a value owes nothing to the row before.
    """
    fits = log_likelihoods(log_odds.ravel(), fresh.ravel(), np.append(0.0, RATES))
    best = np.argmax(fits[1:] - 0.5 * (np.log(RATES / USUAL_RATE) / RATE_SPREAD) ** 2)
    return float(f"{RATES[best]:.2g}"), float(fits[1 + best] - fits[0])


def plain_rate(log_odds: Floats, fresh: NDArray[np.bool_]) -> float:
    """`likeliest_rate`, or 0 unless the readings plainly come in runs.

    Readings that are trusted too much also seem to change, but they do so in any order.
    """
    rate, gain = likeliest_rate(log_odds, fresh)
    if gain < PLAINLY:
        return 0.0
    rng, stretches = np.random.default_rng(0), fresh.cumsum()
    orders = (np.argsort(stretches + rng.random(fresh.size)) for _ in range(SHUFFLES))
    by_chance = [likeliest_rate(log_odds.take(order), fresh)[1] for order in orders]
    return rate if gain > np.mean(by_chance) + max(PLAINLY, 5 * float(np.std(by_chance))) else 0.0


def log_likelihoods(log_odds: Floats, fresh: NDArray[np.bool_], rates: Floats) -> Floats:
    """[rate]: against being off throughout. The rows' 2 x 2 matrices are multiplied in pairs."""
    change, odds = np.where(fresh, 0.5, rates[:, None]), np.exp(log_odds)
    matrices, logs = np.array([[1 - change, change * odds], [change, (1 - change) * odds]]), 0.0
    while (count := matrices.shape[-1]) > 1:
        first, second = matrices[..., : count - 1 : 2], matrices[..., 1::2]
        products = first[:, :1] * second[:1] + first[:, 1:] * second[1:]
        scales = products.max((0, 1))
        logs += np.log(scales).sum(1)
        products = np.where(products > 0, np.maximum(products / scales, 1e-150), 0)  # so that none underflows
        matrices = np.concatenate([products, matrices[..., count - count % 2 :]], -1)
    return np.asarray(logs + np.log(matrices[0, :, :, 0].sum(0)))
