"""Choosing between Boolean and graded dynamics, for a problem that leaves them open."""

from dataclasses import replace

import numpy as np

from fasteeinfer.core.data import Data
from fasteeinfer.core.designs import with_columns_of, with_settling
from fasteeinfer.core.job import Request
from fasteeinfer.models.boolean.drivers import held_rows
from fasteeinfer.models.boolean.model import BooleanModel, require_network
from fasteeinfer.utils.errors import InputError


def with_dynamics(request: Request) -> Request:
    """The request for the dynamics that suit its data, with a note that says which and why."""
    job = request.job
    if not job.problem.leaves_dynamics_open:
        return request
    problem = require_network(job.problem)
    data = job.data.as_recorded()
    labelled = data.labels is not None and bool((data.labels >= 0).any())
    if labelled or request.search == "exhaustive" or job.method.is_literal:
        problem.require_boolean()
        if not data.evenly_spaced:
            raise InputError(f"{data.source}: a Boolean network needs even steps, so set [data] step")
        return request
    if why := why_graded(problem, data):
        problem = problem.replace(network={"dynamics": "graded"})
        job = replace(job, problem=problem, data=with_settling(problem, with_columns_of(problem, data)))
        note = f'graded, since {why}. [network] dynamics = "boolean"'
    else:
        problem.require_boolean()
        note = 'Boolean, since gradual change predicts the readings no better. [network] dynamics = "graded"'
    notes = *job.notes, f"The network is taken to be {note} overrules this."
    return replace(request, job=replace(job, notes=notes))


def why_graded(problem: BooleanModel, data: Data) -> str | None:
    from fasteeinfer.models.graded.choice import reason_for_levels

    if problem.said_graded():
        return "an input has levels other than 0 and 1"
    if data.load is not None:
        return "the samples have loads"
    if (np.diff(data.times)[data.followed()[:-1]] == 0).any():
        return "some times were sampled more than once"
    if not data.evenly_spaced:
        return "the times are uneven"
    imposed = np.transpose([held_rows(problem, data, index) for index in range(len(problem.components))])
    imposed[:, list(problem.inputs)] = True  # these have two levels in either kind of network
    return reason_for_levels(
        problem.observation, replace(data, values=np.where(imposed, np.nan, data.values))
    )
