"""A GAT on Cora, trained by Lightning from PyG's `LightningNodeData`.

python with_lightning.py ROOT, where ROOT is a folder for PyG's `Planetoid`. With `--devices 2`,
Lightning starts the script again for the second rank.
"""

import argparse
from typing import Any

import lightning
import torch
from torch_geometric.data.lightning import LightningNodeData
from torch_geometric.datasets import Planetoid
from torch_geometric.nn.models import GAT


class Classifier(lightning.LightningModule):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.gnn = GAT(features, 64, 2, classes, dropout=0.5, heads=4)

    def forward(self, batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return self.gnn(batch.x, batch.edge_index)[: batch.batch_size], batch.y[: batch.batch_size]

    def training_step(self, batch: Any) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(*self(batch))

    def test_step(self, batch: Any) -> None:
        logits, y = self(batch)
        right = logits.argmax(1) == y
        self.log("accuracy", right.float().mean(), batch_size=len(y), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.005, weight_decay=5e-4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("root")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    lightning.seed_everything(args.seed, verbose=False)

    dataset = Planetoid(args.root, "Cora", split="full")
    data: Any = dataset[0]
    module = LightningNodeData(
        data,
        num_neighbors=[10, 5],
        batch_size=128,
        pin_memory=False,
        eval_loader_kwargs={"batch_size": 500},
    )
    model = Classifier(dataset.num_features, dataset.num_classes)
    trainer = lightning.Trainer(
        devices=args.devices,
        max_epochs=args.epochs,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, module)
    (scores,) = trainer.test(model, module, verbose=False)
    if trainer.is_global_zero:
        print(f"test accuracy {scores['accuracy']:.4f}")
