"""One layer's edges, in the form that the kernels read."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from stoker.nn.ops import native, plain, self_loops
from stoker.nn.ops.sort import find_offsets, sort_edges
from stoker.nn.rows import Rows
from stoker.runtime.errors import InputError
from stoker.sampling.layout import Extent, layout_of


class Known(NamedTuple):
    """Each target's aggregate of all its neighbours, and a mask of those that are to take it."""

    rows: Rows
    taken: Tensor


@dataclass
class Block:
    """Edges sorted by target: those into target i are `offsets[i]` to `offsets[i + 1]`.

    Any edges after the last offset are padding, with a target of `num_targets` or more.
    """

    offsets: Tensor
    sources: Tensor
    targets: Tensor
    order: Tensor | None  # where each edge stood in edge_index, unless none has moved
    weights: Tensor | None = None  # float32, [edges, heads]
    looped: bool = False  # whether one self loop per target was added
    known: Known | None = None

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
        sources, targets = _ends_of(edge_index)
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
    def of_grouped(cls, edge_index: Tensor, num_sources: int, num_targets: int) -> "Block":
        """The same for edges that may be in order already, as a sampled relation's are."""
        block = cls._unmoved(*_ends_of(edge_index), num_sources, num_targets)
        if block is None or block.sources.size(0) < edge_index.size(1):
            return cls.of(edge_index, num_sources, num_targets)
        return block

    @classmethod
    def of_first(
        cls, edge_index: Tensor, num_sources: int, num_targets: int, *, padded: bool
    ) -> "Block":
        """Likewise, but only the edges into the first nodes. If `padded`, also only from them."""
        sources, targets = _ends_of(edge_index)
        if (block := cls._unmoved(sources, targets, num_sources, num_targets)) is not None:
            return block
        keep = targets < num_targets
        if padded:
            keep &= sources < num_sources
        return cls(*sort_edges(sources, targets, keep, num_sources, num_targets))

    @classmethod
    def _unmoved(
        cls, sources: Tensor, targets: Tensor, num_sources: int, num_targets: int
    ) -> "Block | None":
        """The edges into the first nodes, if they can be seen to come first and in order."""
        if not targets.is_cpu or torch.compiler.is_compiling() or torch._C._is_tracing():
            return None
        offsets = find_offsets(sources, targets, num_sources, num_targets)
        count = int(offsets[-1])
        return None if count < 0 else cls(offsets, sources[:count], targets[:count], None)

    @classmethod
    def of_batch(cls, batch: Data, extent: Extent, *, looped: bool) -> "Block":
        """A batch's first edges, all of which lead into its first nodes."""
        layout, (targets, edges) = layout_of(batch), extent
        offsets, edge_index = layout.offsets, batch["edge_index"][:, :edges]
        ids = layout.ids_on(edge_index.device) if looped else None
        if offsets is None or (looped and ids is None):
            loops = targets if looped else None
            return cls.of(edge_index, batch.num_nodes or 0, targets, loops=loops, n_id=ids)
        if (unexpanded := targets + 1 - offsets.size(0)) > 0:
            offsets = torch.cat([offsets, offsets[-1:].expand(unexpanded)])
        offsets = offsets[: targets + 1]
        if ids is None:
            return cls(offsets, edge_index[0], edge_index[1], None)
        operations = self_loops if native.has_kernels(ids.device) else plain
        offsets, sources, ends, order = operations.replace_self_loops(offsets, edge_index, ids)
        return cls(offsets, sources, ends, order, looped=True)

    @property
    def num_targets(self) -> int:
        return self.offsets.size(0) - 1

    def arranged(self, values: Tensor) -> Tensor:
        """A value for each edge of `edge_index`, and then each added loop, in this order."""
        return values if self.order is None else values.index_select(0, self.order)

    def restored(self, values: Tensor) -> Tensor:
        """The inverse of `arranged`."""
        if self.order is None:
            return values
        return torch.empty_like(values).index_copy(0, self.order, values)

    def weighted(self, weights: Tensor) -> "Block":
        edges = self.offsets, self.sources, self.targets, self.order
        return Block(*edges, weights, self.looped, self.known)

    def first(self, extent: Extent) -> "Block":
        """The part of a batch's block that a later layer needs."""
        end = extent.num_edges + (extent.num_targets if self.looped else 0)
        return Block(
            self.offsets[: extent.num_targets + 1],
            self.sources[:end],
            self.targets[:end],
            None if self.order is None else self.order[:end],
            None if self.weights is None else self.weights[:end],
            self.looped,
        )


def _ends_of(edge_index: Tensor) -> tuple[Tensor, Tensor]:
    if edge_index.dim() != 2 or edge_index.size(0) != 2 or edge_index.is_floating_point():
        raise InputError(
            f"edge_index holds {edge_index.dtype} in shape {list(edge_index.shape)}, "
            "but must hold integers in shape [2, edges]"
        )
    sources, targets = edge_index.long().unbind()
    return sources, targets
