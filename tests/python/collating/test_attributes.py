"""Every kind of attribute is collated as PyG collates it."""

import copy
import io
import pickle
from collections import namedtuple

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric import EdgeIndex, Index
from torch_geometric.data import Batch, Data, HeteroData, TemporalData
from torch_geometric.loader import DataLoader as PygLoader

from oracles.small_graphs import InMemory, assert_loads_as_pyg, assert_same, molecules, typed_graphs
from stoker import DataLoader, InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def ramp(*shape, dtype=torch.float32):
    return torch.randint(100, shape).to(dtype)


def sparse(n, layout):
    return torch.eye(n + 1).to_sparse(layout=layout)


# By name, the value for graph `i` with `n` nodes.
IN_THE_ENGINE = {
    "scalar": lambda i, n: torch.tensor(i / 2),
    "scalar_index": lambda i, n: torch.tensor(i),
    "mask": lambda i, n: ramp(n) > 50,
    "half": lambda i, n: ramp(n, 2, 3, dtype=torch.bfloat16),
    "bytes": lambda i, n: ramp(n, 3, dtype=torch.uint8),
    "no_columns": lambda i, n: ramp(n, 0),
    "face": lambda i, n: ramp(3, i, dtype=torch.int64),
    "narrow_index": lambda i, n: ramp(2, i, dtype=torch.int32),
    "deep_index": lambda i, n: ramp(2, 3, i, dtype=torch.int64),
    "transposed_index": lambda i, n: ramp(i, 2, dtype=torch.int64).t(),
    "permuted_index": lambda i, n: ramp(3, 2, i, dtype=torch.int64).transpose(0, 1),
    "transposed": lambda i, n: ramp(3, n).t(),
    "some_columns": lambda i, n: ramp(n, 5)[:, 1:3],
    "expanded": lambda i, n: ramp(1, 3).expand(n, 3),
    "negated column": lambda i, n: torch.randn(n + 2, dtype=torch.complex64).conj().imag[:, None],
    "negated": lambda i, n: torch.randn(n + 2, dtype=torch.complex64).conj().imag,
    "whole": lambda i, n: i,
    "fraction": lambda i, n: i if i % 2 else i / 3,
    "flag": lambda i, n: i % 2 == 0,
    "smiles": lambda i, n: "C" * n,
    "array": lambda i, n: np.arange(n),
    "names": lambda i, n: ["C"] * n,
    "pair": lambda i, n: (i, n),
    "num_nodes": lambda i, n: n + 2,
    "ptr": lambda i, n: torch.tensor([0, n]),
}
DIFFERING_BY_GRAPH = {
    "promoted": lambda i, n: ramp(n, dtype=torch.float64 if i % 2 else torch.int64),
    "flat_when_empty": lambda i, n: ramp(n, 2) if i % 2 else torch.tensor([]),
}
ASKING_EACH_GRAPH = {
    "batch": lambda i, n: torch.arange(n + 1) // 2,
    "number_index": lambda i, n: i,
    "float_index": lambda i, n: ramp(n),
    "short_index": lambda i, n: ramp(n, dtype=torch.int16),
    "complex": lambda i, n: torch.randn(n, dtype=torch.complex64).conj(),
    "learnt": lambda i, n: ramp(n).requires_grad_(),
    "dictionary": lambda i, n: {"a": ramp(n), "b_index": ramp(i).long(), "c": {"d": "e"}},
    "tensors": lambda i, n: [ramp(n), ramp(i, 2)],
    "sorted_index": lambda i, n: EdgeIndex([[0, 0], [0, 0]], sort_order="row"),
    "an_index": lambda i, n: Index([0, 0], is_sorted=True),
    "adj": lambda i, n: sparse(n, torch.sparse_coo),
    "adj_t": lambda i, n: sparse(n, torch.sparse_csr),
}
ATTRIBUTES = IN_THE_ENGINE | DIFFERING_BY_GRAPH | ASKING_EACH_GRAPH


def with_attribute(name, count=9):
    torch.manual_seed(0)
    graphs, make = molecules(count), ATTRIBUTES[name]
    for at, graph in enumerate(graphs):
        graph[name] = make(at, graph.num_nodes)
    return graphs


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_an_attribute_of_a_list(name):
    loader = assert_loads_as_pyg(with_attribute(name), shuffle=True, follow_batch=[name, "x"])
    assert bool(loader.why_not_packed) == (name in ASKING_EACH_GRAPH)


@pytest.mark.parametrize("name", sorted(ATTRIBUTES.keys() - {"adj", "adj_t"}))
def test_an_attribute_of_an_in_memory_data_set(name):
    assert_loads_as_pyg(InMemory(with_attribute(name)), shuffle=True, follow_batch=[name])


@pytest.mark.parametrize("holder", [list, InMemory])
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_typed_graphs(holder, dtype):
    options = {"follow_batch": ["x", "edge_attr", "name"], "exclude_keys": ["target"]}
    loader = assert_loads_as_pyg(holder(typed_graphs(9, dtype)), shuffle=True, **options)
    assert loader.why_not_packed == ""


@pytest.mark.parametrize("graphs", [molecules(9), typed_graphs(9), with_attribute("num_nodes")])
def test_a_batch_comes_apart_into_its_graphs(graphs):
    for dataset in (graphs, InMemory(graphs)):
        batches = list(DataLoader(dataset, 4))
        for ours, theirs in zip(batches, PygLoader(dataset, 4), strict=True):
            assert_same(ours.to_data_list(), theirs.to_data_list())
            assert_same([ours[0], ours[::2], ours[[0]]], [theirs[0], theirs[::2], theirs[[0]]])
            assert len(ours) == ours.num_graphs == len(theirs)


class Pair(Data):
    def __init__(self, required, **rest):
        super().__init__(**rest)
        self.required = required

    def __inc__(self, key, value, *args, **kwargs):
        if key == "edge_index":
            return torch.tensor([[self.x.size(0)], [self.y.item()]])
        if key == "edge_attr":
            return torch.tensor([1, 2])
        if key == "grid":
            return len(value)
        return {"y": 3, "back": -1, "x": 0.5}.get(key) or super().__inc__(key, value)

    def __cat_dim__(self, key, value, *args, **kwargs):
        return None if key == "grid" else super().__cat_dim__(key, value)


class Stacked(Data):
    def __cat_dim__(self, key, value, *args, **kwargs):
        return {"image": None, "middle": 1}.get(key, super().__cat_dim__(key, value))


class Padded(Data):
    @property
    def num_nodes(self):
        return 10


class TypedPadded(HeteroData):
    def __inc__(self, key, value, store=None, *args, **kwargs):
        return 7 if key == "edge_index" else 0


def test_subclasses_decide_shifts_and_dimensions():
    graphs = molecules(9)
    for at, graph in enumerate(graphs):
        graph.update({"image": ramp(2, 3), "middle": ramp(2, at, 3)})
    plain = [graph for graph in with_attribute("whole") if graph.num_nodes]
    more = {"grid": torch.ones(3, 2, dtype=torch.int64), "back": torch.tensor([4])}
    for why, dataset in {
        "Pair has its own __inc__": [Pair(1, **each.to_dict(), **more) for each in plain],
        "Stacked has its own __cat_dim__": [Stacked(**each.to_dict()) for each in graphs],
        "Padded has its own num_nodes": [Padded(**each.to_dict()) for each in plain],
        "TypedPadded has its own __inc__": [
            TypedPadded.from_dict(each.to_dict()) for each in typed_graphs(9)
        ],
    }.items():
        loader = assert_loads_as_pyg(dataset, follow_batch=["image", "middle"])
        assert loader.why_not_packed == why
    assert_loads_as_pyg(InMemory([Stacked(**each.to_dict()) for each in graphs]))


def test_a_replaced_rule_of_pygs_is_followed(monkeypatch):
    monkeypatch.setattr(Data, "__inc__", lambda self, key, *rest: 5 * (key == "y"))
    assert next(iter(DataLoader(molecules(3), 3))).y.tolist() == [0, 6, 12]


KEYS = ["x", "pos", "node_mass", "num_nodes", "edge_index", "face", "y"]


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(KEYS), min_size=1, unique=True),
    st.lists(st.lists(st.sampled_from(KEYS), unique=True, max_size=2), min_size=1, max_size=4),
    st.lists(st.sampled_from(KEYS), max_size=2),
)
def test_nodes_are_counted_as_pyg_counts_them(keys, extras, excluded):
    """Each attribute implies another count, and the later graphs have more, in another order."""
    graphs = []
    for at, extra in enumerate([[], *extras]):
        graphs.append(graph := Data())
        for key in extra + keys:
            n = KEYS.index(key) + at + 1
            ids = torch.full((2, 3), n)
            graph[key] = {"num_nodes": n, "edge_index": ids, "face": ids}.get(key, torch.ones(n))
    assert_loads_as_pyg(graphs, 5, exclude_keys=excluded)


Views = namedtuple("Views", "one other")


def test_items_that_are_not_plain_graphs():
    graphs = molecules(6)
    events = [TemporalData(*torch.arange(3 * n).view(3, n)) for n in (2, 3, 4)]
    for dataset in (
        [(graph, graph.y, 1.5) for graph in graphs],
        [{"graph": graph, "name": "a"} for graph in graphs],
        [Views(graph, graph) for graph in graphs],
        [Batch.from_data_list(graphs[at : at + 2]) for at in range(4)],
        events,
        list(range(9)),
    ):
        assert assert_loads_as_pyg(dataset).why_not_packed
    assert_loads_as_pyg([graphs[0], Padded(**graphs[1].to_dict()), *graphs[2:]])


def test_graphs_that_pyg_refuses_are_refused_in_its_words():
    for change, error in (
        (lambda graph: graph.pop("edge_attr"), KeyError),
        (lambda graph: graph.update({"x": torch.ones(2, 9)}), RuntimeError),
        (lambda graph: graph.update({"y": "text"}), AttributeError),
    ):
        graphs = molecules(4)
        change(graphs[2])
        messages = []
        for kind in (DataLoader, PygLoader):
            with pytest.raises(error) as raised:
                list(kind(graphs, 4))
            messages.append(str(raised.value))
        assert messages[0] == messages[1]
    with pytest.raises(InputError, match="num_nodes is -1"):
        list(loader := DataLoader([Data(num_nodes=-1)]))
    assert loader.why_not_packed.startswith("the first graph cannot be collated")


@pytest.mark.parametrize("device", [None, "cuda"])
def test_a_batchs_tensors_are_ordinary_and_its_own(device, host_gpu):
    dataset = InMemory(molecules(8))
    before = dataset._data.clone()
    batch = next(iter(DataLoader(dataset, 8, device=device)))
    for twin in (copy.deepcopy(batch), pickle.loads(pickle.dumps(batch))):
        assert_same(twin, batch)
    torch.save(batch, io.BytesIO())
    assert batch.y.untyped_storage().nbytes() == batch.y.nbytes
    loss = (torch.ones(3, requires_grad=True) * batch.x).sum()
    batch.edge_attr += 1
    loss.backward()
    batch.x.zero_()
    assert_same(dataset._data, before)


def test_batches_reach_a_gpu_unchanged(host_gpu):
    mixed = with_attribute("dictionary")
    for graph, other in zip(mixed, with_attribute("mask"), strict=True):
        graph.update({"mask": other.mask, "label": 1, "smiles": "C"})
    for dataset in (mixed, InMemory(typed_graphs(9)), [Data(name="a")], [(mixed[1], 1)]):
        assert_loads_as_pyg(dataset, ours={"device": "cuda"}, follow_batch=["x"])


@pytest.mark.parametrize("device", [None, "cuda"])
def test_batches_large_enough_for_threads_and_the_side_stream(device, host_gpu):
    wide = molecules(32, width=30_000)
    batches = iter(DataLoader(InMemory(wide), 8, device=device))
    for ours, theirs in zip(batches, PygLoader(wide, 8), strict=True):
        assert torch.equal(ours.x, theirs.x) and torch.equal(ours.edge_index, theirs.edge_index)


def test_a_graph_that_does_not_fit_the_gpu_is_an_error(host_gpu, monkeypatch):
    def fail(*arguments, **options):
        raise torch.cuda.OutOfMemoryError

    monkeypatch.setattr(Data, "to", fail)
    with pytest.raises(torch.cuda.OutOfMemoryError):
        list(DataLoader([(graph, 1) for graph in molecules(2)], device="cuda"))
