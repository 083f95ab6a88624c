"""Before any data: `simulate` and `identifiability`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fasteeinfer.core import Candidate, Model, looking_ahead
from fasteeinfer.simulation.simulator import Account, Design, Simulator
from fasteeinfer.utils import InputError, generator, meter, whole_number

from .data import Data
from .inference import SolvedProblem, unwrapped

if TYPE_CHECKING:
    from fasteeinfer.explain.identifiability import Identifiability


def simulate(
    problem: Model | SolvedProblem,
    steps: int = 100,
    trajectories: int = 1,
    seed: int = 0,
    *,
    candidate: Candidate = None,
    account: Account | Mapping[str, Account] | None = None,
    belief: Candidate = None,
    protocol: str | Sequence[str | int] | None = None,
    goal: int | None = None,
    confidence: float | None = None,
    conditions: str | Sequence[str | None] | None = None,
    experimenters: str | Sequence[str] | None = None,
    replicates: int = 1,
    return_states: bool = False,
    threads: int | None = None,
    progress: bool | None = None,
) -> Data | Any:  # a pair only with `return_states`, which callers should not have to rule out
    """`Data` drawn from one candidate. As in the paper, the first row has no reading and the last no action.

    Whatever is left open about an experimenter is drawn once for each, and `Data.notes` says how it fell.
    That includes a horizon, where the network is too large for the optimal expert.

    Args:
        problem: from `load_problem`, a `TabularProblem` or a `Solution`.
        steps: actions in each trajectory.
        candidate: the truth: an index, or the unknowns' values in order or by name. By default the file's.
        account: who chooses the actions: "expert" (the default; a coin if the problem has none), "observer",
            "biased", "protocol", or a function from a `History` to an action. May be given by experimenter.
        belief: the candidate that a biased expert plans with. By default it is drawn from the prior.
        protocol: a list of actions to repeat, or the kind to draw: "coin", "periodic", "one-off", "block",
            "habit" or "reaction". By default, any of those kinds.
        goal: an index into `problem.expert.goals`. By default it is drawn from their prior.
        confidence: in place of the problem's. If neither is given, it is drawn from its prior.
        conditions: names from `[conditions]`, or None. They change after each round of the experimenters.
        experimenters: names, who take the trajectories in turn.
        replicates: readings of each time, for a graded network.
        return_states: return a pair: the data, and the hidden states as [row, component] for a Boolean
            network or [row] for a general model.
    """
    model, engine = unwrapped(problem)
    design = Design(
        steps,
        trajectories,
        account,
        belief,
        protocol,
        goal,
        confidence,
        conditions,
        experimenters,
        replicates,
    )
    seed = whole_number(seed, 0, "seed")
    model, truth = model.specify(candidate)
    if model.expert is not None:
        try:
            engine.planner(model, threads)
        except InputError:
            model = looking_ahead(model)
    with meter("Solving", progress) as tick:
        simulator = Simulator(model, design, lambda: engine.planner(model, threads, tick))
        drawn, states = simulator.draw(truth, generator(seed), seed)
    data = Data.of(drawn)
    return (data, states) if return_states else data


def identifiability(
    problem: Model | SolvedProblem, *, threads: int | None = None, seed: int = 0, progress: bool | None = None
) -> "Identifiability":
    """Which candidates have identical dynamics, and how often each unknown changes the expert's policy.

    On a problem too large to list, settings are drawn from the prior with this seed.
    """
    from fasteeinfer.explain.identifiability import assess

    model, engine = unwrapped(problem)
    with meter("Solving", progress) as tick:
        return assess(model, engine, threads, seed, tick)
