"""A partition's folder, which has a store `part-K` for each part: finding and writing them."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from dataclasses import replace as changed
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stoker._native.engine import store as native
from stoker.runtime.atomic import Stage
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.store.division import Divider, Holding
from stoker.store.manifest import FILE_NAME, Edges, Manifest, Nodes, Part, decode
from stoker.store.reader import StoreReader, read_store
from stoker.store.writer import StoreWriter, check_store, is_vacant, staged

MAX_PARTS = native.MAX_PARTS
_NAME = re.compile(r"part-(0|[1-9][0-9]{0,2})")


@dataclass(frozen=True)
class Replicas:
    """What one part holds besides its own, as masks by node set."""

    lists: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    """In every edge set whose target is that node set."""
    rows: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)


def row_bytes(nodes: Nodes) -> int:
    """What a part takes for each node whose rows it holds."""
    return sum(array.row_bytes for array in nodes.wide().values())


def list_bytes(edges: Edges) -> int:
    """What a part takes for each edge that it holds."""
    return sum(array.row_bytes for array in edges.per_edge())


def least_bytes(whole: Manifest, parts: int) -> int:
    """What so many parts take together without any replica."""
    divided = {array.file for nodes in whole.node_sets for array in nodes.wide().values()}
    divided |= {array.file for edges in whole.edge_sets for array in edges.per_edge()}
    copied = sum(array.nbytes for array in whole.arrays() if array.file not in divided)
    added = sum(nodes.num_nodes for nodes in whole.node_sets) * 9 // 8  # Owners, and a bit.
    for edges in whole.edge_sets:
        loops = 4 * (edges.offsets.shape[0] - 1) if edges.source == edges.target else 0
        added += edges.offsets.nbytes + loops
    return sum(array.nbytes for array in whole.files()) + (parts - 1) * copied + parts * added


def parts_in(folder: str | os.PathLike[str]) -> dict[int, Path]:
    """The parts that are on this machine, by the numbers in their names."""
    if not Path(folder).is_dir() or (Path(folder) / FILE_NAME).exists():
        return {}
    named = ((_NAME.fullmatch(path.name), path) for path in Path(folder).iterdir())
    return dict(sorted((int(name[1]), path) for name, path in named if name and path.is_dir()))


def is_partition(path: str | os.PathLike[str]) -> bool:
    return bool(parts_in(path))


def count_parts(folder: str | os.PathLike[str]) -> int:
    """How many parts the partition has, of which one is enough here."""
    return _part_at(*next(iter(parts_in(folder).items()))).count


def check_parts(folder: str | os.PathLike[str]) -> dict[int, Path]:
    """`parts_in`, if they are all of one partition."""
    paths = parts_in(folder)
    parts = {path: _part_at(index, path).identity for index, path in paths.items()}
    first = next(iter(parts))
    for path in (path for path, identity in parts.items() if identity != parts[first]):
        raise InputError(
            f"{first} and {path} are of different partitions; copy all the parts from one "
            "`stoker partition`"
        )
    return paths


def find_part(folder: Path, rank: int, size: int) -> Path:
    """The store that this rank of so many opens. It reads no other, if that one is there."""
    here = parts_in(folder)
    count = _part_at(rank, here[rank]).count if rank in here else count_parts(folder)
    if count != size:
        job = "this is a single process" if size == 1 else f"there are {size} ranks"
        raise InputError(
            f"{folder} is a graph in {count} parts, one for each rank, but {job}; use the store "
            f"that it was made from, or {count} ranks (`--devices {count}`, or torchrun with "
            "torch.distributed.init_process_group() before stoker.open)"
        )
    if rank not in here:
        raise InputError(
            f"rank {rank} needs {folder / _name(rank)}, but this machine has only "
            f"{', '.join(map(_name, here))}; copy that part here, or give this machine other ranks"
        )
    return here[rank]


def _name(index: int) -> str:
    return f"part-{index}"


def _part_at(index: int, path: Path) -> Part:
    with read_store(path) as store:
        part = store.manifest.part
    if part is None or part.index != index:
        holds = f"part {part.index}" if part else "a whole graph"
        raise InputError(f"{path} holds {holds}; copy the parts under the names that they had")
    return part


def check_destination(out: Path, replace: bool) -> None:
    """Refuse to write a partition over anything but a partition."""
    if is_vacant(out):
        return
    if not (parts := parts_in(out).values()):
        raise InputError(
            f"{out} exists and is not a partition, so it is never replaced; choose another path"
        )
    for entry in sorted(set(out.iterdir()).difference(parts)):
        raise InputError(
            f"{entry} is not one of the parts, and replacing them would delete it; move it, or "
            "choose another path"
        )
    for path in parts:
        check_store(path, replace=True)
        if _is_whole(path):
            raise InputError(
                f"{path} holds a whole graph and no part, so it is never replaced; choose another "
                "path"
            )
    if not replace:
        raise InputError(f"{out} already holds a partition; add --force to replace it")


def _is_whole(path: Path) -> bool:
    with suppress(InputError):  # A damaged part may be replaced.
        return decode(native.read_manifest(path)).part is None
    return False


def write_parts(
    store: StoreReader,
    out: Path,
    parts: int,
    owners: Mapping[str, NDArray[np.uint8]],
    replicas: Callable[[int], Replicas],
    *,
    replace: bool,
    progress: Progress = silent,
) -> None:
    """Write all the parts or none, reading the store once. `replicas` is called once a part."""
    store.require_whole("partitioning")
    if not 1 <= parts <= MAX_PARTS:
        raise InputError(f"there are {parts} parts, but there must be from 1 to {MAX_PARTS}")
    for nodes in store.manifest.node_sets:
        assert owners[nodes.name].shape == (nodes.num_nodes,)
        assert owners[nodes.name].max(initial=0) < parts
    with staged(out, partial(check_destination, replace=replace)) as stage, ExitStack() as files:
        holdings = []
        for index in range(parts):
            own = Stage(stage.folder / _name(index), stage.scratch / _name(index))
            own.folder.mkdir()
            own.scratch.mkdir()
            extra = replicas(index)
            writer = StoreWriter(own, files)
            holdings.append(Holding(writer, store, index, owners, extra.lists, extra.rows))
        manifests = Divider(store, holdings).write(progress)
        # What a part holds follows from the whole graph and from these arrays.
        choices = [array.crc32 for holding in holdings for array in holding.arrays()]
        identity = hashlib.sha256(" ".join([store.digest, *choices]).encode()).hexdigest()[:16]
        for index, (holding, contents) in enumerate(zip(holdings, manifests, strict=True)):
            holding.writer.describe(changed(contents, part=Part(index, parts, identity)))
