"""What PyG scripts rely on."""

import copy
import gc
import pickle
import time

import numpy as np
import psutil
import pytest
import torch
import torch_geometric
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import to_torch_csr_tensor

from oracles.batches import assert_same_batches, random_data
from stoker import InputError, NeighborLoader, Table
from stoker.loader import whole_graph_degrees
from stoker.runtime import stages


def test_it_looks_like_pygs_loader():
    data = random_data(0)
    loader = NeighborLoader(data, [2], batch_size=64, num_workers=2, persistent_workers=True)
    assert isinstance(loader, torch_geometric.loader.NeighborLoader)
    assert repr(loader) == "NeighborLoader()" and loader.data is data and loader.backend == "cpu"
    assert len(loader) == len(iter(loader)) == len(list(loader)) == 4
    assert len(NeighborLoader(data, [2])) == 200
    assert loader([7, 3]).n_id[:2].tolist() == [7, 3]
    with pytest.raises(InputError, match="is 200, but the loader has 200 inputs"):
        loader([200])


@pytest.mark.parametrize("convert", [lambda mask: mask, torch.Tensor.numpy, torch.Tensor.tolist])
def test_input_id_is_the_node_for_a_mask_and_the_position_for_indices(convert):
    mask = torch.arange(200) % 90 == 5
    [by_mask] = NeighborLoader(random_data(0), [2], convert(mask), batch_size=9)
    [by_index] = NeighborLoader(random_data(0), [2], convert(torch.tensor([95, 5])), batch_size=9)
    assert by_mask.input_id.tolist() == by_mask.n_id[:3].tolist() == [5, 95, 185]
    assert by_index.input_id.tolist() == [0, 1] and by_index.n_id[:2].tolist() == [95, 5]


@pytest.mark.parametrize("device", [None, "cuda"])
def test_every_kind_of_attribute_is_sliced(device, host_gpu):
    data, wide = random_data(0), torch.randn(200, 12)
    per_node = {
        "mask": torch.rand(200) < 0.5,
        "half": wide.bfloat16(),
        "cube": torch.randint(99, (200, 3, 5), dtype=torch.int16),
        "column": torch.arange(200).view(200, 1),
        "nothing": torch.empty(200, 0),
        "complex": torch.randn(200, dtype=torch.complex128).conj(),
        "strided": wide[:, 2:7],
        "single": wide[:, 3],
        "transposed": torch.randn(4, 200).T,
        "broadcast": torch.ones(1, 3).expand(200, 3),
        "array": np.arange(600.0).reshape(200, 3)[::-1],
        "sparse": wide.relu().to_sparse_csr(),
    }
    data.update(per_node)
    data.names, data.words = [f"n{i}" for i in range(200)], np.array([f"w{i}" for i in range(200)])
    data.pair_index, data.title, data.shift = data.edge_index + 1, "t", torch.ones(3)
    batch = NeighborLoader(data, [3, 2], device=device)([1, 2, 3])
    ids = batch.n_id.tolist()
    for key, value in per_node.items():
        whole = torch.tensor(value.copy()) if key == "array" else value.to_dense()
        assert batch[key].dtype == whole.dtype and torch.equal(batch[key].to_dense(), whole[ids])
    assert batch.names == [f"n{i}" for i in ids] and list(batch.words) == [f"w{i}" for i in ids]
    assert torch.equal(batch.pair_index, data.pair_index[:, batch.e_id])
    assert batch.title == "t" and torch.equal(batch.shift, data.shift)


def test_the_users_own_ids_are_sliced():
    data = random_data(0)
    expected = NeighborLoader(data, [3], seed=0)([1, 2])
    data.n_id, data.e_id = torch.arange(200) + 1000, -torch.arange(1500)
    batch = NeighborLoader(data, [3], seed=0)([1, 2])
    assert torch.equal(batch.n_id, expected.n_id + 1000) and torch.equal(batch.e_id, -expected.e_id)


@pytest.mark.parametrize("device", [None, "cuda"])
def test_attributes_are_read_again_at_each_pass(device, host_gpu):
    data = random_data(0)
    data.array = np.zeros(200)
    loader = NeighborLoader(copy.copy(data), [2], batch_size=200, device=device)
    next(iter(loader))
    loader.data.num_nodes = 200
    del loader.data.y
    loader.data.z = torch.arange(200)
    data.x += 1
    data.array += 2
    [batch] = loader
    assert "y" not in batch and torch.equal(batch.z, batch.n_id)
    assert torch.equal(batch.x, data.x) and batch.array.tolist() == [2] * 200
    loader.data.x = torch.ones(5, 2)
    with pytest.raises(InputError, match="x has 5 rows"):
        iter(loader)


def test_an_attribute_keeps_its_gradient_and_its_latest_values():
    data = random_data(0)
    data.x = torch.nn.Parameter(data.x)
    for batch in NeighborLoader(data, [2], batch_size=50):
        assert torch.equal(batch.x, data.x[batch.n_id])
        data.x.grad = None
        batch.x.sum().backward()
        assert data.x.grad[:, 0].nonzero().view(-1).tolist() == sorted(batch.n_id.tolist())
        data.x.data += 1


def test_a_sparse_adjacency_gives_batches_of_the_same_kind():
    data = random_data(0).coalesce()
    weights = torch.rand(data.num_edges)
    adj = to_torch_csr_tensor(data.edge_index, weights, size=200)
    for key, matrix in {"adj": adj, "adj_t": adj.t().to_sparse_csr()}.items():
        batch = NeighborLoader(Data(x=data.x, **{key: matrix}), [-1])([4, 9])
        assert batch[key].layout == torch.sparse_csr and "edge_index" not in batch
        got = batch.adj.to_dense() if key == "adj" else batch.adj_t.to_dense().T
        assert torch.equal(got[:, :2], adj.to_dense()[batch.n_id][:, [4, 9]])
        assert got.sum().item() == pytest.approx(adj.to_dense()[:, [4, 9]].sum().item())


def test_trim_to_layer_and_layerwise_inference_match_the_full_graph():
    data, model = random_data(0), GraphSAGE(5, 8, 2, 3).eval()
    full = model(data.x, data.edge_index)
    batch = NeighborLoader(data, [-1, -1])([3, 150, 8])
    trimmed = model(
        batch.x,
        batch.edge_index,
        num_sampled_nodes_per_hop=batch.num_sampled_nodes,
        num_sampled_edges_per_hop=batch.num_sampled_edges,
    )
    torch.testing.assert_close(trimmed[:3], full[[3, 150, 8]])
    torch.testing.assert_close(model.inference(NeighborLoader(data, [-1], batch_size=64)), full)


def test_dataloader_options():
    def seeds(**options):
        loader = NeighborLoader(random_data(0), [1], torch.arange(10, 15), **options)
        batches = [batch.n_id[: batch.batch_size].tolist() for batch in loader]
        assert len(loader) == len(batches)
        return batches

    assert seeds(batch_size=2, drop_last=True) == [[10, 11], [12, 13]]
    assert seeds(batch_size=2, sampler=[4, 0, 4]) == [[14, 10], [14]]
    assert seeds(batch_sampler=[[1], [3, 2]]) == [[11], [13, 12]]
    assert seeds(batch_size=5, pin_memory=True) == [[10, 11, 12, 13, 14]]
    shuffled = [seeds(shuffle=True, generator=torch.Generator().manual_seed(n)) for n in (1, 1, 2)]
    assert shuffled[0] == shuffled[1] != shuffled[2] and sorted(shuffled[2]) == seeds()
    assert list(NeighborLoader(random_data(0), [1], [], batch_size=4)) == []


def test_an_endless_sampler_is_read_lazily():
    loader = NeighborLoader(random_data(0), [1], sampler=iter(lambda: 3, None), batch_size=2)
    assert next(iter(loader)).input_id.tolist() == [3, 3]


def test_seeding():
    data, options = random_data(0), {"batch_size": 100, "shuffle": True}
    loader = NeighborLoader(data, [2], **options)
    torch.manual_seed(1)
    first, second = list(loader), list(loader)
    torch.manual_seed(1)
    assert_same_batches(first, loader)
    assert not torch.equal(first[0].input_id, second[0].input_id)

    seeded = NeighborLoader(data, [2], seed=4, **options)
    epochs = [list(seeded) for _ in range(3)]
    seeded.set_epoch(1)
    assert_same_batches(epochs[1], seeded)
    assert_same_batches(epochs[2], seeded)
    assert not torch.equal(epochs[0][0].input_id, epochs[1][0].input_id)


def test_transform_sees_each_batch():
    loader = NeighborLoader(random_data(0), [2], batch_size=150, transform=lambda b: b.batch_size)
    assert list(loader) == [150, 50]


def test_a_batch_stays_valid_while_it_is_held():
    data = random_data(0)
    loader = NeighborLoader(data, [4, 4], batch_size=8, shuffle=True)
    held = [(batch.x[1:], batch.n_id[1:].clone()) for batch in loader]
    list(loader)
    del loader
    gc.collect()
    assert all(torch.equal(x, data.x[ids]) for x, ids in held)


def test_an_abandoned_pass_leaves_no_threads():
    def running():
        return {thread.id for thread in psutil.Process().threads()}

    loader = NeighborLoader(random_data(0), [4, 4], threads=3)
    before = running()
    batches = iter(loader)
    next(batches)
    started = running() - before
    del batches
    deadline = time.monotonic() + 10  # A joined thread can linger in /proc for a moment.
    while started & running() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert len(started) == 3 and not started & running()


def test_gather_false_leaves_the_features_in_their_table():
    data = random_data(0)
    batch = NeighborLoader(data, [2], gather=False)([5]).to("cpu")
    assert "x" not in batch and isinstance(batch.x_table, Table) and "x" in data
    assert torch.equal(batch.x_table.gather(batch.n_id), data.x[batch.n_id])
    assert batch.x_table.resident(torch.device("cpu")).data_ptr() == data.x.data_ptr()


def test_whole_graph_degrees():
    data = random_data(0)
    batch = NeighborLoader(data, [1, 1])([0, 1, 199])
    source, target = data.edge_index
    for counts, edges in zip(
        whole_graph_degrees(batch.clone()), (source != target, source == target), strict=True
    ):
        assert counts.tolist() == target[edges].bincount(minlength=200)[batch.n_id].tolist()
    unpickled = pickle.loads(pickle.dumps(batch))
    assert torch.equal(unpickled.x, batch.x)
    with pytest.raises(InputError, match="need a homogeneous batch"):
        whole_graph_degrees(unpickled)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, {"sample", "deduplicate", "gather"}),
        ({"device": "cuda"}, {"sample", "gather"}),
        (
            {"device": "cuda", "gpu_memory": 0, "memory": 0},
            {"sample", "deduplicate", "gather", "copy"},
        ),
    ],
)
def test_observers_hear_of_each_batchs_stages(options, names, host_gpu):
    heard = []
    stages.observers.append(heard.append)
    try:
        batches = list(NeighborLoader(random_data(0), [3], batch_size=90, **options))
    finally:
        stages.observers.clear()
    for batch, cost in zip(batches, heard, strict=True):
        assert set(cost.stages) == names and cost.waited > 0
        assert (
            cost.stages["gather"].nbytes == batch.x.nbytes + batch.y.nbytes + batch.edge_attr.nbytes
        )
        assert all(stage.duration() > 0 for stage in cost.stages.values())
