"""A model that gives each node a vector, whose dot product with another's scores their edge."""

from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, Module, ModuleList
from torch_geometric.data import HeteroData

from stoker import nn
from stoker.embedding import Embedding
from stoker.gpu import gpu_of
from stoker.graph import EdgeType, Graph
from stoker.graph.sets import widened
from stoker.training.link.task import num_features
from stoker.training.settings import Settings

Vectors = dict[str, Tensor]

# Small, so that a node that is seldom seen is described by its neighbours and not by noise.
_EMBEDDING_STD = 0.1


class Encoder(Module):
    """Projects features, and embeds the nodes that have none.

    Each layer has a convolution for each edge type, and adds their outputs to its input.
    """

    def __init__(self, graph: Graph, settings: Settings, device: torch.device) -> None:
        super().__init__()
        self._node_types, self._edge_types = list(graph.node_sets), list(graph.edge_sets)
        self._dropout, self._device, width = settings.dropout, device, settings.hidden
        gpu = gpu_of(device)
        on_gpu = gpu and not gpu.why_no_kernels and settings.location in (None, "device")
        location = "device" if on_gpu else "host"
        self.inputs = ModuleList(
            Linear(num_features(nodes), width)
            if num_features(nodes)
            else Embedding(nodes.num_nodes, width, location, device=device, std=_EMBEDDING_STD)
            for nodes in graph.node_sets.values()
        )
        self.layers = ModuleList(
            ModuleList(_convolution(settings) for _ in self._edge_types) for _ in settings.fanout
        )
        self.to(device)

    @property
    def embeddings(self) -> list[Embedding]:
        return [module for module in self.inputs if isinstance(module, Embedding)]

    def forward(self, batch: HeteroData) -> Vectors:
        """The vectors of a batch's seeds. Each layer computes only the rows that the next reads."""
        stores = {name: batch[name] for name in self._node_types}
        x = self._first({name: store.get("x", store.n_id) for name, store in stores.items()})
        nodes = {name: list(accumulate(store.num_sampled_nodes)) for name, store in stores.items()}
        for index, hop in enumerate(reversed(range(len(self.layers)))):
            edges = {
                name: batch[name].edge_index[:, : sum(batch[name].num_sampled_edges[: hop + 1])]
                for name in self._edge_types
            }
            x = self._layer(index, x, edges, {name: ends[hop] for name, ends in nodes.items()})
        return x

    @torch.no_grad()
    def encode(self, graph: Graph) -> Vectors:
        """The vectors of all nodes, from all their neighbours."""
        self.eval()
        counts = {name: nodes.num_nodes for name, nodes in graph.node_sets.items()}
        given = {
            name: widened(nodes.attributes.get("x", torch.arange(counts[name]))).to(self._device)
            for name, nodes in graph.node_sets.items()
        }
        edges = {
            name: edge_set.edge_index(counts[name[0]]).to(self._device)
            for name, edge_set in graph.edge_sets.items()
        }
        x = self._first(given)
        for index in range(len(self.layers)):
            x = self._layer(index, x, edges, counts)
        return x

    def _first(self, given: dict[str, Tensor]) -> Vectors:
        """From each type's features, or else its ids."""
        return {
            name: module(given[name] if isinstance(module, Embedding) else given[name].float())
            for name, module in zip(self._node_types, self.inputs, strict=True)
        }

    def _layer(
        self, index: int, x: Vectors, edges: dict[EdgeType, Tensor], num_targets: dict[str, int]
    ) -> Vectors:
        out = {name: rows[: num_targets[name]] for name, rows in x.items()}
        if index:
            x = {name: F.dropout(v.relu(), self._dropout, self.training) for name, v in x.items()}
        convolutions: Any = self.layers[index]
        for name, convolve in zip(self._edge_types, convolutions, strict=True):
            source, _, target = name
            pair = x[source], x[target][: num_targets[target]]
            out[target] = out[target] + convolve(pair, edges[name])
        return out


def _convolution(settings: Settings) -> Module:
    width = settings.hidden
    if settings.model == "sage":
        return nn.SAGEConv(width, width)  # type: ignore[abstract]
    sizes = width, width // settings.heads, settings.heads
    return nn.GATConv(*sizes, add_self_loops=False)  # type: ignore[abstract]
