"""What a search would cost, from counts of operations. No clock is read, so every node agrees."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fasteeinfer.core import BASE_BYTES, CHAINS, Candidates, Cost, Engine, Job, Model, Request
from fasteeinfer.inference import exhaustive
from fasteeinfer.inference.belief_choice import KEPT_BELIEFS
from fasteeinfer.inference.confidence import NODES
from fasteeinfer.kernels.lanes import LANE_BYTES, WIDTH
from fasteeinfer.models.boolean.dynamics import USUAL_NOISE
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.utils import TooLargeError, duration

from .cache import USUAL_SWEEPS, ModelCache, compiler_of
from .compiler import CompiledBatch
from .filtering import BELIEF_BYTES
from .scorer import Scorer

if TYPE_CHECKING:
    from fasteeinfer.inference.sampling.sampler import SamplingPlan

FEW = 1000  # classes: a sampler would score as many
SMALL = 20_000, 2 * 10**9  # classes, and classes x hidden states x rows, that are not worth an estimate
SCREENED = 3, 3 * 10**7  # the fewest runs, and runs x classes x operations x rows, that are worth screening
# What screening leaves: runs for every class; and runs and solves in all for the leading ones.
EVERY_CLASS = 2.5
LEADING_RUNS = 100
LEADING_SOLVES = 24
LISTABLE = 10**24  # candidates: beyond this the classes are not even counted
AFFORDABLE = 1500.0  # estimated seconds on one core that an exact answer is worth
UNHURRIED = 100.0  # seconds of a budget from which classes are listed however long that takes
SECONDS_PER_OPERATION = 1.2e-10
SECONDS_PER_STATE = 2e-9
SECONDS_PER_CLASS = 8e-7
ESTIMATING = 0.025, 1e-6  # seconds for the parameters that were left out, and for each reading
WIDE_STATES = 1 << 16  # from which one part takes so much memory that parts take turns


class Estimate(NamedTuple):
    cost: Cost
    exhaustive_seconds: float  # on one core
    candidate_seconds: float


def count_classes(problem: Model, hurried: bool = False) -> int | None:
    """None if an exhaustive search could not walk them; or, if `hurried`, if they are slow to list."""
    may_be_slow = hurried and isinstance(problem, BooleanModel) and problem.n_candidates > SMALL[0]
    if problem.n_candidates > LISTABLE or (may_be_slow and problem.small_space is None):
        return None
    try:
        size = problem.space.size
    except TooLargeError:
        return None
    return size if size <= exhaustive.MOST_CLASSES else None


def is_hurried(request: Request) -> bool:
    return request.budget.seconds < UNHURRIED


def is_small(job: Job, hurried: bool = False) -> bool:
    """Whether scoring every class is plainly the right choice."""
    if (classes := count_classes(job.problem, hurried)) is None:
        return False
    return classes <= FEW or (classes <= SMALL[0] and _is_little_work(job))


def _is_little_work(job: Job) -> bool:
    return job.problem.space.size * compiler_of(_costed(job.problem)).breadth * len(job.data) <= SMALL[1]


def _costed(problem: Model) -> Model:
    """With stand-ins for what is left out of its dynamics. Their values do not change the cost."""
    if not isinstance(problem, BooleanModel) or problem.noise_levels:
        return problem
    return problem.with_parameters({"noise": USUAL_NOISE})


def estimate(engine: Engine, request: Request) -> Estimate:
    """Good to a factor of about three, leaving out the first compile."""
    data = request.job.data
    budget = request.sampling.seconds
    classes = count_classes(request.job.problem, is_hurried(request))
    problem = _costed(request.job.problem)
    cache = ModelCache(problem, request.threads)
    job = replace(request.job, problem=problem)
    scorer = Scorer(engine, cache, job)
    batches = _sample(cache, classes)
    # A biased expert's beliefs are not chosen yet, so take the usual number.
    is_biased = any("biased" in job.method.accounts(name) for name in scorer.names)
    runs = scorer.n_runs + is_biased * KEPT_BELIEFS * len(scorer.confidence.nodes) * len(scorer.goals)
    goals = len(scorer.goals) if scorer.experts else 0
    count = sum(compiled.count for compiled in batches)
    slowing = max(4, math.log2(problem.n_states))  # as the tables outgrow each cache
    step, sweep = (
        SECONDS_PER_OPERATION * slowing * sum(c.work(kind) for c in batches) / count
        for kind in ("step", "sweep")
    )

    def seconds_for(runs: float, solves: float) -> float:
        building = (SECONDS_PER_STATE * problem.n_states + SECONDS_PER_CLASS) * max(solves, 1)
        return (step * len(data) * runs + sweep * USUAL_SWEEPS * goals * solves + building) * len(job.timed())

    each = seconds_for(runs, 1)
    whole = math.inf
    if classes is not None:
        lanes = -(-classes // batches[0].width) * batches[0].width
        screened = seconds_for(min(runs, EVERY_CLASS + LEADING_RUNS / lanes), 1 + LEADING_SOLVES / lanes)
        whole = lanes * (screened if runs > SCREENED[0] else each)
    small = classes is not None and is_small(request.job)
    exact = (small or whole <= AFFORDABLE) if budget is None else whole <= budget + 1
    if exact:
        estimating = 0 if request.job.problem.complete else ESTIMATING[0] + ESTIMATING[1] * data.values.size
        seconds = most = whole / cache.threads + estimating
    elif budget is not None:
        seconds = most = budget
    else:
        plan = sampling_plan(engine, job)
        seconds, most = (each / min(cache.threads, CHAINS) for each in plan.seconds())

    at_once = min(classes if exact and classes else 128, cache.compiler.batch_size)
    states = sum(compiled.vectors for compiled in batches) / count * at_once
    beliefs = min(runs * states * LANE_BYTES, max(BELIEF_BYTES, states * LANE_BYTES))
    batch_bytes = beliefs + (goals * len(data.action_names) + 2) * states * LANE_BYTES
    batch_bytes += sum(compiled.dynamics.program.nbytes for compiled in batches) / count * at_once
    side_by_side = 1 if small or problem.n_states >= WIDE_STATES else cache.threads
    kept = 0 if not exact or exhaustive.streams(problem) else 64 * problem.n_candidates
    memory = BASE_BYTES + side_by_side * batch_bytes + 4 * problem.n_states * cache.threads + kept
    reason = f"{'An exhaustive' if exact else 'A sampled'} search was chosen: "
    if classes is None:
        reason += "there are too many classes of candidates to score each."
    else:
        reason += f"scoring all {classes:,} classes was estimated at {duration(whole)} on one core."
    return Estimate(Cost("exhaustive" if exact else "sample", seconds, most, memory, reason), whole, each)


def sampling_plan(engine: Engine, job: Job, seconds: float | None = None) -> "SamplingPlan":
    from fasteeinfer.engines.shared.walkers import WarmStart
    from fasteeinfer.inference.sampling.sampler import SamplingPlan

    likelihood = engine.likelihood(replace(job, believed=None), 1)
    return SamplingPlan(likelihood, WarmStart.of(job.problem, job.data), seconds or math.inf)


def _sample(cache: ModelCache, classes: int | None) -> list[CompiledBatch]:
    """A few blocks: of neighbouring classes from all over the space, or else of draws from the prior."""
    blocks = max(1, min(16, WIDE_STATES // cache.compiler.breadth))
    if classes is None:
        candidates: Candidates = cache.problem.draw_settings(blocks * WIDTH, np.random.default_rng(0))
    else:
        firsts = np.arange(1, 2 * blocks, 2) * classes // (2 * blocks)
        candidates = np.unique(np.minimum((firsts // WIDTH * WIDTH)[:, None] + np.arange(WIDTH), classes - 1))
    return [*map(cache.built, cache.batches(candidates))]


def is_worth_screening(job: Job) -> bool:
    """Whether an exhaustive search would spend most of its time on explanations that cannot matter."""
    problem = job.problem
    expert = problem.expert
    if expert is None or job.method.likelihood == "conventional":
        return False
    if job.method.likelihood != "robust" and (expert.confidence is not None or expert.confidence_by_name):
        return False
    beliefs = 0 if job.believed is None else min(len(job.believed.settings), 2 * KEPT_BELIEFS)
    runs = len(expert.goals) * (1 + beliefs) * (NODES[False][0] if expert.confidence is None else 1)
    work = problem.space.size * compiler_of(problem).step_cost * len(job.data)
    return runs >= SCREENED[0] and runs * work >= SCREENED[1]


def is_screened_whole(job: Job) -> bool:
    """Whether it is one part wherever it runs. What screening keeps depends on the classes it sees at once,
    so the parts must not depend on the place."""
    classes = job.problem.space.size
    return classes <= WIDTH**2 or (classes <= FEW and _is_little_work(job))
