"""A model's output for some nodes, at the cost of their neighbourhoods."""

import math
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data

from stoker.nn.rows import Rows, StoredRows
from stoker.runtime.progress import Progress, silent
from stoker.training.data.owners import Owners, in_step, in_turns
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
    A rank computes, keeps and returns the rows of its own nodes.
    """
    device, size, owners = next(model.parameters()).device, _rows_at_once(model), view.owners

    def runs(targets: Tensor) -> Iterator[Tensor]:
        return in_step(owners.ranks, bounded(targets, view.degrees(targets), size))

    def read_by(targets: Tensor) -> Tensor:
        met = torch.cat([view.sample(seeds, _ALL).n_id for seeds in runs(targets)])
        distinct: Tensor = owners.send(met.unique())[0].unique()
        return distinct

    wanted = [owners.own(nodes)]
    for _ in range(num_layers - 1):
        wanted.insert(0, wanted[0] if view.is_all(nodes) else read_by(wanted[0]))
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
                    x = _rows_of(batch.n_id, inputs, wanted[layer - 1], owners)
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
) -> Tensor:
    """The same from samples. Ranks take turns at the batches that one alone would have made."""
    device, owners, found = next(model.parameters()).device, view.owners, []
    per_seed = math.prod(1 + (count if count > 0 else _MOST_SEEDS) for count in fanout)
    batches = nodes.split(min(_MOST_SEEDS, 1 + 4 * _rows_at_once(model) // per_seed))
    with progress("Predicting", len(nodes) // owners.ranks.size) as advance:
        for seeds in in_turns(owners.ranks, batches):
            found.append(owners.send(seeds, model(_on(device, view.batch(seeds, fanout))).cpu())[1])
            advance(len(seeds))
    return torch.cat(found)


def _rows_of(nodes: Tensor, outputs: Outputs, own: Tensor, owners: Owners) -> Rows:
    """A layer's output, which each rank has for its `own` nodes. One alone copies nothing yet."""
    if owners.ranks.size == 1:
        places = torch.searchsorted(own, nodes.cpu())
        return StoredRows(outputs, places.to(nodes.device), torch.float32)
    (rows,) = owners.ask(
        nodes.cpu(), lambda ids: [outputs.gather_trusted(torch.searchsorted(own, ids)).cpu()]
    )
    return rows.to(nodes.device)


def _rows_at_once(model: NodeModel) -> int:
    widest = max(model.in_channels, model.hidden_channels, model.out_channels)
    return max(1, layerwise.BATCH_VALUES // widest)


def _on(device: torch.device, batch: Data) -> Data:
    return batch if device.type == "cpu" else batch.to(str(device))
