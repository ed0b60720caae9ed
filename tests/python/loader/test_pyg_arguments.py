"""The other ways in which PyG's users call a loader, against PyG's own handling of the outputs."""

import copy
import inspect
import pickle
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch_geometric import loader as pyg
from torch_geometric import sampler as pyg_sampler
from torch_geometric.data import Data, HeteroData
from torch_geometric.testing import MyFeatureStore, MyGraphStore

import stoker
from oracles.batches import (
    assert_follows_contract,
    assert_same_batches,
    random_data,
    random_hetero_data,
)
from oracles.times import assert_keeps_time, with_times
from stoker import Graph, InputError, LinkNeighborLoader, NeighborLoader, NeighborSampler

BUYS = "user", "buys", "item"


def graph_and_inputs(typed):
    data = with_times(random_hetero_data(0) if typed else random_data(0, 40, 200), 0)
    nodes, pairs = torch.tensor([4, 0, 4, 9, 2]), (data[BUYS] if typed else data).edge_index[:, :5]
    return (data, ("item", nodes), (BUYS, pairs)) if typed else (data, nodes, pairs)


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"subgraph_type": "bidirectional"},
        {"time_attr": "edge_time", "temporal_strategy": "last"},
    ],
)
@pytest.mark.filterwarnings("ignore:.*stays one-way")
def test_pygs_loaders_make_our_batches_from_our_sampler(typed, options):
    data, nodes, pairs = graph_and_inputs(typed)
    fanouts, times = (
        ([2, 2], torch.tensor([3, -2, 0, 9, 1])) if "time_attr" in options else ([-1, -1], None)
    )
    if typed and times is not None:
        fanouts = {name: [-1, -1] if "tag" in name else fanouts for name in data.edge_types}
    sampler, labels = NeighborSampler(data, fanouts, **options), torch.arange(5.0)
    assert_same_batches(
        pyg.NodeLoader(data, sampler, nodes, times, batch_size=3),
        NeighborLoader(data, fanouts, nodes, times, batch_size=3, **options),
    )
    assert_same_batches(
        pyg.LinkLoader(data, sampler, pairs, labels, times, batch_size=3),
        LinkNeighborLoader(data, fanouts, pairs, labels, times, batch_size=3, **options),
    )


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_our_sampler_gives_pygs_link_loader_negatives(mode):
    data, _, pairs = graph_and_inputs(typed=True)
    sampler, times = NeighborSampler(data, [2], time_attr="time"), torch.arange(5)
    options = {
        "edge_label_time": times,
        "neg_sampling": {"mode": mode, "amount": 2},
        "batch_size": 5,
    }
    batch = next(iter(pyg.LinkLoader(data, sampler, pairs, **options)))
    assert_keeps_time(batch, data, times, [2], time_attr=["time"])
    if mode == "binary":
        assert batch[BUYS].edge_label.tolist() == [1] * 5 + [0] * 10
    else:
        assert batch["item"].dst_neg_index.shape == (5, 2)


def test_our_sampler_follows_torchs_generator_into_workers():
    data = random_data(0)
    sampler = pickle.loads(pickle.dumps(NeighborSampler(data, [2, 2])))

    def epoch(seed):
        torch.manual_seed(seed)
        return list(
            pyg.NodeLoader(
                data, sampler, torch.zeros(8, dtype=torch.long), batch_size=2, num_workers=2
            )
        )

    first = epoch(0)
    assert_follows_contract(first[0], data, [0, 0], [2, 2])
    assert len({tuple(batch.e_id.tolist()) for batch in first + epoch(1)}) == 8
    assert_same_batches(first, epoch(0))


def test_a_copy_of_a_sampler_can_be_given_other_arguments():
    data = with_times(random_data(0, 40, 200), 0)
    sampler = NeighborSampler(data, [1])
    other = copy.copy(sampler)
    other.num_neighbors, other.time_attr = [-1, 2], "time"
    batches = [next(iter(pyg.NodeLoader(data, each, batch_size=9))) for each in (other, sampler)]
    assert_keeps_time(batches[0], data, data.time, [-1, 2], time_attr=["time"])
    assert_follows_contract(batches[1], data, range(9), [1])


@pytest.mark.parametrize("typed", [False, True])
def test_a_backward_sampler_follows_edges_out(typed):
    data, nodes, _ = graph_and_inputs(typed)
    name = "item", "rev_buys", "user"
    fanouts = {each: [-1 if each == name else 0] for each in data.edge_types} if typed else [-1]
    sampler = NeighborSampler(data, fanouts, sample_direction="backward")
    batch = next(iter(NeighborLoader(data, None, nodes, neighbor_sampler=sampler, batch_size=2)))
    edges, got, sources, targets = (
        (data[name], batch[name], batch["item"], batch["user"])
        if typed
        else (data, batch, batch, batch)
    )
    assert (
        sorted(got.e_id.tolist())
        == torch.isin(edges.edge_index[0], torch.tensor([4, 0])).nonzero().view(-1).tolist()
    )
    ends = torch.stack([sources.n_id[got.edge_index[0]], targets.n_id[got.edge_index[1]]])
    assert torch.equal(ends, edges.edge_index[:, got.e_id])


def test_loaders_share_a_samplers_edges_and_take_its_arguments(monkeypatch):
    data, nodes, pairs = graph_and_inputs(typed=False)
    times, options = torch.arange(5), {"batch_size": 2, "seed": 1}
    rules = {"time_attr": "time", "time_window": 5}
    expected = [
        list(NeighborLoader(data, [2, 2], nodes, times, **rules, **options)),
        list(LinkNeighborLoader(data, [2, 2], pairs, None, times, **rules, **options)),
    ]
    options["neighbor_sampler"] = NeighborSampler(data, [2, 2], **rules)
    monkeypatch.delattr("stoker.sampling.edges.in_time_order")
    assert_same_batches(NeighborLoader(data, [9], nodes, times, **options), expected[0])
    assert_same_batches(LinkNeighborLoader(data, [9], pairs, None, times, **options), expected[1])
    with pytest.raises(InputError, match="leave out labor"):
        NeighborLoader(data, [9], labor=True, **options)
    with pytest.raises(InputError, match="time_attr is 'edge_time', but the neighbor_sampler"):
        NeighborLoader(data, [9], time_attr="edge_time", **options)
    assert_same_batches(NeighborLoader(data.clone(), [9], nodes, times, **options), expected[0])
    for edges in torch.arange(100), torch.arange(200).flip(0):
        with pytest.raises(InputError, match="other nodes or edges"):
            NeighborLoader(data.edge_subgraph(edges), [9], **options)


def test_a_loader_follows_changes_to_its_own_sampler():
    data = random_data(0)
    loader = NeighborLoader(data, [1], batch_size=9)
    loader.node_sampler.num_neighbors = [3, 2]
    for each in loader, pyg.NodeLoader(data, loader.node_sampler, batch_size=9):
        assert_follows_contract(next(iter(each)), data, range(9), [3, 2])


class Backwards(pyg_sampler.BaseSampler):
    """A user's sampler, which numbers edges from the last and gives no counts."""

    def __init__(self, data):
        self.inner, self.count = NeighborSampler(data, [-1]), data.num_edges

    def turn(self, out):
        return replace(
            out, edge=self.count - 1 - out.edge, num_sampled_nodes=None, num_sampled_edges=None
        )

    def sample_from_nodes(self, index):
        return self.turn(self.inner.sample_from_nodes(index))

    def sample_from_edges(self, index, neg_sampling=None):
        return self.turn(self.inner.sample_from_edges(index, neg_sampling))

    @property
    def edge_permutation(self):
        return torch.arange(self.count).flip(0)


@pytest.mark.parametrize("device", [None, "cuda"])
def test_a_users_own_sampler_is_called(host_gpu, device):
    data, nodes, pairs = graph_and_inputs(typed=False)
    options = {"neighbor_sampler": Backwards(data), "batch_size": 2}
    for ours, theirs, inputs in (
        (NeighborLoader, pyg.NeighborLoader, nodes),
        (LinkNeighborLoader, pyg.LinkNeighborLoader, pairs),
    ):
        assert_same_batches(
            ours(data, [3], inputs, device=device, **options), theirs(data, [3], inputs, **options)
        )


def every_other_edge_last_first(out):
    def some(values):
        if isinstance(values, dict):
            return {name: some(each) for name, each in values.items()}
        return values[::2].flip(0)

    return replace(out, row=some(out.row), col=some(out.col), edge=some(out.edge))


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("device", [None, "cuda"])
@pytest.mark.parametrize(
    "transform",
    [
        every_other_edge_last_first,
        lambda out: replace(
            out, edge=dict.fromkeys(out.edge) if isinstance(out.edge, dict) else None
        ),
    ],
)
def test_a_transformed_output_becomes_the_batch_that_pyg_makes_of_it(
    host_gpu, typed, device, transform
):
    data, nodes, pairs = graph_and_inputs(typed)
    options = {"transform_sampler_output": transform, "batch_size": 3}
    sampler = NeighborSampler(data, [-1, -1], disjoint=True)
    for ours, theirs, inputs in (
        (NeighborLoader, pyg.NodeLoader, nodes),
        (LinkNeighborLoader, pyg.LinkLoader, pairs),
    ):
        assert_same_batches(
            ours(data, [-1, -1], inputs, disjoint=True, device=device, **options),
            theirs(data, sampler, inputs, **options),
        )


def test_a_model_does_not_rely_on_the_order_of_a_transformed_output():
    options = {
        "transform_sampler_output": lambda out: replace(
            out, row=out.row.flip(0), col=out.col.flip(0), edge=out.edge.flip(0)
        )
    }
    data, model = random_data(0), stoker.nn.GraphSAGE(5, 4, 2)
    plain, turned = (
        next(iter(NeighborLoader(data, [3, 3], batch_size=9, seed=0, **each)))
        for each in ({}, options)
    )
    torch.testing.assert_close(model(turned), model(plain))


@pytest.mark.parametrize(
    ("field", "message"),
    [("node", "the graph has 200 nodes"), ("row", "the sample has"), ("edge", "1500 edges")],
)
def test_an_output_out_of_range_is_named(field, message):
    def spoil(out):
        return replace(out, **{field: getattr(out, field) + 10**6})

    with pytest.raises(InputError, match=message):
        next(iter(NeighborLoader(random_data(0), [2], transform_sampler_output=spoil)))


def test_an_output_with_too_many_edge_ids_is_named():
    def cut(out):
        return replace(out, row=out.row[:1], col=out.col[:1])

    with pytest.raises(InputError, match=r"edge has shape \[2\], but must have 1"):
        next(iter(NeighborLoader(random_data(0), [2], transform_sampler_output=cut)))


def test_without_a_batch_size_each_item_of_the_sampler_is_a_batch():
    data = random_data(0)
    loader = NeighborLoader(data, [2], [7, 8, 9], batch_size=None)
    assert len(loader) == 3 and [batch.n_id[: batch.batch_size].tolist() for batch in loader] == [
        [7],
        [8],
        [9],
    ]
    loader = NeighborLoader(
        data, [2], [7, 8, 9], batch_size=None, sampler=[[2, 0], torch.tensor([1])]
    )
    assert len(loader) == 2 and [batch.n_id[: batch.batch_size].tolist() for batch in loader] == [
        [9, 7],
        [8],
    ]


class CountingStore(MyFeatureStore):
    calls = 0

    def _multi_get_tensor(self, attrs):
        self.calls += 1
        return super()._multi_get_tensor(attrs)


def as_stores(data, features, layout):
    edges = MyGraphStore()
    for store in data.stores:
        for key, value in store.items():
            if key == "edge_index":
                pair = tuple(value)
                if layout == "csc":
                    pair = value[0], torch.searchsorted(value[1], torch.arange(store.size(1) + 1))
                edges.put_edge_index(pair, store._key, layout, size=store.size())
            elif key != "num_nodes":
                features.put_tensor(value, group_name=store._key, attr_name=key, index=None)
    return features, edges


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize(("kind", "layout"), [(CountingStore, "coo"), (stoker.FeatureStore, "csc")])
def test_a_pair_of_stores_gives_the_batches_of_its_graph(typed, kind, layout):
    data, nodes, pairs = graph_and_inputs(typed)
    data = Graph.from_pyg(data).to_pyg()
    stores = as_stores(data, kind(), layout)
    options = {"time_attr": "edge_time", "batch_size": 5, "seed": 0}
    assert_same_batches(
        *(
            LinkNeighborLoader(each, [2], pairs, None, torch.arange(5), **options)
            for each in (stores, data)
        )
    )
    loader = NeighborLoader(stores, [2, 2], nodes, torch.arange(5), **options)
    before = getattr(stores[0], "calls", None)
    assert_same_batches(loader, NeighborLoader(data, [2, 2], nodes, torch.arange(5), **options))
    assert before is None or stores[0].calls == before + 1
    assert loader.data is stores

    x = -(data["item"] if typed else data).x
    stores[0].put_tensor(x, group_name="item" if typed else None, attr_name="x", index=None)
    batch = next(iter(loader))
    items = batch["item"] if typed else batch
    assert torch.equal(items.x, x[items.n_id])
    loader.data = as_stores(data, kind(), layout)
    batch = next(iter(loader))
    items = batch["item"] if typed else batch
    assert torch.equal(items.x, -x[items.n_id])


class Shop(HeteroData):
    pass


def test_batches_are_of_the_custom_class():
    data, nodes, _ = graph_and_inputs(typed=True)
    data = Graph.from_pyg(data).to_pyg()
    for each in data, Graph.from_pyg(data), as_stores(data, MyFeatureStore(), "coo"):
        batches = list(NeighborLoader(each, [2], nodes, custom_cls=Shop, seed=0))
        assert {type(batch) for batch in batches} == {Shop}
        assert_same_batches(batches, NeighborLoader(data, [2], nodes, seed=0))
    with pytest.raises(InputError, match="needs a HeteroData"):
        NeighborLoader(data, [2], nodes, custom_cls=Data)


def test_tensor_frames_are_sliced_by_node_and_edge():
    from torch_frame import TensorFrame, stype

    def frame(rows):
        return TensorFrame(
            {stype.numerical: rows}, {stype.numerical: list("abcde"[: rows.size(1)])}
        )

    data = random_hetero_data(0)
    data["item"].tf, data[BUYS].tf = frame(data["item"].x), frame(data[BUYS].edge_attr)
    for each in data, Graph.from_pyg(data):
        batch = next(iter(NeighborLoader(each, [3, 3], "user", batch_size=4, device="cpu")))
        assert torch.equal(batch["item"].tf.feat_dict[stype.numerical], batch["item"].x)
        assert torch.equal(batch[BUYS].tf.feat_dict[stype.numerical], batch[BUYS].edge_attr)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (NeighborLoader, pyg.NeighborLoader),
        (LinkNeighborLoader, pyg.LinkNeighborLoader),
        (NeighborSampler, pyg_sampler.NeighborSampler),
    ],
)
def test_every_argument_of_pygs_is_in_its_place_and_in_the_manual(ours, theirs):
    wanted = [name for name in inspect.signature(theirs).parameters if name != "kwargs"]
    assert list(inspect.signature(ours).parameters)[: len(wanted)] == wanted
    manual = (Path(__file__).parents[3] / "docs/reference/loaders.md").read_text()
    assert set(wanted) <= set(re.findall(r"`(\w+)", manual))
