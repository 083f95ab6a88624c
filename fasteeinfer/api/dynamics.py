"""Choosing between Boolean and graded dynamics, for a problem that leaves them open."""

from dataclasses import replace

from fasteeinfer.core.job import Request
from fasteeinfer.models.network_tables import NetworkTables
from fasteeinfer.utils.errors import InputError


def with_dynamics(request: Request) -> Request:
    """The request for the dynamics that suit its data, with a note that says which and why."""
    job = request.job
    if not job.problem.leaves_dynamics_open:
        return request
    from fasteeinfer.models.graded.choice import reason_for_levels

    labelled = job.data.labels is not None and bool((job.data.labels >= 0).any())
    if labelled or request.search == "exhaustive" or job.method.is_literal:
        if not job.data.evenly_spaced:
            raise InputError(f"{job.data.source}: a Boolean network needs even steps, so set [data] step")
        return request
    assert isinstance(job.problem, NetworkTables)
    even = job.data.evenly_spaced
    why = reason_for_levels(job.problem.observation, job.data) if even else "the times are uneven"
    problem = job.problem
    verdict = "Boolean, since gradual change predicts the readings no better"
    other = "graded"
    if why is not None:
        problem = job.problem.replace(network={"dynamics": "graded"})
        verdict, other = f"graded, since {why}", "boolean"
    note = f'The network is taken to be {verdict}. [network] dynamics = "{other}" overrules this.'
    return replace(request, job=replace(job, problem=problem, notes=(*job.notes, note)))
