"""Graphs and tables in pickles and copies."""

import copy
import pickle
import shutil
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data

import stoker
from oracles.batches import assert_same_batches, random_data
from stoker import FeatureStore, Graph, InputError, Table

FIXTURE = Path(__file__).parent / "store/version1.stoker"
ROWS = torch.arange(600.0).view(100, 2, 3)


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def sent(value):
    return ForkingPickler.loads(ForkingPickler.dumps(value))


@pytest.fixture
def store(tmp_path):
    Graph.from_pyg(random_data(0, 2000, 9000)).save(tmp_path / "g")
    return tmp_path / "g"


@pytest.mark.parametrize("way", [pickled, sent, copy.copy, copy.deepcopy])
def test_a_copy_of_a_store_has_all_its_parts(way):
    graph = stoker.open(FIXTURE)
    twin = way(graph)
    assert_same_batches([twin.to_pyg()], [graph.to_pyg()])
    assert twin.node_sets["paper"].original_ids(torch.tensor([2])) == ["née"]
    assert twin.node_sets["paper"].class_names == ["=A1", "Zoë"]
    assert repr(twin.node_sets["author"].attributes["small"]).endswith("as int8, host)")


def test_a_store_travels_as_its_whole_path(store, monkeypatch):
    monkeypatch.chdir(store.parent)
    graph = stoker.open("g")
    monkeypatch.chdir("/")
    assert len(pickle.dumps(graph)) < 2000
    twin = pickled(graph)
    twin.nodes.attributes["x"].zero_()
    assert torch.equal(graph.nodes.attributes["x"], random_data(0, 2000, 9000).x)


@pytest.mark.parametrize(
    "change",
    [
        lambda values: values["x"].mul_(2),
        lambda values: values["x"].numpy().put(777, 5),
        lambda values: values.update(x=values["x"][:, :2]),
        lambda values: setattr(values["y"], "data", values["y"].view(-1, 1)),
    ],
)
@pytest.mark.parametrize("way", [pickled, copy.deepcopy])
def test_what_has_changed_since_opening_travels_as_it_is(store, change, way):
    graph = stoker.open(store)
    change(graph.nodes.attributes)
    assert_same_batches([way(graph).to_pyg()], [graph.to_pyg()])


@pytest.mark.parametrize(
    ("lose", "message"),
    [(shutil.rmtree, "is missing"), (Graph.from_pyg(Data(num_nodes=1)).save, "has been replaced")],
)
def test_a_store_that_has_gone_is_never_mistaken(store, lose, message):
    graph = stoker.open(store)
    earlier = pickle.dumps(graph)
    lose(store)
    assert_same_batches([pickled(graph).to_pyg()], [graph.to_pyg()])
    with pytest.raises(InputError, match=message):
        pickle.loads(earlier)


def test_pygs_form_of_a_store_needs_neither_it_nor_stoker(tmp_path):
    data = stoker.open(shutil.copytree(FIXTURE, tmp_path / "g")).to_pyg()
    text = pickle.dumps(data)
    shutil.rmtree(tmp_path / "g")
    assert b"stoker." not in text
    assert_same_batches([pickle.loads(text)], [data])


@pytest.mark.parametrize("way", [pickled, sent, copy.deepcopy])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": "int8"},
        {"location": "device", "dtype": "bfloat16"},
        {"location": "disk", "cache": 240},
    ],
)
def test_a_copy_of_a_table_is_kept_alike_and_apart(way, options, host_gpu):
    table, ids = Table(ROWS, **options), torch.arange(100)
    table.fill_cache(ids)
    rows, twin = table.gather(ids), way(table)
    assert (repr(twin), twin.layout, twin.nbytes) == (repr(table), table.layout, table.nbytes)
    assert torch.equal(twin.gather(ids), rows)
    assert "cache" not in options or twin.cache.ids.tolist() == list(range(90, 100))
    twin.scatter([0], -ROWS[:1])
    assert torch.equal(table.gather(ids), rows)


def test_a_table_on_a_stores_file_travels_as_its_path_until_it_is_written(store):
    x = stoker.open(store).nodes.attributes["x"]
    table = Table(x, "disk")
    assert len(pickle.dumps(table)) < 2000
    assert torch.equal(pickled(table).gather([1999]), x[1999:])
    table.scatter([3], torch.ones(1, 5))
    assert pickled(table).gather([3]).tolist() == [[1] * 5]


@pytest.mark.parametrize("way", [pickled, copy.deepcopy])
def test_a_feature_store_travels(way):
    features = FeatureStore(dtype="float16")
    features["paper", "x", None], features["paper", "none", None] = ROWS, ROWS[:0]
    twin = way(features)
    assert torch.equal(twin["paper", "x", torch.tensor([7])], ROWS[7:8])
    assert twin.get_tensor_size("paper", "none") == (0, 2, 3)
