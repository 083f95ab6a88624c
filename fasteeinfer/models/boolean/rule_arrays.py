"""Every rule of a problem as flat arrays, which `src_ext/rules.pxi` evaluates with no table of states."""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.unknowns import Unknown
from fasteeinfer.models.boolean.circuit import Circuit, Kind, weighted_terms
from fasteeinfer.models.boolean.rules import LogicRule, ThresholdRule

Ints = NDArray[np.int32]
LANES = 32  # candidates that are evaluated at once
GATE = -1  # an instruction that is no input
FEW_TERMS = 6  # sources and unknowns: a threshold with more is quicker as a sum than as a circuit


@dataclass(frozen=True, eq=False)
class RuleArrays:
    """Each `first_x` says where each target's, or each unknown's, stretch of `x` starts."""

    first_instruction: Ints
    instructions: Ints  # [instruction, 4]: GATE and its operands, or a `Kind` and its component or value
    output: Ints  # [target]: the place of its circuit's value, or -1 for a weighted sum
    first_link: Ints
    links: Ints  # [link, 4]: the source (-1 for a bias), target, unknown (or -1) and first of its `weights`
    weights: NDArray[np.int64]
    first_slot: Ints
    slots: Ints  # the unknowns in each rule
    first_value: Ints
    prior: NDArray[np.float64]  # [value]
    is_edge: NDArray[np.uint8]  # [value]: whether it counts towards the in-degree
    most_edges: int

    @classmethod
    def of(
        cls, rules: Sequence[LogicRule | ThresholdRule], unknowns: Sequence[Unknown], most_edges: int | None
    ) -> "RuleArrays":
        first_value = starts(unknown.values for unknown in unknowns)
        programs = []
        outputs = []
        links = []
        weights = list[int]()
        for target, rule in enumerate(rules):
            is_wide = len(rule.sources) + len(rule.slots) > FEW_TERMS
            if isinstance(rule, ThresholdRule) and is_wide and not rule.inhibitors:
                instructions = list[Any]()
                output = -1
                own = []
                for source, slot, values in weighted_terms(rule):
                    unknown = -1 if slot is None else slot.unknown
                    own.append((-1 if source is None else source, target, unknown, len(weights)))
                    weights += values
            else:
                instructions, output = _instructions(rule, first_value)
                own = [(source, target, -1, 0) for kind, source, _, _ in instructions if kind == Kind.STATE]
            programs.append(instructions)
            outputs.append(output)
            links.append(own)
        return cls(
            starts(programs),
            _joined(programs).reshape(-1, 4),
            np.array(outputs, np.int32),
            starts(links),
            _joined(links).reshape(-1, 4),
            np.array(weights, np.int64),
            starts(rule.slots for rule in rules),
            _joined(rule.unknowns for rule in rules),
            first_value,
            np.array([chance for unknown in unknowns for chance in unknown.prior], np.float64),
            np.array([u.kind == "edge" and value != 0 for u in unknowns for value in u.values], np.uint8),
            len(rules) if most_edges is None else min(most_edges, len(rules)),
        )


def _instructions(rule: LogicRule | ThresholdRule, first_value: Ints) -> tuple[list[Any], int]:
    circuit = Circuit(f"The rule for {rule.components[rule.target]}")
    program = circuit.program([circuit.rule(rule, circuit.state)])
    loads = [
        (kind, index if kind == Kind.STATE else first_value[index] + value, 0, 0)
        for kind, index, value in program.inputs
    ]
    return [*loads, *((GATE, *gate[:3]) for gate in program.gates.tolist())], int(program.outputs[0])


def starts(parts: Iterable[Sized]) -> Ints:
    return np.cumsum([0, *map(len, parts)], dtype=np.int32)


def _joined(parts: Iterable[Iterable[Any]]) -> Ints:
    return np.array([item for part in parts for item in part], np.int32)
