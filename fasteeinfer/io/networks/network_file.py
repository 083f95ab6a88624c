"""Loads and saves networks, choosing the format."""

import os
import re
import unicodedata
from pathlib import Path
from typing import Any

from fasteeinfer.io.atomic import write_text
from fasteeinfer.io.definitions import naming, read_definition
from fasteeinfer.models.boolean.network import Network
from fasteeinfer.models.boolean.schema import check_name
from fasteeinfer.utils import Filename, InputError

from .edge_list import INTERACTIONS, read_edges, read_thresholds, write_edges
from .rule_lists import looks_like_bnet, read_bnet, read_rule_list, write_bnet
from .sbml import read_sbml, write_sbml

_WRITERS = {
    ".bnet": write_bnet,
    ".sbml": write_sbml,
    ".xml": write_sbml,
    ".csv": lambda network: write_edges(network, ","),
    ".tsv": lambda network: write_edges(network, "\t"),
}
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}  # of a ranking
_GINSIM = "this is GINsim's own format; export it from GINsim as SBML-qual"
_OTHER_FORMATS = {
    ".bnd": "this is MaBoSS's format, whose rates cannot be read; export its logic as a .bnet, with "
    "`maboss.to_minibn(maboss.load(bnd, cfg)).save('model.bnet')` in pyMaBoSS",
    ".ginml": _GINSIM,
    ".zginml": _GINSIM,
}


def load_network(path: Filename, *, nodes: Filename | None = None, tie: str | None = None) -> Network:
    """See `fasteeinfer.load_network`."""
    if tie not in (None, "off", "keep"):
        raise InputError(f"tie is 'off' or 'keep', not {tie!r}")
    # Neet keeps a network in two files, and either may be given.
    pair = [re.sub(r"-(edges|nodes)\.txt$", f"-{part}.txt", str(path)) for part in ("edges", "nodes")]
    if nodes is None and pair[0] != pair[1] and all(map(os.path.isfile, pair)):
        path, nodes = pair
    thresholds = None
    if nodes is not None:
        with naming(nodes):
            thresholds = read_thresholds(_text(Path(nodes)))
        tie = tie or "keep"
    with naming(path):
        network = _read(Path(path), thresholds, tie)
        if not network.components:
            raise InputError("it holds no rules and no edges")
        for name in network.components:
            check_name(name)
    return network


def check_suffixes(network: Filename | None, ranking: Filename | None) -> None:
    for path, noun, known in (network, "network", _WRITERS), (ranking, "ranking", _SEPARATORS):
        if path and Path(path).suffix.lower() not in known:
            raise InputError(f"{path}: a {noun} is saved as one of {', '.join(known)}")


def save_ranking(ranking: Any, path: Filename) -> None:
    """Cytoscape's "Import Network from File" knows `source`, `interaction` and `target` by name."""
    from fasteeinfer.io.tables.writer import save_frame

    check_suffixes(None, path)
    table = ranking.copy()
    table.insert(1, "interaction", ranking.sign.map(INTERACTIONS))
    save_frame(table, path, _SEPARATORS[Path(path).suffix.lower()])


def save_network(network: Network, path: Filename) -> None:
    check_suffixes(path, None)
    with naming(path):
        text = _WRITERS[Path(path).suffix.lower()](network)
    write_text(path, text)


def _text(path: Path) -> str:
    return unicodedata.normalize("NFC", read_definition(path))  # an accent belongs to its letter


def _read(path: Path, thresholds: dict[str, float] | None, tie: str | None) -> Network:
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise InputError(_OTHER_FORMATS[suffix])
    text = _text(path)
    is_sif = suffix == ".sif"
    if suffix in (".sbml", ".xml") or text.lstrip().startswith(("<?xml", "<sbml")):
        network = read_sbml(text)
    elif not is_sif and (listed := read_rule_list(text)):
        network = listed
    elif suffix == ".bnet" or (not is_sif and looks_like_bnet(text)):
        network = read_bnet(text)
    else:
        return read_edges(text, is_sif, thresholds, tie)
    if thresholds is not None:
        raise InputError("a nodes file goes with an edge list, and this file holds logic rules")
    return network
