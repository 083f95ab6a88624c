"""A study as work in parts: a few of its runs each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from fasteeinfer.api.solved import SolvedProblem
from fasteeinfer.core.model import Model
from fasteeinfer.core.protocols import Work
from fasteeinfer.parallel.checkpoint import OPEN_TIMINGS, Checkpoint, Filename, Portable, Shard, essence
from fasteeinfer.parallel.driver import Execution, carry_out
from fasteeinfer.studies.plan import StudyPlan
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.progress import Tick, silent
from fasteeinfer.utils.records import as_tables

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Outcomes:
    part: int
    outcomes: Floats  # [analysis, metric, run, stage]
    progress: float = 1.0


class StudyWork(Work[Outcomes, "pd.DataFrame"], Portable):
    kind, label, state_type = "study", "Running the study", Outcomes

    def __init__(self, plan: StudyPlan) -> None:
        self.work, self.plan, self.parts, self.wide = self, plan, plan.parts, plan.wide

    def advance(self, part: int, state: Outcomes | None, threads: int, tick: Tick = silent) -> Outcomes:
        return Outcomes(**self.plan.run(part, threads, tick))

    def conclude(self, states: Sequence[Outcomes], threads: int) -> "pd.DataFrame":
        return self.plan.conclude([as_tables(state) for state in states])

    def inputs(self) -> dict[str, Any]:
        packed = self.plan.to_dict()
        problem, seed = essence(packed.pop("problem")["tables"]), packed.pop("seed")
        inputs = {"problems": problem, "seeds": seed, "runs": packed.pop("runs"), "settings": packed}
        return inputs | {OPEN_TIMINGS: len(self.plan.problem.open_timings)}

    def to_dict(self) -> dict[str, Any]:
        return self.plan.to_dict()

    @classmethod
    def from_dict(cls, packed: dict[str, Any]) -> Self:
        return cls(StudyPlan.from_dict(packed))


def run_study(plan: StudyPlan, execution: Execution) -> Any:
    work = StudyWork(plan)
    return carry_out(StudyWork, lambda: work, work.inputs, execution)


def study_shard(
    problem: Model | SolvedProblem,
    shard: str | tuple[int, int],
    *,
    threads: int | None = None,
    client: Any = None,
    checkpoint: Filename | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Checkpoint:
    """Shard "I/N" of `study`'s runs, with I from 0. `save` each one, and `merge` the files."""
    execution = Execution(threads, client, checkpoint, Shard.of(shard), progress)
    finished: Checkpoint = run_study(StudyPlan.of(problem, **settings), execution)
    return finished
