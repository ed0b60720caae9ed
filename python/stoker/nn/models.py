"""PyG's stacks of layers, which on a batch compute only the rows that the seeds depend on."""

# `to_hetero` traces the annotations of `forward`, and torch 2.4 fails on those with `|`.
# ruff: noqa: UP007, UP045

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, Optional, Union, cast

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.models import MLP, JumpingKnowledge, basic_gnn
from torch_geometric.typing import Adj, OptTensor

from stoker.nn import last_hop
from stoker.nn.block import Block
from stoker.nn.conv import BlockConv
from stoker.nn.functional import Activation
from stoker.nn.gat import GATConv
from stoker.nn.gatv2 import GATv2Conv
from stoker.nn.gcn import GCNConv, normalising_within
from stoker.nn.gin import GINConv
from stoker.nn.inference import layer_by_layer
from stoker.nn.rows import Rows, StoredRows, gathered
from stoker.nn.sage import SAGEConv
from stoker.nn.stock import is_observed, is_row_wise
from stoker.runtime.errors import InputError
from stoker.sampling.layout import Extent, layout_of

_HEAD = {"jk": JumpingKnowledge, "lin": torch.nn.Linear}


class SampledGNN(basic_gnn.BasicGNN):
    """Adds `model(batch)`, which returns one row per seed, to PyG's `model(x, edge_index)`."""

    def forward(
        self,
        x: Union[Tensor, Data],
        edge_index: Optional[Adj] = None,
        edge_weight: OptTensor = None,
        edge_attr: OptTensor = None,
        batch: OptTensor = None,
        batch_size: Optional[int] = None,
        num_sampled_nodes_per_hop: Optional[list[int]] = None,
        num_sampled_edges_per_hop: Optional[list[int]] = None,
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

    @torch.no_grad()
    def inference(
        self,
        loader: NeighborLoader,
        device: str | torch.device | None = None,
        embedding_device: str | torch.device = "cpu",
        progress_bar: bool = False,
        cache: bool = False,
    ) -> Tensor:
        """Every node's output, from one-hop batches. At fanout -1 it is the whole graph's."""
        if getattr(loader, "last_hop", None) is not None:
            raise last_hop.refusal("inference needs every layer's neighbours")
        if type(self).inference_per_layer is not basic_gnn.BasicGNN.inference_per_layer:
            out: Tensor = super().inference(loader, device, embedding_device, progress_bar, cache)
            return out
        device = _first_parameter(self).device if device is None else device
        return layer_by_layer(
            self, loader, device, embedding_device, progress_bar=progress_bar, cache=cache
        )

    def features(self, batch: Data, device: str | torch.device | None = None) -> Rows:
        """A batch's x in the model's type, still in its table if the loader left it there."""
        weight = _first_parameter(self)
        x: Tensor | None = batch.x
        if x is not None:
            return x.to(device=device, dtype=weight.dtype)
        table, ids = batch._store.get("x_table"), layout_of(batch).ids_on(weight.device)
        if table is None or ids is None:
            raise InputError("the batch has no features: give the graph a node attribute named x")
        return StoredRows(table, ids, weight.dtype)

    def one_layer(self, index: int, x: Rows, batch: Data, *, activated: bool = True) -> Tensor:
        """One layer's output for the seeds of a one-hop batch, whose nodes have the inputs x."""
        conv, seeds = cast(BlockConv, self.convs[index]), batch.batch_size
        if _may_convolve(conv, x, batch.edge_index) and self._is_unobserved():
            block = conv.block_of(batch, _extents(batch, x, 1)[0])
            then = self._fused_activations()[index] if activated else None
            out = conv.convolve(x, block, then)
            return (self.activate(index, out) if activated and then is None else out)[:seeds]
        edges, values = self._edges(batch)
        with self._within(batch, [conv]):
            out = conv(gathered(x), edges, **values)[:seeds]
        return self.activate(index, out) if activated else out

    def activate(self, index: int, x: Tensor) -> Tensor:
        """The normalisation, activation and dropout that follow a layer."""
        if index >= self._num_activated():
            return x
        if self.act is not None and self.act_first:
            x = self.act(x)
        norm = self.norms[index]
        x = norm(x, None, None) if self.supports_norm_batch else norm(x)
        if self.act is not None and not self.act_first:
            x = self.act(x)
        out: Tensor = self.dropout(x)
        return out

    def is_row_wise(self, index: int) -> bool:
        """Whether `activate` may be given only some of the rows."""
        steps = self.norms[index], self.act, self.dropout
        return index >= self._num_activated() or all(is_row_wise(step) for step in steps)

    def head(self, outputs: list[Tensor]) -> Tensor:
        """The result, from the output of each layer, or of the last if there is no `jk`."""
        out: Tensor = self.jk(outputs) if hasattr(self, "jk") else outputs[-1]
        return self.lin(out) if hasattr(self, "lin") else out

    def _num_activated(self) -> int:
        return self.num_layers - 1 if self.jk_mode is None else self.num_layers

    def _fused_activations(self) -> list[Activation | None]:
        """For each layer, what it can apply itself in place of `activate`."""
        fused: list[Activation | None] = [None] * self.num_layers
        dropout = self.dropout
        if type(self.act) is torch.nn.ReLU and type(dropout) is torch.nn.Dropout:
            then = Activation(dropout.p if dropout.training else 0.0)
            for index, norm in zip(range(self._num_activated()), self.norms, strict=False):
                fused[index] = then if type(norm) is torch.nn.Identity else None
        return fused

    def _on_batch(self, batch: Data) -> Tensor:
        x, seeds, blocks = self._read(batch)
        if blocks is None:
            return self._unfused(gathered(x), batch)[:seeds]
        outputs = []
        convs: Any = self.convs
        layers = zip(convs, blocks, self._fused_activations(), strict=True)
        for index, (conv, block, then) in enumerate(layers):
            out = conv.convolve(x, block, then)
            x = out = self.activate(index, out) if then is None else out
            if self.jk_mode is not None or index == self.num_layers - 1:
                # Even a slice of all the rows has a gradient that is zeroed and copied.
                outputs.append(out if out.size(0) == seeds else out[:seeds])
        return self.head(outputs)

    # Tracing the attributes of a `Data` breaks the graph, and in torch 2.4 crashes or misreads.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _read(self, batch: Data) -> tuple[Rows, int, list[Block] | None]:
        """The features, the number of seeds and, if the kernels can serve, each layer's edges."""
        x = self.features(batch)
        convs: list[Any] = list(self.convs)
        seeds = batch._store.get("batch_size", x.shape[0])
        fuses, whole = self._fuses(convs, x, batch.edge_index), self._num_whole_layers()
        if (shortened := last_hop.aggr_of(batch)) and (whole or not fuses):
            raise last_hop.refusal("a hook, a norm or a custom part would see the missing nodes")
        if not fuses:
            return x, seeds, None
        first, *later = _extents(batch, x, self.num_layers, whole)
        # Every layer's edges are the start of the first one's, so one block serves them all.
        block = convs[0].block_of(batch, first)
        blocks = [block, *map(block.first, later)]
        if shortened:
            block.known = last_hop.known_rows(batch, x, convs[0], self.num_layers)
        # A batch of links has no `batch_size` that counts its seeds.
        return x, min(seeds, (first, *later)[-1].num_targets), blocks

    def _unfused(self, x: Tensor, batch: Data) -> Tensor:
        edges, values = self._edges(batch)
        with self._within(batch, list(self.convs)):
            out: Tensor = super().forward(x, edges, **values)
        return out

    def _num_whole_layers(self) -> int:
        """A step that looks across rows needs all of them, from every layer up to it."""
        activated = self._num_activated()
        if not (is_row_wise(self.act) and is_row_wise(self.dropout)):
            return activated
        whole = 0
        for count, norm in zip(range(1, activated + 1), self.norms, strict=False):
            whole = whole if is_row_wise(norm) else count
        return whole

    def _fuses(self, convs: list[Any], x: Rows, edges: object) -> bool:
        rules = set()
        for conv in convs:
            if not _may_convolve(conv, x, edges):
                return False
            rules.add(conv.block_rule())
        return len(rules) == 1 and self._is_unobserved()

    def _is_unobserved(self) -> bool:
        """Whether nothing around the layers could tell that rows or calls were skipped."""
        for name, part in self._modules.items():
            replaced = name in _HEAD and type(part) is not _HEAD[name]
            if replaced or (part is not None and is_observed(part)):
                return False
        return not any(map(is_observed, self.norms))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _edges(self, batch: Data) -> tuple[Adj, dict[str, OptTensor]]:
        """What PyG's `forward` passes to each layer."""
        edges = batch.adj_t if batch.edge_index is None else batch.edge_index
        if self.supports_edge_weight:
            return edges, {"edge_weight": batch.edge_weight}
        wanted = any(getattr(conv, "edge_dim", None) is not None for conv in self.convs)
        return edges, {"edge_attr": batch.edge_attr} if wanted else {}

    def _within(self, batch: Data, convs: list[Any]) -> AbstractContextManager[object]:
        """Held while these layers are called on a batch."""
        return nullcontext()


def _first_parameter(model: torch.nn.Module) -> Tensor:
    """`next(model.parameters())`, without the forty calls that it makes."""
    waiting: list[Any] = [model]
    while waiting:
        if (module := waiting.pop()) is None:
            continue
        for parameter in module._parameters.values():
            if isinstance(parameter, Tensor):
                return parameter
        waiting += reversed(module._modules.values())
    raise InputError(
        "the model has no parameters, and so no device or dtype for a batch's features"
    )


def _extents(batch: Data, x: Rows, num_layers: int, num_whole: int = 0) -> list[Extent]:
    layout, rows = layout_of(batch), x.shape[0]
    if layout.offsets is not None and rows < layout.nodes[-1]:
        raise InputError(f"x has {rows} rows, but the batch has {layout.nodes[-1]} nodes")
    return layout.extents(Extent(rows, batch["edge_index"].size(1)), num_layers, num_whole)


def _may_convolve(conv: object, x: Rows, edges: object) -> bool:
    return (
        isinstance(conv, BlockConv)
        and conv.may_skip_call()
        and conv.covers(x, edges)
        and conv.__dict__.get("edge_dim") is None
    )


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

    @contextmanager
    def _within(self, batch: Data, convs: list[Any]) -> Iterator[None]:
        with ExitStack() as stack:
            for conv in convs:
                if isinstance(conv, basic_gnn.GCNConv):
                    stack.enter_context(normalising_within(conv, batch))
            yield


class GAT(SampledGNN, basic_gnn.GAT):
    """PyG's `GAT`, which can also be called on a batch."""

    def init_conv(
        self, in_channels: int | tuple[int, int], out_channels: int, **kwargs: Any
    ) -> MessagePassing:
        # PyG decides how the width is split among heads; its layer is built only to be read.
        with torch.random.fork_rng(devices=[]):
            theirs: Any = super().init_conv(in_channels, out_channels, **kwargs)
        kind: Any = GATv2Conv if kwargs.pop("v2", False) else GATConv
        kwargs |= {"heads": theirs.heads, "concat": theirs.concat, "dropout": theirs.dropout}
        conv: MessagePassing = kind(in_channels, theirs.out_channels, **kwargs)
        return conv


class GIN(SampledGNN, basic_gnn.GIN):
    """PyG's `GIN`, which can also be called on a batch."""

    def init_conv(self, in_channels: Any, out_channels: int, **kwargs: Any) -> MessagePassing:
        steps = {name: getattr(self, name) for name in ("act", "act_first", "norm", "norm_kwargs")}
        network = MLP([in_channels, out_channels, out_channels], **steps)
        return GINConv(network, **kwargs)  # type: ignore[abstract]
