"""The expert's policy: epsilon-greedy (6) and softmax (7). A logit expert is softmax over the soft Q."""

import math
from typing import Any

from .lanes import exp, from_log, from_plain, larger, smaller, splat, to_log, where
from .launch import inline, inner

EPSILON_GREEDY, SOFTMAX = range(2)
POLICIES = {"epsilon-greedy": EPSILON_GREEDY, "softmax": SOFTMAX, "logit": SOFTMAX}


@inline
def soft_larger(a: Any, b: Any, softness: float) -> Any:
    """The value of a choice between two actions. `softness` is a logit expert's 1 / eta, and otherwise 0."""
    best = larger(a, b)
    if softness == 0:
        return best
    return best + softness * to_log(1.0 + exp((smaller(a, b) - best) * (1 / softness)))


@inner
def choose(q: Any, stride: int, actions: int, policy: int, confidence: Any, tie: float, out: Any) -> Any:
    """Each action's probability, from its Q. Both are `stride` apart, and `out` may overwrite `q`.

    Returns a lower bound on the logarithms of those that are not zero.
    """
    best = splat(-math.inf)
    total = splat(0.0)
    for action in range(actions):
        best = larger(best, q[action * stride])
    if policy == EPSILON_GREEDY:
        for action in range(actions):
            total += where(best - q[action * stride] <= tie, 1.0, 0.0)
        share = confidence / total
        wander = (1 - confidence) / actions
        for action in range(actions):
            out[action * stride] = from_plain(
                out, where(best - q[action * stride] <= tie, share, 0.0) + wander
            )
        return splat(-45.0)  # 1 - q is 0 or at least 2^-53
    for action in range(actions):
        total += exp((q[action * stride] - best) * confidence)
    normaliser = to_log(total)
    least = splat(0.0)
    for action in range(actions):
        log_probability = (q[action * stride] - best) * confidence - normaliser
        least = smaller(least, log_probability)
        out[action * stride] = from_log(out, log_probability)
    return least
