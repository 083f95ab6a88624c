"""How threads share work: each claims whole units, then helps with the products of those still running.

No thread waits for work that has not been claimed, so any number of threads, or one, finishes the job.
Tasks write to separate memory, so the answer does not depend on who ran them.
"""

from .diagram import run_task
from .folded import run_folded_task
from .lanes import at, atomic_add, atomic_get, atomic_set
from .launch import inline, inner
from .layout import BOARD_ROW, Workspace, is_folded

# The board's first row. SHARING: some product has several tasks.
NEXT_UNIT, WORKING, FINISHED, SHARING = range(4)
UNCLAIMED, UNFINISHED, BASE, FIRST_TASK, FORWARD = range(5)  # each thread's row


@inline
def claim_unit(workspace: Workspace) -> int:
    return atomic_add(at(workspace.board, NEXT_UNIT), 1)


@inline
def start_work(workspace: Workspace) -> None:
    atomic_add(at(workspace.board, WORKING), 1)


@inline
def _run(workspace: Workspace, owner: int, base: int, task: int, forward: bool) -> None:
    if is_folded(workspace):
        run_folded_task(workspace, owner, base, task, forward)
    else:
        run_task(workspace, owner, base, task, forward)


@inner
def _take_tasks(workspace: Workspace, owner: int) -> None:
    notice = at(workspace.board, (1 + owner) * BOARD_ROW)
    while atomic_get(at(notice, UNCLAIMED)) > 0:
        ticket = atomic_add(at(notice, UNCLAIMED), -1)
        if ticket > 0:
            _run(workspace, owner, notice[BASE], notice[FIRST_TASK] + ticket - 1, notice[FORWARD] != 0)
            atomic_add(at(notice, UNFINISHED), -1)


@inline
def help_others(workspace: Workspace, threads: int) -> None:
    atomic_add(at(workspace.board, WORKING), -1)
    while workspace.board[SHARING] and atomic_get(at(workspace.board, WORKING)) > 0:
        for owner in range(threads):
            _take_tasks(workspace, owner)
    if atomic_add(at(workspace.board, FINISHED), 1) == threads - 1:  # the last resets the board
        workspace.board[NEXT_UNIT] = workspace.board[FINISHED] = 0


@inner
def run_plan(workspace: Workspace, base: int, plan: int, forward: bool) -> None:
    """A plan is its number of phases, then where each one's tasks start."""
    bounds = at(workspace.program, base + plan + 1)
    notice = at(workspace.board, (1 + workspace.thread) * BOARD_ROW)
    phases = bounds[-1]
    for turn in range(phases):
        phase = phases - 1 - turn if forward else turn
        tasks = bounds[phase + 1] - bounds[phase]
        if tasks == 1:
            _run(workspace, workspace.thread, base, bounds[phase], forward)
            continue
        notice[BASE] = base
        notice[FIRST_TASK] = bounds[phase]
        notice[FORWARD] = forward
        notice[UNFINISHED] = tasks
        atomic_set(at(notice, UNCLAIMED), tasks)
        while atomic_get(at(notice, UNFINISHED)) > 0:
            _take_tasks(workspace, workspace.thread)
