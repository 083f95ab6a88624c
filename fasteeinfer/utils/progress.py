"""Progress on standard error, shown only once work has proved to be slow."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

Tick = Callable[[float], None]  # takes the share of the work that is done, from 0 to 1
PATIENCE = 1.5  # seconds before a bar appears
LOG_INTERVAL = 10.0  # seconds between lines, where standard error is a file


def silent(_: float) -> None:
    pass


def part_of(tick: Tick, index: float, count: float) -> Tick:
    """The ticks of one of `count` equal parts."""
    return tick if tick is silent else lambda done: tick((index + done) / count)


@contextmanager
def meter(label: str, show: bool | None = None) -> Iterator[Tick]:
    """A bar on a terminal, and occasional lines in a log. By default, only on a terminal."""
    terminal = sys.stderr and sys.stderr.isatty()
    if not (terminal if show is None else show):
        yield silent
        return
    due = time.monotonic() + PATIENCE
    bar: Any = None

    def tick(done: float) -> None:
        nonlocal due, bar
        if time.monotonic() < due:
            return
        if not terminal:
            print(f"{label}: {done:.0%}", file=sys.stderr, flush=True)
            due = time.monotonic() + LOG_INTERVAL
            return
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress

            bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
            bar.add_task(label, total=1)
        bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        yield tick
