"""A store's manifest.json, as dataclasses, key for key. The engine holds the format's rules."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin

import numpy as np

from stoker._native.engine import store as native
from stoker.store.columns import EDGE_NAMES, NODE_NAMES, SPLITS, Column, Columns, Origin

FORMAT, VERSION = native.FORMAT, native.VERSION
FILE_NAME = "manifest.json"
ARRAY_FILE = re.compile(r"\d+-\w+\.npy", re.ASCII)

# The one node set and edge set of a homogeneous graph.
NODE_TYPE = "node"
EDGE_TYPE = (NODE_TYPE, "to", NODE_TYPE)
MASKS = tuple(NODE_NAMES[role] for role in SPLITS)
TIME = "time"  # the attribute of a node set or an edge set that has times
MAX_NODES = 2**31 - 1  # in a node set that is imported or generated

_LATER_KEYS = {
    "schema",
    "timeline",
    "origin",
    "fields",
    "categories",
    "gaps",
    "missing",
    "time_format",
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
    origin: Origin | None = None

    usual_names = NODE_NAMES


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
            if edges.timeline:
                yield from filter(None, edges.timeline.arrays)
        yield from self.metadata.arrays.values()


def encode(manifest: Manifest) -> bytes:
    """Return the file's bytes, or raise InputError with the rule that they would break."""
    blank = "00000000"
    head = {"format": FORMAT, "version": VERSION, "crc32": blank}
    text = json.dumps(head | asdict(manifest, dict_factory=_keys), indent=1).encode() + b"\n"
    text = text.replace(blank.encode(), native.manifest_checksum(text).encode(), 1)
    native.check_manifest(text)
    return text


def decode(text: bytes) -> Manifest:
    """Read a manifest that the engine has checked."""
    manifest: Manifest = _build(Manifest, json.loads(text))
    return manifest


def _keys(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """Release 0.1.0 refuses the keys that came after it, so they are left out where empty."""
    return {key: value for key, value in members if value or key not in _LATER_KEYS}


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
        known = [member for member in fields(kind) if member.name in value]
        return kind(**{member.name: _build(member.type, value[member.name]) for member in known})
    return value
