"""Imports an edge table whose sources and targets are different kinds of node."""

from functools import partial

from stoker.errors import InputError
from stoker.formats.faults import quoted
from stoker.formats.importing import joining
from stoker.formats.importing.edge_table import EdgeTable, TextId
from stoker.formats.importing.node_data import NodeData
from stoker.formats.importing.request import Request
from stoker.formats.importing.sorting import Relation, write_relation
from stoker.formats.job import Job
from stoker.formats.manifest import EDGE_TYPE, Manifest, Nodes
from stoker.formats.writer import StoreWriter


def import_two_types(job: Job, store: StoreWriter, request: Request) -> Manifest:
    types = _node_types(request)
    table = EdgeTable.requested(job, request)
    data = NodeData(job, store, request) if request.nodes else None
    tables = (
        joining.GIVEN if types[0] == request.nodes_type else "sources",
        joining.GIVEN if types[1] == request.nodes_type else "targets",
    )
    try:
        joining.load_integers(job, table.integers(), request.nodes)
    except TextId as reason:
        table.load_text(str(reason))
    joining.join(job, request.edges, tables, request.nodes)

    node_sets = []
    for name, rows in zip(types, tables, strict=True):
        count, ids = job.count(rows), joining.write_ids(job, store, rows)
        if data and rows == joining.GIVEN:
            node_sets.append(data.write(count, ids, name))
        else:
            node_sets.append(Nodes(name, count, {}, ids))

    kind = types[0], request.relation or EDGE_TYPE[1], types[1]
    relation = Relation(kind, (node_sets[0].num_nodes, node_sets[1].num_nodes), table.width)
    read = partial(joining.joined_chunks, job, table.width)
    edge_sets = write_relation(job, store, read, relation, request.undirected)
    return Manifest(node_sets, edge_sets, heterogeneous=True)


def _node_types(request: Request) -> tuple[str, str]:
    source, target = request.source_type, request.target_type
    if not source or not target or source == target:
        raise InputError(
            "--source-type and --target-type must be two different names; for one kind of node, "
            "leave both out"
        )
    if request.nodes is None:
        request.refuse(
            "with two types it needs --nodes and --nodes-type",
            *("nodes_type", "id", "label", "split", "features", "feature_width", "feature_dtype"),
        )
    elif request.nodes_type not in (source, target):
        raise InputError(
            f"say whose table --nodes is: --nodes-type {quoted(source)} or {quoted(target)}"
        )
    return source, target
