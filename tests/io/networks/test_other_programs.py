"""Networks as BooleanNet, bioLQM, AEON, CellNOpt and the writers of SBML-qual spell them."""

import re

import pytest

import fasteeinfer as fe
from helpers.networks import successors, truth_table


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("n.txt", "#BOOLEAN RULES\nB* = Z and not A or B\nA *= True\n"),
        ("n.txt", "My model\nA = B = Random\nZ = False\n\n1: B*= (Z AND NOT A) OR B  # why\n2: A* = 1\n"),
        ("n.boolfunctions", "B: Z & !A | B\nA : 1"),
        ("n.mnet", "B <- Z & !A | B\nA <- 1"),
        ("n.txt", "B = ( ( Z ) AND NOT ( A ) ) OR ( B )\nA = 1\n"),
        ("n.aeon", "#position:B:1,2\nZ -> B\nA -|? B\nB -?? B\n$B: (Z => A) => B\nZ -> Z\n$A: true\n"),
        ("n.bnet", "targets, factors, probabilities\nB, Z & !A | B, 1\nA, 1, 1.0\n"),
    ],
)
def test_lists_of_rules(load, name, text):
    network = load(name, text)
    assert (network.components, network.inputs) == (("B", "A", "Z"), ("Z",))
    assert network.successors().tolist() == successors(3, lambda b, a, z: ((z and not a) or b, 1, z))


def test_edges_between_names_with_colons_are_not_rules(load):
    assert load("n.txt", "hsa:1 hsa:2 1\nhsa:2 hsa:1 -1\n").components == ("hsa:2", "hsa:1")


def test_beeline_s_header(load):
    network = load("n.csv", "Gene1,Gene2,Type\nA,B,+\nC,B,-\n")
    assert network.successors().tolist() == successors(3, lambda b, a, c: (a > c, a, c))


def test_cellnopt_s_gates_and_inhibitors(load):
    text = "A\t1\tand1\nB -1 and1\nand1\t1\tC\tD\nB\t1  D\nC\t-1\tE\nA\t-1\tE\n"
    network = load("n.sif", text)
    assert network.components == ("C", "D", "E", "A", "B")
    expected = successors(5, lambda c, d, e, a, b: (a > b, a or b, not (c and a), a, b))
    assert network.successors().tolist() == expected


def test_one_tab_lets_a_sif_s_names_hold_blanks(load):
    assert load("n.sif", "IL 6\t1\tB 2\nlone\nRb 1\n").components == ("B 2", "IL 6", "lone", "Rb 1")


def test_rules_as_long_and_deep_as_published_ones(load, tmp_path):
    network = load("n.bnet", "C, " + "(" * 20_000 + "A" + " | !Bbbb)" * 20_000)
    network.save(tmp_path / "n.sbml")
    for same in network, fe.load_network(tmp_path / "n.sbml"):
        assert same.successors().tolist() == successors(3, lambda c, a, b: (a or not b, a, b))


def element(part):
    if isinstance(part, int):
        return f"<cn> {part} </cn>"
    return part if part.startswith("<") else f"<ci> {part} </ci>"


def apply(operator, *operands):
    return f"<apply><{operator}/>{''.join(map(element, operands))}</apply>"


def sbml(*conditions, default=0, a='q:constant="true"', effect="assignmentLevel"):
    """C is a function of A and B. Each condition gives the level that is not the default."""
    terms = "".join(
        f'<q:functionTerm q:resultLevel="{1 - default}">'
        f'<math xmlns="http://www.w3.org/1998/Math/MathML">{condition}</math></q:functionTerm>'
        for condition in conditions
    )
    return f"""<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
        xmlns:q="http://www.sbml.org/sbml/level3/version1/qual/version1"><model>
      <listOfFunctionDefinitions><functionDefinition id="exceeds"><math><lambda>
        <bvar><ci>x</ci></bvar><bvar><ci>y</ci></bvar>{apply("gt", "x", "y")}
      </lambda></math></functionDefinition></listOfFunctionDefinitions>
      <listOfParameters><parameter id="two" value="2"/></listOfParameters>
      <q:listOfQualitativeSpecies>
        <q:qualitativeSpecies q:id="A" {a}/><q:qualitativeSpecies q:id="B"/><q:qualitativeSpecies q:id="C"/>
      </q:listOfQualitativeSpecies>
      <q:listOfTransitions><q:transition>
        <q:listOfInputs>
          <q:input q:id="theta" q:qualitativeSpecies="A" q:thresholdLevel="1" q:sign="positive"/>
          <q:input q:qualitativeSpecies="A" q:sign="negative"/><q:input q:qualitativeSpecies="B"/>
        </q:listOfInputs>
        <q:listOfOutputs><q:output q:qualitativeSpecies="C" q:transitionEffect="{effect}"/></q:listOfOutputs>
        <q:listOfFunctionTerms>{terms}<q:defaultTerm q:resultLevel="{default}"/></q:listOfFunctionTerms>
      </q:transition></q:listOfTransitions></model></sbml>"""


A, B = apply("eq", "A", 1), apply("neq", 0, "B")
EITHER = f"<piecewise><piece><true/>{A}</piece><otherwise>{B}</otherwise></piecewise>"


@pytest.mark.parametrize(
    ("text", "table"),
    [
        (sbml(apply("and", apply("lt", "A", "theta"), apply("geq", "B", "theta"))), "0100"),
        (sbml(apply("xor", A, B, "<true/>")), "1001"),
        (sbml(apply("implies", A, B), apply("and", A, "<false/>")), "1101"),
        (sbml(apply("not", apply("or", A, B))), "1000"),
        (sbml(A, B), "0111"),
        (sbml(apply("and", A), apply("gt", "B", "A"), default=1), "1000"),
        (sbml(default=1), "1111"),
        (sbml(apply("leq", "A", "B", 0)), "1000"),
        (sbml(apply("geq", apply("plus", "A", "B"), "two")), "0001"),
        (sbml(EITHER), "0111"),
        (sbml("<apply><ci>exceeds</ci><ci>A</ci><ci>B</ci></apply>"), "0010"),
        (sbml("<apply><not/>" * 3001 + A + "</apply>" * 3001), "1100"),
    ],
    ids=range(12),
)
def test_sbml_conditions(load, text, table):
    network = load("n.sbml", text)
    assert network.inputs == ("A", "B")
    assert "".join(map(str, truth_table(network.formula("C"), ["A", "B"]))) == table


@pytest.mark.parametrize("level", "01")
def test_boolnet_s_constant_genes(load, level):
    network = load("n.sbml", sbml(A, a=f'q:constant="true" q:initialLevel="{level}" q:maxLevel="{level}"'))
    assert str(network.formula("A")) == level


def test_an_input_s_starting_level_does_not_fix_it(load):
    assert "A" in load("n.sbml", sbml(A, a='q:constant="true" q:initialLevel="0" q:maxLevel="1"')).inputs


@pytest.mark.parametrize("suffix", [".bnet", ".sbml", ".csv"])
def test_a_network_of_inputs_reads_back(tmp_path, suffix):
    fe.Network(("A", "B"), {}).save(tmp_path / f"n{suffix}")
    assert fe.load_network(tmp_path / f"n{suffix}").inputs == ("A", "B")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("n.txt", "A* = B\nB = A\n", "line 2: expected `target *= formula`"),
        ("n.txt", "A* = B or Random\n", "line 1: the rule for A is Random"),
        ("n.txt", "A: B\nB: A\nA: 1\n", "line 3: A is defined twice"),
        ("n.mnet", "A <- B\nB:2 <- A\n", "line 2: B is multi-valued"),
        ("n.aeon", "A -> B\nB -> A\n$A: B\n", "line 1: B has regulators but no rule"),
        ("n.aeon", "B -> A\n$A: f(B)\n", "line 2: the rule for A uses the unknown function f"),
        ("n.bnd", "Node A { logic = B; }", "MaBoSS's format"),
        ("n.zginml", "PK\0", "export it from GINsim as SBML-qual"),
        ("n.sif", "A 1 and1\nand1 -1 B\n", "the AND gate and1 must have inputs, and must activate B"),
        ("n.sbml", sbml(apply("eq", "D", 1)), "the rule for C: it uses 'D', which is not a species"),
        ("n.sbml", sbml(apply("sin", "A")), "the rule for C: it applies 'sin'"),
        ("n.sbml", sbml(apply("divide", "A", "B")), "the rule for C: its MathML cannot be evaluated"),
        ("n.sbml", sbml(A, effect="production"), "Petri net"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_cause(load, name, text, message):
    with pytest.raises(fe.InputError, match=f"{name}: .*{re.escape(message)}"):
        load(name, text)


@pytest.mark.parametrize("slip", ["KIN", "kin.", "\uff4bin"])
def test_a_slip_in_a_name_makes_no_new_node(load, slip):
    with pytest.raises(fe.InputError, match=r"line 2: .* spelt almost like 'kin' on line 1"):
        load("n.csv", f"lig,kin,1\n{slip},cof,-1\n")


def test_names_that_differ_in_case_are_two_nodes_where_the_file_shows_it(load, tmp_path):
    assert load("n.sif", "wg 1 WG\nWG 1 en\n").components == ("WG", "en", "wg")
    load("n.bnet", "Dl, a\ndl, !a\n").save(tmp_path / "saved.csv")
    assert fe.load_network(tmp_path / "saved.csv").components == ("Dl", "dl", "a")


def test_a_stray_full_stop_makes_no_new_input(load):
    with pytest.raises(fe.InputError, match=r"line 2.*stray full stop"):
        load("n.bnet", "kin, lig\ncof, !kin.\n")


def test_booleannet_s_names_may_hold_a_plus(load):
    assert load("n.txt", "Ca2+c* = A\nA* = not Ca2+c\n").successors().tolist() == successors(
        2, lambda calcium, a: (a, not calcium)
    )


def test_biolqm_s_levels_are_refused_as_such(load):
    with pytest.raises(fe.InputError, match="A is multi-valued"):
        load("n.mnet", "A:2 <- B\nA:1 <- !B\nB <- A:2\n")


def test_a_genome_of_unknown_edges_is_refused():
    genes = [f"g{number}" for number in range(20_000)]
    with pytest.raises(fe.TooLargeError, match="1,000,000 unknown edges"):
        fe.Problem(network={"components": genes, "unknown": "all", "dynamics": "boolean"})
    with pytest.raises(fe.TooLargeError, match="list the regulators"):
        fe.Problem(network={"components": genes, "unknown": "all"})
