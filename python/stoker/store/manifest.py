"""A store's manifest.json, as dataclasses, key for key. The engine holds the format's rules."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from stoker._native.engine import store as native
from stoker.store.columns import EDGE_NAMES, NODE_NAMES, SPLITS, Column, Columns, Origin, Role

FORMAT = native.FORMAT
FILE_NAME = "manifest.json"
ARRAY_FILE = re.compile(r"\d+-\w+\.npy", re.ASCII)

# The one node set and edge set of a homogeneous graph.
NODE_TYPE = "node"
EDGE_TYPE = (NODE_TYPE, "to", NODE_TYPE)
MASKS = tuple(NODE_NAMES[role] for role in SPLITS)
TIME = "time"  # the attribute of a node set or an edge set that has times
MAX_NODES = 2**31 - 1  # in a node set that is imported or generated
_MOST_NARROW_BYTES = 8

_LATER_KEYS = {
    "schema",
    "timeline",
    "origin",
    "fields",
    "categories",
    "gaps",
    "missing",
    "time_format",
    "ordered",
    "part",
    "held",
    "whole_crc32",
}

# NumPy has no bfloat16, so its files hold the bits.
DTYPES: dict[str, np.dtype[Any]] = {"bfloat16": np.dtype("uint16")} | {
    name: np.dtype(name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}


def reverse_of(edge_type: tuple[str, str, str]) -> tuple[str, str, str]:
    """The type that holds these edges turned round, named as PyG names it."""
    source, relation, target = edge_type
    return target, f"rev_{relation}", source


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
    ordered: "Ordered | None" = None
    whole_crc32: str | None = None
    """If this has only the rows that a part holds, the checksum of the array with all of them."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].itemsize

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * DTYPES[self.dtype].itemsize

    @property
    def name(self) -> str:
        """The word in its file's name."""
        return self.file.partition("-")[2].removesuffix(".npy")


@dataclass(frozen=True)
class Ordered:
    """A second copy of an array, in which row i is row `positions[i]`."""

    rows: Array
    positions: Array


@dataclass(frozen=True)
class Part:
    """Says that a store has only some of its graph's lists and wide rows."""

    index: int
    count: int
    identity: str
    """The same in the parts of one partition, and in no others."""


@dataclass(frozen=True)
class HeldNodes:
    """Which part owns each node, and a bit for each whose wide rows this part holds."""

    owners: Array
    rows: Array
    num_rows: int


@dataclass(frozen=True)
class HeldEdges:
    """Where in a part's `neighbors` each node's list is. One that it does not hold is empty."""

    offsets: Array
    whole_edges: int
    loops: Array | None = None
    """How many self loops each node has, if the edges join a node set to itself."""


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
    origin: Origin | None = None
    held: HeldNodes | None = None

    usual_names = NODE_NAMES

    def wide(self) -> dict[str, Array]:
        """The attributes that parts divide, and that an order copies."""
        roles = {name: column.role for name, column in self.columns().items()}
        return {
            name: array
            for name, array in self.attributes.items()
            if roles.get(name) == Role.FEATURES
            or (name not in roles and array.row_bytes > _MOST_NARROW_BYTES)
        }


@dataclass(frozen=True)
class Timeline:
    """An edge set in the order of the times that the attributes of these names give it.

    The last two are None if no edge has moved.
    """

    of_edges: str | None
    of_sources: str | None
    times: Array
    neighbors: Array | None = None
    edge_ids: Array | None = None

    @property
    def arrays(self) -> tuple[Array | None, ...]:
        return self.times, self.neighbors, self.edge_ids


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
    timeline: Timeline | None = None
    held: HeldEdges | None = None

    usual_names = EDGE_NAMES

    @property
    def type(self) -> tuple[str, str, str]:
        return self.source, self.relation, self.target

    @property
    def own_offsets(self) -> Array:
        """Those that cut this store's `neighbors` into lists."""
        return self.held.offsets if self.held else self.offsets

    @property
    def num_edges(self) -> int:
        """Of the whole graph."""
        return self.held.whole_edges if self.held else self.neighbors.shape[0]

    def per_edge(self) -> list[Array]:
        """The arrays that have a row for each edge."""
        timed = filter(None, self.timeline.arrays if self.timeline else ())
        return [self.neighbors, *self.attributes.values(), *timed]


@dataclass(frozen=True)
class Manifest:
    """Everything in a store but the data."""

    node_sets: list[Nodes]
    edge_sets: list[Edges]
    heterogeneous: bool = False
    metadata: Metadata = field(default_factory=Metadata)
    part: Part | None = None

    @property
    def version(self) -> int:
        """The lowest whose readers would not misread this store."""
        return 2 if self.part else 1

    def arrays(self) -> Iterator[Array]:
        """Yield every array of the graph."""
        for nodes in self.node_sets:
            yield from (*nodes.attributes.values(), *nodes.metadata.arrays.values())
            if nodes.ids:
                yield from filter(None, (nodes.ids.values, nodes.ids.offsets))
            if nodes.held:
                yield from (nodes.held.owners, nodes.held.rows)
        for edges in self.edge_sets:
            yield from (edges.offsets, edges.neighbors)
            yield from (*edges.attributes.values(), *edges.metadata.arrays.values())
            if edges.timeline:
                yield from filter(None, edges.timeline.arrays)
            if edges.held:
                yield from filter(None, (edges.held.offsets, edges.held.loops))
        yield from self.metadata.arrays.values()

    def files(self) -> list[Array]:
        """Every file of the store, once: the graph's arrays, and their ordered copies."""
        found = {array.file: array for array in self.arrays()}
        for ordered in [array.ordered for array in self.arrays() if array.ordered]:
            found |= {array.file: array for array in (ordered.rows, ordered.positions)}
        return list(found.values())

    def with_arrays(self, change: Callable[[Array], Array]) -> "Manifest":
        """The same, but for each of `arrays()`."""
        changed: Manifest = _with_arrays(self, change)
        return changed


def encode(manifest: Manifest) -> bytes:
    """Return the file's bytes, or raise InputError with the rule that they would break."""
    return _sealed({"version": manifest.version} | asdict(manifest, dict_factory=_keys))


def with_copies(text: bytes, copies: Mapping[str, Ordered]) -> bytes:
    """Give a manifest these ordered copies, by the file that they copy, and no others.

    All else stays, even the keys that this release does not know.
    """
    document = json.loads(text)
    for nodes in document["node_sets"]:
        for array in nodes["attributes"].values():
            array.pop("ordered", None)
            if copy := copies.get(array["file"]):
                array["ordered"] = asdict(copy, dict_factory=_keys)
    return _sealed(document)


def decode(text: bytes) -> Manifest:
    """Read a manifest that the engine has checked."""
    manifest: Manifest = _build(Manifest, json.loads(text))
    return manifest


def _sealed(document: dict[str, Any]) -> bytes:
    blank = "00000000"
    head = {"format": FORMAT, "version": document["version"], "crc32": blank}
    text = json.dumps(head | document | head, indent=1).encode() + b"\n"
    text = text.replace(blank.encode(), native.manifest_checksum(text).encode(), 1)
    native.check_manifest(text)
    return text


def _keys(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """Release 0.1.0 refuses the keys that came after it, so they are left out where empty."""
    return {key: value for key, value in members if value or key not in _LATER_KEYS}


def _with_arrays(value: Any, change: Callable[[Array], Array]) -> Any:
    if isinstance(value, Array):
        return change(value)
    if isinstance(value, list):
        return [_with_arrays(item, change) for item in value]
    if isinstance(value, dict):
        return {key: _with_arrays(item, change) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **_with_arrays(vars(value), change))
    return value


@cache
def _members(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {member.name: hints[member.name] for member in fields(kind)}


def _build(kind: Any, value: Any) -> Any:
    """`value` as the annotation `kind`, less the keys that this release does not know."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _build(arguments[0], value)
    if origin is list:
        return [_build(arguments[0], item) for item in value]
    if origin is dict:
        return {key: _build(arguments[1], item) for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        known = _members(kind).items()
        return kind(**{name: _build(hint, value[name]) for name, hint in known if name in value})
    return value
