"""What a user would assemble from libraries: NumPy's matrices, QuantEcon's solver and dynamax's filter."""

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import hmm_filter
from quantecon.markov import DiscreteDP

jax.config.update("jax_enable_x64", True)


def expert_policy(model, transitions):
    """[state, action], from transitions as [state, action, next state]."""
    rewards = transitions @ model.reward - model.costs
    values = DiscreteDP(rewards, transitions, model.discount).solve("policy_iteration").v
    q = rewards + model.discount * (transitions @ values)
    best = q.max(axis=1, keepdims=True) - q <= model.tie
    return model.confidence * best / best.sum(axis=1, keepdims=True) + (1 - model.confidence) / q.shape[1]


@jax.jit
def score(transitions, policy, actions, log_readings):
    """An action is one more reading of the state that it was chosen in."""
    evidence = log_readings.at[:-1].add(jnp.log(policy.T)[actions])
    uniform = jnp.full(len(policy), 1 / len(policy))
    by_action = transitions.swapaxes(0, 1)
    return hmm_filter(uniform, None, evidence, lambda step: by_action[actions[step]]).marginal_loglik


def log_likelihood(model, candidates):
    noise, logs = model.noise_matrix(model.size), model.log_densities()
    on = np.array(np.unravel_index(np.arange(len(noise)), [2] * model.size), float)
    log_readings = logs[..., 0] @ (1 - on) + logs[..., 1] @ on
    log_readings = jnp.asarray(np.pad(log_readings, [(1, 0), (0, 0)]))  # the first state is not measured
    scores = []
    for successors in model.successors(candidates):
        transitions = noise[successors[:, None] ^ model.flips]
        scores.append(score(transitions, expert_policy(model, transitions), model.actions, log_readings))
    return np.array(scores)
