"""Types, splits, weights and gaps in edge tables."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

import stoker
from stoker.importing.readers import lines
from stoker.importing.sources import typed


def typed_edges(ids):
    """Each edge type's pairs, as PyG is given them."""
    data = stoker.open("g.stoker").to_pyg()
    return {
        kind: sorted((ids[a], ids[b]) for a, b in data[kind].edge_index.T.tolist())
        for kind in data.edge_types
    }


def parts(g):
    masks = np.stack([g.train_mask, g.val_mask, g.test_mask], axis=1)
    assert masks.dtype == bool and masks.sum(axis=1).max() == 1
    return np.where(masks.any(axis=1), masks.argmax(axis=1), -1).tolist()


def test_triples_become_an_edge_type_per_relation(importer):
    path = importer.file("e.csv", "head,relation,tail\na,likes,b\nc,knows,a\nb,likes,c\n")
    assert "--edge-type relation" in importer.error(path)
    g = importer(path, "--edge-type", "relation")
    assert g.ids == ["a", "b", "c"]
    assert typed_edges(g.ids) == {
        ("node", "knows", "node"): [("c", "a")],
        ("node", "likes", "node"): [("a", "b"), ("b", "c")],
    }


def test_typed_edges_keep_integer_ids_and_their_values(importer):
    path = importer.file("e.csv", "10,1,9,0.5,test\n9,0,2,1.5,train\n2,1,9,2.5,val\n2,NA,9,7,val\n")
    flags = "--edge-type", 1, "--weight", 3, "--no-header"
    assert "--missing NA" in importer.error(path, *flags)
    g = importer(path, *flags, "--missing", "NA", "--undirected", edge_set=1)
    assert g.ids == [2, 9, 10]
    assert typed_edges(g.ids)["node", "1", "node"] == [(2, 9), (9, 2), (9, 10), (10, 9)]
    assert (g.edge_weight.tolist(), parts(g)) == ([2.5, 2.5, 0.5, 0.5], [1, 1, 2, 2])


def test_typed_edges_take_node_data_and_two_node_types(importer):
    path = importer.file("e.csv", "src,dst,act\n0,2,buys\n1,0,views\n")
    np.save("x.npy", np.arange(4.0)[:, None])
    g = importer(path, "--edge-type", "act", "--features", "x.npy")
    assert (g.ids, g.x.ravel().tolist()) == ([0, 1, 2, 3], [0, 1, 2, 3])
    assert typed_edges(g.ids)["node", "buys", "node"] == [(0, 2)]
    g = importer(path, "--edge-type", "act", "--source-type", "user", "--target-type", "item")
    assert typed_edges(range(2)) == {
        ("user", "buys", "item"): [(0, 1)],
        ("user", "views", "item"): [(1, 0)],
    }


def test_a_column_of_too_many_types_is_refused(importer, monkeypatch):
    monkeypatch.setattr(typed, "MAX_EDGE_TYPES", 1)
    path = importer.file("e.csv", "src,dst,note\n1,2,a\n2,3,b\n")
    assert "limit for edge types" in importer.error(path, "--edge-type", "note")


@pytest.mark.parametrize("marker", ["NA", "NULL", "\\N", "unknown", ""])
def test_a_marker_among_integer_ids_stops_or_is_dropped(importer, marker):
    path = importer.file("e.csv", f"1,2\n2,{marker}\n3,1\n")
    error = importer.error(path)
    assert f"1. The first is {marker!r} at line 2" in error and "--missing" in error
    g = importer(path, "--missing", marker)
    assert (g.ids, g.edges) == ([1, 2, 3], [(3, 1), (1, 2)])
    assert "dropped for a missing value: 1." in g.notes


def test_missing_lists_all_that_is_missing(importer):
    path = importer.file("e.csv", "from,to,w\n1,NA,1\n-1,2,oops\n,3,\n4,5,6\n")
    g = importer(path, "--missing", "NA,-1", "--weight", "w")
    assert (g.edges, g.edge_weight.tolist()) == ([(4, 5)], [6])
    assert importer(path, "--missing", "").edges == [("-1", "2"), ("4", "5"), ("1", "NA")]
    assert "drops all 4 edges" in importer.error(path, "--missing", "NA,-1,4")


def test_a_marker_among_integer_ids_stops_until_it_is_listed(importer):
    path = importer.file("e.csv", "1,2\n2,NA\nNULL,3\n3,1\n-1,nan\n")
    assert "--missing NA,NULL,nan " in importer.error(path)
    error = importer.error(path, "--missing", "-1,NA")
    assert "1. The first is 'NULL' at line 3" in error and "--missing -1,NA,NULL " in error
    assert importer(path, "--missing", "-1,NA,NULL").edges == [(3, 1), (1, 2)]


def test_typed_edges_between_integers_drop_a_missing_end(importer):
    path = importer.file("e.csv", "source,target,kind\n2,NA,a\n10,9,b\n")
    g = importer(path, "--edge-type", "kind", "--missing", "NA")
    assert (g.ids, typed_edges(g.ids)) == ([9, 10], {("node", "b", "node"): [(10, 9)]})


def test_a_late_marker_is_found(importer, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 5000)
    path = importer.file("e.csv", "1,2\n" * 2000 + "nan,2\n")
    assert "'nan' at line 2,001" in importer.error(path)


def test_a_marker_among_names_stops_unless_it_is_like_them(importer):
    path = importer.file("e.csv", "from,to\nalice,bob\nbob,NULL\n")
    assert "--missing NULL" in importer.error(path)
    assert importer(path, "--missing", "NULL").edges == [("alice", "bob")]
    nodes = importer.file("n.csv", "id\nalice\nbob\n")
    assert "--missing NULL" in importer.error(path, "--nodes", nodes)
    assert importer(importer.file("e.csv", "from,to\nZA,NA\nNA,AO\n")).ids == ["AO", "NA", "ZA"]


def test_gaps_in_parquet_are_dropped_between_two_types(importer):
    pd.DataFrame({"user": [1, 2, None], "item": [7, None, 8]}).to_parquet("e.parquet")
    g = importer("e.parquet", "--source-type", "user", "--target-type", "item", "--missing", "")
    assert (g.ids, g.neighbors.tolist()) == ([1], [0])
    assert "dropped for a missing value: 2." in g.notes


def test_a_name_is_one_node_however_its_accents_are_encoded(importer):
    composed, decomposed = (unicodedata.normalize(form, "Zoë") for form in ("NFC", "NFD"))
    path = importer.file("e.csv", f"from,to\n{composed},al\nal,{decomposed}\n")
    assert importer(path).ids == [composed, "al"]
    nodes = importer.file("n.csv", f"id,age\nal,1\n{decomposed},2\n")
    assert importer(path, "--nodes", nodes).neighbors.tolist() == [1, 0]


TIMES = [1_700_000_000 + second for second in range(50)]


@pytest.mark.parametrize(
    ("name", "weights", "dtype"),
    [
        ("", TIMES, "float64"),
        ("n", [2_459_000.5 + hour / 24 for hour in range(50)], "float64"),
        ("", np.random.default_rng(0).random(50).tolist(), "float32"),
    ],
    ids=["times", "days", "shares"],
)
def test_weights_are_narrowed_only_if_they_stay_apart(importer, name, weights, dtype):
    text = "".join(f"{name}0,{name}{10 + i},{weight}\n" for i, weight in enumerate(weights))
    stored = importer(importer.file("e.csv", text), "--weight", 2).edge_weight
    assert stored.dtype == dtype
    assert np.array_equal(stored, np.array(weights, dtype))


def test_times_in_an_array_stay_apart(importer):
    np.savez("g.npz", edges=[[0] * 50, range(50)], times=TIMES)
    assert importer("g.npz:edges", "--weight", "g.npz:times").edge_weight.tolist() == TIMES


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("src,dst,split\n0,1,train\n0,2,Valid\n0,3,test\n0,4,\n", []),
        ("train,a0,a1\nval,a0,a2\ntest,a0,a3\nnone,a0,a4\n", ["--no-header"]),
        ("u,v,test_mask,train_mask,val_mask\n0,1,0,1,0\n0,2,0,0,1\n0,3,1,0,0\n0,4,0,0,0\n", []),
        ("u,v,s,t\n0,1,train,test\n0,2,val,test\n0,3,test,val\n0,4,,train\n", ["--split", "s"]),
    ],
    ids=["words", "no header", "masks", "chosen"],
)
def test_a_split_of_the_edges_is_kept(importer, text, flags):
    assert parts(importer(importer.file("e.csv", text), *flags)) == [0, 1, 2, -1]


def test_reversed_edges_share_the_split(importer):
    path = importer.file("e.csv", "user,item,split\n0,0,test\n1,0,train\n")
    types = "--source-type", "user", "--target-type", "item"
    assert parts(importer(path, *types, "--undirected", edge_set=1)) == [2, 0]


@pytest.mark.parametrize(
    "text",
    [
        "src,dst,split\n0,1,0\n0,2,1\n",
        "src,dst,is_test\n0,1,0\n0,2,1\n",
        "src,dst,train_mask,test_mask\n0,1,1,0\n0,2,1,1\n",
    ],
    ids=["numbered", "one mask", "overlapping"],
)
def test_a_split_that_is_not_plain_stops_the_import(importer, text):
    path = importer.file("e.csv", text)
    assert "--edge-split ''" in importer.error(path)
    assert (
        "train_mask"
        not in importer(path, "--edge-split", "").manifest["edge_sets"][0]["attributes"]
    )
