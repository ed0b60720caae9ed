"""Imports an edge table that has two kinds of node, several kinds of edge, or both."""

from functools import partial

from stoker.importing.edge_tables.kinds import refuse_merging_kinds
from stoker.importing.edge_tables.table import EdgeTable, TextId
from stoker.importing.edges import joining
from stoker.importing.edges.sorting import Relation, write_relation
from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.nodes.data import NodeData
from stoker.importing.request import Request
from stoker.runtime.errors import InputError
from stoker.store.manifest import EDGE_TYPE, NODE_TYPE, Edges, Manifest, Nodes
from stoker.store.writer import StoreWriter

MAX_EDGE_TYPES = 10_000


def import_typed(job: Job, store: StoreWriter, request: Request) -> Manifest:
    source, target = _node_types(request)
    if request.edge_type is not None:
        request.refuse("--edge-type gives each edge its own", "relation")
    table = EdgeTable.requested(job, request)
    if source == target and not request.one_type:
        refuse_merging_kinds(table)
    data = NodeData(job, store, request) if request.nodes or source == target else None
    node_file = data.origin if data and data.origin else None
    if data and data.count is not None and request.nodes is None:
        job.query(f"CREATE TABLE {joining.GIVEN} AS FROM range({data.count}) t(id)")
    tables = {source: "sources", target: "targets"}
    if data:
        tables[request.nodes_type or NODE_TYPE] = joining.GIVEN
    ends = tables[source], tables[target]
    _load(job, table, request, ends, node_file)
    typed = request.edge_type is not None
    joining.join(job, request.edges, ends, node_file, typed=typed)

    node_sets = {}
    for name, rows in tables.items():
        count, ids = job.count(rows), joining.write_ids(job, store, rows)
        if data and rows == joining.GIVEN:
            node_sets[name] = data.write(count, ids, name)
        else:
            node_sets[name] = Nodes(name, count, {}, ids)

    sizes = node_sets[source].num_nodes, node_sets[target].num_nodes
    relations = _relations(job, request)
    store.require_space(len(relations) * 8 * sizes[1])  # each has an offset per target
    edge_sets: list[Edges] = []
    with job.progress("Writing edges", job.count("numbered")) as advance:
        for name, span in relations.items():
            read = partial(joining.joined_chunks, job, table.values, span)
            relation = Relation((source, name, target), sizes, table.values)
            edge_sets += write_relation(job, store, read, relation, request.undirected)
            advance(len(span))
    return Manifest(list(node_sets.values()), edge_sets, heterogeneous=True)


def _load(
    job: Job, table: EdgeTable, request: Request, ends: tuple[str, str], node_file: str | None
) -> None:
    listed = [node_file is not None and end == joining.GIVEN for end in ends]
    if request.edge_type is not None:
        table.load_text(None, listed)
        joining.narrow_ids(job, node_file)
        return
    try:
        joining.load_integers(job, table.integers(), table.values, node_file)
    except TextId as reason:
        table.load_text(reason, listed)


def _relations(job: Job, request: Request) -> dict[str, range]:
    """Each edge type's rows among the numbered edges."""
    if request.edge_type is None:
        return {request.relation or EDGE_TYPE[1]: range(job.count("numbered"))}
    names, firsts, lasts = job.query(
        "SELECT relation, min(rowid), max(rowid) FROM numbered GROUP BY relation ORDER BY 2 "
        f"LIMIT {MAX_EDGE_TYPES + 1}"
    )
    if len(names) > MAX_EDGE_TYPES:
        raise InputError(
            f"--edge-type {quoted(request.edge_type)} has over {MAX_EDGE_TYPES:,} distinct values, "
            "the limit for edge types; is it the right column?"
        )
    return {name: range(a, b + 1) for name, a, b in zip(names, firsts, lasts, strict=True)}


def _node_types(request: Request) -> tuple[str, str]:
    source, target = request.source_type, request.target_type
    if source is None and target is None:
        request.refuse("it needs --source-type and --target-type", "nodes_type")
        return NODE_TYPE, NODE_TYPE
    if not source or not target or source == target:
        raise InputError(
            "--source-type and --target-type must be two different names; for one kind of node, "
            "give --one-type instead"
        )
    request.refuse("--source-type and --target-type give two", "one_type")
    if request.nodes is None:
        request.refuse(
            "with two types it needs --nodes and --nodes-type",
            *("nodes_type", "id", "label", "label_kind", "split", "split_index"),
            *("features", "categorical", "feature_width", "feature_dtype"),
        )
    elif request.nodes_type not in (source, target):
        raise InputError(
            f"say whose table --nodes is: --nodes-type {quoted(source)} or {quoted(target)}"
        )
    return source, target
