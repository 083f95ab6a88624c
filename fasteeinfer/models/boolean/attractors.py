"""Where a network ends up, with no noise and all of its components updated at once."""

from collections.abc import Mapping

import numpy as np

import fasteeinfer._projections as _projections
from fasteeinfer.core import Attractor, Attractors
from fasteeinfer.utils import descending, require_memory, whole_number

from .circuit import Circuit
from .network import Network, hold_masks

# A subspace is a trap space if no rule can take a value in it that its component cannot.
TRAP_SPACES = """
can(0, 0). can(1, 1).
1 { can(N, 0); can(N, 1) } :- component(N, _, _).
can(N, V) :- gate(N, Selector, Low, _), can(Selector, 0), can(Low, V).
can(N, V) :- gate(N, Selector, _, High), can(Selector, 1), can(High, V).
:- component(N, _, Rule), can(Rule, V), not can(N, V).
value(C, V) :- component(N, C, _), can(N, V).
#defined gate/4.
#show value/2.
"""
ONE_STATE = ":- value(C, 0), value(C, 1)."
MINIMAL = "--heuristic=Domain", "--enum-mode=domRec", "--dom-mod=5,16"  # by inclusion, of the shown atoms


def attractors_of(network: Network, holds: Mapping[int, bool], most: int, basins: bool) -> Attractors:
    return (_with_basins if basins else _trap_spaces)(network, holds, whole_number(most, 1, "most"))


def _with_basins(network: Network, holds: Mapping[int, bool], most: int) -> Attractors:
    """Fixed points and cycles, from the successor of every state. The largest basins come first."""
    successors = network.successors()
    d = len(network.components)
    require_memory(20 << d, f"The basins of 2^{d} states")
    held, on = hold_masks(holds, d)
    successors &= ~held
    successors |= on
    labels, examples = _projections.label_basins(successors)
    agreeing = tuple(int(holds[index]) if index in holds else slice(None) for index in range(d))
    basins = np.bincount(labels.reshape([2] * d)[agreeing].ravel(), minlength=len(examples))
    found = []
    for label in descending(basins)[:most]:
        cycle = [examples[label]]
        while (state := successors[cycle[-1]]) != cycle[0]:
            cycle.append(state)
        least = cycle.index(min(cycle))
        states = tuple(f"{state:0{d}b}" for state in cycle[least:] + cycle[:least])
        size = int(basins[label])
        found.append(Attractor(states, size, size / 2 ** (d - len(holds))))
    return Attractors(found, len(examples) <= most)


def _trap_spaces(network: Network, holds: Mapping[int, bool], most: int) -> Attractors:
    """The minimal ones, fixed points first, at any size. Each holds an attractor under every timing."""
    circuit = Circuit("This network")
    d = len(network.components)
    rules = [
        int(holds[index]) if index in holds else network.rule(name).node(circuit, circuit.state)
        for index, name in enumerate(network.components)
    ]
    program = circuit.program([*rules, *map(circuit.state, range(d))])
    facts = [f"component({program.outputs[d + c]}, {c}, {program.outputs[c]})." for c in range(d)]
    gates = enumerate(program.gates, 2 + len(program.inputs))
    facts += [f"gate({place}, {selector}, {low}, {high})." for place, (selector, low, high, _) in gates]
    spaces = _solve(facts, d, most + 1)
    if len(spaces) > most:
        spaces |= _solve([ONE_STATE, *facts], d, most)
    ordered = sorted(spaces, key=lambda space: (space.count("*"), space))
    return Attractors([Attractor((space,)) for space in ordered[:most]], len(spaces) <= most)


def _solve(facts: list[str], d: int, most: int) -> set[str]:
    import clingo

    control = clingo.Control([str(min(most, 2**31 - 1)), *MINIMAL])
    control.add("\n".join([TRAP_SPACES, *facts]))
    control.ground()
    atoms = [[clingo.parse_term(f"value({component}, {value})") for value in "01"] for component in range(d)]
    with control.solve(yield_=True) as answers:
        return {
            "".join("?01*"[answer.contains(off) + 2 * answer.contains(on)] for off, on in atoms)
            for answer in answers
        }
