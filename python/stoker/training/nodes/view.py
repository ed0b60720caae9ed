"""A homogeneous graph as a node run's model sees it: whole, or around a few nodes.

A node's inputs are its encoded features, perhaps its degree, and then the mean of the
columns of the edges into it. So each model hears of those, and GAT also attends by them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import cast

import torch
from torch import Tensor
from torch_geometric.data import Data

from stoker.graph import EdgeSet, Graph, NodeSet
from stoker.runtime.errors import InputError
from stoker.sampling.graph import sampler_of
from stoker.sampling.options import Options, Resources
from stoker.sampling.sampler import Sampler
from stoker.store.columns import EDGE_NAMES, Role
from stoker.table.files import collected
from stoker.training.data.encoding import (
    Encoded,
    Encoding,
    Encodings,
    encoded_rows,
    reader_of,
    with_inputs,
)
from stoker.training.data.features import (
    CODES,
    FEATURES,
    features_of,
    name_node,
    rows_of_edges,
    table_of,
    width_of,
    with_only,
)
from stoker.training.data.owners import Owners, held_like, places_in
from stoker.training.links.known import ranges
from stoker.training.nodes.shape import EDGES, NODES, NodeShape

_EDGE_COLUMNS, WEIGHTS = EDGE_NAMES[Role.FEATURES], EDGE_NAMES[Role.WEIGHT]
_VALUES_AT_ONCE = 1 << 22
_FANOUTS_KEPT = 8
_USUAL_LOG_DEGREE = 2.5


def edge_width(shape: NodeShape, encodings: Encodings) -> int:
    return encodings.get(EDGES, Encoding()).width(shape.num_edge_features)


def input_width(shape: NodeShape, encodings: Encodings) -> int:
    own = encodings.get(NODES, Encoding()).width(shape.num_features)
    return own + shape.with_degrees + edge_width(shape, encodings)


def require_homogeneous(graph: Graph) -> None:
    if len(graph.node_sets) > 1 or len(graph.edge_sets) > 1:
        raise InputError(
            "predicting the labels of nodes needs a homogeneous graph; --task link takes a "
            "heterogeneous one"
        )
    x = features_of(graph.nodes)
    if x is not None and len(x.shape) != 2:
        raise InputError(f"x has shape {list(x.shape)}, but the models need [nodes, features]")


def bounded(nodes: Tensor, degrees: Tensor, size: int) -> tuple[Tensor, ...]:
    """Runs of these nodes that with their edges number about `size`, or else end at a hub."""
    work = degrees + 1
    _, lengths = ((work.cumsum(0) - work) // size).unique(return_counts=True)
    return tuple(nodes.split(lengths.tolist()))


class View(ABC):
    """Any number of threads may read one. Ids are positions, and all tensors are on the CPU."""

    def __init__(self, shape: NodeShape, encodings: Encodings, model: str) -> None:
        self.shape, self.encodings, self.model = shape, encodings, model
        self.owners = Owners()
        """Of the nodes: each is computed on one rank."""
        self._edge_width = edge_width(shape, encodings)

    @abstractmethod
    def degrees(self, nodes: Tensor) -> Tensor: ...

    @abstractmethod
    def edges_at(self, nodes: Tensor, places: Tensor) -> Tensor:
        """The ids of the edges that stand at these places among those into these nodes."""

    @abstractmethod
    def node_columns(self, nodes: Tensor) -> Encoded: ...

    @abstractmethod
    def edge_columns(self, edges: Tensor) -> Tensor: ...

    @abstractmethod
    def sample(self, seeds: Tensor, fanout: tuple[int, ...]) -> Data:
        """A batch of distinct seeds, with any weights. The same call draws the same one."""

    @abstractmethod
    def name(self, nodes: Tensor, row: int) -> str:
        """One of these nodes, for a message."""

    def batch(self, seeds: Tensor, fanout: tuple[int, ...], *, inputs: bool = True) -> Data:
        """A sample with what the layers read of its edges and, for the first, its `inputs`."""
        batch = self.sample(seeds, fanout)
        if inputs:
            batch[FEATURES], batch[CODES] = self.inputs(batch.n_id)
        if self._attends_to_columns:
            batch[_EDGE_COLUMNS] = self.attended_columns(batch.e_id)
        return batch

    def is_all(self, nodes: Tensor) -> bool:
        """Whether these distinct nodes are known to be all that there are."""
        return False

    def inputs(self, nodes: Tensor) -> Encoded:
        return self._inputs(nodes, self.node_columns(nodes) if self.shape.num_features else None)

    def attended_columns(self, edges: Tensor) -> Tensor:
        return self.edge_columns(edges)

    @property
    def _has_structure(self) -> bool:
        return self.shape.with_degrees or self._edge_width > 0

    @property
    def _attends_to_columns(self) -> bool:
        return self.model == "gat" and self._edge_width > 0

    def _inputs(self, nodes: Tensor, columns: Encoded | None) -> Encoded:
        x, codes = columns or (torch.empty(len(nodes), 0), _no_codes(nodes))
        if not self._has_structure:
            return Encoded(x, codes)
        degrees = self.degrees(nodes)
        parts = [x, degrees[:, None].float().log1p() - _USUAL_LOG_DEGREE][
            : 1 + self.shape.with_degrees
        ]
        if self._edge_width:
            runs = bounded(nodes, degrees, _VALUES_AT_ONCE // self._edge_width + 1) or (nodes,)
            parts.append(torch.cat(list(map(self._edge_means, runs))))
        return Encoded(torch.cat(parts, dim=1), codes)

    def _edge_means(self, nodes: Tensor) -> Tensor:
        degrees = self.degrees(nodes)
        owners, places = ranges(torch.zeros_like(degrees), degrees)
        rows = self.edge_columns(self.edges_at(nodes[owners], places))
        sums = rows.new_zeros(len(nodes), self._edge_width).index_add_(0, owners, rows)
        return sums / degrees.clamp(min=1)[:, None]


class StoredView(View):
    """Making one checks that the graph has the columns that the run knows, and reads nothing."""

    def __init__(
        self,
        graph: Graph,
        shape: NodeShape,
        encodings: Encodings,
        model: str,
        resources: Resources | None = None,
    ) -> None:
        super().__init__(shape, encodings, model)
        require_homogeneous(graph)
        self.nodes, self._edge_rows = graph.nodes, rows_of_edges(graph.edges)
        for noun, table, wanted in [
            ("features", self.nodes, shape.num_features),
            ("columns of edges", self._edge_rows, shape.num_edge_features),
        ]:
            if (wanted or table is self.nodes) and width_of(table) != wanted:
                raise InputError(
                    f"the graph has {width_of(table)} {noun}, but the model takes {wanted}"
                )
        self._node_reader = reader_of(self.nodes, encodings.get(NODES, Encoding()))
        self._node_table = table_of(self.nodes) if shape.num_features else None
        if self._edge_width:
            self._edge_reader = reader_of(self._edge_rows, encodings.get(EDGES, Encoding()))
            self._edge_table = table_of(self._edge_rows)
        self.edges = EdgeSet(graph.edges.offsets, graph.edges.neighbors)
        if shape.weighted:
            if (weights := graph.edges.column(Role.WEIGHT)) is None:
                raise InputError("the model takes weighted edges; import the graph with --weight")
            self.edges.attributes[WEIGHTS] = weights
        if model == "mlp":
            self.edges = self._no_edges()
        self._types = next(iter(graph.node_sets)), next(iter(graph.edge_sets))
        self.bare = self._graph(NodeSet(graph.num_nodes), self.edges)
        """With no attribute but any weights."""
        self._sampler = lru_cache(_FANOUTS_KEPT)(partial(_sampler, self.bare, resources))

    def whole(self) -> Graph:
        """For a loader. Unless the features are plain, they are a copy."""
        nodes, edges = self.nodes, self.edges
        if self._node_reader.encoding.changes_nothing and not self._has_structure:
            return self._graph(with_only(nodes, features_of(nodes)), edges)
        nodes = self._with_all_inputs()
        if self._attends_to_columns:
            rows = (piece.x for _, piece in encoded_rows(self._edge_rows, self._edge_reader))
            encoded = collected(rows, (self._edge_table.shape[0], self._edge_width))
            columns = {_EDGE_COLUMNS: held_like(features_of(self._edge_rows), encoded)}
            edges = EdgeSet(edges.offsets, edges.neighbors, columns)
        return self._graph(nodes, edges)

    def is_all(self, nodes: Tensor) -> bool:
        return len(nodes) == self.nodes.num_nodes

    def degrees(self, nodes: Tensor) -> Tensor:
        return self.edges.offsets[nodes + 1] - self.edges.offsets[nodes]

    def edges_at(self, nodes: Tensor, places: Tensor) -> Tensor:
        return self.edges.offsets[nodes] + places

    def node_columns(self, nodes: Tensor) -> Encoded:
        assert self._node_table
        rows = self._node_table.gather(places_in(features_of(self.nodes), nodes))
        if self._node_reader.encoding.changes_nothing:
            return Encoded(rows.float(), _no_codes(nodes))
        return self._node_reader(rows, partial(self.name, nodes))

    def edge_columns(self, edges: Tensor) -> Tensor:
        def name(row: int) -> str:
            targets = torch.searchsorted(self.edges.offsets, edges, right=True) - 1
            return f"an edge into {self.name(targets, row)}"

        rows = self._edge_table.gather(places_in(features_of(self._edge_rows), edges))
        return self._edge_reader(rows, name).x

    def sample(self, seeds: Tensor, fanout: tuple[int, ...]) -> Data:
        return cast(Data, self._sampler(fanout).around(seeds))

    def name(self, nodes: Tensor, row: int) -> str:
        return name_node(self.nodes, nodes, row)

    def _no_edges(self) -> EdgeSet:
        return EdgeSet(torch.zeros_like(self.edges.offsets), self.edges.neighbors[:0])

    def _with_all_inputs(self) -> NodeSet:
        pieces = (self._inputs(*piece) for piece in self._all_columns())
        return with_inputs(self.nodes, pieces, input_width(self.shape, self.encodings))

    def _all_columns(self) -> Iterator[tuple[Tensor, Encoded | None]]:
        if self._node_table:
            return encoded_rows(self.nodes, self._node_reader)
        return ((nodes, None) for nodes in torch.arange(self.nodes.num_nodes).split(1 << 16))

    def _graph(self, nodes: NodeSet, edges: EdgeSet) -> Graph:
        node_type, edge_type = self._types
        return Graph({node_type: nodes}, {edge_type: edges})


def _no_codes(nodes: Tensor) -> Tensor:
    return torch.empty(len(nodes), 0, dtype=torch.int32)


def _sampler(graph: Graph, resources: Resources | None, fanout: tuple[int, ...]) -> Sampler:
    return sampler_of(graph, Options(list(fanout)), resources)
