"""Deals a store's arrays to its parts, in one pass, with a few bytes of memory for each node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.runtime.progress import Progress
from stoker.store.manifest import Array, Edges, HeldEdges, HeldNodes, Manifest, Nodes, Ordered
from stoker.store.npy import Chunks, chunk_ranges
from stoker.store.ordered import inverse
from stoker.store.reader import StoreReader
from stoker.store.writer import StoreWriter

Mask = NDArray[np.bool_]
Places = NDArray[np.int64]


class Holding:
    """Which lists and rows one part holds. It is kept in the part's files, and not in memory."""

    def __init__(
        self,
        writer: StoreWriter,
        store: StoreReader,
        index: int,
        owners: Mapping[str, NDArray[np.uint8]],
        lists: Mapping[str, Mask],
        rows: Mapping[str, Mask],
    ) -> None:
        self.writer = writer
        self.nodes: dict[str, HeldNodes] = {}
        self.edges: dict[tuple[str, str, str], HeldEdges] = {}
        for name, owner in owners.items():
            held = (owner == index) | rows.get(name, False)
            self.nodes[name] = HeldNodes(
                writer.write("owners", owner, "uint8"),
                writer.write("held_rows", _packed(held)),
                int(np.count_nonzero(held)),
            )
        for edges in store.manifest.edge_sets:
            held = (owners[edges.target] == index) | lists.get(edges.target, False)
            offsets = writer.write_chunks("held_offsets", "int64", _offsets(store, edges, held))
            self.edges[edges.type] = HeldEdges(offsets, edges.num_edges)

    def arrays(self) -> Iterator[Array]:
        for _, nodes in sorted(self.nodes.items()):
            yield from (nodes.owners, nodes.rows)
        yield from (edges.offsets for edges in self.edges.values())


class Divider:
    """Reads each of a store's arrays once, and gives every part its share."""

    def __init__(self, store: StoreReader, holdings: Sequence[Holding]) -> None:
        self._store = store
        self._holdings = holdings
        self._advance: Callable[[int], None]

    def write(self, progress: Progress) -> list[Manifest]:
        """Writes every part's arrays, and returns what describes them."""
        whole = self._store.manifest
        shares: dict[int, list[Array]] = {}  # By the `id` of the whole's array: each part's.
        self._require_space()
        with progress("Writing parts", sum(a.nbytes for a in whole.files())) as self._advance:
            for nodes in whole.node_sets:
                shares |= {id(a): self._deal_rows(nodes, a) for a in nodes.wide().values()}
            for edges in whole.edge_sets:
                shares |= self._deal_edges(edges)
            shares |= {id(a): self._copy(a) for a in whole.arrays() if id(a) not in shares}
        return [self._manifest(index, shares) for index in range(len(self._holdings))]

    def _manifest(self, index: int, shares: dict[int, list[Array]]) -> Manifest:
        own = self._store.manifest.with_arrays(lambda array: shares[id(array)][index])
        holding = self._holdings[index]
        return replace(
            own,
            node_sets=[replace(nodes, held=holding.nodes[nodes.name]) for nodes in own.node_sets],
            edge_sets=[replace(edges, held=holding.edges[edges.type]) for edges in own.edge_sets],
        )

    def _require_space(self) -> None:
        whole = self._store.manifest
        size = len(self._holdings) * sum(array.nbytes for array in whole.arrays())
        for holding in self._holdings:
            for nodes in whole.node_sets:
                rows = holding.nodes[nodes.name].num_rows
                for array in nodes.wide().values():
                    size += rows * array.row_bytes * (2 if array.ordered else 1) - array.nbytes
            for edges in whole.edge_sets:
                count = int(holding.writer.read(holding.edges[edges.type].offsets)[-1])
                size += sum(count * array.row_bytes - array.nbytes for array in edges.per_edge())
        self._holdings[0].writer.require_space(size)

    def _copy(self, array: Array) -> list[Array]:
        copies = self._deal(
            array, self._store.rows(array), lambda _, chunk, rows: rows, array.shape
        )
        return [replace(copy, whole_crc32=None) for copy in copies]

    def _deal_rows(self, nodes: Nodes, array: Array) -> list[Array]:
        marks = [each.nodes[nodes.name].rows for each in self._holdings]
        shares = self._deal_marked(array, marks)
        if array.ordered is None:
            return shares
        orders = self._deal_order(array.ordered, marks)
        return [replace(a, ordered=order) for a, order in zip(shares, orders, strict=True)]

    def _deal_order(self, ordered: Ordered, marks: list[Array]) -> list[Ordered]:
        """Each part's rows keep the order that they have among all."""
        for _ in self._store.rows(ordered.positions):  # For its checksum.
            pass
        order = inverse(self._store.map(ordered.positions))
        if order is None:
            self._store.refuse(f"{ordered.positions.file} does not give each row its own position")
        positions, moved = [], []
        for holding, bits in zip(self._holdings, marks, strict=True):
            writer, count = holding.writer, len(order)
            held = _unpacked(writer.read(bits), range(count))
            in_order = held[order]
            own = inverse(held.cumsum(dtype=order.dtype)[order[in_order]] - 1)
            assert own is not None
            positions.append(writer.write("positions", own))
            moved.append(writer.write("marks", _packed(in_order)))
        rows = self._deal_marked(ordered.rows, moved)
        for holding, bits in zip(self._holdings, moved, strict=True):
            holding.writer.remove(bits)
        return list(map(Ordered, rows, positions))

    def _deal_marked(self, array: Array, marks: list[Array]) -> list[Array]:
        def select(index: int, chunk: range, rows: NDArray[Any]) -> NDArray[Any]:
            bits = self._holdings[index].writer.read(marks[index])
            return rows.compress(_unpacked(bits, chunk), axis=0)

        return self._deal(array, self._store.rows(array), select)

    def _deal_edges(self, edges: Edges) -> dict[int, list[Array]]:
        shares = {
            id(a): self._deal_lists(edges, a, self._store.rows(a)) for a in edges.per_edge()[1:]
        }
        chunks = self._store.rows(edges.neighbors)
        if edges.source == edges.target:
            chunks = self._counting_loops(edges, chunks)
        return shares | {id(edges.neighbors): self._deal_lists(edges, edges.neighbors, chunks)}

    def _counting_loops(self, edges: Edges, chunks: Chunks) -> Chunks:
        """A GCN needs every node's degree without its loops, which only its list would tell."""
        loops = np.zeros(edges.offsets.shape[0] - 1, np.int32)
        for chunk, sources in chunks:
            offsets = self._store.map(edges.offsets)
            nodes = _lists_in(offsets, chunk)
            counts = np.diff(offsets[nodes.start : nodes.stop + 1].clip(chunk.start, chunk.stop))
            targets = np.arange(nodes.start, nodes.stop, dtype=sources.dtype).repeat(counts)
            np.add.at(loops, sources[sources == targets], 1)
            yield chunk, sources
        for holding in self._holdings:
            array = holding.writer.write("loops", loops)
            holding.edges[edges.type] = replace(holding.edges[edges.type], loops=array)

    def _deal_lists(self, edges: Edges, array: Array, chunks: Chunks) -> list[Array]:
        names_edges = edges.timeline is not None and array is edges.timeline.edge_ids

        def select(index: int, chunk: range, rows: NDArray[Any]) -> NDArray[Any]:
            # Mapped anew, so that the pages of earlier chunks are let go.
            holding = self._holdings[index]
            own = holding.writer.read(holding.edges[edges.type].offsets)
            places, first = _held_places(self._store.map(edges.offsets), own, chunk)
            taken = rows.take(places - chunk.start, axis=0)
            # An edge moves only within its list, so its id shifts as its place does.
            return taken - places + np.arange(first, first + len(places)) if names_edges else taken

        return self._deal(array, chunks, select)

    def _deal(
        self,
        array: Array,
        chunks: Chunks,
        select: Callable[[int, range, Any], Any],
        shape: list[int] | None = None,
    ) -> list[Array]:
        """Gives each part what `select` takes for it from each chunk."""
        files = [h.writer.begin(array.name, array.dtype, array.shape[1:]) for h in self._holdings]
        for chunk, rows in chunks:
            for index, file in enumerate(files):
                file.append(select(index, chunk, rows))
            self._advance(rows.nbytes)
        return [
            replace(f.finish(shape), narrowed=array.narrowed, whole_crc32=array.crc32)
            for f in files
        ]


def _offsets(store: StoreReader, edges: Edges, held: Mask) -> Iterator[Places]:
    """Those of a CSC that has only the held nodes' lists."""
    ends = store.map(edges.offsets)[[0, -1]].tolist()
    total = np.zeros(1, np.int64)
    yield total
    for nodes in chunk_ranges(len(held), 8):
        whole = store.map(edges.offsets)[nodes.start : nodes.stop + 1]
        if ends != [0, edges.num_edges] or (whole[1:] < whole[:-1]).any():
            store.refuse(f"{edges.offsets.file} does not rise from 0 to the number of edges")
        total = total[-1] + (np.diff(whole) * held[nodes.start : nodes.stop]).cumsum()
        yield total


def _lists_in(offsets: Places, edges: range) -> range:
    first, last = offsets.searchsorted([edges.start, edges.stop - 1], "right").tolist()
    return range(first - 1, last)


def _held_places(whole: Places, own: Places, edges: range) -> tuple[Places, int]:
    """Which of these edges a part holds, and the position in the part of the first of those."""
    lists = _lists_in(whole, edges)
    nodes = lists.start + np.flatnonzero(np.diff(own[lists.start : lists.stop + 1]))
    if not len(nodes):
        return nodes, 0
    starts, ends = whole[nodes].clip(min=edges.start), whole[nodes + 1].clip(max=edges.stop)
    counts = ends - starts
    places = np.repeat(ends - counts.cumsum(), counts)
    places += np.arange(len(places))
    return places, int(own[nodes[0]] + starts[0] - whole[nodes[0]])


def _packed(mask: Mask) -> NDArray[np.uint8]:
    return np.packbits(mask, bitorder="little")


def _unpacked(bits: NDArray[np.uint8], chunk: range) -> Mask:
    some = np.unpackbits(bits[chunk.start // 8 : -(-chunk.stop // 8)], bitorder="little")
    return some[chunk.start % 8 :][: len(chunk)].view(bool)
