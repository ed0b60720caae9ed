"""A model's output for some nodes, at the cost of their neighbourhoods."""

import math
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data

from stoker.nn.rows import StoredRows
from stoker.runtime.progress import Progress, silent
from stoker.training.nodes.models import NodeModel
from stoker.training.nodes.view import View, bounded
from stoker.training.scoring import layerwise
from stoker.training.scoring.layerwise import Outputs

_ALL = (-1,)
_MOST_SEEDS = 1024


@torch.no_grad()
def exactly(
    model: NodeModel,
    view: View,
    nodes: Tensor,
    num_layers: int,
    scratch: Path,
    progress: Progress = silent,
) -> Tensor:
    """The output of the first layers for these sorted, distinct nodes, from all their neighbours.

    Each layer is computed once for each node that the next one reads, in batches of bounded size.
    """
    device, size = next(model.parameters()).device, _rows_at_once(model)

    def runs(targets: Tensor) -> tuple[Tensor, ...]:
        return bounded(targets, view.degrees(targets), size)

    wanted = [nodes]
    for _ in range(num_layers - 1):
        met = [view.sample(seeds, _ALL).n_id for seeds in runs(wanted[0])]
        wanted.insert(0, torch.cat(met).unique())
    inputs = None
    for layer, targets in enumerate(wanted):
        width = model.hidden_channels if layer + 1 < model.num_layers else model.out_channels
        outputs, start = Outputs.empty(len(targets), width, device, scratch), 0
        with progress(f"Layer {layer + 1} of {num_layers}", len(targets)) as advance:
            for seeds in runs(targets):
                batch = _on(device, view.batch(seeds, _ALL, inputs=inputs is None))
                if inputs is None:
                    x = model.features(batch)
                else:
                    places = torch.searchsorted(wanted[layer - 1], batch.n_id.cpu())
                    x = StoredRows(inputs, places.to(device), torch.float32)
                outputs.put(start, model.one_layer(layer, x, batch))
                start += len(seeds)
                advance(len(seeds))
        inputs = outputs
    return outputs.rows.cpu()


@torch.no_grad()
def sampled(
    model: NodeModel,
    view: View,
    nodes: Tensor,
    fanout: tuple[int, ...],
    progress: Progress = silent,
) -> Iterator[Tensor]:
    """The model's output for these distinct nodes, some rows at a time."""
    device = next(model.parameters()).device
    per_seed = math.prod(1 + (count if count > 0 else _MOST_SEEDS) for count in fanout)
    with progress("Predicting", len(nodes)) as advance:
        for seeds in nodes.split(min(_MOST_SEEDS, 1 + 4 * _rows_at_once(model) // per_seed)):
            yield model(_on(device, view.batch(seeds, fanout))).cpu()
            advance(len(seeds))


def _rows_at_once(model: NodeModel) -> int:
    widest = max(model.in_channels, model.hidden_channels, model.out_channels)
    return max(1, layerwise.BATCH_VALUES // widest)


def _on(device: torch.device, batch: Data) -> Data:
    return batch if device.type == "cpu" else batch.to(str(device))
