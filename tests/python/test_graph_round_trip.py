"""What a store keeps on its way through PyG."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Data

import stoker
from oracles.batches import random_data
from stoker import Graph, Table
from stoker.graph.sets import OriginalIds

NAMES = [f"nœud {i}" for i in range(200)]
CLASSES = list("abcdefg")
ORDER = torch.randperm(200, generator=torch.Generator().manual_seed(0))

pytestmark = pytest.mark.filterwarnings("error:the nodes lose")


def named(data):
    graph, encoded = Graph.from_pyg(data), [name.encode() for name in NAMES]
    offsets = np.cumsum([0, *map(len, encoded)])
    graph.nodes.ids = OriginalIds(np.frombuffer(b"".join(encoded), np.uint8), offsets)
    graph.nodes.class_names = CLASSES
    return graph.to_pyg()


def ids_of(graph):
    return graph.nodes.original_ids(torch.arange(graph.num_nodes))


@pytest.mark.parametrize("name", ["version1", "version1-homogeneous"])
@pytest.mark.parametrize(
    "way", [lambda data: data, Data.clone, lambda d: pickle.loads(pickle.dumps(d))]
)
def test_a_store_comes_back_byte_for_byte(tmp_path, name, way):
    path = shutil.copytree(Path(__file__).parent / f"store/{name}.stoker", tmp_path / "g")

    def contents():
        def without_names(entry):
            return {key: value for key, value in entry.items() if key != "file"}

        document = json.loads((path / "manifest.json").read_text(), object_hook=without_names)
        return document | {"crc32": None}

    before = contents()
    Graph.from_pyg(way(stoker.open(path).to_pyg())).save(path)
    assert contents() == before


def relabelled(data):
    data.y = data.y.clone()
    data.y[:5], data.y[5:50] = 0, -1
    data.train_mask = ORDER < 50
    return data


@pytest.mark.parametrize(
    "change",
    [
        T.Compose([T.NormalizeFeatures(), T.ToUndirected(), T.AddSelfLoops("edge_attr")]),
        lambda data: data.sort(),
        lambda data: data.edge_subgraph(torch.arange(700)),
        relabelled,
    ],
)
def test_names_outlast_changes_that_leave_the_nodes_in_place(change):
    graph = Graph.from_pyg(change(named(random_data(0))))
    assert (ids_of(graph), graph.nodes.class_names) == (NAMES, CLASSES)
    assert "store_row" not in graph.nodes.attributes


@pytest.mark.parametrize("subset", [ORDER, ORDER[:60], ORDER < 60])
def test_ids_follow_their_nodes_into_a_subgraph(subset):
    graph = Graph.from_pyg(named(random_data(0)).subgraph(subset))
    assert ids_of(graph) == [NAMES[i] for i in torch.arange(200)[subset]]
    assert graph.nodes.class_names == CLASSES


def test_ids_follow_the_nodes_of_each_type():
    data = stoker.open(Path(__file__).parent / "store/version1.stoker").to_pyg()
    sets = Graph.from_pyg(data.subgraph({"author": torch.tensor([1, 0])})).node_sets
    assert sets["author"].original_ids(torch.arange(2)) == [2**53 + 1, -4]
    assert sets["paper"].original_ids(torch.arange(3)) == ["007", "b", "née"]


@pytest.mark.parametrize(
    ("parts", "change"),
    [
        (["x"], lambda data: {"x": data.x[ORDER]}),
        (["x"], lambda data: {"x": data.x.copy_(data.x[[1, 0, *range(2, 200)]])}),
        (["edge_index"], lambda data: {"edge_index": ORDER[data.edge_index]}),
        (["x"], lambda data: {"x": data.x[:50], "num_nodes": 50}),
        (["x"], lambda data: {"store_row": data.store_row // 2}),
    ],
)
def test_nodes_that_were_moved_by_hand_get_no_wrong_ids(parts, change):
    data = named(Data(num_nodes=200, **{key: random_data(0)[key] for key in parts}))
    with pytest.warns(UserWarning, match="the nodes lose their ids"):
        graph = Graph.from_pyg(data.update(change(data)))
    assert graph.nodes.ids is None and not graph.metadata


def test_other_transforms_do_not_hide_a_renumbering():
    data = named(Data(x=random_data(0).x, edge_index=random_data(0).edge_index))
    data.x, data.edge_index = data.x[ORDER], ORDER.argsort()[data.edge_index]
    with pytest.warns(UserWarning, match="the nodes lose their ids"):
        graph = Graph.from_pyg(T.Compose([T.NormalizeFeatures(), T.AddSelfLoops()])(data))
    assert graph.nodes.ids is None


def test_a_virtual_node_does_not_take_the_id_of_one_that_was_removed():
    data = named(Data(x=random_data(0).x, edge_index=random_data(0).edge_index))
    with pytest.warns(UserWarning, match="the nodes lose their ids"):
        graph = Graph.from_pyg(T.VirtualNode()(data.subgraph(torch.arange(1, 200))))
    assert graph.nodes.ids is None
    assert ids_of(Graph.from_pyg(data.subgraph(torch.arange(200).flip(0)))) == NAMES[::-1]


@pytest.mark.parametrize("change", [lambda x: x.roll(1, 1), lambda x: x * (ORDER > 9)[:, None]])
def test_editing_features_that_repeat_is_not_a_move(change):
    data = named(Data(x=torch.eye(3)[ORDER % 3], edge_index=random_data(0).edge_index))
    assert ids_of(Graph.from_pyg(data.update({"x": change(data.x)}))) == NAMES


@pytest.mark.parametrize("change", [lambda y: (y == 3).long(), lambda y: 6 - y, lambda y: y + 1])
def test_labels_with_another_meaning_lose_their_names(change):
    data = named(random_data(0))
    graph = Graph.from_pyg(data.update({"y": change(data.y)}))
    assert (ids_of(graph), graph.nodes.class_names) == (NAMES, None)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"])
def test_features_stay_narrow_unless_that_would_round_them(dtype):
    data = random_data(0, 5000, width=40)
    data.x = table = Table(data.x, dtype=dtype)
    data = Graph.from_pyg(data).to_pyg()
    back = Graph.from_pyg(copy.copy(data))
    assert back.nodes.attributes["x"].nbytes == table.nbytes
    assert torch.equal(back.to_pyg().x, data.x)
    for changed in (data.x + 0.001, data.x * 1e30 + 1e27):
        kept = Graph.from_pyg(copy.copy(data).update({"x": changed})).to_pyg().x
        assert torch.equal(kept, changed)


def test_batches_carry_none_of_it():
    data = named(random_data(0))
    batch, plain = (stoker.NeighborLoader(d, [2], seed=0)([1]) for d in (data, random_data(0)))
    assert set(batch.keys()) == {*plain.keys(), "num_nodes"} and "store_row" in data
    assert "nœud".encode() not in pickle.dumps(batch)
