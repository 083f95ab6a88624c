"""A stored file gives back what was written, or is refused."""

import json

import numpy as np
import pytest

import fasteeinfer as fe
from fasteeinfer.io import store

CONTENT = {
    "name": "TNF-\N{GREEK SMALL LETTER ALPHA}",
    "scores": np.array([0.25, -np.inf]),
    "sums": [1e-300, 7],
}


def test_no_change_of_one_character_is_read_as_other_content(tmp_path):
    store.write(tmp_path / "whole", "shard", CONTENT)
    raw, rng, refused = (tmp_path / "whole").read_bytes(), np.random.default_rng(0), 0
    for position in range(len(raw)):
        other = rng.choice([byte for byte in b'0127aZ"-' if byte != raw[position]])
        (tmp_path / "changed").write_bytes(raw[:position] + bytes([other]) + raw[position + 1 :])
        try:
            found = store.read(tmp_path / "changed", "shard")
        except fe.InputError:
            refused += 1
        else:
            assert store.dumps({key: found[key] for key in CONTENT}) == store.dumps(CONTENT)
    assert refused > 0.95 * len(raw)


def test_indenting_is_no_damage_but_a_lost_checksum_is(tmp_path):
    store.write(path := tmp_path / "file", "result", CONTENT)
    plain = json.loads(path.read_text())
    path.write_text(json.dumps(plain, indent=2, ensure_ascii=False), "utf-8", newline="\r\n")
    assert store.read(path, "result")["name"] == CONTENT["name"]
    del plain["checksum"]
    path.write_text(json.dumps(plain))
    with pytest.raises(fe.InputError, match="checksum"):
        store.read(path, "result")
