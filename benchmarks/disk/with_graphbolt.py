"""GraphBolt and DGL's GraphSAGE over the store's own files."""

import mmap
from pathlib import Path
from typing import Any

import numpy as np
import torch
from dgl import graphbolt
from torch import Tensor

from benchmarks.disk.steps import CLASSES, measure
from benchmarks.step.measure import arguments
from benchmarks.step.with_dgl import Model
from benchmarks.workloads import FANOUTS


def file_of(name: str) -> Path:
    return next(Path(arguments()["store"]).glob(f"*-{name}.npy"))


def mapped(name: str) -> Tensor:
    array: Any = np.load(file_of(name), mmap_mode="r")
    array._mmap.madvise(mmap.MADV_RANDOM)  # Reading ahead would push out what is needed.
    return torch.from_numpy(array)


def features() -> tuple[Any, str]:
    try:
        return graphbolt.DiskBasedFeature(str(file_of("x"))), "DiskBasedFeature"
    except RuntimeError:
        return graphbolt.TorchBasedFeature(mapped("x")), "mmap: this build lacks DiskBasedFeature"


def main() -> None:
    offsets, neighbors = (torch.from_numpy(np.load(file_of(n))) for n in ("offsets", "neighbors"))
    topology = graphbolt.fused_csc_sampling_graph(offsets, neighbors)
    x, note = features()
    seeds = torch.from_numpy(np.load(file_of("train_mask")).nonzero()[0])
    items = graphbolt.ItemSet((seeds.int(), mapped("y")[seeds]), names=("seeds", "labels"))
    pipe = graphbolt.ItemSampler(items, batch_size=arguments()["batch_size"], shuffle=True)
    pipe = pipe.sample_neighbor(topology, FANOUTS[::-1])
    pipe = pipe.fetch_feature(graphbolt.BasicFeatureStore({("node", None, "x"): x}), ["x"])
    model = Model("sage", x.size()[0], len(FANOUTS), CLASSES)

    def forward(batch: Any) -> tuple[Tensor, Tensor]:
        return model(batch.blocks, batch.node_features["x"].float()), batch.labels

    measure(model, graphbolt.DataLoader(pipe), forward, note)


if __name__ == "__main__":
    main()
