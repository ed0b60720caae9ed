"""`subgraph_type="bidirectional"`, against PyG's own conversion of the directional batch."""

import pytest
import torch
from torch_geometric.sampler import HeteroSamplerOutput
from torch_geometric.utils import to_undirected

from oracles.batches import assert_same_batches, random_data, random_hetero_data
from stoker import NeighborLoader


def both_kinds(data, fanouts, *inputs):
    kinds = "directional", "bidirectional"
    options = {"batch_size": 25, "seed": 0}
    loaders = (NeighborLoader(data, fanouts, *inputs, subgraph_type=k, **options) for k in kinds)
    return zip(*loaders, strict=True)


@pytest.mark.parametrize("fanouts", [[3, 2], [-1], [0]])
def test_each_edge_appears_once_in_each_direction(fanouts):
    data = random_data(0)
    data.edge_gain = torch.rand(1500, requires_grad=True)
    for plain, batch in both_kinds(data, fanouts):
        assert torch.equal(batch.n_id, plain.n_id) and "num_sampled_edges" not in batch
        expected = to_undirected(plain.edge_index).flip(0)
        assert torch.equal(batch.edge_index, expected)
        assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])
        assert torch.equal(batch.edge_gain, data.edge_gain[batch.e_id])
        ends, named = batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id]
        sampled = (batch.edge_index[:, :, None] == plain.edge_index[:, None]).all(0).any(1)
        assert torch.equal(ends, torch.where(sampled, named, named.flip(0)))


@pytest.mark.parametrize("back", ["rev_buys", "sold_to"])
def test_edge_types_take_the_edges_of_their_reverse_types(back):
    data = random_hetero_data(0)
    edges = data["rev_buys"].edge_index
    del data["rev_buys"]
    data["item", back, "user"].edge_index = edges
    for plain, batch in both_kinds(data, [3, 2], "user"):
        rows, columns = ({k: v[end] for k, v in plain.edge_index_dict.items()} for end in (0, 1))
        theirs = HeteroSamplerOutput({}, rows, columns, None).to_bidirectional()
        for name, ours in batch.edge_index_dict.items():
            expected = torch.stack([theirs.row[name], theirs.col[name]])
            assert sorted(ours.t().tolist()) == sorted(expected.t().tolist())
        assert "e_id" not in batch["buys"] and "edge_attr" not in batch["buys"]
        follows = batch["follows"]
        assert torch.equal(follows.edge_attr, data["follows"].edge_attr[follows.e_id])
        assert batch.validate()


def test_a_type_with_no_reverse_stays_as_it_is():
    data = random_hetero_data(0)
    del data["hides"]
    with pytest.warns(UserWarning, match="'marks', 'item'. stays one-way"):
        plain, batch = next(both_kinds(data, [3, 2], "item"))
    assert torch.equal(batch["marks"].edge_index, plain["marks"].edge_index)
    assert torch.equal(batch["marks"].edge_attr, plain["marks"].edge_attr)


def test_the_gpu_gives_the_same_batches(host_gpu):
    data, options = random_data(1), {"subgraph_type": "bidirectional", "batch_size": 64, "seed": 0}
    assert_same_batches(
        NeighborLoader(data, [4, 3], **options),
        NeighborLoader(data, [4, 3], device="cuda", **options),
    )
