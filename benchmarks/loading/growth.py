"""Prints the resident memory after each of many epochs."""

import json
import sys
from itertools import islice

from benchmarks.loading.loaders import stoker_loader
from benchmarks.resident import status
from benchmarks.workloads import BATCH_SIZE, load


def main(folder: str, fanouts: list[int], epochs: int) -> None:
    attributes = {key: load(folder, key) for key in ("x", "y")}
    train = load(folder, "train")
    make = stoker_loader(load(folder, "edge_index"), len(attributes["x"]), train)
    batches, _ = make(fanouts, attributes, 0)
    resident = []
    for _ in range(epochs):
        sum(batch.batch_size for batch in islice(batches, -(-len(train) // BATCH_SIZE)))
        resident.append(status("VmRSS"))
    print(json.dumps(resident))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
