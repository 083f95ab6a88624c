"""General HMMs against hmmlearn, QuantEcon, sums over every path, and the Boolean engine."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, sparse, stats
from scipy.special import logsumexp

import fasteeinfer as fe
from fasteeinfer.engines.exact import filtering
from fasteeinfer.models.tabular.examples import benchmark
from fasteeinfer.tabular import Categorical, Gaussian, LogLikelihood
from fasteeinfer.tabular.examples import illustrative_data
from fasteeinfer.tabular.objective import objective

LIKELIHOODS = ("conventional", "paper", "exact", "robust")
SIZES = [(1, 2), (4, 11), (13, 1), (37, 1), (64, 9), (131, 3)]  # states and candidates: each layout, ragged


def distributions(rng, *shape, density=1.0):
    rows = rng.random(shape) * (rng.random(shape) < density)
    rows[..., 0] += 0.01
    return rows / rows.sum(-1, keepdims=True)


def as_sparse(transitions):
    return [[sparse.csr_matrix(matrix) for matrix in candidate] for candidate in transitions]


def scores(problem, data, likelihood=None):
    return fe.infer(problem, data, likelihood, threads=1).log_likelihood


def agree(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-9)


def test_the_illustrative_example_gives_zero_and_minus_infinity():
    for likelihood in ("paper", "exact"):
        result = fe.infer(fe.load_problem("illustrative"), illustrative_data(), likelihood)
        assert result.log_likelihood.tolist() == [0, -np.inf]
        assert result.transition_term.tolist() == [0, 0]
        assert result.map_models["theta"].tolist() == [1]


def test_the_benchmark_has_the_stated_policy_and_truth():
    problem = fe.load_problem("benchmark")
    assert problem.n_candidates == 343
    assert fe.solve(problem).best_actions()[:3].tolist() == [[1, 0, 1], [1, 0, 0], [1, 0, 0]]
    truth = np.ravel(list(problem.values_of(problem.truth).values()))
    agree(truth, [1 / 2, 0, 1 / 2, 1 / 3, 1 / 3, 1 / 3, 0, 1 / 2, 1 / 2])
    agree(problem.transition_matrix("a3")[0], [0, 0, 0.5, 0.5])


@pytest.mark.parametrize(("n", "count"), SIZES)
@pytest.mark.parametrize("form", ["dense", "mostly zero", "sparse"])
def test_the_filter_agrees_with_hmmlearn(n, count, form):
    hmm, rng = pytest.importorskip("hmmlearn.hmm"), np.random.default_rng(n)
    transitions = distributions(rng, count, 1, n, n, density=1 if form == "dense" else 0.05)
    emissions, initial = distributions(rng, count, n, 5), distributions(rng, count, n)
    problem = fe.TabularProblem(
        as_sparse(transitions) if form == "sparse" else transitions, emissions, initial
    )
    series = [rng.integers(5, size=(length, 1)) for length in (150, 1, 20)]
    model, expected = hmm.CategoricalHMM(n, n_features=5), []
    for [model.transmat_], model.emissionprob_, model.startprob_ in zip(
        transitions, emissions, initial, strict=True
    ):
        expected.append(sum(map(model.score, series)))
    result = fe.infer(problem, fe.Data.from_arrays(problem, series), threads=1)
    agree(result.log_likelihood, expected)
    agree(result.course([count - 1, 0]).log_likelihood[-1], [expected[-1], expected[0]])


@pytest.mark.parametrize(("n", "count"), SIZES)
def test_gaussian_and_supplied_emissions_agree_with_hmmlearn(n, count):
    hmm, rng = pytest.importorskip("hmmlearn.hmm"), np.random.default_rng(n)
    transitions, mean, values = distributions(rng, n, n), rng.normal(size=(n, 2)), rng.normal(size=(30, 2))
    sds = np.linspace(0.5, 2, count)
    model = hmm.GaussianHMM(n)
    model.transmat_, model.startprob_, model.means_, expected = transitions, np.full(n, 1 / n), mean, []
    for sd in sds:
        model.covars_ = np.full((n, 2), sd**2)
        expected.append(model.score(values))
    supplied = LogLikelihood(lambda y, sd: stats.norm.logpdf(y[:, None], mean, sd).sum(2), ["u", "v"])
    for emissions in (Gaussian(mean, lambda sd: sd), supplied):
        problem = fe.TabularProblem(transitions, emissions, theta=sds)
        agree(scores(problem, fe.Data.from_arrays(problem, values)), expected)


@pytest.mark.parametrize(("n", "count"), SIZES)
@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_q_agrees_with_quantecon(n, count, form):
    markov, rng = pytest.importorskip("quantecon.markov"), np.random.default_rng(n)
    transitions = distributions(rng, count, 3, n, n, density=1 if form == "dense" else 0.1)
    rewards = {
        "any": rng.normal(size=(3, n, n)),
        "next": rng.normal(size=n),
        "now": rng.normal(size=(3, n, 1)),
    }
    given = as_sparse(transitions) if form == "sparse" else transitions
    problem = fe.TabularProblem(given, expert={"reward": rewards, "discount": [0.5, 0.999]})
    solution = fe.solve(problem, threads=1)
    for candidate, (index, goal) in itertools.product({0, count - 1}, enumerate(problem.expert.goals)):
        moves = transitions[candidate].transpose(1, 0, 2)
        reward = (transitions[candidate] * rewards[goal.name.split(";")[0]]).sum(2).T
        values = markov.DiscreteDP(reward, moves, goal.discount).solve("policy_iteration").v
        agree(solution.q(candidate, index), reward + goal.discount * moves @ values)


def test_exact_is_the_sum_over_every_path_with_gaps_and_labels():
    rng = np.random.default_rng(0)
    transitions, emissions, initial = (distributions(rng, 2, *shape) for shape in ((2, 3, 3), (3, 2), (3,)))
    expert = {"reward": lambda x, a, following: (following == 2) - 0.1 * a * x, "confidence": 0.6}
    problem = fe.TabularProblem(transitions, emissions, initial, expert=expert)
    readings, actions = [1, np.nan, 0, 1], [0, -1, 1, 1]
    data = fe.Data.from_arrays(problem, np.array(readings), actions, labels=np.array([-1, -1, 2, -1]))
    expected = np.zeros(2)
    for c in range(2):
        policy = fe.solve(problem).policy(c)
        for (x0, x1, x3), a1 in itertools.product(np.ndindex(3, 3, 3), range(2)):
            moves = (
                initial[c, x0]
                * transitions[c, 0, x0, x1]
                * transitions[c, a1, x1, 2]
                * transitions[c, 1, 2, x3]
            )
            seen = emissions[c, x0, 1] * emissions[c, 2, 0] * emissions[c, x3, 1]
            expected[c] += moves * seen * policy[x0, 0] * policy[x1, a1] * policy[2, 1] * policy[x3, 1]
    agree(scores(problem, data, "exact"), np.log(expected))
    assert problem.expert.goals[0].reward[1, 2, 2] == 0.8


@pytest.mark.parametrize("n", [2, 40])
def test_an_outlier_with_zeros_in_the_transitions_stays_finite(n):
    problem = fe.TabularProblem(np.eye(n), Gaussian(1000.0 * np.arange(n), 1))
    values = np.array([0.0, 1000, 1000, 0, 0])
    paths = stats.norm.logpdf(values[:, None], 1000.0 * np.arange(n)).sum(0)
    agree(scores(problem, fe.Data.from_arrays(problem, values)), [logsumexp(paths) - np.log(n)])


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"expert": {"policy": "softmax", "confidence": 2.0, "discount": [0.5, 0.9]}},
        {"expert": {"confidence": None}},
        {
            "observation": {
                "model": "bernoulli",
                "baseline": None,
                "shift": None,
                "sd": None,
                "false_positive": 0.1,
                "false_negative": 0.2,
            }
        },
    ],
)
def test_an_exported_boolean_problem_gives_the_same_answers(changes, likelihood):
    problem, rng = fe.load_problem("p53"), np.random.default_rng(1)
    problem = problem.fix([unknown.name for unknown in problem.unknowns[:2]]).replace(**changes)
    states = rng.integers(2, size=(2, 15, 4), dtype=np.uint8)
    values = np.array([problem.observation.draw(run, rng)[0] for run in states])
    values[rng.random(values.shape) < 0.1] = np.nan
    labels = np.where(rng.random(states.shape) < 0.1, states.astype(int), -1)
    actions = rng.integers(-1, len(problem.actions), size=(2, 15))
    data = fe.Data.from_arrays(problem, values, actions, labels=labels)
    boolean, general = (fe.infer(p, data, likelihood, threads=1) for p in (problem, problem.to_tabular()))
    agree(general.log_likelihood, boolean.log_likelihood)
    agree(general.transition_term, boolean.transition_term)
    agree(general.edges.probability, boolean.edges.probability)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("expert", [{"confidence": None}, {"policy": "softmax", "confidence": 3}])
@pytest.mark.parametrize("form", [np.array, as_sparse])
def test_observed_states_need_no_filter_and_agree_with_it(likelihood, expert, form, monkeypatch):
    rng = np.random.default_rng(2)
    transitions, expert = form(distributions(rng, 10, 3, 5, 5)), expert | {"reward": rng.normal(size=5)}
    seen, hidden = (
        fe.TabularProblem(transitions, e, expert=expert)
        for e in (None, Categorical(np.eye(5), columns="state"))
    )
    states, actions = (
        [rng.integers(5, size=size) for size in (20, 9)],
        [rng.integers(3, size=size) for size in (20, 8)],
    )
    data = fe.Data.from_arrays(seen, states, actions, experimenters=["one", "two"])
    gapped = replace(data, values=np.where(np.arange(29)[:, None] == 4, np.nan, data.values))
    agree(scores(seen, gapped, likelihood), scores(hidden, gapped, likelihood))
    expected = fe.infer(hidden, data, likelihood, threads=1).course()
    monkeypatch.delattr(filtering.Filters, "run")
    found = fe.infer(seen, data, likelihood, threads=1).course()
    agree(found.log_likelihood, expected.log_likelihood)
    agree(found.transition_term, expected.transition_term)


def test_a_very_confident_softmax_expert_with_observed_states_is_unlikely_not_impossible():
    problem = fe.load_problem("illustrative").replace(expert={"policy": "softmax", "confidence": 5000})
    agree(scores(problem, illustrative_data(), "exact"), [0, -5000])


def test_threads_do_not_change_a_large_model():
    rng = np.random.default_rng(0)
    problem = fe.TabularProblem(distributions(rng, 5, 1, 130, 130), distributions(rng, 130, 3))
    data = fe.Data.from_arrays(problem, rng.integers(3, size=41))
    assert np.array_equal(fe.infer(problem, data, threads=2).log_likelihood, scores(problem, data))


def coin(theta):
    return [[1 - theta["up"], theta["up"]], [theta["down"], 1 - theta["down"]]]


def test_a_grid_has_named_parameters_and_priors():
    grid = {"up": np.array([0.1, 0.5]), "down": [0.2, 0.4, 0.9]}
    problem = fe.TabularProblem(coin, theta=grid, prior={"up": [3, 1]}, truth={"up": 0.5, "down": 0.2})
    result = fe.infer(problem, fe.Data.from_arrays(problem, np.array([0, 1, 0])))
    joint = np.outer([0.3, 0.5], grid["down"])
    agree(result.posterior, joint.ravel() / joint.sum())
    assert result.map_models[["up", "down"]].values.tolist() == [[0.5, 0.9]]
    assert problem.index() == 3


def test_the_objective_leads_scipy_to_the_counted_frequencies():
    states = np.array([0, 0, 0, 1, 1, 0, 0, 1, 1, 1, 1, 0, 0, 0])

    def model(theta):
        return fe.TabularProblem(coin({"up": theta[0], "down": theta[1]}))

    minus_log = objective(model, fe.Data.from_arrays(model([0.5, 0.5]), states))
    best = optimize.minimize(minus_log, [0.5, 0.5], bounds=[(0.01, 0.99)] * 2)
    np.testing.assert_allclose(best.x, [2 / 7, 2 / 6], atol=1e-4)
    assert minus_log([0, 0.5]) == np.inf


@pytest.mark.parametrize("kind", ["categorical", "observed", "sparse", "exported"])
def test_results_data_and_solutions_come_back_from_files(kind, tmp_path):
    rng = np.random.default_rng(3)
    problem = {
        "categorical": benchmark,
        "observed": lambda: benchmark(error=0),
        "sparse": lambda: fe.TabularProblem(
            as_sparse(distributions(rng, 3, 2, 4, 4, density=0.6)),
            Gaussian(np.arange(4), 1),
            expert={"reward": np.arange(4)},
        ),
        "exported": lambda: fe.load_problem("p53").to_tabular(),
    }[kind]()
    data = fe.Data.from_arrays(
        problem, problem.emissions.draw(np.array([0, 3, 3, 0, 1]), 1, rng), [0, 1, 0, 0]
    )
    data.save(tmp_path / "runs.csv")
    result = fe.infer(problem, fe.read_data(tmp_path / "runs.csv", problem), "exact", threads=1)
    result.save(tmp_path / "result.json")
    loaded = fe.load_result(tmp_path / "result.json")
    assert repr(loaded) == repr(result)
    agree(scores(loaded.problem, data, "exact"), result.log_likelihood)
    fe.solve(problem, threads=1).save(tmp_path / "solution.json")
    agree(scores(fe.load_solution(tmp_path / "solution.json"), data, "exact"), result.log_likelihood)


def test_a_supplied_function_is_not_saved_and_can_be_put_back(tmp_path):
    emissions = LogLikelihood(lambda y, rate: stats.poisson.logpmf(y, [1, rate]))
    problem = fe.TabularProblem(np.full((2, 2), 0.5), emissions, theta=[3, 9])
    data = fe.Data.from_arrays(problem, np.array([1, np.nan, 8, 0]))
    fe.infer(problem, data, "conventional").save(tmp_path / "result.json")
    loaded = fe.load_result(tmp_path / "result.json")
    with pytest.raises(fe.InputError, match="function is not saved"):
        fe.infer(loaded.problem, data)
    agree(scores(loaded.problem.replace(emissions=emissions), data), loaded.log_likelihood)


def test_drawn_symbols_follow_the_emissions():
    drawn = benchmark(error=0.3).emissions.draw(np.full(20_000, 2), 0, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(drawn[:, 0].astype(int)) / 20_000, [0.1, 0.1, 0.7, 0.1], atol=0.01)


NAMES = {"actions": ["wait", "push"], "states": ["low", "mid", "high"]}


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, as_sparse, lambda arrays: arrays.__getitem__])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.5, 0.4, 0], "the probabilities must sum to 1, not 0.9"),
        ([0, 0, 0], "the probabilities must sum to 1, not 0"),
        ([np.inf, 0, 0], "the probabilities must sum to 1, not inf"),
        ([0.5, np.nan, 0.5], "next state mid: a probability .* not nan"),
        ([1.5, 0, -0.5], "next state high: a probability .* not -0.5"),
    ],
)
def test_a_bad_row_is_refused_by_candidate_action_and_state(form, row, message):
    transitions = np.full((4, 2, 3, 3), 1 / 3)
    transitions[2, 1, 2] = row
    with pytest.raises(
        fe.InputError, match=f"transitions: candidate 2, action push, state high[:,] {message}"
    ):
        fe.TabularProblem(form(transitions), theta=range(4), **NAMES)


GOOD = [np.eye(3)] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transitions": [GOOD, [np.eye(3), np.eye(2)]]}, r"candidate 1, action push: the shape is \(2, 2\)"),
        (
            {"transitions": [GOOD, [np.eye(3), sparse.eye(4)]]},
            r"candidate 1, action push: the shape is \(4, 4\)",
        ),
        (
            {"transitions": [GOOD, [np.eye(3), [[1, 0, 0], [1, 0], [1, 0, 0]]]]},
            "candidate 1, action push, state mid",
        ),
        ({"transitions": [GOOD, GOOD[:1]]}, r"candidate 1: the shape is \(1, 3, 3\)"),
        ({"transitions": np.ones((2, 2, 3, 1))}, r"candidate 0: the shape is \(2, 3, 1\)"),
        ({"transitions": [0.5, 0.5]}, r"transitions: the shape is \(2,\)"),
        ({"transitions": []}, "transitions: the shape"),
        ({"transitions": None}, "transitions: the shape"),
        ({"transitions": lambda theta: GOOD}, "needs `theta`"),
        ({"theta": [1, 2, 3]}, "there are 3 candidates, but arrays for 2"),
        ({"theta": [1, np.nan]}, "not NaN"),
        ({"truth": 5}, "5 is not among"),
        ({"prior": [1, -1]}, "prior: give 2 finite weights"),
        ({"initial": [[1, 0, 0], [0.5, 0, 0]]}, "initial: candidate 1: the probabilities must sum to 1"),
        ({"initial": [1, 0]}, r"initial: every candidate: the shape is \(2,\)"),
        ({"emissions": [np.eye(3), np.eye(3) * 2]}, "emissions: candidate 1, state low: .* sum to 1"),
        ({"emissions": Gaussian([0, np.nan, 1], 1)}, "mean: every candidate, state mid"),
        ({"emissions": Gaussian([0, 1, 2], [1, 1, 0])}, "sd: every candidate, state high"),
        ({"emissions": Gaussian([0, 1, 2], [1, 1])}, "does not fit"),
        ({"expert": {"reward": np.zeros((3, 2))}}, r"reward: the shape is \(3, 2\)"),
        ({"expert": {"reward": [0, np.nan, 1]}}, "next state mid: it must be a finite number"),
        ({"expert": {"reward": [0, 0, 1], "discont": 0.9}}, "did you mean 'discount'"),
        ({"actions": ["a", "a"]}, "actions: .* 2 different names"),
    ],
)
def test_bad_arguments_are_refused_with_their_place(arguments, message):
    with pytest.raises(fe.InputError, match=message):
        fe.TabularProblem(**{"transitions": [GOOD, GOOD], **NAMES, **arguments})


def test_a_supplied_nan_is_refused_by_candidate_and_state():
    problem = fe.TabularProblem(
        np.eye(2), LogLikelihood(lambda y, t: y * [0, np.nan if t else 0]), theta=[0, 1]
    )
    with pytest.raises(fe.InputError, match=r"candidate 1, state 1: the log-likelihood .* is nan"):
        fe.infer(problem, fe.Data.from_arrays(problem, np.array([1.0, 2.0])))
