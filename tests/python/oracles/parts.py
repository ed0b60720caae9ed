"""Random partitions, each part in a folder that has no other."""

import numpy as np

from stoker.store.parts import Replicas, write_parts
from stoker.store.reader import read_store


def scatter_parts(graph, folder, count, seed=0, replicas=0.2):
    """Writes `folder/whole`, and part K into `folder/K`. Returns the owners, by node type."""
    folder.mkdir(exist_ok=True)
    graph.save(folder / "whole")
    random = np.random.default_rng(seed)
    sizes = {name: nodes.num_nodes for name, nodes in graph.node_sets.items()}
    owners = {name: random.integers(count, size=n, dtype=np.uint8) for name, n in sizes.items()}

    def some(_):
        return {name: random.random(n) < replicas for name, n in sizes.items()}

    with read_store(folder / "whole") as store:
        write_parts(
            store,
            folder / "all",
            count,
            owners,
            lambda _: Replicas(*map(some, "lr")),
            replace=False,
        )
    for rank in range(count):
        (folder / str(rank)).mkdir()
        (folder / "all" / f"part-{rank}").rename(folder / str(rank) / f"part-{rank}")
    return owners
