"""What the data settle about the components whose dynamics a problem does not model.

A driver is drawn afresh at each step. Where its readings are clear, its chance of being on does not matter.
Where they are not, a fair coin would shake any target that it regulated, and so rule out its edges.
"""

from collections import defaultdict

import numpy as np

from fasteeinfer.core import Data
from fasteeinfer.measurement.fitting import CLEAR_GAIN, DECISIVE_GAIN, EM_STEPS, GAIN_OVER_EITHER_LEVEL
from fasteeinfer.utils import OVERWHELMING, AnyDict, Floats, Mask

from .definition import NetworkDefinition
from .dynamics import FLIPS, USUAL_NOISE, Interventions

MOST_GAPS = 0.1  # the share of its readings that a driver may lack and still be drawn afresh
FRESH = 0.35  # a driver that switches more often than this might as well be drawn afresh
TRUSTED = 4.0  # the most log-odds that one reading of an input, perhaps wild, counts for
RATES = np.geomspace(0.002, 0.5, 17)  # the chances a step that are tried
SHUFFLES = 12  # the orders that it is compared with
RATE_SPREAD = 2.0  # of a log-normal prior about the usual noise


NOTES = {
    "drivers": "With no rule of their own, these are drivers, known only by their readings",
    "silent": "These drivers were never measured or never seen, so their edges keep the prior",
    "switching": "These drivers lack many readings, and tend to persist through the gaps",
    "inputs": "The readings show inputs changing with no action, so these may switch",
}


def driver_roles(
    problem: NetworkDefinition, data: Data, table: AnyDict, inputs: list[int]
) -> tuple[AnyDict, list[str]]:
    """The keys of the `[network]` table that change, and notes that say why.

    They are for these inputs, and for the drivers and ruleless components that the table leaves open.
    """
    settled = {*table.get("prevalence", ()), *table.get("silent", ())}
    done = Interventions(problem, data)
    held = done.held()
    # Where a value owes nothing to the row before.
    fresh = (
        (done.effect > 0) | done.is_first[:, None] | np.outer(done.is_unrecorded, done.effects.any((0, 1)))
    )
    inner = data.followed() & ~done.is_first & data.recorded()  # simulated data leave first rows empty
    densities = problem.observation.fit(data).log_densities(data.readings)
    roles = defaultdict[str, dict[str, float]](dict)  # by key: the components that it gains, with any values
    log_odds = np.diff(densities.clip(-1e100))[..., 0]
    seen = ~np.isnan(data.values) & ~problem.observation.doubtful_levels(data)
    if data.labels is not None:
        log_odds = np.where(data.labels < 0, log_odds, OVERWHELMING * (2 * data.labels - 1))
        seen |= data.labels >= 0
    if read := [index for index in inputs if seen[:, index].any()]:
        trusted = np.where(seen, log_odds.clip(-TRUSTED, TRUSTED), 0).T[read]
        if rate := plain_rate(trusted, fresh.T[read]):
            roles["inputs"] = {problem.components[index]: rate for index in inputs}
    for index in sorted(problem.drivers + problem.ruleless):
        name = problem.components[index]
        free = ~held[:, index]
        shown = seen[:, index] & free
        if name in settled:
            continue
        if index in problem.ruleless:
            unmeasured = np.isnan(data.values[:, index]).all() and not shown.any()
            if unmeasured and (done.effects[..., index] & FLIPS).any():
                roles["bias"][name] = 0.0  # such as a dose, which is off by default
                continue
            roles["drivers"][name] = 1
            if unmeasured:
                roles["prevalence"][name] = 0.0
        if not shown.any():
            if free[~done.is_first].any():  # otherwise the actions set it at every step
                roles["silent"][name] = 1
            continue
        odds = np.exp(log_odds[:, index].clip(-OVERWHELMING, OVERWHELMING))
        share, gain = _prevalence(odds[shown])
        is_biased = gain - np.log((1 + odds[shown]) / 2).sum() > CLEAR_GAIN
        if is_biased and gain < GAIN_OVER_EITHER_LEVEL and free.all():
            roles["silent"][name] = 1
        elif (inner & free & ~shown).sum() > MOST_GAPS * inner.sum():
            own = np.where(seen[:, index], np.log(odds), 0)
            rate = likeliest_rate(own, fresh[:, index])[0]
            if rate < FRESH:
                roles["switching"][name] = rate
                continue
        if is_biased:
            roles["prevalence"][name] = float(f"{share:.3g}")
    notes = [f"{sentence}: {', '.join(roles[key])}." for key, sentence in NOTES.items() if roles[key]]
    roles["switching"] |= roles.pop("inputs")
    changes = {
        key: [*table.get(key, ()), *found] if key in ("drivers", "silent") else table.get(key, {}) | found
        for key, found in roles.items()
        if found
    }
    return changes, notes


def _prevalence(odds: Floats) -> tuple[float, float]:
    """The chance of being on, from each reading's odds; and its log-likelihood over that of "always off"."""
    share = 0.5
    for _ in range(EM_STEPS):
        share = ((share * odds / (1 - share + share * odds)).sum() + 0.5) / (len(odds) + 1)
    return share, np.log(1 - share + share * odds).sum()


def likeliest_rate(log_odds: Floats, fresh: Mask) -> tuple[float, float]:
    """One chance of changing at a step for all these components, and its log-likelihood over that of none.

    Both arrays are [component, row]. Where it is `fresh`, a value owes nothing to the row before.
    """
    fits = log_likelihoods(log_odds.ravel(), fresh.ravel(), np.append(0.0, RATES))
    best = np.argmax(fits[1:] - 0.5 * (np.log(RATES / USUAL_NOISE) / RATE_SPREAD) ** 2)
    return float(f"{RATES[best]:.2g}"), fits[1 + best] - fits[0]


def plain_rate(log_odds: Floats, fresh: Mask) -> float:
    """`likeliest_rate`, or 0 unless the readings plainly come in runs.

    Readings that are trusted too much also seem to change, but they do so in any order.
    """
    rate, gain = likeliest_rate(log_odds, fresh)
    if gain < DECISIVE_GAIN:
        return 0.0
    rng = np.random.default_rng(0)
    stretches = fresh.cumsum()
    orders = (np.argsort(stretches + rng.random(fresh.size)) for _ in range(SHUFFLES))
    by_chance = [likeliest_rate(log_odds.take(order), fresh)[1] for order in orders]
    return rate if gain > np.mean(by_chance) + max(DECISIVE_GAIN, 5 * float(np.std(by_chance))) else 0.0


def log_likelihoods(log_odds: Floats, fresh: Mask, rates: Floats) -> Floats:
    """[rate]: against being off throughout. The rows' 2 x 2 matrices are multiplied in pairs."""
    change = np.where(fresh, 0.5, rates[:, None])
    odds = np.exp(log_odds)
    matrices = np.array([[1 - change, change * odds], [change, (1 - change) * odds]])
    logs = 0.0
    while (count := matrices.shape[-1]) > 1:
        first = matrices[..., : count - 1 : 2]
        second = matrices[..., 1::2]
        products = first[:, :1] * second[:1] + first[:, 1:] * second[1:]
        scales = products.max((0, 1))
        logs += np.log(scales).sum(1)
        products = np.where(products > 0, np.maximum(products / scales, 1e-150), 0)  # so that none underflows
        matrices = np.append(products, matrices[..., count - count % 2 :], -1)
    return logs + np.log(matrices[0, ..., 0].sum(0))
