"""The batch contract, checked in plain Python against the graph that a batch came from."""

from collections import Counter, defaultdict

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData


def random_data(seed, nodes=200, edges=1500, width=5):
    """A graph with hubs, isolated nodes, repeated edges and self loops."""
    random = torch.Generator().manual_seed(seed)
    edge_index = (torch.rand(2, edges, generator=random) ** 2 * nodes).long()
    return Data(
        x=torch.randn(nodes, width, generator=random),
        y=torch.randint(7, (nodes,), generator=random),
        edge_index=edge_index,
        edge_attr=torch.randn(edges, 2, generator=random),
    )


def random_hetero_data(seed):
    """Three node types, one of them without features, and an edge type with no edges."""
    random = torch.Generator().manual_seed(seed)
    data = HeteroData()
    data["user"].x = torch.randn(30, 4, generator=random)
    data["item"].x = torch.randn(50, 3, generator=random)
    data["tag"].num_nodes = 9
    for edge_type, count in {
        ("user", "buys", "item"): 200,
        ("item", "rev_buys", "user"): 150,
        ("user", "follows", "user"): 60,
        ("tag", "marks", "item"): 40,
        ("item", "hides", "tag"): 0,
    }.items():
        ends = [
            torch.randint(data[n].num_nodes, (count,), generator=random) for n in edge_type[::2]
        ]
        data[edge_type].edge_index = torch.stack(ends)
        data[edge_type].edge_attr = torch.randn(count, 2, generator=random)
    return data


def _stores(data):
    if isinstance(data, HeteroData):
        return dict(data.node_items()), dict(data.edge_items())
    return {"n": data}, {("n", "to", "n"): data}


def assert_follows_contract(batch, data, seeds, fanouts, replace=False, disjoint=False):
    """Replays the batch's own draws hop by hop. `seeds` and `fanouts` may be dicts by type."""
    (nodes, edges), (got_nodes, got_edges) = _stores(data), _stores(batch)
    seeds = seeds if isinstance(seeds, dict) else {"n": seeds}
    fanouts = fanouts if isinstance(fanouts, dict) else dict.fromkeys(edges, fanouts)
    found = {name: [] for name in nodes}  # (group, id) in the order first seen
    for name, ids in seeds.items():
        found[name] = [(i * disjoint, int(node)) for i, node in enumerate(ids)]
    node_counts = {name: [len(keys)] for name, keys in found.items()}
    edge_counts = defaultdict(list)

    for hop in range(len(next(iter(fanouts.values())))):
        known = {name: len(keys) for name, keys in found.items()}
        for edge_type, store in edges.items():
            source, _, target = edge_type
            got, fanout = got_edges[edge_type], fanouts[edge_type][hop]
            at = first = sum(edge_counts[edge_type])
            for local in range(known[target] - node_counts[target][-1], known[target]):
                group, node = found[target][local]
                incoming = (store.edge_index[1] == node).nonzero().view(-1).tolist()
                takes_all = (
                    fanout == -1 or not incoming or (not replace and len(incoming) <= fanout)
                )
                count = len(incoming) if takes_all else fanout
                drawn = got.e_id[at : at + count].tolist()
                assert len(drawn) == count and set(drawn) <= set(incoming)
                assert drawn == incoming if takes_all else replace or len(set(drawn)) == count
                for edge in drawn:
                    key = group, int(store.edge_index[0, edge])
                    if key not in found[source]:
                        found[source].append(key)
                    assert got.edge_index[:, at].tolist() == [found[source].index(key), local]
                    at += 1
            edge_counts[edge_type].append(at - first)
        for name, keys in found.items():
            node_counts[name].append(len(keys) - known[name])

    for name, got in got_nodes.items():
        assert got.n_id.tolist() == [node for _, node in found[name]]
        assert not disjoint or got.batch.tolist() == [group for group, _ in found[name]]
        assert got.num_sampled_nodes == node_counts[name]
        for key in {"x", "y"} & set(nodes[name].keys()):
            assert torch.equal(got[key], nodes[name][key][got.n_id])
    for edge_type, got in got_edges.items():
        assert got.num_sampled_edges == edge_counts[edge_type]
        assert got.edge_index.shape == (2, len(got.e_id)) == (2, sum(edge_counts[edge_type]))
        if "edge_attr" in edges[edge_type]:
            assert torch.equal(got.edge_attr, edges[edge_type].edge_attr[got.e_id])


def assert_same_batches(first, second):
    first, second = list(first), list(second)
    assert len(first) == len(second) > 0
    for one, other in zip(first, second, strict=True):
        for ours, theirs in zip(one.stores, other.stores, strict=True):
            assert set(ours.keys()) == set(theirs.keys())
            for key, value in ours.items():
                if isinstance(value, torch.Tensor):
                    assert value.dtype == theirs[key].dtype, key
                    assert torch.equal(value.cpu(), theirs[key].cpu()), key
                else:
                    assert value == theirs[key], key


def chi_square_p(outcomes, probabilities):
    """The chance of counts this far from the exact `probabilities`, a dict by outcome."""
    from scipy.stats import chisquare

    counts = Counter(outcomes)
    assert set(counts) <= set(probabilities)
    expected = np.array(list(probabilities.values())) * len(outcomes)
    return chisquare([counts[outcome] for outcome in probabilities], expected).pvalue
