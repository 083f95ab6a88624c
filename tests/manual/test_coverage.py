"""The site leaves out no page, no public name and no key of a problem file."""

import re
from pathlib import Path

import pytest

import fasteeinfer as fe
from fasteeinfer.models.boolean import schema

ROOT = Path(__file__).parents[2]


def read(name):
    return (ROOT / name).read_text("utf-8")


def test_the_reference_has_every_public_name():
    assert set(fe.__all__) <= set(re.findall(r"^::: fasteeinfer\.(\w+)$", read("docs/reference.md"), re.M))


@pytest.mark.parametrize(
    "table", ["NetworkTable", "EdgeTable", "ActionTable", "ConditionTable", "ExpertTable"]
)
def test_every_key_of_a_problem_is_described(table):
    described = re.findall(r"`(\w+)`", read("docs/problem-file.md"))
    assert set(getattr(schema, table).model_fields) <= set(described)


def test_the_readme_leads_to_every_page():
    pages = {page.name for page in ROOT.glob("docs/*.md")} - {"reference.md"}
    assert set(re.findall(r"\(docs/([\w-]+\.md)", read("README.md"))) == pages


def test_a_problem_and_a_result_show_only_what_the_reference_describes():
    problem = fe.load_problem("p53")
    result = fe.infer(problem, fe.simulate(problem, steps=2))
    reference = read("docs/reference.md")
    inherited = ", ".join(re.findall(r"members: \[(.*)\]", reference)).split(", ")
    for kind, made in (fe.Problem, problem), (fe.Result, result):
        described = {*vars(kind), *inherited} - {"of", "from_dict"}
        described.update(re.findall(r"^ +(\w+): ", kind.__doc__, re.M))
        described.update(re.findall(rf"heading: {kind.__name__}\.(\w+)", reference))
        assert {name for name in (*dir(kind), *dir(made)) if name[0] != "_"} <= described
