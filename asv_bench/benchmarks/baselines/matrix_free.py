"""A specialist's JAX: the noise is a Kronecker product, so no transition matrix is ever built."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)

GROUP = 4  # components whose noise is one small matrix product, which XLA runs faster than butterflies
STATES_AT_ONCE = 1 << 15  # small candidates are batched, up to what stays in the cache
ACCURACY = 1e-4  # of a tie's width: value iteration stops when a sweep changes no difference by more


def add_noise(factors, vector):
    """Each product handles the leading components and moves them to the back. The noise is symmetric."""
    for factor in factors:
        vector = jnp.einsum("ir,ij->rj", vector.reshape(len(factor), -1), factor).reshape(-1)
    return vector


def expert_policy(task, landings):
    """[action, state], from where each action takes each state before the noise."""

    def action_values(values):
        ahead = add_noise(task["factors"], task["reward"] + task["discount"] * values)
        return ahead[landings] - task["costs"][:, None]

    def improve(state):
        better = action_values(state["values"]).max(axis=0)
        change = better - state["values"]
        return {"values": better, "span": change.max() - change.min()}

    start = {"values": jnp.zeros_like(task["reward"]), "span": jnp.inf}
    solved = jax.lax.while_loop(lambda state: state["span"] > ACCURACY * task["tie"], improve, start)
    q = action_values(solved["values"])
    best = q.max(axis=0) - q <= task["tie"]
    return task["confidence"] * best / best.sum(axis=0) + (1 - task["confidence"]) / len(q)


def score(task, successors):
    landings = successors ^ task["flips"][:, None]
    policy, states = expert_policy(task, landings), len(successors)

    def update(belief, step):
        action, evidence = step
        moved = jax.ops.segment_sum(belief * policy[action], landings[action], states)
        joint = add_noise(task["factors"], moved) * evidence
        total = joint.sum()
        return joint / total, total

    _, totals = jax.lax.scan(update, jnp.full(states, 1 / states), (task["actions"], task["evidence"]))
    return jnp.log(totals).sum()


@jax.jit
def score_all(task, successors):
    count, states = successors.shape
    batch = int(np.clip(STATES_AT_ONCE // states, 1, count))
    return jax.lax.map(partial(score, task), successors, batch_size=batch)


def outer(densities):
    """[step, state] from [step, component, off or on], by halves."""
    steps, components, _ = densities.shape
    if components == 1:
        return densities[:, 0]
    high, low = map(outer, np.array_split(densities, 2, axis=1))
    return (high[:, :, None] * low[:, None, :]).reshape(steps, -1)


def log_likelihood(model, candidates):
    logs = model.log_densities()
    scales = logs.max(axis=2)
    shared = ("reward", "discount", "costs", "flips", "tie", "confidence", "actions")
    task = {name: getattr(model, name) for name in shared}
    task["evidence"] = outer(np.exp(logs - scales[..., None]))
    task["factors"] = [model.noise_matrix(min(GROUP, left)) for left in range(model.size, 0, -GROUP)]
    return np.asarray(score_all(task, model.successors(candidates))) + scales.sum()
