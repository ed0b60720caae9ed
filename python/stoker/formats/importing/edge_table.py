"""Reads the ids and weights of an edge table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.errors import InputError
from stoker.formats.faults import quoted
from stoker.formats.importing.edges import Chunk
from stoker.formats.importing.request import Request
from stoker.formats.job import Job
from stoker.formats.tables import Block, Table, open_table

_USUAL_ENDS = (("source", "target"), ("src", "dst"), ("from", "to"))


class TextId(Exception):
    """An id is not a plain integer. The argument says which, and where."""


class EdgeTable:
    def __init__(self, table: Table, ends: list[int], weight: int | None) -> None:
        self._table = table
        self._ends = ends
        self._weight = [] if weight is None else table.numbers([weight])
        if len(self._weight) > 1:
            raise InputError(f"--weight must be one number per edge, not a list, in {table.path}")
        self.width = len(self._weight)

    @classmethod
    def requested(cls, job: Job, request: Request) -> "EdgeTable":
        """Open the table, with the columns asked for, or else the first that are free."""
        asked = {"source": request.source, "target": request.target, "weight": request.weight}
        table = open_table(
            job, Path(request.edges), request.edges_text, [*filter(None, asked.values())]
        )
        chosen = {k: table.column(v, f"--{k}") for k, v in asked.items() if v is not None}
        free = [column for column in table.filled_columns() if column not in chosen.values()]
        for role in [role for role in ("source", "target") if role not in chosen]:
            if not free:
                raise InputError(
                    f"{table.path} has no column for the {role}; an edge needs two. If they are "
                    "separated in another way, give --delimiter"
                )
            chosen[role] = free.pop(0)
            _check_default(table, role, chosen[role])
        if len(set(chosen.values())) < len(chosen):
            raise InputError("--source, --target and --weight must name different columns")
        ends = [chosen["source"], chosen["target"]]
        unused = f"; not used: {table.listing(free)}" if free else ""
        job.note(
            f"{table.path}: edges go from {table.title(ends[0])} to {table.title(ends[1])}{unused}."
        )
        return cls(table, ends, chosen.get("weight"))

    def integers(self) -> Iterator[Chunk]:
        """Yield the edges, or raise TextId on reaching an id that is not a plain integer."""

        def fetch(block: Block) -> list[NDArray[Any]]:
            return block.fetch([*map(block.integer, self._ends), *(w.sql for w in self._weight)])

        for block, (sources, targets, *weights) in self._table.scan(fetch):
            for column, ids in zip(self._ends, (sources, targets), strict=True):
                if np.ma.is_masked(ids):
                    place, value = block.cell(int(np.ma.getmaskarray(ids).argmax()), column)
                    raise TextId(f"{quoted(value)} at {place}")
            ends = np.stack([sources, targets])
            if weights:
                yield Chunk(ends, self._table.matrix(block, weights, self._weight, "weights"))
            else:
                yield Chunk.bare(ends)

    def load_text(self, reason: str) -> None:
        """Create the database table `edges(source, target, weight)`, with ids as text."""
        table = self._table
        ids = [table.text(column) for column in self._ends]
        weight = self._weight[0].sql if self._weight else "NULL"
        checks = [*(f"{text} IS NULL" for text in ids), weight]
        table.job.query(
            "CREATE OR REPLACE TABLE edges (source VARCHAR, target VARCHAR, weight FLOAT)"
        )
        for block, (*empty, weights) in table.scan(lambda block: block.fetch(checks)):
            table.report("empty ids", block, np.stack(empty, axis=1), self._ends)
            if self._weight:
                table.matrix(block, [weights], self._weight, "weights")
            block.insert("edges", [*ids, weight])
        table.job.note(f"{table.path}: ids are text, as {reason} is not a plain 64-bit integer.")


def _check_default(table: Table, role: str, column: int) -> None:
    """Refuse a column chosen by position where the header suggests another."""
    names = [name.casefold() for name in table.names]
    usual = next((ends[role == "target"] for ends in _USUAL_ENDS if set(ends) <= set(names)), None)
    if any(names) and not names[column] and len(names) > 2:
        doubt = f"column {column} has no name, so it may be a row index"
    elif usual and names[column] != usual:
        doubt = f"the {role} would be {table.title(column)}, although another is named {usual}"
    else:
        return
    raise InputError(f"{table.path}: {doubt}; choose the columns with --source and --target")
