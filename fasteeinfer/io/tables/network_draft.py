"""What `init --network` adds to a draft: a file's edges as the candidates, and a MIDAS table's treatments."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fasteeinfer.io.networks.network_file import load_network
from fasteeinfer.io.tables.draft import Draft
from fasteeinfer.io.tables.names import Lookup, listing
from fasteeinfer.models.boolean.network import Network
from fasteeinfer.utils.errors import InputError

FEWEST_TIMES = 4  # that can show how fast a signal travels
LONGEST_ROUTE = 10  # edges; a cycle has no end, and every update costs time
INERTIA = 0.3  # so that steps take uneven times; much more, and readouts persist with no need of edges


def add_network(draft: Draft, path: Path, is_gradual: Callable[[], bool]) -> None:
    """`is_gradual` says whether the draft, as it stands, would be given graded dynamics."""
    network = load_network(path)
    treatments = _treatments(draft)
    if not treatments and is_gradual():
        draft.network["dynamics"] = "graded"
    nodes = _match_readings(draft, network, path)
    inputs = [nodes.get(name, name) for name in draft.network["inputs"]]
    components = list(dict.fromkeys([*inputs, *network.components]))
    measured = {nodes[name] for name in draft.readings if name in nodes}
    unmeasured = [
        *draft.data.get("unmeasured", ()),
        *(n for n in components if n not in {*measured, *inputs}),
    ]
    draft.data["unmeasured"] = [nodes.get(name, name) for name in unmeasured]
    draft.network |= {"file": path, "unknown": "listed", "inputs": inputs, "components": components}
    for table in (draft.network, *draft.conditions.values(), *draft.actions.values()):
        for key in table.keys() & {"on", "off", "flip", "inhibit", "scale", "initial"} | _input_levels(table):
            table[key] = _respelt(table[key], nodes, components, path)
    if treatments:
        _add_treatments(draft, network, treatments, nodes)
        _add_start_and_speed(draft, network, measured)
    else:
        draft.network["drivers"] = [name for name in network.inputs if name in measured]


def _treatments(draft: Draft) -> list[int]:
    """MIDAS's fields, other than the cell line."""
    return draft.sheet.like(lambda name: name.startswith("TR:") and "cellline" not in name.lower())


def _input_levels(table: dict[str, Any]) -> set[str]:
    return {"inputs"} if isinstance(table.get("inputs"), dict) else set()


def _match_readings(draft: Draft, network: Network, path: Path) -> dict[str, str]:
    """The node that each of the table's names means."""
    lookup = Lookup(network.components)
    places = {name: lookup.only(name) for name in (*draft.readings, *draft.network["inputs"])}
    nodes = {name: network.components[place] for name, place in places.items() if place is not None}
    if strangers := [name for name in draft.readings if name not in nodes]:
        if len(strangers) == len(draft.readings):
            raise InputError(
                f"{path} has none of the components that the table measures: {listing(strangers)}"
            )
        draft.notes.append(f"not components, since {path.name} lacks them: {listing(strangers)}")
    if fields := draft.data.pop("columns", None):
        draft.data["columns"] = {nodes[name]: field for name, field in fields.items() if name in nodes}
    return nodes


def _respelt(entries: Any, nodes: dict[str, str], components: list[str], path: Path) -> Any:
    names = [nodes.get(name, name) for name in entries]
    if absent := [name for name in names if name not in components]:
        raise InputError(f"{path} lacks {listing(absent)}, which the experiment acts on")
    return dict(zip(names, entries.values(), strict=True)) if isinstance(entries, dict) else names


def _add_treatments(draft: Draft, network: Network, fields: list[int], nodes: dict[str, str]) -> None:
    """A treatment is a node's name, for a stimulus; or that and an "i", for an inhibitor."""
    sheet = draft.sheet
    lookup = Lookup(network.components)
    given = np.array([np.nan_to_num(sheet.numbers(index)) > 0 for index in fields])
    codes, cells = sheet.texts(*fields)
    rows = np.unique(codes, return_index=True)[1]
    tables: list[dict[str, Any]] = [{} for _ in rows]
    labels = [sheet.names[index].split(":")[1] for index in fields]
    for index, label, is_given in zip(fields, labels, given, strict=True):
        inhibits = "inhibitor" in sheet.names[index].lower().split(":")[-1] or lookup.only(label) is None
        place = lookup.only(label.removesuffix("i") if lookup.only(label) is None else label)
        if place is None:
            draft.notes.append(f"CHECK {sheet.names[index]}: it names no node, so it does nothing")
            continue
        if len(set(np.nan_to_num(sheet.numbers(index))) - {0}) > 1:
            draft.notes.append(f"CHECK {sheet.names[index]}: each of its doses is taken to act in full")
        node = network.components[place]
        key = "on"
        if inhibits:
            own = [readings for name, readings in draft.readings.items() if nodes.get(name) == node]
            key = "off" if own and _is_silenced(own[0], is_given) else "inhibit"
        if key == "on" and node in network.inputs:
            draft.network["inputs"].append(node)
        if key == "off":
            draft.notes.append(f"{label} silences the readings of {node} too, so it is `off`, not `inhibit`")
        for table, row in zip(tables, rows, strict=True):
            if key == "on" and node in network.inputs:
                table.setdefault("inputs", {})[node] = int(is_given[row])
            elif is_given[row]:
                table.setdefault(key, []).append(node)
    for table in tables:
        if on := [name for name in table.pop("on", ()) if name not in table.get("off", ())]:
            table["on"] = on
    names = ["+".join(np.compress(given[:, row], labels)) or "untreated" for row in rows]
    draft.conditions = dict(zip(names, tables, strict=True))
    draft.data["condition"] = [sheet.names[index] for index in fields]
    draft.data["conditions"] = {
        name: [c for c, n in zip(cells, names, strict=True) if n == name] for name in names
    }


def _is_silenced(readings: Any, inhibited: Any) -> bool:
    """Whether a node that responds never does under its own inhibitor, though it was read there."""
    free = readings[~inhibited & ~np.isnan(readings)]
    blocked = readings[inhibited & ~np.isnan(readings)]
    if not (free.size and blocked.size):
        return False
    return bool(blocked.max() < (free.min() + free.max()) / 2)


def _add_start_and_speed(draft: Draft, network: Network, measured: set[str]) -> None:
    """Before a stimulus, a node that needs an activator is off. The signal must then reach the readouts."""
    signs = {name: network.signs(name) for name in network.rules}
    draft.network["initial"] = {name: 0 for name, row in signs.items() if max(row.values(), default=0) > 0}
    depth = 0  # of the longest route to a readout
    upstream = measured
    while depth < LONGEST_ROUTE and (upstream := {s for node in upstream for s in signs.get(node, ())}):
        depth += 1
    depth = max(depth, 1)
    gaps = len(np.unique(draft.times)) - 1
    if gaps + 1 < FEWEST_TIMES:
        draft.network |= {"substeps": depth, "inertia": 0}
    else:
        draft.network |= {"substeps": math.ceil(depth / gaps / (1 - INERTIA)), "inertia": INERTIA}
    draft.network.pop("settle", None)
    draft.model = "bernoulli" if draft.model == "bernoulli" else "gaussian"  # MIDAS's readings are normalised
