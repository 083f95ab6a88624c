"""`merge`: the one public function that serves both inferences and studies."""

from collections.abc import Iterable
from typing import Any

from fasteeinfer.api.portable import Inference
from fasteeinfer.api.result import Result
from fasteeinfer.core import Posterior
from fasteeinfer.parallel.checkpoint import Filename, merge_shards
from fasteeinfer.studies.study import Study


def merge(shards: Iterable[Filename], *, threads: int | None = None) -> Any:
    """An inference's `Result` or a study's table, from the files that its shards wrote, in any order."""
    merged = merge_shards(shards, (Inference, Study), threads)
    return Result.of(merged) if isinstance(merged, Posterior) else merged
