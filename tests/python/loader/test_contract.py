"""Properties of every batch, on random graphs."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.utils import subgraph

import stoker
from oracles.batches import (
    assert_follows_contract,
    assert_same_batches,
    chi_square_p,
    random_data,
    random_hetero_data,
)
from stoker import NeighborLoader

fanout_lists = st.lists(st.sampled_from([-1, 0, 1, 2, 3, 7]), max_size=3)


@st.composite
def graphs_and_seeds(draw):
    nodes = draw(st.integers(1, 40))
    data = random_data(draw(st.integers(0, 99)), nodes, draw(st.integers(0, 150)))
    if draw(st.booleans()):
        order = data.edge_index[1].argsort()
        data.edge_index, data.edge_attr = data.edge_index[:, order], data.edge_attr[order]
    return data, draw(st.lists(st.integers(0, nodes - 1), min_size=1, max_size=10))


@settings(max_examples=120)
@given(graphs_and_seeds(), fanout_lists, st.booleans(), st.booleans(), st.booleans())
def test_batches_follow_the_contract(graph, fanouts, replace, disjoint, as_graph):
    data, seeds = graph
    source = stoker.Graph.from_pyg(data) if as_graph else data
    loader = NeighborLoader(
        source, fanouts, seeds, replace=replace, disjoint=disjoint, batch_size=4, seed=1
    )
    original = source.to_pyg() if as_graph else data
    for first, batch in zip(range(0, len(seeds), 4), loader, strict=True):
        mine = seeds[first : first + 4]
        assert_follows_contract(batch, original, mine, fanouts, replace, disjoint)
        assert batch.batch_size == len(mine)
        assert batch.input_id.tolist() == list(range(first, first + len(mine)))


@settings(max_examples=25)
@given(st.integers(0, 99), st.data(), st.booleans(), st.booleans())
def test_heterogeneous_batches_follow_the_contract(seed, more, replace, disjoint):
    data = random_hetero_data(seed)
    per_type = st.lists(st.sampled_from([-1, 0, 2, 3]), min_size=2, max_size=2)
    fanouts = {edge_type: more.draw(per_type) for edge_type in data.edge_types}
    seeds = [3, 49, 3, 7]
    options = {"replace": replace, "disjoint": disjoint, "batch_size": 4, "seed": seed}
    [batch] = NeighborLoader(data, fanouts, ("item", seeds), **options)
    assert_follows_contract(batch, data, {"item": seeds}, fanouts, replace, disjoint)
    assert batch["item"].batch_size == 4 and "batch_size" not in batch["user"]
    assert batch["tag"].num_nodes == len(batch["tag"].n_id)


@pytest.mark.parametrize("options", [{"subgraph_type": "induced"}, {"directed": False}])
def test_an_induced_batch_has_every_edge_among_its_nodes(options):
    data = random_data(0)
    plain = NeighborLoader(data, [3, 2], batch_size=50, seed=0)
    induced = NeighborLoader(data, [3, 2], batch_size=50, seed=0, **options)
    for expected, batch in zip(plain, induced, strict=True):
        assert torch.equal(batch.n_id, expected.n_id)
        *_, among = subgraph(batch.n_id, data.edge_index, num_nodes=200, return_edge_mask=True)
        assert sorted(batch.e_id.tolist()) == among.nonzero().view(-1).tolist()
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        assert "num_sampled_edges" not in batch


@pytest.mark.parametrize("threads", [2, 8])
def test_threads_and_prefetch_never_change_a_batch(threads):
    data, options = random_data(1), {"batch_size": 8, "shuffle": True, "seed": 5}
    assert_same_batches(
        NeighborLoader(data, [4, 3], threads=1, prefetch=1, **options),
        NeighborLoader(data, [4, 3], threads=threads, **options),
    )


def star(degree, **attributes):
    sources = torch.arange(1, degree + 1)
    return Data(edge_index=torch.stack([sources, 0 * sources]), num_nodes=degree + 1, **attributes)


def draws(data, fanout, repeats, **options):
    seeds = torch.zeros(repeats, dtype=torch.long)
    [batch] = NeighborLoader(data, [fanout], seeds, batch_size=repeats, seed=0, **options)
    return batch.e_id.view(repeats, fanout).tolist()


@pytest.mark.parametrize(("degree", "fanout"), [(3, 2), (7, 3), (9, 8), (70, 2)])
def test_every_subset_of_neighbours_is_equally_likely(degree, fanout):
    subsets = list(itertools.combinations(range(degree), fanout))
    outcomes = [tuple(sorted(drawn)) for drawn in draws(star(degree), fanout, 30_000)]
    assert chi_square_p(outcomes, dict.fromkeys(subsets, 1 / len(subsets))) > 0.001


def test_a_hub_is_sampled_uniformly():
    outcomes = [edge for [edge] in draws(star(40_000), 1, 400_000)]
    assert chi_square_p(outcomes, dict.fromkeys(range(40_000), 1 / 40_000)) > 0.001


def test_draws_with_replacement_are_independent():
    outcomes = [tuple(drawn) for drawn in draws(star(3), 4, 20_000, replace=True)]
    sequences = dict.fromkeys(itertools.product(range(3), repeat=4), 1 / 81)
    assert chi_square_p(outcomes, sequences) > 0.001


def test_batches_and_epochs_draw_independently():
    loader = NeighborLoader(star(4), [1], [0] * 40, seed=3)
    epochs = [[int(batch.e_id) for batch in loader] for _ in range(30)]
    pairs = dict.fromkeys(itertools.product(range(4), repeat=2), 1 / 16)
    by_batch = [pair for epoch in epochs for pair in zip(epoch[::2], epoch[1::2], strict=True)]
    by_epoch = [
        p for a, b in zip(epochs[::2], epochs[1::2], strict=True) for p in zip(a, b, strict=True)
    ]
    assert chi_square_p(by_batch, pairs) > 0.001 and chi_square_p(by_epoch, pairs) > 0.001


def test_every_order_of_the_seeds_is_equally_likely():
    loader = NeighborLoader(star(3), [], batch_size=4, shuffle=True, seed=0)
    orders = [tuple(batch.n_id.tolist()) for _ in range(600) for batch in loader]
    assert chi_square_p(orders, dict.fromkeys(itertools.permutations(range(4)), 1 / 24)) > 0.001


@pytest.mark.parametrize("replace", [False, True])
def test_weighted_draws_have_the_exact_probabilities(replace):
    weights = [0.5, 0, 3, 1, 0.25, 2]
    exact = {}
    for order in itertools.product([0, 2, 3, 4, 5], repeat=3):
        if replace or len(set(order)) == 3:
            chance, left = 1, sum(weights)
            for edge in order:
                chance *= weights[edge] / left
                left -= 0 if replace else weights[edge]
            exact[tuple(sorted(order))] = exact.get(tuple(sorted(order)), 0) + chance
    data = star(6, edge_weight=torch.tensor(weights))
    drawn = draws(data, 3, 100_000, weight_attr="edge_weight", replace=replace)
    assert chi_square_p([tuple(sorted(edges)) for edges in drawn], exact) > 0.001
