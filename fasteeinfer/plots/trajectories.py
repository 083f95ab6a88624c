"""One trajectory in lanes: the actions, then the readings over the inferred hidden states."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from fasteeinfer.core.data import UNRECORDED, Data
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain.claims import leading_components, unconverged
from fasteeinfer.explain.fit import narrowed
from fasteeinfer.plots.style import LITERAL, SKY, VERMILION, canvas
from fasteeinfer.utils.formatting import shortened
from fasteeinfer.utils.logspace import Floats

STEPS = 200
MOST_DOTS = 500  # more are stored as pixels, so that a vector file stays small
# Lanes; the last two for a general model.
MOST_ACTIONS = 6
MOST_STATES = 12
MOST_READINGS = 8
MOST_COMPONENTS = 24
SHADES = LinearSegmentedColormap.from_list("on", ["white", SKY])


def trajectory(
    result: Posterior, ax: Axes | None = None, *, which: int | str = 0, steps: int = STEPS
) -> Axes:
    """The first `steps` of one trajectory, chosen by index or name. Shading is the smoothed probability."""
    if isinstance(which, str):
        which = result.data.trajectory_index(which)
    plot = TrajectoryPlot(result, [which], steps)
    return plot.draw(canvas(unconverged(result), ax, (8, plot.height)), 0)


class TrajectoryPlot:
    """The same lanes and scales for each of these trajectories, or for as many as are quick to explain."""

    def __init__(self, result: Posterior, trajectories: Sequence[int], steps: int = STEPS) -> None:
        problem = result.problem
        whole = result.data
        names = list(result.problem.state_names)
        self.data = whole.select(trajectories)
        self._steps = steps
        if (affordable := result.engine.affordable_rows(result)) < len(whole):
            self.data = self.data.head(affordable)
            self._states = result.engine.state_estimator(narrowed(result, self.data)).smoothed()
        else:
            rows = [np.arange(whole.starts[:-1][index], whole.starts[1:][index]) for index in trajectories]
            self._states = result.engine.state_estimator(result).smoothed()[np.concatenate(rows)]
        self._readings = _scaled(problem, self.data, whole)
        if problem.description.has_levels:
            self._states = _scaled(problem, *[replace(self.data, values=self._states, depth=None)] * 2)
        self._actions = _action_lanes(problem, self.data)
        self._first_reading = len(self._actions)
        self.labels = list(self._actions)
        if not problem.by_component:  # its states are not one to a reading
            commonest = np.sort(np.argsort(-self._states.sum(0))[:MOST_STATES])
            self._states = self._states[:, commonest]
            self._readings = self._readings[:, :MOST_READINGS]
            self.labels += [f"reading: {name}" for name in self.data.columns[:MOST_READINGS]]
            names = [f"state {names[index]}" for index in commonest]
        elif len(names) > MOST_COMPONENTS:
            shown = sorted(leading_components(result)[:MOST_COMPONENTS])
            self._states = self._states[:, shown]
            self._readings = self._readings[:, shown]
            names = [names[index] for index in shown]
        self.labels += names
        self.height = 0.8 + 0.26 * len(self.labels)  # inches

    def draw(self, ax: Axes, index: int) -> Axes:
        data = self.data
        count = len(self.labels)
        rows = slice(data.starts[index], min(data.starts[index + 1], data.starts[index] + self._steps))
        times = data.times[rows]
        dense = self._readings[rows].size > MOST_DOTS
        half = (times[1] - times[0]) / 2 if len(times) > 1 else 0.5
        extent = times[0] - half, times[-1] + half, count - 0.5, count - 0.5 - self._states.shape[1]
        ax.imshow(
            self._states[rows].T, SHADES, vmin=0, vmax=1, extent=extent, aspect="auto", interpolation="none"
        )
        for lane, readings in enumerate(self._readings[rows].T, self._first_reading):
            seen = ~np.isnan(readings)
            heights = lane + 0.36 - 0.72 * readings[seen]
            ax.plot(times[seen], heights, ".-", color="0.15", linewidth=0.5, markersize=3.5, rasterized=dense)
        for lane, taken in enumerate(self._actions.values()):
            for chosen, fill in ((True, VERMILION), (False, "white")):
                at = times[taken[rows] & (data.chosen[rows] == chosen)]
                ax.plot(at, np.full(len(at), lane), ">", color=VERMILION, markerfacecolor=fill, markersize=4)
        ax.hlines(np.arange(count) - 0.5, *extent[:2], color="0.8", linewidth=0.5)
        ax.set_yticks(range(count), [shortened(label, 26) for label in self.labels], **LITERAL)
        for label in ax.get_yticklabels()[: len(self._actions)]:
            label.set_color(VERMILION)
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
        ax.tick_params(axis="y", length=0)
        ax.grid(False)
        ax.set(xlim=extent[:2], ylim=(count - 0.5, -0.5), xlabel="Time")
        details = [each[index] for each in (data.conditions, data.experimenters) if each and each[index]]
        title = ", ".join(map(shortened, [f"Trajectory {data.trajectories[index]}", *details]))
        ax.set_title(title, loc="left", **LITERAL)
        return ax


def _scaled(problem: Model, data: Data, whole: Data) -> Floats:
    """Readings from 0 to 1. On a log scale, zeros lie a little below the least other reading."""
    values, every = (
        d.values if d.depth is None else d.values / d.depth.clip(1e-300)[:, None] for d in (data, whole)
    )
    if problem.description.log_scale:
        floor = np.min(every, 0, initial=1, where=every > 0) / 3
        values = np.log(np.maximum(values, floor))
        every = np.log(np.maximum(every, floor))
    low = np.fmin.reduce(every)
    high = np.fmax.reduce(every)
    return np.asarray((values - low) / np.where(high > low, high - low, 1))


def _action_lanes(problem: Model, data: Data) -> dict[str, np.ndarray]:
    """Whether each row's action is the lane's. Doing nothing has no lane, and rare actions share one."""
    counts = np.bincount(data.actions[data.actions >= 0], minlength=len(data.action_names))
    if not problem.has_actions:
        return {}
    counts[problem.description.idle_actions] = 0
    taken = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    lanes = {data.action_names[action]: data.actions == action for action in np.sort(taken[:MOST_ACTIONS])}
    rest = {"(other actions)": taken[MOST_ACTIONS:], "(not recorded)": np.array([UNRECORDED])}
    return lanes | {
        name: rows for name, among in rest.items() if (rows := np.isin(data.actions, among)).any()
    }
