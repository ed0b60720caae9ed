import numpy as np
import pandas as pd
import pytest
import scipy.sparse

# Not symmetric, so that rows and columns cannot be confused; the last node has no edge.
CELLS = np.array([[0, 1, 1, 0], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 0]])
NAMES, NUMBERS = ["d", "b", "c", "a"], [0, 1, 2, 3]
NAMED = pd.DataFrame(CELLS, NAMES, NAMES)


def pairs(ids):
    return sorted((ids[row], ids[column]) for row, column in np.argwhere(CELLS))


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (NAMED.to_csv(index=False, header=False), NUMBERS),
        (NAMED.astype(float).to_csv(index=False, header=False, sep=" "), NUMBERS),
        (NAMED.to_csv(), NAMES),
        (NAMED.to_csv(index=False), NAMES),
        (NAMED.to_csv(header=False), NAMES),
        (NAMED[sorted(NAMES)].to_csv(index_label="node"), NAMES),
        (pd.DataFrame(CELLS).to_csv(), NUMBERS),
        (pd.DataFrame(CELLS).to_csv(index=False), NUMBERS),
        (pd.DataFrame(CELLS, [1, 2, 3, 4], ["V1", "V2", "V3", "V4"]).to_csv(), [1, 2, 3, 4]),
    ],
    ids=["bare", "floats", "labelled", "header", "rows", "reordered", "pandas", "numbered", "R"],
)
def test_a_matrix_is_named_and_read_behind_its_flag(importer, text, ids):
    path = importer.file("m.csv", text)
    assert "--adjacency" in importer.error(path)
    g = importer(path, "--adjacency")
    assert (g.ids, sorted(g.edges)) == (ids, pairs(ids))
    assert not hasattr(g, "edge_weight")


@pytest.mark.parametrize("size", [3, 1200])
def test_other_numbers_are_weights(importer, size):
    cells = np.roll(np.diag(np.arange(2, size + 2)), 1, axis=1)
    np.savetxt("m.txt", cells, "%d")
    assert "--adjacency" in importer.error("m.txt")
    g = importer("m.txt", "--adjacency")
    assert g.edges == [((i - 1) % size, i) for i in range(size)]
    assert np.array_equal(g.edge_weight, cells.sum(axis=0))


def test_arrays_and_parquet_are_read_alike(importer):
    np.save("m.npy", CELLS.astype(bool))
    scipy.sparse.save_npz("m.npz", scipy.sparse.csc_array(CELLS))
    NAMED.to_parquet("m.parquet")
    for name, ids in ("m.npy", NUMBERS), ("m.npz", NUMBERS), ("m.parquet", NAMES):
        assert "--adjacency" in importer.error(name)
        g = importer(name, "--adjacency")
        assert (g.ids, sorted(g.edges)) == (ids, pairs(ids))


def test_labels_find_their_rows_in_a_node_table(importer):
    files = importer.file("m.csv", NAMED.to_csv()), "--adjacency", "--nodes"
    g = importer(*files, importer.file("n.csv", "id,age\na,1\nb,2\nc,3\nd,4\ne,5\n"))
    assert (g.ids, sorted(g.edges)) == (list("abcde"), pairs(NAMES))
    error = importer.error(*files, importer.file("n.csv", "id,age\na,1\nb,2\nc,3\n"))
    assert "missing from" in error and "'d'" in error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1,1,0,1\n1,0,1,1,0\n1,1,0,0,0\n", "is 3 by 5"),
        ("0,1,1,0\n1,0,1,1\n1,1,0,0\n", "'1' is empty or repeated"),
        (",x,y,z\na,0,1,1\nb,1,0,0\nc,0,0,1\n", "a row 'a' but no such column"),
    ],
    ids=["incidence", "cut short", "two kinds"],
)
def test_a_matrix_of_other_rows_than_columns_is_no_graph(importer, text, message):
    path = importer.file("m.csv", text)
    assert "--adjacency" in importer.error(path)
    assert message in importer.error(path, "--adjacency")
