"""From a request to a search: settle the model, then find an engine that computes it.

Every fallback is here. An engine computes the model that it is handed, or declines. Then another is tried, or
the actions are set aside. Neither changes what is assumed of the system.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fasteeinfer.core import (
    HORIZONS,
    Cost,
    Data,
    Engine,
    ExpertTooCostly,
    Job,
    Method,
    Model,
    Request,
    Search,
    looking_ahead,
    with_columns_of,
    with_settling,
)
from fasteeinfer.engines.exact.calibration import MOST_CALIBRATED, calibrate
from fasteeinfer.models.boolean.dynamics import Interventions
from fasteeinfer.models.boolean.model import BooleanModel, require_network
from fasteeinfer.utils import DeclinedError, InputError, Tick, one_of, silent, thread_count

from .registry import ENGINES, engine_named

# Choosing between Boolean and graded dynamics, for a problem that leaves them open.


def with_dynamics(request: Request) -> Request:
    """The request for the dynamics that suit its data, with a note that says which and why."""
    job = request.job
    if not job.problem.leaves_dynamics_open:
        return request
    problem = require_network(job.problem)
    data = job.data.as_recorded()
    labelled = data.labels is not None and (data.labels >= 0).any()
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
    if (data.gaps() == 0).any():
        return "some times were sampled more than once"
    if not data.evenly_spaced:
        return "the times are uneven"
    imposed = Interventions(problem, data).held()
    imposed[:, list(problem.inputs)] = True  # these have two levels in either kind of network
    return reason_for_levels(
        problem.observation, replace(data, values=np.where(imposed, np.nan, data.values))
    )


# From a request to a search: settle the model, then find an engine that computes it.

LOOKS_AHEAD = (
    "The optimal expert cannot be solved here, so the expert was taken to look "
    f"{HORIZONS[0]} to {HORIZONS[-1]} steps ahead, averaged over those horizons."
)


def settled(request: Request) -> Request:
    """With what the problem leaves to the data decided, and recorded. No engine or budget has a say."""
    asked = request.job.problem
    request = with_dynamics(request)
    job = request.job
    problem, notes = job.problem.adapted_to(job.data, job.method.is_literal)
    job = replace(job, problem=problem, notes=(*job.notes, *notes))
    return request.with_job(replace(job, assumptions=_of_system(job, asked) | _of_experimenter(job)))


def _entry(is_given: bool, value: Any) -> dict[str, Any]:
    return {"status": "given" if is_given else "inferred", "value": value}


def _of_system(job: Job, asked: Model) -> dict[str, Any]:
    """A value is what the problem states. Estimates are left out, so that two runs can be compared."""
    problem = job.problem
    is_graded = problem.kind == "graded"
    record = {
        "dynamics": _entry(not asked.leaves_dynamics_open, problem.kind),
        "timing": _entry(True, None),
        "noise": _entry(not is_graded, None),
        "measurement": _entry(not is_graded, problem.observation.to_table() if is_graded else None),
    }
    if isinstance(problem, BooleanModel):
        is_timed = job.method.is_literal or not problem.open_timings
        timings = [timing._asdict() for timing in problem.timings]
        options = [{}] if is_timed else [option for option, _ in problem.open_timings]
        record["timing"] = _entry(is_timed, [timing | option for timing in timings for option in options])
        record["noise"] = _entry(bool(problem.noise_levels), list(problem.noise_levels))
        record["measurement"] = _entry(problem.observation.complete, problem.observation.to_table())
    return record


def _of_experimenter(job: Job, horizon_given: bool = True) -> dict[str, Any]:
    method = job.method
    expert = job.problem.expert
    if expert is None or method.likelihood == "conventional":
        return {"expert": _entry(True, None), "accounts": _entry(True, None)}
    described = {
        "policy": expert.policy,
        "confidence": dict(expert.confidence_by_name) or expert.confidence,
        "goals": [
            {"name": goal.name, "discount": goal.discount, "horizon": goal.horizon} for goal in expert.goals
        ],
    }
    people = dict.fromkeys(job.data.experimenters or [""])
    accounts = {
        "likelihood": method.likelihood,
        "open": {name: list(method.accounts(name)) for name in people},
        "doubt": method.doubt,
    }
    return {
        "expert": _entry(horizon_given and described["confidence"] is not None, described),
        "accounts": _entry(all(len(method.accounts(name)) == 1 for name in people), accounts),
    }


def choose_engine(request: Request, declined: Mapping[str, InputError] = {}) -> Engine:
    """The first that is plainly best, or else the one that should be quickest."""
    names = [name for name, (_, kinds) in ENGINES.items() if request.job.problem.kind in kinds]
    if request.engine is not None:
        one_of(request.engine, names, "engine")
        names = [request.engine]
    able = []
    refusals = list(declined.values())
    for engine in (engine_named(name) for name in names if name not in declined):
        if refusal := engine.refusal(request):
            refusals.append(refusal)
        elif engine.is_plainly_best(request):
            return engine
        else:
            able.append(engine)
    if not able:
        raise refusals[0]
    if len(able) == 1:
        return able[0]
    costs = [engine.cost(replace(request, threads=1)) for engine in able]  # the same on every machine
    seconds = [max(cost.seconds, cost.yields_within) for cost in costs]
    return able[np.argmin(seconds)]


def plan_search(request: Request, solved: Engine | None = None, tick: Tick = silent) -> Search[Any]:
    """A `solved` engine has done the expert's planning already, so it is asked first."""
    request = settled(request)
    declined: dict[str, InputError] = {}
    engine = solved if request.engine in (None, "exact") and request.job.problem.kind != "graded" else None
    while True:
        engine = engine or choose_engine(request, declined)
        try:
            own = request if "exact" in (engine.name, *declined) else _calibrated(request, tick)
            try:
                return engine.plan(_with_horizon(engine, own), tick)
            except ExpertTooCostly as error:
                if request.job.method.is_literal:
                    raise
                return engine.plan(request.with_job(error.job.as_given(error.why)), tick)
        except DeclinedError as error:
            declined[engine.name] = error
            engine = None


def _with_horizon(engine: Engine, request: Request) -> Request:
    """An expert with no horizon is the optimal one wherever that can be solved, however few the `seconds`."""
    job = request.job
    if engine.solves_expert or not job.wants_optimal_expert:
        return request
    unhurried = replace(request, sampling=replace(request.sampling, seconds=None))
    if request.sampling.seconds and choose_engine(unhurried).solves_expert:
        if job.method.is_literal:
            raise DeclinedError(f"{job.problem.name}: solving for the optimal expert needs more `seconds`")
        return request.with_job(job.as_given("the `seconds` allowed were too few to solve for the expert"))
    problem = looking_ahead(job.problem)
    method = Method.of(problem, job.method.likelihood, job.method.account)
    job = replace(job, problem=problem, method=method, notes=(*job.notes, LOOKS_AHEAD))
    return request.with_job(replace(job, assumptions=job.assumptions | _of_experimenter(job, False)))


def _calibrated(request: Request, tick: Tick) -> Request:
    """What a small Boolean network leaves out is estimated in one way, whichever engine then runs."""
    problem = request.job.problem
    if not isinstance(problem, BooleanModel) or problem.n_components > MOST_CALIBRATED:
        return request
    try:
        job = calibrate(engine_named("exact"), request, tick)
    except DeclinedError:  # for want of time: the other engine samples them instead
        return request
    if job.timings is not None:  # it averages over the timing and the noise in its own way
        job = replace(
            request.job, problem=problem.with_parameters({}, require_network(job.problem).observation)
        )
    return request.with_job(job)


def estimate_cost(
    problem: Model,
    data: Data,
    likelihood: str | None = None,
    threads: int | None = None,
    is_blank: bool = False,
) -> tuple[Request, Cost]:
    """What `infer` should take. Data that are blank give only their shape, so nothing is adapted to them."""
    job = Job(problem, with_settling(problem, data), Method.of(problem, likelihood))
    request = Request(job, thread_count(threads))
    request = request if is_blank else settled(request)
    return request, choose_engine(request).cost(request)
