"""SBML-qual, for models whose species have the levels 0 and 1, and the MathML of its conditions."""

import math
import operator
import re
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise, product
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.sax.saxutils import quoteattr

from fasteeinfer.io.definitions import identifiers, naming
from fasteeinfer.models.boolean.logic import MAX_NESTING, Formula
from fasteeinfer.models.boolean.network import Network
from fasteeinfer.utils.errors import InputError, TooLargeError

MAX_COMPARED = 16  # species in one piece of arithmetic, which is read by trying all their levels
MAX_ARITHMETIC_DEPTH = 100

_CONNECTIVES = {"and": "&", "or": "|", "xor": "^", "implies": "=>", "equivalent": "<=>"}
_RELATIONS = {
    "eq": operator.eq,
    "neq": operator.ne,
    "gt": operator.gt,
    "geq": operator.ge,
    "lt": operator.lt,
    "leq": operator.le,
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "and": lambda *values: all(values),
    "or": lambda *values: any(values),
    "xor": lambda *values: sum(map(bool, values)) % 2,
    "not": operator.not_,
    "implies": lambda premise, conclusion: not premise or bool(conclusion),
    "plus": lambda *values: sum(values),
    "times": lambda *values: math.prod(values),
    "minus": lambda first, second=None: -first if second is None else first - second,
    "divide": operator.truediv,
    "power": math.pow,
    "rem": math.fmod,
    "quotient": lambda first, second: math.trunc(first / second),
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "abs": abs,
    "floor": math.floor,
    "ceiling": math.ceil,
}


@dataclass
class Scope:
    """What the identifiers in a condition stand for. Tags are expected without their namespaces."""

    species: Mapping[str, str]  # each one's name, by id
    numbers: Mapping[str, float]
    functions: Mapping[str, Element]  # the <lambda> of each function definition
    _comparisons: dict[tuple[object, ...], str] = field(default_factory=dict)

    def text(self, condition: Element) -> str:
        """A <math> element as the text of a formula, which binds at least as tightly as "or"."""
        words: list[str] = []
        waiting: list[Element | str] = [condition]
        while waiting:
            item = waiting.pop()
            if isinstance(item, str):
                words.append(item)
            elif item.tag in ("math", "semantics") and len(item):
                waiting.append(item[0])
            elif item.tag == "apply" and len(item) == 2 and item[0].tag == "not":
                waiting += [item[1], "!"]
            elif item.tag == "apply" and len(item) > 1 and item[0].tag in _CONNECTIVES:
                symbol = f" {_CONNECTIVES[item[0].tag]} "
                joined: list[Element | str] = [piece for operand in item[1:] for piece in (symbol, operand)][
                    1:
                ]
                outermost = not words and not waiting and symbol.strip() in "&|^"
                waiting += reversed(joined if outermost else ["(", *joined, ")"])
            else:
                words.append(self._comparison(item))
        return "".join(words)

    def _comparison(self, element: Element) -> str:
        key = tuple((part.tag, (part.text or "").strip(), len(part)) for part in element.iter())
        if key not in self._comparisons:
            ids = list(dict.fromkeys(text for tag, text, _ in key if tag == "ci" and text in self.species))
            if len(ids) > MAX_COMPARED:
                raise TooLargeError(f"it does arithmetic on over {MAX_COMPARED} species at once")
            products = [
                [(self.species[id_], bool(level)) for id_, level in zip(ids, levels, strict=True)]
                for levels in product((0, 1), repeat=len(ids))
                if self._holds(element, dict(zip(ids, levels, strict=True)))
            ]
            shortest = Formula.from_products(Formula.from_products(products, "").products(""), "")
            self._comparisons[key] = f"({shortest})" if len(shortest.tokens) > 2 else str(shortest)
        return self._comparisons[key]

    def _holds(self, element: Element, levels: Mapping[str, float]) -> bool:
        try:
            return bool(self._value(element, levels, 0))
        except InputError:
            raise
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"its MathML cannot be evaluated: {error}") from None

    def _value(self, element: Element, levels: Mapping[str, float], depth: int) -> float:
        if depth > MAX_ARITHMETIC_DEPTH:
            raise TooLargeError(f"its arithmetic nests over {MAX_ARITHMETIC_DEPTH} deep")

        def value(part: Element) -> float:
            return self._value(part, levels, depth + 1)

        text = (element.text or "").strip()
        match element.tag:
            case "true" | "false":
                return element.tag == "true"
            case "cn" if len(element):
                second = float(element[0].tail or "")
                return float(text) / second if element.get("type") == "rational" else float(text) * 10**second
            case "cn":
                return float(text)
            case "ci" if text in levels or text in self.numbers:
                return levels[text] if text in levels else self.numbers[text]
            case "ci":
                raise InputError(f"it uses {text!r}, which is not a species, and has no level or value")
            case "piecewise":
                chosen = [piece for piece in element if piece.tag == "otherwise" or value(piece[1])]
                return value(chosen[0][0])
            case "apply":
                return self._apply(element[0], [value(operand) for operand in element[1:]], depth)
        raise InputError(f"MathML's <{element.tag}> has no meaning in a Boolean rule here")

    def _apply(self, head: Element, values: list[float], depth: int) -> float:
        name = (head.text or "").strip()
        if head.tag in _RELATIONS and len(values) > 1:
            return all(_RELATIONS[head.tag](*pair) for pair in pairwise(values))
        if head.tag in _FUNCTIONS:
            return _FUNCTIONS[head.tag](*values)
        if name not in self.functions:
            raise InputError(f"it applies {name or head.tag!r}, which is not defined for these operands")
        *variables, body = self.functions[name]
        arguments = [(variable[0].text or "").strip() for variable in variables]
        return self._value(body, dict(zip(arguments, values, strict=True)), depth + 1)


def write_mathml(formula: Formula, ids: Mapping[str, str]) -> str:
    """The content of a <math> element."""
    tags = {symbol: tag for tag, symbol in _CONNECTIVES.items()}
    Node = tuple[str, list]  # an operator and its operands; a leaf has its XML in place of the operator

    def test(name: str, level: int) -> str:
        return f'<apply><eq/><ci>{ids[name]}</ci><cn type="integer">{level}</cn></apply>'

    opposite = {test(name, 1): test(name, 0) for name in formula.names}

    def negate(node: Node) -> Node:
        return (opposite[node[0]], []) if node[0] in opposite else ("not", [node])

    def combine(symbol: str, operands: list[Node]) -> Node:
        return tags[symbol], operands

    leaves: list[Node] = [(text, []) for text in opposite]
    waiting = [formula.evaluate(leaves, (("<false/>", []), ("<true/>", [])), negate, combine)]
    pieces = []
    while waiting:
        head, operands = waiting.pop()
        pieces.append(f"<apply><{head}/>" if operands else head)
        if operands:
            waiting += [("</apply>", []), *reversed(operands)]
    return "".join(pieces)


_DOCUMENT = """<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version1/core" level="3" version="1"
      xmlns:qual="http://www.sbml.org/sbml/level3/version1/qual/version1" qual:required="true">
  <model>
    <annotation><speciesInStateOrder xmlns="urn:fasteeinfer"/></annotation>
    <listOfCompartments><compartment id="cell" constant="true"/></listOfCompartments>
{}
  </model>
</sbml>
"""


def read_sbml(text: str) -> Network:
    root = _parse(text)
    species = {element.get("id", ""): element for element in root.iterfind("model/*/qualitativeSpecies")}
    if not species:
        raise InputError("it has no qualitative species, so it is not an SBML-qual model")
    names = _names(species)
    _require_boolean(root, species, names)
    parameters = _numbers(root.iterfind("model/listOfParameters/parameter"), "value")
    functions = {
        definition.get("id", ""): body
        for definition in root.iter("functionDefinition")
        for body in definition.iter("lambda")
    }
    rules: dict[str, Formula] = {}
    for transition in root.iterfind("model/*/transition"):
        # The id of an input or an output stands for its level.
        levels = _numbers(transition.iterfind("*/input"), "thresholdLevel")
        levels |= _numbers(transition.iterfind("*/output"), "outputLevel")
        scope = Scope(names, ChainMap(levels, parameters), functions)
        for key in _outputs(transition, species):
            rule = _rule(transition, scope, f"the rule for {names[key]}")
            if rule and rules.setdefault(names[key], rule) != rule:
                raise InputError(f"{names[key]} is defined twice, by transitions with different rules")
    rules |= {names[key]: Formula((), (level,)) for key, level in _fixed_levels(species).items()}
    if root.find(".//speciesInStateOrder") is not None:
        return Network(tuple(names.values()), rules)
    return Network.from_rules(rules, names.values())


def _parse(text: str) -> Element:
    """The document, without the namespaces of its tags and attributes, which programs spell differently."""
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"not valid XML: {error}") from None
    level = [root]
    for _ in range(MAX_NESTING):
        for element in level:
            element.tag = element.tag.rpartition("}")[2]
            if element.keys():
                element.attrib = {key.rpartition("}")[2]: value.strip() for key, value in element.items()}
        if not (level := [child for element in level for child in element]):
            return root
    raise TooLargeError(f"its XML nests over {MAX_NESTING:,} deep")


def _names(species: dict[str, Element]) -> dict[str, str]:
    """Each species' name, by id. Where a name is absent or shared, the id stands in."""
    names = {key: re.sub(r"[^\S ]", " ", element.get("name", "")) or key for key, element in species.items()}
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 or name == key else f"{name}_{key}" for key, name in names.items()}


def _numbers(elements: Iterable[Element], attribute: str) -> dict[str, float]:
    try:
        return {
            e.attrib["id"]: float(e.attrib[attribute]) for e in elements if {"id", attribute} <= {*e.keys()}
        }
    except ValueError as error:
        raise InputError(f"a {attribute} is not a number: {error}") from None


def _require_boolean(root: Element, species: dict[str, Element], names: dict[str, str]) -> None:
    levels = [(key, e.get("maxLevel", e.get("initialLevel", "1"))) for key, e in species.items()]
    for transition in root.iterfind("model/*/transition"):  # maxLevel is optional
        results = [term.get("resultLevel", "1") for term in transition.iterfind("listOfFunctionTerms/*")]
        for output in transition.iterfind("*/output"):
            levels += [(output.get("qualitativeSpecies", ""), level) for level in results]
    if many := dict.fromkeys(names.get(key, key) for key, level in levels if level not in ("0", "1")):
        raise InputError(
            f"multi-valued species, with levels above 1: {', '.join(many)}; only Boolean models can be read, "
            "so Booleanise it first, for example with bioLQM"
        )


def _is_constant(species: Element) -> bool:
    return species.get("constant") in ("true", "1")


def _fixed_levels(species: dict[str, Element]) -> dict[str, str]:
    """The species that can have one level only, with that level."""
    started = {key: element for key, element in species.items() if "initialLevel" in element.attrib}
    # This is how BoolNet writes its constant genes. Other programs' initial levels are a starting state.
    if all(_is_constant(e) and e.get("initialLevel") == e.get("maxLevel") for e in started.values()):
        fixed = {key: element.attrib["initialLevel"] for key, element in started.items()}
    else:
        fixed = {}
    return fixed | {key: "0" for key, element in species.items() if element.get("maxLevel") == "0"}


def _outputs(transition: Element, species: dict[str, Element]) -> list[str]:
    """The ids of the species that the transition sets."""
    if any(
        part.get("transitionEffect") in ("production", "consumption") for part in transition.iterfind("*/*")
    ):
        raise InputError("its transitions produce or consume, so it is a Petri net and not a logical model")
    keys = [output.get("qualitativeSpecies", "") for output in transition.iterfind("*/output")]
    if undeclared := [key for key in keys if key not in species]:
        raise InputError(f"a transition's output, {undeclared[0]!r}, is not a species")
    return [key for key in keys if not _is_constant(species[key])]


def _rule(transition: Element, scope: Scope, where: str) -> Formula | None:
    default = transition.find("listOfFunctionTerms/defaultTerm")
    terms = transition.findall("listOfFunctionTerms/functionTerm")
    if default is None and not terms:
        return None
    otherwise = "0" if default is None else default.get("resultLevel", "0")
    with naming(where):
        conditions = [
            scope.text(condition)
            for term in terms
            if term.get("resultLevel") != otherwise
            for condition in term.iterfind("math")
        ]
    text = " | ".join(conditions)
    if not conditions:
        text = otherwise
    elif otherwise == "1":
        text = f"!({text})"
    return Formula.parse(text, where)


def write_sbml(network: Network) -> str:
    ids = {
        name: f"s_{plain}" if plain == "cell" else plain
        for name, plain in identifiers(network.components).items()
    }
    species = [
        _tag(
            "qualitativeSpecies",
            id=ids[name],
            name=name,
            compartment="cell",
            constant=str(name not in network.rules).lower(),
            maxLevel="1",
        )
        for name in network.components
    ]
    transitions = [line for name in network.rules for line in _transition(name, network.formula(name), ids)]
    lines = _block("listOfQualitativeSpecies", species) + _block("listOfTransitions", transitions)
    return _DOCUMENT.format("\n".join(f"    {line}" for line in lines))


def _tag(name: str, /, **attributes: str) -> str:
    return f"<qual:{name}{''.join(f' qual:{key}={quoteattr(value)}' for key, value in attributes.items())}/>"


def _block(name: str, lines: list[str], **attributes: str) -> list[str]:
    """An element round some lines. The standard forbids empty lists."""
    if not lines:
        return []
    return [_tag(name, **attributes).removesuffix("/>") + ">", *(f"  {x}" for x in lines), f"</qual:{name}>"]


def _transition(target: str, formula: Formula, ids: dict[str, str]) -> list[str]:
    signs = {1: "positive", -1: "negative", 0: "dual"}
    inputs = [
        _tag("input", qualitativeSpecies=ids[name], transitionEffect="none", sign=signs[formula.sign(name)])
        for name in formula.names
    ]
    output = _tag("output", qualitativeSpecies=ids[target], transitionEffect="assignmentLevel")
    if formula.names:
        math = f'<math xmlns="http://www.w3.org/1998/Math/MathML">{write_mathml(formula, ids)}</math>'
        terms = [_tag("defaultTerm", resultLevel="0"), *_block("functionTerm", [math], resultLevel="1")]
    else:
        terms = [_tag("defaultTerm", resultLevel=str(formula.table(())[0]))]
    parts = _block("listOfInputs", inputs) + _block("listOfOutputs", [output])
    return _block("transition", parts + _block("listOfFunctionTerms", terms))
