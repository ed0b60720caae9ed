"""PyG's stacks of layers, which on a batch compute only the rows that the seeds depend on."""

from typing import Any, cast

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.models import basic_gnn
from torch_geometric.typing import Adj, OptTensor

from stoker.errors import InputError
from stoker.nn.block import Block
from stoker.nn.conv import FusedConv
from stoker.nn.functional import Activation
from stoker.nn.gat import GATConv
from stoker.nn.gcn import GCNConv
from stoker.nn.hops import Extent, extents, graph_ids
from stoker.nn.rows import Rows, StoredRows, gathered
from stoker.nn.sage import SAGEConv


class SampledGNN(basic_gnn.BasicGNN):
    """Adds `model(batch)`, which returns one row per seed, to PyG's `model(x, edge_index)`."""

    def forward(
        self,
        x: Tensor | Data,
        edge_index: Adj | None = None,
        edge_weight: OptTensor = None,
        edge_attr: OptTensor = None,
        batch: OptTensor = None,
        batch_size: int | None = None,
        num_sampled_nodes_per_hop: list[int] | None = None,
        num_sampled_edges_per_hop: list[int] | None = None,
    ) -> Tensor:
        if isinstance(x, Data):
            if edge_index is not None or edge_weight is not None or edge_attr is not None:
                raise InputError("pass either a batch alone, or x with edge_index and its values")
            return self._on_batch(x)
        out: Tensor = super().forward(
            x,
            edge_index,
            edge_weight,
            edge_attr,
            batch,
            batch_size,
            num_sampled_nodes_per_hop,
            num_sampled_edges_per_hop,
        )
        return out

    def one_layer(self, index: int, x: Rows, batch: Data) -> Tensor:
        """One layer's output for the seeds of a one-hop batch, whose nodes have the inputs x."""
        block = self._conv(index).block_of(batch, Extent(batch.batch_size, batch.num_edges))
        return self._layer(index, x, block)

    def _conv(self, index: int) -> FusedConv:
        return cast(FusedConv, self.convs[index])

    def _layer(self, index: int, x: Rows, block: Block) -> Tensor:
        """A layer with the normalisation, activation and dropout that follow it."""
        norm = self.norms[index]
        activated = index < self.num_layers - 1 or self.jk_mode is not None
        fused = activated and type(self.act) is torch.nn.ReLU and type(norm) is torch.nn.Identity
        then = Activation(self.dropout.p if self.dropout.training else 0.0) if fused else None
        out = self._conv(index).convolve(x, block, then)
        if activated and not fused:
            steps = (self.act, norm) if self.act_first else (norm, self.act)
            for step in (*steps, self.dropout):
                out = out if step is None else step(out)
        return out

    def _on_batch(self, batch: Data) -> Tensor:
        x = self._features(batch)
        seeds = batch.get("batch_size", x.shape[0])
        if not self._fuses(x, batch):
            return self._unfused(gathered(x), batch)[:seeds]
        layers = extents(batch, self.num_layers)
        # Every layer's edges are the start of the first one's, so one sort serves them all.
        block = self._conv(0).block_of(batch, layers[0])
        outputs = []
        for index, extent in enumerate(layers):
            x = self._layer(index, x, block.first(extent))
            if hasattr(self, "jk"):
                outputs.append(x[:seeds])
        out: Tensor = self.jk(outputs) if hasattr(self, "jk") else gathered(x)[:seeds]
        return self.lin(out) if hasattr(self, "lin") else out

    def _features(self, batch: Data) -> Rows:
        weight = next(self.parameters())
        if batch.x is not None:
            x: Tensor = batch.x.to(weight.dtype)
            return x
        if not hasattr(batch, "x_table") or (ids := graph_ids(batch, weight.device)) is None:
            raise InputError("the batch has no features: give the graph a node attribute named x")
        return StoredRows(batch.x_table, ids, weight.dtype)

    def _fuses(self, x: Rows, batch: Data) -> bool:
        return all(
            isinstance(conv, FusedConv)
            and conv.covers(x, batch.edge_index)
            and getattr(conv, "edge_dim", None) is None
            for conv in self.convs
        )

    def _unfused(self, x: Tensor, batch: Data) -> Tensor:
        edges = batch.adj_t if batch.edge_index is None else batch.edge_index
        wanted = getattr(self.convs[0], "edge_dim", None) is not None
        return self.forward(x, edges, edge_attr=batch.edge_attr if wanted else None)


class GraphSAGE(SampledGNN, basic_gnn.GraphSAGE):
    """PyG's `GraphSAGE`, which can also be called on a batch."""

    def init_conv(
        self, in_channels: int | tuple[int, int], out_channels: int, **kwargs: Any
    ) -> MessagePassing:
        return SAGEConv(in_channels, out_channels, **kwargs)  # type: ignore[abstract]


class GCN(SampledGNN, basic_gnn.GCN):
    """PyG's `GCN`. Called on a batch, it normalises by the degrees in the whole graph."""

    def init_conv(self, in_channels: Any, out_channels: int, **kwargs: Any) -> MessagePassing:
        return GCNConv(in_channels, out_channels, **kwargs)  # type: ignore[abstract]

    def _unfused(self, x: Tensor, batch: Data) -> Tensor:
        raise NotImplementedError(
            "GCN on a batch supports only sums along edge_index, in float32 or less; call "
            "model(batch.x, batch.edge_index) to normalise by the sample's degrees instead"
        )


class GAT(SampledGNN, basic_gnn.GAT):
    """PyG's `GAT`, which can also be called on a batch."""

    def init_conv(
        self, in_channels: int | tuple[int, int], out_channels: int, **kwargs: Any
    ) -> MessagePassing:
        # PyG decides how the width is split among heads; its layer is built only to be read.
        with torch.random.fork_rng(devices=[]):
            theirs: Any = super().init_conv(in_channels, out_channels, **kwargs)
        if kwargs.pop("v2", False):
            return super().init_conv(in_channels, out_channels, v2=True, **kwargs)
        kwargs |= {"heads": theirs.heads, "concat": theirs.concat, "dropout": theirs.dropout}
        return GATConv(in_channels, theirs.out_channels, **kwargs)  # type: ignore[abstract]
