"""A posterior's stored draws as networks that can be simulated or filtered."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.draws import Draw
from fasteeinfer.core.environment import States
from fasteeinfer.core.posterior import Summary
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.graded.design import GradedDesign
from fasteeinfer.models.graded.dynamics import LevelDynamics
from fasteeinfer.models.graded.environment import GradedEnvironment, GradedParameters
from fasteeinfer.utils.logspace import Floats


@dataclass(frozen=True, eq=False)
class StoredDraw:
    design: GradedDesign
    summary: Summary
    index: int

    def __getitem__(self, name: str) -> Floats:
        return self.summary.draws[name][self.index]

    @cached_property
    def dynamics(self) -> LevelDynamics:
        return dynamics_of(self.design, self["weights"], self["forms"], self["kinetics"])

    def settings(self) -> Settings:
        problem = self.design.problem
        signs = np.sign(self["weights"][problem.edges.places])
        return problem.edges.settings(signs)

    def states(self, which: str) -> States:
        """[trajectory]: its "first" or "last" state."""
        return states_of(self.design, self["weights"], self[which], np.arange(len(self[which])))

    def environment(self, condition: str | None) -> GradedEnvironment:
        """A new trajectory starts as one of the data's did, with that one's offsets and own pushes."""
        design, starts = self.design, self.states("first")
        alike = [name == condition for name in design.data.conditions or ()]
        parameters = GradedParameters(
            self.dynamics, design.scale, design.extremes, starts[alike] if any(alike) else starts
        )
        return GradedEnvironment(design.problem, parameters, condition)


def spaced_draws(design: GradedDesign, summary: Summary, most: int) -> list[StoredDraw]:
    """From all the chains alike."""
    stored = len(summary.draws["weights"])
    return [
        StoredDraw(design, summary, index * stored // min(most, stored)) for index in range(min(most, stored))
    ]


def posterior_draws(design: GradedDesign, summary: Summary, most: int, trajectory: int | None) -> list[Draw]:
    draws = spaced_draws(design, summary, most)
    return [
        Draw(
            1 / len(draws),
            draw.settings(),
            draw.environment,
            None if trajectory is None else draw.states("last")[[trajectory]],
        )
        for draw in draws
    ]


def dynamics_of(
    design: GradedDesign, weights: Floats, forms: NDArray[Any], kinetics: Floats
) -> LevelDynamics:
    return LevelDynamics(
        weights[:, : design.size].astype(np.float64), forms.astype(np.uint8), kinetics, design.curves
    )


def states_of(
    design: GradedDesign, weights: Floats, levels: Floats, trajectories: NDArray[np.intp]
) -> States:
    """For `GradedEnvironment`, from levels [row, component then relay] in these trajectories."""
    pushes = design.inputs.foreseen(len(design.problem.actions)) @ design.inputs.by_trajectory(weights)
    return np.concatenate([levels.reshape(len(levels), 2, design.size), pushes[trajectories]], 1)
