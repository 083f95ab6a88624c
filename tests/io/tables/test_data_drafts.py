"""`init` takes what a file shows, whatever the order of its rows, and asks about the rest."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fasteeinfer as fe
from fasteeinfer.cli import main

GENES = ["Abx1", "Bqr2", "Cyz3"]
TIMES = [0, 2, 4, 6]


def design(**levels):
    """Every combination of these fields' values, with readings."""
    frame = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    frame[GENES] = np.random.default_rng(0).normal(20, 2, (len(frame), 3)).round(2)
    return frame


@pytest.fixture
def draft(tmp_path):
    def drafter(table, *options, name="table.csv"):
        path = tmp_path / name
        path.write_text(table if isinstance(table, str) else table.to_csv(index=False), encoding="utf-8")
        result = CliRunner().invoke(main, ["init", str(path), *options])
        assert result.exit_code == 0, result.output
        tables = tomllib.loads(result.stdout)
        return fe.read_data(path, fe.Problem(**tables)), tables, result.stdout

    return drafter


@pytest.mark.parametrize("field", ["dose", "IPTG", "medium"])
def test_the_order_of_the_rows_changes_nothing(draft, field):
    frame = design(**{field: ["LB", "M9"] if field == "medium" else [0, 10]}, replicate=[1, 2], time=TIMES)
    data, tables, _ = draft(frame)
    assert (data.columns, len(data.trajectories)) == (tuple(GENES), 4)
    np.testing.assert_array_equal(data.values, frame[GENES])
    for shuffled in frame.sort_values("time"), frame.sample(frac=1, random_state=1):
        other, again, _ = draft(shuffled)
        assert again == tables
        assert (
            other.to_frame().sort_values(["trajectory", "time"]).values.tolist()
            == data.to_frame().values.tolist()
        )


def test_petab_is_long_form(draft):
    frame = design(simulationConditionId=["low", "high"], time=TIMES)
    long = frame.melt(["simulationConditionId", "time"], var_name="observableId", value_name="measurement")
    data, *_ = draft(long.assign(noiseParameters=np.linspace(1, 2, len(long))))
    assert (data.columns, data.trajectories) == (tuple(GENES), ("low", "high"))
    np.testing.assert_array_equal(data.values, frame[GENES])


def test_a_qpcr_export_averages_its_wells(draft):
    frame = design(sample=["0h", "2h", "4h"], well=[1, 2])
    long = frame.melt(["sample", "well"], var_name="Target Name", value_name="CT").drop(columns="well")
    long = long.rename(columns={"sample": "Sample Name"})
    long = long.assign(Task="UNKNOWN", Threshold=0.2).iloc[:, [0, 1, 3, 4, 2]]
    data, _, text = draft("* Chemistry = SYBR\n\n[Results]\n" + long.to_csv(sep="\t", index_label="Well"))
    assert data.times.tolist() == [0, 2, 4] and "Ct falls as expression rises" in text
    np.testing.assert_allclose(data.values, frame.groupby("sample")[GENES].mean())


def test_long_form_keeps_replicates_and_a_gene_named_nan(draft):
    frame = design(mouse=["m1", "m2"], time=TIMES, well=[1, 2]).drop(columns="well")
    long = frame.rename(columns={"Bqr2": "nan"}).melt(["mouse", "time"], var_name="gene")
    data, *_ = draft(long)
    assert data.columns == ("Abx1", "nan", "Cyz3")
    np.testing.assert_array_equal(data.values, frame[GENES])
    means = draft(long, "--set", 'repeats = "mean"')[0]
    np.testing.assert_allclose(means.values, frame.groupby(["mouse", "time"]).mean())


@pytest.mark.parametrize("header", ["Time (h),A,,B,", "Time (h),A,A,B,B"])
def test_prism_puts_replicates_side_by_side(draft, header):
    data, *_ = draft(f"{header}\n0,1.5,2,3,4\n2,5,6,7,8\n4,9,10,11,12\n")
    assert data.values.tolist() == [[1.5, 3], [5, 7], [9, 11], [2, 4], [6, 8], [10, 12]]
    assert data.starts.tolist() == [0, 3, 6]


def test_dotted_names_are_replicates_unless_they_are_halves(draft):
    assert draft("gene,T0.1,T0.2,T2.1,T2.2\nA,1.5,2,3,4\n")[0].values[:, 0].tolist() == [1.5, 3, 2, 4]
    assert draft("gene,T0,T0.5,T1,T1.5\nA,1.5,2,3,4\n")[0].times.tolist() == [0, 0.5, 1, 1.5]


def test_inferelator_chains_its_samples(draft, tmp_path):
    about = "isTs,prevCol,del.t,condName\nTRUE,NA,NA,p\nTRUE,q,10,r\nTRUE,p,5,q\nFALSE,NA,NA,s\n"
    (tmp_path / "meta_data.csv").write_text(about)
    data, tables, _ = draft(",r,s,p,q\nA,3.5,4,1,2\nB,7,8,5,6\n")
    assert (data.times.tolist(), data.values[:, 0].tolist()) == ([0, 5, 15, 0], [1, 2, 3.5, 4])
    assert (data.conditions, tables["conditions"]) == ((None, "steady"), {"steady": {"settle": "steady"}})


@pytest.mark.parametrize("extra", ["N_unmapped", "__no_feature"])
def test_unassigned_reads_are_neither_genes_nor_depth(draft, tmp_path, extra):
    (tmp_path / "anything.csv").write_text("sample,mouse,time\nx,m,0\ny,m,1\nz,n,0\n")
    data, *_ = draft(f"gene,x,y,z\n{extra},900,901,902\nA,1,2,3\nsd,10,30,50\n")
    assert (data.columns, data.depth.tolist(), data.trajectories) == (("A", "sd"), [11, 32, 53], ("m", "n"))


def test_only_marked_taxa_are_taxa(draft):
    data, tables, _ = draft("index,g__A,g__B,subject,day,pH\ns1,3.0,4.0,m,0,7.5\ns2,5.0,9.0,m,1,6.5\n")
    assert (data.columns, data.depth.tolist()) == (("g__A", "g__B"), [7, 14])
    assert tables["observation"]["model"] == "negative-binomial"


def test_a_taxon_or_a_protein_may_be_named_like_a_setting(draft):
    names = ("Lachnospiraceae_NK4A136_group", "E. coli strain 1", "Fas ligand", "Compound 1")
    data, *_ = draft("taxon,day0,day1\n" + "".join(f"{name},2,3\n" for name in names))
    assert (data.columns, data.depth.tolist()) == (names, [8, 12])


def test_names_may_be_in_the_last_column(draft):
    assert draft("S1,S2,S3,gene.names\n1,2,3,A\n4,5,7,B\n")[0].values.T.tolist() == [[1, 2, 3], [4, 5, 7]]


def test_repeated_names_and_dates_are_pointed_out(draft):
    data, _, text = draft("gene,day0,day1\nA,1.5,2\nB,1,2\nB,3,4\n2-Sep,5,6\n")
    assert data.columns == ("A", "2-Sep")
    assert "names repeat: B" in text and "2-Sep: Excel" in text


def test_a_component_that_is_mostly_below_its_limit_is_kept(draft):
    data, *_ = draft("time,A,B\n0,1.5,<22.3\n1,2,<22.3\n2,3,23\n")
    assert (data.values[:, 1].tolist(), data.below[:, 1].tolist()) == ([22.3, 22.3, 23], [True, True, False])


def test_counting_noise_is_not_variability(draft):
    rng = np.random.default_rng(0)
    means = np.r_[400 * 2 ** np.sin(rng.uniform(0, 7, (20, 1)) + np.arange(12)), np.full((1000, 12), 2)]
    frame = pd.DataFrame(rng.poisson(means), [f"g{i}" for i in range(1020)], [f"day{i}" for i in range(12)])
    assert draft(frame.to_csv())[0].columns[:20] == tuple(frame.index[:20])


@pytest.mark.parametrize(
    ("field", "cell", "expected"),
    [
        ("knockout", "Abx1+Cyz3", {"off": ["Abx1", "Cyz3"]}),
        ("genotype", "\u0394abx1 \u0394cyz3", {"off": ["Abx1", "Cyz3"]}),
        ("strain", "Bqr2-/-", {"off": ["Bqr2"]}),
        ("gene", "Bqr2", {"off": ["Bqr2"]}),
        ("", "Bqr2", {"off": ["Bqr2"]}),
        ("knockdown", "Bqr2", {"scale": {"Bqr2": "unknown"}}),
        ("drug", "Bqr2i", {"inhibit": ["Bqr2"]}),
        ("drug", "rapamycin", {"inputs": {"rapamycin": 1}}),
    ],
)
def test_a_screen_needs_no_glue(draft, field, cell, expected):
    frame = design(**{field: ["control", cell]}, replicate=[1, 2])
    data, tables, _ = draft(frame)
    assert (tables["conditions"], tables["network"]["settle"]) == ({"control": {}, cell: expected}, "steady")
    assert data.conditions == ("control", "control", cell, cell)
    np.testing.assert_array_equal(data.to_frame()[GENES], frame[GENES])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rat,time,X\nr1,0,1.5\nr1,1,2\nr2,0,3\nr2,1,4\n", "rat may name the components, or the series"),
        ("id,spot,A\n1,0,1.5\n1,5,2\n2,0,3\n2,5,4\n", 'time = "spot"'),
        ("sample,name,reads,share\nx,A,1,.2\nx,B,4,.8\ny,A,3,.3\ny,B,7,.7\n", "name may name the components"),
        ("day,hour,A\n0,0,1.5\n0,12,2\n1,0,3\n", 'time = "hour"'),
        ("mouse,day0,day1\nm1,1.5,2\nm2,2,3\n", "reshape"),
        ("time,A,B\n0,1.5,5%\n1,2,6%\n", "B is '5%'"),
        ("time,A\n0,5%\n1,6%\n", "A is '5%'"),
        ("mouse,m1,,m2,\ngene,0,1,0,1\nA,1.5,2,3,4\n", "more cells than the header"),
        ("time,A,B\n0,1.5,<LOD\n1,2,6\n", "with that limit"),
        (
            "cage,mouse,time,A\nx,m,0,1.5\nx,m,1,2\nx,m.,2,3\ny,m,0,1\ny,m,1,2\n",
            "'m./x' is spelt almost like",
        ),
        ("1.5,2.5\n3.5,4\n", "add a header"),
        ("mouse,time,A\nm1,0,1.5\nm1,1,2\nM1,2,3\n", "'M1' is spelt almost like 'm1'"),
    ],
)
def test_what_a_file_does_not_show_is_asked(tmp_path, text, message):
    (tmp_path / "table.csv").write_text(text)
    assert message in CliRunner().invoke(main, ["init", str(tmp_path / "table.csv")]).output


def test_errors_and_row_numbers_are_no_components(draft):
    frame = design(time=range(6)).assign(Abx1_sd=np.linspace(1, 2, 6), No=range(1, 7), Elapsed=range(2, 8))
    assert draft(frame)[0].columns == tuple(GENES)


def test_a_screen_may_be_in_long_form(draft):
    frame = design(knockout=["WT", "Abx1"], replicate=[1, 2])
    data, *_ = draft(frame.melt(["knockout", "replicate"], var_name="gene"))
    assert data.conditions == ("WT", "WT", "Abx1", "Abx1")
    np.testing.assert_array_equal(data.values, frame[GENES])


def test_a_replicate_s_number_is_no_component_wherever_it_stands(draft):
    frame = design(knockout=["WT", "Abx1"], rep=[1, 2])
    assert draft(frame[["knockout", *GENES, "rep"]])[0].columns == tuple(GENES)


def test_doses_are_levels(draft):
    data, tables, _ = draft(design(drug=["x", "y"], dose=[0, 0.5]))
    assert [tables["conditions"][name] for name in data.conditions] == [
        {}, {"inputs": {"x": 0.5}}, {}, {"inputs": {"y": 0.5}}
    ]  # fmt: skip
    frame = design(time=TIMES).assign(dose=[1, 0, 0.3, 0])
    data, tables, _ = draft(frame)
    assert (tables["network"]["inputs"], data.values[:, 0].tolist()) == (["dose"], [1, 0, 0.3, 0])
    signalled = fe.Problem(
        network={"components": GENES},
        actions={"none": {}, "drug": {"affects": "unknown"}},
        data={"signals": {"drug": "dose"}, "missing_action": "none"},
    )
    with pytest.raises(fe.InputError, match=r"doses from 0.3 to 1.*inputs"):
        fe.read_data(frame, signalled)


def test_cultures_that_are_sampled_once_keep_their_time_since_the_start(draft):
    frame = design(time=[0, 10, 30]).assign(culture=list("abc"))
    data, *_ = draft(frame)
    assert (data.starts.tolist(), data.times.tolist()) == ([0, 1, 3, 5], [0, 0, 10, 0, 30])
    np.testing.assert_array_equal(data.values[data.lines > 0], frame[GENES])


def test_a_second_channel_does_not_replace_the_first(draft):
    rows = {
        "1": "time: 0,time: 1,time: 2,time: 3",
        "1 ": "mouse: m,mouse: m,mouse: n,mouse: n",
        "2": "mouse: pool," * 4,
    }
    text = "".join(f"!Sample_characteristics_ch{key.strip()},{cells}\n" for key, cells in rows.items())
    assert draft(text + "ID_REF,GSM1,GSM2,GSM3,GSM4\nA,1.5,2,3,4\n")[0].trajectories == ("m", "n")


def test_a_name_given_once_selects_all_of_its_rows():
    frame = pd.DataFrame({"rat": ["r1", None, "r2", None], "day": range(4), "X": [1.5, 2.5, 8.5, 9.5]})
    problem = fe.Problem(network={"components": ["X"]}, data={"keep": {"rat": "r1"}})
    assert fe.read_data(frame, problem).values[:, 0].tolist() == [1.5, 2.5]


def test_loads_may_come_from_a_further_file(tmp_path):
    (tmp_path / "times.csv").write_text("sample,day\nx,0\ny,1\n")
    (tmp_path / "qpcr.csv").write_text("sample,q1,q2\ny,4,9\n")
    (tmp_path / "counts.csv").write_text("taxon,x,y\nA,1,2\n")
    settings = {"metadata": ["times.csv", "qpcr.csv"], "load": "q*"}
    problem = fe.Problem(network={"components": ["A"], "dynamics": "graded"}, data=settings, folder=tmp_path)
    np.testing.assert_allclose(fe.read_data(tmp_path / "counts.csv", problem).load, [np.nan, 6])


@pytest.mark.parametrize("form", ["dense", "csr", "csc"])
def test_the_cells_of_a_sample_are_pooled(tmp_path, monkeypatch, form):
    anndata = pytest.importorskip("anndata")
    from scipy import sparse

    monkeypatch.setattr("fasteeinfer.io.tables.sources.AT_ONCE", 20)
    obs = design(knockout=["none", "Bqr2"], day=[0, 1], cell_id=range(5))[["knockout", "day"]]
    obs = obs.assign(total=range(20)).rename(index=str)
    counts = np.random.default_rng(0).poisson(2, (20, 3))
    matrix = counts if form == "dense" else sparse.csr_matrix(counts).asformat(form)
    cells = anndata.AnnData(matrix, obs, pd.DataFrame(index=GENES))
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells.write_h5ad(tmp_path / "cells.h5ad")
    tables = tomllib.loads(CliRunner().invoke(main, ["init", str(tmp_path / "cells.h5ad")]).stdout)
    assert tables["conditions"] == {"none": {}, "Bqr2": {"off": ["Bqr2"]}}
    for source in cells, tmp_path / "cells.h5ad":
        data = fe.read_data(source, fe.Problem(**tables))
        assert (data.conditions, data.times.tolist()) == (("none", "Bqr2"), [0, 1, 0, 1])
        np.testing.assert_array_equal(data.values, counts.reshape(4, 5, 3).sum(1))
