"""How large the work is: that of the goal, or just enough to show that the code runs."""

from dataclasses import dataclass
from pathlib import Path

import stoker
from benchmarks import workloads
from benchmarks.step.measure import HIDDEN


@dataclass(frozen=True)
class Size:
    scale: float
    """Of ogbn-products."""
    fanouts: list[int]
    batch_size: int
    hidden: int
    epochs: int
    """Timed, after one that is not."""
    table_bytes: int

    def store(self) -> Path:
        return workloads.store("products", self.scale)

    def loader(self, gather: bool = True, labor: bool = False) -> stoker.NeighborLoader:
        """Over the training nodes, with `x` and `y` alone."""
        graph = stoker.open(self.store())
        attributes = graph.nodes.attributes
        graph.nodes.attributes = {name: attributes[name] for name in ("x", "y")}
        return stoker.NeighborLoader(
            graph,
            self.fanouts,
            attributes["train_mask"],
            batch_size=self.batch_size,
            shuffle=True,
            seed=0,
            device="cuda",
            gather=gather,
            labor=labor,
        )


FULL = Size(1, workloads.FANOUTS, workloads.BATCH_SIZE, HIDDEN, epochs=3, table_bytes=1 << 30)
SMALL = Size(0.0002, [2, 2], 13, 8, epochs=1, table_bytes=1 << 16)
