"""The parts of a report that say what to expect, and what to do."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fasteeinfer.explain.treatment import Treatment
from fasteeinfer.utils.blocks import Block, Bullets, bar, records, table
from fasteeinfer.utils.formatting import listed

LEAST_GAIN = 0.02  # of the largest effect
SHOWN_STEPS = 4


def attractor_blocks(found: pd.DataFrame, most: int) -> Iterator[Block]:
    """What many attractors share is said once."""
    if "stable" in found:
        yield "With no noise and no action:"
        states = (
            ["stable" if row.stable else "unstable", listed(row.on) or "nothing", bar(row.probability)]
            for row in found.itertuples()
        )
        yield table(["steady state", "high", "probability"], states, 2, most)
        return
    shown = found[:most]
    shared = [name for names in shown.on[:1] for name in names if all(name in on for on in shown.on)]
    if len(shown) < 2 or len(shared) < 4:
        shared = []
    rows = [
        {
            "kind": f"cycle of {len(row.states)}" if row.kind == "cycle" else row.kind,
            "always on": listed([name for name in row.on if name not in shared])
            or "nothing" + " else" * bool(shared),
            "varying": listed(row.varying),
            "probability": bar(row.probability),
            "basin": "" if np.isnan(row.share) else f"{row.share:.1%}",
        }
        for row in found.itertuples()
    ]
    yield "With no noise and no action, and with every component updated at once:"
    yield records(rows, 3, most)
    if shared:
        yield f"On in all of these: {listed(shared)}."
    if not found.attrs["complete"]:
        yield "Some models have more attractors than were listed, so these probabilities are lower bounds."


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
    useful = found[~(found.gain <= LEAST_GAIN * found.effect.abs().max())]
    rows = (
        [row.intervention, f"{row.effect:+.3g}", f"{row.low:+.3g} to {row.high:+.3g}", bar(row.probability)]
        for row in useful.itertuples()
    )
    yield table(["held", "effect", "90% interval", "probability that it helps"], rows, 1, most, len(found))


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
