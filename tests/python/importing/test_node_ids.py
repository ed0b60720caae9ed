"""Which column of a node table holds the ids, and what is fit to be one."""

import shlex
import unicodedata

import numpy as np
import pandas as pd
import pytest


def files(importer, nodes, edges="0,1\n1,2\n"):
    return importer.file("e.csv", edges), "--nodes", importer.file("n.csv", nodes)


@pytest.mark.parametrize(
    "header",
    ["Unnamed: 0,id", ",id", "index,paper", "X,paper_id", "n,node", "id,user_id", "rank,paper"],
)
def test_a_row_counter_beside_other_ids_needs_a_decision(importer, header):
    nodes = files(importer, f"{header},f,label\n0,2,.5,cat\n1,0,1.5,dog\n2,1,2.5,emu\n")
    first, second = header.split(",")
    assert f"or in column '{second}'; choose with --id" in importer.error(
        *nodes, "--label", "label"
    )
    g = importer(*nodes, "--label", "label", "--id", second)
    assert dict(zip(g.ids, g.y.tolist(), strict=True)) == {2: 0, 0: 1, 1: 2}
    if first != "rank" and first != "n":  # in three rows, these could be measurements
        assert g.x.tolist() == [[0.5], [1.5], [2.5]]


def test_ids_that_part_from_the_row_numbers_late_are_noticed(importer):
    ids = [*range(3000), 3001, 3000]
    rows = "".join(f"{row},{node}\n" for row, node in enumerate(ids))
    assert "choose with --id" in importer.error(*files(importer, "Unnamed: 0,paper\n" + rows))


@pytest.mark.parametrize(
    "nodes",
    [
        "Unnamed: 0,id,f\n0,0,7\n1,1,8\n2,2,9\n",
        "Unnamed: 0,f\n0,7\n1,8\n2,9\n",
        "id,Unnamed: 0.1,level_0,f\n0,5,0,7\n1,9,1,8\n2,6,2,9\n",
        "paper,f,name\n0,7,a\n1,8,b\n2,9,c\n",
    ],
)
def test_one_reading_needs_no_flag_and_counters_are_no_features(importer, nodes):
    g = importer(*files(importer, nodes))
    assert (g.ids, g.x.tolist()) == ([0, 1, 2], [[7], [8], [9]])


def test_measurements_that_look_like_ids_stay_features(importer):
    g = importer(*files(importer, "id,x,rank,row,zip_id\n0,0,2,4,70\n1,1,0,4,80\n2,2,1,5,90\n"))
    assert g.x[0].tolist() == [0, 2, 4, 70]


def test_a_long_count_in_the_first_column_is_no_feature(importer):
    rows = "".join(f"{row + 1},{29 - row},.5\n" for row in range(30))
    assert importer(*files(importer, "n,paper,f\n" + rows), "--id", "paper").x.shape == (30, 1)


def test_the_label_is_not_taken_for_the_id(importer):
    g = importer(*files(importer, "label,paper\n0,2\n1,0\n2,1\n"), "--label", "label")
    assert (g.ids, g.y.tolist()) == ([2, 0, 1], [0, 1, 2])


def test_a_named_index_of_pandas_holds_the_ids(importer):
    frame = pd.DataFrame({"f": [0, 1, 2]}, index=pd.Index([2, 0, 1], name="id"))
    frame.to_parquet("n.parquet")
    g = importer(importer.file("e.csv", "0,1\n"), "--nodes", "n.parquet")
    assert (g.ids, g.x.ravel().tolist()) == ([2, 0, 1], [0, 1, 2])


@pytest.mark.parametrize("marker", ["NA", "NULL", "\\N"])
def test_a_marker_among_integer_ids_needs_a_decision(importer, marker):
    nodes = *files(importer, f"id,f,label\n0,5,a\n{marker},6,b\n1,7,c\n2,8,a\n"), "--label", 2
    assert "integer ids: 1" in importer.error(*nodes)
    g = importer(*nodes, "--missing", marker)
    assert (g.ids, g.x.ravel().tolist(), g.y.tolist()) == ([0, 1, 2], [5, 7, 8], [0, 1, 0])
    assert "id is missing: 1" in g.notes
    advice = shlex.join(["--missing", f"-1,{marker}"])
    assert advice in importer.error(*nodes, "--missing", "-1")
    assert importer(*nodes, "--missing", "").ids == ["0", marker, "1", "2"]


def test_a_row_of_totals_is_no_node(importer):
    nodes = files(importer, "id,f\n0,5\n1,7\n2,8\nTotal,20\n")
    assert "--missing Total" in importer.error(*nodes)
    assert importer(*nodes, "--missing", "Total").x.ravel().tolist() == [5, 7, 8]


def test_dropped_rows_never_shift_an_array(importer):
    np.save("x.npy", np.ones((4, 2)))
    nodes = files(importer, "id\n0\nNA\n1\n2\n")
    assert "4 rows, but there are 3" in importer.error(
        *nodes, "--missing", "NA", "--features", "x.npy"
    )


def test_namibia_is_an_id_among_countries(importer):
    assert importer(*files(importer, "id\nZA\nNA\n", "from,to\nZA,ZA\n")).ids == ["ZA", "NA"]


def test_an_id_is_one_node_in_either_form_of_unicode(importer):
    apart = unicodedata.normalize("NFD", "Zoë")
    g = importer(*files(importer, f"id,f\nAl,1\n{apart},2\n", "from,to\nAl,Zoë\n"))
    assert (g.neighbors.tolist(), g.targets.tolist()) == ([0], [1])
    twice = files(importer, f"id,f\nZoë,1\n{apart},2\n", "from,to\nZoë,Zoë\n")
    assert "repeated node ids: 1" in importer.error(*twice)
