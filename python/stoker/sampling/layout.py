"""The contract between a loader and a model: how a batch's nodes and edges are arranged.

A homogeneous batch carries its `Layout` out of sight, so its keys stay PyG's. The layout follows
the batch through `to`, `cuda`, `cpu`, `pin_memory`, `clone`, `detach` and copies. What it says of
the edges holds only while `edge_index` is the same tensor at the same version; contents are never
compared, since that would wait for the GPU. A pickled batch is plain PyG, and has none.
"""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.storage import GlobalStorage

from stoker.graph.topology import topology_of
from stoker.runtime.errors import InputError
from stoker.runtime.tensors import version_of
from stoker.sampling.degrees import Degrees


class Extent(NamedTuple):
    """A layer computes the batch's first `num_targets` nodes from its first `num_edges` edges."""

    num_targets: int
    num_edges: int


class Layout(NamedTuple):
    """Nodes and edges come hop by hop, and a hop's edges lead into the nodes of the one before.

    A padded batch has the real nodes and edges first, in their usual places. Its `nodes` and
    `edges` are capacities, each at least the real count, so no shape depends on the sample. A layer
    then computes some rows too many, which no real row reads. Padding nodes have finite features
    and ids that are in the graph. Padding edges lie past the last offset, and join the last node,
    which is padding, to itself.
    """

    nodes: tuple[int, ...] = ()
    """Where the seeds end, and then each hop's nodes. Empty if the hops are not known."""
    edges: tuple[int, ...] = ()
    """Where each hop's edges end."""
    offsets: Tensor | None = None
    """If edges are known to be sorted by target, those into node i are from `offsets[i]` up to
    `offsets[i + 1]`. It may stop after the last node that was expanded."""
    node_ids: Tensor | None = None
    """Each node's position in the graph: `n_id`, unless the graph has an attribute so named."""
    degrees: Degrees | None = None
    """Of the whole graph."""
    x_is_graphs: bool = False
    """Whether `x` is known to be as the graph has it. Only a batch with a last hop keeps track."""

    def extents(self, whole: Extent, num_layers: int, num_whole: int = 0) -> list[Extent]:
        """For each layer, the rows that the next one reads: the last computes only the seeds.

        The first `num_whole` layers, and those for which there is no hop, take the `whole` batch.
        """
        if not self.edges or (self.nodes[-1], self.edges[-1]) != whole:
            return [whole] * num_layers
        within = [*map(Extent, self.nodes, self.edges)][: num_layers - num_whole]
        return [whole] * (num_layers - len(within)) + within[::-1]

    def ids_on(self, device: torch.device | str) -> Tensor | None:
        return None if self.node_ids is None else self.node_ids.to(device)

    def attach(self, batch: Data) -> None:
        """Declares that this describes the batch as it is now."""
        store = batch._store
        object.__setattr__(store, "__class__", _Storage)
        store.__dict__["_claim"] = _Claim.of(self, store._mapping)


def layout_of(batch: Data) -> Layout:
    """What is known of any batch. For one of PyG's, that is what its attributes say."""
    store = batch._store
    claim: _Claim | None = store.__dict__.get("_claim")
    if claim is not None:
        return claim.on(store._mapping)
    nodes, edges = store.get("num_sampled_nodes") or [], store.get("num_sampled_edges") or []
    hops = (ends(nodes), ends(edges)) if len(nodes) == len(edges) + 1 else ((), ())
    return Layout(*hops, node_ids=store.__dict__.get("_node_ids", store.get("n_id")))


def ends(counts: list[int]) -> tuple[int, ...]:
    return tuple(accumulate(counts))


def whole_graph_degrees(batch: Data) -> tuple[Tensor, Tensor]:
    """For each node of a batch, its edges from other nodes and its self loops, as float32."""
    degrees, ids, device = _origin(batch)
    others, loops = degrees.counts(ids).to(device)
    return others, loops


def whole_graph_weights(batch: Data) -> tuple[Tensor, Tensor, Tensor]:
    """The summed `edge_weight` of the same two kinds of edge, and that of the last self loop."""
    degrees, ids, device = _origin(batch)
    others, loops, last_loop = degrees.sums(ids).to(device)
    return others, loops, last_loop


def _origin(batch: Data) -> tuple[Degrees, Tensor, torch.device]:
    layout = layout_of(batch) if isinstance(batch, Data) else Layout()
    if layout.degrees is None or layout.node_ids is None:
        raise InputError(
            "whole-graph degrees need a homogeneous batch from stoker.NeighborLoader, without "
            "time_attr or a sampler of your own; "
            "call the model with (x, edge_index) to use the sample's own"
        )
    return layout.degrees, layout.node_ids, batch.get("edge_index", layout.node_ids).device


class WithDegrees:
    """A loader's batches, which know their whole graph's degrees even if the loader is PyG's."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[Data]:
        for batch in self._loader:
            if (layout := layout_of(batch)).degrees is None:
                layout._replace(degrees=self._degrees).attach(batch)
            yield batch

    @cached_property
    def _degrees(self) -> Degrees:
        data = self._loader.data
        return Degrees(topology_of(data._store)).weighted_by(data.edge_weight)


class _Claim(NamedTuple):
    """A layout, and the tensors of which it was stated."""

    layout: Layout
    edge_index: Any
    version: int | None
    ids_are_n_id: bool
    x: tuple[Any, int | None] | None

    @classmethod
    def of(cls, layout: Layout, attributes: dict[str, Any]) -> Self:
        edges, ids_are_n_id = (
            attributes.get("edge_index"),
            layout.node_ids is attributes.get("n_id"),
        )
        x = _stamp(attributes.get("x")) if layout.x_is_graphs else None
        if isinstance(edges, Tensor) and not edges.is_inference():
            return cls(layout, edges, edges._version, ids_are_n_id, x)
        # Nothing could reveal a write to an inference tensor, so its order is not relied on.
        return cls(layout._replace(offsets=None), edges, None, ids_are_n_id, x)

    def on(self, attributes: dict[str, Any]) -> Layout:
        edges: Any = attributes.get("edge_index")
        if edges is self.edge_index and (self.version is None or self.version == edges._version):
            if self.x is None:
                return self.layout
            x, version = _stamp(attributes.get("x"))
            return self.layout._replace(x_is_graphs=x is self.x[0] and version == self.x[1])
        # Whatever changed the edges may have renumbered the nodes, as `subgraph` does.
        ids = self.layout.node_ids
        ids = attributes.get("n_id", ids) if self.ids_are_n_id else ids
        return Layout(node_ids=ids, degrees=self.layout.degrees)


def _stamp(x: Any) -> tuple[Any, int | None]:
    return x, version_of(x)


class _Copyable:
    """Has only those methods of a tensor that keep its values, to tell what a function does."""

    is_cpu = True  # Whoever pins a batch asks first.

    def to(self, *args: object, **options: object) -> "_Copyable":
        for argument in (*args, *options.values()):
            if isinstance(argument, torch.dtype | Tensor):
                raise TypeError("a change of type is not a copy")
        return _Copyable()

    cpu = cuda = pin_memory = clone = contiguous = detach = record_stream = to


def _only_copies(function: Callable[[Any], Any]) -> bool:
    try:
        result = function(given := _Copyable())
    except Exception:  # As in PyG, which also gives the function whatever a batch holds.
        return False
    return isinstance(result, _Copyable) and result is not given


class _Storage(GlobalStorage):
    """PyG moves and clones a batch through `apply`, which is how the layout comes along."""

    _claim: _Claim

    def apply(self, func: Callable[[Any], Any], *args: str) -> Self:
        layout, n_id = self._claim.on(self._mapping), self.get("n_id")
        super().apply(func, *args)
        if (not args or "edge_index" in args) and _only_copies(func):
            fields = [
                (self["n_id"] if field is n_id else func(field))
                if isinstance(field, Tensor)
                else field
                for field in layout
            ]
            self._claim = _Claim.of(Layout._make(fields), self._mapping)
        return self

    def apply_(self, func: Callable[[Any], Any], *args: str) -> Self:
        """This is how `record_stream` reaches a batch's tensors."""
        if (not args or "edge_index" in args) and _only_copies(func):
            for field in self._claim.layout:
                if isinstance(field, Tensor):
                    func(field)
        return super().apply_(func, *args)

    def __deepcopy__(self, memo: dict[int, Any] | None) -> Self:
        out = super().__deepcopy__(memo)
        out._claim = _Claim.of(copy.deepcopy(self._claim.on(self._mapping), memo), out._mapping)
        return out

    def __reduce__(self) -> tuple[Any, ...]:
        state = self.__getstate__()
        if not (claim := state.pop("_claim")).ids_are_n_id:
            state["_node_ids"] = claim.layout.node_ids
        return GlobalStorage, (), state
