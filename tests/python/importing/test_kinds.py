"""Kinds of label and of column, from tables, matrices and MATLAB files."""

import datetime as dt
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from stoker import InputError
from stoker.importing.columns.given import rows_of
from stoker.importing.columns.small import read_columns, read_labels
from stoker.store.columns import Field

RANDOM = np.random.default_rng(0)
BITS = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 1, 0]])


def table(importer, route="csv", **columns):
    getattr(pd.DataFrame(columns).rename_axis("id").reset_index(), f"to_{route}")("n", index=False)
    return importer.file("e.csv", "0,1\n"), "--nodes", "n"


def labelled(importer, labels, route="csv"):
    if route != "npy":
        return *table(importer, route, y=labels), "--label", "y"
    np.save("y.npy", labels)
    return importer.file("e.csv", "0,1\n"), "--label", "y.npy"


def described(g, name, part="node_sets"):
    return g.manifest[part][0].get("schema", {}).get(name, {})


@pytest.mark.parametrize("route", ["csv", "parquet", "npy"])
@pytest.mark.parametrize("whole", [False, True])
def test_amounts_are_kept_as_given(importer, route, whole):
    y = RANDOM.normal(5e4, 9e3, 120).round(0 if whole else 3)
    y[3] = np.nan
    g = importer(*labelled(importer, y, route))
    assert described(g, "y")["kind"] == "number"
    assert np.array_equal(g.y, y, equal_nan=True)
    assert np.array_equal(g.train_mask | g.val_mask | g.test_mask, ~np.isnan(y))


@pytest.mark.parametrize(
    ("route", "y"),
    [("csv", np.arange(180) % 60 + 18), ("npy", np.arange(90) % 9 / 2)],
    ids=["ages", "half stars"],
)
def test_numbers_that_could_be_classes_need_a_decision(importer, route, y):
    files = labelled(importer, y, route)
    assert "--label-kind class or --label-kind number" in importer.error(*files)
    assert importer(*files, "--label-kind", "number").y.tolist() == y.tolist()
    g = importer(*labelled(importer, y), "--label-kind", "class")
    assert [float(g.class_names[n]) for n in g.y] == y.tolist()


def test_grouped_numbers_and_words_among_amounts_never_become_classes(importer):
    files = labelled(importer, [f" {n:,} " for n in range(9_000, 21_000, 100)])
    assert "--decimal" in importer.error(*files)
    assert importer(*files, "--decimal", ".").y[-1] == 20_900
    files = labelled(importer, ["none yet", "secret", *range(1000, 2000, 7)])
    assert "--missing 'none yet,secret'" in importer.error(*files)


@pytest.mark.parametrize(
    ("route", "cells", "names"),
    [
        ("parquet", [["a", "c,'d"], [], ["b"], ["b", "a"]], ["a", "b", "c,'d"]),
        ("csv", [["a", "é, f"], [], ["b"], ["b", "a"]], ["a", "b", "é, f"]),
        ("csv", ['["a", "\\u00e9"]', "[]", '["b"]', "{b,a}"], ["a", "b", "é"]),
        ("parquet", [[2, 10], [], [9], [2, 9]], ["2", "9", "10"]),
        ("parquet", BITS.tolist(), None),
        ("csv", list(BITS.astype(float)), None),
        ("npy", BITS.astype(bool), None),
    ],
)
def test_lists_and_matrices_are_several_labels(importer, route, cells, names):
    g = importer(*labelled(importer, cells, route))
    assert (g.y.tolist(), g.class_names) == (BITS.tolist(), names)
    assert (described(g, "y")["kind"], g.y.dtype) == ("multi", np.int8)


@pytest.mark.parametrize("mark", ["|", "; ", ",", " "])
def test_a_bare_list_needs_a_decision(importer, mark):
    files = labelled(importer, [f"1{mark}3", "", "2", f"2{mark}1"])
    assert "--label-kind" in importer.error(*files)
    g = importer(*files, "--label-kind", "multi")
    assert g.y.tolist() == [[1, 0, 1], [-1, -1, -1], [0, 1, 0], [1, 1, 0]]
    assert len(importer(*files, "--label-kind", "class").class_names) == 3


def test_names_with_commas_and_ranges_are_classes(importer):
    assert importer(*labelled(importer, ["Washington, DC", "Rome"])).y.tolist() == [1, 0]
    files = labelled(importer, ["[0, 9]", "[10, 19]"])
    assert "--label-kind" in importer.error(*files)
    assert importer(*files, "--label-kind", "class").class_names == ["[0, 9]", "[10, 19]"]


def test_several_columns_may_have_gaps_or_be_one_hot(importer):
    files = table(importer, a=[1, None, 0, None], v=range(4), b=["yes", "no", "no", ""])
    g = importer(*files, "--label", "a,b")
    assert (g.y.tolist(), g.class_names) == ([[1, 1], [-1, 0], [0, 0], [-1, -1]], ["a", "b"])
    assert "holds 2" in importer.error(*files, "--label", "a,v")
    files = *table(importer, a=[0, 1, 0], b=[1, 0, 0]), "--label", "a..b"
    assert "--label-kind class" in importer.error(*files)
    assert importer(*files, "--label-kind", "class").y.tolist() == [1, 0, -1]


def test_a_copy_of_any_label_is_no_default_feature(importer):
    y, bits = RANDOM.normal(size=60), RANDOM.integers(0, 2, (2, 60))
    columns = {"y_near": y + RANDOM.normal(0, 0.01, 60), "cents": 100 * y + 1, "flip": 1 - bits[0]}
    files = table(importer, y=y, a=bits[0], b=bits[1], **columns)
    assert "read from 'cents'," in importer.error(*files, "--label", "y")
    assert "read from 'flip'," in importer.error(*files, "--label", "a,b")


def test_gaps_hide_no_copy_of_the_label_and_may_be_one(importer):
    churned, y = np.arange(60) % 3 == 0, np.arange(60) ** 1.5
    days = pd.date_range("2024-01-01", periods=60)
    columns = {"left": days.where(churned), "seen": days.where(np.arange(60) % 2 == 0)}
    files = table(importer, churned=churned, y=y, cents=np.where(y, 100 * y, np.nan), **columns)
    assert "read from 'left'," in importer.error(*files, "--label", "churned")
    assert "read from 'cents'," in importer.error(*files, "--label", "y")


COLUMNS = {
    "size": [1.5, None, 3e9, -999],
    "city": ["Rome", "Bern", None, "Rome"],
    "paid": [True, False, None, True],
    "since": [dt.datetime(1960, 1, 1), None, dt.datetime(2024, 2, 29, 1, 2, 3), None],
    "zone": [7, None, 10, 7],
}
ROWS = [
    [1.5, 1, 1, -315619200, 1],
    [np.nan, 0, 0, np.nan, np.nan],
    [3e9, np.nan, np.nan, 1709168523, 0],
    [np.nan, 1, 1, np.nan, 1],
]


@pytest.mark.parametrize("route", ["csv", "parquet"])
def test_columns_of_every_kind_and_new_rows_like_them(importer, route):
    files = table(importer, route, **COLUMNS, note=["a", "b", "c", "d"])
    g = importer(*files, "--categorical", "city,zone", "--missing", "-999")
    assert np.array_equal(g.x, ROWS, equal_nan=True)
    fields = [Field(**field) for field in described(g, "x")["fields"]]
    assert [(f.name, f.kind, f.categories, f.gaps) for f in fields] == [
        ("size", "number", None, True),
        ("city", "category", ["Bern", "Rome"], True),
        ("paid", "boolean", None, True),
        ("since", "date", None, True),
        ("zone", "category", ["10", "7"], True),
    ]
    for given in (COLUMNS, pd.DataFrame(COLUMNS), getattr(pd, f"read_{route}")("n")):
        assert np.array_equal(rows_of(fields, given), ROWS, equal_nan=True)
    assert rows_of(fields[1:2], {"city": ["Oslo"]}).tolist() == [[-1]]
    for given, message in ({}, "'size' is needed"), ({"size": ["big"]}, "holds 'big'"):
        with pytest.raises(InputError, match=message):
            rows_of(fields, given)
    assert "--dtype float16 is for plain" in importer.error(*files, "--dtype", "float16")


def test_a_column_that_starts_empty_is_judged_by_the_rest(importer):
    blank = [None] * 1100
    g = importer(*table(importer, late=[*blank, 2.5], word=[*blank, "x"], sex=["F"] * 1100 + ["M"]))
    assert (g.x.shape, g.x[-1, 0]) == ((1101, 1), 2.5)


def test_dates_with_dots_are_no_numbers(importer):
    assert importer(*table(importer, day=["13.01.1970", "1.1.1970"])).x.tolist() == [[1036800], [0]]


def test_nan_in_an_array_is_a_gap_only_when_told(importer):
    np.save("x.npy", [[1, np.nan], [2, 3]])
    files = importer.file("e.csv", "0,1\n"), "--features", "x.npy"
    assert "--missing nan" in importer.error(*files)
    fields = described(importer(*files, "--missing", "nan"), "x")["fields"]
    assert [field.get("gaps") for field in fields] == [None, True]


@pytest.mark.parametrize("ids", [[3, 1, 2], [3, 10**12, 2], ["c", "a", "b"]])
def test_columns_of_edges_follow_their_edges(importer, ids):
    a, b, c = ids
    rows = f"source,target,v,how,w\n{a},{b},1700000001,air,2\n{b},{c},,sea,3\n{c},{b},4,,5\n"
    flags = "--edge-features", "v", "--categorical", "how", "--weight", "w"
    g = importer(importer.file("e.csv", rows), *flags)
    found = np.column_stack([g.edge_attr, g.edge_weight])
    found = found[[g.edges.index(edge) for edge in ((a, b), (b, c), (c, b))]]
    assert np.array_equal(found, [[1700000001, 0, 2], [np.nan, 1, 3], [4, np.nan, 5]], True)
    assert described(g, "edge_attr", "edge_sets")["fields"][1]["categories"] == ["air", "sea"]


def test_features_of_edges_in_an_array(importer):
    np.savez("g.npz", e=[[0, 2, 1], [2, 0, 0]], w=[1, 2, 3], v=BITS[:3])
    g = importer("g.npz:e", "--weight", "g.npz:w", "--edge-features", "g.npz:v")
    assert (g.edge_weight.tolist(), g.edge_attr.tolist()) == ([2, 3, 1], BITS[[1, 2, 0]].tolist())


def test_files_of_numbers_stand_for_arrays_unless_they_have_ids(importer):
    pd.DataFrame(BITS, columns=["a", "b", "c"]).to_csv("y.csv", index=False)
    np.savetxt("x.txt", BITS / 4)
    np.savez("parts.npz", train=[0, 3], val=[2], test=[1])
    edges = importer.file("e.csv", "0,3\n")
    g = importer(edges, "--features", "x.txt", "--label", "y.csv", "--split", "parts.npz")
    assert (g.x.tolist(), g.y.tolist()) == ((BITS / 4).tolist(), BITS.tolist())
    assert (g.class_names, g.val_mask.tolist()) == (["a", "b", "c"], [0, 0, 1, 0])
    pd.DataFrame(BITS, columns=["a", "b", "c"])[::-1].to_csv("x.csv")
    assert "give it with --nodes" in importer.error(edges, "--features", "x.csv")


def test_a_matlab_file(importer):
    sparse = {"net": scipy.sparse.eye(4, k=1), "group": scipy.sparse.csc_array(BITS * 1.0)}
    scipy.io.savemat("g.mat", sparse | {"x": BITS / 2, "y": [1, 0, 0, 1], "s": "a", "e": BITS[:2]})
    flags = "g.mat:net", "--adjacency", "--features", "g.mat:x", "--label"
    g = importer(*flags, "g.mat:group")
    assert (g.edges, g.y.tolist()) == ([(0, 1), (1, 2), (2, 3)], BITS.tolist())
    assert g.x.tolist() == (BITS / 2).tolist()
    assert importer(*flags, "g.mat:y").y.tolist() == [1, 0, 0, 1]
    assert "must be a numeric matrix" in importer.error(*flags, "g.mat:s")
    assert "from 0 or from 1" in importer.error("g.mat:e")
    for size in (0, 100, 200):
        importer.file("cut.mat", Path("g.mat").read_bytes()[:size])
        assert "not a MATLAB file" in importer.error("cut.mat:net", "--adjacency")


def test_small_tables_are_read_alike_and_share_their_classes(importer):
    first = importer.file("a.csv", "who,day,y,v\n007,2020-01-02,b,1.5\nx y,2020-01-01,c,\n")
    pd.DataFrame({"y": ["a", None], "v": [2, 3]}).to_parquet("b.parquet")
    t = read_columns(first, ["who"])
    assert (t.ids(0), t.time_columns()) == (["007", "x y"], [1])
    assert t.times(1).astype("M8[us]").tolist() == [dt.datetime(2020, 1, day) for day in (2, 1)]
    labels = read_labels([first, Path("b.parquet")], "y")
    assert (labels.y.tolist(), labels.names) == ([1, 2, 0, -1], ["a", "b", "c"])
    numbers = read_labels([first, Path("b.parquet")], "v").y
    assert np.array_equal(numbers, [1.5, np.nan, 2, 3], equal_nan=True)
    towns = importer.file("t.csv", "New York\nLos Angeles\n")
    assert read_columns(towns, header=False).ids(0) == ["New York", "Los Angeles"]


def test_humloc_and_blogcatalog_as_they_come(importer, shared):
    h, b = shared / "graphs/humloc", shared / "graphs/blogcatalog"
    files = "--features", h / "features.csv.gz", "--label", h / "labels.csv.gz"
    g = importer(h / "edge_list.csv.gz", *files, "--edge-features", "2..-1")
    assert np.array_equal(g.y, np.loadtxt(h / "labels.csv.gz", delimiter=","))
    assert (g.x.shape, g.edge_attr.shape) == ((3106, 32), (18_496, 21))
    mat = b / "blogcatalog.mat"
    g = importer(f"{mat}:network", "--adjacency", "--label", f"{mat}:group")
    assert (g.y.shape, len(g.neighbors)) == ((10_312, 39), 2 * 333_983)
