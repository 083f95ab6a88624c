"""Tables laid out as the field's tools write them, with invented names and numbers."""

import bz2
import gzip
import lzma
import re
import tomllib
from datetime import datetime, time, timedelta
from zipfile import ZipFile

import numpy as np
import pytest
from click.testing import CliRunner
from openpyxl import Workbook
from scipy import sparse

import fasteeinfer as fe
from fasteeinfer.cli import main

A, B = [3, 40, 52, 7], [61, 55, 8, 12]
STEPS, MINUTES = [0, 1, 2, 3], [0, 10, 20, 30]
CLOCK = ["0:00:00", "0:10:00", "0:20:00", "0:30:00"]


def line(*parts):
    cells = [cell for part in parts for cell in (part if isinstance(part, list) else [part])]
    return "\t".join(map(str, cells)) + "\n"


def matrix(corner, samples, a=(), b=()):
    return line(corner, samples) + line("A1", list(a), A) + line("B1", list(b), B)


def down(*columns):
    return "".join(line(*cells) for cells in zip(*columns, strict=True))


def quoted(label, cells):
    return line(label, [f'"{cell}"' for cell in cells])


def geo(titles, *characteristics):
    accessions = ["GSM74", "GSM71", "GSM72", "GSM73"]
    return (
        '!Series_title\t"Stress, over time"\n!Series_summary\t"A1, B1, and more; day 3"\n\n'
        + quoted("!Sample_title", titles)
        + quoted("!Sample_geo_accession", accessions)
        + quoted("!Sample_submission_date", ["Mar 14 2020"] * 4)
        + "".join(quoted("!Sample_characteristics_ch1", cells) for cells in characteristics)
        + quoted("!Sample_taxid_ch1", [562] * 4)
        + "!series_matrix_table_begin\n"
        + matrix('"ID_REF"', accessions)
        + "!series_matrix_table_end\n"
    )


PREAMBLE = "Software Version\t3.1\nDate\t1/2/2020\nTime\t9:15:00 AM\n" + "Setting\t5\n" * 12 + "\n600\n\n"
KINETIC = line("Time", "T° 600", "A1", "B1") + down(CLOCK, [30.1, 30, 30, 30.2], A, B)
CYCLES = line("Cycle Nr.", [1, 2, 3, 4]) + line("Time [s]", MINUTES) + line("Temp. [°C]", [37, 37.1, 37, 37])
WELLS_DOWN = CYCLES + line("A1", A) + line("B1", B)
BAMS = [f"/runs/2020/wt_{hours}h.sorted.bam" for hours in MINUTES]
PLACES = ["Chr", "Start", "End", "Strand", "Length"]

FORMATS = {  # the text, and its times
    "featureCounts": (
        "# Program:featureCounts; Command:-a\n"
        + matrix("Geneid", PLACES + BAMS, [1, 5, 90, "+", 86], ["2;2", "5;70", "9;99", "-;-", 35]),
        MINUTES,
    ),
    "lengths and accessions": (
        matrix("Geneid", ["Length", "SRR9", "SRR7", "SRR8", "SRR1"], [86], [35]),
        STEPS,
    ),
    "names beside ids": (
        matrix("gene_id", ["product", "S1", "S2", "S10", "S3"], ["kinase"], ["pump"]),
        STEPS,
    ),
    "MetaPhlAn": (
        "#mpa_v3\n" + matrix("clade_name", ["NCBI_tax_id", "day0", "day1", "day2", "day3"], [2], ["2|9"]),
        STEPS,
    ),
    "names in the last column": (line("t0", "t1", "t2", "t3", "gene") + line(A, "A1") + line(B, "B1"), STEPS),
    "numbered samples": (matrix("#OTU ID", [11, 12, 13, 14]), STEPS),
    "times in the header": (matrix("gene", MINUTES), MINUTES),
    "times from R": (matrix("", [f"X{minutes}" for minutes in MINUTES]), MINUTES),
    "hyphens": (matrix("", [f"day-{day}" for day in STEPS]), STEPS),
    "words and spaces": (matrix("", [f"Day {day}" for day in MINUTES]), MINUTES),
    "mixed units": (matrix("gene", ["0", "30 min", "1 h", "90 min"]), np.array(STEPS) / 48),
    "two units": (matrix("well", ["0 h", "0 h 30 min", "1 h", "1 h 30 min"]), np.array(STEPS) / 48),
    "statistics": (
        line("gene", "s1", "s2", "s3", "s4", "log2FC") + line("A1", A, 2) + line("B1", B, 3),
        STEPS,
    ),
    "dates": (matrix("taxon", [f"2024-03-0{day + 1}" for day in STEPS]), STEPS),
    "GEO": (
        geo("wxyz", ["age: 5", "age: 6", "age: 7", "age: 9"], [f"time: {m} min" for m in MINUTES]),
        MINUTES,
    ),
    "GEO titles": (geo([f"cells, {m}min, rep1" for m in MINUTES], ["strain: wt"] * 4), MINUTES),
    "Gen5": (
        PREAMBLE + KINETIC + "\nResults\n\t1\t2\t3\t4\t5\nA\t1\t2\t3\t4\t5\tMax V\n",
        np.array(MINUTES) / 1440,
    ),
    "Tecan": ("Date:\t1.2.2020\nTime:\t9:15\n\nOD\n" + WELLS_DOWN + "\nEnd Time:\t1.2.2020 10:00\n", MINUTES),
    "labels in two columns": (
        line("", "Cycle", [1, 2, 3, 4]) + matrix("Well", ["Time(s)", *MINUTES], [""], [""]),
        MINUTES,
    ),
    "a run that was stopped": (PREAMBLE + KINETIC + "0:00:00\t\t\t\n" * 2, np.array(MINUTES) / 1440),
    "minutes before the first hour": (
        line("Time", "T 600", "A1", "B1") + down(["0:00", "30:00", "1:00:00", "1:30:00"], [30, 31] * 2, A, B),
        np.array(STEPS) / 48,
    ),
    "hours before the first day": (
        line("Time", "A1", "B1") + down(["22:00", "23:00", "24:00:00", "25:00:00"], A, B),
        np.arange(22, 26) / 24,
    ),
    "dots from R": (matrix("#OTU ID", [f"day.{day}" for day in MINUTES]), MINUTES),
    "units from R": (matrix("", [f"X{minutes}.min" for minutes in MINUTES]), MINUTES),
    "times in row names": (line("", "A1", "B1") + down([f"day{day}" for day in MINUTES], A, B), MINUTES),
    "a folder named like a time": (matrix("Geneid", [f"lab_3d/wt_{t}h.bam" for t in MINUTES]), MINUTES),
    "many exons": (matrix("Geneid", ["Chr", "width", *MINUTES], ["7;" * 70_000, 9], [5, 9]), MINUTES),
    "GEO characteristics in any order": (
        geo("wxyz", ["time: 0", "time: 10", "agent: x", "agent: x"], ["", "", "time: 20", "time: 30"]),
        MINUTES,
    ),
    "units": (line("time", "A1", "B1") + line("min", "a.u.", "a.u.") + down(MINUTES, A, B), MINUTES),
    "a unit named like a time": (
        line("Time (min)", "A1", "B1") + line("min", "mM", "mM") + down(MINUTES, A, B),
        MINUTES,
    ),
    "numbered columns": (line("time", "A1", "B1") + line("", 1, 2) + down(MINUTES, A, B), MINUTES),
}


def problem(components=("A1", "B1"), **data):
    return fe.Problem(network={"components": list(components)}, data=data)


@pytest.fixture
def save(tmp_path):
    def saver(text, name="table.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return saver


def init(path, *options):
    return CliRunner().invoke(main, ["init", str(path), *options])


def drafted(path, *options):
    result = init(path, *options)
    assert result.exit_code == 0, result.output
    return fe.read_data(path, fe.Problem(**tomllib.loads(result.stdout)))


def assert_read(data, times=STEPS):
    assert (data.columns, data.values.T.tolist()) == (("A1", "B1"), [A, B])
    np.testing.assert_allclose(data.times, times)


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_read_with_a_problem_and_by_its_draft(save, name):
    text, times = FORMATS[name]
    assert_read(fe.read_data(save(text), problem()), times)
    assert_read(drafted(save(text)), times)


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_tables(tmp_path, suffix, library):
    path, packed = tmp_path / f"series.txt.{suffix}", library.compress(FORMATS["GEO"][0].encode())
    path.write_bytes(packed)
    assert_read(fe.read_data(path, problem()), MINUTES)
    path.write_bytes(packed[:-20])
    with pytest.raises(fe.InputError, match="cannot read"):
        fe.read_data(path, problem())


def test_a_zip_file_holds_one_table(tmp_path):
    with ZipFile(path := tmp_path / "table.zip", "w") as archive:
        archive.writestr("table.txt", matrix("gene", STEPS))
    assert_read(fe.read_data(path, problem()))
    with ZipFile(path, "a") as archive:
        archive.writestr("other.txt", matrix("gene", MINUTES))
    with pytest.raises(fe.InputError, match="one file"):
        fe.read_data(path, problem())


def test_an_open_quote_in_an_unused_column_does_not_swallow_samples(save):
    with pytest.raises(fe.InputError, match=r"quote left open.*line 3"):
        fe.read_data(save(line("A1", "B1", "remark") + down(A, B, ["", '"odd', "", ""])), problem())


def test_geo_series_are_told_apart_by_titles_or_characteristics(save):
    times, strains = [f"time: {t} h" for t in (0, 2, 0, 2)], [f"line: {s}" for s in ("wt", "wt", "ko", "ko")]
    for text in geo(["wt 0h", "wt 2h", "ko 0h", "ko 2h"]), geo("wxyz", times, strains):
        assert_read(data := drafted(save(text)), [0, 2, 0, 2])
        assert data.trajectories == ("wt", "ko")


def test_the_parts_of_a_date_are_neither_times_nor_components(save):
    header = line("index", "A1", "B1", "year", "month", "day", "days-since-start")
    rows = down("wxyz", A, B, [2020, 2020, 2021, 2021], [12, 12, 1, 1], [15, 25, 4, 14], MINUTES)
    assert_read(drafted(save(header + rows)), MINUTES)


def test_a_draft_points_out_components_that_are_spelt_almost_alike(save):
    result = init(save(matrix("gene", MINUTES) + line("a1", B) + line("B1.", A)))
    assert "CHECK B1., a1" in result.stdout


def test_a_small_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("fasteeinfer.io.tables.sources.MAX_BYTES", 2**21)
    (tmp_path / "big.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2**20))
    with pytest.raises(fe.TooLargeError):
        fe.read_data(tmp_path / "big.csv.gz", problem())


SECOND_READ = line("Time", "T° GFP", "A1", "B1") + down(CLOCK, [30] * 4, B, A)
AMBIGUOUS = [  # the text, the refusal, the line that settles it, and the times then
    (matrix("gene", ["pre", "T1", "T2", "T3"]), "'pre' is named unlike", {"times": {"pre": 0}}, STEPS),
    (
        matrix("", ["score", "s1", "s2", "s3", "s4"], [9], [9]),
        "'score'",
        {"drop": {"header": "score"}},
        STEPS,
    ),
    (matrix("gene", ["ctrl", "s1", "s2", "s3"]), 'sample = "gene"', {"sample": "gene"}, STEPS),
    (matrix("gene", [905, 901, 903, 902]), "could be times", {"sample": "gene"}, STEPS),
    (matrix("gene", ["m1_1", "m1_2", "m2_1", "m2_2"]), "could be times", {"sample": "gene"}, STEPS),
    (matrix("gene", ["S1", "S10", "S2", "S3"]), "could be times", {"sample": "gene"}, STEPS),
    (
        matrix("gene", ["ctrl_0h", "uv_1h", "uv_2h", "uv_3h"]),
        "cannot tell the series",
        {"time": "gene"},
        STEPS,
    ),
    (geo("wxyz", [f"drug time: {t}h" for t in (4, 1, 2, 3)]), 'time = "drug time"', {"step": 1}, STEPS),
    (matrix("gene_id", [2, 4, 6, 8]), 'time = "gene_id"', {"time": "gene_id"}, [2, 4, 6, 8]),
    (f"OD\n{KINETIC}\nGFP\n{KINETIC}", "OD at line 2, GFP at line 9", {"block": 1}, np.array(MINUTES) / 1440),
    (SECOND_READ + "OD\n" + KINETIC, "2 tables.*OD at line 7", {"block": 2}, np.array(MINUTES) / 1440),
    (f"OD\n{WELLS_DOWN}\nGFP\n{CYCLES}{line('A1', B)}{line('B1', A)}", "GFP", {"block": 1}, MINUTES),
]


@pytest.mark.parametrize(("text", "message", "settings", "times"), AMBIGUOUS)
def test_what_is_ambiguous_is_refused_until_a_line_settles_it(save, text, message, settings, times):
    with pytest.raises(fe.InputError, match=message):
        fe.read_data(save(text), problem())
    assert_read(fe.read_data(save(text), problem(**settings)), times)


def test_titled_tables_may_each_be_a_series(save):
    data = fe.read_data(save(f"Mouse 1\n{KINETIC}\nMouse 2\n{KINETIC}"), problem(block="all"))
    assert (data.starts.tolist(), data.values[:, 0].tolist()) == ([0, 4, 8], A + A)


def test_a_heading_between_rows_is_no_footer(save):
    text = line("time", "A1", "B1") + down(STEPS[:2], A[:2], B[:2]) + "\nAfter lunch\n"
    assert_read(fe.read_data(save(text + down(STEPS[2:], A[2:], B[2:])), problem()))


def test_the_rest_of_a_name_is_its_series(save):
    path = save(matrix("gene", ["wt_0h", "ko_0h", "wt_2h", "ko_2h"]))
    for data in (fe.read_data(path, problem()), drafted(path)):
        assert (data.trajectories, data.values[:, 0].tolist()) == (("wt", "ko"), [3, 52, 40, 7])


SPARSE = "mouse,strain,time,A1,B1\nm1,wt,0,1,1\n,,1,2,2\nm2,ko,2,8,8\n,,3,9,9\n"


@pytest.mark.parametrize(
    ("settings", "values"),
    [
        ({"drop": {"mouse": "m2"}}, [1, 2]),
        ({"keep": {"mouse": "m2"}}, [8, 9]),
        ({"drop": {"strain": "ko"}}, [1, 2]),
        ({"drop": {"time": 2}}, [1, 2, 9]),
    ],
)
def test_names_are_filled_down_before_samples_are_selected(save, settings, values):
    assert fe.read_data(save(SPARSE), problem(**settings)).values[:, 0].tolist() == values


def test_genes_named_like_a_time_or_a_series_are_genes(save):
    others = "".join(line(name, [9, 1, 5, 2]) for name in ("C1", "D1", "T", "run"))
    assert_read(fe.read_data(save(matrix("gene", MINUTES) + others), problem()), MINUTES)


def test_long_form_may_spell_a_name_in_two_ways(save):
    path = save(line("gene", "day", "value") + down(["A1", "a1", "A1.", "A1"] + ["B1"] * 4, STEPS * 2, A + B))
    assert_read(fe.read_data(path, problem()))
    assert_read(drafted(path))


def test_a_blank_is_no_ditto_where_names_are_repeated(save):
    with pytest.raises(fe.InputError, match="line 4: mouse is blank"):
        fe.read_data(save("mouse,time,A1,B1\nm1,0,1,1\nm1,1,1,1\n,2,1,1\nm2,3,1,1\n"), problem())


def test_a_blank_treatment_is_untreated(save):
    text = "TR:x:CellLine,TR:EGF,TR:Meki,DA:ALL,DV:A1,DV:B1\n"
    text += "1,1,1,0,3,61\n1,,1,0,52,8\n1,1,1,5,40,55\n1,0,1,5,7,12\n"
    assert_read(drafted(save(text)), [0, 5, 0, 5])
    refusal = init(save("DA:A1,DA:B1,DV:A1,DV:B1\n0,0,1.5,2\n10,30,3,4\n"))
    assert "different times" in refusal.output


def workbook(path, rows, *merged):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path / "book.xlsx")
    return path / "book.xlsx"


def test_a_merged_cell_holds_for_its_range_unless_it_is_a_title(tmp_path):
    rows = [["Title"], ["qc", "A1", "B1"], *zip(["ok", None, None, None], A, B, strict=True)]
    path = workbook(
        tmp_path, [*rows, ["bad", 0, 0], [None, 0, 0], ["A note"]], "A1:C1", "A3:A6", "A7:A8", "A9:C9"
    )
    assert_read(fe.read_data(path, problem(drop={"qc": "bad"})))
    across = [["qc", "ok", None, None, None, "bad", None], ["A1", *A, 0, 0], ["B1", *B, 0, 0]]
    assert_read(fe.read_data(workbook(tmp_path, across, "B1:E1", "F1:G1"), problem(drop={"qc": "bad"})))


@pytest.mark.parametrize("saved", ["", "0", "4"])
def test_a_formula_is_read_by_its_saved_value_or_refused(tmp_path, saved):
    path = tmp_path / "saved.xlsx"
    with (
        ZipFile(workbook(tmp_path, [["A1", "B1"], [1, 2], [3, "=B2*2"]])) as book,
        ZipFile(path, "w") as copy,
    ):
        for name in book.namelist():
            copy.writestr(name, re.sub(b"<v ?/>|<v></v>", f"<v>{saved}</v>".encode(), book.read(name)))
    if saved == "4":
        assert fe.read_data(path, problem()).values.tolist() == [[1, 2], [3, 4]]
    else:
        with pytest.raises(fe.InputError, match="cell B3 is a formula"):
            fe.read_data(path, problem())


def test_a_workbooks_clock_runs_past_24_hours(tmp_path):
    clock = [time(20), time(22), timedelta(days=1), datetime(1900, 1, 1, 2)]
    path = workbook(tmp_path, [["Time", "A1", "B1"], *zip(clock, A, B, strict=True)])
    assert_read(fe.read_data(path, problem(time_unit="hours")), [20, 22, 24, 26])


def test_init_asks_for_a_layout_that_nothing_shows(save):
    path = save(matrix("", ["oak", "elm", "ash", "fir"]))
    assert 'layout = "columns"  # if they are oak, elm' in init(path).output
    assert_read(drafted(path, "--layout", "columns"))
    assert drafted(path, "--set", 'layout = "rows"').columns == ("oak", "elm", "ash", "fir")


def test_init_joins_only_a_second_file_that_lists_the_samples(save):
    save("sample-id\tday\nx\t1\n", "a_metadata.tsv")
    about = "sample-id\thost_subject_id\tcollection_day\n#q2:types\tcategorical\tnumeric\n"
    save(about + down("pqrs", "mmnn", [0, 1, 0, 1]), "metadata.tsv")
    data = drafted(save("# Constructed from biom file\n" + matrix("#OTU ID", list("pqrs"))))
    assert_read(data, [0, 1, 0, 1])
    assert (data.trajectories, data.depth.tolist()) == (("m", "n"), [64, 95, 60, 19])


@pytest.mark.parametrize(
    ("pseudotimes", "times"),
    [
        ("PseudoTime1\np,0\nq,1\nr,2\ns,3\n", STEPS),
        (",PseudoTime\ns,3\nq,1\nr,2\np,0\n", STEPS),
        (",PseudoTime1,PseudoTime2\np,0,NA\nq,1,NA\nr,NA,4\ns,NA,5\n", [0, 1, 4, 5]),
    ],
)
def test_init_reads_pseudotimes(save, pseudotimes, times):
    save(pseudotimes, "PseudoTime.csv")
    assert_read(drafted(save(matrix("", list("pqrs")))), times)


@pytest.mark.parametrize(
    ("text", "times"),
    [
        (line("elapsed_time", "A1", "B1") + down(MINUTES, A, B), MINUTES),
        (line("time", "rep", "A1", "B1") + down([0, 1, 0, 1], "aabb", A, B), [0, 1, 0, 1]),
        (
            line("gene", "line", "day", "tpm") + down(["A1"] * 4 + ["B1"] * 4, "xxyy" * 2, [0, 1] * 4, A + B),
            [0, 1] * 2,
        ),
    ],
)
def test_init_keeps_every_sample(save, text, times):
    assert_read(drafted(save(text)), times)


@pytest.mark.parametrize(
    "text",
    [
        line("time", "A1", "B1") + down(["Pre", 10, 20, 30], A, B),
        matrix("gene", ["Pre", "T10", "T20", "T30"]),
    ],
)
def test_init_asks_for_the_time_of_a_label(save, text):
    assert 'times = { "Pre" =' in init(save(text)).output
    assert_read(drafted(save(text), "--set", "times = { Pre = 0 }"), MINUTES)


def test_init_keeps_every_component_and_its_draft_passes_check(save, tmp_path):
    counts = np.random.default_rng(0).poisson(20, (14, 6)) * (np.arange(14) > 0)[:, None]
    path = save(
        line("taxon", [0, 1, 2, 4, 8, 9]) + "".join(line(f"b{i}", list(c)) for i, c in enumerate(counts))
    )
    data = drafted(path)
    assert data.values[data.lines > 0].T.tolist() == counts.tolist()
    path = save(KINETIC.replace("\t52", "\tOVRFLW"))
    assert init(path, "--out", tmp_path / "draft.toml").exit_code == 0
    assert CliRunner().invoke(main, ["check", str(tmp_path / "draft.toml"), str(path)]).exit_code == 0


def test_a_model_that_takes_uneven_times_gets_them_as_they_are(save):
    scheduled = fe.Problem(
        network={"components": ["A1"], "dynamics": "graded"},
        actions={"none": {}, "dose": {"on": ["A1"]}},
        conditions={"treated": {"schedule": {1: "dose", 9: "dose"}}},
        data={"missing_action": "none", "repeats": "mean"},
    )
    text = "mouse,condition,time,A1\nm,,0,1\nm,,0.3,2\nm,,0.3,4\nn,treated,0,5\nn,,2.5,6\n"
    data = fe.read_data(save(text), scheduled)
    assert (data.times.tolist(), data.actions.tolist()) == ([0, 0.3, 0, 1, 2.5], [0, -2, 0, 1, -2])
    np.testing.assert_array_equal(data.values[:, 0], [1, 3, 5, np.nan, 6])


def test_arrays_of_unequal_lengths():
    for series in ([[1.0], [2.0, 3.0, 4.0]], [np.ones(3), np.ones(1)]):
        assert np.diff(fe.Data.from_arrays(problem(["A1"]), series).starts).tolist() == list(map(len, series))


def test_an_accent_is_one_letter_however_it_is_stored(save):
    composed, decomposed = "Zo\u00e9", "Zoe\u0301"
    for ours, theirs in ((composed, decomposed), (decomposed, composed)):
        path = save(f"mouse,{theirs}\n{composed},1\n{decomposed},2\n")
        assert fe.read_data(path, problem([ours])).starts.tolist() == [0, 2]
        data = fe.Data.from_arrays(problem(["A1"]), [[1, 2], [3, 4]], experimenters=[ours, theirs])
        assert data.experimenters == (composed, composed)


def test_init_lists_the_most_variable_genes_of_a_genome(save):
    rows = [line(f"g{i}", [50, 51, 50, 52] if i % 11 else A) for i in range(1100)]
    path = save(line("gene", MINUTES) + "".join(rows))
    assert drafted(path).columns == tuple(f"g{i}" for i in range(0, 1100, 11))
    assert "100 most variable of 1,100" in init(path).stdout


@pytest.mark.parametrize(("readings", "boolean"), [([0, 1, 1, 0], True), ([0.5, 1.5, 2, 1], False)])
def test_a_draft_is_boolean_only_for_readings_of_0_and_1(save, readings, boolean):
    path = save(line("time", "action", "A1") + down([0, 1, 3, 4], ["none", "heat", "none", "none"], readings))
    draft = tomllib.loads(init(path).stdout)
    assert (draft["data"].get("step"), draft["actions"]["heat"]) == (
        (1, {}) if boolean else (None, {"affects": "unknown"})
    )


def test_a_problem_may_store_an_accent_in_two_ways():
    for ours, theirs in (("Zo\u00e9", "Zoe\u0301"), ("Zoe\u0301", "Zo\u00e9")):
        network = {"components": [ours, "B"], "edges": [{"source": theirs, "target": "B", "unknown": True}]}
        both = fe.Problem(network=network, actions={"hold": {"on": [theirs]}}, data={"unmeasured": theirs})
        assert (both.components[0], both.unknowns[0].source) == (ours, ours)


def test_rewards_may_be_sparse():
    moves, rewards = np.stack([np.eye(3), np.roll(np.eye(3), 1, 1)]), np.arange(18.0).reshape(2, 3, 3) % 4
    hmm = fe.TabularProblem([moves], expert={"reward": list(map(sparse.csr_array, rewards))})
    np.testing.assert_array_equal(hmm.expert.goals[0].reward, rewards)


@pytest.mark.parametrize("corner", ["", "sample", "#SampleID"])
@pytest.mark.parametrize("across", [False, True])
def test_short_names_give_series_and_times(save, corner, across):
    names = ["m1_d0", "m1_d3", "m2_d0", "m2_d3"]
    path = save(matrix(corner, names) if across else line(corner, "A1", "B1") + down(names, A, B))
    options = []
    if across and corner:  # the corner could as well head the samples' names
        assert "cannot tell which are the samples" in init(path).output
        options = ["--layout", "columns"]
    for data in fe.read_data(path, problem()), drafted(path, *options):
        assert_read(data, [0, 3, 0, 3])
        assert data.trajectories == ("m1", "m2")


def test_a_name_with_two_possible_times_is_asked_about(save):
    with pytest.raises(fe.InputError, match="could be times"):
        fe.read_data(save(matrix("gene", ["d1_t0", "d1_t3", "d2_t0", "d2_t3"])), problem())


@pytest.mark.parametrize("turned", ["!Sample", ('"ID_REF', "A1", "B1"), ("!Sample", '"ID_REF', "A1", "B1")])
@pytest.mark.parametrize("name", ["GEO", "GEO titles"])
def test_geo_samples_are_matched_by_accession(save, name, turned):
    rows = [row.split("\t") for row in FORMATS[name][0].splitlines()]
    path = save("".join(line(key, cells[:: -1 if key.startswith(turned) else 1]) for key, *cells in rows))
    for data in fe.read_data(path, problem()), drafted(path):
        assert_read(data, MINUTES)


@pytest.mark.parametrize(
    ("dates", "hours"),
    [
        ([45321, 45322, 45323, 45324], [0, 24, 48, 72]),
        ([45321.95833, 45322, 45322.04167, 45322.08333], STEPS),
        ([20240130, 20240131, 20240201, 20240202], [0, 24, 48, 72]),
    ],
)
def test_dates_as_numbers_keep_their_gaps(save, dates, hours):
    path = save(line("Date", "A1", "B1") + down(dates, A, B))
    assert_read(fe.read_data(path, problem(time_unit="hours")), hours)
    assert_read(drafted(path), np.divide(hours, 24))


def test_compact_dates_are_known_by_their_whole_column(save):
    def read(times):
        return fe.read_data(save(line("time", "A1", "B1") + down(times, A, B)), problem())

    counter = [20240131 + 1500 * step for step in STEPS]
    assert_read(read(counter), counter)
    for place in 0, 3:
        dates = [20240130, 20240131, 20240201, 20240202]
        dates[place] = 2024013
        with pytest.raises(fe.InputError, match=f"line {place + 2}: time '2024013' is not a time"):
            read(dates)
