"""A posterior's stored draws as networks that can be simulated."""

from functools import cached_property
from typing import Any

import numpy as np

from fasteeinfer.core import Condition, Draw, Settings, Summary
from fasteeinfer.core.immutable import immutable
from fasteeinfer.models.graded.dynamics import LevelDynamics, State
from fasteeinfer.models.graded.environment import GradedEnvironment, condition_number
from fasteeinfer.models.graded.interventions import FREE
from fasteeinfer.models.graded.scale import depths
from fasteeinfer.utils import Floats

from .design import GradedDesign
from .summary import edge_signs
from .timeline import spaced

DEGREES_OF_FREEDOM = 10  # of a genome's process noise


@immutable
class StoredDraw:
    design: GradedDesign
    summary: Summary
    index: int

    @classmethod
    def spaced(cls, design: GradedDesign, summary: Summary, most: int) -> list["StoredDraw"]:
        """From all the chains alike."""
        return [
            cls(design, summary, index)
            for index in spaced(len(summary.draws.get("sizes", summary.draws["kinetics"])), most)
        ]

    def __getitem__(self, name: str) -> Any:
        """A genome keeps only each target's largest weights, and once what all of its draws have alike."""
        draws = self.summary.draws
        if name in draws:
            return draws[name][self.index % len(draws[name])]
        design = self.design
        shape = design.weight_priors.chance.shape
        if name == "weights":
            weights = np.zeros(shape, np.float32)
            np.add.at(weights, (np.arange(shape[0])[:, None], self["columns"]), self["sizes"])
            return weights
        return {
            "forms": np.broadcast_to(np.uint8(0), shape),
            "cause_weights": np.zeros((0, len(design.treatments))),
            "degrees_of_freedom": DEGREES_OF_FREEDOM,
            "factor_sd": 0,
            "window": np.zeros((1, 2)),
        }[name]

    @cached_property
    def dynamics(self) -> LevelDynamics:
        design = self.design
        shared = slice(len(design.streams))
        return LevelDynamics(
            design.streams,
            design.landmarks,
            design.shapes,
            self["weights"][:, shared],
            self["forms"][:, shared] >> 1,
            self["cause_weights"],
            self["kinetics"],
            self["none"],
            float(self["degrees_of_freedom"]),
        )

    def settings(self) -> Settings:
        return self.design.problem.edges.settings(
            edge_signs(self.design, self["weights"][None], self["forms"][None])[0]
        )

    def states(self, which: str) -> Floats:
        """[part, culture]: its "first" or "last" state, with no unrecorded push to come."""
        timeline = self.design.timeline
        rows = timeline.firsts if which == "first" else timeline.lasts
        own = self.design.columns.own_weights(self["weights"]).reshape(-1, len(rows))
        return np.vstack([self[which], own, timeline.clock[rows], np.zeros((2, len(rows)))])

    def environment(self, condition: Condition | str | None) -> GradedEnvironment:
        """A new trajectory starts as one of the data's did, apart from what that one's condition did to
        it."""
        design = self.design
        streams = self.design.streams
        firsts = design.timeline.firsts
        starts = self.states("first")
        start = State.of(starts, streams)
        was_held = design.done.seen[:, firsts] != FREE
        np.copyto(start.levels, design.start_mean[:, None], where=was_held)
        np.copyto(
            start.hidden[: len(streams.regulators)],
            start.levels[streams.regulators],
            where=was_held[streams.regulators],
        )
        start.hidden[len(streams.regulators) :] -= self["cause_weights"] @ design.treatments[:, firsts]
        name = condition.name if isinstance(condition, Condition) else condition
        alike = design.timeline.conditions[firsts] == condition_number(design.problem, name)
        doses = start.levels[streams.inputs][:, alike]
        is_shared = (doses == doses[:, :1]).all(1) & (name is not None) & alike.any()
        start.levels[streams.inputs[~is_shared]] = design.usual_inputs[~is_shared, None]
        depth = np.median(depths(design.scale.observation, design.data))
        return GradedEnvironment(
            design.problem, self.dynamics, condition, starts.T[alike | ~alike.any()], depth
        )

    def as_draw(self, weight: float, trajectory: int | None) -> Draw:
        if trajectory is None:
            return Draw(weight, self.settings(), self.environment)
        ends = self.states("last").T[[self.design.timeline.culture_of_trajectory[trajectory]]]
        return Draw(weight, self.settings(), self.environment, ends)
