import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data, HeteroData

import stoker
from stoker import Graph, InputError
from stoker.importing.datasets import load
from stoker.store.manifest import DTYPES


def reopened(data, folder):
    Graph.from_pyg(data).save(folder / "g.stoker")
    return stoker.open(folder / "g.stoker")


@settings(max_examples=25)
@given(num_nodes=st.integers(1, 30), num_edges=st.integers(0, 90), seed=st.integers(0, 999))
def test_edges_come_back_stably_sorted_with_their_attributes(
    tmp_path_factory, num_nodes, num_edges, seed
):
    torch.manual_seed(seed)
    data = Data(
        x=torch.randn(num_nodes, 3),
        edge_index=torch.randint(num_nodes, (2, num_edges)),
        edge_attr=torch.randn(num_edges, 2),
        edge_name=[f"e{i}" for i in range(num_edges)],
    )
    graph = reopened(data, tmp_path_factory.mktemp("graph"))
    back, order = graph.to_pyg(), data.edge_index[1].argsort(stable=True)
    assert (graph.num_nodes, graph.num_edges) == (num_nodes, num_edges)
    assert back.edge_index.dtype == torch.int64
    assert torch.equal(back.edge_index, data.edge_index[:, order])
    assert torch.equal(back.edge_attr, data.edge_attr[order])
    assert back.edge_name == [f"e{i}" for i in order]
    assert torch.equal(back.x, data.x)


def test_every_dtype_and_rank_survives(tmp_path):
    data = Data(num_nodes=5)
    for dtype in DTYPES:
        for shape in [(5,), (5, 0), (5, 2, 3), ()]:
            data[f"{dtype} {shape}"] = (9 * torch.rand(shape)).to(getattr(torch, dtype))
    data["../strided"] = torch.arange(10).view(2, 5).T
    back = reopened(data, tmp_path).to_pyg()
    for key in set(data.keys()) - {"num_nodes"}:
        assert (back[key].dtype, back[key].shape) == (data[key].dtype, data[key].shape)
        assert back[key].tolist() == data[key].tolist()


def test_graph_level_attributes_stay_apart_from_rows(tmp_path):
    data = Data(x=np.ones((3, 2)), name="Zoë", sizes={"a": [1, 2.5]}, u=torch.arange(7))
    graph = reopened(data, tmp_path)
    assert list(graph.nodes.attributes) == ["x"]
    back = graph.attributes_to_pyg()
    assert (back.name, back.sizes, back.u.tolist()) == ("Zoë", {"a": [1, 2.5]}, list(range(7)))
    assert back.x.data_ptr() == graph.nodes.attributes["x"].data_ptr()
    assert "edge_index" not in back


def test_heterogeneous_graphs_round_trip(tmp_path):
    data = HeteroData(year=2024)
    data["user"].num_nodes = 4
    data["film"].x = torch.randn(2, 3)
    data["film"].title = ["Up", "Heat"]
    data["user", "rates", "film"].edge_index = torch.tensor([[3, 0, 1], [1, 0, 1]])
    data["user", "rates", "film"].stars = torch.tensor([5, 4, 3])
    data["film", "like", "film"].edge_index = torch.tensor([[0], [1]])
    graph = reopened(data, tmp_path)
    back = graph.to_pyg()
    assert (graph.num_nodes, graph.num_edges, back.year) == (6, 4, 2024)
    assert back.metadata() == data.metadata()
    assert back["rates"].edge_index.tolist() == [[0, 3, 1], [0, 1, 1]]
    assert back["rates"].stars.tolist() == [4, 5, 3]
    assert back["film"].title == ["Up", "Heat"]
    assert torch.equal(back["film"].x, data["film"].x)
    with pytest.raises(InputError, match="homogeneous"):
        _ = graph.nodes


@pytest.mark.parametrize("dtype", [None, "float16", "bfloat16", "int8"])
def test_a_table_is_stored_in_its_own_dtype(tmp_path, dtype):
    table = stoker.Table(torch.randn(4, 2, 3), dtype=dtype)
    graph = reopened(Data(x=table, edge_index=torch.tensor([[0], [3]])), tmp_path)
    rows = table.gather(torch.arange(4))
    assert torch.equal(graph.to_pyg().x, rows)
    assert graph.nodes.attributes["x"].nbytes == table.nbytes
    batch = next(iter(stoker.NeighborLoader(graph, [1], input_nodes=torch.tensor([3]))))
    assert torch.equal(batch.x, rows[[3, 0]])


def test_a_sparse_matrix_keeps_its_values():
    adj_t = torch.tensor([[0, 2.0], [3.0, 4.0]]).to_sparse()
    back = Graph.from_pyg(Data(adj_t=adj_t, num_nodes=2)).to_pyg()
    assert back.edge_index.tolist() == [[1, 0, 1], [0, 1, 1]]
    assert back.edge_weight.tolist() == [2, 3, 4]


def test_an_open_graph_is_private_and_outlives_its_store(tmp_path):
    graph = reopened(Data(x=torch.ones(3, 2)), tmp_path)
    graph.nodes.attributes["x"][0] = 7
    assert stoker.open(tmp_path / "g.stoker").to_pyg().x.sum() == 6
    graph.save(tmp_path / "g.stoker")
    assert stoker.open(tmp_path / "g.stoker").to_pyg().x.sum() == 18
    assert graph.nodes.attributes["x"].sum() == 18


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Data(x=torch.ones(2, 1), edge_index=torch.tensor([[0], [2]])), "2"),
        (Data(x=torch.ones(2, 1), num_nodes=3), "x has 2 rows"),
        (Data(x=torch.eye(2).to_sparse()), "x is sparse"),
        (Data(num_nodes=1, thing=object()), "thing is a object"),
        ("cora", "not str"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        reopened(data, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("array", "value"), [("offsets", 2**60), ("offsets", -1), ("neighbors", 3), ("neighbors", -1)]
)
def test_damaged_edges_are_an_error(array, value):
    graph = Graph.from_pyg(Data(edge_index=torch.tensor([[0, 1], [1, 2]]), num_nodes=3))
    getattr(graph.edges, array)[1] = value
    with pytest.raises(InputError, match="damaged"):
        graph.to_pyg()


def test_names_of_graphs(tmp_path):
    demo = load("demo", tmp_path)
    assert (demo.num_nodes, demo.nodes.attributes["y"].max()) == (10_000, 7)
    assert demo.nodes.original_ids(torch.tensor([4, 2])) == [4, 2]
    with pytest.raises(InputError, match="demo, cora"):
        load("corra", tmp_path)
