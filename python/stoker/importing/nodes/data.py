"""Gathers what is known of the nodes, from a table and from arrays."""

import re
from pathlib import Path

from stoker.importing.arrays.files import Rows, names_array, open_array
from stoker.importing.arrays.tables import names_table, open_numbers
from stoker.importing.arrays.wholegraph import open_parts
from stoker.importing.columns import split_arrays, splits
from stoker.importing.columns.features import write_features
from stoker.importing.columns.label_sources import labels_of_array
from stoker.importing.edges.streams import check_node_count
from stoker.importing.faults import quoted
from stoker.importing.job import Job
from stoker.importing.nodes.table import NodeColumns, NodeTable
from stoker.importing.request import Request
from stoker.runtime.errors import InputError
from stoker.store.columns import Column, Kind, Role
from stoker.store.manifest import NODE_TYPE, Ids, Nodes
from stoker.store.writer import StoreWriter

# A compressed or sparse array can claim any number of rows, so it vouches for only so many.
_FREE_ROWS = 10_000_000
_ROWS_PER_BYTE = 100


class NodeData:
    """Opens the arrays and reads the table at once, so that their faults show before the edges'."""

    def __init__(self, job: Job, store: StoreWriter, request: Request) -> None:
        self._job, self._store, self._request = job, store, request
        self._features = self._open_features()
        if request.label is None:
            request.refuse("it needs --label", "label_kind")
        if self._features:
            request.refuse("--features is a matrix of numbers, and not columns", "categorical")
        label = self._open(request.label)
        self._shares = request.split if splits.names_shares(request.split or "") else None
        splits.parse_shares(self._shares)
        parts = re.split(r",(?=[^,]*\.(?:np[yz]|mat))", request.split or "")
        self._split_arrays = split_arrays.inside([*filter(names_array, parts)])
        for argument in self._split_arrays:
            open_array(argument, job.scratch)
        self._table = table = self._read_table(
            NodeColumns(
                request.id,
                None if label else request.label,
                "" if self._split_arrays or self._shares else request.split,
                "" if self._features else request.features,
                request.categorical,
            )
        )
        if request.split is None and not (table and table.split is not None):
            self._split_arrays = split_arrays.beside(job, request.label or "", request.split_index)
        if not self._split_arrays:
            request.refuse("it chooses among several masks in the arrays of --split", "split_index")

        self.count: int | None = None
        """How many nodes there are, if the node data says."""
        self.origin = ""
        """The file that says so."""
        if table:
            self.count, self.origin = table.count, str(request.nodes)
        arrays = list(filter(None, (self._features, label)))
        for rows in arrays:
            if self.count is None:
                self.count, self.origin = _vouched_count(rows, arrays), rows.name
            rows.require(self.count, f"nodes in {self.origin}")
        self._labels = table.labels if table else None
        if label:
            self._labels = labels_of_array(job, label, request.label_kind, request.spelling)
        self._x = table.finish_features(self._labels) if table else None

    def write(self, num_nodes: int, ids: Ids | None, name: str | None = None) -> Nodes:
        """A set that has a `name` is one of several, and gets a split only if it has labels."""
        job, request, labels, x = self._job, self._request, self._labels, self._x
        split = self._table.split if self._table else None
        if self._split_arrays:
            split = split_arrays.read(job, self._split_arrays, num_nodes, request.split_index)
        elif split is None and (name is None or labels or self._shares):
            split = splits.random_split(job, num_nodes, labels, self._shares, request.seed)
        if self._features:
            x = write_features(job, self._store, self._features, request.dtype, gaps=self._gaps())
        attributes = ({"x": x[0]} if x else {}) | splits.write_targets(
            job, self._store, labels, split
        )
        schema = ({"x": x[1]} if x and x[1] else {}) | (labels.schema if labels else {})
        if request.label_kind is Kind.CLASS:  # so that training need not ask again
            schema["y"] = Column(Role.LABEL, Kind.CLASS)
        names = labels.names if labels else None
        return Nodes(name or NODE_TYPE, num_nodes, attributes, ids, names, schema=schema)

    def _gaps(self) -> list[float] | None:
        """In an array NaN is as often a fault of the code that made it, so the user must say."""
        request = self._request
        said = "nan" in map(str.lower, request.missing or ())
        if not said and not self._is_table(request.features or ""):
            return None
        return request.spelling.numbers

    def _is_table(self, argument: str) -> bool:
        """Beside a node table, a column may be named like a file."""
        return names_table(argument) and (self._request.nodes is None or Path(argument).is_file())

    def _open(self, argument: str | None) -> Rows | None:
        job, request = self._job, self._request
        if argument and self._is_table(argument):
            return open_numbers(job, Path(argument), request.nodes_text, request.spelling)
        return open_array(argument, job.scratch) if argument and names_array(argument) else None

    def _open_features(self) -> Rows | None:
        request = self._request
        if (
            not request.features
            or names_array(request.features)
            or self._is_table(request.features)
        ):
            request.refuse("it is for WholeGraph's files", "feature_width", "feature_dtype")
            return self._open(request.features)
        if request.feature_width and request.feature_dtype:
            return open_parts(request.features, request.feature_width, request.feature_dtype)
        if request.feature_width or request.feature_dtype or "_part_" in request.features:
            raise InputError(
                "WholeGraph's files have no header; give --feature-width and --feature-dtype"
            )
        return None

    def _read_table(self, columns: NodeColumns) -> NodeTable | None:
        request = self._request
        if request.nodes is not None:
            return NodeTable(self._job, self._store, Path(request.nodes), request, columns)
        for flag, column in vars(columns).items():
            if column:
                raise InputError(
                    f"--{flag} {quoted(column)} is not an array or a file of numbers, so it would "
                    "be a column of the node table; give that table with --nodes"
                )
        return None


def _vouched_count(rows: Rows, arrays: list[Rows]) -> int:
    size = sum(array.stored_bytes for array in arrays)
    if rows.count > _FREE_ROWS + _ROWS_PER_BYTE * size:
        raise InputError(
            f"{rows.name} claims {rows.count:,} nodes in {rows.stored_bytes:,} bytes, and the "
            f"limit is {_FREE_ROWS:,} plus {_ROWS_PER_BYTE} per byte; if its shape is right, save "
            "it as a plain .npy file"
        )
    return check_node_count(rows.name, rows.count)
