"""How threads share work: each claims whole units, then helps with the products of those still running.

No thread waits for work that has not been claimed, so any number of threads, or one, finishes the job.
Tasks write to separate memory, so the answer does not depend on who ran them.
"""

from fasteeinfer.kernels.diagram import run_task
from fasteeinfer.kernels.launch import inline, inner
from fasteeinfer.kernels.layout import BOARD_ROW, Desk
from fasteeinfer.kernels.memory import at, atomic_add, atomic_get, atomic_set

NEXT_UNIT, WORKING, SHARING = range(3)  # the board's first row; SHARING: some product has several tasks
UNCLAIMED, UNFINISHED, BASE, FIRST_TASK, FORWARD = range(5)  # each thread's row


@inline
def claim_unit(desk: Desk) -> int:
    return atomic_add(at(desk.board, NEXT_UNIT), 1)


@inline
def start_work(desk: Desk) -> None:
    atomic_add(at(desk.board, WORKING), 1)


@inner
def _take_tasks(desk: Desk, owner: int) -> None:
    notice = at(desk.board, (1 + owner) * BOARD_ROW)
    while atomic_get(at(notice, UNCLAIMED)) > 0:
        ticket = atomic_add(at(notice, UNCLAIMED), -1)
        if ticket > 0:
            run_task(desk, owner, notice[BASE], notice[FIRST_TASK] + ticket - 1, notice[FORWARD] != 0)
            atomic_add(at(notice, UNFINISHED), -1)


@inline
def help_others(desk: Desk, threads: int) -> None:
    atomic_add(at(desk.board, WORKING), -1)
    while desk.board[SHARING] and atomic_get(at(desk.board, WORKING)) > 0:
        for owner in range(threads):
            _take_tasks(desk, owner)


@inner
def run_plan(desk: Desk, base: int, plan: int, forward: bool) -> None:
    """A plan is its number of phases, then where each one's tasks start."""
    bounds = at(desk.program, base + plan + 1)
    notice = at(desk.board, (1 + desk.thread) * BOARD_ROW)
    phases = bounds[-1]
    for turn in range(phases):
        phase = phases - 1 - turn if forward else turn
        tasks = bounds[phase + 1] - bounds[phase]
        if tasks == 1:
            run_task(desk, desk.thread, base, bounds[phase], forward)
            continue
        notice[BASE], notice[FIRST_TASK], notice[FORWARD] = base, bounds[phase], forward
        notice[UNFINISHED] = tasks
        atomic_set(at(notice, UNCLAIMED), tasks)
        while atomic_get(at(notice, UNFINISHED)) > 0:
            _take_tasks(desk, desk.thread)
