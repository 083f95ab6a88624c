"""SBML-qual, for models whose species have the levels 0 and 1, and the MathML of its conditions."""

import math
import operator
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import product
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring
from xml.sax.saxutils import quoteattr

from fasteeinfer.io.definitions import identifiers, naming
from fasteeinfer.models.boolean.logic import MAX_NESTING, Formula
from fasteeinfer.models.boolean.network import Network
from fasteeinfer.utils import AnyDict, InputError, TooLargeError, require_among

MAX_COMPARED = 16  # species in one piece of arithmetic, which is read by trying all their levels

_CONNECTIVES = {"and": "&", "or": "|", "xor": "^", "implies": "=>", "equivalent": "<=>"}
_RELATIONS = {"eq": "eq", "neq": "ne", "gt": "gt", "geq": "ge", "lt": "lt", "leq": "le"}  # in `operator`
_OF_ANY_NUMBER: AnyDict = {
    "and": all,
    "or": any,
    "xor": lambda values: sum(map(bool, values)) % 2,
    "plus": sum,
    "times": math.prod,
    "min": min,
    "max": max,
}
_FUNCTIONS: AnyDict = {
    "not": operator.not_,
    "implies": lambda premise, conclusion: not premise or bool(conclusion),
    "minus": lambda first, second=None: -first if second is None else first - second,
    "divide": operator.truediv,
    "power": math.pow,
    "rem": math.fmod,
    "quotient": lambda first, second: int(first / second),
    "abs": abs,
    "floor": math.floor,
    "ceiling": math.ceil,
}


@dataclass
class Scope:
    """What the identifiers in a condition stand for. Tags are expected without their namespaces."""

    species: dict[str, str]  # each one's name, by id
    numbers: dict[str, float]
    functions: AnyDict  # the <lambda> of each function definition
    _comparisons: dict[Any, str] = field(default_factory=dict)

    def text(self, condition: Element) -> str:
        """A <math> element as the text of a formula, which binds at least as tightly as "or"."""
        words: list[str] = []
        waiting: list[Any] = [condition]
        while waiting:
            item = waiting.pop()
            if isinstance(item, str):
                words.append(item)
                continue
            applied: Any = item.tag == "apply" and len(item) > 1 and item[0].tag
            if item.tag in ("math", "semantics") and len(item):
                waiting.append(item[0])
            elif applied == "not" and len(item) == 2:
                waiting += item[1], "!"
            elif symbol := _CONNECTIVES.get(applied):
                joined = [piece for operand in item[:0:-1] for piece in (f" {symbol} ", operand)][1:]
                waiting += joined if not (words or waiting) and symbol in "&|^" else [")", *joined, "("]
            else:
                words.append(self._comparison(item))
        return "".join(words)

    def _comparison(self, element: Element) -> str:
        key = tuple((part.tag, part.text, len(part)) for part in element.iter())
        if key not in self._comparisons:
            ids = list(dict.fromkeys(text for _, text, _ in key if text in self.species))
            if len(ids) > MAX_COMPARED:
                raise TooLargeError(f"it does arithmetic on over {MAX_COMPARED} species at once")
            cases = [
                dict(zip(ids, levels, strict=True)) for levels in product((False, True), repeat=len(ids))
            ]
            try:
                held = [case for case in cases if self._value(element, case)]
            except InputError:
                raise
            except (ArithmeticError, IndexError, RecursionError, TypeError, ValueError) as error:
                raise InputError(f"its MathML cannot be evaluated: {error}") from None
            products: Any = [[(self.species[id_], case[id_]) for id_ in case] for case in held]
            shortest = Formula.from_products(Formula.from_products(products, "").products(""), "")
            self._comparisons[key] = f"({shortest})" if shortest.tokens[2:] else str(shortest)
        return self._comparisons[key]

    def _value(self, element: Any, levels: dict[Any, Any]) -> Any:
        text = element.text
        match element.tag:
            case "true" | "false":
                return element.tag == "true"
            case "cn" if len(element):
                second = float(element[0].tail)
                return float(text) / second if element.get("type") == "rational" else float(text) * 10**second
            case "cn":
                return float(text)
            case "ci" if text in levels or text in self.numbers:
                return levels.get(text, self.numbers.get(text))
            case "ci":
                raise InputError(f"it uses {text!r}, which is not a species, and has no level or value")
            case "piecewise":
                chosen = [
                    piece for piece in element if piece.tag == "otherwise" or self._value(piece[1], levels)
                ]
                return self._value(chosen[0][0], levels)
            case "apply":
                return self._apply(element[0], [self._value(operand, levels) for operand in element[1:]])
        raise InputError(f"MathML's <{element.tag}> has no meaning in a Boolean rule here")

    def _apply(self, head: Any, values: list[float]) -> Any:
        name = head.tag
        if name in _RELATIONS and values[1:]:
            return all(map(getattr(operator, _RELATIONS[name]), values, values[1:]))
        if name in _OF_ANY_NUMBER:
            return _OF_ANY_NUMBER[name](values)
        if name in _FUNCTIONS:
            return _FUNCTIONS[name](*values)
        if head.text not in self.functions:
            raise InputError(f"it applies {head.text or name!r}, which is not defined for these operands")
        *variables, body = self.functions[head.text]
        return self._value(body, dict(zip((variable[0].text for variable in variables), values, strict=True)))


def _mathml(formula: Formula, ids: dict[str, str]) -> str:
    """The content of a <math> element. It is built as nested tuples, since a formula may be very deep."""
    tags = {symbol: tag for tag, symbol in _CONNECTIVES.items()}
    leaves: Any = [
        f'<apply><eq/><ci>{ids[name]}</ci><cn type="integer">1</cn></apply>' for name in formula.names
    ]

    def negate(node: Any) -> Any:
        return node.replace(">1<", ">0<") if node in leaves else ("<apply><not/>", node, "</apply>")

    def combine(symbol: str, operands: Any) -> Any:
        return f"<apply><{tags[symbol]}/>", *operands, "</apply>"

    waiting = [formula.evaluate(leaves, ("<false/>", "<true/>"), negate, combine)]
    pieces = []
    while waiting:
        if isinstance(node := waiting.pop(), str):
            pieces.append(node)
        else:
            waiting += reversed(node)
    return "".join(pieces)


def read_sbml(text: str) -> Network:
    root = _parse(text)
    species = {element.get("id", ""): element for element in root.iterfind("model/*/qualitativeSpecies")}
    if not species:
        raise InputError("it has no qualitative species, so it is not an SBML-qual model")
    names = _names(species)
    transitions = root.findall("model/*/transition")
    _require_boolean(transitions, species, names)
    parameters = _numbers(root, "model/listOfParameters/parameter", "value")
    functions = {each.get("id", ""): each.find("*/lambda") for each in root.iter("functionDefinition")}
    rules: dict[str, Formula] = {}
    for transition in transitions:
        # The id of an input or an output stands for its level.
        levels = _numbers(transition, "*/input", "thresholdLevel") | _numbers(
            transition, "*/output", "outputLevel"
        )
        scope = Scope(names, parameters | levels, functions)
        for key in _outputs(transition):
            name = names[key]
            rule = not _is_constant(species[key]) and _rule(transition, scope, f"the rule for {name}")
            if rule and rules.setdefault(name, rule) != rule:
                raise InputError(f"{name} is defined twice, by transitions with different rules")
    # This is how BoolNet writes its constant genes. Other programs' initial levels are a starting state.
    started = [each for each in species.values() if each.get("initialLevel")]
    are_fixed = all(
        _is_constant(each) and each.get("initialLevel") == each.get("maxLevel") for each in started
    )
    for key, each in species.items():
        if each.get("maxLevel") == "0" or (are_fixed and each in started):
            rules[names[key]] = Formula((), (each.attrib["maxLevel"],))
    if root.findall(".//speciesInStateOrder"):
        return Network(tuple(names.values()), rules)
    return Network.from_rules(rules, names.values())


def _parse(text: str) -> Element:
    """The document, without the namespaces of its tags and attributes, which programs spell differently."""
    try:
        root = fromstring(text.lstrip())
    except ParseError as error:
        raise InputError(f"not valid XML: {error}") from None
    level = [root]
    for _ in range(MAX_NESTING):
        for element in level:
            element.tag = element.tag.rpartition("}")[2]
            element.text = element.text and element.text.strip()
            element.attrib = {key.rpartition("}")[2]: value.strip() for key, value in element.items()}
        if not (level := [child for element in level for child in element]):
            return root
    raise TooLargeError(f"its XML nests over {MAX_NESTING:,} deep")


def _names(species: dict[str, Element]) -> dict[str, str]:
    """Each species' name, by id. Where a name is absent or shared, the id stands in."""
    names = {key: re.sub(r"[^\S ]", " ", element.get("name", "")) or key for key, element in species.items()}
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 or name == key else f"{name}_{key}" for key, name in names.items()}


def _numbers(parent: Any, path: str, attribute: str) -> dict[str, float]:
    try:
        return {
            each.get("id"): float(each.get(attribute))
            for each in parent.iterfind(f"{path}[@id][@{attribute}]")
        }
    except ValueError as error:
        raise InputError(f"a {attribute} is not a number: {error}") from None


def _require_boolean(transitions: list[Element], species: dict[str, Element], names: dict[str, str]) -> None:
    levels = [(key, e.get("maxLevel", e.get("initialLevel", "1"))) for key, e in species.items()]
    for transition in transitions:  # maxLevel is optional
        effects = {part.get("transitionEffect") for part in transition.iterfind("*/*")}
        if effects & {"production", "consumption"}:
            raise InputError(
                "its transitions produce or consume, so it is a Petri net and not a logical model"
            )
        require_among(_outputs(transition), species, "a transition's output", "a species")
        results = [term.get("resultLevel", "1") for term in transition.iterfind("listOfFunctionTerms/*")]
        levels += product(_outputs(transition), results)
    if many := dict.fromkeys(names[key] for key, level in levels if level not in ("0", "1")):
        raise InputError(
            f"multi-valued species, with levels above 1: {', '.join(many)}; only Boolean models can be read, "
            "so Booleanise it first, for example with bioLQM"
        )


def _is_constant(species: Element) -> bool:
    return species.get("constant") in ("true", "1")


def _outputs(transition: Element) -> list[str]:
    return [output.get("qualitativeSpecies", "") for output in transition.iterfind("*/output")]


def _rule(transition: Element, scope: Scope, where: str) -> Formula | None:
    if not (transition.findall("*/defaultTerm") or transition.findall("*/functionTerm")):
        return None
    is_on_by_default = transition.findall("*/defaultTerm[@resultLevel='1']")
    otherwise = "1" if is_on_by_default else "0"
    with naming(where):
        text = " | ".join(
            map(scope.text, transition.iterfind(f"*/functionTerm[@resultLevel!='{otherwise}']/math"))
        )
    return Formula.parse(f"!({text})" if text and is_on_by_default else text or otherwise, where)


def write_sbml(network: Network) -> str:
    ids = {
        name: "s_cell" if plain == "cell" else plain
        for name, plain in identifiers(network.components).items()
    }
    species = [
        f'<qual:qualitativeSpecies qual:id="{ids[name]}" qual:name={quoteattr(name)} qual:compartment="cell" '
        f'qual:constant="{str(name not in network.rules).lower()}" qual:maxLevel="1"/>'
        for name in network.components
    ]
    transitions = [line for name in network.rules for line in _transition(name, network.formula(name), ids)]
    lines = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        '<sbml xmlns="http://www.sbml.org/sbml/level3/version1/core" level="3" version="1"',
        '      xmlns:qual="http://www.sbml.org/sbml/level3/version1/qual/version1" qual:required="true">',
        "<model>",
        '<annotation><speciesInStateOrder xmlns="urn:fasteeinfer"/></annotation>',
        '<listOfCompartments><compartment id="cell" constant="true"/></listOfCompartments>',
        *_block("listOfQualitativeSpecies", species),
        *_block("listOfTransitions", transitions),
        "</model>\n</sbml>\n",
    ]
    return "\n".join(lines)


def _block(name: str, lines: list[str]) -> list[str]:
    """An element round some lines. The standard forbids empty lists."""
    return lines and [f"<qual:{name}>", *map("  {}".format, lines), f"</qual:{name}>"]


def _transition(target: str, formula: Formula, ids: dict[str, str]) -> list[str]:
    signs = "dual", "positive", "negative"
    inputs = [
        f'<qual:input qual:qualitativeSpecies="{ids[name]}" qual:transitionEffect="none" '
        f'qual:sign="{signs[formula.sign(name)]}"/>'
        for name in formula.names
    ]
    output = f'<qual:output qual:qualitativeSpecies="{ids[target]}" qual:transitionEffect="assignmentLevel"/>'
    default = 0 if inputs else formula.diagram[1]  # its root
    terms = [f'<qual:defaultTerm qual:resultLevel="{default}"/>']
    if inputs:
        condition = f'<math xmlns="http://www.w3.org/1998/Math/MathML">{_mathml(formula, ids)}</math>'
        terms.append(f'<qual:functionTerm qual:resultLevel="1">{condition}</qual:functionTerm>')
    parts = _block("listOfInputs", inputs) + _block("listOfOutputs", [output])
    return _block("transition", parts + _block("listOfFunctionTerms", terms))
