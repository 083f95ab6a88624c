"""What `infer` should take, before it is run."""

from fasteeinfer.api.dynamics import with_dynamics
from fasteeinfer.api.registry import choose_engine
from fasteeinfer.core.data import Data
from fasteeinfer.core.designs import with_settling
from fasteeinfer.core.job import Cost, Job, Request
from fasteeinfer.core.method import Method
from fasteeinfer.core.model import Model
from fasteeinfer.utils.resources import thread_count


def estimate_cost(
    problem: Model,
    data: Data,
    likelihood: str | None = None,
    threads: int | None = None,
    is_blank: bool = False,
) -> tuple[Request, Cost]:
    """Data that are blank give only their shape, so nothing is adapted to them."""
    job = Job(problem, with_settling(problem, data), Method.of(problem, likelihood))
    request = Request(job, thread_count(threads))
    request = request if is_blank else with_dynamics(request).adapted()
    return request, choose_engine(request).cost(request)
