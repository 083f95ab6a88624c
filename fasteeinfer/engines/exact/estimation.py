"""What a network's problem leaves out, settled before the search: measurement parameters, noise and timing.

The readings alone give a first fit, which the best few models then refine under the paper's timing. Other
timings are fitted, and averaged over by the search, only if a quick screen finds that the data ask for them.
"""

import math
from dataclasses import replace

import numpy as np

from fasteeinfer.core.job import Job, Request, Timings
from fasteeinfer.core.protocols import Engine
from fasteeinfer.engines.exact.fitter import Fitter
from fasteeinfer.engines.exact.timing_choice import TimedFit, TimingChoice
from fasteeinfer.engines.exact.timing_screen import Option
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.utils.logspace import log_sum
from fasteeinfer.utils.progress import Tick, part_of, silent

BUDGET_SHARE, GRACE = 0.3, 0.3  # of a time budget, and seconds more
TAKE_TURNS = (
    "The components seem to update one at a time, in a random order. Three slow updates a step stand for "
    "that, since timings that fit such data better give wrong edges."
)


def estimate(engine: Engine, request: Request, infers_timing: bool, tick: Tick = silent) -> Job:
    """The job with everything filled in, and notes that say what was."""
    job = request.job
    notes = []
    fitter = Fitter(engine, job, request.threads, request.budget.share(BUDGET_SHARE, GRACE))
    options = [Option(network, math.log(prior)) for network, prior in fitter.given.open_timings]
    usual = options[0] if options else Option({}, 0.0)
    kept = [TimedFit(fitter.first_fit(usual.network, part_of(tick, 0, 2)), usual)]
    if infers_timing:
        choice = TimingChoice(fitter, options)
        kept = choice.likely(kept[0].fit, part_of(tick, 1, 2)) or kept
        if stand_in := choice.in_turn(kept[0]):
            kept = [stand_in]
            notes.append(TAKE_TURNS)
    networks = [dict(each.option.network) for each in kept]
    for network, each in zip(networks, kept, strict=True):
        if fitter.fits_noise:
            network["noise"] = each.fit.problem.noise_levels[0]
    problem = fitter.given.with_parameters(networks[0], kept[0].fit.problem.observation)
    job = replace(job, problem=problem, notes=(*job.notes, *_notes(fitter, problem), *notes))
    if len(kept) == 1:
        return job
    log_prior = np.array([each.option.log_prior for each in kept])
    return replace(job, timings=Timings(networks, log_prior - log_sum(log_prior)))


def _notes(fitter: Fitter, fitted: BooleanModel) -> list[str]:
    observation = fitted.observation
    names = [name for name, values in fitter.given.observation.values.items() if np.isnan(values).any()]
    parts = [f"{name} {_span(observation, name)}" for name in names]
    if fitter.fits_noise:
        parts.append(f"flip noise {fitted.noise_levels[0]:g}")
    if not parts:
        return []
    notes = [
        f"Estimated from the data: {', '.join(parts)}. "
        "These values are shared by all candidates, and were fixed before the search."
    ]
    if fitter.rows is not fitter.data:
        notes.append(f"Estimation ran the network over {len(fitter.rows):,} rows, from all over the data.")
    if observation.flat:
        notes.append(
            f"No sign of two levels in {', '.join(observation.flat)}: those readings were not split, and say "
            "nothing. To overrule this, give their `shift`."
        )
    return notes


def _span(observation: Measurement, name: str) -> str:
    fitted = observation.estimated[name]
    split = fitted & [component not in observation.flat for component in observation.components]
    values = observation.values[name][split if split.any() else fitted]
    low, high = f"{values.min():.3g}", f"{values.max():.3g}"
    return low if low == high else f"{low} to {high}"
