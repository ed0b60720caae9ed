"""Each library's loader at its best: edges presorted, and nothing asked for that is not needed.

A builder takes the graph once and returns a factory. The factory's loaders yield whole batches,
epoch after epoch, as a training script receives them. The function beside each counts a batch's
nodes and edges.
"""

from collections.abc import Callable, Iterable
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor

from benchmarks.workloads import BATCH_SIZE

Loader = tuple[Iterable[Any], Callable[[Any], tuple[int, int]]]
Factory = Callable[[list[int], dict[str, Tensor], int], Loader]
"""Takes the fanouts, the attributes to gather and the number of worker processes."""


def pyg_style(loader_class: Any, edge_index: Tensor, num_nodes: int, train: Tensor) -> Factory:
    from torch_geometric.data import Data

    def make(fanouts: list[int], attributes: dict[str, Tensor], workers: int) -> Loader:
        data = Data(edge_index=edge_index, num_nodes=num_nodes, **attributes)
        options = {"batch_size": BATCH_SIZE, "shuffle": True, "num_workers": workers}
        loader = loader_class(data, fanouts, train, is_sorted=True, **options)
        batches = chain.from_iterable(repeat(loader))
        return batches, lambda batch: (len(batch.n_id), batch.edge_index.shape[1])

    return make


def stoker_loader(edge_index: Tensor, num_nodes: int, train: Tensor) -> Factory:
    from stoker import NeighborLoader

    return pyg_style(NeighborLoader, edge_index, num_nodes, train)


def pyg_loader(edge_index: Tensor, num_nodes: int, train: Tensor) -> Factory:
    from torch_geometric.loader import NeighborLoader

    return pyg_style(NeighborLoader, edge_index, num_nodes, train)


def _offsets(edge_index: Tensor, num_nodes: int) -> Tensor:
    return torch.searchsorted(edge_index[1], torch.arange(num_nodes + 1))


def dgl_loader(edge_index: Tensor, num_nodes: int, train: Tensor) -> Factory:
    import dgl

    csc = _offsets(edge_index, num_nodes), edge_index[0], torch.arange(edge_index.shape[1])
    graph = dgl.graph(("csc", csc), num_nodes=num_nodes).formats("csc")

    def make(fanouts: list[int], attributes: dict[str, Tensor], workers: int) -> Loader:
        sampler = dgl.dataloading.NeighborSampler(fanouts[::-1])
        loader = dgl.dataloading.DataLoader(
            graph, train, sampler, batch_size=BATCH_SIZE, shuffle=True, num_workers=workers
        )

        def batches() -> Iterable[Any]:
            for inputs, seeds, blocks in chain.from_iterable(repeat(loader)):
                ids = {"x": inputs, "y": seeds}
                yield blocks, [rows.index_select(0, ids[key]) for key, rows in attributes.items()]

        return batches(), lambda b: (b[0][0].num_src_nodes(), sum(hop.num_edges() for hop in b[0]))

    return make


def graphbolt_loader(edge_index: Tensor, num_nodes: int, train: Tensor) -> Factory:
    from dgl import graphbolt

    offsets, sources = _offsets(edge_index, num_nodes).int(), edge_index[0].int()
    graph = graphbolt.fused_csc_sampling_graph(offsets, sources)

    def make(fanouts: list[int], attributes: dict[str, Tensor], workers: int) -> Loader:
        seeds = graphbolt.ItemSet(train.int(), names="seeds")
        pipe = graphbolt.ItemSampler(seeds, BATCH_SIZE, shuffle=True)
        pipe = pipe.sample_neighbor(graph, fanouts[::-1])
        if attributes:
            features = {("node", None, "x"): graphbolt.TorchBasedFeature(attributes["x"])}
            pipe = pipe.fetch_feature(graphbolt.BasicFeatureStore(features), ["x"])
        loader = graphbolt.DataLoader(pipe, num_workers=workers)
        return chain.from_iterable(repeat(loader)), lambda batch: (
            len(batch.input_nodes),
            sum(len(hop.sampled_csc.indices) for hop in batch.sampled_subgraphs),
        )

    return make


BUILDERS = {
    "Stoker": stoker_loader,
    "PyG": pyg_loader,
    "DGL": dgl_loader,
    "GraphBolt": graphbolt_loader,
}
