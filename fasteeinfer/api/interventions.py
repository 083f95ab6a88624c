"""Acting on a result: predictions, screens, treatments and attractors."""

import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fasteeinfer.core.designs import Doses, Names, holds_of
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.utils.errors import ConvergenceWarning

if TYPE_CHECKING:
    import pandas as pd

    from fasteeinfer.explain.treatment import Treatment

Plan = Iterable[str | int | None]


class Interventions(Posterior):
    """The methods of a `Result` that simulate models drawn from its whole posterior."""

    def _warn_if_unconverged(self) -> str | None:
        warning: str | None = self.diagnostics.get("warning")
        if warning:
            warnings.warn(warning, ConvergenceWarning, stacklevel=3)
        return warning

    def predict(
        self,
        actions: Plan = (),
        *,
        steps: int | None = None,
        off: Names = (),
        on: Names = (),
        scale: Mapping[str, float] = {},
        inhibit: Names = (),
        inputs: Mapping[str, Doses] = {},
        condition: str | None = None,
        trajectory: int | str | None = None,
        draws: int = 2000,
        seed: int = 0,
    ) -> "pd.DataFrame":
        """step, component, mean, low, high, median: what happens under these actions. Step 0 is the start.

        For a Boolean component, or a general model's state, `mean` is a probability. The true model's lies
        between `low` and `high` with probability 0.9. For a graded component they describe its level.

        Args:
            actions: one for each step. Nothing is done at a None, or after the list has ended.
            steps: by default as many as the actions, or 20 if there are none.
            off: components to hold off throughout, as in a knock-out.
            on: components to hold on throughout.
            scale: factors on the production of graded components: 0.5 for a knock-down.
            inhibit: components that their targets see as off, and that go on responding.
            inputs: the level of each input, or a list of them by step, whose last goes on.
            condition: a name from `[conditions]`.
            trajectory: go on from the last row of this one, under its condition, in place of starting anew.
            draws: the most models to simulate.
        """
        from fasteeinfer.explain.prediction import Experiment, predict

        self._warn_if_unconverged()
        listed = (
            [np.size(each) for each in inputs.values() if np.ndim(each)]
            if isinstance(inputs, Mapping)
            else []
        )
        experiment = Experiment.of(self, actions, steps, condition, trajectory, max(listed, default=0))
        return predict(self, experiment.besides(self.problem, scale, inhibit, inputs), off, on, draws, seed)

    def screen(
        self,
        readout: str | Mapping[str, float],
        aim: str = "raise",
        *,
        pairs: bool = True,
        among: Names | None = None,
        actions: Plan = (),
        steps: int | None = None,
        condition: str | None = None,
        trajectory: int | str | None = None,
        seed: int = 0,
    ) -> "pd.DataFrame":
        """intervention, effect, low, high, probability, gain, off, on: each way to hold one or two.

        `effect` is the change in the readout's mean over the second half of the steps, and `probability` the
        chance that it goes the way of the `aim`. A pair's `gain` is how much better it does than the better
        of its parts. The best come first. See `predict` for the other arguments.

        Args:
            readout: a component, or a weight for each of several.
            aim: "raise" or "lower".
            pairs: if False, only single components are held.
            among: the components that can be held. By default, all but those of the readout.
        """
        from fasteeinfer.explain.prediction import Experiment
        from fasteeinfer.explain.screen import screen

        self._warn_if_unconverged()
        self.problem.description.require_network()
        experiment = Experiment.of(self, actions, steps, condition, trajectory)
        return screen(self, readout, aim, experiment, among, pairs, seed)

    def policy(
        self,
        reward: Any = None,
        *,
        discount: float | None = None,
        goal: int | None = None,
        condition: str | None = None,
        steps: int | None = None,
        trajectories: int = 400,
        seed: int = 0,
    ) -> "Treatment":
        """A good way to choose actions from the readings alone, with its value and a short rule.

        Args:
            reward: as in `[expert]`, whose own is the default.
            discount: likewise.
            goal: which of the expert's goals, if there are several. By default, the likeliest.
            steps: to add rewards up over. By default, until the discount has fallen to 0.05, or 100.
            trajectories: how many to simulate for each value.
        """
        from fasteeinfer.explain.treatment import treatment

        self._warn_if_unconverged()
        return treatment(self, goal, reward, discount, condition, steps, trajectories, seed)

    def attractors(
        self, *, off: Names = (), on: Names = (), most: int = 1000, draws: int = 200, seed: int = 0
    ) -> "pd.DataFrame":
        """kind, states, on, varying, probability, share: the attractors that the true network may have.

        `share` is the mean size of the basin where the attractor exists. Above 20 components there are trap
        spaces in place of cycles, and no basins. See `Network.attractors` for the rest.
        """
        from fasteeinfer.explain.attractors import probable_attractors

        self._warn_if_unconverged()
        return probable_attractors(self, holds_of(self.problem.components, off, on), most, draws, seed)
