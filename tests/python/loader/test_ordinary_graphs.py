"""Graphs and calls that PyG's loaders take."""

import copy

import pandas as pd
import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader.utils import filter_data
from torch_geometric.transforms import NormalizeFeatures
from torch_geometric.utils import to_torch_csr_tensor

from oracles.batches import assert_same_batches, random_data, random_hetero_data
from stoker import Graph, InputError, LinkNeighborLoader, NeighborLoader, Table
from stoker.sampling.layout import whole_graph_weights

PAIRS = torch.tensor([[0, 4, 4, 29], [49, 7, 0, 7]])


def three_graphs(**attributes):
    return Batch.from_data_list([random_data(n, 10, 20).update(attributes) for n in range(3)])


def plain(**attributes):
    return random_data(0, 30, 60).update(attributes)


GRAPHS = {
    "a y per graph": three_graphs(y=torch.ones(1)),
    "several y per graph": three_graphs(y=torch.arange(4)),
    "a mask per graph": three_graphs(train_mask=torch.ones(1, dtype=torch.bool)),
    "graphs marked by hand": plain(batch=torch.arange(30) // 10, y=torch.arange(3)),
    "a mask per edge": plain(train_mask=torch.arange(60) % 3 == 0),
    "a y and a pos per edge": plain(y=torch.arange(60), pos=torch.randn(60, 2)),
    "a y per labelled pair": plain(edge_label_index=PAIRS % 30, y=torch.arange(4)),
    "a y per face": plain(face=torch.zeros(3, 7).long(), y=torch.arange(7)),
    "a data frame": plain(frame=pd.DataFrame({"a": range(30)})),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_attributes_are_sliced_as_pyg_slices_them(name):
    data = GRAPHS[name]
    graph = Graph.from_pyg(data)
    for source, whole in ((data, data), (graph, graph.to_pyg())):
        batch = NeighborLoader(source, [2, 2])([4, 25])
        expected = filter_data(whole, batch.n_id, *batch.edge_index, batch.e_id)
        assert batch.batch_size == 2
        for key, value in expected.items():
            same = torch.equal(batch[key], value) if torch.is_tensor(value) else batch[key] is value
            assert same or batch[key] == value, key
    assert set(graph.nodes.attributes) == set(data.node_attrs())
    assert set(graph.edges.attributes) == set(data.edge_attrs()) - {"edge_index"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (three_graphs().update({"y": torch.ones(6)}), "y has 6 rows, but the graph has 30 nodes"),
        (plain(train_mask=torch.ones(59)), "59 rows, but the graph has 30 nodes and 60 edges"),
        (plain(edge_weight=torch.ones(2)), "2 rows, but the graph has 60 edges and 30 nodes"),
        (plain(num_nodes=30, x=torch.ones(60, 2)), "x has 60 rows"),
        (HeteroData(a={"num_nodes": 3}, a__to__a={"edge_attr": torch.ones(3)}), "has 0 edges"),
    ],
)
@pytest.mark.parametrize("take", [Graph.from_pyg, lambda data: NeighborLoader(data, [1])])
def test_a_shape_that_fits_nothing_is_an_error(data, message, take):
    with pytest.raises(InputError, match=message):
        take(data)


def test_a_batch_of_typed_graphs_keeps_a_label_for_each():
    graphs = [random_hetero_data(n) for n in range(3)]
    for number, graph in enumerate(graphs):
        graph["user"].y = torch.tensor([number])
    batch = NeighborLoader(Batch.from_data_list(graphs), [2], "user")([0, 89])
    assert batch["user"].y.tolist() == [0, 1, 2] and batch["user"].batch[:2].tolist() == [0, 2]


def test_edges_are_counted_by_the_topology_and_not_by_a_name():
    data = random_data(0).coalesce()
    adj_t = to_torch_csr_tensor(data.edge_index.flip(0), size=200)
    stars = torch.arange(data.num_edges)
    graph = Graph.from_pyg(Data(x=data.x, adj_t=adj_t, edge_label=torch.ones(7), stars=stars))
    assert list(graph.edges.attributes) == ["stars"]
    data["num_edges"] = data.num_edges
    batch = NeighborLoader(data, [2])([0])
    assert batch.num_edges == batch.edge_index.size(1) == 2


def test_weights_may_be_a_table():
    data = plain(w=torch.arange(60.0) % 4)
    expected = NeighborLoader(data, [1], weight_attr="w", seed=0)
    tabled = plain(w=Table(data.w, dtype="float16"))
    assert_same_batches(NeighborLoader(tabled, [1], weight_attr="w", seed=0), expected)


def test_a_node_type_that_was_only_looked_at_has_no_nodes():
    data = random_hetero_data(0)
    assert "x" not in data["typo"]
    assert NeighborLoader(data, [2], "user")([0])["typo"].n_id.tolist() == []
    assert Graph.from_pyg(data).num_nodes == 89


def test_a_transform_reaches_features_that_would_be_left_in_place():
    data = random_data(0)
    data.x = data.x.abs()
    options = {"batch_size": 150, "seed": 0, "transform": NormalizeFeatures()}
    batches = list(NeighborLoader(data, [2], gather=False, **options))
    assert_same_batches(batches, NeighborLoader(data, [2], **options))
    torch.testing.assert_close(batches[0].x.sum(1), torch.ones(batches[0].num_nodes))
    loader = LinkNeighborLoader(random_hetero_data(0), [2], ("buys",), gather=False)
    loader.transform = lambda batch: batch["user"].x
    assert loader([0]).size(1) == 4


@pytest.mark.parametrize("device", [None, "cuda"])
@pytest.mark.parametrize("wrap", [copy.copy, Graph.from_pyg])
@pytest.mark.parametrize("with_edges", [True, False])
def test_pairs_may_be_of_a_type_that_the_graph_lacks(with_edges, wrap, device, host_gpu):
    data, new = random_hetero_data(0), ("user", "will_buy", "item")
    for edge_type in [] if with_edges else data.edge_types:
        del data[edge_type]
    fanouts = {edge_type: [2] for edge_type in data.edge_types} or [2]
    options = {"neg_sampling": "binary", "strict_negatives": True, "exclude_label_edges": True}
    loader = LinkNeighborLoader(
        wrap(data), fanouts, (new, PAIRS), batch_size=4, device=device, **options
    )
    [batch] = loader
    users, items = batch[new].edge_label_index
    pairs = torch.stack([batch["user"].n_id[users], batch["item"].n_id[items]])
    assert torch.equal(pairs[:, :4], PAIRS) and batch[new].edge_label.tolist() == [1] * 4 + [0] * 4
    assert torch.equal(batch["item"].x, data["item"].x[batch["item"].n_id])
    assert set(batch[new].keys()) == {"input_id", "edge_label_index", "edge_label"}
    assert loader.data.edge_types == data.edge_types


def test_a_new_type_may_be_named_by_its_ends():
    data = HeteroData(paper={"num_nodes": 50})
    [batch] = LinkNeighborLoader(
        data, [], (("paper", "paper"), PAIRS), neg_sampling="triplet", batch_size=4
    )
    assert batch["paper", "to", "paper"].input_id.tolist() == [0, 1, 2, 3]
    assert torch.equal(batch["paper"].n_id[batch["paper"].dst_pos_index], PAIRS[1])


@pytest.mark.parametrize(
    "given", [("user", "will_buy", "item"), (("user", "will_buy", "film"), PAIRS), ("will", PAIRS)]
)
def test_a_new_type_needs_its_pairs_and_known_ends(given):
    with pytest.raises(InputError, match="for a new type between"):
        LinkNeighborLoader(random_hetero_data(0), [2], given)


def test_weights_in_a_table_give_weighted_degrees():
    data, weights = random_data(0, 200, 1500), (torch.arange(1500) % 5).float()
    sources, targets = data.edge_index
    expected = torch.zeros(200).index_add_(0, targets, weights * (sources != targets))
    data.edge_weight = Table(weights, dtype="float16", device="cpu")
    batch = NeighborLoader(data, [2])([5, 6])
    assert torch.equal(whole_graph_weights(batch)[0], expected[batch.n_id])
