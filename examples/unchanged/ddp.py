"""GraphSAGE on ACM's papers, authors and subjects, on ranks that each take a share of the seeds.

torchrun --standalone --nproc-per-node 2 ddp.py FOLDER, which holds the ACM files of HeCo (Wang et
al., 2021).
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from scipy.sparse import load_npz
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import to_hetero
from torch_geometric.nn.models import GraphSAGE


def read_papers(folder: Path) -> HeteroData:
    """An author's or a subject's features are the mean of its papers'."""
    words = torch.tensor(load_npz(folder / "p_feat.npz").toarray() > 0, dtype=torch.float32)
    data = HeteroData(paper={"x": words, "y": torch.tensor(np.load(folder / "labels.npy")).long()})
    for name in ("author", "subject"):
        pairs = torch.tensor(np.loadtxt(folder / f"p{name[0]}.txt", np.int64))
        papers, others = edges = pairs.t().contiguous()
        sums = torch.zeros(int(others.max()) + 1, words.size(1)).index_add(0, others, words[papers])
        data[name].x = sums / others.bincount()[:, None]
        data["paper", name].edge_index, data[name, "paper"].edge_index = edges, edges.flip(0)
    return data


def run(rank: int, world_size: int, args: argparse.Namespace) -> None:
    data = read_papers(args.folder)

    def loader_of(split: str, **options: Any) -> NeighborLoader:
        share = torch.tensor(np.load(args.folder / f"{split}_60.npy"))[rank::world_size]
        return NeighborLoader(data, [10, 5], ("paper", share), **options)

    torch.manual_seed(args.seed)
    typed = to_hetero(GraphSAGE(data["paper"].num_features, 64, 2, 3), data.metadata())
    model = DistributedDataParallel(typed, find_unused_parameters=True)

    def classify(batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        seeds = slice(batch["paper"].batch_size)
        return model(batch.x_dict, batch.edge_index_dict)["paper"][seeds], batch["paper"].y[seeds]

    train_loader = loader_of("train", batch_size=30, shuffle=True, drop_last=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003, weight_decay=0.01)
    for _ in range(args.epochs):
        for batch in train_loader:
            loss = torch.nn.functional.cross_entropy(*classify(batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    with torch.no_grad():
        answers = map(classify, loader_of("test", batch_size=250))
        right = torch.cat([logits.argmax(1) == y for logits, y in answers])
    counts = torch.tensor([int(right.sum()), len(right)])
    dist.all_reduce(counts)
    if rank == 0:
        print(f"test accuracy {counts[0] / counts[1]:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=5)
    dist.init_process_group("gloo")
    run(dist.get_rank(), dist.get_world_size(), parser.parse_args())
    dist.barrier()
    dist.destroy_process_group()
