"""What a model may look back on: the timed edges, seen from both ends, and their columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from stoker.graph import EdgeSet, EdgeType, Graph, NodeSet
from stoker.graph.sets import widened
from stoker.graph.topology import build_csc
from stoker.runtime.errors import InputError
from stoker.store.columns import EDGE_NAMES, Role
from stoker.store.manifest import TIME, reverse_of
from stoker.table.files import collected
from stoker.training.data.encoding import MOST_ONE_HOT, Encoding, Encodings, encoded, reader_of
from stoker.training.data.features import read_rows, rows_of_edges, width_of
from stoker.training.data.fitting import fit_encoding, fit_encodings
from stoker.training.events.times import is_dated, time_name, times_of
from stoker.training.links.dislikes import weights_of
from stoker.training.links.graph import with_features_only
from stoker.training.settings import Settings

COLUMNS = EDGE_NAMES[Role.FEATURES]
"""The name of an event's inputs in a batch."""


@dataclass(frozen=True)
class Stream:
    """An edge type that the model hears of."""

    source: str
    relation: str
    target: str
    num_features: int
    weighted: bool
    dated: bool

    @classmethod
    def of(cls, name: EdgeType, edges: EdgeSet) -> "Stream":
        weighted = weights_of(name, edges) is not None
        return cls(*name, width_of(rows_of_edges(edges)), weighted, is_dated(edges))

    @property
    def type(self) -> EdgeType:
        return self.source, self.relation, self.target

    @property
    def name(self) -> str:
        return ",".join(self.type)

    def __str__(self) -> str:
        times = "times" if self.dated else "times in their own unit"
        parts = [times] + ["weights"] * self.weighted
        parts += [f"{self.num_features:,} features"] * bool(self.num_features)
        return f"{self.name} ({', '.join(parts)})"


@dataclass(frozen=True)
class EventShape:
    """What a run remembers of its graph. Another graph need only have these types and columns."""

    streams: list[Stream]
    """The first is the one to predict."""
    num_nodes: dict[str, int]
    num_features: dict[str, int]
    num_edges: int
    num_vectors: int
    """The targets that have an event in training."""
    tick: int
    """The usual step from one time of training to the next."""
    span: int
    """From the first of them to the last."""

    def __post_init__(self) -> None:
        ends = {end for stream in self.streams for end in stream.type[::2]}
        if not ends or not ends == self.num_nodes.keys() == self.num_features.keys():
            raise ValueError("its node types are not those of its edges")
        if not (0 < self.tick <= self.span <= 1 << 62 and self.num_vectors):
            raise ValueError("it has no events")

    @property
    def predicted(self) -> Stream:
        return self.streams[0]

    def __str__(self) -> str:
        nodes = (
            f"{count:,} {name} ({self.num_features[name] or 'no'} features)"
            for name, count in self.num_nodes.items()
        )
        streams = ", ".join(map(str, self.streams))
        return f"nodes: {', '.join(nodes)}; edges: {self.num_edges:,} of {streams}"

    def fewest_weights(self, settings: Settings) -> int:
        inputs = self.num_vectors + sum(self.num_features.values())
        return settings.hidden * (inputs + len(settings.fanout) * settings.hidden)


def trained_targets(name: EdgeType, training: Tensor) -> Tensor:
    """The nodes of the targets' type that have any of these events."""
    targets: Tensor = training[0 if name[0] == name[2] else 1 : 2].unique()
    return targets


def shape_of(graph: Graph, name: EdgeType, training: Tensor) -> EventShape:
    """Another type is heard if its times compare with these, and training meets any of them."""
    streams, times = {name: Stream.of(name, graph.edge_sets[name])}, training[2].unique()
    reverses = set(map(reverse_of, graph.edge_sets))
    for other, edges in sorted(graph.edge_sets.items()):
        mirrors = other in reverses or reverse_of(other) == name
        timed = time_name(edges) and is_dated(edges) == streams[name].dated
        if timed and not mirrors and (times_of(edges) <= times[-1]).any():
            streams[other] = Stream.of(other, edges)
    nodes = {end: graph.node_sets[end] for each in streams for end in each[::2]}
    return EventShape(
        list(streams.values()),
        {end: each.num_nodes for end, each in nodes.items()},
        {end: width_of(each) for end, each in nodes.items()},
        sum(graph.edge_sets[each].num_edges for each in streams),
        len(trained_targets(name, training)),
        int(times.diff().median()) if len(times) > 1 else 1,
        max(1, int(times[-1] - times[0])),
    )


def fit_columns(graph: Graph, shape: EventShape, last: int) -> Encodings:
    """For all nodes, and for the edges from those up to the `last` time of training."""
    found = fit_encodings(graph, dict.fromkeys(shape.num_nodes))
    for stream in (each for each in shape.streams if each.num_features):
        edges = graph.edge_sets[stream.type]
        table, early = rows_of_edges(edges), times_of(edges) <= last
        rows = {name: widened(values)[early] for name, values in table.attributes.items()}
        table = replace(table, num_nodes=int(early.sum()), attributes=rows)
        found[stream.name] = fit_encoding(table, None, MOST_ONE_HOT)
    return found


def history_of(graph: Graph, shape: EventShape, encodings: Encodings) -> Graph:
    """Each stream and its reverse, with `time` and any `COLUMNS`, and nodes with their inputs."""
    _require_alike(graph, shape)
    graph = encoded(graph, {k: v for k, v in encodings.items() if k in shape.num_nodes})
    nodes = {name: with_features_only(name, graph.node_sets[name]) for name in shape.num_nodes}
    edge_sets = {}
    for stream in shape.streams:
        edges = graph.edge_sets[stream.type]
        values = {TIME: times_of(edges)}
        if columns := _columns(stream, edges, encodings.get(stream.name, Encoding())):
            values[COLUMNS] = torch.cat(columns, dim=1)
        edge_sets[stream.type] = EdgeSet(edges.offsets, edges.neighbors, values)
        size = nodes[stream.target].num_nodes, nodes[stream.source].num_nodes
        sources, targets = edges.edge_index(size[1])
        back = build_csc(targets, sources, size)
        order = slice(None) if back.edge_ids is None else back.edge_ids
        values = {key: rows[order] for key, rows in values.items()}
        edge_sets[reverse_of(stream.type)] = EdgeSet(back.offsets, back.neighbors, values)
    return Graph(nodes, edge_sets, heterogeneous=True)


def _columns(stream: Stream, edges: EdgeSet, encoding: Encoding) -> list[Tensor]:
    columns = []
    if stream.num_features:
        shape = edges.num_edges, encoding.width(stream.num_features)
        columns.append(collected(_encoded(stream, rows_of_edges(edges), encoding), shape))
    if (weights := weights_of(stream.type, edges)) is not None:
        if not weights.isfinite().all():
            raise InputError(f"edge_weight of {stream.name} must be finite; fill in its gaps")
        weights = weights.double()[:, None]
        columns.append((weights.sign() * weights.abs().log1p()).float())
    return columns


def _encoded(stream: Stream, table: NodeSet, encoding: Encoding) -> Iterator[Tensor]:
    def name(start: int, row: int) -> str:
        return f"edge {start + row:,} of {stream.name}"

    reader, start = reader_of(table, encoding), 0
    for rows in read_rows(table, range(table.num_nodes)):
        yield reader(rows, partial(name, start)).x
        start += len(rows)


def _require_alike(graph: Graph, shape: EventShape) -> None:
    for stream in shape.streams:
        edges = graph.edge_sets.get(stream.type)
        found = Stream.of(stream.type, edges) if edges and time_name(edges) else None
        if found != stream:
            raise InputError(
                f"the run takes edges of {stream}, but the graph has {found or 'none with times'}; "
                "import it with the same flags"
            )
    for name, width in shape.num_features.items():
        if (has := width_of(graph.node_sets[name])) != width:
            raise InputError(f"the graph has {has} features of {name!r}, but the run takes {width}")
