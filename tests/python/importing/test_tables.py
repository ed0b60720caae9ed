import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.importing.edges import joining

NODES = (
    "ID,Age,City,Kind,Set,Height\nb,30,Rome,=1+1,train,1.5\na,40,Oslo,,,2\nc,50,Bern,Zoë,Valid,3\n"
)
EDGES = "from,to\na,b\nc,a\n"


@settings(max_examples=24)
@given(
    pairs=st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=40),
    name=st.sampled_from([lambda i: i, lambda i: 3 * i - 7, lambda i: i << 50, lambda i: f"n{i}"]),
    undirected=st.booleans(),
    with_nodes=st.booleans(),
)
def test_edges_match_a_sort_in_python(importer, pairs, name, undirected, with_nodes):
    listed = [(name(a), name(b), weight) for weight, (a, b) in enumerate(pairs)]
    path = importer.file("e.csv", "w,to,from\n" + "".join(f"{w},{b},{a}\n" for a, b, w in listed))
    flags = ["--source", "FROM", "--target", 1, "--weight", "w"] + ["--undirected"] * undirected
    ids = sorted({end for edge in listed for end in edge[:2]})
    if with_nodes:
        ids = [name(i) for i in range(11, -1, -1)]
        flags += ["--nodes", importer.file("n.csv", "id\n" + "\n".join(map(str, ids)))]
    if undirected:
        first = {pair: w for a, b, w in reversed(listed) for pair in ((a, b), (b, a))}
        listed = sorted(((*pair, w) for pair, w in first.items()), key=lambda e: ids.index(e[0]))
    listed.sort(key=lambda edge: ids.index(edge[1]))

    g = importer(path, *flags)
    assert g.ids == ids
    assert g.edges == [edge[:2] for edge in listed]
    assert g.edge_weight.tolist() == [edge[2] for edge in listed]


def test_text_ids_are_found_in_slices(importer, monkeypatch):
    monkeypatch.setattr(joining, "_GROUPING_BYTES_PER_EDGE", 2**28)
    edges = [(f"a{i:02}", f"b{i:02}") for i in range(40)]
    g = importer(importer.file("e.csv", "".join(f"{a},{b}\n" for a, b in edges)))
    assert (g.edges, len(g.ids)) == (edges, 80)


def with_nodes(importer, nodes, edges=EDGES):
    return importer.file("e.csv", edges), "--nodes", importer.file("n.csv", nodes)


def test_a_node_table_gives_ids_features_labels_and_splits(importer):
    g = importer(*with_nodes(importer, NODES), "--label", "kind", "--split", -2)
    assert (g.ids, g.edges) == (["b", "a", "c"], [("a", "b"), ("c", "a")])
    assert g.x.tolist() == [[30, 1.5], [40, 2], [50, 3]]
    assert (g.y.tolist(), g.class_names) == ([0, -1, 1], ["=1+1", "Zoë"])
    assert np.stack([g.train_mask, g.val_mask, g.test_mask]).tolist() == [
        [1, 0, 0],
        [0, 0, 1],
        [0] * 3,
    ]
    assert "features (2): 'Age', 'Height'; not used: 'City'" in g.notes


def test_features_go_by_name_position_or_range(importer):
    files = with_nodes(importer, "id,p,q,r\na,1,2,3\nb,1,2,3\nc,1,2,3\n")
    assert importer(*files, "--features", "-1,P..2").x[0].tolist() == [3, 1, 2]
    assert not hasattr(importer(*files, "--features", ""), "x")
    assert "'id', 'p', 'q', 'r'" in importer.error(*files, "--features", "s")
    assert "the label" in importer.error(*files, "--features", "1..3", "--label", "q")


def test_the_default_split_is_seeded_and_announced(importer):
    nodes = "id,label\n" + "".join(f"{i},{'xy'[i % 2] * (i < 50)}\n" for i in range(60))
    files = *with_nodes(importer, nodes, "0,1\n"), "--label", 1
    g = importer(*files)
    assert [mask.sum() for mask in (g.train_mask, g.val_mask, g.test_mask)] == [30, 10, 10]
    assert np.array_equal(g.train_mask | g.val_mask | g.test_mask, g.y >= 0)
    assert "60/20/20" in g.notes
    assert np.array_equal(g.train_mask, importer(*files).train_mask)
    assert not np.array_equal(g.train_mask, importer(*files, "--seed", 1).train_mask)
    assert importer(*files, "--split", "0.8/0.1/0.1").train_mask.sum() == 40
    assert "add up" in importer.error(*files, "--split", "80/20/20")


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (NODES, EDGES + "a,z\ny,z\n", "n.csv: 2. The first is 'z'"),
        ("1\n2\n", "1,2\n2,9\n-5,1\n", "n.csv: 2. The first is 9"),
        (f"1\n{10**15}\n", "1,2\n", "n.csv: 1. The first is '2'"),
        ("7\n8\n", "007,8\n", "n.csv: 1. The first is '007'"),
        (NODES + "a,1,x,x,test,1\n", EDGES, "n.csv: repeated node ids: 1. The first is 'a'"),
        (NODES.replace("40", "x"), EDGES, "numbers: 1. The first is 'x' at line 3, column 'Age'"),
        (NODES.replace("30", "inf").replace(",3\n", ",1e39\n"), EDGES, "2. The first is 'inf'"),
        (NODES.replace("a,40", ",40"), EDGES, "n.csv: empty ids: 1"),
        (NODES + "d,1\n", EDGES, "n.csv: ragged rows, without 6 columns: 1. The first is 'd,1'"),
    ],
    ids=range(9),
)
def test_a_fault_is_reported_with_its_file_value_and_count(importer, nodes, edges, message):
    assert message in importer.error(*with_nodes(importer, nodes, edges))


def test_a_feature_that_turns_to_text_late_is_reported(importer):
    nodes = "id,age\n" + "".join(f"{i},5\n" for i in range(100_000)) + "100000,old\n"
    assert "'old' at line 100,002" in importer.error(*with_nodes(importer, nodes, "0,1\n"))


def test_the_node_table_can_have_settings_of_its_own(importer):
    files = with_nodes(importer, "x\nwho:what\nal:cat\nbo:dog\n", "al,bo\n")
    flags = ["--no-header", "--nodes-header", "--nodes-delimiter", ":", "--nodes-skip", 1]
    assert importer(*files, *flags, "--label", 1).class_names == ["cat", "dog"]


TYPES = "--source-type", "user", "--target-type", "film"


def test_two_types_number_their_ids_apart(importer):
    path = importer.file("e.csv", "user,film,stars\n7,7,1\n2,9,2\n7,3,3\n7,7,4\n")
    g = importer(path, *TYPES, "--weight", 2, node_set=1)
    assert (g.ids, g.neighbors.tolist(), g.targets.tolist()) == (
        [3, 7, 9],
        [1, 1, 1, 0],
        [0, 1, 1, 2],
    )
    assert g.edge_weight.tolist() == [3, 1, 4, 2]

    g = importer(path, *TYPES, "--weight", 2, "--relation", "rates", "--undirected", edge_set=1)
    kinds = [(e["source"], e["relation"], e["target"]) for e in g.manifest["edge_sets"]]
    assert kinds == [("user", "rates", "film"), ("film", "rev_rates", "user")]
    assert (g.ids, g.neighbors.tolist(), g.targets.tolist()) == ([2, 7], [2, 0, 1], [0, 1, 1])
    assert g.edge_weight.tolist() == [2, 3, 1]


def test_one_of_two_types_can_have_a_node_table(importer):
    files = *with_nodes(importer, NODES, "from,to\n1,c\n2,b\n"), *TYPES, "--nodes-type"
    g = importer(*files, "film", node_set=1)
    assert (g.ids, g.x[:, 0].tolist()) == (["b", "a", "c"], [30, 40, 50])
    assert (g.neighbors.tolist(), g.targets.tolist()) == ([1, 0], [0, 2])
    assert importer(*files, "film").ids == [1, 2]
    assert "n.csv: 2. The first is '1'" in importer.error(*files, "user")
    assert "whose table" in importer.error(*files, "actor")


def test_parquet_gives_what_text_gives(importer):
    ids = np.array([2**63 + 1, 5, 2**63], np.uint64)
    pd.DataFrame({"a": ids, "b": ids[::-1], "w": [1, 2, 3.5]}).to_parquet("e*.parquet")
    nodes = {"id": ids, "v": [[1, 2.0], [3, 4], [5, 6]], "on": [True] * 3, "y": [2, np.nan, 1]}
    pd.DataFrame(nodes, index=[7, 3, 9]).to_parquet("n.parquet")
    g = importer("e*.parquet", "--weight", "W", "--nodes", "n.parquet", "--label", "y")
    assert g.ids == list(map(str, ids))
    assert (g.neighbors.tolist(), g.edge_weight.tolist()) == ([2, 1, 0], [3.5, 2, 1])
    assert g.x.tolist() == [[1, 2, 1], [3, 4, 1], [5, 6, 1]]
    assert (g.y.tolist(), g.class_names) == ([1, -1, 0], ["1", "2"])

    pd.DataFrame({"a": [1, 2, None], "b": [2, 3, 4]}).to_parquet("gap.parquet")
    assert "empty ids: 1. The first is '' at row 3" in importer.error("gap.parquet")
    assert "as Parquet" in importer.error(importer.file("cut.parquet", b"PAR1 and no more"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--label", "kind"], "--nodes"),
        (["--memory", "lots"], "--memory is"),
        (["--source-type", "user"], "two different names"),
        (["--relation", "rates"], "--relation cannot"),
        (["--memory", "1MB"], "at least"),
        (["--delimiter", "ab"], "--delimiter"),
        (["--encoding", "klingon"], "--encoding"),
        (["--source", 0, "--target", "from"], "different"),
        (["--nodes", "absent.csv"], "absent.csv: No such file"),
    ],
)
def test_a_wrong_flag_is_named(importer, flags, message):
    assert message in importer.error(importer.file("e.csv", EDGES), *flags)
