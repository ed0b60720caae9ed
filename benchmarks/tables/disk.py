"""Reads real batches' rows from a store's file, with no cache of hot rows, and times each batch."""

import json
import mmap
import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import stoker
from benchmarks.workloads import BATCH_SIZE, FANOUTS


def sample(store: str, out: str, count: int) -> None:
    graph = stoker.open(store)
    seeds, graph.nodes.attributes = graph.nodes.attributes["train_mask"], {}
    loader = stoker.NeighborLoader(
        graph, FANOUTS, seeds, batch_size=BATCH_SIZE, shuffle=True, seed=0
    )
    np.savez(out, *(batch.n_id.numpy() for batch in islice(loader, count)))


def memmap_reader(store: str) -> Callable[[Any], Any]:
    rows: Any = np.load(next(Path(store).glob("*-x.npy")), mmap_mode="r")
    rows._mmap.madvise(mmap.MADV_RANDOM)

    def read(ids: Any) -> Any:
        order = ids.argsort()
        out = np.empty((len(ids), rows.shape[1]), rows.dtype)
        out[order] = rows[ids[order]]
        return out

    return read


def stoker_reader(store: str) -> Callable[[Any], Any]:
    return stoker.Table(stoker.open(store).nodes.attributes["x"], "disk").gather


def main(role: str, store: str, batches: str, count: str = "0") -> None:
    seconds = []
    if role == "sample":
        sample(store, batches, int(count))
    else:
        read = {"stoker": stoker_reader, "memmap": memmap_reader}[role](store)
        for ids in np.load(batches).values():
            began = time.perf_counter()
            read(ids)
            seconds.append(time.perf_counter() - began)
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
