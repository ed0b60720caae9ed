"""A database as a model sees it: the tables in its reach, encoded, and how to sample them."""

from collections.abc import Collection
from typing import Any

import torch

from stoker.graph import Graph, NodeSet
from stoker.runtime.errors import InputError
from stoker.store.manifest import TIME
from stoker.training.data.encoding import Encodings
from stoker.training.relational.columns import encoded_columns
from stoker.training.relational.database import ALWAYS, Database, reach
from stoker.training.relational.shape import Relation, RelationalShape, TableShape

BY_TIME: dict[str, Any] = {"time_attr": TIME, "temporal_strategy": "last"}
"""Nothing in such a sample is random, so an answer depends on its entity and time alone."""


def within_reach(
    database: Database, table: str, hops: int, dropped: Collection[str]
) -> tuple[list[TableShape], list[Relation]]:
    """With `table` first."""
    if table in dropped:
        raise InputError(f"--drop names {table}, whose rows have the labels; name its columns")
    kept = (name for name in database.graph.edge_sets if name[0] not in dropped)
    if not (relations := reach(kept, table, hops)[-1]):
        raise InputError(
            f"no foreign key leads to or from {table}, so there is no history to learn from; "
            "declare its keys in the --schema of `stoker import`, or --drop fewer tables"
        )
    names = [*dict.fromkeys([table, *(name[0] for name in relations)])]
    return (
        [TableShape(n, database.tables[n].num_nodes, n in database.times) for n in names],
        [Relation(names.index(a), name, names.index(b)) for a, name, b in relations],
    )


def view_of(database: Database, shape: RelationalShape, encodings: Encodings) -> Graph:
    """The store may be a later import than the run's, with more rows, columns and tables."""
    _require_tables(database, shape)
    referring = {table for table, _, _ in database.references}
    node_sets = {}
    for node_type, table in shape.node_types.items():
        rows, encoding = database.tables[table.name], encodings.get(table.name)
        rows = encoded_columns(table.name, rows, encoding) if encoding else NodeSet(rows.num_nodes)
        if table.timed:
            rows.attributes[TIME] = database.times[table.name]
        elif table.name in referring:  # Without a time, a few of many would be drawn at random.
            rows.attributes[TIME] = torch.full([rows.num_nodes], ALWAYS)
        node_sets[node_type] = NodeSet(rows.num_nodes, rows.attributes)
    edges = database.graph.edge_sets
    return Graph(node_sets, {own: edges[name] for own, name in shape.edge_types.items()}, True)


def _require_tables(database: Database, shape: RelationalShape) -> None:
    problems = [
        f"no foreign key {name[1].removeprefix('rev_')} between {name[0]} and {name[2]}"
        for name in shape.edge_types.values()
        if name not in database.graph.edge_sets
    ]
    problems += [
        f"{'no ' * table.timed}times for {table.name}"
        for table in shape.tables
        if table.timed != (table.name in database.times)
    ]
    if problems:
        raise InputError(
            f"the store has {problems[0]}, unlike the run's; import the tables as for training, or "
            "train a new run"
        )
