import pytest

from fasteeinfer.utils.blocks import Section, TableBlock, as_text

NAMES = ["undefined_genus_of_Enterobacteriaceae", "Clostridium difficile", "Escherichia-coli"]


@pytest.mark.parametrize("width", [45, 60, 80, 100])
def test_no_name_is_split_and_no_line_is_wider_than_the_terminal(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    rows = [[name, ", ".join(NAMES), *[0.125] * 4] for name in NAMES]
    table = TableBlock(["component", "regulators", *NAMES, "mean"], rows, 2, 0)
    text = as_text([Section("Title", [table, f"These are flat: {', '.join(NAMES)}."])])
    assert max(map(len, text.splitlines())) <= width
    assert text.count("0.125") == 12
    for name in NAMES:
        assert text.count(name) == text.count(name[:6]) >= 6
