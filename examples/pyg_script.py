"""An ordinary PyG training script. Only the import of the loader is Stoker's."""

from typing import Any

import torch
from torch.nn.functional import cross_entropy
from torch_geometric.datasets import Planetoid
from torch_geometric.nn.models import GraphSAGE

from stoker import NeighborLoader  # was: from torch_geometric.loader import NeighborLoader


def main(root: str = "data") -> float:
    torch.manual_seed(0)
    data: Any = Planetoid(root, "Cora")[0]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = GraphSAGE(data.num_features, 64, 2, int(data.y.max()) + 1).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    loader = NeighborLoader(data, [10, 5], data.train_mask, batch_size=32, shuffle=True)

    for _ in range(3):
        for batch in loader:
            batch = batch.to(device)
            optimizer.zero_grad()
            out = model(batch.x, batch.edge_index)[: batch.batch_size]
            cross_entropy(out, batch.y[: batch.batch_size]).backward()
            optimizer.step()

    out = model.eval().inference(NeighborLoader(data, [-1], batch_size=4096), device)
    return float((out.argmax(1) == data.y)[data.test_mask].float().mean())


if __name__ == "__main__":
    print(f"test accuracy {main():.3f}")
