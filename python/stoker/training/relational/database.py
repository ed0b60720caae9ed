"""A store's tables and foreign keys, and from when each row can be known."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from stoker.graph import EdgeType, Graph
from stoker.runtime.errors import InputError
from stoker.store.columns import Role, format_time
from stoker.store.manifest import reverse_of
from stoker.training.data.owners import shared_rows

ALWAYS = -(1 << 62)
"""The time of a row that has none. An age from it still fits in 64 bits."""


class Database:
    """A relation brings a table its neighbours: the row that it refers to, or those that do."""

    def __init__(self, graph: Graph, source: str) -> None:
        self.graph, self.tables = graph, graph.node_sets
        self.origins = {name: rows.origin for name, rows in self.tables.items() if rows.origin}
        if len(self.origins) < len(self.tables):
            raise InputError(
                f"{source} was not imported from a database or a folder of tables, as labels with "
                "times need; an edge list with times is a table with two foreign keys"
            )
        self.references = [name for name in graph.edge_sets if reverse_of(name) in graph.edge_sets]
        """Each foreign key, as (table, its columns, the table that it refers to)."""
        own = {name: rows.column(Role.TIME) for name, rows in self.tables.items()}
        self.times: dict[str, Tensor] = {
            name: times for name, times in own.items() if times is not None
        }
        """Of the tables that have any, or that take them from others."""
        self._inherit_times()

    def table_of(self, key: Sequence[str], given: str | None) -> str:
        """The table that a label's `key` columns refer to: by their names, unless it is `given`."""
        keys = {name: origin.key for name, origin in self.origins.items() if origin.key}
        wanted = "_".join(key).casefold()
        referred = {table for _, columns, table in self.references if columns.casefold() == wanted}
        keyed = {name for name, own in keys.items() if "_".join(own).casefold() == wanted}
        found = {given} if given is not None else referred & keyed or referred or keyed
        if len(found) == 1 and found <= keys.keys():
            return found.pop()
        choices = ", ".join(f"{name} ({', '.join(own)})" for name, own in keys.items())
        problem = f"--entity {', '.join(key)} names the key of {len(found) or 'no'} tables"
        raise InputError(
            f"{problem if given is None else f'--entity-table is {given!r:.80}'}; give as "
            f"--entity-table one of those with a key: {choices or 'there is none'}"
        )

    def first_too_early(self, table: str, rows: Tensor, times: Tensor) -> tuple[int, str] | None:
        """The first of these rows that did not exist at its time, and a clause that says so."""
        if table not in self.times or not (early := self.times[table][rows] > times).any():
            return None
        first = int(early.byte().argmax())
        (name,) = self.tables[table].original_ids(rows[first : first + 1])
        when = format_time(int(self.times[table][rows[first]]))
        why = "is dated" if self.origins[table].time else "has a foreign key to a row of"
        return first, (
            f"{name!r} was not yet in {table} at {format_time(int(times[first]))}: its row {why} "
            f"{when}"
        )

    def _inherit_times(self) -> None:
        """A row cannot exist before one that it refers to, as an order's items before the order."""
        heirs = [name for name in self.references if name[0] not in self.times]
        for _ in self.tables:  # Enough for the longest chain of tables.
            if not sum(self._inherit(name) for name in heirs if name[2] in self.times):
                return

    def _inherit(self, reference: EdgeType) -> bool:
        """Whether that made any row later."""
        (table, _, parent), edges = reference, self.graph.edge_sets[reverse_of(reference)]
        referred = shared_rows(edges.neighbors, torch.arange(edges.num_edges))
        theirs = torch.full([self.tables[table].num_nodes], ALWAYS)
        theirs[edges.offsets.diff() > 0] = self.times[parent][referred]
        before = self.times.get(table)
        self.times[table] = theirs if before is None else theirs.maximum(before)
        return before is None or not before.equal(self.times[table])


def reach(relations: Iterable[EdgeType], table: str, hops: int) -> list[list[EdgeType]]:
    """For each number of hops from 1, the relations that so many hops from `table` can take."""
    found, reached, relations = [], {table}, list(relations)
    for _ in range(hops):
        found.append([name for name in relations if name[2] in reached])
        reached |= {name[0] for name in found[-1]}
    return found
