"""What a batch's layout says, and for how long."""

import copy
import pickle

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import AddSelfLoops

import stoker
from oracles.host_gpu import HostGpu
from oracles.layers import awkward_edges
from stoker.sampling.layout import Extent, layout_of

SEEDS = torch.tensor([99, 5, 17, 0, 5, 99])  # The first and last are isolated.


def batch_of(fanout=(3, 2), seeds=SEEDS, own_ids=False, **options):
    data = Data(torch.randn(100, 2), awkward_edges(100, 100, 200))
    data.n_id = torch.arange(100) + 1000 if own_ids else None
    return stoker.NeighborLoader(data, list(fanout), seed=0, **options)(seeds)


def assert_describes(batch):
    layout, targets = layout_of(batch), batch.edge_index[1]
    assert layout.nodes == tuple(torch.tensor(batch.num_sampled_nodes).cumsum(0).tolist())
    assert layout.edges == tuple(torch.tensor(batch.num_sampled_edges).cumsum(0).tolist())
    assert torch.equal(targets, targets.sort().values)
    assert layout.offsets.tolist() == [(targets < i).sum() for i in range(layout.nodes[-2] + 1)]
    assert layout.node_ids is batch.n_id


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize(
    ("fanout", "seeds"), [([3, 2], SEEDS), ([-1], SEEDS), ([2, 0, 2], SEEDS), ([2, 2], SEEDS[:1])]
)
def test_both_samplers_give_the_offsets_of_their_edges(fanout, seeds, disjoint, on_gpu):
    assert_describes(
        batch_of(fanout, seeds, disjoint=disjoint, device=HostGpu() if on_gpu else None)
    )


@pytest.mark.parametrize("subgraph_type", ["induced", "bidirectional"])
def test_edges_that_are_not_by_hop_have_no_hops(subgraph_type):
    layout = layout_of(batch_of(subgraph_type=subgraph_type))
    assert layout[:3] == ((), (), None) and layout.degrees is not None


@pytest.mark.parametrize(
    "move",
    [copy.copy, Data.clone, Data.cpu, Data.detach, lambda batch: batch.apply(lambda t: t.clone())],
)
def test_a_layout_follows_copies(move):
    assert_describes(move(batch_of()))


def test_a_layout_follows_a_batch_to_another_device():
    layout = layout_of(batch_of(own_ids=True).to("meta"))
    assert layout.offsets.is_meta and layout.node_ids.is_meta


@pytest.mark.parametrize(
    "change",
    [
        lambda batch: batch.edge_index[1, :1].fill_(3),
        lambda batch: batch.update({"edge_index": batch.edge_index.flip(1)}),
        lambda batch: batch.apply(lambda value: value.flip(-1), "edge_index"),
        lambda batch: batch.apply(lambda value: value.to(torch.int32), "edge_index"),
    ],
)
def test_changed_edges_leave_only_what_is_known_of_the_nodes(change):
    batch = batch_of()
    change(batch)
    for changed in (batch, batch.clone(), batch.cpu()):
        layout = layout_of(changed)
        assert layout[:3] == ((), (), None) and layout.degrees is not None
        assert layout.node_ids is changed.n_id


def test_a_transformed_copy_leaves_the_batch_its_layout():
    batch = batch_of()
    assert layout_of(AddSelfLoops()(batch)).offsets is None
    assert_describes(batch)


def test_ids_follow_renumbered_nodes():
    batch, kept = batch_of(), torch.tensor([1, 2, 7])
    assert torch.equal(layout_of(batch.subgraph(kept)).node_ids, batch.n_id[kept])


@pytest.mark.parametrize("own_ids", [False, True])
def test_a_pickled_batch_is_pygs_and_keeps_its_hops_and_positions(own_ids):
    batch = batch_of(own_ids=own_ids)
    pickled = pickle.dumps(batch)
    before, after = layout_of(batch), layout_of(pickle.loads(pickled))
    assert b"stoker" not in pickled
    assert after[:3] == (before.nodes, before.edges, None)
    assert torch.equal(after.node_ids, batch.n_id % 1000)


def test_each_layer_computes_only_the_rows_that_the_next_reads():
    layout = layout_of(Data(num_sampled_nodes=[2, 5, 20], num_sampled_edges=[6, 30]))
    whole = Extent(27, 36)
    assert layout.extents(whole, 1) == [(2, 6)]
    assert layout.extents(whole, 3) == [whole, (7, 36), (2, 6)]
    assert layout.extents(whole, 2, num_whole=1) == [whole, (2, 6)]
    assert layout.extents(Extent(27, 37), 1) == [(27, 37)]
