"""Imports edges from a table or an array, with any data on their nodes."""

from collections.abc import Iterator
from functools import partial

from stoker.importing.arrays.files import Rows, names_array, open_array
from stoker.importing.edge_tables.kinds import refuse_merging_kinds
from stoker.importing.edge_tables.table import EdgeTable, TextId
from stoker.importing.edges.numbering import Numbered, Numbering
from stoker.importing.edges.sorting import SortedEdges
from stoker.importing.edges.streams import Chunk, check_node_count, chunks_of_arrays, within
from stoker.importing.edges.values import EdgeValues
from stoker.importing.job import Job
from stoker.importing.missing import is_marker, missing_flag
from stoker.importing.nodes.data import NodeData
from stoker.importing.request import Request
from stoker.runtime.errors import InputError
from stoker.store.manifest import Manifest
from stoker.store.writer import StoreWriter


def import_table(job: Job, store: StoreWriter, request: Request) -> Manifest:
    name = request.edges
    table = EdgeTable.requested(job, request)
    if not request.one_type:
        refuse_merging_kinds(table)
    nodes = NodeData(job, store, request)
    sort = partial(SortedEdges.of_one_type, job, values=table.values, undirected=request.undirected)
    numbering = Numbering(job, store, name, request.nodes, sort)
    # Arrays have no ids, so without a node table the edges must use their row numbers.
    count = nodes.count if request.nodes is None else None
    graph = None
    try:
        if count is None:
            graph = numbering.of_integers(table.integers, table.values)
        else:
            edges = sort(_as_rows(name, table.integers(), count, nodes.origin))
            graph = Numbered(edges.write(store, count), count)
    except TextId as error:
        reason = error.with_traceback(None)  # which holds the sorter
    if graph is None:
        if count is not None:
            remedy = "list the rows' ids in a table and give it with --nodes"
            if not reason.value or is_marker(reason.value):
                remedy = f"add {missing_flag([reason.value])} to drop such edges"
            raise InputError(
                f"{name}: the id {reason} is not a row number of {nodes.origin}; {remedy}"
            )
        table.load_text(reason, listed=[request.nodes is not None] * 2)
        graph = numbering.of_loaded(table.values)
    return Manifest([nodes.write(graph.num_nodes, graph.ids)], [graph.edges])


def import_array(job: Job, store: StoreWriter, request: Request) -> Manifest:
    name = request.edges
    request.refuse("an array's first row or column is the source", "source", "target")
    pairs, weights = open_array(name, job.scratch, pairs=True), _open_weights(job, request.weight)
    if pairs.count == 2:
        job.note(f"{name}: its shape (2, 2) is read as a row of sources and a row of targets.")
    features = _open_features(job, request.edge_features)
    nodes = NodeData(job, store, request)
    values = EdgeValues(weight=weights is not None, features=features.width if features else 0)
    read = partial(chunks_of_arrays, job, pairs, [*filter(None, (weights, features))])
    sort = partial(SortedEdges.of_one_type, job, values=values, undirected=request.undirected)
    if request.nodes is not None:
        graph = Numbering(job, store, name, request.nodes, sort).of_integers(read, values)
    else:
        count = _implied_count(pairs, read()) if nodes.count is None else nodes.count
        edges = sort(_as_rows(name, read(), count, nodes.origin or "the graph"))
        graph = Numbered(edges.write(store, count), count)
    return Manifest([nodes.write(graph.num_nodes, graph.ids)], [graph.edges])


def _open_weights(job: Job, argument: str | None) -> Rows | None:
    if argument is None:
        return None
    if names_array(argument) and (weights := open_array(argument, job.scratch)).width == 1:
        return weights
    raise InputError("for edges in an array, --weight must be an array with one number per edge")


def _open_features(job: Job, argument: str | None) -> Rows | None:
    if argument is None:
        return None
    if names_array(argument) and (features := open_array(argument, job.scratch)).width:
        return features
    raise InputError("for edges in an array, --edge-features must be an array with a row per edge")


def _implied_count(pairs: Rows, chunks: Iterator[Chunk]) -> int:
    if not pairs.count:
        raise InputError(f"{pairs.name} holds no edges")
    highest = max(int(chunk.ends.max(initial=0)) for chunk in chunks)
    return check_node_count(f"the id {highest} in {pairs.name}", highest + 1, pairs.count)


def _as_rows(name: str, chunks: Iterator[Chunk], count: int, origin: str) -> Iterator[Chunk]:
    reason = f"{origin} has nodes 0 to {count - 1}; for other ids, add --nodes"
    return within(name, chunks, (count, count), reason)
