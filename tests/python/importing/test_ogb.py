import gzip
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

EDGES = np.array([[3, 0], [1, 1], [0, 2]])
X = np.arange(8).reshape(4, 2) / 4


def write(files):
    for name, rows in files.items():
        path = Path("ogb", f"{name}.csv.gz")
        path.parent.mkdir(parents=True, exist_ok=True)
        text = "".join(",".join(map(str, np.atleast_1d(row))) + "\n" for row in rows)
        path.write_bytes(gzip.compress(text.encode()))


def split(folder):
    return {
        f"split/{folder}/{k}": v for k, v in {"train": [3, 0], "valid": [1], "test": [2]}.items()
    }


CSV_FORM = {
    "raw/edge": EDGES,
    "raw/node-feat": X,
    "raw/node-label": [1, 0, 1, 0],
    "raw/node_year": [2001, 2002, 2003, 2004],
    "raw/num-node-list": [4],
    "raw/num-edge-list": [3],
}


def test_the_csv_form_with_its_mappings(importer):
    write(CSV_FORM | split("time") | {"raw/edge-feat": X[:3]})
    write({"mapping/labelidx2name": ["label idx,name", "0,cs ai", '1,"Toys, Games"', "2,unused"]})
    write({"mapping/nodeidx2asin": ["node idx,asin", "0,007", "1,B1", "2,B2", "3,B3"]})
    g = importer("ogb")
    assert g.edges == [("B3", "007"), ("B1", "B1"), ("007", "B2")]
    assert (g.x.tolist(), g.edge_attr.tolist()) == (X.tolist(), X[:3].tolist())
    assert (g.y.tolist(), g.class_names) == ([1, 0, 1, 0], ["cs ai", "Toys, Games", "unused"])
    assert (g.node_year.dtype, g.node_year[3, 0]) == (np.int64, 2004)
    assert (g.train_mask.tolist(), g.val_mask.argmax(), g.test_mask.argmax()) == (
        [1, 0, 0, 1],
        1,
        2,
    )


def test_products_gets_the_reverses_that_ogb_adds(importer):
    write(CSV_FORM | split("sales_ranking"))
    assert importer("ogb").edges == [(3, 0), (2, 0), (1, 1), (1, 1), (0, 2), (0, 3)]


def test_the_binary_form_with_unlabelled_nodes(importer):
    write(split("time") | {"split/time/train": [3], "raw/unused": []})
    arrays = {"edge_index": EDGES.T.copy(), "node_feat": X, "node_year": np.ones((4, 1), int)}
    np.savez_compressed("ogb/raw/data.npz", **arrays, num_nodes_list=[4], num_edges_list=[3])
    np.savez_compressed("ogb/raw/node-label.npz", node_label=np.float32([[np.nan], [1], [0], [5]]))
    g = importer("ogb")
    assert (g.edges, g.y.tolist()) == (list(map(tuple, EDGES)), [-1, 1, 0, 5])
    assert (g.x.tolist(), g.train_mask.tolist()) == (X.tolist(), [0, 0, 0, 1])


def test_a_download_with_several_types(importer):
    relation = "raw/relations/author___writes___paper"
    write({"raw/num-node-dict": ["author,paper", "9,4"], "raw/node-feat/paper/node-feat": X})
    write({"raw/triplet-type-list": ["author,writes,paper"], f"{relation}/num-edge-list": [2]})
    write({f"{relation}/edge": [[8, 3], [5, 0]], "raw/node-label/paper/node-label": [1, 0, 1, 0]})
    write(split("time/paper"))
    g = importer("ogb", node_set=1)
    assert [(s["name"], s["num_nodes"]) for s in g.manifest["node_sets"]] == [
        ("author", 9),
        ("paper", 4),
    ]
    assert (g.neighbors.tolist(), g.targets.tolist(), g.train_mask.sum()) == ([5, 8], [0, 3], 2)
    g = importer("ogb", "--undirected", edge_set=1)
    assert g.manifest["edge_sets"][1]["relation"] == "rev_writes"
    assert (g.neighbors.tolist(), g.targets.tolist()) == ([0, 3], [5, 8])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"raw/edge": EDGES[:2]}, "edge.csv.gz has 2 rows, but the download declares 3"),
        ({"raw/edge": EDGES + 1}, "1. The first is 4"),
        ({"raw/edge-feat": X[:2]}, "edge-feat.csv.gz has 2 rows"),
        ({"raw/edge-feat": X}, "edge-feat.csv.gz has 4 rows"),
        ({"raw/node-feat": X[:3]}, "node-feat.csv.gz has 3 rows"),
        ({"raw/num-node-list": [2, 2]}, "one graph"),
        ({"raw/num-node-list": [10**15]}, "limit"),
        ({"split/time/test": [9]}, "1. The first is 9"),
        (split("other"), "['other', 'time']"),
        ({"split/time/test": [2, 3]}, "also in an earlier split: 1."),
        ({"split/time/test": [2] * 5}, "more nodes than the 4"),
        ({"raw/edge": ["3,0", "1,NA", "0,2"]}, "The first is 'NA' at line 2"),
        ({"raw/num-node-list": ["9" * 5000]}, "one count"),
        ({"raw/num-node-dict": ["a,a", "4,4"]}, "different node types"),
    ],
)
def test_a_broken_download_is_reported(importer, change, message):
    write(CSV_FORM | split("time") | change)
    assert message in importer.error("ogb")


def test_options_that_cannot_apply_are_refused(importer):
    write(CSV_FORM)
    assert "--label cannot" in importer.error("ogb", "--label", "y.npy")
    assert "not an OGB download" in importer.error("ogb/raw")


def test_only_nan_and_empty_labels_are_unlabelled(importer):
    write(CSV_FORM | {"raw/node-label": ["1.0", '""', " ", "nan", "0.0"]})
    assert importer("ogb").y.tolist() == [1, -1, -1, 0]
    write({"raw/node-label": [1, "unknown", 2, 0]})
    assert "--missing: 1. The first is 'unknown' at line 2" in importer.error("ogb")
    assert importer("ogb", "--missing", "unknown").y.tolist() == [1, -1, 2, 0]


def test_labels_of_either_sign_keep_their_names(importer):
    names = ["label idx,name", "-1,against", "1,for"]
    write(CSV_FORM | {"raw/node-label": [1, -1, -1, 1], "mapping/labelidx2name": names})
    g = importer("ogb")
    assert [g.class_names[y] for y in g.y] == ["for", "against", "against", "for"]


def test_times_that_float32_would_merge_are_kept(importer):
    times = 1.7e9 + np.arange(4)[:, None]
    write(CSV_FORM | {"raw/node-feat": times})
    assert importer("ogb").x.tolist() == times.tolist()


def test_a_wide_table_of_integers_is_exact(importer):
    counts = 2**60 + np.arange(4 * 3000).reshape(4, -1)
    write(CSV_FORM | {"raw/node_counts": counts})
    assert np.array_equal(importer("ogb", "--memory", "512MiB").node_counts, counts)


@pytest.mark.parametrize(
    ("kept", "message"),
    [("raw/node_year", "node_year.csv.gz has 4 rows"), ("raw/edge", "edge.csv.gz has 3 rows")],
)
def test_declared_sizes_take_no_memory_until_rows_bear_them_out(importer, kept, message):
    sizes = {"raw/num-node-list": [2 * 10**9], "raw/num-edge-list": [10**10]}
    write({"raw/edge": EDGES, kept: CSV_FORM[kept]} | sizes)
    tracemalloc.start()
    try:
        assert message in importer.error("ogb")
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_nothing_is_unpickled(importer):
    write(CSV_FORM)
    Path("ogb/split/time").mkdir(parents=True)
    Path("ogb/split/time/split_dict.pt").write_bytes(pickle.dumps(Trap()))
    assert "split_dict.pt is a pickle" in importer.error("ogb")
    np.savez("ogb/raw/data.npz", edge_index=EDGES.T, num_nodes_list=[4], node_feat=[Trap()] * 4)
    assert "never loaded" in importer.error("ogb")
    assert not Path("sprung").exists()
