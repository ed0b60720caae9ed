"""Imports an OGB node-classification folder, in its CSV or its binary form."""

import glob
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from stoker.importing.arrays.files import Rows, open_array
from stoker.importing.arrays.npy_file import keys_of
from stoker.importing.arrays.values import integer_chunks
from stoker.importing.columns import splits
from stoker.importing.columns.classes import classes_of_array
from stoker.importing.columns.features import write_features
from stoker.importing.columns.labels import Labels
from stoker.importing.edges.joining import write_ids
from stoker.importing.edges.sorting import Relation, write_relation
from stoker.importing.edges.streams import Chunk, check_node_count, chunks_of_arrays, within
from stoker.importing.edges.values import EdgeValues
from stoker.importing.job import Job
from stoker.importing.readers import TextOptions, TextTable
from stoker.importing.request import Request
from stoker.importing.sources.ogb_files import (
    count_in,
    csv_labels,
    csv_nodes,
    csv_rows,
    small_table,
)
from stoker.runtime.errors import InputError
from stoker.store.manifest import EDGE_TYPE, NODE_TYPE, Array, Edges, Ids, Manifest, Nodes
from stoker.store.writer import StoreWriter

# ogbn-products lists each undirected edge once. Only OGB's code says so, and only the name of its
# split tells the download from the others.
_ONE_DIRECTION_LISTED = "sales_ranking"


@dataclass
class _NodeFiles:
    count: int
    columns: dict[str, Rows] = field(default_factory=dict)
    label: Rows | None = None


@dataclass(frozen=True)
class _EdgeFiles:
    pairs: Rows
    features: Rows | None


_Files = tuple[dict[str, _NodeFiles], dict[tuple[str, str, str], _EdgeFiles]]


def is_ogb(folder: Path) -> bool:
    """Whether it is a download, or a download's `raw`, whose files are no tables of a database."""
    names = "num-node-dict.csv.gz", "data.npz", "num-node-list.csv.gz"
    return any((place / name).exists() for place in (folder, folder / "raw") for name in names)


def import_ogb(job: Job, store: StoreWriter, request: Request) -> Manifest:
    root, raw = Path(request.edges), Path(request.edges, "raw")
    request.refuse(
        "an OGB folder has its own",
        *("source", "target", "weight", "nodes", "id", "label", "label_kind", "categorical"),
        *("features", "feature_width", "feature_dtype", "split_index"),
    )
    missing = request.missing or ()
    heterogeneous = (raw / "num-node-dict.csv.gz").exists()
    if heterogeneous:
        node_files, edge_files = _typed_files(job, raw, missing)
    elif (raw / "data.npz").exists():
        node_files, edge_files = _binary_files(job, raw)
    elif (raw / "num-node-list.csv.gz").exists():
        nodes = _csv_nodes(job, raw, raw, _count(raw / "num-node-list.csv.gz"), missing)
        node_files, edge_files = {NODE_TYPE: nodes}, {EDGE_TYPE: _csv_edges(job, raw)}
    else:
        raise InputError(
            f"{root} is a folder, but not an OGB download, which has raw/num-node-list.csv.gz or "
            "raw/data.npz, nor a folder of Parquet or CSV tables; name such a folder, or the file "
            "of edges"
        )

    _check_counts(root, node_files.values(), edge_files.values())
    reader = _Download(job, store, request, heterogeneous)
    node_sets = [reader.write_nodes(name, files) for name, files in node_files.items()]
    edge_sets = []
    for (source, relation, target), edges in edge_files.items():
        sizes = node_files[source].count, node_files[target].count
        edge_sets += reader.write_edges((source, relation, target), edges, sizes)
    return Manifest(node_sets, edge_sets, heterogeneous)


def _check_counts(root: Path, nodes: Collection[_NodeFiles], edges: Collection[_EdgeFiles]) -> None:
    """A count of nodes is believed once rows bear it out: their own, or else those of edges."""
    for files in nodes:
        check_node_count(str(root), files.count)
    if bare := [files.count for files in nodes if not (files.columns or files.label)]:
        num_edges = sum(len(chunk) for files in edges for chunk in files.pairs.chunks())
        check_node_count(str(root), sum(bare), num_edges)


class _Download:
    def __init__(self, job: Job, store: StoreWriter, request: Request, heterogeneous: bool) -> None:
        self._job, self._store, self._request = job, store, request
        self._root = Path(request.edges)
        self._heterogeneous = heterogeneous
        self._split = self._split_folder()

    def write_nodes(self, name: str, files: _NodeFiles) -> Nodes:
        job, store = self._job, self._store
        labels = self._labels(files.label) if files.label else None
        # Before the split, which takes memory for as many nodes as the download declares.
        columns = {key: self._write_column(key, rows) for key, rows in files.columns.items()}
        split = None
        if self._split and (folder := self._split / (name if self._heterogeneous else "")).is_dir():
            paths = [folder / f"{part}.csv.gz" for part in ("train", "valid", "test")]
            lists = [csv_nodes(job, path, files.count) for path in paths]
            split = splits.split_of_arrays(lists, files.count)
        elif labels or not self._heterogeneous:
            shares = None if self._split else self._request.split
            split = splits.random_split(job, files.count, labels, shares, self._request.seed)
        attributes = splits.write_targets(job, store, labels, split)
        mapping = f"{glob.escape(name)}_entidx2*" if self._heterogeneous else "nodeidx2*"
        ids, names = self._ids(mapping, files.count), labels.names if labels else None
        return Nodes(name, files.count, attributes | columns, ids, names)

    def write_edges(
        self, kind: tuple[str, str, str], files: _EdgeFiles, sizes: tuple[int, int]
    ) -> list[Edges]:
        job, store, pairs = self._job, self._store, files.pairs
        if pairs.width != 2:
            raise InputError(f"{pairs.name} has {pairs.width} columns, but an edge has 2")

        undirected = self._request.undirected
        doubled = not undirected and (self._root / "split" / _ONE_DIRECTION_LISTED).exists()
        if doubled:
            job.note("This is ogbn-products, so each edge gets its reverse, as OGB gives it.")

        def read() -> Iterator[Chunk]:
            values = [files.features] if files.features else []
            reason = f"the download declares {sizes[0]:,} sources and {sizes[1]:,} targets"
            chunks = within(pairs.name, chunks_of_arrays(job, pairs, values), sizes, reason)
            return map(Chunk.with_reverses, chunks) if doubled else chunks

        values = EdgeValues(features=files.features.width if files.features else 0)
        relation = Relation(kind, sizes, values)
        return write_relation(job, store, read, relation, undirected)

    def _write_column(self, key: str, rows: Rows) -> Array:
        if key != "x" and rows.dtype.kind in "iu":
            chunks = integer_chunks(rows, "values")
            return self._store.write_chunks(key, "int64", chunks, [rows.width])
        dtype = self._request.dtype if key == "x" else "float32"
        return write_features(self._job, self._store, rows, dtype, key)[0]

    def _split_folder(self) -> Path | None:
        wanted = self._request.split
        if wanted and splits.names_shares(wanted):
            return None
        folders = {path.name: path for path in self._root.glob("split/*") if path.is_dir()}
        if wanted is None and not folders:
            return None
        if wanted is None and len(folders) == 1:
            (wanted,) = folders
        if wanted not in folders:
            raise InputError(f"{self._root} has the splits {sorted(folders)}; choose with --split")
        folder = folders[wanted]
        if (pickles := sorted(folder.glob("*.pt"))) and not any(folder.rglob("train.csv.gz")):
            raise InputError(
                f"{pickles[0]} is a pickle, and pickles are never loaded; save the nodes of each "
                "split beside it as train.csv.gz, valid.csv.gz and test.csv.gz, or give shares "
                "such as --split 60/20/20"
            )
        return folder

    def _labels(self, rows: Rows) -> Labels:
        labels = classes_of_array(self._job, rows, self._request.missing)
        for path in self._root.glob("mapping/labelidx2*.csv.gz"):
            names = {row[0]: row[-1] for row in small_table(path)[1:]}
            count = max(len(names), int(labels.y.max(initial=-1)) + 1)
            numbers = labels.names or map(str, range(count))  # it has names if it renumbered them
            return replace(labels, names=[names.get(number) or number for number in numbers])
        return labels

    def _ids(self, pattern: str, count: int) -> Ids | None:
        job = self._job
        for path in self._root.glob(f"mapping/{pattern}.csv.gz"):
            table = TextTable(job, path, TextOptions(",", header=True, comment=""), titles=False)
            job.query("CREATE OR REPLACE TABLE nodes (number BIGINT, id VARCHAR)")
            for block, _ in table.scan(lambda block: block.fetch(["c0 IS NULL"])):
                block.insert(
                    "nodes", [block.integer(0), f"coalesce({table.id(table.width - 1)}, '')"]
                )
            if not count == job.count("nodes") == job.count("nodes WHERE number = rowid"):
                raise InputError(f"{path} must list the nodes 0 to {count - 1} in order")
            return write_ids(job, self._store)
        return None


def _count(path: Path) -> int:
    return count_in(path, [value for row in small_table(path) for value in row])


def _csv_nodes(
    job: Job, features: Path, labels: Path, count: int, missing: Collection[str]
) -> _NodeFiles:
    files = _NodeFiles(count)
    if (path := features / "node-feat.csv.gz").exists():
        files.columns["x"] = csv_rows(job, path, count, integers=False)
    for path in sorted(features.glob("node_*.csv.gz")):
        files.columns[path.name.removesuffix(".csv.gz")] = csv_rows(job, path, count)
    if (path := labels / "node-label.csv.gz").exists():
        files.label = csv_labels(job, path, count, missing)
    return files


def _csv_edges(job: Job, folder: Path) -> _EdgeFiles:
    count, features = _count(folder / "num-edge-list.csv.gz"), folder / "edge-feat.csv.gz"
    for path in folder.glob("edge_*.csv.gz"):
        job.note(f"{path} is not used.")
    return _EdgeFiles(
        csv_rows(job, folder / "edge.csv.gz", count, integers=True),
        csv_rows(job, features, count, integers=False) if features.exists() else None,
    )


def _typed_files(job: Job, raw: Path, missing: Collection[str]) -> _Files:
    path = raw / "num-node-dict.csv.gz"
    rows, nodes = small_table(path), {}
    if len(set(map(len, rows))) != 1 or len(set(rows[0])) < len(rows[0]):
        raise InputError(f"{path} must hold a row of different node types, and one of their counts")
    for name, *counts in zip(*rows, strict=True):
        features, labels = raw / "node-feat" / name, raw / "node-label" / name
        nodes[name] = _csv_nodes(job, features, labels, count_in(path, counts), missing)
    edges = {}
    for row in small_table(path := raw / "triplet-type-list.csv.gz"):
        if len(row) != 3 or not {row[0], row[2]} <= nodes.keys():
            raise InputError(f"{path} lists {row}, which does not join two of {list(nodes)}")
        edges[row[0], row[1], row[2]] = _csv_edges(job, raw / "relations" / "___".join(row))
    return nodes, edges


def _binary_files(job: Job, raw: Path) -> _Files:
    def array(key: str) -> Rows:
        return open_array(f"{raw / 'data.npz'}:{key}", job.scratch, pairs=key == "edge_index")

    def count(key: str) -> int:
        counts = array(key)
        return count_in(counts.name, [n for rows in islice(counts.chunks(), 1) for n in rows.flat])

    nodes = _NodeFiles(count("num_nodes_list"))
    keys = keys_of(raw / "data.npz")
    for key in keys:
        if key.startswith("node_"):
            nodes.columns["x" if key == "node_feat" else key] = array(key).require(
                nodes.count, "nodes"
            )
        elif key.startswith("edge_") and key not in ("edge_index", "edge_feat"):
            job.note(f"{raw / 'data.npz'}:{key} is not used.")
    if (path := raw / "node-label.npz").exists():
        nodes.label = open_array(f"{path}:node_label", job.scratch).require(nodes.count, "nodes")
    pairs = array("edge_index")
    if "num_edges_list" in keys:
        pairs.require(count("num_edges_list"), "edges declared")
    edges = _EdgeFiles(pairs, array("edge_feat") if "edge_feat" in keys else None)
    return {NODE_TYPE: nodes}, {EDGE_TYPE: edges}
