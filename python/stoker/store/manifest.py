"""A store's manifest.json. The dataclasses below are its schema, key for key."""

import json
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from stoker.runtime import schema
from stoker.store import storage
from stoker.store.columns import EDGE_NAMES, NODE_NAMES, SPLITS, Column, Columns

FORMAT = "stoker-graph"
VERSION = 1
FILE_NAME = "manifest.json"
MAX_BYTES = 1 << 30
MAX_DEPTH = 100  # of lists and dicts, so that whatever walks the values stays within Python's stack
ARRAY_FILE = re.compile(r"\d+-\w+\.npy", re.ASCII)

# The one node set and edge set of a homogeneous graph.
NODE_TYPE = "node"
EDGE_TYPE = (NODE_TYPE, "to", NODE_TYPE)
MASKS = tuple(NODE_NAMES[role] for role in SPLITS)
# PyG's names for what a store holds in other ways.
_RESERVED_NAMES = {"num_nodes", "edge_index", "adj", "adj_t"}
MAX_NODES = 2**31 - 1  # in a node set that is imported or generated

# NumPy has no bfloat16, so its files hold the bits.
DTYPES: dict[str, np.dtype[Any]] = {"bfloat16": np.dtype("uint16")} | {
    name: np.dtype(name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}

_CHECKSUM = re.compile(rb'(?<="crc32": ")[0-9a-f]{8}')
_BLANK_CHECKSUM = b"00000000"


def reverse_of(edge_type: tuple[str, str, str]) -> tuple[str, str, str]:
    """The type that holds these edges turned round, named as PyG names it."""
    source, relation, target = edge_type
    return target, f"rev_{relation}", source


class ManifestError(Exception):
    """The manifest breaks a rule of the format."""


class NewerFormatError(ManifestError):
    """The manifest is of a format version that this release does not know."""


@dataclass(frozen=True)
class Narrowed:
    """Says that an array holds rows of `dtype` and `row_shape`, flattened and in fewer bits."""

    encoding: str
    dtype: str
    row_shape: list[int]

    @property
    def layout(self) -> tuple[str, int]:
        """The file's dtype and columns. An int8 row is a float32 scale, its values and padding."""
        width = math.prod(self.row_shape)
        return (
            ("uint8", 4 + width + -width % 4) if self.encoding == "int8" else (self.encoding, width)
        )


@dataclass(frozen=True)
class Array:
    """One .npy file. The checksum covers its data; the header follows from dtype and shape."""

    file: str
    dtype: str
    shape: list[int]
    crc32: str
    narrowed: Narrowed | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].itemsize


@dataclass(frozen=True)
class Ids:
    """The user's own node ids: int64 values, or UTF-8 bytes cut at `offsets`."""

    values: Array
    offsets: Array | None = None


@dataclass(frozen=True)
class Metadata:
    """What belongs to a whole graph or set, and not to its rows."""

    arrays: dict[str, Array] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Nodes(Columns):
    """A node set. Each attribute has one row per node."""

    name: str
    num_nodes: int
    attributes: dict[str, Array]
    ids: Ids | None = None
    class_names: list[str] | None = None
    metadata: Metadata = field(default_factory=Metadata)
    schema: dict[str, Column] = field(default_factory=dict)

    usual_names = NODE_NAMES


@dataclass(frozen=True)
class Edges(Columns):
    """An edge set in CSC form. Each attribute has one row per entry of `neighbors`."""

    source: str
    relation: str
    target: str
    offsets: Array
    neighbors: Array
    attributes: dict[str, Array] = field(default_factory=dict)
    metadata: Metadata = field(default_factory=Metadata)
    schema: dict[str, Column] = field(default_factory=dict)

    usual_names = EDGE_NAMES

    @property
    def type(self) -> tuple[str, str, str]:
        return self.source, self.relation, self.target

    @property
    def num_edges(self) -> int:
        return self.neighbors.shape[0]


@dataclass(frozen=True)
class Manifest:
    """Everything in a store but the data."""

    node_sets: list[Nodes]
    edge_sets: list[Edges]
    heterogeneous: bool = False
    metadata: Metadata = field(default_factory=Metadata)

    def arrays(self) -> Iterator[Array]:
        """Yield every array of the store."""
        for nodes in self.node_sets:
            yield from (*nodes.attributes.values(), *nodes.metadata.arrays.values())
            if nodes.ids:
                yield from filter(None, (nodes.ids.values, nodes.ids.offsets))
        for edges in self.edge_sets:
            yield from (edges.offsets, edges.neighbors)
            yield from (*edges.attributes.values(), *edges.metadata.arrays.values())
        yield from self.metadata.arrays.values()


def encode(manifest: Manifest) -> bytes:
    """Return the file's bytes, checksummed as they stand with zeros in the checksum's place."""
    _check(manifest)
    head = {"format": FORMAT, "version": VERSION, "crc32": _BLANK_CHECKSUM.decode()}
    text = json.dumps(head | asdict(manifest, dict_factory=_keys), indent=1).encode() + b"\n"
    if len(text) > MAX_BYTES:
        raise ManifestError("its values that are not tensors take over 1 GiB, which is the limit")
    return _CHECKSUM.sub(b"%08x" % zlib.crc32(text), text, count=1)


def _keys(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """An empty schema is left out, so that release 0.1.0 opens every store that needs none."""
    return {key: value for key, value in members if key != "schema" or value}


def decode(text: bytes) -> Manifest:
    """Parse and check a manifest, or raise ManifestError."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ManifestError(f"it is not valid JSON ({error})") from None
    if is_too_deep(document):
        raise ManifestError(f"its lists and dicts are nested more than {MAX_DEPTH} deep")
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise ManifestError(f'its "format" is not "{FORMAT}"')
    version = _build(int, document.pop("version", None), "version")
    if version < 1:
        raise ManifestError(f"there is no format version {version}")
    if version > VERSION:
        raise NewerFormatError(f"format version {version}, and this release reads up to {VERSION}")
    checksum = document.pop("crc32", None)
    manifest: Manifest = _build(Manifest, document, "manifest")
    _check(manifest)
    if checksum != f"{zlib.crc32(_CHECKSUM.sub(_BLANK_CHECKSUM, text, count=1)):08x}":
        raise ManifestError("it does not match its checksum, so it changed after it was written")
    return manifest


def is_too_deep(value: Any, limit: int = MAX_DEPTH) -> bool:
    """Level by level, without recursion. A list that holds itself is too deep."""
    level = [value]
    for _ in range(limit + 1):
        holders = {id(item): item for item in level if isinstance(item, dict | list | tuple)}
        if not holders:
            return False
        level = list(chain(*(h.values() if isinstance(h, dict) else h for h in holders.values())))
    return True


def _build(kind: Any, value: Any, where: str) -> Any:
    try:
        return schema.build(kind, value, where)
    except schema.SchemaError as error:
        raise ManifestError(str(error)) from None


def _check(manifest: Manifest) -> None:
    for array in manifest.arrays():
        if not ARRAY_FILE.fullmatch(array.file):
            raise ManifestError(f"{array.file!r} is not the name of an array inside the store")
        if array.dtype not in DTYPES:
            raise ManifestError(f"{array.file} has the unknown dtype {array.dtype!r}")
        if not _is_possible(array.shape):
            raise ManifestError(f"{array.file} has the impossible shape {array.shape!r:.60}")
        if array.narrowed:
            _check_narrowed(array, array.narrowed)
    sizes = {nodes.name: nodes.num_nodes for nodes in manifest.node_sets}
    types = {edges.type for edges in manifest.edge_sets}
    if len(sizes) != len(manifest.node_sets) or len(types) != len(manifest.edge_sets):
        raise ManifestError("it lists a node set or an edge set twice")
    if not manifest.heterogeneous and (len(sizes), len(types)) != (1, 1):
        raise ManifestError("a homogeneous graph must have one node set and one edge set")
    _check_names(manifest)
    for nodes in manifest.node_sets:
        _check_rows(nodes.attributes, nodes.num_nodes, "nodes")
        if nodes.ids and nodes.ids.offsets:
            _check_vector(nodes.ids.offsets, ("int64",), nodes.num_nodes + 1)
            _check_vector(nodes.ids.values, ("uint8",))
        elif nodes.ids:
            _check_vector(nodes.ids.values, ("int64",), nodes.num_nodes)
    for edges in manifest.edge_sets:
        if not {edges.source, edges.target} <= sizes.keys():
            raise ManifestError(f"the edge set {edges.type} names a node set that is not listed")
        _check_vector(edges.offsets, ("int64",), sizes[edges.target] + 1)
        _check_vector(edges.neighbors, ("int32", "int64"))
        _check_rows(edges.attributes, edges.num_edges, "edges")


def _check_names(manifest: Manifest) -> None:
    sets: list[Nodes | Edges] = [*manifest.node_sets, *manifest.edge_sets]
    names = {n for s in sets for n in (*s.attributes, *s.metadata.arrays, *s.metadata.values)}
    own = {*manifest.metadata.arrays, *manifest.metadata.values}
    types = {nodes.name for nodes in manifest.node_sets}
    taken = names & _RESERVED_NAMES | own & (types if manifest.heterogeneous else _RESERVED_NAMES)
    if taken:
        raise ManifestError(f"{min(taken)!r} names a part of the graph, and so no attribute")


def _check_narrowed(array: Array, rows: Narrowed) -> None:
    known = rows.encoding in storage.DTYPES and "float" in rows.dtype and rows.dtype in DTYPES
    if not _is_possible([1, *rows.row_shape]):
        raise ManifestError(f"{array.file} has the impossible row shape {rows.row_shape!r:.60}")
    if not known or (array.dtype, *array.shape[1:]) != rows.layout:
        raise ManifestError(f"{array.file} cannot hold {rows.dtype} rows as {rows.encoding}")


def _is_possible(shape: list[int]) -> bool:
    return len(shape) <= 32 and math.prod(filter(None, shape)) < 2**58


def _check_rows(attributes: Mapping[str, Array], count: int, noun: str) -> None:
    for name, array in attributes.items():
        if array.shape[:1] != [count]:
            raise ManifestError(f"{name} has shape {array.shape}, but there are {count} {noun}")


def _check_vector(array: Array, dtypes: tuple[str, ...], length: int | None = None) -> None:
    if array.dtype not in dtypes or len(array.shape) != 1 or length not in (None, array.shape[0]):
        raise ManifestError(
            f"{array.file} is {array.dtype} of shape {array.shape}, but must be "
            f"{' or '.join(dtypes)} of shape [{'n' if length is None else length}]"
        )
