"""One layer's edges, in the form that the kernels read."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data

from stoker.nn.ops.sort import sort_edges
from stoker.runtime.errors import InputError
from stoker.sampling.layout import Extent, layout_of


@dataclass
class Block:
    """Edges sorted by target: those into target i are `offsets[i]` to `offsets[i + 1]`.

    Any edges after the last offset are padding, with a target of `num_targets` or more.
    """

    offsets: Tensor
    sources: Tensor
    targets: Tensor
    order: Tensor  # where each edge stood in edge_index
    weights: Tensor | None = None  # float32, [edges, heads]
    looped: bool = False  # whether one self loop per target was added

    @classmethod
    def of(
        cls,
        edge_index: Tensor,
        num_sources: int,
        num_targets: int,
        *,
        loops: int | None = None,
        n_id: Tensor | None = None,
    ) -> "Block":
        """Sort edges. `loops` replaces their self loops by one for each of the first nodes.

        `n_id` reveals the self loops of a repeated seed, which join two positions of one node.
        """
        if edge_index.dim() != 2 or edge_index.size(0) != 2 or edge_index.is_floating_point():
            raise InputError(
                f"edge_index holds {edge_index.dtype} in shape {list(edge_index.shape)}, "
                "but must hold integers in shape [2, edges]"
            )
        sources, targets = edge_index.long().unbind()
        keep = None
        if loops is not None:
            if n_id is None:
                keep = sources != targets
            else:
                keep = n_id.index_select(0, sources) != n_id.index_select(0, targets)
            keep = torch.cat([keep, keep.new_ones(loops)])
            nodes = torch.arange(loops, device=edge_index.device)
            sources, targets = torch.cat([sources, nodes]), torch.cat([targets, nodes])
        offsets, sources, targets, order = sort_edges(
            sources, targets, keep, num_sources, num_targets
        )
        return cls(offsets, sources, targets, order, looped=loops is not None)

    @classmethod
    def of_batch(cls, batch: Data, extent: Extent, *, looped: bool) -> "Block":
        """A batch's first edges, all of which lead into its first nodes."""
        layout, edge_index = layout_of(batch), batch["edge_index"][:, : extent.num_edges]
        loops = extent.num_targets if looped else None
        ids = layout.ids_on(edge_index.device) if looped else None
        return cls.of(edge_index, batch.num_nodes or 0, extent.num_targets, loops=loops, n_id=ids)

    @property
    def num_targets(self) -> int:
        return self.offsets.size(0) - 1

    def weighted(self, weights: Tensor) -> "Block":
        return Block(self.offsets, self.sources, self.targets, self.order, weights, self.looped)

    def first(self, extent: Extent) -> "Block":
        """The part of a batch's block that a later layer needs."""
        end = extent.num_edges + (extent.num_targets if self.looped else 0)
        return Block(
            self.offsets[: extent.num_targets + 1],
            self.sources[:end],
            self.targets[:end],
            self.order[:end],
            None if self.weights is None else self.weights[:end],
            self.looped,
        )
