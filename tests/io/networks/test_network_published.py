"""Published networks, as their authors saved them."""

from pathlib import Path

import numpy as np
import pytest

import fasteeinfer as fe
from helpers.networks import truth_table

FOLDER = Path(__file__).resolve().parents[4] / "shared" / "data" / "networks"
pytestmark = pytest.mark.skipif(
    not FOLDER.is_dir(), reason="the published networks are not beside the checkout"
)
BOOLEAN = sorted(path.name for path in FOLDER.glob("*") if "multivalued" not in path.name)


def dynamics(file):
    """Successors, with the components in alphabetical order whatever their file's spelling."""
    network = fe.load_network(FOLDER / file)
    order = sorted(network.components, key=lambda name: name.removeprefix("v_").lower())
    return fe.Problem(network={"file": network, "components": order}).network().successors()


@pytest.mark.parametrize("file", BOOLEAN)
def test_loads_and_exports_read_back_the_same(tmp_path, file):
    network = fe.load_network(FOLDER / file)
    for suffix in (".bnet", ".sbml", ".csv"):
        network.save(tmp_path / f"copy{suffix}")
        back = fe.load_network(tmp_path / f"copy{suffix}")
        assert (back.components, back.inputs) == (network.components, network.inputs)
        for name in network.components:
            rules = network.formula(name), back.formula(name)
            order = sorted({*rules[0].names, *rules[1].names})
            assert (truth_table(rules[0], order) == truth_table(rules[1], order)).all()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("faure2006_boolnet.txt", "faure2006_bbm.bnet"),
        ("faure2006_boolnet.txt", "faure2006_pyboolnet.bnet"),
        ("faure2006_boolnet.txt", "faure2006_cellcollective.sbml"),
        ("steinway2015_gut.bnet", "steinway2015_gut_cellcollective.sbml"),
    ],
)
def test_files_of_one_model_agree(first, second):
    assert (dynamics(first) == dynamics(second)).all()


def test_li_2004_has_its_published_attractors():
    ends = successors = fe.load_network(FOLDER / "li2004_budding_yeast-edges.txt").successors()
    for _ in range(11):
        ends = ends[ends]
    assert np.count_nonzero(successors == np.arange(2048)) == 7
    assert np.bincount(ends).max() == 1764


def test_the_multi_valued_model_is_refused_by_name():
    with pytest.raises(fe.InputError, match=r"multivalued\.sbml: .*p53, Mdm2cyt"):
        fe.load_network(FOLDER / "aboujaoude2009_p53_mdm2_multivalued.sbml")
