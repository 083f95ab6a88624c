"""The parts of a report that say what to expect, and what to do."""

import warnings
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain.attractors import probable_attractors
from fasteeinfer.explain.claims import leading_components
from fasteeinfer.explain.prediction import Experiment
from fasteeinfer.explain.screen import screen
from fasteeinfer.explain.treatment import Treatment, treatment
from fasteeinfer.utils.blocks import Block, Bullets, bar, table
from fasteeinfer.utils.formatting import listed

LISTED, DRAWS, TRAJECTORIES = 10, 50, 200  # on a page, which must be quick
MOST_SOLVED = 150  # components
LEAST_GAIN = 0.02  # of the largest effect
SHOWN_STEPS, NAMED = 4, 12
MOST_PAIRED, MOST_SEARCHED = 16, 100  # components, and attractors of each model


def attractor_blocks(found: pd.DataFrame, most: int) -> Iterator[Block]:
    if "stable" in found:
        yield from _steady_state_blocks(found, most)
        return
    counts = Counter(name for names in found.on[:most] for name in names)

    def telling(names: tuple[str, ...]) -> list[str]:
        """Of a long list, the names that tell the attractors apart come first."""
        halving = sorted(names, key=lambda name: abs(2 * counts[name] - len(found[:most])))
        return halving if len(names) > NAMED else list(names)

    header = ["kind", "always on", "varying", "probability", "basin"][: 4 + bool(found.share.notna().any())]
    rows = (
        [
            f"cycle of {len(row.states)}" if row.kind == "cycle" else row.kind,
            *(
                listed(telling(row.on), NAMED) or "nothing",
                listed(row.varying),
                bar(row.probability),
                f"{row.share:.1%}",
            ),
        ][: len(header)]
        for row in found.itertuples()
    )
    yield "With no noise and no action, and with every component updated at once:"
    yield table(header, rows, 3, most)
    if not found.attrs["complete"]:
        yield "Some models have more attractors than were listed, so these probabilities are lower bounds."


def _steady_state_blocks(found: pd.DataFrame, most: int) -> Iterator[Block]:
    rows = (
        ["stable" if row.stable else "unstable", listed(row.on, NAMED) or "nothing", bar(row.probability)]
        for row in found.itertuples()
    )
    yield "With no noise and no action:"
    yield table(["steady state", "high", "probability"], rows, 2, most)


def prediction_blocks(found: pd.DataFrame) -> Iterator[Block]:
    """A few steps, evenly spread and ending with the last."""
    steps = np.unique(np.linspace(0, found.step.max(), SHOWN_STEPS).round().astype(int))
    form = ".2f" if found.attrs["probabilities"] else ".3g"
    centre = "median" if found.attrs["log_scale"] and not found.attrs["probabilities"] else "mean"
    cell = f"{{0.{centre}:{form}}} ({{0.low:{form}}} to {{0.high:{form}}})".format
    groups = found[found.step.isin(steps)].groupby("component", sort=False)
    rows = ([name, *map(cell, own.itertuples())] for name, own in groups)
    yield f"The {centre} {'probability' if found.attrs['probabilities'] else 'level'}, with its 90% interval:"
    yield table(["", *(f"step {step}" for step in steps)], rows)


def screen_blocks(found: pd.DataFrame, most: int) -> Iterator[Block]:
    """Without the pairs that do hardly better than one of their parts."""
    every, found = len(found), found[~(found.gain <= LEAST_GAIN * found.effect.abs().max())]
    rows = (
        [row.intervention, f"{row.effect:+.3g}", f"{row.low:+.3g} to {row.high:+.3g}", bar(row.probability)]
        for row in found.head(most).itertuples()
    )
    shown = table(["held", "effect", "90% interval", "probability that it helps"], rows, most=most)
    yield shown._replace(hidden=every - len(shown.rows))


def experiment_blocks(found: pd.DataFrame) -> Iterator[Block]:
    rows = ([row.experiment, listed(row.settles), f"{row.gain:.2f}"] for row in found.itertuples())
    yield "Each gain is the information about the edges that an experiment adds to those above it:"
    yield table(["experiment", "says most about", "gain (bits)"], rows, left=2)


def treatment_blocks(found: Treatment) -> Iterator[Block]:
    rows = (
        [row.policy, f"{row.value:.2f}", f"{row.low:.2f} to {row.high:.2f}"]
        for row in found.values.itertuples()
    )
    yield f"The discounted reward over {found.steps} steps ({found.goal}), from the readings alone:"
    yield table(["policy", "value", "90% interval"], rows)
    units = f", as {found.units}" if found.units else ""
    yield f"The short rule looks only at the latest readings{units}, and gives up {found.given_up:.2f}:"
    yield Bullets(found.rule.sentences())


def attractors(result: Posterior) -> Iterator[Block]:
    if not result.problem.description.has_attractors:
        return
    if len(result.problem.components) > MOST_SOLVED:
        yield "A network this large is left to the attractors command, which can hold its inputs on or off."
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There are more attractors")  # the page says so
        found = probable_attractors(result, {}, MOST_SEARCHED, DRAWS, 0)
    yield from attractor_blocks(found, LISTED)


def knock_outs(result: Posterior) -> Iterator[Block]:
    """For the components that the first goal rewards, or else for the target of the likeliest edge."""
    problem, names = result.problem, result.problem.components
    if not (problem.description.is_network and problem.description.idle_actions):
        return
    readout = problem.description.rewarded or {names[leading_components(result)[0]]: 1.0}
    if len(readout) < len(names):
        terms = listed([f"{name} {weight:+g}" for name, weight in readout.items()])
        yield f"What most raises this readout when it is held on or off: {terms}."
        experiment = Experiment.of(result, (), None, None, None)
        found = screen(result, readout, "raise", experiment, None, len(names) <= MOST_PAIRED, 0, quick=True)
        yield from screen_blocks(found, LISTED)
        yield "The screen command takes any other readout."


def policy(result: Posterior) -> Iterator[Block]:
    if result.problem.expert is not None and len(result.problem.action_names) > 1:
        yield from treatment_blocks(treatment(result, None, None, None, None, None, TRAJECTORIES, 0))
