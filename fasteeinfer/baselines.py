"""The two baselines of the paper: constrained inference (38) and supervised labelling."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fasteeinfer.api.inference import SolvedProblem, infer
from fasteeinfer.api.result import Result
from fasteeinfer.core import Data, Model, normalised_posterior
from fasteeinfer.utils import Floats, InputError, Mask

THRESHOLD = 0.45  # the paper's
LABELLED_SHARE = 0.2


class Constrained(NamedTuple):
    """Each [..., candidate]."""

    log_likelihood: Floats  # the transition term, or -inf for a candidate that is not allowed
    posterior: Floats
    allowed: Mask
    action_probability: Floats  # the geometric mean over the chosen actions


def constrain(
    transition: ArrayLike,
    expert: ArrayLike,
    choices: ArrayLike,
    threshold: float = THRESHOLD,
    log_prior: ArrayLike = 0.0,
) -> Constrained:
    """Equation (38), from the two terms [..., candidate] and the number of actions [...] in the expert term.

    As printed, (38) compares the probability of all the actions with the threshold, which rejects every model
    once the data are long. Here it is their geometric mean. If no candidate passes, none is rejected.
    """
    if not 0 <= threshold <= 1:
        raise InputError(f"the threshold is a probability, so it cannot be {threshold}")
    transition = np.asarray(transition, float)
    log_prior = np.asarray(log_prior, float)
    mean = np.exp(np.asarray(expert) / np.maximum(choices, 1)[..., None])
    allowed = (mean > threshold * (1 + 1e-9)) & (transition + log_prior > -np.inf)  # rounding breaks no tie
    allowed |= ~allowed.any(-1, keepdims=True)
    log_likelihood = np.where(allowed, transition, -np.inf)
    return Constrained(log_likelihood, normalised_posterior(log_likelihood, log_prior), allowed, mean)


def constrained(
    problem: Model | SolvedProblem, data: Data, threshold: float = THRESHOLD, **options: Any
) -> Constrained:
    """Conventional inference among the candidates under which the actions (18) are likely enough.

    `options` are those of `infer`.
    """
    measured = infer(problem, data, "conventional", **options)
    actions = infer(
        problem if isinstance(problem, SolvedProblem) else measured.problem, data, "paper", **options
    )
    choices = data.known_choices.sum()
    log_prior = measured.problem.space.log_prior()
    return constrain(measured.log_likelihood, actions.expert_term, choices, threshold, log_prior)


def reveal(
    problem: Model,
    data: Data,
    states: ArrayLike,
    share: float = LABELLED_SHARE,
    seed: int | np.random.Generator = 0,
) -> Data:
    """The data with the true state as a label in a random share of their rows.

    `states` holds each row's state as an index, or as a value for each of the data's columns.
    """
    if not 0 <= share <= 1:
        raise InputError(f"the share of labelled rows runs from 0 to 1, so it cannot be {share}")
    states = np.asarray(states)
    if states.shape not in ((len(data),), data.values.shape) or states.dtype.kind not in "biu":
        raise InputError(f"states: give whole numbers in the shape ({len(data)},) or {data.values.shape}")
    count = problem.n_states if states.ndim == 1 else problem.n_levels
    if (bad := (states < 0) | (states >= count)).any():
        raise InputError(f"{data.where(np.argwhere(bad)[0, 0])}: a state runs from 0 to {count - 1}")
    known = states if states.ndim == 2 else problem.labels_of(states)
    labels = np.full(data.values.shape, -1, np.int32) if data.labels is None else data.labels.copy()
    rows = np.random.default_rng(seed).permutation(len(data))[: math.floor(share * len(data) + 0.5)]
    labels[rows] = known[rows]
    return replace(data, labels=labels)


def supervised(problem: Model | SolvedProblem, data: Data, **options: Any) -> Result:
    """Conventional inference, told the state wherever the data have a label. `options` go to `infer`."""
    if data.labels is None:
        raise InputError(f"{data.source} has no known states: add columns of labels, or use `reveal`")
    return infer(problem, data, "conventional", **options)
