"""The page and the plots say what the result holds, whatever the names and however large the run."""

import base64
import re
import subprocess
import sys
from html.parser import HTMLParser
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

import fasteeinfer as fe
from fasteeinfer import plots
from fasteeinfer.engines.exact import engine
from fasteeinfer.explain import evidence
from fasteeinfer.models.tabular.examples import illustrative
from fasteeinfer.tabular.examples import illustrative_data

LEVELS = {"baseline": 0, "shift": 1, "sd": 0.2}


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.links, self.text = source, set(), [], ""
        self.feed(source)
        self.pictures = [
            " ".join(ElementTree.fromstring(base64.b64decode(link.partition(",")[2])).itertext())
            for link in self.links
            if link.startswith("data:")
        ]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text

    def part(self, title):
        return Page(re.search(f"<h2>{re.escape(title)}.*?</section>", self.source, re.S)[0]).text


@pytest.fixture
def page(tmp_path):
    def made(result):
        result.report(tmp_path / "report.html")
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return made


def run(problem, likelihood=None, **design):
    return fe.infer(
        problem, fe.simulate(problem, **{"steps": 100, "seed": 1} | design), likelihood, threads=1
    )


def axes():
    return Figure().subplots()


def arrows(ax):
    return {patch.get_gid(): patch for patch in ax.patches if isinstance(patch, FancyArrowPatch)}


def pair(first="A", second="B", **tables):
    edges = [
        {"source": first, "target": first, "weight": 1},
        {"source": first, "target": second, "weight": -1, "unknown": True},
    ]
    network = {"components": [first, second], "noise": 0.1, "bias": {second: 1}, "edges": edges}
    return fe.Problem(network=network, observation=LEVELS, **tables)


@pytest.fixture(scope="module")
def p53():
    return run(fe.load_problem("p53"))


def test_the_page_states_the_true_network_and_needs_nothing_else(p53, page):
    made = page(p53)
    answer = made.part("The answer")
    for truth in ("Wip1 represses ATM", "ATM activates p53", "p53 activates Wip1", "Wip1 activates MDM2"):
        assert re.search(rf"{truth} \((probability )?> 0.99\)", answer)
    assert "an expert who sees the true state" in answer
    assert "No sign of misfit" in made.part("Does any candidate fit?")
    assert "explain command" not in made.text
    assert "243 candidates behave in only 48 ways" in made.part("What cannot be told apart")
    assert f"{p53.log_likelihood.max():,.2f}" in made.part("Leading models")
    assert p53.attractors().kind[0] in made.part("Where the network ends up")
    assert "doing nothing" in made.part("A treatment")
    assert len(made.pictures) == 4 and "CONVERGED" not in made.source
    assert all(link.startswith(("#", "data:image/")) for link in made.links)
    assert not made.tags & {"script", "link", "iframe", "object"} and "url(" not in made.source


def test_the_answer_says_what_a_drug_did_and_what_to_do_next_in_six_lines(page):
    weights = {"A": {}, "B": {"A": 1.5}, "C": {}}
    network = {"components": list("ABC"), "dynamics": "graded", "unknown": "all", "weights": weights}
    problem = fe.Problem(network=network, actions={"none": {}, "dose": {"affects": "unknown"}})
    result = fe.infer(
        problem, fe.simulate(problem, steps=20, trajectories=4, seed=3), iterations=60, threads=1
    )
    lines = repr(result).split("\n\n")[0].splitlines()[2:]
    pushed = result.effects.iloc[0]
    assert len(lines) <= 6
    assert f"Effects: dose {'raises' if pushed['mean'] > 0 else 'lowers'} {pushed.target}" in lines[1]
    assert lines[-2].startswith("Forecast error")
    assert lines[-1].startswith(f"Next experiment: {result.next_experiments(1, samples=100).experiment[0]}")
    made = page(result)
    assert all(line in made.part("The answer") for line in lines)
    assert not any(title in made.text for title in ("A treatment", "Who chose", "Leading models"))


def test_a_saved_result_gives_the_same_page(p53, page, tmp_path):
    p53.save(tmp_path / "result.json")
    assert page(fe.load_result(tmp_path / "result.json")).source == page(p53).source


def test_names_stay_text(page):
    first, second, action = "<script>alert(1)</script>", r"_$\frac{x$ & 基因", '"><img src=//x>'
    problem = pair(
        first, second, name="</title><i>{{ 6 * 7 }}", actions={"none": {}, action: {"flip": [first]}}
    )
    result = run(problem)
    made = page(result)
    for shown in (made, Page(result._repr_html_())):
        assert f"{first} represses {second}" in shown.text and "{{ 6 * 7 }}" in shown.text
        assert not shown.tags & {"script", "i"}
    assert all(link.startswith(("#", "data:")) for link in made.links)
    assert all(second in picture for picture in made.pictures) and action in made.pictures[2]


def test_an_unconverged_run_is_marked_everywhere_and_claims_nothing(page):
    truth = fe.load_problem("p53")
    problem = truth.replace(network={"edges": None, "bias": None, "unknown": "all"}, expert=None)
    result = fe.infer(
        problem,
        fe.simulate(truth, steps=60, seed=0),
        search="sample",
        engine="exact",
        iterations=3,
        threads=1,
    )
    made = page(result)
    assert "<title>NOT CONVERGED" in made.source and "NOT CONVERGED" in result._repr_html_()
    assert len(made.pictures) == 4 and all("NOT CONVERGED" in picture for picture in made.pictures)
    assert all("not converged" in heading for heading in re.findall("<h2>.*", made.source))
    assert "activates" not in made.part("The answer") and "supported" not in made.text


def test_a_misfit_comes_before_the_conclusions(page):
    truth = fe.load_problem("p53")
    result = fe.infer(truth.replace(observation={"sd": 2}), fe.simulate(truth, steps=100, seed=0), threads=1)
    made = page(result)
    assert made.part("The answer").split()[2:5] == ["No", "candidate", "fits:"]
    assert "explain command" in made.part("Does any candidate fit?")


def test_the_prior_alone_supports_nothing():
    edge = {"source": "A", "target": "B", "unknown": True, "prior": [1, 1, 98]}
    problem = pair().replace(network={"edges": [edge]})
    text = Page(fe.infer(problem, fe.Data.from_arrays(problem, np.zeros((1, 2))))._repr_html_()).text
    assert "do not settle any" in text and "1 near the prior" in text and "supported" not in text


def test_general_models_have_a_page_without_a_network(page):
    result = run(fe.load_problem("benchmark"))
    made = page(result)
    assert "The network" not in made.text and "state x4" in made.pictures[1]
    assert f"has probability {result.posterior.max():.2f}" in made.part("The answer")
    answer = page(fe.infer(illustrative(), illustrative_data(), "exact")).part("The answer")
    assert "is +1 (probability > 0.99, on the actions alone)" in answer
    with pytest.raises(fe.InputError, match="has no network"):
        plots.network(result, axes())


@pytest.mark.parametrize("design", [{"steps": 30_000}, {"steps": 5, "trajectories": 2_000}])
def test_much_data_gives_a_small_page_that_says_what_it_left_out(page, design):
    made = page(run(pair(), **design))
    assert len(made.source) < 400_000
    assert "from all over the data" in made.part("Does any candidate fit?")
    assert "Shown: " in made.part("The data and the hidden states")


def test_an_excerpt_may_lose_an_experimenter(page, monkeypatch):
    monkeypatch.setattr(engine, "EXPLAINED_ROWS", (30, 30))
    result = run(
        fe.load_problem("p53"), steps=40, trajectories=2, experimenters=["a", "b"], account="protocol"
    )
    assert "30 of 82 steps" in page(result).text


def test_the_drawing_tells_signs_given_edges_and_edges_that_rest_on_actions(p53):
    drawn = arrows(plots.network(p53, axes()))
    colours = {name: to_hex(arrow.get_edgecolor()).upper() for name, arrow in drawn.items()}
    true = p53.problem.network().rules
    assert drawn.keys() == {f"{source}->{target}" for target in true for source in true[target].weights}
    assert (colours["ATM->p53"], colours["Wip1->ATM"]) == (plots.BLUE, plots.VERMILION)
    assert len(set(drawn["Wip1->p53"].get_edgecolor()[:3])) == 1  # grey

    result = run(fe.load_problem("p53").replace(observation={"sd": 1000}), "exact", steps=300)
    marked = result.evidence.query("actions_alone and value != 0").unknown
    dashed = [patch for patch in plots.network(result, axes()).patches if patch.get_linestyle()[0] == 0]
    assert len(marked) and {patch.get_gid() for patch in dashed} == set(marked)


def test_a_choice_among_rules_draws_each_regulator_by_its_share():
    network = {"components": ["A", "B", "C"], "noise": 0.1, "rules": {"C": ["A & B", "A & !B"]}}
    problem = fe.Problem(network=network, observation=LEVELS)
    result = fe.infer(problem, fe.Data.from_arrays(problem, np.zeros((1, 3))))
    patches = [p for p in plots.network(result, axes()).patches if isinstance(p, FancyArrowPatch)]
    assert [(p.get_gid(), p.get_alpha() is None) for p in patches] == [("A->C", True), *[("B->C", False)] * 2]


def test_the_grid_holds_each_edges_signed_probability(p53):
    grid, names = plots.edges(p53, axes()).images[0].get_array(), p53.problem.components
    for (source, target), rows in p53.edges.groupby(["source", "target"]):
        assert grid[names.index(source), names.index(target)] == pytest.approx(rows.value @ rows.probability)
    assert grid.count() == 5


def test_evidence_equals_inference_on_the_data_so_far(p53, monkeypatch):
    early = fe.infer(p53.problem, p53.data.head(11), "conventional")
    result = fe.infer(p53.problem, p53.data, "conventional")
    rows, chances = plots.evidence(result, axes(), unknowns=["ATM->p53"]).lines[0].get_data()
    posterior = early.posterior.reshape([3] * 5)
    assert chances[[0, list(rows).index(11)]] == pytest.approx([1 / 3, posterior[:, 2].sum()])

    monkeypatch.setattr(evidence, "MOST_SCORES", 1)
    ax = plots.evidence(result, axes(), unknowns=["ATM->p53"])
    given_the_rest = posterior[0, :, 2, 2, 2]
    assert ax.lines[0].get_ydata()[11] == pytest.approx(given_the_rest[2] / given_the_rest.sum())
    assert "given the" in ax.get_ylabel()


def test_the_shading_follows_the_true_states_of_the_chosen_trajectory():
    problem = pair()
    data, states = fe.simulate(problem, steps=50, trajectories=3, seed=0, return_states=True)
    shading = plots.trajectory(fe.infer(problem, data), axes(), which="3").images[0].get_array()
    assert np.abs(shading.T - states.reshape(-1, 2)[data.starts[2] :]).mean() < 0.05


def test_the_shading_lies_under_its_readings_at_uneven_times():
    problem = fe.Problem(network={"components": ["A", "B"], "dynamics": "graded", "unknown": "all"})
    data = fe.Data.from_arrays(problem, [[0, 1], [9, 2], [9, 1], [9, 2], [9, 1]], times=[0, 20, 21, 22, 23])
    ax = plots.trajectory(fe.infer(problem, data, iterations=8, threads=1), axes())
    image = ax.images[0]
    under = [image.get_cursor_data(SimpleNamespace(xdata=time, ydata=0)) for time in (0, 9, 11, 20)]
    assert under == image.get_array()[0, [0, 0, 1, 1]].tolist()


def test_bars_are_the_posteriors(p53):
    lengths = [
        [bar.get_width() for bar in plot(p53, axes()).patches] for plot in (plots.models, plots.accounts)
    ]
    assert lengths[0] == pytest.approx(np.sort(p53.posterior)[::-1][:10])
    assert lengths[1] == pytest.approx(p53.accounts.probability.tolist())


def test_pyplot_is_used_only_when_no_axes_are_given(p53, tmp_path):
    p53.save(tmp_path / "result.json")
    script = """
import sys, matplotlib, fasteeinfer as fe
from matplotlib.figure import Figure
from fasteeinfer import plots
matplotlib.use("agg")
result, before = fe.load_result("result.json"), matplotlib.rcParams.copy()
tables = dict(prediction=result.predict(), forecast=result.forecast(result.data))
for name in plots.__all__:
    ax = Figure().subplots()
    assert getattr(plots, name)(tables.get(name, result), ax) is ax
result.report("report.html")
assert "matplotlib.pyplot" not in sys.modules
assert plots.network(result) is sys.modules["matplotlib.pyplot"].gca() and matplotlib.rcParams == before
"""
    prefix = f"import sys; sys.path[:] = {sys.path!r}"
    subprocess.run([sys.executable, "-c", prefix + script], cwd=tmp_path, check=True)
