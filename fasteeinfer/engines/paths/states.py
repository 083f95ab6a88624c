"""What a result's explanations and predictions need, from sampled paths."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import Draw, Posterior, Settings, StateEstimator
from fasteeinfer.engines.shared.path_layout import ExpertChoices, Layout, Parameters, fit_for
from fasteeinfer.engines.shared.pilot import THINNING
from fasteeinfer.engines.shared.walkers import Sweeper, unpacked
from fasteeinfer.inference.lookahead import AccountSampler
from fasteeinfer.models.boolean.dynamics import timing_of
from fasteeinfer.models.boolean.environment import NetworkEnvironment
from fasteeinfer.models.boolean.forecast import PATHS
from fasteeinfer.models.boolean.model import BooleanModel, require_network
from fasteeinfer.models.boolean.rules import LANES
from fasteeinfer.models.boolean.timing import Timing
from fasteeinfer.utils import Array, Bytes, Floats, descending

# Hidden states from paths that are drawn afresh under a posterior's networks.

# Sweeps.
WARM_UP = 50
SMOOTHING = 200


class PathEstimator(StateEstimator):
    """Each walker keeps one network: of the posterior's draws, or of `settings`."""

    problem: BooleanModel

    def __init__(self, posterior: Posterior, settings: Settings | None = None) -> None:
        self._posterior = posterior
        self.data = posterior.data
        self.problem = require_network(posterior.problem)
        self.covered = 1.0 if settings is None else np.nan
        drawn = posterior.summary.draws["settings"] if settings is None else settings
        self._lanes = np.array(drawn[np.arange(LANES) * len(drawn) // LANES], np.int32)
        distinct, counts = np.unique(self._lanes, axis=0, return_counts=True)
        order = descending(counts)
        self.settings = distinct[order]
        self.weights = counts[order] / LANES
        self._rng = np.random.default_rng(posterior.seed)

    @cached_property
    def sweeper(self) -> Sweeper:
        timing = timing_of(self.problem, self.settings[0].tolist())
        layout = Layout(self.problem, self.data, timing.substeps, whole=True)
        layout.tries[:] = 0  # so the rules stay as they are
        parameters = Parameters(layout, {timing: 1.0})
        choices = None
        if "expert" in self.accounts.values():
            choices = ExpertChoices(layout, AccountSampler(self._posterior.job), parameters.inert)
        sweeper = Sweeper.start(layout, parameters, self._rng, self._lanes, choices)
        sweeper.anneal(WARM_UP, self._rng)
        return sweeper

    @cached_property
    def accounts(self) -> Mapping[str | None, str | None]:
        expert = self.problem.expert
        if not (expert and expert.looks_ahead):  # paths cannot follow the optimal expert
            return {}
        rows = sorted(self._posterior.summary.tables.get("accounts", ()), key=lambda row: row["probability"])
        return {row["experimenter"]: row["account"] for row in rows}

    def predicted(self) -> Floats:
        """From the drawn state before each row. If the model is right, a drawn path and the readings are
        distributed as the true path and the readings are, so a forecast's surprises are calibrated.
        """
        return self.sweeper.filtered(0, along_path=True)[1]

    def filtered(self) -> Floats:
        """This alone treats the components as independent."""
        layout = self.sweeper.layout
        odds = np.exp(layout.log_odds[:, layout.sampled, 0].T, dtype=float)
        predictions = (self.sweeper.filtered(lane)[1] for lane in range(LANES))
        return np.asarray(sum(on * odds / (1 - on + on * odds) for on in predictions) / LANES)

    @cached_property
    def _smoothed(self) -> Floats:
        return self.sweeper.mean_states(SMOOTHING, self._rng)

    def smoothed(self) -> Floats:
        return self._smoothed

    def last_states(self, count: int) -> Bytes:
        """[walker, draw, component], in the data's last row."""
        sweeper = self.sweeper
        drawn = []
        for number in range(count * THINNING):
            sweeper.sweep(number, self._rng)
            drawn.append(unpacked(sweeper.now.states[:, sweeper.layout.sampled[-1]]))
        return np.transpose(drawn[::THINNING], (2, 0, 1)).copy()

    def path(self) -> Array:
        """Each component's likelier value."""
        return (self._smoothed > 0.5).astype(np.uint8)

    def action_chances(self) -> Floats:
        sweeper = self.sweeper
        chances = super().action_chances()
        if sweeper.choices:
            accounts = sweeper.choices.accounts
            is_expert = sweeper.now.accounts.goal[accounts.people] >= 0
            # The paths were drawn given the action too, which a harmonic mean undoes.
            inverses = 1 / np.asarray(sweeper.expert.current)[sweeper.choices.rows]
            with np.errstate(invalid="ignore"):
                chances[accounts.rows] = is_expert.sum(1) / inverses.sum(1, where=is_expert)
        return np.where(self.data.actions < 0, np.nan, chances)


# A posterior's draws, ready to be simulated.

WITH_STATES = 8 * LANES  # the most draws whose hidden states are sampled


def draws(posterior: Posterior, count: int, rng: Generator, trajectory: int | None = None) -> list[Draw]:
    kept = posterior.summary.draws
    total = len(kept["noise"])
    count = min(count, total, count if trajectory is None else WITH_STATES)
    picked = ((np.arange(count) + rng.random()) * total / count).astype(int)
    settings = kept["settings"][picked].astype(np.int32)
    ends = []
    if trajectory is not None:  # given a network, the other trajectories say nothing more of this one
        alone = posterior.data.select([trajectory])
        for first in range(0, count, LANES):
            seeded = replace(posterior.job, data=alone, seed=int(rng.integers(2**63)))
            part = Posterior(seeded, posterior.engine, posterior.search, lambda: posterior.summary)
            ends += list(
                PathEstimator(part, settings[np.arange(first, first + LANES) % count]).last_states(PATHS)
            )
    problem = fit_for(require_network(posterior.problem), int(kept["timing"][:, 1].max()))
    found = []
    for number, place in enumerate(picked):
        inertia, substeps = kept["timing"][place].tolist()
        parameters = float(kept["noise"][place]), Timing(inertia, int(substeps))
        environment = partial(NetworkEnvironment, problem, settings[number].tolist(), parameters=parameters)
        found.append(Draw(1 / count, settings[number], environment, ends[number] if ends else None))
    return found
