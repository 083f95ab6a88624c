"""What the data settle about the components whose dynamics a problem does not model.

A driver is drawn afresh at each step. Where its readings are clear, its chance of being on does not matter.
Where they are not, a fair coin would shake any target that it regulated, and so rule out its edges.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.data import UNRECORDED, Data
from fasteeinfer.models.boolean.definition import NetworkDefinition
from fasteeinfer.utils.logspace import Floats

CONVINCING = 4.0  # the gain in log-likelihood at which a driver is no longer a fair coin
EVER_ON = 1.35  # the gain over "always off" that noise passes about one time in twenty
MOST_GAPS = 0.1  # the share of its readings that a driver may lack and still be drawn afresh
FRESH = 0.35  # a driver that switches more often than this might as well be drawn afresh
CLEAR = 30.0  # log-odds
TRUSTED = 4.0  # the most log-odds that one reading of an input, perhaps wild, counts for
ITERATIONS = 20
RATES = np.geomspace(0.002, 0.5, 17)  # the chances a step that are tried
PLAINLY = 12.0  # a gain in log-likelihood
SHUFFLES = 12  # the orders that it is compared with
# A wide log-normal prior.
USUAL_RATE = 0.05
RATE_SPREAD = 2.0


@dataclass
class DriverRoles:
    """Keys of a `[network]` table."""

    added: list[str] = field(default_factory=list)  # to `drivers`
    off_by_default: list[str] = field(default_factory=list)  # given a `bias` of 0, which is a rule
    prevalence: dict[str, float] = field(default_factory=dict)
    silent: list[str] = field(default_factory=list)
    switching: dict[str, float] = field(default_factory=dict)
    changing: dict[str, float] = field(default_factory=dict)  # the `switching` of inputs

    def merged_into(self, table: dict[str, Any]) -> dict[str, Any]:
        """The keys that change."""
        changes: dict[str, Any] = {}
        for key, names in (("drivers", self.added), ("silent", self.silent)):
            if names:
                changes[key] = [*table.get(key, ()), *names]
        biases = dict.fromkeys(self.off_by_default, 0.0)
        for key, numbers in (
            ("prevalence", self.prevalence),
            ("switching", self.switching | self.changing),
            ("bias", biases),
        ):
            if numbers:
                changes[key] = table.get(key, {}) | numbers
        return changes

    def notes(self) -> tuple[str, ...]:
        groups = (
            (self.added, "With no rule of their own, these are drivers, known only by their readings"),
            (self.silent, "These drivers were never measured or never seen, so their edges keep the prior"),
            (list(self.switching), "These drivers lack many readings, and tend to persist through the gaps"),
            (list(self.changing), "The readings show inputs changing with no action, so these may switch"),
        )
        return tuple(f"{sentence}: {', '.join(names)}." for names, sentence in groups if names)


def driver_roles(
    problem: NetworkDefinition, data: Data, table: dict[str, Any], inputs: list[int]
) -> DriverRoles:
    """Of these inputs, and of the drivers and ruleless components that the `[network]` table leaves open."""
    observation = problem.observation.fit(data)
    roles = DriverRoles()
    log_odds = np.diff(np.maximum(observation.log_density(data, 0, len(data)), -1e100))[..., 0]
    seen = ~np.isnan(data.values) & ~problem.observation.doubtful_levels(data)
    if data.labels is not None:
        log_odds = np.where(data.labels < 0, log_odds, CLEAR * (2 * data.labels - 1))
        seen |= data.labels >= 0
    if read := [index for index in inputs if seen[:, index].any()]:
        trusted = np.where(seen, log_odds.clip(-TRUSTED, TRUSTED), 0).T[read]
        if rate := plain_rate(trusted, _fresh(problem, data, read)):
            roles.changing = {problem.components[index]: rate for index in inputs}
    settled = {*table.get("prevalence", ()), *table.get("silent", ())}
    for index in sorted(problem.drivers + problem.ruleless):
        name = problem.components[index]
        free = ~held_rows(problem, data, index)
        shown = seen[:, index] & free
        if name in settled:
            continue
        if index in problem.ruleless:
            unmeasured = np.isnan(data.values[:, index]).all() and not shown.any()
            if unmeasured and _is_switched_on(problem, index):
                roles.off_by_default.append(name)  # such as a dose
                continue
            roles.added.append(name)
            if unmeasured:
                roles.prevalence[name] = 0.0
        if not shown.any():
            if free[np.roll(data.followed(), 1)].any():  # otherwise the actions set it at every step
                roles.silent.append(name)
            continue
        odds = np.exp(np.clip(log_odds[:, index], -CLEAR, CLEAR))
        share, gain = _prevalence(odds[shown])
        is_biased = gain - np.log((1 + odds[shown]) / 2).sum() > CONVINCING
        if is_biased and gain < EVER_ON and free.all():
            roles.silent.append(name)
        elif _has_gaps(data, seen[:, index] | ~free):
            own = np.where(seen[:, index], np.log(odds), 0)
            rate = likeliest_rate(own, _fresh(problem, data, [index]))[0]
            if rate < FRESH:
                roles.switching[name] = rate
                continue
        if is_biased:
            roles.prevalence[name] = float(f"{share:.3g}")
    return roles


def held_rows(problem: NetworkDefinition, data: Data, index: int) -> NDArray[np.bool_]:
    """[row]: whether a condition, or the action before it, sets this component."""
    holding = [number for number, action in enumerate(problem.actions) if index in action.holds]
    held = np.roll(np.isin(data.actions, holding) & data.followed(), 1)
    if data.conditions is not None:
        designs = [name is not None and index in problem.conditions[name].holds for name in data.conditions]
        held |= np.repeat(designs, np.diff(data.starts))
    return held


def _is_switched_on(problem: NetworkDefinition, index: int) -> bool:
    holds = [action.holds for action in problem.actions] + [
        each.holds for each in problem.conditions.values()
    ]
    return any(held.get(index) for held in holds) or any(index in action.flip for action in problem.actions)


def _prevalence(odds: Floats) -> tuple[float, float]:
    """The chance of being on, from each reading's odds; and its log-likelihood over that of "always off"."""
    share = 0.5
    for _ in range(ITERATIONS):
        share = float(((share * odds / (1 - share + share * odds)).sum() + 0.5) / (len(odds) + 1))
    return share, float(np.log(1 - share + share * odds).sum())


def _has_gaps(data: Data, known: NDArray[np.bool_]) -> bool:
    """Among the rows that have a next step, except first rows, which simulated data leave empty."""
    inner = data.followed() & np.roll(data.followed(), 1) & data.recorded()
    return bool((inner & ~known).sum() > MOST_GAPS * inner.sum())


def _fresh(problem: NetworkDefinition, data: Data, indices: list[int]) -> NDArray[np.bool_]:
    """[component, row]: whether a trajectory starts there, or an action or condition may have set it."""
    fresh = []
    for index in indices:
        setting = [
            number for number, action in enumerate(problem.actions) if index in (*action.flip, *action.holds)
        ]
        is_set = np.isin(data.actions, [*setting, UNRECORDED] if setting else [])
        fresh.append(np.roll(is_set | ~data.followed(), 1) | held_rows(problem, data, index))
    return np.array(fresh)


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
    rng = np.random.default_rng(0)
    stretches = fresh.cumsum()
    orders = (np.argsort(stretches + rng.random(fresh.size)) for _ in range(SHUFFLES))
    by_chance = [likeliest_rate(log_odds.take(order), fresh)[1] for order in orders]
    return rate if gain > np.mean(by_chance) + max(PLAINLY, 5 * float(np.std(by_chance))) else 0.0


def log_likelihoods(log_odds: Floats, fresh: NDArray[np.bool_], rates: Floats) -> Floats:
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
        matrices = np.concatenate([products, matrices[..., count - count % 2 :]], -1)
    return np.asarray(logs + np.log(matrices[0, :, :, 0].sum(0)))
