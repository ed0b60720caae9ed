"""`stoker.DataLoader` against PyG's at its best number of workers, on molecule-sized graphs.

The graphs have the shapes of ogbg-molhiv's: 26 atoms with 9 features, and 56 directed bonds with 3.
Name data sets to run only those: packed, list, typed, own-inc, transform, large.
"""

import itertools
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.loader import DataLoader as PygLoader

import stoker
from benchmarks.table import Row, print_table
from stoker._native.engine.core import usable_cores

BATCH_SIZE = 128
GRAPHS = 80 * BATCH_SIZE
ROUNDS = 5
LEAST_SECONDS = 0.3  # Of a round: about one of PyG's passes.
TARGET = 10


class Packed(InMemoryDataset):
    def __init__(self, graphs: list[Any], transform: Callable[[Data], Data] | None = None) -> None:
        super().__init__(transform=transform)
        self.data, self.slices = self.collate(graphs)


class OwnInc(Data):
    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return len(self["x"]) if key == "edge_index" else 0


def molecules(count: int = GRAPHS, atoms: int = 26, kind: type = Data) -> list[Data]:
    torch.manual_seed(0)
    sizes = torch.randint(atoms // 3, 2 * atoms - atoms // 3 + 1, (count,)).tolist()
    return [
        kind(
            x=torch.randint(100, (size, 9)),
            edge_index=torch.randint(size, (2, 2 * size + 4)),
            edge_attr=torch.randint(5, (2 * size + 4, 3)),
            y=torch.rand(1, 1),
        )
        for size in sizes
    ]


def typed(molecule: Data) -> HeteroData:
    graph, atoms = HeteroData(y=molecule.y), len(molecule["x"])
    graph["atom"].x = molecule.x
    graph["ring"].x = torch.rand(3, 4)
    graph["atom", "bond", "atom"].edge_index = molecule.edge_index
    graph["atom", "bond", "atom"].edge_attr = molecule.edge_attr
    graph["atom", "in", "ring"].edge_index = torch.stack([torch.arange(atoms)] * 2) % 3
    return graph


def with_float_features(graph: Data) -> Data:
    graph.x = graph["x"].float()
    return graph


# By name: a label, the data set, and whether the target is for it.
DATA_SETS: dict[str, tuple[str, Callable[[], Any], bool]] = {
    "packed": ("InMemoryDataset", lambda: Packed(molecules()), True),
    "list": ("List of Data", molecules, True),
    "typed": ("Typed graphs", lambda: Packed(list(map(typed, molecules(GRAPHS // 2)))), False),
    "own-inc": ("List, with its own __inc__", lambda: molecules(GRAPHS // 2, kind=OwnInc), False),
    "transform": (
        "With a transform",
        lambda: Packed(molecules(GRAPHS // 2), with_float_features),
        False,
    ),
    "large": ("1,000 nodes a graph", lambda: Packed(molecules(GRAPHS // 4, 1000)), False),
}


def milliseconds_a_batch(loader: Iterable[Any]) -> float:
    """Over whole passes, their starts included."""
    began, batches = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < LEAST_SECONDS:
        batches += sum(1 for _ in loader)
    return 1000 * seconds / batches


def loaders(kind: type, dataset: Any, counts: Iterable[int]) -> dict[int, Any]:
    return {
        count: kind(dataset, BATCH_SIZE, True, num_workers=count, persistent_workers=count > 0)
        for count in counts
    }


def compare(label: str, make: Callable[[], Any], has_target: bool) -> Iterator[Row]:
    """Each library has a data set of its own, as PyG's passes fill its cache. That is not timed."""
    cores = usable_cores()
    counts = sorted({0, cores, *(count for count in (1, 2, 4, 8, 16) if count < cores)})
    dataset = make()
    ours = loaders(stoker.DataLoader, dataset, counts if _needs_python(dataset) else [0])
    theirs = loaders(PygLoader, make(), counts)
    times: dict[Any, list[float]] = {each: [] for each in [*ours.values(), *theirs.values()]}
    for _, loader in itertools.product(range(1 + ROUNDS), times):
        times[loader].append(milliseconds_a_batch(loader))
    (mine, my_workers), (other, workers) = (
        min((statistics.median(times[loader][1:]), count) for count, loader in group.items())
        for group in (ours, theirs)
    )
    result = f"Stoker {mine:.2f} ({my_workers} workers), PyG {other:.2f} ({workers} workers)"
    target = (f"{TARGET}×", other >= TARGET * mine) if has_target else ("", None)
    yield Row(f"{label}, ms a batch", f"{result}: {other / mine:.1f}×", *target)


def _needs_python(dataset: Any) -> bool:
    return bool(stoker.DataLoader(dataset).why_not_packed)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_table([row for name in sys.argv[1:] or DATA_SETS for row in compare(*DATA_SETS[name])])
