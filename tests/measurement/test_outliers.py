"""Bad cells must not shape the levels, and rare levels must survive."""

import numpy as np
import pytest
from scipy import integrate

import fasteeinfer as fe
from fasteeinfer.measurement.families import build_measurement

NAMES = ("A", "B", "C")
# The scales differ, so no component can borrow another's levels.
TABLES = {
    "gaussian": {"baseline": [20, 900, 1], "shift": [30, 400, 4], "sd": [8, 90, 0.7]},
    "lognormal": {"baseline": [0, 5, -3], "shift": [1, 4, 2], "sd": [0.2, 1, 0.3]},
    "poisson": {"baseline": [1.6, 5, 0], "shift": [1.4, 0.5, 3]},
    "negative-binomial": {"baseline": [3, 6, 1], "shift": [1.5, 1, 4], "dispersion": [0.03, 0.03, 0.1]},
}


def known(name, **more):
    table = {key: dict(zip(NAMES, values, strict=True)) for key, values in TABLES[name].items()}
    if name == "lognormal":
        table |= {"zero_off": 0, "zero_on": 0}
    return build_measurement({"model": name, **table, **more}, NAMES)


def drawn(name, seed, rows=100):
    rng = np.random.default_rng(seed)
    states = (rng.random((rows, 3)) < (0.3, 0.5, 0.6)).astype(np.uint8)
    return states, known(name).draw(states, rng)[0]


def fitted(name, values, on=None, **given):
    problem = fe.Problem(network={"components": list(NAMES)}, observation={"model": name, **given})
    data = fe.Data.from_arrays(problem, values)
    return problem.observation.fit(data, on), data


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("factors", [[3], [10], [1000], [10, 100], [10, 10]])
def test_spoilt_cells_leave_the_levels_alone_and_are_named(name, factors):
    for seed in range(10):
        states, values = drawn(name, seed)
        clean = fitted(name, values)[0]
        rows = np.flatnonzero(states[:, 0])[: len(factors)]
        values[rows, 0] *= factors
        for on in (None, states.astype(float)):
            model, data = fitted(name, values, on)
            np.testing.assert_allclose(model.values["shift"], clean.values["shift"], rtol=0.15)
            if min(factors) > 3:
                assert np.argwhere(model.suspect_cells(data)).tolist() == [[row, 0] for row in rows]


@pytest.mark.parametrize("count", [1, 2, 20])
def test_undeclared_missing_codes_say_nothing(count):
    _, values = drawn("gaussian", 0)
    values[:count, 0] = -999
    model, data = fitted("gaussian", values)
    assert model.values["shift"][0] == pytest.approx(30, abs=4)
    assert abs(np.diff(model.log_density(data, 0, 1)[0, 0])) < 0.2
    assert model.suspect_cells(data).sum() == count


@pytest.mark.parametrize(("rows", "count"), [(100, 2), (100, 3), (100, 6), (20_000, 4)])
@pytest.mark.parametrize("name", ["gaussian", "negative-binomial"])
def test_a_rare_level_is_kept(name, rows, count):
    kept = 0
    for seed in range(10):
        states, _ = drawn(name, seed, rows)
        states[:, 2] = np.arange(rows) // count == 7
        truth = known(name, shift={"A": 30, "B": 400, "C": 10}) if name == "gaussian" else known(name)
        model, data = fitted(name, truth.draw(states, np.random.default_rng(seed))[0])
        on = np.diff(model.log_density(data, 0, rows))[:, 2, 0] > 2
        kept += (on == states[:, 2]).all()
    assert kept >= 9


def test_one_reading_shows_a_level_that_other_components_share():
    rng = np.random.default_rng(0)
    states = rng.random((60, 3)) < (0.5, 0.5, 0)
    states[9, 2] = True
    model, data = fitted("gaussian", rng.normal(20 + 30 * states, 2))
    assert not model.flat and not model.suspect_cells(data).any()
    assert np.diff(model.log_density(data, 9, 10))[0, 2, 0] > 5


def test_a_noisy_high_level_still_reads_as_on():
    rng = np.random.default_rng(0)
    states = rng.random((200, 3)) < 0.1
    model, data = fitted("gaussian", states * rng.normal(50, 8, states.shape))
    assert (np.diff(model.log_density(data, 0, 200))[..., 0][states] > 2).mean() > 0.97


@pytest.mark.parametrize("name", TABLES)
def test_contaminated_densities_sum_to_one(name):
    model = known(name, contamination=0.2)
    grid = {"gaussian": np.linspace(-3000, 3000, 20_001), "lognormal": np.geomspace(1e-30, 1e30, 50_001)}
    y = grid.get(name, np.arange(100_000.0))
    density = np.exp(model.log_density_of(y[:, None].repeat(3, 1))[:, 0])
    total = integrate.trapezoid(density, y, axis=0) if name in grid else density.sum(axis=0)
    np.testing.assert_allclose(total, 1, atol=1e-3)


def test_only_components_with_something_left_out_are_contaminated():
    _, values = drawn("gaussian", 0)
    values[0] = 5000
    model, data = fitted("gaussian", values, baseline={"A": 20}, shift={"A": 30}, sd={"A": 8})
    assert model.to_table()["contamination"] == {"A": 0, "B": 0.005, "C": 0.005}
    plain = known("gaussian")
    assert "contamination" not in plain.to_table()
    np.testing.assert_array_equal(model.log_density(data, 0, 9)[:, 0], plain.log_density(data, 0, 9)[:, 0])
    assert fitted("gaussian", values, contamination=0)[0].values["shift"][0] > 4000
