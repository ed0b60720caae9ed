"""Gathers what is known of the nodes, from a table and from arrays."""

import re
from pathlib import Path

from stoker.errors import InputError
from stoker.formats.faults import quoted
from stoker.formats.importing import splits
from stoker.formats.importing.arrays import Rows, names_array, open_array, open_parts
from stoker.formats.importing.edges import check_node_count
from stoker.formats.importing.labels import labels_of_array, labels_of_text
from stoker.formats.importing.node_table import NodeColumns, NodeTable, read_node_table
from stoker.formats.importing.request import Request
from stoker.formats.importing.values import write_features
from stoker.formats.job import Job
from stoker.formats.manifest import NODE_TYPE, Ids, Nodes
from stoker.formats.writer import StoreWriter


class NodeData:
    """Opens the arrays and reads the table at once, so that their faults show before the edges'."""

    def __init__(self, job: Job, store: StoreWriter, request: Request) -> None:
        self._job, self._store, self._request = job, store, request
        self._features = self._open_features()
        self._label = self._open(request.label)
        parts = re.split(r",(?=[^,]*\.np[yz])", request.split or "")
        self._split = [open_array(part, job.scratch) for part in parts if names_array(part)]
        self._shares = request.split if splits.names_shares(request.split or "") else None
        splits.parse_shares(self._shares)
        self._table = self._read_table(
            NodeColumns(
                request.id,
                None if self._label else request.label,
                None if self._split or self._shares else request.split,
                "" if self._features else request.features,
            )
        )

        self.count: int | None = None
        """How many nodes there are, if the node data says."""
        self.origin = ""
        """The file that says so."""
        if self._table:
            self.count, self.origin = self._table.count, str(request.nodes)
        for rows in filter(None, (self._features, self._label)):
            if self.count is None:
                self.count, self.origin = check_node_count(rows.name, rows.count), rows.name
            rows.require(self.count, f"nodes in {self.origin}")

    def write(self, num_nodes: int, ids: Ids | None, name: str | None = None) -> Nodes:
        """A set that has a `name` is one of several, and gets a split only if it has labels."""
        job, table = self._job, self._table
        labels = labels_of_array(job, self._label) if self._label else None
        if table and table.label:
            labels = labels_of_text(job, table.label)
        split = None
        if table and table.split:
            split = splits.split_of_text(table.split)
        elif self._split:
            split = splits.split_of_arrays(self._split, num_nodes)
        elif name is None or labels or self._shares:
            split = splits.random_split(job, num_nodes, labels, self._shares, self._request.seed)
        x = table.x if table else None
        if self._features:
            x = write_features(job, self._store, self._features, self._request.dtype)
        attributes = ({"x": x} if x else {}) | splits.write_targets(job, self._store, labels, split)
        return Nodes(
            name or NODE_TYPE, num_nodes, attributes, ids, labels.names if labels else None
        )

    def _open(self, argument: str | None) -> Rows | None:
        return (
            open_array(argument, self._job.scratch) if argument and names_array(argument) else None
        )

    def _open_features(self) -> Rows | None:
        request = self._request
        if not request.features or names_array(request.features):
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
            path = Path(request.nodes)
            return read_node_table(
                self._job, self._store, path, request.nodes_text, columns, request.dtype
            )
        for flag, column in vars(columns).items():
            if column:
                raise InputError(
                    f"--{flag} {quoted(column)} is not a .npy or .npz array, so it would be a "
                    "column of the node table; give that table with --nodes"
                )
        return None
