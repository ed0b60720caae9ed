"""Run by each rank: the memory of a distributed table, and how evenly its rows are asked for."""

import json
import sys
from itertools import islice

import torch.distributed as dist

import stoker
from benchmarks.resident import status
from benchmarks.workloads import FANOUTS
from stoker.runtime.ranks import job_ranks
from stoker.table.storage.sharded import Sharded


def main(store: str) -> None:
    dist.init_process_group("gloo")
    graph = stoker.open(store)
    x, seeds = graph.nodes.attributes["x"], graph.nodes.attributes["train_mask"]
    degrees, order = graph.edges.offsets.diff().sort(descending=True)
    id_by_degree = order.argsort()
    # So that the first use of anything is not counted.
    stoker.Table(x[:4096], layout="distributed")
    before = status("VmRSS")
    table = stoker.Table(x, layout="distributed", weights=degrees)
    held = (status("VmRSS") - before) / x.nbytes

    graph.nodes.attributes = {}
    loader = stoker.NeighborLoader(
        graph, FANOUTS, seeds, batch_size=256, shuffle=True, distributed=True
    )
    for batch in islice(loader, 8):
        table.gather(id_by_degree[batch.n_id])
    assert isinstance(table.home, Sharded)
    results = job_ranks().gather("reporting", (held, table.home.rows_served))
    if dist.get_rank() == 0:
        print(json.dumps(dict(zip(("held", "served"), zip(*results, strict=True), strict=True))))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
