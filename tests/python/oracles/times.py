"""What time allows a batch to hold, worked out edge by edge in plain Python."""

import torch
from torch_geometric.data import HeteroData


def with_times(data, seed):
    """Unsorted times with many ties, half of them negative. Tags and their edges have none."""
    random = torch.Generator().manual_seed(seed)
    for store in data.node_stores:
        if store._key != "tag":
            store.time = torch.randint(-12, 12, (store.num_nodes,), generator=random)
    for store in data.edge_stores:
        if "tag" not in (store._key or ()):
            store.edge_time = torch.randint(-12, 12, (store.num_edges,), generator=random)
    return data


def eligible(edges, sources, node, time, time_attr, time_window=None, strict_time=False):
    """The ids of a node's edges that a seed of this time may take, oldest first; and if timed."""
    found = []
    for edge in (edges.edge_index[1] == node).nonzero().view(-1).tolist():
        holders = (edges, "edge_time", edge), (sources, "time", edges.edge_index[0, edge])
        times = [int(of[key][row]) for of, key, row in holders if key in time_attr and key in of]
        if not times:
            found.append((None, edge))
        elif max(times) <= time - strict_time and (
            time_window is None or max(times) >= time - time_window
        ):
            found.append((max(times), edge))
    return [edge for _, edge in sorted(found)], all(when is not None for when, _ in found)


def assert_keeps_time(
    batch, data, times, fanouts, temporal_strategy="uniform", replace=False, **rules
):
    """Every node that was expanded has drawn from exactly what its seed's time allows."""
    typed = isinstance(data, HeteroData)
    for name in data.edge_types if typed else [None]:
        edges, sources, got, got_sources, targets = (
            (data[name], data[name[0]], batch[name], batch[name[0]], batch[name[2]])
            if typed
            else (data, data, batch, batch, batch)
        )
        ends = torch.stack([got_sources.n_id[got.edge_index[0]], targets.n_id[got.edge_index[1]]])
        assert torch.equal(ends, edges.edge_index[:, got.e_id])
        assert torch.equal(got_sources.batch[got.edge_index[0]], targets.batch[got.edge_index[1]])
        hops = [
            hop for hop, count in enumerate(targets.num_sampled_nodes[:-1]) for _ in range(count)
        ]
        assert (got.edge_index[1] < len(hops)).all()
        for local, hop in enumerate(hops):
            time, fanout = int(times[targets.batch[local]]), fanouts[hop]
            allowed, timed = eligible(edges, sources, targets.n_id[local], time, **rules)
            if temporal_strategy == "last" and timed and fanout >= 0:
                allowed = allowed[max(0, len(allowed) - fanout) :]
            drawn = got.e_id[got.edge_index[1] == local].tolist()
            assert set(drawn) <= set(allowed)
            if replace and allowed and fanout >= 0:
                assert len(drawn) == fanout
            else:
                assert (
                    len(drawn)
                    == len(set(drawn))
                    == (len(allowed) if fanout < 0 else min(fanout, len(allowed)))
                )
