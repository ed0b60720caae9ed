"""`LinkNeighborLoader`: its batches, its negatives and its two options of its own."""

import itertools
import math

import pytest
import torch
import torch_geometric
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NegativeSampling
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

import stoker
from oracles.batches import (
    assert_follows_contract,
    assert_same_batches,
    chi_square_p,
    random_data,
    random_hetero_data,
)
from oracles.ranks import on_ranks
from stoker import InputError, LinkNeighborLoader

BUYS, BOUGHT = ("user", "buys", "item"), ("item", "rev_buys", "user")
FOLLOWS = ("user", "follows", "user")


def pairs(edges):
    return list(map(tuple, edges.t().tolist()))


@settings(max_examples=40)
@given(st.integers(0, 99), st.sampled_from([None, 0.3, 1, 2]), st.booleans(), st.booleans())
def test_binary_batches_follow_the_contract(seed, amount, disjoint, as_graph):
    data = random_data(seed, nodes=30, edges=22)
    source = stoker.Graph.from_pyg(data) if as_graph else data
    data = source.to_pyg() if as_graph else data
    loader = LinkNeighborLoader(
        source, [2, -1], neg_sampling_ratio=amount, disjoint=disjoint, batch_size=8, shuffle=True
    )
    seen = []
    for batch in loader:
        count, ends = len(batch.input_id), batch.n_id[batch.edge_label_index]
        negatives = math.ceil(count * (amount or 0))
        assert torch.equal(ends[:, :count], data.edge_index[:, batch.input_id])
        assert ends.size(1) == count + negatives and "batch_size" not in batch
        assert "edge_label" in batch if amount else "edge_label" not in batch
        assert not amount or batch.edge_label.tolist() == [1] * count + [0] * negatives
        if disjoint:
            numbers = [i % count for i in range(count + negatives)]
            assert batch.batch[batch.edge_label_index].tolist() == [numbers, numbers]
            assert (batch.batch[batch.edge_index].diff(dim=0) == 0).all()
            assert torch.equal(batch.edge_label_index.flatten(), torch.arange(ends.numel()))
        else:
            assert_follows_contract(batch, data, ends.unique(), [2, -1])
        seen += batch.input_id.tolist()
    assert sorted(seen) == list(range(22)) and len(loader) == 3


@pytest.mark.parametrize("edge_type", [BUYS, BOUGHT, FOLLOWS])
@pytest.mark.parametrize(("amount", "disjoint"), [(1, False), (3, False), (3, True)])
def test_heterogeneous_triplets(edge_type, amount, disjoint):
    data, wanted = random_hetero_data(0), NegativeSampling("triplet", amount)
    loader = LinkNeighborLoader(data, [2, 2], edge_type, neg_sampling=wanted, disjoint=disjoint)
    batch = loader([5, 1, 5, 9])
    sources, destinations = batch[edge_type[0]], batch[edge_type[2]]
    ends = sources.n_id[sources.src_index], destinations.n_id[destinations.dst_pos_index]
    assert torch.equal(torch.stack(ends), data[edge_type].edge_index[:, [5, 1, 5, 9]])
    assert destinations.dst_neg_index.shape == ((4,) if amount == 1 else (4, amount))
    assert batch[edge_type].input_id.tolist() == [5, 1, 5, 9]
    assert "edge_label_index" not in batch[edge_type]
    if disjoint:
        assert sources.batch[sources.src_index].tolist() == [0, 1, 2, 3]
        assert destinations.batch[destinations.dst_neg_index].t().tolist() == [[0, 1, 2, 3]] * 3
        return
    others = torch.cat([ends[1], destinations.n_id[destinations.dst_neg_index.flatten()]])
    seeds = {edge_type[0]: ends[0].unique(), edge_type[2]: others.unique()}
    if edge_type == FOLLOWS:
        seeds = {"user": torch.cat([ends[0], others]).unique()}
    assert_follows_contract(batch, data, seeds, [2, 2])


@pytest.mark.parametrize(
    ("labels", "negatives", "expected"),
    [([0, 2], None, [0, 2]), ([0, 2], "binary", [1, 3, 0, 0]), ([1, 2], "binary", [1, 2, 0, 0])],
)
def test_labels_shift_only_to_make_room_for_negatives(labels, negatives, expected):
    data = random_data(0)
    data.edge_label, data.edge_label_index = torch.tensor(labels), torch.tensor([[1, 2], [3, 4]])
    options = {"neg_sampling": negatives, "batch_size": 2}
    [batch] = LinkNeighborLoader(data, [2], data.edge_label_index, data.edge_label, **options)
    assert batch.edge_label.tolist() == expected and batch.edge_label.dtype == torch.int64
    assert batch.n_id[batch.edge_label_index[:, :2]].tolist() == [[1, 2], [3, 4]]


def test_it_stands_in_for_pygs_loader():
    data = random_data(0)
    matrix = torch.sparse_coo_tensor(data.edge_index, data.edge_attr[:, 0], check_invariants=True)
    loader = LinkNeighborLoader(Data(x=data.x, adj=matrix), [2], batch_size=1500, num_workers=2)
    assert isinstance(loader, torch_geometric.loader.LinkNeighborLoader)
    assert repr(loader) == "LinkNeighborLoader()"
    [batch] = loader
    assert torch.equal(batch.n_id[batch.edge_label_index], data.edge_index)
    for name in (("user", "item"), ("buys", None), (list(BUYS), None)):
        assert len(LinkNeighborLoader(random_hetero_data(0), [1], name)) == 200


def test_a_split_by_pyg_loads_with_its_labels():
    data = random_hetero_data(0)
    del data["rev_buys"]
    split = RandomLinkSplit(disjoint_train_ratio=0.3, edge_types=BUYS, rev_edge_types=BOUGHT)
    train, *_ = split(ToUndirected()(data))
    edges, labels = train[BUYS].edge_label_index, train[BUYS].edge_label
    for batch in LinkNeighborLoader(train, [3, 2], (BUYS, edges), labels, batch_size=32):
        links = batch[BUYS]
        users, items = links.edge_label_index
        ends = torch.stack([batch["user"].n_id[users], batch["item"].n_id[items]])
        assert torch.equal(ends, edges[:, links.input_id]) and batch.validate()
        assert torch.equal(links.edge_label, labels[links.input_id])


def test_an_empty_batch_has_every_field():
    wanted = NegativeSampling("triplet", 2)
    loader = LinkNeighborLoader(
        random_data(0), [2], neg_sampling=wanted, disjoint=True, exclude_label_edges=True
    )
    batch = loader([])
    assert batch.dst_neg_index.shape == (0, 2) and batch.num_nodes == len(batch.src_index) == 0


def negatives_of(data, inputs, wanted, **options):
    [batch] = LinkNeighborLoader(
        data, [], inputs, neg_sampling=wanted, batch_size=inputs.size(1), seed=0, **options
    )
    if wanted.is_binary():
        return pairs(batch.n_id[batch.edge_label_index[:, batch.edge_label == 0]])
    ends = torch.broadcast_tensors(batch.src_index[:, None], batch.dst_neg_index)
    return pairs(batch.n_id[torch.stack(ends).flatten(1)])


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_negatives_have_the_exact_probabilities(mode, weighted, strict):
    data = Data(edge_index=torch.tensor([[0, 1, 3], [1, 3, 3]]), num_nodes=4)
    inputs = torch.tensor([[0, 1], [3, 3]])
    weights = [[1, 2, 0, 0.5], [3, 1, 0, 0.25]] if weighted else [[1] * 4] * 2
    wanted = NegativeSampling(mode, 10_000, *(map(torch.tensor, weights) if weighted else ()))
    real = pairs(data.edge_index) + pairs(inputs) if strict else []
    odds = {
        (u, v): weights[0][u] * weights[1][v]
        for u, v in itertools.product(range(4 if mode == "binary" else 2), range(4))
        if (u, v) not in real and weights[0][u] * weights[1][v]
    }
    exact = {pair: odd / sum(odds.values()) for pair, odd in odds.items()}
    if mode == "triplet":  # Each source has half of the draws.
        totals = [sum(odd for (u, _), odd in odds.items() if u == source) for source in (0, 1)]
        exact = {(u, v): odd / totals[u] / 2 for (u, v), odd in odds.items()}
    assert chi_square_p(negatives_of(data, inputs, wanted, strict_negatives=strict), exact) > 0.001


def test_a_node_with_no_negative_is_named():
    data = Data(edge_index=torch.tensor([[1, 1], [0, 1]]), num_nodes=2)
    with pytest.raises(InputError, match="for node 1 were real edges"):
        list(LinkNeighborLoader(data, [1], neg_sampling="triplet", strict_negatives=True))


@pytest.mark.parametrize("kind", [{}, {"disjoint": True}, {"subgraph_type": "induced"}])
@pytest.mark.parametrize("edge_type", [None, BUYS, BOUGHT, FOLLOWS])
def test_only_edges_between_the_predicted_pairs_are_left_out(edge_type, kind):
    data = random_hetero_data(1) if edge_type else random_data(1, nodes=20, edges=150)
    options = {"batch_size": 40, "neg_sampling": "binary", "seed": 0, **kind}
    whole, trimmed = (
        next(iter(LinkNeighborLoader(data, [-1], edge_type, exclude_label_edges=flag, **options)))
        for flag in (False, True)
    )
    source, _, target = edge_type or FOLLOWS
    predicted = (data[edge_type] if edge_type else data).edge_index[:, :40]
    for store, all_edges, kept in zip(
        data.edge_stores, whole.edge_stores, trimmed.edge_stores, strict=True
    ):
        ends = (store._key or FOLLOWS)[::2]
        gone = pairs(predicted) * (ends == (source, target))
        gone += pairs(predicted.flip(0)) * (ends == (target, source))
        edges = pairs(store.edge_index)
        expected = [edge for edge in all_edges.e_id.tolist() if edges[edge] not in gone]
        assert kept.e_id.tolist() == expected
        assert store._key != edge_type or len(expected) < len(all_edges.e_id)


@pytest.mark.parametrize("mirror", ["rev_cites", "cited_by"])
def test_a_predicted_edge_is_left_out_of_a_mirror_in_both_directions(mirror):
    data, edges = HeteroData(), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    data["paper"].num_nodes = 3
    data["paper", "cites", "paper"].edge_index = edges
    data["paper", mirror, "paper"].edge_index = edges.flip(0)
    inputs = ("paper", "cites", "paper"), edges[:, :1]
    (batch,) = LinkNeighborLoader(data, [-1, -1], inputs, exclude_label_edges=True)
    for store in batch.edge_stores:
        assert sorted(store.e_id.tolist()) == [2, 3]


@pytest.mark.parametrize("kind", ["directional", "bidirectional", "induced"])
@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_threads_and_the_device_never_change_a_batch(host_gpu, mode, kind):
    data = random_hetero_data(2)
    data["item", "rev_marks", "tag"].edge_index = data["marks"].edge_index.flip(0)
    del data["hides"]
    options = {
        "neg_sampling": NegativeSampling(mode, 2),
        "subgraph_type": kind,
        "exclude_label_edges": True,
        "strict_negatives": True,
        "batch_size": 64,
        "shuffle": True,
        "seed": 4,
    }
    on_gpu = LinkNeighborLoader(data, [3, 2], BUYS, device="cuda", **options)
    assert on_gpu.backend == "cuda"
    assert_same_batches(LinkNeighborLoader(data, [3, 2], BUYS, threads=3, **options), on_gpu)


def dealt_links(rank, size):
    data, options = random_data(0, edges=33), {"neg_sampling": "binary", "batch_size": 8}
    steps = []
    for batch in LinkNeighborLoader(data, [2], shuffle=True, distributed=True, **options):
        positives = batch.n_id[batch.edge_label_index[:, batch.edge_label == 1]]
        assert torch.equal(positives, data.edge_index[:, batch.input_id])
        steps.append((batch.input_id.tolist(), batch.global_batch_size))
    return steps


def test_ranks_take_each_input_once():
    first, second = on_ranks(2, dealt_links)
    assert [size for _, size in first] == [size for _, size in second] == [16, 16, 1]
    assert sorted(edge for inputs, _ in first + second for edge in inputs) == list(range(33))


def test_each_epoch_and_batch_has_negatives_of_its_own():
    inputs = torch.zeros(2, 16, dtype=torch.int64)
    options = {"neg_sampling": "triplet", "batch_size": 8, "seed": 0}
    loader = LinkNeighborLoader(random_data(0), [], inputs, **options)
    drawn = {tuple(b.n_id[b.dst_neg_index].tolist()) for _ in range(2) for b in loader}
    assert len(drawn) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_label_index": None}, "must be an edge type or"),
        ({"edge_label_index": ("user", "sells", "item")}, "must name one of"),
        ({"edge_label_index": ([0], [1])}, "must name one of"),
        (
            {"edge_label_index": (BUYS, [[0], [50]])},
            r"\[1\]\[0\] is 50, but the type 'item' has 50",
        ),
        ({"edge_label_index": (BUYS, [[-1], [0]])}, r"\[0\]\[0\] is -1"),
        ({"edge_label_index": (BUYS, [[0.5], [0]])}, "must be integers"),
        ({"edge_label_index": (BUYS, [0, 1, 2])}, r"must be \[2, edges\]"),
        ({"edge_label": torch.ones(3)}, "edge_label has shape"),
        ({"strict_negatives": True}, "give neg_sampling too"),
        ({"neg_sampling": {"mode": "binary", "src_weight": torch.ones(3)}}, "of the 30 nodes"),
        ({"neg_sampling": {"mode": "binary", "dst_weight": torch.zeros(50)}}, "0 for every node"),
        ({"neg_sampling": {"mode": "binary", "dst_weight": -torch.ones(50)}}, "not negative"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        LinkNeighborLoader(random_hetero_data(0), [1], **{"edge_label_index": BUYS} | options)
