"""Tables as people save them give the clean table's result, or a message that names the cause."""

import io
import tomllib

import numpy as np
import pandas as pd
import pytest

import fasteeinfer as fe
from fasteeinfer.core.data import NO_ACTION, UNRECORDED
from fasteeinfer.io.tables.draft import Draft
from fasteeinfer.io.tables.writer import save_frame
from fasteeinfer.tabular import Categorical

NAN = np.nan
CLEAN = """trajectory,time,action,A,Bé
m1,0,dose,,
m1,1,none,48.25,-2.5
m1,2,,51.5,
m2,0,?,0.125,1e-05
m2,1,,7,1200.75
"""
VALUES = [[NAN, NAN], [48.25, -2.5], [51.5, NAN], [0.125, 1e-5], [7, 1200.75]]
ACTIONS = {"none": {}, "dose": {"flip": ["A"]}}
FRAME = pd.read_csv(io.StringIO(CLEAN))
LONG = FRAME.melt(["trajectory", "time", "action"], var_name="gene")


def make(actions=ACTIONS, components=("A", "Bé"), model="gaussian", design=None, **data):
    network = {"components": list(components)}
    return fe.Problem(
        network=network, actions=actions, observation={"model": model}, conditions=design, data=data
    )


@pytest.fixture
def read(tmp_path):
    def reader(content, *args, **kwargs):
        path = tmp_path / "runs.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return fe.read_data(path, make(*args, **kwargs))

    return reader


def assert_clean(data):
    np.testing.assert_array_equal(data.values, VALUES)
    assert data.actions.tolist() == [1, 0, NO_ACTION, UNRECORDED, NO_ACTION]
    assert data.chosen.tolist() == [True, True, False, True, False]
    assert data.starts.tolist() == [0, 3, 5]
    assert data.times.tolist() == [0, 1, 2, 0, 1]
    assert data.trajectories == ("m1", "m2")


def with_times(*times):
    return FRAME.assign(time=[*times, *times[:2]]).to_csv(index=False)


SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": FRAME.to_csv(index=False, sep=" ", na_rep="NA"),
    "padding": CLEAN.replace(",", " , "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "case": CLEAN.upper().replace("M1", "m1").replace("M2", "m2"),
    "NA": FRAME.to_csv(index=False, na_rep="NA"),
    "n/a": FRAME.to_csv(index=False, na_rep="n/a"),
    "blank rows": "\n" + CLEAN.replace("m2,0", "\n,,,,\nm2,0") + ",,,,\n\n",
    "title": "Levels of A and Bé over time\nexported, by hand,,,\n\n" + CLEAN,
    "footnotes": CLEAN + "\nA was measured twice, and averaged\n(see the notebook),,,,\n",
    "totals": CLEAN + "Total,4,,106.875,1198.25\nMean,0.8,,26.7,399.4\n",
    "comment": CLEAN.replace("m2,0", "# the second mouse, 2, was larger\nm2,0"),
    "repeated header": CLEAN.replace("m2,0", "trajectory,time,action,A,Bé\nm2,0"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "thousands": CLEAN.replace("1200.75", '"1,200.75"'),
    "minus sign": CLEAN.replace("-2.5", "\u22122.5"),
    "index column": FRAME.to_csv(),
    "R row names": FRAME.to_csv(index_label=False),
    "columns reordered": FRAME.iloc[:, ::-1].to_csv(index=False),
    "rows interleaved": FRAME.iloc[[2, 4, 0, 3, 1]].to_csv(index=False),
    "merged cells": FRAME.assign(trajectory=["m1", "", "", "m2", ""]).to_csv(index=False),
    "other names": CLEAN.replace("trajectory,time", "Mouse,Time (h)"),
    "samples in columns": FRAME.T.to_csv(header=False),
    "long": LONG.to_csv(index=False),
    "iso dates": with_times("2024-02-28", "2024-02-29", "2024-03-01"),
    "day-first dates": with_times("28/02/2024", "29/02/2024", "01/03/2024"),
    "worded times": with_times("Day 0", "Day 1", "Day 2"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_clean_result(read, name):
    assert_clean(read(SPELLINGS[name]))


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        *((("TNFα", "B"), encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")),  # noqa: RUF001
        (("IL1β", "NF-κB"), "utf-8"),
        (("A°", "B"), "cp1252"),
        (("Größe", "Bé"), "cp1252"),
    ],
)
def test_short_files_keep_their_names(tmp_path, names, encoding):
    problem = f"[network]\r\ncomponents = {list(names)}\r\n"
    (tmp_path / "p.toml").write_bytes(problem.encode(encoding))
    (tmp_path / "runs.csv").write_bytes(f"time,{','.join(names)}\n0,1.5,2.5\n".encode(encoding))
    data = fe.read_data(tmp_path / "runs.csv", fe.load_problem(tmp_path / "p.toml"))
    assert (data.columns, data.values.tolist()) == (names, [[1.5, 2.5]])


@pytest.mark.parametrize("encoding", ["mac-roman", "utf-16-le"])
def test_a_stated_encoding_is_used_and_a_misspelt_one_refused(read, encoding):
    assert_clean(read(CLEAN.encode(encoding), encoding=encoding))
    with pytest.raises(fe.InputError, match=r"encoding.*no such encoding"):
        read(CLEAN, encoding=f"{encoding}x")


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype(object),
        FRAME.set_index(["trajectory", "time"]),
        FRAME.T,
        LONG,
    ],
)
def test_data_frames(frame):
    before = frame.copy()
    assert_clean(fe.read_data(frame, make()))
    assert frame.equals(before)


def test_a_workbook_is_searched_for_its_table(tmp_path):
    with pd.ExcelWriter(tmp_path / "runs.xlsx") as book:
        pd.DataFrame({"read me": ["nothing here"]}).to_excel(book, sheet_name="About")
        FRAME.to_excel(book, sheet_name="Runs", index=False, startrow=2, startcol=1)
    data = fe.read_data(tmp_path / "runs.xlsx", make())
    assert_clean(data)
    assert data.where(1).endswith("runs.xlsx, row 5 (trajectory m1, time 1)")
    with pytest.raises(fe.InputError, match="did you mean 'Runs'"):
        fe.read_data(tmp_path / "runs.xlsx", make(sheet="Run"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("trajectory,time,action,A,Bé\n", "there are no samples"),
        (bytes(range(256)), "not text"),
        (b"PK\x03\x04 broken", "cannot be read as an .xlsx"),
        (CLEAN.replace("48.25", "high"), "line 3: A is 'high', which is not a number"),
        (
            "title\n\n" + CLEAN.replace("m2,0,?,0.125", "\nm2,0,?,inf"),
            "line 8: A is 'inf', which is not finite",
        ),
        (CLEAN.replace("48.25", "48,25"), "line 3: there are more cells"),
        (CLEAN.replace("48.25", '"48.25'), "runs.csv"),
        (CLEAN.replace("dose", "dos"), "line 2: the action 'dos'.*did you mean 'dose'"),
        (CLEAN.replace("none", ""), "line 3: the action is blank.*missing_action"),
        (CLEAN.replace("Bé", "Béta"), "no column for the component 'Bé'.*'Béta'"),
        (CLEAN.replace("action,A", "A,A"), "more than one column is named 'A'"),
        (CLEAN.replace("action", "what"), "no action column"),
        (CLEAN.replace("m1,2", "m1,3"), "line 4: times are unevenly spaced.*step"),
        (CLEAN.replace("m1,2", "m1,1"), "line 4: time 1 is repeated from line 3"),
        (CLEAN.replace("m1,2", "m1,"), "line 4: time is missing"),
        (CLEAN.replace("m1,2", "m1,late"), "line 4: time 'late' is not a time"),
        (CLEAN.replace("m1,0", ",0"), "line 2: trajectory is blank"),
        (with_times("01/02/2024", "02/02/2024", "03/02/2024"), "day first or month first"),
        ("time;action;A;Bé\n0;none;1,234;5\n", "line 2: A is '1,234', which is ambiguous"),
        ("time,action,A,Bé\n" + "".join(f"{t},none,1,2\n" for t in (0, 1, 2, 1)), "line 5: time goes back"),
        (LONG.to_csv(index=False).replace("48.25", "48,25"), "line 3: there are more cells"),
        (LONG.iloc[[*range(10), 9]].to_csv(index=False), "line 12: Bé has a second reading"),
    ],
)
def test_bad_input_is_refused_by_place_and_cause(read, content, message):
    with pytest.raises(fe.InputError, match=message):
        read(content)


def test_a_fault_far_down_a_long_file_is_found(read):
    lines = ["time,A,Bé", *(f"{time},1.5,2" for time in range(3000))]
    for row, message in (
        ("2500,1,5,2", "line 2502: there are more cells"),
        ("2500,x,2", "line 2502: A is 'x'"),
    ):
        with pytest.raises(fe.InputError, match=message):
            read("\n".join([*lines[:2501], row, *lines[2502:]]), {})


def test_a_long_line_is_not_excused_by_a_short_one(read):
    lines = ["time,A,Bé", *(f"{time},1.5,2" for time in range(300)), "300,1,5,2", "301,1"]
    with pytest.raises(fe.InputError, match="line 302: there are more cells"):
        read("\n".join(lines), {})


@pytest.mark.parametrize("time", ["3e9", "1e308"])
def test_a_huge_gap_is_refused_at_once(read, time):
    with pytest.raises(fe.TooLargeError, match="line 4"):
        read(CLEAN.replace("m1,2", f"m1,{time}"), step=0.5, missing_action="none")


@pytest.mark.parametrize(("rule", "filled"), [("none", 0), ("previous", 1), ("?", UNRECORDED)])
def test_missing_actions_and_steps_with_no_row(read, rule, filled):
    text = "time,action,A,Bé\n0,dose,1,2\n4,,3,4\n6,,5,6\n"
    data = read(text, step=2, missing_action=rule)
    assert data.actions.tolist() == [1, filled, filled, NO_ACTION]
    assert data.chosen.tolist() == [True, False, True, False]
    assert data.lines.tolist() == [2, 0, 3, 4]
    np.testing.assert_array_equal(data.values[:, 0], [1, NAN, 3, 5])
    with pytest.raises(fe.InputError, match="at time 2, has no row"):
        read(text, step=2)


def test_rounded_times_are_reported_and_shared_steps_need_a_rule(read):
    text = "time,A,Bé\n0,1,1\n0.9,2,\n1.2,4,8\n3,5,5\n"
    with pytest.raises(fe.InputError, match="same step"):
        read(text, {}, step=1)
    for rule, expected in (("mean", [3, 8]), ("first", [2, NAN]), ("last", [4, 8])):
        data = read(text, {}, step=1, repeats=rule)
        np.testing.assert_array_equal(data.values, [[1, 1], expected, [NAN, NAN], [5, 5]])
        assert any("2 of 4 times were rounded" in note and "1.2 to 1" in note for note in data.notes)


def test_tenths_are_evenly_spaced_and_restarts_split(read):
    data = read("time,A,Bé\n" + "".join(f"{t / 10},1,2\n" for t in [*range(30), *range(7)]), {})
    assert data.starts.tolist() == [0, 30, 37]


def test_a_row_of_blanks_is_a_step_when_nothing_else_marks_steps(read):
    np.testing.assert_array_equal(read("A,Bé\n1,2\n,\n\n3,4\n", {}).values, [[1, 2], [NAN, NAN], [3, 4]])
    np.testing.assert_array_equal(read('A\n1\n""\n\nNA\n3\n', {}, ["A"]).values[:, 0], [1, NAN, NAN, 3])


def test_case_decides_only_where_it_must(read):
    assert read("a,A,T\n1,2,3\n", {}, ["A", "a", "t"]).values.tolist() == [[2, 1, 3]]
    with pytest.raises(fe.InputError, match="no column for the component 'a'"):
        read("A,B\n1,2\n", {}, ["A", "a"])
    assert read("trajectory,A\n01,1\n1,2\nNA,3\n", {}, ["A"]).trajectories == ("01", "1", "NA")


def test_pools_unmeasured_filters_and_unused_columns(read):
    text = "x1,x2,y,cage,weight\n1,2,4,7,20\n3,-999,5,7,21\n9,9,9,8,22\n"
    data = read(text, {}, columns={"A": "x*"}, unmeasured=["Bé"], keep={"cage": 7}, missing=[-999])
    np.testing.assert_array_equal(data.values, [[3, NAN], [NAN, NAN]])
    assert "unused columns: y, weight" in data.notes


def test_counts_with_metadata_in_a_second_file(read, tmp_path):
    counts = "# Constructed from biom file\n#OTU ID\ts1\ts2\ts3\ttaxonomy\n"
    counts += "A\t1\t2\t0\tk; a\nC\t10\t20\t0\tk; c\nBé\t3\t4\t0\tk; b\n"
    (tmp_path / "about.csv").write_text("sample,day,mouse\ns3,2,m\ns2,0,m\ns1,1,m\ns9,5,n\n")
    settings = {"model": "poisson", "metadata": tmp_path / "about.csv", "depth": "total"}
    data = read(counts, {}, **settings)
    np.testing.assert_array_equal(data.values, [[2, 4], [1, 3], [NAN, NAN]])
    np.testing.assert_array_equal(data.depth, [26, 14, NAN])
    with pytest.raises(fe.InputError, match="column 3: the sample 's7' is listed nowhere"):
        read(counts.replace("s2", "s7"), {}, **settings)
    with pytest.raises(fe.InputError, match=r"column 2 \(trajectory m, time 1\): Bé is 3.5.*whole number"):
        read(counts.replace("\t3\t", "\t3.5\t"), {}, **settings)


def test_a_header_of_numbers_holds_the_times(read):
    data = read("gene,0,10,20\nA,1,2,3\nBé,4,5,6\n", {})
    assert (data.times.tolist(), data.values[:, 1].tolist()) == ([0, 10, 20], [4, 5, 6])


DESIGN = {"wild": {}, "treated": {"schedule": {1: "dose"}}}
FULL = """trajectory,time,action,experimenter,condition,depth,A,Bé,A_state
=1+1,0,none,"Lee, J",Treated,100,1,2,1
=1+1,2,dose,,,200,3,,
@b,0,?,Kim,,50,5,6,0
@b,1,,Kim,,60,7,8,
"""
FULL_PROBLEM = {"model": "poisson", "design": DESIGN, "step": 1, "missing_action": "none"}


def test_conditions_experimenters_depths_and_labels(read):
    data = read(FULL, **FULL_PROBLEM)
    assert (data.experimenters, data.conditions) == (("Lee, J", "Kim"), ("treated", None))
    assert data.actions.tolist() == [0, 1, 1, UNRECORDED, NO_ACTION]
    assert data.chosen.tolist() == [True, False, True, True, False]
    assert data.labels.tolist() == [[1, -1], [-1, -1], [-1, -1], [0, -1], [-1, -1]]
    second = data.select([1])
    assert (len(second), second.experimenters, second.depth.tolist()) == (2, ("Kim",), [50, 60])
    for old, new, message in (
        ("Treated", "treatd", "did you mean 'treated'"),
        ("Kim,,60", "Lee,,60", "line 5: experimenter changes"),
        (",50,", ",,", "line 4: the depth is missing"),
        ("5,6,0", "5,6,2", "line 4: A_state is 2"),
    ):
        with pytest.raises(fe.InputError, match=message):
            read(FULL.replace(old, new), **FULL_PROBLEM)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_saved_data_read_back_the_same(read, tmp_path, suffix):
    data = read(FULL, **FULL_PROBLEM)
    data.save(tmp_path / f"saved.{suffix}")
    for source in (tmp_path / f"saved.{suffix}", data.to_frame()):
        again = fe.read_data(source, make(**FULL_PROBLEM))
        for name in ("values", "actions", "chosen", "starts", "times", "depth", "labels", "trajectories"):
            np.testing.assert_array_equal(getattr(again, name), getattr(data, name))
        assert (again.experimenters, again.conditions) == (data.experimenters, data.conditions)
    if suffix == "csv":
        assert (tmp_path / "saved.csv").read_text().splitlines()[1].startswith("'=1+1,0,")


def test_floats_round_trip_exactly(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(25_000, 2)) * 10.0 ** rng.integers(-300, 300, (25_000, 2))
    fe.Data.from_arrays(make({}), values).save(tmp_path / "floats.csv")
    data = fe.read_data(tmp_path / "floats.csv", make({}))
    np.testing.assert_array_equal(data.values, values)
    assert data.notes == ()


def test_a_result_s_table_may_hold_any_kind_of_cell(tmp_path):
    cells = {
        "basin": pd.array([3, None], "Int64"),
        "on": [("=A", "B"), ()],
        "sure": [True, False],
        "x": [0.5, NAN],
    }
    save_frame(pd.DataFrame(cells), tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text() == 'basin,on,sure,x\n3,"\'=A; B",True,0.5\n,,False,\n'


def test_arrays():
    parts = [np.array(VALUES[:3]), np.array(VALUES[3:])]
    for actions in ([["dose", "none"], ["?"]], [np.array([1, 0]), np.array([UNRECORDED, NO_ACTION])]):
        assert_clean(fe.Data.from_arrays(make(), parts, actions, trajectories=["m1", "m2"]))
    for values, actions, message in (
        (np.ones((3, 3)), [0, 0], r"shape \(rows, 2\)"),
        (np.ones((3, 2)), [0], "has 3 rows"),
        (np.ones((3, 2)), [0, 2], "not an index"),
        ([[1, 2], [3, np.inf]], [0], "row 2: Bé is 'inf'"),
    ):
        with pytest.raises(fe.InputError, match=message):
            fe.Data.from_arrays(make(), values, actions)


def test_categorical_readings_of_a_general_model(tmp_path):
    seen = Categorical(np.full((3, 3), 1 / 3), symbols=("dry", "None", "2"), columns="seen")
    problem = fe.TabularProblem([np.eye(3)[None]], seen)
    (tmp_path / "a.csv").write_text("seen,seen_state\nDry,\nNone,\n,2\n2,0\n")
    data = fe.read_data(tmp_path / "a.csv", problem)
    np.testing.assert_array_equal(data.values[:, 0], [0, 1, NAN, 2])
    assert data.labels[:, 0].tolist() == [-1, -1, 2, 0]
    data.save(tmp_path / "b.csv")
    np.testing.assert_array_equal(fe.read_data(tmp_path / "b.csv", problem).values, data.values)
    for frame in (
        pd.DataFrame({"seen": ["dry", "wet"]}),
        pd.DataFrame({"seen": ["2", "wet"], "note": ["", ""]}),
    ):
        with pytest.raises(fe.InputError, match="row 2: seen is 'wet'"):
            fe.read_data(frame, problem)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stepp": 1}, "did you mean 'step'"),
        ({"step": 0}, "greater than 0"),
        ({"unmeasured": ["C"]}, "'C' is not a component"),
        ({"missing_action": "non"}, "did you mean 'none'"),
        ({"signals": {"dose": "x"}}, "set missing_action"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(fe.InputError, match=message):
        make(**settings)


@pytest.mark.parametrize(
    "name", ["clean", "semicolons and decimal commas", "samples in columns", "long", "title"]
)
def test_the_starter_problem_reads_its_file(tmp_path, name):
    (tmp_path / "runs.csv").write_text(SPELLINGS[name], encoding="utf-8")
    problem = fe.Problem(**tomllib.loads(Draft(tmp_path / "runs.csv", {}).text(fe.Problem)))
    assert_clean(fe.read_data(tmp_path / "runs.csv", problem))


def test_a_drivers_edge_survives_steps_with_no_sample():
    problem = fe.Problem(
        network={
            "components": ["A", "B"],
            "drivers": ["A"],
            "noise": 0.02,
            "edges": [{"source": "A", "target": "B", "unknown": True}],
        },
        observation={"baseline": 0, "shift": 1, "sd": 0.1},
        data={"step": 1},
    )
    frame = pd.DataFrame({"time": [0, 4, 8, 12, 16, 20], "A": [1, 1, 0, 0, 1, 1], "B": [1, 1, 1, 0, 0, 1]})
    data = fe.read_data(frame, problem)
    assert data.values[:, 0].tolist() == [1] * 8 + [0] * 8 + [1] * 5
    assert np.isnan(data.values[:, 1]).sum() == 15 and "kept their last reading" in " ".join(data.notes)
    assert fe.infer(problem, data).posterior[2] > 0.999


STRAINS = "hrs,strain,A,Bé\n0,ko,1,2\n1,ko,1,2\n0,wt,1,2\n1,wt,1,2\n"
BY_STRAIN = {"actions": None, "design": {"out": {"off": ["A"]}, "plain": {}}, "condition": "strain"}


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"out": "k0"}, "no sample has strain 'k0', and ko, wt would have no condition"),
        ({"out": "ko", "plain": ["wt", "KO"]}, "'KO' selects both 'out' and 'plain'"),
    ],
)
def test_a_slip_in_mapping_conditions_is_refused(read, conditions, message):
    with pytest.raises(fe.InputError, match=message):
        read(STRAINS, **BY_STRAIN, conditions=conditions)


def test_a_condition_may_have_no_samples(read):
    assert read(STRAINS, **BY_STRAIN, conditions={"out": "ko"}).conditions == ("out", None)
    assert read(STRAINS, **BY_STRAIN, conditions={"out": "ko"}, drop={"strain": "ko"}).conditions == (None,)
    everything = {"out": "other", "plain": ["ko", "wt"]}
    assert read(STRAINS, **BY_STRAIN, conditions=everything).conditions == ("plain", "plain")


def test_rows_taken_as_one_series_for_want_of_times_are_noted(read):
    assert "one trajectory" in " ".join(read(STRAINS.replace("hrs", "age"), None).notes)
    assert not read("A,Bé\n1,2\n3,4\n", None).notes


def graded(model="negative-binomial", actions=None, inputs=(), **data):
    network = {"components": ["A", "B"], "dynamics": "graded", "unknown": "all", "inputs": list(inputs)}
    return fe.Problem(network=network, actions=actions, observation={"model": model}, data=data)


def table(text):
    return pd.read_csv(io.StringIO(text))


def test_replicates_loads_and_limits_survive_saving(tmp_path):
    actions = {"drug": {"affects": "unknown"}, "none": {}}
    problem = graded("lognormal", actions, repeats="each", load=["q1", "q2"], missing_action="none")
    text = "time,action,q1,q2,A,B\n0,drug,1,100,5,<0.5\n0,,4,,6,2\n3,,,,7,3\n3,,2,2,8,< 1\n"
    data = fe.read_data(table(text), problem)
    data.save(tmp_path / "plain.csv")
    for each in (data, fe.read_data(tmp_path / "plain.csv", problem), fe.read_data(data.to_frame(), problem)):
        assert each.times.tolist() == [0, 0, 3, 3]
        assert each.actions.tolist() == [1, 0, 1, NO_ACTION]
        np.testing.assert_allclose(each.select([0]).load, [10, 4, NAN, 2])
        assert each.values[:, 1].tolist() == [0.5, 2, 3, 1]
        assert each.below.tolist() == [[False, True], [False, False], [False, False], [False, True]]
    assert fe.Data.from_arrays(graded(), [[1, 2], [3, 4]], load=[5, 6]).load.tolist() == [5, 6]


def test_replicate_counts_add_up_in_a_boolean_network(read):
    text = "time,depth,A,Bé\n0,10,1,2\n0,30,5,6\n1,20,3,4\n"
    data = read(text, None, model="poisson", repeats="mean")
    assert (data.values.tolist(), data.depth.tolist()) == ([[6, 8], [3, 4]], [40, 20])
    with pytest.raises(fe.InputError, match='dynamics = "graded", or repeats = "mean"'):
        read(text, None, model="poisson", repeats="each")


def test_a_graded_input_is_no_count():
    frame = table("time,A,B,other\n0,-0.5,2,3\n1,,4,5\n2,0.25,0,0\n")
    data = fe.read_data(frame, graded(inputs=["A"], depth="total"))
    np.testing.assert_array_equal(data.values, [[-0.5, 2], [NAN, 4], [0.25, NAN]])
    np.testing.assert_array_equal(data.depth, [5, 9, NAN])
