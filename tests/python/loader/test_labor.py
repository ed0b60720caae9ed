"""`labor=True`: PyG's batch, each node's own sample uniform, and fewer nodes in all."""

import itertools
import pickle
from statistics import mean

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data

import stoker
from oracles.batches import (
    assert_follows_contract,
    assert_same_batches,
    chi_square_p,
    random_data,
    random_hetero_data,
)
from stoker import InputError, LinkNeighborLoader, NeighborLoader

fanout_lists = st.lists(st.sampled_from([-1, 0, 1, 2, 7, 70]), max_size=3)


@settings(max_examples=40)
@given(st.integers(0, 99), fanout_lists, st.booleans())
def test_batches_follow_the_contract_on_both_samplers(host_gpu, seed, fanouts, disjoint):
    data, seeds = random_data(seed, 30, 700), [0, 5, 0, 29]
    options = {"batch_size": 4, "seed": seed, "disjoint": disjoint, "labor": True}
    [batch] = NeighborLoader(data, fanouts, seeds, **options)
    assert_follows_contract(batch, data, seeds, fanouts, disjoint=disjoint)
    on_gpu = NeighborLoader(data, fanouts, seeds, device="cuda", **options)
    assert on_gpu.backend == "cuda"
    assert_same_batches(on_gpu, [batch])


def test_typed_graphs_and_links_have_fewer_nodes(host_gpu):
    data, seeds = random_hetero_data(0), [3, 49, 3, 7]
    [batch] = NeighborLoader(data, [2, 2], ("item", seeds), batch_size=4, labor=True)
    assert_follows_contract(batch, data, {"item": seeds}, [2, 2])

    def links(**options):
        data = random_data(0, 400, 40_000)
        inputs = data.edge_index[:, :64]
        return list(LinkNeighborLoader(data, [5], inputs, batch_size=32, seed=0, **options))

    assert_same_batches(links(labor=True), links(labor=True, device="cuda"))
    assert all(
        a.num_nodes < b.num_nodes / 1.5 for a, b in zip(links(labor=True), links(), strict=True)
    )


def draws(sources, fanout, repeats):
    """One node's, a batch each: within a batch, LABOR's draws are meant to agree."""
    sources = torch.tensor(sources)
    data = Data(edge_index=torch.stack([sources, 0 * sources]), num_nodes=int(sources.max()) + 1)
    loader = NeighborLoader(data, [fanout], [0] * repeats, seed=0, labor=True, threads=1)
    return [tuple(sorted(batch.e_id.tolist())) for batch in loader]


@pytest.mark.parametrize(
    "sources",
    [
        [1, 2, 3, 4, 5, 6],
        [1 << bit for bit in range(11, 17)],
        [1, 1, 1, 2, 3, 3],
        [3, 1, 3, 2, 1, 1],
    ],
    ids=["consecutive", "powers of two", "parallel edges", "parallel edges apart"],
)
def test_every_subset_of_a_nodes_edges_is_equally_likely(sources):
    subsets = list(itertools.combinations(range(6), 3))
    assert chi_square_p(draws(sources, 3, 3000), dict.fromkeys(subsets, 1 / len(subsets))) > 0.001


def test_a_hub_is_sampled_uniformly():
    edges = [
        edge for drawn in draws([1 + n % 1500 for n in range(2000)], 100, 300) for edge in drawn
    ]
    assert chi_square_p(edges, dict.fromkeys(range(2000), 1 / 2000)) > 0.001


def test_nodes_with_the_same_neighbours_agree_within_a_hop_but_not_between_hops():
    everyone = torch.cartesian_prod(torch.arange(10, 60), torch.arange(60)).T
    [batch] = NeighborLoader(
        Data(edge_index=everyone, num_nodes=60),
        [3, 3],
        range(10),
        batch_size=10,
        seed=0,
        labor=True,
    )
    assert batch.num_sampled_nodes[:2] == [10, 3] and 0 < batch.num_sampled_nodes[2] <= 3


def test_blogcatalog_reaches_about_half_the_nodes(shared):
    from scipy.io import loadmat

    network = loadmat(shared / "graphs/blogcatalog/blogcatalog.mat")["network"].tocoo()
    edges = torch.stack([torch.tensor(network.row), torch.tensor(network.col)]).long()
    data = Data(edge_index=edges, num_nodes=network.shape[0])

    def reached(labor):
        loader = NeighborLoader(data, [10, 10], batch_size=32, shuffle=True, seed=0, labor=labor)
        return mean(batch.num_nodes for batch in itertools.islice(loader, 40))

    assert reached(True) <= 0.55 * reached(False)


def test_a_stores_loader_travels_as_its_path(tmp_path):
    stoker.Graph.from_pyg(random_data(0, 500, 200_000)).save(tmp_path / "graph")
    loader = NeighborLoader(
        stoker.open(tmp_path / "graph"), [3, 2], batch_size=250, seed=0, labor=True
    )
    pickled = pickle.dumps(loader)
    assert len(pickled) < 20_000
    assert_same_batches(pickle.loads(pickled), loader)


@pytest.mark.parametrize("options", [{"replace": True}, {"weight_attr": "edge_attr"}])
def test_draws_that_it_cannot_make_are_refused(options):
    with pytest.raises(InputError, match=f"leave out {next(iter(options))}"):
        NeighborLoader(random_data(0), [2], labor=True, **options)
