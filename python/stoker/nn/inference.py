"""PyG's `inference`, a layer at a time, with the result that the whole graph gives."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor
from torch_geometric.data import Data
from tqdm import tqdm  # type: ignore[import-untyped]

from stoker.nn.rows import Rows
from stoker.runtime.errors import InputError
from stoker.sampling.layout import WithDegrees, layout_of

_READ_BY_LAYERS = {
    *("edge_index", "adj_t", "edge_weight", "edge_attr"),
    *("n_id", "batch_size", "num_sampled_nodes", "num_sampled_edges"),
}
_ROWS_AT_ONCE = 1 << 16


class Layered(Protocol):
    """A model that can be run a layer at a time. `SampledGNN` says what each part means."""

    training: bool
    num_layers: int

    @property
    def supports_edge_weight(self) -> bool: ...
    def features(self, batch: Data, device: torch.device | str) -> Rows: ...
    def one_layer(self, index: int, x: Rows, batch: Data, *, activated: bool) -> Tensor: ...
    def is_row_wise(self, index: int) -> bool: ...
    def activate(self, index: int, x: Tensor) -> Tensor: ...
    def head(self, outputs: list[Tensor]) -> Tensor: ...


def layer_by_layer(
    model: Layered,
    loader: Any,
    device: torch.device | str,
    home: torch.device | str,
    *,
    progress_bar: bool,
    cache: bool,
) -> Tensor:
    """Computes on `device`, and keeps each layer's output for all nodes at `home`."""
    if model.training:
        raise InputError("the model is in training mode, but inference needs model.eval()")
    if (hops := loader.node_sampler.num_neighbors.num_hops) != 1:
        raise InputError(f"the loader samples {hops} hops, but inference needs one, such as [-1]")
    cached: list[Data] = []
    outputs: list[Tensor] = []
    batches = WithDegrees(loader) if model.supports_edge_weight else loader
    with tqdm(None, "Inference", model.num_layers * len(loader), disable=not progress_bar) as bar:

        def inputs() -> Iterator[tuple[Rows, Data]]:
            for batch in cached if outputs and cache else batches:
                edges = batch if outputs and cache else _edges_of(batch).to(device)
                if outputs:
                    yield outputs[-1][_positions(batch, home)].to(device), edges
                else:
                    yield model.features(batch, device), edges
                    cached.extend([edges] if cache else [])
                bar.update()

        for index in range(model.num_layers):
            output = _layer(model, index, inputs(), loader.data.num_nodes, home)
            if not model.is_row_wise(index):
                output = model.activate(index, output.to(device)).to(home)
            outputs = [*outputs, output] if hasattr(model, "jk") else [output]
    if not hasattr(model, "lin"):
        return outputs[-1]
    pieces = zip(*(output.split(_ROWS_AT_ONCE) for output in outputs), strict=True)
    return torch.cat([model.head([rows.to(device) for rows in piece]).to(home) for piece in pieces])


def _layer(
    model: Layered,
    index: int,
    inputs: Iterable[tuple[Rows, Data]],
    num_nodes: int,
    home: torch.device | str,
) -> Tensor:
    """A norm that looks across rows is left to the caller, who has them all."""
    output, missing = None, torch.ones(num_nodes, dtype=torch.bool, device=home)
    for x, batch in inputs:
        rows = model.one_layer(index, x, batch, activated=model.is_row_wise(index))
        if output is None:
            output = rows.new_empty(num_nodes, rows.size(1), device=home)
        seeds = _positions(batch, home)[: batch.batch_size]
        output[seeds], missing[seeds] = rows.to(home), False
    if output is None or missing.any():
        raise InputError(
            f"the loader leaves out {int(missing.sum()):,} of the graph's {num_nodes:,} nodes, but "
            "inference needs all; make it without input_nodes, drop_last and distributed"
        )
    return output


def _positions(batch: Data, device: torch.device | str) -> Tensor:
    ids = layout_of(batch).ids_on(device)
    assert ids is not None
    return ids


def _edges_of(batch: Data) -> Data:
    edges = copy.copy(batch)
    for key in set(batch.keys()) - _READ_BY_LAYERS:
        del edges[key]
    edges.num_nodes = len(batch.n_id)
    return edges
