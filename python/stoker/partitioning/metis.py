"""METIS, for graphs that are small enough to hold in memory."""

from importlib import import_module
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from stoker.partitioning.lists import Lists
from stoker.runtime.errors import InputError

_TOTAL_SIZE = 1 << 28  # METIS takes integers, and may be built to add them in 32 bits.


def library() -> ModuleType:
    try:
        return import_module("pymetis")
    except ImportError:
        raise InputError("partitioning needs METIS: pip install pymetis") from None


def split(lists: Lists, sizes: NDArray[np.float32], count: int, seed: int) -> NDArray[np.uint8]:
    """Cut a contracted graph into pieces of equal size. No node may be near the size of one."""
    pymetis, [edges] = library(), lists.edge_sets
    assert edges.weights is not None
    index = pymetis.zero_copy_dtype()
    graph = pymetis.CSRAdjacency(
        edges.offsets.read().astype(index), edges.neighbors.read().astype(index)
    )
    _, pieces = pymetis.part_graph(
        count,
        graph,
        vweights=np.ceil(sizes * (_TOTAL_SIZE / sizes.sum())).astype(index),
        eweights=edges.weights.read().astype(index),
        recursive=False,
        options=pymetis.Options(seed=seed % 2**31),
    )
    return np.array(pieces, np.uint8)
