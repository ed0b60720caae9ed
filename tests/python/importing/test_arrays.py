from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from stoker.store import npy

PAIRS = np.array([[4, 0], [0, 1], [0, 1], [2, 2], [1, 4]])
X = np.arange(18, dtype=np.float32).reshape(6, 3)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(npy, "CHUNK_BYTES", 50)


def saved(name, values):
    np.save(name, values)
    return name


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("edges", [PAIRS, PAIRS.T, PAIRS.astype(">u2"), PAIRS.T.astype(float)])
def test_arrays_are_read_in_any_layout(importer, edges, order):
    arrays = {"e": edges.copy(order), "x": X.copy(order), "w": np.arange(5)}
    np.savez_compressed("a.npz", **arrays)
    for name in ("a.npz:{}".format, lambda key: saved(f"{key}.npy", arrays[key])):
        g = importer(name("e"), "--features", name("x"), "--weight", name("w"))
        assert g.edges == list(map(tuple, PAIRS))
        assert (g.x.tolist(), g.edge_weight.tolist()) == (X.tolist(), [0, 1, 2, 3, 4])


def test_labels_and_splits_come_from_arrays(importer):
    edges = saved("e.npy", PAIRS)
    masks = (
        saved("a.npy", [0, 1]),
        saved("b.npy", np.arange(5) == 2),
        saved("c.npy", [0, 0, 0, 0, 1]),
    )
    g = importer(
        edges, "--label", saved("y.npy", [3, np.nan, 0, -1, 3]), "--split", ",".join(masks)
    )
    assert (g.y.tolist(), g.class_names) == ([3, -1, 0, -1, 3], None)
    assert [m.nonzero()[0].tolist() for m in (g.train_mask, g.val_mask, g.test_mask)] == [
        [0],
        [2],
        [4],
    ]
    g = importer(edges, "--label", saved("y.npy", ["b", "a", "", "b", "a"]))
    assert (g.y.tolist(), g.class_names) == ([1, 0, -1, 1, 0], ["a", "b"])
    assert "earlier split: 2" in importer.error(edges, "--split", "a.npy,a.npy,c.npy")


def test_tables_and_arrays_mix(importer):
    table, x = importer.file("e.csv", "5,0\n"), saved("x.npy", X)
    assert importer(table, "--features", x).ids == [0, 1, 2, 3, 4, 5]
    nodes = importer.file("n.csv", "4\n2\n1\n0\n9\n8\n")
    g = importer(saved("e.npy", PAIRS), "--nodes", nodes, "--features", x)
    assert (g.ids, sorted(g.edges)) == ([4, 2, 1, 0, 9, 8], sorted(map(tuple, PAIRS)))
    assert "--nodes" in importer.error(importer.file("e.csv", "from,to\na,b\n"), "--features", x)


def test_narrow_features_decode_as_documented(importer):
    flags = saved("e.npy", PAIRS), "--features", saved("x.npy", X), "--dtype"
    assert np.array_equal(importer(*flags, "float16").x, X.astype(np.float16))
    assert np.array_equal((importer(*flags, "bfloat16").x.astype("u4") << 16).view("f4"), X)
    rows = importer(*flags, "int8").x
    assert np.allclose(rows[:, :4].view("f4") * rows[:, 4:7].view("i1"), X, atol=17 / 254)
    saved("x.npy", X * 1e4)
    assert "row 2, column 1 is 70000" in importer.error(*flags, "float16")
    assert "choose from" in importer.error(*flags, "half")


def test_sparse_features_become_dense(importer):
    scipy.sparse.save_npz("x.npz", scipy.sparse.coo_array(X))
    assert np.array_equal(importer(saved("e.npy", PAIRS), "--features", "x.npz").x, X)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_wholegraph_parts_join_in_numeric_order(importer, dtype):
    raw = X.astype(dtype) if dtype == "float16" else (X.view(np.uint32) >> 16).astype(np.uint16)
    for index, part in enumerate(np.array_split(raw[::-1], 12)[::-1]):
        part.tofile(f"feat_part_{index}_of_12")
    flags = [saved("e.npy", PAIRS), "--feature-dtype", dtype, "--feature-width"]
    assert np.array_equal(importer(*flags, 3, "--features", "feat").x, X)
    assert "whole rows" in importer.error(*flags, 2, "--features", "feat_part_0_of_12")
    Path("feat_part_7_of_12").unlink()
    assert "feat_part_7_of_12 is missing" in importer.error(*flags, 3, "--features", "feat")


@pytest.mark.parametrize(
    ("edges", "flag", "values", "message"),
    [
        ([[0, 1], [1, 2], [10**15, 0]], None, None, "1,000,000,000,000,001 nodes"),
        ([[0, 1], [1, 2], [10**9, 0]], None, None, "1,000,000,001 nodes for 3 edges"),
        ([[0, 1], [1, 2], [10**15, 0]], "--features", X, "1. The first is 1000000000000000"),
        ([[0, 1], [1, -2], [1, 0]], None, None, "1. The first is -2"),
        ([[0, 1], [1, 2.5], [1, 0]], None, None, "1. The first is 2.5 at [1, 1]"),
        (np.zeros((3, 3), int), None, None, "(2, E) or (E, 2)"),
        (np.array([[0, None]]), None, None, "never loaded"),
        (PAIRS, "--features", np.where(X > 15, np.inf, X), "2. The first is inf at [5, 1]"),
        (PAIRS, "--features", np.full((5, 1), 1e300), "5. The first is 1e+300"),
        (PAIRS, "--weight", [1, 1, 1, 1, np.nan], "1. The first is nan"),
        (PAIRS, "--weight", [1, 1], "2 rows, but there are 5 edges"),
        (PAIRS, "--label", [0, 0, 0, 0, 10**15], "label 1000000000000000"),
        (PAIRS, "--label", np.eye(5), "--label-kind class"),
    ],
    ids=range(13),
)
def test_a_bad_array_is_reported(importer, edges, flag, values, message):
    extra = [flag, saved("v.npy", values)] if flag else []
    assert message in importer.error(saved("e.npy", edges), *extra)


def test_a_damaged_array_file_is_reported(importer):
    whole = Path(saved("e.npy", PAIRS)).read_bytes()
    assert "truncated" in importer.error(importer.file("cut.npy", whole[:-1]))
    assert "not a NumPy file" in importer.error(importer.file("text.npy", "1,2\n"))
    assert "not a NumPy file" in importer.error(importer.file("text.npz", "1,2\n"))
    np.savez("two.npz", a=PAIRS, b=PAIRS)
    assert "['a', 'b']" in importer.error("two.npz")


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
def test_matrix_market_agrees_with_scipy(importer, symmetry):
    lower = np.tril(np.random.default_rng(0).integers(0, 3, (7, 7)) / 2)
    matrix = {"general": lower, "symmetric": lower + lower.T}.get(symmetry, lower - lower.T)
    scipy.io.mmwrite("m.mtx", scipy.sparse.coo_array(matrix), symmetry=symmetry)
    g = importer("m.mtx")
    assert g.ids == [1, 2, 3, 4, 5, 6, 7]
    found = scipy.sparse.csc_array((g.edge_weight, g.neighbors, g.offsets), (7, 7))
    assert np.array_equal(found.toarray(), matrix)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("array real general\n1 1\n1\n", "coordinate"),
        ("coordinate pattern general\n2 3 1\n1 2\n", "square"),
        ("coordinate pattern general\n2 2 2\n1 2\n", "1 entries, but declares 2"),
        ("coordinate pattern general\n2 2 1\n0 2\n", "1. The first is 0"),
        (f"coordinate pattern general\n{10**15} {10**15} 1\n1 2\n", "limit"),
        (f"coordinate pattern general\n{10**9} {10**9} {10**9}\n1 2\n", "declares"),
    ],
)
def test_a_bad_matrix_is_reported(importer, text, message):
    assert message in importer.error(importer.file("m.mtx", "%%MatrixMarket matrix " + text))
