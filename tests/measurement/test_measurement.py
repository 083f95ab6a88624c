"""Densities against SciPy's, and estimates against the parameters that drew the readings."""

import json

import numpy as np
import pytest
from scipy import optimize, stats

import fasteeinfer as fe
from fasteeinfer.measurement.families import build_measurement

NAMES = ("A", "B", "C")
TABLES = {
    "gaussian": {
        "baseline": {"A": 20, "B": -300, "C": 1},
        "shift": {"A": 30, "B": 90, "C": 4},
        "sd": {"A": 10, "B": 20, "C": 1},
    },
    "lognormal": {"baseline": -2, "shift": 4, "sd": 1, "zero_off": 0.3, "zero_on": 0.05},
    "bernoulli": {"false_positive": 0.1, "false_negative": 0.2},
    "poisson": {"baseline": -6, "shift": 2, "depth": 1000},
    "negative-binomial": {"baseline": -5, "shift": 2.5, "dispersion": 0.3, "depth": 1000},
}


def truth(name):
    return build_measurement({"model": name, **TABLES[name]}, NAMES)


def blank(name, **given):
    return build_measurement({"model": name, **given}, NAMES)


def as_data(name, values, depth=None, labels=None):
    problem = fe.Problem(network={"components": list(NAMES)}, observation={"model": name})
    return fe.Data.from_arrays(problem, values, depth=depth, labels=labels)


def drawn(model, rows, shares=(0.3, 0.5, 0.7), seed=0):
    rng = np.random.default_rng(seed)
    states = (rng.random((rows, 3)) < shares).astype(np.uint8)
    values, depth = model.draw(states, rng)
    values[rng.random(values.shape) < 0.05] = np.nan
    return states, as_data(model.name, values, depth)


def reference(name, v, y, depth, on):
    if name == "bernoulli":
        return stats.bernoulli.logpmf(y, 1 - v["false_negative"] if on else v["false_positive"])
    level = v["baseline"] + on * v["shift"]
    if name == "gaussian":
        return stats.norm.logpdf(y, level, v["sd"])
    if name == "lognormal":
        zero = v["zero_on" if on else "zero_off"]
        return np.where(
            y == 0, np.log(zero), np.log(1 - zero) + stats.lognorm.logpdf(y, v["sd"], scale=np.exp(level))
        )
    mean = depth[:, None] * np.exp(level)
    if name == "poisson":
        return stats.poisson.logpmf(y, mean)
    return stats.nbinom.logpmf(y, 1 / v["dispersion"], 1 / (1 + v["dispersion"] * mean))


@pytest.mark.parametrize("name", TABLES)
def test_densities_match_scipy_and_missing_cells_say_nothing(name):
    model, depth = truth(name), np.linspace(500, 3000, 200)
    values = drawn(model, 200)[1].values
    expected = np.stack([reference(name, model.values, values, depth, on) for on in (0, 1)], axis=-1)
    expected[np.isnan(values)] = 0
    np.testing.assert_allclose(
        model.log_density(as_data(name, values, depth), 20, 150), expected[20:150], atol=1e-10
    )


def stated_mean(name, v, on):
    if name == "bernoulli":
        return 1 - v["false_negative"] if on else v["false_positive"]
    level = v["baseline"] + on * v["shift"]
    if name == "lognormal":
        return (1 - v["zero_on" if on else "zero_off"]) * stats.lognorm.mean(v["sd"], scale=np.exp(level))
    return level if name == "gaussian" else TABLES[name]["depth"] * np.exp(level)


@pytest.mark.parametrize("name", TABLES)
def test_draws_have_the_stated_mean(name):
    model = truth(name)
    for on in (0, 1):
        values, _ = model.draw(np.full((40_000, 3), on, np.uint8), np.random.default_rng(1))
        error = np.abs(values.mean(axis=0) - stated_mean(name, model.values, on))
        assert (error < 4 * values.std(axis=0) / 200).all()


@pytest.mark.parametrize("name", TABLES)
def test_estimates_recover_the_parameters(name):
    model, unknown = truth(name), blank(name)
    states, data = drawn(model, 6000)
    fits = [unknown.fit(data, states.astype(float))] + [unknown.fit(data)] * (name != "bernoulli")
    for fitted in fits:
        assert fitted.complete and not fitted.flat and fitted.parameters().estimated.all()
        for key, values in model.values.items():
            if fitted is fits[0] or not key.startswith(
                "zero"
            ):  # only the states tell which level gave a zero
                np.testing.assert_allclose(fitted.values[key], values, rtol=0.1, atol=0.03)
        again = build_measurement(json.loads(json.dumps(fitted.to_table())), NAMES)
        assert again.parameters().equals(fitted.parameters())
        np.testing.assert_array_equal(again.log_density(data, 0, 50), fitted.log_density(data, 0, 50))


@pytest.mark.parametrize("name", ["poisson", "negative-binomial"])
def test_a_count_m_step_reaches_the_maximum_with_uneven_depths(name):
    rng = np.random.default_rng(2)
    depth, on = rng.uniform(200, 5000, 2000), rng.random((2000, 3)) < 0.4
    counts = rng.poisson(
        depth[:, None] * np.exp([-5, -3, -1] + on * np.array([2, 1, 3])) * rng.gamma(8, 1 / 8, on.shape)
    )
    weights = np.where(on, 0.99, 0.01)
    fitted = blank(name, shift={"A": 1.5}).fit(as_data(name, counts, depth), weights)

    def loss(point):
        v = {"baseline": point[0], "shift": 1.5, "dispersion": np.exp(point[1])}
        off, high = (reference(name, v, counts[:, :1], depth, level)[:, 0] for level in (0, 1))
        return -((1 - weights[:, 0]) * off + weights[:, 0] * high).sum()

    best = optimize.minimize(loss, [-5, -1], method="Nelder-Mead").x
    assert fitted.values["shift"][0] == 1.5
    assert fitted.values["baseline"][0] == pytest.approx(best[0], abs=2e-3)
    if name != "poisson":
        assert np.log(fitted.values["dispersion"][0]) == pytest.approx(best[1], abs=0.02)


def test_given_parameters_stay_and_on_stays_higher():
    states, data = drawn(truth("gaussian"), 300)
    fitted = blank("gaussian", sd={"B": 25}).fit(data, 1.0 - states)
    assert fitted.values["sd"][1] == 25 and (fitted.values["shift"] >= 0).all()
    assert fitted.parameters().query("not estimated").values.tolist() == [["B", "sd", 25, False]]


def test_a_rare_level_is_found_in_a_short_series():
    model = blank("gaussian", baseline=20, shift=30, sd=10)
    fits = [blank("gaussian").fit(drawn(model, 100, (0.3, 0.15, 0.07), seed)[1]) for seed in range(30)]
    assert sum(abs(fit.values["shift"][2] - 30) < 6 for fit in fits) >= 26


@pytest.mark.parametrize("level", [20, 35, 5000])
def test_noise_is_flagged_and_not_split(level):
    flagged = 0
    for seed in range(20):
        states, data = drawn(blank("gaussian", baseline=20, shift=30, sd=10), 200, seed=seed)
        data.values[:, 2] = np.random.default_rng(seed + 99).normal(level, 10, 200)
        fitted = blank("gaussian").fit(data, states.astype(float))
        if fitted.flat == ("C",):
            flagged += 1
            assert not np.diff(fitted.log_density(data, 0, 200)[:, 2]).any()
    assert flagged >= 15


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize(
    "rows",
    [
        [[1, 0, np.nan]],
        [[1, 0, np.nan]] * 9,
        [[np.nan] * 3] * 4,
        [[0, 1, 1], [1, 0, np.nan], [1, 1, np.nan]] * 5,
    ],
)
def test_degenerate_readings_give_a_usable_model(name, rows):
    data, unknown = as_data(name, np.array(rows)), blank(name)
    for on in (None, np.zeros((len(rows), 3)), np.ones((len(rows), 3))):
        fitted = build_measurement(unknown.fit(data, on).to_table(), NAMES)
        assert np.isfinite(fitted.log_density(data, 0, len(data))).all()


def test_labels_anchor_levels_that_overlap():
    states, data = drawn(blank("gaussian", baseline=0, shift=1, sd=1), 1500)
    fitted = blank("gaussian").fit(as_data("gaussian", data.values, labels=states))
    np.testing.assert_allclose(fitted.values["shift"], 1, atol=0.15)


def test_extreme_readings_give_no_warning():
    density = truth("gaussian").log_density_of(np.array([[20 + 1e4, 1e300, 1]]))
    assert density[0, 0, 0] == pytest.approx(stats.norm.logpdf(1000) - np.log(10))
    assert (density[0, 1] == -np.inf).all()


@pytest.mark.parametrize(
    ("name", "value"), [("lognormal", -1), ("bernoulli", 2), ("poisson", 0.5), ("negative-binomial", -3)]
)
def test_a_reading_outside_the_support_is_refused_by_row(name, value):
    with pytest.raises(fe.InputError, match=f"row 2 .*: C is {value}"):
        as_data(name, np.array([[1, 1, 1], [1, 1, value]]))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"model": "poison"}, "did you mean 'poisson'"),
        ({"sigma": 1}, "not recognised"),
        ({"model": "poisson", "sd": 1}, "poisson model has no such key"),
        ({"sd": 0}, "greater than 0"),
        ({"sd": {"a": 1}}, "did you mean 'A'"),
        ({"baseline": float("nan")}, "finite"),
        ({"shift": -1}, "on is always the higher"),
        ({"model": "bernoulli", "false_positive": 0.6, "false_negative": 0.6}, "on is always the higher"),
    ],
)
def test_bad_tables(table, message):
    with pytest.raises(fe.InputError, match=message):
        build_measurement(table, NAMES)


def test_an_incomplete_model_cannot_draw():
    with pytest.raises(fe.InputError, match="leaves out shift, sd"):
        blank("gaussian", baseline=1).draw(np.zeros((1, 3), np.uint8), np.random.default_rng(0))
