import datetime

import networkx as nx
import numpy as np
import pytest


def test_attributes_are_not_split_at_their_commas(importer):
    path = importer.file("e.txt", "1 2 {'weight': 4, 'color': 'red'}\n2 3 {}\n")
    assert importer(path).edges == [(1, 2), (2, 3)]
    assert "The first is '{}' at line 2, column 'weight'" in importer.error(
        path, "--weight", "weight"
    )


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ", "])
def test_what_networkx_writes_comes_back(importer, delimiter):
    graph = nx.DiGraph()
    graph.add_edge("al", "bo", weight=4, color="red")
    graph.add_edge("bo", "cy", old={"weight": 9, "by": [(1, 2)]}, weight=np.float64(0.5))
    graph.add_edge("al", "di", note="it's \"# 'weight': 7, }", weight=-1e-3)
    graph.add_edge("di", "ed", on=datetime.date(2020, 1, 2), weight="2")
    nx.write_edgelist(graph, "e.txt", delimiter=delimiter)
    g = importer("e.txt", "--weight", "weight")
    assert g.edges == [("al", "bo"), ("bo", "cy"), ("al", "di"), ("di", "ed")]
    assert g.edge_weight.tolist() == pytest.approx([4, 0.5, -1e-3, 2])


def test_attributes_may_be_json_under_a_header(importer):
    path = importer.file("e.tsv", 'a\tb\tdata\n1\t2\t{"w":4,"k":[1,2]}\n2\t3\t{"w":5}\n')
    g = importer(path, "--weight", "w")
    assert (g.edges, g.edge_weight.tolist()) == ([(1, 2), (2, 3)], [4, 5])


@pytest.mark.parametrize("graph", [nx.grid_2d_graph(2, 2), nx.Graph([(1, 2), ("New York", 3)])])
def test_names_with_spaces_need_another_delimiter(importer, graph):
    nx.write_edgelist(graph, "e.txt")
    assert "delimiter='\\t'" in importer.error("e.txt")
    nx.write_edgelist(graph, "e.txt", delimiter="\t")
    assert set(importer("e.txt").edges) == {(str(a), str(b)) for a, b in graph.edges}
