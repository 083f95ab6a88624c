"""Dynamics as an operator, Boolean or tabular. Vectors go in and come out through `workspace.shared`."""

from typing import Any

from .folded import OUTCOME, folded_outcome, merge_folded, spread_folded, sum_of_lanes
from .lanes import WIDTH, at, doubles_of, from_plain, lanes_in, load_lanes, splat, stored, where, zero
from .launch import inline, inner
from .layout import WIDE, Workspace, is_folded
from .team import run_plan

# The product with a tabular model's transition matrices (13), stored as sparse rows of lanes.
# INTERLEAVED entries hold eight candidates' probabilities of one transition. WIDE entries hold eight
# neighbouring columns of one candidate, whose matrix alone fills the cache; its lanes all agree.


@inline
def push_rows(workspace: Workspace, block: Any, action: int) -> None:
    """From the points to the states."""
    program = at(workspace.program, block.base)
    entries = at(workspace.entries, block.first_entry)
    starts = at(program, block.step_plan + action * block.states)
    columns = at(program, block.sweep_plan)
    masses = at(workspace.shared, block.points_at)
    target = workspace.private if workspace.kind == WIDE else workspace.shared
    for column in range(block.states):
        target[column] = zero(target)
    for point in range(block.points):
        mass = masses[point]
        for entry in range(starts[point], starts[point + 1]):
            target[columns[entry]] += entries[entry] * mass
    for state in range(block.states if workspace.kind == WIDE else 0):
        workspace.shared[state] = stored(target, doubles_of(target)[state])


@inner
def pull_rows(workspace: Workspace, block: Any, first_action: int, actions: int) -> None:
    """From the states to the points, for one action after another."""
    program = at(workspace.program, block.base)
    entries = at(workspace.entries, block.first_entry)
    starts = at(program, block.step_plan + first_action * block.states)
    columns = at(program, block.sweep_plan)
    source = workspace.private if workspace.kind == WIDE else workspace.shared
    if workspace.kind == WIDE:
        source[block.states // WIDTH] = zero(source)
        for state in range(block.states):
            doubles_of(source)[state] = doubles_of(workspace.shared)[WIDTH * state]
    for row in range(actions * block.states):
        total = zero(source)
        for entry in range(starts[row], starts[row + 1]):
            total += entries[entry] * source[columns[entry]]
        workspace.shared[block.points_at + row] = sum_of_lanes(total) if workspace.kind == WIDE else total


# Either kind of model.


@inline
def read(table: Any, index: int, by_lane: bool) -> Any:
    """An entry of a table that has a value for each lane, or one for all."""
    return load_lanes(table, index) if by_lane else splat(table[index])


@inline
def merge(workspace: Workspace, block: Any, mass: Any) -> None:
    """Add up each state's mass at its point."""
    if is_folded(workspace):
        merge_folded(workspace, block, mass)
        return
    points = at(workspace.shared, block.points_at)
    links = at(workspace.program, block.base + block.links)
    for point in range(block.points):
        points[point] = zero(points)
    for link in range(0, 3 * block.link_count, 3):
        points[links[link + 1]] += where(lanes_in(links[link + 2]), mass[links[link]], zero(points))


@inner
def spread(workspace: Workspace, block: Any, at_points: Any, at_states: Any) -> None:
    """Give each state the value of its point: the transpose of `merge`."""
    if is_folded(workspace):
        spread_folded(workspace, block, at_points, at_states)
        return
    links = at(workspace.program, block.base + block.links)
    previous = -1
    value = zero(at_points)
    for link in range(0, 3 * block.link_count, 3):
        lanes = lanes_in(links[link + 2] if links[link] == previous else 255)
        previous = links[link]
        value = where(lanes, at_points[links[link + 1]], value)
        at_states[previous] = value


@inline
def restart(workspace: Workspace, block: Any, belief: Any, mass: float) -> None:
    """The initial distribution is one more move, from any state."""
    for state in range(block.states):
        belief[state] = zero(belief)
    belief[0] = from_plain(belief, mass / WIDTH if is_folded(workspace) else mass)


@inline
def move_of(workspace: Workspace, moves: Any, design: int, action: int) -> Any:
    return at(
        moves, (design * (workspace.actions + 1) + action) * 4 * workspace.components * workspace.noises
    )


@inline
def _weigh_components(workspace: Workspace, move: Any, evidence: Any) -> None:
    """A step's 2 x 2 matrices: P(next value | point's value) times the update vector's factor (14)."""
    like = workspace.weights
    for noise in range(workspace.noises):
        matrices = at(move, 4 * workspace.components * noise)
        for component in range(workspace.components):
            for cell in range(4):
                update = stored(like, evidence[2 * component + (cell & 1)])
                like[8 * component + 4 * noise + cell] = stored(like, matrices[4 * component + cell]) * update


@inner
def _early_updates(workspace: Workspace, block: Any, forward: bool) -> None:
    """All of a step's updates but the last, from points to points."""
    weights = workspace.weights
    points = at(workspace.shared, block.points_at)
    for noise in range(workspace.noises):
        stays = from_plain(weights, noise * workspace.inertia)
        follows = from_plain(weights, 1 - noise * workspace.inertia)
        for component in range(workspace.components):
            matrix = at(weights, 8 * component + 4 * noise)
            matrix[0], matrix[1], matrix[2], matrix[3] = follows, stays, stays, follows
    for _ in range(workspace.substeps - 1):
        if not forward:
            spread(workspace, block, points, workspace.shared)
        run_plan(workspace, block.base, block.step_plan, forward)
        if forward:
            merge(workspace, block, workspace.shared)


@inline
def _weigh_states(workspace: Workspace, block: Any, evidence: Any, by_lane: bool) -> None:
    for state in range(block.states):
        workspace.shared[state] *= stored(workspace.shared, read(evidence, state, by_lane))


@inline
def advance(workspace: Workspace, block: Any, action: int, move: Any, evidence: Any, by_lane: bool) -> None:
    """Points to states: the prediction (15), times the update vector (14)."""
    if workspace.components:
        if workspace.substeps > 1:
            _early_updates(workspace, block, True)
        _weigh_components(workspace, move, evidence)
        run_plan(workspace, block.base, block.step_plan, True)
    else:
        push_rows(workspace, block, action)
        _weigh_states(workspace, block, evidence, by_lane)


@inline
def backward(workspace: Workspace, block: Any, action: int, move: Any, evidence: Any, by_lane: bool) -> None:
    """States to points: the transpose of `advance`."""
    if workspace.components:
        _weigh_components(workspace, move, evidence)
        run_plan(workspace, block.base, block.step_plan, False)
        if workspace.substeps > 1:
            _early_updates(workspace, block, False)
    else:
        _weigh_states(workspace, block, evidence, by_lane)
        pull_rows(workspace, block, action, 1)


@inline
def has_other_timing(workspace: Workspace) -> bool:
    """Whether a step is anything but equation (35)'s single update of every component."""
    return workspace.noises > 1 or workspace.substeps > 1


@inner
def action_values(
    workspace: Workspace, block: Any, moves: Any, rewards: Any, discount: float, values: Any
) -> None:
    """Under another timing, Q itself for every point and action, where `expect` would leave the next value.

    The actions share no product here. With inertia `rewards` are the next states' own; otherwise they are
    expected from the points of a step's last update.
    """
    outcomes = at(workspace.program, block.base + block.outcomes)
    points = at(workspace.shared, block.points_at)
    is_inert = workspace.noises > 1
    for action in range(workspace.actions):
        for state in range(block.states):
            reward = rewards[(block.first_state + state) * workspace.actions + action] if is_inert else 0.0
            workspace.shared[state] = values[state] * discount + reward
        move = move_of(workspace, moves, 0, action)
        for noise in range(workspace.noises):
            for cell in range(4 * workspace.components):
                weight = splat(move[4 * workspace.components * noise + cell])
                workspace.weights[8 * (cell >> 2) + 4 * noise + (cell & 3)] = weight
        run_plan(workspace, block.base, block.step_plan, False)
        for point in range(0 if is_inert else block.points):
            points[point] += rewards[(block.first_point + point) * workspace.actions + action]
        _early_updates(workspace, block, False)
        for point in range(block.points):
            workspace.shared[outcomes[point * workspace.actions + action]] = points[point]


@inline
def expect(workspace: Workspace, block: Any) -> None:
    """The expected next value after every point and action. A network's noise is already in `weights`."""
    if workspace.components:
        run_plan(workspace, block.base, block.sweep_plan, False)
    else:
        pull_rows(workspace, block, 0, workspace.actions)


@inline
def outcome(workspace: Workspace, outcomes: Any, point: int, action: int) -> Any:
    """What `expect` or `action_values` left for this pair. `outcomes` is the block's table."""
    if is_folded(workspace):
        return folded_outcome(workspace, at(outcomes, OUTCOME * action), point)
    return workspace.shared[outcomes[point * workspace.actions + action]]
