"""A network whose rules change from row to row, as they do behind inputs whose values are known.

Each *variant* of the rules gets its own diagrams, over one set of states, so a belief passes between them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fasteeinfer._diagrams as _diagrams
from fasteeinfer.core.conditions import Holds
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.exact.boolean_batch import BooleanBatch
from fasteeinfer.engines.exact.boolean_compiler import BooleanCompiler
from fasteeinfer.engines.exact.series import Series
from fasteeinfer.kernels.layout import Dynamics
from fasteeinfer.kernels.vector_math import WIDTH
from fasteeinfer.models.boolean.model import BooleanModel


@dataclass(eq=False)
class SwitchedBatch(BooleanBatch):
    variants: list[BooleanBatch]

    def stretches(self, series: Series, usual: Dynamics) -> Iterator[tuple[int, Dynamics]]:
        used = self.problem.variant_after.take(series.rows - 1, mode="wrap")  # any will do for a first row
        dynamics = [variant.dynamics._replace(entries=usual.entries) for variant in self.variants]
        for last in np.flatnonzero(np.diff(used, append=-1)).tolist():
            yield last + 1, dynamics[used[last]]

    @cached_property
    def _sizes(self) -> tuple[dict[str, int], dict[str, int]]:
        largest, totals = zip(*(variant._sizes for variant in self.variants), strict=True)
        return {name: max(each[name] for each in largest) for name in largest[0]}, totals[0]


class SwitchedCompiler(BooleanCompiler):
    """It scores candidates by their settings, with the actions taken as given."""

    def __init__(self, problem: BooleanModel) -> None:
        super().__init__(problem)
        self._variants = [BooleanCompiler(variant) for variant in problem.variants]
        self.batch_size = max(1, self.batch_size // len(self._variants) // WIDTH) * WIDTH
        for compiler in self._variants:
            compiler.folds = self.folds

    def models(self, settings: Settings) -> Iterator[tuple[NDArray[np.intp], Any]]:
        for groups in zip(*(compiler.models(settings) for compiler in self._variants), strict=True):
            yield groups[0][0], [networks for _, networks in groups]

    def build(
        self,
        models: Any,
        holds: Holds,
        threads: int,
        apart: NDArray[np.int32] | None = None,
        index: bool = False,
    ) -> BooleanBatch:
        pairs, labels = (
            list(zip(self._variants, models, strict=True)),
            np.zeros(self.problem.n_states, np.int32),
        )
        for compiler, networks in pairs:
            lumps = compiler.build(networks, holds, threads, index=True).state_of
            for state_of in () if lumps is None else lumps:
                _diagrams.split_labels(labels, state_of, np.arange(state_of.max() + 1, dtype=np.int32))
        built = [compiler.build(networks, holds, threads, labels) for compiler, networks in pairs]
        own = {field.name: getattr(built[0], field.name) for field in fields(BooleanBatch)}
        own["problem"] = self.problem
        return SwitchedBatch(variants=built, **own)
