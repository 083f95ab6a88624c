"""Priors and lists of regulators, as databases and spreadsheets give them."""

import pandas as pd
import pytest

import fasteeinfer as fe

NETWORK = {"components": ["A", "B", "C diff"], "dynamics": "graded", "unknown": "all"}


@pytest.fixture
def problem(tmp_path):
    def build(text, **keys):
        (tmp_path / "given.txt").write_text(text)
        return fe.Problem(network=NETWORK | (keys or {"priors": "given.txt"}), folder=tmp_path)

    return build


def priors(problem):
    return [tuple(row.values()) for row in problem.to_dict()["network"]["priors"]]


@pytest.mark.parametrize(
    "text",
    [
        "source,target,probability,sign\nA,B,0.9,+\nB,C diff,0.9,-\n",
        "Our edges,,,\n,,,\nTF,Target,Prior,Sign\na,B,90%,1\n\nB,c_diff,90%,-1\nChecked by hand\n",
        "A\tB\t0,9\tactivates\nB\tC diff\t0,9\tinhibits\n",
        "source,target,weight\nA,B,1\nB,C diff,-1\nB,C diff,-1\n",
        "\tA\tB\nB\t1\t0\nC diff\t0\t-1\n",
        "A\tB\nB\t0.9\t0\nC diff\t0\t-0.9\n",
        "A,B,target,remark\n0.9,0,B,checked\n0,-0.9,C diff,\n1.8,-0.9,Total,\n",
        "regulator,B,C diff\nA,2,0\nB,0,-3\n",
    ],
)
def test_each_form_gives_the_same_priors(problem, text):
    assert priors(problem(text)) == [("A", "B", 0.9, 1), ("B", "C diff", 0.9, -1)]


def test_names_that_are_no_components_are_counted(problem):
    found = problem("source,target,probability\nA,B,0.8\nZ,A,0.7\nY,Z,0.6\n")
    assert priors(found) == [("A", "B", 0.8, 0)]
    assert "Skipped 2 names in the priors that are not components: Z, Y." in found.notes
    assert "2 of the 3" in found.replace(name="again").notes[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("source,target,probability\n", "lists no edges"),
        ("source,target,probability\nX,Y,0.5\n", "none is a component"),
        ("source,target,probability\nA,B,5\n", "line 2: a probability is from 0 to 1"),
        ("source,target,probability\nA,,0.5\n", "line 2: expected a source, a target"),
    ],
)
def test_bad_priors_are_refused(problem, text, message):
    with pytest.raises(fe.InputError, match=message):
        problem(text)


@pytest.mark.parametrize(
    "text",
    ["A\nZ\nC diff\n", 'TF\n"A"\n"Z"\n"C diff"', "A, Z, C diff\n", "id\tsymbol\n1\tA\n2\tZ\n3\tC diff\n"],
)
def test_regulators_come_from_a_file(problem, text):
    found = problem(text, unknown={"sources": "given.txt"})
    assert found.to_dict()["network"]["unknown"] == {"sources": ["A", "C diff"]}
    assert found.notes == ("Skipped 1 sources that are not components: Z.",)


def test_a_matrix_may_be_a_frame_with_a_row_for_each_regulator():
    frame = pd.DataFrame([[0.3, 0.0]], ["A"], ["B", "C diff"])
    network = NETWORK | {"priors": frame, "unknown": {"sources": ["A"]}}
    assert priors(fe.Problem(network=network)) == [("A", "B", 0.3, 0)]


def test_a_node_with_only_inhibitors_can_be_on(tmp_path):
    (tmp_path / "a.sif").write_text("lig\t1\tkin\nkin\t-1\tgsk\n")
    assert str(fe.load_network(tmp_path / "a.sif").formula("gsk")) == "!kin"


def test_an_edge_table_has_bare_names_and_whole_edges(tmp_path):
    network = {"components": ["In", "B 1", "Lone"], "inputs": ["In", "Lone"], "rules": {"B 1": "!In"}}
    fe.Problem(network=network).network().save(tmp_path / "edges.tsv")
    rows = [line.split("\t")[:3] for line in (tmp_path / "edges.tsv").read_text().splitlines()]
    assert rows[1:] == [["In", "inhibits", "B 1"], ["Lone", "input", "Lone"]]
    assert fe.load_network(tmp_path / "edges.tsv").components == ("In", "B 1", "Lone")
