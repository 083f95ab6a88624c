"""A reading that is only known to be below a limit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fasteeinfer as fe

MODELS = {
    "gaussian": ({"sd": 2}, lambda mean: stats.norm(mean, 2).cdf(4)),
    "lognormal": (
        {"sd": 2, "zero_off": 0.1, "zero_on": 0.1},
        lambda mean: 0.1 + 0.9 * stats.lognorm(2, scale=np.exp(mean)).cdf(4),
    ),
    "poisson": ({}, lambda mean: stats.poisson(np.exp(mean)).cdf(3)),
    "negative-binomial": ({"dispersion": 0.5}, lambda mean: stats.nbinom(2, 2 / (2 + np.exp(mean))).cdf(3)),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_has_the_probability_of_lying_below(name):
    values, chance = MODELS[name]
    problem = fe.Problem(
        network={"components": ["A"], "noise": 0.1, "rules": {"A": ["A", "!A"]}, "inertia": 0, "substeps": 1},
        observation={"model": name, "baseline": 1, "shift": 1.5} | values,
    )
    data = fe.read_data(pd.DataFrame({"A": ["<4", "<4"]}), problem)
    each = np.array([chance(1), chance(2.5)])
    np.testing.assert_allclose(problem.observation.log_density(data, 0, 1)[0, 0], np.log(each))
    stays = np.array([[0.9, 0.1], [0.1, 0.9]])
    likelihoods = np.array([each @ stays @ each, each @ stays[::-1] @ each])
    np.testing.assert_allclose(fe.infer(problem, data).posterior, likelihoods / likelihoods.sum())


def test_the_levels_are_fitted_as_if_nothing_had_been_cut_off():
    rng = np.random.default_rng(0)
    readings = rng.normal(4.0 * (rng.random((1000, 1)) < 0.5), 1)
    problem = fe.Problem(network={"components": ["A"]})
    data = replace(fe.Data.from_arrays(problem, readings.clip(0.5)), below=readings < 0.5)
    fitted = problem.observation.fit(data).values
    found = [fitted[name][0] for name in ("baseline", "shift", "sd")]
    np.testing.assert_allclose(found, [0, 4, 1], atol=0.2)
