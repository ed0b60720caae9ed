"""Times a gather from disk, and fio's replay of the very same reads. Each has one thread."""

import json
import statistics
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import stoker
from benchmarks.step.measure import arguments
from benchmarks.workloads import FANOUTS
from stoker._native.engine.table import read_totals, uses_io_uring
from stoker.store.npy import DATA_OFFSET

# The engine's, which `main` checks by the reads that it counts.
WIDEST_GAP, LONGEST_READ = 16 << 10, 256 << 10
FIO = [
    *("fio", "--name=replay", "--readonly", "--output-format=json", "--replay_no_stall=1"),
    *("--ioengine=io_uring", "--direct=1", "--fixedbufs"),
]
# It gets the better of these: a deep queue for small reads, and a short one for long ones.
FIO_QUEUES = [
    ["--iodepth=256", "--iodepth_batch_submit=32", "--iodepth_batch_complete_max=256"],
    ["--iodepth=32", "--iodepth_batch_submit=8", "--iodepth_batch_complete_max=32"],
]


def merged(ids: NDArray[np.int64], width: int, sector: int) -> list[tuple[int, int]]:
    """The offset and size of each read."""
    spans: list[list[int]] = []
    for offset in (DATA_OFFSET + ids * width).tolist():
        begin, end = spans[-1] if spans else (0, -WIDEST_GAP)
        if offset - end <= WIDEST_GAP and offset + width <= begin + LONGEST_READ:
            spans[-1][1] = offset + width
        else:
            spans.append([offset // sector * sector, offset + width])
    return [(begin, -(-(end - begin) // sector) * sector) for begin, end in spans]


def fio_seconds(file: Path, reads: list[tuple[int, int]], queue: list[str]) -> float:
    actions = ["add", "open", *(f"read {offset} {size}" for offset, size in reads), "close"]
    with tempfile.NamedTemporaryFile("w") as log:
        print("fio version 2 iolog", *(f"{file} {each}" for each in actions), sep="\n", file=log)
        log.flush()
        output = subprocess.check_output([*FIO, *queue, f"--read_iolog={log.name}"], text=True)
    done = json.loads(output[output.index("{") :])["jobs"][0]["read"]
    assert done["total_ios"] == len(reads)
    return float(done["runtime"] / 1000)


def compare(table: stoker.Table, file: Path, ids: NDArray[np.int64], fio: bool) -> dict[str, Any]:
    def gather(ids: Any) -> tuple[float, int, int]:
        (reads, nbytes), began = read_totals(), time.perf_counter()
        table.gather(ids, torch.float16)
        return time.perf_counter() - began, read_totals()[0] - reads, read_totals()[1] - nbytes

    sector = max(512, gather([0])[2])
    reads = merged(np.sort(ids), table.format.nbytes, sector)
    ours, theirs = [], []
    for _ in range(arguments()["repeats"]):
        seconds, count, nbytes = gather(ids)
        ours.append(seconds)
        theirs.append([fio_seconds(file, reads, queue) for queue in FIO_QUEUES if fio])
        assert np.allclose([count, nbytes], [len(reads), sum(size for _, size in reads)], 0.01)
    best = min(map(statistics.median, zip(*theirs, strict=True)), default=None)
    return {"seconds": statistics.median(ours), "fio": best, "reads": count, "bytes": nbytes}


def main() -> None:
    given = arguments()
    graph = stoker.open(given["store"])
    attributes, graph.nodes.attributes = graph.nodes.attributes, {}
    table = stoker.Table(attributes["x"], "disk")
    assert table.home.file
    table.home.file.ordered = None
    file = Path(f"/proc/self/fd/{table.home.file.descriptor}").resolve()
    loader = stoker.NeighborLoader(
        graph,
        FANOUTS,
        attributes["train_mask"],
        batch_size=given["batch_size"],
        shuffle=True,
        seed=0,
    )
    batches = [batch.n_id.numpy() for batch in islice(loader, max(given["windows"]))]
    torch.set_num_threads(1)
    results = []
    for window in given["windows"]:
        ids = np.unique(np.concatenate(batches[:window]))
        ids = np.random.default_rng(0).permutation(ids[ids < given["rows"]])
        results.append(compare(table, file, ids, given["fio"]))
    print(json.dumps({"io_uring": uses_io_uring(), "windows": results}))


if __name__ == "__main__":
    main()
