"""A model that gives each node a vector, whose dot product with another's scores their edge."""

from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, Module, ModuleList, Parameter
from torch_geometric.data import HeteroData

from stoker import nn
from stoker.graph import EdgeType, Graph
from stoker.graph.sets import widened
from stoker.nn.embedding import Embedding
from stoker.runtime.gpu import gpu_of
from stoker.training.link.task import num_features
from stoker.training.settings import Settings

Vectors = dict[str, Tensor]

# Small, so that a node that is seldom seen is described by its neighbours and not by noise.
_EMBEDDING_STD = 0.1


class _Projection(Module):
    """Features, made independent of their scale, and the degree, which means cannot reveal."""

    log_degrees: Tensor

    def __init__(self, graph: Graph, name: str, width: int) -> None:
        super().__init__()
        nodes = graph.node_sets[name]
        degrees = torch.zeros(nodes.num_nodes)
        for (_, _, target), edges in graph.edge_sets.items():
            degrees += edges.offsets.diff() if target == name else 0
        self.register_buffer(
            "log_degrees", degrees.log1p() - degrees.log1p().mean(), persistent=False
        )
        self.features = Linear(num_features(nodes), width)
        self.degree = Parameter(_EMBEDDING_STD * torch.randn(width))

    def forward(self, ids: Tensor, x: Tensor) -> Tensor:
        return F.normalize(self.features(x.float())) + self.log_degrees[ids, None] * self.degree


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
            _Projection(graph, name, width)
            if num_features(nodes)
            else Embedding(nodes.num_nodes, width, location, device=device, std=_EMBEDDING_STD)
            for name, nodes in graph.node_sets.items()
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
        features = {name: store.x for name, store in stores.items() if "x" in store}
        x = self._first(batch.n_id_dict, features)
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
        ids = {name: torch.arange(count, device=self._device) for name, count in counts.items()}
        features = {
            name: widened(nodes.attributes["x"]).to(self._device)
            for name, nodes in graph.node_sets.items()
            if num_features(nodes)
        }
        edges = {
            name: edge_set.edge_index(counts[name[0]]).to(self._device)
            for name, edge_set in graph.edge_sets.items()
        }
        x = self._first(ids, features)
        for index in range(len(self.layers)):
            x = self._layer(index, x, edges, counts)
        return x

    def _first(self, ids: dict[str, Tensor], features: dict[str, Tensor]) -> Vectors:
        return {
            name: module(ids[name], features[name]) if name in features else module(ids[name])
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
